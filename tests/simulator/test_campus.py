"""What-ifs on the made-up site of the manual."""

from datetime import UTC, datetime

import polars as pl
import pytest

import slotwise
from bench.campus import write_campus
from slotwise.simulator.search import split_in_halves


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


def test_another_slurm_conf_keeps_the_accounts_of_the_export(folder):
    conf = (folder / "campus/slurm.conf").read_text()
    (other := folder / "other.conf").write_text(conf.replace("WeightAge=2000", "WeightAge=20000"))
    scenarios = [{"cluster": other}, "PriorityWeightAge=20000"]
    by_file, by_key = slotwise.compare(folder / "campus", scenarios, shakes=1, learn=False).scenarios
    assert by_file.summary.mean_wait == by_key.summary.mean_wait
    assert slotwise.replay(folder / "campus", cluster=other).summary.mean_wait == by_key.summary.mean_wait

    other.write_text(conf)
    with pytest.raises(slotwise.InputError, match="would change nothing"):
        slotwise.compare(folder / "campus", [{"cluster": other}], learn=False)


def test_the_jobs_that_last_into_the_later_half_are_not_taken_for_outages(folder):
    later = split_in_halves(slotwise.read(folder / "campus")).warm_later()
    explained = slotwise.explain(later, cluster=folder / "campus/slurm.conf")
    assert explained.waiting["capacity"] > 0
    assert [rule.words for rule in explained.rules if "took no job" in rule.words] == []
