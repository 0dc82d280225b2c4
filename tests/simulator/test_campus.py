"""What-ifs on the made-up site of the manual."""

from datetime import UTC, datetime

import polars as pl
import pytest

import slotwise
from bench.campus import write_campus


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("campus")
    write_campus(path / "campus")
    return path


def test_the_cluster_drains_for_a_maintenance_window(folder):
    window = {"reservations.maint.start": "2026-03-10T08:00", "reservations.maint.duration": "12h"}
    opens = datetime(2026, 3, 10, 8, tzinfo=UTC).timestamp()
    jobs = slotwise.replay(folder / "campus", settings=window).jobs
    assert jobs.filter(pl.col("start") < opens, pl.col("start") + pl.col("limit") > opens).is_empty()


def test_nodes_that_are_added_by_a_setting_are_not_learned_away(folder):
    by_setting = slotwise.replay(folder / "campus", settings={"nodes.gpu": "+3"}, learn=True)
    (by_scenario,) = slotwise.compare(folder / "campus", "nodes.gpu=+3", shakes=1).scenarios
    assert by_setting.summary.mean_wait == by_scenario.summary.mean_wait
