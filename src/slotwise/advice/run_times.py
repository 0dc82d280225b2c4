"""How long jobs run, as learned from those that have ended.

A job is most like its user's last jobs of the same limit and size, then those of the same limit, then all of
its user's, and then anyone's. Each kind takes the more weight the more jobs it has.
"""

# Compiled by mypyc.

from bisect import bisect_right
from itertools import accumulate
from typing import Final

from mypy_extensions import i64

from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import EndedJob

KEPT: Final = (12, 12, 16, 40, 40)
"""The last jobs of each kind that count."""
FADING: Final = 0.93
"""The weight of a user's job against that of the one after it."""
DOUBT: Final = 1.5
"""The weight, in jobs, that a kind leaves to the wider ones."""
AT_LIMIT: Final = 0.005
"""The chance that any job runs to its limit."""
NO_LIMIT: Final = 100 * 86_400
"""What stands in for the limit of a job that has none."""

_Kind = tuple[str, int, int]


class RunTime:
    """The distribution of one kind of job's run time."""

    def __init__(self, chances: list[tuple[float, float]], limit: i64) -> None:
        """`chances` has parts of the limit, each with its weight."""
        chances.sort()
        self._seconds: Final = [max(1, round(part * float(limit))) for part, _ in chances]
        self._totals: Final = [0.0, *accumulate([weight for _, weight in chances])]

    def quantile(self, share: float, elapsed: i64) -> i64:
        """Among the runs that are longer than so many seconds."""
        totals = self._totals
        shorter = totals[bisect_right(self._seconds, elapsed)] if elapsed else 0.0
        place = bisect_right(totals, shorter + share * (totals[-1] - shorter)) - 1
        return max(elapsed + 1, self._seconds[min(place, len(self._seconds) - 1)])


class RunTimes:
    """The run time of any job, by its user, limit and cpus."""

    def __init__(self, ended: list[EndedJob]) -> None:
        self._parts: Final[dict[_Kind, list[float]]] = {}
        """Of their limits, that the last jobs of each kind used. The latest is first."""
        self._known: Final[dict[_Kind, RunTime]] = {}
        for job in reversed(ended):
            part = min(1.0, job.run / max(1, min(job.limit, NO_LIMIT)))
            for kind, most in zip(_kinds(job.user, job.limit, job.cpus), KEPT, strict=True):
                parts = self._parts.setdefault(kind, [])
                if len(parts) < most:
                    parts.append(part)

    def of(self, user: str, limit: int, cpus: int) -> RunTime:
        found = self._known.get((user, limit, cpus))
        if found is None:
            found = self._known[user, limit, cpus] = self._mixed(user, limit, cpus)
        return found

    def _mixed(self, user: str, limit: int, cpus: int) -> RunTime:
        chances, left = [(1.0, AT_LIMIT)], 1.0
        for kind in _kinds(user, limit, cpus):
            parts = self._parts.get(kind, [])
            fading = FADING if kind[0] else 1.0
            weights = [fading**age for age in range(len(parts))]
            scale = left / (sum(weights) + DOUBT)
            chances += [(part, weight * scale) for part, weight in zip(parts, weights, strict=True)]
            left = DOUBT * scale
        return RunTime(chances, min(limit, NO_LIMIT))


def _kinds(user: str, limit: int, cpus: int) -> list[_Kind]:
    """The narrowest first. Jobs without a limit are like no others."""
    own, any_limit = "of " + user, 0 if limit < FOREVER else -1
    return [(own, limit, cpus), (own, limit, 0), (own, any_limit, 0), ("", limit, 0), ("", any_limit, 0)]
