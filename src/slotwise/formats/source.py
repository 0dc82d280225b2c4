"""An input file, read once from start to end, so that pipes work. Gzip is undone on the way."""

import io
from codecs import BOM_UTF8
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from os import PathLike, fspath
from pathlib import Path
from typing import Final, TypeVar

from isal import igzip, isal_zlib

from slotwise.errors import InputError

T = TypeVar("T")
StrPath = str | PathLike[str]

GZIP_MAGIC: Final = b"\x1f\x8b"
HEAD_SIZE: Final = 1 << 20
BLOCK_SIZE: Final = 1 << 20
LONGEST_LINE: Final = 1 << 24


class Source:
    def __init__(self, stream: io.BufferedIOBase, name: str) -> None:
        self._stream = stream
        self.name = name
        self.head = self._read(HEAD_SIZE).removeprefix(BOM_UTF8)
        """The first megabyte, by which a format is recognised."""

    def read(self, most: int | None = None) -> bytes:
        """The whole content, head included. More than `most` bytes are refused."""
        content = self.head + self._read(-1 if most is None else most)
        if most is not None and len(content) > most:
            raise InputError(f"the file is larger than {most >> 20:,} MB", self.name)
        return content

    def blocks(self, size: int = BLOCK_SIZE) -> Iterator[bytes]:
        """The whole content in pieces, each of which ends with a line feed."""
        ends_lines_with_cr = b"\n" not in self.head and b"\r" in self.head
        rest, piece = b"", self.head
        is_packed = isinstance(self._stream, igzip.IGzipFile)
        pieces = iter(partial(self._read, size), b"")
        pieces = one_ahead(pieces) if is_packed else pieces
        while piece:
            following = next(pieces, b"")
            if not following and not piece.endswith(b"\n"):
                piece += b"\n"
            piece = piece.replace(b"\r", b"\n") if ends_lines_with_cr else piece
            if cut := piece.rfind(b"\n") + 1:
                yield b"".join((rest, memoryview(piece)[:cut]))
                rest = b""
            rest += piece[cut:]
            if len(rest) > LONGEST_LINE:
                raise InputError(f"a line is longer than {LONGEST_LINE >> 20} MB", self.name)
            piece = following

    def decode(self, block: bytes, first_line: int = 1) -> str:
        try:
            return block.decode()
        except UnicodeDecodeError as error:
            line = first_line + block.count(b"\n", 0, error.start)
            raise InputError("this is not UTF-8 text; save the file as UTF-8", self.name, line) from None

    def _read(self, size: int) -> bytes:
        with _reading(self.name):
            return self._stream.read(size)


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes each item in another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as beside:
        coming = beside.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = beside.submit(next, items, None)
            yield item


@contextmanager
def open_source(path: StrPath) -> Iterator[Source]:
    name = fspath(path)
    with _reading(name):
        file = Path(path).open("rb")  # noqa: SIM115 - the caller's errors must not pass through _reading
    with file:
        with _reading(name):
            packed = file.peek(2).startswith(GZIP_MAGIC)
        yield Source(igzip.IGzipFile(fileobj=file, mode="rb") if packed else file, name)  # type: ignore[no-untyped-call]


def read_text(path: StrPath, longest: int) -> str:
    """A whole file of at most so many bytes."""
    with open_source(path) as source:
        content = bytearray()
        for block in source.blocks():
            content += block
            if len(content) > longest:
                raise InputError(f"it is larger than {longest >> 20} MB", source.name)
        return source.decode(bytes(content))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (EOFError, igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise InputError(f"the gzip data is cut short or damaged: {error}", name) from None
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror or error}", name) from None
    except ValueError as error:  # a name with a null byte
        raise InputError(f"cannot read it: {error}", repr(name)) from None
