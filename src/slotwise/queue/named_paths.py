"""Reads commands and scripts for the paths that they name, and for what they do with each.

It runs nothing and expands no variable, so it finds only what is spelt out.
"""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Final, Literal, NamedTuple

from slotwise.queue.transfers import read_at

Use = Literal["run", "read", "write", "append", "enter"]
"""`run` is by an interpreter. What is not known to be any of the others is taken to be read."""

_WORD: Final = re.compile(rb"""'([^'\n]+)'|"([^"\n]+)"|(>>?|[^\s;|&<>()`'"=]+)""")
_INTERPRETER: Final = re.compile(
    rb"(.*/)?((ba|da|k|z|t?c)?sh|source|\.|python[\d.]*|pypy3?|perl|ruby|Rscript|julia|node|lua|octave)"
)
_USES: Final[dict[bytes, Use]] = {
    b"cd": "enter",
    b">>": "append",
    b"tee -a": "append",
    b">": "write",
    b"tee": "write",
    b"-o": "write",
    b"--out": "write",
    b"--output": "write",
}
"""By what comes before the path."""
_SHELL: Final = re.compile(rb"#!.*sh\b")
_PYTHON: Final = re.compile(rb"#!.*python")
_IMPORT: Final = re.compile(rb"^[ \t]*(?:from[ \t]+(\w+)|import[ \t]+([\w., \t]+))", re.MULTILINE)
_SEARCHED: Final = 64 << 10


class NamedPath(NamedTuple):
    path: bytes
    """It may be a pattern, or no path at all."""
    use: Use


def in_command(arguments: Iterable[bytes]) -> Iterator[NamedPath]:
    return _in_words([word for each in arguments for word in _with_its_words(each)])


def in_lines(text: bytes) -> Iterator[NamedPath]:
    """Of lines for the shell."""
    for line in dict.fromkeys(text.splitlines()):
        if not line.lstrip().startswith(b"#"):
            yield from _in_words(_words_of(line))


def in_script(directory: bytes, script: bytes) -> Iterator[NamedPath]:
    """What a shell script names, or the modules beside a Python script that it imports."""
    text = b""
    with suppress(OSError):
        text = read_at(os.path.join(directory, script), 0, _SEARCHED)
    if script.endswith(b"sh") or _SHELL.match(text):
        yield from in_lines(text)
    elif script.endswith(b".py") or _PYTHON.match(text):
        yield from (NamedPath(each, "run") for each in _imported(directory, script, text))


def _imported(directory: bytes, script: bytes, text: bytes) -> Iterator[bytes]:
    """All of a package counts. Its modules import from beside it too."""
    own = top = os.path.dirname(script)
    while top != os.path.dirname(top) and os.path.isfile(os.path.join(directory, top, b"__init__.py")):
        top = os.path.dirname(top)
    lists = b",".join(one or many for one, many in _IMPORT.findall(text))
    for name in dict.fromkeys(re.findall(rb"(?:^|,)\s*(\w+)", lists)):
        for module in {os.path.join(own, name), os.path.join(top, name)}:
            yield module + b".py"
            yield glob.escape(module) + b"/**/*.py"


def matches(directory: bytes, path: bytes) -> list[bytes]:
    """The path itself, or what it matches if it is a pattern."""
    if re.search(rb"[*?]|\[.+\]", path) and not os.path.lexists(os.path.join(directory, path)):
        return glob.glob(path, root_dir=directory, recursive=path.endswith(b"/**/*.py"))
    return [path]


def _words_of(text: bytes) -> list[bytes]:
    words: list[bytes] = []
    for single, double, plain in _WORD.findall(text):
        words += [plain] if plain else _with_its_words(single or double)
    return words


def _with_its_words(quoted: bytes) -> list[bytes]:
    """It may be one path, or a line for another shell."""
    words = _words_of(quoted)
    return words if words == [quoted] else [quoted, *words]


def _in_words(words: list[bytes]) -> Iterator[NamedPath]:
    folder, last = b"", b""
    for word in words:
        if not word.startswith((b"-", b">")):
            use = "run" if _INTERPRETER.fullmatch(last) else _USES.get(last, "read")
            yield NamedPath(os.path.join(folder, word), use)
            folder = os.path.join(folder, word) if use == "enter" else folder
        if (joined := last + b" " + word) in _USES:
            last = joined
        elif word not in (b"-u", b"-e", b"-x"):
            last = word
