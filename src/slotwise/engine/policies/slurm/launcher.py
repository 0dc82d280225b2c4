"""Starts jobs for both of Slurm's schedulers, preempts for them, and follows them as they run."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.jobs import Job, JobGroup, Run
from slotwise.engine.nodes import BITS, members, words_for
from slotwise.engine.placement.request import Request
from slotwise.engine.policies.slurm.node_states import NodeOwners, PowerStates
from slotwise.engine.policies.slurm.preemption import Preemptee, Preemptees
from slotwise.engine.policies.slurm.priority import DecayPeriods
from slotwise.engine.policies.slurm.queue import PendingGroup
from slotwise.engine.policies.slurm.reserved_nodes import ReservedNodes
from slotwise.engine.policies.slurm.selection import NOWHERE
from slotwise.engine.policies.slurm.views import NodeView
from slotwise.engine.state import SchedulerState
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import SlurmPolicy


class Launcher:
    """Finds a job's nodes, clears them by preemption if need be, and starts it."""

    def __init__(
        self, state: SchedulerState, rules: SlurmPolicy, view: NodeView, periods: DecayPeriods, preempts: bool
    ) -> None:
        index, now = state.node_index, state.timeline.now
        self.pending: Final[dict[JobGroup, PendingGroup]] = {}
        self.preemptees: Final = Preemptees(state, rules, view.selector) if preempts else None
        self.requeued: Final[Heap[Run]] = Heap()
        """By when each is eligible again."""
        self.has_stopped_jobs = False
        self._state: Final = state
        self._timeline: Final = state.timeline
        self._rules: Final = rules
        self._view: Final = view
        self._periods: Final = periods
        self._charged_from: Final[dict[Run, int]] = {}
        """For those that were adopted or have resumed."""
        self._nodes: Final = vec[i64]([0] * words_for(len(index.nodes)))
        exclusive = {name for name, each in rules.partitions.items() if each.exclusive_user}
        self._owners: Final = NodeOwners(len(index.nodes), exclusive) if exclusive else None
        self._power: Final = (
            PowerStates(rules, index, view.selector.weights, now) if rules.power_saving else None
        )
        self._timed: Final[Heap[Preemptee]] = Heap()
        """By when its exemption or its grace time ends."""
        self._must_preempt = False
        """For the allocation that `find` gave last."""

    # Starting

    def has_room(self, pending: PendingGroup, reserved: ReservedNodes) -> bool:
        """Whether `find` would give nodes. Those found last serve until a job starts or they close."""
        now = self._timeline.now
        if pending.room_version == self._timeline.version and reserved.are_open(
            pending.room, now, pending.room_end
        ):
            return True
        request, pending.room = self.find(pending, reserved, any_will_do=True)
        pending.room_version = self._timeline.version if len(pending.room) else i64(-1)
        pending.room_end = request.end(now)
        return len(pending.room) > 0

    def find(
        self, pending: PendingGroup, reserved: ReservedNodes, any_will_do: bool = False
    ) -> tuple[Request, vec[i64]]:
        """Nodes that stay open, or none. Jobs that it may preempt can be in its way there."""
        request, allocation = self._find_in(self._view, pending, reserved, any_will_do)
        self._must_preempt = not len(allocation) and pending.view is not self._view
        return (
            self._find_in(pending.view, pending, reserved, any_will_do)
            if self._must_preempt
            else (request, allocation)
        )

    def clear(
        self, pending: PendingGroup, reserved: ReservedNodes, request: Request, allocation: vec[i64]
    ) -> vec[i64]:
        """Preempt for what `find` just gave. Returns the nodes to start on, or none in a grace time."""
        preemptees, view, now = self.preemptees, pending.view, self._timeline.now
        if preemptees is None or not self._must_preempt:
            return allocation
        among = self._open_nodes(view, pending, request, reserved)
        among = preemptees.first_nodes_freed(view, pending.planned.chunks[0], among)
        better = view.selector.find(request, now, among, pending.partition.least_loaded)
        allocation = better if len(better) else allocation
        victims = preemptees.victims(view, request, allocation)
        must_wait = False
        for each in victims:
            if each.kept is None and each.rules.grace_time and not self._state.is_new(each.run):
                must_wait = True
                self._give_notice(preemptees, each)
            elif each.kept is None:
                self.stop(each.run, each.rules.mode == "requeue")
        for each in victims:
            if each.kept is not None and not must_wait:
                self._suspend(preemptees, each)
        return vec[i64]() if must_wait else allocation

    def start(
        self, pending: PendingGroup, job: Job, request: Request, allocation: vec[i64], backfilled: bool
    ) -> None:
        delay = i64(0) if self._power is None else self._power.power_up(allocation, self._timeline.now)
        run = self._state.start(job, request, allocation, backfilled, delay)
        self._note_start(pending, run)
        if self.preemptees is not None:
            self.preemptees.of[run].has_preempted = self._must_preempt

    def adopt(self, run: Run) -> None:
        pending = self.pending.get(run.group)
        if pending is None:  # it is known only by what it holds
            self._count(run, 1)
        else:
            self._charged_from[run] = self._timeline.now
            self._note_start(pending, run)

    def could_start_alone(self, pending: PendingGroup) -> bool:
        """Whether reservations and outages let it start now, if no other job were there."""
        if not self._state.has_calendar:
            return True
        selector, now = self._state.builder.empty.selector, self._timeline.now
        return any(len(selector.find(each, now, None, vec[i64]())) for each in pending.group.requests)

    def _find_in(
        self, view: NodeView, pending: PendingGroup, reserved: ReservedNodes, any_will_do: bool
    ) -> tuple[Request, vec[i64]]:
        now, least_loaded = self._timeline.now, pending.partition.least_loaded
        for request in pending.group.requests:
            if request.cpus > view.timeline.free_cpus:
                continue
            among = self._open_nodes(view, pending, request, reserved)
            if len(among):
                is_first_fit = any_will_do and len(request.chunks) == 1 and not self._rules.switches
                selector = view.selector
                allocation = (
                    selector.first_fit(request, among)
                    if is_first_fit
                    else selector.find(request, now, among, least_loaded)
                )
                if len(allocation):
                    return request, allocation
        return pending.group.requests[0], NOWHERE

    def _open_nodes(
        self, view: NodeView, pending: PendingGroup, request: Request, reserved: ReservedNodes
    ) -> vec[i64]:
        """Those that it may use and that may have room, or NOWHERE. The next call overwrites the set."""
        nodes, now, index = self._nodes, self._timeline.now, view.timeline.index
        found: i64 = 0
        for word in range(len(nodes)):
            nodes[word] = 0
        for chunk in request.chunks:
            word, bits = index.next_word(chunk.usable.words, chunk.lookups, 0)
            while bits:
                nodes[word] |= reserved.open_among(word, bits, now, request.end(now))
                found |= nodes[word]
                word, bits = index.next_word(chunk.usable.words, chunk.lookups, word + 1)
        if found and (self._owners is not None or pending.is_short_of_nodes()):
            for node in members(nodes):
                if not (pending.is_counted(node) and self._owner_admits(pending, request, node)):
                    nodes[node // BITS] &= ~(1 << (node % BITS))
        return nodes if found else NOWHERE

    def _owner_admits(self, pending: PendingGroup, request: Request, node: i64) -> bool:
        return self._owners is None or self._owners.admits(pending.group.owner.user, request.partition, node)

    # Running jobs

    def advance(self, now: i64) -> None:
        if self._power is not None:
            self._power.advance(now)
        if self.preemptees is not None:
            self.preemptees.advance(now)
            for each in self.preemptees.going:
                if each.time_left and each.run.end <= now:
                    self._change_end(self.preemptees, each, now + 1)

    def next_time(self) -> i64:
        return min(self._timed.key(), self.requeued.key())

    def end_exemptions_and_graces(self) -> None:
        """Those whose time has come."""
        while self.preemptees is not None and self._timed.key() <= self._timeline.now:
            due = self._timed.top()
            self._timed.pop()
            if not due.run.over and due.is_exempt:
                self.preemptees.show(due, -1)
                due.is_exempt = False
                self.preemptees.show(due, 1)
            elif not due.run.over:
                self.stop(due.run, due.rules.mode == "requeue")

    def stop(self, run: Run, requeues: bool) -> None:
        """For preemption, or because a node has failed."""
        now, requeues = self._timeline.now, requeues and self._rules.requeues
        if self._state.is_new(run):
            self.requeued.push(now + 1, run.job.number, run)
        elif requeues:
            self.requeued.push(now + max(1, self._rules.requeue_delay), run.job.number, run)
        self._state.preempt(run, requeues)
        self._forget(run)
        self.has_stopped_jobs = True

    def note_end(self, run: Run) -> None:
        self._forget(run)
        self.resume_jobs()

    def resume_jobs(self) -> None:
        preemptees = self.preemptees
        if preemptees is not None and preemptees.going:
            for each in sorted(preemptees.going, key=lambda each: -each.rules.priority):
                if each.time_left and preemptees.has_cpus_again(each):
                    self._resume(preemptees, each)

    def note_changed_ends(self) -> None:
        self._view.running.sort()
        for run in self._view.running.runs:
            self._state.fit.mark_freed(run.allocation)

    def _note_start(self, pending: PendingGroup, run: Run) -> None:
        self._count(run, 1)
        self._periods.note_start(pending.assoc, pending.cost, self._timeline.now)
        if self.preemptees is not None and pending.preempt_rules is not None:
            added = self.preemptees.add(run, pending.preempt_rules)
            if added.is_exempt:
                self._timed.push(run.start + added.rules.exempt_time, run.job.number, added)

    def _forget(self, run: Run) -> None:
        self._count(run, -1)
        if run.suspended_at == FOREVER:
            self._stop_charging(run)
        if self.preemptees is not None:
            self.preemptees.remove(run)

    def _count(self, run: Run, runs: i64) -> None:
        self._view.count(run, runs)
        if self._owners is not None:
            self._owners.count(run, runs)
        if self._power is not None:
            self._power.count(run, runs, self._timeline.now)

    def _stop_charging(self, run: Run) -> None:
        pending = self.pending[run.group]
        since = self._charged_from.pop(run, run.start) if self._charged_from else run.start
        self._periods.note_end(pending.assoc, pending.cost, since, self._timeline.now)

    # What preemption does to a job

    def _give_notice(self, preemptees: Preemptees, victim: Preemptee) -> None:
        if not victim.is_going:
            preemptees.set_going(victim, True)
            self._change_end(
                preemptees, victim, min(victim.run.end, self._timeline.now + victim.rules.grace_time)
            )
            self._timed.push(victim.run.end, victim.run.job.number, victim)

    def _suspend(self, preemptees: Preemptees, victim: Preemptee) -> None:
        """It stays on the timeline, so that only jobs that may preempt it get its cpus.

        As in Slurm, plans count on its old end until it resumes.
        """
        run, now = victim.run, self._timeline.now
        if not victim.time_left:
            self._stop_charging(run)
            preemptees.set_going(victim, True)
            run.suspended_at, victim.time_left = now, max(1, run.end - now)

    def _resume(self, preemptees: Preemptees, victim: Preemptee) -> None:
        run, now = victim.run, self._timeline.now
        self._change_end(
            preemptees, victim, now + victim.time_left if victim.time_left < FOREVER // 2 else FOREVER
        )
        preemptees.set_going(victim, False)
        run.suspended += now - run.suspended_at
        run.suspended_at, victim.time_left = FOREVER, 0
        self._charged_from[run] = now
        self._periods.note_start(self.pending[run.group].assoc, self.pending[run.group].cost, now)
        self._state.resumed.append(run)

    def _change_end(self, preemptees: Preemptees, victim: Preemptee, end: i64) -> None:
        preemptees.show(victim, -1)
        self._view.count(victim.run, -1)
        self._state.change_end(victim.run, end)
        self._view.count(victim.run, 1)
        preemptees.show(victim, 1)
