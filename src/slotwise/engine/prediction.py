"""Guesses how long a job will run, from its user's runs that have ended.

The guess is the geometric mean of three times: the job's limit, its user's recent runs, and that user's
recent runs of about this size and limit. It only orders jobs, so a wrong one kills nothing and delays
no reservation.
"""

import math
from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.jobs import Line

SHORTEST_RUN: Final = 10
"""A job that fails at once counts as this many seconds."""
UNKNOWN: Final = 1e9


class Predictor:
    def __init__(self) -> None:
        self._habits: Final[dict[tuple[str, int, int], int]] = {}
        self._roots = vec[float]()
        """For each habit, the cube root of its usual run time. The latest run counts as all before it."""

    def enrol(self, line: Line) -> None:
        """For a line whose `seconds` is still its limit. Powers of two keep a user's habits few."""
        user, cpus, limit = line.owner.user, int(line.totals[0]), int(line.seconds)
        line.user_habit = self._habit(user, -1, -1)
        line.own_habit = self._habit(user, cpus.bit_length(), limit.bit_length())
        line.limit_root = _cube_root(line.seconds)

    def learn(self, line: Line, seconds: i64) -> None:
        root = _cube_root(max(seconds, SHORTEST_RUN))
        self._blend(line.user_habit, root)
        self._blend(line.own_habit, root)

    def seconds(self, line: Line) -> i64:
        """Never more than the limit, which also stands in for a habit that is not known yet."""
        limit, roots = line.limit_root, self._roots
        return i64(limit * min(limit, roots[line.user_habit]) * min(limit, roots[line.own_habit]) + 0.5)

    def _habit(self, user: str, cpus: int, limit: int) -> i64:
        number = self._habits.setdefault((user, cpus, limit), len(self._roots))
        if number == len(self._roots):
            self._roots = append(self._roots, UNKNOWN)
        return number

    def _blend(self, habit: i64, root: float) -> None:
        usual = self._roots[habit]
        self._roots[habit] = root if usual == UNKNOWN else math.sqrt(usual * root)


def _cube_root(seconds: i64) -> float:
    return math.pow(float(seconds), 1 / 3)
