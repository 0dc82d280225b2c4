"""Makes an amount or a cluster larger or smaller: values such as +20 and -10%, and counts of nodes.

`_resized` adds and removes nodes, whatever kind of file described them. A scenario's `nodes=` and the
`--set nodes.GROUP=` of a slurm.conf both use it, and differ only in how they name nodes and word the result.
"""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import replace
from itertools import count as count_from
from itertools import islice
from typing import Final

from slotwise.common.hostlist import MOST_HOSTS
from slotwise.common.quantities import parse_duration, parse_size
from slotwise.common.text import counted
from slotwise.errors import InputError
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import CPUS, GPUS, MEMORY, SIZES

FACTORS: Final = (0.01, 100)
_RELATIVE: Final = re.compile(r"([+-])\s*(\.?\d.*?)\s*(%?)")
_NOUNS: Final = {CPUS: "cpu", GPUS: "GPU"}


def is_relative(value: str, is_count: bool = False) -> bool:
    """A minus sign alone makes a value relative only where it cannot be negative."""
    found = _RELATIVE.fullmatch(value)
    return bool(found and (is_count or found[1] == "+" or found[3]))


def changed(key: str, present: float, value: str) -> float:
    """A whole number stays whole."""
    sign, amount, percent = _parts(key, value)
    step = amount * present / 100 if percent else amount
    if not math.isfinite(step):
        raise InputError(f"{key}: {value} is too much")
    if isinstance(present, int):
        if step % 1 and not percent:
            raise InputError(f"{key}: {value} is not a whole number")
        step = math.floor(step + 0.5)
    return present + sign * step


def parse_step(key: str, value: str) -> tuple[float, float]:
    """The factor and the amount of a relative value, for many numbers at once."""
    sign, amount, percent = _parts(key, value)
    if percent and amount > (100 * FACTORS[1] if sign > 0 else 100):
        raise InputError(f"{key}: {value} is too much")
    return (1 + sign * amount / 100, 0) if percent else (1, sign * amount)


def _parts(key: str, value: str) -> tuple[int, float, bool]:
    """The sign and the amount of a relative value, and whether that is in percent."""
    if not (found := _RELATIVE.fullmatch(value)):
        raise InputError(f"{key}: expected a change such as +20 or -10%, not {value!r}")
    sign, amount, percent = found.groups()
    number = parse_number(key, amount, None if percent else _parser_of_units(key))
    return 1 if sign == "+" else -1, number, bool(percent)


def parse_factor(key: str, value: str, least: float = FACTORS[0]) -> float:
    """Of `1.2`, `1.2x`, `120%` or `+20%`."""
    if is_relative(value, is_count=True):
        factor = changed(key, 1.0, value)
    else:
        factor = parse_number(key, value.rstrip("x%")) / (100 if value.endswith("%") else 1)
    if not least <= factor <= FACTORS[1]:
        raise InputError(f"{key} must be from {least} to {FACTORS[1]} times the history's, not {factor:g}")
    return factor


def new_count(key: str, present: int, value: str) -> int:
    count = _count(key, present, value)
    if count % 1:
        raise InputError(f"{key}: {value} is not a whole number")
    if count < 0:
        raise InputError(f"{key}: there are only {present:,}")
    if count == present and re.fullmatch(r"[+-].*[1-9].*%", value):
        raise InputError(f"{key}: {value} of {present:,} rounds to none")
    return int(count)


def _count(key: str, present: int, value: str) -> float:
    return changed(key, present, value) if is_relative(value, is_count=True) else parse_number(key, value)


def parse_number(key: str, text: str, with_units: Callable[[str], int] | None = None) -> float:
    try:
        if re.fullmatch(r"\d{1,18}(\.\d*)?|\.\d+", text):
            return float(text) if "." in text else int(text)
        if with_units:
            return with_units(text)
    except ValueError as error:
        raise InputError(f"{key}: {error}") from None
    raise InputError(f"{key}: expected a number such as 20, +20 or -10%, not {text!r}")


def _parser_of_units(key: str) -> Callable[[str], int] | None:
    last = key.rpartition(".")[2].lower()
    if last in SIZES or "mem" in last:
        return parse_size
    is_time = re.search(r"time|^limit$|second|guard|cycle|duration|half.life|age.cap|floor", last)
    return parse_duration if is_time else None


def with_count(cluster: Cluster, nodes: list[Node], more: int) -> tuple[Cluster, tuple[str, ...]]:
    """For a scenario: the cluster with so many `more` of these nodes, or fewer, and a notice."""
    if not more:
        return cluster, ()
    resized, model = _resized(cluster, nodes, more)
    if more < 0:
        return resized, (f"Took away {-more:,} of the nodes, beginning with {model.name}.",)
    has = [counted(model.resources[name], noun) for name, noun in _NOUNS.items() if model.resources.get(name)]
    where = f", in {partitions}" if (partitions := _partitions_of(model, cluster)) else ""
    return resized, (f"Added {counted(more, 'node')} like {model.name}, with {' and '.join(has)}{where}.",)


def with_slurm_count(
    cluster: Cluster, group: str, members: frozenset[str], value: str
) -> tuple[Cluster, tuple[str, ...]]:
    """For `--set nodes.GROUP=VALUE`, and a notice. The `members` are those that slurm.conf calls so."""
    key = f"--set nodes.{group}"
    named = [node for node in cluster.nodes if node.name in members]
    nodes = nodes_called(cluster, group) or [node for node in named if node.available]
    if not (nodes or named):
        raise InputError(f"{key}: there is no such node")
    wanted = _count(key, len(nodes), value)
    if wanted % 1 or not 0 <= wanted <= MOST_HOSTS - len(cluster.nodes) + len(nodes):
        limits = f"it must be a whole number from 0, and a cluster may have {MOST_HOSTS:,}"
        raise InputError(f"{key}: {value} would make {wanted:,} of {len(nodes):,} nodes; {limits}")
    if not (more := int(wanted) - len(nodes)):
        return cluster, ()
    resized, model = _resized(cluster, nodes or named, more)  # such as those in the state FUTURE
    has = (f"{amount:,} {'MB' if name == MEMORY else name}" for name, amount in model.resources.items())
    change = f"added: {more:,} like" if more > 0 else f"taken away: {-more:,}, beginning with"
    where = _partitions_of(model, cluster) or "no partition"
    return resized, (f"Nodes {change} {model.name} ({', '.join(has)}) in {where}.",)


def _resized(cluster: Cluster, nodes: list[Node], more: int) -> tuple[Cluster, Node]:
    """The commonest kind among the `nodes` grows, or shrinks first. With the last node of that kind."""
    alike = commonest(cluster, nodes)
    if more > 0:
        return _with_copies(cluster, alike, more), alike[-1]
    # They are taken out of service and not removed, so that whatever names them stays valid.
    gone = set(islice(dict.fromkeys(node.name for node in (*reversed(alike), *reversed(nodes))), -more))
    kept = (replace(node, available=False) if node.name in gone else node for node in cluster.nodes)
    return replace(cluster, nodes=tuple(kept)), alike[-1]


def _with_copies(cluster: Cluster, alike: list[Node], copies: int) -> Cluster:
    model, taken = alike[-1], {node.name for node in cluster.nodes}
    free = (name for serial in count_from(1) if (name := f"{_stem(model.name)}-new{serial}") not in taken)
    added, place = list(islice(free, copies)), cluster.nodes.index(model) + 1
    new = (replace(model, name=name, available=True, state="") for name in added)
    cluster = replace(cluster, nodes=(*cluster.nodes[:place], *new, *cluster.nodes[place:]))
    return with_members_added(cluster, {node.name for node in alike}, added)


def with_members_added(cluster: Cluster, alike: set[str], added: Collection[str]) -> Cluster:
    """The new nodes join each partition, pool, reservation, outage and switch that has all of `alike`."""

    def grown(members: frozenset[str]) -> frozenset[str]:
        return members.union(added) if alike <= members else members

    def shared(members: frozenset[str]) -> frozenset[str]:
        return grown(members) if _is_shared(members, len(cluster.nodes) - len(added)) else members

    pools = (replace(each, nodes=each.nodes and grown(each.nodes)) for each in cluster.sharing.pools)
    if slurm := cluster.policy.slurm:
        switches = tuple(replace(each, nodes=grown(each.nodes)) for each in slurm.switches)
        saving = tuple(replace(each, nodes=grown(each.nodes)) for each in slurm.power_saving)
        slurm = replace(slurm, switches=switches, power_saving=saving)
    return replace(
        cluster,
        policy=replace(cluster.policy, slurm=slurm),
        outages=tuple(replace(each, nodes=shared(each.nodes)) for each in cluster.outages),
        partitions=tuple(replace(each, nodes=grown(each.nodes)) for each in cluster.partitions),
        reservations=tuple(replace(each, nodes=shared(each.nodes)) for each in cluster.reservations),
        sharing=replace(cluster.sharing, pools=tuple(pools)),
    )


def _is_shared(members: frozenset[str], nodes: int) -> bool:
    """What befell one node among several was its own, even if it is the only one of its kind."""
    return len(members) > 1 or nodes == 1


def slowest_speed(cluster: Cluster) -> float:
    """That for which run times hold."""
    stated = (
        node.speed for node in cluster.nodes if node.speed and node.available and cluster.scale_run_times
    )
    return min(stated, default=0.0)


def with_speeds(cluster: Cluster, factors: dict[str, float]) -> tuple[Cluster, float]:
    """With the nodes of these names so many times as fast.

    Run times hold for the slowest node, so the second value is how much faster that one has become.
    """
    stated = slowest_speed(cluster)
    slowest = stated or 1.0
    speeds = [((stated and node.speed) or slowest) * factors.get(node.name, 1) for node in cluster.nodes]
    in_service = {speed for node, speed in zip(cluster.nodes, speeds, strict=True) if node.available}
    gain = min(in_service, default=slowest) / slowest
    if len(in_service) < 2 and not stated:
        return cluster, gain
    nodes = (replace(node, speed=speed) for node, speed in zip(cluster.nodes, speeds, strict=True))
    return replace(cluster, nodes=tuple(nodes), scale_run_times=True), gain


def with_new_nodes_of(cluster: Cluster, original: Cluster) -> Callable[[frozenset[str]], frozenset[str]]:
    """Adds to a set the nodes that only `cluster` has, if the set has all the `original`'s of their kind."""
    known = {node.name for node in original.nodes}
    old: dict[object, set[str]] = {}
    new: dict[object, set[str]] = {}
    for node in cluster.nodes if not known.issuperset(node.name for node in cluster.nodes) else ():
        (old if node.name in known else new).setdefault(_kind(cluster, node), set()).add(node.name)
    kinds = new.keys() & old.keys()
    return lambda names: names.union(
        *(new[kind] for kind in kinds if old[kind] <= names and _is_shared(names, len(known)))
    )


def nodes_called(cluster: Cluster, name: str) -> list[Node]:
    """Those in service of a partition, or with names such as NAME01, or like the node NAME. "" is all."""
    nodes = [node for node in cluster.nodes if node.available]
    partitions = {each.name: each.nodes for each in cluster.partitions}
    if name in partitions:
        return [node for node in nodes if node.name in partitions[name]]
    if named := [node for node in nodes if name in ("", _stem(node.name))]:
        return named
    kinds = {_kind(cluster, node) for node in cluster.nodes if node.name == name}
    return [node for node in nodes if _kind(cluster, node) in kinds]


def names_of_nodes(cluster: Cluster) -> list[str]:
    names = [*(each.name for each in cluster.partitions), *(_stem(node.name) for node in cluster.nodes)]
    return list(dict.fromkeys(names))


def commonest(cluster: Cluster, nodes: list[Node]) -> list[Node]:
    """Those of the kind that most of them are."""
    return max(kinds_of_nodes(cluster, nodes), key=len)


def kinds_of_nodes(cluster: Cluster, nodes: list[Node]) -> list[list[Node]]:
    """The nodes of each kind."""
    kinds: dict[object, list[Node]] = {}
    for node in nodes:
        kinds.setdefault(_kind(cluster, node), []).append(node)
    return list(kinds.values())


def _stem(name: str) -> str:
    return re.sub(r"[-_]?(new)?\d+$", "", name) or name


def _kind(cluster: Cluster, node: Node) -> tuple[object, ...]:
    memberships = tuple(node.name in each.nodes for each in cluster.partitions)
    return frozenset(node.resources.items()), node.features, node.os, node.arch, node.speed, memberships


def _partitions_of(node: Node, cluster: Cluster) -> str:
    return " and ".join(each.name for each in cluster.partitions if node.name in each.nodes)
