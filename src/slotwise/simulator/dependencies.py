"""Reads the column `after` into the gate that keeps each job until those that it names have ended."""

import polars as pl

from slotwise.simulator.gate import Gate
from slotwise.simulator.job_columns import job_numbers, job_sizes, rows_to_vec


def make_gate(jobs: pl.DataFrame) -> Gate:
    """Only jobs that were submitted earlier count, so there is no cycle. Other ids are passed over."""
    after = pl.col("after") if "after" in jobs else pl.lit(None)
    numbered = jobs.select(
        id=pl.col("job_id").cast(pl.String),
        after=after.cast(pl.String),
        number=job_numbers(jobs),
        tasks=job_sizes(jobs),
    )
    named = numbered.drop_nulls("after").select("number", id=pl.col("after").str.extract_all(r"[^\s,;]+"))
    named = named.explode("id").unique()
    members = numbered.join(named, "id", "semi").with_columns(group=pl.max("number").over("id"))
    edges = named.join(members.select("id", "group").unique(), "id").filter(
        pl.col("group") < pl.col("number")
    )
    return Gate(
        rows_to_vec(members.select("number", "group", "tasks")), rows_to_vec(edges.select("group", "number"))
    )
