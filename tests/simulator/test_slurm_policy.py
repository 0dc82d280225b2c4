"""Replays under Slurm's policy: against a real Slurm, worked out by hand, and at random."""

import random
from collections import Counter

import pytest

from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.model.policy import Policy
from slotwise.model.reservation import Access, Reservation
from slotwise.model.slurm import Association, Multifactor, PartitionPolicy, Passes, Qos, SlurmPolicy
from tests.simulator.small import hosts, starts
from tests.testbed.slurm_runs import RUNS, mean_waits, site_waits

HOUR = 3600
DAY = 24 * HOUR


def site(nodes=1, cpus=4, partitions=(), reservations=(), **policy):
    if isinstance(nodes, int):
        nodes = [Node(f"n{number}", {"cpus": cpus}) for number in range(1, nodes + 1)]
    return Cluster(tuple(nodes), partitions, reservations, Policy(slurm=SlurmPolicy(**policy)))


def order(result):
    return result.jobs.sort("start", maintain_order=True)["job_id"].to_list()


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    ("workload", "of_the_mean", "per_job"),
    [("fifo", 0.05, 0.1), ("fair-share", 0.1, 0.55), ("gpus", 0.05, 0.45), ("mixed", 0.05, 0.25)],
)
def test_each_run_of_a_real_slurm_is_replayed_as_nearly_as_the_docs_say(workload, run, of_the_mean, per_job):
    """The bounds are the measured errors, rounded up to 5%."""
    waits = mean_waits(workload, run)
    assert waits.replayed == pytest.approx(waits.real, rel=of_the_mean)
    assert waits.per_job_error <= per_job


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize(
    ("recorded", "of_the_mean", "in_a_partition"),
    [
        ("preempt-partition", 0.05, 0.1),
        ("preempt-qos", 0.15, 0.2),
        ("suspend", 0.2, 0.5),
        ("outages", 0.05, 0.1),
        ("limits", 0.05, 0.1),
        ("production", 0.1, 0.15),
    ],
)
def test_so_is_each_export_of_a_site(recorded, run, of_the_mean, in_a_partition):
    for partition, (real, replayed) in site_waits(recorded, run).items():
        assert replayed == pytest.approx(real, rel=of_the_mean if partition == "all" else in_a_partition)


def test_the_main_scheduler_waits_for_batch_sched_delay(replay):
    jobs = [{"submit": 0}, {"submit": 1}, {"submit": 50}, {"submit": 52, "cpus": 2}]
    assert starts(replay(site(passes=Passes(backfill=False)), *jobs)) == [1, 4, 51, 101]


BLOCKED = ({"cpus": 3, "run": HOUR, "limit": HOUR}, {"cpus": 4, "limit": HOUR})


@pytest.mark.parametrize(
    ("passes", "limit", "passes_it"),
    [
        (Passes(), 600, True),
        (Passes(backfill=False), 600, False),
        (Passes(), 2 * HOUR, False),
        (Passes(bf_window=1800), 2 * HOUR, True),
        (Passes(bf_resolution=1), 3500, True),
        (Passes(bf_resolution=2000), 3500, False),
        (Passes(bf_max_job_test=1), 600, False),
        (Passes(bf_max_job_user=1), 600, False),
        (Passes(bf_max_job_part=1), 600, False),
        (Passes(bf_min_age_reserve=600), 2 * HOUR, True),
        (Passes(bf_min_prio_reserve=2), 2 * HOUR, True),
    ],
)
def test_a_job_passes_a_blocked_one_only_as_backfill_allows(replay, passes, limit, passes_it):
    assert (starts(replay(site(passes=passes), *BLOCKED, {"limit": limit}))[2] <= 30) == passes_it


def test_backfill_comes_at_its_interval(replay):
    assert starts(replay(site(passes=Passes(bf_interval=45)), *BLOCKED, {"limit": 600}))[2] == 45


def test_a_plan_closes_its_whole_node(replay):
    jobs = ({"cpus": 2, "run": HOUR, "limit": HOUR}, {"cpus": 3, "limit": HOUR}, {"limit": 2 * HOUR})
    assert starts(replay(site(), *jobs)) == [1, HOUR + 1, HOUR + 1]


def test_a_blocked_job_closes_only_the_nodes_of_its_partition(replay):
    partitions = (Partition("a", frozenset(["n1"])), Partition("both", frozenset(["n1", "n2"])))
    jobs = [job | {"partition": "a"} for job in BLOCKED] + [{"partition": "both"}]
    result = replay(site(2, partitions=partitions, passes=Passes(backfill=False)), *jobs)
    assert (starts(result)[2], hosts(result)[2]) == (1, ["n2"])


def test_a_job_beyond_default_queue_depth_waits_for_sched_interval(replay):
    partitions = (Partition("a", frozenset(["n1"])), Partition("b", frozenset(["n2"])))
    jobs = [{"partition": "a", "cpus": 4}] * 3 + [{"partition": "b"}]
    passes = Passes(backfill=False, default_queue_depth=3)
    assert starts(replay(site(2, partitions=partitions, passes=passes), *jobs))[3] == 60


@pytest.mark.parametrize(
    ("weights", "least_loaded", "second"), [((1, 1), False, "n1"), ((1, 1), True, "n2"), ((5, 1), True, "n2")]
)
def test_nodes_go_by_weight_and_then_by_fit(replay, weights, least_loaded, second):
    nodes = [Node(f"n{number}", {"cpus": 4}, weight=weight) for number, weight in enumerate(weights, 1)]
    assert hosts(replay(site(nodes, least_loaded=least_loaded), {}, {}))[1] == [second]


TWO = (Partition("usual", frozenset(["n1"]), default=True), Partition("fast", frozenset(["n1"])))


@pytest.mark.parametrize(
    ("priority", "first"),
    [
        (Multifactor(), 2),
        (Multifactor(job_size=100), 3),
        (Multifactor(job_size=100, favor_small=True), 2),
        (Multifactor(job_size=10_000, flags=("SMALL_RELATIVE_TO_TIME",)), 2),
        (Multifactor(resources={"cpus": 100}), 3),
        (Multifactor(qos=100), 3),
        (Multifactor(partition=100), 3),
        (Multifactor(association=100), 3),
        (Multifactor(qos=100, age=1000, max_age=HOUR), 2),
        (Multifactor(qos=100, age=1000, max_age=600), 3),
        (Multifactor(qos=100, age=1000, max_age=HOUR, flags=("NO_NORMAL_QOS",)), 3),
    ],
)
def test_each_factor_counts(replay, priority, first):
    """Job 3 is half an hour younger than job 2, but larger, longer and better placed."""
    late = {"submit": 1800, "cpus": 4, "limit": DAY, "qos": "high", "partition": "fast", "account": "lab"}
    cluster = site(
        partitions=TWO,
        priority=priority,
        qos=(Qos("high", 50),),
        associations=(Association("lab", priority=3),),
    )
    cluster.policy.slurm.partitions["fast"] = PartitionPolicy(job_factor=2)
    result = replay(
        cluster, {"cpus": 4, "run": HOUR, "limit": HOUR}, {"submit": 9, "cpus": 3, "limit": 120}, late
    )
    assert order(result)[1] == first


def test_a_higher_tier_goes_before_any_priority(replay):
    partitions = (TWO[0], Partition("fast", frozenset(["n1"]), tier=2))
    cluster = site(cpus=1, partitions=partitions, priority=Multifactor(qos=10**6), qos=(Qos("high", 1),))
    assert order(replay(cluster, {"qos": "high"}, {"partition": "fast"})) == [2, 1]


@pytest.mark.parametrize(
    ("memory", "factor", "first"),
    [
        ({"half_life": 0}, 1, "light"),
        ({"half_life": 600}, 1, "heavy"),
        ({"half_life": 0, "reset_period": "daily"}, 1, "heavy"),
        ({"half_life": 0}, 0.01, "heavy"),
    ],
)
def test_fair_share_remembers_usage_until_it_fades_or_is_reset(replay, memory, factor, first):
    past = [{"user": "heavy", "run": DAY - 9, "qos": "cheap"}, {"user": "light", "submit": DAY, "run": HOUR}]
    rivals = [{"user": user, "submit": DAY + 9} for user in ("heavy", "light")]
    cluster = site(cpus=1, priority=Multifactor(fair_share=100, **memory), qos=(Qos("cheap", 0, factor),))
    assert replay(cluster, *past, *rivals).jobs.sort("start")["user"][2] == first


LAB = Association("lab", parent="school")


@pytest.mark.parametrize(
    ("policy", "at_once"),
    [
        ({"associations": (LAB, Association("school", together={"cpus": 3}))}, 3),
        ({"associations": (LAB, Association("school", per_user={"jobs": 1}))}, 2),
        ({"associations": (Association("lab", together={"nodes": 1}),)}, 4),
        ({"associations": (Association("lab", together={"jobs": 1}),), "enforces_limits": False}, 8),
        ({"qos": (Qos("normal", per_user={"billing": 3}),)}, 6),
        ({"qos": (Qos("normal", per_account={"jobs": 5}),)}, 5),
        (
            {
                "qos": (Qos("normal", together={"jobs": 3}),),
                "associations": (Association("lab", together={"jobs": 1}),),
            },
            3,
        ),
    ],
)
def test_limits_hold_jobs_back(replay, policy, at_once):
    jobs = [{"user": user, "account": "lab"} for user in "ab" * 4]
    assert sum(start < 100 for start in starts(replay(site(2, **policy), *jobs))) == at_once


@pytest.mark.parametrize(("overrides", "ran"), [(False, 0), (True, 1)])
def test_a_partitions_qos_binds_first_unless_the_jobs_overrides_it(replay, overrides, ran):
    qos = (
        Qos("short", per_job={"seconds": 60}),
        Qos("normal", per_job={"seconds": 600}, overrides_partition=overrides),
    )
    cluster = site(partitions=TWO, qos=qos)
    cluster.policy.slurm.partitions["usual"] = PartitionPolicy(qos="short")
    result = replay(cluster, {"limit": 300}, {"partition": "fast", "limit": 300})
    assert len(result.jobs) == 1 + ran
    assert all("QOS short" in detail for detail in result.never_run["detail"])


def test_a_partition_gives_its_default_memory(replay):
    partitions = (Partition("all", frozenset(["n1"]), default_memory_per_cpu=600),)
    cluster = site([Node("n1", {"cpus": 4, "memory": 1000})], partitions=partitions)
    assert starts(replay(cluster, {"memory_mb": 500}, {})) == [1, 101]


def test_a_job_that_a_reservation_keeps_out_for_ever_blocks_no_other(replay):
    closure = Reservation("end", frozenset(["n1"]), 1000, None, None, None, Access())
    jobs = ({"cpus": 4, "run": 600, "limit": 600}, {"cpus": 4, "limit": 600}, {"limit": 200})
    result = replay(site(reservations=(closure,), passes=Passes(backfill=False)), *jobs)
    assert (order(result), result.never_run["job_id"].to_list()) == ([1, 3], [2])


def test_an_order_of_ones_own_takes_the_place_of_the_priorities(replay):
    cluster = site(cpus=1, priority=Multifactor(age=10**6, max_age=600))
    jobs = [{"run": 900, "limit": 900}, *({"submit": run, "run": 400 - run, "limit": 900} for run in (9, 99))]
    assert order(replay(cluster, *jobs, order="run")) == [1, 3, 2]


def test_a_run_of_any_length_is_replayed(replay):
    cluster = site(cpus=1, priority=Multifactor(age=100, fair_share=100))
    assert starts(replay(cluster, {"run": 1 << 45}, {})) == [1, (1 << 45) + 1]


def random_job(dice):
    nodes = dice.choice((1, 1, 1, 2, 3))
    job = {
        "submit": dice.randrange(2000),
        "run": dice.randint(1, 600),
        "limit": dice.choice((600, 900, HOUR, None)),
    }
    job |= {"cpus": nodes * dice.randint(1, 4), "nodes": nodes, "user": dice.choice("abc")}
    return job | {"array_size": dice.choice((1, 1, 1, 30)), "max_running": dice.choice((0, 0, 2))}


@pytest.mark.parametrize("seed", range(12))
def test_every_job_runs_and_no_node_or_limit_is_overrun(replay, seed):
    dice = random.Random(seed)
    passes = Passes(
        backfill=dice.random() < 0.8,
        sched_interval=dice.choice((0, 60)),
        default_queue_depth=dice.choice((1, 100)),
        partition_job_depth=dice.choice((0, 2)),
        batch_sched_delay=dice.choice((0, 3)),
        bf_window=dice.choice((300, DAY)),
        bf_max_job_test=dice.choice((3, 500)),
        bf_max_job_start=dice.choice((0, 1)),
    )
    priority = Multifactor(age=dice.choice((0, 100)), fair_share=dice.choice((0, 100)), max_age=HOUR)
    jobs = [random_job(dice) for _ in range(20)]
    result = replay(
        site(4, passes=passes, priority=priority, qos=(Qos("normal", per_user={"cpus": 12}),)), *jobs
    )
    ran = result.jobs.to_dicts()
    assert len(ran) == sum(job["array_size"] for job in jobs)
    for instant in {job["start"] for job in ran}:
        held = Counter()
        for job in (each for each in ran if each["start"] <= instant < each["end"]):
            nodes = job["hosts"].split(",")
            held.update({job["user"]: job["cpus"]} | dict.fromkeys(nodes, job["cpus"] // len(nodes)))
        assert all(cpus <= (12 if holder in "abc" else 4) for holder, cpus in held.items())
