"""Writes a history as a Maui workload trace, with a record for each job or array task.

### Writing a trace

Characters that would break a field become `_`. Times are not shifted, and comments keep the epoch, the zone
and the machine's size. A job with no start gets start 0, so it replays but has no wait. One with no task
count gets the count that a replay would give it.
"""

from collections.abc import Callable
from itertools import starmap
from math import gcd
from typing import BinaryIO, Final

import polars as pl

from slotwise.formats.history import MILLISECONDS, RESOURCE_PREFIX, History, task_rows
from slotwise.formats.maui.fields import optional
from slotwise.formats.maui.syntax import (
    ALL,
    DEFAULT,
    EPOCH,
    FIELDS,
    MACHINE_CPUS,
    NEVER,
    NONE,
    TIMEZONE,
    VERSION,
)
from slotwise.formats.maui.workload import LONGEST_BARE_RUN, PER_TASK
from slotwise.formats.requests import parse_task_groups
from slotwise.model.job import ANY_RESERVATION
from slotwise.model.resources import CLASS_SLOTS

BATCH: Final = 1 << 18

_CLASS_SLOTS: Final = RESOURCE_PREFIX + CLASS_SLOTS
_UNSAFE: Final = {
    **dict.fromkeys(("job_id", "user", "group", "account"), r"[\s\x00-\x1f#\[\]]|^VERSION"),
    **dict.fromkeys(("os", "arch", "used_partition", "reservation", "status"), r"[\s\x00-\x1f#\[\]]"),
    **dict.fromkeys(("class", "qos", "partition"), r"[\s\x00-\x1f#\[\]:;,@]"),
    **dict.fromkeys(("features", "attributes", "node_set", "task_groups", "hosts"), r"[\s\x00-\x1f#\[\]]"),
}
"""What would end a field or change its meaning, and so becomes `_`."""
_LISTS: Final = ("features", "attributes", "node_set", "task_groups", "hosts", "alternatives")
_TASKS: Final = pl.col("tasks")


def write_workload(history: History, file: BinaryIO) -> tuple[str, ...]:
    """Return the names of the filled columns that the format cannot hold, or not exactly."""
    stated = {
        MACHINE_CPUS: history.machine_cpus,
        EPOCH: history.epoch,
        TIMEZONE: history.timezone,
    }
    comments = "".join(f"# {name}: {value}\n" for name, value in stated.items() if value)
    file.write(f"VERSION {VERSION}\n# JobID, then {len(FIELDS) - 1} more fields\n{comments}".encode())
    jobs = _tidy(_expand_arrays(history))
    for batch in jobs.iter_slices(BATCH):
        safe = (pl.col(name).str.replace_all(marks, "_") for name, marks in _UNSAFE.items() if name in jobs)
        fields = _times(batch) | _tasks(batch) | _names(batch) | _placement(batch)
        records = batch.with_columns(safe).select(**{name: fields.get(name, pl.lit(NONE)) for name in FIELDS})
        records.write_csv(file, include_header=False, separator=" ", quote_style="never", null_value=NONE)
    return _losses(jobs)


def _expand_arrays(history: History) -> pl.DataFrame:
    jobs = history.jobs
    if "task" in jobs:
        own_id = pl.concat_str("job_id", "task", separator=".", ignore_nulls=True)
        jobs = jobs.with_columns(job_id=own_id).drop("task")
    if "array_size" not in jobs:
        return jobs
    task_id = pl.when(pl.col("array_size") > 1).then(pl.format("{}.{}", "job_id", "task"))
    tasks = task_rows(jobs, history.source)
    return tasks.with_columns(job_id=task_id.otherwise(pl.col("job_id").cast(pl.String)))


def _tidy(jobs: pl.DataFrame) -> pl.DataFrame:
    """Make all text plain strings, and give every job a limit and a task count."""
    texts = {*_UNSAFE, *_LISTS}.intersection(jobs.columns)
    jobs = jobs.with_columns(pl.col(texts).cast(pl.String).replace("", None))
    jobs = jobs.with_columns(
        pl.col(texts.intersection(_LISTS)).str.replace_all(r"\s*([,:+@])\s*", "$1"),
        limit="limit" if "limit" in jobs else "run",
        lacks_tasks=optional(jobs, "tasks").is_null(),
    )
    return jobs.with_columns(tasks=pl.coalesce(optional(jobs, "tasks"), *_implied_tasks(jobs)))


def _implied_tasks(jobs: pl.DataFrame) -> list[pl.Expr]:
    """The task counts that a replay gives a job which states none. The first that is not null holds."""
    cpus, per_node = pl.col("cpus"), optional(jobs, "tasks_per_node")
    by_node = optional(jobs, "nodes") * per_node.fill_null(1)
    return [
        _by_value(jobs, _count_tasks_in, "task_groups"),
        pl.when(_text(jobs, "alternatives").is_not_null()).then(cpus),
        pl.when(cpus % by_node == 0).then(by_node),
        pl.when(by_node.is_null() & per_node.is_null()).then(_by_value(jobs, gcd, "cpus", "gpus")),
        cpus,
    ]


def _by_value(jobs: pl.DataFrame, function: Callable[..., int], *names: str) -> pl.Expr:
    """A function of some columns, called once for each distinct row that has them all."""
    if not set(names) <= set(jobs.columns):
        return pl.lit(None, pl.Int64)
    distinct = jobs.select(names).drop_nulls().unique()
    results = distinct.with_columns(result=pl.Series(starmap(function, distinct.rows()), dtype=pl.Int64))
    return pl.lit(jobs.select(names).join(results, names, "left", maintain_order="left")["result"])


def _count_tasks_in(groups: str) -> int:
    return sum(group.nodes * group.tasks_per_node for group in parse_task_groups(groups))


def _text(jobs: pl.DataFrame, name: str) -> pl.Expr:
    return optional(jobs, name, pl.String)


def _per_task(total: pl.Expr) -> pl.Expr:
    return -(-total // _TASKS)


def _generic_resources(jobs: pl.DataFrame) -> list[str]:
    custom = [name for name in jobs.columns if name == "gpus" or name.startswith(RESOURCE_PREFIX)]
    return [name for name in custom if not set(name.removeprefix(RESOURCE_PREFIX)) & set(" \t\n#[]:;,@")]


def _times(jobs: pl.DataFrame) -> dict[str, pl.Expr]:
    """Without a start, the run time stands as the completion after start 0. No wait is invented."""
    known, run = optional(jobs, "start"), pl.col("run")
    start = known.fill_null(pl.when(run > LONGEST_BARE_RUN).then("submit").otherwise(0))
    status = pl.when(known.is_not_null()).then(_text(jobs, "status")).fill_null("completed")
    return {
        "state": status.replace({"cancelled": "removed", "notrun": "completed"}).str.to_titlecase(),
        "submit time": pl.col("submit"),
        "dispatch time": start,
        "start time": start,
        "completion time": start + run,
        "system queue time": pl.coalesce(optional(jobs, "queued"), "submit"),
        "earliest start": optional(jobs, "earliest_start").fill_null(0),
        "deadline": pl.lit(NEVER),
        "processor-seconds used": optional(jobs, "cpu_seconds").fill_null(-1 if "cpu_seconds" in jobs else 0),
        "bypass count": pl.lit(0),
    }


def _tasks(jobs: pl.DataFrame) -> dict[str, pl.Expr]:
    others = _text(jobs, "alternatives")
    other_tasks = others.str.replace_all(r"@\d*", "")
    other_limits = others.str.replace_all("@", "@0").str.replace_all(r"\d+@0*(\d)", "$1")
    counts = pl.concat_str(_TASKS, other_tasks, separator=",", ignore_nulls=True)
    limit = pl.col("limit").fill_null(pl.when(others.is_null()).then(-1).otherwise(0))
    nodes, per_node = optional(jobs, "nodes"), optional(jobs, "tasks_per_node")
    cpus_each = _per_task(pl.col("cpus"))
    return {
        "nodes requested": pl.when((nodes * per_node).fill_null(_TASKS) == _TASKS).then(nodes).fill_null(0),
        "tasks requested": pl.coalesce("PBS=" + _text(jobs, "task_groups"), counts),
        "wallclock limit": pl.concat_str(limit, other_limits, separator=",", ignore_nulls=True),
        "tasks allocated": (optional(jobs, "allocated_cpus") // cpus_each).fill_null(0),
        "tasks per node": per_node.fill_null(0),
        "processors per task": cpus_each,
        **{
            each.replace("_", " "): _per_task(optional(jobs, total)).fill_null(0)
            for total, each in PER_TASK.items()
        },
    }


def _names(jobs: pl.DataFrame) -> dict[str, pl.Expr]:
    slots = pl.coalesce(*(_per_task(pl.col(n)) for n in jobs.columns if n.startswith(_CLASS_SLOTS)), 1)
    flags = [
        pl.when(optional(jobs, "backfilled", pl.Boolean)).then(pl.lit("[BACKFILL]")),
        pl.when(optional(jobs, "exclusive", pl.Boolean)).then(pl.lit("[DEDICATEDNODE]")),
        "[JATTR:" + _text(jobs, "attributes").str.replace_all(",", "][JATTR:") + "]",
    ]
    plain = {"job id": "job_id", "architecture": "arch", "OS": "os", "partition used": "used_partition"}
    return {
        **{field: _text(jobs, name) for field, name in plain.items()},
        **{name: _text(jobs, name) for name in ("user", "group", "account")},
        "class": pl.format("[{}:{}]", _text(jobs, "class"), slots),
        "QOS": pl.format("{}:{}", _text(jobs, "qos"), _text(jobs, "qos")),
        "flags": _join(flags, ""),
        "resource manager": pl.lit(DEFAULT),
    }


def _placement(jobs: pl.DataFrame) -> dict[str, pl.Expr]:
    generic = [
        name.removeprefix(RESOURCE_PREFIX)
        + "@"
        + pl.when(pl.col(name) > 0).then(_per_task(pl.col(name))).cast(pl.String)
        for name in _generic_resources(jobs)
    ]
    extensions = [
        "PARTITION:" + _text(jobs, "partition"),
        *(["GRES:" + _join(generic, ",")] if generic else []),
    ]
    node_set = _text(jobs, "node_set").str.splitn(":", 3).struct
    kind = pl.concat_str(node_set[0], node_set[1], separator=",").str.to_uppercase()
    fields = {
        "features": "[" + _text(jobs, "features").str.replace_all(",", "][") + "]",
        "required hosts": _text(jobs, "hosts").str.replace_all(",", ":"),
        "reservation": _text(jobs, "reservation").replace(ANY_RESERVATION, ALL),
        "resource set": _join([kind.str.replace("SPEED", "PROCSPEED"), node_set[2]], ","),
        "extensions": _join(extensions, ";"),
    }
    for size in ("memory", "disk"):
        comparison = _text(jobs, f"node_{size}_mb").cast(pl.String)
        fields[f"{size} comparison"] = comparison.str.extract(r"([<>=!]+)").fill_null(">=")
        fields[f"node {size}"] = comparison.str.extract(r"(\d+)").fill_null("0")
    return fields


def _join(parts: list[pl.Expr], separator: str) -> pl.Expr:
    return pl.concat_str(parts, separator=separator, ignore_nulls=True).replace("", None)


def _losses(jobs: pl.DataFrame) -> tuple[str, ...]:
    generic = _generic_resources(jobs)
    custom = [name for name in jobs.columns if name.startswith(RESOURCE_PREFIX)]
    slots = [name for name in custom if name.startswith(_CLASS_SLOTS)]
    lost = {name: pl.col(name).str.contains(marks) for name, marks in _UNSAFE.items()}
    lost |= {name: pl.col(name) > 0 for name in custom}
    lost |= {name: pl.col(name) % _TASKS != 0 for name in ("cpus", *PER_TASK, *generic, *slots)}
    lost["account"] |= pl.col("account") == "0"
    lost["qos"] |= pl.col("qos").is_in(["0", "-1"])
    lost["status"] |= optional(jobs, "start").is_null() & (pl.col("status") != "completed")
    lost["allocated_cpus"] = pl.col("allocated_cpus") % _per_task(pl.col("cpus")) != 0
    lost["alternatives"] = pl.col("alternatives").is_not_null() & _text(jobs, "task_groups").is_not_null()
    lost["hosts"] |= pl.col("lacks_tasks") & (pl.col("hosts").str.count_matches(",") < _TASKS)  # become pins
    lost["node_cpus"] = pl.col("node_cpus").is_not_null()
    lost["limit_guessed"] = pl.col("limit_guessed")
    lost |= {
        name: pl.col(name).is_not_null() for name in ("after", "max_running", "used_hosts", *MILLISECONDS)
    }
    found = jobs.select(**{name: condition.any() for name, condition in lost.items() if name in jobs})
    return tuple(name for name in jobs.columns if name in found and found[name].item())
