"""What makes advice on a Slurm snapshot uncertain.

That is what Slurm does not show, what Slotwise does not model, and any field or value that Slotwise does
not know, as a newer Slurm may have. Each is a `Hidden`, with the nodes on which it bears.

### When an answer is uncertain

The answer says which of these applies. Every answer is uncertain if:

- `PrivateData` hides jobs, reservations or accounts, `sacctmgr` does not answer, or you ask for another user
- there is a submit filter, `JobDefaults`, or any topology but the flat one
- a QOS has `UsageThreshold`, `LimitFactor` or relative limits

That for one job is uncertain if:

- it is just over a limit on run minutes, or may join nodes that count against a limit already
- it takes whole nodes or cores, and the largest of them would be over a limit
- its memory is above `MaxMemPerCPU`

Those for a partition are uncertain if:

- an array waits there, of which Slurm shows one task's plan, or a job waits in several partitions. The nodes
  that these could take count as taken from the first job's end.
- a job has no plan yet, or the queue is deeper than backfill looks
- jobs wait and Slurm does not backfill. Its nodes then count as taken.
- it has `AllocNodes`, `Exclusive=USER` or `TOPO`, `MaxCPUsPerSocket` or a like rule

Those for a node are uncertain if:

- it is `PLANNED` or `RESERVED` for no reason that is shown, or is kept for one user or security label. It
  then counts as taken.
- it is powered down, completing, shares GPUs in parts, keeps cores for its GPUs, or runs a job that was not
  listed
- its partition has `MaxCPUsPerNode` and another one's job runs there, or it is busy and its partition
  oversubscribes
- a reservation of some of its cores is yet to begin

### A newer Slurm

Slotwise knows the fields, states, flags and parameters of Slurm 22.05 to 26.05. A note names any other, and
answers become uncertain on the nodes where it may matter. A node or job in an unknown state is left out. An
unknown field whose value is `NO`, `0` or the like gets only the note, and so does an unknown scheduler
parameter before 26.05. A field that directly follows free text, such as a node's `Reason`, cannot be told
from that text.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Final

from slotwise.common.text import and_more
from slotwise.model.cluster import Cluster, Partition
from slotwise.model.resources import CPUS
from slotwise.model.snapshot import Hidden, Snapshot, WaitingJob
from slotwise.slurm import vocabulary as known
from slotwise.slurm.live.config import LiveConfig
from slotwise.slurm.live.nodes import NodeListing, WaitingJobs, first_release, held_outside
from slotwise.slurm.settings import UNREADABLE, ConfRecord
from slotwise.slurm.syntax import Unknowns, field, hosts, odd_keys, odd_values

if TYPE_CHECKING:
    from slotwise.slurm.live.accounting import LiveAccounting

_PRIVATE: Final = {
    "jobs": "Slurm hides other users' jobs (PrivateData), and the nodes that it keeps for them.",
    "reservations": "Slurm hides reservations (PrivateData), so one may begin at any time.",
}
_PARTITION_RULES: Final = {
    " AllocNodes=": (("ALL",), "takes jobs only from certain hosts"),
    " MaxCPUsPerSocket=": (("UNLIMITED",), "limits the cpus in use on each socket"),
    " ExclusiveUser=": (("NO",), "gives each node to one user at a time"),
    " ExclusiveTopo=": (("NO",), "gives each part of the network to one job at a time"),
    " Exclusive=": (("NO", "NODE"), "gives each node to one user, or a part of the network to one job"),
    " Topology=": ((), "places jobs by the network's layout"),
    " SelectTypeParameters=": (("NONE",), "has its own unit of allocation"),
    " JobDefaults=": ((), "adds cpus or memory to jobs that ask for GPUs"),
}
"""By field: the values that are harmless, and what any other means."""
_WITHOUT_ACCOUNTING: Final = {
    " QoS=": ((), "has a QOS, whose limits Slurm does not show here"),
    " DenyAccounts=": ((), "bars some accounts, and Slurm chooses a job's account if it names none"),
    " DenyQos=": ((), "bars some QOS, and Slurm chooses a job's QOS if it names none"),
}
"""More of them, where the associations and QOS are not known."""
_BY_LAYOUT: Final = "Slurm places jobs by the network's layout, so free nodes may not serve one job together."
_NODE_RULES: Final = {
    "GresDrain": "Some nodes have devices that are drained.",
    "RestrictedCoresPerGPU": "Some nodes keep cores for jobs that use their GPUs.",
    "Topology": _BY_LAYOUT,
}
_FLAT: Final = ("", "topology/none", "topology/default", "topology/flat")


def find_hidden(
    snapshot: Snapshot,
    config: LiveConfig,
    nodes: NodeListing,
    expected: dict[str, int],
    topologies: list[str],
    accounting: "LiveAccounting | None",
) -> list[Hidden]:
    """`expected` is `JobListing.expected`, and `topologies` are the plugins of topology.yaml."""
    partitions = config.partition_fields
    found = [Hidden(what) for what in (*_of_the_site(config, topologies), *_of_limits(config, accounting))]
    local = [
        *_of_nodes(snapshot, nodes),
        *_of_reservations(snapshot, nodes),
        *_of_partitions(snapshot.cluster.partitions, partitions, has_accounting=bool(accounting)),
        *_of_cpu_caps(snapshot),
        *_of_shared_cpus(snapshot.cluster.partitions, partitions, nodes),
        *_of_plans(snapshot, config, nodes.flagged("PLANNED"), expected),
    ]
    return found + [each for each in local if each.nodes]


def _of_the_site(config: LiveConfig, topologies: list[str]) -> Iterator[str]:
    yield from (what for kind, what in _PRIVATE.items() if kind in config.words("PrivateData"))
    if config["JobSubmitPlugins"] or config["CliFilterPlugins"]:
        yield "The site's submit filter may change or refuse a job."
    if config["JobDefaults"]:
        yield "Slurm adds cpus or memory to jobs that ask for GPUs (JobDefaults)."
    if topologies or config["TopologyPlugin"] not in _FLAT:
        yield _BY_LAYOUT


def _of_limits(config: LiveConfig, accounting: "LiveAccounting | None") -> Iterator[str]:
    if accounting is None and config.enforces:
        yield "Slurm enforces the limits of accounts and QOS, but did not show them."
    elif accounting:
        yield from accounting.doubts
        if "limits" in config.enforces and config.words("PrivateData") & {"usage", "users"}:
            yield "Slurm hides some associations (PrivateData), so limits of whole accounts may be missing."


def _of_nodes(snapshot: Snapshot, listing: NodeListing) -> Iterator[Hidden]:
    yield from (Hidden(what, frozenset(listing.having[key])) for key, what in _NODE_RULES.items())
    yield Hidden(
        "Some nodes are powered down or due to restart, so a job there would wait for them to boot.",
        listing.flagged("POWERED_DOWN", "POWERING_UP", "POWER_UP", "POWER_DOWN", "REBOOT_REQUESTED"),
    )
    yield Hidden("Some nodes are still clearing up after a job.", listing.flagged("COMPLETING"))
    yield Hidden(
        "Some nodes are kept for one user or security label while its jobs run.",
        frozenset(name for name, owner in listing.owners.items() if owner != snapshot.caller.user),
        likely_taken=True,
    )
    yield Hidden(
        "Some GPUs are shared out in parts, and Slurm does not show how many are left whole.",
        frozenset(name for name, used in listing.in_use.items() if "shard" in used or "mps" in used),
    )
    yield Hidden(
        "Some nodes run jobs that Slurm did not list.",
        frozenset(name for name, used in snapshot.unexplained.items() if CPUS in used),
    )


def _of_reservations(snapshot: Snapshot, listing: NodeListing) -> Iterator[Hidden]:
    shown = snapshot.cluster.reservations
    yield Hidden(
        "Some nodes are in a reservation that Slurm does not show.",
        listing.flagged("RESERVED", "MAINTENANCE", "MAINT").difference(*(each.nodes for each in shown)),
        likely_taken=True,
    )
    for each in shown:
        if each.cpus is not None and isinstance(each.start, int) and each.start > snapshot.time:
            what = f"The reservation {each.name} will take certain cores, which may be those that are free."
            yield Hidden(what, each.nodes)


def _of_partitions(
    partitions: Iterable[Partition], records: dict[str, str], has_accounting: bool
) -> Iterator[Hidden]:
    rules = _PARTITION_RULES if has_accounting else _WITHOUT_ACCOUNTING | _PARTITION_RULES
    for partition in partitions:
        for key, (harmless, meaning) in rules.items():
            if field(records[partition.name], key) not in ("", *harmless):
                yield Hidden(f"The partition {partition.name} {meaning}.", partition.nodes)


def _of_cpu_caps(snapshot: Snapshot) -> Iterator[Hidden]:
    """Slurm 24.11 does this at times, though its manual counts only the partition's own jobs."""
    for each in snapshot.cluster.partitions:
        if each.max_cpus_per_node is not None:
            shared = each.nodes.intersection(held_outside(snapshot.running, each.name))
            yield Hidden(
                f"Slurm may count other partitions' jobs against MaxCPUsPerNode of {each.name}.", shared
            )


def _of_shared_cpus(
    partitions: Iterable[Partition], records: dict[str, str], listing: NodeListing
) -> Iterator[Hidden]:
    for each in partitions:
        jobs_on_a_cpu = field(records[each.name], " OverSubscribe=").partition(":")[2]
        if jobs_on_a_cpu not in ("", "1"):
            what = (
                f"Jobs in {each.name} may share cpus (OverSubscribe), but not a node with jobs that may not."
            )
            yield Hidden(
                what, frozenset(name for name in each.nodes if listing.in_use.get(name, {}).get(CPUS))
            )


# What Slurm does not show of its plan: further tasks, other partitions, and jobs not yet planned


def _of_plans(
    snapshot: Snapshot, config: LiveConfig, flagged: frozenset[str], expected: dict[str, int]
) -> Iterator[Hidden]:
    """`flagged` is the nodes in the state PLANNED."""
    members = defaultdict(frozenset, {each.name: each.nodes for each in snapshot.cluster.partitions})
    passes = config.policy.passes
    horizon = snapshot.time + passes.bf_window
    queue = WaitingJobs(snapshot.waiting, expected, snapshot.time, snapshot.start_delay, horizon)
    if not passes.backfill:
        for name in queue.competing:
            what = f"Slurm does not backfill here, so a new job waits behind those in {name}."
            yield Hidden(what, members[name], likely_taken=True)
        return
    for name, jobs in queue.unplanned.items():
        yield Hidden(f"Slurm shows no plan yet for job {jobs[0].id}, which waits in {name}.", members[name])
    per_association = config.scheduler_parameter("bf_max_job_assoc", default=0)
    depths = (passes.bf_max_job_test, passes.bf_max_job_part, passes.bf_max_job_user, per_association)
    if any(0 < depth <= queue.eligible for depth in depths):
        what = f"With {queue.eligible:,} jobs waiting, Slurm's backfill may not reach a new one."
        yield Hidden(what, frozenset().union(*(members[name] for name in queue.competing)))
    yield from _further_plans(snapshot, config, queue, members, flagged - queue.planned_nodes)


def _further_plans(
    snapshot: Snapshot,
    config: LiveConfig,
    queue: WaitingJobs,
    members: dict[str, frozenset[str]],
    unnamed: frozenset[str],
) -> Iterator[Hidden]:
    """`unnamed` is the PLANNED nodes that no job names."""
    for name, jobs in queue.arrays.items():
        what = f"Job {jobs[0].id} is an array, and Slurm shows the plan of only one of its tasks."
        nodes, after = _could_host(jobs, members[name], snapshot), _soonest(jobs, members[name], snapshot)
        depth = config.scheduler_parameter("bf_max_job_array_resv", default=20)
        fills = sum(min(job.tasks, depth) * len(job.planned_holds) for job in jobs) >= len(nodes)
        taken = nodes if fills else nodes & unnamed
        yield Hidden(what, taken, likely_taken=True, after=after)
        yield Hidden(what, nodes - taken)
        unnamed -= nodes
    for name, jobs in queue.in_several.items():
        what = f"Job {jobs[0].id} waits in several partitions, and Slurm shows its plan in only one."
        nodes = _could_host(jobs, members[name], snapshot)
        is_elsewhere = not all(nodes.issuperset(job.planned_holds) for job in jobs)
        yield Hidden(what, nodes, likely_taken=is_elsewhere, after=_soonest(jobs, nodes, snapshot))
    yield Hidden("Slurm keeps some nodes for a job that it does not name.", unnamed, likely_taken=True)


def _could_host(jobs: list[WaitingJob], names: frozenset[str], snapshot: Snapshot) -> frozenset[str]:
    """Leaves out the nodes that have none of some resource, such as GPUs, that all these jobs need."""
    needed = set.intersection(*(set(job.shapes[0].groups[0].per_task) for job in jobs))
    return names.intersection(node.name for node in snapshot.cluster.nodes if needed <= node.resources.keys())


def _soonest(jobs: list[WaitingJob], nodes: frozenset[str], snapshot: Snapshot) -> int:
    """No plan begins before something is freed. The start that 22.05 shows for an array is its last."""
    times = [job.earliest_start or job.planned_start or 0 for job in jobs]
    times += [each.end for each in snapshot.cluster.reservations if isinstance(each.end, int)]
    times.append(first_release(snapshot.running, nodes))
    resolution = max(snapshot.plan_resolution, 1)
    return 0 if snapshot.unexplained else min(times) // resolution * resolution


# Fields and values that Slotwise does not know

MOST_NAMED: Final = 20
_LONGEST_EXAMPLE: Final = 80
_OF_PARTITIONS: Final = {
    "State": "UP|DOWN|DRAIN|INACTIVE",
    "OverSubscribe": r"NO|EXCLUSIVE|(YES|FORCE)(:\d+)?",
    "ExclusiveUser": "YES|NO",
    "PreemptMode": "(?i)((OFF|CANCEL|GANG|REQUEUE|SUSPEND|WITHIN|PRIORITY|UNKNOWN),?)+",
}
"""By key, the values that are known, where `build_partition` would take others too."""
_OF_RESERVATIONS: Final = {
    "State": "ACTIVE|INACTIVE",
    "Flags": rf"(({'|'.join(known.RESERVATION_FLAGS)})(=[\d:-]+)?(,|$))*|\(null\)",
}


def find_unknown(
    cluster: Cluster, config: LiveConfig, of_nodes: Unknowns, of_jobs: Unknowns, reservations: Iterable[str]
) -> tuple[list[Hidden], list[str]]:
    """With a notice that names them all. `reservations` are their records."""
    members = {each.name: each.nodes for each in cluster.partitions}
    for key, partitions in of_jobs.places.items():
        of_jobs.places[key] = {node for name in partitions for node in members.get(name, ())}
    of_partitions = _in_records(config.partition_fields.values(), known.PARTITION_FIELDS, _OF_PARTITIONS)
    for name, record in config.partition_settings.items():
        _add_unreadable(of_partitions, record, members[name])
    kinds = {
        "in its configuration": _in_config(config, [node.name for node in cluster.nodes]),
        "for a node": of_nodes,
        "for a partition": of_partitions,
        "for a reservation": _in_records(reservations, known.RESERVATION_FIELDS, _OF_RESERVATIONS),
        "for a job": of_jobs,
    }
    found = [
        (f"{example[:_LONGEST_EXAMPLE]} {where}", frozenset(unknowns.places.get(key, ())))
        for where, unknowns in kinds.items()
        for key, example in unknowns.examples.items()
    ]
    hidden = [Hidden(f"Slurm shows {what}, which Slotwise does not know.", on) for what, on in found if on]
    named = ", ".join(what for what, _ in found[:MOST_NAMED])
    if more := and_more(len(found) - MOST_NAMED):
        named += f",{more}"
    return hidden, [f"Slurm {config.version} shows what Slotwise does not know: {named}."] if found else []


def _in_records(records: Iterable[str], fields: frozenset[str], forms: dict[str, str]) -> Unknowns:
    unknowns, patterns = Unknowns(), {key: re.compile(form) for key, form in forms.items()}
    for record in records:
        keys = [key for key in odd_keys(record, fields, known.FREE_TEXT) if key not in fields]
        values = odd_values(record.partition(" Comment=")[0], patterns)
        nodes = hosts(field(record, " Nodes=")) if keys or values else []
        for key in keys:
            unknowns.add_field(key, field(record, f" {key}="), nodes)
        for key, value in values:
            unknowns.add_value(key, value, nodes)
    return unknowns


def _in_config(config: LiveConfig, nodes: list[str]) -> Unknowns:
    unknowns = Unknowns()
    for each in config.settings:
        if each.key.lower() not in known.CONFIG_KEYS:
            unknowns.add_field(each.key, config[each.key], nodes)
    for key, words in (known.LISTS | {"PrivateData": known.PRIVATE_DATA}).items():
        if odd := sorted(word for word in config.words(key) if _name_of(word) not in words):
            # Slurm prints this list as it was written, with the misspelt and obsolete words that it ignores.
            is_ignored = key == "SchedulerParameters" and config.version < known.NEWEST_VERSION
            unknowns.add_value(key, ",".join(odd), () if is_ignored else nodes)
    _add_unreadable(unknowns, config.settings, nodes)
    return unknowns


def _add_unreadable(unknowns: Unknowns, record: ConfRecord, nodes: Iterable[str]) -> None:
    for each in record:
        if each.reason == UNREADABLE:
            unknowns.add_value(each.key, each.value, nodes)


def _name_of(word: str) -> str:
    """That of a parameter whose value has a known form. Any other is left whole."""
    return re.sub(r"=([\d:-]+|min|avg|max)$", "", word)
