"""A snapshot of a replay: what the engine has running, waiting and planned at the time that it is stopped."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

import polars as pl

from slotwise.common.files import StrPath, check_output
from slotwise.common.system import caller, no_garbage_collection
from slotwise.engine import Job, Run, running_job, take_snapshot
from slotwise.errors import InputError
from slotwise.formats.history import CANCELLED, CARRIED, History, in_ticks, with_columns_or_null
from slotwise.formats.maui.config import is_node_centric, qos_access
from slotwise.formats.requests import parse_names
from slotwise.inputs.config import ReplayOptions
from slotwise.inputs.histories import HistorySource
from slotwise.inputs.pipeline import prepare
from slotwise.inputs.warm_start import checked_on_clock
from slotwise.model.cluster import Cluster
from slotwise.model.priority import IDLE_JOBS
from slotwise.model.resources import FOREVER, round_up
from slotwise.model.snapshot import AT_ITS_CAP, MOST_ENDED, EndedJob, RunningJob, Snapshot, WaitingJob
from slotwise.simulator.job_columns import numbers_by_row, owner_of, to_series
from slotwise.simulator.loop import NEVER
from slotwise.simulator.schedule import Simulation
from slotwise.simulator.warm_start import IS_RUNNING

Row = dict[str, Any]


def replay_until(
    source: HistorySource | None, options: ReplayOptions, at: int | str | datetime, out: StrPath | None
) -> Snapshot:
    """`out` is where the caller will save it."""
    inputs = prepare(source, options, partial(_check, out))
    history, cluster = inputs.history, inputs.cluster
    time = checked_on_clock(at, history.epoch, cluster.timezone or history.timezone or UTC, "--at")
    if history.since is not None and time < history.since:
        raise InputError(f"--at {at} is before the history starts, at {history.since} on its clock")
    snapshot = snapshot_at(history, cluster, time)
    snapshot.caller = caller()
    if maui := inputs.config.maui:
        snapshot.node_centric, snapshot.qos_access = (
            is_node_centric(maui.parameters),
            qos_access(maui.parameters),
        )
    snapshot.notices[:0] = [*history.notices, *inputs.assumed, *_skipped(history)]
    if not (snapshot.running or snapshot.waiting):
        snapshot.notices += _outside(history, time)
    return snapshot


def _check(out: StrPath | None, source: HistorySource | None, *other_inputs: object) -> None:
    if source is None:
        raise InputError("--at is a time in a replay, so it needs --from HISTORY")
    if out is not None:
        check_output(out, source, *other_inputs)


def _skipped(history: History) -> list[str]:
    count = sum(each.count for each in history.skipped.values())
    return [f"Records of the history that were skipped: {count:,}. A replay tells why."] if count else []


def _outside(history: History, time: int) -> list[str]:
    first, last = history.jobs.select(first=pl.min("submit"), last=pl.max("submit")).row(0)
    if first is None or first <= time <= last:
        return []
    return [f"The cluster is empty at {time}: on the history's clock, jobs arrive from {first} to {last}."]


def snapshot_at(history: History, cluster: Cluster, time: int) -> Snapshot:
    """Just after the pass at a time on the history's clock. The snapshot's own times are Unix seconds."""
    return next(snapshots_at(history, cluster, [time]))


def snapshots_at(history: History, cluster: Cluster, times: Iterable[int]) -> Iterator[Snapshot]:
    """Of one replay, at rising times."""
    _refuse_what_is_only_replayed(cluster)
    simulation = Simulation(history, cluster, hosts=False)
    cycle, tick, fed = cluster.policy.cycle, simulation.loop.tick, -FOREVER
    for time in times:
        last_pass = (time - time % (cycle or 1)) * tick
        with no_garbage_collection():
            simulation.feed(
                simulation.jobs.filter(pl.col(in_ticks("submit", tick)).is_between(fed + 1, last_pass))
            )
            simulation.loop.stop_after(last_pass)
            if cluster.policy.slurm is None:  # so that jobs are ranked as the next pass would rank them
                simulation.engine.advance(round_up(time, cycle))
            jobs, fed = _StoppedJobs(simulation, time, history.epoch), last_pass
            described = _in_unix_time(_with_nodes_out(cluster, simulation), history, time)
            snapshot = take_snapshot(
                simulation.engine, "replay", described, time, jobs.running(), jobs.waiting()
            )
        snapshot.notices, snapshot.ended = list(simulation.notices), jobs.ended()
        yield snapshot


def _refuse_what_is_only_replayed(cluster: Cluster) -> None:
    """Advice would not heed these, and would promise starts that the replay does not give."""
    rules = {
        "closed hours": cluster.closed_hours,
        "outages of some cpus": any(each.cpus for each in cluster.outages),
        "limits on idle jobs": any(IDLE_JOBS in limit.most for limit in cluster.policy.limits),
    }
    if stated := [name for name, rule in rules.items() if rule]:
        raise InputError(f"a snapshot cannot hold {' or '.join(stated)}; leave them out of the cluster file")


def _with_nodes_out(cluster: Cluster, simulation: Simulation) -> Cluster:
    """A scheduler knows only which nodes are out of service now."""
    if not cluster.outages:
        return cluster
    out = simulation.engine.nodes_out_of_service()
    nodes = (
        replace(node, available=False, state="drained") if node.name in out else node
        for node in cluster.nodes
    )
    return replace(cluster, nodes=tuple(nodes), outages=())


def _in_unix_time(cluster: Cluster, history: History, time: int) -> Cluster:
    """With only the reservations that are known by then."""

    def moved(moment: datetime | int | None) -> datetime | int | None:
        return moment + history.epoch if isinstance(moment, int) else moment

    known = (r for r in cluster.reservations if r.known_from is None or r.known_from <= time)
    reservations = (replace(r, start=moved(r.start), end=moved(r.end), known_from=None) for r in known)
    return replace(cluster, reservations=tuple(reservations), timezone=cluster.timezone or history.timezone)


class _StoppedJobs:
    """The jobs of a stopped simulation, as a snapshot lists them."""

    def __init__(self, simulation: Simulation, time: int, epoch: int) -> None:
        self._simulation, self._time, self._epoch = simulation, time, epoch
        self._engine = simulation.engine
        self._runs = sorted(simulation.loop.running(), key=_row_of)
        self._tasks_running = Counter(run.job.number for run in self._runs)

    def running(self) -> list[RunningJob]:
        rows = self._simulation.rows[[_row_of(run) for run in self._runs]].iter_rows(named=True)
        return [self._running(run, row) for run, row in zip(self._runs, rows, strict=True)]

    def waiting(self) -> dict[Job, WaitingJob]:
        """Made anew from the table, since the engine keeps no list, and between passes has not seen all."""
        simulation, engine = self._simulation, self._engine
        jobs = self._unstarted()
        if jobs.is_empty():
            return {}
        requests, request_of_job = simulation.reader.read(jobs)
        pairs = [] if simulation.loop.held is None else list(simulation.loop.held.released)
        released = dict(zip(pairs[::2], pairs[1::2], strict=True))
        queue = {}
        for place, row in enumerate(jobs.iter_rows(named=True)):
            eligible = max(row["submit"], row.get("earliest_start") or 0, released.get(row["number"], 0))
            job = Job(row["number"], requests.take(request_of_job[place], engine), 0, row["left"], eligible)
            if job.group.requests:
                queue[job] = self._waiting(job, row)
        return queue

    def ended(self) -> list[EndedJob]:
        """The last to end comes last."""
        loop, rows = self._simulation.loop, self._simulation.rows
        starts, runs = to_series(loop.starts), to_series(loop.runs)
        rows = rows.with_columns(end=starts + runs, run=(runs // loop.tick).clip(1)).filter(starts != NEVER)
        rows = rows.remove(pl.col(CANCELLED).is_not_null()) if CANCELLED in rows else rows
        rows = rows.remove(IS_RUNNING) if CARRIED in rows else rows  # of which only the rest was replayed
        texts = dict.fromkeys(("user", "account", "qos", "partition"), pl.String)
        amounts = dict.fromkeys(("nodes", "memory_mb", "gpus"), pl.Int64)
        last = with_columns_or_null(
            rows.sort("end", maintain_order=True).tail(MOST_ENDED), {**texts, **amounts}
        )
        table = last.select(
            pl.col(*texts).cast(pl.String).fill_null(""),
            pl.col("submit") + self._epoch,
            "run",
            pl.col("limit").fill_null(FOREVER),
            "cpus",
            pl.col(*amounts).fill_null(0),
        )
        return list(map(EndedJob._make, table.collect().iter_rows()))

    def _unstarted(self) -> pl.DataFrame:
        """A row for each job that has arrived, with its `number` and the tasks that are `left` to start."""
        rows, loop = self._simulation.rows, self._simulation.loop
        left = rows.with_columns(
            number=numbers_by_row(self._simulation.jobs), row=pl.int_range(pl.len())
        ).filter(
            to_series(loop.starts) == NEVER,
            pl.col(in_ticks("submit", loop.tick)) <= self._time * loop.tick,
            ~pl.col("row").is_in([_row_of(run) for run in self._runs]),
            ~pl.col("number").is_in(list(loop.refused)[::2]),
        )
        if CANCELLED in left:
            left = left.remove(pl.col("submit") + pl.col(CANCELLED) <= self._time)
        return left.with_columns(left=pl.len().over("number")).unique("number", maintain_order=True)

    def _running(self, run: Run, row: Row) -> RunningJob:
        start, limit = run.start + self._epoch, run.request.time_limit
        has_own_id = "task" in self._simulation.jobs and row["task"] is not None
        job = RunningJob(
            f"{row['job_id']}_{row['task']}"
            if has_own_id or (row.get("array_size") or 1) > 1
            else str(row["job_id"]),
            owner_of(row),
            start,
            start + limit + run.suspended if limit < FOREVER else None,
            {},
            submit=row["submit"] + self._epoch,
            suspended=run.suspended_at < FOREVER,
        )
        return running_job(self._engine, run, job)

    def _waiting(self, job: Job, row: Row) -> WaitingJob:
        held = self._simulation.loop.held
        earliest = job.eligible if job.eligible > row["submit"] else row.get("earliest_start")
        is_at_cap = 0 < (row.get("max_running") or 0) <= self._tasks_running[job.number]
        is_dependent = held is not None and job.number in held.dependent
        return WaitingJob(
            str(row["job_id"]),
            owner_of(row),
            row["submit"] + self._epoch,
            job.group.shapes,
            job.waiting,
            state="dependent" if is_dependent else "deferred" if job.eligible > self._time else "idle",
            reason=f"after job {row['after']}" if is_dependent else AT_ITS_CAP if is_at_cap else "",
            earliest_start=earliest + self._epoch if earliest else 0,
            after=tuple(parse_names(str(row["after"]))) if is_dependent else (),
        )


def _row_of(run: Run) -> int:
    return run.job.number + run.task
