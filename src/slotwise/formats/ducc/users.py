"""`User` blocks, in the class file or in the registry beside it, which set allotments."""

from collections.abc import Container, Iterable
from pathlib import Path
from typing import Final

from slotwise.formats.ducc.draft import Draft, Ignored
from slotwise.formats.ducc.grammar import Block, parse
from slotwise.formats.ducc.keys import UNLIMITED, value_of, whole_number
from slotwise.formats.ducc.resolver import GB
from slotwise.formats.ducc.text import read_text
from slotwise.model.resources import LARGEST_AMOUNT

REGISTRY: Final = "ducc.users"
_ALLOTMENT: Final = "max-allotment"


def add_users(draft: Draft, blocks: Iterable[Block], registry: Path) -> None:
    """A user's last block replaces the others. As in DUCC, keys are checked only if there is a registry."""
    registered = parse(read_text(registry), registry, "3.0") if registry.is_file() else None
    if any(block.kind != "User" for block in registered or ()):
        draft.notices.append(f"Only the User blocks of {REGISTRY} have an effect.")
    users = {block.name: block for block in (*blocks, *(registered or ())) if block.kind == "User"}
    usable = {name for name, stanza in draft.classes.items() if not stanza.values.get("abstract")}
    for user in users.values():
        if registered is not None:
            _check(user, usable)
        _add(draft, user)


def _check(user: Block, classes: Container[str]) -> None:
    for key, pair in user.pairs.items():
        if key != _ALLOTMENT:
            stem, name, *_ = [*key.split("."), ""]
            if not (stem and name):
                pair.line.refuse(f"expected {_ALLOTMENT}, or a key that ends in .CLASS")
            if name not in classes:
                pair.line.refuse(f"there is no usable class {name}")
            value_of(pair, whole_number)


def _add(draft: Draft, user: Block) -> None:
    """DUCC takes `max-allotment.CLASS` for the user's limit over all classes."""
    by_class = [key for key in user.pairs if key.startswith(f"{_ALLOTMENT}.")]
    keys = {_ALLOTMENT} if _ALLOTMENT in user.pairs else set(by_class)
    draft.ignored += [Ignored(key, user.name) for key in user.pairs if key not in keys]
    gigabytes = min((value_of(user.pairs[key], whole_number) for key in sorted(keys)), default=UNLIMITED)
    if keys and gigabytes >= 0:
        draft.allotments[user.name] = min(gigabytes * GB, LARGEST_AMOUNT)
