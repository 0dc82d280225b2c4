"""Turns a job's shapes into the options that placement works with."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.calendar import Calendar, Entry
from slotwise.engine.jobs import Line
from slotwise.engine.request import Option, Part
from slotwise.engine.search import Search
from slotwise.engine.territory import CACHED, Atlas, Territory
from slotwise.model.job import ANY_RESERVATION, NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.resources import FOREVER


class Region:
    """One choice of partition and node set that a scope allows."""

    def __init__(self, members: int, max_time: int | None) -> None:
        self.members: Final = members
        self.max_time: Final[i64] = FOREVER if max_time is None else max_time
        self.territories: Final[dict[NodeFilter, Territory]] = {}


class Catalog:
    def __init__(self, atlas: Atlas, resources: list[str], calendar: Calendar, bare: Search) -> None:
        """`bare` searches a timeline that has only the calendar on it."""
        self.atlas: Final = atlas
        self.calendar: Final = calendar
        self._numbers: Final = {name: number for number, name in enumerate(resources)}
        self._nothing: Final = vec[i64]([0] * (len(resources) + calendar.gates))
        self._bare: Final = bare
        self._regions: Final[dict[tuple[Scope, Entry | None], list[Region]]] = {}

    def options(self, shapes: list[Shape], owner: Owner) -> list[Option]:
        """The ways in which a job could run on the empty cluster, the preferred one first."""
        options: list[Option] = []
        for number in range(len(shapes)):
            shape = shapes[number]
            node_set = shape.scope.node_set
            if not shape.scope.reservation:
                found = self._options_in(shape, number, owner, None)
            else:
                found = [
                    o
                    for e in self.entries_for(shape, owner)
                    for o in self._options_in(shape, number, owner, e)
                ]
            options += found[:1] if node_set is not None and node_set.selection == "firstof" else found
        return options

    def entries_for(self, shape: Shape, owner: Owner) -> list[Entry]:
        """The reservations that the shape names and may enter."""
        return [
            entry
            for entry in self.calendar.entries
            if shape.scope.reservation in (entry.reservation.name, ANY_RESERVATION)
            and entry.reservation.access.admits(owner, shape.limit)
        ]

    def regions(self, scope: Scope, entry: Entry | None) -> list[Region]:
        regions = self._regions.get((scope, entry))
        if regions is None:
            atlas = self.atlas
            members = atlas.everywhere if entry is None else entry.members
            partitions = [(atlas.in_partition(p), p.max_time) for p in atlas.partitions_for(scope.partition)]
            if not atlas.partitions and not scope.partition:
                partitions = [(members, None)]
            regions = self._regions[scope, entry] = [
                Region(members & alike & inside, max_time)
                for alike in atlas.alike(scope.node_set)
                for inside, max_time in partitions
            ]
        return regions

    def earliest_if_empty(self, option: Option) -> i64:
        """When the option could start if no other job were there, or FOREVER."""
        now = self._bare.fit.timeline.now
        if len(self._bare.seating.find(option, now, None, vec[i64]())):
            return now
        return self._bare.earliest(option, vec[i64]()) if self.calendar.entries else FOREVER

    def is_possible(self, line: Line) -> bool:
        """Whether reservations still leave a line a gap. One that it is bound to may have ended."""
        if not self.calendar.entries:
            return True
        if line.possible_until < self._bare.fit.timeline.now:
            line.possible_until = min([self.earliest_if_empty(option) for option in line.options])
        return line.possible_until < FOREVER

    def _options_in(self, shape: Shape, number: i64, owner: Owner, entry: Entry | None) -> list[Option]:
        gates = self.calendar.barred(owner, shape.limit) if self.calendar.entries else []
        if entry is not None:
            gates.append(entry.inside)
        options = []
        for region in self.regions(shape.scope, entry):
            # A job without a limit takes the partition's.
            limit = region.max_time if shape.limit == FOREVER else shape.limit
            parts: list[Part] = []
            if limit <= region.max_time and all(
                self._add_parts(parts, g, shape, region, gates) for g in shape.groups
            ):
                if len(parts) > 1:
                    parts.sort(key=_hardest_first)
                option = Option(parts, limit, number)
                if self.earliest_if_empty(option) < FOREVER:
                    options.append(option)
        return options

    def _add_parts(
        self, parts: list[Part], group: TaskGroup, shape: Shape, region: Region, gates: list[int]
    ) -> bool:
        """Say whether the cluster knows all the resources that the group needs."""
        task = self._nothing[:]
        for name, amount in group.per_task.items():
            if name in self._numbers:
                task[self._numbers[name]] = amount
            elif amount:
                return False
        for gate in gates:
            task[gate] = task[0]
        territory = self._territory(region, group.nodes)
        per_node = group.tasks_per_node or (group.tasks if len(territory.nodes) == 1 else 0)
        if per_node >= group.tasks or not per_node:
            together = group.tasks if per_node else 1
            parts.append(self._part(group.tasks // together, task, together, True, shape, territory))
            return True
        parts.append(self._part(group.tasks // per_node, task, per_node, False, shape, territory))
        if group.tasks % per_node:
            parts.append(self._part(1, task, group.tasks % per_node, False, shape, territory))
        return True

    def _part(
        self, units: i64, task: vec[i64], tasks: i64, spread: bool, shape: Shape, territory: Territory
    ) -> Part:
        need = task[:]
        for resource in range(len(need)):
            need[resource] *= tasks
        part = Part(units, need, spread, shape.scope.exclusive, territory)
        index = self._bare.fit.timeline.index
        for resource in range(index.resources):
            if need[resource]:
                amount = need[resource] if resource else part.least_cpus
                part.lookups = append(part.lookups, index.set_for(resource, amount))
        return part

    def _territory(self, region: Region, wanted: NodeFilter) -> Territory:
        territory = region.territories.get(wanted)
        if territory is None:
            if len(region.territories) >= CACHED:
                region.territories.clear()
            territory = self.atlas.territory(region.members & self.atlas.matching(wanted))
            region.territories[wanted] = territory
        return territory


def _hardest_first(part: Part) -> tuple[bool, int]:
    """Parts that can spread take what the others leave."""
    return part.most > 1, len(part.territory.nodes)
