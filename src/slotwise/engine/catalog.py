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
        self._regions: Final[dict[object, list[Region]]] = {}

    def options(self, shapes: list[Shape], owner: Owner) -> list[Option]:
        """The ways in which a job could run on the empty cluster, the preferred one first."""
        options: list[Option] = []
        for number in range(len(shapes)):
            shape, before = shapes[number], len(options)
            if not shape.scope.reservation:
                self._add_options(options, shape, number, owner, None)
            else:
                for entry in self.entries_for(shape, owner):
                    self._add_options(options, shape, number, owner, entry)
            if shape.scope.node_set is not None and shape.scope.node_set.selection == "firstof":
                del options[before + 1 :]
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
        key = scope if entry is None else (scope, entry)
        regions = self._regions.get(key)
        if regions is None:
            atlas = self.atlas
            members = atlas.everywhere if entry is None else entry.members
            partitions = [(atlas.in_partition(p), p.max_time) for p in atlas.partitions_for(scope.partition)]
            if not atlas.partitions and not scope.partition:
                partitions = [(members, None)]
            regions = self._regions[key] = [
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

    def _add_options(
        self, options: list[Option], shape: Shape, number: i64, owner: Owner, entry: Entry | None
    ) -> None:
        gates = self.calendar.barred(owner, shape.limit)
        if entry is not None:
            gates = append(gates, entry.inside)
        for region in self.regions(shape.scope, entry):
            limit = region.max_time if shape.limit == FOREVER else shape.limit  # the partition's, if none
            parts: list[Part] = []
            for group in shape.groups:
                self._add_parts(
                    parts, group, shape.scope.exclusive, self._territory(region, group.nodes), gates
                )
            if len(parts) > 1:
                parts.sort(key=_hardest_first)
            option = Option(parts, limit, number)
            if limit <= region.max_time and self.earliest_if_empty(option) < FOREVER:
                options.append(option)

    def _add_parts(
        self, parts: list[Part], group: TaskGroup, whole: bool, territory: Territory, gates: vec[i64]
    ) -> None:
        per_node = (
            group.tasks if len(territory.nodes) == 1 and not group.tasks_per_node else group.tasks_per_node
        )
        together = max(1, min(per_node, group.tasks))
        index = self._bare.fit.timeline.index
        need = self._need(group, together, gates)
        parts.append(Part(group.tasks // together, need, not per_node, whole, territory, index))
        if group.tasks % together:
            parts.append(
                Part(1, self._need(group, group.tasks % together, gates), False, whole, territory, index)
            )

    def _need(self, group: TaskGroup, tasks: i64, gates: vec[i64]) -> vec[i64]:
        need = self._nothing[:]
        for name, amount in group.per_task.items():
            need[self._numbers[name]] = amount * tasks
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


def _hardest_first(part: Part) -> tuple[bool, int]:
    """Parts that can spread take what the others leave."""
    return part.most > 1, len(part.territory.nodes)
