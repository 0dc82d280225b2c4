"""Finds what a scenario changes in vain: a setting that its policy does not use, or that no job meets.

A comparison would show such a change as making no difference, which is not what it would do in reality.
Each function lists settings as a name, a value, and why the replay does not use it, if it does not.

## Scenarios that are refused

A scenario that could make no difference in a replay is refused with its reason. That is so if it changes
only:

- a key that its policy does not use, such as Slurm's weights under `policy=easy`
- a key that Slotwise does not model, such as `queue.default_time`, or another file in such keys
- a user, account, partition or class that has no job, or a resource or feature that no job asks for
- what depends on missing facts, such as `PriorityWeightQOS` without `--qos`
- a reservation that ends before the history, or begins over a year after it

One that changes nothing at all is allowed beside one that does.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import fields, replace
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Final

import polars as pl

from slotwise.common.quantities import DAY
from slotwise.errors import InputError
from slotwise.formats.requests import parse_licenses
from slotwise.inputs.job_changes import PREFIX
from slotwise.inputs.pipeline import Workload, refuse_unused
from slotwise.inputs.reconcile import LIMIT_MEASURES, NO_NODES, is_filled, resource_of, split_columns
from slotwise.inputs.scenarios import ScenarioSpec, Setup, is_same_history, look_up, naming_errors, set_up
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster, Node, Outage
from slotwise.model.policy import Policy
from slotwise.model.priority import CPU_SECONDS, SECONDS, Priority
from slotwise.model.reservation import Reservation
from slotwise.model.resources import CLASS_SLOTS, CPUS, MEMORY

_Setting = tuple[str, object, str]

YEAR: Final = 365 * DAY
RESTATES: Final = "the replay has the same cluster, policy and jobs as the baseline"

_OUTSIDE_REPLAY: Final = {
    "queue": "it applies to jobs as they are submitted, and a replay takes them as they ran",
    **dict.fromkeys(("pilots", "sites"), "a replay has no pilots; use `slotwise pilots simulate`"),
    "maui": "it says how the history is read, which is done once; give it to --set",
}
_OWN_SHAPES: Final = ("task_groups", "alternatives")
"""Columns whose texts may ask for any resource."""


def refuse_unused_settings(
    workload: Workload, baseline: Setup, scenarios: list[tuple[ScenarioSpec, Setup]]
) -> None:
    """A scenario may restate the baseline only as one of a range, such as every policy."""
    refuse_unused(baseline.inputs.unused_overrides())
    for spec, setup in scenarios:
        with naming_errors(spec.name):
            _refuse(workload, baseline, setup, spec.settings)
    if all(setup.is_same(baseline) for _, setup in scenarios):
        with naming_errors(scenarios[0][0].name):
            raise InputError(f"it would change nothing: {RESTATES}")


def _refuse(workload: Workload, baseline: Setup, setup: Setup, settings: Mapping[str, str]) -> None:
    for key in settings:
        if reason := _OUTSIDE_REPLAY.get(key.partition(".")[0].lower()) or _missing_fact(key, _Demand(setup)):
            raise InputError(f"{key} would change nothing: {reason}")
    refuse_unused({key: reason for key, reason in setup.inputs.unused_overrides().items() if key in settings})
    paths = baseline.base.paths
    files = {key: value for key, value in settings.items() if key in paths}
    if any(path != str(paths[key]) for key, path in files.items()) and setup.is_same(baseline):
        raise InputError(
            "it would change nothing: the file differs from the baseline's in nothing that is modelled"
        )
    # A file may hold anything, as the baseline's may. What is typed beside it is checked.
    if files == settings:
        return
    if files:
        with suppress(InputError):
            baseline = set_up(workload, setup.base, {})
    if _maui_reading(setup) != _maui_reading(baseline):
        raise InputError(f"it would change nothing: {_OUTSIDE_REPLAY['maui']}")
    known = _dropped(baseline)
    dropped = (each for each in _dropped(setup) if each not in known)
    if problem := next(dropped, None) or _unused_change(baseline, setup):
        raise InputError(problem.removesuffix("."))


def _maui_reading(setup: Setup) -> object:
    """How its maui.cfg would have the history read."""
    config = setup.inputs.config
    return look_up(config.settings, "maui") if config.maui else None


def _dropped(setup: Setup) -> list[str]:
    """Sentences on the settings that never reached the cluster."""
    return [*setup.ignored, *(notice for notice in setup.inputs.assumed if notice.startswith(NO_NODES))]


def _unused_change(before: Setup, after: Setup) -> str | None:
    """A sentence on the first setting in which `after` differs to no effect."""
    old, new = _Demand(before), _Demand(after)
    for settings_of in (_policy, _priority, _limits, _sharing, _others):
        known = {name: value for name, value, _ in settings_of(old)}
        for name, value, reason in settings_of(new):
            if reason and known.get(name) != value:
                return f"{name} would change nothing: {reason}"
    if is_same_history(old.history, new.history):
        return _of_nodes(old, new) or _of_all(_partitions, old, new) or _of_all(_classes, old, new)
    return None


def _missing_fact(key: str, demand: "_Demand") -> str:
    """Why a key has nothing to work on here, though it would on the real cluster."""
    name, slurm = key.rpartition(".")[2].lower(), demand.cluster.policy.slurm
    if key.lower().startswith(PREFIX):
        is_idle = name in ("qos", "class") and name in split_columns(demand.jobs, demand.cluster)[1]
        return (
            demand.lacks_resource(MEMORY) if name == "memory" else f"no rule goes by a job's {name}" * is_idle
        )
    if name in ("defmempercpu", "defmempernode"):
        takes_defaults = demand.has("memory_mb") and not demand.jobs["memory_mb"].fill_null(0).min()
        return "" if takes_defaults else "a replay gives jobs the memory that the history states"
    if slurm and name == "priorityweightqos" and not any(each.priority for each in slurm.qos):
        return "no QOS has a Priority; give --qos"
    if slurm and name == "priorityweightassoc" and not any(each.priority for each in slurm.associations):
        return "no association has a Priority; give --associations"
    return ""


class _Demand:
    """What the jobs of one setup name and ask for."""

    def __init__(self, setup: Setup) -> None:
        self.history, self.cluster, self.load = setup.inputs.history, setup.inputs.cluster, setup.load
        self.jobs = self.history.jobs

    def names(self, kind: str) -> set[str]:
        """The users, accounts, partitions or the like of the jobs. Those that name none get the default."""
        named = set(self.jobs[kind].unique().cast(pl.String)) if kind in self.jobs else {None}
        if kind == "class" and (known := {each.name for each in self.cluster.sharing.classes}):
            return {name if name in known else self.cluster.sharing.default_class() for name in named}
        if kind == "partition" and None in named:
            partitions = self.cluster.partitions
            named |= {each.name for each in [each for each in partitions if each.default] or partitions}
        return {name for name in named if name}

    def lacks_name(self, kind: str, name: str = ANYONE) -> str:
        if not (names := self.names(kind)):
            return f"no job names its {kind}"
        if name == ANYONE or name in names:
            return ""
        return f"no job has the {kind} {name}" + "".join(
            f"; did you mean {near}?" for near in get_close_matches(name, names, n=1)
        )

    def lacks_resource(self, resource: str) -> str:
        if resource in (CPUS, *LIMIT_MEASURES):
            return ""
        if not self.cluster.total(resource):
            return f"the cluster states no {resource}"
        return "" if self.asks_for(resource) else f"no job asks for {resource}"

    def asks_for(self, resource: str) -> bool:
        cluster = self.cluster
        by_default = (
            each.default_memory_per_cpu or each.default_memory_per_node for each in cluster.partitions
        )
        if resource == MEMORY and (any(by_default) or cluster.sharing.classes):
            return True
        columns = [name for name in self.jobs.columns if resource_of(name) == resource]
        return resource.startswith(CLASS_SLOTS) or self.has(*columns, f"node_{resource}_mb", *_OWN_SHAPES)

    def has(self, *columns: str) -> bool:
        return any(name in self.jobs and is_filled(self.jobs[name]) for name in columns)


def _policy(demand: _Demand) -> Iterator[_Setting]:
    policy, cluster = demand.cluster.policy, demand.cluster
    has_classes, has_backfill = bool(cluster.sharing.classes), policy.backfill != "none"
    by_size = policy.backfill in ("best-fit", "smallest-first")
    priority = policy.priority if policy.order == "priority" else Priority()
    ranks_by_time = (
        policy.order in ("shortest", "least-work", "expansion")
        or any(map(priority.size.get, (SECONDS, CPU_SECONDS)))
        or bool(priority.expansion or policy.express_limit)
        or (by_size and policy.backfill_metric != "cpus")
    )
    is_in_order = policy.order == "fifo" and not (has_classes or demand.has("after", "earliest_start"))
    no_backfill = "there is no backfill"
    needs = {
        "reservation_depth": (has_backfill, no_backfill),
        "backfill_depth": (has_backfill, no_backfill),
        "keep_reservations": (has_classes or (has_backfill and policy.reservation_depth), "no job gets one"),
        "backfill_metric": (by_size, "only best-fit and smallest-first backfill use it"),
        "node_choice": (len(cluster.nodes) > 1 or cluster.nodes[0].slots, "there is only one node"),
        "starvation_guard": (not is_in_order, "the order fifo already puts the oldest job first"),
        "guard_ratio": (policy.starvation_guard, "there is no starvation_guard"),
        "predict_run_times": (ranks_by_time, "nothing in the policy ranks jobs by their time"),
    }
    if policy.order == "share" and not demand.has("array_size", "task"):  # one user's arrays share too
        yield "policy.order", policy.order, demand.lacks_name("user")
    for name, (is_used, reason) in needs.items():
        if (value := getattr(policy, name)) and value != getattr(Policy(), name):
            yield f"policy.{name}", value, "" if is_used else reason


def _priority(demand: _Demand) -> Iterator[_Setting]:
    policy = demand.cluster.policy
    priority = policy.priority
    unused = "" if policy.order == "priority" else f"the order is {policy.order}, not priority"
    no_shares = "" if any(priority.fair_share.values()) else "fair share has no weight"
    no_expansion = "" if priority.expansion else "expansion has no weight"
    reasons = {
        "age_cap": "" if priority.age else "age has no weight",
        **dict.fromkeys(("expansion_floor", "expansion_cap"), no_expansion),
        **dict.fromkeys(("half_life", "usage", "fair_share_cap"), no_shares),
        "relative_targets": no_shares or ("" if priority.targets else "there are no targets"),
    }
    for name in (each.name for each in fields(Priority)):
        if not isinstance(value := getattr(priority, name), dict) and value != getattr(Priority(), name):
            yield f"priority.{name}", value, unused or reasons.get(name, "")
    for resource, weight in priority.size.items():
        if weight:
            yield f"priority.size.{resource}", weight, unused or demand.lacks_resource(resource)
    for kind, weight in priority.fair_share.items():
        if weight:
            yield f"priority.fair_share.{kind}", weight, unused or demand.lacks_name(kind)
    for kind, points in priority.points.items():
        for name, amount in points.items():
            yield f"priority.points.{kind}.{name}", amount, unused or demand.lacks_name(kind, name)
    for kind, targets in priority.targets.items():
        no_weight = "" if priority.fair_share.get(kind) else f"fair share by {kind} has no weight"
        for name, target in targets.items():
            reason = unused or no_weight or demand.lacks_name(kind, name)
            yield f"priority.targets.{kind}.{name}", target, reason


def _limits(demand: _Demand) -> Iterator[_Setting]:
    for limit in demand.cluster.policy.limits:
        holder = ".".join(filter(None, (limit.kind, limit.name.strip(ANYONE), "per_user" * limit.per_user)))
        absent = demand.lacks_name(limit.kind, limit.name)
        for resource, most in limit.most.items():
            yield f"limits.{holder}.{resource}", most, absent or demand.lacks_resource(resource)


def _sharing(demand: _Demand) -> Iterator[_Setting]:
    sharing = demand.cluster.sharing
    no_memory = demand.lacks_resource(MEMORY)
    for user, most in sharing.allotments.items():
        if user == ANYONE:
            yield "allotment", most, no_memory
        else:
            yield f"allotments.{user}", most, no_memory or demand.lacks_name("user", user)
    if sharing.memory_quantum:
        yield "memory_quantum", sharing.memory_quantum, no_memory
    if sharing.pools:
        yield "nodepools", sharing.pools, "" if sharing.classes else "there are no classes"


def _others(demand: _Demand) -> Iterator[_Setting]:
    cluster = demand.cluster
    for each in cluster.reservations:
        reason = "" if _meets_jobs(each, demand) else "it lies outside the time of the history"
        yield f"reservations.{each.name}", replace(each, nodes=frozenset()), reason
    for outage in cluster.outages:
        reason = "" if _meets_jobs(outage, demand) else "it lies outside the time of the history"
        yield f"the outage from {outage.start} to {outage.end}", outage.kind, reason
    held = {name for text in demand.names("licenses") for name, _ in parse_licenses(text)}
    for name, count in cluster.licenses.items():
        yield f"the licence {name}", count, "" if name in held else "no job is known to hold it"
    if cluster.timezone:
        is_used = cluster.reservations or cluster.outages or cluster.closed_hours or cluster.policy.slurm
        yield "timezone", cluster.timezone, "" if is_used else "only reservations use it; give it to --set"
    if cluster.scale_run_times:
        speeds = {node.speed for node in cluster.nodes if node.speed}
        yield "scale_run_times", True, "" if len(speeds) > 1 else "no node is faster than another"
    is_one_instant = demand.jobs["submit"].n_unique() == 1 and not demand.has("earliest_start", "submit_ms")
    yield "load", demand.load, "all jobs arrive at one instant" if is_one_instant else ""


def _meets_jobs(event: Reservation | Outage, demand: _Demand) -> bool:
    history, zone = demand.history, demand.cluster.timezone or demand.history.timezone or UTC
    if history.jobs.is_empty():
        return True
    start, end = (
        time.replace(tzinfo=time.tzinfo or zone).timestamp() - history.epoch
        if isinstance(time, datetime)
        else time
        for time in (event.start, event.end)
    )
    first, last = history.jobs.select(first=pl.min("submit"), last=pl.max("submit")).row(0)
    # The backlog is taken to drain within a year. Nearer to the history, the replay itself shows no change.
    latest = first + (last - first) / demand.load + YEAR
    return (end is None or end > first) and (start is None or start < latest)


def _of_all(settings_of: Callable[[_Demand], Iterator[_Setting]], old: _Demand, new: _Demand) -> str | None:
    """One key may change many partitions or classes, so it is in vain only if none of them is used."""
    known = {name: (value, reason) for name, value, reason in settings_of(old)}
    changed = [
        (name, reason if known.get(name, ("", reason))[1] else "")
        for name, value, reason in settings_of(new)
        if name not in known or known[name][0] != value
    ]
    if changed and all(reason for _, reason in changed):
        return "{} would change nothing: {}".format(*changed[0])
    return None


def _partitions(demand: _Demand) -> Iterator[_Setting]:
    used = demand.names("partition")
    for each in demand.cluster.partitions:
        reason = "" if each.name in used else "no job runs in that partition"
        yield f"partitions.{each.name}", replace(each, nodes=frozenset(), default=False), reason


def _classes(demand: _Demand) -> Iterator[_Setting]:
    used = demand.names("class")
    for each in demand.cluster.sharing.classes:
        name, absent = f"classes.{each.name}", "" if each.name in used else "no job is in that class"
        yield name, replace(each, debug="", default=False), absent
        yield f"{name}.debug", each.debug, "no job is debugged in a replay"


def _of_nodes(old: _Demand, new: _Demand) -> str | None:
    before, after = old.cluster, new.cluster
    if (before.nodes, _members(before)) == (after.nodes, _members(after)):
        return None
    if (nodes := _usable(old)) == (others := _usable(new)):
        return "the nodes that it changes are in no partition that a job uses"
    if _as_jobs_see(nodes, new) == _as_jobs_see(others, new):
        return "no job asks for what it changes in the nodes"
    return None


def _members(cluster: Cluster) -> dict[str, frozenset[str]]:
    return {each.name: each.nodes for each in cluster.partitions}


def _usable(demand: _Demand) -> dict[str, list[Node]]:
    """The nodes of each partition that jobs use."""
    nodes, used = demand.cluster.nodes, demand.names("partition")
    if not (members := _members(demand.cluster)):
        return {"": list(nodes)}
    return {name: [node for node in nodes if node.name in members[name]] for name in used & members.keys()}


def _as_jobs_see(partitions: dict[str, list[Node]], demand: _Demand) -> dict[str, list[Node]]:
    """Without what no job asks for."""
    cluster = demand.cluster
    if (
        cluster.sharing.classes
        or cluster.policy.node_choice == "best-fit"
        or demand.has("node_set", *_OWN_SHAPES)
    ):
        return partitions
    stated = {name for nodes in partitions.values() for node in nodes for name in node.resources}
    asked = {name for name in stated if name == CPUS or demand.asks_for(name)}
    has_features, has_os, has_arch = map(demand.has, ("features", "os", "arch"))

    def seen(node: Node) -> Node:
        return replace(
            node,
            resources={name: amount for name, amount in node.resources.items() if name in asked},
            features=node.features if has_features else frozenset(),
            os=node.os if has_os else "",
            arch=node.arch if has_arch else "",
            speed=node.speed if cluster.scale_run_times else 0.0,
            weight=node.weight if cluster.policy.slurm else 1,
            ids={},
        )

    return {name: list(map(seen, nodes)) for name, nodes in partitions.items()}
