import polars as pl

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
