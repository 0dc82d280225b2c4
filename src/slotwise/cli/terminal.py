"""Writes to the terminal. Text that came from users is shown, never obeyed."""

import json
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final, TextIO

import click

from slotwise.errors import InputError

_OUTPUT_PARAMETERS: Final = ("out", "jobs_out", "report")


def printable(text: str) -> str:
    """With control characters spelt out, so that they cannot move the cursor or forge a line."""
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def note(notice: str) -> None:
    warn(f"note: {notice}")


def show_json(document: dict[str, Any]) -> None:
    for notice in document.get("notices", ()):
        note(notice)
    show_text(json.dumps(document, indent=2, allow_nan=False) + "\n")


def show_text(text: str) -> None:
    stream = report_stream()
    if hasattr(stream, "buffer"):
        show_bytes(text.encode(stream.encoding, stream.errors or "strict"), stream)
    else:  # a caller has put a StringIO in its place
        stream.write(text)


def show_bytes(data: bytes, stream: TextIO | None) -> None:
    """All of it, as it is. An unbuffered or non-blocking stream may take only a part at a time."""
    with _writing(_opened(stream)) as stream:
        _flush(stream)
        rest = memoryview(data)
        while rest:
            try:
                written = stream.buffer.write(rest)
            except BlockingIOError as error:
                written = error.characters_written
            if not written:
                _wait_for_room(stream)
            rest = rest[written or 0 :]
        _flush(stream)


def _flush(stream: TextIO) -> None:
    while True:
        try:
            return stream.flush()
        except BlockingIOError:
            _wait_for_room(stream)


def _wait_for_room(stream: TextIO) -> None:
    import select

    select.select([], [stream], [])


def _opened(stream: TextIO | None) -> TextIO:
    if stream is None:
        raise InputError("cannot write the output: it is closed")
    return stream


@contextmanager
def _writing(stream: TextIO) -> Iterator[TextIO]:
    try:
        yield stream
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())  # or the flush at exit fails too
        if isinstance(error, BrokenPipeError):
            raise
        raise InputError(f"cannot write the output: {error.strerror}") from None


def report_stream() -> TextIO:
    """Stdout, unless the command writes a file there, which the report would spoil."""
    stdout, context = _opened(sys.stdout), click.get_current_context(silent=True)
    paths = [context.params.get(name) for name in _OUTPUT_PARAMETERS] if context else []
    for path in filter(None, paths):
        with suppress(OSError):
            if os.path.samestat(Path(path).stat(), os.fstat(stdout.fileno())) and path != os.devnull:
                return sys.stderr
    return stdout
