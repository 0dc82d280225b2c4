"""sacct's output as a data-frame library has typed it, turned back into the cells that sacct printed."""

import polars as pl

from slotwise.common.quantities import MINUTE
from slotwise.errors import InputError
from slotwise.slurm.sacct.fields import wanted
from slotwise.slurm.sacct.layout import Layout


def frame_cells(frame: pl.DataFrame, layout: Layout, source: str) -> pl.DataFrame:
    cells = []
    for name in wanted(layout.fields):
        column = frame[:, layout.fields.index(name)]
        try:
            cells.append(_as_text(column, name).fill_null("").alias(name))
        except pl.exceptions.PolarsError:
            raise InputError(f"column {column.name} cannot be read from {column.dtype}", source) from None
    return pl.DataFrame(cells).with_row_index("line", 1)


def _as_text(column: pl.Series, field: str) -> pl.Series:
    if isinstance(column.dtype, pl.Datetime) and column.dtype.time_zone:
        column = column.dt.epoch("s")
    elif column.dtype in (pl.Datetime, pl.Date):
        return column.cast(pl.Datetime).dt.to_string("%Y-%m-%dT%H:%M:%S")
    elif column.dtype in (pl.Duration, pl.Time):  # DuckDB takes 01:30:00 for a time of day
        column = column.cast(pl.Duration).dt.total_seconds() // (MINUTE if field == "timelimitraw" else 1)
    elif column.dtype == pl.List:
        return column.cast(pl.List(pl.String)).list.join(",")
    elif column.dtype.is_float() or column.dtype.is_decimal():  # whole numbers, of which one was missing
        column = column.cast(pl.Float64).fill_nan(None)
        if not field.startswith("jobid"):  # where 3.0 may be a step
            return column.cast(pl.String).str.strip_suffix(".0")
    return column.cast(pl.String).str.strip_chars()
