"""Files written for a shell: a list of commands, and a list of variables. Nothing here runs them."""

import os
import re
from itertools import compress, count
from typing import Final, NamedTuple

from slotwise.common.files import Source
from slotwise.errors import InputError

# A command on each line

LONGEST_COMMAND: Final = (128 << 10) - 1
"""The most that Linux passes as one argument, which is how the shell gets a line."""
LARGEST_FILE: Final = 200 << 20
_COMMAND: Final = re.compile(rb"\s*[^\s#]")


class Commands(NamedTuple):
    numbers: list[int]
    lines: list[bytes]


def read_commands(source: Source, most: int) -> Commands:
    """Blank lines and comments are skipped.

    The lines stay bytes, as a shell reads them, so a file name in any encoding reaches its command.
    """
    commands, first, size = Commands([], []), 1, 0
    for block in source.blocks():
        size += len(block)
        block = block.replace(b"\r\n", b"\n")
        lines = block.split(b"\n")[:-1]
        if b"\0" in block or b"\\\n" in block or max(map(len, lines)) > LONGEST_COMMAND:
            _check_lines(lines, source.name, first)
        is_command = list(map(_COMMAND.match, lines))
        commands.numbers.extend(compress(count(first), is_command))
        commands.lines.extend(compress(lines, is_command))
        first += len(lines)
        if size > LARGEST_FILE or len(commands.lines) > most:
            raise InputError(f"it has more than {most:,} commands or {LARGEST_FILE >> 20} MB", source.name)
    if not commands.lines:
        raise InputError("it has no commands", source.name)
    return commands


def _check_lines(lines: list[bytes], name: str, first: int) -> None:
    for number, line in enumerate(lines, first):
        if b"\0" in line:
            raise InputError("this line has a null byte; save the file as UTF-8 text", name, number)
        if not _COMMAND.match(line):
            continue
        if len(line) > LONGEST_COMMAND:
            raise InputError("this line is longer than the 128 KB that a shell can be given", name, number)
        if (len(line) - len(line.rstrip(b"\\"))) % 2:
            raise InputError("this line ends with \\, but each command must be on one line", name, number)


# Assignments

LONGEST: Final = 1 << 20
"""The most characters in a file, or in all that its variables expand to."""

_GAP: Final = re.compile(r"(?:[\s;]|\\\n|#.*)*+")
_DECLARATION: Final = re.compile(r"(?:export|declare|typeset|readonly)(?:[ \t]+-[a-z]+)*[ \t]+")
# Bash would refuse the names that queues such as 8nh and long-mem need.
_ASSIGNMENT: Final = re.compile(r"([\w.@-]+)(\+?)=")
_NAME: Final = re.compile(r"(\w+)(?=[ \t]*(?:[\n;#]|\Z)|[ \t]+\w)")
_PIECE: Final = re.compile(
    r"""'(?P<single>[^']*)'|"(?P<double>(?:[^"\\]|\\.)*+)"|\\(?P<escaped>.)"""
    r"""|(?P<bare>(?:\$\{[^}]*\}|[^\s;'"\\()<>|&])++)""",
    re.DOTALL,
)
_EXPANSION: Final = re.compile(
    r"""\\(?P<escaped>[$`"\\\n])|\$(?P<name>\w+)|\$\{(?P<braced>\w+)(?::?-(?P<default>[^}$`]*))?\}|`|\$[({]"""
)


class Variable(NamedTuple):
    words: list[str]
    line: int

    @property
    def text(self) -> str:
        return " ".join(self.words)


def parse_variables(text: str, path: str) -> dict[str, Variable]:
    """Quotes, arrays, comments, `export` and earlier variables work as in bash. Commands are refused."""
    return _Parser(text.replace("\r\n", "\n").replace("\r", "\n"), path).parse()


class _Parser:
    def __init__(self, text: str, path: str) -> None:
        self._text, self._path = text, path
        self._at, self._line, self._expanded = 0, 1, 0
        self._variables: dict[str, Variable] = {}

    def parse(self) -> dict[str, Variable]:
        declared_on = 0
        self._take(_GAP)
        while self._at < len(self._text):
            declaration = self._take(_DECLARATION)
            declared_on = self._line if declaration else declared_on
            assignment = self._take(_ASSIGNMENT)
            if assignment:
                self._assign(assignment[1], appends=bool(assignment[2]))
            elif declared_on == self._line and _NAME.match(self._text, self._at):
                self._take(_NAME)
            else:
                raise self._error("expected NAME=VALUE, with no space around =; commands are not run")
            self._take(_GAP)
        return self._variables

    def _assign(self, name: str, appends: bool) -> None:
        line = self._line
        before = self._variables[name].words if appends and name in self._variables else []
        if self._text.startswith("(", self._at):
            before.extend(self._array())
            self._variables[name] = Variable(before, line)
        else:
            self._variables[name] = Variable(["".join([*before, self._word()])], line)

    def _array(self) -> list[str]:
        words, line = [], self._line
        self._at += 1
        self._take(_GAP)
        while not self._text.startswith(")", self._at):
            if not _PIECE.match(self._text, self._at):
                raise InputError("this list has no closing parenthesis", self._path, line)
            words.append(self._word())
            self._take(_GAP)
        self._at += 1
        return words

    def _word(self) -> str:
        pieces = []
        while piece := self._take(_PIECE):
            if piece.lastgroup in ("double", "bare"):
                pieces.append(_EXPANSION.sub(self._expand, piece[piece.lastgroup]))
            else:
                pieces.append(piece["single"] or (piece["escaped"] or "").strip("\n"))
        if self._text.startswith(("'", '"'), self._at):
            raise self._error("this quote is never closed")
        if self._text.startswith("(", self._at):
            raise self._error("commands are not run: write the value itself")
        return "".join(pieces)

    def _expand(self, found: re.Match[str]) -> str:
        if found["escaped"]:
            return found["escaped"].strip("\n")
        if not (name := found["name"] or found["braced"]):
            raise self._error("commands are not run, and only $NAME and ${NAME:-DEFAULT} are expanded")
        value = self._variables[name].text if name in self._variables else os.environ.get(name, "")
        self._expanded += len(value)
        if self._expanded > LONGEST:
            raise self._error(f"the variables expand to more than {LONGEST:,} characters")
        return value or found["default"] or ""

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
            self._line += found[0].count("\n")
        return found

    def _error(self, problem: str) -> InputError:
        return InputError(problem, self._path, self._line)
