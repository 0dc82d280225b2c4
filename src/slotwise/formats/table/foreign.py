"""Brings the typed rows of a foreign table to the form of Slotwise's own, and checks their units."""

from collections.abc import Iterator
from typing import Final

import polars as pl

from slotwise.common.quantities import DAY, MINUTE
from slotwise.formats.history import SkipRule
from slotwise.formats.host_columns import from_python_list
from slotwise.formats.table.header import TIMES
from slotwise.formats.table.naming import Column, Naming

_YEAR_1980: Final = 3652 * DAY
_YEAR_5000: Final = 10**11
_SUBMIT, _START, _END, _RUN, _LIMIT = map(pl.col, ("submit", "start", "end", "run", "limit"))


def misfits(jobs: pl.DataFrame, naming: Naming) -> Iterator[tuple[Column, str]]:
    """Each published column whose numbers cannot be seconds, or what its heading suggests, with advice."""
    span = _END - _START
    run = _RUN if "run" in jobs else span
    signs = {
        **{name: ((), pl.col(name) > _YEAR_5000, 0.5, "it lies past the year 5000", "ms") for name in TIMES},
        "run": (
            ("start", "end"),
            pl.when(span > MINUTE).then(~_RUN.is_between(span / 10, span * 10)),
            0.5,
            "it is far from the time between start and end",
            "min",
        ),
        "limit": (
            (),
            pl.when(_LIMIT > 0).then(run > 2 * _LIMIT + MINUTE),
            0.25,
            "many jobs ran for more than twice as long",
            "min",
        ),
    }

    def is_usual(condition: pl.Expr, share: float, *names: str) -> bool:
        return {*names} <= {*jobs.columns} and (jobs.select(condition.mean()).item() or 0) > share

    is_run = (_LIMIT - run).abs() <= run / 100 + 1
    is_duration = (_SUBMIT < _YEAR_1980 / 10) & (_START > 2 * _YEAR_1980)
    for column in naming.columns:
        if column.name == "limit" and column.is_optional and is_usual(is_run, 0.9, "limit"):
            yield column, f"seems to be the time that jobs ran; if not, give {naming.flag(column)}"
        elif column.name == "submit" and naming.is_foreign and is_usual(is_duration, 0.5, "start"):
            yield (
                column,
                "lies decades before the start; name the time of submission with --column submit=HEADING",
            )
        elif column.unit is None and column.name in signs and (naming.is_foreign or column.is_optional):
            others, is_odd, share, why, likely = signs[column.name]
            if is_usual(is_odd, share, column.name, *others):
                flags = f"{naming.flag(column, likely)} or {naming.flag(column, 's')}"
                yield column, f"does not seem to be in seconds, since {why}; give its unit, as with {flags}"


def step_rules(jobs: pl.DataFrame) -> list[SkipRule]:
    """sacct's rows may come under other headings. `1.0` is a step where some row is `1.batch`."""
    if (
        jobs["job_id"].dtype == pl.String
        and jobs["job_id"].str.contains(r"^\d[\d_+]*\.(batch|extern)$").any()
    ):
        return [("a step of a Slurm job", pl.col("job_id").str.contains(r"^\d[\d_+]*\.\w+$"), "")]
    return []


def as_own_table(jobs: pl.DataFrame, naming: Naming) -> pl.DataFrame:
    # A time that never came is often written as 0, or as a day in 1970.
    for name in (name for name in TIMES[1:] if name in jobs):
        is_none = (pl.col(name) < 2 * DAY) & (_SUBMIT > _YEAR_1980)
        jobs = jobs.with_columns(pl.when(~is_none).then(name).alias(name))
    jobs = _with_cpus(jobs.drop("end", strict=False) if "run" in jobs else jobs)
    if "queued" in jobs:  # as for sacct's Eligible
        eligible = pl.min_horizontal("queued", "^start$")
        jobs = jobs.with_columns(queued=pl.when(pl.col("queued") > _SUBMIT).then(eligible))
        jobs = jobs if "earliest_start" in jobs else jobs.with_columns(earliest_start="queued")
    for column in (column for column in naming.columns if column.is_per_cpu):
        total = (pl.col(column.name) * (column.unit or 1.0) * pl.col("cpus")).ceil()
        jobs = jobs.with_columns(pl.when(total > 0).then(total.cast(pl.Int64, strict=False)))
    return jobs.with_columns(
        pl.col("^status$").cast(pl.String).str.to_lowercase().str.extract(r"(\w+)").cast(pl.Categorical),
        from_python_list(pl.col("^used_hosts$").cast(pl.String)),
    )


def _with_cpus(jobs: pl.DataFrame) -> pl.DataFrame:
    """A job holds what it was given, or else what it asked for."""
    counts = [name for name in ("cpus", "allocated_cpus", "asked_cpus") if name in jobs]
    cpus = pl.coalesce(*(pl.when(pl.col(name) > 0).then(name) for name in counts), counts[0])
    jobs = jobs.with_columns(cpus=cpus).drop({counts[0]} - {"cpus"})
    if "asked_cpus" in jobs:
        is_fewer = pl.col("asked_cpus").is_between(1, pl.col("cpus"), "left")
        jobs = jobs.with_columns(pl.when(is_fewer).then("asked_cpus"))
    return jobs
