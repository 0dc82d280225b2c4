"""An output file that appears whole or not at all. A name that ends in .gz is compressed."""

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from isal import igzip

from slotwise.common.source import StrPath
from slotwise.errors import InputError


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
