"""What follows from a failure: whether the task runs again, and where tasks should not go. It has no I/O."""

import signal
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

from slotwise.model.resources import CPUS, FOREVER
from slotwise.queue.demand import Requirements
from slotwise.queue.messages import FAULTS, Ended, Outcome
from slotwise.queue.requests import Spec
from slotwise.queue.server.jobs import ActiveJob, JobTable
from slotwise.queue.server.records import CANCELLED, DONE, FAILED, WAITING, keep_newest

MOST_LOSSES: Final = 5
"""A task whose runner dies under it this often may be the cause."""
RETRY_ELSEWHERE_WAIT: Final = 60.0
"""Seconds for which a job's last tasks wait for room on another host."""
_MOST_FAILURES_KEPT: Final = 256
STREAK: Final = 5
"""So many failures in a row make a suspect."""
SURVIVAL: Final = 10.0
"""A task that has run for so many seconds, and far longer than the failures, counts as a success."""
SUSPECT_WAIT: Final = 20.0
"""Seconds for which a suspect keeps tasks waiting while none is being tried elsewhere."""
LONGEST_SUSPICION: Final = 600.0
FIRST_PAUSE, LONGEST_PAUSE = 300.0, 7200.0
"""Seconds for which a black hole is set aside. They double each time, until a task succeeds there."""
_SECOND_CHANCE: Final = 2
"""A place that used to work must fail so many more, as it may only have met a run of bad tasks."""
_MANY_JOBS: Final = 3
"""A place that has failed so many jobs is compared with any job elsewhere, and not only with those."""
_MOST_JOBS_KEPT: Final = 10_000


def next_state(spec: Spec, outcome: Outcome, cancelled: bool, earlier: Callable[[], list[Outcome]]) -> int:
    """Of a task whose attempt has ended. `earlier` gives the outcomes of its earlier attempts."""
    if outcome == "done":
        return DONE
    if cancelled:
        return CANCELLED
    if outcome in FAULTS:
        return WAITING if spec.retries and sum(o in FAULTS for o in earlier()) < spec.retries else FAILED
    if outcome == "cancelled":  # it has been retried by hand since
        return WAITING
    if spec.at_most_once or (outcome == "lost" and earlier().count("lost") + 1 >= MOST_LOSSES):
        return FAILED
    return WAITING


def describe_failure(spec: Spec, ended: Ended) -> str:
    """In words, for a task that will not run again."""
    if ended.outcome == "timeout":
        return "; ".join(filter(None, (f"reached its time limit of {spec.limit} s", ended.note)))
    if ended.outcome == "memory":
        return ended.note or f"used more than its {spec.memory} MB of memory"
    if ended.outcome in ("lost", "preempted"):
        cause = ended.note or ("was preempted" if ended.outcome == "preempted" else "its runner ended")
        return f"{cause}, and it runs at most once" if spec.at_most_once else f"{cause}, {MOST_LOSSES} times"
    return ended.note or _describe_exit(ended.code or 0)


class Worker(NamedTuple):
    """A node that takes tasks."""

    node: str
    host: str
    resources: dict[str, int]
    end: float
    site: str = ""

    def could_hold(self, needs: Requirements, now: float) -> bool:
        has_room = all(self.resources.get(name, 0) >= amount for name, amount in needs.resources.items())
        is_allowed = self.end == FOREVER if needs.is_local else needs.site in ("", self.site)
        return has_room and is_allowed and now + needs.seconds <= self.end


@dataclass(slots=True)
class _HostFailure:
    host: str
    waits_since: float | None = None


class RetryPlacement:
    """Keeps a retry away from the host where its task last failed, while another could take it."""

    def __init__(self, table: JobTable) -> None:
        self.failures: Final[dict[tuple[int, int], _HostFailure]] = {}
        """The latest, by job and task index."""
        self.wake_time: float | None = None
        self._table: Final = table
        self._restricted: set[int] = set()

    def note_failure(self, job: int, task: int, host: str) -> None:
        if active := self._table.open.get(job):
            self.failures[job, active.ids.index(task)] = _HostFailure(host)
        keep_newest(self.failures, _MOST_FAILURES_KEPT)

    def assign(self, workers: list[Worker]) -> dict[tuple[int, str], list[int]]:
        """By job and node, the indices of the tasks to pass over there while the job has others."""
        table, waiting = self._table, self._waiting()
        self.wake_time = None
        for job in (self._restricted | waiting.keys()) & table.open.keys():
            active = table.open[job]
            if (avoided := self._avoided(active, waiting.get(job, {}), workers)) != active.needs.avoided:
                active.needs = replace(active.needs, avoided=avoided)
                table.mark_changed(active)
        self._restricted = set(waiting)
        return {
            (job, worker.node): indices
            for job, failures in waiting.items()
            for worker in workers
            if (indices := [index for index, each in failures.items() if each.host == worker.host])
        }

    def _waiting(self) -> dict[int, dict[int, _HostFailure]]:
        """Those that have failed for good are kept too, as they may be retried by hand."""
        found: dict[int, dict[int, _HostFailure]] = {}
        for (job, index), failure in list(self.failures.items()):
            state = self._table.open[job].states[index] if job in self._table.open else FAILED
            if state == WAITING:
                failure.waits_since = failure.waits_since or self._table.now
                found.setdefault(job, {})[index] = failure
            elif state != FAILED:
                del self.failures[job, index]
        return found

    def _avoided(
        self, active: ActiveJob, failures: dict[int, _HostFailure], workers: list[Worker]
    ) -> frozenset[str]:
        """The nodes of each host that the job's other waiting tasks could not fill."""
        now = self._table.now
        able = [each for each in workers if each.could_hold(active.needs, now)]
        retries = Counter(each.host for each in failures.values())
        hosts = set()
        for host, count in retries.items():
            seats = sum(w.resources[CPUS] for w in able if w.host == host) // active.needs.resources.get(
                CPUS, 1
            )
            until = (
                max(each.waits_since or now for each in failures.values() if each.host == host)
                + RETRY_ELSEWHERE_WAIT
            )
            if active.states.counts[WAITING] - count < seats and now < until:
                hosts.add(host)
                self.wake_time = min(self.wake_time or until, until)
        has_choice = any(each.host not in hosts for each in able)
        return frozenset(each.node for each in able if has_choice and each.host in hosts)


class PlacedTask(NamedTuple):
    place: str
    job: int
    start: float


@dataclass(slots=True)
class _Streak:
    """The failures at one place since its last success."""

    first: float
    needed: int
    last: float = 0.0
    failures: int = 0
    longest: float = 0.0
    jobs: set[int] = field(default_factory=set)
    is_disputed: bool = False
    """A task has done well elsewhere meanwhile."""
    is_contradicted: bool = False
    """One that started later has."""
    held_since: float | None = None
    """Since when tasks have waited while the place was a suspect."""

    def is_long(self) -> bool:
        return self.failures >= self.needed

    def bears_on(self, job: int) -> bool:
        return job in self.jobs or len(self.jobs) >= _MANY_JOBS

    def is_outlived_by(self, task: PlacedTask, now: float) -> bool:
        return self.bears_on(task.job) and now - task.start > max(SURVIVAL, 3 * self.longest)

    def is_tested_by(self, task: PlacedTask) -> bool:
        return task.job in self.jobs or (
            self.bears_on(task.job) and task.start >= self.first - self.longest - 1
        )

    def fails_like(self, other: "_Streak") -> bool:
        return other.last >= self.first and any(map(self.bears_on, other.jobs))


class BlackHoles:
    """Finds black holes: places where tasks keep failing while they succeed elsewhere.

    A place is any string, such as a host or a card's id. One that has failed several tasks in a row is a
    *suspect*, and gets no more until the tasks that start elsewhere show which is at fault. If they do well,
    it is *set aside* for a while. If they fail too, or nothing shows, it goes on. No task runs again for it.

    Tell it of each task's end, call `review` before each pass, and start no task on what is `closed`.
    """

    def __init__(self) -> None:
        self.suspects: set[str] = set()
        self.set_aside: Final[dict[str, float]] = {}
        """Until when."""
        self._streaks: Final[dict[str, _Streak]] = {}
        self._proven: Final[set[str]] = set()
        self._pauses: Final[dict[str, float]] = {}
        self._times_cleared: Final[Counter[str]] = Counter()
        """By place, since its last success. Each makes the next suspicion wait ten times as long."""
        self._failing_everywhere: Final[set[int]] = set()
        """Jobs that are taken to fail everywhere, until one of their tasks succeeds."""
        self._usual: Final[dict[int, int]] = {}
        """By job, the longest streak that ended in a success."""

    def closed(self) -> set[str]:
        return self.suspects.union(self.set_aside)

    def failing(self) -> Collection[str]:
        """The places whose last task failed. They should get tasks singly, so that a streak costs few."""
        return self._streaks.keys()

    def note_success(self, place: str, job: int, seconds: float, now: float) -> None:
        self._failing_everywhere.discard(job)
        if place not in self.set_aside:
            self._proven.add(place)
            self._pauses.pop(place, None)
            self._times_cleared.pop(place, None)
        success = PlacedTask(place, job, now - seconds)
        for other, streak in list(self._streaks.items()):
            streak.held_since = None if streak.is_tested_by(success) else streak.held_since
            self._apply_success(other, success)

    def note_failure(self, place: str, job: int, seconds: float, now: float) -> None:
        if job in self._failing_everywhere or place in self.set_aside:
            return
        streak = self._streaks.setdefault(place, _Streak(now, STREAK * 10 ** self._times_cleared[place]))
        streak.last, streak.longest = now, max(streak.longest, seconds)
        streak.failures += 1
        streak.needed = max(streak.needed, STREAK + 3 * self._usual.get(job, 0))
        streak.jobs.add(job)

    def review(
        self,
        places: Collection[str],
        running: Iterable[PlacedTask],
        is_work_waiting: bool,
        now: float,
        more_may_come: bool = False,
    ) -> list[str]:
        """Returns the places that it has newly set aside.

        `places` are all that could take tasks, closed or not. `running` is read only if there is a suspect.
        """
        for place in [place for place, until in self.set_aside.items() if now >= until]:
            del self.set_aside[place]
        tasks = list(running) if self._long() else []
        for place, streak in list(self._streaks.items()):
            for task in (task for task in tasks if streak.is_outlived_by(task, now)):
                self._apply_success(place, task)
        unsettled = {task.place for task in tasks if now - task.start <= SURVIVAL}
        at_fault = [place for place, each in self._long() if each.is_contradicted and place not in unsettled]
        found = [place for place in at_fault if place not in self._proven]
        for place in at_fault:
            if place in found:
                self._put_aside(place, now)
            else:
                self._give_second_chance(place)
        for place, streak in self._long():
            streak.held_since = (streak.held_since or now) if is_work_waiting else None
            others = set(places).difference(self.set_aside, [place])
            alike = {each for each in others & self._streaks.keys() if streak.fails_like(self._streaks[each])}
            longest_hold = self._longest_hold(streak, others, alike, tasks, more_may_come)
            if now >= (streak.held_since or now) + longest_hold:
                self._clear({place, *alike})
        self.suspects = {place for place, _ in self._long()}
        return found

    def wake_time(self, now: float) -> float | None:
        """When to review again even if nothing happens."""
        is_holding = any(streak.held_since is not None for _, streak in self._long())
        return now + 1 if is_holding else min(self.set_aside.values(), default=None)

    def _long(self) -> list[tuple[str, _Streak]]:
        return [(place, streak) for place, streak in self._streaks.items() if streak.is_long()]

    def _apply_success(self, place: str, success: PlacedTask) -> None:
        """A task that started before a streak says nothing of it: the place, or the job, may have changed."""
        if (streak := self._streaks.get(place)) is None:
            return
        if success.place != place:
            streak.is_disputed |= streak.is_tested_by(success)
            streak.is_contradicted |= success.start >= streak.first and streak.bears_on(success.job)
        elif success.start >= streak.first - streak.longest - SURVIVAL:
            del self._streaks[place]
            if streak.jobs == {success.job} and streak.failures > self._usual.get(success.job, 0):
                self._bound_memory()
                self._usual[success.job] = streak.failures

    def _longest_hold(
        self, streak: _Streak, others: set[str], alike: set[str], tasks: list[PlacedTask], more_may_come: bool
    ) -> float:
        """For how long a suspect may keep tasks waiting. `alike` are the `others` that fail alike."""
        healthy = others - {each for each in alike if self._streaks[each].failures > 1}
        if streak.is_contradicted or any(
            each.place in healthy and streak.is_tested_by(each) for each in tasks
        ):
            return LONGEST_SUSPICION
        if alike:
            return SUSPECT_WAIT if streak.is_disputed and others - alike else 0
        return SUSPECT_WAIT if others or more_may_come else 0

    def _give_second_chance(self, place: str) -> None:
        self._proven.remove(place)
        streak = self._streaks[place]
        streak.needed, streak.held_since = streak.failures + _SECOND_CHANCE, None

    def _put_aside(self, place: str, now: float) -> None:
        del self._streaks[place]
        pause = self._pauses[place] = min(2 * self._pauses.get(place, FIRST_PAUSE / 2), LONGEST_PAUSE)
        self.set_aside[place] = now + pause

    def _clear(self, places: set[str]) -> None:
        self._bound_memory()
        for place in places & self._streaks.keys():
            jobs = self._streaks.pop(place).jobs
            self._failing_everywhere.update(jobs)
            self._times_cleared[place] += len(jobs) >= _MANY_JOBS

    def _bound_memory(self) -> None:
        if len(self._failing_everywhere) + len(self._usual) > _MOST_JOBS_KEPT:
            self._failing_everywhere.clear()
            self._usual.clear()


def _describe_exit(code: int) -> str:
    if code > 0:
        return f"exit code {code}"
    with suppress(ValueError):
        return f"killed by {signal.Signals(-code).name}"
    return f"killed by signal {-code}"
