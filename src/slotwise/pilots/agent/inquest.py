"""Tells a task's own end from one that its pilot's end caused. It has no I/O, and times are the wall's.

A site signals a job's processes in no set order, so a task may die before its pilot knows why. An end is
therefore held back for a moment: longer the more it looks like that, and not at all for a short success.
Reports stay in order, so those behind it wait too.
"""

import math
import signal
from collections import deque
from typing import Final

from msgspec.structs import replace

from slotwise.queue.messages import Ended, Report
from slotwise.queue.runner.spawning import NO_DIRECTORY

PILOT_ENDED: Final = "its pilot ended"
_WARNED: Final = "it was warned of its pilot's end"
_ADVICE: Final = "If the site does not share it, set `shared_files = false` for the site"
_SIGNALLED: Final = {code for each in (signal.SIGTERM, signal.SIGKILL) for code in (-each, 128 + each)}
_AFTER_SIGNAL, _AFTER_FAILURE = 2.0, 0.25
_SHARE_OF_SUCCESS, _SHORT_SUCCESS = 0.02, 0.05
"""A task may trap TERM and exit with 0. Doubting that costs a fiftieth of its time at most."""


class Inquest:
    def __init__(self) -> None:
        self._held: deque[tuple[float, Report]] = deque()
        self._terminated = math.inf
        self._wary_until = -math.inf
        self._warned: set[tuple[int, int]] = set()
        self._warning = 0

    def note_termination(self, now: float) -> None:
        self._terminated = min(self._terminated, now)

    def note_omen(self, now: float) -> None:
        """Slurm sends CONT to all of a job's processes just before TERM."""
        self._wary_until = now + _AFTER_SIGNAL

    def note_warning(self, number: int, tasks: list[tuple[int, int]]) -> None:
        self._warning, self._warned = number, set(tasks)

    def admit(self, reports: list[Report]) -> None:
        self._held += [(self._doubted_until(report), report) for report in reports]

    def release(self, now: float) -> list[Report]:
        reports = []
        while self._held and self.wait(now) == 0:
            until, report = self._held.popleft()
            reports.append(self._judge(report, until) if isinstance(report, Ended) else report)
        return reports

    def wait(self, now: float) -> float | None:
        """Seconds until there is more to release. None if nothing is held."""
        if not self._held:
            return None
        left = self._held[0][0] - now
        is_clock_set_back = left > 2 * _AFTER_SIGNAL
        return 0 if is_clock_set_back or self._terminated < math.inf else max(left, 0)

    def _doubted_until(self, report: Report) -> float:
        if not isinstance(report, Ended) or report.outcome not in ("done", "failed"):
            return -math.inf
        seconds = report.end - report.start
        if report.code in _SIGNALLED or report.end < self._wary_until:
            return report.end + _AFTER_SIGNAL
        if report.code:
            return report.end + _AFTER_FAILURE if seconds else -math.inf  # with none, it never started
        return report.end + (seconds > _SHORT_SUCCESS) * min(seconds * _SHARE_OF_SUCCESS, _AFTER_FAILURE)

    def _judge(self, ended: Ended, doubted_until: float) -> Ended:
        if doubted_until >= self._terminated:
            return replace(ended, outcome="preempted", note=PILOT_ENDED)
        if self._warned and (ended.seat, ended.task) in self._warned and self._heeded_warning(ended):
            return replace(ended, outcome="preempted", note=_WARNED)
        if ended.note.startswith(NO_DIRECTORY):
            return replace(ended, note=f"{ended.note}. {_ADVICE}")
        return ended

    def _heeded_warning(self, ended: Ended) -> bool:
        return ended.outcome == "failed" or (ended.outcome == "done" and self._warning == signal.SIGTERM)
