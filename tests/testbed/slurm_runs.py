"""Workloads that ran on a real Slurm 22.05, as `bench.record_slurm` left them."""

import csv
import statistics
from pathlib import Path
from typing import NamedTuple

import slotwise

FOLDER = Path(__file__).with_name("recorded_slurm")
WORKLOADS = ("fifo", "fair-share", "gpus", "mixed")
RUNS = (1, 2)


class Waits(NamedTuple):
    real: float
    replayed: float


def table(workload, name):
    with (FOLDER / workload / name).open() as file:
        return list(csv.DictReader(file, delimiter="|"))


def replay(workload, run):
    return slotwise.replay(FOLDER / workload / f"sacct-{run}.txt", cluster=FOLDER / workload / "slurm.conf")


def mean_waits(workload, run):
    recorded, jobs = table(workload, f"sacct-{run}.txt"), replay(workload, run).jobs
    assert len(jobs) == len(recorded)
    real = statistics.mean(int(job["Start"]) - int(job["Eligible"]) for job in recorded)
    return Waits(real, (jobs["start"] - jobs["submit"]).mean())
