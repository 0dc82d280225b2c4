"""Advice from a snapshot must agree with the engine that the snapshot was taken of."""

import os
from collections import Counter
from dataclasses import replace
from functools import partial

import pytest

from slotwise.advice.node_offers import offers
from slotwise.advice.outlook import Outlook
from slotwise.advice.when import when
from slotwise.advice.why import why
from slotwise.advice.windows import WindowQuery, windows
from slotwise.engine import estimated_starts, running_job, take_snapshot
from slotwise.model.job import NodeFilter, Scope, Shape, TaskGroup
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import RunningJob, WaitingJob
from tests.engine.driver import Driver
from tests.engine.scenarios import HOUR, OWNERS, Dice, scenario

BATCHES = [
    range(first, first + 10) for first in range(0, int(os.environ.get("SLOTWISE_SEEDS", "400")) // 5, 10)
]


def snapshot_of(driver, cluster, now):
    """Of the waiting jobs it has the planned ones, which are all that stand in a new job's way."""
    engine = driver.engine
    running = [
        RunningJob(
            str(run.job.number), run.group.owner, run.start, run.end if run.end < FOREVER else None, {}
        )
        for _, run in driver.running
    ]
    running = [running_job(engine, run, job) for (_, run), job in zip(driver.running, running, strict=True)]
    planned = Counter(plan.job for plan in engine.policy.plans())
    waiting = {
        job: WaitingJob(str(job.number), job.group.owner, job.eligible, job.group.shapes, tasks)
        for job, tasks in planned.items()
    }
    return replace(take_snapshot(engine, "replay", cluster, now, running, waiting), plans_known=True)


def at_some_passes(seeds, check):
    checks = []
    for seed in seeds:
        cluster, asks = scenario(seed, jobs=20)
        driver, dice = Driver(cluster, asks), Dice(seed)
        driver.after_pass = partial(check_by_chance, check, checks, driver, cluster, dice)
        driver.run()
    assert len(checks) >= len(seeds)


def check_by_chance(check, checks, driver, cluster, dice, now):
    def starts(shapes, owner):
        group = driver.engine.group(shapes, owner)
        return bool(group.requests) and driver.could_start(group)

    if now < 60 * HOUR and dice.chance(0.15):
        check(Outlook(snapshot_of(driver, cluster, now)), starts, dice, driver.asks)
        checks.append(now)


def random_query(dice):
    return WindowQuery(
        dice.choice(OWNERS),
        features=frozenset(["ib"] if dice.chance(0.2) else []),
        memory_per_cpu=dice.choice([0, 0, 300]),
        gpus_per_cpu=int(dice.chance(0.1)),
    )


def job_in(query, partition, cpus, seconds, hosts=frozenset()):
    task = {"cpus": 1, "memory": query.memory_per_cpu, "gpus": query.gpus_per_cpu}
    group = TaskGroup(cpus, task, 0, NodeFilter(query.features, hosts=hosts))
    return [Shape([group], seconds or FOREVER, Scope(partition))]


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_a_job_starts_exactly_if_it_lies_within_a_window(seeds):
    def check(outlook, starts, dice, _):
        query = random_query(dice)
        found = windows(outlook, query)
        for partition in [each.name for each in outlook.snapshot.cluster.partitions] or [""]:
            wider = 1
            for window in reversed([each for each in found if each.partition == partition]):
                assert sum(window.free.values()) == window.cpus
                assert len(window.free) == window.nodes
                job = job_in(query, partition, window.cpus, window.seconds, frozenset(window.free))
                assert starts(job, query.owner)
                if window.seconds and window.cpus >= wider:
                    assert not starts(job_in(query, partition, wider, window.seconds + 1), query.owner)
                wider = window.cpus + 1
                assert not starts(job_in(query, partition, wider, window.seconds), query.owner)
            assert not starts(job_in(query, partition, wider, 1), query.owner)

    at_some_passes(seeds, check)


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_every_node_has_steps_or_a_reason(seeds):
    def check(outlook, _starts, dice, _asks):
        query = random_query(dice)
        found = {each.name: each for each in offers(outlook, query)}
        assert list(found) == [node.name for node in outlook.snapshot.cluster.nodes]
        assert all(each.steps or (each.cause and each.reason) for each in found.values())
        assert all(found[name].steps for window in windows(outlook, query) for name in window.free)

    at_some_passes(seeds, check)


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_when_agrees_with_the_engine_and_each_change_starts(seeds):
    def check(outlook, starts, dice, asks):
        for ask in dice.sample([each for each in asks if not each.shapes[0].scope.reservation] or asks, 1):
            answer = when(outlook, ask.shapes, ask.owner)
            assert answer.starts_now == starts(ask.shapes, ask.owner)
            assert answer.starts_now != bool(answer.reasons)
            assert answer.start is None or answer.starts_now == (answer.start == answer.time)
            assert all(change.flags and starts([change.shape], ask.owner) for change in answer.changes)

    at_some_passes(seeds, check)


@pytest.mark.parametrize("seeds", BATCHES, ids=str)
def test_planned_jobs_keep_their_starts_and_have_reasons(seeds):
    def check(outlook, *_):
        snapshot = outlook.snapshot
        estimates = estimated_starts(snapshot)
        for job in list({each.id: each for each in reversed(snapshot.waiting)}.values())[-3:]:
            answer = why(snapshot, job.id)
            assert answer.reasons
            assert not answer.never or job.planned_start is None
            assert estimates.get(job.id) == job.planned_start
            assert answer.start == job.planned_start

    at_some_passes(seeds, check)
