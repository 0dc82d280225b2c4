"""Preemption by partition or by QOS: who may preempt whom, and which jobs must go to make room for one."""

from bisect import bisect_left
from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import Run
from slotwise.engine.nodes import members, to_words
from slotwise.engine.placement.request import ENTRY, Chunk, Request, nodes_in
from slotwise.engine.policies.slurm.selection import ConsTresSelector
from slotwise.engine.policies.slurm.views import NodeView
from slotwise.engine.state import SchedulerState
from slotwise.model.resources import is_real
from slotwise.model.slurm import PartitionPolicy, PreemptMode, Qos, SlurmPolicy


class PreemptRules:
    """What preemption means for the jobs of one partition and QOS."""

    def __init__(self, rules: SlurmPolicy, tiers: dict[str, int], partition: str, qos: Qos) -> None:
        general, own = rules.preemption, rules.partitions.get(partition, PartitionPolicy())
        by_qos, tier = general.by == "qos", tiers.get(partition, 0)
        self.name: Final = qos.name if by_qos else partition
        self.preempts: Final = frozenset(
            [name for name in (qos.preempts if by_qos else tiers) if _mode_of(rules, name) != "off"]
        ) - frozenset([qos.name] if by_qos else [name for name, other in tiers.items() if other >= tier])
        """By their `name`."""
        self.mode: Final[PreemptMode] = _mode_of(rules, self.name)
        self.priority: Final[i64] = qos.priority if by_qos else tier
        """The lowest is preempted first."""
        self.grace_time: Final[i64] = qos.grace_time if by_qos else own.grace_time
        stated = [each.exempt_time for each in rules.limiting_qos(qos.name, partition)]
        exempt = [time for time in stated if time is not None] or [general.exempt_time]
        self.exempt_time: Final[i64] = 0 if self.mode == "suspend" else exempt[0]
        self.preemptors_above: Final[i64] = _preemptors_above(rules, qos.name, ()) if by_qos else 0
        """Slurm queues a job behind those that may preempt it, so this is the longest chain of them."""


def _mode_of(rules: SlurmPolicy, name: str) -> PreemptMode:
    if rules.preemption.by == "qos":
        return rules.qos_named(name).preempt_mode or rules.preemption.mode
    return rules.partitions.get(name, PartitionPolicy()).preempt_mode or rules.preemption.mode


def _preemptors_above(rules: SlurmPolicy, name: str, below: tuple[str, ...]) -> int:
    chain = (name, *below)
    above = [each.name for each in rules.qos if name in each.preempts and each.name not in chain]
    return max([1 + _preemptors_above(rules, each, chain) for each in above], default=0)


class Preemptee:
    """A running job, as far as preemption goes."""

    def __init__(self, run: Run, rules: PreemptRules, order: tuple[int, ...], real: vec[i64]) -> None:
        """`real` has a 1 for each resource that a suspended job keeps."""
        self.run: Final = run
        self.rules: Final = rules
        self.order: Final = order
        suspends = rules.mode == "suspend"
        self.kept: Final = _masked(run.request, real, 1) if suspends else None
        self.freed: Final = _masked(run.request, real, 0) if suspends else run.request
        """What it keeps and what it gives up when it is preempted."""
        self.is_exempt = rules.exempt_time > 0
        self.is_going = False
        """It is suspended or in its grace time, so it is chosen before all others."""
        self.has_preempted = False
        self.time_left: i64 = 0
        """Of its limit, while it is suspended."""

    def yields_to(self, view: NodeView) -> bool:
        return not self.is_exempt and self.rules.name in view.preempts


def _masked(request: Request, mask: vec[i64], wanted: i64) -> Request:
    needs = [
        vec[i64]([chunk.need[r] if mask[r] == wanted else 0 for r in range(len(mask))])
        for chunk in request.chunks
    ]
    return request.of([chunk.varied(need=need) for chunk, need in zip(request.chunks, needs, strict=True)])


def _order_of(preemptee: Preemptee) -> tuple[int, ...]:
    return preemptee.order


class Preemptees:
    """The running jobs in the order in which they are preempted, and a view for each kind of preemptor."""

    def __init__(self, state: SchedulerState, rules: SlurmPolicy, selector: ConsTresSelector) -> None:
        self.of: Final[dict[Run, Preemptee]] = {}
        self.going: Final[list[Preemptee]] = []
        self._state: Final = state
        self._selector: Final = selector
        self._youngest_first: Final = rules.preemption.youngest_first
        self._in_order: Final[list[Preemptee]] = []
        self._on_node: Final[list[list[Preemptee]]] = [[] for _ in state.node_index.nodes]
        self._views: Final[dict[frozenset[str], NodeView]] = {}
        names, columns = state.resources, state.calendar.resv_columns
        self._real: Final = vec[i64]([0] + [int(is_real(name)) for name in names[1:]] + [0] * columns)

    def view_for(self, preempts: frozenset[str]) -> NodeView:
        if preempts not in self._views:
            search = self._state.empty_search()
            view = NodeView(search, self._selector.on(search), self._state.clock.epoch, preempts)
            self._views[preempts] = view
            for each in self.of.values():
                _show_in(view, each, 1)
        return self._views[preempts]

    def advance(self, now: i64) -> None:
        for view in self._views.values():
            view.timeline.now = now

    def add(self, run: Run, rules: PreemptRules) -> Preemptee:
        nodes = nodes_in(run.allocation)
        rank = (-int(run.start), 0) if self._youngest_first else (int(rules.priority), len(nodes))
        added = self.of[run] = Preemptee(run, rules, (*rank, int(run.job.number), int(run.task)), self._real)
        for node in nodes:
            self._on_node[node].append(added)
        if rules.mode != "off":
            self._in_order.insert(bisect_left(self._in_order, added.order, key=_order_of), added)
        self.show(added, 1)
        return added

    def remove(self, run: Run) -> None:
        gone = self.of.pop(run)
        self.show(gone, -1)
        self.set_going(gone, False)
        for node in nodes_in(run.allocation):
            self._on_node[node].remove(gone)
        if gone.rules.mode != "off":
            del self._in_order[bisect_left(self._in_order, gone.order, key=_order_of)]

    def show(self, preemptee: Preemptee, runs: i64) -> None:
        """Put it in the views (1), or take it out (-1) before its end or its exemption changes."""
        for view in self._views.values():
            _show_in(view, preemptee, runs)

    def set_going(self, preemptee: Preemptee, is_going: bool) -> None:
        if is_going and not preemptee.is_going:
            self.going.append(preemptee)
        elif preemptee.is_going and not is_going:
            self.going.remove(preemptee)
        preemptee.is_going = is_going

    def has_cpus_again(self, suspended: Preemptee) -> bool:
        """A suspended job keeps its own cores. A job that has since preempted there is taken to use some."""
        for node in nodes_in(suspended.run.allocation):
            active = [each for each in self._on_node[node] if each is suspended or not each.time_left]
            if any(
                each.has_preempted and each.run.start >= suspended.run.suspended_at
                for each in active
                if each is not suspended
            ):
                return False
            cpus = sum([int(self._held_on(each.run.request, each.run, node)[0]) for each in active])
            if cpus > self._state.timeline.profiles[node].capacity[0]:
                return False
        return True

    def first_nodes_freed(self, view: NodeView, chunk: Chunk, among: vec[i64]) -> vec[i64]:
        """Of a set of nodes, those with room when just enough jobs have been taken away, in their order."""
        timeline = self._state.timeline
        free = {
            int(node): vec[i64]([timeline.profiles[node].free_now(r) for r in range(timeline.resources)])
            for node in members(among)
        }
        rooms = {node: self._room(chunk, node, each) for node, each in free.items()}
        total = sum(rooms.values())
        for place, each in enumerate(self.going + self._in_order):
            if total >= chunk.units:
                break
            if each.is_going != (place < len(self.going)) or not each.yields_to(view):
                continue
            for node in nodes_in(each.run.allocation):
                if (amounts := free.get(node)) is not None:
                    held = self._held_on(each.freed, each.run, node)
                    for resource in range(len(amounts)):
                        amounts[resource] += held[resource]
                    before, rooms[node] = rooms[node], self._room(chunk, node, amounts)
                    total += rooms[node] - before
        return to_words(sum([1 << node for node, room in rooms.items() if room]), len(timeline.profiles))

    def victims(self, view: NodeView, request: Request, allocation: vec[i64]) -> list[Preemptee]:
        """Those that must go for an allocation with room in the view, and those suspended there already."""
        found = {
            each for node in nodes_in(allocation) for each in self._on_node[node] if each.yields_to(view)
        }
        taken: list[Preemptee] = []
        for each in sorted(found, key=lambda each: (not each.is_going, each.order)):
            if self._fits(request, allocation):
                break
            self._free(each, 1)
            taken.append(each)
        for each in taken[-2::-1]:
            self._free(each, -1)
            if self._fits(request, allocation) and not each.time_left:
                taken.remove(each)
            else:
                self._free(each, 1)
        for each in taken:
            self._free(each, -1)
        return taken + sorted([each for each in found if each.time_left and each not in taken], key=_order_of)

    def _free(self, preemptee: Preemptee, sign: i64) -> None:
        run = preemptee.run
        self._state.fit.add(preemptee.freed, run.allocation, sign, self._state.timeline.now, run.end)

    def _fits(self, request: Request, allocation: vec[i64]) -> bool:
        now = self._state.timeline.now
        for entry in range(0, len(allocation), ENTRY):
            chunk = request.chunks[allocation[entry + 2]]
            if self._state.fit.room(chunk, allocation[entry], now, request.end(now)) < allocation[entry + 1]:
                return False
        return True

    def _held_on(self, request: Request, run: Run, node: i64) -> vec[i64]:
        capacity, allocation = self._state.timeline.profiles[node].capacity, run.allocation
        held = vec[i64]([0] * len(capacity))
        for entry in range(0, len(allocation), ENTRY):
            if allocation[entry] == node:
                chunk = request.chunks[allocation[entry + 2]]
                is_whole = self._state.fit.holds_whole(request, node)
                for r in range(len(held)):
                    held[r] += (
                        capacity[r] if is_whole and chunk.need[r] else chunk.need[r] * allocation[entry + 1]
                    )
        return held

    def _room(self, chunk: Chunk, node: i64, free: vec[i64]) -> int:
        is_whole = chunk.whole or self._state.node_index.nodes[node].exclusive
        if is_whole and free[0] < self._state.timeline.profiles[node].capacity[0]:
            return 0
        units = chunk.most
        for resource in range(len(free)):
            if chunk.need[resource]:
                units = min(units, max(0, free[resource]) // chunk.need[resource])
        return units


def _show_in(view: NodeView, preemptee: Preemptee, runs: i64) -> None:
    held = preemptee.kept if preemptee.yields_to(view) else preemptee.run.request
    if held is not None:
        view.search.fit.add(held, preemptee.run.allocation, -runs, view.timeline.now, preemptee.run.end)
        view.count(preemptee.run, runs)
