"""Makes room for a task by preempting others, and only if it can then start.

Runs are taken off the timeline on trial, so the one fit test decides whether that is enough.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.jobs import JobGroup, Run, RunList
from slotwise.engine.limits import Limits
from slotwise.engine.nodes import NodeIndex
from slotwise.engine.placement.request import ENTRY, Chunk, Request
from slotwise.engine.placement.selection import NodeSelector
from slotwise.engine.policies.backfill.shares import ShareUsage
from slotwise.engine.policies.backfill.victims import VictimRules
from slotwise.model.resources import FOREVER

SMALL_CLUSTER: Final = 64
FIRST_REACH: Final = 8
"""On a larger cluster, a first attempt looks at so many nodes for each unit, those of the richest first."""


class Preemptor:
    """Finds the runs that must end so that a waiting task can start."""

    def __init__(
        self, shares: ShareUsage, limits: Limits, selector: NodeSelector, node_index: NodeIndex
    ) -> None:
        self.victim_rules: Final = VictimRules(shares)
        self._shares: Final = shares
        self._limits: Final = limits
        self._selector: Final = selector
        self._fit: Final = selector.fit
        self._timeline: Final = selector.fit.timeline
        self._carved: Final = node_index.is_carved
        self._machine: Final = node_index.first_slot
        self._residents: Final = vec[RunList]([RunList() for _ in node_index.nodes])
        """The preemptible runs on each machine, kept under its first slot."""
        self._visited: Final = vec[i64]([0] * len(node_index.nodes))
        self._visit: i64 = 0
        self._first_reach: Final[i64] = (
            SMALL_CLUSTER if len(node_index.nodes) <= SMALL_CLUSTER else FIRST_REACH
        )
        self._reach: i64 = 0
        self.looked_at: i64 = 0
        """How many nodes the last attempt looked at."""
        self.gave_up = False
        """Whether the last attempt left some nodes unseen."""

    def note_start(self, run: Run) -> None:
        run.events = self.victim_rules.events
        if self._is_preemptible(run):
            for entry in range(0, len(run.allocation), ENTRY):
                self._residents[self._machine[run.allocation[entry]]].items.append(run)

    def note_end(self, run: Run) -> None:
        if self._is_preemptible(run):
            for entry in range(0, len(run.allocation), ENTRY):
                self._residents[self._machine[run.allocation[entry]]].note_one_over()

    def victims_for(self, group: JobGroup, is_charged: bool, effort: i64) -> list[Run]:
        """Runs whose ends would let a group's job start now, none of them needless; or none."""
        self._reach, self.gave_up, self.looked_at = self._first_reach * effort, False, 0
        victim_rules = self.victim_rules
        victim_rules.insists = victim_rules.could_insist = False
        victims = self._victims(group, is_charged)
        victim_rules.insists = not victims and victim_rules.could_insist
        return self._victims(group, is_charged) if victim_rules.insists else victims

    def _victims(self, group: JobGroup, is_charged: bool) -> list[Run]:
        for_cap = [] if is_charged else self._clear_under_cap(group)
        victims = None if for_cap is None else self._victims_for_room(group)
        self._restore(for_cap or [])
        return [] if for_cap is None or victims is None else for_cap + victims

    def _clear_under_cap(self, group: JobGroup) -> list[Run] | None:
        """Releases runs of the group's own class until its cap leaves room for the job."""
        released: list[Run] = []
        if group.is_within_limits():
            return released
        if all(each.counter.holder.kind == "class cap" for each in group.charges if each.is_short()):
            for run in self.victim_rules.victims(group, own_class=True):
                self._release(run)
                released.append(run)
                if group.is_within_limits():
                    return released
        self._restore(released)
        return None

    def _victims_for_room(self, group: JobGroup) -> list[Run] | None:
        for request in group.requests:
            if not request.is_preference:
                victims: list[Run] = []
                has_room = self._clear_for(group, request, victims)
                if has_room:
                    victims = self._spare_needless(request, victims)
                    self._restore(victims)
                    return victims
                self._restore(victims)
        return None

    def _clear_for(self, group: JobGroup, request: Request, victims: list[Run]) -> bool:
        while not self._fits(request):
            more = self._cheapest_gain(group, request, request.chunks[self._selector.short_chunk])
            if not more:
                return False
            for run in more:
                self._release(run)
            victims += more
        return True

    def _spare_needless(self, request: Request, victims: list[Run]) -> list[Run]:
        if len(request.chunks) == 1 and request.chunks[0].units == 1:
            return victims  # one node was cleared, and no more than it takes
        needed = []
        for run in reversed(victims):
            self._put_back(run)
            if not self._fits(request):
                self._release(run)
                needed.append(run)
        return needed

    def _cheapest_gain(self, group: JobGroup, request: Request, chunk: Chunk) -> list[Run]:
        """The runs to release so that one node has room for another unit."""
        best: list[Run] = []
        seen: i64 = 0
        self._visit += 1
        for run in self.victim_rules.victims(group, own_class=False):
            for entry in range(0, len(run.allocation), ENTRY):
                node = self._machine[run.allocation[entry]] if chunk.whole else run.allocation[entry]
                if self._visited[node] == self._visit or not chunk.usable.has(node):
                    continue
                if seen == self._reach or (best and 4 * seen >= self._reach):
                    self.gave_up = True
                    return best
                self._visited[node], seen = self._visit, seen + 1
                self.looked_at += 1
                cleared = self._clear_node(group, request, chunk, node, run)
                if len(cleared) == 1 and not best:
                    return cleared
                if cleared and (not best or self._investment(cleared) < self._investment(best)):
                    best = cleared
        return best

    def _clear_node(
        self, group: JobGroup, request: Request, chunk: Chunk, node: i64, first: Run
    ) -> list[Run]:
        """The runs whose ends would add room on a node, if any would."""
        room = self._room(request, chunk, node)
        if room == chunk.most:
            return []
        if self._could_be_enough([first], chunk, node):
            self._release(first)
            enough = self._room(request, chunk, node) > room
            self._put_back(first)
            if enough:
                return [first]
        runs = self._with_neighbours(first, group, chunk, node)
        released: list[Run] = []
        for run in runs if len(runs) > 1 and self._could_be_enough(runs, chunk, node) else []:
            # A run on two slots is listed twice, and an owner may have given enough by now.
            if not run.released and self.victim_rules.may_take(run, group):
                self._release(run)
                released.append(run)
                if self._room(request, chunk, node) > room:
                    return self._fewest(released, request, chunk, node, room)
        self._restore(released)
        return []

    def _fewest(self, released: list[Run], request: Request, chunk: Chunk, node: i64, room: i64) -> list[Run]:
        """Put back released runs, and return those without which the node has no more room."""
        needed = [released.pop()]
        for run in reversed(released):
            self._put_back(run)
            if self._room(request, chunk, node) <= room:
                self._release(run)
                needed.append(run)
        self._restore(needed)
        return needed

    def _with_neighbours(self, first: Run, group: JobGroup, chunk: Chunk, node: i64) -> list[Run]:
        """All that could be taken from a node: later tiers first, and the least invested of each."""
        runs, mixed = [first], False
        refused: JobGroup | None = None
        for run in reversed(self._residents[self._machine[node]].items):
            if run is first or run.over or run.released or run.group is refused:
                continue
            if not self.victim_rules.may_take(run, group):
                refused = run.group if self.victim_rules.speaks_for_its_group(run) else None
                continue
            if (
                not self._carved
                or chunk.whole
                or run.request.chunks[0].whole
                or self._fit.includes(run.allocation, node)
            ):
                runs.append(run)
                mixed = mixed or run.group.tier != first.group.tier
        return sorted(runs, key=_latest_tier) if mixed else runs

    def _could_be_enough(self, runs: list[Run], chunk: Chunk, node: i64) -> bool:
        """A sum, which is much quicker than a trial."""
        if self._carved or self._fit.holds_whole(runs[0].request, node):
            return True
        for resource in range(self._timeline.resources):
            short = chunk.floor[resource] - self._timeline.profiles[node].free_now(resource)
            for run in runs:
                short -= run.group.totals[resource]
            if short > 0:
                return False
        return True

    def _investment(self, runs: list[Run]) -> float:
        total = 0.0
        for run in runs:
            total += float(run.group.share) * float(self._timeline.now - run.start + 1)
        return total

    def _room(self, request: Request, chunk: Chunk, node: i64) -> i64:
        return self._fit.room(chunk, node, self._timeline.now, request.end(self._timeline.now))

    def _fits(self, request: Request) -> bool:
        return len(self._selector.find(request, self._timeline.now, None, vec[i64]())) > 0

    def _restore(self, runs: list[Run]) -> None:
        for run in runs:
            self._put_back(run)

    def _release(self, run: Run) -> None:
        self._move(run, 1)

    def _put_back(self, run: Run) -> None:
        self._move(run, -1)

    def _move(self, run: Run, sign: i64) -> None:
        group = run.group
        run.released = sign > 0
        self._fit.add(run.request, run.allocation, sign, self._timeline.now, run.end)
        self._shares.use(group, -sign)
        self._limits.charge(group, -sign)
        self._shares.user_of(group).job_class.released += sign * group.share

    def _is_preemptible(self, run: Run) -> bool:
        return self._shares.user_of(run.group).job_class.preemptible


def _latest_tier(run: Run) -> int:
    return -run.group.tier


SWEEP_INTERVAL: Final = 60
LONGEST_WAIT: Final = 256 * SWEEP_INTERVAL
NODES_PER_SWEEP: Final = 128
MOST_SAVED: Final = 2048


class Rebalancing:
    """When groups try to preempt.

    A group tries as soon as it arrives or leads the queue. All others try in a sweep, at most once a
    minute and only after something has changed. A group that finds nothing waits twice as long each time,
    and then looks twice as far. Searches that find nothing use up an allowance, which ends a sweep early:
    so their cost stays in proportion to the number of jobs, however many groups are stuck.
    """

    def __init__(self, preemptor: Preemptor) -> None:
        self.preemptor: Final = preemptor
        self.next_sweep: i64 = FOREVER
        self._last_sweep: i64 = -FOREVER
        self._changes: i64 = 0
        self._allowance: i64 = 0

    def note_event(self) -> None:
        """A job has arrived or ended."""
        self.preemptor.victim_rules.events += 1
        self.note_change()

    def begin_sweep(self, now: i64) -> None:
        self.next_sweep, self._last_sweep = FOREVER, now
        self._allowance = min(max(self._allowance, -MOST_SAVED) + NODES_PER_SWEEP, MOST_SAVED)

    def is_spent(self) -> bool:
        return self._allowance <= 0

    def put_off_sweep(self) -> None:
        self._ask_for_sweep(-FOREVER)

    def offer_turn(self, group: JobGroup, now: i64) -> bool:
        """Say whether a group may try now. If it must wait, a sweep is set for then."""
        if group.failed_at == self._changes or not self.preemptor.victim_rules.may_find_any(group):
            return False
        if now < group.retry_at:
            self._ask_for_sweep(group.retry_at)
        return now >= group.retry_at

    def victims_for(self, group: JobGroup, now: i64, is_charged: bool) -> list[Run]:
        has_turn = self.offer_turn(group, now)
        if not has_turn:
            return []
        victims = self.preemptor.victims_for(
            group, is_charged, max(1, 2 * group.retry_after // SWEEP_INTERVAL)
        )
        if victims:
            group.retry_after = 0
            self.note_change()
            return victims
        group.retry_after = min(max(2 * group.retry_after, SWEEP_INTERVAL), LONGEST_WAIT)
        group.retry_at = now + group.retry_after
        self._allowance -= 1 + self.preemptor.looked_at
        if self.preemptor.gave_up and group.retry_after < LONGEST_WAIT:
            self._ask_for_sweep(group.retry_at)
        else:
            group.failed_at = self._changes
        return victims

    def note_change(self) -> None:
        self._changes += 1
        self._ask_for_sweep(-FOREVER)

    def _ask_for_sweep(self, time: i64) -> None:
        self.next_sweep = min(self.next_sweep, max(time, self._last_sweep + SWEEP_INTERVAL))
