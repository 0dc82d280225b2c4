"""The columns that a history of the queue adds: tasks, caps, dependencies, milliseconds and its node."""

import json
import random

import polars as pl
import pytest

import slotwise
from slotwise.errors import InputError

ARRAY = """\
job_id,task,submit,run,cpus,limit,max_running,start,user,queue_node
7,10,100,5,1,,2,100,ann,cpus=4 memory=8000 gpus=1
7,20,100,9,1,,2,100,ann,
8,,100,3,2,60,,100,bob,
7,30,100,2,1,,2,105,ann,
7,40,100,1,1,,2,107,ann,
"""


@pytest.fixture
def array(tmp_path):
    (tmp_path / "array.csv").write_text(ARRAY)
    return tmp_path / "array.csv"


def table(columns, *rows):
    return pl.DataFrame(rows, columns.split(), orient="row")


def exact(*rows):
    """From job_id, submit and run in milliseconds, cpus and limit."""
    jobs = table("job_id submit_ms run_ms cpus limit", *rows)
    return jobs.with_columns(
        submit=pl.col("submit_ms") // 1000, run=((pl.col("run_ms") + 500) // 1000).clip(1)
    )


def random_jobs(seed):
    dice, rows = random.Random(seed), []
    for job in range(1, 60):
        run, after = (
            dice.randint(1, 40),
            ",".join(str(dice.randint(1, 60)) for _ in range(dice.randint(0, 2))),
        )
        limit, hold = dice.choice([None, run, 2 * run]), dice.choice([None, None, 5 * job + 30])
        rows.append(
            (job, 5 * job, run, dice.randint(1, 5), limit, dice.randint(1, 3), hold, after, f"u{job % 3}")
        )
    return table("job_id submit run cpus limit array_size earliest_start after user", *rows)


def test_rows_of_one_job_are_an_array_with_a_cap(array):
    replayed = slotwise.replay(array)
    assert replayed.jobs.select("job_id", "task", "start", "end").rows() == [
        (7, 10, 100, 105),
        (7, 20, 100, 109),
        (7, 30, 105, 107),
        (7, 40, 107, 108),
        (8, None, 100, 103),
    ]
    assert slotwise.stats(array).summary.mean_wait == replayed.summary.mean_wait == 12 / 5


def test_the_queues_node_and_policy_stand_in_for_what_is_not_said(array, tmp_path):
    (tmp_path / "new.toml").write_text('policy = "sjf"')
    (tmp_path / "nodes.toml").write_text("[nodes.n]\ncpus = 9")
    own = {"nodes": 1, "cpus": 4, "memory_mb": 8000, "gpus": 1}
    for said, cpus, policy in [
        ({}, 4, "share"),
        ({"policy": "fcfs"}, 4, "fcfs"),
        ({"cluster": tmp_path / "new.toml"}, 4, "sjf"),
        ({"cluster": tmp_path / "nodes.toml"}, 9, "share"),
        ({"procs": 2}, 2, "share"),
    ]:
        replayed = slotwise.replay(array, **said)
        assert (replayed.machine["cpus"], replayed.policy_name) == (cpus, policy)
        assert cpus != 4 or replayed.machine == own


def test_an_unreadable_node_is_refused(array):
    array.write_text(ARRAY.replace("cpus=4", "cpus=four"))
    with pytest.raises(InputError, match="queue_node cannot be"):
        slotwise.replay(array)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_keeps_all_of_it(array, tmp_path, suffix):
    assert slotwise.convert(array, tmp_path / f"out.{suffix}").lost == ()
    assert slotwise.replay(tmp_path / f"out.{suffix}").jobs.rows() == slotwise.replay(array).jobs.rows()


@pytest.mark.parametrize("suffix", ["swf", "trace"])
def test_a_trace_has_a_job_for_each_task(array, tmp_path, suffix):
    assert "max_running" in slotwise.convert(array, tmp_path / f"out.{suffix}").lost
    jobs = slotwise.read(tmp_path / f"out.{suffix}").jobs
    assert (jobs["job_id"].n_unique(), jobs["run"].to_list()) == (5, [5, 9, 3, 2, 1])


def test_a_stopped_replay_names_tasks_by_their_own_ids(array):
    taken = slotwise.snapshot(array, at=104)
    assert [job.id for job in taken.running] == ["7_10", "7_20"]
    assert [(job.id, job.tasks) for job in taken.waiting] == [("7", 2)]


def test_a_task_column_of_words_costs_no_row():
    jobs = table(
        "job_id task submit run cpus array_size", (1, "align", 0, 5, 1, 2), (2, "sort", 0, 5, 1, None)
    )
    assert slotwise.replay(jobs, procs=1).jobs["task"].to_list() == ["0", "1", "sort"]


@pytest.mark.parametrize("policy", ["easy", "conservative", "share", "sjf"])
@pytest.mark.parametrize("seed", range(3))
def test_rows_for_tasks_and_milliseconds_change_nothing_by_themselves(seed, policy):
    jobs = random_jobs(seed).drop("after", "earliest_start")
    rows = jobs.with_columns(task=pl.int_ranges("array_size")).explode("task").drop("array_size")
    rows = rows.with_columns(submit_ms=pl.col("submit") * 1000, run_ms=pl.col("run") * 1000)
    plain, fine = (slotwise.replay(each, procs=4, policy=policy).jobs for each in (jobs, rows))
    assert fine.select(plain.columns).equals(plain)


@pytest.mark.parametrize("settings", [{}, {"policy.name": "fair-share"}, {"policy.cycle": 7}])
@pytest.mark.parametrize("seed", range(3))
def test_a_job_waits_for_the_earlier_ones_that_it_names(seed, settings):
    jobs = random_jobs(seed)
    replayed = slotwise.replay(jobs, procs=4, settings=settings)
    assert len(replayed.jobs) + len(replayed.never_run) == jobs["array_size"].sum()
    ends = dict(replayed.jobs.group_by("job_id").agg(pl.max("end")).rows())
    for job, eligible, start in replayed.jobs.select("job_id", "eligible", "start").rows():
        own = jobs.row(job - 1, named=True)
        awaited = [ends.get(int(each), 0) for each in own["after"].split(",") if each and int(each) < job]
        assert start >= eligible >= max([own["submit"], own["earliest_start"] or 0, *awaited])


def test_a_dependent_job_takes_its_turn_as_the_other_ends():
    jobs = table("job_id submit run cpus after", (1, 0, 10, 1, None), (2, 1, 5, 1, "1"), (3, 2, 5, 1, None))
    replayed = slotwise.replay(jobs, procs=1).jobs
    assert replayed.select("eligible", "start").rows() == [(0, 0), (10, 10), (2, 15)]
    answer = slotwise.why(2, jobs, at=4, procs=1)
    assert (answer.state, answer.reasons[0].facts) == ("dependent", {"jobs": ["1"]})


def test_submits_within_a_second_keep_their_order():
    jobs = exact((1, 100, 3000, 1, 90), (2, 200, 300, 1, 60), (3, 300, 300, 1, 30))
    assert slotwise.replay(jobs, procs=1, policy="sjf").jobs["start_ms"].to_list() == [100, 3400, 3100]


def test_releases_within_a_second_keep_their_order():
    jobs = exact((1, 0, 500, 1, None), (2, 1, 500, 1, None))
    held = jobs.with_columns(earliest_start=5, earliest_start_ms=pl.Series([5700, 5600]))
    assert slotwise.replay(held, procs=1).jobs["start_ms"].to_list() == [6100, 5600]


def test_short_tasks_stay_short(tmp_path):
    jobs = exact(*((job, 0, 4, 1, None) for job in range(1000)))
    replayed = slotwise.replay(jobs, procs=2, jobs_out=tmp_path / "out.csv")
    measured = slotwise.stats(tmp_path / "out.csv", procs=2)
    for summary in (replayed.summary, measured.summary):
        assert (summary.jobs, summary.last_end, summary.utilization) == (1000, 2, 1.0)


def test_a_history_shorter_than_a_second_has_figures(tmp_path):
    jobs = exact((1, 100, 5, 1, None)).with_columns(start=0, start_ms=101)
    (tmp_path / "c.toml").write_text('[classes.a]\npolicy = "fair-share"')
    for result in (
        slotwise.stats(jobs, procs=1),
        slotwise.replay(jobs, procs=1, classes=tmp_path / "c.toml"),
    ):
        assert json.loads(json.dumps(result.to_dict(), allow_nan=False))["jobs"] == 1


def test_edited_seconds_win_over_milliseconds():
    jobs = exact((1, 0, 2002, 1, None)).with_columns(run=3)
    assert slotwise.replay(jobs, procs=1).jobs["run_ms"].to_list() == [3000]
