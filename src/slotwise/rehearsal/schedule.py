"""Replays a history on a cluster: columns go to the compiled loop, and a schedule comes back."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl
from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.calendar import Clock
from slotwise.engine.engine import Engine
from slotwise.engine.refusal import Refusal
from slotwise.errors import InputError
from slotwise.formats.fields import unpack
from slotwise.formats.history import History, Skipped
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import CPUS, FOREVER
from slotwise.rehearsal import refusals
from slotwise.rehearsal.asks import AskReader
from slotwise.rehearsal.columns import BATCH, to_pairs, to_series, to_vec
from slotwise.rehearsal.modelled import split_columns
from slotwise.rehearsal.native.loop import NEVER, Loop
from slotwise.rehearsal.order import JobRow, Order, ranks

__all__ = ["JobRow", "Order", "Progress", "Schedule", "schedule"]

Progress = Callable[[int, int], None]

MOST_TASKS = 100_000_000
STEP = 4096
"""Jobs between two reports of progress, and between two chances for Ctrl-C."""
CARRIED = ("class", "account", "group", "qos", "partition", "memory_mb", "gpus")


@dataclass(frozen=True)
class Schedule:
    jobs: pl.DataFrame
    """A row for each finished job or array task, in submit order."""
    never_run: pl.DataFrame
    """job_id, line, reason and detail of each job or array task that could not run."""
    skipped: dict[str, Skipped]
    no_effect: tuple[str, ...]
    notices: tuple[str, ...]


def schedule(
    history: History,
    cluster: Cluster,
    order: Order | None = None,
    progress: Progress | None = None,
    hosts: bool = True,
) -> Schedule:
    """With `hosts`, jobs on a cluster of several nodes get a column that names theirs."""
    if not cluster.total(CPUS):
        raise InputError("the cluster has no cpus available")
    jobs, oversized = _prepare(history, cluster)
    if order is not None:
        jobs = jobs.with_columns(rank=ranks(jobs, order))
    steering, idle = split_columns(jobs, cluster)
    reader = AskReader(steering, cluster)
    rows = _task_rows(jobs, history)

    now = jobs["submit"].first() or 0
    assert isinstance(now, int)
    clock = Clock(history.epoch, cluster.timezone or history.timezone)
    engine = Engine(cluster, now, clock, reader.resources, "reservation" in steering)
    nodes = engine.atlas.nodes
    speeds = _speeds(nodes) if cluster.scale_run_times else []
    loop = Loop(engine, now, to_vec(rows["run"]), speeds, hosts and len(nodes) > 1)
    with _no_garbage_collection():
        _feed(loop, jobs, reader, progress)

    rows = _with_outcome(rows, loop, nodes)
    never_run = pl.concat([oversized, _never_run(rows, loop)])
    finished = rows.filter(pl.col("start") != NEVER) if len(loop.refused) else rows
    notices = _notices(history, finished)
    return Schedule(_columns(finished), never_run, refusals.tally(never_run), tuple(idle), notices)


def _prepare(history: History, cluster: Cluster) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The jobs in submit order, and those that really held more cpus than a pool has."""
    jobs = history.jobs
    if "limit" not in jobs:
        jobs = jobs.with_columns(limit="run")
    if "line" not in jobs:
        jobs = jobs.with_row_index("line", 1)
    size = cluster.total(CPUS)
    reason, _ = refusals.word(Refusal("more than there is", CPUS))
    oversized = jobs.clear().select("job_id", "line", reason=pl.lit(""), detail=pl.lit(""))
    if cluster.is_pool and "allocated_cpus" in jobs and (too_wide := jobs["allocated_cpus"] > size).any():
        detail = pl.format(f"it was given {{}}; the cluster has {size}", "allocated_cpus")
        oversized = jobs.filter(too_wide).select("job_id", "line", reason=pl.lit(reason), detail=detail)
        jobs = jobs.remove(too_wide)
    return jobs if jobs["submit"].is_sorted() else jobs.sort("submit", maintain_order=True), oversized


def _task_rows(jobs: pl.DataFrame, history: History) -> pl.DataFrame:
    if "array_size" not in jobs:
        return jobs
    sizes = jobs["array_size"].fill_null(1)
    if sizes.cast(pl.Float64).sum() > MOST_TASKS:
        raise InputError(f"the arrays have more than {MOST_TASKS:,} tasks in all", history.source)
    return jobs.with_columns(task=pl.int_ranges(sizes)).explode("task")


def _speeds(nodes: list[Node]) -> list[float]:
    slowest = min((node.speed for node in nodes if node.speed), default=1.0)
    return [(node.speed or slowest) / slowest for node in nodes]


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """The engine leaves no cycles behind, and its many live objects make each collection slow."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _feed(loop: Loop, jobs: pl.DataFrame, reader: AskReader, progress: Progress | None) -> None:
    for start in range(0, len(jobs), BATCH):
        batch = jobs.slice(start, BATCH)
        asks, ask = reader.read(batch)
        optional = {"rank": 0, "array_size": 1, "earliest_start": 0}
        columns = [ask, to_vec(batch["submit"])]
        columns += [
            to_vec(batch[n].fill_null(usual)) if n in batch else vec[i64]() for n, usual in optional.items()
        ]
        for step in range(0, len(batch), STEP):
            loop.feed(asks, *(column[step : step + STEP] for column in columns))
            if progress:
                progress(loop.begun, len(loop.runs))
    while loop.drain(STEP):
        if progress:
            progress(loop.begun, len(loop.runs))
    if progress:
        progress(len(loop.runs), len(loop.runs))


def _with_outcome(rows: pl.DataFrame, loop: Loop, nodes: list[Node]) -> pl.DataFrame:
    start = to_series(loop.starts)
    eligible = pl.max_horizontal("submit", "earliest_start") if "earliest_start" in rows else pl.col("submit")
    backfilled = unpack(bytes(loop.backfilled), pl.UInt8, 1).cast(pl.Boolean)
    rows = rows.with_columns(
        eligible=eligible, start=start, end=start + to_series(loop.runs), backfilled=backfilled
    )
    if loop.reshaped:
        index, cpus, limit = pl.DataFrame(loop.reshaped, orient="row")
        rows = rows.with_columns(
            rows["cpus"].clone().scatter(index, cpus),
            rows["limit"].clone().scatter(index, limit.replace(FOREVER, None)),
        )
    rows = rows.drop("hosts", strict=False)
    if len(loop.hosts):
        seats = to_pairs(loop.hosts, "row", "node")
        names = pl.Series([node.name for node in nodes]).gather(seats["node"])
        joined = seats.with_columns(hosts=names).group_by("row").agg(pl.col("hosts").str.join(","))
        place = pl.repeat(None, len(rows), dtype=pl.UInt32, eager=True)
        place.scatter(joined["row"], pl.int_range(len(joined), dtype=pl.UInt32, eager=True))
        rows = rows.with_columns(joined["hosts"].gather(place))
    return rows


def _never_run(rows: pl.DataFrame, loop: Loop) -> pl.DataFrame:
    refused = to_pairs(loop.refused, "number", "refusal").sort("number")
    missing = (rows["start"] == NEVER).arg_true()
    job = refused["number"].search_sorted(missing.cast(pl.Int64), side="right").head(len(missing)) - 1
    words = refusals.worded(loop.refusals)[refused["refusal"].gather(job)]
    return rows.select("job_id", "line")[missing].hstack(words)


def _columns(rows: pl.DataFrame) -> pl.DataFrame:
    if "user" not in rows:
        rows = rows.with_columns(user=pl.lit(None, pl.String))
    wanted = ("job_id", "task", "user", "submit", "eligible", "start", "end", "cpus", "limit", "backfilled")
    return rows.select(name for name in (*wanted, *CARRIED, "hosts") if name in rows)


def _notices(history: History, finished: pl.DataFrame) -> tuple[str, ...]:
    notices = []
    if "limit" not in history.jobs:
        notices.append("The history has no time limits, so each job's run time stands in for its limit.")
    if cut := (finished["run"] > finished["limit"]).sum():
        notices.append(f"Jobs that ran past their limit end at it here: {cut:,}.")
    return tuple(notices)
