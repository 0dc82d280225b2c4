"""The queue in a simulation: a campaign's tasks, and the pilots that take them while they have the time."""

import random
from dataclasses import dataclass
from heapq import heappop, heappush
from itertools import count

from slotwise.model.resources import CPUS
from slotwise.queue.server.pace import FIRST_GUESS, Pace
from slotwise.queue.supply import Member, Need


@dataclass(frozen=True)
class Campaign:
    """Alike tasks, all submitted at once."""

    tasks: int
    seconds: int
    spread: float = 0.0
    """Run times are spread evenly, by up to this fraction either way."""
    limit: int | None = None
    cpus: int = 1

    def run_times(self) -> list[float]:
        dice, longest = random.Random(1), self.limit or float("inf")
        spread = self.seconds * self.spread
        return [min(longest, self.seconds + dice.uniform(-spread, spread)) for _ in range(self.tasks)]


class Worker:
    def __init__(self, tag: str, cpus: int, joins: float, end: float) -> None:
        self.tag, self.cpus, self.free, self.end = tag, cpus, cpus, end
        self.idle_since = self.joins = joins
        self.tasks_run = 0

    def member(self) -> Member:
        idle_since = self.idle_since if self.free == self.cpus else None
        resources, free = {CPUS: self.cpus}, {CPUS: self.free}
        return Member(self.tag, self.tag, resources, free, self.end, idle_since, True, self.tasks_run)


class Workforce:
    def __init__(self, campaign: Campaign) -> None:
        self.workers: dict[str, Worker] = {}
        self.done, self.work, self.last_end = 0, 0.0, 0.0
        """The finished tasks, their core-seconds, and the latest one's end."""
        self._campaign = campaign
        self._waiting = campaign.run_times()
        self.all_work = sum(self._waiting) * campaign.cpus
        self._pace: Pace | None = None
        self._outlasted = 0
        self._events: list[tuple[float, int, Worker, float, float]] = []
        """A time, a tie, a worker, and the whole and the granted time of a task. With none, it joins."""
        self._ties = count()

    def needs(self) -> list[Need]:
        usual = self._pace.usual if self._pace else None
        cpus, is_limit = self._campaign.cpus, self._campaign.limit is not None
        need = Need({CPUS: cpus}, len(self._waiting), self._seconds(), usual, is_limit=is_limit)
        return [need] if self._waiting else []

    def expect(self, worker: Worker) -> None:
        heappush(self._events, (worker.joins, next(self._ties), worker, 0, 0))

    def advance(self, now: float) -> None:
        events = self._events
        while events and events[0][0] <= now:
            time, _, worker, whole, granted = heappop(events)
            if whole:
                self._end_task(worker, time, whole, granted)
            else:
                self.workers[worker.tag] = worker
            self._feed(worker, time)
        if self._campaign.limit is None:  # the estimate may have fallen, or a task have come back
            for worker in self.workers.values():
                self._feed(worker, now)

    def _seconds(self) -> int:
        if self._campaign.limit:
            return self._campaign.limit
        return max(self._pace.allowance() if self._pace else FIRST_GUESS, self._outlasted)

    def _feed(self, worker: Worker, now: float) -> None:
        cpus, left = self._campaign.cpus, worker.end - now
        while self._waiting and worker.free >= cpus and self._seconds() <= left:
            whole = self._waiting.pop()
            worker.free -= cpus
            heappush(
                self._events, (now + min(whole, left), next(self._ties), worker, whole, min(whole, left))
            )

    def _end_task(self, worker: Worker, time: float, whole: float, granted: float) -> None:
        worker.free += self._campaign.cpus
        worker.idle_since = time
        worker.tasks_run += 1
        if granted < whole:
            self._waiting.append(whole)
            self._note_cut(granted)
            return
        self.done, self.work, self.last_end = self.done + 1, self.work + whole * self._campaign.cpus, time
        if self._pace is None:
            self._pace = Pace(whole)
        self._pace.note(whole)

    def _note_cut(self, seconds: float) -> None:
        self._outlasted = max(self._outlasted, int(1.25 * seconds) + 1)
