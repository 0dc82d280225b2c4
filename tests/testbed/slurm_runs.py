"""Workloads that ran on a real Slurm 22.05, as `bench.record_slurm` left them."""

import csv
import gzip
from pathlib import Path
from statistics import mean
from typing import NamedTuple

import polars as pl

import slotwise

FOLDER = Path(__file__).with_name("recorded_slurm")
WORKLOADS = ("fifo", "fair-share", "gpus", "mixed")
SITES = ("preempt-partition", "preempt-qos", "suspend", "outages", "limits", "production")
"""Those that left exports. The last was kept aside until the rules were fixed."""
CHANGES = {"job-cap": "nodes=+2", "cpu-cap": "nodes=+3", "every-rule": "nodes=-2"}
"""Those that ran before and after a change, which is given as the text of `--vs`."""
RUNS = (1, 2)


class Waits(NamedTuple):
    """The mean waits of one run."""

    real: float
    replayed: float
    per_job_error: float
    """The mean gap between a job's two waits, whatever its sign, as a part of the real mean."""


class RealChange(NamedTuple):
    """A history to predict from, a scenario, and what that scenario really did."""

    history: Path
    scenario: str
    changes: tuple
    """Of the mean wait, as a part of the mean before: one for each pair of runs, the history's first."""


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


def site_waits(site, run):
    """By partition, and under "all": the mean waits until each job's last start, real and replayed."""
    replayed = slotwise.replay(FOLDER / site / f"run-{run}")
    real = replayed.history.jobs.select("job_id", "partition", real=pl.col("start") - pl.col("submit"))
    both = real.join(replayed.jobs.select("job_id", again=pl.col("start") - pl.col("submit")), "job_id")
    assert len(both) == len(real) == 320
    both = pl.concat([both.with_columns(partition=pl.lit("all")), both.cast({"partition": pl.String})])
    means = both.group_by("partition", maintain_order=True).agg(pl.mean("real", "again"))
    return {partition: (real, again) for partition, real, again in means.iter_rows()}


def real_change(workload):
    folder = FOLDER / "changes" / workload
    changes = tuple(
        _mean_wait(folder / f"after-{run}.txt.gz") / _mean_wait(folder / f"before-{run}.txt.gz") - 1
        for run in RUNS
    )
    return RealChange(folder / "before-1.txt.gz", CHANGES[workload], changes)


def _mean_wait(path):
    with gzip.open(path, "rt") as file:
        return mean(int(job["Start"]) - int(job["Eligible"]) for job in csv.DictReader(file, delimiter="|"))
