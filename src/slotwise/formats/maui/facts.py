"""Turns text fields into columns, parsing each distinct value once.

A parser gives the facts that one value states, by column name. A column exists only if some
value states it, so a field that a trace leaves empty costs next to nothing.
"""

from collections.abc import Callable
from typing import Final

import polars as pl

from slotwise.errors import InputError

Facts = dict[str, int | str | bool]
Parser = Callable[[str], Facts]

UNUSED: Final = "unused:"
"""Prefix of the facts that name something without effect."""
NOTICE: Final = "notice:"
"""Prefix of the facts that deserve a notice, whose words follow."""
FAULT: Final = "fault:"
"""Prefix of the facts that make a record unusable: the reason follows, and the value is an example."""

MOST_FACTS: Final = 256


def unused(name: str) -> Facts:
    return {UNUSED + name: True}


def notice(words: str) -> Facts:
    return {NOTICE + words: True}


def fact(rows: pl.DataFrame, name: str, dtype: type[pl.DataType] = pl.Int64) -> pl.Expr:
    """A column, which is null throughout if no value stated it."""
    return pl.col(name) if name in rows else pl.lit(None, dtype)


def prefixed(rows: pl.DataFrame, prefix: str) -> dict[str, pl.Expr]:
    """The columns with a prefix, by the rest of their names."""
    return {name.removeprefix(prefix): pl.col(name) for name in rows.columns if name.startswith(prefix)}


class Decoder:
    def __init__(self) -> None:
        self.unused: dict[str, None] = {}
        """The names of what had no effect, in the order met."""

    def decode(self, texts: pl.Series, parser: Parser) -> pl.DataFrame:
        """A row of facts for each text. The series' name says in faults what was unreadable."""
        if isinstance(texts.dtype, pl.Enum):
            labels = texts.dtype.categories
        else:
            labels = texts.drop_nulls().unique(maintain_order=True)
        codes = texts.cast(pl.Enum(labels)).to_physical()
        # A label that no row has any more belongs to a record that was left out.
        met = set(codes.unique()) if len(labels) > 1 else {codes.max()}
        found = [self._parse(text, parser, texts.name) if n in met else {} for n, text in enumerate(labels)]
        table = _tabulate(found)
        return table.select(pl.all().gather(codes)) if table.width else table

    def _parse(self, text: str, parser: Parser, label: str) -> Facts:
        try:
            facts = parser(text)
        except ValueError as error:
            return {f"{FAULT}unreadable {label}": str(error)}
        for name in [name for name in facts if name.startswith(UNUSED)]:
            self.unused[name.removeprefix(UNUSED)] = None
            del facts[name]
        return facts


def _tabulate(found: list[Facts]) -> pl.DataFrame:
    names = dict.fromkeys(name for facts in found for name in facts)
    check_width(len(names))
    table = pl.DataFrame({name: [facts.get(name) for facts in found] for name in names})
    return table.cast({pl.String: pl.Categorical})


def check_width(columns: int) -> None:
    if columns > MOST_FACTS:
        raise InputError(f"the jobs ask for more than {MOST_FACTS} kinds of resource")
