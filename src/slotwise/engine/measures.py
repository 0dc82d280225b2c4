"""How big a job is, in each of the ways that priorities, limits and shares count."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Line
from slotwise.engine.request import Option
from slotwise.engine.territory import Atlas
from slotwise.model.priority import CPU_SECONDS, EQUIVALENTS, JOBS, NODES, SECONDS
from slotwise.model.resources import CLASS_SLOTS, CPUS

WHOLE: Final = 1 << 32
"""The whole cluster, as a share."""

UNLIMITED_SECONDS: Final = 100 * 86_400
"""What a job without a limit counts as."""


class Measures:
    def __init__(self, atlas: Atlas, resources: list[str]) -> None:
        self.resources: Final = resources
        self.capacity: Final = [sum([n.resources.get(name, 0) for n in atlas.nodes]) for name in resources]
        self._per_unit: Final = vec[float](
            [
                WHOLE / total if total and not name.startswith(CLASS_SLOTS) else 0.0
                for name, total in zip(resources, self.capacity, strict=True)
            ]
        )
        self._largest_node: Final[i64] = max([node.resources.get(CPUS, 0) for node in atlas.nodes], default=1)

    def weigh(self, line: Line) -> None:
        """Give a line its totals and its share. A job with several shapes counts as the largest."""
        totals = vec[i64]([0] * len(self.resources))
        share = 1.0
        for resource in range(len(totals)):
            for option in line.options:
                amount: i64 = 0
                for part in option.parts:
                    amount += part.units * part.need[resource]
                totals[resource] = max(totals[resource], amount)
            share = max(share, float(totals[resource]) * self._per_unit[resource])
        line.totals, line.share = totals, i64(share)

    def of(self, line: Line, measure: str) -> int:
        """For a line that has been weighed."""
        if measure == JOBS:
            return 1
        if measure == NODES:
            return max([self._nodes(option) for option in line.options])
        if measure in (SECONDS, CPU_SECONDS):
            seconds = int(min(line.options[0].time_limit, UNLIMITED_SECONDS))
            return seconds if measure == SECONDS else seconds * int(line.totals[0])
        if measure == EQUIVALENTS:
            return -(-int(line.share) * self.capacity[0] // WHOLE)
        return line.totals[self.resources.index(measure)] if measure in self.resources else 0

    def _nodes(self, option: Option) -> int:
        """Tasks that may spread count as the fewest nodes that have their cpus."""
        nodes: i64 = 0
        for part in option.parts:
            cpus = part.units * part.need[0]
            nodes += part.units if part.most == 1 else (cpus + self._largest_node - 1) // self._largest_node
        return nodes
