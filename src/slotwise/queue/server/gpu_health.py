"""Keeps tasks off the GPUs that a program outside the queue is using, and off those where tasks keep failing.

The cards are looked at just before a task starts on one, and then only while a job waits for a busy one.
"""

import math
import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Final

from slotwise.model.resources import GPUS
from slotwise.queue.allocator import Allocator, Readiness
from slotwise.queue.devices import gpu_ids
from slotwise.queue.machine import GpuUse, identify, list_cards, read_gpu_use, visible_entries
from slotwise.queue.messages import Ended
from slotwise.queue.runner import processes
from slotwise.queue.server.black_holes import BlackHoles, Running
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.entry import Entry
from slotwise.queue.server.progress import WAITING
from slotwise.queue.server.records import SeatRecord
from slotwise.queue.server.retries import PATIENCE

FRESH: Final = 1.0
"""Seconds for which a look at the cards holds."""
POLL: Final = 3.0
_WHILE_A_USER_WAITS: Final = 3.0
_MOST_FAILURES_KEPT: Final = 64

Busy = dict[str, tuple[int, int | None]]
"""By id: the card's number, and an outsider's pid if one is listed."""


class GpuHealth:
    def __init__(self, book: Book, dispatcher: Dispatcher, allocator: Allocator) -> None:
        self._book: Final = book
        self._dispatcher: Final = dispatcher
        self._allocator: Final = allocator
        self.cards: Final = cache(lambda: list_cards(os.environ, []))
        self._black_holes: Final = BlackHoles()
        self._failures: Final[dict[tuple[int, int], tuple[tuple[str, ...], float]]] = {}
        """By job and place in it: the cards on which a task last failed, and when."""
        self._busy: Busy = {}
        self._look: Future[Busy] | None = None
        self._asked_at = self._seen_from = self._seen_at = -math.inf
        """When the next look began, and when the last one began and ended."""
        self._wants_look = False
        self._retry_at: float | None = None

    def chosen_by(self, visible: str) -> tuple[str, ...] | None:
        """The queue's GPUs that a CUDA_VISIBLE_DEVICES names. None if that is all of them."""
        named = {each for entry in visible_entries(visible) for each in identify(entry, self.cards())}
        chosen = tuple(each for each in self._ids() if named.intersection(identify(each, self.cards())))
        return chosen if len(chosen) < len(self._ids()) else None

    def readiness(self, entry: Entry, cards: tuple[str, ...]) -> Readiness:
        """Of a task that would start on these cards of this machine."""
        now = self._book.now
        is_fresh = now <= self._seen_at + FRESH and not self._seen_from < entry.record.eligible <= now
        if self._dispatcher.config.avoids_busy_gpus and not is_fresh:
            self._wants_look = True
            return "soon"
        failed_here = self._failed_on(entry.record.id, cards)
        if len(failed_here) < entry.progress.counts[WAITING]:
            return "now"
        others = set(self._ids()) - {*cards, *self._allocator.withheld_gpus, *self._black_holes.failing()}
        until = max(failed_here.values()) + PATIENCE
        if len(others) < len(cards) or now >= until:
            return "now"
        self._retry_at = min(self._retry_at or until, until)
        return "later"

    def passed_over(self, job: int, cards: tuple[str, ...]) -> list[int]:
        """The places of the job's tasks that should rather run on other cards."""
        return list(self._failed_on(job, cards))

    def note_end(self, seat: SeatRecord, ended: Ended) -> None:
        now, seconds, cards = self._book.now, ended.end - ended.start, seat.devices[GPUS]
        key = (seat.job, seat.tasks[ended.task][0])
        self._failures.pop(key, None)
        for card in cards:
            if ended.outcome == "done":
                self._black_holes.note_success(card, seat.job, seconds, now)
            elif ended.outcome == "failed":
                self._black_holes.note_failure(card, seat.job, seconds, now)
                self._failures[key] = cards, now
        if len(self._failures) > _MOST_FAILURES_KEPT:
            del self._failures[next(iter(self._failures))]

    def is_failing(self, cards: tuple[str, ...]) -> bool:
        return any(card in self._black_holes.failing() for card in cards)

    def begin_pass(self) -> None:
        self._retry_at, holes = None, self._black_holes
        if self._look is not None and self._look.done():
            look, self._look = self._look, None
            self._note_look(look.result(), self._asked_at)
        if self._busy and not (self._is_work_waiting() and self._dispatcher.config.avoids_busy_gpus):
            self._busy, self._seen_at = {}, -math.inf
        if holes.failing() or holes.closed():
            running = (Running(card, seat.job, seat.start) for card, seat in self._held().items())
            holes.review(
                set(self._ids()) - self._busy.keys(), running, self._is_work_waiting(), self._book.now
            )
        self._allocator.withhold(holes.closed().union(self._busy), holes.failing(), int(self._book.now))

    def start_look(self, in_background: Callable[[Callable[[], Busy]], Future[Busy]]) -> None:
        """After a pass."""
        is_due = self._wants_look or (self._busy and self._book.now >= self._seen_at + POLL)
        if is_due and self._look is None:
            ids, held, runners = self._ids(), set(self._held()), self._runner_pids()
            self._asked_at = self._book.now
            self._look = in_background(lambda: _busy(read_gpu_use(), ids, held, runners))
        self._wants_look = False

    def look_now(self) -> None:
        """For an answer that says what would start."""
        if self._dispatcher.config.avoids_busy_gpus and (ids := self._ids()):
            use = read_gpu_use(_WHILE_A_USER_WAITS)
            self._note_look(_busy(use, ids, set(self._held()), self._runner_pids()), self._book.now)

    def wake_time(self) -> float | None:
        poll = self._seen_at + POLL if self._busy and self._look is None else None
        return min(
            filter(None, (poll, self._retry_at, self._black_holes.wake_time(self._book.now))), default=None
        )

    def closed(self) -> dict[str, str]:
        """By the id of each card that gets no task, why."""
        found = {
            card: f"GPU {card} is set aside, as tasks keep failing on it"
            for card in self._black_holes.closed()
        }
        for card, (number, pid) in self._busy.items():
            found[card] = f"GPU {number} is in use outside the queue" + (f", by process {pid}" if pid else "")
        return found

    def idle_and_closed(self) -> set[str]:
        return self.closed().keys() - self._held().keys()

    def _note_look(self, busy: Busy, began: float) -> None:
        self._busy, self._seen_from, self._seen_at = busy, began, self._book.now

    def _failed_on(self, job: int, cards: tuple[str, ...]) -> dict[int, float]:
        progress = self._book.open[job].progress
        return {
            place: when
            for (each, place), (there, when) in self._failures.items()
            if each == job and progress[place] == WAITING and not set(there).isdisjoint(cards)
        }

    def _ids(self) -> list[str]:
        return [each for node in self._dispatcher.config.cluster.nodes for each in gpu_ids(node)]

    def _held(self) -> dict[str, SeatRecord]:
        return {card: seat for seat in self._dispatcher.local_seats() for card in seat.devices.get(GPUS, ())}

    def _runner_pids(self) -> set[int | None]:
        return {runner.pid for runner in self._dispatcher.runners.values() if not runner.record.pilot}

    def _is_work_waiting(self) -> bool:
        return any(entry.ready() for entry in self._book.wanting_gpus.values())


def _busy(use: list[GpuUse], ids: list[str], held: set[str], runners: set[int | None]) -> Busy:
    """On a card that a task holds, only a process that is seen to be no task's counts."""
    cards, by_uuid = [(each.uuid,) for each in use], {each.uuid: each for each in use}
    found: Busy = {}
    for device in ids:
        for card in filter(None, map(by_uuid.get, identify(device, list(cards)))):
            outsiders = [pid for pid in card.processes if device not in held or _is_outsider(pid, runners)]
            if outsiders or (card.is_filled and device not in held):
                found[device] = card.number, next(iter(outsiders), None)
    return found


def _is_outsider(pid: int, runners: set[int | None]) -> bool:
    """A runner is the subreaper of its tasks, so it is an ancestor of all their processes."""
    process = first = processes.look_up(pid)
    while process is not None and process.parent not in runners:
        process = processes.look_up(process.parent)
    return first is not None and process is None
