"""What a caller does with jobs that exist, and with the server: look, wait, change, start and stop."""

import math
import os
import re
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import closing
from datetime import timedelta
from os import PathLike
from pathlib import Path
from typing import Final, Literal, TypeVar

from slotwise.common.arguments import number, parse_ranges, parsed
from slotwise.common.quantities import parse_duration
from slotwise.errors import InputError
from slotwise.model.resources import LATEST_TIME
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home
from slotwise.queue.requests import (
    ENDED,
    MOST_TASKS,
    AnyRequest,
    Attempts,
    Change,
    Changed,
    FindJobs,
    FindOwnFolder,
    Job,
    ListAttempts,
    Listing,
    Load,
    Outstanding,
    Server,
    Status,
    Target,
    Wait,
)
from slotwise.queue.task_ids import as_spans

Answer = TypeVar("Answer")
Id = int | str | Job
"""A job, or as text also some of its tasks (`12_3`, `12_1-10`) or a range of jobs (`12-20`)."""
Ids = Id | Iterable[Id]
Duration = str | float | timedelta
Verb = Literal["cancel", "hold", "release", "retry", "requeue", "forget"]
Which = Literal["all", "printed", "unsuccessful", "notable"]
_JOBS: Final = r"\s*([0-9]{1,15})(?:-([0-9]{1,15}))?\s*"
OnProgress = Callable[[list[Job]], object]
File = str | PathLike[str] | None


class Session:
    """Makes requests of one queue's server, and reads the ids that callers give.

    No socket stays open between requests. That costs little, and threads, forked children and interrupted
    calls then have nothing to share.
    """

    def __init__(self, home: Home, on_notice: Callable[[str], object]) -> None:
        self.home: Final = home
        self.on_notice: Final = on_notice
        self._last_notices: list[str] = []
        self._threads: Final = threading.local()

    def __reduce__(self) -> tuple[type["Session"], tuple[object, ...]]:
        return Session, (self.home, self.on_notice)

    def connection(self) -> closing[Connection]:
        """A thread keeps its own, which remembers that there was a server and so waits for its return."""
        return closing(vars(self._threads).setdefault("connection", Connection(self.home)))

    def ask(self, request: AnyRequest, answer: type[Answer]) -> Answer:
        with self.connection() as connection:
            return connection.ask(request, answer)

    def own_folder(self) -> Path:
        """Where the caller's output is kept. In a shared queue only the server can make it."""
        return Path(os.fsdecode(self.ask(FindOwnFolder(), bytes)))

    def status(
        self,
        jobs: Ids | None,
        user: str | None = None,
        most_open: int | None = None,
        most_ended: int | None = None,
    ) -> Listing:
        """Looking makes no queue where there is none."""
        if jobs is None:
            request = Status([], user, most_open, most_ended)
            return self.ask(request, Listing) if self.home.exists() else Listing([])
        ids = list(dict.fromkeys(each.job for each in self.targets(jobs)))
        return self.ask(Status(ids, user), Listing) if ids else Listing([])

    def change(
        self, verb: Verb, jobs: Ids | None, is_for_all: bool, older_than: Duration | None = None
    ) -> Changed:
        before = None if older_than is None else time.time() - seconds("older-than", older_than)
        if jobs is None and not is_for_all:  # three verbs have a meaning without either
            jobs = self._latest_job() if verb == "retry" else None
            is_for_all = verb == "release" or before is not None
        if (jobs is None) != is_for_all:
            raise InputError(f"name the jobs to {verb}, or give --all{', but not both' * is_for_all}")
        named = () if jobs is None else jobs
        takes_tasks = verb in ("cancel", "retry", "requeue")
        targets = self.targets(named) if takes_tasks else list(map(Target, self.whole_jobs(named, verb)))
        if not (targets or is_for_all) or not self.home.exists():
            return Changed([], 0)
        return self.ask(Change(verb, targets, before), Changed)

    def wait(
        self,
        jobs: Ids | None,
        timeout: Duration | None,
        started: bool,
        progress: OnProgress | None,
        every: float,
    ) -> list[Job]:
        allowed = timeout if isinstance(timeout, float | None) else seconds("timeout", timeout)
        deadline = math.inf if allowed is None else time.monotonic() + allowed
        waiter = _Waiter(self, deadline, started, progress, every)
        if jobs is not None:
            named, own = self.whole_jobs(jobs, "wait"), self._enclosing_job()
            if own and own in named and not started:
                raise InputError(f"job {own} cannot wait for itself")
            return waiter.wait(named)
        while fresh := [job for job in self._outstanding() if job not in waiter.seen]:
            waiter.wait(fresh)  # those may submit others
        return list(waiter.seen.values())

    def wait_once(self, request: Wait) -> list[Job]:
        """A notice, such as that the queue is paused, is passed on when it first appears."""
        listing = self.ask(request, Listing)
        for notice in listing.notices:
            if notice not in self._last_notices:
                self.on_notice(notice)
        self._last_notices = listing.notices
        return listing.jobs

    def pages(
        self, target: Target, which: Which = "all", after: int = 0, latest: bool = False
    ) -> Iterator[Attempts]:
        while True:
            yield (page := self.ask(ListAttempts(target, after, which, latest), Attempts))
            if not page.more:
                return
            after = page.ended[-1].serial

    def targets(self, ids: Ids) -> list[Target]:
        """A range stands for those of its jobs that exist."""
        named = [each for given in _several(ids) for each in _parse_id(given)]
        if named and not self.home.exists():
            raise InputError("there is no such job: nothing has been submitted to this queue")
        return [target for each in named for target in self._expanded(each)]

    def whole_jobs(self, ids: Ids, verb: str) -> list[int]:
        targets = self.targets(ids)
        if part := next((each for each in targets if each.tasks), None):
            raise InputError(f"{verb} takes whole jobs, such as {part.job}, not some of their tasks")
        return list(dict.fromkeys(each.job for each in targets))

    def targets_or_latest(self, ids: Ids | None) -> list[Target]:
        return self.targets(self._latest_job() if ids is None else ids)

    def one_target(self, job: Id | None) -> Target:
        target, *others = self.targets_or_latest(job)
        if others:
            raise InputError(f"{job!r} is several jobs; name one")
        return target

    def _latest_job(self) -> int:
        jobs = self.ask(FindJobs(latest=True), list[int]) if self.home.exists() else []
        if not jobs:
            raise InputError("you have no jobs")
        return jobs[0]

    def _enclosing_job(self) -> int:
        """The job of this queue in which the caller runs, or 0."""
        job, home = os.environ.get("SLOTWISE_JOB_ID", ""), os.environ.get("SLOTWISE_HOME")
        return int(job) if re.fullmatch("[0-9]{1,15}", job) and home == str(self.home.root) else 0

    def _outstanding(self) -> list[int]:
        return self.ask(Outstanding(self._enclosing_job()), list[int]) if self.home.exists() else []

    def _expanded(self, named: Target | range) -> list[Target]:
        if isinstance(named, Target):
            return [named]
        if found := self.ask(FindJobs(named.start, named.stop - 1), list[int]):
            return [Target(job) for job in found]
        raise InputError(f"there is no job from {named.start} to {named.stop - 1}")


class _Waiter:
    """One call of `wait`. The server answers as soon as the jobs end, so it polls only to show progress."""

    def __init__(
        self, session: Session, deadline: float, started: bool, progress: OnProgress | None, every: float
    ) -> None:
        self.seen: dict[int, Job] = {}
        self._session, self._deadline, self._started, self._progress = session, deadline, started, progress
        self._every = every if progress else math.inf

    def wait(self, jobs: list[int]) -> list[Job]:
        asked = jobs
        pending = self._poll(asked, 0) if jobs else []
        while pending:
            if (left := self._deadline - time.monotonic()) <= 0:
                raise TimeoutError(
                    f"job {pending[0]} has not {'started' if self._started else 'ended'} in time"
                )
            asked = pending
            pending = self._poll(asked, min(left, self._every))
        if len(asked) < len(jobs):  # an end counts as told only by a wait that found no job open
            self._session.wait_once(Wait(jobs, 0))
        return [self.seen[job] for job in jobs]

    def _poll(self, jobs: list[int], timeout: float) -> list[int]:
        """Gives those that are still awaited."""
        found = self._session.wait_once(Wait(jobs, None if timeout == math.inf else timeout, self._started))
        self.seen |= {job.id: job for job in found}
        if self._progress:
            self._progress(list(self.seen.values()))
        return [job.id for job in found if job.state not in ENDED and not (self._started and job.start)]


class ServerControl:
    """Starts, configures and stops the server. Other requests start it by themselves."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def status(self) -> Server | None:
        """The server, or None if none runs."""
        with self._session.connection() as connection:
            return connection.describe()

    def start(
        self,
        *,
        cluster: File = None,
        classes: File = None,
        settings: Mapping[str, object] | None = None,
        shared: bool = False,
    ) -> Server:
        """Start the server. One that already runs takes the new configuration, unless it is bad."""
        with self._session.connection() as connection:
            return connection.start(_load_request(cluster, classes, settings), shared)

    def serve(
        self,
        *,
        cluster: File = None,
        classes: File = None,
        settings: Mapping[str, object] | None = None,
        shared: bool = False,
    ) -> None:
        """Be the server, until it is stopped."""
        from slotwise.queue.server.daemon import serve

        serve(self._session.home, _load_request(cluster, classes, settings), shared)

    def reload(self) -> Server | None:
        """Read the same files again. It gives None if no server runs."""
        with self._session.connection() as connection:
            return connection.ask(Load(), Server) if connection.connect_if_running() else None

    def stop(self) -> Server | None:
        """Stop the server, or give None if none ran. Running tasks go on."""
        with self._session.connection() as connection:
            return connection.stop()

    def repair(self) -> Path | None:
        """Stop the server, and restore a damaged store. Says where that is kept, or None if it is whole."""
        from slotwise.queue.server.store import repair

        self.stop()
        return repair(self._session.home)


def seconds(flag: str, duration: Duration, least: int = 0) -> int:
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    value = math.ceil(value) if isinstance(value, float) and math.isfinite(value) else value
    if (found := parsed(flag, value, parse_duration)) == 0 < least:
        raise InputError(f"--{flag} must be longer than 0; leave it out for none")
    return number(flag, found, least, LATEST_TIME)


def _several(ids: Ids) -> Iterable[Id]:
    return ids if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]


def _parse_id(given: Id) -> list[Target | range]:
    text = str(given.id if isinstance(given, Job) else given)
    job, of_tasks, tasks = text.partition("_")
    if not of_tasks:
        return [_parse_jobs(item, text) for item in text.split(",")]
    if not re.fullmatch("[0-9]{1,15}", job) or "_" in tasks:
        raise _not_an_id(text)
    try:
        return [Target(int(job), as_spans(parse_ranges(tasks.strip("[]"), MOST_TASKS)))]
    except ValueError as error:
        raise InputError(f"in the id {text!r}, {error}") from None


def _parse_jobs(item: str, text: str) -> Target | range:
    if not (match := re.fullmatch(_JOBS, item)):
        raise _not_an_id(text)
    return range(int(match[1]), int(match[2]) + 1) if match[2] else Target(int(match[1]))


def _not_an_id(text: str) -> InputError:
    return InputError(f"{text!r} is not an id; write a job as 12, jobs as 12-20, tasks as 12_3 or 12_1-10")


def _load_request(cluster: File, classes: File, settings: Mapping[str, object] | None) -> Load:
    cluster, classes = (None if path is None else str(Path(path).absolute()) for path in (cluster, classes))
    spelt = {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in (settings or {}).items()}
    return Load(cluster, classes, spelt)
