"""Host lists by the column, since a history may have nearly as many distinct ones as it has jobs."""

import re
from contextlib import suppress
from itertools import groupby
from typing import Final

import polars as pl

from slotwise.formats.hostlist import expand_hosts

FAMILY: Final = r"^([^0-9]*)"
"""What the names of nodes that were bought together tend to share."""

_ONE_BRACKET: Final = (
    r"^(?P<before>[^\[\]]*)\[(?P<span>\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\](?P<after>[^\[\]]*)$"
)
_PIECE: Final = ("before", "span", "after")


def split_lists(lists: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `piece`s of each `list`, by its index; and the `host`s of each piece.

    A piece is a name or one range of names. Lists share most of theirs, so few need to be expanded.
    """
    items = lists.str.extract_all(r"(?:[^,\s\[]|\[[^\[\]]*\]?)+").alias("item").to_frame()
    items = items.with_row_index("list").explode("item").drop_nulls()
    parts = items.with_columns(pl.col("item").str.extract_groups(_ONE_BRACKET).struct.unnest())
    spans = parts.with_columns(pl.col("span").str.split(",")).explode("span")
    pieces = spans.select(
        "list", piece=pl.coalesce(pl.format("{}[{}]{}", *_PIECE), "item").cast(pl.Categorical)
    )
    distinct = pieces.select(pl.col("piece").unique())
    hosts = pl.Series("host", [hosts_in(piece) for piece in distinct["piece"]], pl.List(pl.String))
    return pieces, distinct.with_columns(hosts).explode("host").drop_nulls()


def count_hosts(lists: pl.Series) -> pl.Series:
    """Null for a list that names none."""
    distinct = lists.drop_nulls().unique()
    pieces, hosts = split_lists(distinct)
    counts = pieces.join(hosts.group_by("piece").len(), "piece").group_by("list").agg(pl.sum("len"))
    return lists.replace_strict(
        distinct.gather(counts["list"]), counts["len"], default=None, return_dtype=pl.Int64
    )


def first_host(lists: pl.Expr) -> pl.Expr:
    return lists.str.replace_all(r"\[(\d+)[^\]]*\]", "${1}").str.extract("^([^,]*)")


def hosts_in(expression: str) -> list[str]:
    """None of a list that cannot be read: where a job ran is never worth losing the job for."""
    with suppress(ValueError):
        return expand_hosts(expression)
    return []


def fold_hosts(hosts: list[str]) -> str:
    """`n[1-3,7],login` for those names, in their order."""
    parts = [re.fullmatch(r"(.*?)([0-9]{1,9})(\D*)|.*", host) for host in hosts]
    items = []
    for (before, after), alike in groupby(filter(None, parts), lambda part: (part[1], part[3])):
        members = list(alike)
        if before is None or len(members) == 1:
            items += [part[0] for part in members]
        else:
            items.append(f"{before}[{_spans([part[2] for part in members])}]{after}")
    return ",".join(items)


def _spans(numbers: list[str]) -> str:
    spans: list[list[str]] = []
    for number in numbers:
        if spans and number == str(int(spans[-1][-1]) + 1).zfill(len(spans[-1][0])):
            spans[-1][1:] = [number]
        else:
            spans.append([number])
    return ",".join(map("-".join, spans))
