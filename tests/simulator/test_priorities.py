"""Priorities, limits, cycles and slots, with schedules worked out by hand."""

import random
from dataclasses import replace

import pytest
from librt.vecs import vec
from mypy_extensions import i64

import slotwise
from slotwise.engine.policies.backfill.usage import DecayedUsage
from slotwise.inputs.example import generate
from slotwise.model.cluster import Cluster, Node, Slot
from tests.simulator.small import hosts, starts

ONE = "[nodes.a]\ncpus = 1\n"
FOUR = "[nodes.a]\ncpus = 4\n"
HOUR = 3600


@pytest.mark.parametrize(
    ("priority", "second"),
    [
        ("age = 1", 2),
        ("points.user.cy = 2", 3),
        ("points.user.cy = 0.5", 2),
        ("points.account.lab = 2", 3),
        ("points.qos.high = 2", 3),
        ("points.class.debug = 2", 3),
        ("size.seconds = -1", 3),
        ("expansion = 1", 3),
        ("expansion = 1\nexpansion_floor = 1000", 2),
        ("expansion = 1\nexpansion_cap = 1.5", 2),
        ('points.user.cy = 0.5\nage_cap = "2m"', 3),
    ],
)
def test_each_factor_counts(replay, priority, second):
    """Job 3 comes a minute after job 2, and is a tenth as long."""
    late = {"submit": 61, "run": 100, "user": "cy", "account": "lab", "qos": "high", "class": "debug"}
    result = replay(
        f"{ONE}[priority]\n{priority}", {"run": 1000}, {"submit": 1, "run": 1000, "user": "bo"}, late
    )
    assert result.jobs.filter(start=1000)["job_id"].to_list() == [second]


@pytest.mark.parametrize(
    ("more", "first"),
    [
        ('half_life = "never"', "light"),
        ('half_life = "10m"', "heavy"),
        ('half_life = "never"\ntargets.user = { heavy = 95, light = 5 }', "heavy"),
        ('half_life = "never"\ntargets.user = { heavy = "95-", light = "20+" }', "light"),
    ],
)
def test_fair_share_remembers_usage_and_lets_it_fade(replay, more, first):
    past = [{"user": "heavy", "run": 9 * HOUR}, {"user": "light", "submit": 9 * HOUR, "run": HOUR}]
    rivals = [{"user": user, "submit": 9 * HOUR + 1} for user in ("heavy", "light")]
    result = replay(f"{ONE}[priority]\nfair_share.user = 100\n{more}", *past, *rivals)
    assert result.jobs.filter(start=10 * HOUR)["user"].to_list() == [first]


@pytest.mark.parametrize("seed", range(10))
def test_usage_matches_a_sum_over_every_second(seed):
    dice, usage = random.Random(seed), DecayedUsage(20, 0)
    accounts = [usage.open_account() for _ in range(3)]
    rates, used, fade = [1, 0, 0], [0.0] * 3, 0.5 ** (1 / 20)
    usage.change(vec[i64](accounts[:1]), 1.0)
    for now in range(1, 3000):
        used = [past * fade + rate for past, rate in zip(used, rates, strict=True)]
        if dice.random() < 0.02:
            usage.advance(now)
            assert [usage.percent(a) for a in accounts] == pytest.approx(
                [100 * u / sum(used) for u in used], abs=1e-4
            )
            who, rate = dice.randrange(3), dice.randint(1, 9)
            usage.change(vec[i64]([accounts[who]]), float(rate - rates[who]))
            rates[who] = rate


def test_the_guard_bounds_the_wait_of_a_long_job(replay):
    stream = [{"submit": 50 * n, "run": 60} for n in range(100)]
    jobs = [stream[0], {"submit": 1, "run": 500}, *stream[1:]]
    policy = ONE + '[policy]\norder = "shortest"\n'
    assert starts(replay(policy, *jobs))[1] == 6000
    assert starts(replay(policy + "starvation_guard = 600", *jobs))[1] == 660


@pytest.mark.parametrize("kind", ["user", "group", "account", "class", "qos"])
def test_a_limit_holds_its_own_jobs_and_no_others(replay, kind):
    jobs = [{kind: "a"}, {kind: "a", "cpus": 2}, {kind: "b", "cpus": 2}, {kind: "b", "cpus": 3}]
    result = replay(f"{FOUR}[limits.{kind}]\ncpus = 2\n", *jobs)
    assert starts(result) == [0, 100, 0]
    assert result.never_run["detail"].to_list() == [f"3; the limit of {kind} b is 2"]


def test_a_class_may_limit_each_of_its_users(replay):
    jobs = [{"class": "debug", "user": user} for user in "aab"] + [{"class": "batch", "user": "a"}]
    assert starts(replay(FOUR + "[limits.class.debug]\nper_user = { jobs = 1 }", *jobs)) == [0, 100, 0, 0]


@pytest.mark.parametrize("layout", [{}, {"tasks": 4}])
def test_a_limit_on_nodes_keeps_a_job_from_spreading(replay, layout):
    cluster = "[nodes.n]\ncount = 2\ncpus = 4\n[limits.user]\nnodes = 1\n"
    assert hosts(replay(cluster, {"user": "b", "cpus": 3}, {"user": "a", "cpus": 4} | layout)) == [
        ["n1"],
        ["n2"],
    ]


def test_a_cycle_puts_starts_on_its_multiples_and_leaves_run_times_alone(replay):
    result = replay(ONE + "[policy]\ncycle = 60", {"submit": 5, "run": 70}, {"submit": 6, "run": 10})
    assert result.jobs.select("start", "end").rows() == [(60, 130), (180, 190)]


@pytest.mark.parametrize("policy", ["easy", "conservative", "fair-share"])
def test_a_cycle_keeps_every_job_and_overcommits_nothing(policy):
    history, cluster = generate(3000, 16, 1.1, seed=3)
    jobs = slotwise.replay(history, cluster=cluster, policy=policy, settings={"policy.cycle": 300}).jobs
    assert len(jobs) == 3000
    assert (jobs["start"] % 300 == 0).all()
    assert (jobs["start"] >= jobs["submit"]).all()
    changes = sorted(
        [*zip(jobs["start"], jobs["cpus"], strict=True), *zip(jobs["end"], -jobs["cpus"], strict=True)]
    )
    busy = 0
    for _, cpus in changes:
        busy += cpus
        assert busy <= cluster.total("cpus")


@pytest.fixture
def on_slots(replay):
    """One machine of 8 cpus, with two static slots of 2 and a partitionable one of 4."""
    slots = (Slot("slot1", {"cpus": 2}), Slot("slot2", {"cpus": 2}), Slot("slot3", {"cpus": 4}, True))
    return lambda *jobs: replay(Cluster((replace(Node("m", {"cpus": 8}), slots=slots),)), *jobs)


def test_a_static_slot_takes_one_job_and_a_partitionable_one_is_carved_and_given_back(on_slots):
    result = on_slots({}, {}, {"cpus": 3}, {}, {"cpus": 4})
    assert hosts(result) == [["slot1@m"], ["slot2@m"], ["slot3@m"], ["slot3@m"], ["slot3@m"]]
    assert starts(result) == [0, 0, 0, 0, 100]


def test_a_job_must_fit_one_slot_unless_it_takes_the_machine(on_slots):
    result = on_slots({"cpus": 3}, {"cpus": 6}, {"cpus": 6, "exclusive": True}, {"run": 500})
    assert result.never_run["job_id"].to_list() == [2]
    assert starts(result) == [0, 100, 200]
