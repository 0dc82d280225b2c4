"""Fits a history to a slurm.conf, which has usually changed since the jobs ran. Each change gets a notice."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.formats.history import RESOURCE_PREFIX, History
from slotwise.formats.hostlist import expand_hosts
from slotwise.formats.requests import parse_names
from slotwise.formats.slurm_conf.accounting import ancestors
from slotwise.formats.slurm_conf.config import SlurmConf
from slotwise.model.cluster import Admission, Cluster, Partition
from slotwise.model.resources import GPUS

MOST_NAMED: Final = 5
SAMPLE: Final = 200
"""How many of a lost partition's host lists are looked at."""
_PARTITION: Final = pl.col("partition").cast(pl.String)


def fitted(conf: SlurmConf, history: History, cluster: Cluster) -> tuple[History, Cluster, tuple[str, ...]]:
    if not conf.nodes:
        return history, cluster, ()
    fitting = _Fitting(conf, history.jobs, cluster)
    if cluster.partitions:
        fitting.move_from_lost_partitions()
        fitting.give_default_times()
    fitting.drop_lost_hosts()
    fitting.drop_lost_resources()
    partitions = tuple(replace(each, admission=fitting.admission(each)) for each in cluster.partitions)
    notices = tuple(dict.fromkeys(fitting.notices))
    return replace(history, jobs=fitting.jobs), replace(cluster, partitions=partitions), notices


class _Fitting:
    def __init__(self, conf: SlurmConf, jobs: pl.DataFrame, cluster: Cluster) -> None:
        self._conf, self._cluster = conf, cluster
        self._partitions = {each.name: each for each in cluster.partitions}
        self._default = next((each.name for each in cluster.partitions if each.default), None)
        self.jobs = jobs
        self.notices: list[str] = []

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
        named = _PARTITION if "partition" in self.jobs else pl.lit(None, pl.String)
        usual = named.fill_null(self._default or "").replace_strict(self._conf.default_times, default=None)
        self.jobs = self.jobs.with_columns(
            pl.col("limit").fill_null(pl.when(usual >= pl.col("run")).then(usual))
        )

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

    def admission(self, partition: Partition) -> Admission:
        """Only what the history can tell is held against a job."""
        rules = partition.admission
        if rules.groups:
            self.notices.append("AllowGroups is not enforced: a history does not list a user's other groups.")
        return Admission(
            rules.users if self._is_always_told("user") else frozenset(),
            frozenset(),
            self._allowed_accounts(partition) if self._is_always_told("account") else frozenset(),
            rules.qos if self._is_always_told("qos") else frozenset(),
            self._with_subaccounts(rules.denied_accounts),
            rules.denied_qos,
        )

    def _allowed_accounts(self, partition: Partition) -> frozenset[str]:
        allowed = self._with_subaccounts(partition.admission.accounts)
        if not allowed or self._conf.policy.associations or partition.name in self._conf.restricted:
            return allowed
        ran = (
            self.jobs.filter(partition.name == _PARTITION) if "partition" in self.jobs else self.jobs.clear()
        )
        if others := set(ran["account"].unique().cast(pl.String)) - allowed:
            self.notices.append(
                f"{partition.name} does not allow {_some(sorted(others))}, whose jobs ran there. With no"
                " associations to tell, these are taken to be subaccounts of an allowed one."
            )
        return allowed | others

    def _with_subaccounts(self, accounts: frozenset[str]) -> frozenset[str]:
        if not accounts:
            return accounts
        parents = {each.account: each.parent for each in self._conf.policy.associations if not each.user}
        below = (name for name in parents if "root" in accounts or accounts & {*ancestors(name, parents)})
        return accounts.union(below)

    def _is_always_told(self, column: str) -> bool:
        return column in self.jobs and not self.jobs[column].has_nulls()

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
