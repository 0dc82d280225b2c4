"""Priorities, against what sprio and sshare showed on a real Slurm."""

from datetime import date

import pytest

from slotwise.engine import Engine
from slotwise.engine.jobs import Job
from slotwise.engine.policies.slurm.priority import FairShareTree, first_day_after
from slotwise.model.job import Owner, Scope, Shape, TaskGroup
from slotwise.model.slurm import PARENT_SHARES, Association, Multifactor, SlurmPolicy
from tests.testbed.slurm_runs import replay, table

MULTIFACTOR = ["fair-share", "gpus", "mixed"]


def amounts(text):
    return {name: int(amount.rstrip("M")) for name, amount in (each.split("=") for each in text.split(","))}


def group_of(engine, job):
    asked, held = amounts(job["ReqTRES"]), amounts(job["AllocTRES"])
    nodes = asked["node"]
    each = {"cpus": held["cpu"] // nodes, "memory": held["mem"] // nodes, "gpus": held.get("gres/gpu", 0)}
    scope = Scope(job["Partition"], asked_cpus=asked["cpu"])
    shape = Shape([TaskGroup(nodes, each, 1)], int(job["TimelimitRaw"]) * 60, scope)
    return engine.group([shape], Owner(job["User"], account=job["Account"], qos=job["QOS"]))


@pytest.mark.parametrize("workload", MULTIFACTOR)
def test_the_fixed_factors_are_those_of_sprio(workload):
    cluster = replay(workload, 1).cluster
    engine = Engine(cluster, 0, resources=["cpus", "memory", "gpus"])
    jobs = {job["JobID"]: job for job in table(workload, "sacct-1.txt")}
    qos = {each.name: each for each in cluster.policy.slurm.qos}
    shown = table(workload, "sprio.txt")
    assert len(shown) > 20
    for row in shown:
        job = jobs[row["JOBID"]]
        group = group_of(engine, job)
        points = engine.policy.factors.points(group, engine.policy.tree.of(group.owner), qos[job["QOS"]])
        real = [int(row[name]) for name in ("ASSOC", "JOBSIZE", "PARTITION", "QOS")]
        real.append(sum(amounts(row["TRES"]).values()) if row["TRES"] else 0)
        assert list(points.values()) == pytest.approx(real, abs=1.5), job


def events_before(time, jobs):
    events = ((int(job[at]), at == "Start", name) for name, job in jobs.items() for at in ("Start", "End"))
    return [each for each in events if each[0] < time]


def factors(policy, used):
    """`used` is by account and user."""
    accounts = FairShareTree(policy)
    for key, amount in used.items():
        for assoc in accounts.assocs[*key, ""].lineage:
            assoc.used += float(amount)
    accounts.weigh()
    return {key[:2]: assoc.factor for key, assoc in accounts.assocs.items() if assoc.is_user}


@pytest.mark.parametrize("workload", ["fair-share", "mixed"])
def test_fair_tree_ranks_users_as_sshare_does(workload):
    users = {
        (row["Account"].strip(), row["User"]): row for row in table(workload, "sshare.txt") if row["User"]
    }
    used = {key: row["RawUsage"] for key, row in users.items()}
    real = {key: float(row["FairShare"]) for key, row in users.items()}
    assert factors(replay(workload, 1).cluster.policy.slurm, used) == pytest.approx(real, abs=1e-6)


def test_users_that_tie_share_a_rank_and_parent_shares_pass_users_up():
    tree = (
        Association("lab", shares=PARENT_SHARES),
        *(Association("lab", user) for user in "ab"),
        *(Association("root", user) for user in "cd"),
        Association("root", "none", shares=0),
    )
    used = {("lab", "a"): 1, ("lab", "b"): 9, ("root", "c"): 5, ("root", "d"): 5}
    found = {user: factor for (_, user), factor in factors(SlurmPolicy(associations=tree), used).items()}
    assert found == pytest.approx({"a": 1, "c": 0.8, "d": 0.8, "b": 0.4, "none": 0.2})


def test_the_classic_formula_blends_a_users_usage_with_its_accounts():
    """b has a share of 0.4 * 1/2, and a usage of 0.1 + (0.8 - 0.1) / 2."""
    tree = (Association("lab", shares=40), Association("root", "c", shares=60))
    tree += (Association("lab", "a"), Association("lab", "b"))
    policy = SlurmPolicy(Multifactor(flags=("NO_FAIR_TREE",)), associations=tree)
    found = factors(policy, {("lab", "a"): 7, ("lab", "b"): 1, ("root", "c"): 2})
    assert found["lab", "b"] == pytest.approx(2 ** (-0.45 / 0.2))
    assert found["root", "c"] == pytest.approx(2 ** (-0.2 / 0.6))


def test_accounts_that_are_each_others_parents_end_at_the_root():
    tree = (Association("a", parent="b"), Association("b", parent="a"), Association("a", "ann"))
    assert factors(SlurmPolicy(associations=tree), {}) == {("a", "ann"): 1}


@pytest.mark.parametrize(
    ("period", "first"),
    [
        ("daily", date(2024, 11, 18)),
        ("weekly", date(2024, 11, 24)),
        ("monthly", date(2024, 12, 1)),
        ("quarterly", date(2025, 1, 1)),
        ("yearly", date(2025, 1, 1)),
    ],
)
def test_usage_is_reset_as_the_next_period_begins(period, first):
    assert first_day_after(date(2024, 11, 17), period) == first


@pytest.mark.parametrize("workload", ["fair-share", "mixed"])
def test_the_jobs_that_ran_give_the_priorities_of_sprio(workload):
    cluster = replay(workload, 1).cluster
    weights, shown = cluster.policy.slurm.priority, table(workload, "sprio.txt")
    jobs = {job["JobID"]: job for job in table(workload, "sacct-1.txt")}
    oldest = next(row for row in shown if int(row["AGE"]) < weights.age)
    then = int(jobs[oldest["JOBID"]]["Eligible"]) + round(int(oldest["AGE"]) / weights.age * weights.max_age)
    engine = Engine(cluster, then - 5 * weights.calc_period, resources=["cpus", "memory", "gpus"])
    groups = {name: engine.policy._pending[group_of(engine, job)] for name, job in jobs.items()}
    for time, is_start, name in sorted(events_before(then, jobs)):
        assoc, cost = groups[name].assoc, groups[name].cost
        if is_start:
            engine.policy._periods.note_start(assoc, cost, time)
        else:
            engine.policy._periods.note_end(assoc, cost, int(jobs[name]["Start"]), time)
    engine.policy._periods.catch_up(then)
    for row in (each for each in shown if int(each["AGE"])):  # Slurm had not yet looked at the others
        pending = groups[row["JOBID"]]
        job = Job(0, pending.group, 0, 1, int(jobs[row["JOBID"]]["Eligible"]))
        assert engine.policy._queue.priority(pending, job) == pytest.approx(int(row["PRIORITY"]), abs=1), row
