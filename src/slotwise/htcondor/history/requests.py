"""What a job asked for, which its ad may give as an expression."""

from typing import Final

import polars as pl

from slotwise.htcondor.history.attributes import LIMITS, OPERANDS, REQUESTS

LONGEST: Final = 4096
"""An expression of this many characters, its operands filled in, is not evaluated."""

_DYNAMIC_SLOT: Final = pl.col("LastRemoteHost").str.contains(r"^[^@]*\d_\d+@")


def number(name: str) -> pl.Expr:
    return pl.col(name).cast(pl.Float64, strict=False).fill_nan(None)


def amounts(ads: pl.DataFrame) -> list[pl.Series]:
    """In the ads' own units, with `limit` in seconds.

    An expression was evaluated when the job was matched, and may give more now that it has run.
    A dynamic slot was cut to that first value. A static one only bounds it, and is the last resort.
    """
    columns = []
    for column, name in REQUESTS.items():
        request, given = f"Request{name}", number(f"{name}Provisioned")
        is_stated = pl.col(request).is_not_null()
        known = ads.select(pl.coalesce(number(request), pl.when(is_stated & _DYNAMIC_SLOT).then(given)))
        value = _evaluated(ads, request, known.to_series())
        columns.append(
            ads.select(pl.coalesce(value, pl.when(is_stated).then(given))).to_series().alias(column)
        )
    limits = (
        _evaluated(ads, name, ads.select(number(name)).to_series()) * unit for name, unit in LIMITS.items()
    )
    return [
        *columns,
        pl.select(limit=pl.coalesce(pl.when(each > 0).then(each) for each in limits)).to_series(),
    ]


def _evaluated(ads: pl.DataFrame, name: str, known: pl.Series) -> pl.Series:
    is_open = known.is_null() & ads[name].is_not_null()
    if not is_open.any():
        return known
    text = pl.col(name)
    rows = ads.filter(is_open)
    for operand in OPERANDS:
        if operand != name:
            marked = text.str.replace_all(rf"(?i)(^|[^\w.])(?:MY\.)?{operand}\b", "${1}\0")
            value = pl.format("({})", pl.col(operand).fill_null("undefined"))
            growth = marked.str.count_matches("\0").cast(pl.Int64) * value.str.len_bytes()
            parts = pl.when(growth < LONGEST).then(marked).otherwise(pl.lit("error")).str.split("\0")
            rows = rows.with_columns(parts.list.join(value).str.head(LONGEST).alias(name))
    values = {expression: _value(expression) for expression in rows[name].unique()}
    return known.scatter(is_open.arg_true(), rows[name].replace_strict(values, return_dtype=pl.Float64))


def _value(expression: str) -> float | None:
    from slotwise.htcondor.config.classad import as_number
    from slotwise.htcondor.config.classad_functions import Unsupported

    if len(expression) >= LONGEST or "regexp" in expression.lower():  # its text is not among the operands
        return None
    try:
        value = as_number(expression)
    except Unsupported:
        return None
    return None if value is None else float(value)
