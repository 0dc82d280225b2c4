"""Turns a job's shapes into the options that placement works with."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.calendar import Calendar, Entry
from slotwise.engine.classes import Area, Classes, Rules
from slotwise.engine.jobs import Line
from slotwise.engine.request import Option, Part
from slotwise.engine.search import Search
from slotwise.engine.territory import CACHED, Atlas, Territory
from slotwise.model.job import ANY_RESERVATION, NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.policy import Policy
from slotwise.model.resources import CPUS, FOREVER, MEMORY, SIZES, round_up

DEVICE_STAGE: Final = 0
SIZE_STAGE: Final = 1
CPU_STAGE: Final = 2
"""The order in which a claim takes resources. The fewer jobs need one, the less it costs to keep it idle."""


class Region:
    """One choice of node set, partition and class area that a job's scope allows."""

    def __init__(self, members: int, max_time: int | None, area: Area, choice: i64) -> None:
        self.members: Final = members & area.members
        self.max_time: Final[i64] = FOREVER if max_time is None else max_time
        self.area: Final = area
        self.choice: Final = choice
        """Which of the node set's values it stands for."""
        self.territories: Final[dict[NodeFilter, Territory]] = {}


class Catalog:
    def __init__(
        self,
        atlas: Atlas,
        resources: list[str],
        calendar: Calendar,
        classes: Classes,
        bare: Search,
        policy: Policy,
    ) -> None:
        self.atlas: Final = atlas
        self.calendar: Final = calendar
        self.classes: Final = classes
        self.bare: Final = bare
        """Searches a timeline that has only the calendar on it."""
        self.stages: Final = vec[i64]([_stage_of(name) for name in resources + [CPUS] * calendar.gates])
        self._numbers: Final = {name: number for number, name in enumerate(resources)}
        self._nothing: Final = vec[i64]([0] * (len(resources) + calendar.gates))
        self._cycle: Final[i64] = policy.cycle
        self._one_task_a_node: Final = policy.node_access == "single-task"
        self._regions: Final[list[dict[object, list[Region]]]] = [{} for _ in classes.in_order]

    def options(self, shapes: list[Shape], owner: Owner) -> list[Option]:
        """The ways in which a job could run on the empty cluster, the preferred one first."""
        options: list[Option] = []
        for number in range(len(shapes)):
            shape = shapes[number]
            if not shape.scope.reservation:
                self._add_options(options, shape, number, owner, None)
            else:
                for entry in self.entries_for(shape, owner):
                    self._add_options(options, shape, number, owner, entry)
        return options

    def imposed(self, shape: Shape, owner: Owner) -> Option:
        """The option of a single task that already runs, whether or not the cluster has a place for it."""
        parts: list[Part] = []
        rules, gates = self.classes.for_owner(owner), self.calendar.barred(owner, shape.limit)
        anywhere = self.atlas.territory(self.atlas.everywhere)
        self._add_parts(parts, shape.groups[0], shape.scope, rules, anywhere, gates)
        return Option(parts, shape.limit, round_up(shape.limit, self._cycle), 0, False)

    def entries_for(self, shape: Shape, owner: Owner) -> list[Entry]:
        """The reservations that the shape names and may enter."""
        return [
            entry
            for entry in self.calendar.entries
            if shape.scope.reservation in (entry.reservation.name, ANY_RESERVATION)
            and entry.reservation.access.admits(owner, shape.limit)
        ]

    def regions(self, scope: Scope, entry: Entry | None, rules: Rules) -> list[Region]:
        key = scope if entry is None else (scope, entry)
        regions = self._regions[rules.number].get(key)
        if regions is None:
            atlas = self.atlas
            members = atlas.everywhere if entry is None else entry.members
            if scope.exclusive or rules.takes_machines:
                members &= atlas.first_slots
            partitions = [(atlas.in_partition(p), p.max_time) for p in atlas.partitions_for(scope.partition)]
            if not atlas.partitions and not scope.partition:
                partitions = [(members, None)]
            regions = self._regions[rules.number][key] = [
                Region(members & alike & inside, max_time, area, choice)
                for choice, alike in enumerate(atlas.alike(scope.node_set))
                for inside, max_time in partitions
                for area in rules.areas
            ]
        return regions

    def earliest_if_empty(self, option: Option) -> i64:
        """When the option could start if no other job were there, or FOREVER."""
        now = self.bare.fit.timeline.now
        if len(self.bare.seating.find(option, now, None, vec[i64]())):
            return now
        return self.bare.earliest(option, vec[i64](), False) if self.calendar.entries else i64(FOREVER)

    def is_possible(self, line: Line) -> bool:
        """Whether reservations still leave a line a gap. One that it is bound to may have ended."""
        if not self.calendar.entries:
            return True
        if line.possible_until < self.bare.fit.timeline.now:
            line.possible_until = min([self.earliest_if_empty(option) for option in line.options])
        return line.possible_until < FOREVER

    def _add_options(
        self, options: list[Option], shape: Shape, number: i64, owner: Owner, entry: Entry | None
    ) -> None:
        scope, rules = shape.scope, self.classes.for_owner(owner)
        gates = self.calendar.barred(owner, shape.limit)
        if entry is not None:
            gates = append(gates, entry.inside)
        chosen: i64 = -1
        for region in self.regions(scope, entry, rules):
            if (
                0 <= chosen < region.choice
                and scope.node_set is not None
                and scope.node_set.selection == "firstof"
            ):
                break
            limit = region.max_time if shape.limit == FOREVER else shape.limit  # the partition's, if none
            parts: list[Part] = []
            for group in shape.groups:
                self._add_parts(parts, group, scope, rules, self._territory(region, group.nodes), gates)
            if len(parts) > 1:
                parts.sort(key=_hardest_first)
            option = Option(parts, limit, round_up(limit, self._cycle), number, region.area.is_part)
            allowed = limit <= region.max_time and self.is_right_size(shape, region, rules)
            if allowed and self.earliest_if_empty(option) < FOREVER:
                options.append(option)
                chosen = region.choice

    def is_right_size(self, shape: Shape, region: Region, rules: Rules) -> bool:
        """For classes that take only machines of the size asked for."""
        if not region.area.memory:
            return True
        group = shape.groups[0]
        memory = group.per_task.get(MEMORY, 0) * (min(group.tasks_per_node, group.tasks) or 1)
        return not memory or rules.size_of(memory) == region.area.memory

    def _add_parts(
        self,
        parts: list[Part],
        group: TaskGroup,
        scope: Scope,
        rules: Rules,
        territory: Territory,
        gates: vec[i64],
    ) -> None:
        per_node = i64(1) if self._one_task_a_node else group.tasks_per_node
        if not per_node and len(territory.nodes) == 1:
            per_node = group.tasks
        together = max(1, min(per_node, group.tasks))
        whole = scope.exclusive or rules.takes_machines
        need = self._need(group, together, rules, gates)
        parts.append(self._part(group.tasks // together, need, not per_node, whole, territory))
        if group.tasks % together:
            need = self._need(group, group.tasks % together, rules, gates)
            parts.append(self._part(1, need, False, whole, territory))

    def _part(self, units: i64, need: vec[i64], spread: bool, whole: bool, territory: Territory) -> Part:
        floor = need
        if whole:  # on a carved machine, the rest of the need may lie in other slots
            floor = self._nothing[:] if self.atlas.is_carved else need[:]
            floor[0] = max(floor[0], territory.fewest_cpus)
        return Part(
            units, need, floor, spread, whole, territory, self.bare.fit.timeline.index.sets_for(floor)
        )

    def _need(self, group: TaskGroup, tasks: i64, rules: Rules, gates: vec[i64]) -> vec[i64]:
        need = self._nothing[:]
        for name, amount in group.per_task.items():
            step = rules.quantum if rules.quantum and name == MEMORY else i64(0)
            need[self._numbers[name]] = round_up(amount, step) * tasks
        for gate in gates:
            need[gate] = need[0]
        return need

    def _territory(self, region: Region, wanted: NodeFilter) -> Territory:
        territory = region.territories.get(wanted)
        if territory is None:
            if len(region.territories) >= CACHED:
                region.territories.clear()
            territory = self.atlas.territory(region.members & self.atlas.matching(wanted))
            region.territories[wanted] = territory
        return territory


def _stage_of(resource: str) -> int:
    return CPU_STAGE if resource == CPUS else SIZE_STAGE if resource in SIZES else DEVICE_STAGE


def _hardest_first(part: Part) -> tuple[bool, int]:
    """Parts that can spread take what the others leave."""
    return part.most > 1, len(part.territory.nodes)
