"""Keeps a pilot linked: one session after another, each opened with a `Join`."""

import math
from collections.abc import Callable
from typing import Final

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from slotwise.pilots.agent.brief import say
from slotwise.pilots.agent.lease import clock
from slotwise.pilots.agent.line import Charge, Errand, Line, News
from slotwise.queue.messages import Began, Ended, Join, Orders, Report, Reports
from slotwise.queue.runner.loop import Loop

_ORDERS: Final = msgpack.Decoder(Orders)
_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 10.0
_LONGEST_SILENCE: Final = 120.0
"""A session in which the server has said nothing for so long is given up for a new one."""


class Uplink:
    def __init__(
        self,
        loop: Loop,
        helpers: set[int],
        errand: Errand,
        join: Callable[[], Join],
        obey: Callable[[Orders], None],
    ) -> None:
        self._loop, self._helpers, self._errand, self._join, self._obey = loop, helpers, errand, join, obey
        self.is_open = self.is_answered = self.is_hopeless = False
        self.trouble = "the server did not answer"
        self.last_contact: float | None = None
        """When the server last answered or, if it never has, when dialling began."""
        self._tasks: dict[int, tuple[int, int]] = {}
        self._lease_end = math.inf
        self._line: Line | None = None
        self._dial()

    @property
    def was_answered(self) -> bool:
        return not self._errand.is_first

    def send(self, message: Reports) -> None:
        """With no session it is dropped: the next `Join` makes up for it."""
        if self._line and self.is_open:
            self._line.send(message)

    def entrust(self, reports: list[Report]) -> None:
        """Let the carrier know the tasks, even those that shed the marker from their environment."""
        before = self._tasks.copy()
        for report in reports:
            if isinstance(report, Began):
                self._tasks[report.seat] = report.pid, report.born
            elif isinstance(report, Ended):
                self._tasks.pop(report.seat, None)
        if not self._tasks.items() <= before.items():
            self._charge()

    def note_lease(self, end: float) -> None:
        if end != self._lease_end:
            self._lease_end = end
            self._charge()

    def close(self) -> None:
        if self._line:
            self._line.close()
        self._line, self.is_open, self.is_answered = None, False, False
        self._loop.cancel(self._check_silence)

    def _dial(self) -> None:
        try:
            self._line = Line(self._loop, self._helpers, self._errand, self._note, self._hear, self._redial)
        except OSError as error:
            self.trouble = f"cannot start the process that runs Dask: {error.strerror}"
            self._loop.call_in(_LONGEST_PAUSE, self._dial)
        self._charge()

    def _charge(self) -> None:
        if self._line:
            self._line.entrust(Charge(list(self._tasks.values()), self._lease_end))

    def _redial(self) -> None:
        """The next carrier does most of the pausing, so that the tasks are not left unwatched."""
        if was_answered := self.is_answered:
            say("slotwise: the link to the server is lost")
        pause = 0 if was_answered else min(max(self._errand.pause * 2, _FIRST_PAUSE), _LONGEST_PAUSE)
        self._errand = replace(self._errand, pause=pause)
        self.close()
        self._loop.call_in(min(pause, _FIRST_PAUSE), self._dial)

    def _note(self, news: News) -> None:
        self.last_contact = self.last_contact or clock()
        if news.failure:
            self.trouble, self.is_hopeless = news.failure, news.is_hopeless
        elif news.step == "joined" and self._line:
            self.trouble, self.is_open = "the hub was reached, but the server did not answer", True
            self._line.send(self._join())
            self._loop.call_in(_LONGEST_SILENCE, self._check_silence)

    def _hear(self, message: bytes) -> None:
        try:
            orders = _ORDERS.decode(message)
        except DecodeError as error:
            self.trouble, self.is_hopeless = f"the server cannot be understood: {error}", True
            return
        if not self.is_answered:
            say(f"slotwise: joined the queue at {self._errand.address}")
            self.is_answered, self._errand = True, replace(self._errand, is_first=False)
        self.last_contact = clock()
        self._obey(orders)

    def _check_silence(self) -> None:
        left = (self.last_contact or 0) + _LONGEST_SILENCE - clock()
        if left > 0:
            self._loop.call_in(left, self._check_silence)
        else:
            self._redial()
