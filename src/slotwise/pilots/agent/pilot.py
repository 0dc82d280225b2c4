"""Joins the runner's core to the server, and decides when the pilot stops taking tasks, ends them, and exits.

It exits with 0 unless it never reached the server or lost its lease.
"""

import math
import os
import signal
import time
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.model.resources import GPUS
from slotwise.pilots.agent.brief import Brief, margin, say
from slotwise.pilots.agent.grant import Grant
from slotwise.pilots.agent.homeward import Homeward
from slotwise.pilots.agent.inquest import PILOT_ENDED, Inquest
from slotwise.pilots.agent.lease import Lease, clock
from slotwise.pilots.agent.line import Errand
from slotwise.pilots.agent.surroundings import Surroundings
from slotwise.pilots.agent.task_files import TaskFiles
from slotwise.pilots.agent.uplink import Uplink
from slotwise.queue.messages import Ended, Join, Orders, Report, Reports, Returned, Start
from slotwise.queue.runner.core import Core
from slotwise.queue.runner.link import Link
from slotwise.queue.runner.loop import Loop, shrug_off
from slotwise.queue.supply import FILES_KEPT

_TICK: Final = 1.0
"""The loop's timers stand still while the machine is suspended, so the clock is read this often."""
_DELIVERY, _FAREWELL, _KILLING = 10.0, 2.0, 5.0
_MEANT_FOR_TASKS: Final = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Pilot:
    def __init__(self, brief: Brief, tag: str, errand: Errand, grant: Grant) -> None:
        self._brief, self._tag, self._grant = brief, tag, grant
        self._files = TaskFiles(Path(errand.files)) if errand.files else None
        self._jobs: dict[int, int] = {}
        """By seat, where tasks run in the pilot's own folders."""
        self._surroundings = Surroundings(os.environb, Path(errand.scratch), self._files, grant.gpus)
        self._loop, self._link = Loop(), Link(errand.runner, errand.pid)
        self._lease, self._inquest = Lease(brief.lease), Inquest()
        self._sink: Homeward = Homeward(lambda report, is_urgent: self._core.tell(report, is_urgent))
        self._core = Core(errand.runner, self._loop, self._sink, self._report)
        self._uplink = Uplink(self._loop, self._core.helpers, errand, self._join, self._obey)
        notice = min(brief.warning_time, (self._grant.end - clock()) / 2)
        self._warning_due = self._grant.end - notice if brief.warning_signal else math.inf
        self._is_leaving = self._is_ending = self._is_cut_off = False
        self._exit_due, self._code = math.inf, 0

    def run(self) -> int:
        for number in _MEANT_FOR_TASKS:
            shrug_off(number)
        self._loop.on_signal(signal.SIGTERM, self._terminate)
        self._loop.on_signal(signal.SIGINT, self._terminate)
        self._loop.on_signal(signal.SIGCONT, lambda: self._inquest.note_omen(time.time()))
        self._tick()
        while not self._is_over(clock()):
            self._loop.turn()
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

    def _is_over(self, now: float) -> bool:
        if self._is_leaving and not self._link.has_seats:
            if self._is_cut_off or (self._link.is_all_heard and not self._uplink.is_open):
                return True
            if self._link.is_all_heard:
                self._exit_due = min(self._exit_due, now + _FAREWELL)
        return now >= self._exit_due

    def _check_lease(self, now: float) -> None:
        if self._lease.is_over(now):
            self._cut_off(f"its lease of {self._brief.lease:g} s ended: {self._uplink.trouble}", 1)

    def _check_link(self, now: float) -> None:
        uplink, is_idle = self._uplink, self._link.is_all_heard and not self._link.has_seats
        is_forlorn = not uplink.is_answered and now - (uplink.last_contact or now) >= self._brief.patience
        if uplink.is_hopeless or (is_idle and is_forlorn):
            self._cut_off(uplink.trouble, int(uplink.is_hopeless or not uplink.was_answered))

    def _join(self) -> Join:
        now, hello, grant = clock(), self._link.hello(), self._grant
        hello = replace(hello, unheard=self._stamped(hello.unheard))
        self._uplink.note_lease(self._lease.end)
        return Join(
            hello,
            self._tag,
            grant.host,
            grant.resources,
            {GPUS: grant.gpus.ids} if grant.gpus.ids else {},
            max(grant.end - now, 0),
            self._brief.lease,
            self._brief.shared_files,
        )

    def _obey(self, message: Orders) -> None:
        now = clock()
        self._lease.renew(message.clock, now)
        self._check_lease(now)
        for order in self._link.receive(message):
            if not isinstance(order, Start):
                self._core.obey([order])
            elif self._is_leaving or message.retire:
                self._report([Returned(order.seat, [task.id for task in order.tasks])])
            else:
                if self._files:
                    self._jobs[order.seat] = order.program.job
                self._core.obey([replace(order, program=self._surroundings.fit(order.program))])
        if not self._link.has_seats:
            self._jobs.clear()
        if self._sink.note_heard(message.heard):
            self._core.offer_output()
        if message.retire:
            self._cut_off("the server has let it go", 0)

    def _report(self, reports: list[Report]) -> None:
        self._uplink.entrust(reports)
        self._inquest.admit(reports)
        self._release()

    def _release(self) -> None:
        now = time.time()
        if reports := self._inquest.release(now):
            self._send([self._with_files(self._files, each) for each in reports] if self._files else reports)
        if (wait := self._inquest.wait(now)) is not None:
            self._loop.call_in(wait, self._release)

    def _with_files(self, files: TaskFiles, report: Report) -> Report:
        job = self._jobs.get(report.seat, 0)
        if isinstance(report, Ended) and not report.note and files.holds_files(job):
            return replace(report, note=f"{FILES_KEPT}{self._grant.host}:{files.folder_for(job)}")
        return report

    def _send(self, reports: list[Report]) -> None:
        message = self._link.record(reports)
        self._sink.note_sent(message)
        if self._uplink.is_open:
            self._uplink.send(self._stamped(message))

    def _stamped(self, message: Reports) -> Reports:
        return Reports(message.first, message.reports, self._lease.stamp(clock()), self._is_leaving)

    def _leave(self) -> None:
        self._is_leaving, self._warning_due = True, math.inf
        self._send([])

    def _warn(self) -> None:
        self._leave()
        number = signal.Signals[self._brief.warning_signal]
        self._inquest.note_warning(number, self._core.forewarn(number))

    def _terminate(self) -> None:
        self._inquest.note_termination(time.time())
        self._end("the site has ended it")
        self._release()

    def _end(self, why: str) -> None:
        if self._is_ending:
            return
        self._is_ending = True
        say(f"slotwise: the pilot leaves: {why}")
        if not self._uplink.was_answered and clock() >= self._grant.end:
            self._cut_off(self._uplink.trouble, 1)
        self._leave()
        grace = margin(self._brief.seconds) / 2
        self._core.abandon(grace, "preempted", PILOT_ENDED)
        self._exit_due = min(self._exit_due, clock() + grace + _DELIVERY)

    def _cut_off(self, why: str, code: int) -> None:
        """Nobody will hear of the tasks, and they may be given to another pilot."""
        if self._is_cut_off:
            return
        self._core.abandon(0)
        say(f"slotwise: the pilot exits: {why}")
        self._is_cut_off = self._is_ending = self._is_leaving = True
        self._warning_due, self._exit_due, self._code = math.inf, clock() + _KILLING, code
