"""What users do when a scenario lowers the longest time that a job may ask for.

A job that ran within the new bound asks for that much. A longer one is split into a chain of jobs, each of
which waits for the one before it, or is clipped.

## A lower time limit

When a scenario lowers a `MaxTime`, a `MaxWall` or `jobs.max_time`, a job that ran within the new bound asks
for the bound. `long_jobs` says what becomes of one that ran longer:

- `split`, the default, runs it as a chain of pieces that restart at no cost. Each begins to wait when the one
  before ends, and the job waits as long as they do together. Split tasks of an array are not bound by its
  throttle.
- `clip` ends it at the bound. The page says how much work is lost, and the scenario is never called better.
- `refuse` does not run it, nor any other job that asks for too long.
"""

from dataclasses import replace
from typing import Final, Literal, NamedTuple, get_args

import polars as pl

from slotwise.common.text import suggestion
from slotwise.engine import Engine
from slotwise.errors import InputError
from slotwise.formats.history import CHAIN, RECORD, History, task_rows, with_columns_or_null
from slotwise.inputs.job_groups import JobGroup
from slotwise.inputs.pipeline import Inputs
from slotwise.inputs.reconcile import wall_times
from slotwise.inputs.recorded import carried
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner, Scope, Shape, TaskGroup
from slotwise.model.priority import SECONDS
from slotwise.model.resources import CPUS, FOREVER

Treatment = Literal["split", "clip", "refuse"]
MOST_PIECES: Final = 20_000_000

_OWNER: Final = ("user", "group", "account", "class", "qos")
_MOST, _PIECE, _PIECES, _DONE = "_most", "_piece", "_pieces", "_done"


class Clipped(NamedTuple):
    """The jobs that end early, and the work that they lose."""

    jobs: int
    """How many there are."""
    cpu_seconds: float
    """The work that they lose."""


NONE_CLIPPED: Final = Clipped(0, 0.0)


def parse_treatment(text: str) -> Treatment:
    for each in get_args(Treatment):
        if each == text.strip().lower():
            treatment: Treatment = each
            return treatment
    raise InputError(f"long_jobs cannot be {text!r}; {suggestion(text, get_args(Treatment))}")


def within_time_limits(
    inputs: Inputs, baseline: Inputs, max_times: dict[JobGroup, int], treatment: Treatment
) -> tuple[Inputs, Clipped]:
    """A scenario's inputs, in which no job is newly too long. `max_times` bind besides its cluster's."""
    inputs = _with_lowered_max_times(inputs, baseline)
    history, cluster = inputs.history, inputs.cluster
    bounds = _bounds(cluster)
    is_as_before = bounds == _bounds(baseline.cluster) and history.jobs.equals(baseline.history.jobs)
    if not max_times and (is_as_before or treatment == "refuse" or not bounds):
        return inputs, NONE_CLIPPED
    if treatment == "refuse":
        raise InputError("jobs.max_time refuses no job; to refuse some, lower a limit of the cluster")
    jobs = _with_limits(history.jobs)
    own = (pl.when(group.required_members(jobs, cluster)).then(most) for group, most in max_times.items())
    jobs = jobs.with_columns(pl.min_horizontal(_longest(jobs, cluster), *own).alias(_MOST))
    before = _with_limits(baseline.history.jobs)
    was_refused = pl.col(RECORD).is_in(
        before[RECORD].filter(before["limit"] > _longest(before, baseline.cluster)).implode()
    )
    is_over = (pl.col("limit").fill_null(FOREVER) > pl.col(_MOST)) & ~was_refused.fill_null(False)
    jobs = jobs.with_columns(pl.when(is_over, pl.col(_MOST) > 0).then(_MOST).alias(_MOST))
    if not jobs[_MOST].count():
        if max_times:
            raise InputError("jobs.max_time would change nothing: no job asks for longer")
        return inputs, NONE_CLIPPED
    jobs, notices, clipped = _shortened(replace(history, jobs=jobs), treatment)
    return replace(inputs, history=replace(history, jobs=jobs), assumed=inputs.assumed + notices), clipped


def _with_lowered_max_times(inputs: Inputs, baseline: Inputs) -> Inputs:
    """A MaxTime that jobs really passed is relaxed, but not one that the scenario's own file lowers."""
    old, new = (
        {each.name: each.max_time or FOREVER for each in (side.config.cluster or side.cluster).partitions}
        for side in (baseline, inputs)
    )
    if not (lowered := {name: most for name, most in new.items() if most < old.get(name, 0)}):
        return inputs
    partitions = (replace(p, max_time=lowered.get(p.name, p.max_time)) for p in inputs.cluster.partitions)
    relaxed = tuple(f"Some jobs really ran in {name} outside its MaxTime" for name in lowered)
    assumed = tuple(each for each in inputs.assumed if not each.startswith(relaxed))
    return replace(inputs, cluster=replace(inputs.cluster, partitions=tuple(partitions)), assumed=assumed)


def _bounds(cluster: Cluster) -> list[object]:
    """All that is stated on how long a job may be."""
    of_partitions = [(each.name, each.max_time) for each in cluster.partitions if each.max_time]
    return [*of_partitions, *wall_times(cluster)]


def _with_limits(jobs: pl.DataFrame) -> pl.DataFrame:
    return jobs if "limit" in jobs else jobs.with_columns(limit="run")


def _longest(jobs: pl.DataFrame, cluster: Cluster) -> pl.Series:
    """The longest limit with which the engine takes each job, or null."""
    names = (*_OWNER, "partition")
    keys = (
        with_columns_or_null(jobs, dict.fromkeys(names, pl.String))
        .select(pl.col(names).cast(pl.String).fill_null(""))
        .collect()
    )
    distinct, state = keys.unique(), Engine(replace(cluster, reservations=(), outages=()), 0).state
    partitions = {each.name: each for each in cluster.partitions}

    def longest(owner: Owner, named: str) -> int | None:
        named = named if partitions else ""
        nodes = max(1, partitions[named].min_nodes) if named in partitions else 1
        group = state.unlimited_group([Shape([TaskGroup(nodes, {CPUS: 1}, 1)], 1, Scope(named))], owner)
        if not group.requests:
            return None
        bounds = [each.most for each in state.limits.binding(group) if each.measure == SECONDS]
        if partitions and not state.admission.lifts(group.owner, group.partition(), "PartitionTimeLimit"):
            bounds.append(max(partitions[each.partition].max_time or FOREVER for each in group.requests))
        return most if (most := min(bounds, default=FOREVER)) < FOREVER else None

    found = [longest(Owner(*owner), partition) for *owner, partition in distinct.iter_rows()]
    distinct = distinct.with_columns(pl.Series(_MOST, found, pl.Int64))
    return keys.join(distinct, names, "left", maintain_order="left")[_MOST]


def _shortened(history: History, treatment: Treatment) -> tuple[pl.DataFrame, tuple[str, ...], Clipped]:
    """The jobs that are too long have _MOST. One that runs at the history's start has that much more."""
    jobs, most, run, limit = history.jobs, pl.col(_MOST), pl.col("run"), pl.col("limit")
    done = pl.lit(0)
    if history.since is not None and "start" in jobs:
        is_running = carried(jobs, history.since) == "running"
        done = pl.when(is_running).then(history.since - pl.col("start")).otherwise(0)
    left = pl.min_horizontal(run, limit) - done
    jobs = jobs.with_columns(done.alias(_DONE), (-(-left // most)).clip(1).fill_null(1).alias(_PIECES))
    is_long, sizes = pl.col(_PIECES) > 1, pl.col("array_size").fill_null(1) if "array_size" in jobs else 1
    lost = (pl.col("cpus").cast(pl.Float64) * (left - most) * sizes).filter(is_long).sum()
    shorter, long, pieces, lost_seconds = jobs.select(
        shorter=((most.is_not_null() & ~is_long) * sizes).sum(),
        long=(is_long * sizes).sum(),
        pieces=(pl.col(_PIECES).cast(pl.Float64) * is_long * sizes).sum(),
        lost=lost,
    ).row(0)
    notices = [f"Jobs that ask for the new longest time and end within it: {shorter:,}."] * bool(shorter)
    if long and treatment == "clip":
        jobs = jobs.with_columns(run=pl.when(is_long).then(pl.col(_DONE) + most).otherwise(run))
    elif long:
        if pieces > MOST_PIECES:
            raise InputError(f"the jobs would be split into more than {MOST_PIECES:,} pieces")
        jobs = _split(jobs, history.source)
        notices.append(
            f"Longer jobs run as {pieces:,.0f} pieces that restart at no cost. Split jobs: {long:,}."
        )
    shortened = pl.when(most.is_null()).then(limit).otherwise(pl.min_horizontal(limit, pl.col(_DONE) + most))
    clipped = Clipped(long, lost_seconds) if treatment == "clip" else NONE_CLIPPED
    return jobs.with_columns(limit=shortened).drop(_MOST, _DONE, _PIECES), tuple(notices), clipped


def _split(jobs: pl.DataFrame, source: str) -> pl.DataFrame:
    """The pieces of a job or an array task follow each other in the table, and share a CHAIN."""
    is_long, piece, most, done = pl.col(_PIECES) > 1, pl.col(_PIECE), pl.col(_MOST), pl.col(_DONE)
    jobs = jobs.with_row_index("_row")
    long = task_rows(jobs.filter(is_long), source).drop("array_size", "max_running", strict=False)
    long = long.with_row_index(CHAIN).with_columns(pl.int_ranges(_PIECES).alias(_PIECE)).explode(_PIECE)
    before = pl.when(piece > 0).then(done + piece * most).otherwise(0)
    run = pl.when(piece + 1 < pl.col(_PIECES)).then(done + (piece + 1) * most).otherwise("run") - before
    only_first = [pl.when(piece == 0).then(name).alias(name) for name in ("start",) if name in long]
    long = long.with_columns(
        *only_first, (done * (piece == 0)).alias(_DONE), run=run, limit=pl.col("limit") - before
    )
    joined = pl.concat([jobs.remove(is_long), long.drop(_PIECE)], how="diagonal_relaxed")
    return joined.sort("_row", maintain_order=True).drop("_row")
