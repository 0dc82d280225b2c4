"""The distinct things that a batch of jobs asks for. Each is a group of the engine while jobs need it."""

# Compiled by mypyc.

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine import Engine, JobGroup
from slotwise.simulator.layout import Amounts, Constraints, ShapeBuilder

LAYOUT: Final = ("limit", "nodes", "tasks", "tasks_per_node")
"""The numbers of an ask, before its totals."""


class Asks:
    def __init__(
        self, terms: list[Constraints], numbers: vec[i64], resources: list[str], layouts: ShapeBuilder
    ) -> None:
        """`numbers` has a row for each ask: its count of jobs, its terms, LAYOUT, then the totals."""
        self._terms: Final = terms
        self._numbers: Final = numbers
        self._resources: Final = resources
        self._layouts: Final = layouts
        self._width: Final[i64] = 2 + len(LAYOUT) + len(resources)
        self._groups: Final[list[JobGroup | None]] = [None] * (len(numbers) // self._width)

    def take(self, ask: i64, engine: Engine) -> JobGroup:
        row = ask * self._width
        group = self._groups[ask]
        if group is None:
            group = self._groups[ask] = self._make(row, engine)
        self._numbers[row] -= 1
        if not self._numbers[row]:
            self._groups[ask] = None
        return group

    def _make(self, row: i64, engine: Engine) -> JobGroup:
        cells = self._numbers
        terms, limit = self._terms[cells[row + 1]], cells[row + 2]
        totals: dict[str, int] = {}
        cell = row + 2 + len(LAYOUT)
        for name in self._resources:
            if cells[cell]:
                totals[name] = cells[cell]
            cell += 1
        numbers = Amounts(totals, cells[row + 3], cells[row + 4], cells[row + 5])
        group = engine.group(self._layouts.shapes(numbers, limit, terms), terms.owner)
        if group.requests:
            return group
        others = [
            engine.group(self._layouts.shapes(each, limit, terms), terms.owner)
            for each in self._layouts.fallbacks(numbers, terms)
        ]
        usable = [other for other in others if other.requests]
        if others and not usable and (shapes := self._layouts.uneven(numbers, limit, terms)):
            uneven = engine.group(shapes, terms.owner)
            if uneven.requests:
                return uneven
        return (usable or others or [group])[0]
