"""Reads ducc.classes, with the node files and the registry of users beside it.

The file must be wholly valid in one grammar, and 3.0 is tried first.

## ducc.classes

This is the class file of Apache UIMA DUCC. It must be wholly valid in the grammar of 3.0, which is tried
first, or in that of September 2013.

| | 3.0 | 2013 |
|---|---|---|
| A value | Runs to `;`, a brace or the line's end | Is one word |
| `#` after a value | A comment, but in `nodefile`, `share-quantum` and a class's `parent` | An error |
| `User`, `ducc.users`, `users`, `share-quantum`, `search-order` | Yes | No |
| Defaults | One for each policy in use | Optional, and FIXED_SHARE and RESERVE share one |
| Two policies at one priority | An error | Allowed |
| A pool without `nodefile` | Only one, which reads `ducc.nodes` | Any number |

Its keys are those of [`[classes]`](settings.md#classesname) and `[nodepools]`, with dashes, and `nodepool` is
required. `share-quantum` is a pool's memory quantum and `max-allotment` a user's allotment over all classes,
both in GB. RESERVE classes have `exact_size`. `initialization-cap`, `expand-by-doubling`, `use-prediction`,
`prediction-fudge`, `enforce` and a user's other keys have no effect.

Node files and `ducc.users` lie beside the class file. A node file has one host to a line, `#` comments and
`import FILE`. In 3.0 an import of another pool's file is skipped, and in 2013 `domain NAME` qualifies the
hosts after it. A host matches with or without its domain, and nodes that no pool lists join the first
top-level pool. In 3.0, a file that ends in `.regex` holds one pattern for whole names, which wins over lists.
Python's `re` reads it, with Java's quoting, named groups and the classes Digit, Alpha, Alnum, Lower and
Upper.

It differs from DUCC in these ways:

- `cap`, `max-processes` and `max-machines` are enforced, and `default = false` and `abstract = false` are
  false.
- A cycle of parents, a value of the wrong kind, a negative weight, a `debug` that names no class, a node in
  two pools' files and a missing final brace are refused.
- A missing `ducc.nodes` gets a notice, and a host's name may start with `domain` or `import`.

A file may have {formats.ducc.grammar.LARGEST_FILE:bytes}, and parents and imports may nest
{formats.ducc.draft.DEEPEST} deep. A pattern may have {LONGEST_PATTERN} characters, and may take 2 s to match,
and 1 s more for each 20,000 names.
"""

import re
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.ducc.draft import (
    DEEPEST,
    GB,
    Draft,
    Origin,
    Stanza,
    inherited,
    resolve,
    short_name,
    unknown,
)
from slotwise.formats.ducc.grammar import (
    NO_EFFECT,
    UNLIMITED,
    Block,
    FileLine,
    Grammar,
    GrammarError,
    is_file,
    parse,
    read_text,
    to_stanza,
    value_of,
    whole_number,
    without_comment,
)
from slotwise.model.resources import LARGEST_AMOUNT

REGISTRY: Final = "ducc.users"
MASTER_LIST: Final = "ducc.nodes"
LONGEST_PATTERN: Final = 100_000

_ALLOTMENT: Final = "max-allotment"
_RANGES: Final = {"Digit": "0-9", "Lower": "a-z", "Upper": "A-Z", "Alpha": "a-zA-Z", "Alnum": "a-zA-Z0-9"}


def read_ducc(text: str, path: Path) -> Draft:
    try:
        return read_in("3.0", text, path)
    except InputError as new:
        try:
            draft = read_in("2013", text, path)
        except InputError as old:
            raise _more_telling(new, old) from None
        draft.not_newer_because = str(new)
        return draft


def read_in(grammar: Grammar, text: str, path: Path) -> Draft:
    blocks, registry = parse(text, path, grammar), path.with_name(REGISTRY)
    draft = _draft(blocks, grammar)
    if not draft.classes:
        draft.notices.append(f"{path.name} defines no classes.")
    classes = inherited(draft.classes)
    _check_required(draft, classes)
    if grammar == "2013":
        _check_shared_default(classes)
    resolve(draft)
    if grammar == "3.0":
        _NodeFiles(path.parent, is_old=False).read_as_3(draft)
        _check_tiers(classes)
        _check_every_policy_has_default(classes)
        _add_users(draft, blocks, registry)
    else:
        _NodeFiles(path.parent, is_old=True).read_as_2013(draft)
        if registry.is_file():
            draft.notices.append(f"{REGISTRY} is not read, since the classes are in the grammar of 2013.")
    return draft


def _more_telling(new: InputError, old: InputError) -> InputError:
    """A fault that only shows the file to be in the other grammar tells less. If both do, it mixes them."""
    if not isinstance(new, GrammarError):
        return new
    if not isinstance(old, GrammarError):
        return old
    where = f"line {old.line}: {old.problem}" if old.path == new.path else str(old)
    return InputError(
        f"{new.problem} (DUCC 3.0). The grammar of 2013 fails too, at {where}", new.path, new.line
    )


def _draft(blocks: Sequence[Block], grammar: Grammar) -> Draft:
    draft = Draft(grammar)
    for block in blocks:
        if block.kind != "User":
            stanzas = draft.classes if block.kind == "Class" else draft.pools
            if block.name in stanzas:
                block.line.refuse("it is defined twice")
            stanzas[block.name] = to_stanza(block)
            draft.ignore((key for key in block.pairs if key in NO_EFFECT), block.name)
    for stanza in draft.classes.values():
        _adopt_children(stanza, draft)
    return draft


def _adopt_children(parent: Stanza, draft: Draft) -> None:
    """DUCC keeps this key for its own use, but obeys it in a file too."""
    for name in sorted(parent.values.pop("children", ())):
        if name not in draft.classes:
            parent.places["children"].refuse(unknown("class", name, draft.classes))
        if not draft.classes[name].parent:
            draft.classes[name].set("parent", parent.name, parent.places["children"])


def _check_required(draft: Draft, classes: Sequence[Stanza]) -> None:
    for stanza in classes:
        if "nodepool" not in stanza.values:
            stanza.place.refuse("nodepool is missing")
    for pool in list(draft.pools.values())[1:]:
        if "domain" in pool.values:
            pool.places["domain"].refuse("only the first pool may set it")


def _check_shared_default(classes: Sequence[Stanza]) -> None:
    defaults = [
        each for each in classes if each.values.get("default") and each.values["policy"] != "FAIR_SHARE"
    ]
    if len({each.values["policy"] for each in defaults}) > 1:
        problem = f"FIXED_SHARE and RESERVE share one default, and that is {defaults[0].name}"
        defaults[-1].places["default"].refuse(problem, GrammarError)


def _check_tiers(classes: Sequence[Stanza]) -> None:
    tiers: dict[int, Stanza] = {}
    for stanza in classes:
        first = tiers.setdefault(stanza.values["priority"], stanza)
        if first.values["policy"] != stanza.values["policy"]:
            problem = f"{stanza.name} has the priority of {first.name}, but another policy"
            stanza.places["priority"].refuse(problem, GrammarError)


def _check_every_policy_has_default(classes: Sequence[Stanza]) -> None:
    """`default = false` satisfies DUCC, so it passes here too, though it makes no default."""
    served = {stanza.values["policy"] for stanza in classes if "default" in stanza.values}
    for stanza in classes:
        if (policy := stanza.values["policy"]) not in served:
            stanza.place.refuse(f"one {policy} class must have default = true", GrammarError)


# `User` blocks, in the class file or in the registry, which set allotments


def _add_users(draft: Draft, blocks: Iterable[Block], registry: Path) -> None:
    """A user's last block replaces the others. As in DUCC, keys are checked only if there is a registry."""
    registered = parse(read_text(registry), registry, "3.0") if registry.is_file() else None
    if any(block.kind != "User" for block in registered or ()):
        draft.notices.append(f"Only the User blocks of {REGISTRY} have an effect.")
    users = {block.name: block for block in (*blocks, *(registered or ())) if block.kind == "User"}
    usable = {name for name, stanza in draft.classes.items() if not stanza.values.get("abstract")}
    for user in users.values():
        if registered is not None:
            _check_user(user, usable)
        _add_user(draft, user)


def _check_user(user: Block, classes: Container[str]) -> None:
    for key, pair in user.pairs.items():
        if key != _ALLOTMENT:
            stem, name, *_ = [*key.split("."), ""]
            if not (stem and name):
                pair.line.refuse(f"expected {_ALLOTMENT}, or a key that ends in .CLASS")
            if name not in classes:
                pair.line.refuse(f"there is no usable class {name}")
            value_of(pair, whole_number)


def _add_user(draft: Draft, user: Block) -> None:
    """DUCC takes `max-allotment.CLASS` for the user's limit over all classes."""
    by_class = [key for key in user.pairs if key.startswith(f"{_ALLOTMENT}.")]
    keys = {_ALLOTMENT} if _ALLOTMENT in user.pairs else set(by_class)
    draft.ignore((key for key in user.pairs if key not in keys), user.name)
    gigabytes = min((value_of(user.pairs[key], whole_number) for key in sorted(keys)), default=UNLIMITED)
    if keys and gigabytes >= 0:
        draft.allotments[user.name] = min(gigabytes * GB, LARGEST_AMOUNT)


# Node files: lists of hosts with imports, or a pattern that is written for Java


class _Listing(NamedTuple):
    host: str
    line: FileLine


class _NodeFiles:
    """Gives each pool that has a node file its `hosts` or its `pattern`."""

    def __init__(self, folder: Path, is_old: bool) -> None:
        self._folder, self._is_old = folder, is_old
        self._owners: dict[str, Stanza] = {}
        self._opened: set[str] = set()
        self._without_hosts: set[str] = set()
        self._listed: dict[str, FileLine] = {}

    def read_as_3(self, draft: Draft) -> None:
        for pool in draft.pools.values():
            name = pool.values.get("nodefile", MASTER_LIST)
            owner = self._owners.setdefault(name, pool)
            if owner is not pool:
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
        place = FileLine(self._folder / name, None)
        text = "".join(text for text, _ in self._lines(name, pool.places["nodefile"]))
        pool.set("pattern", _from_java(text, place), place)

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

    def _listings(self, name: str, named_at: Origin, depth: int = 0, domain: str = "") -> Iterator[_Listing]:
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

    def _imported(self, words: list[str], line: FileLine, depth: int, domain: str) -> Iterable[_Listing]:
        name = words[0] if words else line.refuse("expected a file after import")
        if not self._is_old and (name in self._owners or name in self._without_hosts):
            return ()
        if name in self._opened:
            line.refuse(f"{name} is read twice", GrammarError if self._is_old else InputError)
        if depth == DEEPEST:
            line.refuse(f"imports are nested more than {DEEPEST} deep")
        return self._listings(name, line, depth + 1, domain)

    def _lines(self, name: str, named_at: Origin) -> Iterator[tuple[str, FileLine]]:
        path = self._folder / name
        if not is_file(path):
            named_at.refuse(f"there is no file {path}", GrammarError if " " in name else InputError)
        for number, text in enumerate(map(without_comment, read_text(path).split("\n")), 1):
            if text:
                yield text, FileLine(path, number)


def _from_java(pattern: str, place: Origin) -> str:
    if not 0 < len(pattern) <= LONGEST_PATTERN:
        place.refuse(f"the file must hold a pattern, of {LONGEST_PATTERN:,} characters at most")
    translated = _translated(pattern)
    try:
        with warnings.catch_warnings(action="error"):  # Python only warns of sets that Java reads otherwise
            re.compile(translated)
    except (re.error, Warning, OverflowError, RecursionError) as error:
        place.refuse(f"the pattern cannot be used: {error}")
    return translated


def _translated(pattern: str) -> str:
    pieces, in_set = [], False
    for piece in re.findall(r"\\Q.*?(?:\\E|$)|\\p\{\w{5}\}|\\.|\(\?<(?=\w)|.", pattern):
        in_set = {"[": True, "]": False}.get(piece, in_set)
        if piece.startswith("\\Q"):
            pieces.append(re.escape(piece[2:].removesuffix("\\E")))
        elif ranges := _RANGES.get(piece[3:-1]):
            pieces.append(ranges if in_set else f"[{ranges}]")
        else:
            pieces.append("(?P<" if piece == "(?<" else piece)
    return "".join(pieces)
