"""Makes jobs of parsed ads. A job is its last attempt, since an ad tells little of earlier ones.

### From ads to columns

- `job_id` and `task`: `ClusterId`, and `ProcId` if the cluster has several jobs, which makes it an array
- `submit`: `QDate`, by which the jobs are ordered
- `start` and `run`: the last attempt, from `JobCurrentStartDate`, or else `JobStartDate` and
  `RemoteWallClockTime`
- `earliest_start` and `queued`: the latest of `JobMaterializeDate`, `DeferralTime` and the last eviction. For
  a job that was held it is the start, since no attribute dates the release.
- `cpus`, `memory_mb`, `disk_mb` and `gpus`: `RequestCpus` or 1, `RequestMemory`, `RequestDisk` and
  `RequestGPUs`, on one node. A parallel job has `MaxHosts` such tasks.
- `limit`: the first of `AllowedExecuteDuration`, `AllowedJobDuration`, `MaxRuntime`, `RequestRuntime`,
  `RequestWalltime` and `MaxWallTimeMins`. A longer run replaces it.
- `user`: `Owner`, or else `User` without its domain
- `account`: `AcctGroup`, or else `AccountingGroup` without its user
- `used_hosts`: the machine in `LastRemoteHost`
- `cpu_seconds`: `RemoteUserCpu` plus `RemoteSysCpu`
- `used_memory_mb`: `MemoryUsage` if it is a number, or else `ResidentSetSize`
- `status`: `cancelled` if it was removed, `failed` after a signal or an exit code other than 0, or else
  `completed`

A job that was removed while it ran counts for as long as it ran. Earlier attempts are absent, and a notice
gives their cpu hours. `Requirements`, `Rank`, `JobPrio`, concurrency limits and custom resources are not
read. An ad is skipped if its job never ran, is still in the queue, is a repeat, has an unknown `JobStatus`,
or is of the scheduler, local or grid universe.

A request that is an expression takes the first of these that gives a number. `-af` prints values in place of
expressions, so prefer `-long`.

1. In a dynamic slot, what was provisioned, such as `MemoryProvisioned`.
2. Its value, given `MemoryUsage`, `ResidentSetSize`, `ImageSize`, `DiskUsage`, `RequestCpus`, `RequestGPUs`,
   `NumJobStarts` and `NumHolds`. With these filled in, it may have {_LONGEST} characters.
3. The size of its static slot.
"""

from collections.abc import Iterable, Iterator
from typing import Final

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import History, RowFilter, SkipRule, join_chunks
from slotwise.htcondor.ads import (
    COMPLETED,
    ENDED,
    IN_A_SLOT,
    PARALLEL,
    REMOVED,
    RESOURCE_NAMES,
    SLOTLESS,
    STATUSES,
    TIME_LIMITS,
    TIME_REQUESTS,
    UNIVERSES,
    WAITING,
)
from slotwise.htcondor.history.parsing import ADVICE, ATTRIBUTES, OPERANDS, TEXTS, WHOLE_NUMBERS
from slotwise.model.resources import CPUS, DISK, GPUS, LARGEST_AMOUNT, LATEST_TIME, MEMORY
from slotwise.model.snapshot import LAST_INSTANT

col = pl.col

_LONGEST: Final = 4096
"""An expression of this many characters, its operands filled in, is not evaluated."""

_TIMES: Final = ("QDate", "JobStartDate", "JobCurrentStartDate", "CompletionDate", "RemoteWallClockTime")
_NAME: Final = pl.format("job {}.{}", col("ClusterId").fill_null(col("line")), col("ProcId").fill_null(0))
_DYNAMIC_SLOT: Final = col("LastRemoteHost").str.contains(r"^[^@]*\d_\d+@")
_HAS_COMPLETED: Final = (col("JobStatus") == COMPLETED) | (col("CompletionDate") > 0)
_EARLIER_RUNS: Final = (col("RemoteWallClockTime") - col("run")).clip(0)


def history_of(chunks: Iterable[pl.DataFrame], row_filter: RowFilter, source: str) -> History:
    """The jobs are in the order of their submission, whichever way the ads came."""
    ads = pl.concat([_typed(chunk, row_filter) for chunk in chunks])
    _refuse_useless(ads, source)
    has_ended = col("JobStatus").is_in(ENDED)  # condor_q's ad of a job does not hide its last
    identity = pl.struct("GlobalJobId", "ClusterId", "ProcId", "QDate", "JobStartDate", has_ended)
    ads = ads.with_columns(repeats=col("ProcId").is_not_null() & ~identity.is_first_distinct())
    ads = row_filter.drop(_with_last_attempt(ads), list(_rules()))
    ads = ads.sort("QDate", "ClusterId", "ProcId", "line")
    jobs = join_chunks([ads.select("line", **_identity(), **_times(), **_size(), **_outcome())])
    notices = tuple(_notices(ads))
    return History(
        jobs, source, "htcondor", row_filter.skipped, notices=notices, has_unix_times=True, may_be_cut=True
    )


def _typed(chunk: pl.DataFrame, row_filter: RowFilter) -> pl.DataFrame:
    absent = (pl.lit(None, pl.String).alias(name) for name in ATTRIBUTES if name not in chunk)
    ads = chunk.with_columns(absent)
    unreadable = [
        (f"unreadable {name}", col(name).is_not_null() & _number(name).is_null(), col(name))
        for name in (*_TIMES, "ClusterId", "JobStatus")
    ]
    ads = row_filter.drop(ads, unreadable)
    asked = ads.select("line", *TEXTS).hstack(list(_requests(ads)))
    return asked.hstack(
        ads.select(
            *(_number(name).round().cast(pl.Int64, strict=False) for name in WHOLE_NUMBERS),
            cpu_seconds=_number("RemoteUserCpu") + _number("RemoteSysCpu").fill_null(0),
            used_memory=pl.coalesce(_number("MemoryUsage"), _number("ResidentSetSize") / 1024).ceil(),
            was_killed=col("ExitBySignal").str.to_lowercase().is_in(["true", "1"]),
            **{f"states {name}": col(f"Request{name}").is_not_null() for name in RESOURCE_NAMES.values()},
        )
    )


def _number(name: str) -> pl.Expr:
    return col(name).cast(pl.Float64, strict=False).fill_nan(None)


def _requests(ads: pl.DataFrame) -> Iterator[pl.Series]:
    """A column for each resource, in the ads' own units, and `limit` in seconds.

    An expression was evaluated when the job was matched, and may give more now that it has run.
    A dynamic slot was cut to that first value. A static one only bounds it, and is the last resort.
    """
    for resource, name in RESOURCE_NAMES.items():
        request, given = f"Request{name}", _number(f"{name}Provisioned")
        is_stated = col(request).is_not_null()
        known = pl.coalesce(_number(request), pl.when(is_stated & _DYNAMIC_SLOT).then(given))
        value = pl.coalesce(_evaluated(ads, request, known), pl.when(is_stated).then(given))
        yield ads.select(value).to_series().alias(resource)
    units = dict.fromkeys(TIME_LIMITS, 1) | TIME_REQUESTS
    limits = (_evaluated(ads, name, _number(name)) * seconds for name, seconds in units.items())
    yield pl.select(limit=pl.coalesce(pl.when(each > 0).then(each) for each in limits)).to_series()


def _evaluated(ads: pl.DataFrame, name: str, literal: pl.Expr) -> pl.Series:
    """`literal`, or else the value of the attribute's expression. Each distinct one is evaluated once."""
    known = ads.select(literal).to_series()
    is_open = known.is_null() & ads[name].is_not_null()
    if not is_open.any():
        return known
    text = col(name)
    rows = ads.filter(is_open)
    for operand in OPERANDS:
        if operand != name:
            marked = text.str.replace_all(rf"(?i)(^|[^\w.])(?:MY\.)?{operand}\b", "${1}\0")
            value = pl.format("({})", col(operand).fill_null("undefined"))
            growth = marked.str.count_matches("\0").cast(pl.Int64) * value.str.len_bytes()
            parts = pl.when(growth < _LONGEST).then(marked).otherwise(pl.lit("error")).str.split("\0")
            rows = rows.with_columns(parts.list.join(value).str.head(_LONGEST).alias(name))
    values = {expression: _value(expression) for expression in rows[name].unique()}
    return known.scatter(is_open.arg_true(), rows[name].replace_strict(values, return_dtype=pl.Float64))


def _value(expression: str) -> float | None:
    from slotwise.htcondor.classad import Unsupported, as_number

    if len(expression) >= _LONGEST or "regexp" in expression.lower():  # its text is not among the operands
        return None
    try:
        value = as_number(expression)
    except Unsupported:
        return None
    return None if value is None else float(value)


def _refuse_useless(ads: pl.DataFrame, source: str) -> None:
    if ads.is_empty():
        return
    has_ended = ~ads["JobStatus"].is_in([*WAITING, *IN_A_SLOT]).fill_null(False)
    ends = ("RemoteWallClockTime", "LastRemoteWallClockTime", "CompletionDate", "EnteredCurrentStatus")
    if not has_ended.any() or (not has_ended.all() and not ads["ServerTime"].has_nulls()):
        problem = "these are condor_q's jobs, which have not ended"
    elif not ads["QDate"].count():
        problem = "no ad has a QDate, so nothing says when jobs were submitted"
    elif not any(ads[name].count() for name in ends):
        problem = "no ad has a RemoteWallClockTime or a CompletionDate, so nothing says how long jobs ran"
    else:
        return
    raise InputError(f"{problem}; {ADVICE}", source)


def _date(name: str) -> pl.Expr:
    """0 and -1 stand for none."""
    return pl.when(col(name) > 0).then(name)


def _with_last_attempt(ads: pl.DataFrame) -> pl.DataFrame:
    """Without the date of the last start, all attempts count as one from the first."""
    last, first, wall = _date("JobCurrentStartDate"), _date("JobStartDate"), col("RemoteWallClockTime")
    start = pl.coalesce(last, first)
    vacated = pl.when(col("LastVacateTime") >= start).then("LastVacateTime")
    span = pl.coalesce(_date("CompletionDate"), vacated, _date("EnteredCurrentStatus")) - start
    of_last = pl.coalesce("LastRemoteWallClockTime", pl.min_horizontal(span, wall))
    return ads.with_columns(
        start=start, run=pl.when(last > 0).then(of_last).otherwise(pl.coalesce(wall, span))
    )


def _rules() -> Iterator[SkipRule]:
    never_ran = (col("NumJobStarts") == 0) | (col("run").fill_null(0) == 0)
    yield "an unknown JobStatus", ~col("JobStatus").is_in(STATUSES), col("JobStatus")
    yield "still in the queue", ~col("JobStatus").is_in(ENDED), _NAME
    yield "no submit time", _date("QDate").is_null(), _NAME
    yield "ran outside the pool's slots", col("JobUniverse").is_in(SLOTLESS), _NAME
    yield "never ran", never_ran & ~_HAS_COMPLETED.fill_null(False), _NAME
    yield "no run time", col("run").is_null() | (col("run") < 0), _NAME
    yield "a time out of range", pl.max_horizontal("QDate", "start", "run", "limit") > LAST_INSTANT, _NAME
    largest = pl.max_horizontal(*RESOURCE_NAMES) * col("MaxHosts").fill_null(1)
    yield (
        "a request out of range",
        (largest > LARGEST_AMOUNT) | (pl.min_horizontal(*RESOURCE_NAMES) < 0),
        _NAME,
    )
    yield "repeats another ad", col("repeats"), _NAME


def _identity() -> dict[str, pl.Expr]:
    """A cluster of several jobs is an array."""
    is_array = (col("ProcId").max().over("ClusterId") > 0) & col("ClusterId").is_not_null()
    return {
        "job_id": col("ClusterId").fill_null(pl.int_range(1, pl.len() + 1)),
        "task": pl.when(is_array).then("ProcId"),
        "user": pl.coalesce("Owner", col("User").str.replace("@.*", "")),
        "account": pl.coalesce("AcctGroup", col("AccountingGroup").str.replace(r"\.[^.@]*(@.*)?$", "")),
    }


def _was_restarted() -> pl.Expr:
    return col("start") > _date("JobStartDate")


def _times() -> dict[str, pl.Expr]:
    """A job waits from its last eviction. No ad tells when a hold ended, so a held job waits for nothing."""
    submit, start, run = col("QDate"), col("start"), col("run").clip(1)
    earlier = _EARLIER_RUNS.fill_null(0)
    evicted = pl.when(col("LastVacateTime") <= start).then("LastVacateTime")
    eligible = pl.max_horizontal(
        "JobMaterializeDate",
        "DeferralTime",
        pl.when(_was_restarted()).then(pl.coalesce(evicted, col("JobStartDate") + earlier)),
        pl.when(col("NumHolds") > 0).then(start),
    ).clip(upper_bound=start.fill_null(LATEST_TIME))
    later = pl.when(eligible > submit).then(eligible)
    limit = col("limit").ceil().cast(pl.Int64)
    return {
        "submit": submit,
        "run": run,
        "limit": limit.clip(run),  # many pools do not enforce it
        "limit_guessed": pl.when(limit < run).then(True),
        "start": start.clip(submit),
        "earliest_start": later,
        "queued": later,
    }


def _size() -> dict[str, pl.Expr]:
    """Only a parallel job has several slots."""
    slots = pl.when((col("JobUniverse") == PARALLEL) & (col("MaxHosts") > 1)).then("MaxHosts")
    each = {
        "cpus": col(CPUS).fill_null(1).clip(1),
        "memory_mb": col(MEMORY),
        "disk_mb": col(DISK) / 1024,
        "gpus": pl.when(col(GPUS) > 0).then(GPUS),
    }
    totals = {name: amount.ceil().cast(pl.Int64) * slots.fill_null(1) for name, amount in each.items()}
    return totals | {"nodes": pl.when(slots.is_null()).then(pl.lit(1, pl.Int64)), "tasks": slots}


def _outcome() -> dict[str, pl.Expr]:
    """A job that completed, was left in the queue and was then removed has the status of a removed one."""
    has_exited = (col("CompletionDate") > 0) & (col("ExitCode").is_not_null() | col("was_killed"))
    was_left = has_exited & (col("LastJobStatus") == COMPLETED).fill_null(
        col("CompletionDate") < col("EnteredCurrentStatus")
    )
    status = (
        pl.when((col("JobStatus") == REMOVED) & ~was_left.fill_null(False))
        .then(pl.lit("cancelled"))
        .when(col("was_killed") | (col("ExitCode") != 0))
        .then(pl.lit("failed"))
        .when(_HAS_COMPLETED)
        .then(pl.lit("completed"))
    )
    memory = col("used_memory")
    return {
        "used_hosts": col("LastRemoteHost").str.extract(r"([^@]+)$"),
        "cpu_seconds": pl.when(col("cpu_seconds").is_between(0, LARGEST_AMOUNT)).then("cpu_seconds"),
        "used_memory_mb": pl.when(memory.is_between(1, LARGEST_AMOUNT)).then(
            memory.cast(pl.Int64, strict=False)
        ),
        "status": status,
    }


def _notices(ads: pl.DataFrame) -> Iterator[str]:
    if len(restarted := ads.filter(_was_restarted())):
        lost = _EARLIER_RUNS * col(CPUS).fill_null(1)
        yield (
            f"Jobs that were restarted count with their last attempt only: {len(restarted):,}. "
            f"Their earlier attempts took {restarted.select(lost.sum()).item() / 3600:,.1f} cpu hours."
        )
    if held := (ads["NumHolds"] > 0).sum():
        yield f"Jobs that were held become eligible at their real start, as no ad dates a release: {held:,}."
    if len(new := ads["JobUniverse"].filter(~ads["JobUniverse"].is_in(UNIVERSES))):
        named = ", ".join(map(str, new.unique().sort().head(5)))
        yield f"Jobs of an unknown JobUniverse ({named}) count as vanilla ones: {len(new):,}."
    if len(ads) and not ads["states Cpus"].any():
        yield "No ad has RequestCpus, so each job is taken to have one cpu."
    for resource, name in RESOURCE_NAMES.items():
        if unknown := (ads[f"states {name}"] & ads[resource].is_null()).sum():
            yield f"Jobs whose Request{name} cannot be evaluated are taken not to state it: {unknown:,}."
