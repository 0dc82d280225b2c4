"""`slotwise.Queue`: run jobs on this machine from Python."""

import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from os import PathLike
from typing import TYPE_CHECKING, Final, Literal, NamedTuple, Unpack

from slotwise.common.arguments import number
from slotwise.errors import InputError
from slotwise.queue.commands import specs as specs
from slotwise.queue.commands.link import Id, Ids, Link
from slotwise.queue.commands.logs import Log, Piece, Reader, find_logs
from slotwise.queue.commands.runs import Run, failures
from slotwise.queue.commands.server import ServerControl
from slotwise.queue.commands.specs import Array, Command, Duration, Lines, Options
from slotwise.queue.commands.waits import Watch
from slotwise.queue.home import Home
from slotwise.queue.outputs import STREAMS, Stream
from slotwise.queue.requests import (
    Attempt,
    Change,
    Changed,
    Job,
    Listing,
    Outstanding,
    Status,
    Submit,
    Submitted,
    Target,
)

if TYPE_CHECKING:
    from slotwise.formats.history import History

Verb = Literal["cancel", "hold", "release", "retry", "forget"]


class Detail(NamedTuple):
    job: Job
    attempts: list[Attempt]


class Queue:
    """The queue in `home`, by default the one that the command line uses. Its server starts when needed.

    It holds no connection, so it needs no closing, and may be shared by threads and forked children.
    What the server remarks on a submit or a wait goes to `on_notice`.
    """

    def __init__(
        self, home: str | PathLike[str] | None = None, *, on_notice: Callable[[str], object] = warnings.warn
    ) -> None:
        self._link: Final = Link(Home.find(home), on_notice)
        self.server: Final = ServerControl(self._link)

    def submit(self, command: Command, *, array: Array | None = None, **options: Unpack[Options]) -> int:
        """Queue a program and its arguments, which no shell reads. The job is on disk when its id returns."""
        return self._submit(specs.command_request(self._link, command, array, options)).job

    def submit_lines(
        self, commands: Lines, *, fresh: bool = False, resume: bool = False, **options: Unpack[Options]
    ) -> Run:
        """Queue each line for a shell.

        Unless `fresh`, an unfinished run of the same file goes on: with `resume` the last, or else the last
        one that had this environment.
        """
        request = specs.lines_request(self._link, commands, fresh, resume, options)
        run = Run(self._link, request, self._submit(request))
        self._note_idle_cap(min(request.spec.max_running, len(run)), request.spec.cpus)
        return run

    def run(
        self, commands: Lines, *, fresh: bool = False, resume: bool = False, **options: Unpack[Options]
    ) -> Job:
        """`submit_lines`, and wait for the end. KeyboardInterrupt cancels the job."""
        run = self.submit_lines(commands, fresh=fresh, resume=resume, **options)
        try:
            return run.wait()
        except KeyboardInterrupt:
            run.cancel()
            raise

    def reserve(self, **options: Unpack[Options]) -> int:
        """Hold the whole machine, until the job is cancelled or its time is up."""
        return self._submit(specs.reservation_request(self._link, options)).job

    def status(
        self,
        jobs: Ids | None = None,
        *,
        user: str | None = None,
        most_open: int | None = None,
        most_ended: int | None = None,
    ) -> Listing:
        """These jobs, or all of them."""
        if jobs is None:
            return self._link.listing(Status([], user, most_open, most_ended))
        ids = list(dict.fromkeys(each.job for each in self._link.targets(jobs)))
        return self._link.listing(Status(ids, user)) if ids else Listing([])

    def job(self, job: Id | None = None) -> Job:
        """This job, or the caller's latest."""
        return self.status(self._target(job).job).jobs[0]

    def wait(
        self,
        jobs: Ids | None = None,
        *,
        timeout: Duration | None = None,
        started: bool = False,
        progress: Callable[[list[Job]], object] | None = None,
        every: float = 0.25,
    ) -> list[Job]:
        """Until these jobs have ended, or only `started`. At the `timeout` it raises TimeoutError.

        With no jobs it is for the caller's that are open, or whose end no wait has yet told.
        `progress` is given the jobs at once, and then `every` so many seconds.
        """
        allowed = timeout if isinstance(timeout, float | None) else specs.seconds("timeout", timeout)
        deadline = math.inf if allowed is None else time.monotonic() + allowed
        watch = Watch(self._link, deadline, started, progress, every)
        if jobs is not None:
            named = self._link.whole_jobs(jobs, "wait")
            if not started and (own := self._link.enclosing_job()) and own in named:
                raise InputError(f"job {own} cannot wait for itself")
            return watch.wait(named)
        while fresh := [job for job in self._outstanding() if job not in watch.seen]:
            watch.wait(fresh)  # those may submit others
        return list(watch.seen.values())

    def attempts(self, job: Id | None = None) -> list[Attempt]:
        """Every run of the job's tasks, in the order in which they ended, and then those that still run."""
        return list(_attempts(self._link, self._target(job)))

    def failures(self, job: Id | None = None) -> Iterator[Attempt]:
        """The last attempt of each task, where that failed."""
        return (log.attempt for log in failures(self._link, self._target(job).job))

    def details(self, jobs: Ids, *, most: int | None = None) -> list[Detail]:
        """Each job with up to `most` attempts: of a whole array its failures, and otherwise all."""
        return [_detail(self._link, target, most) for target in self._link.targets(jobs)]

    def logs(self, jobs: Ids | None = None, *, attempt: int | None = None) -> list[Log]:
        """For each task that printed or still runs, the output of its last attempt or of the one named."""
        return [log for target in self._targets(jobs) for log in find_logs(self._link, target, attempt)]

    def output(self, jobs: Ids | None = None, stream: Stream = "out", *, attempt: int | None = None) -> str:
        """All that the tasks wrote to "out" or "err", in task order. Any loss raises OutputError."""
        return "".join(log.text(stream) for log in self.logs(jobs, attempt=attempt))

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
        tail = tail and number("tail", tail, 0)
        if follow and attempt is not None:
            raise InputError("--follow goes from one attempt to the next, so it takes no --attempt")
        reader = Reader(streams)
        for target in self._targets(jobs):
            if follow:
                yield from reader.follow(self._link, target, tail)
            else:
                yield from reader.read(find_logs(self._link, target, attempt), tail)
        reader.check()

    def cancel(self, jobs: Ids | None = None, *, all: bool = False) -> Changed:
        """End jobs or tasks. Those that run get TERM, and KILL after a grace."""
        return self._change("cancel", jobs, all)

    def hold(self, jobs: Ids | None = None, *, all: bool = False) -> Changed:
        """Start no more of these jobs' tasks."""
        return self._change("hold", jobs, all)

    def release(self, jobs: Ids | None = None, *, all: bool = False) -> Changed:
        """Let held jobs start. With no jobs, all of the caller's."""
        return self._change("release", jobs, all or jobs is None)

    def retry(self, jobs: Ids | None = None, *, all: bool = False) -> Changed:
        """Queue again the tasks that failed or were cancelled. With no jobs, those of the caller's latest."""
        return self._change("retry", self._link.latest_job() if jobs is None and not all else jobs, all)

    def forget(
        self, jobs: Ids | None = None, *, all: bool = False, older_than: Duration | None = None
    ) -> Changed:
        """Delete ended jobs and their output."""
        before = None if older_than is None else time.time() - specs.seconds("older-than", older_than)
        return self._change("forget", jobs, all or (jobs is None and before is not None), before)

    def history(self) -> "History":
        """The tasks that have run, ready for `slotwise.replay`."""
        from slotwise.queue.commands.history import history

        return history(self._link.home)

    def _submit(self, request: Submit) -> Submitted:
        answer = self._link.ask(request, Submitted)
        for notice in answer.notices:
            self._link.on_notice(notice)
        return answer

    def _note_idle_cap(self, at_once: int, cpus: int) -> None:
        """Other tools' -j raises the number of commands at once, and this one's can only lower it."""
        server = self.server.status() if at_once > 1 else None
        if server and 0 < (fitting := server.resources.get("cpus", 0) // cpus) < at_once:
            setting = f"local.cpus={at_once * cpus}"
            file = server.cluster_file
            advice = f"set {setting} in {file}" if file else f"slotwise server start --set {setting}"
            self._link.on_notice(f"The queue has cpus for {fitting} lines at once. For {at_once}: {advice}")

    def _outstanding(self) -> list[int]:
        request = Outstanding(self._link.enclosing_job())
        return self._link.ask(request, list[int]) if self._link.home.exists() else []

    def _targets(self, jobs: Ids | None) -> list[Target]:
        return self._link.targets(self._link.latest_job() if jobs is None else jobs)

    def _target(self, job: Id | None) -> Target:
        target, *others = self._targets(job)
        if others:
            raise InputError(f"{job!r} is several jobs; name one")
        return target

    def _change(self, verb: Verb, jobs: Ids | None, is_for_all: bool, before: float | None = None) -> Changed:
        if (jobs is None) != is_for_all:
            raise InputError(f"name the jobs to {verb}, or give --all{', but not both' * is_for_all}")
        if verb in ("cancel", "retry"):
            targets = self._link.targets(() if jobs is None else jobs)
        else:
            targets = list(map(Target, self._link.whole_jobs(() if jobs is None else jobs, verb)))
        if not (targets or is_for_all) or not self._link.home.exists():
            return Changed([], 0)
        return self._link.ask(Change(verb, targets, before), Changed)


def _attempts(link: Link, target: Target) -> Iterator[Attempt]:
    for page in link.pages(target):
        yield from page.ended
    yield from page.running


def _detail(link: Link, target: Target, most: int | None) -> Detail:
    job = link.listing(Status([target.job])).jobs[0]
    if not job.directory:  # it is another user's
        return Detail(job, [])
    if job.array and not target.tasks:
        return Detail(job, [log.attempt for log in islice(failures(link, job.id), most if job.failed else 0)])
    return Detail(job, list(islice(_attempts(link, target), most)))
