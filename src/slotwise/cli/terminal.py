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
    with _writing(report_stream()) as stream:
        print(text, end="", file=stream, flush=True)


def show_bytes(data: bytes, stream: TextIO) -> None:
    """What a job printed, as it is."""
    with _writing(stream):
        stream.buffer.write(data)
        stream.flush()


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
    context = click.get_current_context(silent=True)
    paths = [context.params.get(name) for name in _OUTPUT_PARAMETERS] if context else []
    for path in filter(None, paths):
        with suppress(OSError):
            if os.path.samestat(Path(path).stat(), os.fstat(sys.stdout.fileno())) and path != os.devnull:
                return sys.stderr
    return sys.stdout
