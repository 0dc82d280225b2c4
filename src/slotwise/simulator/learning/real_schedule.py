"""A history's real schedule as a table, with what its times show of the scheduler's delay."""

from copy import copy
from datetime import UTC, datetime
from functools import cached_property
from typing import Final

import polars as pl

from slotwise.engine import Clock
from slotwise.formats.history import CARRIED, LATER, MILLISECONDS, RECORD, History, task_rows
from slotwise.formats.host_columns import hosts_in, require_few_hosts
from slotwise.inputs.recorded import carried, certain_run, eligible_time, time_grain
from slotwise.inputs.warm_start import DECADE
from slotwise.model.cluster import Cluster
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.simulator.learning.usage import EARLY_END, Usage
from slotwise.simulator.schedule import completed

BLOCKS: Final = 64
"""The jobs are cut into so many blocks in submit order, and every other one is held out."""
LONGEST_DELAY: Final = 900
DELAY_OF_RUN: Final = 0.4
"""A scheduler's delay is at most so many seconds, and this part of the mean run time."""
USUAL_CYCLE: Final = 60
"""A scheduler that is quick for most jobs may yet take so long to backfill one."""
SOONER: Final = 0.5
RETRIES_A_WAIT: Final = 8
WAIT: Final = pl.col("start") - pl.col("eligible")


class RealSchedule:
    """The jobs and array tasks that really started, each with its `row`, `eligible`, `start` and `end`."""

    def __init__(self, history: History, cluster: Cluster) -> None:
        """`history` has the column RECORD, and has been reconciled with `cluster`."""
        jobs = completed(history.jobs.drop(MILLISECONDS, strict=False), cluster).drop_nulls("start")
        jobs = task_rows(_with_attempts(jobs, history.attempts), history.source).sort(
            "submit", maintain_order=True
        )
        place, grain = pl.int_range(pl.len()), time_grain(jobs)
        jobs = jobs.with_columns(
            eligible=eligible_time(jobs).clip(upper_bound="start"),
            end=pl.col("start") + certain_run(pl.col("run"), grain),
            held_out=place * BLOCKS // pl.len() % 2 == 1,
            user=pl.col("user") if "user" in jobs else pl.lit(None, pl.String),
        )
        if history.since is not None:
            jobs = _from(jobs.with_columns(carried(jobs, history.since)), history.since)
        self.history, self.jobs = history, jobs.with_columns(row=place)
        self.zone = cluster.timezone or history.timezone or UTC
        self.mean_run: float = jobs.select(pl.mean("run")).item()
        longest = int(min(LONGEST_DELAY, DELAY_OF_RUN * self.mean_run))
        self.lag = _lag(self.jobs, longest)
        """Starts mostly come within so many seconds of the event that allows them."""
        self.tolerance = max(self.lag, min(USUAL_CYCLE, longest), _stated_delay(cluster)) + grain - 1
        self.least_retry = max(1, int(jobs.select(WAIT.mean()).item() or 0) // RETRIES_A_WAIT)
        self.hosts = _hosts_of(self.jobs, cluster)
        """The names in each list of `used_hosts`, as far as the cluster has all of them."""

    @property
    def measured(self) -> pl.Expr:
        """Whether a job's wait counts."""
        counts = pl.col(CARRIED).is_null() if CARRIED in self.jobs else pl.col("row").is_not_null()
        return counts & ~pl.col(LATER) if LATER in self.jobs else counts

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.jobs)

    @cached_property
    def levels(self) -> pl.DataFrame:
        """For each time of a `start`, in order, the cpus that were `used` after it."""
        starts = self.jobs["start"].unique().sort()
        return pl.DataFrame({"start": starts, "used": self.used_at(starts)})

    def used_at(self, times: pl.Series) -> pl.Series:
        return self._usage_with_slack.at(times)

    @cached_property
    def _usage_with_slack(self) -> Usage:
        return Usage(self.jobs.select("start", "cpus", end=EARLY_END))

    def moment(self, time: int) -> int | datetime:
        """As a cluster file has it. A date holds for another part of the same history too."""
        unix = time + self.history.epoch
        return datetime.fromtimestamp(unix, self.zone) if DECADE < unix <= LAST_INSTANT else time

    def seconds(self, moment: int | datetime | None, default: int) -> int:
        return default if moment is None else Clock(self.history.epoch, self.zone).seconds(moment)

    def with_releases(self, releases: pl.DataFrame) -> "RealSchedule":
        """The same, but each of these rows becomes eligible only when it is `released`."""
        later = copy(self)
        later.jobs = self.jobs.with_columns(
            self.jobs["eligible"].clone().scatter(releases["row"], releases["released"])
        )
        return later

    def between(self, first: int, last: int) -> pl.DataFrame:
        """The schedule from the arrival of one row until that of another, for a walk of its own."""
        since, until = self.jobs["submit"][first], self.jobs["submit"][last]
        jobs = self.jobs.filter(pl.col("end") > since, pl.col("submit") <= until)
        return _from(jobs, since).with_columns(row=pl.int_range(pl.len()))


def _with_attempts(jobs: pl.DataFrame, attempts: pl.DataFrame | None) -> pl.DataFrame:
    """A replay has a preempted job once, and whole. In reality it had several attempts, or was cut short."""
    if attempts is None:
        return jobs
    stopped = jobs.drop(set(attempts.columns) - {"line"}, strict=False).join(
        attempts, "line", maintain_order="left"
    )
    stopped = stopped.with_columns(pl.lit(None).alias(RECORD), submit="queued")  # so none is held in a replay
    return pl.concat(
        [jobs.join(attempts, "line", "anti", maintain_order="left"), stopped], how="diagonal_relaxed"
    )


def _from(jobs: pl.DataFrame, since: int) -> pl.DataFrame:
    """Those that ran or waited then seem to begin to."""
    return jobs.with_columns(pl.col("eligible", "start").clip(since), pl.col("end").clip(since + 1))


def _lag(jobs: pl.DataFrame, longest: int) -> int:
    """Three times the median of the short waits, or the time from an end to the start after a long one."""
    ends, waited = jobs["end"].sort(), jobs.filter(longest < WAIT)

    def since_end(times: pl.Series) -> float:
        before = ends.search_sorted(times, "right").cast(pl.Int64) - 1
        return (times - ends.gather(before.clip(0))).filter(before >= 0).quantile(0.5) or 0

    # Jobs that were on hold start no sooner after an end than jobs arrive after one.
    after_end, by_chance = since_end(waited["start"]), since_end(waited["eligible"])
    short = jobs.select(WAIT.filter(longest >= WAIT).median()).item()
    is_lag = short is None or after_end < SOONER * by_chance
    return int(min(3 * max(short or 0, after_end * is_lag), longest))


def _stated_delay(cluster: Cluster) -> int:
    slurm = cluster.policy.slurm
    resuming = max((each.resume_time for each in slurm.power_saving), default=0) if slurm else 0
    return cluster.policy.cycle + cluster.prolog_time + cluster.epilog_time + resuming


def _hosts_of(jobs: pl.DataFrame, cluster: Cluster) -> dict[str, list[str]]:
    if cluster.is_pool or "used_hosts" not in jobs:
        return {}
    lists = jobs["used_hosts"].drop_nulls().unique().cast(pl.String)
    require_few_hosts(lists)
    known = {node.name for node in cluster.nodes if node.available}
    named = ((each, list(dict.fromkeys(hosts_in(each)))) for each in lists)
    return {each: hosts for each, hosts in named if hosts and known.issuperset(hosts)}
