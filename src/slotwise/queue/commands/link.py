"""Requests to the queue's server, and the ids that they carry.

No socket stays open between requests. That costs little, and threads, forked children and interrupted
calls then have nothing to share.
"""

import os
import pwd
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Final, Literal, TypeVar

from slotwise.common.arguments import parse_ranges
from slotwise.errors import InputError
from slotwise.queue.client import Connection
from slotwise.queue.home import Home
from slotwise.queue.requests import (
    MOST_TASKS,
    AnyRequest,
    Attempts,
    FindJobs,
    Job,
    ListAttempts,
    Listing,
    Span,
    Status,
    Target,
    Wait,
)

Answer = TypeVar("Answer")
Id = int | str | Job
"""A job, or as text also some of its tasks (`12_3`, `12_1-10`) or a range of jobs (`12-20`)."""
Ids = Id | Iterable[Id]
Which = Literal["all", "printed", "unsuccessful", "notable"]

_JOBS: Final = r"\s*([0-9]{1,15})(?:-([0-9]{1,15}))?\s*"


class Link:
    def __init__(self, home: Home, on_notice: Callable[[str], object]) -> None:
        self.home: Final = home
        self.on_notice: Final = on_notice
        self._told: list[str] = []
        self._threads: Final = threading.local()

    def __reduce__(self) -> tuple[type["Link"], tuple[object, ...]]:
        return Link, (self.home, self.on_notice)

    def connection(self) -> closing[Connection]:
        """A thread keeps its own, which remembers that there was a server and so waits for its return."""
        return closing(vars(self._threads).setdefault("connection", Connection(self.home)))

    def ask(self, request: AnyRequest, answer: type[Answer]) -> Answer:
        with self.connection() as connection:
            return connection.ask(request, answer)

    def listing(self, request: Status) -> Listing:
        """Looking makes no queue where there is none."""
        return self.ask(request, Listing) if self.home.exists() else Listing([])

    def wait(self, request: Wait) -> list[Job]:
        """A notice, such as that the queue is paused, is passed on when it first appears."""
        listing = self.ask(request, Listing)
        for notice in listing.notices:
            if notice not in self._told:
                self.on_notice(notice)
        self._told = listing.notices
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

    def latest_job(self) -> int:
        jobs = self.ask(FindJobs(latest=True), list[int]) if self.home.exists() else []
        if not jobs:
            raise InputError("you have no jobs")
        return jobs[0]

    def enclosing_job(self) -> int:
        """The job of this queue in which the caller runs, or 0."""
        job, home = os.environ.get("SLOTWISE_JOB_ID", ""), os.environ.get("SLOTWISE_HOME")
        return int(job) if re.fullmatch("[0-9]{1,15}", job) and home == str(self.home.root) else 0

    def _expanded(self, named: Target | range) -> list[Target]:
        if isinstance(named, Target):
            return [named]
        if found := self.ask(FindJobs(named.start, named.stop - 1), list[int]):
            return [Target(job) for job in found]
        raise InputError(f"there is no job from {named.start} to {named.stop - 1}")


def caller() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:
        return str(os.geteuid())


def as_spans(ranges: Iterable[range]) -> list[Span]:
    return [(each[0], each[-1], each.step if len(each) > 1 else 1) for each in ranges]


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
