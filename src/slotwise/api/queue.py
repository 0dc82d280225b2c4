"""`slotwise.Queue`: run jobs on this machine from Python."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Final, Unpack

from slotwise.errors import InputError
from slotwise.queue.client.logs import (
    Detail,
    Log,
    Piece,
    all_attempts,
    detail,
    failures,
    find_logs,
    read_output,
)
from slotwise.queue.client.session import Duration, Id, Ids, ServerControl, Session
from slotwise.queue.client.submit import (
    Array,
    Command,
    Lines,
    Options,
    Run,
    submit_command,
    submit_lines,
    submit_reservation,
    update_jobs,
)
from slotwise.queue.home import STREAMS, Home, Stream
from slotwise.queue.requests import Attempt, Changed, Job, Listing

if TYPE_CHECKING:
    from slotwise.formats.history import History


class Queue:
    """The queue in `home`, by default the one that the command line uses. Its server starts when needed.

    It holds no connection, so it needs no closing, and may be shared by threads and forked children.
    What the server remarks on a submit or a wait goes to `on_notice`.

    `server` is its [ServerControl](python.md#servercontrol). `jobs` is an id, a job, [text](commands.md#ids)
    or a list of these, and an empty list means no job.
    """

    def __init__(
        self, home: str | PathLike[str] | None = None, *, on_notice: Callable[[str], object] = warnings.warn
    ) -> None:
        self._session: Final = Session(Home.find(home), on_notice)
        self.server: Final = ServerControl(self._session)

    def submit(self, command: Command, *, array: Array | None = None, **options: Unpack[Options]) -> int:
        """Queue a program and its arguments, which no shell reads. The job is on disk when its id returns."""
        return submit_command(self._session, command, array, options)

    def submit_lines(
        self, commands: Lines, *, fresh: bool = False, resume: bool = False, **options: Unpack[Options]
    ) -> Run:
        """Queue each of the `commands` for a shell. They are a path, or a list of lines.

        Unless `fresh`, an unfinished run of the same file goes on: with `resume` the last, or else the last
        one that had this environment.
        """
        return submit_lines(self._session, commands, options, fresh=fresh, resume=resume)

    def run(
        self, commands: Lines, *, fresh: bool = False, resume: bool = False, **options: Unpack[Options]
    ) -> Job:
        """Do as `submit_lines`, and wait for the end. KeyboardInterrupt cancels the job."""
        return self.submit_lines(commands, fresh=fresh, resume=resume, **options).wait_or_cancel()

    def exec(
        self,
        command: Command | None = None,
        *,
        pty: bool | None = None,
        on_submit: Callable[[int], object] | None = None,
        **options: Unpack[Options],
    ) -> int:
        """Run a command, or the user's shell, on this process's streams once it has its resources.

        Gives its exit code, or 128 and its signal. `on_submit` is told the job's id.
        """
        from slotwise.queue.client.attached import exec_command

        return exec_command(self._session, command, pty, on_submit, options)

    def reserve(self, **options: Unpack[Options]) -> int:
        """Hold the whole machine until the job is cancelled or its time is up, and give the job's id."""
        return submit_reservation(self._session, options)

    def status(
        self,
        jobs: Ids | None = None,
        *,
        user: str | None = None,
        most_open: int | None = None,
        most_ended: int | None = None,
    ) -> Listing:
        """List these jobs or all of them, with at most so many open and ended ones."""
        return self._session.status(jobs, user, most_open, most_ended)

    def job(self, job: Id | None = None) -> Job:
        """Give this job, or the caller's latest."""
        return self.status(self._session.one_target(job).job).jobs[0]

    def wait(
        self,
        jobs: Ids | None = None,
        *,
        timeout: Duration | None = None,
        started: bool = False,
        progress: Callable[[list[Job]], object] | None = None,
        every: float = 0.25,
    ) -> list[Job]:
        """Wait until these jobs have ended, or only `started`. At the `timeout` it raises TimeoutError.

        It gives them whether or not they succeeded. With no jobs it is for the caller's that are open, or
        whose end no wait has yet told. `progress` is given the jobs at once, and then `every` so many
        seconds.
        """
        return self._session.wait(jobs, timeout, started, progress, every)

    def attempts(self, job: Id | None = None) -> list[Attempt]:
        """Every run of the job's tasks, in the order in which they ended, and then those that still run."""
        return list(all_attempts(self._session, self._session.one_target(job)))

    def failures(self, job: Id | None = None) -> Iterator[Attempt]:
        """The last attempt of each task, where that failed."""
        return (log.attempt for log in failures(self._session, self._session.one_target(job).job))

    def details(self, jobs: Ids, *, most: int | None = None) -> list[Detail]:
        """Each job with up to `most` attempts: of a whole array its failures, and otherwise all."""
        return [detail(self._session, target, most) for target in self._session.targets(jobs)]

    def logs(self, jobs: Ids | None = None, *, attempt: int | None = None) -> list[Log]:
        """For each task that printed or still runs, the output of its last attempt or of the one named."""
        targets = self._session.targets_or_latest(jobs)
        return [log for target in targets for log in find_logs(self._session, target, attempt)]

    def output(self, jobs: Ids | None = None, stream: Stream = "out", *, attempt: int | None = None) -> str:
        """All that the tasks wrote to "out" or "err", in task order. Any loss raises OutputError."""
        pieces = self.read(jobs, streams=[stream], attempt=attempt)
        return b"".join(piece.data for piece in pieces).decode(errors="replace")

    def read(
        self,
        jobs: Ids | None = None,
        *,
        streams: Sequence[Stream] = STREAMS,
        attempt: int | None = None,
        tail: int | None = None,
        follow: bool = False,
    ) -> Iterator[Piece]:
        """The output in pieces of bounded size. `follow` goes on through retries until the job ends.

        If any was dropped or lost, OutputError is raised after all the rest.
        """
        return read_output(self._session, jobs, streams, attempt, tail, follow)

    def cancel(self, jobs: Ids | None = None, *, all: bool = False) -> Changed:
        """End jobs or tasks. Those that run get TERM, and KILL after a grace."""
        return self._session.change("cancel", jobs, all)

    def hold(self, jobs: Ids | None = None, *, all: bool = False) -> Changed:
        """Start no more of these jobs' tasks."""
        return self._session.change("hold", jobs, all)

    def release(self, jobs: Ids | None = None, *, all: bool = False) -> Changed:
        """Let held jobs start. With no jobs, all of the caller's."""
        return self._session.change("release", jobs, all)

    def update(self, jobs: Ids, **options: Unpack[Options]) -> Changed:
        """Change waiting jobs, or the limit of running ones. `time` and `memory` may be such as "+50%"."""
        return update_jobs(self._session, jobs, options)

    def retry(self, jobs: Ids | None = None, *, all: bool = False, **options: Unpack[Options]) -> Changed:
        """Queue again the tasks that failed or were cancelled. With no jobs, those of the caller's latest.

        The jobs that have such tasks first take the `options`, as in `update`.
        """
        if options and all:
            raise InputError("name the jobs that are to be changed, in place of --all")
        if options:
            return update_jobs(
                self._session, self.job().id if jobs is None else jobs, options, is_for_retry=True
            )
        return self._session.change("retry", jobs, all)

    def forget(
        self, jobs: Ids | None = None, *, all: bool = False, older_than: Duration | None = None
    ) -> Changed:
        """Delete ended jobs and their output."""
        return self._session.change("forget", jobs, all, older_than)

    def history(self) -> "History":
        """The tasks that have run, ready for `slotwise.replay`."""
        from slotwise.queue.client.history import history

        return history(self._session.home)
