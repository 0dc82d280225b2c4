"""Finds the distinct things that jobs ask for, so that each is turned into shapes only once."""

from collections import Counter
from functools import cache
from typing import Any

import polars as pl
from librt.vecs import vec
from mypy_extensions import i64

from slotwise.formats import requests
from slotwise.inputs.modelled import resource_of
from slotwise.model.cluster import Cluster
from slotwise.model.job import NodeFilter, Owner, Scope
from slotwise.model.resources import CPUS, FOREVER
from slotwise.simulator.columns import rows_to_vec, to_vec
from slotwise.simulator.job_groups import LAYOUT, Asks
from slotwise.simulator.layout import Layouts, Placed, Terms


class AskReader:
    def __init__(self, columns: list[str], cluster: Cluster) -> None:
        """`columns` are the ones that steer the replay."""
        self._totals = {column: resource for column in columns if (resource := resource_of(column))}
        self.resources = list(self._totals.values())
        self._layout = [name for name in LAYOUT if name in columns or name == "limit"]
        self._texts = [name for name in columns if name not in self._totals and name not in LAYOUT]
        self._cpus = {node.name: node.resources.get(CPUS, 0) for node in cluster.nodes if node.available}
        # The engine caches by the identity of these two.
        self._filter, self._scope = cache(NodeFilter), cache(Scope)

    def read(self, jobs: pl.DataFrame, layouts: Layouts) -> tuple[Asks, vec[i64]]:
        """The distinct asks, and the index of each job's."""
        asks, ask_of_job = _distinct(jobs.select(*self._layout, *self._totals, *self._texts))
        terms, terms_of_ask = _distinct(asks.select(self._texts or pl.repeat(True, pl.len())))
        numbers = asks.select(
            "len",
            terms_of_ask.alias("terms"),
            pl.col("limit").fill_null(FOREVER),
            *(pl.col(name) if name in self._layout else pl.lit(0).alias(name) for name in LAYOUT[1:]),
            *self._totals,
        )
        listed = [self._terms(row) for row in terms.iter_rows(named=True)]
        return Asks(listed, rows_to_vec(numbers), self.resources, layouts), to_vec(ask_of_job)

    def _terms(self, row: dict[str, Any]) -> Terms:
        said = {name: value for name, value in row.items() if value}
        node_set = requests.parse_node_set(said["node_set"]) if "node_set" in said else None
        scope = self._scope(
            said.get("partition", ""),
            said.get("reservation", ""),
            node_set,
            "exclusive" in said,
            said.get("asked_cpus", 0),
        )
        features = frozenset(requests.parse_names(said.get("features", "")))
        comparisons = tuple(
            requests.parse_comparison(resource, said[column])
            for column, resource in requests.COMPARED.items()
            if column in said
        )

        def where(hosts: frozenset[str], also: frozenset[str] = frozenset()) -> NodeFilter:
            return self._filter(features | also, said.get("os", ""), said.get("arch", ""), comparisons, hosts)

        mentions = Counter(requests.parse_names(said.get("hosts", "")))
        terms = Terms(owner_of(said), scope, where(frozenset()))
        terms.on_hosts = where(frozenset(mentions))
        terms.host_cpus = sum(self._cpus.get(host, 0) for host in mentions)
        for count in set(mentions.values()):
            hosts = frozenset(host for host, times in mentions.items() if times == count)
            terms.mentions.append(Placed(len(hosts), count, where(hosts)))
        for group in requests.parse_task_groups(said["task_groups"]) if "task_groups" in said else ():
            hosts = frozenset([group.host] if group.host else [])
            terms.groups.append(Placed(group.nodes, group.tasks_per_node, where(hosts, group.features)))
        terms.alternatives = [*requests.parse_alternatives(said.get("alternatives", ""))]
        return terms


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
