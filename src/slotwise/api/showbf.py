"""What would start now, asked in the terms of Maui's `showbf`."""

import re
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Final, get_args

from slotwise import sources
from slotwise.advice.showbf import Backfill
from slotwise.advice.showbf_text import EVERY_PARTITION, EVERYONE
from slotwise.advice.windows import WindowQuery
from slotwise.common.quantities import parse_maui_duration, parse_size
from slotwise.errors import InputError
from slotwise.model.classes import ANYONE
from slotwise.model.job import Comparison, Operator, Owner
from slotwise.model.resources import LARGEST_AMOUNT, MEMORY
from slotwise.model.snapshot import Snapshot

if TYPE_CHECKING:
    from slotwise.inputs.histories import HistorySource

_SIGNS: Final[dict[str, Operator]] = {"": ">=", "=": "==", **{sign: sign for sign in get_args(Operator)}}


def showbf(
    source: "HistorySource | Snapshot | None" = None,
    *,
    everyone: bool = False,
    user: str | None = None,
    group: str | None = None,
    account: str | None = None,
    job_class: str | None = None,
    qos: str | None = None,
    partition: str | None = None,
    duration: int | str = 0,
    nodes: int = 0,
    cpus: int = 0,
    features: str | Iterable[str] = (),
    node_memory: int | str | None = None,
    memory_per_cpu: int | str = 0,
    memory: int | str = 0,
    gpus: int = 0,
    **where: Any,
) -> Backfill:
    """The windows in which a job would start now. `source` and `where` are as for `snapshot`.

    `duration`, `nodes` and `cpus` are the least of interest. `memory` and `gpus` are needed on each node,
    and `node_memory`, such as ">=64G", tests what a node is built with.
    """
    query = WindowQuery(
        features=_features(features),
        comparisons=() if node_memory is None else (_comparison(str(node_memory)),),
        memory_per_cpu=_parsed("-M", parse_size, memory_per_cpu),
        memory_per_node=_parsed("--memory", parse_size, memory),
        gpus_per_node=_parsed("--gpus", _count, gpus),
        min_seconds=_parsed("-d", parse_maui_duration, duration),
        min_nodes=_parsed("-n", _count, nodes),
        min_cpus=_parsed("-r", _count, cpus),
    )
    if query.memory_per_cpu and query.memory_per_node:
        raise InputError("give memory for each processor (-M) or for each node (--memory), not both")
    snapshot = sources.snapshot(source, **where)
    if snapshot.traits.classes_are_partitions and job_class:  # Slurm's partitions are Maui's classes
        if partition not in (None, job_class):
            raise InputError(f"on Slurm a class is a partition, so {job_class} and {partition} contradict")
        partition, job_class = job_class, None
    owner = _identity(snapshot.caller, everyone, user, group)
    owner = replace(owner, account=account or owner.account, job_class=job_class or owner.job_class)
    owner, notices = _with_qos(snapshot, owner, qos)
    heading, name = _partition(snapshot, partition)
    age = int(time.time()) - snapshot.time if sources.is_file(source) and where.get("at") is None else None
    return Backfill(snapshot, replace(query, owner=owner, partition=name), heading, notices, age)


def _parsed(flag: str, parse: Callable[[str], int], value: int | str) -> int:
    try:
        return parse(str(value))
    except ValueError as error:
        raise InputError(f"{flag}: {error}") from None


def _count(text: str) -> int:
    if not (text.isdecimal() and int(text) <= LARGEST_AMOUNT):
        raise ValueError(f"{text!r} is not a count from 0 to {LARGEST_AMOUNT:,}")
    return int(text)


def _features(given: str | Iterable[str]) -> frozenset[str]:
    return frozenset(re.findall(r"[^\s:,&\[\]]+", given) if isinstance(given, str) else given)


def _comparison(text: str) -> Comparison:
    size = text.lstrip("<=>! ")
    sign = text.removesuffix(size).strip()
    if sign not in _SIGNS:
        raise InputError(f"-m: {sign!r} is not a comparison; write it like 4096, '>=4G' or =4096")
    return Comparison(MEMORY, _SIGNS[sign], _parsed("-m", parse_size, size))


def _identity(caller: Owner, everyone: bool, user: str | None, group: str | None) -> Owner:
    """As in Maui, another user keeps the caller's group, and nothing else of the caller's."""
    owner = Owner(ANYONE, ANYONE) if everyone or user == EVERYONE else caller
    if user and user not in (owner.user, EVERYONE):
        owner = Owner(user, owner.group)
    return replace(owner, group=group) if group else owner


def _with_qos(snapshot: Snapshot, owner: Owner, qos: str | None) -> tuple[Owner, list[str]]:
    access = snapshot.qos_access.get(qos or "")
    if access and not access.admits(owner, limit=1):
        return owner, [f"{owner.user} may not use the QOS {qos}, so the answer is without it."]
    return replace(owner, qos=qos or owner.qos), []


def _partition(snapshot: Snapshot, asked: str | None) -> tuple[str, str]:
    """Its name for people and for the query. A cluster without partitions has Maui's DEFAULT."""
    known = {each.name: each.name for each in snapshot.cluster.partitions} or {"DEFAULT": ""}
    if asked in known:
        return asked, known[asked]
    if not asked or asked.upper() == EVERY_PARTITION:
        return "", ""
    raise InputError(f"there is no partition {asked!r}; the cluster has {', '.join(known)}")
