"""The keys of DUCC's classes and pools, and their values. DUCC itself checks few of these."""

import re
from collections.abc import Callable
from typing import Final, TypeVar

from slotwise.formats.ducc.draft import Percent, Stanza, unknown
from slotwise.formats.ducc.grammar import Block, Pair
from slotwise.formats.ducc.resolver import GB, PRIORITIES
from slotwise.formats.ducc.text import GrammarError, without_comment

T = TypeVar("T")

UNLIMITED: Final = 2**31 - 1
"""Java's largest int."""
NO_EFFECT: Final = (
    "initialization-cap",
    "expand-by-doubling",
    "use-prediction",
    "prediction-fudge",
    "enforce",
)

_FLAGS: Final = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)
_LISTS: Final = ("users", "children", "nodefile")
_READ_WITH_COMMENT: Final = (("Class", "parent"), ("Nodepool", "nodefile"), ("Nodepool", "share-quantum"))


def whole_number(text: str) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", text) or abs(int(text)) > UNLIMITED:
        raise ValueError(f"expected a whole number up to {UNLIMITED:,}, not {text!r}")
    return int(text)


def parse_cap(text: str) -> int | Percent:
    if percent := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?%", text):
        return Percent(percent[1])
    try:
        return _limit(text)
    except ValueError:
        raise ValueError(f"expected a whole number or a percentage, not {text!r}") from None


def _amount(text: str) -> int:
    if (number := whole_number(text)) < 0:
        raise ValueError(f"expected 0 or more, not {text}")
    return number


def _limit(text: str) -> int:
    """0 is none."""
    return max(whole_number(text), 0) % UNLIMITED


def _flag(text: str) -> bool:
    if text.lower() not in _FLAGS:
        raise ValueError(f"expected true or false, not {text!r}")
    return _FLAGS[text.lower()]


def _policy(text: str) -> str:
    if text not in PRIORITIES:
        raise ValueError(f"{text!r} is unknown; choose from {', '.join(PRIORITIES)}")
    return text


_PARSERS: Final[dict[str, dict[str, Callable[[str], object]]]] = {
    "Class": {
        "policy": _policy,
        "weight": _amount,
        "cap": parse_cap,
        **dict.fromkeys(("parent", "nodepool", "debug"), str),
        **dict.fromkeys(("users", "children"), lambda text: frozenset(text.split())),
        **dict.fromkeys(("priority", "initialization-cap", "prediction-fudge"), whole_number),
        **dict.fromkeys(("max-processes", "max-machines"), _limit),
        **dict.fromkeys(("abstract", "default", "expand-by-doubling", "use-prediction", "enforce"), _flag),
    },
    "Nodepool": {
        **dict.fromkeys(("parent", "nodefile", "domain"), str),
        "share-quantum": lambda text: _amount(text) * GB,
        "search-order": whole_number,
    },
}


def to_stanza(block: Block) -> Stanza:
    stanza, parsers = Stanza(block.name, block.line), _PARSERS[block.kind]
    for key, pair in block.pairs.items():
        if key not in parsers:
            pair.line.refuse(unknown("key", key, parsers))
        if "#" in pair.value and (block.kind, key) in _READ_WITH_COMMENT:
            pair.line.refuse("DUCC takes this comment for part of the value; put it on a line of its own")
        if " " in without_comment(pair.value).removesuffix(" %") and key not in _LISTS:
            pair.line.refuse(f"expected one word, not {pair.value!r}; end each value with ;", GrammarError)
        name = "memory_quantum" if key == "share-quantum" else key.replace("-", "_")
        stanza.set(name, value_of(pair, parsers[key]), pair.line)
    return stanza


def value_of(pair: Pair, parse: Callable[[str], T]) -> T:
    if not (text := without_comment(pair.value)):
        pair.line.refuse("the value is missing")
    try:
        return parse(text)
    except ValueError as error:
        pair.line.refuse(str(error))
