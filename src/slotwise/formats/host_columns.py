"""Host lists by the column, since a history may have nearly as many distinct ones as it has jobs."""

import re
from contextlib import suppress
from itertools import groupby
from typing import Final

import polars as pl

from slotwise.common.hostlist import ITEM, LONGEST_NAME, MOST_HOSTS, count_listed, expand_hosts
from slotwise.errors import InputError

FAMILY: Final = r"^([^0-9]*)"
"""What the names of nodes that were bought together tend to share."""

FREE_MENTIONS: Final = 2 * MOST_HOSTS
MENTIONS_A_LIST: Final = 1000
"""Lists may name so many hosts on average, beyond FREE_MENTIONS in all."""

_ONE_BRACKET: Final = (
    r"^(?P<before>[^\[\]]*)\[(?P<span>\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*)\](?P<after>[^\[\]]*)$"
)
_ONE_RANGE: Final = (
    r"^(?P<before>[^\[\]]*)\[(?P<first>[0-9]{1,9})(?:-(?P<last>[0-9]{1,9}))?\](?P<after>[^\[\]]*)$"
)
_PIECE: Final = ("before", "span", "after")


def split_lists(lists: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The `piece`s of each `list`, by its index; and the `host`s of each piece.

    A piece is a name or one range of names. Lists share most of theirs, so few need to be expanded.
    """
    pieces = _pieces(lists)
    distinct = _measured(pieces)
    _require_few(pieces.join(distinct.select("piece", "len"), "piece"), len(lists))
    numbers = pl.int_ranges(pl.col("first").cast(pl.Int64), pl.col("last") + 1)
    name = pl.col("number").cast(pl.String).str.zfill(pl.col("first").str.len_bytes())
    ranges = distinct.filter("is_range").with_columns(number=numbers).explode("number")
    others = distinct.filter(~pl.col("is_range")).select("piece")
    hosts = pl.Series("host", [hosts_in(piece) for piece in others["piece"]], pl.List(pl.String))
    named = pl.concat(
        [
            ranges.select("piece", host=pl.concat_str("before", name, "after")),
            others.with_columns(hosts).explode("host").drop_nulls(),
        ]
    )
    if len(named) > MOST_HOSTS and named["host"].n_unique() > MOST_HOSTS:
        raise InputError(f"the jobs' host lists name more than {MOST_HOSTS:,} nodes")
    return pieces, named


def require_few_hosts(lists: pl.Series, source: str | None = None) -> None:
    """Refuses lists that would be too many names, if each were expanded."""
    pieces = _pieces(lists)
    _require_few(pieces.join(_measured(pieces), "piece"), len(lists), source)


def _require_few(pieces: pl.DataFrame, lists: int, source: str | None = None) -> None:
    if (mentions := int(pieces["len"].sum())) > FREE_MENTIONS + MENTIONS_A_LIST * lists:
        raise InputError(
            f"the jobs' host lists expand to {mentions:,} names. A cluster may have {MOST_HOSTS:,} nodes,"
            f" and lists may name {MENTIONS_A_LIST:,} each on average, beyond {FREE_MENTIONS:,} in all",
            source,
        )


def _measured(pieces: pl.DataFrame) -> pl.DataFrame:
    """Each distinct `piece` with the `len` of its names. Most are one range, which needs no parser."""
    text = pl.col("piece").cast(pl.String)
    distinct = pieces.select(pl.col("piece").unique())
    distinct = distinct.with_columns(text.str.extract_groups(_ONE_RANGE).struct.unnest())
    distinct = distinct.with_columns(last=pl.coalesce("last", "first").cast(pl.Int64))
    size = pl.col("last") - pl.col("first").cast(pl.Int64) + 1
    is_range = size.is_between(1, MOST_HOSTS) & (text.str.len_bytes() < LONGEST_NAME)
    distinct = distinct.with_columns(len=size, is_range=is_range.fill_null(False))
    others = (~distinct["is_range"]).arg_true()
    sizes = pl.Series(map(_size, distinct["piece"].gather(others)), dtype=pl.Int64)
    return distinct.with_columns(distinct["len"].scatter(others, sizes))


def _size(piece: str) -> int:
    with suppress(ValueError):
        return count_listed(piece)
    return 0


def _pieces(lists: pl.Series) -> pl.DataFrame:
    items = lists.cast(pl.String).str.extract_all(ITEM).alias("item").to_frame()
    items = items.with_row_index("list").explode("item").drop_nulls()
    parts = items.with_columns(pl.col("item").str.extract_groups(_ONE_BRACKET).struct.unnest())
    spans = parts.with_columns(pl.col("span").str.split(",")).explode("span")
    piece = pl.coalesce(pl.format("{}[{}]{}", *_PIECE), "item")
    return spans.select("list", piece=piece.cast(pl.Categorical))


def count_hosts(lists: pl.Series) -> pl.Series:
    """Null for a list that names none."""
    distinct = lists.drop_nulls().unique()
    pieces = _pieces(distinct)
    counts = (
        pieces.join(_measured(pieces).filter(pl.col("len") > 0), "piece").group_by("list").agg(pl.sum("len"))
    )
    return lists.replace_strict(
        distinct.gather(counts["list"]), counts["len"], default=None, return_dtype=pl.Int64
    )


def from_python_list(lists: pl.Expr) -> pl.Expr:
    """`a,b` for `['a', 'b']`, as pandas saves a list in CSV."""
    return lists.str.replace_all(r"^\[\]$|^\['|'\]$|'(,) '", "${1}").replace("", None)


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
