import polars as pl
import pytest

import slotwise
from slotwise.formats.history import History, Skipped
from slotwise.inputs.recorded import NO_START, never_started, peak_cpus, recorded_schedule


def history(**columns):
    count = len(next(iter(columns.values())))
    plain = {"job_id": range(1, count + 1), "submit": [10] * count, "run": [100] * count, "cpus": [2] * count}
    return History(pl.DataFrame(plain | columns))


def test_a_wait_begins_when_the_job_became_eligible():
    recorded = history(start=[50] * 4, queued=[None, 20, None, 70], earliest_start=[None, None, 30, None])
    assert recorded_schedule(recorded)["eligible"].to_list() == [10, 20, 30, 50]


def test_what_was_really_used_counts():
    recorded = history(start=[10, 10], allocated_cpus=[8, None], limit=[60, 100], limit_guessed=[False, True])
    assert recorded_schedule(recorded).select("cpus", "end", "limit").rows() == [(8, 110, 60), (2, 110, None)]


def test_an_array_counts_as_its_tasks():
    jobs = recorded_schedule(history(start=[10, 20], array_size=[3, None]))
    assert jobs["job_id"].to_list() == [1, 1, 1, 2]


def test_jobs_without_a_start_are_accounted_for():
    recorded = history(start=[10, None, None], line=pl.Series([5, 7, 9], dtype=pl.UInt32))
    assert recorded_schedule(recorded)["job_id"].to_list() == [1]
    assert never_started(recorded) == {NO_START: Skipped(2, 7, "job 2")}
    assert never_started(history(start=[10])) == {}
    assert never_started(history(user=["a", "b"])) == {NO_START: Skipped(2, 1, "job 1")}


def test_a_job_that_starts_as_another_ends_does_not_overlap_it():
    assert peak_cpus(recorded_schedule(history(start=[10, 110], cpus=[3, 4]))) == 4
    assert peak_cpus(recorded_schedule(history(start=[10, 109], cpus=[3, 4]))) == 7
    assert peak_cpus(recorded_schedule(history(user=["a"]))) is None


@pytest.mark.parametrize("has_hosts", [False, True])
def test_a_moments_overlap_does_not_make_the_machine_larger(has_hosts):
    rows = [(n, n // 40 * 86_400, n // 40 * 86_400 + n % 40 // 4 * 3600, 3600, 1) for n in range(400)]
    jobs = pl.DataFrame(
        [*rows, (400, 100, 100, 5, 2)], ["job_id", "submit", "start", "run", "cpus"], orient="row"
    )
    jobs = jobs.with_columns(used_hosts=pl.lit("n1")) if has_hosts else jobs
    assert slotwise.replay(jobs).machine["cpus"] == 4


def test_a_peak_that_is_merely_rare_is_the_machines_size():
    """A machine that is seldom busy is ever more seldom at each higher level."""
    jobs = {
        "job_id": range(6),
        "submit": 0,
        "start": 0,
        "run": [10**6, 10**5, 10**4, 1000, 100, 10],
        "cpus": 1,
    }
    assert slotwise.replay(pl.DataFrame(jobs)).machine["cpus"] == 6
