"""Finds black holes: places where tasks keep failing while they succeed elsewhere. It has no I/O or clock.

A place is any string, such as a host or a card's id. One that has failed several tasks in a row is a
*suspect*, and gets no more until the tasks that start elsewhere show which is at fault. If they do well, it
is *set aside* for a while. If they fail too, or nothing shows, it goes on. No task is run again for this.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Final, NamedTuple

STREAK: Final = 5
"""So many failures in a row make a suspect."""
SURVIVAL: Final = 10.0
"""A task that has run for so many seconds, and far longer than the failures, counts as a success."""
PATIENCE: Final = 20.0
"""Seconds for which a suspect keeps tasks waiting while none is being tried elsewhere."""
LONGEST_SUSPICION: Final = 600.0
FIRST_PAUSE, LONGEST_PAUSE = 300.0, 7200.0
"""Seconds for which a black hole is set aside. They double each time, until a task succeeds there."""
_SECOND_CHANCE: Final = 2
"""A place that used to work must fail so many more, as it may only have met a run of bad tasks."""
_MANY_JOBS: Final = 3
"""A place that has failed so many jobs is compared with any job elsewhere, and not only with those."""
_MOST_JOBS: Final = 10_000


class Running(NamedTuple):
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

    def is_outlived_by(self, task: Running, now: float) -> bool:
        return self.bears_on(task.job) and now - task.start > max(SURVIVAL, 3 * self.longest)

    def is_tested_by(self, task: Running) -> bool:
        return task.job in self.jobs or (
            self.bears_on(task.job) and task.start >= self.first - self.longest - 1
        )

    def is_echoed_by(self, other: "_Streak") -> bool:
        return other.last >= self.first and any(map(self.bears_on, other.jobs))


class BlackHoles:
    """Tell it of each task's end, call `review` before each pass, and start no task on what is `closed`."""

    def __init__(self) -> None:
        self.suspects: set[str] = set()
        self.set_aside: Final[dict[str, float]] = {}
        """Until when."""
        self._streaks: Final[dict[str, _Streak]] = {}
        self._proven: Final[set[str]] = set()
        self._pauses: Final[dict[str, float]] = {}
        self._acquittals: Final[Counter[str]] = Counter()
        """By place, since its last success. Each makes the next suspicion wait ten times as long."""
        self._excused: Final[set[int]] = set()
        """Jobs that are taken to fail everywhere, until one of their tasks succeeds."""
        self._usual: Final[dict[int, int]] = {}
        """By job, the longest streak that ended in a success."""

    def closed(self) -> set[str]:
        return self.suspects.union(self.set_aside)

    def failing(self) -> Collection[str]:
        """The places whose last task failed. They should get tasks singly, so that a streak costs few."""
        return self._streaks.keys()

    def note_success(self, place: str, job: int, seconds: float, now: float) -> None:
        self._excused.discard(job)
        if place not in self.set_aside:
            self._proven.add(place)
            self._pauses.pop(place, None)
            self._acquittals.pop(place, None)
        success = Running(place, job, now - seconds)
        for other, streak in list(self._streaks.items()):
            streak.held_since = None if streak.is_tested_by(success) else streak.held_since
            self._weigh(other, success)

    def note_failure(self, place: str, job: int, seconds: float, now: float) -> None:
        if job in self._excused or place in self.set_aside:
            return
        streak = self._streaks.setdefault(place, _Streak(now, STREAK * 10 ** self._acquittals[place]))
        streak.last, streak.longest = now, max(streak.longest, seconds)
        streak.failures += 1
        streak.needed = max(streak.needed, STREAK + 3 * self._usual.get(job, 0))
        streak.jobs.add(job)

    def review(
        self,
        places: Collection[str],
        running: Iterable[Running],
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
                self._weigh(place, task)
        unsettled = {task.place for task in tasks if now - task.start <= SURVIVAL}
        found = [place for place, each in self._long() if each.is_contradicted and place not in unsettled]
        found = [place for place in found if self._convict(place, now)]
        for place, streak in self._long():
            streak.held_since = (streak.held_since or now) if is_work_waiting else None
            others = set(places).difference(self.set_aside, [place])
            echoes = {
                each for each in others & self._streaks.keys() if streak.is_echoed_by(self._streaks[each])
            }
            if now >= (streak.held_since or now) + self._patience(
                streak, others, echoes, tasks, more_may_come
            ):
                self._acquit({place, *echoes})
        self.suspects = {place for place, _ in self._long()}
        return found

    def wake_time(self, now: float) -> float | None:
        """When to review again even if nothing happens."""
        is_holding = any(streak.held_since is not None for _, streak in self._long())
        return now + 1 if is_holding else min(self.set_aside.values(), default=None)

    def _long(self) -> list[tuple[str, _Streak]]:
        return [(place, streak) for place, streak in self._streaks.items() if streak.is_long()]

    def _weigh(self, place: str, success: Running) -> None:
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

    def _patience(
        self, streak: _Streak, others: set[str], echoes: set[str], tasks: list[Running], more_may_come: bool
    ) -> float:
        """For how long a suspect may keep tasks waiting. `echoes` are the `others` that fail alike."""
        hopeful = others - {each for each in echoes if self._streaks[each].failures > 1}
        if streak.is_contradicted or any(
            each.place in hopeful and streak.is_tested_by(each) for each in tasks
        ):
            return LONGEST_SUSPICION
        if echoes:
            return PATIENCE if streak.is_disputed and others - echoes else 0
        return PATIENCE if others or more_may_come else 0

    def _convict(self, place: str, now: float) -> bool:
        """False if it gets a second chance."""
        if place in self._proven:
            self._proven.remove(place)
            streak = self._streaks[place]
            streak.needed, streak.held_since = streak.failures + _SECOND_CHANCE, None
            return False
        del self._streaks[place]
        pause = self._pauses[place] = min(2 * self._pauses.get(place, FIRST_PAUSE / 2), LONGEST_PAUSE)
        self.set_aside[place] = now + pause
        return True

    def _acquit(self, places: set[str]) -> None:
        self._bound_memory()
        for place in places & self._streaks.keys():
            jobs = self._streaks.pop(place).jobs
            self._excused.update(jobs)
            self._acquittals[place] += len(jobs) >= _MANY_JOBS

    def _bound_memory(self) -> None:
        if len(self._excused) + len(self._usual) > _MOST_JOBS:
            self._excused.clear()
            self._usual.clear()
