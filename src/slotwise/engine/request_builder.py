"""Turns a job's shapes into the requests that placement works with."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.admission import AdmissionControl
from slotwise.engine.classes import Classes, ClassNodes, ClassRules
from slotwise.engine.jobs import JobGroup
from slotwise.engine.nodes import CACHED, NodeIndex, NodeSet
from slotwise.engine.placement.request import CPU_STAGE, DEVICE_STAGE, SIZE_STAGE, Chunk, Request
from slotwise.engine.placement.search import Search
from slotwise.engine.timeline.calendar import AdvanceReservation, Calendar
from slotwise.model.cluster import Cluster, Partition
from slotwise.model.job import ANY_RESERVATION, NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.reservation import ANY_NODES, FLEX, MAGNETIC
from slotwise.model.resources import CPUS, FOREVER, MEMORY, SIZES, round_up


class Region:
    """One choice of node set, partition and class area that a job's scope allows."""

    def __init__(self, members: int, partition: Partition, class_nodes: ClassNodes, choice: i64) -> None:
        self.members: Final = members & class_nodes.members
        self.partition: Final = partition.name
        self.max_time: Final[i64] = FOREVER if partition.max_time is None else partition.max_time
        self.class_nodes: Final = class_nodes
        self.choice: Final = choice
        """Which of the node set's values it stands for."""
        self.node_sets: Final[dict[NodeFilter, NodeSet]] = {}


class RequestBuilder:
    """Gives each group its requests, which are the ways in which its jobs can run on this cluster."""

    def __init__(
        self,
        node_index: NodeIndex,
        resources: list[str],
        calendar: Calendar,
        classes: Classes,
        empty: Search,
        cluster: Cluster,
        admission: AdmissionControl,
    ) -> None:
        policy = cluster.policy
        self._admission: Final = admission
        self._overhead: Final[i64] = cluster.prolog_time + cluster.epilog_time
        self.node_index: Final = node_index
        self.calendar: Final = calendar
        self._magnetic: Final = [each for each in calendar.reservations if MAGNETIC in each.given.flags]
        self.classes: Final = classes
        self.empty: Final = empty
        """Searches a timeline that has only the calendar on it."""
        self.stages: Final = vec[i64](
            [_stage_of(name) for name in resources + [CPUS] * calendar.resv_columns]
        )
        self._numbers: Final = {name: number for number, name in enumerate(resources)}
        self._nothing: Final = vec[i64]([0] * (len(resources) + calendar.resv_columns))
        self._cycle: Final[i64] = policy.cycle
        self._one_task_a_node: Final = policy.node_access == "single-task"
        self._regions: Final[list[dict[object, list[Region]]]] = [{} for _ in classes.in_order]

    def add_requests(self, requests: list[Request], shape: Shape, number: i64, owner: Owner) -> None:
        """The ways in which a job's shape could run on the empty cluster, the preferred one first."""
        if not shape.scope.reservation:
            for resv in self._magnetic:  # it runs wholly inside one, or wholly outside
                if resv.given.access.admits(owner, shape.limit):
                    self._add_requests(requests, shape, number, owner, resv)
            outside = self._admission.outside(owner) if self._magnetic else owner
            self._add_requests(requests, shape, number, outside, None)
        else:
            for resv in self.reservations_for(shape, owner):
                self._add_requests(requests, shape, number, owner, resv)
                if FLEX in resv.given.flags or ANY_NODES in resv.given.flags:
                    self._add_requests(requests, shape, number, owner, None)

    def imposed(self, shape: Shape, owner: Owner) -> Request:
        """The request of a single task that already runs, whether or not the cluster has a place for it."""
        chunks: list[Chunk] = []
        rules, resv_columns = self.classes.for_owner(owner), self.calendar.barred(owner, shape.limit)
        anywhere = self.node_index.node_set(self.node_index.everywhere)
        known = {name: n for name, n in shape.groups[0].per_task.items() if name in self._numbers}
        self._add_chunks(chunks, TaskGroup(1, known, 1), shape.scope, rules, anywhere, resv_columns)
        return Request(chunks, shape.limit, round_up(shape.limit, self._cycle))

    def reservations_for(self, shape: Shape, owner: Owner) -> list[AdvanceReservation]:
        """The reservations that the shape names and may enter."""
        return [
            resv
            for resv in self.calendar.reservations
            if shape.scope.reservation in (resv.given.name, ANY_RESERVATION)
            and resv.given.access.admits(owner, shape.limit)
        ]

    def regions(self, scope: Scope, resv: AdvanceReservation | None, rules: ClassRules) -> list[Region]:
        key = scope if resv is None else (scope, resv)
        regions = self._regions[rules.number].get(key)
        if regions is None:
            node_index = self.node_index
            members = node_index.everywhere if resv is None else resv.members
            if scope.exclusive or rules.takes_machines:
                members &= node_index.first_slots
            partitions = [(node_index.in_partition(p), p) for p in node_index.partitions_for(scope.partition)]
            if not node_index.partitions and not scope.partition:
                partitions = [(members, Partition("", frozenset()))]
            regions = self._regions[rules.number][key] = [
                Region(members & alike & inside, partition, class_nodes, choice)
                for choice, alike in enumerate(node_index.alike(scope.node_set))
                for inside, partition in partitions
                for class_nodes in rules.node_choices
            ]
        return regions

    def earliest_if_empty(self, request: Request) -> i64:
        """When the request could start if no other job were there, or FOREVER."""
        now = self.empty.fit.timeline.now
        if len(self.empty.selector.find(request, now, None, vec[i64]())):
            return now
        return self.empty.earliest(request, vec[i64](), False) if self.calendar.has_any else i64(FOREVER)

    def is_possible(self, group: JobGroup) -> bool:
        """Whether reservations still leave a group a gap. One that it is bound to may have ended."""
        if not (
            self.calendar.may_leave_no_gap or (self.calendar.has_any and group.shapes[0].scope.reservation)
        ):
            return True
        if group.possible_until < self.empty.fit.timeline.now:
            group.possible_until = min([self.earliest_if_empty(request) for request in group.requests])
        return group.possible_until < FOREVER

    def _add_requests(
        self,
        requests: list[Request],
        shape: Shape,
        number: i64,
        owner: Owner,
        resv: AdvanceReservation | None,
    ) -> None:
        scope, rules = shape.scope, self.classes.for_owner(owner)
        resv_columns = self.calendar.barred(owner, shape.limit)
        if resv is not None:
            resv_columns = append(resv_columns, resv.inside)
        chosen: i64 = -1
        for region in self.regions(scope, resv, rules):
            if (
                0 <= chosen < region.choice
                and scope.node_set is not None
                and scope.node_set.selection == "firstof"
            ):
                break
            limit = region.max_time if shape.limit == FOREVER else shape.limit  # the partition's, if none
            chunks: list[Chunk] = []
            for task_group in shape.groups:
                self._add_chunks(
                    chunks,
                    task_group,
                    scope,
                    rules,
                    self._usable_nodes(region, task_group.nodes),
                    resv_columns,
                )
            if len(chunks) > 1:
                chunks.sort(key=_hardest_first)
            request = Request(
                chunks,
                limit,
                round_up(min(limit + self._overhead, FOREVER), self._cycle),
                number,
                region.partition,
                region.class_nodes.is_preference,
            )
            if resv is not None and resv.bounds_only_starts:
                request.start_before = resv.end
            is_short = limit <= region.max_time or self._admission.lifts(
                owner, region.partition, "PartitionTimeLimit"
            )
            allowed = is_short and self.is_right_size(shape, region, rules)
            if allowed and self.earliest_if_empty(request) < FOREVER:
                requests.append(request)
                chosen = region.choice

    def is_right_size(self, shape: Shape, region: Region, rules: ClassRules) -> bool:
        """For classes that take only machines of the size asked for."""
        if not region.class_nodes.memory:
            return True
        task_group = shape.groups[0]
        memory = task_group.per_task.get(MEMORY, 0) * task_group.together()
        return not memory or rules.size_of(memory) == region.class_nodes.memory

    def _add_chunks(
        self,
        chunks: list[Chunk],
        task_group: TaskGroup,
        scope: Scope,
        rules: ClassRules,
        usable: NodeSet,
        resv_columns: vec[i64],
    ) -> None:
        per_node = i64(1) if self._one_task_a_node else task_group.tasks_per_node
        if not per_node and len(usable.nodes) == 1:
            per_node = task_group.tasks
        together = max(1, min(per_node, task_group.tasks))
        whole = scope.exclusive or rules.takes_machines
        need = self._need(task_group, together, rules, resv_columns)
        chunks.append(self._chunk(task_group.tasks // together, need, not per_node, whole, usable))
        if task_group.tasks % together:
            need = self._need(task_group, task_group.tasks % together, rules, resv_columns)
            chunks.append(self._chunk(1, need, False, whole, usable))

    def _chunk(self, units: i64, need: vec[i64], spread: bool, whole: bool, usable: NodeSet) -> Chunk:
        floor = need
        if whole:  # on a carved machine, the rest of the need may lie in other slots
            floor = self._nothing[:] if self.node_index.is_carved else need[:]
            floor[0] = max(floor[0], usable.fewest_cpus)
        return Chunk(units, need, floor, spread, whole, usable, self.empty.fit.timeline.index.sets_for(floor))

    def _need(self, task_group: TaskGroup, tasks: i64, rules: ClassRules, resv_columns: vec[i64]) -> vec[i64]:
        need = self._nothing[:]
        for name, amount in task_group.per_task.items():
            step = rules.quantum if rules.quantum and name == MEMORY else i64(0)
            need[self._numbers[name]] = round_up(amount, step) * tasks
        for resv_column in resv_columns:
            need[resv_column] = need[0]
        return need

    def _usable_nodes(self, region: Region, wanted: NodeFilter) -> NodeSet:
        usable = region.node_sets.get(wanted)
        if usable is None:
            if len(region.node_sets) >= CACHED:
                region.node_sets.clear()
            usable = self.node_index.node_set(region.members & self.node_index.matching(wanted))
            region.node_sets[wanted] = usable
        return usable


def _stage_of(resource: str) -> int:
    return CPU_STAGE if resource == CPUS else SIZE_STAGE if resource in SIZES else DEVICE_STAGE


def _hardest_first(chunk: Chunk) -> tuple[bool, int]:
    """Chunks that can spread take what the others leave."""
    return chunk.most > 1, len(chunk.usable.nodes)
