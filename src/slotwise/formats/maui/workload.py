"""Reads Maui's workload trace: simulator input and output, and the daily files under `stats/`.

A batch of records passes through four steps: its text fields become facts, its times and its
shapes are settled, and the result is put together as the columns of a history.

## Maui's traces

Slotwise reads the workload trace of version 230, and the resource trace. `replay` reads as Maui's simulator
does, and `stats` as its profiler does. [`[maui]`](settings.md#maui) has the options.

- A limit of 0 or -1 is none. Of task and limit lists and `TRL`, the first pair is the job and the rest are
  `alternatives`.
- The nodes requested are `nodes`, unless that few of the cluster's cannot hold the job.
- `PBS=` gives tasks per node, `hosts` or `task_groups`. It gives `gpus` if every group has the same `ppn` and
  `gpus`, and the tasks on a node then become one.
- `MFEATURE` and `MMEM` give `features` and `node_memory_mb` to a job on one node. `MMEM` yields to the field
  for node memory.
- `PARTITION:a:b` is no partition if every job has that choice, and otherwise the first that the cluster
  knows.
- The class `[batch:2]` takes two of a node's `batch` slots for each task. A job whose class no node serves is
  skipped.
- A network is a feature, and `GRES` gives `gpus` or a custom resource, of up to
  {formats.maui.fields.MOST_FACTS} kinds.
- ADVRES, DEDICATEDNODE, NASINGLETASK and JATTR give `reservation`, `exclusive`, one task to a node, and
  `attributes`.
- A completed job with start 0 and a completion of up to 10^8 has that as its run time.
- A record of 43 fields lacks the last, or field 38 if the resource manager stands there.
- A node's feature `PM_2` is partition `2`. Its field 18 is a speed if it is a number, or else generic
  resources.

As in Maui, `1:00:00` is a limit of 1 second, `1.5G` is 1 MB, and `a:b` is one value of a resource set. Each
gives a notice. Unlike Maui:

- Jobs that never ran, or that completed before they started, are skipped.
- Fields have any length, and an id may begin with `VERSION`. `#` begins a comment only at the start of a
  field, or anywhere in the 44th.
- Leading zeros in a limit are decimal. A task range counts by its lower end, and a limit range by its upper.
- JATTR works beside named flags, the delivered QOS is always read, and `all` also ignores QOS and features.
- Speed ratios are not truncated, one unknown host does not lose the rest, and the earliest start is obeyed.
"""

import re
from typing import Final

import polars as pl

from slotwise.common.files import Source
from slotwise.common.zones import stated_zone
from slotwise.errors import InputError
from slotwise.formats.history import (
    COLUMNS,
    REQUIRED,
    RESOURCE_PREFIX,
    History,
    Purpose,
    RowFilter,
    Skipped,
    SkipRule,
)
from slotwise.formats.maui.fields import (
    FAULT,
    GENERIC,
    NOTICE,
    FactDecoder,
    check_width,
    field_parsers,
    optional,
    parse_alternatives,
    prefixed,
)
from slotwise.formats.maui.records import read_records
from slotwise.formats.maui.syntax import (
    DEFAULT,
    EPOCH,
    FIELDS,
    MACHINE_CPUS,
    NEVER,
    NONE,
    TIMEZONE,
    MauiOptions,
)
from slotwise.model.cluster import Cluster
from slotwise.model.job import ANY_RESERVATION
from slotwise.model.resources import CLASS_SLOTS, CPUS, GPUS, LARGEST_AMOUNT, LATEST_TIME

MOST_NAMES: Final = 100
"""How many things without effect are named. Unknown flags and extensions have no other bound."""

_RECORD_START: Final = re.compile(
    rb"(?:^|\r)[ \t]*[^\s#;]\S*(?:[ \t]+\S+){7}(?:[ \t]+-?\d+){4}(?:[ \t]+\S+){3}[ \t]+[<>=!]{1,2}[ \t]",
    re.MULTILINE,
)
_EMPTY_TRACE: Final = re.compile(rb"(?:\s|#.*+)*+VERSION[ \t]+\d+(?:\s*#[ \t]*JobID|(?:\s|#.*+)*+\Z)")


def looks_like_workload(head: bytes) -> bool:
    """Whether some line begins as a record does, or the head is Maui's own or only states a version."""
    return bool(_EMPTY_TRACE.match(head) or (re.search(rb"[ \t][<>=!]", head) and _RECORD_START.search(head)))


def read_workload(source: Source, purpose: Purpose, cluster: Cluster | None, options: MauiOptions) -> History:
    """For a replay this reads as Maui's simulator does, and for statistics as its profiler does."""
    reader = _WorkloadReader(purpose, cluster, options)
    try:
        batches = [reader.convert(records) for records in read_records(source, reader.row_filter)]
        jobs = _finish(batches)
        jobs = _add_class_slots(jobs, purpose, cluster, reader.row_filter)
    except InputError as error:
        raise InputError(error.problem, source.name, error.line) from None
    notices = [_word_notice(words, tally) for words, tally in reader.notices.skipped.items()]
    zone = stated_zone([_stated(source.head, TIMEZONE, rb"[\w/+:-]{1,64}")], "trace's", notices)
    return History(
        jobs,
        source.name,
        "maui",
        reader.row_filter.skipped,
        reader.no_effect(),
        tuple(notices),
        machine_cpus=int(_stated(source.head, MACHINE_CPUS, rb"\d{1,12}") or 0) or None,
        epoch=int(_stated(source.head, EPOCH, rb"-?\d{1,12}") or 0),
        timezone=zone,
    )


class _WorkloadReader:
    """Converts one trace's records, a batch at a time."""

    def __init__(self, purpose: Purpose, cluster: Cluster | None, options: MauiOptions) -> None:
        self.purpose: Final = purpose
        self.cluster: Final = cluster
        self.options: Final = options
        self.parsers: Final = field_parsers(purpose, cluster, options)
        self.decoder: Final = FactDecoder()
        self.row_filter: Final = RowFilter()
        self.notices: Final = RowFilter()
        """Counts records by notice, as the other does by reason. What it drops is kept."""

    def convert(self, records: pl.DataFrame) -> pl.DataFrame:
        rows = self._decode(records)
        faults = [(reason, text.is_not_null(), text) for reason, text in prefixed(rows, FAULT).items()]
        rows = self.row_filter.drop(rows, faults)
        rows = _settle_times(rows, self.purpose, self.options.repair, self.row_filter)
        if self.purpose == "replay":
            rows = _scale_run_times(rows, self._reference_speed())
        cluster = self.cluster if self.purpose == "replay" else None
        rows = _settle_shapes(rows, cluster, self.options, self.row_filter)
        rows = _add_columns(rows, self.purpose)
        self.decoder.unused |= dict.fromkeys(_without_effect(rows, self.purpose))
        for words, applies in prefixed(rows, NOTICE).items():
            self.notices.drop(rows.select("line", applies), [(words, applies, "")])
        return _select_jobs(rows, self.purpose)

    def no_effect(self) -> tuple[str, ...]:
        names = sorted(self.decoder.unused, key=lambda name: (name not in FIELDS, name))
        rest = [f"{len(names) - MOST_NAMES} more"] if len(names) > MOST_NAMES else []
        return (*names[:MOST_NAMES], *rest)

    def _decode(self, records: pl.DataFrame) -> pl.DataFrame:
        """Replace the text fields by the facts that they state."""
        # Maui names a job's own priority reservation after the job.
        is_foreign = pl.col("reservation").cast(pl.String) != pl.col("job id")
        records = records.with_columns(pl.when(is_foreign).then("reservation"))
        facts: dict[str, pl.Series] = {}
        for field, parser in self.parsers.items():
            for column in self.decoder.decode(records[field], parser):
                facts[column.name] = column.fill_null(facts[column.name]) if column.name in facts else column
        return self._pair_alternatives(records.drop(self.parsers).with_columns(**facts))

    def _pair_alternatives(self, rows: pl.DataFrame) -> pl.DataFrame:
        if "other_tasks" not in rows:
            return rows
        others = optional(rows, "other_limits", pl.Categorical)
        limits = pl.concat_str(optional(rows, "limit").fill_null(0), others, separator=",", ignore_nulls=True)
        lists = rows.select(pl.concat_str("other_tasks", limits, separator=" ")).to_series()
        return rows.with_columns(self.decoder.decode(lists, parse_alternatives))

    def _reference_speed(self) -> float:
        speeds = [node.speed for node in self.cluster.nodes if node.speed] if self.cluster else []
        return self.options.reference_speed or min(speeds, default=0.0)


def _finish(batches: list[pl.DataFrame]) -> pl.DataFrame:
    """Join the batches, and settle what only the whole trace can tell."""
    always = pl.DataFrame(schema={name: COLUMNS[name] for name in (*REQUIRED, "limit", "tasks", "line")})
    jobs = pl.concat([always, *(batch for batch in batches if batch.height)], how="diagonal")
    numbers = jobs["job_id"].cast(pl.Int64, strict=False)
    if numbers.cast(pl.String).eq_missing(jobs["job_id"]).all():
        jobs = jobs.with_columns(numbers)
    if "cpu_seconds" in jobs and not jobs["cpu_seconds"].sum():  # usage was not recorded
        jobs = jobs.drop("cpu_seconds")
    return jobs.with_columns(pl.col(pl.Boolean).fill_null(False))


def _word_notice(words: str, tally: Skipped) -> str:
    if tally.count == 1:
        return f"{words} (1 record, on line {tally.first_line})."
    return f"{words} ({tally.count:,} records, the first on line {tally.first_line})."


def _stated(head: bytes, name: str, spelling: bytes) -> str:
    comment = re.search(rb"# %b: (%b)\s" % (name.encode(), spelling), head)
    return comment[1].decode() if comment else ""


# Times: which records can be used, and how contradictory ones are repaired

LONGEST_BARE_RUN: Final = 10**8
"""Made-up traces state a run time as a completion after start 0. From three years up, it is a date."""

_SUBMIT, _START, _END, _QUEUED = map(pl.col, ("submit", "start", "completion time", "queued"))
_TIMES: Final = pl.format("submitted {}, started {}, completed {}", _SUBMIT, _START, _END)


def _settle_times(rows: pl.DataFrame, purpose: Purpose, repair: bool, row_filter: RowFilter) -> pl.DataFrame:
    """Add `submit`, `start`, `run` and `queued`, and drop the records that have no sound ones."""
    rows = rows.with_columns(
        submit="submit time",
        start=pl.max_horizontal("dispatch time", "start time"),
        queued="system queue time",
        status=optional(rows, "status", pl.Categorical),
    ).with_columns(lacks_start=(_START <= 0) & (_SUBMIT > _START), run=(_END - _START).clip(1))
    rows = row_filter.drop(rows, _time_rules(purpose, repair)).with_columns(
        pl.when(~pl.col("lacks_start")).then(_START)
    )
    if purpose == "replay":
        rows = rows.with_columns(pl.when(_START >= _SUBMIT).then(_START))
    elif repair:
        rows = _repair(rows)
    return rows.with_columns(pl.when(_QUEUED != _SUBMIT).then(_QUEUED))


def _time_rules(purpose: Purpose, repair: bool) -> list[SkipRule]:
    status, lacks_start = pl.col("status"), pl.col("lacks_start")
    is_bare_run = status.eq_missing("completed") & (_START == 0) & _END.is_between(1, LONGEST_BARE_RUN)
    rules: list[SkipRule] = [
        ("never ran", status == "notrun", "its state is NotRun"),
        ("never started", lacks_start & ~is_bare_run, _TIMES),
        ("never finished", _END == NEVER, _TIMES),
        ("negative submit time", _SUBMIT < 0, _TIMES),
        ("completed before it started", _END < _START, _TIMES),
    ]
    if purpose == "stats":
        rules.append(("no start time", lacks_start, _TIMES))
    if purpose == "stats" and not repair:
        rules.append(("started before it was submitted", _START < _SUBMIT, _TIMES))
    return rules


def _repair(rows: pl.DataFrame) -> pl.DataFrame:
    is_late = _SUBMIT > _START
    repaired = pl.min_horizontal(_START, pl.when(_QUEUED > 0).then(_QUEUED))
    rows = rows.with_columns(
        pl.when(is_late).then(repaired).otherwise(_SUBMIT).alias("submit"),
        is_late.alias(f"{NOTICE}A submit time after the start was repaired"),
    )
    queued = pl.max_horizontal(pl.min_horizontal(_QUEUED, _START), _SUBMIT)
    words = "A system queue time outside the wait was repaired"
    return rows.with_columns(queued.alias("queued"), (queued != _QUEUED).alias(NOTICE + words))


def _scale_run_times(rows: pl.DataFrame, reference_speed: float) -> pl.DataFrame:
    """Turn run times measured at a job's own speed into those at the reference speed."""
    if "speed" not in rows:
        return rows
    if not reference_speed:
        words = "Run times were not scaled, as neither a node nor maui.reference_speed gives a speed"
        return rows.with_columns(pl.col("speed").is_not_null().alias(NOTICE + words))
    scaled = (pl.col("run") * (pl.col("speed") / reference_speed)).round().clip(1, LATEST_TIME)
    return rows.with_columns(run=pl.coalesce(scaled.cast(pl.Int64), "run"))


# Shapes: a job's tasks, their layout over nodes, and its totals of each resource

PER_TASK: Final = {"memory_mb": "memory_per_task", "disk_mb": "disk_per_task", "swap_mb": "swap_per_task"}

_TASKS, _NODES, _PER_NODE, _CPUS_EACH = map(pl.col, ("tasks", "nodes", "tasks_per_node", "cpus_per_task"))


def _settle_shapes(
    rows: pl.DataFrame, cluster: Cluster | None, options: MauiOptions, row_filter: RowFilter
) -> pl.DataFrame:
    """Add the columns of layout and amounts, and drop the records that contradict themselves."""
    rows = _count_tasks(rows)
    amounts = _amounts_per_task(rows)
    rows = row_filter.drop(
        rows,
        _shape_rules([*amounts.values(), optional(rows, "class_slots"), optional(rows, "gpus_per_node")]),
    )
    allocated = _positive(pl.col("tasks allocated") * _CPUS_EACH.cast(pl.Float64)).clip(1, LARGEST_AMOUNT)
    rows = rows.with_columns(
        **{column: _positive(_TASKS * amount) for column, amount in amounts.items()},
        allocated_cpus=allocated.cast(pl.Int64),
    )
    return _lay_out(_match_nodes(_merge_tasks(rows), options), cluster)


def _count_tasks(rows: pl.DataFrame) -> pl.DataFrame:
    """A PBS request stands in for the fields of nodes and tasks per node."""
    is_plain = optional(rows, "is_pbs", pl.Boolean).is_null()
    per_node = pl.coalesce(optional(rows, "tasks_per_node"), pl.when(is_plain).then("tasks per node"))
    rows = rows.with_columns(
        tasks=_positive(optional(rows, "tasks")),
        nodes=_positive(pl.when(is_plain).then("nodes requested")),
        tasks_per_node=_positive(per_node).clip(1, LARGEST_AMOUNT),
        cpus_per_task=pl.col("processors per task").clip(1),
    )
    implied = (_NODES.cast(pl.Float64) * _PER_NODE.fill_null(1)).clip(1, 2 * LARGEST_AMOUNT).cast(pl.Int64)
    return rows.with_columns(
        pl.coalesce(_TASKS, implied, 1),
        _TASKS.is_null().alias(f"{NOTICE}A request of 0 tasks became 1, or as many as its nodes imply"),
    )


def _amounts_per_task(rows: pl.DataFrame) -> dict[str, pl.Expr]:
    generic = {n if n == GPUS else RESOURCE_PREFIX + n: each for n, each in prefixed(rows, GENERIC).items()}
    sizes = {total: pl.col(each) for total, each in PER_TASK.items() if each in rows}
    return {"cpus": _CPUS_EACH, **sizes, **generic}


def _shape_rules(amounts: list[pl.Expr]) -> list[SkipRule]:
    largest = _TASKS.cast(pl.Float64) * pl.max_horizontal(amounts)
    disagree = (_PER_NODE > 1) & (_NODES.cast(pl.Float64) * _PER_NODE != _TASKS)
    layout = pl.format("{} nodes of {} tasks are not {} tasks", _NODES, _PER_NODE, _TASKS)
    return [
        ("too large a request", largest > LARGEST_AMOUNT, f"a total is above {LARGEST_AMOUNT}"),
        ("nodes and tasks disagree", disagree, layout),
    ]


def _merge_tasks(rows: pl.DataFrame) -> pl.DataFrame:
    """The tasks that share a node's GPUs become one task, which holds them all."""
    if "tasks_to_merge" not in rows:
        return rows
    size = pl.min_horizontal(pl.col("tasks_to_merge").fill_null(1), _TASKS)
    merged = -(-_TASKS // size)
    return rows.with_columns(
        *(pl.col(name) * size for name in ("cpus_per_task", "class_slots") if name in rows),
        tasks=merged,
        gpus=pl.coalesce(merged * pl.col("gpus_per_node"), optional(rows, GPUS)),
    )


def _match_nodes(rows: pl.DataFrame, options: MauiOptions) -> pl.DataFrame:
    if options.node_match == "exactnode":
        needed = -(-_TASKS // _PER_NODE.fill_null(1))
        is_free = optional(rows, "task_groups").is_null() & optional(rows, "hosts").is_null()
        return rows.with_columns(_NODES.fill_null(pl.when(is_free).then(needed)))
    if options.node_match == "exactproc":
        cpus = pl.format("=={}", _PER_NODE.cast(pl.Int128) * _CPUS_EACH).cast(pl.Categorical)
        return rows.with_columns(pl.when(_PER_NODE <= _TASKS).then(_PER_NODE), node_cpus=cpus)
    return rows


def _lay_out(rows: pl.DataFrame, cluster: Cluster | None) -> pl.DataFrame:
    """To Maui the nodes requested are a minimum, so a count too small to hold the job says nothing."""
    nodes = _NODES.clip(upper_bound=_TASKS)
    if cluster and cluster.nodes:
        widest = max(node.resources.get(CPUS, 0) for node in cluster.nodes)
        nodes = pl.when(-(-_TASKS // nodes) * _CPUS_EACH <= widest).then(nodes)
    per_node = pl.when(optional(rows, "single_task", pl.Boolean)).then(1).otherwise(_PER_NODE)
    return rows.with_columns(nodes=nodes, tasks_per_node=per_node)


def _add_class_slots(
    jobs: pl.DataFrame, purpose: Purpose, cluster: Cluster | None, row_filter: RowFilter
) -> pl.DataFrame:
    """Turn `class_slots`, the slots that one task takes, into a resource for each class where it counts."""
    if "class_slots" not in jobs:
        return jobs
    name, slots = pl.col("class"), pl.col("class_slots")
    most = dict(jobs.group_by(name).agg(slots.max()).drop_nulls().iter_rows())
    resources = {resource for node in cluster.nodes for resource in node.resources} if cluster else set()
    served = [item.removeprefix(CLASS_SLOTS) for item in resources if item.startswith(CLASS_SLOTS)]
    if purpose == "convert":  # any of them may run short, on whichever cluster replays the new file
        counted = list(most)
    elif purpose == "replay" and cluster and served:
        jobs = row_filter.drop(jobs, [("no node serves its class", ~name.is_in(served), name)])
        counted = [item for item in served if item in most and _can_run_short(cluster, item, most[item])]
    else:
        counted = [item for item, count in most.items() if count > 1]
    check_width(len(counted))
    totals = {
        RESOURCE_PREFIX + CLASS_SLOTS + c: pl.when(name == c).then(slots * _TASKS) for c in sorted(counted)
    }
    return jobs.with_columns(**totals).drop("class_slots")


def _can_run_short(cluster: Cluster, job_class: str, slots_per_task: int) -> bool:
    return any(
        node.resources.get(CLASS_SLOTS + job_class, 0) < slots_per_task * node.resources.get(CPUS, 0)
        for node in cluster.nodes
    )


def _positive(amount: pl.Expr) -> pl.Expr:
    return pl.when(amount > 0).then(amount)


# The history's columns, and the fields that have no effect

_PAST: Final = {
    "status": "state",
    "queued": "system queue time",
    "allocated_cpus": "tasks allocated",
    "delivered_qos": "delivered QOS",
    "backfilled": "flag BACKFILL",
    "cpu_seconds": "processor-seconds used",
    "used_partition": "partition used",
}
_PLACEMENT: Final = {
    "nodes": "nodes requested",
    "tasks_per_node": "tasks per node",
    "exclusive": "node access",
    "task_groups": "PBS task groups",
    "alternatives": "task and limit lists",
    "hosts": "required hosts",
    "network": "network",
    "arch": "architecture",
    "os": "OS",
    "features": "features",
    "node_memory_mb": "node memory",
    "node_disk_mb": "node disk",
    "node_set": "resource set",
    "memory_mb": "memory per task",
    "disk_mb": "disk per task",
    "swap_mb": "swap per task",
    "attributes": "job attributes",
    "reservation": "reservation",
    "partition": "extension PARTITION",
    "earliest_start": "earliest start",
    "gpus": "GPUs",
}
_NO_EFFECT: Final[dict[Purpose, dict[str, str]]] = {"replay": _PAST, "stats": _PLACEMENT, "convert": {}}
"""The columns that change nothing for a purpose, each with the field that it comes from."""
_MASTER: Final = {"master_features": "extension MFEATURE", "master_memory": "extension MMEM"}

_UNREAD: Final = (
    "executable",
    "allocated hosts",
    "resource manager",
    "application simulator",
    "reserved field",
)
_EMPTY: Final = (NONE, DEFAULT, "0")


def _add_columns(rows: pl.DataFrame, purpose: Purpose) -> pl.DataFrame:
    """Add the columns that are more than a single fact."""
    reservation = pl.when(optional(rows, "any_reservation", pl.Boolean)).then(pl.lit(ANY_RESERVATION))
    used = pl.col("processor-seconds used")
    rows = _heed_master_node(rows)
    return rows.with_columns(
        *_joined(rows, "features", "pbs_features", "network", "only_node_features"),
        *_joined(rows, "attributes", "preemptee"),
        *_comparison(rows, "node_memory_mb", "memory_operator"),
        *_comparison(rows, "node_disk_mb", "disk_operator"),
        job_id="job id",
        limit=optional(rows, "limit"),
        qos=_qos(rows, purpose),
        reservation=_text(rows, "reservation").fill_null(reservation.cast(pl.Categorical)),
        earliest_start=_positive(pl.col("earliest start")),
        cpu_seconds=pl.when(used >= 0).then(used),
    )


def _heed_master_node(rows: pl.DataFrame) -> pl.DataFrame:
    """A history asks the same of all a job's nodes. So what the master needs counts where it is the only one.

    Where it does not count, it stays in its own column.
    """
    tasks = pl.col("tasks")
    is_alone = pl.coalesce(pl.col("tasks_per_node") >= tasks, pl.col("nodes") == 1, tasks == 1)
    is_alone &= optional(rows, "alternatives").is_null()
    if "master_features" in rows:
        features = pl.col("master_features")
        rows = rows.with_columns(
            pl.when(~is_alone).then(features), only_node_features=pl.when(is_alone).then(features)
        )
    if "master_memory" in rows:
        size, own = pl.col("master_memory"), optional(rows, "node_memory_mb")
        counts = is_alone & size.is_not_null() & own.is_null()
        rows = rows.with_columns(
            pl.when(~counts).then(size),
            node_memory_mb=pl.when(counts).then(size).otherwise(own),
            memory_operator=pl.when(counts)
            .then(_text(rows, "master_operator"))
            .otherwise(_text(rows, "memory_operator")),
        )
    return rows


def _qos(rows: pl.DataFrame, purpose: Purpose) -> pl.Expr:
    requested = pl.coalesce(_text(rows, "requested_qos"), _text(rows, "extension_qos"))
    delivered = _text(rows, "delivered_qos")
    if purpose == "replay":
        return requested
    return pl.coalesce(delivered, requested) if purpose == "stats" else pl.coalesce(requested, delivered)


def _joined(rows: pl.DataFrame, column: str, *others: str) -> list[pl.Expr]:
    if not any(name in rows for name in others):
        return []
    parts = [_text(rows, name).cast(pl.String) for name in (column, *others)]
    joined = pl.concat_str(parts, separator=",", ignore_nulls=True)
    return [pl.when(joined != "").then(joined).cast(pl.Categorical).alias(column)]


def _comparison(rows: pl.DataFrame, column: str, operator: str) -> list[pl.Expr]:
    if column not in rows:
        return []
    text = pl.concat_str(_text(rows, operator).cast(pl.String).fill_null(">="), column)
    return [text.cast(pl.Categorical).alias(column)]


def _text(rows: pl.DataFrame, name: str) -> pl.Expr:
    return optional(rows, name, pl.Categorical)


def _select_jobs(rows: pl.DataFrame, purpose: Purpose) -> pl.DataFrame:
    """The history's columns, without those that say nothing. A replay queues and backfills afresh."""
    cleared = ("queued", "backfilled") if purpose == "replay" else ()
    names = [n for n in rows.columns if n in COLUMNS or n == "class_slots" or n.startswith(RESOURCE_PREFIX)]
    return rows.select(name for name in names if name not in cleared and rows[name].count())


def _without_effect(rows: pl.DataFrame, purpose: Purpose) -> list[str]:
    """The names of the fields that hold values, but change nothing for this purpose."""
    held = {name: pl.lit(not rows[name].unique().cast(pl.String).is_in(_EMPTY).all()) for name in _UNREAD}
    held["bypass count"] = pl.col("bypass count") > 0
    held["deadline"] = pl.col("deadline").is_between(1, NEVER - 1)
    fields = _NO_EFFECT[purpose] | _MASTER
    held |= {label: _says_something(rows, name) for name, label in fields.items() if name in rows}
    if purpose != "replay" and "delivered_qos" in rows and "requested_qos" in rows:
        lost = "requested" if purpose == "stats" else "delivered"
        held[f"{lost} QOS"] = pl.col("requested_qos") != pl.col("delivered_qos")
    if purpose == "stats" and any(name.startswith(RESOURCE_PREFIX) for name in rows.columns):
        held["extension GRES"] = pl.lit(True)
    found = rows.select(**{label: condition.any() for label, condition in held.items()})
    return [label for label in found.columns if found[label].item()]


def _says_something(rows: pl.DataFrame, name: str) -> pl.Expr:
    return pl.col(name) > 0 if rows[name].dtype.is_float() else pl.col(name).is_not_null()
