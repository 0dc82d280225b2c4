"""Settles the units of numbers from which another program has taken those that sacct printed."""

from typing import Final

import polars as pl

from slotwise.common.quantities import MINUTE
from slotwise.model.resources import LARGEST_AMOUNT

_MEGABYTE: Final = 1 << 20
_SPAN: Final = pl.col("end") - pl.col("start")


def in_usual_units(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The rows, and notices of what was assumed."""
    notices = []
    if "elapsed_is_rewritten" in rows and _mostly(rows, "elapsed", _SPAN > 2 * MINUTE, _is_not_the_span()):
        rows = rows.with_columns(elapsed=pl.when("elapsed_is_rewritten").then(_SPAN).otherwise("elapsed"))
        notices.append("Elapsed is not in seconds, so jobs run from their Start to their End.")
    if "limit_is_rewritten" in rows and _has_minutes(rows):
        rows = rows.with_columns(pl.col("limit") * pl.when("limit_is_rewritten").then(MINUTE).otherwise(1))
        notices.append("Timelimit cannot be in seconds, so it is read as minutes, or as hours:minutes.")
    if "bare_memory" in rows and (bare := rows["bare_memory"]).count():
        # As MB, every job would have a terabyte, and one 32.
        is_bytes = (bare >= _MEGABYTE).all() and (bare >= 32 * _MEGABYTE).any()
        size = (bare / (_MEGABYTE if is_bytes else 1)).ceil().clip(0, LARGEST_AMOUNT).cast(pl.Int64)
        rows = rows.with_columns(reqmem=pl.coalesce(size, "reqmem"))
        if rows.filter(bare.is_not_null())["tres_memory"].has_nulls():
            notices.append(
                f"Memory has no unit, and is read as {'bytes, as in slurm2sql' if is_bytes else 'MB'}."
            )
    return rows, notices


def _is_not_the_span() -> pl.Expr:
    return ~pl.col("elapsed").is_between(_SPAN / 10, _SPAN * 10)


def _has_minutes(rows: pl.DataFrame) -> bool:
    """Slurm's limits are whole minutes, and it ends a job that passes its own."""
    limit = pl.col("limit")
    overran = pl.coalesce("elapsed", _SPAN) > 2 * limit + MINUTE
    is_uneven = rows.select((limit.filter("limit_is_rewritten") % MINUTE != 0).any()).item()
    return is_uneven or _mostly(rows, "limit", limit > 0, overran)


def _mostly(rows: pl.DataFrame, fact: str, counts: pl.Expr, holds: pl.Expr) -> bool:
    return bool((rows.filter(f"{fact}_is_rewritten", counts).select(holds.mean()).item() or 0) > 0.5)
