"""Turns the times on a wall clock, which sacct prints without a zone, into Unix times."""

from datetime import tzinfo
from typing import Final
from zoneinfo import ZoneInfo

import polars as pl

from slotwise.common.quantities import DAY, HOUR, MINUTE
from slotwise.common.zones import CHANGING_ZONES, READ_AS_UTC, changes_clock, clocks_may_change, local_zone
from slotwise.slurm.sacct.fields import TIMES

_QUARTER: Final = 15 * MINUTE
_BOTH: Final = ("earliest", "latest")
_MISCOUNT: Final = pl.col("end") - pl.col("start") - pl.col("elapsed")


def likely_zone(rows: pl.DataFrame) -> tuple[tzinfo | None, str]:
    """For times that name none, with a notice. A zone matters only if its clocks changed in their period."""
    other = "so they are read in it. Give --set timezone=NAME for another."
    if zone := _zone_shown_by(rows):
        return zone, f"The times name no zone. Their clock changes as that of {zone} does, {other}"
    times = pl.concat(rows[name].filter(rows[f"{name}_is_local"]) for name in TIMES)
    first, last = times.to_frame().select(first=pl.all().min(), last=pl.all().max()).row(0)
    zone = local_zone()
    if zone and changes_clock(zone, first, last) and not _rules_out(rows, times, zone):
        return (
            zone,
            f"The times name no zone. This machine's, {zone}, changed its clocks in their period, {other}",
        )
    return None, READ_AS_UTC if clocks_may_change(first, last) else ""


def _rules_out(rows: pl.DataFrame, times: pl.Series, zone: tzinfo) -> bool:
    """Something happened in the hour that the zone leaves out, or a job ran through its change unchanged."""
    quarters = pl.from_epoch((times.drop_nulls() // _QUARTER * _QUARTER).unique(), "s").dt
    if quarters.replace_time_zone(str(zone), ambiguous="earliest", non_existent="null").has_nulls():
        return True
    exact = rows.filter(_MISCOUNT == 0)
    return bool(in_unix_time(exact, zone).select((_MISCOUNT != 0).any()).item())


def _zone_shown_by(rows: pl.DataFrame) -> tzinfo | None:
    """A job that runs through a change of clocks ends an hour off its elapsed time, which tells the zone.

    Without elapsed times, only the short jobs that seem to end before they start tell it.
    """
    local = rows.filter("start_is_local")
    if local["elapsed"].count():
        is_off = _MISCOUNT != 0
        telling = local.filter((pl.col("elapsed") >= MINUTE) & (_MISCOUNT.abs().is_in([0, HOUR])))
    else:
        is_off = (pl.col("start") - pl.col("end")).is_between(1, HOUR)
        telling = local.filter(is_off)
    if not (off := telling.select(is_off.sum()).item()):
        return None
    zones = [zone for zone in (local_zone(), *map(ZoneInfo, CHANGING_ZONES)) if zone]
    left = [in_unix_time(telling, zone).select(is_off.sum()).item() for zone in zones]
    return zones[left.index(min(left))] if min(left) < off else None


def in_unix_time(rows: pl.DataFrame, zone: tzinfo) -> pl.DataFrame:
    """An hour comes twice each autumn. Its first reading counts, unless the job's other times rule it out."""
    second = {}
    for name in TIMES:
        early, late = _readings(rows[name], zone)
        is_local = rows[f"{name}_is_local"]
        second[name] = late.zip_with(is_local, rows[name])
        rows = rows.with_columns(early.zip_with(is_local, rows[name]).alias(name))
    if all(second[name].equals(rows[name]) for name in TIMES):
        return rows
    is_second = {
        "submit": _follows_a_later_one(rows, second["submit"]),
        "eligible": pl.col("eligible") < pl.col("submit"),
        "start": (pl.col("start") < pl.max_horizontal("submit", "eligible")) | (_MISCOUNT == HOUR),
        "end": (pl.col("end") < pl.col("start")) | (_MISCOUNT == -HOUR),
    }
    for name, condition in is_second.items():
        rows = rows.with_columns(pl.when(condition).then(second[name]).otherwise(name).alias(name))
    return rows


def _follows_a_later_one(rows: pl.DataFrame, second: pl.Series) -> pl.Expr:
    """Ids rise with time, so the clock was put back where the submit times of rising ids fall."""
    submit = pl.col("submit")
    twice = rows.select("job_id", "submit").with_row_index().filter(submit != second)
    twice = twice.sort("submit").with_columns(night=(submit.diff() > DAY).fill_null(False).cum_sum())
    doubtful = pl.when(submit == submit.min().over("job_id", "night")).then(submit)
    has_fallen = (pl.col("doubtful") < pl.col("doubtful").cum_max() - MINUTE).fill_null(False).cum_max()
    later = twice.with_columns(doubtful=doubtful).sort("job_id").filter(has_fallen.over("night"))
    return pl.lit(pl.repeat(False, len(rows), eager=True).scatter(later["index"], True))


def _readings(times: pl.Series, zone: tzinfo) -> tuple[pl.Series, pl.Series]:
    """The earlier and the later. Zones change on the quarter hour, so each of those is looked up once."""
    if (fixed := zone.utcoffset(None)) is not None:
        return (times - int(fixed.total_seconds()),) * 2
    quarter = times // _QUARTER * _QUARTER
    distinct = quarter.drop_nulls().unique().sort()
    moments = pl.from_epoch(distinct, "s").dt
    early, late = (
        moments.replace_time_zone(str(zone), ambiguous=which, non_existent="null").dt.epoch("s") - distinct
        for which in _BOTH
    )
    first, second = (
        times + quarter.replace_strict(distinct, offsets.forward_fill().backward_fill(), default=None)
        for offsets in (early, late)
    )
    return first, second
