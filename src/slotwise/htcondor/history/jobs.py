"""Makes jobs of HTCondor's ads. A job is its last attempt, since an ad tells little of the earlier ones."""

from collections.abc import Iterable, Iterator
from typing import Final

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import History, RowFilter, SkipRule, join_chunks
from slotwise.htcondor.config.job_codes import (
    COMPLETED,
    HELD,
    IDLE,
    PARALLEL,
    REMOVED,
    RUNNING,
    SLOTLESS,
    STATUSES,
    UNIVERSES,
)
from slotwise.htcondor.history.attributes import ADVICE, ATTRIBUTES, PLAIN, REQUESTS, TEXTS
from slotwise.htcondor.history.requests import amounts, number
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME
from slotwise.model.snapshot import LAST_INSTANT

UNFINISHED: Final = "still in the queue"

_TIMES: Final = ("QDate", "JobStartDate", "JobCurrentStartDate", "CompletionDate", "RemoteWallClockTime")
_NAME: Final = pl.format(
    "job {}.{}", pl.col("ClusterId").fill_null(pl.col("line")), pl.col("ProcId").fill_null(0)
)
col = pl.col


def history_of(chunks: Iterable[pl.DataFrame], sieve: RowFilter, source: str) -> History:
    """The jobs are in the order of their submission, whichever way the ads came."""
    ads = pl.concat([_typed(chunk, sieve) for chunk in chunks])
    _refuse_useless(ads, source)
    has_ended = col("JobStatus").is_in([REMOVED, COMPLETED])  # condor_q's ad of a job does not hide its last
    identity = pl.struct("GlobalJobId", "ClusterId", "ProcId", "QDate", "JobStartDate", has_ended)
    ads = ads.with_columns(repeats=col("ProcId").is_not_null() & ~identity.is_first_distinct())
    ads = sieve.sift(_with_last_attempt(ads), list(_rules()))
    ads = ads.sort("QDate", "ClusterId", "ProcId", "line")
    jobs = join_chunks([ads.select("line", **_identity(), **_times(), **_size(), **_outcome())])
    return History(jobs, source, "htcondor", sieve.skipped, notices=tuple(_notices(ads)), may_be_cut=True)


def _typed(chunk: pl.DataFrame, sieve: RowFilter) -> pl.DataFrame:
    absent = (pl.lit(None, pl.String).alias(name) for name in ATTRIBUTES if name not in chunk)
    ads = chunk.with_columns(absent)
    unreadable = [
        (f"unreadable {name}", col(name).is_not_null() & number(name).is_null(), col(name))
        for name in (*_TIMES, "ClusterId", "JobStatus")
    ]
    ads = sieve.sift(ads, unreadable)
    whole = [name for name in PLAIN if not name.endswith(("Cpu", "Provisioned"))]
    asked = ads.select("line", *TEXTS).hstack(amounts(ads))
    return asked.hstack(
        ads.select(
            *(number(name).round().cast(pl.Int64, strict=False) for name in whole),
            cpu_seconds=number("RemoteUserCpu") + number("RemoteSysCpu").fill_null(0),
            was_killed=col("ExitBySignal").str.to_lowercase().is_in(["true", "1"]),
            **{f"states {column}": col(f"Request{name}").is_not_null() for column, name in REQUESTS.items()},
        )
    )


def _refuse_useless(ads: pl.DataFrame, source: str) -> None:
    if ads.is_empty():
        return
    has_ended = ~ads["JobStatus"].is_in([IDLE, HELD, *RUNNING]).fill_null(False)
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
    has_completed = ((col("JobStatus") == COMPLETED) | (col("CompletionDate") > 0)).fill_null(False)
    never_ran = (col("NumJobStarts") == 0) | (col("run").fill_null(0) == 0)
    yield "an unknown JobStatus", ~col("JobStatus").is_in(STATUSES), col("JobStatus")
    yield UNFINISHED, ~col("JobStatus").is_in([REMOVED, COMPLETED]), _NAME
    yield "no submit time", _date("QDate").is_null(), _NAME
    yield "ran outside the pool's slots", col("JobUniverse").is_in(SLOTLESS), _NAME
    yield "never ran", never_ran & ~has_completed, _NAME
    yield "no run time", col("run").is_null() | (col("run") < 0), _NAME
    yield "a time out of range", pl.max_horizontal("QDate", "start", "run", "limit") > LAST_INSTANT, _NAME
    largest = pl.max_horizontal(*REQUESTS) * col("MaxHosts").fill_null(1)
    yield "a request out of range", (largest > LARGEST_AMOUNT) | (pl.min_horizontal(*REQUESTS) < 0), _NAME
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
    earlier = (col("RemoteWallClockTime") - col("run")).clip(0).fill_null(0)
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
        "cpus": col("cpus").fill_null(1).clip(1),
        "memory_mb": col("memory_mb"),
        "disk_mb": col("disk_mb") / 1024,
        "gpus": pl.when(col("gpus") > 0).then("gpus"),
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
        .when((col("JobStatus") == COMPLETED) | (col("CompletionDate") > 0))
        .then(pl.lit("completed"))
    )
    return {
        "used_hosts": col("LastRemoteHost").str.extract(r"([^@]+)$"),
        "cpu_seconds": pl.when(col("cpu_seconds").is_between(0, LARGEST_AMOUNT)).then("cpu_seconds"),
        "status": status,
    }


def _notices(ads: pl.DataFrame) -> Iterator[str]:
    if restarted := len(again := ads.filter(_was_restarted())):
        lost = (col("RemoteWallClockTime") - col("run")).clip(0) * col("cpus").fill_null(1)
        yield (
            f"Jobs that were restarted count with their last attempt only: {restarted:,}. "
            f"Their earlier attempts took {again.select(lost.sum()).item() / 3600:,.1f} cpu hours."
        )
    if held := (ads["NumHolds"] > 0).sum():
        yield f"Jobs that were held become eligible at their real start, as no ad dates a release: {held:,}."
    if len(new := ads["JobUniverse"].filter(~ads["JobUniverse"].is_in(UNIVERSES))):
        named = ", ".join(map(str, new.unique().sort().head(5)))
        yield f"Jobs of an unknown JobUniverse ({named}) count as vanilla ones: {len(new):,}."
    if len(ads) and not ads["states cpus"].any():
        yield "No ad has RequestCpus, so each job is taken to have one cpu."
    for column, name in REQUESTS.items():
        if unknown := (ads[f"states {column}"] & ads[column].is_null()).sum():
            yield f"Jobs whose Request{name} cannot be evaluated are taken not to state it: {unknown:,}."
