"""Replays a history on a cluster: columns go to the compiled loop, and a schedule comes back."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import polars as pl
from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common import refusals as wording
from slotwise.common.system import no_garbage_collection
from slotwise.engine import Engine
from slotwise.errors import InputError
from slotwise.formats.history import CARRIED, History, Skipped, in_ticks, with_milliseconds
from slotwise.inputs.reconcile import split_columns
from slotwise.inputs.warm_start import lead_in_end
from slotwise.model.cluster import Cluster, Node
from slotwise.model.policy import Policy
from slotwise.model.refusal import Refusal
from slotwise.model.resources import CPUS, round_up
from slotwise.simulator import outcome, refusals
from slotwise.simulator.job_columns import BATCH, JobRow, Order, RequestReader, jobs_and_rows, ranks, to_vec
from slotwise.simulator.layout import ShapeBuilder
from slotwise.simulator.loop import NEVER, Loop
from slotwise.simulator.statistics import Summary, summarize, utilization_period

if TYPE_CHECKING:
    from slotwise.simulator.gate import Gate

__all__ = ["JobRow", "Order", "Progress", "Schedule", "Stage", "schedule"]

Progress = Callable[[int, int], None]

STEP = 4096
"""Jobs between two reports of progress, and between two chances for Ctrl-C."""
COLUMNS = (
    *("job_id", "task", "user", "submit", "eligible", "start", "end", "cpus", "limit", "backfilled"),
    *("class", "account", "group", "qos", "partition", "memory_mb", "gpus", "preemptions", "hosts"),
    *("submit_ms", "start_ms", "run_ms", CARRIED),
)
PREEMPTIONS = {"job_id": pl.String, "user": pl.String, "class": pl.String} | dict.fromkeys(
    ("start", "end", "cpus"), pl.Int64
)


@dataclass(frozen=True)
class Schedule:
    jobs: pl.DataFrame
    """A row for each finished job or array task, in submit order."""
    never_run: pl.DataFrame
    """job_id, line, reason and detail of each job or array task that could not run."""
    skipped: dict[str, Skipped]
    no_effect: tuple[str, ...]
    notices: tuple[str, ...]
    shares: pl.DataFrame
    """For each class that had work: its mean share of the cluster and its due, in utilization's period."""
    preemptions: pl.DataFrame
    """A row for each attempt that was preempted."""
    records: pl.DataFrame
    """For each row of `jobs`, what the history says of it."""

    def summary(self, cluster: Cluster) -> Summary:
        return summarize(self.jobs, cluster, self.preemptions, lead_in_end(self.records))


class Stage:
    """A replay that is ready to begin: its jobs in submit order, its engine and its loop."""

    def __init__(self, history: History, cluster: Cluster, hosts: bool, order: Order | None = None) -> None:
        if not cluster.total(CPUS):
            raise InputError("the cluster has no cpus available")
        jobs, tick = with_milliseconds(history.jobs)
        reserves = bool(history.cluster) and "exclusive" in jobs and len(cluster.nodes) == 1
        if reserves and cluster.is_pool:
            jobs = _holding_all(jobs, cluster)
        jobs, self.oversized = _prepare(jobs, cluster, tick)
        jobs, self.notices = _in_classes(jobs, cluster)
        self.notices += _spread(history.jobs, jobs)
        if order is not None:
            jobs = jobs.with_columns(rank=ranks(jobs, order))
            if cluster.policy.order != "share":
                cluster = replace(cluster, policy=_without_order(cluster.policy))
        steering, self.no_effect = split_columns(jobs, cluster)
        first = jobs[in_ticks("submit", tick)][0] if len(jobs) else 0
        now = self.began = round_up(
            first if history.since is None else history.since, cluster.policy.cycle * tick
        )
        apart = []
        if history.since is not None:
            from slotwise.simulator import carrying

            jobs, apart = carrying.running_first(jobs, history.since, now, history.source), [carrying.ALONE]
        self.jobs, self.rows = jobs_and_rows(jobs, steering + apart, history.source)
        if reserves:
            self.rows = _holding_all(self.rows, cluster)
        self.reader = RequestReader(steering, cluster)

        self.engine = Engine(
            replace(cluster, timezone=cluster.timezone or history.timezone),
            now // tick,
            epoch=history.epoch,
            resources=self.reader.resources,
            bookable="reservation" in steering,
        )
        nodes = self.engine.state.node_index.nodes
        speeds = _speeds(nodes) if cluster.scale_run_times else []
        runs, gate = to_vec(self.rows[in_ticks("run", tick)]), _gate(self.jobs, tick)
        self.loop = Loop(self.engine, now, runs, speeds, hosts and len(nodes) > 1, tick, gate)
        self.layouts = ShapeBuilder(cluster, nodes)
        if history.since is not None:
            self.notices += carrying.seat(self, steering, cluster)

    def feed(self, jobs: pl.DataFrame, progress: Progress | None = None) -> None:
        """Let the next of its jobs arrive."""
        loop = self.loop
        if CARRIED in jobs:
            jobs = jobs.filter(pl.col(CARRIED).ne_missing("running"))
        optional = {"rank": 0, "array_size": 1, in_ticks("earliest_start", loop.tick): 0, "max_running": 0}
        for start in range(0, len(jobs), BATCH):
            batch = jobs.slice(start, BATCH)
            asks, ask = self.reader.read(batch, self.layouts)
            columns = [ask, to_vec(batch[in_ticks("submit", loop.tick)])]
            columns += [
                to_vec(batch[name].fill_null(usual)) if name in batch else vec[i64]()
                for name, usual in optional.items()
            ]
            for step in range(0, len(batch), STEP):
                loop.feed(asks, *(column[step : step + STEP] for column in columns))
                if progress:
                    progress(loop.finished, len(loop.runs))

    def play(self, progress: Progress | None) -> None:
        """From the first job's arrival to the last one's end."""
        loop = self.loop
        self.feed(self.jobs, progress)
        while loop.drain(STEP):
            if progress:
                progress(loop.finished, len(loop.runs))
        if progress:
            progress(len(loop.runs), len(loop.runs))


def schedule(
    history: History,
    cluster: Cluster,
    order: Order | None = None,
    progress: Progress | None = None,
    hosts: bool = True,
) -> Schedule:
    """With `hosts`, jobs on a cluster of several nodes get a column that names theirs."""
    stage = Stage(history, cluster, hosts, order)
    if cluster.sharing.classes:
        stage.loop.keep_readings()
    with no_garbage_collection():
        stage.play(progress)

    rows, loop, engine, oversized = stage.rows, stage.loop, stage.engine, stage.oversized
    if "user" not in rows:
        rows = rows.with_columns(user=pl.lit(None, pl.String))
    rows = outcome.with_hosts(outcome.with_times(rows, stage.jobs, loop), loop)
    if history.since is not None:
        from slotwise.simulator.carrying import as_begun

        rows = as_begun(rows, stage.began)
    preemptions = pl.DataFrame(schema=PREEMPTIONS)
    if cluster.sharing.classes:
        preemptions, counts = outcome.preemptions(rows, loop)
        rows = rows.with_columns(counts)
    never_run = pl.concat([oversized, outcome.never_run(rows, loop)]) if len(loop.refused) else oversized
    finished = rows.filter(pl.col("start") != NEVER) if len(loop.refused) else rows
    records = stage.rows.filter(rows["start"] != NEVER) if len(loop.refused) else stage.rows
    shares = pl.DataFrame(schema=outcome.SHARES)
    if (
        cluster.sharing.classes
        and (usage := engine.shares())
        and (span := utilization_period(finished, preemptions, lead_in_end(records)))
    ):
        shares = outcome.shares(finished, cluster.sharing, usage, loop, span)
    return Schedule(
        finished.select(name for name in COLUMNS if name in finished),
        never_run,
        refusals.tally(never_run) if len(never_run) else {},
        tuple(stage.no_effect),
        stage.notices + _notices(history, finished),
        shares,
        preemptions,
        records,
    )


def _without_order(policy: Policy) -> Policy:
    from slotwise.model.slurm import Multifactor

    slurm = policy.slurm and replace(policy.slurm, priority=Multifactor())
    return replace(policy, order="fifo", slurm=slurm)


def _in_classes(jobs: pl.DataFrame, cluster: Cluster) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Where the cluster has classes, every job is in one of them."""
    known, default = [each.name for each in cluster.sharing.classes], cluster.sharing.default_class()
    if not known:
        return jobs, ()
    given = (
        jobs["class"].cast(pl.String)
        if "class" in jobs
        else pl.repeat(None, len(jobs), dtype=pl.String, eager=True)
    )
    unknown = given.filter(~given.is_in(known))
    resolved = pl.when(given.is_in(known)).then(given).otherwise(pl.lit(default)).cast(pl.Categorical)
    names = ", ".join(unknown.unique(maintain_order=True).head(5))
    notice = f"Jobs in undefined classes ({names}) run in the default one, {default}: {len(unknown):,}."
    return jobs.with_columns(resolved.alias("class")), (notice,) if len(unknown) else ()


def _holding_all(jobs: pl.DataFrame, cluster: Cluster) -> pl.DataFrame:
    """A reservation in the queue holds every cpu of its machine, whatever size that has in the replay."""
    cpus = pl.when("exclusive").then(cluster.total(CPUS)).otherwise("cpus")
    return jobs.with_columns(cpus=cpus).drop("allocated_cpus", strict=False)


def _gate(jobs: pl.DataFrame, tick: int) -> "Gate | None":
    if tick == 1 and "after" not in jobs:
        return None
    from slotwise.simulator.dependencies import make_gate

    return make_gate(jobs)


def _prepare(jobs: pl.DataFrame, cluster: Cluster, tick: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The jobs in submit order, and those that really held more cpus than a pool has."""
    if "limit" not in jobs:
        longest = (
            pl.when(pl.col("task").is_null()).then("run").otherwise(pl.max("run").over("job_id", "submit"))
        )
        jobs = jobs.with_columns(limit=longest if "task" in jobs else "run")
    if "as_allocated" in jobs:
        from slotwise.inputs.reconcile import as_allocated

        jobs = as_allocated(jobs, cluster)
    if "line" not in jobs:
        jobs = jobs.with_row_index("line", 1)
    size = cluster.total(CPUS)
    reason, _ = wording.word(Refusal("more than there is", CPUS))
    oversized = jobs.clear().select("job_id", "line", reason=pl.lit(""), detail=pl.lit(""))
    if cluster.is_pool and "allocated_cpus" in jobs and (too_wide := jobs["allocated_cpus"] > size).any():
        detail = pl.format(f"it was given {{}}; the cluster has {size}", "allocated_cpus")
        oversized = jobs.filter(too_wide).select("job_id", "line", reason=pl.lit(reason), detail=detail)
        jobs = jobs.remove(too_wide)
    submit = in_ticks("submit", tick)
    return jobs if jobs[submit].is_sorted() else jobs.sort(submit, maintain_order=True), oversized


def _spread(given: pl.DataFrame, prepared: pl.DataFrame) -> tuple[str, ...]:
    count = prepared["nodes"].null_count() - given["nodes"].null_count() if "nodes" in given else 0
    notice = f"Jobs that no longer fit on as many nodes as they had may take any number: {count:,}."
    return (notice,) if count > 0 else ()


def _speeds(nodes: list[Node]) -> list[float]:
    slowest = min((node.speed for node in nodes if node.speed), default=1.0)
    return [(node.speed or slowest) / slowest for node in nodes]


def _notices(history: History, finished: pl.DataFrame) -> tuple[str, ...]:
    notices = []
    if "limit" not in history.jobs:
        notices.append("The history has no time limits, so each job's run time stands in for its limit.")
    if {"as_allocated", "limit"}.issubset(history.jobs.columns):
        is_late = pl.col("as_allocated") & (pl.col("run") > pl.col("limit"))
        if late := history.jobs.select(is_late.sum()).item():
            notices.append(
                f"Jobs that ran past their limit get a longer one, where the rules allow: {late:,}."
            )
    if cut := (finished["run"] > finished["limit"]).sum():
        notices.append(f"Jobs that ran past their limit end at it here: {cut:,}.")
    return tuple(notices)
