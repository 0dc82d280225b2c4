"""A pilot's end of copying files. It stands between the server's messages and the runner's core.

A seat starts when its inputs are in its folder, and a task's end is reported when its results are home. The
agent has one thread, so long work is done in `Steps`, between which the loop turns.
"""

import os
import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Final

from msgspec.structs import replace

from slotwise.common.event_loop import EventLoop
from slotwise.pilots.agent.input_cache import InputCache, StaleInput, Steps
from slotwise.pilots.agent.task_folder import Outbox, TaskFolder, remove_tree
from slotwise.queue.messages import (
    FAULTS,
    AskInputs,
    Ended,
    Entry,
    Fetch,
    Files,
    Inputs,
    Order,
    Outcome,
    Piece,
    Probe,
    Probed,
    Report,
    Results,
    Returned,
    SetLimit,
    Settled,
    Start,
    Stop,
    TransferToPilot,
    TransferToServer,
)
from slotwise.queue.runner.files import OWN_STREAMS, STDOUT
from slotwise.queue.runner.short_tasks import AfterTask
from slotwise.queue.transfers import PIECE, Contents, with_problem

_SLICE: Final = 0.01
"""Seconds for which one piece of work keeps the loop."""
_LARGEST_INLINE: Final = 32 << 10
_MOST_OFFERED: Final = 64
_MANY_FILES: Final = 100
_MOST_TRIES: Final = 4
_PATH: Final = rb"""(?<![^\s'"=<>(;|&,])(%s)(?:(/[^\s'"<>);|&,]*)|(?![^\s'"<>);|&,]))"""
"""A word of a command that starts with one of some paths."""
_NO_INPUT: Final = 1
"""As a shell exits when it cannot redirect."""


class _Work:
    """Takes its steps as the loop allows. The first is taken by `resume`."""

    def __init__(self, loop: EventLoop, steps: Steps) -> None:
        self._loop, self._steps = loop, steps

    def resume(self) -> None:
        until = time.monotonic() + _SLICE
        for pause in self._steps:
            if pause or time.monotonic() > until:
                self._loop.call_in(pause, self.resume)
                return

    def cancel(self) -> None:
        self._loop.cancel(self.resume)
        self._steps.close()


class _Seat:
    def __init__(self, order: Start) -> None:
        self.order = order
        self.unended = len(order.tasks)
        self.has_started = False
        self.tries = 0
        self.folder: TaskFolder | None = None
        self.filling: _Work | None = None


class _Offer:
    """A task's results, from its end until the server has settled them."""

    def __init__(self, ended: Ended, outbox: Outbox) -> None:
        self.ended, self.outbox = ended, outbox
        self.listing: _Work | None = None
        self.contents: Contents | None = None
        """Once they have been listed."""


class TaskFiles:
    """Copies the inputs and results of the seats whose `Start` says so."""

    def __init__(
        self,
        loop: EventLoop,
        scratch: bytes,
        site_cache: bytes | None,
        start: Callable[[Start, AfterTask], None],
        report: Callable[[list[Report]], None],
        transfer: Callable[[list[TransferToServer]], None],
    ) -> None:
        self._loop, self._start, self._report, self._transfer = loop, start, report, transfer
        self._scratch = os.path.realpath(scratch)
        self._cache = InputCache(site_cache, self._scratch + b"/inputs", self._send)
        self._seats: dict[int, _Seat] = {}
        self._spare: list[TaskFolder] = []
        self._outboxes: dict[tuple[int, int], Outbox | OSError] = {}
        self._offers: dict[tuple[int, int], _Offer] = {}
        """Both are by seat and task: before the runner reports the task's end, and after."""
        self._offered: set[tuple[int, int]] = set()
        self._entries: list[Entry] = []
        self._unsent: list[TransferToServer] = []
        self._numbers = count(1)
        self._given_up = ""
        _Work(loop, self._cache.prune()).resume()

    def add(self, order: Start) -> None:
        self._seats[order.seat] = _Seat(order)

    def on_order(self, order: Order) -> None:
        """The runner's core is given it too."""
        seat = self._seats.get(order.seat)
        if seat and not seat.has_started and isinstance(order, SetLimit):
            seat.order = replace(seat.order, program=replace(seat.order.program, limit=order.limit))
        elif seat and not seat.has_started and isinstance(order, Stop):
            self._give_back(seat)
        if isinstance(order, Stop) and order.why == "cancelled":
            for key in [key for key in self._offers if key[0] == order.seat and key[1] not in order.spared]:
                self._settle(key, "cancelled")

    def on_transfer(self, transfer: TransferToPilot) -> None:
        if isinstance(transfer, Fetch):
            self._transfer([Piece(transfer, self._read(transfer))])
        elif isinstance(transfer, Piece):
            seat = self._seats.get(self._cache.on_piece(transfer) or 0)
            if seat and seat.filling:
                self._loop.call_in(0, seat.filling.resume)
        elif isinstance(transfer, Settled):
            self._settle((transfer.seat, transfer.task))
        elif isinstance(transfer, Inputs):
            self._on_inputs(transfer)
        else:
            self._send([Probed(transfer.directory, is_shared(transfer))])

    def on_new_link(self) -> None:
        self._cache.on_new_link()
        self._unsent.clear()
        self._offered.clear()
        for seat in self._waiting():
            self._stop_filling(seat)
            self._send([AskInputs(seat.order.seat)])
        self._loop.call_in(0, self._flush)

    def pass_on(self, reports: list[Report]) -> None:
        """The runner's reports. The end of a task that has results is kept back."""
        ends = [each for each in reports if isinstance(each, Ended | Returned)] if self._seats else []
        for report in ends:
            self._count(report.seat, 1 if isinstance(report, Ended) else len(report.tasks))
        if self._outboxes:
            reports = [kept for each in reports if (kept := self._unless_offered(each))]
        if reports:
            self._report(reports)

    def return_waiting(self) -> None:
        for seat in self._waiting():
            self._give_back(seat)

    def give_up(self, why: str) -> None:
        """The tasks whose results are not home are to run again."""
        self._given_up = why
        self.return_waiting()
        for key in list(self._offers):
            self._settle(key, "preempted", why)

    # Inputs

    def _waiting(self) -> list[_Seat]:
        return [seat for seat in self._seats.values() if not seat.has_started]

    def _on_inputs(self, inputs: Inputs) -> None:
        self._entries = self._entries if inputs.entries is None else inputs.entries
        if not (seat := self._seats.get(inputs.seat)) or seat.has_started:
            return
        self._stop_filling(seat)
        if inputs.runs is not None:
            self._give_back(seat, kept=inputs.runs)
        if inputs.problem:
            self._fail(seat, inputs.problem)
        elif seat.unended:
            seat.filling = _Work(self._loop, self._fill(seat, inputs, self._entries))
            seat.filling.resume()

    def _fill(self, seat: _Seat, inputs: Inputs, entries: list[Entry]) -> Steps:
        folder = seat.folder = seat.folder or self._take_folder(entries)
        try:
            yield from self._cache.obtain(inputs.seat, folder.lacking(entries))
            yield from folder.fill(entries, self._cache)
        except StaleInput:
            seat.filling, seat.tries = None, seat.tries + 1
            if seat.tries < _MOST_TRIES:
                self._send([AskInputs(inputs.seat)])
            else:
                self._fail(seat, "its inputs kept changing while they were sent")
        except OSError as error:
            seat.filling = None
            self._discard_folder(seat)
            self._fail(seat, f"its inputs cannot be written on the node, in TMPDIR: {error.strerror}")
        else:
            seat.filling, seat.has_started = None, True
            after_task = partial(self._after_task, seat, folder, inputs)
            self._start(moved_to(folder.root, seat.order, inputs), after_task)

    def _take_folder(self, entries: list[Entry]) -> TaskFolder:
        """The spare one that lacks least. One with many files and none of use is slower than a new one."""
        if self._spare:
            folder = min(self._spare, key=lambda each: _size(each.lacking(entries)))
            self._spare.remove(folder)
            if folder.held < _MANY_FILES or _size(folder.lacking(entries)) < _size(entries):
                return folder
            self._remove(folder.root)
        return TaskFolder(self._new_path(b"task"))

    def _new_path(self, kind: bytes) -> bytes:
        return b"%s/%s-%d" % (self._scratch, kind, next(self._numbers))

    def _stop_filling(self, seat: _Seat) -> None:
        if seat.filling:
            seat.filling.cancel()
            seat.filling = None

    def _give_back(self, seat: _Seat, kept: int = 0) -> None:
        self._stop_filling(seat)
        if returned := [task.id for task in seat.order.tasks[kept:]]:
            seat.order = replace(seat.order, tasks=seat.order.tasks[:kept])
            self.pass_on([Returned(seat.order.seat, returned)])

    def _fail(self, seat: _Seat, why: str) -> None:
        self._give_back(seat, kept=1)
        now, task = time.time(), seat.order.tasks[0].id
        self.pass_on([Ended(seat.order.seat, task, now, now, "failed", _NO_INPUT, False, why)])

    def _count(self, number: int, tasks: int) -> None:
        if seat := self._seats.get(number):
            seat.unended -= tasks
            if not seat.unended:
                del self._seats[number]
                self._spare += [seat.folder] if seat.folder else []

    def _discard_folder(self, seat: _Seat) -> None:
        if seat.folder:
            self._remove(seat.folder.root)
        seat.folder = None

    def _remove(self, path: bytes) -> None:
        self._loop.call_in(0, _Work(self._loop, remove_tree(path)).resume)

    # Results

    def _after_task(self, seat: _Seat, folder: TaskFolder, inputs: Inputs, task: int) -> bool:
        if folder.is_untouched():
            return True
        key, path = (seat.order.seat, task), self._new_path(b"results")
        try:
            changed = folder.move_changes(path)
        except OSError as error:
            self._outboxes[key] = error
            self._discard_folder(seat)
            self._remove(path)
            return False
        if os.path.exists(path):  # noqa: PTH110 - bytes
            self._outboxes[key] = Outbox(path, folder.root, inputs, changed)
        return folder.is_complete

    def _unless_offered(self, report: Report) -> Report | None:
        if not isinstance(report, Ended) or not (
            outbox := self._outboxes.pop((report.seat, report.task), None)
        ):
            return report
        is_wanted = report.outcome == "done" or report.outcome in FAULTS
        if isinstance(outbox, OSError):
            return _unsent(report, outbox) if is_wanted else report
        if self._given_up or not is_wanted:
            self._remove(outbox.path)
            return replace(report, outcome="preempted", note=self._given_up) if is_wanted else report
        offer = self._offers[report.seat, report.task] = _Offer(report, outbox)
        offer.listing = _Work(self._loop, self._list(offer))
        self._loop.call_in(0, offer.listing.resume)  # after the reports that came before it
        return None

    def _list(self, offer: _Offer) -> Steps:
        outbox, ended = offer.outbox, offer.ended
        try:
            yield from outbox.list_results()
        except OSError as error:
            offer.ended = _unsent(ended, error)
            outbox.entries.clear()
        else:
            ended = with_problem(ended, outbox.problem) if outbox.problem else ended
            offer.ended = replace(ended, note=ended.note or (outbox.note if ended.outcome == "done" else ""))
        offer.listing, offer.contents = None, Contents(outbox.results, outbox.entries)
        if not outbox.entries:
            self._settle((ended.seat, ended.task))
        self._loop.call_in(0, self._flush)

    def _read(self, fetch: Fetch) -> bytes:
        offer = self._offers.get((fetch.seat, fetch.source)) if isinstance(fetch.source, int) else None
        with suppress(OSError):
            if offer and offer.contents:
                return offer.contents.read(fetch.offset, min(fetch.size, PIECE))
        return b""

    def _settle(self, key: tuple[int, int], outcome: Outcome | None = None, note: str = "") -> None:
        """The server takes no notice of the end of a task whose results it has taken."""
        if offer := self._offers.pop(key, None):
            self._offered.discard(key)
            if offer.listing:
                offer.listing.cancel()
            self._remove(offer.outbox.path)
            self._report([replace(offer.ended, outcome=outcome, note=note) if outcome else offer.ended])
            self._loop.call_in(0, self._flush)

    def _send(self, transfers: Sequence[TransferToServer]) -> None:
        if transfers:
            self._unsent += transfers
            self._loop.call_in(0, self._flush)

    def _flush(self) -> None:
        due = (
            (key, each) for key, each in self._offers.items() if each.contents and key not in self._offered
        )
        for key, offer in list(islice(due, _MOST_OFFERED - len(self._offered))):
            size = offer.contents.size if offer.contents else 0
            data = self._read(Fetch(*key, 0, size, 0)) if size <= _LARGEST_INLINE else b""
            outbox = offer.outbox
            self._unsent.append(Results(offer.ended, outbox.entries, outbox.given, data, outbox.appended))
            self._offered.add(key)
        transfers, self._unsent = self._unsent, []
        if transfers:
            self._transfer(transfers)


def is_shared(probe: Probe) -> bool:
    with suppress(OSError):  # opening it makes NFS look at it afresh
        os.close(os.open(probe.directory, os.O_RDONLY | os.O_DIRECTORY))
    try:
        found = os.stat(probe.directory + b"/" + probe.name)  # noqa: PTH116 - bytes
    except OSError:
        return False
    return probe.identity in (None, (found.st_ino, found.st_ctime_ns))


class _Paths:
    """Turns the absolute paths in a command that lead to inputs or the job's directory into the copies'."""

    def __init__(self, root: bytes, directory: bytes, inputs: Inputs) -> None:
        own = {each.rstrip(b"/"): inputs.directory for each in (directory, inputs.directory) if each != b"/"}
        self._root, self._inputs, self._places = root, inputs.absolute, own | inputs.absolute
        names = b"|".join(map(re.escape, sorted(self._places, key=len, reverse=True)))
        self._named = re.compile(_PATH % (names or b"(?!)"))

    def moved(self, text: bytes) -> bytes:
        return self._named.sub(self._move, text) if b"/" in text else text

    def _move(self, found: re.Match[bytes]) -> bytes:
        """What the node has in its own folder of that name, such as software in a home folder, is meant."""
        start, rest = found[1], found[2] or b""
        copy = self._root + self._places[start] + rest
        is_nodes = start not in self._inputs and os.access(found[0], os.F_OK) and not os.access(copy, os.F_OK)
        return found[0] if is_nodes else copy


def moved_to(root: bytes, order: Start, inputs: Inputs) -> Start:
    """The order for a task's folder, whose streams go to the server."""
    program, directory = order.program, root + inputs.directory.rstrip(b"/")
    moved = _Paths(root, program.directory, inputs).moved
    stated, variables = program.files, {b"SLOTWISE_ROOT": root}
    if b"SLURM_SUBMIT_DIR" in program.environment:
        variables[b"SLURM_SUBMIT_DIR"] = directory
    is_merged = stated.error in (STDOUT, stated.output or STDOUT) or (
        not stated.error and stated.output not in OWN_STREAMS
    )
    program = replace(
        program,
        command=list(map(moved, program.command)),
        directory=directory,
        environment=program.environment | variables,
        files=Files(error=STDOUT * is_merged, input=moved(stated.input)),
    )
    tasks = [replace(task, line=moved(task.line)) if b"/" in task.line else task for task in order.tasks]
    return replace(order, program=program, tasks=tasks)


def _size(entries: list[Entry]) -> int:
    return sum(each.size for each in entries)


def _unsent(ended: Ended, error: OSError) -> Ended:
    return with_problem(ended, f"its results were not sent: {error.strerror}")
