"""Stops a replay at one instant, and tells what the engine then has running, waiting and planned."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import polars as pl

from slotwise.common.system import no_garbage_collection
from slotwise.engine.jobs import Job, Run
from slotwise.formats.history import History, in_ticks
from slotwise.model.cluster import Cluster
from slotwise.model.resources import FOREVER, round_up
from slotwise.model.snapshot import RunningJob, Snapshot, WaitingJob
from slotwise.simulator.asks import owner_of
from slotwise.simulator.columns import to_series
from slotwise.simulator.loop import NEVER
from slotwise.simulator.portrait import waiting_jobs
from slotwise.simulator.schedule import Stage
from slotwise.simulator.tasks import numbers_by_row

Row = dict[str, Any]


def snapshot_at(history: History, cluster: Cluster, time: int) -> Snapshot:
    """Just after the pass at a time on the history's clock. The snapshot's own times are Unix seconds."""
    stage = Stage(history, cluster, hosts=False)
    cycle, tick = cluster.policy.cycle, stage.loop.tick
    last_pass = (time - time % (cycle or 1)) * tick
    with no_garbage_collection():
        stage.feed(stage.jobs.filter(pl.col(in_ticks("submit", tick)) <= last_pass))
        stage.loop.stop_after(last_pass)
        instant = _Instant(stage, time, history.epoch)
        running, waiting = instant.running(), instant.waiting()
    return Snapshot(
        time + history.epoch,
        "replay",
        _in_unix_time(cluster, history),
        running,
        waiting,
        start_delay=round_up(time, cycle) - time,
        notices=list(stage.notices),
    )


def _in_unix_time(cluster: Cluster, history: History) -> Cluster:
    def moved(moment: datetime | int | None) -> datetime | int | None:
        return moment + history.epoch if isinstance(moment, int) else moment

    reservations = (replace(r, start=moved(r.start), end=moved(r.end)) for r in cluster.reservations)
    return replace(cluster, reservations=tuple(reservations), timezone=cluster.timezone or history.timezone)


class _Instant:
    def __init__(self, stage: Stage, time: int, epoch: int) -> None:
        self._stage, self._time, self._epoch = stage, time, epoch
        self._engine = stage.engine
        self._runs = sorted(stage.loop.running(), key=_row_of)

    def running(self) -> list[RunningJob]:
        rows = self._stage.rows[[_row_of(run) for run in self._runs]].iter_rows(named=True)
        return [self._running(run, row) for run, row in zip(self._runs, rows, strict=True)]

    def waiting(self) -> list[WaitingJob]:
        return waiting_jobs(self._engine, self._queue(), [], self._epoch)

    def _queue(self) -> list[tuple[Job, WaitingJob]]:
        """Made anew from the table, since the engine keeps no list, and between passes has not seen all."""
        stage, engine = self._stage, self._engine
        jobs = self._unstarted()
        if jobs.is_empty():
            return []
        asks, ask = stage.reader.read(jobs, stage.layouts)
        queue = []
        for place, row in enumerate(jobs.iter_rows(named=True)):
            eligible = max(row["submit"], row.get("earliest_start") or 0)
            job = Job(row["number"], asks.take(ask[place], engine), 0, row["left"], eligible)
            if job.group.requests:
                queue.append((job, self._waiting(job, row)))
        return queue

    def _unstarted(self) -> pl.DataFrame:
        """A row for each job that has arrived, with its `number` and the tasks that are `left` to start."""
        rows, loop = self._stage.rows, self._stage.loop
        left = rows.with_columns(number=numbers_by_row(self._stage.jobs), row=pl.int_range(pl.len())).filter(
            to_series(loop.starts) == NEVER,
            pl.col(in_ticks("submit", loop.tick)) <= self._time * loop.tick,
            ~pl.col("row").is_in([_row_of(run) for run in self._runs]),
            ~pl.col("number").is_in(list(loop.refused)[::2]),
        )
        return left.with_columns(left=pl.len().over("number")).unique("number", maintain_order=True)

    def _running(self, run: Run, row: Row) -> RunningJob:
        start, limit = run.start + self._epoch, run.request.time_limit
        has_own_id = "task" in self._stage.jobs and row["task"] is not None
        return RunningJob(
            f"{row['job_id']}_{row['task']}"
            if has_own_id or (row.get("array_size") or 1) > 1
            else str(row["job_id"]),
            owner_of(row),
            start,
            start + limit if limit < FOREVER else None,
            self._engine.holds(run.request, run.allocation),
            run.group.shapes[run.request.shape].scope.partition,
            row["submit"] + self._epoch,
        )

    def _waiting(self, job: Job, row: Row) -> WaitingJob:
        earliest, gate = row.get("earliest_start"), self._stage.loop.gate
        is_dependent = gate is not None and job.number in gate.dependent
        return WaitingJob(
            str(row["job_id"]),
            owner_of(row),
            row["submit"] + self._epoch,
            job.group.shapes,
            job.waiting,
            state="dependent" if is_dependent else "deferred" if job.eligible > self._time else "idle",
            reason=f"after job {row['after']}" if is_dependent else "",
            earliest_start=earliest + self._epoch if earliest else 0,
        )


def _row_of(run: Run) -> int:
    return run.job.number + run.task
