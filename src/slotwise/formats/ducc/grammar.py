"""Splits a file into blocks, `Kind name [parent] { key [=] value ... }`, in either of DUCC's grammars.

In 2013 a value is one word, and `;` and line ends are blanks. In 3.0 a value runs up to `;`, a brace
or the end of its line, and commas are blanks.
"""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Final, Literal, NamedTuple, NoReturn, TypeVar

from slotwise.common.files import open_source
from slotwise.common.text import TRUTH_WORDS
from slotwise.errors import InputError
from slotwise.formats.ducc.draft import GB, PRIORITIES, Percent, Stanza, unknown

LARGEST_FILE: Final = 1 << 24

Grammar = Literal["3.0", "2013"]

_KINDS: Final = ("Nodepool", "Class", "User")
_NEW_IN_3: Final = ("User", "users", "share-quantum", "search-order")
_TOKEN: Final = {"3.0": r"[{}=;]|[^\s{}=;,]+", "2013": r"[{}=]|[^\s{}=;]+"}
_END: Final = ""


class GrammarError(InputError):
    """A fault that the other grammar might let pass."""


class FileLine(NamedTuple):
    path: Path
    number: int | None
    subject: str = ""

    def about(self, subject: str) -> "FileLine":
        return self._replace(subject=subject)

    def refuse(self, problem: str, error: type[InputError] = InputError) -> NoReturn:
        raise error(f"{self.subject}: {problem}" if self.subject else problem, self.path, self.number)


class Pair(NamedTuple):
    value: str
    line: FileLine


class Block(NamedTuple):
    kind: str
    name: str
    line: FileLine
    pairs: dict[str, Pair]


def is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 - Path.is_file raises if the name is too long


def read_text(path: Path) -> str:
    """Like Java, it lets bytes that are not UTF-8 pass, since they are mostly in comments."""
    with open_source(path) as source:
        content = source.read(LARGEST_FILE)
    if b"\0" in content:
        raise InputError("this is not UTF-8 text; save the file as UTF-8", path)
    return re.sub(r"\r\n?", "\n", content.decode(errors="replace"))


def without_comment(text: str) -> str:
    return text.partition("#")[0].strip()


def is_toml(text: str) -> bool:
    """DUCC's older file of properties has keys too, but they all start alike."""
    first = next(filter(None, map(without_comment, text.split("\n"))), "")
    return bool(re.match(r"""\[|(?!scheduling\.)[\w"'.-]+\s*=""", first))


def parse(text: str, path: Path, grammar: Grammar) -> list[Block]:
    return list(_Parser(text, path, grammar).blocks())


def _tokens(text: str, grammar: Grammar) -> Iterator[tuple[str, int]]:
    token = re.compile(_TOKEN[grammar])
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            yield from ((word, number) for word in token.findall(f"{line};"))


class _Parser:
    """Reads the blocks of one file."""

    def __init__(self, text: str, path: Path, grammar: Grammar) -> None:
        self._path, self._is_old = path, grammar == "2013"
        self._tokens = _tokens(text, grammar)
        self._ahead, self._number = next(self._tokens, (_END, 1))

    def blocks(self) -> Iterator[Block]:
        self._skip_separators()
        while self._ahead != _END:
            block = self._header()
            self._skip_separators()
            while self._ahead != "}":
                self._pair(block)
                self._skip_separators()
            self._take()
            self._skip_separators()
            yield block

    def _header(self) -> Block:
        line, kind = self._here(), self._leading_word()
        if kind.startswith("scheduling."):
            line.refuse("this is DUCC's list of properties from before September 2013, which is not read")
        if kind not in _KINDS:
            line.refuse(f"expected Nodepool, Class or User, not {kind!r}")
        if self._ahead in ("{", "}", "=", ";", _END):
            line.refuse(f"{kind} needs a name", GrammarError if self._ahead == ";" else InputError)
        name = self._take()
        block = Block(kind, name, line.about(f"{kind} {name}"), {})
        if self._ahead != "{" and (self._ahead != ";" or kind == "User"):  # 3.0 takes `;` for a parent
            block.pairs["parent"] = Pair(self._take(), line.about(f"{kind} {name}, parent"))
        if self._ahead == ";":
            block.line.refuse("expected { on this line", GrammarError)
        if self._ahead != "{":
            block.line.refuse("expected { after the name, or after the name of one parent")
        self._take()
        if kind == "Nodepool" and block.pairs:
            block.line.refuse("a pool does not inherit; write parent = NAME inside the braces")
        return block

    def _pair(self, block: Block) -> None:
        if self._ahead in ("{", _END):
            block.line.refuse("the closing } is missing")
        line, key = self._here(), self._leading_word()
        line = line.about(f"{block.line.subject}, {key}")
        if self._ahead == "=":
            self._take()
        words: list[str] = []
        while self._ahead not in ("{", "}", ";", _END) and not (words and self._is_old):
            words.append(self._take())
        if self._ahead == "{" or key in _KINDS:
            block.line.refuse("the closing } is missing")
        if not words:
            line.refuse("the value is missing", GrammarError if self._ahead == ";" else InputError)
        if key in block.pairs:
            line.refuse("it is set twice")
        block.pairs[key] = Pair(" ".join(words), line)

    def _leading_word(self) -> str:
        if self._ahead.startswith("#"):
            self._here().refuse(
                "put this comment on a line of its own", GrammarError if self._is_old else InputError
            )
        if self._is_old and self._ahead in _NEW_IN_3:
            self._here().refuse(f"{self._ahead} is unknown", GrammarError)
        return self._take()

    def _skip_separators(self) -> None:
        while self._ahead == ";":
            self._take()

    def _take(self) -> str:
        token = self._ahead
        self._ahead, self._number = next(self._tokens, (_END, self._number))
        return token

    def _here(self) -> FileLine:
        return FileLine(self._path, self._number)


# The keys of classes and pools, and their values. DUCC itself checks few of these.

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
    if text.lower() not in TRUTH_WORDS:
        raise ValueError(f"expected true or false, not {text!r}")
    return TRUTH_WORDS[text.lower()]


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
