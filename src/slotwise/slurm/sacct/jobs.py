"""Makes a history of sacct's typed rows: which of them ran, for how long, and what they held."""

from collections.abc import Iterator
from datetime import tzinfo
from typing import Final

import polars as pl

from slotwise.common.quantities import DAY, MINUTE
from slotwise.errors import InputError
from slotwise.formats.history import History, join_chunks
from slotwise.formats.host_columns import count_hosts
from slotwise.formats.sieve import Rule, Sieve
from slotwise.model.resources import LARGEST_AMOUNT
from slotwise.slurm.sacct.clock import in_unix_time, likely_zone
from slotwise.slurm.sacct.fields import TIMES
from slotwise.slurm.sacct.states import ENDED, KNOWN, RUNNING
from slotwise.slurm.sacct.units import in_usual_units
from slotwise.slurm.sacct.values import NO_VALUE

REPEATED: Final = "repeated in an overlapping export"
STALE: Final = "lost by Slurm before the export's period"
"""A job that never got an end is in every later export, and would stretch it back to its own time."""

_AMOUNTS: Final = [
    f"{kind}_{name}" for kind in ("tres", "asked") for name in ("cpus", "nodes", "memory", "gpus")
]
_OPTIONAL: Final[dict[str, type[pl.DataType]]] = {
    **dict.fromkeys((*TIMES, "elapsed", "limit", "cpus", "reqcpus", "nodes", "reqmem", *_AMOUNTS), pl.Int64),
    **dict.fromkeys(("allocgres", "reqgres"), pl.Int64),
    **dict.fromkeys(("per_cpu", "per_node", *(f"{name}_is_local" for name in TIMES)), pl.Boolean),
    **dict.fromkeys(("status", "cluster", "reservation"), pl.Categorical),
    "nodelist": pl.String,
}
_CARRIED: Final = ("user", "group", "account", "qos", "partition", "backfilled", "cpu_seconds", "limit")
_SUBMIT, _START, _END, _RUN, _LIMIT = map(pl.col, ("submit", "start", "end", "run", "limit"))
_STATUS, _CPUS = pl.col("status"), pl.col("cpus")
_IS_SILENT: Final = ~_STATUS.is_in(["pending", *RUNNING, *ENDED]).fill_null(False)
"""The state does not say whether the job waits, runs or has ended."""
_JOB: Final = pl.format("job {}", "job_id")


def make_history(rows: pl.DataFrame, sieve: Sieve, source: str, zone: tzinfo | None) -> History:
    told = rows.columns
    rows = rows.with_columns(pl.lit(None, dtype).alias(n) for n, dtype in _OPTIONAL.items() if n not in told)
    _require_one_cluster(rows, source)
    rows = rows.with_columns(
        pl.when(pl.col(*TIMES).is_between(1, NO_VALUE - 1)).then(pl.col(*TIMES)).name.keep(),
        pl.col("^.*_is_local$").fill_null(False),
    )
    rows, zone, notices = _on_one_clock(rows, zone)
    rows, units = in_usual_units(rows)
    rows = _with_allocation(_with_times(rows, "start" in told))
    rows = _merged(sieve.sift(rows, _rules("start" in told)), sieve)
    notices += (*units, *_notices(rows), *_lacks(told, rows))
    return History(
        join_chunks([_columns(rows, [name for name in _CARRIED if name in told])]),
        source,
        "sacct",
        sieve.skipped,
        ("Reservation",) if rows["reservation"].count() else (),
        tuple(notices),
        timezone=zone,
        may_be_cut=True,
    )


def _require_one_cluster(rows: pl.DataFrame, source: str) -> None:
    if len(names := rows["cluster"].drop_nulls().unique(maintain_order=True)) > 1:
        problem = f"these are the jobs of several clusters ({', '.join(names.head(5))})"
        raise InputError(f"{problem}; export one at a time, as with sacct -M {names[0]}", source)


def _on_one_clock(rows: pl.DataFrame, zone: tzinfo | None) -> tuple[pl.DataFrame, tzinfo | None, list[str]]:
    notices = []
    if not any((rows[name].is_not_null() & rows[f"{name}_is_local"]).any() for name in TIMES):
        return rows, zone, []
    if len(rows) > 1 and rows.select((pl.col(*TIMES) % MINUTE).max()).max_horizontal().item() == 0:
        notices.append("No time has seconds, as when a spreadsheet drops them. Waits are whole minutes.")
    if zone is None:
        zone, notice = likely_zone(rows)
        notices += filter(None, [notice])
    return in_unix_time(rows, zone) if zone else rows, zone, notices


def _with_times(rows: pl.DataFrame, has_starts: bool) -> pl.DataFrame:
    """Elapsed leaves out the time for which a job was suspended, and another had its cpus."""
    has_run = (_END > _START) & pl.col("elapsed").ne_missing(0)  # and is back in the queue
    is_requeued = (_STATUS == "pending") & has_run
    rows = rows.with_columns(
        status=pl.when(is_requeued).then(pl.lit("requeued", pl.Categorical)).otherwise(_STATUS)
    )
    exported = pl.max_horizontal(
        _SUBMIT.max(), _END.max(), _START.filter(_STATUS.ne_missing("pending")).max()
    )
    rows = rows.with_columns(
        submit=pl.coalesce("submit", "eligible"),
        start=_START if has_starts else _END - pl.col("elapsed"),
        limit=pl.when(_LIMIT.is_between(1, NO_VALUE * MINUTE - 1)).then(_LIMIT),
        run=pl.coalesce("elapsed", _END - _START, exported - _START),
        is_running=pl.when(_IS_SILENT)
        .then(_START.is_not_null() & _END.is_null())
        .otherwise(_STATUS.is_in(RUNNING)),
    )
    # Slurm's database sometimes misses a job's end, and then counts on for ever.
    is_runaway = (_END.is_null() & pl.col("is_running") & (_RUN > _LIMIT + DAY)).fill_null(False)
    return rows.with_columns(
        is_runaway=is_runaway,
        is_stale=is_runaway & (_END.min() > _START + _LIMIT),
        run=pl.when(is_runaway).then(_LIMIT).otherwise(_RUN),
    )


def _with_allocation(rows: pl.DataFrame) -> pl.DataFrame:
    rows = rows.with_columns(
        cpus=pl.coalesce("tres_cpus", "cpus", "reqcpus", "asked_cpus"),
        asked_cpus=pl.coalesce("reqcpus", "asked_cpus"),
        nodes=pl.coalesce("tres_nodes", "nodes", "asked_nodes"),
    )
    if rows["nodes"].null_count() == len(rows) and rows["nodelist"].count():
        rows = rows.with_columns(nodes=count_hosts(rows["nodelist"]))
    nodes = pl.col("nodes").fill_null(1)
    times = pl.when("per_cpu").then(_CPUS).when("per_node").then(nodes).otherwise(1)
    requested = (pl.col("reqmem").cast(pl.Float64) * times).clip(0, LARGEST_AMOUNT).cast(pl.Int64)
    memory = pl.coalesce("tres_memory", "asked_memory", requested)
    gpus = pl.max_horizontal("tres_gpus", "asked_gpus")
    gpus = pl.when(gpus > 0).then(gpus).otherwise(pl.coalesce("allocgres", pl.col("reqgres") * nodes))
    return rows.with_columns(memory_mb=pl.when(memory > 0).then(memory), gpus=pl.when(gpus > 0).then(gpus))


def _rules(has_starts: bool) -> list[Rule]:
    """Before Slurm 22.05, a job that was cancelled in the queue started and ended at that moment."""
    has_no_nodes = pl.col("nodelist").is_in(["None assigned", "(null)"]) | (pl.col("nodes") == 0)
    is_unstarted = has_no_nodes | (_CPUS == 0) | ((_RUN == 0) & (_STATUS == "cancelled"))
    is_unstarted |= _START.is_null() if has_starts else (_RUN == 0) & _IS_SILENT
    is_unstarted |= _IS_SILENT & _STATUS.is_not_null() & _END.is_null() & (_RUN <= 0)  # a start only expected
    is_pending = (_STATUS == "pending") | (_IS_SILENT & is_unstarted & _END.is_null())
    return [
        ("still pending", is_pending, _JOB),
        ("cancelled before it started", is_unstarted & (_STATUS == "cancelled"), _JOB),
        ("never started", is_unstarted, _JOB),
        ("run by another cluster of the federation", _STATUS == "revoked", _JOB),
        ("no submit time", _SUBMIT.is_null(), _JOB),
        ("no run time", _RUN.is_null(), _JOB),
        ("ended before it started", _RUN < 0, _JOB),
        ("no cpus", _CPUS.is_null(), _JOB),
        (STALE, pl.col("is_stale"), _JOB),
    ]


def _merged(rows: pl.DataFrame, sieve: Sieve) -> pl.DataFrame:
    """Slurm knows a run by its id and submit time, since ids wrap around and a requeue submits anew.

    Of the rows for one run, the last to end counts. It takes the first start, which `sacct -T` may have cut.
    """
    key = ("job_id", "task", "submit")
    is_repeated = rows.select(pl.struct(key).hash().is_duplicated()).to_series()
    if not is_repeated.any():
        return rows
    end, first = _START.fill_null(0) + _RUN, _START.min().over(key)
    repeats = rows.filter(is_repeated).sort(end, ~pl.col("is_running"), -pl.col("line").cast(pl.Int64))
    repeats = repeats.with_columns(start=first, run=_RUN + (_START - first).fill_null(0))
    kept = sieve.sift(
        repeats.with_columns(stays=pl.struct(key).is_last_distinct()), [(REPEATED, ~pl.col("stays"), _JOB)]
    )
    return pl.concat([rows.filter(~is_repeated), kept.drop("stays")]).sort("line")


def _notices(rows: pl.DataFrame) -> Iterator[str]:
    cases = {
        "Jobs that were still running count for as long as they had run": pl.col("is_running")
        & ~pl.col("is_runaway"),
        "Jobs that Slurm shows as running a day past their limit end at it": pl.col("is_runaway"),
        "Parts of heterogeneous jobs count as separate jobs": pl.col("is_part"),
        "Jobs that started before their submit time count as submitted at their start": _START < _SUBMIT,
    }
    for words, count in (
        rows.select(**{words: case.sum() for words, case in cases.items()}).row(0, named=True).items()
    ):
        if count:
            yield f"{words}: {count:,}."
    if unknown := sorted(set(rows["status"].drop_nulls().unique()) - set(KNOWN)):
        states = ", ".join(state[:30].upper() for state in unknown[:5])
        yield f"Jobs in a state that Slotwise does not know count by their times: {states}."


def _lacks(told: list[str], rows: pl.DataFrame) -> Iterator[str]:
    """An export can do without these, but its figures then mean something else."""
    if "eligible" not in told and "start" in told:
        yield "The export has no Eligible, so waits count from Submit and include holds and dependencies."
    if {"tres_gpus", "asked_gpus", "allocgres", "reqgres"}.isdisjoint(told):
        unknown = "GPUs" if "reqmem" in told else "memory or GPUs"
        yield f"The export has no AllocTRES, so no job holds {unknown}."
    if {"tres_cpus", "cpus"}.isdisjoint(told):
        yield "The export has no NCPUS, so jobs hold the cpus that they asked for, even if they got more."
    if not rows["nodes"].count() and len(rows):
        yield "The export has no NNodes, so a job's cpus may be on any number of nodes."


def _columns(rows: pl.DataFrame, carried: list[str]) -> pl.DataFrame:
    submit, eligible = pl.min_horizontal(_SUBMIT, _START), pl.col("eligible").clip(upper_bound=_START)
    held_until = pl.when(eligible > submit).then(eligible)
    return rows.select(
        *("job_id", "task", "start", "cpus", "nodes", "memory_mb", "gpus", "status", "line", *carried),
        submit=submit,
        run=_RUN.clip(1),
        as_allocated=True,
        asked_cpus=pl.when(pl.col("asked_cpus").is_between(1, _CPUS, "left")).then("asked_cpus"),
        earliest_start=held_until,
        queued=held_until,
        used_hosts=pl.when(pl.col("nodelist") != "").then("nodelist"),
    )
