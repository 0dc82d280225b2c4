"""The runner's end of the link, without I/O: each order takes effect once, and no report is lost."""

from slotwise import __version__
from slotwise.queue.messages import Ended, Hello, Orders, Report, Reports, Returned, Start, Stop


class Link:
    def __init__(self, runner: str, pid: int = 0) -> None:
        self._runner, self._pid = runner, pid
        self._unheard: list[Report] = []
        self._heard = 0
        self._last_seat = -1
        self._unreported: dict[int, int] = {}
        """How many of each seat's tasks have neither ended nor been returned."""

    @property
    def has_seats(self) -> bool:
        return bool(self._unreported)

    @property
    def is_all_heard(self) -> bool:
        return not self._unheard

    def hello(self, is_final: bool = False) -> Hello:
        unheard = Reports(self._heard + 1, self._unheard.copy())
        return Hello(self._runner, __version__, list(self._unreported), unheard, self._pid, is_final)

    def receive(self, message: Orders) -> list[Start | Stop]:
        """The orders to carry out."""
        newly_heard = min(max(message.heard - self._heard, 0), len(self._unheard))
        del self._unheard[:newly_heard]
        self._heard += newly_heard
        return [order for order in message.orders if self._admit(order)]

    def record(self, reports: list[Report]) -> Reports:
        """The message to send, if the link is up. If not, the next `hello` makes up for it."""
        message = Reports(self._heard + len(self._unheard) + 1, reports)
        self._unheard += reports
        for report in reports:
            if isinstance(report, Ended):
                self._settle(report.seat, 1)
            elif isinstance(report, Returned):
                self._settle(report.seat, len(report.tasks))
        return message

    def _admit(self, order: Start | Stop) -> bool:
        if isinstance(order, Stop):
            return order.seat in self._unreported
        if order.seat <= self._last_seat or not order.tasks:
            return False
        self._last_seat = order.seat
        self._unreported[order.seat] = len(order.tasks)
        return True

    def _settle(self, seat: int, tasks: int) -> None:
        self._unreported[seat] -= tasks
        if not self._unreported[seat]:
            del self._unreported[seat]
