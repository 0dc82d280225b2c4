"""Each certain promise of `when` and `showbf` comes true in the replay that its snapshot was taken of.

A promise is about the cluster as it is, so the replay gets no job after the one that was asked about. It is
void if a job ends before its limit while the scheduler has yet to make its pass, and those are counted too.
"""

import os
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.model.classes import JobClass, Sharing
from slotwise.model.cluster import Admission, Cluster, Node, Partition
from slotwise.model.policy import PRESETS, Policy
from slotwise.model.priority import Limit
from slotwise.model.reservation import Access, Reservation
from slotwise.model.slurm import Association, Multifactor, Passes, Qos, SlurmPolicy
from tests.engine.scenarios import Dice

SEEDS = int(os.environ.get("SLOTWISE_SEEDS", 400)) // 40
MINUTE, USERS = 60, ("ann", "bob", "cy")
ACCOUNTING = SlurmPolicy(
    associations=(
        Association("lab", together={"cpus": 14, "nodes": 3}),
        Association("lab", "ann", per_user={"jobs": 2}),
        Association("lab", "bob", shares=3, per_job={"seconds": 200 * MINUTE, "cpus": 8}),
    ),
    qos=(Qos("normal", per_user={"cpus": 12}),),
)
WEIGHTS = Multifactor(age=1000, fair_share=2000, job_size=500, max_age=300 * MINUTE)
CLASSES = Sharing((JobClass("low", weight=1, default=True), JobClass("high", weight=3, cap={"cpus": 12})))
POLICIES = PRESETS | {
    "deep": Policy(reservation_depth=3, backfill="best-fit", node_choice="best-fit", order="expansion"),
    "backfill depth": Policy(backfill_depth=1),
    "express": Policy(express_limit=30 * MINUTE, backfill="smallest-first", predict_run_times=True),
    "cycle": Policy(cycle=120, reservation_depth=2),
    "conservative with a cycle": replace(PRESETS["conservative"], cycle=120),
    "limits": Policy(limits=(Limit("user", "*", {"jobs": 2, "cpus": 12}),)),
    "classes": Policy(),
    "easy with slurm's limits": Policy(slurm_limits=ACCOUNTING),
    "slurm": Policy(slurm=SlurmPolicy()),
    "slurm multifactor": Policy(slurm=SlurmPolicy(priority=WEIGHTS)),
    "slurm with limits": Policy(slurm=replace(ACCOUNTING, priority=WEIGHTS)),
    "slurm builtin": Policy(slurm=SlurmPolicy(passes=Passes(backfill=False))),
    "slurm shallow": Policy(
        slurm=SlurmPolicy(passes=Passes(bf_max_job_test=5, bf_window=7200, bf_min_age_reserve=600))
    ),
}


def random_cluster(dice, policy):
    names = [f"n{number}" for number in range(dice.randint(2, 6))]
    nodes = [Node(name, {"cpus": dice.choice([4, 8]), "memory": 8000}) for name in names]
    rules = dice.choice(
        [
            {},
            {"tier": 1},
            {"max_cpus_per_node": 3},
            {"exclusive": True},
            {"max_nodes": 1, "default_memory_per_cpu": 1500},
            {"admission": Admission(users=frozenset(USERS[:2]))},
        ]
    )
    partitions = [
        Partition("all", frozenset(names), default=True),
        Partition("some", dice.some(names), 240 * MINUTE, **rules),
    ]
    start = dice.randint(0, 400) * MINUTE
    kept = Reservation(
        "kept", dice.some(names), start, start + 90 * MINUTE, access=Access(frozenset(["ann"]))
    )
    return Cluster(
        tuple(nodes),
        tuple(partitions),
        (kept,) * dice.chance(0.3),
        POLICIES[policy],
        sharing=CLASSES if policy == "classes" else Sharing(),
    )


def random_job(dice, number, submit):
    nodes, limit = dice.choice([1, 1, 1, 2, 3]), dice.choice([10, 30, 60, 120, 240]) * MINUTE
    return {
        "job_id": number,
        "submit": submit,
        "run": dice.choice([limit, dice.randint(1, limit)]),
        "limit": limit,
        "nodes": nodes,
        "tasks": nodes,
        "cpus": nodes * dice.choice([1, 2, 4]),
        "memory_mb": nodes * dice.choice([500, 3000]),
        "user": (user := dice.choice(USERS)),
        "account": "root" if user == "cy" else "lab",
        "class": dice.choice(["low", "high"]),
        "partition": dice.choice(["all", "all", "some"]),
    }


class Instant:
    """One moment of a random replay, and the same replay with one more job that arrives then."""

    def __init__(self, dice, policy):
        self.cluster = random_cluster(dice, policy)
        submits = sorted(dice.randint(0, 300 * MINUTE) for _ in range(dice.choice([8, 16, 24])))
        self.jobs = [random_job(dice, number, submit) for number, submit in enumerate(submits, 1)]
        self.time = submits[-1] + dice.choice([1, 5, 40, dice.randint(1, 90 * MINUTE)])
        self.snapshot = self.snapshot_of(pl.DataFrame(self.jobs))
        self.deadline = self.time + self.snapshot.start_delay

    def snapshot_of(self, history):
        return slotwise.snapshot(history, at=self.time, cluster=self.cluster)

    def starts(self, job):
        """None if the promise is void."""
        history = pl.DataFrame([*self.jobs, job | {"job_id": 0, "submit": self.time, "run": job["limit"]}])
        if self.snapshot.preempts:  # the replay's table has only a job's last attempt
            return any(each.id == "0" for each in self.snapshot_of(history).running)
        jobs = slotwise.replay(history, cluster=self.cluster).jobs
        ids = {each.id for each in self.snapshot.running}
        ends_early = (pl.col("end") <= self.deadline) & (pl.col("end") < pl.col("start") + pl.col("limit"))
        if len(jobs.filter(pl.col("job_id").cast(pl.String).is_in(ids) & ends_early)):
            return None
        return (jobs.filter(pl.col("job_id").cast(pl.String) == "0")["start"] <= self.deadline).any()


def check_when(instant, dice, counts):
    job = random_job(dice, 0, 0)
    nodes = job["nodes"]
    asked = {
        "time": job["limit"],
        "nodes": nodes,
        "cpus": job["cpus"] // nodes,
        "memory": job["memory_mb"] // nodes,
    }
    owner = {"user": job["user"], "account": job["account"], "job_class": job["class"]}
    answer = slotwise.when(instant.snapshot, partition=job["partition"], **asked, **owner)
    is_imminent = not answer.starts_now and answer.start is not None and answer.start <= instant.deadline
    if not answer.certain or is_imminent:
        counts["uncertain"] += 1
    elif (started := instant.starts(job)) is None:
        counts["void"] += 1
    else:
        counts["now" if answer.starts_now else "not now"] += 1
        assert started == answer.starts_now, (job, answer)


def check_showbf(instant, dice, counts):
    job = random_job(dice, 0, 0)
    owner = {"user": job["user"], "account": job["account"], "job_class": job["class"]}
    windows = slotwise.showbf(instant.snapshot, memory_per_cpu=500, **owner).windows
    for window in dice.sample(windows, min(len(windows), 2)):
        size = {"cpus": window.cpus, "memory_mb": 500 * window.cpus, "nodes": None, "tasks": window.cpus}
        filling = job | size | {"limit": window.seconds or 10_000 * MINUTE, "partition": window.partition}
        if not window.certain:
            counts["uncertain"] += 1
        elif (started := instant.starts(filling)) is None:
            counts["void"] += 1
        else:
            counts["window"] += 1
            assert started, (filling, window)


@pytest.mark.parametrize("policy", POLICIES)
def test_every_certain_promise_comes_true(policy):
    counts = Counter()
    for seed in range(SEEDS):
        dice = Dice(f"{policy} {seed}")
        instant = Instant(dice, policy)
        try:
            check_showbf(instant, dice, counts)
            for _ in range(4):
                check_when(instant, dice, counts)
        except AssertionError as error:
            error.add_note(f"seed {seed}")
            raise
    print(policy, dict(counts))
    assert min(counts["now"], counts["not now"], counts["window"]) >= SEEDS // 5, counts
    assert counts["now"] + counts["not now"] + counts["window"] > counts["uncertain"] + counts["void"], counts


def test_under_slurms_policy_a_node_that_is_planned_for_a_waiting_job_is_not_promised(tmp_path):
    conf = tmp_path / "slurm.conf"
    conf.write_text(
        "NodeName=n[1-2] CPUs=4\nPartitionName=batch Nodes=n[1-2] Default=YES MaxTime=1-00:00:00\n"
    )
    jobs = pl.DataFrame({"job_id": [1, 2], "submit": [0, 10], "cpus": [4, 8], "run": 3600, "limit": 3600})
    snapshot = slotwise.snapshot(jobs, at=600, cluster=conf)
    answer = slotwise.when(snapshot, cpus=4, time="10h")
    assert (answer.starts_now, answer.certain) == (False, True)
    assert answer.start == pytest.approx(7200, abs=60)
    [window] = slotwise.showbf(snapshot).windows
    assert (window.cpus, window.seconds) == (4, pytest.approx(3000, abs=60))
