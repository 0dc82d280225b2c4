"""Puts Slurm's answers together as one snapshot. An answer that is not whole is never taken as empty."""

import gc
import re
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC
from typing import Final, NamedTuple, Self

from slotwise.errors import UnreachableError
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import Owner
from slotwise.model.resources import CPUS
from slotwise.model.snapshot import Hidden, Snapshot
from slotwise.slurm.live import cloud, doubts, layout, squeue, topology, unknowns
from slotwise.slurm.live.config import Config
from slotwise.slurm.scontrol.fields import field
from slotwise.slurm.scontrol.holds import reconcile
from slotwise.slurm.scontrol.jobs import JobListing
from slotwise.slurm.scontrol.nodes import NodeListing

Ask = Callable[[str], str]
"""Runs one more command, and gives its output as Latin-1."""
_UNLISTED: Final = "not listed: Slurm hides cloud nodes that are powered down"


class Answers(NamedTuple):
    jobs: str
    nodes: str
    partitions: str
    reservations: str
    config: str
    identity: str

    @classmethod
    def decode(cls, outputs: Sequence[bytes | memoryview]) -> Self:
        # As UTF-8, one emoji in a job's name would make the largest text four times larger.
        return cls(str(outputs[0], "latin-1"), *(str(each, "utf-8", "replace") for each in outputs[1:]))


def assemble(answers: Answers, mark: str, ask: Ask = lambda _: "") -> Snapshot:
    collecting = gc.isenabled()
    gc.disable()  # it would walk the jobs again and again, and find nothing to free
    try:
        return _assemble(answers, mark, ask)
    except ValueError as error:
        raise UnreachableError(f"Slurm's answer cannot be used: {error}") from None
    finally:
        if collecting:
            gc.enable()


def _assemble(answers: Answers, mark: str, ask: Ask) -> Snapshot:
    config = Config(answers.config, mark)
    _require_listing(answers.jobs, "jobs", "JobId=", "No jobs in the system")
    if not cloud.hides_nodes(config["SLURM_VERSION"]) or answers.nodes.strip():
        _require_listing(answers.nodes, "nodes", "NodeName=", "No nodes in the system")
    _require_listing(answers.partitions, "partitions", "PartitionName=")
    _require_listing(answers.reservations, "reservations", "ReservationName=", "No reservations in the")
    nodes = _nodes(answers, config, ask)
    jobs = JobListing(
        answers.jobs,
        config.mark,
        config.now,
        nodes.nodes,
        lambda: squeue.read_rows(ask(squeue.query(mark)), mark) if config.mark else {},
    )
    partitions = layout.records(answers.partitions, "Partition")
    reservations = layout.records(answers.reservations, "Reservation")
    snapshot = Snapshot(
        config.now,
        "slurm",
        _cluster(nodes, partitions, reservations, config),
        jobs.running,
        jobs.waiting,
        caller=_caller(answers.identity),
        name=config["ClusterName"],
        version=config["SLURM_VERSION"],
        unexplained=reconcile(jobs.running, nodes.in_use, "jobs" not in config.words("PrivateData")),
        plan_resolution=config.scheduler("bf_resolution", 60),
        start_delay=config.start_delay,
        first_come=config.is_first_come,
        preempts=config.preempts,
    )
    unknown, notices = unknowns.find(
        snapshot.cluster, config, nodes.unknowns, jobs.unknowns, partitions, reservations
    )
    in_file = topology.plugins(ask(topology.QUERY)) if topology.may_have_file(snapshot.version) else []
    known = doubts.find(snapshot, config, nodes, partitions, jobs.expected, in_file)
    snapshot.hidden = [*known, *unknown, *_of_unlisted(snapshot.cluster)]
    snapshot.notices = [*notices, *_of_unchecked(jobs.unchecked)]
    return snapshot


def _nodes(answers: Answers, config: Config, ask: Ask) -> NodeListing:
    text = answers.nodes
    if cloud.hides_nodes(config["SLURM_VERSION"]) and (names := cloud.unlisted(text, answers.partitions)):
        text += cloud.records(names, ask)
    return NodeListing(text, "SOCKET" in config["SelectTypeParameters"].upper())


def _of_unlisted(cluster: Cluster) -> Iterator[Hidden]:
    if names := frozenset(node.name for node in cluster.nodes if node.state == _UNLISTED):
        yield Hidden("Slurm does not show its cloud nodes that are powered down, which a job may get.", names)


def _of_unchecked(ids: list[str]) -> Iterator[str]:
    if ids:
        yield (
            f"The text of job {ids[0]} looks like Slurm's own fields, and squeue did not tell them apart."
            " That job's id, owner or request may be misread."
        )


def _require_listing(text: str, what: str, *beginnings: str) -> None:
    if not (text.startswith(beginnings) and text.endswith("\n")):
        raise ValueError(f"the list of {what} is missing or cut short")


def _cluster(
    listing: NodeListing, partitions: dict[str, str], reservations: dict[str, str], config: Config
) -> Cluster:
    nodes = listing.nodes
    parts = tuple(layout.partition(name, record, config) for name, record in partitions.items())
    for part in parts:
        missing = sorted(part.nodes.difference(nodes))
        if missing and not cloud.hides_nodes(config["SLURM_VERSION"]):
            raise ValueError(f"the list of nodes lacks {missing[0]}, of the partition {part.name}")
        nodes |= {name: Node(name, {CPUS: 0}, available=False, state=_UNLISTED) for name in missing}
    kept = (layout.reservations(name, record, nodes, config) for name, record in reservations.items())
    return Cluster(tuple(nodes.values()), parts, tuple(each for some in kept for each in some), timezone=UTC)


def _caller(identity: str) -> Owner:
    """From the line of `id`, which gives a bare number for an id with no name, and Slurm's user record."""
    ids = identity.partition("\n")[0].partition(" context=")[0]
    found = [name or number for number, name in re.findall(r"[=,](\d+)(?:\(([^)]*)\))?", ids)]
    if len(found) < 2:
        return Owner()
    user, group, *others = found
    record = identity.partition(f"\nUserName={user}(")[2].partition("\n")[0]
    account = field(record, " DefAccount=")
    # Slurm does not show a user's default QOS here. Unless the site sets another, it is this one.
    return Owner(user, group, account, qos="normal" if account else "", other_groups=frozenset(others))
