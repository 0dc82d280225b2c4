"""A history: the table of jobs that every reader returns and every writer takes.

A reader drops the records that it cannot use through a RowFilter, so that each is accounted for.

## Slotwise's table

The table is CSV, Parquet or a data frame. The columns {REQUIRED} are required, though `start` and `end` can
stand in for `run`. An empty cell elsewhere means that the job does not say. Resources are totals for one job
or array task.

{COLUMNS:table}

A column such as `resource:fpga` holds a custom resource, and `resource:class:NAME` holds Maui's class slots.
`stats` reads the columns from `queued` on. They steer a replay only at its start and through inferred nodes.

An array's tasks start in the order of their rows. Those that differ in submit time or in what they ask for
count as separate arrays. A `limit` may also be `unlimited` or `Partition_Limit`, and a replay cuts a run at
its limit. A `node_set` is written like `oneof:feature:a,b`. Without `total_used_memory_mb`, that is
`used_memory_mb` times the tasks or nodes. GPU hours count the `gpu_share`, and in a replay such jobs share a
node's GPUs.

{MILLISECONDS} repeat their columns in milliseconds.
With both `submit_ms` and `run_ms`, a replay keeps the events within a second in their order. Policies and
limits still count whole seconds. A value in milliseconds counts only where it agrees with its column in
seconds, so you may edit the seconds alone. A time agrees if it rounds down to that, and a run if it is the
nearest second but at least 1.

A time or duration may be 2^53 seconds, and an amount 2^40. Rows with an `array_size` may stand for
{FREE_TASKS} tasks, and {TASKS_A_ROW} more for each row. A history's host lists may name
{common.hostlist.MOST_HOSTS} nodes, in {formats.host_columns.FREE_MENTIONS} mentions and
{formats.host_columns.MENTIONS_A_LIST} more for each list.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from typing import Final, Literal

import polars as pl

from slotwise.errors import InputError
from slotwise.model.cluster import Cluster
from slotwise.model.resources import LARGEST_AMOUNT

Purpose = Literal["replay", "stats", "convert"]
"""Why a history is read. Formats differ by it in which records are usable, and in what has no effect."""

REQUIRED: Final = ("job_id", "submit", "run", "cpus")

FREE_TASKS: Final = 10_000_000
TASKS_A_ROW: Final = 100
"""Rows may stand for so many tasks on average, beyond FREE_TASKS, which is the queue's largest array."""

MS: Final = 1000
MILLISECONDS: Final = ("submit_ms", "run_ms", "start_ms", "earliest_start_ms")
"""Each repeats a column more exactly, and counts only where `whole_seconds` agrees with that one."""

RESOURCE_PREFIX: Final = "resource:"
"""An Int64 column `resource:fpga` holds each job's total of the custom resource `fpga`."""

COLUMNS: Final[dict[str, type[pl.DataType]]] = {
    "job_id": pl.String,  # A number or any text. It is Int64 when every id is a plain number.
    "task": pl.String,  # The row is this task of the array `job_id`, with its own run time.
    "submit": pl.Int64,  # When the job arrived, which is at least 0.
    "run": pl.Int64,  # How long it really ran, even beyond its limit. It is at least 1.
    "cpus": pl.Int64,  # Its cpus, which are at least 1.
    "limit": pl.Int64,  # The time asked for. Empty is no limit, and with 0, -1 or no column it is `run`.
    "limit_guessed": pl.Boolean,  # The record had no limit, and the run time stands in.
    "start": pl.Int64,  # When it really started.
    "earliest_start": pl.Int64,  # It may not start before this.
    "after": pl.String,  # The ids of earlier jobs that must have ended, in any way: `3,4`.
    "array_size": pl.Int64,  # The row stands for this many equal tasks.
    "max_running": pl.Int64,  # The most tasks of the array that run at a time.
    "cancelled_after": pl.Int64,  # It never started, and left the queue so long after `submit`.
    # Who
    "user": pl.String,  # Its user.
    "group": pl.String,  # Its group.
    "account": pl.String,  # Its account.
    "class": pl.String,  # Its class.
    "qos": pl.String,  # Its QOS.
    "attributes": pl.String,  # Free words for reservations' access lists: `big,night`.
    # How much
    "memory_mb": pl.Int64,  # Its memory.
    "disk_mb": pl.Int64,  # Its disk.
    "swap_mb": pl.Int64,  # Its swap space.
    "gpus": pl.Int64,  # Its GPUs.
    "gpu_share": pl.Float64,  # The part of its one GPU that it held, if it shared that: `0.25`.
    "licenses": pl.String,  # The licences that it holds: `matlab:2,ansys`.
    # How it is laid out
    "nodes": pl.Int64,  # It is spread evenly over exactly this many nodes.
    "tasks": pl.Int64,  # The totals divide into this many equal tasks.
    "tasks_per_node": pl.Int64,  # The tasks on each node. It wins over `nodes`.
    "exclusive": pl.Boolean,  # It shares its nodes with no other job.
    "asked_cpus": pl.Int64,  # What it asked for, where it was given more. Slurm's priority goes by it.
    "as_allocated": pl.Boolean,  # It held this, so it may pass its limit and take unequal nodes.
    "task_groups": pl.String,  # Node counts or hosts, with tasks and features: `2:ppn=4:fast+n7:ppn=2`.
    "alternatives": pl.String,  # Other task counts, each with its limit if any: `8@1800,16@`.
    # Where
    "partition": pl.String,  # The partition in which it must run.
    "reservation": pl.String,  # The reservation in which it must run, or `*` for any that admits it.
    "features": pl.String,  # The features that its nodes must all have: `fast,ib`.
    "os": pl.String,  # The operating system that they must have.
    "arch": pl.String,  # The architecture that they must have.
    "node_cpus": pl.String,  # A test of their cpus, with any of `< <= == != >= >`: `==8`.
    "node_memory_mb": pl.String,  # A test of their memory: `>=16G`.
    "node_disk_mb": pl.String,  # A test of their disk.
    "hosts": pl.String,  # The nodes that it may use: `a,b` or `a[1-4]`.
    "node_set": pl.String,  # `oneof`, `anyof` or `firstof`; `feature`, `memory` or `speed`; and values.
    # What happened. These do not steer a replay.
    "queued": pl.Int64,  # When it became eligible, where that is not `submit`.
    "allocated_cpus": pl.Int64,  # The cpus that it was given.
    "used_partition": pl.String,  # The partition in which it ran.
    "used_hosts": pl.String,  # The nodes on which it ran: `n[1-2],g7`.
    "cpu_seconds": pl.Float64,  # The cpu time that it used, over all cpus.
    "used_memory_mb": pl.Int64,  # The most that any one of its tasks used.
    "total_used_memory_mb": pl.Int64,  # The most that all its tasks used at once.
    "span_seconds": pl.Int64,  # From start to end, where that is not `run`, as after a suspension.
    "requeues": pl.Int64,  # Its earlier attempts. `start` and `run` are those of the last.
    "lost_seconds": pl.Int64,  # How long those ran.
    "backfilled": pl.Boolean,  # It was backfilled.
    "status": pl.String,  # `completed`, `failed`, `cancelled`, or the source's own word in lower case.
    **dict.fromkeys(MILLISECONDS, pl.Int64),
    "line": pl.UInt32,  # Where the record stands in its file, from 1. Reading sets it.
}
"""Only REQUIRED are always there, and never null. Null elsewhere means that the job does not say.

Text columns may be Categorical instead of String. The comments go into the reference.
"""

CANCELLED: Final = "cancelled_after"
RECORD: Final = "_record"
"""A column that numbers a history's records, since ids may repeat."""
HELD: Final = "_held"
FOLLOWS: Final = "_follows"
"""Learned columns: for how many seconds a job was held, and the RECORD for whose end it waited.

Unlike `earliest_start` and `after`, they count as waiting.
"""
CHAIN: Final = "_chain"
"""A column that numbers the jobs that a scenario has split. Each piece waits for the row before it."""
LATER: Final = "_later"
"""A column that is true for the jobs from after the history's `until`, which a replay runs and leaves out."""
CARRIED: Final = "carried"
"""A column of schedules that is `running` or `waiting` for the jobs from before the history's `since`."""


@dataclass(frozen=True)
class Skipped:
    """The records that were left out for one reason."""

    count: int
    """How many there are."""
    first_line: int
    """The line of the first."""
    example: str = ""
    """What was wrong with the first one: a field's value or its job's id, never the record's text."""


@dataclass(frozen=True)
class History:
    """The jobs of a file, with all else that it says and all that was left out."""

    jobs: pl.DataFrame
    """The jobs in the file's order, with [the columns of Slotwise's table](formats.md#slotwises-table)."""
    source: str = ""
    """The file's name, for messages."""
    format: str = ""
    """The name of its format."""
    skipped: dict[str, Skipped] = field(default_factory=dict)
    """By reason. Every record of the file is either here or in `jobs`."""
    no_effect: tuple[str, ...] = ()
    """Names of the fields that held values but change nothing in what was asked for."""
    notices: tuple[str, ...] = ()
    """Whole sentences on what was assumed or repaired."""
    machine_cpus: int | None = None
    """The size of the machine, if the file states it."""
    epoch: int = 0
    """The Unix time of the history's time 0."""
    timezone: tzinfo | None = None
    """The zone of its dates, if it states one."""
    cluster: Cluster | None = None
    """The cluster of the queue from which it came. A file keeps only the node's resources."""
    since: int | None = None
    """The start of the period that it covers, if it also has earlier jobs that lasted until then."""
    until: int | None = None
    """The end of that period, if it is stated."""
    has_unix_times: bool = False
    """A scheduler wrote its times so, and they tell nothing of the site's time zone."""
    may_be_cut: bool = False
    """Its format is one that is exported by period, so its jobs are searched for such a start."""
    slurm_version: str = ""
    """The version of the Slurm from which it came, if the source tells it."""
    cancelled: pl.DataFrame | None = None
    """The jobs that were cancelled while they waited, with `cancelled_after`. They are `skipped` too."""
    attempts: pl.DataFrame | None = None
    """The real times of the jobs that were preempted or requeued, by the `line` that stands for each."""
    earlier: pl.DataFrame | None = None
    """The jobs that were over by `since`, if the history has all of them for some time before it."""
    later: pl.DataFrame | None = None
    """The jobs from after `until` that may have competed with the others. They are among `skipped` too."""


# For readers

SkipRule = tuple[str, pl.Expr, pl.Expr | str]
"""A reason, the condition on which a row is dropped for it, and the example to show."""

LONGEST_EXAMPLE: Final = 120


class RowFilter:
    """Drops the records that cannot be used, and counts them by reason.

    One serves all the chunks of a file, and any number of passes over each.
    """

    def __init__(self) -> None:
        self._tallies: dict[str, Skipped] = {}

    @property
    def skipped(self) -> dict[str, Skipped]:
        return dict(sorted(self._tallies.items(), key=lambda item: item[1].first_line))

    def drop(self, rows: pl.DataFrame, rules: Sequence[SkipRule]) -> pl.DataFrame:
        """Return the rows that meet no rule's condition. `rows` has a column `line`.

        A row counts under the first rule that it meets. A null condition is not met.
        """
        if not rules:
            return rows
        bad = rows.select(pl.any_horizontal(rule[1] for rule in rules).fill_null(False)).to_series()
        if not bad.any():
            return rows
        self._count(rows.filter(bad), rules)
        return rows.filter(~bad)

    def add(self, reason: str, found: Skipped) -> None:
        if known := self._tallies.get(reason):
            first = min(known, found, key=lambda tally: tally.first_line)
            found = replace(first, count=known.count + found.count)
        self._tallies[reason] = found

    def _count(self, dropped: pl.DataFrame, rules: Sequence[SkipRule]) -> None:
        first_met = pl.coalesce(pl.when(rule[1]).then(index) for index, rule in enumerate(rules))
        reasons = dropped.select(first_met).to_series()
        for index in reasons.unique().sort():
            reason, _, example = rules[index]
            rows = dropped.filter(reasons == index)
            first = rows.slice(rows["line"].arg_min() or 0, 1)
            text = example if isinstance(example, str) else first.select(example.cast(pl.String)).item()
            self.add(reason, Skipped(rows.height, first["line"].item(), (text or "")[:LONGEST_EXAMPLE]))


def unpack(packed: bytes, dtype: type[pl.DataType], width: int) -> pl.Series:
    """The column that compiled code wrote as little-endian numbers of `width` bytes."""
    if not packed:
        return pl.Series(dtype=dtype)
    column: pl.Series = pl.Series([packed]).bin.reinterpret(dtype=pl.Array(dtype, len(packed) // width))[0]
    return column


def join_chunks(chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """One table of jobs from a reader's chunks, without the optional columns that say nothing."""
    jobs = pl.concat([chunk.drop(_silent_columns(chunk)) for chunk in chunks], how="diagonal_relaxed")
    order = {name: place for place, name in enumerate(COLUMNS)}
    return jobs.select(jobs[name] for name in sorted(jobs.columns, key=lambda n: order.get(n, len(order))))


def _silent_columns(jobs: pl.DataFrame) -> list[str]:
    always = (*REQUIRED, "limit", "line")  # an empty limit says that there is none
    return [c.name for c in jobs.iter_columns() if c.name not in always and c.null_count() == len(c)]


# For those who take a history


def with_columns_or_null(jobs: pl.DataFrame, types: Mapping[str, type[pl.DataType]]) -> pl.LazyFrame:
    absent = {name: pl.lit(None, dtype) for name, dtype in types.items() if name not in jobs.columns}
    return jobs.lazy().with_columns(**absent)


def in_period(jobs: pl.DataFrame) -> pl.DataFrame:
    """Without those that LATER marks."""
    return jobs.remove(LATER).drop(LATER) if LATER in jobs else jobs


def with_tally(skipped: dict[str, Skipped], reason: str, jobs: pl.DataFrame) -> dict[str, Skipped]:
    """With these jobs as the ones that were left out for a reason."""
    line = jobs["line"][0] if "line" in jobs else 1
    return skipped | {reason: Skipped(len(jobs), line, f"job {jobs['job_id'][0]}")}


def numbered(history: History) -> History:
    """With the column RECORD."""
    return replace(history, jobs=history.jobs.drop(RECORD, strict=False).with_row_index(RECORD))


def task_rows(jobs: pl.DataFrame, source: str) -> pl.DataFrame:
    """A row for each task of an array, numbered in the column `task`."""
    if "array_size" not in jobs:
        return jobs
    rows = jobs.with_columns(place=pl.int_ranges(array_sizes(jobs, source))).explode("place")
    task = pl.when(pl.col("array_size") > 1).then("place").otherwise("task") if "task" in jobs else "place"
    return rows.with_columns(task=task).drop("place")


def array_sizes(jobs: pl.DataFrame, source: str) -> pl.Series:
    """How many tasks each row stands for, for a caller that is about to make a row of each."""
    sizes = jobs["array_size"].fill_null(1)
    if sizes.cast(pl.Float64).sum() > FREE_TASKS + TASKS_A_ROW * len(sizes):
        line = jobs["line"][sizes.arg_max() or 0] if "line" in jobs else None
        problem = f"the arrays have more than {FREE_TASKS:,} tasks in all, and {TASKS_A_ROW} for each row"
        raise InputError(problem, source, line)
    return sizes


def whole_seconds(name: str) -> pl.Expr:
    """A column from its namesake in milliseconds. A run is the nearest second, but at least 1."""
    exact = pl.col(f"{name}_ms")
    return (((exact + MS // 2) // MS).clip(1) if name == "run" else exact // MS).alias(name)


def with_milliseconds(jobs: pl.DataFrame) -> tuple[pl.DataFrame, int]:
    """The jobs with every `_ms` column filled, or with none; and the ticks in a second.

    The engine counts whole seconds, in a replay as in the queue. A finer clock only keeps the events
    within a second in their order, and keeps short tasks short.
    """
    times = [time for name in MILLISECONDS if (time := name.removesuffix("_ms")) in jobs]
    is_fine = "submit_ms" in jobs and "run_ms" in jobs and "alternatives" not in jobs
    if not is_fine or jobs.select((pl.max_horizontal(times) > LARGEST_AMOUNT).any()).item():
        return jobs.drop(MILLISECONDS, strict=False), 1
    return jobs.with_columns(_in_milliseconds(jobs, name).alias(f"{name}_ms") for name in times), MS


def in_ticks(name: str, tick: int) -> str:
    """The column that has a time on the replay's clock."""
    return name if tick == 1 else f"{name}_ms"


def _in_milliseconds(jobs: pl.DataFrame, name: str) -> pl.Expr:
    """Where the two disagree, someone has edited the seconds, and they count."""
    if f"{name}_ms" not in jobs:
        return pl.col(name) * MS
    return pl.when(whole_seconds(name) == pl.col(name)).then(f"{name}_ms").otherwise(pl.col(name) * MS)
