"""Runs a list of jobs through the engine, checking its safety rules after every pass."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from slotwise.engine import Engine
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import FOREVER

RESOURCES = ["cpus", "memory", "gpus", "fpga"]


@dataclass(eq=False)
class Ask:
    submit: int
    run: int
    shapes: list[Shape]
    owner: Owner = field(default_factory=Owner)
    rank: int = 0
    tasks: int = 1
    earliest: int = 0
    max_running: int = 0


class Start(NamedTuple):
    job: int
    task: int
    start: int
    end: int
    nodes: list[tuple[str, int]]
    """Each node, and the cpus asked of it."""


class Outcome(NamedTuple):
    starts: list[Start]
    refused: list[int]


class Driver:
    def __init__(self, cluster, asks):
        self.engine = Engine(cluster, 0, resources=RESOURCES, bookable=True)
        self.asks = asks
        self.nodes = self.engine.state.node_index.nodes
        self.running, self.starts, self.refused = [], [], []
        self.promises = []
        """For each pass, the planned starts as (job, start), in order."""
        self.preemptions = []
        """As (time, job, task)."""
        self.after_pass = lambda now: None
        self._lines = {}

    def run(self):
        arrivals = list(enumerate(self.asks))[::-1]
        now = 0
        while now < FOREVER:
            self.engine.advance(now)
            for end, run in self.running:
                if end == now:
                    self.engine.finish(run)
            self.running = [(end, run) for end, run in self.running if end > now]
            while arrivals and arrivals[-1][1].submit == now:
                self._submit(*arrivals.pop())
            self._pass(now)
            upcoming = [end for end, _ in self.running] + [ask.submit for _, ask in arrivals[-1:]]
            now = min([self.engine.wake_time(), *upcoming])
        return Outcome(sorted(self.starts), sorted(set(self.refused)))

    def could_start(self, group):
        """Whether a job of the group fits now, within its limits and without delaying any plan."""
        return group.is_within_limits() and len(self.engine.policy.find(group)[1]) > 0

    def _submit(self, number, ask):
        key = (id(ask.shapes), ask.owner)
        if key not in self._lines:
            self._lines[key] = self.engine.group(ask.shapes, ask.owner)
        eligible = max(ask.submit, ask.earliest)
        self.engine.submit(number, self._lines[key], ask.rank, ask.tasks, eligible, ask.max_running)

    def _pass(self, now):
        started = self.engine.schedule()
        for run in self.engine.preempted:
            self.running = [(end, other) for end, other in self.running if other is not run]
            self.starts = [start for start in self.starts if start[:2] != (run.job.number, run.task)]
            self.preemptions.append((now, run.job.number, run.task))
        self.engine.preempted.clear()
        for run in started:
            end = now + min(self.asks[run.job.number].run, run.request.limit)
            self.running.append((end, run))
            allocation = sorted((node.name, need[0]) for node, need in self._needs(run))
            self.starts.append(Start(run.job.number, run.task, now, end, allocation))
        self.refused += [job.number for job in self.engine.refused]
        self.engine.refused.clear()
        self.promises.append(
            [(plan.job.number, plan.start) for plan in self.engine.policy.reservations.items]
        )
        self._check_nothing_is_overcommitted()
        self.after_pass(now)

    def _needs(self, run):
        cells = list(run.allocation)
        for node, units, chunk in zip(cells[::3], cells[1::3], cells[2::3], strict=True):
            yield self.nodes[node], [amount * units for amount in run.request.chunks[chunk].need]

    def _machines(self, run):
        return {node.name.rpartition("@")[2] for node, _ in self._needs(run)}

    def _check_nothing_is_overcommitted(self):
        used, tenants, alone = Counter(), Counter(), set()
        machines = Counter(name for _, run in self.running for name in self._machines(run))
        for _, run in self.running:
            if run.request.chunks[0].whole and self.engine.state.node_index.is_carved:
                assert all(machines[name] == 1 for name in self._machines(run))
                continue
            for node, need in self._needs(run):
                tenants[node.name] += 1
                if node.exclusive or run.request.chunks[0].whole:
                    alone.add(node.name)
                for name, amount in zip(RESOURCES, need, strict=False):
                    used[node.name, name] += amount
                    assert used[node.name, name] <= node.resources.get(name, 0)
        assert all(tenants[name] == 1 for name in alone)


def play(cluster, asks):
    return Driver(cluster, asks).run()
