"""The queues of a snapshot as GLUE sees them: schedds, values of a job attribute, or partitions."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Final

from slotwise.infoprovider.condor_conf import ProviderConfig
from slotwise.infoprovider.counting import Capacity, Cohort, Load, capacities
from slotwise.infoprovider.rules import admits
from slotwise.infoprovider.settings import STATUS, parse_limit, parse_state
from slotwise.infoprovider.waits import Waits, estimated_loads, waits
from slotwise.model.snapshot import Schedd, Snapshot

CLOSED: Final = "Closed"
WHOLE_CLUSTER: Final = "default"
"""The queue of a cluster that has none."""


@dataclass
class Queue:
    name: str
    capacity: Capacity
    cohorts: dict[Cohort, Load] | None
    """None where its jobs are not known."""
    limits: dict[str, int]
    """By the names of QUEUE_SETTINGS, in seconds and MB."""
    state: str
    """Empty where nobody states one."""


class Queues:
    def __init__(self, snapshot: Snapshot, config: ProviderConfig, published: Iterable[str] = ()) -> None:
        self.snapshot, self._config = snapshot, config
        self.notices: list[str] = []
        self.nodes = capacities(snapshot)
        self.capacity = self._capacity_of(self.nodes)
        self._cohorts = estimated_loads(snapshot)
        self.load = _total(self._cohorts.values())
        self.partitions = {each.name: each for each in snapshot.cluster.partitions}
        self._is_pool = snapshot.source == "htcondor"
        self.names = self._names()
        self._known = {*self.names, *published}
        self._queues: dict[str, Queue] = {}

    def __getitem__(self, name: str) -> Queue:
        if name not in self._queues:
            self._queues[name] = self._in_pool(name) if self._is_pool else self._in_cluster(name)
        return self._queues[name]

    def demand(self, queue: Queue, rules: Sequence[str] = ()) -> tuple[Load, Waits] | None:
        """The jobs that the rules admit, and the wait for one more."""
        if queue.cohorts is None:
            return None
        own = _total(load for cohort, load in queue.cohorts.items() if admits(rules, *cohort[2:]))
        rivals = _total(queue.cohorts.values()) if queue.name in self.partitions else self.load
        return own, waits(own, rivals if rivals.running else self.load, queue.capacity.free_slots)

    def _names(self) -> list[str]:
        if self.snapshot.queue_attribute:
            return list(self._config.queues) or sorted({cohort[1] for cohort in self._cohorts} - {""})
        if self._is_pool:
            return [schedd.name for schedd in self.snapshot.schedds]
        return list(self.partitions) or [WHOLE_CLUSTER]

    def _in_pool(self, name: str) -> Queue:
        if self.snapshot.queue_attribute:
            job_class, advertised, problem = name, {}, self._missing_jobs(name)
        elif len(schedds := self._schedds_called(name)) == 1:
            job_class, advertised, problem = schedds[0].name, schedds[0].settings, _silence(schedds)
        else:
            return self._unknown(name, f"the collector knows {len(schedds) or 'no'} schedds of that name")
        settings = self._config.settings_of(job_class, self._known) | advertised
        cohorts = {cohort: load for cohort, load in self._cohorts.items() if cohort[1] == job_class}
        queue = self._queue(name, self.capacity, cohorts, settings)
        return self._close(queue, problem) if problem else queue

    def _schedds_called(self, name: str) -> list[Schedd]:
        exact = [each for each in self.snapshot.schedds if each.name == name]
        return exact or [each for each in self.snapshot.schedds if name in _names_of(each)]

    def _missing_jobs(self, queue: str) -> str:
        """A silent schedd that is named after a queue closes that one. Any other could have anyone's jobs."""
        schedds = self.snapshot.schedds
        if all(each.silent for each in schedds):
            return _silence(schedds) or "the collector knows no schedd"
        general = [
            each for each in schedds if each.advertised_jobs and self._known.isdisjoint(_names_of(each))
        ]
        return _silence([*self._schedds_called(queue), *general])

    def _in_cluster(self, name: str) -> Queue:
        settings = self._config.settings_of(name, self._known)
        if not self.partitions:
            whole = name == WHOLE_CLUSTER or len(self._known - {WHOLE_CLUSTER}) == 1
            cohorts = {cohort: load for cohort, load in self._cohorts.items() if whole or cohort[1] == name}
            return self._queue(name, self.capacity, cohorts, settings)
        if not (partition := self.partitions.get(name)):
            return self._unknown(name, "the cluster has no such partition")
        takes_any = partition.default or not any(each.default for each in self.partitions.values())
        names = {name, ""} if takes_any else {name}
        cohorts = {cohort: load for cohort, load in self._cohorts.items() if names.intersection(cohort[0])}
        queue = self._queue(name, self._capacity_of(partition.nodes), cohorts, settings)
        if partition.max_time is not None:
            queue.limits.setdefault("MaxWallClockTime", partition.max_time)
        queue.state = CLOSED if partition.closed else queue.state
        return queue

    def _queue(
        self, name: str, capacity: Capacity, cohorts: dict[Cohort, Load], settings: dict[str, str]
    ) -> Queue:
        queue = Queue(name, capacity, cohorts, {}, "")
        for setting, text in settings.items():
            try:
                if setting == STATUS:
                    queue.state = parse_state(text)
                else:
                    queue.limits[setting] = parse_limit(setting, text)
            except ValueError as error:
                queue.state = CLOSED if setting == STATUS else queue.state
                self.notices.append(f"queue {name}: {error}")
        return queue

    def _unknown(self, name: str, problem: str) -> Queue:
        return self._close(Queue(name, self.capacity if self._is_pool else Capacity(), {}, {}, ""), problem)

    def _close(self, queue: Queue, problem: str) -> Queue:
        self.notices.append(f"queue {queue.name} is published as Closed: {problem}")
        queue.state, queue.cohorts = CLOSED, None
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


def _silence(schedds: Iterable[Schedd]) -> str:
    return next((f"the schedd {each.name} did not answer" for each in schedds if each.silent), "")
