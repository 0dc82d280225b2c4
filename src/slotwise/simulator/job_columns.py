"""Prepares a table of jobs for the compiled loop, a column at a time: arrays, dependencies, ranks, requests.

An array is one job to the engine, and a row for each task in a schedule. A history may have either form.
"""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any, Final, NamedTuple, TypeAlias

import polars as pl
from librt.vecs import extend, vec
from mypy_extensions import i64

from slotwise.errors import InputError
from slotwise.formats import requests
from slotwise.formats.history import CHAIN, FOLLOWS, HELD, RECORD, task_rows, unpack
from slotwise.inputs.reconcile import resource_of
from slotwise.model.cluster import Cluster
from slotwise.model.job import NodeFilter, Owner, Scope
from slotwise.model.resources import CPUS, FOREVER
from slotwise.simulator.layout import LAYOUT_CELLS, Constraints, DistinctRequests, NodeSpec, ShapeBuilder
from slotwise.simulator.loop import HeldJobs

BATCH: Final = 1 << 18
"""Jobs handled at a time, which bounds the memory that Python objects take."""

WAITS_FROM: Final = "_waits_from"
"""When the wait of a job with a learned delay begins, which is before the engine sees it."""

_LEADS: Final = "_leads"
"""The RECORD of a job that another FOLLOWS."""
_ALIKE: Final = (
    *("job_id", "submit", "limit", "earliest_start", "earliest_start_ms", "after", "max_running"),
    *(FOLLOWS, _LEADS),
)


def with_learned_delays(jobs: pl.DataFrame) -> pl.DataFrame:
    """A hold becomes an earliest start. That is done only here, so that it moves with the job's arrival."""
    if not (learned := [name for name in (HELD, FOLLOWS) if name in jobs]):
        return jobs
    eligible = pl.max_horizontal(name for name in ("submit", "earliest_start") if name in jobs)
    is_delayed = pl.any_horizontal(pl.col(learned).is_not_null())
    jobs = jobs.with_columns(pl.when(is_delayed).then(eligible).alias(WAITS_FROM))
    if HELD in jobs:
        jobs = jobs.with_columns(earliest_start=eligible + pl.col(HELD).fill_null(0))
    if FOLLOWS in jobs:
        is_followed = pl.col(RECORD).is_in(jobs[FOLLOWS].drop_nulls().implode())
        jobs = jobs.with_columns(pl.when(is_followed).then(RECORD).alias(_LEADS))
    return jobs


def jobs_and_rows(
    records: pl.DataFrame, steering: list[str], source: str
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """A row for each job, and one for each task. An array's records that agree in `steering` are one job."""
    if "task" not in records:
        return records, task_rows(records, source)
    alike = [name for name in dict.fromkeys((*_ALIKE, *steering)) if name in records]
    records = records.with_columns(_row=pl.int_range(pl.len()), _size=job_sizes(records))
    is_piece = pl.col(CHAIN).is_not_null() if CHAIN in records else pl.lit(False)
    alone = pl.when(pl.col("task").is_null() | (pl.col("_size") > 1) | is_piece).then("_row")
    records = records.with_columns(_first=pl.min("_row").over(*alike, alone))
    if not records["_first"].is_sorted():
        records = records.sort("_first", maintain_order=True)
    sized = records.with_columns(array_size=pl.sum("_size").over("_first"))
    jobs, helpers = sized.filter(pl.col("_row") == pl.col("_first")), ("_row", "_size", "_first")
    return jobs.drop(helpers), task_rows(records.drop(helpers), source)


def job_sizes(jobs: pl.DataFrame) -> pl.Series:
    """How many tasks each has."""
    return (
        jobs["array_size"].fill_null(1) if "array_size" in jobs else pl.ones(len(jobs), pl.Int64, eager=True)
    )


def job_numbers(jobs: pl.DataFrame) -> pl.Series:
    """Each job's number, which is its first row."""
    sizes = job_sizes(jobs)
    return sizes.cum_sum() - sizes


def numbers_by_row(jobs: pl.DataFrame) -> pl.Series:
    return job_numbers(jobs).repeat_by(job_sizes(jobs)).explode().drop_nulls()


def held_jobs(jobs: pl.DataFrame) -> HeldJobs:
    """By `after`, or else FOLLOWS. Only jobs that were submitted earlier count, so there is no cycle."""
    numbered = pl.DataFrame({"number": job_numbers(jobs), "tasks": job_sizes(jobs)})
    if FOLLOWS in jobs:
        named = numbered.select("number", id=jobs[FOLLOWS]).drop_nulls()
        numbered = numbered.with_columns(id=jobs[_LEADS])
    else:
        after = jobs["after"].cast(pl.String) if "after" in jobs else pl.lit(None, pl.String)
        named = numbered.select("number", id=after).drop_nulls()
        named = named.with_columns(pl.col("id").str.extract_all(r"[^\s,;]+")).explode("id").unique()
        numbered = numbered.with_columns(id=jobs["job_id"].cast(pl.String))
    if CHAIN in jobs:
        numbered, named = _with_chains(numbered, named, jobs[CHAIN])
    members = numbered.join(named, "id", "semi").with_columns(last=pl.max("number").over("id"))
    edges = named.join(members.select("id", "last").unique(), "id").filter(pl.col("last") < pl.col("number"))
    return HeldJobs(
        rows_to_vec(members.select("number", "last", "tasks")), rows_to_vec(edges.select("last", "number"))
    )


def _with_chains(
    numbered: pl.DataFrame, named: pl.DataFrame, chain: pl.Series
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each piece waits for the one before it, and the last stands for the job."""
    number, link = pl.col("number"), pl.format("piece {}", "number")
    following = pl.when(pl.col(CHAIN).is_not_null()).then(number.shift(-1).over(CHAIN))
    numbered = numbered.with_columns(chain).with_columns(following=following)
    links = numbered.drop_nulls("following").select(number="following", id=link)
    own = pl.when(pl.col("following").is_null()).then(pl.col("id").cast(pl.String)).otherwise(link)
    return numbered.with_columns(id=own), pl.concat([named.cast({"id": pl.String}), links])


class JobRow(NamedTuple):
    """What a function given as `order` sees of a job: these columns of the history, as attributes.

    `job_class` is the column `class`. `run` is hindsight, which no real scheduler has.
    """

    job_id: int | str
    submit: int
    cpus: int
    limit: int | None
    run: int
    user: str | None
    group: str | None
    account: str | None
    job_class: str | None
    qos: str | None
    partition: str | None
    nodes: int | None
    memory_mb: int | None
    gpus: int | None


Order: TypeAlias = str | pl.Expr | Callable[[JobRow], Any]
"""A column's name, a Polars expression or a key function. The lowest goes first, and nulls last."""


def ranks(jobs: pl.DataFrame, order: Order) -> pl.Series:
    """An order of the caller's becomes a rank for every job before the replay starts."""
    if isinstance(order, str):
        order = pl.col(order)
    if not isinstance(order, pl.Expr):
        if not callable(order):
            raise InputError(f"an order is a column's name, a Polars expression or a function, not {order!r}")
        return _ranks_by_function(jobs, order)
    try:
        keys = jobs.with_columns(_key=order)["_key"]
    except pl.exceptions.PolarsError as error:
        raise InputError(f"the order cannot be used: {str(error).splitlines()[0]}") from error
    return keys.rank("dense").fill_null(len(jobs))


def _ranks_by_function(jobs: pl.DataFrame, key: Callable[[JobRow], Any]) -> pl.Series:
    names = ["class" if name == "job_class" else name for name in JobRow._fields]
    rows = jobs.select(pl.col(name) if name in jobs else pl.lit(None).alias(name) for name in names)
    keys = list(map(key, map(JobRow._make, rows.iter_rows())))
    ordered = sorted(range(len(keys)), key=_nulls_last(keys).__getitem__)
    return pl.Series(ordered, dtype=pl.Int64).arg_sort()


def _nulls_last(keys: list[Any]) -> list[Any]:
    """None may be a key, or part of one that is a tuple."""
    return [
        tuple([(each is None, each) for each in key]) if isinstance(key, tuple) else ((key is None, key),)
        for key in keys
    ]


class RequestReader:
    """Finds the distinct requests among jobs, so that each is turned into shapes only once."""

    def __init__(self, columns: list[str], cluster: Cluster, builder: ShapeBuilder) -> None:
        """Only `columns` say what a job asks for."""
        self.columns, self.cluster, self._builder = columns, cluster, builder
        self._totals = resource_columns(columns)
        self._layout = [name for name in LAYOUT_CELLS if name in columns or name == "limit"]
        self._texts = [name for name in columns if name not in self._totals and name not in LAYOUT_CELLS]
        self._cpus = {node.name: node.resources.get(CPUS, 0) for node in cluster.nodes if node.available}
        # The engine caches by the identity of these two.
        self._filter, self._scope = cache(NodeFilter), cache(Scope)

    def of_columns(self, columns: list[str]) -> "RequestReader":
        return RequestReader(columns, self.cluster, self._builder)

    def read(self, jobs: pl.DataFrame) -> tuple[DistinctRequests, vec[i64]]:
        """The distinct requests, and the index of each job's."""
        distinct, request_of_job = _distinct(jobs.select(*self._layout, *self._totals, *self._texts))
        texts, texts_of_request = _distinct(distinct.select(self._texts or pl.repeat(True, pl.len())))
        cells = distinct.select(
            "len",
            texts_of_request.alias("constraints"),
            pl.col("limit").fill_null(FOREVER),
            *(pl.col(name) if name in self._layout else pl.lit(0).alias(name) for name in LAYOUT_CELLS[1:]),
            *self._totals,
        )
        constraints = [self._constraints(row) for row in texts.iter_rows(named=True)]
        resources = list(self._totals.values())
        return DistinctRequests(constraints, rows_to_vec(cells), resources, self._builder), to_vec(
            request_of_job
        )

    def _constraints(self, row: dict[str, Any]) -> Constraints:
        given = {name: value for name, value in row.items() if value}
        node_set = requests.parse_node_set(given["node_set"]) if "node_set" in given else None
        scope = self._scope(
            given.get("partition", ""),
            given.get("reservation", ""),
            node_set,
            "exclusive" in given,
            given.get("asked_cpus", 0),
            requests.parse_licenses(given.get("licenses", "")),
        )
        features = frozenset(requests.parse_names(given.get("features", "")))
        comparisons = tuple(
            requests.parse_comparison(resource, given[column])
            for column, resource in requests.COMPARED.items()
            if column in given
        )

        def where(hosts: frozenset[str], also: frozenset[str] = frozenset()) -> NodeFilter:
            return self._filter(
                features | also, given.get("os", ""), given.get("arch", ""), comparisons, hosts
            )

        mentions = Counter(requests.parse_names(given.get("hosts", "")))
        constraints = Constraints(owner_of(given), scope, where(frozenset()))
        constraints.on_hosts = where(frozenset(mentions))
        constraints.host_cpus = sum(self._cpus.get(host, 0) for host in mentions)
        for count in set(mentions.values()):
            hosts = frozenset(host for host, times in mentions.items() if times == count)
            constraints.mentions.append(NodeSpec(len(hosts), count, where(hosts)))
        for group in requests.parse_task_groups(given["task_groups"]) if "task_groups" in given else ():
            hosts = frozenset([group.host] if group.host else [])
            constraints.groups.append(
                NodeSpec(group.nodes, group.tasks_per_node, where(hosts, group.features))
            )
        constraints.alternatives = [*requests.parse_alternatives(given.get("alternatives", ""))]
        return constraints


def resource_columns(columns: list[str]) -> dict[str, str]:
    """The resource of each column that holds a total of one."""
    return {column: resource for column in columns if (resource := resource_of(column))}


def owner_of(row: dict[str, Any]) -> Owner:
    user, group, account, job_class, qos, attributes = (
        "" if row.get(name) is None else str(row[name])
        for name in ("user", "group", "account", "class", "qos", "attributes")
    )
    return Owner(user, group, account, job_class, qos, frozenset(requests.parse_names(attributes)))


def _distinct(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series]:
    """The distinct rows with their counts, and the index among them of each row."""
    groups = frame.with_row_index().group_by(frame.columns, maintain_order=True).agg("index")
    counts = groups["index"].list.len()
    numbers = pl.int_range(len(groups), eager=True).repeat_by(counts).explode()
    indexes = pl.zeros(len(frame), pl.Int64, eager=True).scatter(groups["index"].explode(), numbers)
    return groups.drop("index").with_columns(len=counts), indexes


def to_vec(column: pl.Series) -> vec[i64]:
    values = vec[i64](capacity=len(column))
    for start in range(0, len(column), BATCH):
        values = extend(values, column.slice(start, BATCH).to_list())
    return values


def rows_to_vec(table: pl.DataFrame) -> vec[i64]:
    """A flat table, row after row. Nulls are 0."""
    cells = pl.concat_arr(pl.all().cast(pl.Int64).fill_null(0)).explode()
    return to_vec(table.select(cells).to_series()) if len(table) else vec[i64]()


def to_series(values: vec[i64]) -> pl.Series:
    return unpack(bytes(values), pl.Int64, 8)


def to_frame(values: vec[i64], *names: str) -> pl.DataFrame:
    """From a flat table with a cell for each name in each row."""
    cells = to_series(values)
    return pl.DataFrame({name: cells.gather_every(len(names), place) for place, name in enumerate(names)})
