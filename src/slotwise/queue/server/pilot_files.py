"""The server's end of copying files: it finds out what a pilot shares, sends inputs and takes results."""

import dataclasses
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple

from msgspec.structs import replace

from slotwise.common.event_loop import EventLoop
from slotwise.errors import InputError
from slotwise.queue import named_paths, patterns
from slotwise.queue.home import Home
from slotwise.queue.inputs import Digests, InputTree, for_task
from slotwise.queue.messages import (
    AskInputs,
    Entry,
    Fetch,
    Inputs,
    Piece,
    Probe,
    Probed,
    Results,
    Start,
    TransferToPilot,
    TransferToServer,
)
from slotwise.queue.requests import Spec
from slotwise.queue.runner.spawning import NO_DIRECTORY
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.jobs import JobTable
from slotwise.queue.server.lanes import Lanes
from slotwise.queue.server.pilot_pool import PilotPool
from slotwise.queue.server.records import SeatRecord, keep_newest
from slotwise.queue.server.result_intake import ResultIntake, TransferLink
from slotwise.queue.server.stream_files import check_writable, names_of, stream_paths
from slotwise.queue.transfers import OWN_PREFIX, PIECE, read_at, shown

_MOST_DIRECTORIES: Final = 1000
_PROBE: Final = "probe-"
_NO_FUNCTIONS: Final = "a function needs this machine's Python and folders, which its pilot does not share"


class _Link(TransferLink):
    """What lasts as long as one link to a pilot."""

    def __init__(self, runner: Runner, shared_files: bool | None) -> None:
        super().__init__(runner)
        self.shared_files = shared_files
        self.shares: dict[bytes, bool] = {}
        self.probes: dict[bytes, Path] = {}
        """Both are by directory. A probe has a record, which names its file."""
        self.sources: dict[int, dict[bytes, bytes]] = {}
        """By seat and digest."""
        self.last_entries: list[Entry] | None = None


class _TaskInputs(NamedTuple):
    paths: list[bytes]
    line: bytes
    outputs: list[bytes]
    """The files of its streams."""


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
            self._lanes.add(record, partial(_remove_probe, record))

    def connect(self, runner: Runner, shared_files: bool | None) -> None:
        self.disconnect(runner)
        self._links[runner] = _Link(runner, shared_files)

    def disconnect(self, runner: Runner) -> None:
        if link := self._links.pop(runner, None):
            self._results.forget_link(link)
            for record in link.probes.values():
                self._lanes.add(record, partial(_remove_probe, record))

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

    def start_work(self) -> None:
        """After the commit."""
        self._results.place_arrived()
        self._lanes.start()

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
            if isinstance(probe, OSError):  # the listing of its inputs will say what is wrong
                self._on_probed(link, Probed(directory, is_shared=False))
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
        return _TaskInputs(paths, line, stream_paths(self._table.open[seat.job].record, seat, task))

    def _send_inputs(self, link: _Link, seat: SeatRecord, listing: _Listing | OSError) -> None:
        if isinstance(listing, OSError):
            listing = _Listing(Inputs(seat.id, problem=f"cannot read its inputs: {listing.strerror}"))
        inputs = listing.inputs
        link.sources = {each: link.sources[each] for each in link.sources.keys() & link.runner.seats}
        link.sources[seat.id] = listing.sources
        link.outbox.append(replace(inputs, entries=None) if inputs.entries == link.last_entries else inputs)
        link.last_entries = link.last_entries if inputs.entries is None else inputs.entries
        if inputs.problem.startswith(NO_DIRECTORY) and (active := self._table.open.get(seat.job)):
            link.shares.pop(active.record.spec.directory, None)  # it may yet be made
        if not inputs.problem:
            self._pool.remote_jobs.note_copying(seat.job, list(map(shown, listing.unsent)))

    def _serve(self, link: _Link, fetch: Fetch) -> None:
        """A pilot gets only what has been listed for one of its seats."""

        def send(data: bytes | OSError) -> None:
            link.outbox.append(Piece(fetch, b"" if isinstance(data, OSError) else data))

        path = link.sources.get(fetch.seat, {}).get(fetch.source) if isinstance(fetch.source, bytes) else None
        size, offset = min(max(fetch.size, 0), PIECE), max(fetch.offset, 0)
        self._lanes.add(link, partial(read_at, path or b"", offset, size), send)


def _listing(seat: int, spec: Spec, tasks: list[_TaskInputs], digests: Digests) -> _Listing:
    """If the inputs of a batch cannot be sent, those of its first task are tried alone."""
    if not os.path.isdir(spec.directory):
        advice = "If only the site's nodes have it, set `shared_files = true` for the site"
        return _Listing(
            Inputs(seat, problem=f"{NO_DIRECTORY} {shown(spec.directory)}: it is not here. {advice}")
        )
    try:
        for path in dict.fromkeys(path for task in tasks for path in task.outputs):
            check_writable(path)
        tree = InputTree(spec.directory)
        for path in dict.fromkeys(path for task in tasks for path in task.paths):
            tree.add(path)
        command = named_paths.in_command(spec.command[spec.runs_copy :])
        lines = named_paths.in_lines(b"\n".join([spec.script, *(task.line for task in tasks)]))
        unsent = tree.add_named([*command, *lines])
        entries, sources = tree.read(digests)
    except InputError as error:
        if len(tasks) == 1:
            return _Listing(Inputs(seat, problem=str(error)))
        first = _listing(seat, spec, tasks[:1], digests)
        return first._replace(inputs=replace(first.inputs, runs=1))
    inputs = Inputs(seat, tree.directory, entries, tree.absolute, tree.appended, tree.implied)
    return _Listing(inputs, sources, unsent)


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
