"""Orders among the nodes that have room. The lowest key is taken first; ties go by the cluster's order."""

from typing import Final

from mypy_extensions import i64

from slotwise.engine.fit import Fit
from slotwise.engine.request import Part
from slotwise.engine.timeline import Timeline

SCALE: Final = 1 << 20


class Preference:
    def key(self, part: Part, node: i64) -> i64:
        raise NotImplementedError


class Tightest(Preference):
    """Best fit: the node with the least free, each resource counted as a share of the largest node's."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline: Final = timeline
        timeline.weigh_nodes()

    def key(self, part: Part, node: i64) -> i64:
        return self._timeline.slack[node]


class Busiest(Preference):
    """For a later start: nodes that are of no use now go first, which leaves the others for backfill."""

    def __init__(self, fit: Fit) -> None:
        self._fit: Final = fit

    def key(self, part: Part, node: i64) -> i64:
        now = self._fit.timeline.now
        return self._fit.room(part, node, now, now + 1)


class Nearest(Preference):
    """For a job with no start in sight: the nodes that lack the least."""

    def __init__(self, fit: Fit) -> None:
        self._fit: Final = fit

    def key(self, part: Part, node: i64) -> i64:
        return int(self._fit.lack(part, node) * SCALE)
