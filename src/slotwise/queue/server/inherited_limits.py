"""What a server does about the limits that it has inherited, which it cannot raise for a job.

A private one gives way to a client that has more. Until one comes, it starts no job that it would cripple.
"""

from functools import lru_cache
from typing import Final

from slotwise.errors import InputError
from slotwise.queue.requests import ServerTooLimitedError
from slotwise.queue.rlimits import NICE, Limits

_CRIPPLING: Final = frozenset(f"ulimit -{flag}" for flag in "dfnstv")


class InheritedLimits:
    def __init__(self, is_replaceable: bool) -> None:
        self.own: Final = Limits.own()
        self.obstacle: Final = lru_cache(256)(self._obstacle)
        self._is_replaceable: Final = is_replaceable

    def give_way_if_freer(self, client: bytes) -> None:
        if self._is_replaceable and client:
            limits = decoded(client)
            if limits.covers(self.own) and not self.own.covers(limits):
                raise ServerTooLimitedError("the server has tighter limits than this command")

    def give_way_for_job(self, client: bytes, waiting: set[bytes]) -> None:
        """Unless one of the jobs that wait, with these limits, would lose by it."""
        if self._is_replaceable and client:
            limits, others = decoded(client), map(Limits.decode, filter(None, waiting))
            if not any(each.beyond(limits) - each.beyond(self.own) - {NICE} for each in others):
                raise ServerTooLimitedError("the server cannot give the job this command's limits")

    def _obstacle(self, limits: bytes) -> str:
        """Why a job that an earlier server accepted must wait, or ""."""
        if not (limits and self._is_replaceable):
            return ""
        if lacking := ", ".join(sorted(Limits.decode(limits).beyond(self.own) & _CRIPPLING)):
            return f"needs a higher {lacking} than the server has; run `slotwise status` where you have it"
        return ""


def decoded(data: bytes) -> Limits:
    """From any client."""
    try:
        if len(data) <= 1000 and (limits := Limits.decode(data)).is_valid():
            return limits
    except ValueError:
        pass
    raise InputError("resource limits must be those of a process")
