"""What if users changed: the `jobs.` keys of a scenario, which rewrite requests and add or drop jobs.

## The jobs

`jobs.KEY` changes all jobs, and `jobs.GROUP.KEY` [a group](#groups-of-jobs), as in
`jobs.user.ann.memory=used`.

- `limit=used`, `memory=used` and `cpus=used` make jobs ask for what they used. For cpus that is the cpu time
  over the run time, rounded up, which is too hopeful for jobs that work in bursts. Each also takes a margin,
  as in `used+20%` or `used+10m`, or a change such as `-50%`. No job asks for less than it used, nor with
  `used` for more than it did. One whose use is unknown stays as it is.
- `run=-20%` changes run times, and keeps the limits where they suffice.
- `count=+50%` changes the number of jobs and their work, from none to 100 times. More jobs are copies without
  dependencies, which arrive whole weeks earlier or later, or whole days in a history of under three weeks.
  Changes are measured on the history's own jobs.
- `qos=NAME`, `partition=NAME` and `class=NAME` submit the jobs there. Every association may use that QOS. It
  may be a new one, if a key such as `qos.NAME.Priority` or another's `Preempt` names it too.
- `max_time=1d` is the longest that they may ask for.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Final, NamedTuple

import polars as pl

from slotwise.common import units
from slotwise.common.quantities import DAY, MINUTE, WEEK
from slotwise.common.text import counted, suggestion
from slotwise.errors import InputError
from slotwise.formats.history import (
    MS,
    RECORD,
    History,
    in_period,
    whole_seconds,
    with_columns_or_null,
    with_milliseconds,
)
from slotwise.inputs.job_groups import ALL_JOBS, JobGroup, split_group
from slotwise.inputs.pipeline import Inputs
from slotwise.inputs.recorded import carried, used_cpu_time, used_memory
from slotwise.inputs.resize import parse_factor, parse_step
from slotwise.model.cluster import Cluster

PREFIX: Final = "jobs."
USED: Final = "used"
MOST_COPIES: Final = 20_000_000

_CHOSEN: Final = "_chosen"
_GOLDEN: Final = (math.sqrt(5) - 1) / 2
"""Its multiples spread evenly over a circle, however many there are."""


class _Request(NamedTuple):
    """Something that jobs ask for, and of which the history may tell how much they used."""

    column: str
    noun: str
    needs: str
    """The column that tells it."""
    remedy: str = "export the steps too, with {}, as `slotwise export` does"


_REQUESTS: Final = {
    "limit": _Request("limit", "time", "run"),
    "memory": _Request("memory_mb", "memory", "used_memory_mb"),
    "cpus": _Request("cpus", "cpus", "cpu_seconds"),
}
_SACCT_FIELDS: Final = {"used_memory_mb": "MaxRSS,NTasks", "cpu_seconds": "TotalCPU"}
_NAMES: Final = ("qos", "partition", "class")
WORDS: Final = (*_REQUESTS, *_NAMES, "run", "count", "max_time")


def split_key(key: str) -> tuple[JobGroup, str]:
    group, word = split_group(key[len(PREFIX) :])
    if word not in WORDS:
        raise InputError(f"{key}: jobs have no {word}; {suggestion(word, WORDS)}")
    return group, word


def untouched_by(settings: Mapping[str, str]) -> JobGroup | None:
    """The jobs that a scenario leaves as they are, if it changes just one group."""
    groups = {split_key(key)[0] for key in settings if key.lower().startswith(PREFIX)}
    group = groups.pop() if len(groups) == 1 else ALL_JOBS
    return None if group == ALL_JOBS else group._replace(is_inverted=not group.is_inverted)


def with_jobs_changed(inputs: Inputs, settings: Mapping[str, str]) -> Inputs:
    """Each key adds a notice. Groups are those of the jobs as they were, and copies are made last."""
    history, cluster, notices = inputs.history, inputs.cluster, []
    keys = {key: split_key(key) for key in settings}
    marks = {key: f"{_CHOSEN}{place}" for place, key in enumerate(keys)}
    members = {marks[key]: group.required_members(history.jobs, cluster) for key, (group, _) in keys.items()}
    history = replace(history, jobs=history.jobs.with_columns(**members))
    for key in sorted(keys, key=lambda each: list(_CHANGES).index(keys[each][1])):
        (group, word), value = keys[key], settings[key].strip()
        if word in _NAMES:
            value, cluster = _admitted_to(word, value, cluster)
        history = replace(history, jobs=history.jobs.with_columns(pl.col(marks[key]).alias(_CHOSEN)))
        jobs, notice = _CHANGES[word](history, key, value if word in _NAMES else value.lower())
        if jobs.equals(history.jobs):
            raise InputError(f"{key} would change nothing in the {group.words}")
        history = replace(history, jobs=jobs)
        notices.append(notice)
    history = replace(history, jobs=history.jobs.drop(_CHOSEN, *members, strict=False))
    moved = [settings[key].strip().lower() for key, (_, word) in keys.items() if word == "qos"]
    seen = inputs.seen and inputs.seen._replace(qos={*inputs.seen.qos, *moved})
    return replace(inputs, history=history, cluster=cluster, assumed=(*inputs.assumed, *notices), seen=seen)


def _admitted_to(word: str, name: str, cluster: Cluster) -> tuple[str, Cluster]:
    """The name as the cluster has it, and a cluster in which every association may use that QOS."""
    policy = cluster.policy
    slurm = policy.slurm or policy.slurm_limits
    name = name.lower() if word == "qos" and slurm else name
    known = {
        "qos": sorted({name for each in slurm.qos for name in (each.name, *each.preempts)}) if slurm else [],
        "partition": [each.name for each in cluster.partitions],
        "class": [each.name for each in cluster.sharing.classes],
    }[word]
    if name not in known and (known or word == "partition" or not name or (word == "qos" and slurm)):
        raise InputError(
            f"the cluster has no {word} {name}; {suggestion(name, known)}"
            + f". For a new one, also give a key such as qos.{name}.Priority" * (word == "qos")
        )
    if not (word == "qos" and slurm):
        return name, cluster
    associations = (replace(each, qos=each.qos and (*each.qos, name)) for each in slurm.associations)
    slurm = replace(slurm, associations=tuple(associations))
    policy = replace(policy, slurm=slurm) if policy.slurm else replace(policy, slurm_limits=slurm)
    return name, replace(cluster, policy=policy)


def _names(history: History, key: str, value: str) -> tuple[pl.DataFrame, str]:
    word, jobs = split_key(key)[1], history.jobs
    old = pl.col(word).cast(pl.String) if word in jobs else pl.lit(None, pl.String)
    is_moved = pl.col(_CHOSEN) & old.ne_missing(value)
    count = jobs.select(is_moved.sum()).item()
    moved = jobs.with_columns(pl.when(is_moved).then(pl.lit(value)).otherwise(old).alias(word))
    return moved if count else jobs, f"Jobs that move to the {word} {value}: {count:,}."


def with_runs_scaled(history: History, factor: float, chosen: pl.Expr | bool = True) -> pl.DataFrame:
    """Users keep their limits, unless a longer run needs more. What ran before the history's start stays."""
    jobs, tick = with_milliseconds(history.jobs)
    is_changed = ~_was_running(history) & chosen

    def scaled(name: str) -> pl.Expr:
        value = (pl.col(name) * factor).round().cast(pl.Int64).clip(1)
        return pl.when(is_changed).then(value).otherwise(name).alias(name)

    if factor > 1 and "limit" in jobs:
        jobs = jobs.with_columns(scaled("limit").clip(upper_bound=scaled("run")).clip(pl.col("limit")))
    if "cpu_seconds" in jobs:
        jobs = jobs.with_columns(pl.col("cpu_seconds") * pl.when(is_changed).then(factor).otherwise(1))
    if tick == 1:
        return jobs.with_columns(scaled("run"))
    return jobs.with_columns(scaled("run_ms")).with_columns(whole_seconds("run"))


def _was_running(history: History) -> pl.Expr:
    if history.since is None:
        return pl.lit(False)
    return carried(history.jobs, history.since).eq_missing("running")


def _runs(history: History, key: str, value: str) -> tuple[pl.DataFrame, str]:
    factor = parse_factor(key, value)
    count = history.jobs[_CHOSEN].sum()
    notice = f"Jobs that run {factor:.3g} times as long, with the limits that they had if those suffice"
    return with_runs_scaled(history, factor, pl.col(_CHOSEN)), f"{notice}: {count:,}."


def _requests(history: History, key: str, value: str) -> tuple[pl.DataFrame, str]:
    """No job asks for less than it used. With `used`, none asks for more than it did."""
    word, jobs = split_key(key)[1], history.jobs
    request, is_used = _REQUESTS[word], value.startswith(USED)
    if request.column not in jobs:
        raise InputError(f"{key}: the history does not tell how much {request.noun} jobs asked for")
    if not _tells_use(word, jobs) and (is_used or word == "cpus"):
        remedy = request.remedy.format(_SACCT_FIELDS[request.needs])
        raise InputError(f"{key}: the history does not tell how much {request.noun} jobs used; {remedy}")
    asked, used = pl.col(request.column), _used(word, jobs)
    step = value.removeprefix(USED).strip() or "+0"
    if not step.startswith("+" if is_used else ("+", "-")):
        raise InputError(f"{key}: expected used, used+20% or a change such as -50%, not {value!r}")
    factor, more = parse_step(key, step)
    wanted = (((used if is_used else asked) * factor).round(6).ceil() + more).cast(pl.Int64).clip(1)
    if word == "limit" and not (jobs["limit"] % MINUTE).max():
        wanted = -(-wanted // MINUTE) * MINUTE
    if is_used:  # a job with no limit has asked for all the time there is
        wanted = wanted.clip(upper_bound=asked) if word == "limit" else pl.when(wanted < asked).then(wanted)
    else:
        wanted = wanted.clip(used.cast(pl.Int64).clip(upper_bound=asked).fill_null(1))
    new = jobs.select(pl.when(_CHOSEN).then(wanted).fill_null(asked).alias(request.column)).to_series()
    is_changed = new.ne_missing(jobs[request.column])
    notice = f"Jobs that ask for other {request.noun} and run as before: {is_changed.sum():,}."
    if unknown := is_used and jobs.select((pl.col(_CHOSEN) & used.is_null()).sum()).item():
        notice += f" The use of {counted(unknown, 'job')} is not known, and they ask as they did."
    return (_on_other_cpus(jobs, new, is_changed) if word == "cpus" else jobs.with_columns(new)), notice


def _tells_use(word: str, jobs: pl.DataFrame) -> bool:
    return any(name.removeprefix("total_") == _REQUESTS[word].needs for name in jobs.columns)


def _used(word: str, jobs: pl.DataFrame) -> pl.Expr:
    if not _tells_use(word, jobs):
        return pl.lit(None, pl.Int64)
    if word == "cpus":
        return (used_cpu_time(jobs) / pl.col("run")).round(6).ceil()
    if word == "limit" and "run_ms" in jobs:  # the engine counts a limit from the whole second of the start
        return pl.max_horizontal("run", pl.col("run_ms") // MS + 2)
    return pl.col("run") if word == "limit" else used_memory(jobs)


def _on_other_cpus(jobs: pl.DataFrame, cpus: pl.Series, is_changed: pl.Series) -> pl.DataFrame:
    """A job keeps its nodes, so that its memory and GPUs still fit. Its tasks are laid out anew."""
    layout = ("tasks", "tasks_per_node", "task_groups", "alternatives", "allocated_cpus", "asked_cpus")
    cleared = [pl.when(~is_changed).then(name).alias(name) for name in layout if name in jobs]
    least = pl.when(is_changed).then("nodes") if "nodes" in jobs else pl.lit(None, pl.Int64)
    return jobs.with_columns(pl.lit(cpus).clip(least).alias("cpus"), *cleared)


def _count(history: History, key: str, value: str) -> tuple[pl.DataFrame, str]:
    """More jobs are copies at other times. They have no RECORD, so no change is measured on them."""
    factor, jobs = parse_factor(key, value, least=0), history.jobs
    first, last = in_period(jobs).select(first=pl.min("submit"), last=pl.max("submit")).row(0)
    first = first if history.since is None else history.since
    rows = jobs.with_row_index("_row").filter(pl.col(_CHOSEN), pl.col("submit").is_between(first, last))
    if factor < 1:
        gone = _sample(rows, 1 - factor)
        notice = f"Jobs that are left out: {len(gone):,}, with {_work(gone)} cpu hours."
        return jobs.remove(pl.int_range(pl.len()).is_in(gone["_row"].implode())), notice
    if len(rows) * (factor - 1) > MOST_COPIES:
        raise InputError(f"{key}: that would be more than {MOST_COPIES:,} new jobs")
    rounds = range(1, math.ceil(factor))
    copies = [_copied(_sample(rows, min(factor - n, 1)), n, first, last - first + 1) for n in rounds]
    added = pl.concat(copies or [rows.clear()], how="diagonal_relaxed").drop("_row")
    notice = f"Copies of jobs that arrive at other times: {len(added):,}, with {_work(added)} cpu hours."
    return pl.concat([jobs, added], how="diagonal_relaxed") if len(added) else jobs, notice


def _work(jobs: pl.DataFrame) -> str:
    sizes = with_columns_or_null(jobs, {"array_size": pl.Int64})
    seconds = pl.col("cpus").cast(pl.Float64) * pl.col("run") * pl.col("array_size").fill_null(1)
    return units.hours(sizes.select(seconds.sum()).collect().item())


def _sample(rows: pl.DataFrame, share: float) -> pl.DataFrame:
    """Every so many by their work, so that the share holds for the work as well as for the count."""
    place = (pl.col("cpus").cast(pl.Float64) * pl.col("run")).rank("ordinal", descending=True)
    return rows.filter((place * share + 0.5).floor() > ((place - 1) * share + 0.5).floor())


def _copied(rows: pl.DataFrame, number: int, first: int, span: int) -> pl.DataFrame:
    """Moved round the history by whole weeks or days if it has several, so that they keep their rhythm."""
    unit = next((each for each in (WEEK, DAY) if span >= 3 * each), 1)
    units_in_span = span // unit
    shift = (1 + int(number * _GOLDEN % 1 * (units_in_span - 1))) * unit
    late = pl.col("submit") + shift >= first + span
    moved = shift - pl.when(late).then(units_in_span * unit).otherwise(0)
    times = [pl.col(name) + moved for name in ("submit", "earliest_start") if name in rows]
    renamed = pl.format(f"{{}}+{number}", "job_id").alias("job_id")
    unknown = (RECORD, "start", "queued", "after", "reservation", "used_hosts")
    return rows.with_columns(renamed, *times).drop(unknown, strict=False)


_CHANGES: Final[dict[str, Callable[[History, str, str], tuple[pl.DataFrame, str]]]] = {
    "run": _runs,
    **dict.fromkeys(_REQUESTS, _requests),
    **dict.fromkeys(_NAMES, _names),
    "count": _count,
}
"""In the order in which they are made."""
