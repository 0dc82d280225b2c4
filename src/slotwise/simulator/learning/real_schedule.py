"""A history's real schedule as a table, and the walks that an engine makes through it in lock-step."""

from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Final, NamedTuple

import polars as pl
from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.system import no_garbage_collection
from slotwise.engine import Clock, Engine, LockStep, RealJobs
from slotwise.formats.history import CARRIED, MILLISECONDS, RECORD, History, task_rows
from slotwise.formats.host_columns import hosts_in, require_few_hosts
from slotwise.inputs.learned import Rule
from slotwise.inputs.reconcile import split_columns
from slotwise.inputs.recorded import carried, eligible_time
from slotwise.inputs.warm_start import DECADE
from slotwise.model import waiting
from slotwise.model.classes import Sharing
from slotwise.model.cluster import Cluster, machine_of
from slotwise.model.resources import FOREVER
from slotwise.model.slurm import Preemption
from slotwise.model.snapshot import LAST_INSTANT
from slotwise.simulator.job_columns import RequestReader, resource_columns, to_frame, to_series, to_vec
from slotwise.simulator.layout import ShapeBuilder
from slotwise.simulator.schedule import completed

BLOCKS: Final = 64
"""The jobs are cut into so many blocks in submit order, and every other one is held out."""
LONGEST_DELAY: Final = 900
DELAY_OF_RUN: Final = 0.4
"""A scheduler's delay is at most so many seconds, and this part of the mean run time."""
USUAL_CYCLE: Final = 60
"""A scheduler that is quick for most jobs may yet take so long to backfill one."""
RETRIES_A_WAIT: Final = 8
STEP: Final = 1 << 17
"""Events between two chances for Ctrl-C."""

WAIT: Final = pl.col("start") - pl.col("eligible")
_EARLY_END: Final = pl.max_horizontal(pl.col("end") - 1, pl.col("start") + 1)
NO_PROBES: Final = pl.DataFrame(schema={"row": pl.Int64, "time": pl.Int64})


class Walk(NamedTuple):
    """What an engine in lock-step made of a real schedule."""

    disputed: pl.DataFrame
    """The schedule's rows on which the two disagree, with the `first` and the `last` time that they do.

    `missed` and `last_missed` are the same of the times that its room stayed idle, if any. At the first, it
    would have run on the `node`.
    """
    agreed: pl.DataFrame
    """The other rows that the engine started itself: when, which is `agreed`, and on which `node`."""
    probes: pl.DataFrame
    """Those that were given, with the `obstacle` and the cpus `in_service`."""
    resources: list[str]
    """The names behind the obstacles' numbers."""

    def without(self, rows: pl.Series) -> "Walk":
        """As if these were no longer in dispute."""
        return self._replace(disputed=self.disputed.remove(pl.col("row").is_in(rows.implode())))


class Found(NamedTuple):
    """Rules of one kind."""

    rules: list[Rule]
    explained: pl.Series
    """The rows whose disagreements they remove."""


class Usage:
    """The cpus that jobs hold over time, each from its `start` until its `end`."""

    def __init__(self, jobs: pl.DataFrame) -> None:
        changes = pl.concat(
            [jobs.select(time="end", used=-pl.col("cpus")), jobs.select(time="start", used="cpus")]
        )
        levels = changes.sort("time").with_columns(pl.col("used").cum_sum())
        self.steps = levels.filter(pl.col("time").ne_missing(pl.col("time").shift(-1)))
        """The cpus that are `used` from each `time` on."""

    def at(self, times: pl.Series) -> pl.Series:
        place = self.steps["time"].search_sorted(times, "right").cast(pl.Int64) - 1
        return self.steps["used"].gather(place.clip(0)) * (place >= 0)

    def since_within(self, cpus: float, before: int) -> int:
        """From when no more than so many were held, up to a time."""
        earlier = self.steps[: self.steps["time"].search_sorted(before, "left")]
        last_above = (earlier["used"] > cpus).arg_true().last()
        time: int = earlier["time"][0 if last_above is None else int(last_above) + 1]  # type: ignore[arg-type]
        return time

    def part_of_time_within(self, cpus: float) -> float:
        seconds = self.steps.filter(pl.col("time") < FOREVER).select(
            "used", seconds=pl.col("time").diff().shift(-1)
        )
        part: float | None = seconds.select(
            pl.col("seconds").filter(pl.col("used") <= cpus).sum() / pl.sum("seconds").clip(1)
        ).item()
        return part or 0.0


class RealSchedule:
    """The jobs and array tasks that really started, each with its `row`, `eligible`, `start` and `end`."""

    def __init__(self, history: History, cluster: Cluster) -> None:
        """`history` has the column RECORD, and has been reconciled with `cluster`."""
        jobs = completed(history.jobs.drop(MILLISECONDS, strict=False), cluster).drop_nulls("start")
        jobs = task_rows(_with_attempts(jobs, history.attempts), history.source).sort(
            "submit", maintain_order=True
        )
        place = pl.int_range(pl.len())
        jobs = jobs.with_columns(
            eligible=eligible_time(jobs).clip(upper_bound="start"),
            end=pl.col("start") + pl.col("run"),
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
        self.tolerance = max(self.lag, min(USUAL_CYCLE, longest), _stated_delay(cluster))
        self.least_retry = max(1, int(jobs.select(WAIT.mean()).item() or 0) // RETRIES_A_WAIT)
        self.hosts = _hosts_of(self.jobs, cluster)
        """The names in each list of `used_hosts`, as far as the cluster has all of them."""

    @property
    def measured(self) -> pl.Expr:
        """Whether a job's wait counts."""
        return pl.col(CARRIED).is_null() if CARRIED in self.jobs else pl.lit(True)

    @cached_property
    def usage(self) -> Usage:
        return Usage(self.jobs)

    @cached_property
    def levels(self) -> pl.DataFrame:
        """For each time of a `start`, in order, the cpus that were `used` after it."""
        starts = self.jobs["start"].unique().sort()
        return pl.DataFrame({"start": starts, "used": self.used_at(starts)})

    def used_at(self, times: pl.Series) -> pl.Series:
        """Clocks round, so a job is taken to end a second early."""
        return self._usage_with_slack.at(times)

    @cached_property
    def _usage_with_slack(self) -> Usage:
        return Usage(self.jobs.select("start", "cpus", end=_EARLY_END))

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

    def walk(
        self, cluster: Cluster, probes: pl.DataFrame = NO_PROBES, jobs: pl.DataFrame | None = None
    ) -> Walk:
        """`probes` have a `row`, and a `time` at which it waits."""
        jobs, cluster = self.jobs if jobs is None else jobs, _without_interruptions(cluster)
        steering, _ = split_columns(jobs, cluster)
        probes = probes.sort("time", "row")
        times, events = _events(jobs, probes)
        engine = Engine(
            replace(cluster, timezone=cluster.timezone or self.history.timezone),
            times[0],
            epoch=self.history.epoch,
            resources=list(resource_columns(steering).values()),
            bookable="reservation" in steering,
        )
        nodes = engine.state.node_index.nodes
        requests, request_of_job = RequestReader(steering, cluster, ShapeBuilder(cluster, nodes)).read(jobs)
        with no_garbage_collection():
            groups = [requests.take(request, engine) for request in request_of_job]
            real = RealJobs(groups, to_vec(jobs["start"]), to_vec(jobs["end"]), *self._nodes_of(jobs, engine))
            lock_step = LockStep(engine, real, self.tolerance, self.least_retry)
            cuts = times.search_sorted(times.gather_every(STEP), "left").unique().sort().to_list()
            for begin, end in zip(cuts, [*cuts[1:], len(times)], strict=True):
                lock_step.walk(to_vec(times[begin:end]), to_vec(events[begin:end]))
        answers = to_frame(lock_step.answers, "obstacle", "in_service")
        names = pl.Series([machine_of(node.name) for node in nodes])
        return Walk(*_outcomes(jobs, lock_step, names), probes.hstack(answers), engine.state.resources)

    def _nodes_of(self, jobs: pl.DataFrame, engine: Engine) -> tuple[vec[i64], list[vec[i64]]]:
        if not self.hosts:
            return vec[i64](), []
        lists = jobs["used_hosts"].cast(pl.String)
        known = [each for each in lists.unique() if each in self.hosts]
        slots: list[vec[i64]] = [vec[i64]()]
        for each in known:
            spans = map(engine.state.node_index.span, self.hosts[each])
            slots.append(vec[i64]([slot for first, count in spans for slot in range(first, first + count)]))
        places = lists.replace_strict(known, range(1, len(slots)), default=0, return_dtype=pl.Int64)
        return to_vec(places), slots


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
    """Three times the median of the short waits, or of the times from the last end or arrival to a start."""
    ends = jobs["end"].sort()
    before = ends.search_sorted(jobs["start"], "right").cast(pl.Int64) - 1
    last_end = pl.when(before >= 0).then(ends.gather(before.clip(0)))
    since_event = pl.col("start") - pl.max_horizontal("eligible", last_end)
    typical = pl.max_horizontal(since_event.median(), WAIT.filter(longest >= WAIT).median(), 0)
    return int(min(3 * jobs.select(typical).item(), longest))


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


def _without_interruptions(cluster: Cluster) -> Cluster:
    """The real times already have all that stops a job or puts off its start."""
    policy = cluster.policy
    slurm = policy.slurm and replace(policy.slurm, preemption=Preemption(), power_saving=())
    return replace(
        cluster,
        policy=replace(policy, cycle=0, slurm=slurm),
        sharing=Sharing(),
        outages=tuple(replace(each, kind="drained") for each in cluster.outages),
        prolog_time=0,
        epilog_time=0,
    )


def _events(jobs: pl.DataFrame, probes: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
    """Their times, and each one's row and kind as one number."""
    kinds = ((jobs, "end", waiting.END), (jobs, "eligible", waiting.ELIGIBLE), (jobs, "start", waiting.START))
    events = pl.concat(
        rows.select(time=time, event=pl.col("row") * waiting.EVENTS + kind)
        for rows, time, kind in (*kinds, (probes, "time", waiting.PROBE))
    ).sort("time", maintain_order=True)
    return events["time"], events["event"]


def _outcomes(jobs: pl.DataFrame, lock_step: LockStep, names: pl.Series) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The jobs that are disputed, and those that are agreed."""
    disagreements = to_frame(lock_step.disagreements, "row", "time", "kind", "node")
    by_job = disagreements.group_by("row").agg(first=pl.first("time"), last=pl.last("time"))
    misses = (
        disagreements.filter(kind=waiting.MISSED)
        .group_by("row")
        .agg(pl.first("node"), missed=pl.first("time"), last_missed=pl.last("time"))
    )
    by_job = by_job.join(misses.with_columns(node=names.gather(misses["node"])), "row", "left").sort("row")
    nodes = to_series(lock_step.nodes)
    is_agreed = (nodes >= 0).scatter(by_job["row"], False)
    agreed = jobs.select("row", "held_out", "cpus", "eligible", "start", agreed=to_series(lock_step.agreed))
    agreed = agreed.filter(is_agreed).with_columns(node=names.gather(nodes.filter(is_agreed)))
    return jobs[by_job["row"]].hstack(by_job.drop("row")), agreed


def held_by(
    jobs: pl.DataFrame, holder: pl.Expr, amounts: dict[str, pl.Expr], asked: pl.DataFrame
) -> pl.DataFrame:
    """For each `row` and `time` that is `asked`: how much the running jobs of that row's holder hold.

    Clocks round, so a job is taken to end a second early. A job that starts at that very time counts.
    """
    own = jobs.select("start", "end", holder.alias("holder"), **amounts)
    names = list(amounts)
    ends = own.select("holder", -pl.col(names), time=_EARLY_END)
    questions = asked.select(
        holder=own["holder"].gather(asked["row"]), time="time", place=pl.int_range(pl.len())
    )
    changes = pl.concat([ends, own.select("holder", *names, time="start"), questions], how="diagonal")
    # Each holder's changes add up to nothing, so one running sum serves all.
    held = changes.sort("holder", "time", maintain_order=True).select(
        "place", pl.col(names).fill_null(0).cum_sum()
    )
    return held.drop_nulls("place").sort("place").drop("place")


def holder_of(*columns: str) -> pl.Expr:
    """A number for each combination of names. It sorts faster than they do."""
    return pl.struct(columns).hash() if columns else pl.repeat(0, pl.len())
