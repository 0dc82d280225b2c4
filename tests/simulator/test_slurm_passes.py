"""Slurm's two schedulers against their naive model, on seeded random workloads."""

import random

import polars as pl
import pytest

import slotwise
from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.model.policy import Policy
from slotwise.model.slurm import Association, Multifactor, Passes, Qos, SlurmPolicy
from tests.simulator import naive_slurm as naive

SEEDS = range(40)
EVERY_SECOND = {"sched_interval": 1, "batch_sched_delay": 0, "bf_interval": 1, "bf_resolution": 1}


def scenario(seed):
    dice = random.Random(seed)
    tiers = {name: dice.choice((1, 1, 2)) for name in naive.PARTITIONS}
    site = naive.Site(tiers, max_jobs=dice.choice((2, 99)), max_cpus=dice.choice((12, 99)))
    jobs = []
    for job_id, submit in enumerate(sorted(dice.randrange(300) for _ in range(25))):
        partition, run = dice.choice(list(naive.PARTITIONS)), dice.randint(1, 120)
        nodes = min(dice.choice((1, 1, 1, 2, 3)), len(naive.PARTITIONS[partition]))
        limit, cpus = run * dice.choice((1, 2, 8)), dice.randint(1, naive.CPUS)
        qos, user = dice.choice(("normal", "normal", "high")), dice.choice("abc")
        jobs.append(naive.Job(job_id, submit, run, limit, nodes, cpus, partition, qos, user))
    return site, jobs


def replayed(site, jobs, **passes):
    limits = {"jobs": site.max_jobs, "cpus": site.max_cpus}
    policy = SlurmPolicy(
        Multifactor(qos=1000),
        Passes(**EVERY_SECOND, **passes),
        associations=tuple(Association("lab", user, together=limits) for user in "abc"),
        qos=tuple(Qos(*each) for each in naive.QOS_PRIORITIES.items()),
    )
    nodes = tuple(Node(name, {"cpus": naive.CPUS}, weight=n) for n, name in enumerate(naive.NODES, 1))
    partitions = tuple(
        Partition(name, frozenset(members), tier=site.tiers[name])
        for name, members in naive.PARTITIONS.items()
    )
    history = pl.DataFrame(jobs).with_columns(cpus=pl.col("nodes") * pl.col("cpus_per_node"))
    cluster = Cluster(nodes, partitions, policy=Policy(slurm=policy))
    rows = slotwise.replay(history.drop("cpus_per_node"), cluster=cluster).jobs.select(
        "job_id", "start", "hosts"
    )
    assert len(rows) == len(jobs)
    return [naive.Run(jobs[n], start, tuple(sorted(hosts.split(",")))) for n, start, hosts in rows.rows()]


def overtakings(site, jobs, runs):
    """For each pass in which jobs overtook the first in the queue: did its planned start still hold?"""
    for now in sorted({run.start for run in runs}):
        queue, running = site.queue(jobs, runs, now), naive.running_at(runs, now)
        if queue and site.is_within_limits(first := queue[0], running):  # or else it has no plan
            before = [run for run in running if run.start < now or site.rank(run.job) < site.rank(first)]
            if before != running:
                yield naive.earliest_start(first, running, now) <= naive.latest_plan(first, before, now)


@pytest.mark.parametrize("seed", SEEDS)
def test_the_main_scheduler_starts_each_job_when_and_where_the_model_does(seed):
    site, jobs = scenario(seed)
    assert replayed(site, jobs, backfill=False) == sorted(naive.builtin_schedule(site, jobs))


@pytest.fixture(scope="module")
def backfilled():
    return [(site, jobs, replayed(site, jobs)) for site, jobs in map(scenario, SEEDS)]


def test_backfill_keeps_to_nodes_partitions_and_limits(backfilled):
    for site, _, runs in backfilled:
        for run in runs:
            others = [each for each in naive.running_at(runs, run.start) if each is not run]
            assert run.start > run.job.submit
            assert naive.nodes_for(run.job, others, closed=set(naive.NODES) - set(run.nodes)) == run.nodes
            assert site.is_within_limits(run.job, others)


def test_the_first_job_in_the_queue_waits_only_for_room_or_a_limit(backfilled):
    checks = 0
    for site, jobs, runs in backfilled:
        for now in {time for run in runs for time in (run.job.submit + 1, run.start + run.job.run)}:
            running = naive.running_at(runs, now)
            for first in site.queue(jobs, runs, now)[:1]:
                assert not (naive.nodes_for(first, running) and site.is_within_limits(first, running))
                checks += 1
    assert checks > 1000


def test_no_start_delays_the_plan_of_the_first_job_in_the_queue(backfilled):
    held = [each for case in backfilled for each in overtakings(*case)]
    assert len(held) > 100
    assert all(held)


def test_without_plans_starts_do_delay_it():
    """Which shows that the check above can fail."""
    cases = ((site, jobs, replayed(site, jobs, bf_window=1)) for site, jobs in map(scenario, SEEDS))
    assert not all(each for case in cases for each in overtakings(*case))
