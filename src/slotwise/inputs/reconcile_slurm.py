"""Reconciles a history with a slurm.conf, which has usually changed since the jobs ran.

Jobs that really ran had been admitted. So where today's file would refuse them, they are moved or the rule
is relaxed, each time with a notice, unless the rule comes from --set. This is not admission: it changes
records and rules once, before the replay, in which the engine then holds the rules against each job.

### When the history is older than the file

- Jobs of a partition that is gone, or of none, go to the one that has the nodes they ran on, or else to one
  with GPUs if they need any, or else to the default. `partitions.OLD.Alternate=NEW` chooses, and
  `partitions.OLD.State=DOWN` leaves them out. Of several partitions, the first that exists counts.
- A partition's `MaxTime`, `MaxNodes`, `MinNodes`, `MaxCPUsPerNode` and `MaxMemPer*` stretch to let in the
  jobs that really ran. One that is now closed, or has `ReqResv`, is open unless its `Alternate` takes them.
- A limit of 0 on an association or QOS is lifted if its jobs really ran. Other limits hold, and jobs above
  them are skipped.
- Jobs do without nodes, GRES, models, features, licences and reservations that are gone. Their count of GPUs
  holds.
- With real start times, `AllowAccounts` and its kin are not enforced. `AllowGroups` never is.

The summary notes each that applies. A rule that `--set` or `--vs` gives always holds.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property
from typing import Any, Final, NamedTuple, TypeVar

import polars as pl

from slotwise.common.text import listed
from slotwise.engine import barring_rule
from slotwise.formats.history import RESOURCE_PREFIX, History, Skipped, with_columns_or_null
from slotwise.formats.host_columns import first_host, hosts_in, require_few_hosts
from slotwise.formats.requests import parse_licenses, parse_names
from slotwise.inputs.attempts import with_preempted_runs_completed
from slotwise.inputs.past_reservations import with_times_made
from slotwise.inputs.reconcile import partition_of
from slotwise.inputs.starting_usage import with_starting_usage
from slotwise.model.cluster import Admission, Cluster, Partition
from slotwise.model.job import Owner
from slotwise.model.policy import Policy
from slotwise.model.priority import NODES
from slotwise.model.reservation import Access, Reservation
from slotwise.model.resources import CPUS, DISK, GPUS, LICENSE, MEMORY
from slotwise.model.slurm import BILLING, USED_SECONDS, AccountTree, Association, Qos, SlurmPolicy
from slotwise.slurm.conf.config import SeenInJobs, SlurmConf

_Holder = TypeVar("_Holder", Association, Qos)

SAMPLE: Final = 200
"""How many of a lost partition's host lists are looked at."""
_PARTITION: Final = pl.col("partition").cast(pl.String)
_CPUS, _MEMORY, _NODES = map(pl.col, ("cpus", "memory_mb", "nodes"))
_LIMITS: Final = ("together", "per_user", "per_account", "per_job", "per_node")
_ACCESS_RULES: Final = {
    "AllowAccounts": ("accounts", "account"),
    "DenyAccounts": ("denied_accounts", "account"),
    "AllowQos": ("qos", "qos"),
    "DenyQos": ("denied_qos", "qos"),
    "RootOnly": ("users", "user"),
}
"""The field of `Admission` for each of Slurm's keys, and the column that it tests."""


class _PartitionBound(NamedTuple):
    field: str
    """Of a partition."""
    amount: pl.Expr
    """What a job has of that which it bounds."""
    pick: Callable[[int, int], int] = max
    """Of two amounts, the one that is further out."""

    def extreme(self) -> pl.Expr:
        return self.amount.max() if self.pick is max else self.amount.min()

    def is_told_by(self, jobs: pl.DataFrame) -> bool:
        return set(self.amount.meta.root_names()) <= set(jobs.columns)


def _rounded_up(total: pl.Expr, parts: pl.Expr) -> pl.Expr:
    return -(-total // parts)


_BOUNDS: Final = {
    "MaxTime": _PartitionBound("max_time", pl.col("limit")),
    "MaxNodes": _PartitionBound("max_nodes", _NODES),
    "MinNodes": _PartitionBound("min_nodes", _NODES, min),
    "MaxCPUsPerNode": _PartitionBound("max_cpus_per_node", _rounded_up(_CPUS, _NODES)),
    "MaxMemPerNode": _PartitionBound("max_memory_per_node", _rounded_up(_MEMORY, _NODES)),
    "MaxMemPerCPU": _PartitionBound("max_memory_per_cpu", _rounded_up(_MEMORY, _CPUS)),
}


def reconciled_with_slurm(
    conf: SlurmConf, history: History, cluster: Cluster
) -> tuple[History, Cluster, tuple[str, ...]]:
    if not conf.nodes:
        return history, cluster, ()
    steps = _Reconciler(conf, history.jobs, cluster)
    if cluster.partitions:
        steps.find_unnamed_partitions()
        steps.move_from_lost_partitions()
        steps.give_default_times()
    steps.drop_lost_hosts()
    for partition in cluster.partitions:
        steps.skip_without_access(partition)
    opened = (steps.reopened(steps.relaxed(each)) for each in cluster.partitions)
    cluster = replace(cluster, partitions=tuple(replace(each, admission=Admission()) for each in opened))
    if "start" in history.jobs:
        policy, lifted = _without_zero_limits(conf, cluster.policy)
        cluster = replace(cluster, policy=policy)
        steps.notices += lifted
        steps.name_idle_devices(_held(history.jobs))
    steps.name_unexported()
    history = replace(history, jobs=steps.jobs, skipped=history.skipped | steps.skipped)
    cluster = replace(cluster, reservations=_closed_unless_named(cluster.reservations, steps.jobs))
    if conf.has_own_reservations:
        cluster = with_times_made(cluster, history, conf.reservations)
    if "cancelled" in conf.left_out:
        history = replace(history, cancelled=None)
    elif history.cancelled is not None and (accounting := cluster.policy.accounting()):
        history = replace(history, cancelled=_without_budgets(history.cancelled, accounting))
    if "usage" not in conf.left_out:
        cluster = with_starting_usage(cluster, history)
    history, on_runs = with_preempted_runs_completed(history)
    return history, cluster, (*steps.notices, *on_runs)


def _without_budgets(cancelled: pl.DataFrame, accounting: SlurmPolicy) -> pl.DataFrame | None:
    """A budget may be what held a job until it was cancelled. A replay spends none, and would let it run."""
    tree = AccountTree(accounting.associations)
    owners = ("user", "account", "qos", "partition")
    keys = with_columns_or_null(cancelled, dict.fromkeys(owners, pl.String)).select(
        pl.col(owners).cast(pl.String).fill_null("")
    )

    @cache
    def has_budget(user: str, account: str, qos: str, partition: str) -> bool:
        owner = Owner(user, account=account.lower(), qos=qos.lower())
        tables = [each.together for each in tree.lineage_of(owner, partition)]
        tables += [
            each.together for each in accounting.limiting_qos(tree.qos_of(owner, partition), partition)
        ]
        return any(measure.startswith(USED_SECONDS) for table in tables for measure in table)

    kept = cancelled.filter([not has_budget(*key) for key in keys.collect().iter_rows()])
    return kept if len(kept) else None


def _closed_unless_named(
    reservations: tuple[Reservation, ...], jobs: pl.DataFrame
) -> tuple[Reservation, ...]:
    """Those that admit nobody cost the engine no more than a single one."""
    named = set(jobs["reservation"].unique().cast(pl.String)) if "reservation" in jobs else set()
    return tuple(
        replace(each, access=Access(), by_name=False) if each.by_name and each.name not in named else each
        for each in reservations
    )


def seen_in(jobs: pl.DataFrame) -> SeenInJobs:
    qos, accounts = (
        {name.lower() for name in jobs[column].drop_nulls().unique().cast(pl.String)}
        if column in jobs
        else ()
        for column in ("qos", "account")
    )
    return SeenInJobs(_held(jobs), qos, accounts)


def _held(jobs: pl.DataFrame) -> set[str]:
    """The resources of which some job holds any. Memory may yet come from a partition's default."""
    columns = [name for name in jobs.columns if name == GPUS or name.startswith(RESOURCE_PREFIX)]
    named = {name.removeprefix(RESOURCE_PREFIX) for name in columns if jobs[name].max()}
    lists = jobs["licenses"].drop_nulls().unique().cast(pl.String) if "licenses" in jobs else ()
    named |= {LICENSE + name for text in lists for name, _ in parse_licenses(text)}
    return named | {CPUS, MEMORY, NODES, BILLING}


class _Reconciler:
    """The jobs as they are changed step by step, with the notices and the skipped records so far."""

    def __init__(self, conf: SlurmConf, jobs: pl.DataFrame, cluster: Cluster) -> None:
        self._conf, self._cluster = conf, cluster
        self._partitions = {each.name: each for each in cluster.partitions}
        self._default = next((each.name for each in cluster.partitions if each.default), None)
        self._accounts = AccountTree(conf.policy.associations)
        self.jobs = jobs
        self.notices: list[str] = []
        self.skipped: dict[str, Skipped] = {}

    def find_unnamed_partitions(self) -> None:
        """Jobs that really ran were somewhere, even if the export or anonymizing left out where."""
        partitions = sorted(self._cluster.partitions, key=lambda each: (not each.closed, each.default))
        if "start" not in self.jobs or self._distinct("partition") or len(partitions) == 1:
            return
        clues = []
        if "used_hosts" in self.jobs:
            partition_by_host = {host: each.name for each in partitions for host in each.nodes}
            host = first_host(pl.col("used_hosts").cast(pl.String))
            clues.append(host.replace_strict(partition_by_host, default=None, return_dtype=pl.String))
        with_gpus = {node.name for node in self._cluster.nodes if GPUS in node.resources}
        if "gpus" in self.jobs and (able := [each.name for each in partitions if with_gpus & each.nodes]):
            clues.append(pl.when(pl.col("gpus") > 0).then(pl.lit(able[-1])))
        if clues:
            self.jobs = self.jobs.with_columns(partition=pl.coalesce(*clues, pl.lit(self._default)))
            self.notices.append(
                "Jobs name no partition, so each goes to one with the node that it ran on, else to one with"
                " GPUs if it needs any, else to the default."
            )

    def move_from_lost_partitions(self) -> None:
        moves = {}
        for name in self._distinct("partition"):
            known = [each for each in parse_names(name) if each in self._partitions]
            target = known[0] if known else self._successor(name)
            moves[name] = self._conf.alternates.get(target, target)
        if not (moves := {old: new for old, new in moves.items() if old != new}):
            return
        counts = dict(self.jobs.group_by(_PARTITION).len().iter_rows())
        moved = listed(f"{counts[old]:,} from {old} to {new}" for old, new in moves.items())
        self.notices.append(
            f"Jobs whose partition is gone, closed or one of several were moved: {moved}. Choose another"
            " with --set partitions.OLD.Alternate=NEW, or leave them out with partitions.OLD.State=DOWN."
        )
        self.jobs = self.jobs.with_columns(_PARTITION.replace(moves))

    def _successor(self, lost: str) -> str:
        """The open partition with most of the nodes that its jobs ran on, or with GPUs if they need them."""
        jobs = self.jobs.filter(lost == _PARTITION)
        used = jobs.get_column("used_hosts", default=pl.Series(dtype=pl.String)).drop_nulls().tail(SAMPLE)
        require_few_hosts(used)
        hosts = Counter(host for written in used for host in hosts_in(written))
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
        partition, limit = partition_of(self.jobs, self._cluster), pl.col("limit")
        usual = partition.replace_strict(self._conf.default_times, default=None, return_dtype=pl.Int64)
        self.jobs = self.jobs.with_columns(limit.fill_null(pl.when(usual >= pl.col("run")).then(usual)))

    def drop_lost_hosts(self) -> None:
        present = {node.name for node in self._cluster.nodes if node.available}
        if lost := [each for each in self._distinct("hosts") if not present.issuperset(parse_names(each))]:
            is_lost = pl.col("hosts").cast(pl.String).is_in(lost)
            count = self.jobs.select(is_lost.sum()).item()
            self.notices.append(f"Jobs that ask for nodes that are gone or down may take any: {count:,}.")
            self.jobs = self.jobs.with_columns(pl.when(~is_lost).then("hosts"))

    def name_idle_devices(self, held: set[str]) -> None:
        """Slurm records only the resources in AccountingStorageTRES, which lacks GPUs by default."""
        present = {name for node in self._cluster.nodes for name in node.resources}
        idle = sorted(name for name in present - held - {DISK} if ":" not in name)
        if GPUS in idle:
            self.notices.append(
                "Nodes have GPUs, but no job in the history holds one, so no job waits for a GPU. Slurm"
                " records them only where AccountingStorageTRES has gres/gpu."
            )
        if others := [name for name in idle if name != GPUS]:
            self.notices.append(
                f"Nodes have {listed(others)}, but no job is known to hold any, so none waits for it. Slurm"
                " records only what AccountingStorageTRES lists."
            )
        if unheld := [name for name in self._cluster.licenses if LICENSE + name not in held]:
            self.notices.append(
                f"No job is known to hold the licence {listed(unheld)}, so none waits for it. Slurm records"
                " licences since 23.02, and before that those which AccountingStorageTRES lists."
            )

    def name_unexported(self) -> None:
        """An export of another cluster, or an anonymized history, would leave the policy idle."""
        policy = self._conf.policy
        for column, known, fate in (
            ("account", {each.account for each in policy.associations}, "has one share and no limits"),
            ("qos", {each.name for each in policy.qos}, "has no priority and no limits"),
        ):
            is_exported = ("qos" if column == "qos" else "associations") in self._conf.exported
            if is_exported and (unknown := [name for name in self._distinct(column) if name not in known]):
                self.notices.append(f"sacctmgr's export lacks the {column} {listed(unknown)}; each {fate}.")

    def relaxed(self, partition: Partition) -> Partition:
        """Jobs that really ran there beyond its limits had leave, from a QOS, an admin or an older file."""
        seen = self._extremes.get(partition.name, {})
        changes: dict[str, Any] = {}
        for key, (field, _, pick) in _BOUNDS.items():
            bound, extreme = getattr(partition, field), seen.get(key)
            is_broken = bound and extreme and pick(bound, extreme) != bound
            if is_broken and (partition.name, key) not in self._conf.overridden:
                changes[field] = extreme
                self.notices.append(
                    f"Some jobs really ran in {partition.name} outside its {key}, so they are let in. To"
                    f" refuse them, give the limit as --set partitions.{partition.name}.{key}."
                )
        if "max_time" in changes:
            usual = pl.when(self._is_in(partition)).then(partition.max_time)
            self.jobs = self.jobs.with_columns(pl.col("limit").fill_null(usual))
        return replace(partition, **changes)

    def reopened(self, partition: Partition) -> Partition:
        """It may be down for the day, or retired."""
        is_typed = any((partition.name, key) in self._conf.overridden for key in ("State", "ReqResv"))
        if is_typed or not (partition.closed and partition.name in self._extremes):
            return partition
        self.notices.append(
            f"The partition {partition.name} {partition.closed}, but jobs really ran there, so it is open. To"
            f" leave them out, give --set partitions.{partition.name}.State=DOWN."
        )
        return replace(partition, closed="")

    @cached_property
    def _extremes(self) -> dict[str, dict[str, Any]]:
        """By partition and key of _BOUNDS, among the jobs that really started."""
        if "start" not in self.jobs:
            return {}
        figures = {key: bound.extreme() for key, bound in _BOUNDS.items() if bound.is_told_by(self.jobs)}
        started = self.jobs.lazy().filter(pl.col("start").is_not_null())
        ran = started.group_by(partition=partition_of(self.jobs, self._cluster)).agg(**figures)
        return {row["partition"]: row for row in ran.collect().iter_rows(named=True)}

    def skip_without_access(self, partition: Partition) -> None:
        """Jobs that really ran had access, so only a rule from --set is held against them.

        The rule is the engine's. It is applied here because a record may leave out the name that it asks for,
        or spell it in another case, and such a job is let in.
        """
        tests = []
        for key, (field, column) in _ACCESS_RULES.items():
            names = getattr(partition.admission, field)
            holds = "start" not in self.jobs or (partition.name, key) in self._conf.overridden
            if names and holds and column in self.jobs:
                rule = Admission(
                    **{field: self._accounts.with_subaccounts(names) if column == "account" else names}
                )
                barred = [each for each in self._distinct(column) if _bars(rule, each.lower())]
                tests.append(pl.col(column).cast(pl.String).is_in(barred))
        is_barred = (pl.any_horizontal(False, *tests) & self._is_in(partition)).fill_null(False)
        if tests and len(found := self.jobs.filter(is_barred)):
            first_line = found["line"][0] if "line" in found else 0
            self.skipped[f"has no access to the partition {partition.name}"] = Skipped(len(found), first_line)
            self.jobs = self.jobs.filter(~is_barred)

    def _is_in(self, partition: Partition) -> pl.Expr:
        return partition_of(self.jobs, self._cluster) == partition.name

    def _distinct(self, column: str) -> list[str]:
        found = self.jobs[column].drop_nulls().unique().cast(pl.String) if column in self.jobs else ()
        return sorted(filter(None, found))


def _bars(rule: Admission, name: str) -> bool:
    """The rule looks at only one of a job's user, account and QOS, and this is that one's name."""
    owner = Owner(user=name, account=name, qos=name)
    return barring_rule(Partition("", frozenset(), admission=rule), owner) is not None


def _without_zero_limits(conf: SlurmConf, policy: Policy) -> tuple[Policy, tuple[str, ...]]:
    """Lifts the limits of 0 with which a site locks out expired accounts, but not what --set has changed.

    Such a limit can only refuse a job, and one that really ran was not refused.
    """
    notice = "Limits of 0 in associations and QOS are lifted, since these jobs really ran."
    if (old := policy.accounting()) is None:
        return policy, ()
    associations = tuple(
        each
        if conf.is_changed("accounts", each.account) or conf.is_changed("users", each.user)
        else _without_zeros(each)
        for each in old.associations
    )
    qos = tuple(each if conf.is_changed("qos", each.name) else _without_zeros(each) for each in old.qos)
    if (new := replace(old, associations=associations, qos=qos)) == old:
        return policy, ()
    return replace(policy, slurm=new) if policy.slurm else replace(policy, slurm_limits=new), (notice,)


def _without_zeros(holder: _Holder) -> _Holder:
    for field in _LIMITS:
        limits: dict[str, int] = getattr(holder, field, {})
        if not all(limits.values()):
            holder = replace(holder, **{field: {name: most for name, most in limits.items() if most}})  # type: ignore[arg-type]
    return holder
