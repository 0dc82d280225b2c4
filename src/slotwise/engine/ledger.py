"""Keeps the tree of shares up to date as tasks wait, start and end."""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.classes import Classes
from slotwise.engine.dues import Dues
from slotwise.engine.jobs import Line, Run
from slotwise.engine.measures import Measures
from slotwise.engine.shares import ClassShare, Holding, UserShare
from slotwise.model.resources import CLASS_SLOTS


class Ledger:
    def __init__(self, classes: Classes, measures: Measures, now: i64) -> None:
        resources = len(measures.resources)
        self.classes: Final = [
            ClassShare(each.name, each.weight, each.tier, each.is_shared, each.pools, resources)
            for each in classes.in_order
        ]
        self.dues: Final = Dues(self.classes, classes.pool_capacities(measures.resources))
        self.holdings = vec[Holding]()
        self.version: i64 = 0
        """Rises with every change."""
        self._measures: Final = measures
        self._rules: Final = classes
        self._singles: Final[dict[tuple[int, str], int]] = {}
        self._vacant: Final[list[int]] = []
        self._turn: i64 = 0
        self._arrays: i64 = 0
        self._now = now

    def enrol(self, line: Line) -> None:
        number = self._rules.for_owner(line.owner).number
        key = (number, line.owner.user)
        if key not in self._singles:
            user = UserShare(self.classes[number])
            user.job_class.users.append(user)
            user.holdings.append(Holding(user, None, 0))
            self._singles[key] = self._open(user.holdings[0])
        line.holding, line.tier = self._singles[key], self.classes[number].tier

    def set_apart(self, line: Line, tasks: i64) -> None:
        """Give an array's own line a holding, so that it shares with its user's other jobs."""
        user = self.holdings[line.holding].user
        if user.job_class.preemptible:
            self._arrays += 1
            line.holding = self._open(Holding(user, line, self._arrays))
            self.holdings[line.holding].unfinished = tasks

    def advance(self, now: i64) -> None:
        self.dues.refresh()
        self.version += 1
        seconds, self._now = float(now - self._now), now
        for each in self.classes:
            each.used_seconds += float(each.used) * seconds
            each.due_seconds += each.due * seconds
            for resource in range(len(each.held)):
                each.held_seconds[resource] += each.held[resource] * seconds
            short = min(max((each.due - float(each.used)) / float(each.grain), -1.0), 1.0)
            each.credit = each.credit + short * seconds if each.waiting else 0.0

    def dominant_seconds(self, each: ClassShare) -> float:
        """A class's largest share of any one resource, summed over time."""
        totals = zip(each.held_seconds, self._measures.capacity, self._measures.resources, strict=True)
        return max(
            [held / total for held, total, name in totals if total and not name.startswith(CLASS_SLOTS)]
        )

    def want(self, line: Line, tasks: i64) -> None:
        """So many more of a line's tasks are unfinished."""
        each = self.holdings[line.holding].user.job_class
        each.tasks += tasks
        self.version += 1
        each.demand = each.demand + float(tasks) * float(line.share) if each.tasks else 0.0
        for resource in range(len(line.totals)):
            wanted = each.wanted[resource] + float(tasks) * float(line.totals[resource])
            each.wanted[resource] = wanted if each.tasks else 0.0
        self.dues.stale = True

    def give_turn(self, user: UserShare) -> None:
        self._turn += 1
        user.turn = self._turn

    def start(self, run: Run) -> None:
        line = run.line
        holding = self.holdings[line.holding]
        each = holding.user.job_class
        if holding.array is not None and not line.held:
            holding.user.holdings.append(holding)
        self.use(line, 1)
        self.give_turn(holding.user)
        if holding.array is not None:
            line.turn = self._turn if line.held == line.share else i64(0)
        self._hold(each, line, 1.0)
        each.smallest = min(each.smallest, line.share)
        if each.preemptible:
            holding.runs.items.append(run)

    def stop(self, run: Run, finished: bool) -> None:
        line = run.line
        holding = self.holdings[line.holding]
        self.use(line, -1)
        if holding.array is not None and not line.held:
            holding.user.holdings.remove(holding)
        self._hold(holding.user.job_class, line, -1.0)
        if holding.user.job_class.preemptible:
            holding.runs.note_one_over()
        if finished and holding.array is not None:
            holding.unfinished -= 1
            if not holding.unfinished:
                self.close(line)

    def close(self, line: Line) -> None:
        """Give up the holding of a line that is done with, if it has its own."""
        if self.holdings[line.holding].array is line:
            self._vacant.append(line.holding)

    def use(self, line: Line, tasks: i64) -> None:
        holding = self.holdings[line.holding]
        user, share = holding.user, tasks * line.share
        self.version += 1
        user.used += share
        user.job_class.used += share
        user.job_class.richest = max(user.job_class.richest, user.used)
        if holding.array is not None:
            line.held += share

    def _hold(self, each: ClassShare, line: Line, sign: float) -> None:
        for resource in range(len(line.totals)):
            each.held[resource] += sign * float(line.totals[resource])
        if not each.preemptible or each.tier < self.classes[-1].tier:  # it changes what others can have
            self.dues.stale = True

    def _open(self, holding: Holding) -> int:
        if self._vacant:
            self.holdings[self._vacant[-1]] = holding
            return self._vacant.pop()
        self.holdings = append(self.holdings, holding)
        return len(self.holdings) - 1
