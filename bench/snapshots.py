"""`showbf` on saved snapshots, from the start of the command to its end."""

import random

from bench.measure import ROOT, SLOTWISE, report, time_commands
from slotwise.formats.snapshot_file import write_snapshot
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.snapshot import RunningJob, Snapshot, WaitingJob

NOW = 1_704_705_000


def saved_snapshots(scratch):
    write_snapshot(_busy(nodes=10_000, jobs=100_000), scratch / "large.json")
    paths = (ROOT / "tests/formats/snapshot_v1.json", scratch / "large.json")
    small, large = time_commands(*([SLOTWISE, "showbf", "--from", path] for path in paths))
    report("showbf on a saved snapshot of 4 nodes", small.seconds, "s", at_most=0.15)
    report("showbf on a saved snapshot of 10,000 nodes and 100,000 jobs", large.seconds, "s", at_most=1)


def _busy(nodes, jobs):
    """Half of the jobs run, and one in 100 of the others has a plan."""
    dice = random.Random(1)
    owners = [Owner(f"u{number}") for number in range(500)]
    shapes = [[Shape([TaskGroup(dice.randint(1, 64), {"cpus": 1})], 600 * n)] for n in range(1, 5000)]
    cluster = Cluster(tuple(Node(f"n{number}", {"cpus": 64, "memory": 256_000}) for number in range(nodes)))
    snapshot = Snapshot(NOW, "slurm", cluster)
    for number in range(jobs // 2):
        node, end = f"n{number % nodes}", NOW + dice.randint(1, 86_400)
        holds = {node: {"cpus": 10, "memory": 4000}}
        snapshot.running.append(RunningJob(f"r{number}", dice.choice(owners), NOW, end, holds))
        job = WaitingJob(f"w{number}", dice.choice(owners), NOW, dice.choice(shapes))
        if number % 100 == 0:
            job.planned_start, job.planned_holds = end, {node: {"cpus": 14}}
        snapshot.waiting.append(job)
    return snapshot
