"""An input file, read once from start to end, so that pipes work. Gzip is undone on the way.

Other packing and other encodings are refused by name, and so is gzip that expands as no real file does.
"""

import io
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import chain
from os import PathLike, fspath
from pathlib import Path
from typing import Any, Final, TypeVar

from isal import igzip, isal_zlib

from slotwise.errors import InputError

T = TypeVar("T")
StrPath = str | PathLike[str]

GZIP_MAGIC: Final = b"\x1f\x8b"
HEAD_SIZE: Final = 1 << 20
BLOCK_SIZE: Final = 1 << 20
LONGEST_LINE: Final = 1 << 24
LARGEST_READ: Final = 1 << 34
"""Of a file that is held in memory whole."""
MOST_EXPANSION: Final = 300
"""The records of one large array shrink 150 times in gzip, and repeated rows or blanks 1,000 times."""
FREE_EXPANSION: Final = 1 << 24
"""So many bytes may come of any gzip file, however small."""

_AS_UTF8: Final = "save it as UTF-8"
_UNPACK: Final = "unpack it first, since only gzip is read"
_AS_TABLE: Final = "save the table as CSV or Parquet"
_UNREADABLE: Final = {
    rb"\xff\xfe\0\0|\0\0\xfe\xff|(?:[^\0]\0\0\0){4}|(?:\0\0\0[^\0]){4}": f"UTF-32 text; {_AS_UTF8}",
    rb"\xff\xfe|\xfe\xff|(?:[^\0]\0){6}|(?:\0[^\0]){6}": f"UTF-16 text; {_AS_UTF8}",
    rb"PK\x03\x04": "a zip archive or a workbook (xlsx, ods); unpack it, or save it as CSV",
    rb"\xd0\xcf\x11\xe0": "an Excel workbook (xls); save it as CSV",
    rb"BZh[1-9]1AY&SY": f"compressed by bzip2; {_UNPACK}",
    rb"\xfd7zXZ": f"compressed by xz; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed by zstd; {_UNPACK}",
    rb"\x04\x22\x4d\x18": f"compressed by lz4; {_UNPACK}",
    rb"\x1f\x9d": f"packed by compress (.Z); {_UNPACK}",
    rb"7z\xbc\xaf": f"a 7z archive; {_UNPACK}",
    rb"\x1f\x8b": "compressed by gzip twice; unpack it once",
    rb".{257}ustar(?:\0|  \0)": "a tar archive; unpack it first",
    rb"SQLite format 3\0": f"an SQLite database; {_AS_TABLE}",
    rb".{8}DUCK.\0": f"a DuckDB database; {_AS_TABLE}",
    rb"ARROW1\0|FEA1\0": f"an Arrow or Feather file; {_AS_TABLE}",
    rb"\x89HDF": f"an HDF5 file; {_AS_TABLE}",
    rb"\x80[\x02-\x05]": f"a Python pickle; {_AS_TABLE}",
}
_PLAIN_OPENING: Final = bytes((*b"\t\n\r", *range(32, 127)))


class Source:
    def __init__(self, stream: io.BufferedIOBase, name: str, packed: "_Counted | None" = None) -> None:
        """`packed` is the gzip file that `stream` unpacks."""
        self._stream, self._packed = stream, packed
        self.name = name
        self._size = 0
        self.head = self._read(HEAD_SIZE).removeprefix(BOM_UTF8)
        """The first megabyte, by which a format is recognised."""
        if self.head[:300].translate(None, _PLAIN_OPENING):
            for sign, what in _UNREADABLE.items():
                if re.match(sign, self.head, re.DOTALL):
                    raise InputError(f"it is {what}", name, 1 if what.startswith("UTF") else None)

    def read(self, most: int = LARGEST_READ) -> bytes:
        """The whole content, head included. More than `most` bytes are refused."""
        content = io.BytesIO()
        for piece in chain([self.head], iter(partial(self._read, BLOCK_SIZE), b"")):
            content.write(piece)
            if content.tell() > most:
                raise InputError(f"the file is larger than {most >> 20:,} MB", self.name)
        return content.getvalue()

    def blocks(self, size: int = BLOCK_SIZE) -> Iterator[bytes]:
        """The whole content in pieces, each of which ends with a line feed."""
        ends_lines_with_cr = b"\n" not in self.head and b"\r" in self.head
        rest, piece = b"", self.head
        pieces = iter(partial(self._read, size), b"")
        pieces = one_ahead(pieces) if self._packed else pieces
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
            piece = self._stream.read(size)
        self._size += len(piece)
        if self._packed and self._size > FREE_EXPANSION + MOST_EXPANSION * self._packed.size:
            problem = f"the gzip data expands more than {MOST_EXPANSION} times, which is the limit"
            raise InputError(f"{problem}; if the file is what you meant, unpack it first", self.name)
        return piece


class _Counted(io.RawIOBase):
    """A file that counts the bytes read from it, as a pipe cannot tell its place."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file, self.size = file, 0

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: 1 << 16])  # what is read ahead counts too
        self.size += count
        return count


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
            packed = _Counted(file) if file.peek(2).startswith(GZIP_MAGIC) else None
        yield Source(igzip.IGzipFile(fileobj=packed, mode="rb") if packed else file, name, packed)  # type: ignore[no-untyped-call]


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
