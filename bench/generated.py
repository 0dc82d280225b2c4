"""Writes a generated history and its cluster file: `python -m bench.generated JOBS FOLDER [KIND]`."""

import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import polars as pl

from slotwise.inputs.example import generate
from slotwise.inputs.histories import write_history

NODES, LOAD, SEED = 2000, 0.9, 7


def cluster_file(cluster):
    tables = []
    for number, (resources, nodes) in enumerate(groupby(cluster.nodes, lambda node: node.resources)):
        amounts = [f"{name} = {amount}" for name, amount in resources.items()]
        tables.append("\n".join([f"[nodes.type{number}]", f"count = {len(list(nodes))}", *amounts]))
    return "\n\n".join(tables) + "\n"


def made_unique(history):
    """Hardly two jobs then ask for the same, so the engine cannot group them."""
    row = pl.int_range(pl.len())
    jobs = history.jobs.with_columns(
        pl.col("memory_mb") - row * 7919 % 397, pl.col("limit") + row * 7907 % 2999
    )
    return replace(history, jobs=jobs)


def in_classes(history):
    """500 users, each mostly in one fair-share class, and one job in fifty in a fixed one."""
    user = pl.col("user").cast(pl.String).str.slice(4).cast(pl.Int64) % 500
    fair = ["background", "low", "normal", "normal", "high", "weekly", "urgent", "standalone"]
    is_fixed = (pl.col("job_id") % 50 == 0) & (pl.col("nodes") == 1)
    chosen = (
        pl.when(is_fixed).then(pl.lit("fixed")).otherwise((user % 8).replace_strict(dict(enumerate(fair))))
    )
    return replace(history, jobs=history.jobs.with_columns(chosen.alias("class"), user=user.cast(pl.String)))


def in_arrays(history):
    """As many tasks, in arrays of 200 that arrive faster than they can run."""
    jobs = history.jobs.filter(nodes=1)
    jobs = jobs.gather_every(len(jobs) * 200 // len(history.jobs)).head(len(history.jobs) // 200)
    jobs = jobs.with_columns(
        pl.col("submit") // 4, array_size=200, user=pl.format("user{}", pl.int_range(pl.len()))
    )
    return in_classes(replace(history, jobs=jobs))


def in_single_tasks(history):
    """As many tasks, each submitted alone, at a load of 95%."""
    tasks = pl.concat([history.jobs.filter(pl.col("memory_mb") <= 131072, nodes=1, gpus=0)] * 2)
    work = pl.col("cpus") * pl.col("run")
    stretch = tasks.head(len(history.jobs)).select(work.sum()).item() / history.jobs.select(work.sum()).item()
    submit = (history.jobs["submit"] * stretch * LOAD / 0.95).cast(pl.Int64)
    jobs = tasks.head(len(history.jobs)).with_columns(submit, history.jobs["job_id"])
    return in_classes(replace(history, jobs=jobs))


KINDS = {"--unique": made_unique, "--singles": in_single_tasks, "--wide": in_classes, "--arrays": in_arrays}

if __name__ == "__main__":
    history, cluster = generate(int(sys.argv[1]), NODES, LOAD, SEED)
    folder = Path(sys.argv[2])
    write_history(KINDS[sys.argv[3]](history) if sys.argv[3:] else history, folder / "jobs.csv")
    (folder / "slotwise.toml").write_text(cluster_file(cluster))
