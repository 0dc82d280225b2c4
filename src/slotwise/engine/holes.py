"""What is free in a cluster state for a job that starts now, and what is lacking for one that does not."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.cluster_state import ClusterState, NodeHold
from slotwise.engine.jobs import JobGroup, LimitCounter
from slotwise.engine.placement.request import Chunk, Request
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import FOREVER, GPUS, LARGEST_AMOUNT


class Shortage:
    """Why one part of a request finds too little room."""

    def __init__(
        self, state: ClusterState, unplanned: ClusterState, request: Request, chunk: Chunk, owner: Owner
    ) -> None:
        """`unplanned` has the same running jobs and reservations as `state`, and nothing else."""
        now, end = state.now, request.end(state.now)
        resources = len(state.resources)
        need = vec[i64](
            [chunk.need[column] if column < resources else 0 for column in range(len(chunk.need))]
        )
        any_time = chunk.varied(need=need)
        self.chunk: Final = chunk
        self.idle_room: i64 = 0
        """The units that fit beside the running jobs."""
        self.room: i64 = 0
        """Those that also fit for long enough."""
        self.free: Final = [0] * resources
        self.most_free: Final = [0] * resources
        """Of each resource, on all the chunk's nodes and on the best of them."""
        reserved: set[int] = set()
        planned: set[int] = set()
        for node in chunk.usable.nodes:
            idle = unplanned.fit.room(any_time, node, now, now + 1)
            unreserved, room = (
                unplanned.fit.room(chunk, node, now, end),
                state.fit.room(chunk, node, now, end),
            )
            self.idle_room += idle
            self.room += room
            if unreserved < idle:
                reserved.add(node)
            if room < idle and state.fit.room(any_time, node, now, end) < idle:
                planned.add(node)
            self._count_free(unplanned, node)
        self.node_holds: Final[list[tuple[NodeHold, list[int]]]] = []
        """Those in the way, the soonest first, each with the nodes on which it costs room."""
        for node_hold in state.node_holds_for(owner, request.time_limit):
            nodes = _among(node_hold.nodes, reserved if node_hold.kind == "reservation" else planned)
            if nodes and node_hold.start < end:
                self.node_holds.append((node_hold, nodes))

    def _count_free(self, state: ClusterState, node: i64) -> None:
        for resource in range(len(self.free)):
            free = max(0, state.fit.timeline.profiles[node].free_now(resource))
            self.free[resource] += int(free)
            self.most_free[resource] = max(self.most_free[resource], free)


def _among(nodes: vec[i64], chosen: set[int]) -> list[int]:
    return [node for node in nodes if node in chosen]


class Step:
    """What a node offers to a job of at most so many seconds."""

    def __init__(self, node: i64, seconds: i64, tasks: i64, cpus: i64, gpus: i64) -> None:
        self.node: Final = node
        self.seconds: Final = seconds
        self.tasks: Final = tasks
        self.cpus: Final = cpus
        self.gpus: Final = gpus


class Hole:
    """What all nodes offer together to a job of at most so many seconds."""

    def __init__(self, seconds: i64, nodes: i64, cpus: i64, gpus: i64) -> None:
        self.seconds: Final = seconds
        self.nodes: Final = nodes
        self.cpus: Final = cpus
        self.gpus: Final = gpus


class Holes:
    """On each node, how many cpus a job could have from now, and for how long."""

    def __init__(self, state: ClusterState, task: Shape, on_node: Shape, owner: Owner, longest: i64) -> None:
        """For any number of one `task`, on nodes that also have room for `on_node`, in one partition.

        The task's limit is the least duration of interest, and `longest` the most.
        """
        self._state: Final = state
        self._owner: Final = owner
        self._spare: Final[i64] = state.margin
        self._cycle: Final[i64] = state.scheduler.cycle or 1
        self._gpus: Final[i64] = state.resources.index(GPUS) if GPUS in state.resources else -1
        self._spreads: Final = state.snapshot.cluster.policy.node_access != "single-task"
        self._group: JobGroup | None = None
        self.steps: Final[dict[int, list[Step]]] = {}
        """By node, the widest and shortest first."""
        shortest = task.limit
        admitting = {each.access.max_time for each in state.snapshot.cluster.reservations}
        for bound in sorted({each for each in admitting if shortest <= each < longest} | {int(longest)}):
            if shortest <= bound and not state.blocker:
                self._survey(task, on_node, shortest, bound)  # the same reservations admit all these limits
            shortest = bound + 1

    def cumulative(self) -> list[Hole]:
        """The widest and shortest first."""
        gains: list[tuple[int, int, int, int]] = []
        for steps in self.steps.values():
            cpus, gpus = i64(0), i64(0)
            for step in reversed(steps):
                gains.append((step.seconds, step.node, step.cpus - cpus, step.gpus - gpus))
                cpus, gpus = step.cpus, step.gpus
        gains.sort(reverse=True)
        holes: list[Hole] = []
        machines: set[int] = set()
        cpus, gpus = i64(0), i64(0)
        for seconds, node, more_cpus, more_gpus in gains:
            machines.add(self._state.node_index.first_slot[node])
            cpus, gpus = cpus + more_cpus, gpus + more_gpus
            if holes and holes[-1].seconds == seconds:
                holes.pop()

            holes.append(Hole(seconds, len(machines), cpus, gpus))
        return holes[::-1]

    def lasting(self, seconds: i64, most_nodes: i64, most_cpus: i64) -> list[Step]:
        """Each node's widest step of that length, in the nodes' order. Within bounds, the widest are kept."""
        found: list[Step] = []
        for steps in self.steps.values():
            found += [step for step in steps if step.seconds >= seconds][:1]
        if most_nodes < len(found) or most_cpus < FOREVER:
            found.sort(key=lambda step: -step.cpus)
            found = _first_cpus(found[:most_nodes], most_cpus)
        return sorted(found, key=lambda step: step.node)

    def total(self, steps: list[Step], seconds: i64) -> Hole:
        machines = {self._state.node_index.first_slot[step.node] for step in steps}
        return Hole(seconds, len(machines), sum([s.cpus for s in steps]), sum([s.gpus for s in steps]))

    def standing(self, cpus: i64, seconds: i64) -> list[tuple[LimitCounter, int]]:
        """For a job of that size: each limit, with what it takes of it."""
        group = self._group
        if group is None:
            return []
        chunk = group.requests[-1].chunks[0]
        chunks = [self._many(chunk, max(1, cpus // chunk.need[0]))]
        request = Request(chunks, seconds, seconds, 0, group.partition())
        sized, measures = JobGroup(group.shapes, group.owner, [request]), self._state.scheduler.measures
        if self._state.snapshot.cluster.policy.accounting():
            sized = measures.as_allocated(sized, at_most=True)
        return self._state.standing(sized)

    def free(self, step: Step) -> dict[str, int]:
        """Of each resource, what stays free throughout a step."""
        resources = self._state.resources
        end = self._end(step.seconds)
        return {name: self._lowest(step.node, column, end) for column, name in enumerate(resources)}

    def _survey(self, task: Shape, on_node: Shape, shortest: i64, longest: i64) -> None:
        group, guard = self._group_for(task, shortest), self._group_for(on_node, shortest)
        if group.requests and guard.requests:
            self._group = self._group or group
            chunk = self._many(group.requests[-1].chunks[0], LARGEST_AMOUNT)
            for node in chunk.usable.nodes:
                self._descend(chunk, guard.requests[-1].chunks[0], node, shortest, longest)

    def _group_for(self, shape: Shape, limit: i64) -> JobGroup:
        return self._state.part_of_group([Shape(shape.groups, limit, shape.scope)], self._owner)

    def _many(self, chunk: Chunk, units: i64) -> Chunk:
        return chunk.varied(units, spread=self._spreads)

    def _descend(self, chunk: Chunk, guard: Chunk, node: i64, seconds: i64, longest: i64) -> None:
        fit, now = self._state.fit, self._state.now
        while True:
            end = self._end(seconds)
            tasks = fit.room(chunk, node, now, end)
            if not tasks or not fit.room(guard, node, now, end):
                return
            change = self._next_change(chunk, node, end - 1)
            seconds = longest
            if change < FOREVER:
                seconds = min(longest, (change - now - self._spare) // self._cycle * self._cycle)
            gpus = self._lowest(node, self._gpus, end) if self._gpus >= 0 else i64(0)
            self._note(Step(node, seconds, tasks, tasks * chunk.need[0], gpus))
            if seconds == longest:
                return
            seconds += 1

    def _note(self, step: Step) -> None:
        steps = self.steps.setdefault(step.node, [])
        if steps and steps[-1].cpus == step.cpus and steps[-1].gpus == step.gpus:
            steps.pop()
        steps.append(step)

    def _end(self, seconds: i64) -> i64:
        cycles = (seconds + self._cycle - 1) // self._cycle
        return min(FOREVER, self._state.now + self._spare + cycles * self._cycle)

    def _next_change(self, chunk: Chunk, node: i64, time: i64) -> i64:
        change: i64 = FOREVER
        for slot in range(node, node + (self._state.node_index.slots[node] if chunk.whole else i64(1))):
            change = min(change, self._state.fit.timeline.profiles[slot].next_step(time))
        return change

    def _lowest(self, node: i64, column: i64, end: i64) -> i64:
        one = vec[i64]([0] * (column + 1))
        one[column] = 1
        return self._state.fit.timeline.profiles[node].room(one, self._state.now, end, FOREVER)


def _first_cpus(steps: list[Step], cpus: i64) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        each = step.cpus // step.tasks
        tasks = min(step.tasks, cpus // each)
        if tasks:
            kept.append(Step(step.node, step.seconds, tasks, tasks * each, step.gpus))
            cpus -= tasks * each
    return kept
