"""`Agent`: joins the runner's core to the server, and decides when to take no more tasks, end them, and exit.

The core's reports pass through `ExitCause`, and its tasks' output through `OutputForwarder`. Seats whose
directory is not shared pass through `TaskFiles`.
"""

import errno
import math
import os
import signal
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.common.event_loop import EventLoop, ignore_signal
from slotwise.model.resources import GPUS
from slotwise.pilots.agent.environment import Grant, TaskEnvironment
from slotwise.pilots.agent.input_cache import site_cache
from slotwise.pilots.agent.link import Uplink
from slotwise.pilots.agent.task_files import TaskFiles
from slotwise.pilots.agent_args import AgentArgs, TransportConfig, clock, margin, say
from slotwise.queue.home import Stream
from slotwise.queue.messages import (
    Ended,
    Join,
    Orders,
    Printed,
    Redirected,
    Report,
    Reports,
    Returned,
    Start,
    Task,
    TransferToServer,
)
from slotwise.queue.runner.output import OutputWriter
from slotwise.queue.runner.short_tasks import AfterTask
from slotwise.queue.runner.spawning import NO_DIRECTORY
from slotwise.queue.runner.tasks import RunnerProtocol, TaskRunner

_TICK: Final = 1.0
"""The loop's timers stand still while the machine is suspended, so the clock is read this often."""
_TIME_TO_REPORT, _TIME_TO_PART, _TIME_TO_KILL = 10.0, 2.0, 5.0
_RESULTS_LOST: Final = "its pilot ended before its results were home"
_MEANT_FOR_TASKS: Final = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Agent:
    """A pilot's main process. It exits with 0 unless it never reached the server or lost its lease."""

    def __init__(self, args: AgentArgs, tag: str, config: TransportConfig, grant: Grant) -> None:
        self._args, self._tag, self._grant = args, tag, grant
        self._environment = TaskEnvironment(os.environb, Path(config.scratch), grant.gpus)
        self._loop, self._protocol = EventLoop(), RunnerProtocol(config.runner, config.pid)
        self._lease, self._exit_cause = Lease(args.lease), ExitCause()
        self._output: OutputForwarder = OutputForwarder(lambda *told: self._runner.add_report(*told))
        self._runner = TaskRunner(config.runner, self._loop, self._output, Path(config.scratch), self._report)
        scratch, cache = os.fsencode(config.scratch), site_cache(args.folder, tag, os.environ)
        self._files = TaskFiles(self._loop, scratch, cache, self._start, self._send, self._transfer)
        self._uplink = Uplink(self._loop, self._runner.helpers, config, self._join, self._on_orders)
        notice = min(args.warning_time, (self._grant.end - clock()) / 2)
        self._warning_due = self._grant.end - notice if args.warning_signal else math.inf
        self._is_leaving = self._is_ending = self._is_cut_off = False
        self._exit_due, self._code = math.inf, 0

    def run(self) -> int:
        for number in _MEANT_FOR_TASKS:
            ignore_signal(number)
        self._loop.on_signal(signal.SIGTERM, self._terminate)
        self._loop.on_signal(signal.SIGINT, self._terminate)
        self._loop.on_signal(signal.SIGCONT, lambda: self._exit_cause.note_continued(time.time()))
        self._tick()
        self._check_done(clock())
        while clock() < self._exit_due:
            self._loop.turn()
            self._check_done(clock())
        self._uplink.close()
        return self._code

    def _tick(self) -> None:
        now = clock()
        self._check_lease(now)
        self._check_link(now)
        if now >= self._warning_due:
            self._warn()
        if now >= self._grant.end:
            self._end("its time is up")
        if self._uplink.is_open and now >= self._lease.next_beat:
            self._send([])
        self._uplink.note_lease(self._lease.end)
        dues = (self._lease.end, self._lease.next_beat, self._warning_due, self._grant.end, self._exit_due)
        self._loop.call_in(min([_TICK, *(due - now for due in dues if due > now)]), self._tick)

    def _check_done(self, now: float) -> None:
        """An agent that has told the server everything waits a moment for its last words."""
        if (
            self._is_leaving
            and not self._protocol.has_seats
            and (self._is_cut_off or self._protocol.is_all_heard)
        ):
            is_heard = self._uplink.is_open and not self._is_cut_off
            self._exit_due = min(self._exit_due, now + (_TIME_TO_PART if is_heard else 0))

    def _check_lease(self, now: float) -> None:
        if self._lease.is_over(now):
            self._cut_off(f"its lease of {self._args.lease:g} s ended: {self._uplink.trouble}", code=1)

    def _check_link(self, now: float) -> None:
        uplink, is_idle = self._uplink, self._protocol.is_all_heard and not self._protocol.has_seats
        has_timed_out = not uplink.is_answered and now - (uplink.last_contact or now) >= self._args.patience
        if uplink.is_hopeless or (is_idle and has_timed_out):
            self._cut_off(uplink.trouble, code=int(uplink.is_hopeless or not uplink.was_answered))

    def _join(self) -> Join:
        now, hello, grant = clock(), self._protocol.hello(), self._grant
        hello = replace(hello, unheard=self._stamped(hello.unheard))
        self._files.on_new_link()
        self._uplink.note_lease(self._lease.end)
        return Join(
            hello,
            self._tag,
            grant.host,
            grant.resources,
            {GPUS: grant.gpus.ids} if grant.gpus.ids else {},
            max(grant.end - now, 0),
            self._args.lease,
            self._args.shared_files,
        )

    def _on_orders(self, message: Orders) -> None:
        now = clock()
        self._lease.renew(message.clock, now)
        self._check_lease(now)
        for order in self._protocol.receive(message):
            if not isinstance(order, Start):
                self._files.on_order(order)
                self._runner.execute([order])
            elif self._is_leaving or message.retire:
                self._report([Returned(order.seat, [task.id for task in order.tasks])])
            elif order.copies_files:
                self._files.add(replace(order, program=self._environment.fit(order.program, is_shared=False)))
            else:
                self._runner.open(replace(order, program=self._environment.fit(order.program)))
        for transfer in message.transfers:
            self._files.on_transfer(transfer)
        has_new_room = self._output.note_heard(message.heard)
        if has_new_room:
            self._runner.retry_output()
        if message.retire:
            self._cut_off("the server has let it go", code=0)

    def _start(self, order: Start, after_task: AfterTask) -> None:
        self._runner.open(order, after_task)

    def _report(self, reports: list[Report]) -> None:
        self._uplink.note_tasks(reports)
        self._exit_cause.admit(reports)
        self._release()

    def _release(self) -> None:
        now = time.time()
        if reports := self._exit_cause.release(now):
            self._files.pass_on(reports)
        if (wait := self._exit_cause.wait(now)) is not None:
            self._loop.call_in(wait, self._release)

    def _transfer(self, transfers: list[TransferToServer]) -> None:
        for transfer in transfers:  # singly, so that no message is large
            self._uplink.send(replace(self._protocol.record([]), transfers=[transfer]))

    def _send(self, reports: list[Report]) -> None:
        message = self._protocol.record(reports)
        self._output.note_sent(message)
        if self._uplink.is_open:
            self._uplink.send(self._stamped(message))

    def _stamped(self, message: Reports) -> Reports:
        return Reports(
            message.first,
            message.reports,
            self._lease.stamp(clock()),
            self._is_leaving,
            self._lease.round_trip,
        )

    def _leave(self) -> None:
        self._is_leaving, self._warning_due = True, math.inf
        self._send([])
        self._files.return_waiting()

    def _warn(self) -> None:
        self._leave()
        number = signal.Signals[self._args.warning_signal]
        self._exit_cause.note_warning(number, self._runner.signal_all(number))

    def _terminate(self) -> None:
        self._exit_cause.note_termination(time.time())
        self._end("the site has ended it")
        self._release()

    def _end(self, why: str) -> None:
        if self._is_ending:
            return
        self._is_ending = True
        say(f"slotwise: the pilot leaves: {why}")
        if not self._uplink.was_answered and clock() >= self._grant.end:
            self._cut_off(self._uplink.trouble, code=1)
        self._leave()
        grace = margin(self._args.seconds) / 2
        self._runner.stop_all(grace, "preempted", PILOT_ENDED)
        self._exit_due = min(self._exit_due, clock() + grace + _TIME_TO_REPORT)
        self._loop.call_in(grace + _TIME_TO_REPORT / 2, lambda: self._files.give_up(_RESULTS_LOST))

    def _cut_off(self, why: str, code: int) -> None:
        """Nobody will hear of the tasks, and they may be given to another pilot."""
        if self._is_cut_off:
            return
        self._runner.stop_all(0)
        self._files.give_up(_RESULTS_LOST)
        say(f"slotwise: the pilot exits: {why}")
        self._is_cut_off = self._is_ending = self._is_leaving = True
        self._warning_due, self._exit_due, self._code = math.inf, clock() + _TIME_TO_KILL, code


_BEATS: Final = 6
_LONGEST_BEAT: Final = 20.0
_ROUND_TRIPS_KEPT: Final = 32


class Lease:
    """For how long a pilot may keep its tasks.

    The server counts the lease from when it last heard the pilot's clock, and the pilot from when it read
    that clock. So the pilot's ends first, however long messages take and whatever each machine's clock says.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._stamped = -math.inf
        self.end = math.inf
        self._round_trips = deque[float](maxlen=_ROUND_TRIPS_KEPT)

    def stamp(self, now: float) -> float:
        """The clock to send. The first starts the lease."""
        self._stamped, self.end = now, min(self.end, now + self._seconds)
        return now

    @property
    def next_beat(self) -> float:
        return self._stamped + min(self._seconds / _BEATS, _LONGEST_BEAT)

    @property
    def round_trip(self) -> float:
        """The shortest of late, since the others include waiting."""
        return min(self._round_trips, default=0)

    def renew(self, echo: float | None, now: float) -> None:
        """A lease that has ended stays so, since its tasks may be running elsewhere."""
        if echo is not None and echo <= self._stamped and not self.is_over(now):
            self.end = max(self.end, echo + self._seconds)
            self._round_trips.append(now - echo)

    def is_over(self, now: float) -> bool:
        return now >= self.end


PILOT_ENDED: Final = "its pilot ended"
_WARNED: Final = "it was warned of its pilot's end"
_ADVICE: Final = "If the site does not share it, take `shared_files = true` out of the site's table"
_SIGNALLED: Final = {code for each in (signal.SIGTERM, signal.SIGKILL) for code in (-each, 128 + each)}
_AFTER_SIGNAL, _AFTER_FAILURE = 2.0, 0.25
_SHARE_OF_SUCCESS, _SHORT_SUCCESS = 0.02, 0.05
"""A task may trap TERM and exit with 0. Holding back for that costs a fiftieth of its time at most."""


class ExitCause:
    """Tells a task's own end from one that its pilot's end caused. It has no I/O, and times are the wall's.

    A site signals a job's processes in no set order, so a task may die before its pilot knows why. An end is
    therefore held back for a moment: longer the more it looks like that, and not at all for a short success.
    Reports stay in order, so those behind it wait too.
    """

    def __init__(self) -> None:
        self._held: deque[tuple[float, Report]] = deque()
        self._terminated = math.inf
        self._suspect_until = -math.inf
        self._warned: set[tuple[int, int]] = set()
        self._warning = 0

    def note_termination(self, now: float) -> None:
        self._terminated = min(self._terminated, now)

    def note_continued(self, now: float) -> None:
        """Slurm sends CONT to all of a job's processes just before TERM."""
        self._suspect_until = now + _AFTER_SIGNAL

    def note_warning(self, number: int, tasks: list[tuple[int, int]]) -> None:
        self._warning, self._warned = number, set(tasks)

    def admit(self, reports: list[Report]) -> None:
        self._held += [(self._held_until(report), report) for report in reports]

    def release(self, now: float) -> list[Report]:
        reports = []
        while self._held and self.wait(now) == 0:
            until, report = self._held.popleft()
            reports.append(self._with_cause(report, until) if isinstance(report, Ended) else report)
        return reports

    def wait(self, now: float) -> float | None:
        """Seconds until there is more to release. None if nothing is held."""
        if not self._held:
            return None
        left = self._held[0][0] - now
        is_clock_set_back = left > 2 * _AFTER_SIGNAL
        return 0 if is_clock_set_back or self._terminated < math.inf else max(left, 0)

    def _held_until(self, report: Report) -> float:
        if not isinstance(report, Ended) or report.outcome not in ("done", "failed"):
            return -math.inf
        seconds = report.end - report.start
        if report.code in _SIGNALLED or report.end < self._suspect_until:
            return report.end + _AFTER_SIGNAL
        if report.code:
            return report.end + _AFTER_FAILURE if seconds else -math.inf  # with none, it never started
        return report.end + (seconds > _SHORT_SUCCESS) * min(seconds * _SHARE_OF_SUCCESS, _AFTER_FAILURE)

    def _with_cause(self, ended: Ended, held_until: float) -> Ended:
        if held_until >= self._terminated:
            return replace(ended, outcome="preempted", note=PILOT_ENDED)
        if self._warned and (ended.seat, ended.task) in self._warned and self._ended_on_warning(ended):
            return replace(ended, outcome="preempted", note=_WARNED)
        if ended.note.startswith(NO_DIRECTORY):
            return replace(ended, note=f"{ended.note}. {_ADVICE}")
        return ended

    def _ended_on_warning(self, ended: Ended) -> bool:
        return ended.outcome == "failed" or (ended.outcome == "done" and self._warning == signal.SIGTERM)


WINDOW: Final = 4 << 20
_OVERHEAD: Final = 128
"""Bytes that a report takes beside its data."""
_WORTH_A_MESSAGE: Final = 256 << 10


class OutputForwarder:
    """Sends tasks' output to the server as reports. A task waits while too much is unacknowledged."""

    def __init__(self, tell: Callable[[Report, bool], None]) -> None:
        """`tell` is also told whether to send at once."""
        self._tell = tell
        self._unheard = self._unsent = 0
        self._sent: deque[tuple[int, int]] = deque()
        """The number and weight of each report that awaits its acknowledgement."""

    def open(self, seat: int, job: int, task: Task, stream: Stream) -> OutputWriter:
        return _StreamWriter(self.take, seat, task.id, stream)

    def write_whole(self, job: int, task: Task, stream: Stream, data: bytes) -> bool:
        return False

    def link(self, seat: int, job: int, task: Task, stream: Stream, path: bytes) -> None:
        self._tell(Redirected(seat, task.id, stream, path), False)

    def take(self, report: Printed) -> None:
        if self._unheard >= WINDOW:
            raise BlockingIOError(errno.EAGAIN, "the server had not yet taken what came before")
        self._unheard += _weight(report)
        self._unsent += _weight(report)
        self._tell(report, self._unsent >= _WORTH_A_MESSAGE)

    def note_sent(self, message: Reports) -> None:
        for number, report in enumerate(message.reports, message.first):
            if isinstance(report, Printed):
                self._sent.append((number, _weight(report)))
                self._unsent -= _weight(report)

    def note_heard(self, heard: int) -> bool:
        """Whether that made room where there was none."""
        before = self._unheard
        while self._sent and self._sent[0][0] <= heard:
            self._unheard -= self._sent.popleft()[1]
        return before >= WINDOW > self._unheard


class _StreamWriter:
    def __init__(self, take: Callable[[Printed], None], seat: int, task: int, stream: Stream) -> None:
        self._take, self._seat, self._task, self._offset = take, seat, task, 0
        self._stream: Stream = stream

    def write(self, data: memoryview, /) -> int:
        self._take(Printed(self._seat, self._task, self._stream, self._offset, bytes(data)))
        self._offset += len(data)
        return len(data)

    def close(self) -> None:
        pass


def _weight(report: Printed) -> int:
    return len(report.data) + _OVERHEAD
