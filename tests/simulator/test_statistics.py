import math
import random

import polars as pl
import pytest

from slotwise.model.cluster import Cluster, Node, pool
from slotwise.simulator.statistics import summarize

TIMES = dict.fromkeys(("submit", "eligible", "start", "end", "cpus"), pl.Int64)


def schedule(*rows, **columns):
    return pl.DataFrame(rows, schema=TIMES, orient="row").with_columns(
        pl.Series(name, values) for name, values in columns.items()
    )


def random_schedule(seed, scale):
    dice = random.Random(seed)
    rows = []
    for _ in range(dice.randint(1, 200)):
        submit, delay, wait, run = (dice.randint(0, most) * scale for most in (1000, 3, 300, 40))
        start = submit + delay + wait
        rows.append((submit, submit + delay, start, start + run + 1, dice.randint(1, 4000)))
    return schedule(*rows, user=[dice.choice(["a", "b", "c", None]) for _ in rows])


def naive(rows):
    waits = sorted(row["start"] - row["eligible"] for row in rows)
    slowdowns = [max(1, (row["end"] - row["eligible"]) / max(row["end"] - row["start"], 10)) for row in rows]
    return {
        "jobs": len(rows),
        "cpu_seconds": sum(row["cpus"] * (row["end"] - row["start"]) for row in rows),
        "mean_wait": sum(waits) / len(rows),
        "median_wait": waits[math.ceil(len(rows) / 2) - 1],
        "p95_wait": waits[math.ceil(len(rows) * 95 / 100) - 1],
        "max_wait": waits[-1],
        "mean_bounded_slowdown": sum(slowdowns) / len(rows),
    }


@pytest.mark.parametrize("scale", [1, 10**12])
@pytest.mark.parametrize("seed", range(10))
def test_figures_agree_with_plain_arithmetic(seed, scale):
    jobs = random_schedule(seed, scale)
    rows, summary = jobs.to_dicts(), summarize(jobs, pool(50_000))
    expected = naive(rows)
    assert {name: getattr(summary, name) for name in expected} == pytest.approx(expected)
    start, end = jobs["start"].min(), max(jobs["submit"].max(), sorted(jobs["end"])[(len(jobs) - 1) // 2])
    held = sum(row["cpus"] * max(0, min(row["end"], end) - row["start"]) for row in rows)
    assert (summary.utilization_start, summary.utilization_end) == pytest.approx((start, end))
    assert summary.utilization == pytest.approx(held / (50_000 * (end - start)))
    for group in summary.by_user.to_dicts():
        user = group.pop("user")
        assert group == pytest.approx(naive([row for row in rows if row["user"] == user]))
    for group in summary.by_size.to_dicts():
        least, most = group.pop("min_cpus"), group.pop("max_cpus")
        assert group == pytest.approx(naive([row for row in rows if least <= row["cpus"] <= most]))
    assert summary.by_size["jobs"].sum() == summary.by_user["jobs"].sum() == len(rows)
    assert summary.by_user["cpu_seconds"].is_sorted(descending=True)


def test_sizes_are_binned_by_powers_of_two():
    jobs = schedule(*((0, 0, 0, 1, cpus) for cpus in (5, 1, 2, 3, 4, 8, 9, 1 << 40)))
    bins = summarize(jobs, None).by_size.select("min_cpus", "max_cpus", "jobs").rows()
    assert bins == [(1, 1, 1), (2, 2, 1), (3, 4, 2), (5, 8, 2), (9, 16, 1), ((1 << 39) + 1, 1 << 40, 1)]


def test_memory_and_gpus_are_measured_against_the_nodes_in_service():
    resources = {"cpus": 4, "memory": 1000, "gpus": 2}
    cluster = Cluster((Node("up", resources), Node("down", resources, available=False)))
    jobs = schedule((0, 0, 0, 50, 4), (0, 0, 50, 100, 2), (100, 100, 100, 900, 1))
    jobs = jobs.with_columns(memory_mb=pl.Series([100, 500, 1]), gpus=pl.Series([1, None, 2]))
    summary = summarize(jobs, cluster)
    shares = (summary.utilization, summary.memory_utilization, summary.gpu_utilization)
    assert shares == pytest.approx((0.75, 0.3, 0.25))


def test_utilization_is_unknown_unless_both_cluster_and_jobs_state_the_resource():
    jobs = schedule((0, 0, 0, 10, 1), gpus=[1])
    summary = summarize(jobs, Cluster((Node("n", {"cpus": 1, "memory": 10}),)))
    assert (summary.utilization, summary.memory_utilization, summary.gpu_utilization) == (1, None, None)
    assert summarize(jobs, None).utilization is None


def test_an_empty_schedule_has_no_figures():
    summary = summarize(schedule(), pool(4))
    known = {name for name, value in vars(summary).items() if value is not None}
    assert known == {"jobs", "cpu_seconds", "by_size", "by_user"}
    assert summary.jobs == len(summary.by_size) == len(summary.by_user) == 0
