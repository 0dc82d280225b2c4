"""A site's capacity for pilots, from its snapshot: the largest that it takes, and those that start now."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from slotwise.advice.outlook import Outlook
from slotwise.advice.windows import PartitionWindows, WindowQuery
from slotwise.advice.windows import largest as largest_that
from slotwise.common.batch_system import Size
from slotwise.common.quantities import HOUR, WEEK
from slotwise.engine import ClusterState, LimitCounter
from slotwise.formats.settings.pilots import Site
from slotwise.formats.settings.site_options import sbatch_options
from slotwise.model.cluster import Node, Partition, host_of
from slotwise.model.job import Owner, Scope, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER, GPUS, MEMORY
from slotwise.model.snapshot import Snapshot
from slotwise.pilots.situation import Hole
from slotwise.pilots.sizing import MINUTE, whole_minutes
from slotwise.slurm.syntax import hosts


class Capacity(Struct, frozen=True):
    """What a site has to offer. See `SiteView`."""

    largest: Size
    cpus: int
    holes: list[Hole] | None = None
    hosts: frozenset[str] = frozenset()
    """Those on which its pilots may run."""


class FreeRoom(NamedTuple):
    """What stays free on one node for some time."""

    size: Size
    is_exclusive: bool = False
    """One job takes all of it."""


def capacity_of(site: Site, snapshot: Snapshot | None, avoided: Collection[str] = ()) -> Capacity:
    size, cpus = largest(site, snapshot)
    if snapshot is None:
        return Capacity(size, cpus)
    return Capacity(size, cpus, holes(site, snapshot, avoided), usable_hosts(site, snapshot))


def largest(site: Site, snapshot: Snapshot | None) -> tuple[Size, int]:
    """What a pilot may be, and the site's cpus in all."""
    partitions = _partitions(site, snapshot) if snapshot else []
    limit = max((each.max_time or FOREVER for each in partitions), default=FOREVER)
    seconds = min(site.walltime or FOREVER, limit)
    seconds = WEEK if seconds == FOREVER else seconds
    rooms = _rooms(snapshot, partitions) if snapshot else Counter()
    if not rooms:
        cpus = site.cpus or site.min_cpus
        total = site.size or cpus * max(site.max_pilots, 1)
        return Size(cpus, seconds, site.memory or 0, site.gpus or 0), total
    room = _usual_room(site, rooms)
    cpus = max(min(site.cpus or room.cpus, room.cpus), site.min_cpus)
    memory = min(site.memory, room.memory or FOREVER) if site.memory else room.memory * cpus // room.cpus
    gpus = room.gpus if site.gpus is None else site.gpus
    total = site.size or sum(each.cpus * count for each, count in rooms.items())
    size = Size(cpus, seconds, min(memory, _most_memory(partitions, cpus)), gpus)
    if snapshot and snapshot.cluster.policy.accounting():
        return _within_limits(site, snapshot, partitions[0].name, size, total)
    return size, total


def _within_limits(
    site: Site, snapshot: Snapshot, partition: str, size: Size, total: int
) -> tuple[Size, int]:
    """The largest pilot that its association and QOS allow, and the cpus that they allow in all."""
    state, owner = ClusterState(replace(snapshot, running=[], waiting=[]), FOREVER), _owner(site, snapshot)

    def limits(each: Size) -> list[tuple[LimitCounter, int]]:
        task = {CPUS: each.cpus, MEMORY: each.memory, GPUS: each.gpus}
        shape = Shape([TaskGroup(1, task, 1)], each.seconds, Scope(partition))
        group = state.scheduler.unlimited_group([shape], owner)
        return state.standing(group) if group.requests else []

    def shrunk(wanted: int, least: int, sized: Callable[[int], Size]) -> int:
        return max(
            least,
            largest_that(
                least, wanted, lambda n: all(asked <= limit.most for limit, asked in limits(sized(n)))
            ),
        )

    gpus = shrunk(size.gpus, min(site.gpus or 0, 1), lambda n: Size(1, MINUTE, 0, n))
    # Under a limit on cpu minutes, a pilot gives up cpus before it gets too short for most tasks.
    useful = MINUTE * shrunk(
        min(size.seconds, HOUR) // MINUTE, 1, lambda n: Size(site.min_cpus, n * MINUTE, 0, gpus)
    )
    cpus = shrunk(size.cpus, site.min_cpus, lambda n: Size(n, useful, 0, gpus))
    memory = size.memory if site.memory else size.memory * cpus // size.cpus
    memory = shrunk(memory, min(memory, 1), lambda n: Size(cpus, useful, n, gpus))
    minutes = shrunk(size.seconds // MINUTE, 1, lambda n: Size(cpus, n * MINUTE, memory, gpus))
    allowed = Size(
        cpus, size.seconds if minutes == size.seconds // MINUTE else minutes * MINUTE, memory, gpus
    )
    at_once = [limit.most // asked for limit, asked in limits(allowed) if asked and not limit.is_per_job]
    return allowed, min([total, *(max(1, each) * cpus for each in at_once)])


def _owner(site: Site, snapshot: Snapshot) -> Owner:
    options, caller = sbatch_options(site.options) if site.kind == "slurm" else {}, snapshot.caller
    account, qos = site.account or options.get("account"), site.qos or options.get("qos")
    return replace(caller, account=account or caller.account, qos=qos or caller.qos)


def holes(site: Site, snapshot: Snapshot, avoided: Collection[str] = ()) -> list[Hole]:
    """The pilots that would start now and delay no planned job, the widest first. One node's may overlap."""
    most, partitions = largest(site, snapshot)[0], _partitions(site, snapshot)
    bad_nodes = {node.name for node in snapshot.cluster.nodes if host_of(node.name) in avoided}
    partitions = [replace(each, nodes=each.nodes - bad_nodes) for each in partitions]
    free = _free(site, snapshot, partitions, most)
    return holes_in(free, most, site.min_cpus, partial(_most_memory, partitions))


def holes_in(
    free: Iterable[FreeRoom],
    most: Size,
    min_cpus: int,
    most_memory: Callable[[int], int] = lambda cpus: FOREVER,
) -> list[Hole]:
    """The pilots, no larger than `most`, that fit into free room. `most_memory` is by a pilot's cpus."""
    found: Counter[Size] = Counter()
    for room, nodes in Counter(free).items():
        seconds = most.seconds if room.size.seconds >= most.seconds else whole_minutes(room.size.seconds)
        for cpus, memory, gpus, count in _pilots_in(room, most):
            if cpus >= min_cpus and seconds >= MINUTE:
                found[Size(cpus, seconds, min(memory, most_memory(cpus)), gpus)] += count * nodes
    return [Hole(size, count) for size, count in sorted(found.items(), reverse=True)]


def usable_hosts(site: Site, snapshot: Snapshot) -> frozenset[str]:
    """Those on which its pilots may run. HTCondor's slots are named SLOT@HOST."""
    allowed = {name for partition in _partitions(site, snapshot) for name in partition.nodes}
    names = (node.name for node in snapshot.cluster.nodes if node.available and node.name in allowed)
    return frozenset(host_of(name) for name in names)


def _partitions(site: Site, snapshot: Snapshot) -> list[Partition]:
    """Those that its pilots go to, each with only the nodes that the options allow."""
    cluster = snapshot.cluster
    allowed = frozenset(node.name for node in _allowed_nodes(site, cluster.nodes))
    if not cluster.partitions:
        return [Partition("", allowed)]
    chosen = [each for each in cluster.partitions if each.name in site.partition.split(",")]
    if not site.partition:
        chosen = [each for each in cluster.partitions if each.default] or list(cluster.partitions)
    return [replace(each, nodes=each.nodes & allowed) for each in chosen]


def _allowed_nodes(site: Site, nodes: tuple[Node, ...]) -> list[Node]:
    options = sbatch_options(site.options) if site.kind == "slurm" else {}
    excluded, listed = (set(hosts(options.get(name, ""))) for name in ("exclude", "nodelist"))
    constraint = options.get("constraint", "")
    is_plain = re.fullmatch(r"[\w.:-]+([&,|][\w.:-]+)*", constraint)
    choices = [set(re.split("[&,]", each)) for each in constraint.split("|")] if is_plain else [set()]
    named = (node for node in nodes if node.name not in excluded and (not listed or node.name in listed))
    return [node for node in named if any(features <= node.features for features in choices)]


def _rooms(snapshot: Snapshot, partitions: list[Partition]) -> Counter[Size]:
    """The sizes of its nodes or slots, with how many there are of each."""
    members = [node for node in snapshot.cluster.nodes if any(node.name in each.nodes for each in partitions)]
    most_cpus = max((each.max_cpus_per_node or FOREVER for each in partitions), default=FOREVER)
    parts = [
        resources
        for node in [each for each in members if each.available] or members
        for resources in [slot.resources for slot in node.slots] or [node.resources]
    ]
    counts = Counter((each.get(CPUS, 0), each.get(MEMORY, 0), each.get(GPUS, 0)) for each in parts)
    rooms: Counter[Size] = Counter()
    for (cpus, memory, gpus), count in counts.items():
        if cpus:  # a Slurm that was not told a node's memory says 1 MB
            rooms[Size(min(cpus, most_cpus), 0, memory if memory > 1 else 0, gpus)] += count
    return rooms


def _usual_room(site: Site, rooms: Counter[Size]) -> Size:
    """Of those as large as the settings, the kind with most cpus in all. A rare giant is no measure."""
    fitting = [each for each in rooms if each.gpus >= (site.gpus or 0)] or list(rooms)
    wanted = site.cpus or site.min_cpus
    ample = [each for each in fitting if each.cpus >= wanted and each.memory >= (site.memory or 0)]
    return max(ample, key=lambda each: (each.cpus * rooms[each], each)) if ample else max(fitting)


def _most_memory(partitions: list[Partition], cpus: int) -> int:
    """For more, Slurm would refuse the pilot or add cpus to it."""
    limits = [
        min(each.max_memory_per_node or FOREVER, (each.max_memory_per_cpu or FOREVER) * cpus)
        for each in partitions
    ]
    return max(limits, default=FOREVER)


def _free(site: Site, snapshot: Snapshot, partitions: list[Partition], most: Size) -> Iterator[FreeRoom]:
    """Each node's, as `showbf` would find it: the engine decides which partitions admit pilots."""
    outlook, owner = Outlook(snapshot), _owner(site, snapshot)
    widest = max([node.resources.get(CPUS, 0) for node in snapshot.cluster.nodes], default=1)
    seen: set[int] = set()
    for partition in partitions:
        # Asking for some memory keeps the partition's default from narrowing the holes.
        query = WindowQuery(owner, partition.name, memory_per_node=min(most.memory, 1))
        longest = min(partition.max_time or FOREVER, most.seconds)
        survey = PartitionWindows(outlook, query, replace(partition, max_time=longest))
        cpus_left = largest_that(1, widest, partial(_is_allowed, survey))
        for number in survey.holes.steps.keys() - seen if cpus_left else ():
            node = outlook.state.node_index.nodes[number]
            if node.name in partition.nodes or host_of(node.name) in partition.nodes:
                seen.add(number)
                for step in survey.holes.steps[number]:
                    memory = survey.holes.free(step).get(MEMORY, 0) if most.memory else 0
                    size = Size(min(step.cpus, cpus_left), step.seconds, memory, step.gpus)
                    yield FreeRoom(size, node.exclusive or partition.exclusive)


def _is_allowed(survey: PartitionWindows, cpus: int) -> bool:
    return not survey.broken_limit(cpus, MINUTE)


def _pilots_in(room: FreeRoom, most: Size) -> Iterator[tuple[int, int, int, int]]:
    """As many of the largest as fit, and one in what they leave, as cpus, memory, GPUs and a count."""
    free, is_whole = room
    full, rest = divmod(min(free.cpus, most.cpus) if is_whole else free.cpus, most.cpus)
    gpus = min(most.gpus, free.gpus)
    with_gpus = min(full, free.gpus // gpus) if gpus else 0
    gpus_left = min(gpus, free.gpus - with_gpus * gpus)
    for cpus, each, count in (
        (most.cpus, gpus, with_gpus),
        (most.cpus, 0, full - with_gpus),
        (rest, gpus_left, 1),
    ):
        if cpus and count:
            memory = free.memory * cpus // (full * most.cpus + rest)
            yield cpus, min(most.memory, memory), each, count
