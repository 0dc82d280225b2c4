"""What a command gives back: pages, JSON, messages, progress and its exit code.

Text that came from users is shown, never obeyed.

## Output

With `--json`, a command prints [one JSON document](json.md) on stdout. Notices and errors go to stderr, and
so does a progress bar on a terminal. An output path is checked before the work starts, and may not be one of
the inputs. The file appears whole or not at all. If it is stdout, the page goes to stderr.

## Exit codes

- **0:** The command did its work, even if records were skipped.
- **{FAILED}:** A job that was waited for failed or was cancelled, its output is incomplete, or a step of
  `pilots check` failed.
- **{BAD_INPUT}:** The input or the usage is bad. The message names the file and line where it can.
- **{UNREACHABLE}:** A cluster or the queue's server could not be reached, or the queue's disk is full or its
  store damaged.
- **{TIMED_OUT}:** `wait --timeout` ran out.
- **{INTERRUPTED}:** The command was interrupted. After another signal, `run` exits with 128 plus its number.
- **{CLOSED_PIPE}:** The reader of stdout went away.
"""

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Timer
from typing import TYPE_CHECKING, Any, Final, Protocol, Self, TextIO, TypeVar

import click

from slotwise.cli import INTERRUPTED
from slotwise.common.text import printable
from slotwise.errors import InputError, UnreachableError

if TYPE_CHECKING:
    from rich.progress import Progress

    from slotwise.report.document import Document

FAILED: Final = 1
BAD_INPUT: Final = 2
UNREACHABLE: Final = 3
TIMED_OUT: Final = 124
"""As from timeout(1)."""
CLOSED_PIPE: Final = 141
"""What a shell reports for any other program whose reader went away."""

PROGRESS_DELAY: Final = 0.5
_OUTPUT_PARAMETERS: Final = ("out", "jobs_out", "report")


class _HasJson(Protocol):
    def to_dict(self) -> dict[str, Any]: ...


_Result = TypeVar("_Result", bound=_HasJson)


def show_result(result: _Result, page: Callable[[_Result], "Document"], json: bool) -> None:
    if json:
        show_json(result.to_dict())
    else:
        show(page(result))


def show(document: "Document") -> None:
    show_text(rendered(document))


def rendered(document: "Document") -> str:
    from slotwise.report.terminal import render

    is_plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return render(document, is_styled=page_stream().isatty() and not is_plain)


def show_line(line: str) -> None:
    show_text(printable(line) + "\n")


def show_json(document: dict[str, Any]) -> None:
    for notice in document.get("notices", ()):
        note(notice)
    show_text(json.dumps(document, indent=2, allow_nan=False) + "\n")


def as_json(answer: object) -> Any:
    """The queue's and the pilots' answers as dicts and lists."""
    from msgspec import to_builtins

    return to_builtins(answer)


def warn(message: str) -> None:
    print(printable(message), file=sys.stderr)


def note(notice: str) -> None:
    warn(f"note: {notice}")


@contextmanager
def exit_codes(ctx: click.Context, program: str) -> Iterator[None]:
    """Turns bad input and the like into a message and an exit code."""
    try:
        yield
    except click.UsageError as error:  # it may quote the name of a file that the shell filled in
        if error.message.replace("\n", "").isprintable():
            raise
        raise click.UsageError(printable(error.format_message()), error.ctx) from None
    except InputError as error:
        warn(f"{program}: {error}")
        ctx.exit(BAD_INPUT)
    except UnreachableError as error:
        warn(f"{program}: {error}")
        ctx.exit(UNREACHABLE)
    except MemoryError:
        warn(f"{program}: there is not enough memory for this input")
        ctx.exit(BAD_INPUT)
    except BrokenPipeError:
        ctx.exit(CLOSED_PIPE)
    except KeyboardInterrupt:
        ctx.exit(INTERRUPTED)


class ProgressBar:
    """On stderr, if that is a terminal and once a run feels long.

    It pulses until the first `update` tells how much there is to do.
    """

    def __init__(self, description: str) -> None:
        self._description = description
        self._timer = Timer(PROGRESS_DELAY, self._appear)
        self._display: Progress | None = None

    def __enter__(self) -> Self:
        if sys.stderr.isatty():
            self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        if self._timer.is_alive():
            self._timer.join()
        if self._display is not None:
            self._display.stop()

    def update(self, done: int, total: int) -> None:
        if self._display is not None:
            self._display.update(self._display.task_ids[0], completed=done, total=total)

    def _appear(self) -> None:
        from rich.console import Console
        from rich.progress import Progress

        display = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        display.add_task(self._description, total=None)
        display.start()
        self._display = display


# Writing to a stream that may be closed, full or slow


def page_stream() -> TextIO:
    """Stdout, unless the command writes a file there, which the page would spoil."""
    stdout, context = _opened(sys.stdout), click.get_current_context(silent=True)
    paths = [context.params.get(name) for name in _OUTPUT_PARAMETERS] if context else []
    for path in filter(None, paths):
        with suppress(OSError):
            if os.path.samestat(Path(path).stat(), os.fstat(stdout.fileno())) and path != os.devnull:
                return sys.stderr
    return stdout


def show_text(text: str) -> None:
    stream = page_stream()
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
