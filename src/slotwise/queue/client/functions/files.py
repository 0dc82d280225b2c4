"""The files that carry calls to tasks and results back. They lie with the job's output, and go with it."""

import marshal
import os
import pickle
import sys
import time
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from pathlib import Path
from typing import Any, BinaryIO, Final

from slotwise.errors import JobError, UnreachableError
from slotwise.queue.client.logs import logs_of
from slotwise.queue.client.session import Session
from slotwise.queue.home import NO_ROOM, PRIVATE, job_folder
from slotwise.queue.requests import Attempt, Attempts, Job, ListAttempts, Target
from slotwise.queue.wrappers import call
from slotwise.queue.wrappers.call import CALLS, INCOMING, OFFSET_SIZE, dump_by_value

Call = tuple[tuple[Any, ...], dict[str, Any]]
"""Arguments and keywords."""
_PYC_HEADER: Final = MAGIC_NUMBER + bytes(12)
_ABANDONED_AFTER: Final = 7 * 86_400
_LAST_LINES, _LAST_BYTES = 20, 4000


class RemoteTraceback(Exception):
    """The cause of an exception that a task raised: its traceback there, as text."""


class CallFiles:
    """Those of one user in one queue."""

    def __init__(self, session: Session) -> None:
        self._session: Final = session
        self._root: Final = session.own_folder()
        self._incoming: Final = self._root / INCOMING
        self._source: Final = Path(call.__file__).read_bytes()
        self._program: Final = self._root / f"call-{zlib.crc32(_PYC_HEADER + self._source):08x}.pyc"
        self._remove_abandoned()

    def wrapper(self, token: str) -> list[bytes]:
        words = (sys.executable, "-P", *["-O"] * sys.flags.optimize, str(self._program), token)
        return list(map(os.fsencode, words))

    def write(self, token: str, function: Callable[..., object], tasks: Iterable[list[Call]]) -> int:
        """Says how many tasks there are. One task's arguments are in memory at a time."""
        offsets = []

        def write(file: BinaryIO) -> None:
            path = [os.path.abspath(each) for each in sys.path if isinstance(each, str)]  # noqa: PTH100
            pickle.dump((path, list(map(str, sys.argv))), file)
            dump_by_value(function, file)
            for calls in tasks:
                offsets.append(file.tell())
                dump_by_value(calls, file)
            file.writelines(offset.to_bytes(OFFSET_SIZE) for offset in reversed(offsets))

        try:
            self._incoming.mkdir(PRIVATE, exist_ok=True)
            self._keep_program()
            call.write_whole(str(self._incoming / token), write)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            raise UnreachableError(f"cannot keep the arguments in {self._root}: {error.strerror}") from None
        return len(offsets)

    def withdraw(self, token: str) -> None:
        (self._incoming / token).unlink(missing_ok=True)

    def move_to_job(self, token: str, job: int) -> None:
        with suppress(OSError):  # the task tries again
            call.move_to_job(str(self._root), token, job)

    def remove_calls(self, job: int) -> None:
        _remove(job_folder(self._root, job) / CALLS)

    def remove_results(self, job: int, tasks: int) -> None:
        folder = job_folder(self._root, job)
        for task in range(tasks):
            _remove(folder / call.result_name(task))
        with suppress(OSError):
            folder.rmdir()  # unless something was printed

    def results(self, job: Job, task: int) -> list[Any]:
        """Of a task that is done."""
        try:
            with self._open(job.id, call.result_name(task)) as file:
                results: list[Any] = pickle.load(file)
        except Exception as error:
            if isinstance(error, FileNotFoundError) and str(error.filename).startswith(str(self._root)):
                problem = "has no result: it has been fetched already, or no function returned one"
                raise JobError(_label(job, task), problem, "done", 0) from None
            problem = f"has a result that cannot be loaded here: {type(error).__name__}: {error}"
            raise JobError(_label(job, task), problem, "done", 0) from error
        return results

    def failure(self, job: Job, task: int) -> BaseException:
        """What to raise for a task that has ended without being done."""
        target = Target(job.id, [(task, task, 1)] if job.array else [])
        page = self._session.ask(ListAttempts(target, latest=True), Attempts)
        if not page.ended or page.ended[-1].outcome == "cancelled":
            if job.reason and not page.ended:
                return JobError(_label(job, task), f"did not run: {job.reason}", "cancelled", None)
            return CancelledError(f"job {_label(job, task)} was cancelled")
        attempt = page.ended[-1]
        if attempt.outcome == "failed":
            with suppress(FileNotFoundError):
                return self._raised(job, attempt)
        error = JobError(_label(job, task), _ending(job, attempt), str(attempt.outcome), attempt.exit_code)
        if last := _last_words(page):
            error.add_note(f"The end of its stderr:\n{last}")
        return error

    def _keep_program(self) -> None:
        if not self._program.exists():
            code = marshal.dumps(compile(self._source, call.__file__, "exec", dont_inherit=True))
            call.write_whole(str(self._program), lambda file: file.write(_PYC_HEADER + code))

    def _raised(self, job: Job, attempt: Attempt) -> BaseException:
        error = None
        with self._open(job.id, call.error_name(attempt.task, attempt.attempt)) as file:
            stage, summary, text = pickle.load(file)
            with suppress(Exception):
                error = None if stage else pickle.load(file)
        label = _label(job, attempt.task)
        if not isinstance(error, BaseException):
            problem = stage or "raised an exception that cannot be brought here"
            error = JobError(label, f"{problem}: {summary}", "failed", attempt.exit_code)
        error.__cause__ = RemoteTraceback(f"in job {label}\n{text.rstrip()}")
        return error

    def _open(self, job: int, name: str) -> BinaryIO:
        folder = job_folder(self._root, job)
        if self._session.home.is_remote and not (folder / name).exists():
            os.close(os.open(folder, os.O_RDONLY))  # NFS then looks anew for what other hosts have written
        return (folder / name).open("rb")

    def _remove_abandoned(self) -> None:
        """A submitter may have been killed between writing its file and submitting."""
        with suppress(OSError):
            for path in self._incoming.iterdir():
                if path.stat().st_mtime < time.time() - _ABANDONED_AFTER:
                    _remove(path)


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


def _label(job: Job, task: int) -> str:
    return f"{job.id}_{task}" if job.array else str(job.id)


def _ending(job: Job, attempt: Attempt) -> str:
    from signal import strsignal

    code, note = attempt.exit_code or 0, attempt.note
    if attempt.outcome == "timeout":
        return f"reached its time limit of {job.limit} s"
    if attempt.outcome == "memory":
        return f"was ended for its memory: {note or f'it used more than {job.memory_mb} MB'}"
    if attempt.outcome != "failed" or note:
        return f"{'failed' if attempt.outcome == 'failed' else f'was {attempt.outcome}'}: {note}".rstrip(": ")
    how = f"was killed by signal {-code} ({strsignal(-code)})" if code < 0 else f"exited with {code}"
    return f"{how} before its function returned"


def _last_words(page: Attempts) -> str:
    path = logs_of(page, page.ended[-1:])[0].path("err")
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                file.seek(max(path.stat().st_size - _LAST_BYTES, 0))
                return "\n".join(file.read().decode(errors="replace").splitlines()[-_LAST_LINES:])
    return ""
