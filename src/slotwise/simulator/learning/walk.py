"""A walk of an engine through a real schedule, in lock-step, with its results as tables."""

from dataclasses import replace
from typing import Final, NamedTuple

import polars as pl
from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.system import no_garbage_collection
from slotwise.engine import Engine, LockStep, RealJobs
from slotwise.inputs.learned import Rule
from slotwise.inputs.reconcile import split_columns
from slotwise.model import waiting
from slotwise.model.classes import Sharing
from slotwise.model.cluster import Cluster, machine_of
from slotwise.model.slurm import Preemption
from slotwise.simulator.job_columns import RequestReader, resource_columns, to_frame, to_series, to_vec
from slotwise.simulator.layout import ShapeBuilder
from slotwise.simulator.learning.real_schedule import RealSchedule

STEP: Final = 1 << 17
"""Events between two chances for Ctrl-C."""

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


def walk_through(
    real: RealSchedule, cluster: Cluster, probes: pl.DataFrame = NO_PROBES, jobs: pl.DataFrame | None = None
) -> Walk:
    """`probes` have a `row`, and a `time` at which it waits. `jobs` may be a part of the schedule."""
    jobs, cluster = real.jobs if jobs is None else jobs, _without_interruptions(cluster)
    steering, _ = split_columns(jobs, cluster)
    probes = probes.sort("time", "row")
    times, events = _events(jobs, probes)
    engine = Engine(
        replace(cluster, timezone=cluster.timezone or real.history.timezone),
        times[0],
        epoch=real.history.epoch,
        resources=list(resource_columns(steering).values()),
        bookable="reservation" in steering,
    )
    nodes = engine.state.node_index.nodes
    requests, request_of_job = RequestReader(steering, cluster, ShapeBuilder(cluster, nodes)).read(jobs)
    with no_garbage_collection():
        groups = [requests.take(request, engine) for request in request_of_job]
        rows = RealJobs(groups, to_vec(jobs["start"]), to_vec(jobs["end"]), *_nodes_of(real, jobs, engine))
        lock_step = LockStep(engine, rows, real.tolerance, real.least_retry)
        cuts = times.search_sorted(times.gather_every(STEP), "left").unique().sort().to_list()
        for begin, end in zip(cuts, [*cuts[1:], len(times)], strict=True):
            lock_step.walk(to_vec(times[begin:end]), to_vec(events[begin:end]))
    answers = to_frame(lock_step.answers, "obstacle", "in_service")
    names = pl.Series([machine_of(node.name) for node in nodes])
    return Walk(*_outcomes(jobs, lock_step, names), probes.hstack(answers), engine.state.resources)


def _nodes_of(real: RealSchedule, jobs: pl.DataFrame, engine: Engine) -> tuple[vec[i64], list[vec[i64]]]:
    if not real.hosts:
        return vec[i64](), []
    lists = jobs["used_hosts"].cast(pl.String)
    known = [each for each in lists.unique() if each in real.hosts]
    slots: list[vec[i64]] = [vec[i64]()]
    for each in known:
        spans = map(engine.state.node_index.span, real.hosts[each])
        slots.append(vec[i64]([slot for first, count in spans for slot in range(first, first + count)]))
    places = lists.replace_strict(known, range(1, len(slots)), default=0, return_dtype=pl.Int64)
    return to_vec(places), slots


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
