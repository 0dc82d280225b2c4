"""A replay's warm start: the jobs that ran when the history begins go on the cluster before any is scheduled.

`inputs.warm_start` finds that moment. Their past is not replayed, and they run only what they had left.
"""

from collections.abc import Iterator
from typing import Final

import polars as pl

from slotwise.formats.history import CARRIED, task_rows
from slotwise.formats.host_columns import hosts_in, require_few_hosts
from slotwise.inputs.reconcile import LAYOUT, PLACE
from slotwise.inputs.recorded import carried
from slotwise.simulator.job_columns import RequestReader, to_series, to_vec
from slotwise.simulator.loop import ReplayLoop

IS_RUNNING: Final = pl.col(CARRIED).eq_missing("running")
ALONE: Final = "_alone"
"""A column that keeps a running task apart from the rest of its array."""

_WHERE: Final = (*PLACE, *LAYOUT, "partition", "os", "arch", "node_memory_mb", "node_disk_mb")


def running_first(jobs: pl.DataFrame, since: int, now: int, source: str) -> pl.DataFrame:
    """Each running task becomes a job with what is left of its run and its limit at `now`."""
    jobs = jobs.with_columns(carried(jobs, since)).with_columns(pl.lit(None, pl.Int64).alias(ALONE))
    running = jobs.filter(IS_RUNNING)
    if running.is_empty():
        return jobs
    if "array_size" in running:
        running = task_rows(running, source).with_columns(array_size=None)
    elapsed = now - pl.col("start")
    left = (pl.col("run") - elapsed).clip(1)
    running = running.with_columns(
        pl.int_range(pl.len()).alias(ALONE),
        run=left,
        limit=(pl.col("limit") - elapsed).clip(left),
        _start="start",
        _limit="limit",
    )
    return pl.concat([running, jobs.remove(IS_RUNNING)], how="diagonal_relaxed")


def place_running(jobs: pl.DataFrame, loop: ReplayLoop, reader: RequestReader) -> tuple[str, ...]:
    """Each goes where it really ran, or else where it fits, or else to the front of the queue.

    The notices count those of the last two kinds.
    """
    left, row = jobs.filter(IS_RUNNING).with_row_index("_row"), pl.col("_row")
    moved = 0
    for pinned, columns in _on_their_hosts(left, reader):
        unplaced = _adopt(pinned.join(left, "_row", "semi", maintain_order="left"), loop, reader, columns)
        left = left.filter(row.is_in(unplaced.implode()) | ~row.is_in(pinned["_row"].implode()))
        moved = len(left)
    anywhere = [name for name in reader.columns if name not in _WHERE]
    for columns in (reader.columns, anywhere):
        left = left.filter(row.is_in(_adopt(left, loop, reader, columns).implode()))
    if len(left):
        loop.queue_rows(*reader.read(left), to_vec(left["_row"]), to_vec(left["submit"]))
    counts = {
        "Jobs that were running at the start on nodes that the cluster lacks, or that are now too small,"
        " go where they fit": moved - len(left),
        "Jobs that were running at the start but do not fit queue for the rest of their run": len(left),
    }
    return tuple(f"{sentence}: {count:,}." for sentence, count in counts.items() if count > 0)


def _on_their_hosts(running: pl.DataFrame, reader: RequestReader) -> Iterator[tuple[pl.DataFrame, list[str]]]:
    """A history does not say how a job was divided among its nodes: evenly if that fits, or else anyhow."""
    if reader.cluster.is_pool or "used_hosts" not in running:
        return
    lists = running["used_hosts"].cast(pl.String)
    require_few_hosts(lists)
    names = {text: ",".join(dict.fromkeys(hosts_in(text))) or None for text in lists.drop_nulls().unique()}
    if not any(names.values()):
        return
    jobs = running.with_columns(hosts=lists.replace_strict(names, default=None)).drop_nulls("hosts")
    jobs = jobs.with_columns(nodes=pl.col("hosts").str.count_matches(",").cast(pl.Int64) + 1, tasks="cpus")
    columns = [name for name in reader.columns if name not in _WHERE or name in ("exclusive", "partition")]
    yield jobs.sort("nodes", maintain_order=True), [*columns, "hosts", "nodes"]
    yield jobs, [*columns, "hosts", "tasks"]


def _adopt(jobs: pl.DataFrame, loop: ReplayLoop, reader: RequestReader, columns: list[str]) -> pl.Series:
    """The rows that found no place, when only these columns say what they ask for."""
    if jobs.is_empty():
        return jobs["_row"]
    unplaced = loop.adopt_rows(*reader.of_columns(columns).read(jobs), to_vec(jobs["_row"]))
    return to_series(unplaced).cast(pl.UInt32)


def with_real_starts(rows: pl.DataFrame, now: int) -> pl.DataFrame:
    """The schedule with the real start and the whole limit of each job that kept its place."""
    if "_start" not in rows:
        return rows
    kept = IS_RUNNING & (pl.col("start") == now)
    return rows.with_columns(
        start=pl.when(kept).then("_start").otherwise("start"),
        limit=pl.when(IS_RUNNING).then("_limit").otherwise("limit"),
    )
