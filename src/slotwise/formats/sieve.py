"""Drops the records that cannot be used, and keeps count of them by reason."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.formats.history import Skipped

Rule = tuple[str, pl.Expr, pl.Expr | str]
"""A reason, the condition on which a row is dropped for it, and the example to show."""

LONGEST_EXAMPLE: Final = 120


class Sieve:
    """One sieve serves all the chunks of a file, and any number of passes over each."""

    def __init__(self) -> None:
        self._tallies: dict[str, Skipped] = {}

    @property
    def skipped(self) -> dict[str, Skipped]:
        return dict(sorted(self._tallies.items(), key=lambda item: item[1].first_line))

    def sift(self, rows: pl.DataFrame, rules: Sequence[Rule]) -> pl.DataFrame:
        """Return the rows that meet no rule's condition. `rows` has a column `line`.

        A row counts under the first rule that it meets. A null condition is not met.
        """
        if not rules:
            return rows
        bad = rows.select(pl.any_horizontal(rule[1] for rule in rules).fill_null(False)).to_series()
        if not bad.any():
            return rows
        self._count(rows.filter(bad), rules)
        return rows.filter(~bad)

    def add(self, reason: str, found: Skipped) -> None:
        if known := self._tallies.get(reason):
            first = min(known, found, key=lambda tally: tally.first_line)
            found = replace(first, count=known.count + found.count)
        self._tallies[reason] = found

    def _count(self, dropped: pl.DataFrame, rules: Sequence[Rule]) -> None:
        first_met = pl.coalesce(pl.when(rule[1]).then(index) for index, rule in enumerate(rules))
        verdicts = dropped.select(first_met).to_series()
        for index in verdicts.unique().sort():
            reason, _, example = rules[index]
            rows = dropped.filter(verdicts == index)
            first = rows.slice(rows["line"].arg_min() or 0, 1)
            text = example if isinstance(example, str) else first.select(example.cast(pl.String)).item()
            self.add(reason, Skipped(rows.height, first["line"].item(), (text or "")[:LONGEST_EXAMPLE]))
