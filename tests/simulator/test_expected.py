"""The published traces give the reference schedules, job for job."""

import polars as pl
import pytest

import slotwise
from tests.shared import reference

EXPECTED = sorted(reference("replay/expected").glob("*.csv.gz"))


@pytest.mark.parametrize("expected", EXPECTED, ids=lambda path: path.name)
def test_schedule_matches(expected):
    trace, policy, *_ = expected.name.split(".")
    result = slotwise.replay(reference(f"replay/traces/{trace}.swf.gz"), policy=policy)
    assert result.jobs.select("job_id", "start").equals(pl.read_csv(expected))


def test_fcfs_is_the_same_on_nodes_as_on_their_pool():
    settings = {"nodes.thin.count": 25, "nodes.thin.cpus": 4}
    result = slotwise.replay(reference("replay/traces/KTH-SP2.swf.gz"), policy="fcfs", settings=settings)
    expected = pl.read_csv(reference("replay/expected/KTH-SP2.fcfs.csv.gz"))
    assert result.jobs.select("job_id", "start").equals(expected)
