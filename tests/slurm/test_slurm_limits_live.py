"""Advice on a real Slurm that enforces associations and QOS. Each answer is tried by submitting the job."""

import os
import random
from collections import Counter

import pytest

import slotwise
from slotwise.formats.settings.pilots import Site
from slotwise.pilots.capacity import largest
from tests.testbed.sandbox import wait_for
from tests.testbed.slurm import VERSIONS, start_slurm

ACCOUNTS = (
    "add account science GrpTRES=cpu=40",
    "add account physics,biology parent=science",
    "add qos debug MaxWall=30 MaxTRESPerJob=node=1 Flags=DenyOnLimit",
    "add qos long MaxWall=1-0 MaxJobsPerUser=2 GrpTRES=node=2",
    "add qos onmixed MaxTRESPerAccount=cpu=20",
    "add qos secret",
    "modify qos normal set MaxWall=120 MaxTRESPerUser=cpu=12 MaxSubmitJobsPerUser=5",
    "add user alice account=physics qos=normal,debug,long",
    "add user bob account=biology qos=normal,long DefaultQOS=long",
    "add user carol account=physics partition=batch qos=normal,debug MaxJobs=2",
    "add user carol account=physics partition=mixed qos=normal",
    "modify account biology set GrpTRESRunMins=cpu=1500",
)
QOS_OF = {"alice": (None, "debug", "long"), "bob": (None, "normal"), "carol": (None, None, "debug")}
STATES = int(os.environ.get("SLOTWISE_TEST_SLURM_STATES", "2"))
PROBES = 10


@pytest.fixture(scope="module", params=VERSIONS)
def cluster(tmp_path_factory, request):
    settings, changes = (
        "AccountingStorageEnforce=limits,qos",
        {"MaxTime=04:00:00": "MaxTime=04:00:00 QOS=onmixed"},
    )
    with start_slurm(tmp_path_factory.mktemp("slurm"), request.param, settings, changes, ACCOUNTS) as slurm:
        slurm.run("sacctmgr -i modify qos normal set MaxTRESPerUser=gres/gpu=2")
        yield slurm


@pytest.fixture
def slurm(cluster):
    yield cluster
    cluster.run("scancel --partition batch")
    cluster.run("scancel --partition mixed")
    cluster.wait_until_idle()


def test_windows_and_pilots_keep_to_the_limits(slurm):
    snapshot = slurm.snapshot("alice")
    [window] = slotwise.showbf(snapshot, partition="batch").windows
    assert (window.cpus, window.seconds, window.certain) == (12, 7200, True)
    size, total = largest(Site("slurm", partition="mixed", qos="normal"), snapshot)
    assert (size.cpus, size.seconds, total) == (12, 7200, 12)


@pytest.mark.parametrize(
    ("user", "job", "cause"),
    [
        ("alice", {"time": "3h"}, "over a limit"),
        ("alice", {"time": "10m", "nodes": 2, "qos": "debug"}, "over a limit"),
        ("alice", {"time": "10m", "qos": "secret"}, "qos not allowed"),
        ("alice", {"time": "10m", "qos": "nosuch"}, "qos not allowed"),
        ("alice", {"time": "10m", "account": "biology"}, "no association"),
        ("carol", {"time": "10m", "qos": "debug", "partition": "mixed"}, "qos not allowed"),
        ("bob", {"time": "20h", "cpus": 2}, "over a limit"),
        ("alice", {"time": "10m", "nodes": 2, "exclusive": True}, "over a limit"),
    ],
)
def test_what_slurm_would_reject_or_never_start_is_never(slurm, user, job, cause):
    answer = slotwise.when(slurm.snapshot(user), **job)
    assert (answer.never, answer.certain, answer.reasons[0].facts["cause"]) == (True, True, cause)


def test_why_offers_only_changes_that_the_limits_allow(slurm):
    job = slurm.submit("alice", "-N4 -n32 -t 3-0")
    answer = slotwise.why(job, slurm.snapshot("alice"))
    assert answer.never
    assert answer.changes
    assert all(each.shape.cpus() <= 12 and each.shape.limit <= 7200 for each in answer.changes)


def test_names_in_any_letter_case(slurm):
    assert slotwise.when(slurm.snapshot("alice"), time="1h", account="Physics", qos="Normal").starts_now
    slurm.start("alice", "-t 60 -A Physics -q Normal")


@pytest.mark.parametrize(
    ("settings", "job", "starts_now"),
    [
        ("nodes=n1 users=alice", {}, True),
        ("nodes=n2 users=alice flags=overlap", {}, True),
        ("nodes=n2 users=alice flags=maint", {}, True),
        ("nodes=n1 users=-bob", {}, True),
        ("nodes=n1 accounts=science", {}, True),
        ("nodes=n1 accounts=-science", {}, False),
        ("nodes=n1 users=root accounts=root", {}, False),
        ("nodes=n1 users=alice flags=any_nodes", {"nodes": 2}, True),
        ("nodes=n[1,3-4] users=alice flags=magnetic", {"reservation": None}, True),
        ("nodes=n[3-4] users=alice flags=magnetic", {"reservation": None, "nodes": 3}, False),
        ("nodes=n1 users=alice flags=any_nodes start=now+1hour", {}, False),
    ],
)
def test_who_enters_a_reservation_that_is_shorter_than_the_job(slurm, settings, job, starts_now):
    made = {"other": "nodes=n2 users=bob", "own": settings}
    for name, each in made.items():
        slurm.run(f"scontrol create reservation reservation={name} start=now duration=30 {each}")
    job = {"partition": "batch", "nodes": 1, "cpus": 1, "time": 3600, "qos": None, "gpus": 0} | job
    job.setdefault("reservation", "own")
    found = slotwise.when(slurm.snapshot("alice"), **job).starts_now, starts(slurm, "alice", job)
    for name in made:
        wait_for(lambda name=name: is_deleted(slurm, name), "the end of a reservation")
    assert found == (starts_now, starts_now)


def is_deleted(slurm, reservation):
    return not slurm.sandbox.run("scontrol", "delete", f"reservation={reservation}", check=False).returncode


def draw(dice):
    user, partition = dice.choice(list(QOS_OF)), dice.choice(("batch", "batch", "mixed"))
    job = {"partition": partition, "nodes": dice.choice((1, 1, 1, 2)), "cpus": dice.choice((1, 2, 4, 6, 8))}
    job |= {"time": 60 * dice.choice((10, 20, 60, 100, 200)), "qos": dice.choice(QOS_OF[user])}
    return user, job | {"gpus": dice.choice((0, 1, 2)) if partition == "mixed" else 0}


def submit(slurm, user, job):
    """Its id, or None if sbatch rejects it."""
    flags = f"-p {job['partition']} -N {job['nodes']} -c {job['cpus']} -t {job['time'] // 60} -o /dev/null"
    flags += f" -q {job['qos']}" * bool(job["qos"]) + f" --gres gpu:{job['gpus']}" * bool(job["gpus"])
    flags += f" --reservation {job['reservation']}" if job.get("reservation") else ""
    done = slurm.sandbox.run(
        "sbatch", "--parsable", *flags.split(), "--wrap", "exec sleep 1000", user=user, check=False
    )
    return None if done.returncode else done.stdout.strip()


def starts(slurm, user, job):
    if (number := submit(slurm, user, job)) is None:
        return False
    if slurm.state(number) != "RUNNING":
        slurm.wait_for_backfill()
    has_started = slurm.state(number) == "RUNNING"
    slurm.run(f"scancel {number}")
    wait_for(lambda: not slurm.state(number), "the end of the probe")
    return has_started


def settled_snapshot(slurm, user):
    """Once no job is so new that Slurm may not have looked at it."""
    while True:
        snapshot = slurm.snapshot(user)
        if all(job.submit < snapshot.time - snapshot.start_delay for job in snapshot.waiting):
            return snapshot
        slurm.wait_for_backfill()


@pytest.mark.parametrize("seed", range(STATES))
def test_answers_are_certain_and_come_true(slurm, seed, record_property):
    dice, counts = random.Random(seed), Counter()
    for _ in range(dice.randint(4, 14)):
        submit(slurm, *draw(dice))
    slurm.wait_for_backfill()
    for _ in range(PROBES):
        user, job = draw(dice)
        answer = slotwise.when(settled_snapshot(slurm, user), **job)
        has_started = starts(slurm, user, job)
        assert answer.starts_now == has_started or not answer.certain, (user, job, answer)
        counts.update(certain=answer.certain, started=has_started, right=answer.starts_now == has_started)
        counts.update(answer.hidden)
    record_property("counts", dict(counts))
    assert counts["certain"] >= 0.7 * PROBES, counts
