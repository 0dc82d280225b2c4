"""The distinct things that a batch of jobs asks for. Each is a line of the engine while jobs need it."""

# Compiled by mypyc.

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.engine import Engine
from slotwise.engine.jobs import Line
from slotwise.simulator.layout import Layouts, Numbers, Terms

LAYOUT: Final = ("limit", "nodes", "tasks", "tasks_per_node")
"""The numbers of an ask, before its totals."""


class Asks:
    def __init__(self, terms: list[Terms], numbers: vec[i64], resources: list[str], layouts: Layouts) -> None:
        """`numbers` has a row for each ask: its count of jobs, its terms, LAYOUT, then the totals."""
        self._terms: Final = terms
        self._numbers: Final = numbers
        self._resources: Final = resources
        self._layouts: Final = layouts
        self._width: Final[i64] = 2 + len(LAYOUT) + len(resources)
        self._lines: Final[list[Line | None]] = [None] * (len(numbers) // self._width)

    def take(self, ask: i64, engine: Engine) -> Line:
        row = ask * self._width
        line = self._lines[ask]
        if line is None:
            line = self._lines[ask] = self._make(row, engine)
        self._numbers[row] -= 1
        if not self._numbers[row]:
            self._lines[ask] = None
        return line

    def _make(self, row: i64, engine: Engine) -> Line:
        cells = self._numbers
        terms, limit = self._terms[cells[row + 1]], cells[row + 2]
        totals: dict[str, int] = {}
        cell = row + 2 + len(LAYOUT)
        for name in self._resources:
            if cells[cell]:
                totals[name] = cells[cell]
            cell += 1
        numbers = Numbers(totals, cells[row + 3], cells[row + 4], cells[row + 5])
        line = engine.line(self._layouts.shapes(numbers, limit, terms), terms.owner)
        if line.options:
            return line
        others = [
            engine.line(self._layouts.shapes(each, limit, terms), terms.owner)
            for each in self._layouts.fallbacks(numbers, terms)
        ]
        usable = [other for other in others if other.options]
        if others and not usable and (shapes := self._layouts.uneven(numbers, limit, terms)):
            uneven = engine.line(shapes, terms.owner)
            if uneven.options:
                return uneven
        return (usable or others or [line])[0]
