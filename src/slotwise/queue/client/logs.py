"""A job's attempts, and what they printed. The server says where that is, and the caller reads the files."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import islice
from pathlib import Path
from typing import BinaryIO, Final, NamedTuple

from slotwise.common.arguments import number
from slotwise.common.text import and_more, printable
from slotwise.errors import InputError, OutputError
from slotwise.queue.client.session import Ids, Session, Which
from slotwise.queue.home import DROPPED, STREAMS, Stream, output_name
from slotwise.queue.messages import FAULTS
from slotwise.queue.requests import ENDED, Attempt, Attempts, Job, Target
from slotwise.queue.task_ids import count_tasks

PIECE: Final = 1 << 18
FOLLOW_EVERY: Final = 0.1
_MOST_NAMED: Final = 10
_COMPARED: Final = 4096
_SMALL: Final = 4096


class Detail(NamedTuple):
    """A job with some of its attempts."""

    job: Job
    """The job."""
    attempts: list[Attempt]
    """The attempts."""


class Piece(NamedTuple):
    """A piece of a task's output."""

    attempt: Attempt
    """The attempt that wrote it."""
    stream: Stream
    """The stream."""
    data: bytes
    """The bytes."""


class Log(NamedTuple):
    """The output of one attempt, which `path`, `text` and `damage` tell of."""

    attempt: Attempt
    """The attempt."""
    folder: Path
    """The folder under which its files lie."""

    def path(self, stream: Stream = "out") -> Path:
        """The stream's file, which is there only if something was written to it."""
        return Path(self.own_file(stream) or self.file(stream))

    def own_file(self, stream: Stream) -> str:
        """The file to which the task wrote the stream itself, as with `--output`, or ""."""
        if self.written(stream) is None:
            with suppress(OSError):
                return os.readlink(self.file(stream))  # noqa: PTH115 - see `file`
        return ""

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
        for stream in streams:
            if (own := self.own_file(stream)) and not os.path.isfile(own):  # noqa: PTH113 - never raises
                return f"its std{stream} went to {printable(own)}, which is missing"
        if attempt.outcome == "lost" and attempt.stdout_bytes is None:
            return "a crash cut it short"
        if attempt.printed and attempt.stdout_bytes is None:  # from a release that kept no sizes
            return (
                "" if any(os.path.lexists(self.file(each)) for each in STREAMS) else "its files are missing"
            )
        for stream in streams:
            written = self.written(stream)
            if written and (kept := _size(self.file(stream))) != written:
                return f"its std{stream} had {written:,} bytes, and " + (
                    f"now has {kept:,}" if kept else "is missing"
                )
        return ""

    def small_stdout(self) -> bytes | None:
        """All of the output at the least cost, if that is a little on stdout and nothing is amiss."""
        attempt, size = self.attempt, self.attempt.stdout_bytes
        if not size or size > _SMALL or attempt.stderr_bytes != 0 or attempt.note:
            return None
        try:
            descriptor = os.open(self.file("out"), os.O_RDONLY)
            try:
                data = os.read(descriptor, size + 1)
            finally:
                os.close(descriptor)
        except OSError:
            return None
        return data if len(data) == size else None

    def text(self, stream: Stream = "out") -> str:
        """All that was written to the stream. Any loss raises OutputError."""
        return b"".join(piece.data for piece in self.read([stream])).decode(errors="replace")

    def read(self, streams: Sequence[Stream] = STREAMS) -> Iterator[Piece]:
        """Raises OutputError at the end, if that was not all."""
        yield from (reader := LogReader(streams)).read([self])
        reader.check()


class LogReader:
    """Reads logs a piece at a time. It gives each byte once, however often an attempt is met."""

    def __init__(self, streams: Sequence[Stream] = STREAMS) -> None:
        self._streams = streams
        self._offsets: dict[tuple[int, int, int, Stream], int] = {}
        self._damage: dict[tuple[int, int], str] = {}
        """By job and task, that of the last attempt that was read."""
        self._own_files: dict[str, tuple[int, bytes]] = {}
        """For each, how far it has been read, and the bytes before that."""

    def read(self, logs: list[Log], tail: int | None = None) -> Iterator[Piece]:
        for log in logs:
            for stream in (each for each in self._streams if log.written(each) != 0):
                if own := log.own_file(stream):
                    yield from (Piece(log.attempt, stream, data) for data in self._read_own(own, tail))
                    continue
                key = (log.attempt.job, log.attempt.task, log.attempt.attempt, stream)
                for offset, data in _pieces(log.file(stream), self._offsets.pop(key, 0), tail):
                    if log.attempt.end is None:
                        self._offsets[key] = offset
                    if data:
                        yield Piece(log.attempt, stream, data)
            self._damage.pop(task := (log.attempt.job, log.attempt.task), None)
            if damage := log.damage(self._streams):
                self._damage[task] = damage

    def check(self) -> None:
        """Raises OutputError unless all that has been read was whole."""
        named = [f"job {job}, task {task}: {damage}" for (job, task), damage in self._damage.items()]
        if named:
            more = and_more(len(named) - _MOST_NAMED).replace(" and", "; and")
            raise OutputError(f"the output is incomplete: {'; '.join(named[:_MOST_NAMED])}{more}")

    def follow(self, session: Session, target: Target, tail: int | None) -> Iterator[Piece]:
        """From each task's last attempt on, until the job or the chosen tasks have ended."""
        which: Which = "all" if target.tasks else "printed"
        pages = list(session.pages(target, which, latest=True))
        logs, outcomes = _last_logs(pages), {}
        while True:
            yield from self.read(logs, tail)
            outcomes.update({log.attempt.task: log.attempt.outcome for log in logs if target.tasks})
            if _is_over(target, pages[-1], list(outcomes.values())):
                return
            time.sleep(FOLLOW_EVERY)
            pages, tail = list(session.pages(target, which, pages[-1].serial)), None
            logs = _all_logs(pages)

    def _read_own(self, path: str, tail: int | None) -> Iterator[bytes]:
        """Tasks may share such a file, and a later attempt may empty it."""
        if not os.path.isfile(path):  # noqa: PTH113 - never raises
            return
        with suppress(FileNotFoundError), _opened(path) as file:
            size = file.seek(0, os.SEEK_END)
            if path not in self._own_files:
                start = 0 if tail is None else _start_of_tail(file, size, tail)
                self._own_files[path] = start, file.read(start - file.seek(max(start - _COMPARED, 0)))
            while True:
                offset, last = self._own_files[path]
                block = os.pread(file.fileno(), len(last) + PIECE, offset - len(last))
                if not block.startswith(last):
                    self._own_files[path] = 0, b""
                    continue
                self._own_files[path] = offset + len(data := block[len(last) :]), block[-_COMPARED:]
                if data:
                    yield data
                if not data or offset + len(data) >= size:
                    return


def read_output(
    session: Session,
    jobs: Ids | None,
    streams: Sequence[Stream],
    attempt: int | None,
    tail: int | None,
    follow: bool,
) -> Iterator[Piece]:
    tail = tail and number("tail", tail, 0)
    if follow and attempt is not None:
        raise InputError("--follow goes from one attempt to the next, so it takes no --attempt")
    reader = LogReader(streams)
    for target in session.targets_or_latest(jobs):
        if follow:
            yield from reader.follow(session, target, tail)
        else:
            yield from reader.read(find_logs(session, target, attempt), tail)
    reader.check()


def find_logs(session: Session, target: Target, attempt: int | None) -> list[Log]:
    """In task order: each task's last attempt, or the one with this number."""
    if attempt is None:
        return _last_logs(list(session.pages(target, "printed", latest=True)))
    pages = list(session.pages(target))
    logs = _last_logs(pages, attempt)
    _refuse_reused_files(logs, _last_logs(pages))
    if not logs:
        raise InputError(
            f"job {target.job} has had no attempt {attempt}{' at those tasks' * bool(target.tasks)}"
        )
    return [
        log for log in logs if log.attempt.printed or log.attempt.end is None or DROPPED in log.attempt.note
    ]


def logs_of(page: Attempts, attempts: list[Attempt]) -> list[Log]:
    folder = Path(os.fsdecode(page.output))
    return [Log(each, folder) for each in attempts]


def all_attempts(session: Session, target: Target) -> Iterator[Attempt]:
    for page in session.pages(target):
        yield from page.ended
    yield from page.running


def failures(session: Session, job: int) -> Iterator[Log]:
    for page in session.pages(Target(job), "unsuccessful", latest=True):
        yield from logs_of(page, [each for each in page.ended if each.outcome in (*FAULTS, "lost")])


def detail(session: Session, target: Target, most: int | None) -> Detail:
    job = session.status(target.job).jobs[0]
    if not job.directory:  # it is another user's
        return Detail(job, [])
    if job.array and not target.tasks:
        return Detail(
            job, [log.attempt for log in islice(failures(session, job.id), most if job.failed else 0)]
        )
    return Detail(job, list(islice(all_attempts(session, target), most)))


def _refuse_reused_files(logs: list[Log], last: list[Log]) -> None:
    earlier = {log.attempt.task: log for log in logs}
    for later in last:
        log = earlier.get(later.attempt.task, later)
        for stream in STREAMS if log.attempt.attempt != later.attempt.attempt else ():
            if (own := log.own_file(stream)) and own == later.own_file(stream):
                raise InputError(
                    f"attempt {log.attempt.attempt} wrote to {printable(own)}, as did a later one"
                )


def _all_logs(pages: list[Attempts]) -> list[Log]:
    return logs_of(pages[-1], [*(each for page in pages for each in page.ended), *pages[-1].running])


def _last_logs(pages: list[Attempts], attempt: int | None = None) -> list[Log]:
    last = {log.attempt.task: log for log in _all_logs(pages) if attempt in (None, log.attempt.attempt)}
    return [last[task] for task in sorted(last)]


def _is_over(target: Target, page: Attempts, outcomes: Sequence[str | None]) -> bool:
    if page.job.state in ENDED:
        return True
    if not target.tasks or page.running or len(outcomes) < count_tasks(target.tasks):
        return False
    return not page.job.waiting or set(outcomes) <= {"done", "cancelled"}


def _size(path: str) -> int:
    try:
        return os.stat(path).st_size  # noqa: PTH116 - see `Log.file`
    except OSError:
        return 0


def _pieces(path: str, start: int, tail: int | None) -> Iterator[tuple[int, bytes]]:
    """Each with the offset of its end, up to the size that the file has now. The first is empty."""
    with suppress(FileNotFoundError), _opened(path) as file:
        size = file.seek(0, os.SEEK_END)
        offset = file.seek(start if tail is None else _start_of_tail(file, size, tail))
        yield offset, b""
        while piece := file.read(max(min(PIECE, size - offset), 0)):
            offset += len(piece)
            yield offset, piece


@contextmanager
def _opened(path: str) -> Iterator[FileIO]:
    try:
        with FileIO(path) as file:
            yield file
    except FileNotFoundError:
        raise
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
