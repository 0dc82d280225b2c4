"""Whether a site works, and which of its nodes do not. Nothing that went well earlier lessens a back-off."""

from typing import Final

from msgspec import Struct

FIRST_PAUSE, LONGEST_PAUSE = 5.0, 300.0
FIRST_SILENCE, LONGEST_SILENCE = 2.0, 120.0
FIRST_AVOIDANCE, LONGEST_AVOIDANCE = 300.0, 7200.0
MOST_HOSTS: Final = 200


def doubling(first: float, longest: float, times: int) -> float:
    return min(first * 2.0 ** min(times - 1, 30), longest)


class Suspicion(Struct):
    since: float
    until: float
    strikes: int
    why: str


class Health(Struct, omit_defaults=True):
    faults: int = 0
    """In a row. Pilots that were submitted together fail as one."""
    failed: float = 0.0
    paused_until: float = 0.0
    is_probing: bool = False
    """It gets one pilot at a time, until one works."""
    error: str = ""

    has_written_off: bool = False
    """A pilot that it never confirmed has been given up, and it has listed none since."""

    silences: int = 0
    """Calls in a row that got no answer."""
    silent_until: float = 0.0
    silence: str = ""

    suspects: dict[str, Suspicion] = {}
    worked: dict[str, float] = {}
    """By host, when a pilot last began to work there. Only the latest two are kept."""
    nodes: list[str] = []
    """Those on which pilots may run, if the site shows them and has few enough to run out of."""
    has_many_nodes: bool = False

    def trouble(self) -> str:
        return self.silence or (self.error if self.is_probing else "")

    def fail(self, error: str, submitted: float, now: float) -> None:
        self.error = error
        if submitted > self.failed:
            self.faults += 1
            self.failed, self.is_probing = now, True
            self.paused_until = now + doubling(FIRST_PAUSE, LONGEST_PAUSE, self.faults)

    def blame(self, host: str, error: str, submitted: float, now: float, is_the_node: bool = False) -> None:
        """The site is spared if its node is at fault, and can be avoided."""
        if host:
            self._suspect(host, error, submitted, now)
            self.worked.pop(host, None)
        works_elsewhere = any(other != host and when >= submitted for other, when in self.worked.items())
        if not ((is_the_node or works_elsewhere) and host in self.avoided(now)):
            self.fail(error, submitted, now)

    def note_working(self, host: str, now: float) -> None:
        self.is_probing = False
        self.note_host(host, now)

    def note_host(self, host: str, worked: float) -> None:
        if host:
            latest = self.worked | {host: max(worked, self.worked.get(host, 0))}
            self.worked = dict(sorted(latest.items(), key=lambda each: each[1])[-2:])

    def note_lasting(self, submitted: float) -> None:
        """Only this ends a run of faults, or pilots that join and then die would never be slowed."""
        if submitted > self.failed:
            self.faults, self.is_probing, self.error = 0, False, ""

    def note_silence(self, error: str, now: float) -> None:
        self.silences += 1
        self.silence = error
        self.silent_until = now + doubling(FIRST_SILENCE, LONGEST_SILENCE, self.silences)

    def bound_pauses(self, now: float) -> None:
        self.failed = min(self.failed, now)
        self.paused_until = min(self.paused_until, now + LONGEST_PAUSE)
        self.silent_until = min(self.silent_until, now + LONGEST_SILENCE)

    def note_answer(self) -> None:
        self.silences, self.silent_until, self.silence = 0, 0.0, ""

    def note_nodes(self, nodes: frozenset[str]) -> None:
        self.has_many_nodes = len(nodes) > MOST_HOSTS
        self.nodes = [] if self.has_many_nodes else sorted(nodes)

    def avoided(self, now: float) -> list[str]:
        """The latest suspects first, and never all the nodes."""
        hosts = [host for host, each in reversed(self.suspects.items()) if now < each.until]
        if self.nodes:
            return [host for host in hosts if host in self.nodes][: len(self.nodes) - 1]
        return hosts if self.has_many_nodes or self.worked.keys() - hosts else []

    def _suspect(self, host: str, why: str, submitted: float, now: float) -> None:
        last = self.suspects.get(host)
        if last and submitted <= last.since:
            return
        strikes = last.strikes + 1 if last and now < last.until + LONGEST_AVOIDANCE else 1
        until = now + doubling(FIRST_AVOIDANCE, LONGEST_AVOIDANCE, strikes)
        others = [each for each in self.suspects.items() if each[0] != host]
        self.suspects = dict([*others, (host, Suspicion(now, until, strikes, why))][-MOST_HOSTS:])
