"""The queue's finished tasks as a history, ready for `replay` and `stats`.

## The queue's history

`slotwise history` writes Slotwise's table in Unix seconds, with a row for the last attempt of each task that
has run and ended. `stats --from queue` counts every attempt. Commands, folders and environments are left out.

- An array or a file of commands has a row for each `task`, and its cap in `max_running`.
- A dependency is in `after`, and its end in `queued`. A hold or a `retry` sets `earliest_start` and `queued`.
- A reservation is `exclusive`, with the machine's cpus in `allocated_cpus`.
- `status` is `completed`, `failed`, `cancelled`, `timeout`, `memory` or `lost`.

Earlier attempts, running tasks and forgotten jobs are absent, so a replay has the room that they took.
Preempted tasks of one array may resume in another order than they did.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Final

import polars as pl

from slotwise.common.card_resources import without_cards
from slotwise.formats.history import MS, RESOURCE_PREFIX, History, join_chunks, whole_seconds
from slotwise.model.resources import CPUS
from slotwise.queue.client.connection import Connection
from slotwise.queue.client.snapshot import queue_snapshot
from slotwise.queue.home import Home
from slotwise.queue.requests import HistoryJob, HistoryPage, ListHistory

_TASKS: Final = {
    **dict.fromkeys(("job_id", "task", "attempt"), pl.Int64),
    "node": pl.String,
    **dict.fromkeys(("start", "end"), pl.Float64),
    "status": pl.String,
    "code": pl.Int64,
    "cpu_seconds": pl.Float64,
    "used_memory_mb": pl.Int64,
}
_JOBS: Final[dict[str, pl.DataType | type[pl.DataType]]] = {
    **dict.fromkeys(("job_id", "cpus", "memory_mb", "gpus", "limit", "max_running"), pl.Int64),
    **dict.fromkeys(("submit", "eligible"), pl.Float64),
    **dict.fromkeys(("user", "group", "account", "class"), pl.String),
    **dict.fromkeys(("is_array", "exclusive"), pl.Boolean),
    "after": pl.List(pl.Int64),
}
_ASKED: Final = dict.fromkeys(("job_id", "task", "attempt", "cpus", "memory_mb", "gpus", "limit"), pl.Int64)
_SHARE: Final = {"gpu_share": pl.Float64}
_REACTION_MS: Final = 1000
"""A job that became eligible this soon after those that it waited for was not held as well."""


def history(home: Home | None = None, every_attempt: bool = False) -> History:
    """A row for the last attempt of each task that has run and ended, or else for every one."""
    home = home or Home.find()
    cluster = without_cards(queue_snapshot(home).cluster)
    jobs: dict[int, HistoryJob] = {}
    chunks, asked = [pl.DataFrame(schema=_TASKS)], []
    for page in _pages(home, every_attempt):
        jobs |= {job.id: job for job in page.jobs}
        chunks.append(pl.DataFrame(page.tasks, _TASKS, orient="row"))
        asked += [
            (job, task, attempt, old.cpus, old.memory or None, old.gpus or None, old.limit, old.gpu_share)
            for job, task, attempt, old in page.asked
        ]
    tasks = pl.concat(chunks, rechunk=True).with_columns(_milliseconds("start"), _milliseconds("end"))
    tasks = tasks.join(
        _with_dependencies(_job_table(list(jobs.values())), tasks), "job_id", maintain_order="left"
    )
    if any(row[-1] for row in asked):
        tasks = tasks.with_columns(gpu_share=pl.lit(None, pl.Float64))
    if asked:  # before their jobs were updated, or of a shared card
        tasks = tasks.update(
            pl.DataFrame(asked, _ASKED | _SHARE, orient="row"),
            ["job_id", "task", "attempt"],
            include_nulls=True,
        )
    table = _rows(tasks, cluster.total(CPUS))
    size = cluster.total(CPUS) or None
    return History(
        join_chunks([table]), "queue", "queue", machine_cpus=size, cluster=cluster, has_unix_times=True
    )


def _pages(home: Home, every_attempt: bool) -> Iterator[HistoryPage]:
    if not home.exists():
        return
    with closing(Connection(home)) as connection:
        request = ListHistory(every_attempt=every_attempt)
        while (page := connection.ask(request, HistoryPage)).tasks:
            yield page
            request = ListHistory(*page.tasks[-1][:3], every_attempt)


def _job_table(jobs: list[HistoryJob]) -> pl.DataFrame:
    resources = sorted({name for job in jobs for name in job.spec.resources})
    schema = _JOBS | {RESOURCE_PREFIX + name: pl.Int64 for name in resources}
    table = pl.DataFrame([_cells(job, resources) for job in jobs], schema, orient="row")
    return table.with_columns(_milliseconds("submit"), _milliseconds("eligible"))


def _cells(job: HistoryJob, resources: list[str]) -> tuple[object, ...]:
    spec = job.spec
    return (
        *(job.id, spec.cpus, spec.memory or None, spec.gpus or None, spec.limit, spec.max_running or None),
        *(job.submit, max(job.submit, job.eligible)),
        *(job.user, job.group or None, spec.account or None, spec.job_class or None),
        *(bool(spec.array), spec.reserve or None),
        spec.after + spec.after_any + spec.after_failure,
        *map(spec.resources.get, resources),
    )


def _with_dependencies(jobs: pl.DataFrame, tasks: pl.DataFrame) -> pl.DataFrame:
    """`after` keeps the jobs whose end each one really waited for, and `freed_ms` is the last such end."""
    ends = tasks.group_by(after="job_id").agg(pl.max("end_ms"))
    edges = jobs.select("job_id", "eligible_ms", "after").explode("after").join(ends, "after")
    awaited = (
        edges.filter(pl.col("end_ms") <= pl.col("eligible_ms") + _REACTION_MS)
        .group_by("job_id")
        .agg(pl.col("after").unique().sort().cast(pl.String).str.join(","), freed_ms=pl.max("end_ms"))
    )
    return jobs.drop("after").join(awaited, "job_id", "left")


def _rows(tasks: pl.DataFrame, machine_cpus: int) -> pl.DataFrame:
    """Tasks that started before their job was last held or retried did not wait for that."""
    submit, eligible = pl.col("submit_ms"), pl.col("eligible_ms")
    start = pl.max_horizontal("start_ms", submit)  # the clock may have been set back
    is_repeat = (pl.col("job_id").diff() == 0) & (pl.col("task").diff() == 0)
    again = pl.max_horizontal(
        pl.col("end_ms").shift().clip(upper_bound=start), pl.when(eligible <= start).then(eligible)
    )
    tasks = tasks.with_columns(eligible_ms=pl.when(is_repeat).then(again).otherwise(eligible))
    waited = (eligible > submit) & (eligible <= start)
    was_held = waited & (eligible > pl.col("freed_ms") + _REACTION_MS).fill_null(True)
    rows = tasks.select(
        "job_id",
        pl.when("is_array").then("task"),
        *("cpus", "memory_mb", "gpus", "limit", "max_running", "exclusive", "after"),
        *(
            "user",
            "group",
            "account",
            "class",
            pl.col("cpu_seconds").round(6),
            "used_memory_mb",
            "submit_ms",
            "^gpu_share$",
            f"^{RESOURCE_PREFIX}.*$",
        ),
        allocated_cpus=pl.when("exclusive").then(pl.lit(machine_cpus or None, pl.Int64)),
        status=pl.col("status").replace("done", "completed"),
        queued=pl.when(waited).then(eligible // MS),
        start_ms=start,
        run_ms=(pl.col("end_ms") - pl.col("start_ms")).clip(0),
        earliest_start_ms=pl.when(was_held).then(eligible),
    )
    return rows.with_columns(whole_seconds(name) for name in ("submit", "start", "run", "earliest_start"))


def _milliseconds(seconds: str) -> pl.Expr:
    return (pl.col(seconds) * MS).floor().cast(pl.Int64).alias(f"{seconds}_ms")
