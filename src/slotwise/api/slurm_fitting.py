"""Fits a history to a slurm.conf, which has usually changed since the jobs ran. Each change gets a notice."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Final

import polars as pl

from slotwise.formats.history import RESOURCE_PREFIX, History, Skipped
from slotwise.formats.hostlist import expand_hosts
from slotwise.formats.requests import parse_names
from slotwise.formats.slurm_conf.accounting import ancestors
from slotwise.formats.slurm_conf.config import SlurmConf
from slotwise.model.cluster import Admission, Cluster, Partition
from slotwise.model.resources import GPUS
from slotwise.model.slurm import ROOT

MOST_NAMED: Final = 5
SAMPLE: Final = 200
"""How many of a lost partition's host lists are looked at."""
_BOUNDS: Final = {
    "MaxTime": ("max_time", "limit", max),
    "MaxNodes": ("max_nodes", "nodes", max),
    "MinNodes": ("min_nodes", "nodes", min),
}
"""Each with its field of a partition, its column of a history, and the side on which it bounds that."""
_PARTITION: Final = pl.col("partition").cast(pl.String)


def fitted(conf: SlurmConf, history: History, cluster: Cluster) -> tuple[History, Cluster, tuple[str, ...]]:
    if not conf.nodes:
        return history, cluster, ()
    fitting = _Fitting(conf, history.jobs, cluster)
    if cluster.partitions:
        fitting.move_from_lost_partitions()
        fitting.give_default_times()
    if cluster.policy.slurm is None:
        fitting.give_whole_nodes()
    fitting.drop_lost_hosts()
    fitting.drop_lost_resources()
    for partition in cluster.partitions:
        fitting.turn_away(partition)
    opened = (replace(fitting.stretched(each), admission=Admission()) for each in cluster.partitions)
    cluster = replace(cluster, partitions=tuple(opened))
    history = replace(history, jobs=fitting.jobs, skipped=history.skipped | fitting.skipped)
    return history, cluster, tuple(fitting.notices)


class _Fitting:
    def __init__(self, conf: SlurmConf, jobs: pl.DataFrame, cluster: Cluster) -> None:
        self._conf, self._cluster = conf, cluster
        self._partitions = {each.name: each for each in cluster.partitions}
        self._default = next((each.name for each in cluster.partitions if each.default), None)
        self.jobs = jobs
        self.notices: list[str] = []
        self.skipped: dict[str, Skipped] = {}

    def move_from_lost_partitions(self) -> None:
        moves = {}
        for name in self._distinct("partition"):
            known = [each for each in parse_names(name) if each in self._partitions]
            target = known[0] if known else self._successor(name)
            moves[name] = self._conf.alternates.get(target, target)
        if not (moves := {old: new for old, new in moves.items() if old != new}):
            return
        counts = dict(self.jobs.group_by(_PARTITION).len().iter_rows())
        listed = _some(f"{counts[old]:,} from {old} to {new}" for old, new in moves.items())
        self.notices.append(
            f"Jobs whose partition is gone, closed or one of several were moved: {listed}. Choose another"
            " with --set partitions.OLD.Alternate=NEW, or leave them out with partitions.OLD.State=DOWN."
        )
        self.jobs = self.jobs.with_columns(_PARTITION.replace(moves))

    def _successor(self, lost: str) -> str:
        """The open partition with most of the nodes that its jobs ran on, or with GPUs if they need them."""
        jobs = self.jobs.filter(lost == _PARTITION)
        used = jobs["used_hosts"].drop_nulls().tail(SAMPLE) if "used_hosts" in jobs else ()
        hosts = Counter(host for written in used for host in _hosts(written))
        needs_gpus = "gpus" in jobs and bool(jobs["gpus"].max())
        with_gpus = {node.name for node in self._cluster.nodes if needs_gpus and GPUS in node.resources}

        def merit(each: Partition) -> tuple[bool | int, ...]:
            held = sum(count for host, count in hosts.items() if host in each.nodes)
            is_open = bool(each.nodes) and not each.closed
            return is_open, held, not with_gpus.isdisjoint(each.nodes), each.default, len(each.nodes)

        return max(self._cluster.partitions, key=merit).name

    def give_default_times(self) -> None:
        """A job that ran longer than DefaultTime plainly had another limit, and gets MaxTime."""
        if not (self._conf.default_times and "limit" in self.jobs and self.jobs["limit"].has_nulls()):
            return
        usual = self._home().replace_strict(self._conf.default_times, default=None, return_dtype=pl.Int64)
        self.jobs = self.jobs.with_columns(
            pl.col("limit").fill_null(pl.when(usual >= pl.col("run")).then(usual))
        )

    def give_whole_nodes(self) -> None:
        """Only Slurm's policy looks at a partition's rules, but this one decides how much fits."""
        if whole := [each.name for each in self._cluster.partitions if each.exclusive]:
            is_whole = pl.lit(True) if len(whole) == len(self._partitions) else self._home().is_in(whole)
            asked = pl.col("exclusive").fill_null(False) if "exclusive" in self.jobs else False
            self.jobs = self.jobs.with_columns(exclusive=is_whole | asked)

    def _home(self) -> pl.Expr:
        named = _PARTITION if "partition" in self.jobs else pl.lit(None, pl.String)
        return named.fill_null(self._default or "")

    def drop_lost_hosts(self) -> None:
        present = {node.name for node in self._cluster.nodes if node.available}
        if lost := [each for each in self._distinct("hosts") if not present.issuperset(parse_names(each))]:
            is_lost = pl.col("hosts").cast(pl.String).is_in(lost)
            count = self.jobs.select(is_lost.sum()).item()
            self.notices.append(f"Jobs that ask for nodes that are gone or down may take any: {count:,}.")
            self.jobs = self.jobs.with_columns(pl.when(~is_lost).then("hosts"))

    def drop_lost_resources(self) -> None:
        """Such as licences, or a model of GPU. The count of GPUs still holds."""
        present = {RESOURCE_PREFIX + name for node in self._cluster.nodes for name in node.resources}
        if lost := [c for c in self.jobs.columns if c.startswith(RESOURCE_PREFIX) and c not in present]:
            names = _some(column.removeprefix(RESOURCE_PREFIX) for column in lost)
            self.notices.append(f"No node has {names}, so jobs do without.")
            self.jobs = self.jobs.drop(lost)

    def stretched(self, partition: Partition) -> Partition:
        """Jobs that really ran there beyond its limits had leave, from a QOS, an admin or an older file."""
        seen = self._extremes.get(partition.name, {})
        changes: dict[str, Any] = {}
        for key, (field, _, pick) in _BOUNDS.items():
            bound, extreme = getattr(partition, field), seen.get(key)
            is_broken = bound and extreme and pick(bound, extreme) != bound
            if is_broken and (partition.name, key) not in self._conf.typed:
                changes[field] = extreme
                self.notices.append(
                    f"Some jobs really ran in {partition.name} outside its {key}, so they are let in. To"
                    f" refuse them, give the limit as --set partitions.{partition.name}.{key}."
                )
        if "max_time" in changes:
            usual = pl.when(partition.name == _PARTITION).then(partition.max_time)
            self.jobs = self.jobs.with_columns(pl.col("limit").fill_null(usual))
        return replace(partition, **changes)

    @cached_property
    def _extremes(self) -> dict[str, dict[str, Any]]:
        """By partition and key of _BOUNDS, among the jobs that really started."""
        if not {"start", "partition"} <= {*self.jobs.columns}:
            return {}
        figures = (
            (pl.max(column) if pick is max else pl.min(column)).alias(key)
            for key, (_, column, pick) in _BOUNDS.items()
            if column in self.jobs
        )
        ran = self.jobs.lazy().filter(pl.col("start").is_not_null()).group_by(_PARTITION).agg(figures)
        return {row["partition"]: row for row in ran.collect().iter_rows(named=True)}

    def turn_away(self, partition: Partition) -> None:
        """Jobs that really ran had been admitted, so only a rule from --set is held against them."""
        rules, barred = partition.admission, []
        for key, column, names in (
            ("AllowAccounts", "account", self._with_subaccounts(rules.accounts)),
            ("DenyAccounts", "account", self._with_subaccounts(rules.denied_accounts)),
            ("AllowQos", "qos", rules.qos),
            ("DenyQos", "qos", rules.denied_qos),
            ("RootOnly", "user", rules.users),
        ):
            holds = "start" not in self.jobs or (partition.name, key) in self._conf.typed
            if names and holds and column in self.jobs:
                is_named = pl.col(column).cast(pl.String).str.to_lowercase().is_in(sorted(names))
                barred.append(is_named if key.startswith("Deny") else ~is_named)
        is_barred = (pl.any_horizontal(False, *barred) & (partition.name == self._home())).fill_null(False)
        if barred and len(found := self.jobs.filter(is_barred)):
            line = found["line"][0] if "line" in found else 0
            self.skipped[f"has no access to the partition {partition.name}"] = Skipped(len(found), line)
            self.jobs = self.jobs.filter(~is_barred)

    def _with_subaccounts(self, accounts: frozenset[str]) -> frozenset[str]:
        if not accounts:
            return accounts
        parents = {each.account: each.parent for each in self._conf.policy.associations if not each.user}
        below = (name for name in parents if ROOT in accounts or accounts & {*ancestors(name, parents)})
        return accounts.union(below)

    def _distinct(self, column: str) -> list[str]:
        found = self.jobs[column].drop_nulls().unique().cast(pl.String) if column in self.jobs else ()
        return sorted(filter(None, found))


def _hosts(written: str) -> list[str]:
    try:
        return expand_hosts(written)
    except ValueError:
        return []


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    more = f" and {len(listed) - MOST_NAMED:,} more" if listed[MOST_NAMED:] else ""
    return ", ".join(listed[:MOST_NAMED]) + more
