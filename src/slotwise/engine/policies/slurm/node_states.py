"""What Slurm keeps of a node beside its resources: the user that it is kept for, and whether it has power."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.jobs import Run
from slotwise.engine.nodes import NodeIndex
from slotwise.engine.placement.request import nodes_in
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import SlurmPolicy


class NodeOwners:
    """ExclusiveUser: such a job shares its nodes only with its own user's jobs."""

    def __init__(self, nodes: i64, partitions: set[str]) -> None:
        self._partitions: Final = partitions
        self._users: Final[list[dict[str, int]]] = [{} for _ in range(nodes)]
        self._exclusive: Final = vec[i64]([0] * nodes)

    def count(self, run: Run, runs: i64) -> None:
        """For a run that starts (1) or ends (-1)."""
        user = run.group.owner.user
        for node in nodes_in(run.allocation):
            users = self._users[node]
            if jobs := users.pop(user, 0) + runs:
                users[user] = jobs
            if run.request.partition in self._partitions:
                self._exclusive[node] += runs

    def admits(self, user: str, partition: str, node: i64) -> bool:
        users, is_exclusive = self._users[node], partition in self._partitions or self._exclusive[node] > 0
        return not is_exclusive or len(users) == int(user in users)


class PowerStates:
    """Power saving. Among nodes of one weight, those that are powered down are chosen last."""

    def __init__(self, rules: SlurmPolicy, node_index: NodeIndex, weights: vec[i64], now: i64) -> None:
        """`weights` are the selector's, which are even."""
        count = len(node_index.nodes)
        self._weights: Final = weights
        self._suspend_time: Final = vec[i64]([FOREVER] * count)
        self._resume_time: Final = vec[i64]([0] * count)
        self._jobs: Final = vec[i64]([0] * count)
        self._down_at: Final = vec[i64]([FOREVER] * count)
        self._up_at: Final = vec[i64]([now] * count)
        self._coming: Final[Heap[None]] = Heap()
        for each in rules.power_saving:
            for node in node_index.node_set(node_index.named(each.nodes)).nodes:
                self._suspend_time[node], self._resume_time[node] = each.suspend_time, each.resume_time
                self._note_idle(node, now)

    def advance(self, now: i64) -> None:
        while self._coming.key() <= now:
            if self._down_at[self._coming.tie()] <= now:
                self._weights[self._coming.tie()] |= 1
            self._coming.pop()

    def power_up(self, allocation: vec[i64], now: i64) -> i64:
        """Says how long until all of them are up."""
        ready = now
        for node in nodes_in(allocation):
            if self._down_at[node] <= now:
                self._up_at[node] = now + self._resume_time[node]
            ready = max(ready, self._up_at[node])
        return ready - now

    def count(self, run: Run, runs: i64, now: i64) -> None:
        for node in nodes_in(run.allocation):
            self._jobs[node] += runs
            self._weights[node] &= ~1
            self._down_at[node] = FOREVER
            if not self._jobs[node]:
                self._note_idle(node, now)

    def _note_idle(self, node: i64, now: i64) -> None:
        if self._suspend_time[node] < FOREVER:
            self._down_at[node] = now + self._suspend_time[node]
            self._coming.push(self._down_at[node], node, None)
