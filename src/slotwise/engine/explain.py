"""Works out why the request builder has no request for a job. This is done only when asked for."""

from slotwise.engine.request_builder import RequestBuilder
from slotwise.model.job import ANY_RESERVATION, NodeFilter, Owner, Shape, TaskGroup
from slotwise.model.refusal import Refusal
from slotwise.model.resources import FOREVER, MEMORY, round_up


def explain(builder: RequestBuilder, shape: Shape, owner: Owner) -> Refusal:
    """The first obstacle to a shape for which the request builder has no request, or none any more."""
    return _scope_obstacle(builder, shape, owner) or _node_obstacle(builder, shape, owner)


def _scope_obstacle(builder: RequestBuilder, shape: Shape, owner: Owner) -> Refusal | None:
    scope = shape.scope
    partitions = builder.node_index.partitions_for(scope.partition)
    if scope.partition and not partitions:
        return Refusal("unknown partition", scope.partition)
    longest = max([partition.max_time or FOREVER for partition in partitions], default=FOREVER)
    if longest < shape.limit < FOREVER:
        return Refusal("limit too long", scope.partition or partitions[0].name, shape.limit, longest)
    if scope.reservation and not builder.reservations_for(shape, owner):
        names = [resv.given.name for resv in builder.calendar.reservations]
        known = scope.reservation in names or (scope.reservation == ANY_RESERVATION and bool(names))
        return Refusal("not admitted" if known else "unknown reservation", scope.reservation)
    return None


def _node_obstacle(builder: RequestBuilder, shape: Shape, owner: Owner) -> Refusal:
    """Judges by the region that comes closest: the one with no obstacle, or else the one with most."""
    reservations = builder.reservations_for(shape, owner) if shape.scope.reservation else []
    rules = builder.classes.for_owner(owner)
    every = builder.regions(shape.scope, reservations[0] if reservations else None, rules)
    regions = [region for region in every if region.members and builder.is_right_size(shape, region, rules)]
    if not regions and any(region.members for region in every):
        return Refusal("no such size", rules.name, rules.size_of(shape.groups[0].per_task[MEMORY]))
    obstacles = []
    for region in regions:
        if shape.limit == FOREVER or shape.limit <= region.max_time:
            found = [
                _group_obstacle(builder, _rounded(task_group, rules.quantum), region.members)
                for task_group in shape.groups
            ]
            needed = sum(
                [
                    -(-task_group.tasks // (task_group.tasks_per_node or task_group.tasks))
                    for task_group in shape.groups
                ]
            )
            if not any(found) and needed > region.members.bit_count():
                found = [Refusal("too few nodes", "nodes", needed, region.members.bit_count())]
            if not any(found):
                return Refusal("no gap" if builder.calendar.has_any else "no layout")
            obstacles += [each for each in found if each]
    closest = max(obstacles, key=lambda each: each.available, default=Refusal("no such node"))
    if builder.node_index.partitions or rules.given.nodepool:
        return closest._replace(within="partition" if builder.node_index.partitions else "pool")
    return closest


def _rounded(task_group: TaskGroup, quantum: int) -> TaskGroup:
    per_task = {
        name: int(round_up(a, quantum if name == MEMORY else 0)) for name, a in task_group.per_task.items()
    }
    return TaskGroup(task_group.tasks, per_task, task_group.tasks_per_node, task_group.nodes)


def _group_obstacle(builder: RequestBuilder, task_group: TaskGroup, region: int) -> Refusal | None:
    node_index = builder.node_index
    builds = node_index.builds(region & node_index.matching(task_group.nodes))
    if not builds:
        return Refusal("no such node", unmet=_unmet(builder, task_group.nodes, region))
    together = task_group.together()
    for resource, amount in task_group.per_task.items():
        total = sum([count * has.get(resource, 0) for has, count in builds])
        largest = max([has.get(resource, 0) for has, _ in builds])
        node_is_the_bar = task_group.tasks_per_node > 0 and largest < min(total, amount * together)
        if amount * task_group.tasks > total and not node_is_the_bar:
            return Refusal("more than there is", resource, amount * task_group.tasks, total)
        if amount * together > largest:
            return Refusal("more than a node has", resource, amount * together, largest)
    if not task_group.tasks_per_node:
        room = sum([count * _tasks_on(has, task_group) for has, count in builds])
        return Refusal("no layout", "tasks", task_group.tasks, room) if room < task_group.tasks else None
    needed = -(-task_group.tasks // together)
    enough = sum([count for has, count in builds if _tasks_on(has, task_group) >= together])
    return Refusal("too few nodes", "nodes", needed, enough) if enough < needed else None


def _tasks_on(has: dict[str, int], task_group: TaskGroup) -> int:
    return min([has.get(name, 0) // amount for name, amount in task_group.per_task.items() if amount])


def _unmet(builder: RequestBuilder, wanted: NodeFilter, region: int) -> tuple[tuple[str, str], ...]:
    """A requirement that no node of the region meets, or else all of them together."""
    each = {("feature", name): NodeFilter(features=frozenset([name])) for name in sorted(wanted.features)}
    each |= {("os", wanted.os): NodeFilter(os=wanted.os)} if wanted.os else {}
    each |= {("arch", wanted.arch): NodeFilter(arch=wanted.arch)} if wanted.arch else {}
    each |= {
        (c.resource, f"{c.operator} {c.amount}"): NodeFilter(comparisons=(c,)) for c in wanted.comparisons
    }
    each |= {("host", min(wanted.hosts)): NodeFilter(hosts=wanted.hosts)} if wanted.hosts else {}
    unmet = [key for key, alone in each.items() if not region & builder.node_index.matching(alone)]
    return tuple(unmet[:1] or each) if region else ()
