"""Works out why the catalog has no option for a job. This is done only when asked for."""

from dataclasses import replace

from slotwise.engine.catalog import Catalog
from slotwise.engine.refusal import Refusal
from slotwise.model.job import ANY_RESERVATION, NodeFilter, Owner, Shape, TaskGroup
from slotwise.model.resources import FOREVER, MEMORY, round_up

NOWHERE = "a place in its partition, pool, node set and reservation"


def explain(catalog: Catalog, shape: Shape, owner: Owner) -> Refusal:
    """The first obstacle to a shape for which the catalog has no option, or none any more."""
    return _scope_obstacle(catalog, shape, owner) or _node_obstacle(catalog, shape, owner)


def _scope_obstacle(catalog: Catalog, shape: Shape, owner: Owner) -> Refusal | None:
    scope = shape.scope
    partitions = catalog.atlas.partitions_for(scope.partition)
    if scope.partition and not partitions:
        return Refusal("unknown partition", scope.partition)
    longest = max([partition.max_time or FOREVER for partition in partitions], default=FOREVER)
    if longest < shape.limit < FOREVER:
        return Refusal("limit too long", scope.partition or partitions[0].name, shape.limit, longest)
    if scope.reservation and not catalog.entries_for(shape, owner):
        names = [entry.reservation.name for entry in catalog.calendar.entries]
        known = scope.reservation in names or (scope.reservation == ANY_RESERVATION and bool(names))
        return Refusal("not admitted" if known else "unknown reservation", scope.reservation)
    return None


def _node_obstacle(catalog: Catalog, shape: Shape, owner: Owner) -> Refusal:
    """Judges by the region that comes closest: the one with no obstacle, or else the one with most."""
    entries = catalog.entries_for(shape, owner) if shape.scope.reservation else []
    rules = catalog.classes.for_owner(owner)
    every = catalog.regions(shape.scope, entries[0] if entries else None, rules)
    regions = [region for region in every if region.members and catalog.is_right_size(shape, region, rules)]
    if not regions and any(region.members for region in every):
        return Refusal("no such size", rules.name, rules.size_of(shape.groups[0].per_task[MEMORY]))
    obstacles = []
    for region in regions:
        if shape.limit == FOREVER or shape.limit <= region.max_time:
            found = [
                _group_obstacle(catalog, _rounded(group, rules.quantum), region.members)
                for group in shape.groups
            ]
            needed = sum([-(-group.tasks // (group.tasks_per_node or group.tasks)) for group in shape.groups])
            if not any(found) and needed > region.members.bit_count():
                found = [Refusal("too few nodes", "nodes", needed, region.members.bit_count())]
            if not any(found):
                return Refusal("no gap" if catalog.calendar.entries else "no layout")
            obstacles += [each for each in found if each]
    closest = max(obstacles, key=lambda each: each.available, default=Refusal("no such node", NOWHERE))
    if catalog.atlas.partitions or rules.given.nodepool:
        return replace(closest, holder="its partition" if catalog.atlas.partitions else "its pool")
    return closest


def _rounded(group: TaskGroup, quantum: int) -> TaskGroup:
    per_task = {
        name: int(round_up(a, quantum if name == MEMORY else 0)) for name, a in group.per_task.items()
    }
    return TaskGroup(group.tasks, per_task, group.tasks_per_node, group.nodes)


def _group_obstacle(catalog: Catalog, group: TaskGroup, region: int) -> Refusal | None:
    atlas = catalog.atlas
    builds = atlas.builds(region & atlas.matching(group.nodes))
    if not builds:
        return Refusal("no such node", _unmet(catalog, group.nodes, region))
    together = min(group.tasks_per_node, group.tasks) or 1
    for resource, amount in group.per_task.items():
        total = sum([count * has.get(resource, 0) for has, count in builds])
        largest = max([has.get(resource, 0) for has, _ in builds])
        node_is_the_bar = group.tasks_per_node > 0 and largest < min(total, amount * together)
        if amount * group.tasks > total and not node_is_the_bar:
            return Refusal("more than there is", resource, amount * group.tasks, total)
        if amount * together > largest:
            return Refusal("more than a node has", resource, amount * together, largest)
    if not group.tasks_per_node:
        room = sum([count * _tasks_on(has, group) for has, count in builds])
        return Refusal("no layout", "tasks", group.tasks, room) if room < group.tasks else None
    needed = -(-group.tasks // together)
    enough = sum([count for has, count in builds if _tasks_on(has, group) >= together])
    return Refusal("too few nodes", "nodes", needed, enough) if enough < needed else None


def _tasks_on(has: dict[str, int], group: TaskGroup) -> int:
    return min([has.get(name, 0) // amount for name, amount in group.per_task.items() if amount])


def _unmet(catalog: Catalog, wanted: NodeFilter, region: int) -> str:
    """A requirement that no node of the region meets, or else all of them together."""
    each = [(f"feature {name}", NodeFilter(features=frozenset([name]))) for name in sorted(wanted.features)]
    each += [(f"os {wanted.os}", NodeFilter(os=wanted.os))] if wanted.os else []
    each += [(f"arch {wanted.arch}", NodeFilter(arch=wanted.arch))] if wanted.arch else []
    each += [
        (f"{c.resource} {c.operator} {c.amount}", NodeFilter(comparisons=(c,))) for c in wanted.comparisons
    ]
    each += [(f"host {min(wanted.hosts)}", NodeFilter(hosts=wanted.hosts))] if wanted.hosts else []
    unmet = [words for words, alone in each if not region & catalog.atlas.matching(alone)]
    if not region or not each:
        return NOWHERE
    return unmet[0] if unmet else " and ".join([words for words, _ in each])
