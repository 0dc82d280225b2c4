"""Makes room for a task by preempting others, and only if it can then start.

Runs are lifted off the timeline on trial, so the one fit test decides whether that is enough.
"""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.entitlement import Entitlement
from slotwise.engine.jobs import Line, Run, Runs
from slotwise.engine.ledger import Ledger
from slotwise.engine.limits import NO_COUNTER, Limits
from slotwise.engine.request import SEAT, Option, Part
from slotwise.engine.seating import Seating
from slotwise.engine.territory import Atlas

SMALL_CLUSTER: Final = 64
FIRST_REACH: Final = 8
"""On a larger cluster, a first attempt looks at so many nodes for each unit, those of the richest first."""


class Preemptor:
    def __init__(self, ledger: Ledger, limits: Limits, seating: Seating, atlas: Atlas) -> None:
        self.entitlement: Final = Entitlement(ledger)
        self._ledger: Final = ledger
        self._limits: Final = limits
        self._seating: Final = seating
        self._fit: Final = seating.fit
        self._timeline: Final = seating.fit.timeline
        self._carved: Final = atlas.is_carved
        self._machine: Final = atlas.first_slot
        self._residents: Final = vec[Runs]([Runs() for _ in atlas.nodes])
        """The preemptible runs on each machine, kept under its first slot."""
        self._visited: Final = vec[i64]([0] * len(atlas.nodes))
        self._visit: i64 = 0
        self._first_reach: Final[i64] = SMALL_CLUSTER if len(atlas.nodes) <= SMALL_CLUSTER else FIRST_REACH
        self._reach: i64 = 0
        self.looked_at: i64 = 0
        """How many nodes the last attempt looked at."""
        self.gave_up = False
        """Whether the last attempt left some nodes unseen."""

    def note_start(self, run: Run) -> None:
        run.events = self.entitlement.events
        if self._is_preemptible(run):
            for seat in range(0, len(run.seats), SEAT):
                self._residents[self._machine[run.seats[seat]]].items.append(run)

    def note_end(self, run: Run) -> None:
        if self._is_preemptible(run):
            for seat in range(0, len(run.seats), SEAT):
                self._residents[self._machine[run.seats[seat]]].note_one_over()

    def victims_for(self, line: Line, is_charged: bool, effort: i64) -> list[Run]:
        """Runs whose ends would let a line's job start now, none of them needless; or none."""
        self._reach, self.gave_up, self.looked_at = self._first_reach * effort, False, 0
        entitlement = self.entitlement
        entitlement.insists = entitlement.could_insist = False
        victims = self._victims(line, is_charged)
        entitlement.insists = not victims and entitlement.could_insist
        return self._victims(line, is_charged) if entitlement.insists else victims

    def _victims(self, line: Line, is_charged: bool) -> list[Run]:
        for_cap = [] if is_charged else self._clear_under_cap(line)
        victims = None if for_cap is None else self._victims_for_room(line)
        self._restore(for_cap or [])
        return [] if for_cap is None or victims is None else for_cap + victims

    def _clear_under_cap(self, line: Line) -> list[Run] | None:
        """Lifts runs of the line's own class until its cap leaves room for the job."""
        limits = self._limits
        lifted: list[Run] = []
        if limits.short_counter(line) == NO_COUNTER:
            return lifted
        if limits.is_held_by_cap_alone(line):
            for run in self.entitlement.victims(line, True):
                self._lift(run, True)
                lifted.append(run)
                if limits.short_counter(line) == NO_COUNTER:
                    return lifted
        self._restore(lifted)
        return None

    def _victims_for_room(self, line: Line) -> list[Run] | None:
        for option in line.options:
            if not option.is_part:
                victims: list[Run] = []
                if self._clear_for(line, option, victims):
                    victims = self._spare_needless(option, victims)
                    self._restore(victims)
                    return victims
                self._restore(victims)
        return None

    def _clear_for(self, line: Line, option: Option, victims: list[Run]) -> bool:
        while not self._fits(option):
            more = self._cheapest_gain(line, option, option.parts[self._seating.short_part])
            if not more:
                return False
            for run in more:
                self._lift(run, True)
            victims += more
        return True

    def _spare_needless(self, option: Option, victims: list[Run]) -> list[Run]:
        if len(option.parts) == 1 and option.parts[0].units == 1:
            return victims  # one node was cleared, and no more than it takes
        needed = []
        for run in reversed(victims):
            self._lift(run, False)
            if not self._fits(option):
                self._lift(run, True)
                needed.append(run)
        return needed

    def _cheapest_gain(self, line: Line, option: Option, part: Part) -> list[Run]:
        """The runs to lift so that one node has room for another unit."""
        best: list[Run] = []
        seen: i64 = 0
        self._visit += 1
        for run in self.entitlement.victims(line, False):
            for seat in range(0, len(run.seats), SEAT):
                node = self._machine[run.seats[seat]] if part.whole else run.seats[seat]
                if self._visited[node] == self._visit or not part.territory.has(node):
                    continue
                if seen == self._reach or (best and 4 * seen >= self._reach):
                    self.gave_up = True
                    return best
                self._visited[node], seen = self._visit, seen + 1
                self.looked_at += 1
                cleared = self._clear_node(line, option, part, node, run)
                if len(cleared) == 1 and not best:
                    return cleared
                if cleared and (not best or self._investment(cleared) < self._investment(best)):
                    best = cleared
        return best

    def _clear_node(self, line: Line, option: Option, part: Part, node: i64, first: Run) -> list[Run]:
        """The runs whose ends would add room on a node, if any would."""
        room = self._room(option, part, node)
        if room == part.most:
            return []
        if self._could_be_enough([first], part, node):
            self._lift(first, True)
            enough = self._room(option, part, node) > room
            self._lift(first, False)
            if enough:
                return [first]
        runs = self._with_neighbours(first, line, part, node)
        lifted: list[Run] = []
        for run in runs if len(runs) > 1 and self._could_be_enough(runs, part, node) else []:
            # A run on two slots is listed twice, and an owner may have given enough by now.
            if not run.lifted and self.entitlement.may_take(run, line):
                self._lift(run, True)
                lifted.append(run)
                if self._room(option, part, node) > room:
                    return self._fewest(lifted, option, part, node, room)
        self._restore(lifted)
        return []

    def _fewest(self, lifted: list[Run], option: Option, part: Part, node: i64, room: i64) -> list[Run]:
        """Put back lifted runs, and return those without which the node has no more room."""
        needed = [lifted.pop()]
        for run in reversed(lifted):
            self._lift(run, False)
            if self._room(option, part, node) <= room:
                self._lift(run, True)
                needed.append(run)
        self._restore(needed)
        return needed

    def _with_neighbours(self, first: Run, line: Line, part: Part, node: i64) -> list[Run]:
        """All that could be taken from a node: later tiers first, and the least invested of each."""
        runs, mixed = [first], False
        refused: Line | None = None
        for run in reversed(self._residents[self._machine[node]].items):
            if run is first or run.over or run.lifted or run.line is refused:
                continue
            if not self.entitlement.may_take(run, line):
                refused = run.line if self.entitlement.speaks_for_its_line(run) else None
                continue
            if (
                not self._carved
                or part.whole
                or run.option.parts[0].whole
                or self._fit.is_seated(run.seats, node)
            ):
                runs.append(run)
                mixed = mixed or run.line.tier != first.line.tier
        return sorted(runs, key=_latest_tier) if mixed else runs

    def _could_be_enough(self, runs: list[Run], part: Part, node: i64) -> bool:
        """A sum, which is much quicker than a trial."""
        if self._carved or self._fit.holds_whole(runs[0].option, node):
            return True
        for resource in range(self._timeline.resources):
            short = part.floor[resource] - self._timeline.profiles[node].free_now(resource)
            for run in runs:
                short -= run.line.totals[resource]
            if short > 0:
                return False
        return True

    def _investment(self, runs: list[Run]) -> float:
        total = 0.0
        for run in runs:
            total += float(run.line.share) * float(self._timeline.now - run.start + 1)
        return total

    def _room(self, option: Option, part: Part, node: i64) -> i64:
        return self._fit.room(part, node, self._timeline.now, option.end(self._timeline.now))

    def _fits(self, option: Option) -> bool:
        return len(self._seating.find(option, self._timeline.now, None, vec[i64]())) > 0

    def _restore(self, runs: list[Run]) -> None:
        for run in runs:
            self._lift(run, False)

    def _lift(self, run: Run, lifted: bool) -> None:
        sign = i64(1) if lifted else i64(-1)
        line = run.line
        run.lifted = lifted
        self._fit.add(run.option, run.seats, sign, self._timeline.now, run.end)
        self._ledger.use(line, -sign)
        self._limits.charge(line, -sign)
        self._ledger.holdings[line.holding].user.job_class.lifted += sign * line.share

    def _is_preemptible(self, run: Run) -> bool:
        return self._ledger.holdings[run.line.holding].user.job_class.preemptible


def _latest_tier(run: Run) -> int:
    return -run.line.tier
