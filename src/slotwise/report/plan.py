"""What `plan` returns, with its answer in sentences and its form in JSON."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Final, NamedTuple

from slotwise.common.text import counted, listed
from slotwise.inputs.job_groups import JobGroup
from slotwise.report.change_words import figure_words
from slotwise.report.comparison import Scenario, hint
from slotwise.report.results import Replay, Result
from slotwise.simulator.figures import Figure
from slotwise.simulator.goals import POOL_CPUS, Goal, figures_of
from slotwise.simulator.trust import Trust

NEARLY: Final = 0.9
"""A cheaper purchase is named if it brings this part of the best one's gain."""
_MATTERS: Final = 0.9
"""An obstacle is named if the figure falls to this part without it."""
_WITHOUT: Final = {
    "other_nodes": "with more of the nodes that are not for sale",
    "limits": "without the limits on users, accounts, QOS and licences",
    "calendar": "without reservations, outages and closed hours",
    "holds": "without the holds and chains that real start times show",
}


@dataclass(frozen=True)
class Option:
    """A purchase, or an alternative that costs nothing, and the waits that it gives."""

    name: str
    """What it is, in words."""
    settings: dict[str, str]
    """The scenario of `compare` that it is."""
    buy: dict[str, int]
    """By group, the nodes to add."""
    cost: float
    """Their price."""
    figures: dict[str, float | None]
    """The figures that were asked for and `mean_wait`. None is for ever, since some jobs cannot run."""
    unserved: int
    """The jobs that cannot run, but could with a larger purchase."""
    meets_goal: bool | None
    """Whether its replay with the true arrivals meets every goal. None without goals."""
    ranges: dict[str, tuple[float, float]]
    """The low and the high end of those `figures` that have a range."""
    scenario: Scenario | None = None
    """Its comparison with the baseline, if it was replayed often enough for one."""

    def words(self, figure: Figure) -> str:
        """A figure's value, with its range."""
        value, likely = value_words(self.figures[figure.key], figure), self.range_words(figure)
        return f"{value} (likely {likely})" if likely else value

    def range_words(self, figure: Figure) -> str:
        low, high = (figure_words(each, figure) for each in self.ranges.get(figure.key, (0, 0)))
        return "" if low == high else f"{low} to {high}"

    def to_dict(self) -> dict[str, Any]:
        """An option in `--json`.

        Each of its `figures` is also a key of its own. Among the `options`, its `scenario` is always null.

        - `ranges`: The `low` and `high` of each figure that has a range.
        """
        return {
            **{name: getattr(self, name) for name in ("name", "buy", "cost", "meets_goal", "figures")},
            **self.figures,
            "ranges": {key: {"low": low, "high": high} for key, (low, high) in self.ranges.items()},
            "unserved": self.unserved,
            "settings": self.settings,
            "scenario": self.scenario and self.scenario.to_dict(),
        }


class Unreachable(NamedTuple):
    """Why no purchase meets the goals."""

    largest: Option
    """More nodes than the jobs could use."""
    steps: dict[str, Option]
    """The same with one more kind of obstacle taken away each time."""
    late: list[tuple[JobGroup, float]]
    """The partition and the user with most of the jobs that still wait too long, and their parts of them."""


@dataclass(frozen=True)
class Plan(Result):
    """What to buy, and all that was tried."""

    baseline: Replay
    """The replay without a purchase."""
    prices: dict[str, float]
    """By group, the price of one node."""
    goals: tuple[Goal, ...]
    """Each goal's `figure`, and the `most` that it may be."""
    budget: float | None
    """The most to spend."""
    figure: Figure
    """The figure of the first goal, or the one that the budget is spent on."""
    assumed: dict[str, str]
    """The scenario that holds throughout."""
    best: Option | None
    """What to buy, or None if no purchase within the budget meets the goals. It buys nothing if they are met
    already.
    """
    options: tuple[Option, ...]
    """The purchases that were replayed, the cheapest first. The first buys nothing."""
    alternatives: tuple[Option, ...]
    """The changes that cost nothing, the best first."""
    unreachable: Unreachable | None
    """If no purchase is enough: the `largest` option, the `steps` that take obstacles away, and who is
    `late`.
    """
    is_exhaustive: bool
    """Whether every purchase that could have been the best was replayed."""
    replays: int
    """How many replays there were in all."""

    @property
    def trust(self) -> Trust | None:
        """How far to trust the baseline."""
        return self.baseline.trust

    @property
    def figures(self) -> list[Figure]:
        return figures_of(self.figure, self.goals)

    @property
    def frontier(self) -> list[Option]:
        """The purchases that are better than all cheaper ones, in one of the `figures`."""
        kept: list[Option] = []
        for option in self.options:
            if all(any(_value(option, each) < _value(old, each) for each in self.figures) for old in kept):
                kept.append(option)
        return kept

    @property
    def goal_words(self) -> str:
        bounds = (f"{each.figure.words} within {figure_words(each.most, each.figure)}" for each in self.goals)
        return " and ".join(bounds)

    @property
    def headline(self) -> str:
        if self.best is None:
            within = "" if self.unreachable else f" within {money(self.budget or 0)}"
            within += "" if self.unreachable or self.is_exhaustive else " that was tried"
            return f"No purchase{within} brings {self.goal_words}."
        return f"Buy {self.purchase_words(self.best)}."

    @property
    def answer(self) -> str:
        """The answer, in sentences."""
        return " ".join(filter(None, (self.headline, self.reasons, self.free)))

    @property
    def free(self) -> str:
        """What the alternatives would do."""
        return " ".join(self._what_is_free())

    @property
    def reasons(self) -> str:
        """What follows the headline, with a warning if the baseline is far from reality."""
        if self.unreachable:
            sentences = self._why_unreachable(self.unreachable)
        elif self.best is None:
            sentences = self._why_unaffordable()
        else:
            sentences = self._what_it_does(self.best)
        return " ".join(sentences) + hint(self.trust)

    def purchase_words(self, option: Option) -> str:
        return f"{option.name} for {money(option.cost)}" if option.cost else "nothing"

    def _state(self, option: Option) -> str:
        return " and ".join(f"{each.words} is {option.words(each)}" for each in self.figures)

    def _what_it_does(self, best: Option) -> Iterator[str]:
        now, figure = self.options[0], self.figure
        if best is now:
            is_poor = (self.budget or 0) < min(self.prices.values())
            why = "The budget buys no node" if is_poor else "No purchase within the budget lowers it"
            state = self._state(now)
            yield f"The goal is met already: {state}." if self.goals else f"T{state[1:]}. {why}."
            return
        for each in self.figures:
            yield f"T{each.words[1:]} goes from {now.words(each)} to {best.words(each)}."
        if now.unserved > best.unserved:
            example = f", such as {best.scenario.admitted.reason}" if best.scenario else ""
            yield f"Jobs that cannot run without it: {now.unserved - best.unserved:,}{example}."
        if best.unserved:
            yield f"Jobs that would need a larger purchase in order to run: {best.unserved:,}."
        if self.goals:
            yield from self._margin(best)
        elif (
            best.scenario
            and best.scenario.change
            and best.scenario.change.verdict != "better"
            and not now.unserved
        ):
            yield "That is no clear gain, so the money may be better kept."
        else:
            enough = _value(now, figure) - NEARLY * (_value(now, figure) - _value(best, figure))
            if (
                modest := next((each for each in self.options if _value(each, figure) <= enough), best)
            ) is not best:
                yield f"Nearly as good is {self.purchase_words(modest)}, with {modest.words(figure)}."
        yield from self._one_kind_alone(best)
        # A purchase is meant to serve its jobs, so only where it does not is that worth a sentence.
        unserved = best.scenario and replace(best.scenario, bought_for=tuple(best.scenario.unserved))
        yield from unserved.qualifications if unserved else ()

    def _one_kind_alone(self, best: Option) -> Iterator[str]:
        """What the budget would give if it were all spent on one kind, where that was tried."""
        whole = [
            {each: (self.budget or 0) // price * (each == group) for each in self.prices}
            for group, price in self.prices.items()
        ]
        alone = [
            each
            for buy in whole
            for each in self.options
            if each.buy == buy and each.cost and each is not best
        ]
        if alone and len(self.prices) > 1 and not self.goals:
            values = (f"{each.words(self.figure)} with {each.name}" for each in alone)
            yield f"On one kind alone, it is {' and '.join(values)}."

    def _margin(self, best: Option) -> Iterator[str]:
        """The cheapest purchase meets a goal narrowly, so its range usually does not."""
        excess = {}
        for goal in self.goals:
            if best.range_words(goal.figure) and (likely := best.ranges[goal.figure.key])[1] > goal.most:
                excess[goal] = likely[1] / max(_value(best, goal.figure), 1)
        if not excess:
            return
        dearer = (each for each in self.options if each.meets_goal and each.cost > best.cost)
        safe = (
            o for o in dearer if all(_value(o, g.figure) * times <= g.most for g, times in excess.items())
        )
        if found := next(safe, None):
            yield f"The range passes the goal. For a margin of that size, buy {self.purchase_words(found)}."
        else:
            yield "The range passes the goal, so this has no margin."

    def _why_unaffordable(self) -> Iterator[str]:
        cheapest = next(each for each in self.options if each.meets_goal)
        yield f"The cheapest that does is {self.purchase_words(cheapest)}."
        affordable = (each for each in self.options if each.cost <= (self.budget or 0))
        nearest = min(affordable, key=lambda each: _value(each, self.figure))
        yield f"Of those tried within the budget, the nearest is {self.purchase_words(nearest)}."
        yield f"With that, {self._state(nearest)}."

    def _why_unreachable(self, found: Unreachable) -> Iterator[str]:
        before = found.largest
        yield f"Even with more than the jobs could use, {self._state(before)}."
        if shares := [f"{share:.0%} are {group.words}" for group, share in found.late if share > 0.5]:
            yield f"Of the jobs that still wait too long, {' and '.join(shares)}."
        also = ""
        for name, option in found.steps.items():
            if option.meets_goal or any(
                _value(option, each) < _MATTERS * _value(before, each) for each in self.figures
            ):
                values = " and ".join(option.words(each) for each in self.figures)
                yield f"It would be {values} {also}{_WITHOUT[name]}."
                before, also = option, "if it were also "
            if option.meets_goal:
                return
        yield "The rest is the scheduler's own delay, or waiting for a job's array, class or reservation."

    def _what_is_free(self) -> Iterator[str]:
        if not self.alternatives:
            return
        first, now = self.alternatives[0], self.options[0]
        if names := [each.name for each in self.alternatives if each.meets_goal]:
            yield f"The goal is met at no cost: with {first.name}, {self._state(first)}."
            yield from [f"It is met with {listed(names[1:])} too."] * (len(names) > 1)
        elif _value(first, self.figure) < _MATTERS * _value(now, self.figure):
            rivals = (
                self.best and not self.goals and _value(first, self.figure) <= _value(self.best, self.figure)
            )
            opening = (
                "A change that costs nothing does as well" if rivals else "The best change that costs nothing"
            )
            yield f"{opening}{':' if rivals else ' is'} {first.name}, with which {self._state(first)}."
        else:
            yield "None of the changes that cost nothing helps much."
            return
        if first.scenario and (losers := first.scenario.names_of(first.scenario.losers)):
            yield f"With {first.name}, waits grow for {listed(losers, 2)}."

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        - `figure`: The figure of the first goal, or the one that the budget is spent on.
        - `unreachable`: If no purchase is enough, it has the `largest` option, the figures `without` each
          obstacle in turn, and the groups that have most of the `late` jobs. Otherwise it is null.
        - `exhaustive`: Whether every purchase that could have been the best was replayed.
        - `learned`: The baseline's [LearnedRules](json.md#learnedrules), or null.
        """
        baseline, found = self.baseline.to_dict(), self.unreachable
        return {
            **super().to_dict(),
            "answer": self.answer,
            "best": self.best and self.best.to_dict(),
            "options": [each.to_dict() | {"scenario": None} for each in self.options],
            "alternatives": [each.to_dict() for each in self.alternatives],
            "unreachable": found
            and {
                "largest": found.largest.to_dict(),
                "without": {name: each.figures for name, each in found.steps.items()},
                "late": {group.key: share for group, share in found.late},
            },
            "prices": self.prices,
            "goals": [{"figure": each.figure.key, "most": each.most} for each in self.goals],
            "budget": self.budget,
            "figure": self.figure.key,
            "assumed": self.assumed,
            "exhaustive": self.is_exhaustive,
            "replays": self.replays,
            "baseline": baseline,
            "trust": baseline["trust"],
            "learned": baseline["learned"],
        }


def _value(option: Option, figure: Figure) -> float:
    value = option.figures[figure.key]
    return float("inf") if value is None else value


def value_words(value: float | None, figure: Figure) -> str:
    return "endless" if value is None else figure_words(value, figure)


def money(amount: float) -> str:
    return f"{amount:,.0f}" if amount == int(amount) else f"{amount:,.2f}" if amount >= 1 else f"{amount:.3g}"


def nodes_words(buy: dict[str, int]) -> str:
    """Such as "2 gpu nodes and 10 cpu nodes"."""
    nouns = {"nodes": "node"} | dict.fromkeys(POOL_CPUS, "cpu")
    return (
        " and ".join(counted(n, nouns.get(group, f"{group} node")) for group, n in buy.items() if n)
        or "nothing"
    )
