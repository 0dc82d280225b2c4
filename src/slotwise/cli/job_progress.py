"""How far some jobs have come, on the last line of a terminal, which their own output pushes down."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Final, Self

from slotwise.cli import job_words
from slotwise.cli.progress import PATIENCE
from slotwise.cli.terminal import printable, show_bytes, warn
from slotwise.common import units

if TYPE_CHECKING:
    from slotwise.queue.commands.logs import Piece
    from slotwise.queue.requests import Job

BAR: Final = 20
_ERASE: Final = "\r\x1b[K"


class JobProgress:
    def __init__(self, quiet: bool = False) -> None:
        self.is_live: Final = not quiet and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._began = time.monotonic()
        self._first: tuple[float, int] | None = None
        self._is_drawn = self._is_mid_line = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):  # the terminal may have gone
            self.end_line()

    def update(self, jobs: Sequence["Job"]) -> None:
        if self.is_live and time.monotonic() - self._began >= PATIENCE:
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            line = job_words.shortened(self._line(jobs), width - 1)
            print("\n" * self._is_mid_line + _ERASE + line, end="", file=sys.stderr, flush=True)
            self._is_drawn, self._is_mid_line = True, False

    def show(self, piece: "Piece") -> None:
        stream = sys.stdout if piece.stream == "out" else sys.stderr
        self._erase()
        show_bytes(piece.data, stream)
        if stream is sys.stderr or stream.isatty():
            self._is_mid_line = not piece.data.endswith(b"\n")

    def say(self, message: str) -> None:
        self.end_line()
        warn(message)

    def end_line(self) -> None:
        """Whatever comes next begins a line of its own."""
        self._erase()
        print(end="\n" * self._is_mid_line, file=sys.stderr)
        self._is_mid_line = False

    def _erase(self) -> None:
        if self._is_drawn:
            print(_ERASE, end="", file=sys.stderr, flush=True)
            self._is_drawn = False

    def _line(self, jobs: Sequence["Job"]) -> str:
        total = sum(job.tasks for job in jobs)
        ended = sum(job.done + job.failed + job.cancelled for job in jobs)
        full, now = BAR * ended // total, time.monotonic()
        since, ended_then = self._first = self._first or (now, ended)
        parts = [f"{'█' * full}{'░' * (BAR - full)} {ended:,}/{total:,}", units.duration(now - self._began)]
        if ended > ended_then:
            parts[-1] += (
                f", about {units.duration((total - ended) * (now - since) / (ended - ended_then))} left"
            )
        parts.append(job_words.counts(jobs, ("running", "failed")) or printable(jobs[0].reason))
        return "  ".join(parts)
