"""What tasks printed. The server says where it is, and the caller reads the files, a piece at a time."""

import os
import time
from collections.abc import Iterator, Sequence
from io import FileIO
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from slotwise.errors import InputError, OutputError
from slotwise.queue import task_ids
from slotwise.queue.commands.link import Link, Which
from slotwise.queue.outputs import DROPPED, STREAMS, Stream, output_name
from slotwise.queue.requests import ENDED, Attempt, Attempts, Target

PIECE: Final = 1 << 18
FOLLOW_EVERY: Final = 0.1
_MOST_NAMED: Final = 10


class Piece(NamedTuple):
    attempt: Attempt
    stream: Stream
    data: bytes


class Log(NamedTuple):
    """The output of one attempt."""

    attempt: Attempt
    folder: Path

    def path(self, stream: Stream = "out") -> Path:
        """There is a file only if something was written to the stream."""
        return Path(self.file(stream))

    def file(self, stream: Stream) -> str:
        """The path, at less cost."""
        attempt = self.attempt
        name = output_name(*(attempt.origin or (attempt.job, attempt.task, attempt.attempt)), stream)
        return f"{self.folder}/{name}"

    def written(self, stream: Stream) -> int | None:
        """Bytes. None while it runs, or if that is not known."""
        return self.attempt.stdout_bytes if stream == "out" else self.attempt.stderr_bytes

    def damage(self, streams: Sequence[Stream] = STREAMS) -> str:
        """Why these streams are not all that the task printed, or ""."""
        attempt = self.attempt
        if DROPPED in attempt.note:
            return attempt.note[attempt.note.index(DROPPED) :]
        if attempt.outcome == "lost" and attempt.stdout_bytes is None:
            return "a crash cut it short"
        if attempt.printed and attempt.stdout_bytes is None:  # from a release that kept no sizes
            return "" if any(self.path(each).exists() for each in STREAMS) else "its files are missing"
        for stream in streams:
            written = self.written(stream)
            if written and (kept := _size(self.file(stream))) != written:
                return f"its std{stream} had {written:,} bytes, and " + (
                    f"now has {kept:,}" if kept else "is missing"
                )
        return ""

    def text(self, stream: Stream = "out") -> str:
        return b"".join(piece.data for piece in self.read([stream])).decode(errors="replace")

    def read(self, streams: Sequence[Stream] = STREAMS) -> Iterator[Piece]:
        """Raises OutputError at the end, if that was not all."""
        yield from (reader := Reader(streams)).read([self])
        reader.check()


def logs_of(page: Attempts, attempts: list[Attempt]) -> list[Log]:
    folder = Path(os.fsdecode(page.output))
    return [Log(each, folder) for each in attempts]


def find_logs(link: Link, target: Target, attempt: int | None) -> list[Log]:
    """In task order: each task's last attempt, or the one with this number."""
    if attempt is None:
        return _last_logs(list(link.pages(target, "printed", latest=True)))
    logs = _last_logs(list(link.pages(target)), attempt)
    if not logs:
        raise InputError(
            f"job {target.job} has had no attempt {attempt}{' at those tasks' * bool(target.tasks)}"
        )
    return [
        log for log in logs if log.attempt.printed or log.attempt.end is None or DROPPED in log.attempt.note
    ]


def _all_logs(pages: list[Attempts]) -> list[Log]:
    return logs_of(pages[-1], [*(each for page in pages for each in page.ended), *pages[-1].running])


def _last_logs(pages: list[Attempts], attempt: int | None = None) -> list[Log]:
    last = {log.attempt.task: log for log in _all_logs(pages) if attempt in (None, log.attempt.attempt)}
    return [last[task] for task in sorted(last)]


class Reader:
    """Gives each byte once, however often an attempt is met."""

    def __init__(self, streams: Sequence[Stream] = STREAMS) -> None:
        self._streams = streams
        self._places: dict[tuple[int, int, int, Stream], int] = {}
        self._damage: dict[tuple[int, int], str] = {}
        """By job and task, that of the last attempt that was read."""

    def read(self, logs: list[Log], tail: int | None = None) -> Iterator[Piece]:
        for log in logs:
            for stream in (each for each in self._streams if log.written(each) != 0):
                key = (log.attempt.job, log.attempt.task, log.attempt.attempt, stream)
                for place, data in _pieces(log.file(stream), self._places.pop(key, 0), tail):
                    if log.attempt.end is None:
                        self._places[key] = place
                    if data:
                        yield Piece(log.attempt, stream, data)
            self._damage.pop(task := (log.attempt.job, log.attempt.task), None)
            if damage := log.damage(self._streams):
                self._damage[task] = damage

    def check(self) -> None:
        """Raises OutputError unless all that has been read was whole."""
        named = [f"job {job}, task {task}: {damage}" for (job, task), damage in self._damage.items()]
        if named:
            more = f"; and {len(named) - _MOST_NAMED:,} more" * (len(named) > _MOST_NAMED)
            raise OutputError(f"the output is incomplete: {'; '.join(named[:_MOST_NAMED])}{more}")

    def follow(self, link: Link, target: Target, tail: int | None) -> Iterator[Piece]:
        """From each task's last attempt on, until the job or the chosen tasks have ended."""
        which: Which = "all" if target.tasks else "printed"
        pages = list(link.pages(target, which, latest=True))
        logs, outcomes = _last_logs(pages), {}
        while True:
            yield from self.read(logs, tail)
            outcomes.update({log.attempt.task: log.attempt.outcome for log in logs if target.tasks})
            if _is_over(target, pages[-1], list(outcomes.values())):
                return
            time.sleep(FOLLOW_EVERY)
            pages, tail = list(link.pages(target, which, pages[-1].serial)), None
            logs = _all_logs(pages)


def _is_over(target: Target, page: Attempts, outcomes: Sequence[str | None]) -> bool:
    if page.job.state in ENDED:
        return True
    if not target.tasks or page.running or len(outcomes) < task_ids.count(target.tasks):
        return False
    return not page.job.waiting or set(outcomes) <= {"done", "cancelled"}


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116 - see `Log.file`
    except OSError:
        return 0


def _pieces(path: str, start: int, tail: int | None) -> Iterator[tuple[int, bytes]]:
    """Each with the offset of its end, up to the size that the file has now. The first is empty."""
    try:
        with FileIO(path) as file:
            size = file.seek(0, os.SEEK_END)
            place = file.seek(start if tail is None else _start_of_tail(file, size, tail))
            yield place, b""
            while piece := file.read(max(min(PIECE, size - place), 0)):
                place += len(piece)
                yield place, piece
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}", path) from None


def _start_of_tail(file: BinaryIO, size: int, lines: int) -> int:
    end = size - 1  # a final line feed begins no line
    while lines and end > 0:
        start = file.seek(max(end - PIECE, 0))
        before, *after = file.read(end - start).rsplit(b"\n", lines)
        if len(after) == lines:
            return start + len(before) + 1
        lines, end = lines - len(after), start
    return 0 if lines else size
