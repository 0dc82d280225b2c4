"""The answer of `showbf`: what would start now, in all and node by node, with all that qualifies it."""

import re
import shlex
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final, NamedTuple, get_args

from slotwise.advice.cards import in_whole_cards
from slotwise.advice.outlook import Outlook, asked_for
from slotwise.advice.pilots import pilot_notices, with_ends_reserved
from slotwise.advice.windows import PartitionWindows, Window, WindowQuery, partitions_for, windows
from slotwise.common.quantities import clock, parse_maui_duration, parse_size
from slotwise.common.refusals import rule_words
from slotwise.engine import barring_rule
from slotwise.errors import InputError
from slotwise.model.classes import ANYONE
from slotwise.model.job import Comparison, Operator, Owner
from slotwise.model.resources import FOREVER, LARGEST_AMOUNT, MEMORY
from slotwise.model.snapshot import Snapshot

if TYPE_CHECKING:
    from slotwise.advice.node_offers import NodeOffer

MINUTE: Final = 60
EVERYONE: Final = "[ALL]"
EVERY_PARTITION: Final = "ALL"
_SIGNS: Final[dict[str, Operator]] = {"": ">=", "=": "==", **{sign: sign for sign in get_args(Operator)}}


class Backfill:
    """The windows in which a job would start now. In Python, `sbatch` and `submit` take a window."""

    def __init__(
        self, snapshot: Snapshot, query: WindowQuery, heading: str, notices: list[str], age: int | None
    ) -> None:
        self.snapshot: Final = snapshot
        self.query: Final = query
        self.owner: Final[Owner] = query.owner or snapshot.caller
        self.partition: Final = heading
        """The one that was asked for. Empty is all."""
        self.age: Final = age
        """In seconds, of a saved snapshot."""
        self.outlook: Final = Outlook(with_ends_reserved(in_whole_cards(snapshot, query.gpus_per_node)))
        self._notices: Final = notices

    def __repr__(self) -> str:
        return f"Backfill(windows={self.windows})"

    @cached_property
    def windows(self) -> list[Window]:
        """The windows, partition by partition, with the widest and shortest first."""
        return windows(self.outlook, self.query)

    @cached_property
    def nodes(self) -> "list[NodeOffer]":
        """What each node or slot offers, or why it offers nothing. JSON has it with `-v` or `-S`."""
        return self.offers(self.query)

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        """What the source does not show, and that bears on this answer."""
        asked = partitions_for(self.outlook, self.query)
        return self.outlook.hidden_on(node for partition in asked for node in partition.nodes)

    @property
    def notices(self) -> list[str]:
        """What was assumed, and any limit that cuts the answer."""
        limits = [each.limited_by for each in self.windows] or self._spent_limits()
        cuts = [f"A limit cuts the answer: {limit}." for limit in dict.fromkeys(limits) if limit]
        return [
            *self.snapshot.notices,
            *self._notices,
            *cuts,
            *self._barring_rules(),
            *self._widest_slot(),
            *pilot_notices(self.snapshot),
        ]

    def offers(self, query: WindowQuery) -> "list[NodeOffer]":
        from slotwise.advice.node_offers import offers

        return offers(self.outlook, query)

    def is_certain(self, node: str, seconds: int | None) -> bool:
        """Whether nothing that is hidden can matter to a job of that length on a node or slot."""
        return not self.outlook.hidden_on([node], FOREVER if seconds is None else seconds)

    def sbatch(self, window: Window) -> str | None:
        """The flags of a job that fills a window. None where there is no such job, or no sbatch."""
        query, caller = self.query, self.snapshot.caller
        minutes = None if window.seconds is None else window.seconds // MINUTE  # sbatch would round up
        if minutes == 0 or self.snapshot.traits.submit_command != "sbatch":
            return None
        flags = {
            "partition": window.partition,
            "nodes": 0 if self.snapshot.cluster.is_pool else window.nodes,
            "ntasks": window.cpus // self._cpus_per_task(window.partition),
            "time": minutes and f"{minutes // 60}:{minutes % 60:02}:00",
            "mem-per-cpu": query.memory_per_cpu and f"{query.memory_per_cpu}M",
            "mem": query.memory_per_node and f"{query.memory_per_node}M",
            "gpus-per-node": query.gpus_per_node,
            "constraint": "&".join(sorted(query.features)),
            "account": self.owner.account != caller.account and self.owner.account,
            "qos": self.owner.qos != caller.qos and self.owner.qos,
        }
        return " ".join(f"--{name}={shlex.quote(str(value))}" for name, value in flags.items() if value)

    def submit(self, window: Window) -> str | None:
        """The same for `slotwise submit`, where the source is the queue. A job stays in one slot."""
        if self.snapshot.traits.submit_command != "slotwise submit":
            return None
        query, cpus = self.query, max(window.free.values())
        memory = query.memory_per_node or query.memory_per_cpu * cpus
        flags = {
            "cpus": cpus,
            "time": window.seconds and clock(window.seconds),
            "memory": memory and f"{memory}M",
            "gpus": query.gpus_per_node,
            "class": self.owner.job_class,
            "account": self.owner.account,
        }
        return " ".join(f"--{name} {shlex.quote(str(value))}" for name, value in flags.items() if value)

    def to_dict(self, nodes: bool = False) -> dict[str, Any]:
        """The document that `--json` prints.

        - `windows`: Each [Window](json.md#window), in the order of the text. It also has the flags that fill
          it, for `sbatch` or in the queue for `submit`. They are null where there is no such command, or for
          less than a minute.
        - `nodes`: With `-v` or `-S`, each node's [NodeOffer](json.md#nodeoffer).
        - `time`, `source`: The snapshot's time, and where it came from.
        - `age`: The age of a saved snapshot, or null.
        - `user`: For whom it was asked.
        """
        return {
            "windows": [
                each.to_dict() | {"sbatch": self.sbatch(each), "submit": self.submit(each)}
                for each in self.windows
            ],
            **({"nodes": [asdict(each) for each in self.nodes]} if nodes else {}),
            "time": self.snapshot.time,
            "age": self.age,
            "source": self.snapshot.source,
            "user": self.owner.user,
            "hidden": list(self.hidden),
            "notices": self.notices,
        }

    def _cpus_per_task(self, partition: str) -> int:
        """Slurm gives a task more cpus if it asks for more memory than one may have."""
        caps = (
            each.max_memory_per_cpu for each in self.snapshot.cluster.partitions if each.name == partition
        )
        most, asked = next(caps, None), self.query.memory_per_cpu
        return -(-asked // most) if most and asked else 1

    def _spent_limits(self) -> list[str]:
        """Those that leave no room for the smallest job that was asked about."""
        if not self.outlook.state.scheduler.limits.has_any:
            return []
        query = self.query
        surveys = (
            PartitionWindows(self.outlook, query, each) for each in partitions_for(self.outlook, query)
        )
        return [each.broken_limit(max(1, query.min_cpus), max(1, query.min_seconds)) for each in surveys]

    def _widest_slot(self) -> list[str]:
        """A job of HTCondor or the queue stays in one slot, so it cannot fill a window of several."""
        if not self.snapshot.traits.has_slot_jobs or not self.windows:
            return []
        free = self.windows[0].free
        text = (
            f"These are totals of {len(free):,} slots. One job can have at most {max(free.values())} procs."
        )
        return [text] if len(free) > 1 else []

    def _barring_rules(self) -> list[str]:
        """Where no window is left, the partitions that would take no job of this identity."""
        rules = []
        for each in () if self.windows else partitions_for(self.outlook, self.query):
            rule = barring_rule(each, self.owner)
            rules += [f"Partition {each.name} {rule_words(rule)}."] if rule else []
        return rules


class Identity(NamedTuple):
    """On whose behalf it is asked. What is None is the caller's."""

    everyone: bool
    user: str | None
    group: str | None
    account: str | None
    job_class: str | None
    qos: str | None


def parse_query(
    duration: int | str,
    nodes: int,
    cpus: int,
    features: str | Iterable[str],
    node_memory: int | str | None,
    memory_per_cpu: int | str,
    memory: int | str,
    gpus: int,
) -> WindowQuery:
    """From the terms of Maui's `showbf`."""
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
    return query


def answer(
    snapshot: Snapshot, query: WindowQuery, identity: Identity, partition: str | None, is_saved: bool
) -> Backfill:
    everyone, user, group, account, job_class, qos = identity
    if snapshot.traits.classes_are_partitions and job_class:
        if partition not in (None, job_class):
            raise InputError(f"on Slurm a class is a partition, so {job_class} and {partition} contradict")
        partition, job_class = job_class, None
    owner = _identity(snapshot.caller, everyone, user, group)
    owner = replace(owner, account=account or owner.account, job_class=job_class or owner.job_class)
    owner, notices = _with_qos(snapshot, owner, qos)
    heading, name = _partition(snapshot, partition)
    age = int(time.time()) - snapshot.time if is_saved else None
    return Backfill(
        asked_for(snapshot, owner), replace(query, owner=owner, partition=name), heading, notices, age
    )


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
