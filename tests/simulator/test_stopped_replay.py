import random
from collections import Counter
from datetime import UTC, datetime

import polars as pl
import pytest

import slotwise
from slotwise.inputs.example import generate
from slotwise.model.cluster import Cluster, Node
from slotwise.model.reservation import Reservation

EPOCH = 1_000_000_000


def jobs(**columns):
    return pl.DataFrame({"job_id": range(1, len(columns["submit"]) + 1), **columns})


def test_running_waiting_and_planned_jobs_are_in_unix_time(small_swf):
    taken = slotwise.snapshot(small_swf, at=25)
    assert (taken.time, taken.source) == (EPOCH + 25, "replay")
    assert [(j.id, j.owner.user, j.start - EPOCH, j.end - EPOCH, j.holds) for j in taken.running] == [
        ("1", "1", 0, 100, {"pool": {"cpus": 3}}),
        ("3", "1", 20, 80, {"pool": {"cpus": 1}}),
    ]
    (waiting,) = taken.waiting
    assert (waiting.id, waiting.submit, waiting.planned_start) == ("2", EPOCH + 10, EPOCH + 100)
    assert waiting.planned_holds == {"pool": {"cpus": 4}}


@pytest.mark.parametrize(
    "at",
    [25, "25", "25s", EPOCH + 25, "2001-09-09 01:47:05", "2001-09-09T03:47:05+02:00",
     "9 September 2001 01:47:05", datetime(2001, 9, 9, 1, 47, 5), datetime(2001, 9, 9, 1, 47, 5, tzinfo=UTC)],
)  # fmt: skip
def test_spellings_of_the_time(small_swf, at):
    assert slotwise.snapshot(small_swf, at=at).time == EPOCH + 25


@pytest.mark.parametrize(
    ("at", "message"),
    [("noon", "not a time"), ("-5", "not a time"), ("1/2/2001", "day or the month"), (10**15, "outside")],
)
def test_bad_times(small_swf, at, message):
    with pytest.raises(slotwise.InputError, match=message):
        slotwise.snapshot(small_swf, at=at)


def test_a_time_outside_the_history_is_pointed_out(small_swf):
    assert "jobs arrive from 0 to 40" in slotwise.snapshot(small_swf, at="2024-01-01").notices[-1]


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative", "fair-share", "sjf"])
@pytest.mark.parametrize("cycle", [0, 300])
def test_an_instant_agrees_with_the_whole_replay(policy, cycle):
    history, cluster = generate(300, 16, 1.2, seed=3)
    site = {"cluster": cluster, "policy": policy, "settings": {"policy.cycle": cycle}}
    done = slotwise.replay(history, **site).jobs.with_columns(pl.col("job_id").cast(pl.String))
    known_end = -(-pl.col("end") // (cycle or 1)) * (cycle or 1)
    for time in (done["start"][100], done["end"][150], done["submit"][200], done["submit"][299] + 7):
        taken = slotwise.snapshot(history, at=time, **site)
        running = done.filter(pl.col("start") <= time, known_end > time)
        assert {job.id: (job.start - history.epoch, set(job.holds)) for job in taken.running} == {
            name: (start, set(hosts.split(",")))
            for name, start, hosts in running["job_id", "start", "hosts"].rows()
        }
        waiting = done.filter(pl.col("submit") <= time, pl.col("start") > time)
        assert Counter(job.id for job in taken.waiting) == Counter(waiting["job_id"])


def test_an_array_is_split_into_running_planned_and_other_tasks():
    taken = slotwise.snapshot(jobs(submit=[0], run=[10], cpus=[1], array_size=[9]), at=15, procs=2)
    assert [job.id for job in taken.running] == ["1_2", "1_3"]
    assert [(job.id, job.tasks, job.planned_start) for job in taken.waiting] == [("1", 1, 20), ("1", 4, None)]


def test_jobs_wait_in_the_policy_s_order():
    history = jobs(submit=[0, 1, 2, 3], run=[99, 9000, 600, 3000], cpus=[1] * 4)
    waiting = slotwise.snapshot(history, at=5, procs=1, policy="sjf").waiting
    assert [job.id for job in sorted(waiting, key=lambda job: -job.priority)] == ["3", "4", "2"]


def test_exclusive_nodes_are_held_whole_and_reservations_move_with_the_clock(small_swf):
    node = Node("a", {"cpus": 4, "memory": 64}, exclusive=True)
    cluster = Cluster((node,), reservations=(Reservation("r", frozenset("a"), 500, 600),))
    taken = slotwise.snapshot(small_swf, at=0, cluster=cluster)
    assert taken.running[0].holds == {"a": node.resources}
    assert taken.cluster.reservations[0].start == EPOCH + 500


@pytest.mark.parametrize("policy", ["fcfs", "easy", "conservative"])
@pytest.mark.parametrize("seed", range(4))
def test_a_job_shaped_to_a_window_starts_and_a_wider_one_waits(policy, seed):
    dice = random.Random(seed)
    runs = [dice.randint(20, 400) for _ in range(40)]
    history = jobs(
        submit=sorted(dice.sample(range(0, 4000, 2), 40)),
        run=runs,
        cpus=[dice.randint(1, 12) for _ in runs],
        limit=[2 * run for run in runs],
    )

    def starts(time, cpus, limit):
        probe = jobs(submit=[time], run=[1], cpus=[cpus], limit=[limit]).with_columns(job_id=pl.lit(99))
        done = slotwise.replay(pl.concat([history, probe], how="vertical_relaxed"), procs=16, policy=policy)
        return done.jobs.filter(job_id=99)["start"].to_list() == [time]

    for time in range(101, 4000, 800):
        found = slotwise.showbf(history, at=time, procs=16, policy=policy).windows
        assert all(starts(time, each.cpus, each.seconds or 10**6) for each in found)
        assert not starts(time, found[0].cpus + 1 if found else 1, 1)
