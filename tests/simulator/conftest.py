"""Replays a few jobs on a cluster file given as text."""

import polars as pl
import pytest

import slotwise


@pytest.fixture
def replay(tmp_path):
    """Each job is a dict over the defaults: one cpu for 100 s, submitted at 0."""

    def call(cluster, *jobs, **options):
        rows = [{"job_id": n, "submit": 0, "run": 100, "cpus": 1} | job for n, job in enumerate(jobs, 1)]
        if isinstance(cluster, int):
            return slotwise.replay(pl.DataFrame(rows), procs=cluster, **options)
        if not isinstance(cluster, str):
            return slotwise.replay(pl.DataFrame(rows), cluster=cluster, **options)
        (tmp_path / "slotwise.toml").write_text(cluster)
        return slotwise.replay(pl.DataFrame(rows), cluster=tmp_path / "slotwise.toml", **options)

    return call
