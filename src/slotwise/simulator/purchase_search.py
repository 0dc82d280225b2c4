"""The search behind `plan`: which purchases to replay, given the scores of those replayed so far.

A purchase is a count for each kind of node, and a lower score is better. More nodes mostly lower it, so the
search shrinks a purchase along a line, and moves its money between kinds in ever smaller parts. A schedule
is chaotic, though, so a search that can afford it ends by trying every purchase that could still win.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import islice, permutations
from typing import Final

Purchase = tuple[int, ...]
Score = Callable[[list[Purchase]], list[float]]

GROWTH: Final = 3
"""From one guess at the size of a purchase to the next."""
BATCH: Final = 8
"""Purchases that are replayed together when all are tried."""
_MARGINS: Final = (Fraction(4, 3), Fraction(2))
_PARTS: Final = (Fraction(1, 4), Fraction(1, 2), Fraction(3, 4))


class PurchaseSearch:
    """A search, and the `scores` of all that it has tried."""

    def __init__(
        self, prices: Sequence[Fraction], ceiling: Purchase, score: Score, most_tried: int, most_for_all: int
    ) -> None:
        """No more than the `ceiling` could help.

        It stops once `most_tried` have scores, but tries all that could win if `most_for_all` cover them.
        """
        self._prices, self._ceiling, self._score = prices, ceiling, score
        self._most_tried, self._most_for_all = most_tried, most_for_all
        self._kinds = range(len(prices))
        self.nothing: Final = (0,) * len(prices)
        self.scores: dict[Purchase, float] = {}
        self._enough = 0.0
        """The score for which the cheapest purchase is sought."""
        self.is_exhaustive = False
        """Whether every purchase that could have won was tried."""

    def cost(self, purchase: Purchase) -> Fraction:
        return sum((count * price for count, price in zip(purchase, self._prices, strict=True)), Fraction())

    def cheapest(self, guess: Fraction, budget: Fraction | None = None) -> Purchase:
        """The cheapest with a score of 0 or less, which the ceiling must have. `guess` is a first cost."""
        if budget is not None and budget < self.cost(self._best()):
            self._try(self._spent(budget))
        while self._best() == self._ceiling and guess < self.cost(self._ceiling):
            self._try(self._even(money, at_least=1) for money in (guess, GROWTH * guess))
            guess *= GROWTH**2
        self._descend()
        self._try_larger(self._best())
        return self._best()

    def _descend(self) -> None:
        """From the best so far, to the cheapest that is enough."""
        part = Fraction(1)
        while self._can_try() and (best := self._best()) != self.nothing:
            self._shrink(tolerance=part / 8)
            best = self._best()
            self._try(self._moves(best, part, self.cost(best) * (1 - part / 16)))
            if self._best() == best:
                if self.cost(best) * part < min(self._prices):
                    break
                part /= 2
        self._shrink(tolerance=Fraction())
        self._try_all(self.cost(self._best()), lambda rival: self.cost(rival) >= self.cost(self._best()))

    def _try_larger(self, best: Purchase) -> None:
        """For a purchase with a margin, unless some were tried on the way."""
        near = (
            each
            for each in self.scores
            if self.cost(best) < self.cost(each) <= _MARGINS[-1] * self.cost(best)
        )
        if sum(self.scores[each] < self.scores[best] for each in near) < len(_MARGINS):
            self._try(
                tuple(map(min, (math.ceil(n * times) for n in best), self._ceiling)) for times in _MARGINS
            )

    def best_within(self, budget: Fraction) -> Purchase:
        """The one with the lowest score. Of equal ones, it is the cheapest."""

        def best() -> Purchase:
            affordable = (each for each in self.scores if self.cost(each) <= budget)
            return min(affordable, key=lambda each: (self.scores[each], self.cost(each), each))

        if not self._try_all(budget, lambda _: False):
            self._try(self._spent(budget))
            part = Fraction(1, 4)
            while self._can_try(spare=len(_PARTS)) and 2 * budget * part >= min(self._prices):
                before = best()
                self._try(self._moves(before, part, budget))
                part /= 1 + (best() == before)
            self._try(_scaled(best(), part) for part in _PARTS)  # which also draws the waits against the cost
            self._enough = self.scores[best()]
            if sum(score == self._enough for score in self.scores.values()) > 1:  # waits have ceased to fall
                self._descend()
                self.is_exhaustive = False
        return best()

    def _spent(self, budget: Fraction) -> list[Purchase]:
        """Evenly, and on each kind alone."""
        even = self._filled(self._even(budget), budget, self._kinds)
        return [even, *(self._filled(self.nothing, budget, [kind]) for kind in self._kinds)]

    def _best(self) -> Purchase:
        enough = (each for each, score in self.scores.items() if score <= self._enough)
        return min(enough, key=lambda each: (self.cost(each), self.scores[each], each))

    def _can_try(self, spare: int = 0) -> bool:
        return len(self.scores) + spare < self._most_tried

    def _try(self, purchases: Iterable[Purchase]) -> None:
        if new := [each for each in dict.fromkeys(purchases) if each not in self.scores]:
            self.scores.update(zip(new, self._score(new), strict=True))

    def _shrink(self, tolerance: Fraction) -> None:
        """Along the line from the best to nothing, by false position with a probe on either side."""
        whole = self._best()
        failed = (
            each for each, score in self.scores.items() if score > self._enough and _is_within(each, whole)
        )
        if (below := max(failed, key=self.cost, default=None)) is None:
            return
        low, high = float(self.cost(below) / self.cost(whole)), 1.0
        over, under = self.scores[below], self.scores[whole]
        while self._can_try() and high - low > max(tolerance * high, 0.5 / max(whole)):
            middle = min(max((over - self._enough) / (over - under), 0.25), 0.75)
            parts = [low + (high - low) * (middle + step) for step in (-0.125, 0.125)]
            self._try(_scaled(whole, part) for part in parts)
            for part in reversed(parts):
                if (score := self.scores[_scaled(whole, part)]) > self._enough:
                    low, over = part, score
                    break
                high, under = part, score

    def _moves(self, purchase: Purchase, part: Fraction, money: Fraction) -> Iterator[Purchase]:
        """Each gives up a `part` of the cost in one kind, and spends the rest of `money` on another."""
        for giver, taker in permutations(self._kinds, 2):
            fewer = math.ceil(self.cost(purchase) * part / self._prices[giver])
            if purchase[giver]:
                yield self._filled(
                    _with(purchase, giver, max(purchase[giver] - fewer, 0)), money, [taker, giver]
                )

    def _even(self, money: Fraction, at_least: int = 0) -> Purchase:
        """With as much spent on each kind."""
        counts = (max(money / len(self._prices) // price, at_least) for price in self._prices)
        return tuple(map(min, counts, self._ceiling))

    def _filled(self, purchase: Purchase, money: Fraction, kinds: Iterable[int]) -> Purchase:
        """With all that is left of the money spent on these kinds, in their order."""
        for kind in kinds:
            more = max(money - self.cost(purchase), Fraction()) // self._prices[kind]
            purchase = _with(purchase, kind, min(purchase[kind] + more, self._ceiling[kind]))
        return purchase

    def _try_all(self, money: Fraction, cannot_win: Callable[[Purchase], bool]) -> bool:
        """All that the money buys, the cheapest first, if they are few enough. Says whether they were."""
        untried = (each for each in self._affordable(money) if not (each in self.scores or cannot_win(each)))
        rivals = sorted(islice(untried, self._most_for_all + 1), key=self.cost)
        self.is_exhaustive = len(rivals) <= self._most_for_all
        while self.is_exhaustive and rivals and not cannot_win(rivals[0]):
            self._try(rivals[:BATCH])
            del rivals[:BATCH]
        return self.is_exhaustive

    def _affordable(self, money: Fraction, first: Purchase = ()) -> Iterator[Purchase]:
        if (kind := len(first)) == len(self._prices):
            yield first
            return
        for count in range(min(money // self._prices[kind], self._ceiling[kind]) + 1):
            yield from self._affordable(money - count * self._prices[kind], (*first, count))


def _scaled(purchase: Purchase, part: float | Fraction) -> Purchase:
    return tuple(round(count * part) for count in purchase)


def _with(purchase: Purchase, kind: int, count: int) -> Purchase:
    return (*purchase[:kind], count, *purchase[kind + 1 :])


def _is_within(purchase: Purchase, other: Purchase) -> bool:
    return all(map(int.__le__, purchase, other))
