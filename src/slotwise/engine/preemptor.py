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

MOST_CHOICES: Final = 16
"""Where no single run is enough, this many nodes that can be cleared are compared."""
MOST_TRIALS: Final = 100


class Preemptor:
    def __init__(self, ledger: Ledger, limits: Limits, seating: Seating, atlas: Atlas) -> None:
        self.entitlement: Final = Entitlement(ledger)
        self._ledger: Final = ledger
        self._limits: Final = limits
        self._seating: Final = seating
        self._fit: Final = seating.fit
        self._timeline: Final = seating.fit.timeline
        self._machine: Final = atlas.first_slot
        self._residents: Final = vec[Runs]([Runs() for _ in atlas.nodes])
        """The preemptible runs on each machine, kept under its first slot."""
        self._visited: Final = vec[i64]([0] * len(atlas.nodes))
        self._visit: i64 = 0

    def note_start(self, run: Run) -> None:
        run.events = self.entitlement.events
        if self._is_preemptible(run):
            for seat in range(0, len(run.seats), SEAT):
                self._residents[self._machine[run.seats[seat]]].items.append(run)

    def note_end(self, run: Run) -> None:
        if self._is_preemptible(run):
            for seat in range(0, len(run.seats), SEAT):
                self._residents[self._machine[run.seats[seat]]].note_one_over()

    def victims_for(self, line: Line, is_charged: bool) -> list[Run]:
        """Runs whose ends would let a line's job start now, none of them needless; or none."""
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
        least_lost, choices, trials = 0.0, 0, 0
        self._visit += 1
        for run in self.entitlement.victims(line, False):
            for seat in range(0, len(run.seats), SEAT):
                node = self._machine[run.seats[seat]] if part.whole else run.seats[seat]
                if self._visited[node] == self._visit or not part.territory.has(node):
                    continue
                self._visited[node] = self._visit
                cleared, tried = self._clear_node(line, option, part, node, run)
                if len(cleared) == 1 and not best:
                    return cleared
                lost = self._investment(cleared)
                if cleared and (
                    not best or lost < least_lost or (lost == least_lost and len(cleared) < len(best))
                ):
                    best, least_lost = cleared, lost
                choices, trials = choices + bool(cleared), trials + tried
                if choices == MOST_CHOICES or trials == MOST_TRIALS:
                    return best
        return best

    def _clear_node(
        self, line: Line, option: Option, part: Part, node: i64, first: Run
    ) -> tuple[list[Run], bool]:
        """The runs whose ends would add room on a node, if any would; and whether that took a trial."""
        room = self._room(option, part, node)
        if room == part.most:
            return [], False
        self._lift(first, True)
        lifted = [first]
        neighbours = [] if self._room(option, part, node) > room else self._neighbours(line, part, node)
        for run in neighbours:
            if not run.lifted and self.entitlement.may_take(run, line):
                self._lift(run, True)
                lifted.append(run)
                if self._room(option, part, node) > room:
                    break
        if self._room(option, part, node) <= room:
            self._restore(lifted)
            return [], bool(neighbours)
        needed = [lifted.pop()]
        for run in reversed(lifted):
            self._lift(run, False)
            if self._room(option, part, node) <= room:
                self._lift(run, True)
                needed.append(run)
        self._restore(needed)
        return needed, True

    def _neighbours(self, line: Line, part: Part, node: i64) -> list[Run]:
        """What else could be taken from a node, in order; or nothing if all of it would not be enough."""
        runs = []
        for run in reversed(self._residents[self._machine[node]].items):
            in_the_way = part.whole or run.option.parts[0].whole or self._fit.is_seated(run.seats, node)
            if in_the_way and not run.over and not run.lifted and self.entitlement.may_take(run, line):
                runs.append(run)
        for resource in range(self._timeline.resources):
            most = self._timeline.profiles[node].free_now(resource)
            for run in runs:
                most += (
                    part.floor[resource]
                    if self._fit.holds_whole(run.option, node)
                    else run.job.line.totals[resource]
                )
            if most < part.floor[resource]:
                return []
        runs.sort(key=_latest_tier)
        return runs

    def _investment(self, runs: list[Run]) -> float:
        total = 0.0
        for run in runs:
            total += float(run.job.line.share) * float(self._timeline.now - run.start)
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
        line = run.job.line
        run.lifted = lifted
        self._fit.add(run.option, run.seats, sign, self._timeline.now, run.option.end(run.start))
        self._ledger.use(line, -sign)
        self._limits.charge(line, -sign)
        self._ledger.holdings[line.holding].user.job_class.lifted += sign * line.share

    def _is_preemptible(self, run: Run) -> bool:
        return self._ledger.holdings[run.job.line.holding].user.job_class.preemptible


def _latest_tier(run: Run) -> int:
    return -run.job.line.tier
