"""Closed hours, limits on idle jobs and by partition, and outages of some cpus, against plain simulations."""

import polars as pl
import pytest

import slotwise
from tests.simulator.unstated import MONDAY, Site
from tests.testbed.site_simulator import DAY, HOUR, Closed

NIGHTS = {"closed_hours.night.begins": "22:00", "closed_hours.night.ends": "06:00"}


def starts(settings, procs=4, since=MONDAY, **columns):
    count = max(len(each) for each in columns.values() if isinstance(each, list))
    jobs = pl.DataFrame({"job_id": range(count), "submit": 0, "run": HOUR, "cpus": 1} | columns)
    jobs = jobs.with_columns(pl.col("submit") + since)
    return (slotwise.replay(jobs, procs=procs, settings=settings).jobs["start"] - since).to_list()


def test_a_job_runs_into_closed_hours_but_does_not_start_in_them():
    assert starts(NIGHTS, submit=[21 * HOUR, 23 * HOUR], run=5 * HOUR) == [21 * HOUR, DAY + 6 * HOUR]


@pytest.mark.parametrize("policy", ["easy", "conservative", "fcfs"])
def test_a_start_that_was_kept_for_a_job_is_given_up_when_they_begin(policy):
    found = starts(NIGHTS | {"policy.name": policy}, submit=[20 * HOUR] * 2, run=3 * HOUR, cpus=4)
    assert found == [20 * HOUR, DAY + 6 * HOUR]


@pytest.mark.parametrize("seed", range(3))
def test_closed_hours_give_the_schedule_of_a_plain_simulation(seed):
    history = Site(Closed(range(8, 18), range(5), from_hours=4), seed=seed, count=500).history
    table = {"days": "mon-fri", "begins": "08:00", "ends": "18:00", "min_time": "4h"}
    settings = {f"closed_hours.long.{key}": value for key, value in table.items()}
    assert slotwise.replay(history, procs=64, settings=settings).jobs["start"].equals(history["start"])


def test_closed_hours_that_cover_the_week_between_them_end_the_replay():
    days = NIGHTS | {
        "closed_hours.day.begins": "06:00",
        "closed_hours.day.ends": "22:00",
        "closed_hours.day.min_cpus": 2,
    }
    jobs = pl.DataFrame({"job_id": [1, 2], "submit": MONDAY, "run": 60, "cpus": [1, 2]})
    result = slotwise.replay(jobs, procs=4, settings=days)
    assert (result.jobs["job_id"].to_list(), result.never_run["job_id"].to_list()) == ([1], [2])


def test_many_jobs_that_each_end_at_an_opening_all_run():
    assert starts(NIGHTS, run=[DAY] * 40, cpus=4) == [6 * HOUR + n * DAY for n in range(40)]


def test_closed_hours_that_never_end_are_refused():
    with pytest.raises(slotwise.InputError, match="would never end"):
        starts({"closed_hours.all.days": "daily"}, run=[1])


def test_only_a_users_first_idle_jobs_may_be_backfilled():
    jobs = {"user": ["ann", "bo", "bo", "cy"], "cpus": [2, 4, 1, 1]}
    assert starts({}, **jobs) == [0, HOUR, 0, 0]
    assert starts({"limits.user.idle_jobs": 1}, **jobs) == [0, HOUR, 2 * HOUR, 0]


def test_an_array_comes_in_task_by_task():
    assert starts({"limits.user.idle_jobs": 1}, user=["ann"], array_size=[3]) == [0, 1, 2]


def test_a_limit_of_a_partition_holds_only_there():
    settings = {"partitions.a": "{}", "partitions.b": "{}", "limits.partition.a.per_user.jobs": 1}
    assert starts(settings, user="ann", partition=["a", "a", "b", "b"]) == [0, HOUR, 0, 0]


def test_an_outage_of_some_cpus_leaves_the_others():
    outage = {"outages.half.cpus": 2, "outages.half.start": "0", "outages.half.end": "90m"}
    assert starts(outage, since=0, cpus=[1] * 6) == [0, 0, HOUR, HOUR, 90 * 60, 90 * 60]


def test_a_snapshot_refuses_what_advice_would_not_heed(tmp_path):
    pl.DataFrame({"job_id": [1], "submit": MONDAY, "run": 60, "cpus": 1}).write_csv(
        path := tmp_path / "jobs.csv"
    )
    with pytest.raises(slotwise.InputError, match="cannot hold closed hours"):
        slotwise.snapshot(path, procs=4, at=MONDAY, settings=NIGHTS)
