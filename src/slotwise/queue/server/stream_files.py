"""Writes the `--output` and `--error` files of a task whose pilot does not share its directory."""

import os
from contextlib import suppress
from pathlib import Path

from slotwise.errors import InputError
from slotwise.queue import patterns
from slotwise.queue.home import Home, Stream, output_path
from slotwise.queue.messages import Began, Ended, Files, Printed, Report, Returned
from slotwise.queue.runner.files import OWN_STREAMS, line_of_end
from slotwise.queue.server.records import JobRecord, SeatRecord
from slotwise.queue.transfers import shown


def write_stream_files(home: Home, job: JobRecord, seat: SeatRecord, report: Report) -> None:
    """Call before the queue's own copy of the output is written, whose size tells what has come already."""
    files = job.spec.files
    if not (files.output or files.error) or isinstance(report, Returned) or report.task not in seat.tasks:
        return
    attempt, names = seat.tasks[report.task][1], names_of(job, seat, report.task)

    def write(stream: Stream, data: bytes, flags: int = 0) -> None:
        if (pattern := _pattern(files, stream)) not in OWN_STREAMS:
            _append(_path(job, pattern, names), data, flags, job)

    first = output_path(home.output(job.uid), job.id, report.task, attempt, "out")
    if isinstance(report, Began | Printed | Ended) and not first.exists():
        write("out", b"", 0 if files.appends else os.O_TRUNC)
        write("err", b"", 0 if files.appends else os.O_TRUNC)
        first.parent.mkdir(parents=True, exist_ok=True)
        first.touch()
    if isinstance(report, Printed):
        copy = first.with_suffix(f".{report.stream}")
        known = copy.stat().st_size if copy.exists() else 0
        write(report.stream, report.data[max(known - report.offset, 0) :])
    elif isinstance(report, Ended) and job.spec.runs_copy and report.task not in seat.arrived:
        write("err", line_of_end(report.outcome, report.note, names))


def stream_paths(job: JobRecord, seat: SeatRecord, task: int) -> list[bytes]:
    stated = [each for each in (job.spec.files.output, job.spec.files.error) if each not in OWN_STREAMS]
    return [_path(job, each, names_of(job, seat, task)) for each in stated]


def check_writable(path: bytes) -> None:
    """As a task that ran here would fail if it could not open the file."""
    file = Path(os.fsdecode(path))
    nearest = next(each for each in (file, *file.parents) if os.access(each, os.F_OK))
    if not os.access(nearest, os.W_OK) or nearest.is_dir() == (nearest == file):
        raise InputError(f"cannot write {shown(path)}")


def names_of(job: JobRecord, seat: SeatRecord, task: int) -> patterns.Names:
    host, index = seat.node.partition(":")[0], task if job.spec.array else None
    place, attempt = seat.tasks[task]
    return patterns.Names(job.id, index, job.raw_id(task, place), job.spec.name, job.user, host, attempt - 1)


def _path(job: JobRecord, pattern: bytes, names: patterns.Names) -> bytes:
    return os.path.join(job.spec.directory, patterns.expand(pattern, names))  # noqa: PTH118 - bytes


def _pattern(files: Files, stream: Stream) -> bytes:
    return files.output if stream == "out" or files.error in OWN_STREAMS[:2] else files.error


def _append(path: bytes, data: bytes, flags: int, job: JobRecord) -> None:
    """What cannot be written there is still in `slotwise logs`."""
    own = os.umask(job.spec.umask)
    try:
        with suppress(OSError):
            flags |= os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NONBLOCK | os.O_NOCTTY
            with os.fdopen(patterns.open_expanded(path, flags), "ab") as file:
                file.write(data)
    finally:
        os.umask(own)
