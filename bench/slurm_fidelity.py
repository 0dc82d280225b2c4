"""Replays under Slurm's policy: how near they come to a real Slurm, and how long a year takes."""

import time
from dataclasses import replace

import polars as pl

import slotwise
from bench.measure import report
from slotwise.inputs.example import generate
from slotwise.model.policy import Policy
from slotwise.model.slurm import Multifactor, SlurmPolicy
from slotwise.report.change_words import size_words
from slotwise.simulator.schedule import schedule
from tests.testbed.slurm_runs import CHANGES, RUNS, SITES, WORKLOADS, mean_waits, real_change, site_waits

WEIGHTS = Multifactor(age=1000, fair_share=10_000, job_size=1000)
STRETCH = 14
"""Makes the generated jobs last a year."""


def waits():
    for workload in WORKLOADS:
        for run in RUNS:
            real, replayed, per_job = mean_waits(workload, run)
            detail = f"{replayed:.1f} s against {real:.1f} s; {per_job:.0%} off per job"
            what = f"error in the mean wait of real Slurm, {workload}, run {run}"
            report(what, 100 * abs(replayed / real - 1), "%", detail, at_most=5)
    for site in SITES:
        for run in RUNS:
            for partition, (real, replayed) in site_waits(site, run).items():
                what, detail = (
                    f"the same of {site}, run {run}, {partition}",
                    f"{replayed:.1f} s against {real:.1f} s",
                )
                report(
                    what, 100 * abs(replayed / real - 1), "%", detail, at_most=5 if partition == "all" else 15
                )


def changes():
    for name in CHANGES:
        history, scenario, real = real_change(name)
        change = slotwise.compare(history, scenario).scenarios[0].changes["mean_wait"]
        detail = f"{size_words(change)}; really {' and '.join(f'{each:+.0%}' for each in real)}"
        report(
            f"error in a what-if on real Slurm, {name}",
            100 * abs(change.relative - real[0]),
            "points",
            detail,
            at_most=8,
        )


def speed(jobs=300_000, nodes=200, load=0.85):
    history, cluster = generate(jobs, nodes, load, seed=7)
    account = pl.col("user").cast(pl.String).str.slice(-1)
    history = replace(
        history, jobs=history.jobs.with_columns(pl.col("submit", "run", "limit") * STRETCH, account=account)
    )
    began = time.process_time()
    played = schedule(history, replace(cluster, policy=Policy(slurm=SlurmPolicy(WEIGHTS))), hosts=False).jobs
    seconds, span = time.process_time() - began, played["submit"].max() - played["submit"].min()
    detail = f"{span / 86_400:.0f} days, {(played['start'] - played['submit']).sum() / span:.0f} jobs waiting"
    report(
        f"Slurm's policy, {jobs:,} jobs on {nodes} nodes at a load of {load:.0%}", seconds, "CPU s", detail
    )
