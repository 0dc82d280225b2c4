"""Turns what jobs want into grants of real resources, by the engine's decisions. It has no I/O or clock."""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.card_resources import cards_in
from slotwise.common.refusals import word
from slotwise.engine import Engine, JobGroup, LimitCounter, Run, running_job, take_snapshot
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner
from slotwise.model.resources import FOREVER, GPUS, SHARDS, is_real, round_up
from slotwise.model.snapshot import RunningJob, Snapshot, WaitingJob
from slotwise.queue.card_sharing import CardResources
from slotwise.queue.demand import JobDemand, JobGroups, NodeLifetimes, Requirements
from slotwise.queue.devices import Devices, FreeResources, Holds, without_gpus
from slotwise.queue.gpu_tools.cards import Card
from slotwise.queue.priorities import Precedence, trade_places

MOST_PLANS = 500
"""Every end reviews every plan, so a policy that plans all jobs could not take a large array."""
LONGEST_STALL = 60
"""If the clock steps back, time stands still for up to so many seconds. Further back, it starts anew."""
AS_OF = "time"
CARDS_KEPT = 60
"""Seconds between looks at whether any job still needs the cards to be resources."""

Readiness = Literal["now", "soon", "later"]
"""When a task that has room may really start. For `later`, its job yields all other room."""
Choice = tuple[tuple[str, ...], int]
"""Some GPUs, and how many of them a task needs."""
ReadinessCheck = Callable[[int, str, Devices], Readiness]
"""Is given the job, the machine and the devices."""


@dataclass(eq=False, slots=True)
class Grant:
    """Room for one task at a time of a job."""

    job: int
    node: str
    """The machine."""
    slot: str
    """The same, or `slot@machine` if it is carved."""
    devices: Devices
    start: int


class Decisions(NamedTuple):
    granted: list[Grant]
    preempted: list[Grant]
    """Each is reported once. Stop it, release it, and want its tasks again."""


@dataclass(slots=True)
class GrantState:
    """The engine's side of a grant."""

    demand: JobDemand
    run: Run
    holds: Holds
    needs: Requirements
    """As they were when it was made, but for the limit."""
    is_stopping: bool = False


class Allocator:
    """The queue's driver of the engine. Say what jobs `want`, call `schedule`, and `release` each grant.

    The engine takes preempted work for gone at once, and knows no device by its id. So a run that it starts
    is *held back* until its resources are really free, and only then becomes a grant. While jobs share
    cards, or where there are MIG devices, each card is a resource, and the engine chooses among them.
    """

    def __init__(
        self, cluster: Cluster, now: int, usage: dict[str, float] | None = None, cards: Sequence[Card] = ()
    ) -> None:
        """`usage` is what an earlier allocator's `usage` gave. `cards` are the GPUs of the lasting nodes."""
        self._cards = CardResources(cards)
        self._shares_cards, self._shared_at = False, now
        self.demands: dict[int, JobDemand] = {}
        self.grants: dict[Grant, GrantState] = {}
        self._changed: dict[int, JobDemand] = {}
        """Those that the engine has still to hear of."""
        self._by_place: dict[int, JobDemand] = {}
        """By the number that the engine knows each by."""
        self._has_priorities = self._is_misordered = False
        """Whether any job has had one, and whether the places may no longer follow them."""
        self._usage = usage or {}
        self._ends: dict[str, int] = {}
        self._is_stale = False
        """A job's requirements have changed, which the engine learns by being built anew."""
        self.withheld_gpus: Collection[str] = ()
        """Those of the lasting nodes that no task is to get for now."""
        self._last_gpus: Collection[str] = ()
        self._taken_choices: set[Choice] = set()
        """Those of which too few GPUs are free. Their jobs ask for nothing until one is released."""
        self._unrestricted: dict[bool, JobGroups] = {}
        """With no GPU withheld, so they say what can never run. By whether cards are resources."""
        self._build(cluster, now)

    def refusal(self, needs: Requirements) -> str:
        """Why it can never run here, or "". A cluster without cpus refuses nothing: jobs wait for some."""
        if not self.engine.state.measures.capacity[0]:
            return ""
        if GPUS in needs.resources and (
            misfit := self._cards.refusal(needs.resources[GPUS], needs.gpu_memory)
        ):
            return misfit
        refusal = self._unrestricted_groups(on_cards=False).refusal(needs)
        needs_cards = bool(needs.gpu_memory and self._cards.cards) or (
            self._cards.has_mig and GPUS in needs.resources
        )
        if refusal is None and needs_cards:
            is_placed = self._unrestricted_groups(on_cards=True).group(needs).requests
            return "" if is_placed else "needs more than any slot has whose GPUs would do"
        return "" if refusal is None else "{} ({})".format(*word(refusal))

    def want(self, job: int, needs: Requirements, tasks: int) -> None:
        """So many of the job's tasks wait now, beside those of its grants."""
        if needs.gpu_memory and tasks:
            self.share_cards()
        demand = self.demands.get(job)
        if demand and demand.needs is not needs:
            differs = needs != (demand.needs if self._ends else replace(demand.needs, seconds=needs.seconds))
            demand.needs, self._is_stale = needs, self._is_stale or differs
            self._has_priorities |= bool(needs.priority)
        if tasks != (demand.wanted if demand else 0):
            demand = self._changed[job] = demand or self._open(job, needs)
            self._has_priorities |= bool(needs.priority)
            self._is_misordered |= self._has_priorities and not demand.wanted
            demand.wanted = tasks

    def adopt(self, job: int, needs: Requirements, slot: str, devices: Devices, start: int) -> Grant:
        """Take on a task that already runs, even if its slot is gone or too small, or its time is up."""
        if needs.gpu_memory:
            self.share_cards()
        demand = self.demands.get(job) or self._open(job, needs)
        demand.grants += 1
        grant = Grant(job, self._free.machine_of(slot), slot, devices, start)
        self._adopt(grant, demand, needs, is_repeat=False)
        return grant

    def release(self, grant: Grant, now: int) -> None:
        """Its processes are gone."""
        self._move_to(now)
        state = self.grants.pop(grant)
        demand = self._changed[grant.job] = state.demand
        demand.grants -= 1
        self._free.give_back(grant.node, state.holds, grant.devices)
        if self.withheld_gpus and any(each in self.withheld_gpus for each in grant.devices.get(GPUS, ())):
            self._is_stale = True
        if self._on_cards and GPUS in grant.devices:  # a task that waits for another card may now have one
            for each in {each for each in self.held_back.values() if each.is_deferred}:
                self._drop_held_back(each, 0)
                self._changed[each.id] = each
        if self._taken_choices and GPUS in grant.devices:
            self._changed |= {
                number: each for number, each in self.demands.items() if self.lacks_chosen_gpus(each)
            }
            self._taken_choices.clear()
        if state.is_stopping:
            demand.stopping -= 1
            del self._stopping[grant]
        else:
            del self._grant_of[state.run]
            self.engine.finish(state.run)

    def schedule(self, now: int, readiness: ReadinessCheck = lambda *_: "now") -> Decisions:
        """Each grant lowers what its job wants by one."""
        self._move_to(now)
        if self._shares_cards and now > self._shared_at + CARDS_KEPT:
            self._review_sharing()
        # A rebuild takes long in a long queue, and the order matters only once a task could start.
        is_misordered = self._is_misordered and self._free.has_a_cpu()
        if self._is_stale or is_misordered or now > self._lifetimes.good_until:
            self._rebuild(self.cluster, now)
        decisions = Decisions([], [])
        while True:
            if self._on_cards:
                self._order_cards()
            self._update_engine()
            if self._cycle:
                self._next_pass = self._next_cycle()
            if not self._cycle or self._now >= self._next_pass:
                decisions.preempted.extend(self._make_pass())
            if self.held_back:
                decisions.granted.extend(self._hand_out(now, readiness))
            if not self._changed:
                return decisions

    def withhold(self, gpus: Collection[str], last: Collection[str], now: int) -> None:
        """Go on as though these GPUs were not there, and give out the `last` only for want of others."""
        self._last_gpus = last
        if set(gpus) != set(self.withheld_gpus):
            self._move_to(now)
            self.withheld_gpus, self._is_stale = gpus, True

    def share_cards(self) -> None:
        """Have each card be a resource, for a while at least."""
        self._shares_cards, self._shared_at = True, self._now
        if self._cards.cards and not self._on_cards:
            self._rebuild(self.cluster, self._now)

    def lacks_chosen_gpus(self, demand: JobDemand) -> bool:
        return bool(self._taken_choices) and _choice(demand.needs) in self._taken_choices

    def stands_back(self, demand: JobDemand) -> bool:
        """For a job of its owner's with a higher priority."""
        return self._has_priorities and self._precedence.stands_back(demand.needs)

    def wake_time(self) -> int | None:
        """When to schedule again even if nothing happens."""
        time = self._next_pass if self._next_pass < FOREVER else self.engine.wake_time()
        if self.demands and self._lifetimes.good_until < FOREVER:
            time = min(time, self._lifetimes.good_until + 1)
        return time if time < FOREVER else None

    def reshape(
        self,
        cluster: Cluster,
        now: int,
        ends: dict[str, int] | None = None,
        cards: Sequence[Card] | None = None,
    ) -> None:
        """Go on with other nodes, classes or policy. Plans are made anew.

        A node with an end gets only tasks that can finish by then.
        """
        has_other_cards = cards is not None and tuple(cards) != self._cards.cards
        if cards is not None and has_other_cards:
            self._cards = CardResources(cards)
        if has_other_cards or cluster != self.cluster or (ends or {}) != self._ends:
            self._move_to(now)
            self._ends = ends or {}
            self._rebuild(cluster, now)

    def usage(self) -> dict[str, float]:
        """The faded past usage that a fair-share priority counts, as plain data."""
        fair_share = self.engine.fair_share()
        return self._usage if fair_share is None else fair_share.past() | {AS_OF: float(self._now)}

    def within_limits(self, job: int, tasks: int, taken: Counter[LimitCounter]) -> int:
        """How many of these the policy's limits let start, beside those `taken`, to which they are added."""
        charges = self.demands[job].group.charges if job in self.demands else ()
        costs = {each.counter: each.amount for each in charges if each.binds}
        rooms = [(each.left - taken[each]) // cost for each, cost in costs.items()]
        tasks = max(min([tasks, *rooms]), 0)
        taken.update({each: tasks * cost for each, cost in costs.items()})
        return tasks

    def in_use(self) -> dict[str, int]:
        """What the grants hold together. A card that several share counts once."""
        total: Counter[str] = Counter()
        shared: set[str] = set()
        for state in self.grants.values():
            for amounts in state.holds.values() or [state.needs.resources]:
                total.update(amounts)
                shared.update(() if GPUS in amounts else cards_in(amounts))
        total[GPUS] += len(shared)
        return {
            name: n
            for name, n in total.items()
            if n and is_real(name) and not (self._on_cards and name == SHARDS)
        }

    def snapshot(self, now: int, caller: Owner, labels: dict[Grant, str]) -> Snapshot:
        """The tasks that run or are wanted, for `showbf`, `when` and `why`. A label is like "12_3"."""
        running = []
        for grant, state in self.grants.items():
            needs, label = state.demand.needs, labels.get(grant, str(grant.job))
            end = None if needs.limit is None else grant.start + needs.limit
            job = RunningJob(label, needs.owner, grant.start, end, state.holds, submit=needs.submit)
            running.append(running_job(self.engine, state.run, job))
        waiting = {
            each.job: self.waiting_job(number, each.needs, each.wanted, each.group)
            for number, each in self.demands.items()
            if each.wanted
        }
        cluster = self._cards.restated(self.cluster, self._ends) if self._on_cards else self.cluster
        snapshot = take_snapshot(self.engine, "queue", cluster, now, running, waiting, self.held_back)
        snapshot.caller = caller
        return snapshot

    def waiting_job(
        self, job: int, needs: Requirements, tasks: int, group: JobGroup | None = None
    ) -> WaitingJob:
        """For a snapshot, also of a job that wants nothing yet, as it is held or waits for another."""
        group = group or self.groups.group(needs)
        if self._on_cards and not group.requests:
            group = self._unrestricted_groups(on_cards=True).group(needs)
        return WaitingJob(str(job), needs.owner, needs.submit, group.shapes, tasks)

    def _unrestricted_groups(self, on_cards: bool) -> JobGroups:
        if on_cards not in self._unrestricted:
            cluster = self._cards.restated(self.cluster, self._ends) if on_cards else self.cluster
            cards = self._cards if on_cards else None
            self._unrestricted[on_cards] = JobGroups(
                cluster, self._new_engine(cluster), self._lifetimes, cards
            )
        return self._unrestricted[on_cards]

    def _review_sharing(self) -> None:
        """A count of GPUs plans better than named cards do, since it takes whichever come free."""
        holders: list[JobDemand | GrantState] = [*self.grants.values(), *self.demands.values()]
        self._shares_cards, self._shared_at = any(each.needs.gpu_memory for each in holders), self._now
        self._is_stale |= self._on_cards and not (self._shares_cards or self._cards.has_mig)

    def _order_cards(self) -> None:
        """Jobs try the best cards first, and a claim moves to cards that are nearer to being free."""
        holds = [state.holds for grant, state in self.grants.items() if GPUS in grant.devices]
        holds += [self.engine.state.holds(run.request, run.allocation) for run in self.held_back]
        has_changed = self._cards.note_use((a for each in holds for a in each.values()), self._last_gpus)
        if not has_changed:
            return
        self.groups.order_cards()
        keeps_order = self.cluster.policy.keep_reservations  # a claim that is made anew would come last
        for plan in () if keeps_order else self.engine.policy.plans():
            job, lack = plan.job, self._cards.lack
            if plan.start == FOREVER and lack(job.group, job.group.requests[0]) < lack(
                job.group, plan.request
            ):
                self.engine.set_waiting(job, 0)
                demand = self._by_place[job.number]
                self._changed[demand.id] = demand

    def _update_engine(self) -> None:
        """Tell the engine what has changed. This waits until now so that changes can cancel out."""
        if self._has_priorities:
            self._update_precedence()
        for number, demand in self._changed.items():
            asks_for_none = self.lacks_chosen_gpus(demand) or self.stands_back(demand)
            most = 0 if asks_for_none else 1 if demand.is_deferred else demand.wanted
            tasks = min(demand.wanted, most) + demand.stopping
            if demand.held_back > tasks:
                self._drop_held_back(demand, tasks)
            self.engine.set_waiting(demand.job, tasks - demand.held_back)
            if not demand.wanted and not demand.grants:
                self.engine.close(demand.job)
                self.groups.count(demand.group, -1)
                del self.demands[number], self._by_place[demand.job.number]
        self._changed.clear()

    def _update_precedence(self) -> None:
        owners = set()
        for demand in self._changed.values():
            is_capped = 0 < demand.needs.max_running <= demand.grants
            is_blocked = is_capped or demand.is_deferred or self.lacks_chosen_gpus(demand)
            if self._precedence.note(
                demand, bool(demand.wanted and demand.group.requests) and not is_blocked
            ):
                owners.add(demand.needs.owner)
        if owners:
            self._changed |= {n: each for n, each in self.demands.items() if each.needs.owner in owners}

    def _build(self, cluster: Cluster, now: int) -> None:
        self.cluster, self._now = cluster, now
        self._cycle = cluster.policy.cycle
        self._taken_choices.clear()
        self._precedence: Precedence = Precedence()
        self._next_pass, self._last_pass = FOREVER, -FOREVER
        usable = self._without_withheld(cluster) if self.withheld_gpus else cluster
        self._on_cards: bool = bool(self._cards.cards) and (self._shares_cards or self._cards.has_mig)
        cards = self._cards if self._on_cards else None
        restated = self._cards.restated(usable, self._ends) if cards else usable
        self.engine = self._new_engine(restated)
        self._lifetimes: NodeLifetimes = NodeLifetimes(cluster, self._ends, now)
        self._is_stale = self._is_misordered = False
        self.groups = JobGroups(restated, self.engine, self._lifetimes, cards, self.withheld_gpus)
        self._unrestricted = {self._on_cards: self.groups} if usable is cluster else {}
        self.held_back: dict[Run, JobDemand] = {}
        """Runs that have no grant yet, since what they displace has still to stop."""
        self._free: FreeResources = FreeResources(
            usable, self.engine.state.node_index.nodes, cards.ids if cards else {}
        )
        self._grant_of: dict[Run, Grant] = {}
        self._stopping: dict[Grant, JobDemand] = {}
        fair_share = self.engine.fair_share()
        if fair_share is not None:
            fair_share.inherit(self._usage, max(0, now - int(self._usage.get(AS_OF, now))))

    def _new_engine(self, cluster: Cluster) -> Engine:
        policy = replace(cluster.policy, reservation_depth=min(cluster.policy.reservation_depth, MOST_PLANS))
        return Engine(replace(cluster, policy=policy), self._tick(), real_time=True)

    def _without_withheld(self, cluster: Cluster) -> Cluster:
        """A GPU that a task still holds goes when that ends."""
        held = {each for g in self.grants if g.node not in self._ends for each in g.devices.get(GPUS, ())}
        gone = set(self.withheld_gpus) - held
        nodes = (node if node.name in self._ends else without_gpus(node, gone) for node in cluster.nodes)
        return replace(cluster, nodes=tuple(nodes))

    def _rebuild(self, cluster: Cluster, now: int) -> None:
        self._usage = self.usage()
        self._build(cluster, now)
        if self._has_priorities:
            trade_places(self.demands.values())
        self._by_place = {each.place[0]: each for each in self.demands.values()}
        for demand in self.demands.values():
            demand.job.group.clear()
            needs, group = demand.needs, self.groups.group(demand.needs)
            self.groups.count(group, 1)
            demand.group, demand.held_back = group, 0
            number, submit = demand.place
            demand.job = self.engine.open(number, group, submit, needs.is_array, needs.max_running)
        for grant, old in list(self.grants.items()):
            needs = replace(old.demand.needs, resources=old.needs.resources, gpu_memory=old.needs.gpu_memory)
            self._adopt(grant, old.demand, needs, old.run.is_repeat)
            if old.is_stopping:
                run = self.grants[grant].run
                self.engine.finish(run)
                self._mark_stopping(run)
        self._changed = dict(sorted(self.demands.items()))

    def _open(self, number: int, needs: Requirements) -> JobDemand:
        group = self.groups.group(needs)
        self.groups.count(group, 1)
        place = number
        while place in self._by_place:  # it has come back, and another job still has its place
            place, self._is_stale = self._by_place[place].id, True
        job = self.engine.open(place, group, needs.submit, needs.is_array, needs.max_running)
        demand = self.demands[number] = self._by_place[place] = JobDemand(number, needs, group, job)
        return demand

    def _adopt(self, grant: Grant, demand: JobDemand, needs: Requirements, is_repeat: bool) -> None:
        node, whole = self._place_of(grant, needs)
        held = needs
        if self._on_cards and GPUS in needs.resources:
            devices = () if grant.node in self._ends else grant.devices.get(GPUS, ())
            held = replace(needs, resources=self._cards.held_by(needs.resources, devices, needs.gpu_memory))
        request = self.engine.state.builder.imposed(self.groups.shape(held, whole), needs.owner)
        if node is not None and request.chunks[0].whole:
            node = self.engine.state.node_index.first_slot[node]
        allocation = vec[i64]([] if node is None else [node, 1, 0])
        if is_repeat:
            demand.job.repeat(0)
        run = self.engine.adopt(demand.job, request, allocation, round_up(grant.start, self._cycle))
        self._enter(grant, GrantState(demand, run, self.engine.state.holds(request, allocation), needs))

    def _place_of(self, grant: Grant, needs: Requirements) -> tuple[int | None, bool]:
        """The engine's node for a task that runs, and whether it takes the whole machine.

        If the machine has been carved anew, that is a slot with room for it, or else all of them.
        """
        node_index, whole = self.engine.state.node_index, needs.whole_machine
        first, count = node_index.span(grant.slot)
        if count and node_index.nodes[first].name == grant.slot:
            return first, whole
        first, count = node_index.span(grant.node)
        asked = self.groups.shape(needs, whole).groups[0].per_task
        need = {name: amount for name, amount in asked.items() if name in self.engine.state.resources}
        for node in range(first, first + count):
            if count == 1 or self._free.has(node_index.nodes[node].name, need, grant.devices):
                return node, whole
        return (first if count else None), True

    def _enter(self, grant: Grant, state: GrantState) -> None:
        self.grants[grant], self._grant_of[state.run] = state, grant
        self._free.take(grant.node, state.holds, grant.devices)

    def _move_to(self, now: int) -> None:
        if now > self._now:
            self._now = self._lifetimes.now = now
            self.engine.advance(self._tick())
        elif now < self._now - LONGEST_STALL:
            self._rebuild(self.cluster, now)

    def _tick(self) -> int:
        """The engine's time, which under a policy with a cycle is a multiple of that."""
        return self._now - self._now % (self._cycle or 1)

    def _next_cycle(self) -> int:
        """When the next pass is due, under a policy with a cycle."""
        due = min(self._next_pass, self.engine.wake_time(), round_up(self._now, self._cycle))
        return max(due, self._last_pass + self._cycle)

    def _make_pass(self) -> list[Grant]:
        """Returns the grants that it preempts."""
        self._next_pass, self._last_pass = FOREVER, self._tick()
        for run in self.engine.schedule():
            demand = self.held_back[run] = self._by_place[run.job.number]
            demand.held_back += 1
        preempted = []
        for run in self.engine.preempted:
            if run in self.held_back:
                self.held_back.pop(run).held_back -= 1
            else:
                preempted.append(self._mark_stopping(run))
                self._by_place[run.job.number].stopping += 1
        self.engine.preempted.clear()
        return preempted

    def _mark_stopping(self, run: Run) -> Grant:
        grant = self._grant_of.pop(run)
        state = self.grants[grant]
        state.is_stopping, self._stopping[grant] = True, state.demand
        return grant

    def _hand_out(self, now: int, readiness: ReadinessCheck) -> list[Grant]:
        granted = []
        for run, demand in list(self.held_back.items()):
            holds = self.engine.state.holds(run.request, run.allocation)
            devices = self._free.pick(holds, self._last_gpus) if demand.wanted else None
            if devices is None or (self._stopping and not self._is_within_limits(run)):
                continue
            if self._offers_chosen(demand.needs, holds):
                devices = self._free.pick(holds, self._last_gpus, only=demand.needs.chosen_gpus)
            if devices is None:
                self._note_taken(_choice(demand.needs))
                continue
            slot = next(iter(holds))
            grant = Grant(demand.id, self._free.machine_of(slot), slot, devices, now)
            when = readiness(grant.job, grant.node, devices)
            if when != "soon" and demand.is_deferred != (when == "later"):
                demand.is_deferred, self._changed[grant.job] = when == "later", demand
            if when == "now":
                del self.held_back[run]
                demand.held_back -= 1
                demand.wanted -= 1
                demand.grants += 1
                granted.append(grant)
                if self._has_priorities:
                    self._changed[grant.job] = demand
                self._enter(grant, GrantState(demand, run, holds, demand.needs))
        return granted

    def _offers_chosen(self, needs: Requirements, holds: Holds) -> bool:
        """Whether these slots have enough of the GPUs that a job has chosen, free or not."""
        chosen, count = _choice(needs)
        if not chosen:
            return False
        there = {each for slot in holds for each in self._free.ids_on(slot, GPUS)} - set(self.withheld_gpus)
        return len(there.intersection(chosen)) >= count

    def _note_taken(self, choice: Choice) -> None:
        if choice not in self._taken_choices:
            self._taken_choices.add(choice)
            self._changed |= {n: each for n, each in self.demands.items() if _choice(each.needs) == choice}

    def _is_within_limits(self, run: Run) -> bool:
        """Whether its limits still hold if the tasks that are being stopped count too."""
        stopping: Counter[LimitCounter] = Counter()
        for demand in self._stopping.values():
            stopping.update({each.counter: each.amount for each in demand.job.group.charges})
        counters = (each.counter for each in run.group.charges if each.counter in stopping)
        return all(each.left >= stopping[each] for each in counters)

    def _drop_held_back(self, demand: JobDemand, kept: int) -> None:
        for run in [run for run, each in self.held_back.items() if each is demand][kept:]:
            del self.held_back[run]
            self.engine.finish(run)
        demand.held_back = kept


def _choice(needs: Requirements) -> Choice:
    return needs.chosen_gpus, needs.resources.get(GPUS, 0)
