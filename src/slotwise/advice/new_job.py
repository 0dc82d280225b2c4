"""The job that `when` is asked about: from a user's arguments to its shapes and its owner."""

from collections.abc import Iterable
from dataclasses import replace
from math import inf
from typing import Any, Final, NamedTuple

from slotwise.advice.outlook import Outlook, asked_for
from slotwise.advice.reasons import Reason
from slotwise.advice.when import AskForEnded, When, when, with_likely_start
from slotwise.common.arguments import number, parsed
from slotwise.common.card_resources import has_cards, on_cards
from slotwise.common.hostlist import MOST_HOSTS, expand_hosts
from slotwise.common.quantities import parse_duration, parse_size
from slotwise.errors import InputError
from slotwise.model.job import NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER, GPUS, LATEST_TIME, MEMORY
from slotwise.model.snapshot import Snapshot, WaitingJob

_ONE_MIG_DEVICE: Final = "It needs GPUs that are not MIG devices, since a process can use only one of those."


class NewJob(NamedTuple):
    limit: int | None
    has_bare_time: bool
    """Its limit was typed with no unit."""
    nodes: int
    per_node: dict[str, int]
    hosts: frozenset[str]
    features: frozenset[str]
    partitions: list[str]
    scope: Scope
    gpu_memory: int = 0


def parse_job(
    time: int | str | None,
    nodes: int | None,
    cpus: int,
    memory: int | str | None,
    gpus: int,
    partition: str | None,
    nodelist: str | None,
    features: str | Iterable[str],
    exclusive: bool,
    reservation: str | None,
) -> NewJob:
    per_node = {CPUS: number("cpus", cpus, 1), GPUS: number("gpus", gpus, 0)}
    if memory is not None:
        per_node[MEMORY] = number("memory", parsed("memory", memory, parse_size), 0)
        exclusive = exclusive or not per_node[MEMORY]  # as in Slurm, 0 is all of it
    limit = None if time is None else number("time", parsed("time", time, parse_duration), 1, LATEST_TIME)
    hosts = frozenset(parsed("nodelist", nodelist, expand_hosts) or ())
    count = number("nodes", len(hosts) or 1 if nodes is None else nodes, 1, MOST_HOSTS)
    is_bare = isinstance(time, str) and time.strip().isdecimal()
    scope = Scope(reservation=reservation or "", exclusive=exclusive)
    return NewJob(
        limit, is_bare, count, per_node, hosts, _names(features), sorted(_names(partition or "")), scope
    )


def with_gpu_memory(job: NewJob, size: int | str | None) -> NewJob:
    if size is None:
        return job
    if job.per_node[GPUS] > 1 or job.nodes > 1:
        raise InputError("--gpu-memory is a part of one card, so it does not go with --gpus or --nodes")
    memory = number("gpu-memory", parsed("gpu-memory", size, parse_size), 1)
    return job._replace(per_node=job.per_node | {GPUS: 1}, gpu_memory=memory)


def answer(
    taken: Snapshot,
    job: NewJob,
    identity: dict[str, Any],
    default_time: int | None,
    default_memory: int,
    ask_for_ended: AskForEnded | None = None,
) -> When:
    if job.limit is None and not taken.traits.has_job_defaults:
        raise InputError("give the job's time limit, such as --time 2h")
    per_node = ({MEMORY: default_memory} if default_memory else {}) | job.per_node
    groups, limit = (
        _groups(job.nodes, per_node, job.features, job.hosts),
        job.limit or default_time or FOREVER,
    )
    shapes = [Shape(groups, limit, replace(job.scope, partition=name)) for name in job.partitions or [""]]
    owner = _owner(taken, **identity)
    _check_names(taken, job.hosts, bool(job.partitions), identity["job_class"])
    notices = [*taken.notices, *_left_out(taken, per_node, job.features)]
    if job.gpu_memory and not has_cards(taken.cluster):
        notices.append("The source tells of no GPU that jobs may share, so this is for a whole one.")
    if taken.traits.counts_minutes and job.has_bare_time:
        from slotwise.queue.client.submit import note_on_bare_time

        notices.append(note_on_bare_time(limit))
    taken = replace(taken, notices=notices, pilot_sites=[] if job.hosts else taken.pilot_sites)
    if choices := [each for shape in shapes for each in on_cards(shape, taken.cluster, job.gpu_memory)]:
        shapes = choices
    elif per_node[GPUS] <= taken.cluster.total(GPUS):
        text = f"No GPU has {job.gpu_memory:,} MB." if job.gpu_memory else _ONE_MIG_DEVICE
        return When(snapshot=taken, never=True, reasons=[Reason("request", text, True, fix="Ask for less.")])
    advice = when(Outlook(asked_for(taken, owner)), shapes, owner)
    return with_likely_start(advice, WaitingJob("", owner, taken.time, shapes, priority=-inf), ask_for_ended)


def _groups(
    nodes: int, per_node: dict[str, int], features: frozenset[str], hosts: frozenset[str]
) -> list[TaskGroup]:
    """The listed nodes are used first, and any further ones may be anywhere."""
    listed = min(nodes, len(hosts))
    counts = ((listed, hosts), (nodes - listed, frozenset[str]()))
    return [
        TaskGroup(count, per_node, 1, NodeFilter(features, hosts=among)) for count, among in counts if count
    ]


def _owner(taken: Snapshot, **given: Any) -> Owner:
    owner = taken.caller
    if given["user"] not in (None, owner.user):  # their group and account are known only from their jobs
        jobs = (job for jobs in (taken.running, taken.waiting) for job in jobs)
        seen = next((job.owner for job in jobs if job.owner.user == given["user"]), Owner())
        owner = Owner(group=seen.group, account=seen.account)
    owner = replace(owner, **{name: value for name, value in given.items() if value is not None})
    access = taken.qos_access.get(owner.qos)
    if access is not None and not access.admits(owner, FOREVER):
        raise InputError(f"{owner.user or 'this user'} may not use the QOS {owner.qos}")
    return owner


def _check_names(
    taken: Snapshot, hosts: frozenset[str], names_partition: bool, job_class: str | None
) -> None:
    if unknown := hosts and hosts - {node.name for node in taken.cluster.nodes}:
        raise InputError(f"--nodelist: the cluster has no node {min(unknown)}")
    if names_partition and not taken.cluster.partitions:
        raise InputError("--partition: the cluster has no partitions")
    classes = [each.name for each in taken.cluster.sharing.classes]
    if taken.traits.has_job_defaults and job_class and classes and job_class not in classes:
        raise InputError(f"--class: the queue has no class {job_class}; choose from {', '.join(classes)}")


def _left_out(taken: Snapshot, per_node: dict[str, int], features: frozenset[str]) -> list[str]:
    is_pool = taken.cluster.is_pool
    unstated = {
        MEMORY: per_node.get(MEMORY) and not (taken.cluster.total(MEMORY) or taken.pilot_sites),
        GPUS: is_pool and per_node[GPUS],
        "features": is_pool and features,
    }
    return [
        f"The cluster states no {name}, so --{name} is left out." for name, is_so in unstated.items() if is_so
    ]


def _names(given: str | Iterable[str]) -> frozenset[str]:
    text = given if isinstance(given, str) else ",".join(given)
    return frozenset(text.replace(",", " ").replace("&", " ").split())
