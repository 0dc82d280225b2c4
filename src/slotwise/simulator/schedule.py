"""Replays a history on a cluster: columns go to the compiled loop, and a schedule comes back.

## The jobs file

`--jobs-out` writes `.csv`, `.csv.gz` or `.parquet`, with a row for each finished job or array task. Ids and
times are the history's own. The columns are always `job_id`, `user`, `submit`, `eligible`, `start`, `end`,
`cpus` and `limit`, which is empty for none. These are added where they apply:

- `task`, `class`, `account`, `group`, `qos`, `partition`, `memory_mb` and `gpus`, if the history has them
- `submit_ms`, `start_ms` and `run_ms`, if it has milliseconds
- `backfilled`, in a replay or if the history records it
- `carried`, which is `running` or `waiting` for the jobs from before the period
- `preemptions`, in a replay with classes, where `start` is that of the attempt that finished
- `hosts`, in a replay on several nodes
- `used_cpu_seconds`, in `stats` if the history records it
"""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Final

import polars as pl
from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.refusals import word
from slotwise.common.system import no_garbage_collection
from slotwise.engine import Engine, ShareUsage
from slotwise.errors import InputError
from slotwise.formats.history import (
    CANCELLED,
    CARRIED,
    CHAIN,
    FOLLOWS,
    LATER,
    RECORD,
    History,
    Skipped,
    in_period,
    in_ticks,
    unpack,
    with_milliseconds,
)
from slotwise.inputs.reconcile import as_allocated, split_columns
from slotwise.inputs.warm_start import lead_in_end
from slotwise.model.classes import Sharing
from slotwise.model.cluster import Cluster, Node
from slotwise.model.policy import Policy
from slotwise.model.priority import Priority
from slotwise.model.refusal import Refusal
from slotwise.model.resources import CPUS, FOREVER, round_up
from slotwise.model.slurm import Multifactor
from slotwise.simulator import warm_start
from slotwise.simulator.job_columns import (
    BATCH,
    WAITS_FROM,
    Order,
    RequestReader,
    held_jobs,
    jobs_and_rows,
    numbers_by_row,
    ranks,
    resource_columns,
    to_frame,
    to_series,
    to_vec,
    with_learned_delays,
)
from slotwise.simulator.layout import ShapeBuilder
from slotwise.simulator.loop import NEVER, ReplayLoop
from slotwise.simulator.statistics import AMOUNTS, Summary, summarize, utilization_period

Progress = Callable[[int, int], None]

STEP: Final = 4096
"""Jobs between two reports of progress, and between two chances for Ctrl-C."""
COLUMNS: Final = (
    *("job_id", "task", "user", "submit", "eligible", "start", "end", "cpus", "limit", "backfilled"),
    *(
        "class",
        "account",
        "group",
        "qos",
        "partition",
        "memory_mb",
        "gpus",
        "gpu_share",
        "preemptions",
        "suspended",
        "hosts",
    ),
    *("submit_ms", "start_ms", "run_ms", CARRIED),
)
PREEMPTIONS: Final = {"job_id": pl.String, "user": pl.String, "class": pl.String} | dict.fromkeys(
    ("start", "end", "cpus"), pl.Int64
)
SHARES: Final = {
    "class": pl.String,
    "policy": pl.String,
    "priority": pl.Int64,
    "weight": pl.Int64,
    "jobs": pl.Int64,
    "share": pl.Float64,
    "due": pl.Float64,
}


@dataclass(frozen=True)
class Schedule:
    """What became of each job in a replay."""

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
    until: int | None = None
    """The end of the history's period. The jobs from after it are in none of the tables."""

    def summary(self, cluster: Cluster) -> Summary:
        summary = summarize(self.jobs, cluster, self.preemptions, lead_in_end(self.records), self.until)
        if CHAIN not in self.records:
            return summary
        held = {
            each.name: getattr(summary, each.name) for each in fields(summary) if "utilization" in each.name
        }
        return replace(summarize(self.whole_jobs(), None), **held)

    def whole_jobs(self) -> pl.DataFrame:
        """`jobs` with RECORD, and one row for the pieces of a split job. It waits as long as they all do."""
        jobs = self.jobs.with_columns(self.records[RECORD])
        if CHAIN not in self.records:
            return jobs
        jobs, is_piece = jobs.with_columns(self.records[CHAIN]), pl.col(CHAIN).is_not_null()
        end, run = pl.max("end").over(CHAIN), (pl.col("end") - pl.col("start")).sum().over(CHAIN)
        joined = jobs.filter(is_piece).with_columns(start=end - run, end=end).unique(CHAIN, keep="first")
        return pl.concat([jobs.remove(is_piece), joined.sort(CHAIN)]).drop(CHAIN)


def schedule(
    history: History,
    cluster: Cluster,
    order: Order | None = None,
    progress: Progress | None = None,
    hosts: bool = True,
) -> Schedule:
    """With `hosts`, jobs on a cluster of several nodes get a column that names theirs."""
    simulation = Simulation(history, cluster, hosts, order)
    with no_garbage_collection():
        simulation.run(progress or _ignore_progress)
    return simulation.schedule()


def _ignore_progress(done: int, total: int) -> None:
    pass


class Simulation:
    """One replay: its jobs in submit order, its engine and its loop."""

    def __init__(self, history: History, cluster: Cluster, hosts: bool, order: Order | None = None) -> None:
        if not cluster.total(CPUS):
            raise InputError("the cluster has no cpus available")
        jobs, tick = with_milliseconds(with_learned_delays(history.jobs))
        reserves_machine = bool(history.cluster) and "exclusive" in jobs and len(cluster.nodes) == 1
        if reserves_machine and cluster.is_pool:
            jobs = _holding_all(jobs, cluster)
        jobs, self._oversized = _without_oversized(completed(jobs, cluster), cluster)
        spread = _spread_notices(history.jobs, jobs)
        if cluster.policy.slurm and history.cancelled is not None and tick == 1:
            jobs = _with_cancelled(jobs, history.cancelled)
        submit = in_ticks("submit", tick)
        jobs = jobs if jobs[submit].is_sorted() else jobs.sort(submit, maintain_order=True)
        jobs, self.notices = _in_classes(jobs, cluster.sharing)
        self.notices += spread
        if order is not None:
            jobs = jobs.with_columns(rank=ranks(jobs, order))
            cluster = replace(cluster, policy=_without_order(cluster.policy))
        elif CHAIN in jobs:
            cluster = replace(cluster, policy=_by_age(cluster.policy))
        steering, self._no_effect = split_columns(jobs, cluster)

        first = jobs[submit][0] if len(jobs) else 0
        now = round_up(first if history.since is None else history.since, cluster.policy.cycle * tick)
        if history.since is not None:
            jobs = warm_start.running_first(jobs, history.since, now, history.source)
        self.jobs, self.rows = jobs_and_rows(jobs, [*steering, warm_start.ALONE, CANCELLED], history.source)
        if reserves_machine:
            self.rows = _holding_all(self.rows, cluster)

        self._history, self._sharing, self._began = history, cluster.sharing, now
        self.engine = Engine(
            replace(cluster, timezone=cluster.timezone or history.timezone),
            now // tick,
            epoch=history.epoch,
            resources=list(resource_columns(steering).values()),
            bookable="reservation" in steering,
        )
        nodes = self.engine.state.node_index.nodes
        self.loop = ReplayLoop(
            self.engine,
            now,
            runs=to_vec(self.rows[in_ticks("run", tick)]),
            speeds=_speeds(nodes) if cluster.scale_run_times else [],
            hosts=hosts and len(nodes) > 1,
            tick=tick,
            held=held_jobs(self.jobs)
            if tick > 1 or {"after", FOLLOWS, CHAIN} & {*self.jobs.columns}
            else None,
        )
        if cluster.outages and "status" in self.rows:
            self.engine.state.never_requeued.update((self.rows["status"] == "node_fail").arg_true())
        self.reader = RequestReader(steering, cluster, ShapeBuilder(cluster, nodes))
        if history.since is not None:
            self.notices += warm_start.place_running(self.jobs, self.loop, self.reader)

    def feed(self, jobs: pl.DataFrame, progress: Progress = _ignore_progress) -> None:
        """Let the next of its jobs arrive."""
        loop = self.loop
        if CARRIED in jobs:
            jobs = jobs.remove(warm_start.IS_RUNNING)
        optional = {"rank": 0, "array_size": 1, in_ticks("earliest_start", loop.tick): 0, "max_running": 0}
        optional[CANCELLED] = -1
        for start in range(0, len(jobs), BATCH):
            batch = jobs.slice(start, BATCH)
            requests, request_of_job = self.reader.read(batch)
            columns = [request_of_job, to_vec(batch[in_ticks("submit", loop.tick)])]
            columns += [
                to_vec(batch[name].fill_null(usual)) if name in batch else vec[i64]()
                for name, usual in optional.items()
            ]
            for step in range(0, len(batch), STEP):
                loop.feed(requests, *(column[step : step + STEP] for column in columns))
                progress(loop.finished, len(loop.runs))

    def run(self, progress: Progress) -> None:
        """From the first job's arrival to the last one's end."""
        loop = self.loop
        if self._sharing.classes:
            loop.keep_readings()
        self.feed(self.jobs, progress)
        while not loop.is_over():
            loop.drain(STEP)
            progress(len(loop.runs) if loop.is_over() else loop.finished, len(loop.runs))

    def schedule(self) -> Schedule:
        """What the loop noted while it ran, as tables."""
        loop, records, never_run = self.loop, self.rows, self._oversized
        rows = records if "user" in records else records.with_columns(user=pl.lit(None, pl.String))
        rows = _with_hosts(_with_times(rows, self.jobs, loop), loop)
        if self._history.since is not None:
            rows = warm_start.with_real_starts(rows, self._began)
        preemptions, shares = pl.DataFrame(schema=PREEMPTIONS), pl.DataFrame(schema=SHARES)
        if self._sharing.classes or len(loop.preempted) or len(loop.cancelled):
            preemptions, counts = _preemptions(rows, loop)
            rows = rows.with_columns(counts)
        if len(loop.suspensions):
            rows = _with_suspensions(rows, loop)
        if loop.finished < len(rows) or CANCELLED in rows or LATER in rows:
            is_job = _is_reported(rows)
            unstarted = _unstarted(rows, self.jobs, (rows["start"] == NEVER) & is_job, loop)
            never_run, has_run = pl.concat([never_run, unstarted]), (rows["start"] != NEVER) & is_job
            rows, records = rows.filter(has_run), records.filter(has_run)
        usage = self.engine.shares() if self._sharing.classes else None
        until = self._history.until
        if usage and (period := utilization_period(rows, preemptions, lead_in_end(records), until)):
            shares = _shares(rows, self._sharing, usage, loop, period)
        return Schedule(
            jobs=rows.select(name for name in COLUMNS if name in rows),
            never_run=never_run,
            skipped=_by_reason(never_run) if len(never_run) else {},
            no_effect=tuple(self._no_effect),
            notices=self.notices
            + _limit_notices(self._history, rows)
            + _preemption_notices(loop, self._sharing),
            shares=shares,
            preemptions=preemptions,
            records=records,
            until=until,
        )


def _holding_all(jobs: pl.DataFrame, cluster: Cluster) -> pl.DataFrame:
    """A reservation in the queue holds every cpu of its machine, whatever size that has in the replay."""
    cpus = pl.when("exclusive").then(cluster.total(CPUS)).otherwise("cpus")
    return jobs.with_columns(cpus=cpus).drop("allocated_cpus", strict=False)


def completed(jobs: pl.DataFrame, cluster: Cluster) -> pl.DataFrame:
    """With a `limit` and a `line`, and requests under which what really ran can run again."""
    if "limit" not in jobs:
        of_array = pl.max("run").over("job_id", "submit")
        longest = pl.when(pl.col("task").is_null()).then("run").otherwise(of_array)
        jobs = jobs.with_columns(limit=longest if "task" in jobs else "run")
    if "as_allocated" in jobs:
        jobs = as_allocated(jobs, cluster)
    return jobs if "line" in jobs else jobs.with_row_index("line", 1)


def _with_cancelled(jobs: pl.DataFrame, cancelled: pl.DataFrame) -> pl.DataFrame:
    """They wait and hold plans like the others, but are in no figure. They add no column."""
    schema = {name: jobs.schema[name] for name in cancelled.columns if name in jobs}
    alike = cancelled.select(*(pl.col(name).cast(dtype) for name, dtype in schema.items()), CANCELLED)
    return pl.concat([jobs, alike], how="diagonal")


def _is_reported(rows: pl.DataFrame) -> pl.Series:
    """Jobs that were cancelled while they waited, or that came after the period, only compete."""
    counts = rows[CANCELLED].is_null() if CANCELLED in rows else pl.repeat(True, len(rows), eager=True)
    return counts & rows[LATER].ne_missing(True) if LATER in rows else counts


def _without_oversized(jobs: pl.DataFrame, cluster: Cluster) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The other jobs, and the rows of `never_run` for those that really held more cpus than a pool has."""
    size = cluster.total(CPUS)
    if not (
        cluster.is_pool and "allocated_cpus" in jobs and (too_wide := jobs["allocated_cpus"] > size).any()
    ):
        return jobs, jobs.clear().select("job_id", "line", reason=pl.lit(""), detail=pl.lit(""))
    reason, _ = word(Refusal("more than there is", CPUS))
    detail = pl.format(f"it was given {{}}; the cluster has {size}", "allocated_cpus")
    oversized = in_period(jobs.filter(too_wide)).select(
        "job_id", "line", reason=pl.lit(reason), detail=detail
    )
    return jobs.remove(too_wide), oversized


def _in_classes(jobs: pl.DataFrame, sharing: Sharing) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """Where the cluster has classes, every job is in one of them."""
    known, default = [each.name for each in sharing.classes], sharing.default_class()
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


def _spread_notices(given: pl.DataFrame, prepared: pl.DataFrame) -> tuple[str, ...]:
    count = prepared["nodes"].null_count() - given["nodes"].null_count() if "nodes" in given else 0
    notice = f"Jobs that no longer fit on as many nodes as they had may take any number: {count:,}."
    return (notice,) if count > 0 else ()


def _without_order(policy: Policy) -> Policy:
    """So that the jobs' ranks decide. Under fair share they decide only among a user's jobs."""
    if policy.order == "share":
        return policy
    slurm = policy.slurm and replace(policy.slurm, priority=Multifactor())
    return replace(policy, order="fifo", slurm=slurm)


def _by_age(policy: Policy) -> Policy:
    """So that the next piece of a split job goes to the end of the queue, as if it were submitted anew."""
    is_by_submit = policy.order == "fifo" and not policy.slurm
    return replace(policy, order="priority", priority=Priority()) if is_by_submit else policy


def _speeds(nodes: list[Node]) -> list[float]:
    slowest = min((node.speed for node in nodes if node.speed), default=1.0)
    return [(node.speed or slowest) / slowest for node in nodes]


def _with_times(rows: pl.DataFrame, jobs: pl.DataFrame, loop: ReplayLoop) -> pl.DataFrame:
    start, run = to_series(loop.starts), to_series(loop.runs)
    end = start + run
    if loop.tick > 1:
        rows = rows.with_columns(start_ms=start, run_ms=run)
        start, end = start // loop.tick, end // loop.tick
    eligible = pl.max_horizontal("submit", "earliest_start") if "earliest_start" in rows else pl.col("submit")
    if loop.held is not None and len(loop.held.released):
        number, second = to_frame(loop.held.released, "number", "second")
        eligible = pl.max_horizontal(eligible, numbers_by_row(jobs).replace_strict(number, second, default=0))
    if WAITS_FROM in rows:
        eligible = pl.coalesce(WAITS_FROM, eligible)
    backfilled = unpack(bytes(loop.backfilled), pl.UInt8, 1).cast(pl.Boolean)
    rows = rows.with_columns(eligible=eligible, start=start, end=end, backfilled=backfilled)
    if not loop.reshaped:
        return rows
    index, cpus, limit = pl.DataFrame(loop.reshaped, orient="row").sort("column_0")
    return rows.with_columns(
        rows["cpus"].clone().scatter(index, cpus),
        rows["limit"].clone().scatter(index, limit.replace(FOREVER, None)),
    )


def _with_hosts(rows: pl.DataFrame, loop: ReplayLoop) -> pl.DataFrame:
    """Replaces the hosts that jobs asked for with those that they ran on."""
    rows = rows.drop("hosts", strict=False)
    if not len(loop.host_list_of):
        return rows
    return rows.with_columns(hosts=pl.Series(loop.host_lists).gather(to_series(loop.host_list_of)))


def _unstarted(rows: pl.DataFrame, jobs: pl.DataFrame, is_one: pl.Series, loop: ReplayLoop) -> pl.DataFrame:
    """The rows of `never_run` for the jobs that the engine refused, or that waited to the end."""
    number, refusal = to_frame(loop.refused, "number", "refusal").unique("number")
    refusals = [*loop.refusals, Refusal("no turn")]
    words = pl.DataFrame(list(map(word, refusals)), {"reason": pl.String, "detail": pl.String}, orient="row")
    of_row = numbers_by_row(jobs).filter(is_one).replace_strict(number, refusal, default=len(loop.refusals))
    return rows.select("job_id", "line").filter(is_one).hstack(words[of_row])


def _by_reason(never_run: pl.DataFrame) -> dict[str, Skipped]:
    example = pl.format("job {}: {}", "job_id", "detail")
    reasons = never_run.sort("line", maintain_order=True).group_by("reason", maintain_order=True)
    rows = reasons.agg(pl.len(), pl.col("line").first(), example.first()).iter_rows()
    return {reason: Skipped(count, line, example) for reason, count, line, example in rows}


def _preemptions(rows: pl.DataFrame, loop: ReplayLoop) -> tuple[pl.DataFrame, pl.Series]:
    """The attempts that were preempted, and how many each row had."""
    attempts = to_frame(loop.preempted, "row", "start", "end")
    whose = rows.select(name for name in ("job_id", "task", "user", "class") if name in rows)[attempts["row"]]
    held = rows.select(name for name in AMOUNTS.values() if name in rows)[attempts["row"]]
    table = whose.hstack(attempts.drop("row")).hstack(held)
    table = table.filter(_is_reported(rows).gather(attempts["row"]))
    row, count = pl.concat([attempts["row"], to_series(loop.cancelled)]).value_counts()
    return table, pl.zeros(len(rows), pl.UInt32, eager=True).scatter(row, count).alias("preemptions")


def _with_suspensions(rows: pl.DataFrame, loop: ReplayLoop) -> pl.DataFrame:
    """A job ends later by as long as its last attempt was suspended."""
    times = to_frame(loop.suspensions, "row", "since", "until")
    times = times.filter(times["until"] > rows["start"].gather(times["row"]))
    row, seconds = times.group_by("row").agg((pl.col("until") - pl.col("since")).sum())
    suspended = pl.zeros(len(rows), pl.Int64, eager=True).scatter(row, seconds)
    return rows.with_columns(suspended=suspended, end=pl.col("end") + suspended)


def _preemption_notices(loop: ReplayLoop, sharing: Sharing) -> tuple[str, ...]:
    counts = {
        "Attempts that preemption or a failed node stopped, and that ran again from the start": (
            0 if sharing.classes else len(loop.preempted) // 3
        ),
        "Jobs that preemption or a failed node ended early": len(loop.cancelled),
        "Times that a job was suspended": len(loop.suspensions) // 3,
    }
    return tuple(f"{sentence}: {count:,}." for sentence, count in counts.items() if count)


def _shares(
    finished: pl.DataFrame, sharing: Sharing, usage: ShareUsage, loop: ReplayLoop, period: tuple[int, int]
) -> pl.DataFrame:
    readings, width = list(loop.readings), 1 + 3 * len(usage.classes)
    before, after = (_reading_at(time, readings, width) for time in period)
    means = [(last - first) / (period[1] - period[0]) for first, last in zip(before, after, strict=True)]
    jobs = dict(finished["class"].value_counts().iter_rows())
    given = {each.name: each for each in sharing.classes}
    rows = []
    for each, share, used, due in zip(usage.classes, means[1::3], means[2::3], means[3::3], strict=True):
        if each.name in jobs:
            # A due is on the scale of `used`. A class that held nothing in the period shows that scale later.
            scale = share / used if used else usage.dominant_seconds(each) / (each.used_seconds or 1)
            rules, owed = given[each.name], due * scale if each.preemptible else None
            rows.append((each.name, rules.policy, rules.priority, rules.weight, jobs[each.name], share, owed))
    return pl.DataFrame(rows, SHARES, orient="row")


def _reading_at(time: int, readings: list[float], width: int) -> list[float]:
    """Between the rows before and after it."""
    row = max(bisect_right(readings[::width], time) - 1, 0) * width
    before, after = readings[row : row + width], readings[row + width : row + 2 * width]
    if not after:
        return before
    part = max(time - before[0], 0) / (after[0] - before[0])
    return [first + part * (last - first) for first, last in zip(before, after, strict=True)]


def _limit_notices(history: History, finished: pl.DataFrame) -> tuple[str, ...]:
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
