"""Keeps a retry away from the host where its task last failed, while there is another that could take it."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Final, NamedTuple

from slotwise.model.resources import CPUS
from slotwise.queue.demand import Ask
from slotwise.queue.server.book import Book
from slotwise.queue.server.entry import Entry
from slotwise.queue.server.progress import FAILED, WAITING

PATIENCE: Final = 60.0
"""Seconds for which a job's last tasks wait for room on another host."""
_MOST_KEPT: Final = 256


class Worker(NamedTuple):
    """A node that takes tasks."""

    node: str
    host: str
    resources: dict[str, int]
    end: float

    def could_hold(self, ask: Ask, now: float) -> bool:
        has_room = all(self.resources.get(name, 0) >= amount for name, amount in ask.resources.items())
        return has_room and now + ask.seconds <= self.end


@dataclass(slots=True)
class _Failure:
    host: str
    waits_since: float | None = None


class Retries:
    def __init__(self, book: Book) -> None:
        self.failures: Final[dict[tuple[int, int], _Failure]] = {}
        """The latest, by job and place in it."""
        self.wake_time: float | None = None
        self._book: Final = book
        self._steered: set[int] = set()

    def note_failure(self, job: int, task: int, host: str) -> None:
        if entry := self._book.open.get(job):
            self.failures[job, entry.ids.index(task)] = _Failure(host)
        if len(self.failures) > _MOST_KEPT:
            del self.failures[next(iter(self.failures))]

    def steer(self, workers: list[Worker]) -> dict[tuple[int, str], list[int]]:
        """By job and node, the places of the tasks to pass over there while the job has others."""
        book, waiting = self._book, self._waiting()
        self.wake_time = None
        for job in (self._steered | waiting.keys()) & book.open.keys():
            entry = book.open[job]
            if (avoided := self._avoided(entry, waiting.get(job, {}), workers)) != entry.ask.avoided:
                entry.ask = replace(entry.ask, avoided=avoided)
                book.touch(entry)
        self._steered = set(waiting)
        return {
            (job, worker.node): places
            for job, failures in waiting.items()
            for worker in workers
            if (places := [place for place, each in failures.items() if each.host == worker.host])
        }

    def _waiting(self) -> dict[int, dict[int, _Failure]]:
        """Those that have failed for good are kept too, as they may be retried by hand."""
        found: dict[int, dict[int, _Failure]] = {}
        for (job, place), failure in list(self.failures.items()):
            state = self._book.open[job].progress[place] if job in self._book.open else FAILED
            if state == WAITING:
                failure.waits_since = failure.waits_since or self._book.now
                found.setdefault(job, {})[place] = failure
            elif state != FAILED:
                del self.failures[job, place]
        return found

    def _avoided(self, entry: Entry, failures: dict[int, _Failure], workers: list[Worker]) -> frozenset[str]:
        """The nodes of each host that the job's other waiting tasks could not fill."""
        now = self._book.now
        able = [each for each in workers if each.could_hold(entry.ask, now)]
        retries = Counter(each.host for each in failures.values())
        hosts = set()
        for host, count in retries.items():
            seats = sum(w.resources[CPUS] for w in able if w.host == host) // entry.ask.resources.get(CPUS, 1)
            until = max(each.waits_since or now for each in failures.values() if each.host == host) + PATIENCE
            if entry.progress.counts[WAITING] - count < seats and now < until:
                hosts.add(host)
                self.wake_time = min(self.wake_time or until, until)
        has_choice = any(each.host not in hosts for each in able)
        return frozenset(each.node for each in able if has_choice and each.host in hosts)
