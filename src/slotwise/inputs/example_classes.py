"""Deals generated jobs out to the FAIR_SHARE classes that admit everyone, as their pools allow."""

from collections import Counter
from dataclasses import replace
from itertools import accumulate
from typing import Final

import polars as pl

from slotwise.formats.history import History
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS

_GOLDEN_RATIO: Final = (5**0.5 - 1) / 2
"""The fractions of its multiples fall evenly between 0 and 1."""


class OpenClasses:
    def __init__(self, cluster: Cluster) -> None:
        self._cpus = {node.name: node.resources.get(CPUS, 0) for node in cluster.nodes if node.available}
        self._pools = cluster.sharing.pools
        reach = {
            each.name: self._nodes_of(each.nodepool)
            for each in cluster.sharing.classes
            if each.policy == "FAIR_SHARE" and not each.users
        }
        self._reach = {name: nodes for name, nodes in reach.items() if nodes}
        self._rivals = Counter(node for nodes in self._reach.values() for node in nodes)
        self.cpus = sum(self._cpus[node] for node in self._rivals)
        """How many they can use between them."""

    def deal(self, example: History) -> History:
        """Each class gets work for its part of its nodes. A job too wide for it goes to the widest class."""
        if not self.cpus:
            return example
        jobs, names = example.jobs, pl.Series("class", list(self._reach), pl.Categorical)
        parts = [sum(self._cpus[n] / self._rivals[n] for n in nodes) for nodes in self._reach.values()]
        widths = pl.Series([sum(self._cpus[node] for node in nodes) for nodes in self._reach.values()])
        turn = pl.Series(accumulate(parts)).search_sorted(jobs["job_id"] * _GOLDEN_RATIO % 1 * sum(parts))
        fitting = pl.when(widths.gather(turn) >= jobs["cpus"]).then(turn).otherwise(widths.arg_max())
        return replace(example, jobs=jobs.with_columns(pl.lit(names).gather(fitting)))

    def _nodes_of(self, name: str) -> set[str]:
        """With those of its subpools."""
        if not name:
            return set(self._cpus)
        own = {node for pool in self._pools if pool.name == name for node in pool.nodes if node in self._cpus}
        return own.union(*(self._nodes_of(pool.name) for pool in self._pools if pool.parent == name))
