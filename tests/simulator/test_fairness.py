"""Dues against a naive division of every second, and the verdict on small groups."""

import random
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.model.cluster import Cluster, Node, Partition, pool
from slotwise.model.policy import Policy
from slotwise.model.priority import Limit, Priority, Target
from slotwise.model.slurm import PARENT_SHARES, Association, Multifactor, Qos, SlurmPolicy
from slotwise.simulator import dues
from slotwise.simulator.fairness import fairness

COLUMNS = ["user", "eligible", "start", "end", "cpus"]


def schedule(*rows, more=()):
    return pl.DataFrame(rows, [*COLUMNS, *more], orient="row")


def under(**policy):
    return replace(pool(100), policy=Policy(**policy))


def with_targets(**percents):
    return under(priority=Priority(targets={"user": {name: Target(each) for name, each in percents.items()}}))


def column(result, name, kind="user"):
    return dict(result.by[kind].select(kind, name).rows())


def poured(amount, wanted, weights):
    """Whoever wants less than their part of what is left gets it, until nobody does."""
    due = {}
    while left := [name for name in wanted if name not in due]:
        level = (amount - sum(due.values())) / sum(weights[name] for name in left)
        content = {name: wanted[name] for name in left if wanted[name] <= level * weights[name]}
        due |= content or {name: level * weights[name] for name in left}
    return due


def naive_short(jobs, weights, most_cpus, since, until):
    short = Counter()
    for second in range(since, until):
        held, asked, work = Counter(), Counter(), Counter()
        for user, eligible, start, end, cpus, partition in jobs:
            if start <= second < end:
                held[user, partition] += cpus
            elif eligible <= second < start:
                asked[user, partition] += cpus
                work[user, partition] += cpus * min(1, (end - start) / (start - eligible))
        for partition in "pq":
            waiting = {}
            for user in weights:
                room = max(0, most_cpus - held[user, "p"] - held[user, "q"])
                usable = room / (asked[user, "p"] + asked[user, "q"] or 1)
                waiting[user] = min(work[user, partition], usable * asked[user, partition])
            wanted = {user: held[user, partition] + waiting[user] for user in weights}
            due = poured(sum(held[user, partition] for user in weights), wanted, weights)
            short.update({user: due[user] - held[user, partition] for user in weights if waiting[user]})
    return short


def random_jobs(dice, count, span):
    for _ in range(count):
        start = (eligible := dice.randrange(span)) + dice.choice([0, dice.randrange(60)])
        user, run = dice.choice("aabbcd"), dice.randint(1, 40)
        yield user, eligible, start, start + run, 100 * dice.randint(1, 9), dice.choice("ppq")


@pytest.mark.parametrize("seed", range(25))
def test_shortfalls_are_those_of_every_second(seed):
    dice = random.Random(seed)
    jobs, weights = list(random_jobs(dice, 30, 100)), {name: dice.randint(1, 40) for name in "abcd"}
    most, since, until = dice.choice([900, 1500, 10**6]), dice.choice([0, 30]), dice.choice([90, 200])
    policy = replace(with_targets(**weights).policy, limits=(Limit("user", "*", {"cpus": most}),))
    partitions = tuple(Partition(name, frozenset(name)) for name in "pq")
    cluster = Cluster(tuple(Node(name, {"cpus": 9000}) for name in "pq"), partitions, policy=policy)
    found = column(fairness(schedule(*jobs, more=["partition"]), cluster, since, until), "short_cpu_seconds")
    naive = naive_short(jobs, weights, most, since, until)
    assert found == pytest.approx({user: naive[user] for user in found}, abs=0.51)


def test_a_sample_is_near_the_exact_sums(monkeypatch):
    jobs = schedule(*random_jobs(random.Random(1), 5000, 20_000), more=["partition"])
    exact = fairness(jobs, None)
    monkeypatch.setattr(dues, "MOST_ROWS", 10_000)
    sampled = fairness(jobs, None)
    assert column(sampled, "due") != column(exact, "due")
    assert column(sampled, "due") == pytest.approx(column(exact, "due"), rel=0.03)


HOG = ("hog", 0, 0, 1000, 100)


def waiter(name, cpus=100, run=1000):
    return name, 0, 1000, 1000 + run, cpus


@pytest.mark.parametrize(
    ("cluster", "expected"),
    [
        (None, {"ann": 1 / 3, "bob": 1 / 3}),
        (with_targets(ann=60), {"ann": 0.6, "bob": 0.2}),
        (with_targets(ann=50, **{"*": 25}), {"ann": 0.5, "bob": 0.25}),
        (with_targets(ann=20, **{"*": 10}), {"ann": 0.5, "bob": 0.25}),
        (with_targets(ann=70, hog=30), {"ann": 0.7, "bob": 0}),
    ],
)
def test_dues_follow_the_targets(cluster, expected):
    result = fairness(schedule(HOG, waiter("ann"), waiter("bob")), cluster)
    assert column(result, "due") == pytest.approx(expected | {"hog": None}, abs=1e-6)
    assert column(result, "got") == {"ann": 0, "bob": 0, "hog": None}


def test_nobody_is_due_more_than_their_work():
    result = fairness(schedule(HOG, waiter("narrow", cpus=5), waiter("brief", run=10)), None)
    assert column(result, "short_cpu_seconds") == {"narrow": 5000, "brief": 1000, "hog": 0}


def test_slurms_shares_are_divided_at_each_level_among_those_with_work():
    tree = (
        Association("science", shares=3),
        Association("idle", shares=50),
        Association("lab", parent="science", shares=PARENT_SHARES),
        Association("physics", parent="lab", shares=2),
        Association("biology", parent="science"),
        Association("biology", "ann", shares=4),
    )
    names = [("ann", "biology"), ("bob", "biology"), ("cy", "physics")]
    jobs = schedule((*HOG, "unlisted"), *((*waiter(user), of) for user, of in names), more=["account"])
    result = fairness(jobs, under(slurm=SlurmPolicy(Multifactor(fair_share=1), associations=tree)))
    assert column(result, "due", "account") == {"physics": 0.5, "biology": 0.25, "unlisted": None}
    assert column(result, "due") == {"cy": 0.5, "ann": 0.2, "bob": 0.05, "hog": None}


def test_work_that_a_qos_holds_back_is_not_due():
    jobs = schedule((*HOG, "free"), ("ann", 0, 0, 1000, 1, "one"), (*waiter("ann"), "one"), more=["qos"])
    slurm = SlurmPolicy(qos=(Qos("one", per_user={"jobs": 1}), Qos("free")))
    assert column(fairness(jobs, under(slurm=slurm)), "short_cpu_seconds")["ann"] == 0
    assert column(fairness(jobs, under()), "short_cpu_seconds")["ann"] == 49_500


def test_gpu_jobs_compete_for_gpus_alone():
    rows = [(*HOG, 0), ("gpu hog", 0, 0, 1000, 1, 4), (*waiter("ann", cpus=63), 4)]
    result = fairness(schedule(*rows, more=["gpus"]), None)
    assert (column(result, "due")["ann"], column(result, "short_cpu_seconds")["ann"]) == (0.5, 16_000)


def two_sizes(wait_of):
    """A large account, which runs mostly wide jobs, and a small one, which runs mostly narrow ones."""
    dice, rows = random.Random(1), []
    for job in range(800):
        is_small = job % 4 == 0
        cpus = 1 if (dice.random() < 0.9) == is_small else 64
        start = 100 * job + int(wait_of(is_small, cpus, job) * dice.uniform(0.9, 1.1))
        rows.append(("u", 100 * job, start, start + 500, cpus, "small" if is_small else "large"))
    return fairness(schedule(*rows, more=["account"]), None)


@pytest.mark.parametrize(
    ("wait_of", "verdict"),
    [
        (lambda is_small, cpus, job: 1000 * cpus, "same"),
        (lambda is_small, cpus, job: 1000 * cpus * (1 + is_small), "longer"),
        (lambda is_small, cpus, job: 1000 * cpus * (not is_small), "shorter"),
        (lambda is_small, cpus, job: 1000 + 50_000 * (is_small and job < 30), "unclear"),
    ],
)
def test_small_groups_are_compared_on_like_jobs(wait_of, verdict):
    assert two_sizes(wait_of).small_groups.verdict == verdict


def test_middling_groups_stand_in_where_the_largest_run_no_like_jobs():
    sizes = {"whale": (1000, 0), "middling": (2, 500), "small": (2, 0)}
    rows = [
        (name, 100 * job, 100 * job + wait, 100 * job + wait + 50 + wait // 10, cpus)
        for job in range(40)
        for name, (cpus, wait) in sizes.items()
    ]
    found = fairness(schedule(*rows), None).small_groups
    assert (found.large.groups, found.verdict) == (2, "shorter")


@pytest.fixture
def flood(tmp_path):
    """Each hour, one account submits 12 jobs and then another submits one."""
    jobs = pl.DataFrame({"job_id": range(390)}).with_columns(
        submit=pl.col("job_id") // 13 * 3600 + pl.col("job_id") % 13,
        user=pl.when(pl.col("job_id") % 13 == 12).then(pl.lit("ann")).otherwise(pl.lit("bob")),
        run=600,
        cpus=1,
    )
    jobs.with_columns(account=pl.col("user") + "-lab").write_csv(tmp_path / "jobs.csv")
    return tmp_path / "jobs.csv"


def test_one_command_says_whether_small_groups_are_served_fairly(cli, flood, tmp_path):
    real = tmp_path / "real.csv"
    replayed = cli("replay", flood, "--procs", 4, "--fairness", "--json", "--jobs-out", real).json
    assert replayed["fairness"]["small_groups"]["verdict"] == "longer"
    assert replayed["fairness"]["by_account"][0]["account"] == "ann-lab"
    assert cli("stats", real, "--fairness", "--json").json["fairness"] == replayed["fairness"]
    page = " ".join(cli("stats", real, "--fairness").out.split())
    assert "small accounts wait longer than large ones: 29m 48s against 9m 56s on average" in page
    assert "ann-lab 0.0% 8.4% 5.0 7.7% 29m 48s" in page
    assert "fairness" not in cli("replay", flood, "--procs", 4, "--json").json


def test_fair_share_serves_the_small_account_first(flood):
    assert slotwise.replay(flood, procs=4, policy="fair-share").fairness.small_groups.verdict != "longer"


@pytest.mark.parametrize("users", [[None, None], ["a", "a"], ["a", None], ["a", "b"]])
def test_few_names_and_no_waiting_give_a_plain_answer(cli, tmp_path, users):
    jobs = pl.DataFrame({"job_id": [1, 2], "user": users}).with_columns(submit=0, start=0, run=5, cpus=1)
    jobs.write_csv(tmp_path / "jobs.csv")
    answer = cli("stats", tmp_path / "jobs.csv", "--fairness", "--json").json["fairness"]["answer"]
    assert ("too few like jobs" if users == ["a", "b"] else "nobody to compare") in answer
    assert cli("stats", tmp_path / "jobs.csv", "--fairness").code == 0
