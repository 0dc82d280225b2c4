"""Splits a file into blocks, `Kind name [parent] { key [=] value ... }`, in either of DUCC's grammars.

In 2013 a value is one word, and `;` and line ends are blanks. In 3.0 a value runs up to `;`, a brace
or the end of its line, and commas are blanks.
"""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Final, Literal, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.ducc.text import GrammarError, Line

Grammar = Literal["3.0", "2013"]

_KINDS: Final = ("Nodepool", "Class", "User")
_NEW_IN_3: Final = ("User", "users", "share-quantum", "search-order")
_TOKEN: Final = {"3.0": r"[{}=;]|[^\s{}=;,]+", "2013": r"[{}=]|[^\s{}=;]+"}
_END: Final = ""


class Pair(NamedTuple):
    value: str
    line: Line


class Block(NamedTuple):
    kind: str
    name: str
    line: Line
    pairs: dict[str, Pair]


def parse(text: str, path: Path, grammar: Grammar) -> list[Block]:
    return list(_Parser(text, path, grammar).blocks())


def _tokens(text: str, grammar: Grammar) -> Iterator[tuple[str, int]]:
    token = re.compile(_TOKEN[grammar])
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith("#"):
            yield from ((word, number) for word in token.findall(f"{line};"))


class _Parser:
    def __init__(self, text: str, path: Path, grammar: Grammar) -> None:
        self._path, self._is_old = path, grammar == "2013"
        self._tokens = _tokens(text, grammar)
        self._ahead, self._number = next(self._tokens, (_END, 1))

    def blocks(self) -> Iterator[Block]:
        while self._skip_separators() != _END:
            block = self._header()
            while self._skip_separators() != "}":
                self._pair(block)
            self._take()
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
        if self._take() != "{":
            block.line.refuse("expected { after the name, or after the name of one parent")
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

    def _skip_separators(self) -> str:
        while self._ahead == ";":
            self._take()
        return self._ahead

    def _take(self) -> str:
        token = self._ahead
        self._ahead, self._number = next(self._tokens, (_END, self._number))
        return token

    def _here(self) -> Line:
        return Line(self._path, self._number)
