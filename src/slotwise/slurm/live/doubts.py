"""What Slurm does not show, or Slotwise does not model, that could keep a job from starting."""

from collections.abc import Iterable, Iterator
from typing import Final

from slotwise.model.cluster import Partition
from slotwise.model.resources import CPUS
from slotwise.model.snapshot import Hidden, Snapshot
from slotwise.slurm.live.config import Config
from slotwise.slurm.live.plans import unseen_plans
from slotwise.slurm.scontrol.fields import field
from slotwise.slurm.scontrol.nodes import NodeListing
from slotwise.slurm.scontrol.queue import held_outside

_PRIVATE: Final = {
    "jobs": "Slurm hides other users' jobs (PrivateData), and the nodes that it keeps for them.",
    "reservations": "Slurm hides reservations (PrivateData), so one may begin at any time.",
}
_PARTITION_RULES: Final = {
    " QoS=": ((), "has a QOS, whose limits Slurm does not show here"),
    " AllocNodes=": (("ALL",), "takes jobs only from certain hosts"),
    " MaxCPUsPerSocket=": (("UNLIMITED",), "limits the cpus in use on each socket"),
    " ExclusiveUser=": (("NO",), "gives each node to one user at a time"),
    " ExclusiveTopo=": (("NO",), "gives each part of the network to one job at a time"),
    " Exclusive=": (("NO", "NODE"), "gives each node to one user, or a part of the network to one job"),
    " Topology=": ((), "places jobs by the network's layout"),
    " SelectTypeParameters=": (("NONE",), "has its own unit of allocation"),
    " JobDefaults=": ((), "adds cpus or memory to jobs that ask for GPUs"),
    " DenyAccounts=": ((), "bars some accounts, and Slurm chooses a job's account if it names none"),
    " DenyQos=": ((), "bars some QOS, and Slurm chooses a job's QOS if it names none"),
}
"""By field: the values that are harmless, and what any other means."""
_BY_LAYOUT: Final = "Slurm places jobs by the network's layout, so free nodes may not serve one job together."
_NODE_RULES: Final = {
    "GresDrain": "Some nodes have devices that are drained.",
    "RestrictedCoresPerGPU": "Some nodes keep cores for jobs that use their GPUs.",
    "Topology": _BY_LAYOUT,
}
_FLAT: Final = ("", "topology/none", "topology/default", "topology/flat")


def find(
    snapshot: Snapshot,
    config: Config,
    nodes: NodeListing,
    partitions: dict[str, str],
    expected: dict[str, int],
    topologies: list[str],
) -> list[Hidden]:
    found = [Hidden(what) for what in _of_the_site(config, topologies)]
    local = [
        *_of_nodes(snapshot, nodes),
        *_of_reservations(snapshot, nodes),
        *_of_partitions(snapshot.cluster.partitions, partitions),
        *_of_cpu_caps(snapshot),
        *_of_shared_cpus(snapshot.cluster.partitions, partitions, nodes),
        *unseen_plans(snapshot, config, nodes.flagged("PLANNED"), expected),
    ]
    return found + [each for each in local if each.nodes]


def _of_the_site(config: Config, topologies: list[str]) -> Iterator[str]:
    yield from (what for kind, what in _PRIVATE.items() if kind in config.words("PrivateData"))
    if config.words("AccountingStorageEnforce") & {"associations", "limits", "qos", "safe"}:
        yield "Slurm enforces the limits of accounts and QOS, which this answer does not allow for."
    if config["JobSubmitPlugins"] or config["CliFilterPlugins"]:
        yield "The site's submit filter may change or refuse a job."
    if config["JobDefaults"]:
        yield "Slurm adds cpus or memory to jobs that ask for GPUs (JobDefaults)."
    if topologies or config["TopologyPlugin"] not in _FLAT:
        yield _BY_LAYOUT


def _of_nodes(snapshot: Snapshot, listing: NodeListing) -> Iterator[Hidden]:
    yield from (Hidden(what, frozenset(listing.having[key])) for key, what in _NODE_RULES.items())
    yield Hidden(
        "Some nodes are powered down or due to restart, so a job there would wait for them to boot.",
        listing.flagged("POWERED_DOWN", "POWERING_UP", "POWER_UP", "POWER_DOWN", "REBOOT_REQUESTED"),
    )
    yield Hidden("Some nodes are still clearing up after a job.", listing.flagged("COMPLETING"))
    yield Hidden(
        "Some nodes are kept for one user or security label while its jobs run.",
        frozenset(name for name, claimant in listing.claimed.items() if claimant != snapshot.caller.user),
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


def _of_partitions(partitions: Iterable[Partition], records: dict[str, str]) -> Iterator[Hidden]:
    for partition in partitions:
        for key, (harmless, meaning) in _PARTITION_RULES.items():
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
