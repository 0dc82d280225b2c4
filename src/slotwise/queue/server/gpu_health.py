"""What the engine cannot know of the GPUs: outsiders, sharers that use too much, and cards that fail.

## Cards that are shared or passed over

A job with `--gpu-memory` gets the fullest shared card that has room, or else the smallest empty one that is
large enough. Limits and shares count its part of a card. Among unlike cards that is the part of the smallest
that it fits, and while pilots with GPUs have joined it is a whole one. While cards are shared on a machine
with more than ten, a job that takes several may get only neighbouring ones.

The server looks every 3 s while jobs share a card, and tolerates {_TOLERATED_MB} MB beyond what a job stated.
If a greater excess fits beside the others, the card takes no further job. If not, the job gets TERM and a
second later KILL, with the outcome `memory`. A burst between two looks goes unseen. So does everything where
the tool lists no processes, or those of another pid namespace.

A card on which five tasks in a row fail, while the same job's do well on others, is set aside for 5 minutes,
and for twice as long each time after. If the submitter's variables name some of the cards, the job waits for
those, unless too few of them are usable.
"""

import math
import os
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from functools import cache, partial
from typing import Final

from slotwise.common import units
from slotwise.model.resources import GPUS
from slotwise.queue.allocator import Allocator, Readiness
from slotwise.queue.gpu_tools import PATIENCE, list_cards
from slotwise.queue.gpu_variables import CUDA, HIP, ROCR, visible_devices
from slotwise.queue.machine import identify, visible_entries
from slotwise.queue.messages import Ended, Stop
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.jobs import ActiveJob, JobTable
from slotwise.queue.server.looks import GpuLook, TaskFinder, look_at_gpus
from slotwise.queue.server.records import WAITING, SeatRecord, keep_newest
from slotwise.queue.server.retry_policy import RETRY_ELSEWHERE_WAIT, BlackHoles, PlacedTask

_GPU_LOOK_VALID: Final = 1.0
"""Seconds for which a look at the cards holds."""
_GPU_POLL_INTERVAL: Final = 3.0
_GPU_LOOK_TIMEOUT: Final = 3.0
"""Seconds, while a user waits for the answer."""
_MOST_FAILURES_KEPT: Final = 64
_TOLERATED_MB: Final = 512
"""What a sharer may use beyond what it stated: about a CUDA context, which frameworks do not count."""
_GRACE: Final = 1.0
_RECENT: Final = 10.0
"""Seconds within which a sharer's failure is put down to another's excess."""
_NOTICE_TIME: Final = 86_400.0
_MOST_NOTICES: Final = 3


class GpuHealth:
    """Keeps tasks off the GPUs that a program outside the queue is using, or where tasks keep failing.

    The cards are looked at just before a task starts on one, and then while a job waits for a busy one,
    while jobs share one, and while a screen shows them.
    """

    def __init__(self, table: JobTable, dispatcher: Dispatcher, allocator: Allocator) -> None:
        self._table: Final = table
        self._dispatcher: Final = dispatcher
        self._allocator: Final = allocator
        self.cards: Final = cache(lambda: list_cards(os.environ, []))
        self._black_holes: Final = BlackHoles()
        self._failures: Final[dict[tuple[int, int], tuple[tuple[str, ...], float]]] = {}
        """By job and task index: the cards on which a task last failed, and when."""
        self._sharers: Final = SharerGuard(table, dispatcher)
        self._busy: dict[str, int | None] = {}
        self.last_look = GpuLook({}, {}, {}, {})
        self._looked_at = -math.inf
        self._look: Future[GpuLook] | None = None
        self._asked_at = self._seen_from = self._seen_at = -math.inf
        """When the next look began, and when the last one began and ended."""
        self._wants_look = False
        self._retry_at: float | None = None

    def chosen_by(self, environment: Mapping[bytes, bytes]) -> tuple[str, ...] | None:
        """The queue's GPUs that a submitter's variables name. None if they leave all.

        Within a job the variables are the queue's own, and no choice.
        """
        names = (name for name in (CUDA, ROCR, HIP, "SLOTWISE_GPUS") if name.encode() in environment)
        variables = {name: environment[name.encode()].decode(errors="replace") for name in names}
        visible = visible_devices(variables, any(card.is_amd for card in self._dispatcher.config.cards))
        if not visible or visible == variables.get("SLOTWISE_GPUS"):
            return None
        named = {each for entry in visible_entries(visible) for each in identify(entry, self.cards())}
        chosen = tuple(each for each in self._ids() if named.intersection(identify(each, self.cards())))
        return chosen if len(chosen) < len(self._ids()) else None

    def label(self, device: str) -> str:
        """The number by which the maker's tool shows it."""
        return next((card.label for card in self._dispatcher.config.cards if card.id == device), device)

    def readiness(self, active: ActiveJob, cards: tuple[str, ...]) -> Readiness:
        """Of a task that would start on these cards of this machine."""
        now = self._table.now
        is_fresh = (
            now <= self._seen_at + _GPU_LOOK_VALID and not self._seen_from < active.record.eligible <= now
        )
        if self._dispatcher.config.avoids_busy_gpus and not is_fresh:
            self._wants_look = True
            return "soon"
        failed_here = self._failed_on(active.record.id, cards)
        if len(failed_here) < active.states.counts[WAITING]:
            return "now"
        others = set(self._ids()) - {*cards, *self._allocator.withheld_gpus, *self._black_holes.failing()}
        until = max(failed_here.values()) + RETRY_ELSEWHERE_WAIT
        if len(others) < len(cards) or now >= until:
            return "now"
        self._retry_at = min(self._retry_at or until, until)
        return "later"

    def passed_over(self, job: int, cards: tuple[str, ...]) -> list[int]:
        """The indices of the job's tasks that should rather run on other cards."""
        return list(self._failed_on(job, cards))

    def note_end(self, seat: SeatRecord, ended: Ended) -> None:
        now, seconds, cards = self._table.now, ended.end - ended.start, seat.devices[GPUS]
        key = (seat.job, seat.tasks[ended.task][0])
        self._failures.pop(key, None)
        is_explained = self._sharers.note_end(seat, ended)
        for card in () if is_explained else cards:
            if ended.outcome == "done":
                self._black_holes.note_success(card, seat.job, seconds, now)
            elif ended.outcome == "failed":
                self._black_holes.note_failure(card, seat.job, seconds, now)
                self._failures[key] = cards, now
        keep_newest(self._failures, _MOST_FAILURES_KEPT)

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
            seats = self._dispatcher.local_seats()
            running = (PlacedTask(card, s.job, s.start) for s in seats for card in s.devices.get(GPUS, ()))
            holes.review(
                set(self._ids()) - self._busy.keys(), running, self._is_work_waiting(), self._table.now
            )
        closed = holes.closed().union(self._busy, self._sharers.excesses())
        self._allocator.withhold(closed, holes.failing(), int(self._table.now))

    def ask_for_look(self) -> None:
        """For a screen, which shows the last one meanwhile."""
        self._wants_look |= bool(self._ids()) and self._table.now >= self._looked_at + _GPU_POLL_INTERVAL

    def start_look(self, in_background: Callable[[Callable[[], GpuLook]], Future[GpuLook]]) -> None:
        """After a pass."""
        is_due = self._wants_look or self._table.now >= (self._poll_time() or math.inf)
        if is_due and self._look is None:
            self._asked_at = self._table.now
            self._look = in_background(self._looker(PATIENCE))
        self._wants_look = False

    def look_now(self) -> None:
        """For an answer that says what would start."""
        if self._dispatcher.config.avoids_busy_gpus and self._ids():
            self._note_look(self._looker(_GPU_LOOK_TIMEOUT)(), self._table.now)

    def wake_time(self) -> float | None:
        times = (self._poll_time(), self._retry_at, self._black_holes.wake_time(self._table.now))
        return min(filter(None, times), default=None)

    def closed(self) -> dict[str, str]:
        """By the id of each card that gets no task, why."""
        found = dict.fromkeys(self._black_holes.closed(), "is set aside, as tasks keep failing on it")
        found |= {card: f"takes no more jobs, as {why}" for card, why in self._sharers.excesses().items()}
        for card, pid in self._busy.items():
            found[card] = "is in use outside the queue" + (f", by process {pid}" if pid else "")
        return {card: f"GPU {self.label(card)} {why}" for card, why in found.items()}

    def notices(self) -> list[str]:
        return [f"{each}." for each in self.closed().values()] + self._sharers.notices()

    def idle_and_closed(self) -> set[str]:
        return self.closed().keys() - self._held()

    def _looker(self, patience: float) -> Callable[[], GpuLook]:
        finder = TaskFinder(self._dispatcher.local_runners())
        return partial(look_at_gpus, self._dispatcher.config.cards, set(self._held()), finder, patience)

    def _poll_time(self) -> float | None:
        if self._look is not None or not self._table.gpu_jobs:
            return None
        is_needed = self._busy or any(seat.gpu_memory for seat in self._dispatcher.local_seats())
        return max(self._looked_at, 0) + _GPU_POLL_INTERVAL if is_needed else None

    def _note_look(self, look: GpuLook, began: float) -> None:
        self._busy, self._seen_from, self._seen_at = look.busy, began, self._table.now
        self.last_look, self._looked_at = look, self._table.now
        self._sharers.note_look(look)

    def _failed_on(self, job: int, cards: tuple[str, ...]) -> dict[int, float]:
        states = self._table.open[job].states
        return {
            index: when
            for (each, index), (there, when) in self._failures.items()
            if each == job and states[index] == WAITING and not set(there).isdisjoint(cards)
        }

    def _ids(self) -> list[str]:
        return [card.id for card in self._dispatcher.config.cards]

    def _held(self) -> list[str]:
        return [card for seat in self._dispatcher.local_seats() for card in seat.devices.get(GPUS, ())]

    def _is_work_waiting(self) -> bool:
        return any(active.ready() for active in self._table.gpu_jobs.values())


class SharerGuard:
    """Holds the jobs that share a card to what they stated, which the card itself does not.

    A card with one that uses more takes no further job. If its excess is memory that another was promised, it
    is stopped. Looks are seconds apart, so a neighbour may fail first, and then the queue says why.
    """

    def __init__(self, table: JobTable, dispatcher: Dispatcher) -> None:
        self._table: Final = table
        self._dispatcher: Final = dispatcher
        self._over: dict[int, tuple[SeatRecord, int]] = {}
        """By seat, those that use too much, and how many MB."""
        self._stopped: Final[set[tuple[int, int]]] = set()
        self._failed: Final[dict[str, tuple[int, float]]] = {}
        """By card, the job of the last sharer that failed on it, and when."""
        self._notices: Final[dict[str, float]] = {}

    def note_look(self, look: GpuLook) -> None:
        sharers = [
            seat for seat in self._dispatcher.local_seats() if seat.gpu_memory and GPUS in seat.devices
        ]
        used = {seat.id: look.by_task.get((seat.id, seat.current().task), 0) for seat in sharers}
        self._over = {}
        for card in filter(lambda card: card.memory, self._dispatcher.config.cards):
            here = [seat for seat in sharers if seat.devices[GPUS] == (card.id,)]
            over = [seat for seat in here if used[seat.id] > seat.gpu_memory + _TOLERATED_MB]
            self._over |= {seat.id: (seat, used[seat.id]) for seat in over}
            self._blame(card.id)
            short = sum(used[seat.id] if seat in over else seat.gpu_memory for seat in here) - card.memory
            for seat in sorted(over, key=lambda seat: seat.gpu_memory - used[seat.id]):
                if short > 0 and len(here) > 1:
                    self._stop(seat, used[seat.id])
                    short -= used[seat.id]

    def note_end(self, seat: SeatRecord, ended: Ended) -> bool:
        """Says whether another sharer may be the cause of its failure."""
        self._stopped.discard((seat.id, ended.task))
        was_over, card = self._over.pop(seat.id, None), seat.devices[GPUS][0]
        if not seat.gpu_memory or was_over or ended.outcome != "failed":
            return False
        self._failed[card] = seat.job, self._table.now
        return self._blame(card)

    def excesses(self) -> dict[str, str]:
        """By card, who uses too much of it."""
        return {
            seat.devices[GPUS][0]: f"job {seat.job} {_excess(seat, used)}"
            for seat, used in self._over.values()
        }

    def notices(self) -> list[str]:
        return [text for text, when in self._notices.items() if self._table.now < when + _NOTICE_TIME]

    def _blame(self, card: str) -> bool:
        job, when = self._failed.get(card, (0, -math.inf))
        if self._table.now > when + _RECENT or not (excess := self.excesses().get(card)):
            return False
        del self._failed[card]
        self._notices[f"Job {job} may have failed for lack of GPU memory: on its card, {excess}."] = when
        keep_newest(self._notices, _MOST_NOTICES)
        return True

    def _stop(self, seat: SeatRecord, used: int) -> None:
        task = seat.current().task
        if (seat.id, task) not in self._stopped:
            self._stopped.add((seat.id, task))
            note = f"{_excess(seat, used)}, on a card whose rest other jobs were given"
            stop = Stop(seat.id, "memory", frozenset(seat.tasks.keys() - {task}), note, _GRACE)
            self._dispatcher.runners[seat.runner].outbox.append(stop)


def _excess(seat: SeatRecord, used: int) -> str:
    return f"used {units.size(used)} of GPU memory and stated {units.size(seat.gpu_memory)}"
