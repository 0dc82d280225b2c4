"""Generates a cluster of unlike nodes and a realistic history for it, the same for the same seed.

Users submit bursts of alike jobs, more of them by day. Each kind of job has a fixed share of the
cpu time, and the kinds that need scarce nodes have well under those nodes' share of the cpus.
"""

import math
import random
from collections import Counter
from dataclasses import replace
from itertools import accumulate
from typing import Final, NamedTuple

import polars as pl

from slotwise.common.quantities import DAY, HOUR, MINUTE
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.config import ClusterConfig
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import CPUS, GPUS, MEMORY

EXAMPLE_JOBS: Final = 50_000
EXAMPLE_NODES: Final = 64
EXAMPLE_LOAD: Final = 0.9

GB = 1024

THIN = {CPUS: 32, MEMORY: 128 * GB}
LARGE = {CPUS: 64, MEMORY: 256 * GB}
FAT = {CPUS: 64, MEMORY: 1024 * GB}
GPU = {CPUS: 32, MEMORY: 256 * GB, GPUS: 4}

FEWEST_NODES = 16
"""With fewer, some type of node would be missing."""
MEAN_NODE_CPUS = 41.6
ROUND_LIMITS = (10 * MINUTE, 30 * MINUTE, HOUR, 2 * HOUR, 4 * HOUR, 8 * HOUR, 12 * HOUR, DAY, 2 * DAY)
LIMIT_WEIGHTS = (10, 14, 22, 16, 15, 9, 6, 6, 2)
MOST_USERS = 5000
MEAN_BURST = 3
DAILY_SWING = 0.3
BUSIEST_TIME = 14 * HOUR
_GOLDEN_RATIO: Final = (5**0.5 - 1) / 2
"""The fractions of its multiples fall evenly between 0 and 1."""


class RandomColumns:
    """Random columns from arithmetic alone, since Polars' own may change between its versions."""

    def __init__(self, seed: int) -> None:
        self._salts = random.Random(seed)

    def uniform(self, keys: pl.Series) -> pl.Series:
        """A number in (0, 1] for each key, equal for equal keys."""
        bits = keys + pl.Series([self._salts.getrandbits(64)], dtype=pl.UInt64)
        for multiplier in (0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB):
            bits = (bits ^ (bits // (1 << 31))) * pl.Series([multiplier], dtype=pl.UInt64)
        return (bits // (1 << 11) + 1) / (1 << 53)

    def choose(self, keys: pl.Series, weights: list[float]) -> pl.Series:
        """An index into `weights` for each key."""
        edges = pl.Series(weights, dtype=pl.Float64).cum_sum()
        throws: pl.Series = self.uniform(keys) * edges[-1]
        return edges.search_sorted(throws, side="left")


class _Ask(NamedTuple):
    cpus: int
    memory_mb: int
    gpus: int = 0
    nodes: int = 1


def example_for(config: ClusterConfig) -> tuple[History, ClusterConfig]:
    """A history that keeps the stated cluster busy. If none is stated, the example has nodes of its own."""
    assumed: tuple[str, ...] = ()
    if cluster := config.cluster:
        cpus = _OpenClasses(cluster).cpus or (_default_cpus(cluster) if config.slurm else cluster.total(CPUS))
        history = generate_for(cpus, EXAMPLE_JOBS, EXAMPLE_LOAD, seed=1)
        history = _within_default_partition(history, cluster) if config.slurm else history
    else:
        history, own = generate(EXAMPLE_JOBS, EXAMPLE_NODES, EXAMPLE_LOAD, seed=1)
        cluster = config.cluster_with(nodes=own.nodes)
        assumed = config.missing_trace_notices("the example's nodes are used")
    if config.maui and (lack := config.maui.lack_of_jobs()):
        assumed += (f"{lack}, so the jobs are generated. Give a HISTORY to replay your own.",)
    history = config.with_notices(_OpenClasses(cluster).assign(history))
    return history, replace(config, cluster=cluster, assumed=assumed)


def generate(jobs: int, nodes: int, load: float, seed: int) -> tuple[History, Cluster]:
    """`load` is the cpu time that the jobs use, over what the cluster has while they arrive."""
    if jobs < 1 or nodes < FEWEST_NODES or load <= 0:
        raise InputError(f"an example needs a job, {FEWEST_NODES} nodes and a load above 0")
    cluster = _cluster(nodes)
    return _history(_jobs(jobs, cluster.total(CPUS), load, RandomColumns(seed))), cluster


def generate_for(cpus: int, jobs: int, load: float, seed: int) -> History:
    """A history for any machine with this many cpus. Its nodes are unknown, so jobs ask for cpus alone."""
    return _history(_jobs(jobs, max(cpus, 1), load, RandomColumns(seed)).drop("memory_mb", "gpus", "nodes"))


def _history(jobs: pl.DataFrame) -> History:
    return History(jobs, source="generated example", format="generated")


def _cluster(nodes: int) -> Cluster:
    """The scarce nodes come last, so that first fit keeps them free for longest."""
    large, fat, gpu = round(nodes * 0.25), math.ceil(nodes * 0.05), math.ceil(nodes * 0.1)
    thin = nodes - large - fat - gpu
    types = (("thin", thin, THIN), ("large", large, LARGE), ("fat", fat, FAT), ("gpu", gpu, GPU))
    return Cluster(
        tuple(
            Node(f"{name}{n + 1}", dict(resources)) for name, count, resources in types for n in range(count)
        )
    )


def _asks(nodes: int) -> dict[_Ask, float]:
    """What jobs ask for, and how often."""
    widths = [width for width in (2, 3, 4, 8, 16, 32, 64, 128) if width <= nodes // 8]
    kinds = (
        (0.04, [_Ask(1, mb) for mb in (500, 1000, 2000, 3000, 4000, 8000)]),
        (0.36, [_Ask(cpus, cpus * gb * GB) for cpus in (2, 4, 8, 16, 32) for gb in (1, 2, 3, 4)]),
        (0.42, [_Ask(32 * width, 64 * GB * width, nodes=width) for width in widths]),
        (0.12, [_Ask(64 * width, 192 * GB * width, nodes=width) for width in widths[:-2] or widths]),
        (0.015, [_Ask(cpus, gb * GB) for cpus in (16, 32) for gb in (300, 500, 750)]),
        (0.045, [_Ask(8 * gpus, gb * GB * gpus, gpus) for gpus in (1, 2, 4) for gb in (16, 48)]),
    )
    return {request: share / len(kind) / request.cpus for share, kind in kinds for request in kind}


def _jobs(count: int, cpus: int, load: float, rng: RandomColumns) -> pl.DataFrame:
    nodes = round(cpus / MEAN_NODE_CPUS)
    job = pl.int_range(1, count + 1, dtype=pl.UInt64, eager=True)
    opens_burst = rng.uniform(job) < 1 / MEAN_BURST
    burst = opens_burst.cum_sum().cast(pl.UInt64)
    requests = {request: weight for request, weight in _asks(nodes).items() if request.cpus <= cpus}
    asked = pl.DataFrame(list(requests), orient="row")[rng.choose(burst, list(requests.values()))]
    limit = pl.Series(ROUND_LIMITS).gather(rng.choose(burst, list(LIMIT_WEIGHTS)))
    run = _run_times(limit, rng.uniform(burst), rng.uniform(job))
    span = float((run * asked["cpus"]).sum()) / (cpus * load)
    return pl.DataFrame(
        {
            "job_id": job.cast(pl.Int64),
            "submit": _submit_times(-rng.uniform(job).log() * (opens_burst + 0.01), span),
            "run": run,
            "cpus": asked["cpus"],
            "limit": limit,
            "user": _users(burst, min(20 + nodes // 4, MOST_USERS), rng),
        }
    ).hstack(asked.drop("cpus"))


def _run_times(limit: pl.Series, of_burst: pl.Series, of_job: pl.Series) -> pl.Series:
    """Most jobs use a small part of their limit, and a few run into it."""
    used = (of_burst**2 * (0.8 + 0.4 * of_job)).clip(upper_bound=1)
    return (limit * used).ceil().cast(pl.Int64)


def _submit_times(gaps: pl.Series, span: float) -> pl.Series:
    """Stretch the gaps over the span, then squeeze the days and widen the nights."""
    even = gaps.cum_sum() * (span / float(gaps.sum()))
    radians = math.tau / DAY
    swing = ((even - BUSIEST_TIME) * radians).sin() + math.sin(BUSIEST_TIME * radians)
    return (even - swing * (DAILY_SWING / radians)).cast(pl.Int64)


def _users(burst: pl.Series, count: int, rng: RandomColumns) -> pl.Series:
    """By Zipf's law: the second user submits half as much as the first."""
    ranks = range(1, count + 1)
    names = pl.Series([f"user{rank:02}" for rank in ranks], dtype=pl.Categorical)
    return names.gather(rng.choose(burst, [1 / rank for rank in ranks]))


def _default_cpus(cluster: Cluster) -> int:
    """Those open to a job that names no partition."""
    names = {name for each in cluster.partitions if each.default for name in each.nodes}
    cpus = sum(node.resources[CPUS] for node in cluster.nodes if node.available and node.name in names)
    return cpus or cluster.total(CPUS)


def _within_default_partition(example: History, cluster: Cluster) -> History:
    """Generated jobs within the default partition's MaxTime, and as far apart as keeps their load."""
    usual = next((each for each in cluster.partitions if each.default), None)
    nodes = [n for n in cluster.nodes if n.available and (usual is None or n.name in usual.nodes)]
    is_whole = usual.exclusive if usual else all(node.exclusive for node in nodes)
    grain = max((n.resources[CPUS] if is_whole else n.cpus_per_core for n in nodes), default=1)
    longest = usual.max_time if usual else None
    jobs = example.jobs.with_columns(pl.col("run", "limit").clip(1, longest))
    held = (-(-jobs["cpus"] // grain) * grain).dot(jobs["run"]) or 1
    asked = example.jobs["cpus"].dot(example.jobs["run"]) or 1
    return replace(example, jobs=jobs.with_columns((pl.col("submit") * (held / asked)).cast(pl.Int64)))


class _OpenClasses:
    """The FAIR_SHARE classes that admit everyone, and the nodes that their pools allow them."""

    def __init__(self, cluster: Cluster) -> None:
        self._cpus = {node.name: node.resources.get(CPUS, 0) for node in cluster.nodes if node.available}
        self._pools = cluster.sharing.pools
        reach = {
            each.name: self._nodes_of(each.nodepool)
            for each in cluster.sharing.classes
            if each.policy == "FAIR_SHARE" and not each.users
        }
        self._reach = {name: nodes for name, nodes in reach.items() if nodes}
        self._sharers = Counter(node for nodes in self._reach.values() for node in nodes)
        self.cpus = sum(self._cpus[node] for node in self._sharers)
        """How many they can use between them."""

    def assign(self, example: History) -> History:
        """Each class gets work for its part of its nodes. A job too wide for it goes to the widest class."""
        if not self.cpus:
            return example
        jobs, names = example.jobs, pl.Series("class", list(self._reach), pl.Categorical)
        parts = [sum(self._cpus[n] / self._sharers[n] for n in nodes) for nodes in self._reach.values()]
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
