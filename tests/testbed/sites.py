"""A busy site's history, with real starts and hosts, as an export for a period gives it."""

import random

import polars as pl

import slotwise
from slotwise.model.cluster import Cluster, Node, Partition

MAPLES = tuple(Node(f"maple{n}", {"cpus": 8, "memory": 32_000}) for n in range(1, 7))
WILLOWS = tuple(Node(f"willow{n}", {"cpus": 16, "memory": 64_000, "gpus": 2}) for n in (1, 2))
SITE = Cluster(
    MAPLES + WILLOWS,
    tuple(
        Partition(name, frozenset(node.name for node in nodes))
        for name, nodes in (("orchard", MAPLES), ("riverbank", WILLOWS))
    ),
)
BEGINNING = 1_790_000_000


def _job(number, dice):
    has_gpu, nodes, run = dice.random() < 0.2, dice.choice([1, 1, 1, 2]), dice.randrange(60, 4000)
    cpus = nodes * (8 if has_gpu else dice.choice([1, 2, 4, 8]))
    return {
        "job_id": 7_654_000 + number,
        "submit": BEGINNING + 200 * number,
        "run": run,
        "limit": run * dice.choice([1, 2, 5]),
        "cpus": cpus,
        "nodes": nodes,
        "memory_mb": 4000 * cpus,
        "gpus": nodes if has_gpu else None,
        "partition": "riverbank" if has_gpu else "orchard",
        "user": dice.choice(["thrush", "linnet", "sparrow", "pipit"]),
    }


def exported_history():
    dice = random.Random(1)
    jobs = pl.DataFrame([_job(number, dice) for number in range(400)])
    ran = slotwise.replay(jobs, cluster=SITE).jobs.select("job_id", "start", used_hosts="hosts")
    return slotwise.read(jobs.join(ran, "job_id", maintain_order="left"), since=BEGINNING + 20_000)
