"""Reads the files that say which hosts each pool has: lists with imports, or a pattern."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.ducc.draft import Draft, Place, Stanza
from slotwise.formats.ducc.patterns import from_java
from slotwise.formats.ducc.resolver import DEEPEST
from slotwise.formats.ducc.text import GrammarError, Line, is_file, read_text, without_comment

MASTER_LIST: Final = "ducc.nodes"


class _Listing(NamedTuple):
    host: str
    line: Line


def short_name(host: str) -> str:
    return host.partition(".")[0]


def add_hosts(draft: Draft, folder: Path) -> None:
    """Gives each pool that has a node file its `hosts` or its `pattern`."""
    files = _NodeFiles(folder, is_old=draft.grammar == "2013")
    if draft.grammar == "2013":
        files.read_as_2013(draft)
    else:
        files.read_as_3(draft)


class _NodeFiles:
    def __init__(self, folder: Path, is_old: bool) -> None:
        self._folder, self._is_old = folder, is_old
        self._owners: dict[str, Stanza] = {}
        self._opened: set[str] = set()
        self._without_hosts: set[str] = set()
        self._listed: dict[str, Line] = {}

    def read_as_3(self, draft: Draft) -> None:
        for pool in draft.pools.values():
            name = pool.values.get("nodefile", MASTER_LIST)
            if (owner := self._owners.setdefault(name, pool)) is not pool:
                pool.place.refuse(
                    f"it needs a nodefile of its own; {name} is that of {owner.name}", GrammarError
                )
        for name, pool in self._owners.items():
            if name.endswith(".regex"):
                self._add_pattern(pool, name)
            elif "nodefile" in pool.values or is_file(self._folder / name):
                self._add_list(pool, name)
            else:
                draft.notices.append(
                    f"There is no {MASTER_LIST} beside the file. DUCC 3.0 needs one to start."
                )

    def read_as_2013(self, draft: Draft) -> None:
        for pool in draft.pools.values():
            if "nodefile" in pool.values:
                self._add_list(pool, pool.values["nodefile"])
        first = next((pool for pool in draft.pools.values() if not pool.parent), None)
        without_file = [pool for pool in draft.pools.values() if "nodefile" not in pool.values]
        if (first in without_file or len(without_file) == 1) and MASTER_LIST not in self._opened:
            self._check_master_list(without_file[0])

    def _check_master_list(self, pool: Stanza) -> None:
        """2013 never reads it. But its hosts go to the pool without a file, so no other may list them."""
        self._is_old, self._owners = False, dict.fromkeys(self._opened, pool)
        listings: list[_Listing] = []
        with suppress(InputError):
            listings.extend(self._listings(MASTER_LIST, pool.place))
        for listing in listings:
            self._require_new(listing)

    def _add_pattern(self, pool: Stanza, name: str) -> None:
        place = Line(self._folder / name, None)
        text = "".join(text for text, _ in self._lines(name, pool.places["nodefile"]))
        pool.set("pattern", from_java(text, place), place)

    def _add_list(self, pool: Stanza, name: str) -> None:
        hosts, place = [], pool.places.get("nodefile", pool.place)
        for listing in self._listings(name, place):
            self._require_new(listing)
            self._listed[short_name(listing.host)] = listing.line
            hosts.append(listing.host)
        pool.set("hosts", hosts, place)

    def _require_new(self, listing: _Listing) -> None:
        if first := self._listed.get(short_name(listing.host)):
            listing.line.refuse(f"{listing.host} is already listed, in {first.path.name}:{first.number}")

    def _listings(self, name: str, named_at: Place, depth: int = 0, domain: str = "") -> Iterator[_Listing]:
        self._opened.add(name)
        is_empty = True
        for text, line in self._lines(name, named_at):
            word, *rest = text.split()
            found: Iterable[_Listing] = ()
            if word == "import":
                found = self._imported(rest, line, depth, domain)
            elif word != "domain":
                found = [_Listing(f"{text}.{domain}" if domain and "." not in text else text, line)]
            elif self._is_old:
                domain = rest[0] if len(rest) == 1 else line.refuse("expected one name after domain")
            for listing in found:
                is_empty = False
                yield listing
        if is_empty:
            self._without_hosts.add(name)

    def _imported(self, words: list[str], line: Line, depth: int, domain: str) -> Iterable[_Listing]:
        name = words[0] if words else line.refuse("expected a file after import")
        if not self._is_old and (name in self._owners or name in self._without_hosts):
            return ()
        if name in self._opened:
            line.refuse(f"{name} is read twice", GrammarError if self._is_old else InputError)
        if depth == DEEPEST:
            line.refuse(f"imports are nested more than {DEEPEST} deep")
        return self._listings(name, line, depth + 1, domain)

    def _lines(self, name: str, named_at: Place) -> Iterator[tuple[str, Line]]:
        path = self._folder / name
        if not is_file(path):
            named_at.refuse(f"there is no file {path}", GrammarError if " " in name else InputError)
        for number, text in enumerate(map(without_comment, read_text(path).split("\n")), 1):
            if text:
                yield text, Line(path, number)
