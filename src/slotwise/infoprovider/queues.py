"""The queues of a snapshot as GLUE sees them: schedds, values of a job attribute, or partitions.

Each has its slots, limits and state, the jobs that access rules admit, and the wait for one more.

## Slots, jobs and waits

Every user's jobs count, but for held ones and those of the scheduler, local and grid universes. A static slot
is one job slot. A partitionable one has a job slot for each cpu, and none is free once its memory is gone.
Slots that are claimed, drained or in their owner's use are not free, and backfill slots are left out. Each
queue of a pool has the whole pool's slots, and a Slurm partition those of its available nodes.

The queue of a silent or unknown schedd is Closed, and has no counts or waits. Where an attribute names the
queues, a silent schedd closes the queue of its own name. If there is none it closes them all, unless it last
advertised no jobs and another schedd answers.

If every running job has a limit and at most {MOST_PLANNED} jobs wait, a job's wait lasts until its planned
start. Otherwise, or if it has no start in sight or fits now, it is as long as the job has waited. An HTCondor
job's limit is its `AllowedExecuteDuration`, `AllowedJobDuration` or `MaxRuntime`.

An entry publishes the average and the worst of those waits. With no waiting jobs of its own it publishes 0 if
a slot is free, and otherwise the waits of the other jobs. If nobody waits, the worst is the mean age of the
running jobs, and the average is that divided by their number.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Final, NamedTuple

from slotwise.errors import InputError
from slotwise.htcondor.ads import GLUE_STATUS
from slotwise.infoprovider.condor_conf import ProviderConfig, parse_limit, parse_state
from slotwise.infoprovider.counting import Capacity, JobKind, Load, capacities, count_jobs
from slotwise.model.snapshot import Schedd, Snapshot, WaitingJob

CLOSED: Final = "Closed"
WHOLE_CLUSTER: Final = "default"
"""The queue of a cluster that has none."""
MOST_PLANNED: Final = 2_000
"""A BDII asks every few minutes, so a longer queue than this is judged by its jobs' ages."""


class Waits(NamedTuple):
    """How long a new job may expect to wait, in seconds."""

    average: int
    worst: int


@dataclass
class GlueQueue:
    name: str
    capacity: Capacity
    loads: dict[JobKind, Load] | None = None
    """None where its jobs are not known."""
    limits: dict[str, int] = field(default_factory=dict)
    """By the names of GLUE_SETTINGS, in seconds and MB."""
    state: str = ""
    """Empty where nobody states one."""


class GlueQueues:
    """Any queue by its name. `names` has the source's own, and `published` those of static files."""

    def __init__(self, snapshot: Snapshot, config: ProviderConfig, published: Iterable[str] = ()) -> None:
        if snapshot.traits.has_schedds and config.queue_attribute not in ("", snapshot.queue_attribute):
            raise InputError(f"the snapshot lacks the jobs' {config.queue_attribute}; use --from htcondor")
        self.snapshot, self._config = snapshot, config
        self.notices: list[str] = []
        self.nodes = capacities(snapshot)
        self.capacity = self._capacity_of(self.nodes)
        self._loads = _estimated_loads(snapshot)
        self.load = _total(self._loads.values())
        self.partitions = {each.name: each for each in snapshot.cluster.partitions}
        self._is_pool = snapshot.traits.has_schedds
        self.names = self._names()
        self._known = {*self.names, *published}
        self._queues: dict[str, GlueQueue] = {}

    def __getitem__(self, name: str) -> GlueQueue:
        if name not in self._queues:
            self._queues[name] = self._in_pool(name) if self._is_pool else self._in_cluster(name)
        return self._queues[name]

    def demand(self, queue: GlueQueue, rules: Sequence[str] = ()) -> tuple[Load, Waits] | None:
        """The jobs that the rules admit, and the wait for one more."""
        if queue.loads is None:
            return None
        own = _total(
            load for kind, load in queue.loads.items() if admits(rules, kind.group, kind.account, kind.roles)
        )
        competing = _total(queue.loads.values()) if queue.name in self.partitions else self.load
        return own, _waits(own, competing if competing.running else self.load, queue.capacity.free_slots)

    def _names(self) -> list[str]:
        if self.snapshot.queue_attribute:
            return list(self._config.queues) or sorted({kind.job_class for kind in self._loads} - {""})
        if self._is_pool:
            return [schedd.name for schedd in self.snapshot.schedds]
        return list(self.partitions) or [WHOLE_CLUSTER]

    def _in_pool(self, name: str) -> GlueQueue:
        if self.snapshot.queue_attribute:
            job_class, advertised, problem = name, {}, self._missing_jobs(name)
        elif len(schedds := self._schedds_called(name)) == 1:
            job_class, advertised, problem = schedds[0].name, schedds[0].settings, _no_answer(schedds)
        else:
            return self._unknown(name, f"the collector knows {len(schedds) or 'no'} schedds of that name")
        settings = self._config.settings_of(job_class, self._known) | advertised
        loads = {kind: load for kind, load in self._loads.items() if kind.job_class == job_class}
        queue = self._queue(name, self.capacity, loads, settings)
        return self._close(queue, problem) if problem else queue

    def _schedds_called(self, name: str) -> list[Schedd]:
        exact = [each for each in self.snapshot.schedds if each.name == name]
        return exact or [each for each in self.snapshot.schedds if name in _names_of(each)]

    def _missing_jobs(self, queue: str) -> str:
        """A silent schedd that is named after a queue closes that one. Any other could have anyone's jobs."""
        schedds = self.snapshot.schedds
        if all(each.silent for each in schedds):
            return _no_answer(schedds) or "the collector knows no schedd"
        general = [
            each for each in schedds if each.advertised_jobs and self._known.isdisjoint(_names_of(each))
        ]
        return _no_answer([*self._schedds_called(queue), *general])

    def _in_cluster(self, name: str) -> GlueQueue:
        settings = self._config.settings_of(name, self._known)
        if not self.partitions:
            whole = name == WHOLE_CLUSTER or len(self._known - {WHOLE_CLUSTER}) == 1
            loads = {kind: load for kind, load in self._loads.items() if whole or kind.job_class == name}
            return self._queue(name, self.capacity, loads, settings)
        if not (partition := self.partitions.get(name)):
            return self._unknown(name, "the cluster has no such partition")
        takes_any = partition.default or not any(each.default for each in self.partitions.values())
        names = {name, ""} if takes_any else {name}
        loads = {kind: load for kind, load in self._loads.items() if names.intersection(kind.partitions)}
        queue = self._queue(name, self._capacity_of(partition.nodes), loads, settings)
        if partition.max_time is not None:
            queue.limits.setdefault("MaxWallClockTime", partition.max_time)
        queue.state = CLOSED if partition.closed else queue.state
        return queue

    def _queue(
        self, name: str, capacity: Capacity, loads: dict[JobKind, Load], settings: dict[str, str]
    ) -> GlueQueue:
        queue = GlueQueue(name, capacity, loads)
        for setting, text in settings.items():
            try:
                if setting == GLUE_STATUS:
                    queue.state = parse_state(text)
                else:
                    queue.limits[setting] = parse_limit(setting, text)
            except ValueError as error:
                queue.state = CLOSED if setting == GLUE_STATUS else queue.state
                self.notices.append(f"queue {name}: {error}")
        return queue

    def _unknown(self, name: str, problem: str) -> GlueQueue:
        return self._close(GlueQueue(name, self.capacity if self._is_pool else Capacity()), problem)

    def _close(self, queue: GlueQueue, problem: str) -> GlueQueue:
        self.notices.append(f"queue {queue.name} is published as Closed: {problem}")
        queue.state, queue.loads = CLOSED, None
        return queue

    def _capacity_of(self, nodes: Iterable[str]) -> Capacity:
        total = Capacity()
        for capacity in filter(None, map(self.nodes.get, nodes)):
            total.add(capacity)
        return total


def _total(parts: Iterable[Load]) -> Load:
    total = Load()
    for part in parts:
        total.add(part)
    return total


def _names_of(schedd: Schedd) -> tuple[str, str]:
    return schedd.name, schedd.name.partition("@")[0]


def _no_answer(schedds: Iterable[Schedd]) -> str:
    return next((f"the schedd {each.name} did not answer" for each in schedds if each.silent), "")


def _estimated_loads(snapshot: Snapshot) -> dict[JobKind, Load]:
    """With the engine's estimates, where time limits tell when the running jobs will have ended."""
    waiting = [job for job in snapshot.waiting if job.state != "held"]
    too_many = sum(job.tasks for job in waiting) > MOST_PLANNED
    if not waiting or too_many or any(job.end is None for job in snapshot.running):
        return count_jobs(snapshot, starts={})
    from slotwise.engine import estimated_starts

    apart = replace(snapshot, waiting=[task for job in waiting for task in _tasks(job)])
    # A job that could start, and has not, waits for something that the engine does not see.
    soon = snapshot.time + snapshot.start_delay
    return count_jobs(apart, {job: start for job, start in estimated_starts(apart).items() if start > soon})


def _tasks(job: WaitingJob) -> Iterator[WaitingJob]:
    """An array's plan is that of its next task."""
    yield replace(job, tasks=1)
    for task in range(1, job.tasks):
        yield replace(job, id=f"{job.id}/{task}", tasks=1, planned_start=None, planned_holds={})


def _waits(own: Load, everyone: Load, free_slots: int) -> Waits:
    """From the waiting jobs like it; with none, from those that fill the slots that it needs."""
    if free_slots and not own.waiting:
        return Waits(0, 0)
    for load in (own, everyone):
        if load.waiting:
            return Waits(load.total_wait // load.waiting, load.worst_wait)
    # A job that is seen running has, on average, as long to go as it has run. Any one's end frees a slot.
    usual_run = everyone.total_run // max(everyone.running, 1)
    return Waits(usual_run // max(everyone.running, 1), usual_run)


def admits(rules: Sequence[str], group: str, account: str, roles: frozenset[str]) -> bool:
    """Whether GLUE's access rules count a job. With no rules, every job counts.

    A job's VO is its group or its account.
    """
    names = {group.lower(), account.lower(), *map(_plain_role, roles or [f"/{group}"])}
    names |= {role.lower().lstrip("/").partition("/")[0] for role in roles}
    denied = [rule for rule in rules if rule.lower().startswith("deny:")]
    allowed = [rule for rule in rules if rule not in denied]
    if any(_subject(rule) in names for rule in denied):
        return False
    return not allowed or any(rule.upper() == "ALL" or _subject(rule) in names for rule in allowed)


def _subject(rule: str) -> str:
    return _plain_role(re.sub(r"(?i)^(deny:\s*)?((vo|voms|fqan):\s*)?", "", rule))


def _plain_role(role: str) -> str:
    return role.lower().removesuffix("/capability=null").removesuffix("/role=null")
