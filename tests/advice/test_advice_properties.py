"""Advice from a snapshot must agree with the engine that the snapshot was taken of."""

import os
from dataclasses import replace

import pytest

from slotwise.advice.node_offers import offers
from slotwise.advice.outlook import Outlook
from slotwise.advice.when import when
from slotwise.advice.why import why
from slotwise.advice.windows import WindowQuery, windows
from slotwise.engine import estimated_starts
from slotwise.model.job import NodeFilter, Scope, Shape, TaskGroup
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import RunningJob, Snapshot, WaitingJob
from tests.engine.driver import RESOURCES, Driver
from tests.engine.scenarios import HOUR, OWNERS, Dice, scenario

SEEDS = range(int(os.environ.get("SLOTWISE_SEEDS", "400")) // 5)


def holds_of(driver, taken):
    cells, holds = list(taken.allocation), {}
    for node, units, number in zip(cells[::3], cells[1::3], cells[2::3], strict=True):
        chunk, node = taken.request.chunks[number], driver.nodes[node]
        amounts = {name: units * need for name, need in zip(RESOURCES, chunk.need, strict=False)}
        holds[node.name] = node.resources if chunk.whole or node.exclusive else amounts
    return holds


def snapshot_of(driver, cluster, now):
    running = []
    for _, run in driver.running:
        end = run.start + run.request.limit if run.request.limit < FOREVER else None
        running.append(
            RunningJob(str(run.job.number), run.group.owner, run.start, end, holds_of(driver, run))
        )
    waiting = []
    for place, plan in enumerate(driver.engine.policy.reservations.items):
        group, start = plan.job.group, plan.start if plan.start < FOREVER else None
        shapes = sorted(group.shapes, key=lambda shape: shape is not group.shapes[plan.request.shape])
        job = WaitingJob(f"w{place}", group.owner, 0, shapes, priority=-place, planned_start=start)
        waiting.append(replace(job, planned_holds=holds_of(driver, plan)))
    return Snapshot(now, "replay", cluster, running, waiting)


def is_charged_what_it_holds(driver):
    """The engine's limits count what a job asked for, which a snapshot of a running job does not tell."""
    return not driver.engine.state.limits.has_any or all(
        run.group.totals[0] == sum(held["cpus"] for held in holds_of(driver, run).values())
        for _, run in driver.running
    )


def at_some_passes(seed, check):
    cluster, asks = scenario(seed, jobs=20)
    driver, dice = Driver(cluster, asks), Dice(seed)

    def starts(shapes, owner):
        group = driver.engine.group(shapes, owner)
        return bool(group.requests) and driver.could_start(group)

    def after_pass(now):
        if now < 60 * HOUR and dice.chance(0.15) and is_charged_what_it_holds(driver):
            check(Outlook(snapshot_of(driver, cluster, now)), starts, dice, asks)

    driver.after_pass = after_pass
    driver.run()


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


@pytest.mark.parametrize("seed", SEEDS)
def test_a_job_starts_exactly_if_it_lies_within_a_window(seed):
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

    at_some_passes(seed, check)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_node_has_steps_or_a_reason(seed):
    def check(outlook, _starts, dice, _asks):
        query = random_query(dice)
        found = {each.name: each for each in offers(outlook, query)}
        assert list(found) == [node.name for node in outlook.snapshot.cluster.nodes]
        assert all(each.steps or (each.cause and each.reason) for each in found.values())
        assert all(found[name].steps for window in windows(outlook, query) for name in window.free)

    at_some_passes(seed, check)


@pytest.mark.parametrize("seed", SEEDS)
def test_when_agrees_with_the_engine_and_each_change_starts(seed):
    def check(outlook, starts, dice, asks):
        for ask in dice.sample([each for each in asks if not each.shapes[0].scope.reservation] or asks, 1):
            answer = when(outlook, ask.shapes, ask.owner)
            assert answer.starts_now == starts(ask.shapes, ask.owner)
            assert answer.starts_now != bool(answer.reasons)
            assert answer.start is None or answer.starts_now == (answer.start == answer.time)
            assert all(change.flags and starts([change.shape], ask.owner) for change in answer.changes)

    at_some_passes(seed, check)


@pytest.mark.parametrize("seed", SEEDS)
def test_planned_jobs_keep_their_starts_and_have_reasons(seed):
    def check(outlook, *_):
        snapshot = outlook.snapshot
        estimates = estimated_starts(snapshot)
        for job in snapshot.waiting[:3]:
            answer = why(snapshot, job.id)
            assert answer.reasons
            assert not answer.never or job.planned_start is None
            assert estimates.get(job.id) == job.planned_start
            assert answer.start == job.planned_start

    at_some_passes(seed, check)
