"""Generates a cluster of unlike nodes and a realistic history for it, the same for the same seed.

Users submit bursts of alike jobs, more of them by day. Each kind of job has a fixed share of the
cpu time, and the kinds that need scarce nodes have well under those nodes' share of the cpus.
"""

import math
from typing import NamedTuple

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.random_columns import RandomColumns
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import CPUS, GPUS, MEMORY

GB = 1024
MINUTE, HOUR, DAY = 60, 3600, 86400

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


class Request(NamedTuple):
    cpus: int
    memory_mb: int
    gpus: int = 0
    nodes: int = 1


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


def _requests(nodes: int) -> dict[Request, float]:
    """What jobs ask for, and how often."""
    widths = [width for width in (2, 3, 4, 8, 16, 32, 64, 128) if width <= nodes // 8]
    kinds = (
        (0.04, [Request(1, mb) for mb in (500, 1000, 2000, 3000, 4000, 8000)]),
        (0.36, [Request(cpus, cpus * gb * GB) for cpus in (2, 4, 8, 16, 32) for gb in (1, 2, 3, 4)]),
        (0.42, [Request(32 * width, 64 * GB * width, nodes=width) for width in widths]),
        (0.12, [Request(64 * width, 192 * GB * width, nodes=width) for width in widths[:-2] or widths]),
        (0.015, [Request(cpus, gb * GB) for cpus in (16, 32) for gb in (300, 500, 750)]),
        (0.045, [Request(8 * gpus, gb * GB * gpus, gpus) for gpus in (1, 2, 4) for gb in (16, 48)]),
    )
    return {request: share / len(kind) / request.cpus for share, kind in kinds for request in kind}


def _jobs(count: int, cpus: int, load: float, dice: RandomColumns) -> pl.DataFrame:
    nodes = round(cpus / MEAN_NODE_CPUS)
    job = pl.int_range(1, count + 1, dtype=pl.UInt64, eager=True)
    opens_burst = dice.uniform(job) < 1 / MEAN_BURST
    burst = opens_burst.cum_sum().cast(pl.UInt64)
    requests = {request: weight for request, weight in _requests(nodes).items() if request.cpus <= cpus}
    asked = pl.DataFrame(list(requests), orient="row")[dice.choose(burst, list(requests.values()))]
    limit = pl.Series(ROUND_LIMITS).gather(dice.choose(burst, list(LIMIT_WEIGHTS)))
    run = _run_times(limit, dice.uniform(burst), dice.uniform(job))
    span = float((run * asked["cpus"]).sum()) / (cpus * load)
    return pl.DataFrame(
        {
            "job_id": job.cast(pl.Int64),
            "submit": _submit_times(-dice.uniform(job).log() * (opens_burst + 0.01), span),
            "run": run,
            "cpus": asked["cpus"],
            "limit": limit,
            "user": _users(burst, min(20 + nodes // 4, MOST_USERS), dice),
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


def _users(burst: pl.Series, count: int, dice: RandomColumns) -> pl.Series:
    """By Zipf's law: the second user submits half as much as the first."""
    ranks = range(1, count + 1)
    names = pl.Series([f"user{rank:02}" for rank in ranks], dtype=pl.Categorical)
    return names.gather(dice.choose(burst, [1 / rank for rank in ranks]))
