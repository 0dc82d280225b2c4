"""The answer of `showbf`: what would start now, in all and node by node, with all that qualifies it."""

import shlex
from dataclasses import asdict
from functools import cached_property
from typing import TYPE_CHECKING, Any, Final

from slotwise.advice.outlook import Outlook
from slotwise.advice.pilot_outlook import pilot_notices, with_ends_reserved
from slotwise.advice.when_changes import clock
from slotwise.advice.windows import Survey, Window, WindowQuery, partitions_for, windows
from slotwise.common.refusals import rule_words
from slotwise.engine import barring_rule
from slotwise.model.job import Owner
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import Snapshot

if TYPE_CHECKING:
    from slotwise.advice.windows_by_node import NodeOffer

MINUTE: Final = 60


class Backfill:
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
        self.outlook: Final = Outlook(with_ends_reserved(snapshot))
        self._notices: Final = notices

    def __repr__(self) -> str:
        return f"Backfill(windows={self.windows})"

    @cached_property
    def windows(self) -> list[Window]:
        """Partition by partition, the widest and shortest first."""
        return windows(self.outlook, self.query)

    @cached_property
    def nodes(self) -> "list[NodeOffer]":
        """What each node or slot offers, or why it offers nothing."""
        return self.offers(self.query)

    @cached_property
    def hidden(self) -> tuple[str, ...]:
        """What the source does not show, and that bears on this answer."""
        asked = partitions_for(self.outlook, self.query)
        return self.outlook.hidden_on(node for partition in asked for node in partition.nodes)

    @property
    def notices(self) -> list[str]:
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
        from slotwise.advice.windows_by_node import offers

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
        surveys = (Survey(self.outlook, query, each) for each in partitions_for(self.outlook, query))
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
