"""How big a job is, in each of the ways that priorities, limits and shares count."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import JobGroup
from slotwise.engine.nodes import NodeIndex, NodeSet
from slotwise.engine.placement.request import Request
from slotwise.model.policy import Policy
from slotwise.model.priority import CPU_SECONDS, EQUIVALENTS, IDLE_JOBS, JOBS, NODES, SECONDS
from slotwise.model.resources import CPUS, LICENSE, MEMORY, SIZES, is_real, round_up
from slotwise.model.slurm import ACCRUING, BILLING, RUN_SECONDS, SUBMITTED, USED_SECONDS, PartitionPolicy

WHOLE: Final = 1 << 32
"""The whole cluster, as a share."""

UNLIMITED_SECONDS: Final = 100 * 86_400
"""What a job without a limit counts as."""
_BY_CPUS: Final = PartitionPolicy()


class Measures:
    """Measures a group's jobs: their resources, nodes, time, share of the cluster and billing."""

    def __init__(self, node_index: NodeIndex, resources: list[str], policy: Policy) -> None:
        nodes = node_index.nodes
        self._all_nodes: Final = nodes
        self._node_index: Final = node_index
        self._sizes: Final[dict[NodeSet, tuple[list[int], list[int]]]] = {}
        self._has_threads: Final = any(node.cpus_per_core > 1 for node in nodes)
        self.resources: Final = resources
        self.capacity: Final = [sum([node.resources.get(name, 0) for node in nodes]) for name in resources]
        self._per_unit: Final = vec[float](
            [
                WHOLE / total if total and is_real(name) else 0.0
                for name, total in zip(resources, self.capacity, strict=True)
            ]
        )
        self._largest_node: Final[i64] = max([node.resources.get(CPUS, 0) for node in nodes], default=1)
        slurm = policy.slurm or policy.slurm_limits
        self._billing: Final = slurm.partitions if slurm else {}
        self._bills_largest: Final = slurm is not None and "MAX_TRES" in slurm.priority.flags

    def measure(self, group: JobGroup) -> None:
        """Give a group its totals and its share. A job with several requests counts as the largest."""
        totals = vec[i64]([0] * len(self.resources))
        share = 1.0
        for resource in range(len(totals)):
            for request in group.requests:
                amount: i64 = 0
                for chunk in request.chunks:
                    amount += chunk.units * chunk.need[resource]
                totals[resource] = max(totals[resource], amount)
            share = max(share, float(totals[resource]) * self._per_unit[resource])
        group.totals, group.share = totals, i64(share)

    def measure_once(self, group: JobGroup) -> None:
        if not len(group.totals):
            self.measure(group)

    def as_allocated(self, group: JobGroup, at_most: bool = False) -> JobGroup:
        """A group as Slurm's limits count it: in whole cores, and on its smallest nodes or else `at_most`."""
        if not (group.requests and (self._has_threads or group.requests[0].chunks[0].whole)):
            return group
        self.measure_once(group)
        allocated, request = JobGroup(group.shapes, group.owner, group.requests), group.requests[0]
        allocated.totals, allocated.share = group.totals[:], group.share
        smallest, largest = self._sizes_of(request.chunks[0].usable)
        sizes = largest if at_most else smallest
        cpus = [
            round_up(each.units * each.need[0], sizes[-1])
            if each.most > 1
            else each.units * round_up(each.need[0], sizes[-1])
            for each in request.chunks
        ]
        allocated.totals[0] = max(group.totals[0], i64(sum(cpus)))
        if request.chunks[0].whole:
            nodes = self._nodes(request, max(1, largest[0]))
            self._count_whole_nodes(allocated, [nodes * each for each in sizes], at_most)
        return allocated

    def _count_whole_nodes(self, group: JobGroup, had: list[int], at_most: bool) -> None:
        """An exclusive job gets all the cpus and devices that its nodes have.

        One that asks for a memory of 0 gets all their memory. Its shape does not tell if it is exclusive too.
        """
        request, totals = group.requests[0], group.totals
        shape, partitions = group.shapes[request.shape], self._node_index.partitions_for(request.partition)
        memory = shape.groups[0].per_task.get(MEMORY)
        is_exclusive = shape.scope.exclusive and (at_most or memory != 0)
        is_exclusive = is_exclusive or any(each.exclusive for each in partitions)
        takes_memory = memory is None or (memory == 0 and shape.scope.exclusive)
        for number, name in enumerate(self.resources):
            whole = had[number]
            if name == MEMORY and memory is None and totals[number]:  # a default, perhaps for each cpu
                per_cpu = max([each.default_memory_per_cpu for each in partitions], default=0)
                whole = min(whole, per_cpu * int(totals[0]))
            if takes_memory if name == MEMORY else is_exclusive and name not in SIZES:
                totals[number] = max(totals[number], i64(whole))

    def _sizes_of(self, nodes: NodeSet) -> tuple[list[int], list[int]]:
        """The least and the most that one of them has: of each resource, and last of cpus to a core."""
        if nodes not in self._sizes:
            members = [self._all_nodes[number] for number in nodes.nodes]
            had = [[node.resources.get(name, 0) for node in members] for name in self.resources]
            had.append([node.cpus_per_core for node in members])
            self._sizes[nodes] = (
                [min(each, default=1) for each in had],
                [max(each, default=1) for each in had],
            )
        return self._sizes[nodes]

    def of(self, group: JobGroup, measure: str) -> int:
        """For a group that has been measured."""
        if measure in (JOBS, SUBMITTED, ACCRUING, IDLE_JOBS):
            return 1
        if measure == NODES:
            return max([self._nodes(request, self._largest_node) for request in group.requests])
        if measure in (SECONDS, CPU_SECONDS):
            seconds = int(min(group.requests[0].time_limit, UNLIMITED_SECONDS))
            return seconds if measure == SECONDS else seconds * int(group.totals[0])
        if measure == EQUIVALENTS:
            return -(-int(group.share) * self.capacity[0] // WHOLE)
        if measure == BILLING:
            return int(self.billed(self.billable(group), group.partition()))
        if measure in self.resources:
            return group.totals[self.resources.index(measure)]
        if measure.startswith(LICENSE):
            return dict(group.licenses()).get(measure.removeprefix(LICENSE), 0)
        if measure.startswith((RUN_SECONDS, USED_SECONDS)):
            return self.each_second(group, measure) * self.of(group, SECONDS)
        return 0

    def each_second(self, group: JobGroup, measure: str) -> int:
        """For a measure that multiplies by a time, what is multiplied."""
        return self.of(group, measure.removeprefix(RUN_SECONDS).removeprefix(USED_SECONDS))

    def billable(self, group: JobGroup) -> dict[str, int]:
        """The amounts that its partition bills."""
        names = [CPUS, *self._billing.get(group.partition(), _BY_CPUS).billing]
        return {name: self.of(group, name) or self._implied(group, name) for name in names if name != BILLING}

    def _implied(self, group: JobGroup, model: str) -> int:
        """A job that asks for any GPU is billed for a model if it can get no other."""
        kind, colon, _ = model.partition(":")
        if not colon or not self.of(group, kind):
            return 0
        nodes = [self._all_nodes[node].resources for node in group.requests[0].chunks[0].usable.nodes]
        return self.of(group, kind) if all(each.get(model) == each.get(kind) for each in nodes) else 0

    def billed(self, amounts: dict[str, int], partition: str) -> float:
        """By the partition's TRESBillingWeights."""
        return self._billing.get(partition, _BY_CPUS).billed(amounts, self._bills_largest)

    def _nodes(self, request: Request, largest: i64) -> int:
        """Tasks that may spread count as the fewest nodes that have their cpus."""
        nodes: i64 = 0
        for chunk in request.chunks:
            cpus = chunk.units * chunk.need[0]
            nodes += chunk.units if chunk.most == 1 else (cpus + largest - 1) // largest
        return nodes
