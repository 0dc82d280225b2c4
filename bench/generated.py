"""Writes a generated history and its cluster file: `python -m bench.generated JOBS FOLDER [--unique]`."""

import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import polars as pl

from slotwise.formats.histories import write_history
from slotwise.rehearsal.example import generate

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


if __name__ == "__main__":
    history, cluster = generate(int(sys.argv[1]), NODES, LOAD, SEED)
    folder = Path(sys.argv[2])
    write_history(made_unique(history) if "--unique" in sys.argv else history, folder / "jobs.csv")
    (folder / "slotwise.toml").write_text(cluster_file(cluster))
