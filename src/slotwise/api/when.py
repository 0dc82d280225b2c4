"""`slotwise.when`"""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from slotwise.advice import when as view
from slotwise.advice.outlook import Outlook
from slotwise.common.arguments import number, parsed
from slotwise.common.hostlist import MOST_HOSTS, expand_hosts
from slotwise.common.quantities import parse_duration, parse_size
from slotwise.errors import InputError
from slotwise.model.job import NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER, GPUS, LATEST_TIME, MEMORY
from slotwise.model.snapshot import Snapshot
from slotwise.sources import is_file, snapshot


def when(
    source: Any = None,
    *,
    time: int | str | None = None,
    nodes: int | None = None,
    cpus: int = 1,
    memory: int | str | None = None,
    gpus: int = 0,
    partition: str | None = None,
    nodelist: str | None = None,
    features: str | Iterable[str] = (),
    exclusive: bool = False,
    reservation: str | None = None,
    user: str | None = None,
    account: str | None = None,
    qos: str | None = None,
    job_class: str | None = None,
    **where: Any,
) -> view.When:
    """Whether a new job starts now, or when, and the smallest change that would start it now.

    `cpus`, `memory` and `gpus` are per node. Only the queue needs no `time`.
    `source` and the other keywords are those of `snapshot`.
    """
    per_node = {CPUS: number("cpus", cpus, 1), GPUS: number("gpus", gpus, 0)}
    if memory is not None:
        per_node[MEMORY] = number("memory", parsed("memory", memory, parse_size), 0)
        exclusive = exclusive or not per_node[MEMORY]  # as in Slurm, 0 is all of it
    limit = None if time is None else number("time", parsed("time", time, parse_duration), 1, LATEST_TIME)
    hosts = frozenset(parsed("nodelist", nodelist, expand_hosts) or ())
    count = number("nodes", len(hosts) or 1 if nodes is None else nodes, 1, MOST_HOSTS)
    taken = snapshot(source, **where)
    if limit is None and not taken.traits.has_job_defaults:
        raise InputError("give the job's time limit, such as --time 2h")
    if taken.traits.has_job_defaults and not (is_file(source) or isinstance(source, Snapshot)):
        limit, per_node = _with_queue_defaults(limit, per_node)
    groups = _groups(count, per_node, _names(features), hosts)
    shapes = [
        Shape(groups, limit or FOREVER, Scope(p, reservation or "", None, exclusive))
        for p in sorted(_names(partition or "")) or [""]
    ]
    owner = _owner(taken, user=user, account=account, qos=qos, job_class=job_class)
    _check_names(taken, hosts, partition, job_class)
    notices = [*taken.notices, *_left_out(taken, per_node, _names(features))]
    if taken.traits.counts_minutes and isinstance(time, str) and time.strip().isdecimal():
        from slotwise.queue.client.submit import note_on_bare_time

        notices.append(note_on_bare_time(int(time)))
    taken = replace(taken, notices=notices, pilot_sites=[] if hosts else taken.pilot_sites)
    return view.when(Outlook(taken), shapes, owner)


def _with_queue_defaults(limit: int | None, amounts: dict[str, int]) -> tuple[int | None, dict[str, int]]:
    from slotwise.queue.client.snapshot import job_defaults

    default_time, default_memory = job_defaults()
    return limit or default_time, ({MEMORY: default_memory} if default_memory else {}) | amounts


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
    taken: Snapshot, hosts: frozenset[str], partition: str | None, job_class: str | None
) -> None:
    if unknown := hosts and hosts - {node.name for node in taken.cluster.nodes}:
        raise InputError(f"--nodelist: the cluster has no node {min(unknown)}")
    if partition and not taken.cluster.partitions:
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
