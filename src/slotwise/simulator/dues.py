"""What each user or account was due of a schedule, given the work that it had waiting.

At each instant, the cpus in use in a pool of partitions are divided among those who have jobs there, in
proportion to their shares. Nobody is due more than they want, and the rest goes to the others. They want
what they hold, and what they have waiting within their limits. A job that waits for longer than it runs
could not have used its cpus all that time, so its work is spread over its wait.

GPU jobs are a pool of their own, in which each GPU counts for as many cpus as it has on average.
"""

from collections.abc import Callable
from functools import cached_property, partial
from itertools import starmap
from typing import Final, Literal

import polars as pl

from slotwise.engine import Engine, JobGroup, Request
from slotwise.formats.history import with_columns_or_null
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner
from slotwise.model.policy import Policy
from slotwise.model.priority import JOBS
from slotwise.model.resources import CPUS, GPUS
from slotwise.model.slurm import PARENT_SHARES, AccountTree
from slotwise.simulator.statistics import RUN, WAIT, WIDTH

Basis = Literal["slurm", "targets", "equal"]
Path = list[tuple[str, float]]
"""From the top of a tree of shares down to a name: each node, and its weight among its siblings."""

MOST_ROWS: Final = 500_000
"""Of owners at instants. A schedule that has more is sampled at even steps."""
FEWEST_INSTANTS: Final = 50
LEAST_WEIGHT: Final = 1e-6
"""Those who have no share get what the others leave."""
POOL_OVERLAP: Final = 0.25
"""Two partitions are one pool if they have this part of their nodes in common."""

_NAMES: Final = ("user", "group", "account", "class", "qos", "partition")
_MEASURES: Final = (CPUS, GPUS, JOBS)
_ACTIVE: Final = pl.min_horizontal((WAIT + RUN).cast(pl.Float64).sum(), pl.max("end") - pl.min("eligible"))
"""The most seconds in which an owner had any job."""
_PERSONAL: Final = ("user", "group", "account", "association")


def basis_of(policy: Policy, kind: str) -> Basis:
    """Where the shares of a kind of name, such as account, come from."""
    if policy.slurm and policy.slurm.priority.fair_share and policy.slurm.associations:
        return "slurm" if kind in ("user", "account") else "equal"
    return "targets" if targets_of(policy, kind) else "equal"


def targets_of(policy: Policy, kind: str) -> dict[str, float]:
    named = next((named for of_kind, named in policy.priority.targets.items() if of_kind == kind), {})
    return {name: target.percent for name, target in named.items()}


def pool_of(jobs: pl.DataFrame, cluster: Cluster | None) -> pl.Expr:
    """A name for the partitions within which a job competes."""
    if "partition" not in jobs or (cluster and not cluster.partitions):
        return pl.lit("")
    largest_first = sorted(cluster.partitions if cluster else (), key=lambda each: -len(each.nodes))
    pools: dict[str, str] = {}
    for each in largest_first:
        alike = (
            other.name
            for other in largest_first
            if len(each.nodes & other.nodes) >= POOL_OVERLAP * len(each.nodes | other.nodes)
        )
        first = next(alike)
        pools[each.name] = pools.get(first, first)
    return pl.col("partition").cast(pl.String).fill_null("").str.replace(",.*", "").replace(pools)


class Demand:
    """What each owner held and wanted, at each instant of a period at which any job waited.

    An owner stands for the jobs that have the same names, and that all have GPUs or none.
    """

    def __init__(self, schedule: pl.DataFrame, cluster: Cluster | None, start: int, end: int) -> None:
        self._policy = cluster.policy if cluster else Policy()
        keys = [*(name for name in _NAMES if name in schedule), "has_gpus"]
        jobs = _clipped(schedule, start, end).select(
            *keys, "eligible", "start", "end", *_MEASURES, "use", "work"
        )
        owners = (
            jobs.group_by(keys).agg(used=(pl.col("use") * RUN).sum(), active=_ACTIVE).with_row_index("owner")
        )
        self._owners = owners.with_columns(pool=pl.struct(pool_of(owners, cluster), "has_gpus").rank("dense"))
        grain = _grain(owners, len(jobs), end - start)
        changes = _changes(jobs.lazy().join(owners.lazy(), keys, nulls_equal=True), grain)
        levels = _at_instants(changes, grain)
        usable = _within_limits(levels, _limits(owners, cluster))
        waiting = pl.min_horizontal("waiting_work", pl.col("waiting_use") * pl.col("usable").fill_null(1))
        self._levels = (
            levels.lazy()
            .join(usable.lazy(), ["instant", "owner"], "left")
            .join(self._owners.lazy().select("owner", "pool"), "owner")
            .select(
                "owner",
                "seconds",
                moment=pl.col("instant").cast(pl.Int64) * (len(owners) + 1) + pl.col("pool"),
                # Running totals of floats do not come back to exactly 0.
                held=pl.when(pl.col(JOBS) > 0).then("use").otherwise(0),
                waiting=pl.when(pl.col(f"waiting_{JOBS}") > 0).then(waiting).otherwise(0),
            )
            .filter((pl.max("waiting") > 0).over("moment"))
            .collect()
        )

    def dues(self, kind: str) -> pl.DataFrame:
        """For each name of a kind, the cpu-seconds that it `used` in all. Then, over the time in which it had
        work waiting and was not alone: those that it `got`, that it was `due`, and that `all` got there.
        """
        if basis_of(self._policy, kind) == "slurm":
            leaves = self._in_slurms_tree
        else:
            leaves = self._leaves([kind], partial(_path, targets_of(self._policy, kind)))
        names = leaves.group_by("moment", kind).agg(pl.sum("held", "waiting", "due"), pl.first("seconds"))
        amounts = {"got": "held", "due": "due", "all": "all"}
        contested = (
            names.with_columns(all=pl.sum("held").over("moment"))
            .filter(pl.col("waiting") > 0, pl.len().over("moment") > 1)
            .group_by(kind)
            .agg((pl.col(amount) * pl.col("seconds")).sum().alias(name) for name, amount in amounts.items())
        )
        used = self._owners.group_by(kind).agg(pl.sum("used"))
        return used.join(contested, kind, "left", nulls_equal=True).fill_null(0.0).cast({kind: pl.String})

    @cached_property
    def _in_slurms_tree(self) -> pl.DataFrame:
        tree = AccountTree(self._policy.slurm.associations if self._policy.slurm else ())
        return self._leaves(["account", "user"], partial(_slurm_path, tree))

    def _leaves(self, keys: list[str], path_of: Callable[..., Path]) -> pl.DataFrame:
        """Each moment's dues by the `keys`, from whose names `path_of` makes a path."""
        owners = with_columns_or_null(self._owners, dict.fromkeys(keys, pl.String))
        named = owners.group_by(keys).agg("owner").collect()
        names = named.select(pl.col(keys).cast(pl.String).fill_null("")).rows()
        tree, depth = _tree(list(starmap(path_of, names)))
        levels = self._levels.join(tree.with_columns(named["owner"]).explode("owner"), "owner")
        due = levels.group_by("moment").agg(parent=pl.lit(0, pl.Int64), amount=pl.sum("held"))
        for level in range(1, depth + 1):
            children = levels.group_by("moment", node=f"node{level}").agg(
                pl.sum("held", "waiting"),
                pl.first("seconds"),
                weight=pl.first(f"weight{level}"),
                parent=pl.first(f"node{level - 1}"),
            )
            divided = _divided(children.join(due, ["moment", "parent"]))
            due = divided.select("moment", parent="node", amount="due")
        return divided.join(named.select(*keys, node=tree[f"node{depth}"]), "node")


def _path(targets: dict[str, float], name: str) -> Path:
    """Those who have no target, not even that of ANYONE, share what the targets leave."""
    if targets and name not in targets and ANYONE not in targets:
        return [(ANYONE, 100 - sum(targets.values())), (name, 1)]
    return [(name, targets.get(name, targets.get(ANYONE, 1)))]


def _slurm_path(tree: AccountTree, account: str, user: str) -> Path:
    """An account whose shares are its parent's is no level of the tree, as in Slurm."""
    own, *accounts, _root = tree.lineage_of(Owner(user=user, account=account))
    path: Path = [(each.account, each.shares) for each in accounts[::-1] if each.shares != PARENT_SHARES]
    return [*path, (f"{account}\0{user}", 1 if own.shares == PARENT_SHARES else own.shares)]


def _tree(paths: list[Path]) -> tuple[pl.DataFrame, int]:
    """For each path, its `node` and `weight` at each level; and how many levels there are."""
    depth = max(map(len, paths))
    tree = pl.DataFrame({"node0": [0] * len(paths)})
    for level in range(1, depth + 1):
        steps = [path[level - 1] if level <= len(path) else ("", 1) for path in paths]
        names, weights = zip(*steps, strict=True)
        tree = tree.with_columns(
            pl.struct(f"node{level - 1}", pl.Series("name", names))
            .rank("dense")
            .cast(pl.Int64)
            .alias(f"node{level}"),
            pl.Series(f"weight{level}", weights, pl.Float64).clip(LEAST_WEIGHT),
        )
    return tree, depth


def _divided(children: pl.DataFrame) -> pl.DataFrame:
    """With each one's `due` of its parent's `amount`: its weight times a level, or less if it wants less."""
    wanted, weight, siblings = pl.col("held") + pl.col("waiting"), pl.col("weight"), ("moment", "parent")
    # If the first k get all they want, the others reach this level. The highest such is the true one.
    level = (pl.col("amount") - wanted.cum_sum() + wanted) / weight.cum_sum(reverse=True)
    children = children.with_columns(
        is_contested=((pl.len() > 1) & (wanted.sum() > pl.first("amount"))).over(siblings)
    )
    contested = children.filter("is_contested").sort(*siblings, wanted / weight)
    return pl.concat(
        [
            children.remove("is_contested").with_columns(due=pl.min_horizontal(wanted, "amount")),
            contested.with_columns(due=pl.min_horizontal(wanted, weight * level.max().over(siblings))),
        ]
    )


def _clipped(schedule: pl.DataFrame, start: int, end: int) -> pl.DataFrame:
    """Times are within the period, from its start. A job has its `use` as it runs, and `work` as it waits."""
    gpus = pl.col(GPUS).fill_null(0).cast(pl.Int64)
    cpus_per_gpu = (WIDTH * RUN * (gpus > 0)).sum() / (gpus.cast(pl.Float64) * RUN).sum()
    use = pl.when(gpus > 0).then(gpus * cpus_per_gpu.fill_nan(1)).otherwise(WIDTH)
    jobs = with_columns_or_null(schedule, {GPUS: pl.Int64}).with_columns(
        pl.col("eligible", "start", "end").clip(start, end) - start,
        pl.col(CPUS).cast(pl.Int64),
        gpus,
        pl.lit(1, pl.Int64).alias(JOBS),
        has_gpus=gpus > 0,
        use=use,
        work=use * (RUN / WAIT.clip(1)).clip(upper_bound=1),
    )
    return jobs.collect()


def _grain(owners: pl.DataFrame, jobs: int, span: int) -> int:
    """The seconds between two samples. It is odd, so that they do not keep to the same minutes and hours."""
    if 3 * jobs * len(owners) <= MOST_ROWS:
        return 1
    return int(min(owners["active"].sum() // MOST_ROWS, span // FEWEST_INSTANTS)) | 1


def _changes(jobs: pl.LazyFrame, grain: int) -> pl.DataFrame:
    """By how much what each owner holds and has waiting changes at each `step`."""

    def at(time: str, held: int, waiting: int) -> pl.LazyFrame:
        return jobs.select(
            "owner",
            pl.col(*_MEASURES, "use") * held,
            (pl.col(*_MEASURES, "use", "work") * waiting).name.prefix("waiting_"),
            step=(pl.col(time) + grain - 1) // grain,
        )

    changes = pl.concat([at("eligible", 0, 1), at("start", 1, -1), at("end", -1, 0)])
    return changes.group_by("owner", "step").sum().sort("owner", "step").collect()


def _at_instants(changes: pl.DataFrame, grain: int) -> pl.DataFrame:
    """A row for each owner with jobs at each `instant` at which any waits, which lasts `seconds`."""
    step, waiting = pl.col("step"), pl.col(f"waiting_{JOBS}")
    instants = (
        changes.group_by("step")
        .agg(waiting.sum())
        .sort("step")
        .with_columns(seconds=((step.shift(-1) - step) * grain).cast(pl.Float64))
        .filter(waiting.cum_sum() > 0)
    )
    first = pl.col("first")
    # Each owner's changes add up to nothing, so one running total serves them all.
    return (
        changes.lazy()
        .select(
            "owner",
            pl.exclude("owner", "step").cum_sum(),
            first=instants["step"].search_sorted(changes["step"]),
        )
        .with_columns(past=first.shift(-1))
        .filter(pl.col(JOBS) + waiting > 0, pl.col("past") > first)
        .with_columns(instant=pl.int_ranges(first, "past", dtype=pl.UInt32))
        .drop("first", "past")
        .explode("instant")
        .join(instants.lazy().select("seconds").with_row_index("instant"), "instant")
        .collect()
    )


def _limits(owners: pl.DataFrame, cluster: Cluster | None) -> pl.DataFrame:
    """A row for each owner and each limit on what its user, group or account may run at once."""
    schema = {"owner": pl.UInt32, "limit": pl.Int64, "measure": pl.String, "most": pl.Float64}
    if cluster is None or not (cluster.policy.limits or cluster.policy.accounting()):
        return pl.DataFrame(schema=schema)
    limits, numbers, rows = Engine(cluster, 0).state.limits, dict[object, int](), []
    names = with_columns_or_null(owners, dict.fromkeys(_NAMES, pl.String))
    names = names.select("owner", pl.col(_NAMES).cast(pl.String).fill_null(""))
    for number, user, group, account, job_class, qos, partition in names.collect().iter_rows():
        owner = Owner(user, group, account, job_class, qos)
        jobs = JobGroup([], owner, [Request([], 0, 0, partition=partition.partition(",")[0])])
        rows += [
            (number, numbers.setdefault(each, len(numbers)), each.measure, each.most)
            for each in limits.binding(jobs)
            if each.measure in _MEASURES
            and not each.is_per_job
            and (each.holder.per or each.holder.kind in _PERSONAL)
        ]
    return pl.DataFrame(rows, schema, orient="row")


def _within_limits(levels: pl.DataFrame, limits: pl.DataFrame) -> pl.DataFrame:
    """The `usable` part of what an owner has waiting at an instant, where its limits have no room for all."""
    parts = []
    for measure in _MEASURES:
        own, waiting = limits.lazy().filter(measure=measure), pl.col(f"waiting_{measure}")
        under = levels.lazy().select("instant", "owner", measure, waiting).join(own, "owner")
        room = (pl.first("most") - pl.sum(measure)).clip(0) / waiting.sum()
        tight = under.group_by("instant", "limit").agg(usable=room).filter(pl.col("usable") < 1)
        parts.append(
            under.filter(waiting > 0).join(tight, ["instant", "limit"]).select("instant", "owner", "usable")
        )
    return pl.concat(parts).group_by("instant", "owner").min().collect()
