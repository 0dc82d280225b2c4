"""The parts of a job's priority that never change while it waits, and what the job is billed."""

from typing import Final

from slotwise.engine.jobs import Line
from slotwise.engine.measures import Measures
from slotwise.engine.slurm.accounts import Accounts, Member
from slotwise.engine.territory import Atlas
from slotwise.model.cluster import Partition
from slotwise.model.priority import NODES, SECONDS
from slotwise.model.resources import CPUS
from slotwise.model.slurm import BILLING, PartitionPolicy, Qos, SlurmPolicy


class Factors:
    def __init__(self, policy: SlurmPolicy, accounts: Accounts, atlas: Atlas, measures: Measures) -> None:
        self._weights: Final = policy.priority
        self._measures: Final = measures
        self._nodes: Final = len(atlas.nodes)
        self._rules: Final = {
            name: policy.partitions.get(name, PartitionPolicy()) for name in atlas.partitions
        }
        self._totals: Final = {name: _totals(atlas, each) for name, each in atlas.partitions.items()}
        self._highest: Final = {
            "ASSOC": max([each.priority for each in accounts.members.values()]),
            "PART": max([each.job_factor for each in self._rules.values()], default=1),
            "QOS": max([each.priority for each in policy.qos], default=0),
        }

    def points(self, line: Line, member: Member, qos: Qos, partition: str) -> dict[str, float]:
        """Each weight times its factor."""
        weights, rules = self._weights, self._rules.get(partition, _USUAL)
        return {
            "association": weights.association * self._normal("ASSOC", member.priority),
            "job size": weights.job_size * self._size(line) if weights.job_size else 0.0,
            "partition": weights.partition * self._normal("PART", rules.job_factor),
            "qos": weights.qos * self._normal("QOS", qos.priority),
            "resources": sum(
                [weight * self._part(line, name, partition) for name, weight in weights.resources.items()],
                0.0,
            ),
        }

    def billing(self, line: Line, partition: str) -> float:
        weights = self._rules.get(partition, _USUAL).billing
        return self._billed({name: self._measures.of(line, name) for name in [CPUS, *weights]}, weights)

    def _billed(self, amounts: dict[str, int], weights: dict[str, float]) -> float:
        costs = [float(weight) * amounts.get(name, 0) for name, weight in weights.items()]
        if not costs:
            return float(amounts.get(CPUS, 0))
        return max(costs) if "MAX_TRES" in self._weights.flags else sum(costs, 0.0)

    def _is_raw(self, kind: str) -> bool:
        return "NO_NORMAL_ALL" in self._weights.flags or f"NO_NORMAL_{kind}" in self._weights.flags

    def _normal(self, kind: str, priority: int) -> float:
        return priority / (1 if self._is_raw(kind) else max(1, self._highest[kind]))

    def _part(self, line: Line, resource: str, partition: str) -> float:
        """Of the partition's total. It goes by the request, though the job may get whole nodes."""
        totals, weights = self._totals.get(partition, {}), self._rules.get(partition, _USUAL).billing
        amounts = {name: self._measures.of(line, name) for name in [CPUS, resource, *weights]}
        amounts[CPUS] = line.shapes[0].scope.asked_cpus or amounts[CPUS]
        asked, total = float(amounts[resource]), float(totals.get(resource, 0))
        if resource == BILLING:
            asked, total = self._billed(amounts, weights), self._billed(totals, weights)
        return asked if self._is_raw("TRES") else asked / total if total else 0.0

    def _size(self, line: Line) -> float:
        measures = self._measures
        cpus, nodes = measures.of(line, CPUS) / measures.capacity[0], measures.of(line, NODES) / self._nodes
        size = (cpus + nodes) / 2
        if "SMALL_RELATIVE_TO_TIME" in self._weights.flags:
            size = max(cpus, nodes) / max(1, -(-measures.of(line, SECONDS) // 60))
        return 1 - size if self._weights.favor_small else size


_USUAL: Final = PartitionPolicy()


def _totals(atlas: Atlas, partition: Partition) -> dict[str, int]:
    totals: dict[str, int] = {}
    for resources, count in atlas.builds(atlas.in_partition(partition)):
        for name, amount in (resources | {NODES: 1}).items():
            totals[name] = totals.get(name, 0) + amount * count
    return totals
