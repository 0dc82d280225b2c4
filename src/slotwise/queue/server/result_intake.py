"""Takes tasks' results: stages them, commits that they have arrived, puts them in place, and ends the task.

So a task whose results are in place never runs again because the server or its pilot died at that moment.
"""

from collections.abc import Hashable
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.queue.home import NO_ROOM, Home, job_folder, output_path
from slotwise.queue.messages import (
    Ended,
    Piece,
    Results,
    Settled,
    TransferToPilot,
)
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.jobs import JobTable
from slotwise.queue.server.lanes import Lanes
from slotwise.queue.server.pilot_pool import PilotPool
from slotwise.queue.server.records import SeatRecord
from slotwise.queue.server.staging import Destination, Staging, fault_in
from slotwise.queue.transfers import Contents, Fetcher, with_problem

_ROOM_RETRY: Final = 2.0


class TransferLink:
    """The transfers of one link to a pilot."""

    def __init__(self, runner: Runner) -> None:
        self.runner: Final = runner
        self.outbox: list[TransferToPilot] = []
        self.fetcher: Final = Fetcher()


class _Arrival:
    """One task's results, on their way. After a restart it has only its staging, until they are offered."""

    def __init__(self, seat: SeatRecord, task: int, staging: Staging) -> None:
        self.seat, self.task, self.staging = seat, task, staging
        self.offer: _Offer | None = None
        self.retry_at: float | None = None
        """It waits for room."""


class _Offer(NamedTuple):
    link: TransferLink
    results: Results
    size: int


class ResultIntake:
    """Follows the results of all pilots, each from its offer until its task has ended."""

    def __init__(
        self, home: Home, lanes: Lanes, table: JobTable, dispatcher: Dispatcher, pool: PilotPool
    ) -> None:
        self._home, self._lanes, self._table, self._dispatcher = home, lanes, table, dispatcher
        self._short_of_room: Final = pool.short_of_room
        self._remote_jobs: Final = pool.remote_jobs
        self._arrivals: Final[dict[tuple[int, int], _Arrival]] = {}
        self._arrived: list[_Arrival] = []
        self._unwanted: list[_Arrival] = []
        """Both await the commit."""
        self._recover()

    def on_offer(self, link: TransferLink, results: Results) -> None:
        ended = results.ended
        seat = link.runner.seats.get(ended.seat)
        if seat is None or ended.task not in seat.tasks:
            link.outbox.append(Settled(ended.seat, ended.task))
            return
        arrival = self._arrival(seat, ended.task)
        arrival.offer = _Offer(link, results, Contents(b"", results.entries).size)
        if ended.task in seat.arrived:
            return
        if fault := fault_in(results):
            self._dispatcher.end_arrived(seat, with_problem(ended, fault))
        else:
            self._open(arrival, arrival.offer)

    def on_piece(self, link: TransferLink, piece: Piece) -> None:
        asked = piece.asked
        arrival = self._arrivals.get((asked.seat, asked.source)) if isinstance(asked.source, int) else None
        offer = arrival and arrival.offer
        if not (arrival and offer and offer.link is link):
            link.fetcher.note_answer(asked)
            return

        def write() -> int | None:
            if len(piece.data) != asked.size:
                raise OSError(0, "its pilot can no longer read them")
            return arrival.staging.write(asked.offset, piece.data)

        def then(here: int | OSError | None) -> None:
            link.fetcher.note_answer(asked)
            if here is not None:
                self._on_staged(arrival, offer, here)

        self._lanes.add(_lane(arrival), write, then)

    def forget_link(self, link: TransferLink) -> None:
        for arrival in self._arrivals.values():
            if arrival.offer and arrival.offer.link is link:
                arrival.offer = None

    def retry_due(self) -> None:
        waiting = [each for each in self._arrivals.values() if each.retry_at is not None]
        for arrival in waiting:
            if (arrival.retry_at or 0) <= self._table.now:
                arrival.retry_at = self._table.now + _ROOM_RETRY
                if arrival.task in arrival.seat.arrived:
                    arrival.retry_at = None
                    self._arrived.append(arrival)
                elif arrival.offer:
                    self._open(arrival, arrival.offer)
        self._short_of_room.clear()
        self._short_of_room.update(each.seat.job for each in waiting)

    def drop_unwanted(self) -> None:
        """Those whose task has ended, in whatever way."""
        for key in [key for key, each in self._arrivals.items() if each.task not in each.seat.tasks]:
            self._unwanted.append(arrival := self._arrivals.pop(key))
            if arrival.offer:
                arrival.offer.link.fetcher.drop(*key)
                arrival.offer.link.outbox.append(Settled(*key))

    def place_arrived(self) -> None:
        for arrival in self._unwanted:
            self._lanes.add(_lane(arrival), arrival.staging.discard)
        for arrival in self._arrived:
            ended = arrival.seat.arrived[arrival.task]
            work = partial(arrival.staging.place, ended, self._destination(arrival))
            self._lanes.add(_lane(arrival), work, partial(self._on_placed, arrival))
        self._arrived, self._unwanted = [], []

    def wake_time(self) -> float | None:
        return min((each.retry_at for each in self._arrivals.values() if each.retry_at), default=None)

    def _recover(self) -> None:
        journals = set(self._home.transfers.glob("*.*"))
        for seat in self._dispatcher.grants.values():
            for task in seat.tasks if seat.copies_files else ():
                if task in seat.arrived:
                    self._arrived.append(self._arrival(seat, task))
                elif self._journal(seat, task) in journals:
                    self._arrival(seat, task)
        for journal in journals - {self._journal(each.seat, each.task) for each in self._arrivals.values()}:
            if journal.name.startswith("new."):
                journal.unlink(missing_ok=True)
            else:
                self._lanes.add(journal, Staging(journal).discard)

    def _journal(self, seat: SeatRecord, task: int) -> Path:
        return self._home.transfers / f"{seat.id}.{task}"

    def _arrival(self, seat: SeatRecord, task: int) -> _Arrival:
        if (seat.id, task) not in self._arrivals:
            self._arrivals[seat.id, task] = _Arrival(seat, task, Staging(self._journal(seat, task)))
        return self._arrivals[seat.id, task]

    def _destination(self, arrival: _Arrival) -> Destination:
        active, seat = self._table.open[arrival.seat.job], arrival.seat
        job, output = active.record, self._home.output(active.record.uid)
        label = f"{active.label(arrival.task)}.{seat.tasks[arrival.task][1]}"
        placed = output_path(output, job.id, arrival.task, 0, "out").with_suffix(".placed")
        since = job.start or seat.start
        return Destination(
            job.spec.directory, label, since, job.spec.umask, placed, job_folder(output, job.id)
        )

    def _open(self, arrival: _Arrival, offer: _Offer) -> None:
        def then(here: int | OSError) -> None:
            if isinstance(here, int) and arrival.offer is offer and arrival.task in arrival.seat.tasks:
                arrival.retry_at = None
                if here < offer.size:
                    offer.link.fetcher.want(arrival.seat.id, arrival.task, here, offer.size)
            self._on_staged(arrival, offer, here)

        work = partial(arrival.staging.open, offer.results, self._destination(arrival), self._dispatcher.boot)
        self._lanes.add(_lane(arrival), work, then)

    def _on_staged(self, arrival: _Arrival, offer: _Offer, here: int | OSError) -> None:
        seat, ended = arrival.seat, offer.results.ended
        if arrival.task not in seat.tasks or arrival.task in seat.arrived:
            return
        if here == offer.size:
            seat.arrived[arrival.task] = ended
            self._table.database.save(seat)
            self._arrived.append(arrival)
        elif isinstance(here, OSError) and here.errno in NO_ROOM:
            offer.link.fetcher.drop(seat.id, arrival.task)
            arrival.retry_at = self._table.now + _ROOM_RETRY
        elif isinstance(here, OSError):
            problem = f"its results could not be brought here: {here.strerror}"
            self._dispatcher.end_arrived(seat, with_problem(ended, problem))

    def _on_placed(self, arrival: _Arrival, ended: Ended | OSError) -> None:
        if arrival.staging.kept_in:
            self._remote_jobs.note_replaced(arrival.seat.job, arrival.staging.kept_in)
        if not isinstance(ended, OSError):
            self._dispatcher.end_arrived(arrival.seat, ended)
        elif ended.errno in NO_ROOM and arrival.task not in arrival.seat.cancelled:
            arrival.retry_at = self._table.now + _ROOM_RETRY
        else:
            problem = f"its results could not be put in place: {ended.strerror}"
            self._dispatcher.end_arrived(
                arrival.seat, with_problem(arrival.seat.arrived[arrival.task], problem)
            )


def _lane(arrival: _Arrival) -> Hashable:
    return arrival.seat.id, arrival.task
