"""Input and output files, with errors that name the file.

An input is read once from start to end, so that pipes work. Gzip is undone on the way. Other packing and
other encodings are refused by name, and so is gzip that expands as no real file does.

An output appears whole or not at all. A name that ends in .gz is compressed.

### Limits on files

A line or a quoted cell may have {LONGEST_LINE:bytes}. JSON and Parquet are read whole, up to
{LARGEST_READ:bytes}. Any gzipped file may expand to {FREE_EXPANSION:bytes}, and {MOST_EXPANSION} times its
own size. A file past a limit is refused as soon as that shows.
"""

import io
import os
import re
import shutil
from codecs import BOM_UTF8
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import chain
from os import PathLike, fspath
from pathlib import Path
from typing import Any, BinaryIO, Final, TypeVar, cast

from isal import igzip, isal_zlib

from slotwise.errors import InputError

T = TypeVar("T")
StrPath = str | PathLike[str]


# Input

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
    """An open input file, whose first megabyte can be looked at before it is read."""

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

    def text(self, most: int, what: str = "") -> str:
        """The whole content, of `most` bytes at most. `what` names the kind of file in that refusal."""
        content = bytearray()
        for block in self.blocks():
            content += block
            if len(content) > most:
                size = f"{most >> 20} MB"
                problem = f"{what} may have {size} at most" if what else f"it is larger than {size}"
                raise InputError(problem, self.name)
        return self.decode(bytes(content))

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


@contextmanager
def open_source(path: StrPath) -> Iterator[Source]:
    name = fspath(path)
    with _reading(name):
        file = Path(path).open("rb")  # noqa: SIM115 - the caller's errors must not pass through _reading
    with file:
        with _reading(name):
            packed = _Counted(file) if file.peek(2).startswith(GZIP_MAGIC) else None
        yield Source(igzip.IGzipFile(fileobj=packed, mode="rb") if packed else file, name, packed)  # type: ignore[no-untyped-call]


def read_text(path: StrPath, most: int) -> str:
    with open_source(path) as source:
        return source.text(most)


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Makes each item in another thread while the caller works on the one before."""
    with ThreadPoolExecutor(1) as beside:
        coming = beside.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = beside.submit(next, items, None)
            yield item


class _Counted(io.RawIOBase):
    """A file that counts the bytes read from it, as a pipe cannot tell its place."""

    def __init__(self, file: io.BufferedIOBase) -> None:
        self._file, self.size = file, 0

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: 1 << 16])  # what is read ahead counts too
        self.size += count
        return count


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


# Output


def check_output(output: StrPath, *inputs: object) -> None:
    """Refuse a path that cannot be written, or that one of the `inputs` names or was read from."""
    names = (getattr(each, "source", each) for each in inputs)
    try:
        problem = _unwritable(
            Path(output), [Path(name) for name in names if isinstance(name, str | os.PathLike)]
        )
    except OSError as error:
        problem = error.strerror
    if problem:
        raise InputError(f"cannot write it: {problem}", output)


def check_report(report: StrPath | None, *inputs: object) -> None:
    """Its suffix is checked so that `--report jobs.csv`, typed as if it were a flag, loses no history."""
    if report is not None:
        check_output(report, *inputs)
        format_by_suffix(report, {".html": "html", ".htm": "html"})


def _unwritable(path: Path, inputs: list[Path]) -> str | None:
    with suppress(FileNotFoundError, NotADirectoryError, ValueError):
        path.stat()  # from Python 3.14, the tests below hide every error, such as a name that is too long
    if path.is_dir():
        return "it is a folder"
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    if not os.access(path if path.exists() else path.parent, os.W_OK):
        return "permission denied"
    if path.is_file() and any(each.exists() and each.samefile(path) for each in inputs):
        return "it is also an input, which would be lost"
    return None


def format_by_suffix(path: StrPath, formats: Mapping[str, str]) -> str:
    """The format that `formats` gives for the path's suffix. A device or pipe without one takes CSV."""
    suffix = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if suffix in formats:
        return formats[suffix]
    if _is_stream(Path(path)):
        return "csv"
    raise InputError(f"the name must end in one of {', '.join(formats)}, to say which format to write", path)


@contextmanager
def open_output(path: StrPath, private: bool = False) -> Iterator[BinaryIO]:
    """A private file is for its owner alone, from its first byte on."""
    target = Path(path)
    try:
        with target.open("ab") if _is_stream(target) else _replacing(target.resolve(), private) as file:
            if target.suffix.lower() == ".gz":
                with igzip.IGzipFile("", "wb", fileobj=file, mtime=0) as packed:  # type: ignore[no-untyped-call]
                    yield cast(BinaryIO, packed)
            else:
                yield file
    except _write_errors() as error:
        cause = _system_error(error)
        if isinstance(cause, BrokenPipeError) or not isinstance(cause, OSError):
            raise cause from None
        raise InputError(f"cannot write it: {cause.strerror or cause}", path) from None


def _write_errors() -> tuple[type[Exception], ...]:
    """Called only once something has failed, so that a snapshot is written without Polars."""
    from polars.exceptions import ComputeError

    return OSError, ComputeError


def _system_error(error: Exception) -> Exception:
    """Polars passes on a failed write only as words, with the system's number among them."""
    if number := re.search(r"(?:os error|Errno) (\d+)", str(error)):
        return OSError(int(number[1]), os.strerror(int(number[1])))
    return error


def _is_stream(path: Path) -> bool:
    # /dev/stdout may lead to a plain file, which the shell holds open and which must not be replaced.
    is_descriptor = str(path.parent) in ("/dev", "/dev/fd", "/proc/self/fd")
    return os.path.exists(path) and (is_descriptor or not path.is_file())  # noqa: PTH110 - never raises


@contextmanager
def _replacing(target: Path, private: bool) -> Iterator[BinaryIO]:
    draft = target.with_name(f".slotwise-{os.urandom(6).hex()}.tmp")
    try:
        with open(draft, "xb", opener=partial(os.open, mode=0o600 if private else 0o666)) as file:
            if target.exists():
                target.open("ab").close()  # a file that is write-protected stays as it is
                if not private:
                    shutil.copymode(target, draft)
            yield file
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
