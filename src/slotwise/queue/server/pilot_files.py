"""The server's end of copying files: it finds out what a pilot shares, sends inputs and takes results.

Users' folders may be slow, so threads do all the work in them, and the loop only hears how that went.
"""

import dataclasses
import os
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Final, NamedTuple, TypeVar

from msgspec.structs import replace

from slotwise.common.event_loop import EventLoop
from slotwise.errors import InputError
from slotwise.queue import patterns
from slotwise.queue.home import NO_ROOM, Home, job_folder, output_path
from slotwise.queue.inputs import Digests, InputTree, for_task, words_of
from slotwise.queue.messages import (
    AskInputs,
    Ended,
    Entry,
    Fetch,
    Inputs,
    Piece,
    Probe,
    Probed,
    Results,
    Settled,
    Start,
    TransferToPilot,
    TransferToServer,
)
from slotwise.queue.requests import Spec
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.jobs import JobTable
from slotwise.queue.server.pilot_pool import PilotPool
from slotwise.queue.server.records import SeatRecord, keep_newest
from slotwise.queue.server.results import Destination, Staging, fault_in
from slotwise.queue.server.stream_files import names_of
from slotwise.queue.transfers import OWN_PREFIX, PIECE, Contents, Fetcher, read_at, shown, with_problem

T = TypeVar("T")
_MOST_THREADS: Final = 8
_MOST_DIRECTORIES: Final = 1000
_ROOM_RETRY: Final = 2.0
_PROBE: Final = "probe-"
_NO_FUNCTIONS: Final = "a function needs this machine's Python and folders, which its pilot does not share"


class Lanes:
    """Work for threads. That of one lane is done in order, and the loop takes each outcome in `finish`."""

    def __init__(self, loop: EventLoop) -> None:
        self._loop: Final = loop
        self._work: Final[dict[Hashable, deque[tuple[Callable[[], Any], Callable[[Any], None]]]]] = {}
        self._ready: Final[deque[Hashable]] = deque()
        self._running: Final[dict[Hashable, Future[Any]]] = {}

    def add(self, lane: Hashable, work: Callable[[], T], then: Callable[[T | OSError], None]) -> None:
        if lane not in self._work:
            self._ready.append(lane)
        self._work.setdefault(lane, deque()).append((work, then))
        self._start()

    def finish(self) -> None:
        for lane in [lane for lane, future in self._running.items() if future.done()]:
            future, (_, then) = self._running.pop(lane), self._work[lane].popleft()
            if self._work[lane]:
                self._ready.append(lane)
            else:
                del self._work[lane]
            then(error if isinstance(error := future.exception(), OSError) else future.result())
        self._start()

    def _start(self) -> None:
        while self._ready and len(self._running) < _MOST_THREADS:
            lane = self._ready.popleft()
            self._running[lane] = self._loop.in_background(self._work[lane][0][0])


class _Link:
    """What lasts as long as one link to a pilot."""

    def __init__(self, runner: Runner, shared_files: bool | None) -> None:
        self.runner, self.shared_files = runner, shared_files
        self.outbox: list[TransferToPilot] = []
        self.fetcher = Fetcher()
        self.shares: dict[bytes, bool] = {}
        self.probes: dict[bytes, Path] = {}
        """Both are by directory. A probe has a record, which names its file."""
        self.sources: dict[int, dict[bytes, bytes]] = {}
        """By seat and digest."""
        self.last_entries: list[Entry] | None = None


class _Arrival:
    """One task's results, on their way. After a restart it has only its staging, until they are offered."""

    def __init__(self, seat: SeatRecord, task: int, staging: Staging) -> None:
        self.seat, self.task, self.staging = seat, task, staging
        self.offer: _Offer | None = None
        self.retry_at: float | None = None
        """It waits for room."""


class _Offer(NamedTuple):
    link: _Link
    results: Results
    size: int


class _TaskInputs(NamedTuple):
    paths: list[bytes]
    line: bytes


class _Listing(NamedTuple):
    inputs: Inputs
    sources: dict[bytes, bytes] = {}  # noqa: RUF012
    unsent: list[bytes] = []  # noqa: RUF012


class PilotFiles:
    """Serves the `transfers` of all pilots' links."""

    def __init__(
        self, home: Home, loop: EventLoop, table: JobTable, dispatcher: Dispatcher, pool: PilotPool
    ) -> None:
        self._home, self._table, self._dispatcher, self._pool = home, table, dispatcher, pool
        self._lanes: Final = Lanes(loop)
        self._links: Final[dict[Runner, _Link]] = {}
        self._digests: Final = Digests()
        self._results: Final = ResultIntake(home, self._lanes, table, dispatcher, pool)
        for record in home.transfers.glob(f"{_PROBE}*"):
            self._lanes.add(record, partial(_remove_probe, record), _ignore)

    def connect(self, runner: Runner, shared_files: bool | None) -> None:
        self.disconnect(runner)
        self._links[runner] = _Link(runner, shared_files)

    def disconnect(self, runner: Runner) -> None:
        if link := self._links.pop(runner, None):
            self._results.forget_link(link)
            for record in link.probes.values():
                self._lanes.add(record, partial(_remove_probe, record), _ignore)

    def on_transfers(self, runner: Runner, transfers: list[TransferToServer]) -> None:
        link = self._links[runner]
        for each in transfers:
            if isinstance(each, Piece):
                self._results.on_piece(link, each)
            elif isinstance(each, Results):
                self._results.on_offer(link, each)
            elif isinstance(each, Fetch):
                self._serve(link, each)
            elif isinstance(each, Probed):
                self._on_probed(link, each)
            elif isinstance(each, AskInputs) and each.seat in runner.seats:
                self._list_inputs(link, runner.seats[each.seat])

    def update(self) -> None:
        """Before a pass."""
        self._lanes.finish()
        self._results.retry_due()

    def review_starts(self) -> None:
        """Before the commit. A start waits, and the orders behind it, until its directory has been probed."""
        for runner, link in list(self._links.items()):
            if runner not in self._pool.pilots:
                self.disconnect(runner)
            elif not link.shared_files:
                runner.sendable = self._review(link)
        self._results.drop_unwanted()

    def take_transfers(self, runner: Runner) -> list[TransferToPilot]:
        """After the commit."""
        link = self._links[runner]
        transfers, link.outbox = [*link.outbox, *link.fetcher.due()], []
        return transfers

    def place_arrived(self) -> None:
        """After the commit."""
        self._results.place_arrived()

    def wake_time(self) -> float | None:
        return self._results.wake_time()

    def _review(self, link: _Link) -> int | None:
        outbox = link.runner.outbox
        for index, order in enumerate(outbox):
            if not isinstance(order, Start) or not (seat := link.runner.seats.get(order.seat)):
                continue
            directory = order.program.directory
            is_shared = link.shares.get(directory, link.shared_files)
            if is_shared is None:
                self._probe(link, directory)
                return index
            if not (is_shared or order.copies_files):
                outbox[index], seat.copies_files = replace(order, copies_files=True), True
                self._table.database.save(seat)
                self._list_inputs(link, seat)
        return None

    def _probe(self, link: _Link, directory: bytes) -> None:
        def send(probe: Probe | OSError) -> None:
            if isinstance(probe, OSError):  # it is not here, so it can only be the node's own
                self._on_probed(link, Probed(directory, is_shared=True))
            else:
                link.outbox.append(probe)

        if directory not in link.probes:
            record = link.probes[directory] = self._home.transfers / f"{_PROBE}{os.urandom(8).hex()}"
            self._lanes.add(record, partial(_make_probe, directory, record), send)

    def _on_probed(self, link: _Link, probed: Probed) -> None:
        def conclude(_: object) -> None:
            link.probes.pop(probed.directory, None)
            link.shares[probed.directory] = probed.is_shared
            keep_newest(link.shares, _MOST_DIRECTORIES)

        if record := link.probes.get(probed.directory):
            self._lanes.add(record, partial(_remove_probe, record), conclude)

    def _list_inputs(self, link: _Link, seat: SeatRecord) -> None:
        active = self._table.open[seat.job]
        spec = active.record.spec
        if spec.wrapper:
            stays = not spec.site and not self._dispatcher.refusal(
                dataclasses.replace(active.needs, is_local=True)
            )
            if stays:
                self._dispatcher.respecify(active, replace(spec, is_local=True))
            link.outbox.append(
                Inputs(seat.id, problem="" if stays else _NO_FUNCTIONS, runs=0 if stays else None)
            )
            return
        tasks = [self._inputs_of(seat, task, spec) for task in seat.tasks]
        work = partial(_listing, seat.id, spec, tasks, self._digests)
        self._lanes.add(seat.job, work, partial(self._send_inputs, link, seat))

    def _inputs_of(self, seat: SeatRecord, task: int, spec: Spec) -> _TaskInputs:
        paths = [for_task(path, task) for path in spec.inputs] if spec.array else spec.inputs
        if spec.files.input and not spec.files.input.startswith(b"/dev/"):
            names = names_of(self._table.open[seat.job].record, seat, task)
            paths = [*paths, patterns.expand(spec.files.input, names)]
        line = b"" if spec.command else self._table.database.line(seat.job, seat.tasks[task][0])
        return _TaskInputs(paths, line)

    def _send_inputs(self, link: _Link, seat: SeatRecord, listing: _Listing | OSError) -> None:
        if isinstance(listing, OSError):
            listing = _Listing(Inputs(seat.id, problem=f"cannot read its inputs: {listing.strerror}"))
        inputs = listing.inputs
        link.sources = {each: link.sources[each] for each in link.sources.keys() & link.runner.seats}
        link.sources[seat.id] = listing.sources
        link.outbox.append(replace(inputs, entries=None) if inputs.entries == link.last_entries else inputs)
        link.last_entries = link.last_entries if inputs.entries is None else inputs.entries
        if not inputs.problem:
            self._pool.remote_jobs.note_copying(seat.job, list(map(shown, listing.unsent)))

    def _serve(self, link: _Link, fetch: Fetch) -> None:
        """A pilot gets only what has been listed for one of its seats."""

        def send(data: bytes | OSError) -> None:
            link.outbox.append(Piece(fetch, b"" if isinstance(data, OSError) else data))

        path = link.sources.get(fetch.seat, {}).get(fetch.source) if isinstance(fetch.source, bytes) else None
        size, offset = min(max(fetch.size, 0), PIECE), max(fetch.offset, 0)
        self._lanes.add(link, partial(read_at, path or b"", offset, size), send)


class ResultIntake:
    """Takes results: stages them, commits that they have arrived, puts them in place, and ends their task.

    So a task whose results are in place never runs again because the server or its pilot died at that moment.
    """

    def __init__(
        self, home: Home, lanes: Lanes, table: JobTable, dispatcher: Dispatcher, pool: PilotPool
    ) -> None:
        self._home, self._lanes, self._table, self._dispatcher = home, lanes, table, dispatcher
        self._short_of_room: Final = pool.short_of_room
        self._arrivals: Final[dict[tuple[int, int], _Arrival]] = {}
        self._arrived: list[_Arrival] = []
        self._unwanted: list[_Arrival] = []
        """Both await the commit."""
        self._recover()

    def on_offer(self, link: _Link, results: Results) -> None:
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

    def on_piece(self, link: _Link, piece: Piece) -> None:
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

    def forget_link(self, link: _Link) -> None:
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
            self._lanes.add(_lane(arrival), arrival.staging.discard, _ignore)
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
                self._lanes.add(journal, Staging(journal).discard, _ignore)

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
        if not isinstance(ended, OSError):
            self._dispatcher.end_arrived(arrival.seat, ended)
        elif arrival.task in arrival.seat.cancelled:
            ended = replace(arrival.seat.arrived[arrival.task], outcome="cancelled")
            self._dispatcher.end_arrived(arrival.seat, ended)
        else:
            arrival.retry_at = self._table.now + _ROOM_RETRY


def _lane(arrival: _Arrival) -> Hashable:
    return arrival.seat.id, arrival.task


def _ignore(_: object) -> None:
    pass


def _listing(seat: int, spec: Spec, tasks: list[_TaskInputs], digests: Digests) -> _Listing:
    """If the inputs of a batch cannot be sent, those of its first task are tried alone."""
    try:
        tree = InputTree(spec.directory)
        for path in dict.fromkeys(path for task in tasks for path in task.paths):
            tree.add(path)
        command = [word for each in spec.command for word in dict.fromkeys([each, *words_of(each)])]
        lines = spec.script.splitlines() if spec.runs_copy else []
        lines = [line for line in (*lines, *(task.line for task in tasks)) if not line.startswith(b"#")]
        unsent = tree.add_scripts([command[spec.runs_copy :], *map(words_of, dict.fromkeys(lines))])
        entries, sources = tree.read(digests)
    except InputError as error:
        if len(tasks) == 1:
            return _Listing(Inputs(seat, problem=str(error)))
        first = _listing(seat, spec, tasks[:1], digests)
        return first._replace(inputs=replace(first.inputs, runs=1))
    return _Listing(Inputs(seat, tree.directory, entries, tree.absolute), sources, unsent)


def _make_probe(directory: bytes, record: Path) -> Probe:
    """The file's name is new, so no cache of a network file system can know it to be absent."""
    name = OWN_PREFIX + record.name.encode()
    with suppress(OSError):
        record.parent.mkdir(exist_ok=True)
        record.symlink_to(os.fsdecode(path := os.path.join(directory, name)))
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
        return Probe(directory, name)
    found = os.stat(directory)
    return Probe(directory, identity=(found.st_ino, found.st_ctime_ns))


def _remove_probe(record: Path) -> None:
    with suppress(OSError):
        os.unlink(os.readlink(record))
    record.unlink(missing_ok=True)
