"""What `plan` is asked, as users type it: goals such as `gpu.p95_wait<=4h`, prices and a budget."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Final, NamedTuple

from slotwise.common.quantities import parse_duration
from slotwise.errors import InputError
from slotwise.inputs.resize import parse_number
from slotwise.simulator.figures import Figure, parse_figure

Money = int | float | str
"""A number, or a text such as `12k` or `$12,000`. All are in one currency."""

MOST_KINDS: Final = 6
MOST_GOALS: Final = 20
POOL_CPUS: Final = frozenset(["procs", "cpus"])
"""As a group, either is the cpus of a pool."""
_MONEY: Final = re.compile(
    r"(?i)[$€£¥]?\s*((?:\d{1,3}(?:[,_ ]\d{3}){1,5}|\d{1,18})(?:\.\d{1,20})?|\.\d{1,20})\s*([km]?)\s*[$€£¥]?"
)
_MULTIPLES: Final = {"": 1, "k": 1000, "m": 1_000_000}


class Goal(NamedTuple):
    """The most that a figure may be."""

    figure: Figure
    most: float

    def score(self, value: float) -> float:
        """0 or less if the value meets it. Waits fall roughly by factors, hence the logarithm."""
        floor = self.most / 20 + self.figure.is_wait
        return math.log((value + floor) / (self.most + floor))


class Question(NamedTuple):
    """The cheapest purchase that meets the goals, or without any the best within the budget."""

    prices: dict[str, Fraction]
    """Of one node, by its group."""
    goals: tuple[Goal, ...]
    budget: Fraction | None
    figure: Figure
    """The one that is drawn against the cost, and that a budget is spent on."""

    @property
    def figures(self) -> list[Figure]:
        return figures_of(self.figure, self.goals)


def figures_of(first: Figure, goals: Iterable[Goal]) -> list[Figure]:
    return list(dict.fromkeys((first, *(each.figure for each in goals))))


def parse_question(
    buy: Mapping[str, Money], goal: str | Iterable[str], budget: Money | None, rank_by: str | None
) -> Question:
    if not (isinstance(buy, Mapping) and 1 <= len(buy) <= MOST_KINDS):
        raise InputError(
            f"give from 1 to {MOST_KINDS} kinds of node with their prices, as in --buy gpu=90000"
        )
    prices = {str(group).strip(): parse_money(f"--buy {group}", price) for group, price in buy.items()}
    for group in (group for group, price in prices.items() if not price):
        raise InputError(f"--buy {group}: a price must be above 0")
    goals = tuple(map(parse_goal, [goal] if isinstance(goal, str) else goal))
    if not goals and budget is None:
        raise InputError("give a goal, as in --goal 'p95_wait<=4h', or a budget, as in --budget 500000")
    if len(goals) > MOST_GOALS:
        raise InputError(f"give {MOST_GOALS} goals at most")
    if goals and rank_by:
        raise InputError(
            "--rank-by says what to spend a budget on; with --goal, the cheapest purchase is best"
        )
    figure = goals[0].figure if goals else parse_figure(rank_by or "mean_wait")
    return Question(prices, goals, None if budget is None else parse_money("--budget", budget), figure)


def parse_goal(text: str) -> Goal:
    if len(parts := re.split(r"<=|≤", str(text))) != 2:
        raise InputError(f"--goal {text!r} is not FIGURE<=VALUE; write it in quotes, like 'p95_wait<=4h'")
    figure = parse_figure(parts[0])
    most = parse_number(f"--goal {figure.key}", parts[1].strip(), parse_duration if figure.is_wait else None)
    if not figure.is_wait and most < 1:
        raise InputError(f"--goal {figure.key}: a bounded slowdown is never below 1")
    return Goal(figure, most)


def parse_money(key: str, value: Money) -> Fraction:
    text = f"{value:.12f}" if isinstance(value, float) and value < 1e-4 else str(value).strip()
    if not (found := _MONEY.fullmatch(text)):
        raise InputError(f"{key}: {value!r} is not an amount such as 12000, 12k or 1.5M")
    if re.fullmatch(r"[1-9]\d{0,2}\.\d00", found[1]) and not found[2]:
        whole = found[1].replace(".", "")
        raise InputError(
            f"{key}: the point in {text} may be a decimal one; write {whole} or {float(found[1]):g}"
        )
    return Fraction(re.sub("[,_ ]", "", found[1])) * _MULTIPLES[found[2].lower()]
