"""Makes a history of sacct's parsed rows: which of them ran, for how long, and what they held.

### From sacct's fields to columns

A replay runs the allocation, so an `--exclusive` job takes all the cpus that it had. Nice values are not
replayed. Each column comes from the first of its fields that the export has.

- `job_id` and `task`: `JobID`, `JobIDRaw`. The parts of a heterogeneous job are separate jobs, so `21+1` is
  22.
- `submit`: `Submit`, `Eligible`
- `earliest_start` and `queued`: `Eligible`, where it is later. Waits count from it, so they leave out
  dependencies, holds, `--begin` and array throttles. In SWF it becomes the submit time.
- `start`: `Start`, or `End` less the elapsed time
- `run`: `ElapsedRaw`, `Elapsed`, or `End` less `Start`. It is at least 1 s, and `span_seconds` has any
  suspension.
- `limit`: `TimelimitRaw`, `Timelimit`
- `cpus`: `AllocTRES`, `AllocCPUS`, `NCPUS`, `ReqCPUS`, `ReqTRES`. The last two give `asked_cpus`.
- `nodes`: `AllocTRES`, `AllocNodes`, `NNodes`, `ReqNodes`, `ReqTRES`, `NodeList`
- `memory_mb`: `AllocTRES`, `ReqTRES`, `ReqMem`, which may be per cpu (`4000Mc`) or per node (`8Gn`)
- `gpus`: `AllocTRES`, `ReqTRES`, `AllocGRES`, `ReqGRES`
- `resource:gpus:a100` and the like: `ReqTRES`, `AllocTRES`. So a job that asked for any GPU may get any.
- `resource:shard` and other GRES, up to {MOST_RESOURCES} kinds: `AllocTRES`, `ReqTRES`
- `licenses`: `Licenses`, `AllocTRES`, `ReqTRES`
- `features` and `node_set`: `Constraints`, such as `a&b`, `[a|b]` or `(a|b)&c`. One with counts or several
  choices is left out, with a note.
- `user` and `group`: `User` or `UID`, and `Group` or `GID`
- `account`, `qos`, `partition` and `reservation`: their namesakes
- `status`: `State` in lower case, with `memory` for `OUT_OF_MEMORY`
- `used_hosts`, `backfilled` and `cpu_seconds`: `NodeList`, `Flags` and `TotalCPU`
- `used_memory_mb`: the largest `MaxRSS` of its steps
- `total_used_memory_mb`: the largest sum over the steps that ran at once, of `TRESUsageInTot` or else
  `MaxRSS` × `NTasks`. Without `NTasks`, each cpu counts as a task. A script alone counts once for each node.
  It is unknown if steps without a sample ran for most of the time.

### Jobs that did not simply run

- One that was still running runs for as long as it had. If it is a day past its limit, Slurm has lost it, and
  it ends at its limit. If that is before any other job's end, it is skipped.
- One that ran past its limit gets a limit of its run time, but not past a `MaxTime` or `MaxWall`.
- If its cpus do not divide evenly, some nodes take one more. Where the cluster has no such nodes, it takes
  any number.
- One that preemption or a failed node requeued is one job to a replay, which arrives with its first attempt
  and runs as long as its last. `stats` counts each attempt. After any other requeueing, each run is a job.
- Under a slurm.conf, one that preemption ended would run for the median part of its limit among its user's
  jobs that used more.
- One that was cancelled while it waited is in no figure. Under Slurm's policy it waits, and may run, until it
  was cancelled, unless its QOS or account has a budget.
- One that is pending is counted as skipped. A range such as `38_[1-100]` is one record.
- In a state that Slotwise does not know, its times say whether it waits, runs or has ended.
"""

from collections.abc import Iterator
from datetime import tzinfo
from typing import Final
from zoneinfo import ZoneInfo

import polars as pl

from slotwise.common.quantities import DAY, HOUR, MINUTE
from slotwise.common.zones import CHANGING_ZONES, READ_AS_UTC, changes_clock, clocks_may_change, local_zone
from slotwise.errors import InputError
from slotwise.formats.history import CANCELLED, RESOURCE_PREFIX, History, RowFilter, SkipRule, join_chunks
from slotwise.formats.host_columns import count_hosts
from slotwise.model.resources import LARGEST_AMOUNT, LICENSE
from slotwise.slurm.sacct.fields import TIMES
from slotwise.slurm.sacct.values import ENDED, KNOWN_STATES, RUNNING
from slotwise.slurm.syntax import NO_VALUE

REPEATED: Final = "repeated in an overlapping export"
_CANCELLED: Final = "cancelled before it started"
STALE: Final = "lost by Slurm before the export's period"
"""A job that never got an end is in every later export, and would stretch it back to its own time."""
_AMOUNTS: Final = [
    f"{kind}_{name}" for kind in ("tres", "asked") for name in ("cpus", "nodes", "memory", "gpus")
]
_OPTIONAL: Final[dict[str, type[pl.DataType]]] = {
    **dict.fromkeys((*TIMES, "elapsed", "limit", "cpus", "reqcpus", "nodes", "reqmem", *_AMOUNTS), pl.Int64),
    **dict.fromkeys(("allocgres", "reqgres", "suspended"), pl.Int64),
    **dict.fromkeys(("per_cpu", "per_node", *(f"{name}_is_local" for name in TIMES)), pl.Boolean),
    **dict.fromkeys(("status", "cluster", "reservation"), pl.Categorical),
    "is_intricate": pl.Boolean,
    "nodelist": pl.String,
}
MOST_RESOURCES: Final = 100
"""GRES and models of GPU."""
_CARRIED: Final = (
    *("user", "group", "account", "qos", "partition", "reservation", "features", "node_set", "licenses"),
    *("backfilled", "cpu_seconds", "used_memory_mb", "total_used_memory_mb", "limit"),
)
_SUBMIT, _START, _END, _RUN, _LIMIT = map(pl.col, ("submit", "start", "end", "run", "limit"))
_STATUS, _CPUS = pl.col("status"), pl.col("cpus")
_HAS_NO_STATE: Final = ~_STATUS.is_in(["pending", *RUNNING, *ENDED]).fill_null(False)
"""The state does not say whether the job waits, runs or has ended."""
_JOB: Final = pl.format("job {}", "job_id")


def make_history(rows: pl.DataFrame, row_filter: RowFilter, source: str, zone: tzinfo | None) -> History:
    present = rows.columns
    rows = rows.with_columns(
        pl.lit(None, dtype).alias(n) for n, dtype in _OPTIONAL.items() if n not in present
    )
    _require_one_cluster(rows, source)
    rows = rows.with_columns(
        pl.when(pl.col(*TIMES).is_between(1, NO_VALUE - 1)).then(pl.col(*TIMES)).name.keep(),
        pl.col("^.*_is_local$").fill_null(False),
    )
    rows, zone, notices = _on_one_clock(rows, zone)
    rows, units = _in_usual_units(rows)
    rows = _with_allocation(_with_times(rows, "start" in present))
    rows = _with_other_resources(rows, present, source)
    carried = [name for name in rows.columns if name in _CARRIED or name.startswith(RESOURCE_PREFIX)]
    carried = [name for name in carried if name != "limit" or name in present]
    rules = _rules("start" in present)
    cancelled = _cancelled(rows, next(met for reason, met, _ in rules if reason == _CANCELLED), carried)
    rows = _merged(row_filter.drop(rows, rules), row_filter)
    notices += (*units, *_notices(rows), *_lacks(present, rows))
    return History(
        join_chunks([_columns(rows, carried)]),
        source,
        "sacct",
        row_filter.skipped,
        notices=tuple(notices),
        timezone=zone,
        has_unix_times=not _has_local_times(rows),
        may_be_cut=True,
        cancelled=cancelled,
    )


def _require_one_cluster(rows: pl.DataFrame, source: str) -> None:
    if len(names := rows["cluster"].drop_nulls().unique(maintain_order=True)) > 1:
        problem = f"these are the jobs of several clusters ({', '.join(names.head(5))})"
        raise InputError(f"{problem}; export one at a time, as with sacct -M {names[0]}", source)


def _has_local_times(rows: pl.DataFrame) -> bool:
    return any((rows[name].is_not_null() & rows[f"{name}_is_local"]).any() for name in TIMES)


def _on_one_clock(rows: pl.DataFrame, zone: tzinfo | None) -> tuple[pl.DataFrame, tzinfo | None, list[str]]:
    notices = []
    if not _has_local_times(rows):
        return rows, zone, []
    if len(rows) > 1 and rows.select((pl.col(*TIMES) % MINUTE).max()).max_horizontal().item() == 0:
        notices.append("No time has seconds, as when a spreadsheet drops them. Waits are whole minutes.")
    if zone is None:
        zone, notice = _likely_zone(rows)
        notices += filter(None, [notice])
    return _in_unix_time(rows, zone) if zone else rows, zone, notices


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
        is_running=pl.when(_HAS_NO_STATE)
        .then(_START.is_not_null() & _END.is_null())
        .otherwise(_STATUS.is_in(RUNNING)),
    )
    # Slurm's database sometimes misses a job's end, and then counts on for ever.
    is_runaway = (_END.is_null() & pl.col("is_running") & (_RUN > _LIMIT + DAY)).fill_null(False)
    return rows.with_columns(
        suspended=pl.coalesce("suspended", pl.when(_STATUS == "suspended").then(exported - _START - _RUN)),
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


def _with_other_resources(rows: pl.DataFrame, present: list[str], source: str) -> pl.DataFrame:
    """Licences, and a column for each further GRES and model of GPU.

    A job that asked for any GPU is free to get another model than it did, if the export tells what it asked.
    """
    held, asked = (pl.col(name) if name in rows else pl.lit(None) for name in ("tres_others", "asked_others"))
    named = pl.col("named_licenses") if "named_licenses" in rows else pl.lit(None, pl.Categorical)
    if "tres_others" not in rows and "asked_others" not in rows:
        return rows.with_columns(licenses=named)
    tells_model = pl.col("asked_cpus").is_not_null() if "asked_gpus" in present else pl.lit(False)
    models = pl.when(tells_model).then(asked).otherwise(held).cast(pl.Categorical)
    rows = rows.with_columns(models=models, others=pl.coalesce(held, asked).cast(pl.Categorical))
    amounts: dict[tuple[str, str], dict[str, int]] = {}
    licenses: dict[str, str] = {}
    for column in ("others", "models"):
        for text in rows[column].drop_nulls().unique().cast(pl.String).sort():
            for name, _, count in (item.rpartition("=") for item in text.split(",")):
                if name.startswith(LICENSE) and column == "others":
                    licenses[text] = f"{licenses.get(text, '')},{name.removeprefix(LICENSE)}:{count}".strip(
                        ","
                    )
                elif not name.startswith(LICENSE) and (":" in name) == (column == "models"):
                    amounts.setdefault((column, name), {})[text] = int(count)
    if len(amounts) > MOST_RESOURCES:
        raise InputError(f"the jobs hold more than {MOST_RESOURCES} kinds of GRES", source)
    counted = pl.col("others").replace_strict(licenses, default=None, return_dtype=pl.Categorical)
    return rows.with_columns(
        *(
            pl.col(column)
            .replace_strict(by_text, default=None, return_dtype=pl.Int64)
            .alias(RESOURCE_PREFIX + name)
            for (column, name), by_text in amounts.items()
        ),
        licenses=pl.coalesce(named, counted) if licenses else named,
    )


def _cancelled(rows: pl.DataFrame, never_ran: pl.Expr, carried: list[str]) -> pl.DataFrame | None:
    """The jobs that were eligible until they were cancelled. They held plans too."""
    eligible = pl.col("eligible")
    waited = rows.filter(never_ran, eligible < _END, eligible >= _SUBMIT, _CPUS > 0)
    if waited.is_empty():
        return None
    waited = waited.unique(("job_id", "task", "submit"), keep="last", maintain_order=True)
    waited = waited.with_columns(
        start=None, run=_END - _SUBMIT, nodes=pl.when(pl.col("nodes") > 1).then("nodes")
    )
    jobs = _columns(waited.cast({"start": pl.Int64}), carried).drop("start", "used_hosts", "span_seconds")
    return join_chunks([jobs.with_columns(pl.col("run").alias(CANCELLED))])


def _rules(has_starts: bool) -> list[SkipRule]:
    """Before Slurm 22.05, a job that was cancelled in the queue started and ended at that moment."""
    has_no_nodes = pl.col("nodelist").is_in(["None assigned", "(null)"]) | (pl.col("nodes") == 0)
    is_unstarted = has_no_nodes | (_CPUS == 0) | ((_RUN == 0) & (_STATUS == "cancelled"))
    is_unstarted |= _START.is_null() if has_starts else (_RUN == 0) & _HAS_NO_STATE
    is_unstarted |= (
        _HAS_NO_STATE & _STATUS.is_not_null() & _END.is_null() & (_RUN <= 0)
    )  # a start only expected
    is_pending = (_STATUS == "pending") | (_HAS_NO_STATE & is_unstarted & _END.is_null())
    return [
        ("still pending", is_pending, _JOB),
        (_CANCELLED, is_unstarted & (_STATUS == "cancelled"), _JOB),
        ("never started", is_unstarted, _JOB),
        ("run by another cluster of the federation", _STATUS == "revoked", _JOB),
        ("no submit time", _SUBMIT.is_null(), _JOB),
        ("no run time", _RUN.is_null(), _JOB),
        ("ended before it started", _RUN < 0, _JOB),
        ("no cpus", _CPUS.is_null(), _JOB),
        (STALE, pl.col("is_stale"), _JOB),
    ]


def _merged(rows: pl.DataFrame, row_filter: RowFilter) -> pl.DataFrame:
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
    kept = row_filter.drop(
        repeats.with_columns(stays=pl.struct(key).is_last_distinct()), [(REPEATED, ~pl.col("stays"), _JOB)]
    )
    return pl.concat([rows.filter(~is_repeated), kept.drop("stays")]).sort("line")


def _notices(rows: pl.DataFrame) -> Iterator[str]:
    cases = {
        "Jobs that were still running count for as long as they had run": pl.col("is_running")
        & ~pl.col("is_runaway"),
        "Jobs that Slurm shows as running a day past their limit end at it": pl.col("is_runaway"),
        "Jobs whose constraint has counts or several choices may take any node": pl.col("is_intricate"),
        "Parts of heterogeneous jobs count as separate jobs": pl.col("is_part"),
        "Jobs that started before their submit time count as submitted at their start": _START < _SUBMIT,
    }
    for words, count in (
        rows.select(**{words: case.sum() for words, case in cases.items()}).row(0, named=True).items()
    ):
        if count:
            yield f"{words}: {count:,}."
    if unknown := sorted(set(rows["status"].drop_nulls().unique()) - set(KNOWN_STATES)):
        states = ", ".join(state[:30].upper() for state in unknown[:5])
        yield f"Jobs in a state that Slotwise does not know count by their times: {states}."


def _lacks(present: list[str], rows: pl.DataFrame) -> Iterator[str]:
    """An export can do without these, but its figures then mean something else."""
    if "eligible" not in present and "start" in present:
        yield "The export has no Eligible, so waits count from Submit and include holds and dependencies."
    if {"tres_gpus", "asked_gpus", "allocgres", "reqgres"}.isdisjoint(present):
        unknown = "GPUs" if "reqmem" in present else "memory or GPUs"
        yield f"The export has no AllocTRES, so no job holds {unknown}."
    if {"tres_cpus", "cpus"}.isdisjoint(present):
        yield "The export has no NCPUS, so jobs hold the cpus that they asked for, even if they got more."
    if not rows["nodes"].count() and len(rows):
        yield "The export has no NNodes, so a job's cpus may be on any number of nodes."


def _columns(rows: pl.DataFrame, carried: list[str]) -> pl.DataFrame:
    submit, eligible = pl.min_horizontal(_SUBMIT, _START), pl.col("eligible")
    eligible = pl.when(eligible > _START).then(_START).otherwise(eligible)
    held_until = pl.when(eligible > submit).then(eligible)
    return rows.select(
        *("job_id", "task", "start", "cpus", "nodes", "memory_mb", "gpus", "status", "line", *carried),
        submit=submit,
        run=_RUN.clip(1),
        span_seconds=_span(rows),
        as_allocated=True,
        asked_cpus=pl.when(pl.col("asked_cpus").is_between(1, _CPUS, "left")).then("asked_cpus"),
        earliest_start=held_until,
        queued=held_until,
        used_hosts=pl.when(pl.col("nodelist") != "").then("nodelist"),
    )


def _span(rows: pl.DataFrame) -> pl.Expr:
    """From start to end, where that is not the run. Times without seconds are too coarse to tell."""
    span = pl.coalesce(_END - _START, _RUN + pl.col("suspended"))
    slack = 0 if (rows["start"] % MINUTE).max() or len(rows) == 1 else MINUTE
    return pl.when(span > _RUN + slack).then(span).when(_RUN == 0).then(0)


# Numbers from which another program has taken the units that sacct printed

_MEGABYTE: Final = 1 << 20
_SPAN: Final = _END - _START


def _in_usual_units(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The rows, and notices of what was assumed."""
    notices = []
    if "elapsed_is_rewritten" in rows and _mostly(rows, "elapsed", _SPAN.gt(2 * MINUTE), _is_not_the_span()):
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


# Times on a wall clock, which sacct prints without a zone

_QUARTER: Final = 15 * MINUTE
_CLOCK_SHIFT: Final = _END - _START - pl.col("elapsed")


def _likely_zone(rows: pl.DataFrame) -> tuple[tzinfo | None, str]:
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
    exact = rows.filter(_CLOCK_SHIFT == 0)
    return bool(_in_unix_time(exact, zone).select((_CLOCK_SHIFT != 0).any()).item())


def _zone_shown_by(rows: pl.DataFrame) -> tzinfo | None:
    """A job that runs through a change of clocks ends an hour off its elapsed time, which tells the zone.

    Without elapsed times, only the short jobs that seem to end before they start tell it.
    """
    local = rows.filter("start_is_local")
    if local["elapsed"].count():
        is_off = _CLOCK_SHIFT != 0
        telling = local.filter((pl.col("elapsed") >= MINUTE) & (_CLOCK_SHIFT.abs().is_in([0, HOUR])))
    else:
        is_off = (_START - _END).is_between(1, HOUR)
        telling = local.filter(is_off)
    if not (off := telling.select(is_off.sum()).item()):
        return None
    zones = [zone for zone in (local_zone(), *map(ZoneInfo, CHANGING_ZONES)) if zone]
    left = [_in_unix_time(telling, zone).select(is_off.sum()).item() for zone in zones]
    return zones[left.index(min(left))] if min(left) < off else None


def _in_unix_time(rows: pl.DataFrame, zone: tzinfo) -> pl.DataFrame:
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
        "start": _START.lt(pl.max_horizontal("submit", "eligible")) | _CLOCK_SHIFT.eq(HOUR),
        "end": (_END < _START) | _CLOCK_SHIFT.eq(-HOUR),
    }
    for name, condition in is_second.items():
        rows = rows.with_columns(pl.when(condition).then(second[name]).otherwise(name).alias(name))
    return rows


def _follows_a_later_one(rows: pl.DataFrame, second: pl.Series) -> pl.Expr:
    """Ids rise with time, so the clock was put back where the submit times of rising ids fall."""
    submit = pl.col("submit")
    twice = rows.select("job_id", "submit").with_row_index().filter(submit != second)
    twice = twice.sort("submit").with_columns(night=(submit.diff() > DAY).fill_null(False).cum_sum())
    first_submit = pl.when(submit == submit.min().over("job_id", "night")).then(submit)
    has_fallen = (
        (pl.col("first_submit") < pl.col("first_submit").cum_max() - MINUTE).fill_null(False).cum_max()
    )
    later = twice.with_columns(first_submit=first_submit).sort("job_id").filter(has_fallen.over("night"))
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
        for which in ("earliest", "latest")
    )
    first, second = (
        times + quarter.replace_strict(distinct, offsets.forward_fill().backward_fill(), default=None)
        for offsets in (early, late)
    )
    return first, second
