"""A table that is written as a Maui trace, with nothing named as lost, replays as the table does."""

import random

import polars as pl
import pytest

import slotwise
from slotwise.inputs.histories import history_from_frame, write_history

CLUSTER = """
[nodes.small]
count = 4
cpus = 8
memory = "16G"
features = ["ib"]
os = "linux"

[nodes.large]
count = 3
cpus = 16
memory = "64G"
gpus = 4
features = ["ib", "fast"]
os = "linux"
resources = { fpga = 8 }

[partitions.all]
default = true

[partitions.big]
nodes = ["large"]
"""

WISHES = {
    "user": ["ann", "bo"],
    "class": ["batch", "debug"],
    "qos": ["high"],
    "exclusive": [True],
    "features": ["ib", "fast,ib"],
    "os": ["linux", "aix"],
    "node_memory_mb": [">=32768", "<32768"],
    "node_set": ["oneof:memory", "anyof:feature:fast"],
    "partition": ["all", "big"],
}


def random_shape(rng):
    """A layout, with totals that divide among its tasks."""
    nodes, per_node, each = rng.randint(1, 3), rng.randint(1, 4), rng.randint(1, 2)
    tasks = nodes * per_node
    layout, parts = rng.choice(
        [
            ({}, tasks * each),
            ({"tasks": tasks}, tasks),
            ({"nodes": nodes}, nodes),
            ({"nodes": nodes, "tasks": tasks + 1}, tasks + 1),
            ({"nodes": nodes, "tasks_per_node": per_node}, tasks),
            ({"tasks": tasks, "tasks_per_node": rng.randint(1, 4)}, tasks),
            ({"tasks_per_node": per_node}, tasks * each),
            ({"tasks": tasks + 1, "task_groups": f"{nodes}:ppn={per_node}+1:fast"}, tasks + 1),
            ({"task_groups": f"{nodes}:ppn={per_node}"}, tasks),
            ({"tasks": tasks, "alternatives": "1@900,2@500"}, tasks),
            ({"nodes": nodes, "alternatives": "1@900"}, tasks * each),
            ({"tasks": 2, "hosts": "small1,large1"}, 2),
        ]
    )
    cpus = parts if parts == tasks * each else parts * each
    amounts = {"memory_mb": rng.randint(1, 4000), "gpus": 1, "resource:fpga": 2}
    totals = {name: parts * amount for name, amount in amounts.items() if rng.random() < 0.2}
    if not layout and rng.random() < 0.5:
        totals = {"gpus": rng.randint(1, 4)}
    return layout | totals | {"cpus": cpus}


def random_job(rng, number):
    submit, run = rng.randrange(3000), rng.randint(1, 600)
    times = {"submit": submit, "run": run, "limit": rng.choice([None, run, run + 99, 300])}
    wishes = WISHES | {"start": [submit, submit + 50], "earliest_start": [submit + 200]}
    wished = {name: rng.choice(values) for name, values in wishes.items() if rng.random() < 0.15}
    return {"job_id": number, **times, **random_shape(rng), **wished}


@pytest.mark.parametrize("seed", range(25))
def test_a_random_history_replays_the_same_from_a_maui_trace(tmp_path, seed):
    rng = random.Random(seed)
    table = pl.from_dicts([random_job(rng, number) for number in range(60)], infer_schema_length=None)
    cluster, trace = tmp_path / "slotwise.toml", tmp_path / "jobs.trace"
    cluster.write_text(CLUSTER)
    assert write_history(history_from_frame(table, "convert"), trace) == ()
    policy = rng.choice(["fcfs", "easy", "conservative"])
    before, after = (slotwise.replay(jobs, cluster=cluster, policy=policy) for jobs in (table, trace))
    assert before.jobs.height > 30
    assert (
        after.jobs.select("job_id", "start", "end").rows()
        == before.jobs.select("job_id", "start", "end").rows()
    )
