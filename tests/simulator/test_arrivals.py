"""More load, and jitter."""

import polars as pl
import pytest

from slotwise.formats.history import History
from slotwise.simulator.experiment import jittered, under_load
from slotwise.simulator.significance import critical_t


def history(submit, since=None, **columns):
    jobs = {"job_id": range(len(submit)), "submit": submit, "run": 5, "cpus": 1}
    return History(pl.DataFrame(jobs | columns).cast({"run": pl.Int64}), since=since)


def test_load_divides_the_gaps():
    jobs = under_load(history([100, 220, 340], earliest_start=[None, 700, 0]), 1.2).jobs
    assert jobs["submit"].to_list() == [100, 200, 300]
    assert jobs["earliest_start"].to_list() == [None, 600, 0]


def test_load_keeps_milliseconds():
    jobs = under_load(history([1, 4], submit_ms=[1000, 4500], run_ms=5000), 2).jobs
    assert jobs.select("submit", "submit_ms").rows() == [(1, 1000), (2, 2750)]


def test_jobs_from_before_the_opening_stay():
    opened = history([10, 90, 100, 300], since=100)
    assert under_load(opened, 2).jobs["submit"].to_list() == [10, 90, 100, 200]
    assert jittered(opened, 600, 1).jobs["submit"].to_list()[:2] == [10, 90]


def test_a_jitter_is_small_and_seeded_and_keeps_a_second_together():
    times = [second // 2 for second in range(400)]
    one, same, other = (jittered(history(times), 9, seed).jobs.sort("job_id") for seed in (1, 1, 2))
    assert set(one["submit"] - pl.Series(times)) == set(range(10))
    assert one["submit"][::2].equals(one["submit"][1::2])
    assert one.equals(same)
    assert not one.equals(other)


def test_no_job_overtakes_one_that_it_may_depend_on():
    times = list(range(0, 600, 3))
    jobs = jittered(history(times, after="1"), 60, 1).jobs
    assert jobs["job_id"].is_sorted()
    assert (jobs["submit"] - pl.Series(times)).is_between(0, 60).all()


@pytest.mark.parametrize(
    ("degrees", "risk", "expected"),
    [(1, 0.05, 12.706), (2, 0.05, 4.303), (3, 0.05, 3.182), (10, 0.001, 4.587), (19, 0.05, 2.093)],
)
def test_critical_values_are_those_of_the_tables(degrees, risk, expected):
    assert critical_t(degrees, risk) == pytest.approx(expected, abs=1e-3)
