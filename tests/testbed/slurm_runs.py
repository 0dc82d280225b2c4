"""Workloads that ran on a real Slurm 22.05, as `bench.record_slurm` left them."""

import csv
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import slotwise

FOLDER = Path(__file__).with_name("recorded_slurm")
WORKLOADS = ("fifo", "fair-share", "gpus", "mixed")
RUNS = (1, 2)


class Waits(NamedTuple):
    """The mean waits of one run."""

    real: float
    replayed: float
    per_job_error: float
    """The mean gap between a job's two waits, whatever its sign, as a part of the real mean."""


def table(workload, name):
    with (FOLDER / workload / name).open() as file:
        return list(csv.DictReader(file, delimiter="|"))


def replay(workload, run):
    return slotwise.replay(FOLDER / workload / f"sacct-{run}.txt", cluster=FOLDER / workload / "slurm.conf")


def mean_waits(workload, run):
    recorded, jobs = table(workload, f"sacct-{run}.txt"), replay(workload, run).jobs
    assert len(jobs) == len(recorded)
    real = {job["JobID"]: int(job["Start"]) - int(job["Eligible"]) for job in recorded}
    replayed = {str(job["job_id"]): job["start"] - job["submit"] for job in jobs.to_dicts()}
    gap = mean(abs(replayed[job] - wait) for job, wait in real.items())
    return Waits(mean(real.values()), mean(replayed.values()), gap / mean(real.values()))
