"""Prediction, a guard that grows, smallest-first backfill and the express lane."""

from dataclasses import replace

import pytest

from slotwise.model.cluster import pool
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.policy import Policy
from tests.engine.driver import Ask, Driver, play
from tests.engine.naive import Naive
from tests.engine.scenarios import HOUR, Dice, scenario
from tests.engine.test_properties import SEEDS


def ask(submit, run, cpus, limit, user="ann"):
    return Ask(submit, run, [Shape([TaskGroup(cpus, {"cpus": 1})], limit)], Owner(user))


def starts(cpus, asks, **policy):
    return [each.start for each in play(replace(pool(cpus), policy=Policy(**policy)), asks).starts]


def without_ranks(asks):
    return [replace(each, rank=0) for each in asks]


@pytest.mark.parametrize("seed", range(SEEDS // 3))
def test_agrees_with_the_naive_scheduler(seed):
    cluster, asks = scenario(seed)
    dice, asks = Dice(seed), without_ranks(asks)
    policy = replace(
        cluster.policy,
        guard_ratio=dice.choice([0, 0.4]),
        predict_run_times=dice.chance(0.6),
        express_limit=dice.choice([0, 2 * HOUR, 6 * HOUR]),
        backfill=dice.choice([cluster.policy.backfill, "smallest-first"]),
    )
    cluster = replace(cluster, policy=policy)
    assert play(cluster, asks) == Naive(cluster, asks).run()


def test_a_user_whose_runs_were_short_goes_first_and_is_not_stopped_at_the_guess():
    past = [ask(0, 900, 1, 1000, "ann"), ask(0, 20, 1, 1000, "bob")]
    asks = [*past, ask(30, 100, 2, 1000, "ann"), ask(31, 1000, 2, 1000, "bob")]
    assert starts(2, asks, order="shortest") == [0, 0, 900, 1000]
    assert starts(2, asks, order="shortest", predict_run_times=True) == [0, 0, 1900, 900]


@pytest.mark.parametrize("seed", range(20))
def test_a_run_time_has_no_effect_before_the_run_ends(seed):
    policy = Policy(order="least-work", backfill="smallest-first", predict_run_times=True)
    cluster, asks = scenario(seed, jobs=60, policy=replace(policy, express_limit=2 * HOUR))
    now, before = 15 * HOUR, play(cluster, asks).starts
    ended = {each.job for each in before if each.end <= now}
    longer = [each if job in ended else replace(each, run=each.run * 3) for job, each in enumerate(asks)]
    after = play(cluster, longer).starts
    assert [s[:3] for s in after if s.start <= now] == [s[:3] for s in before if s.start <= now]


def test_smallest_first_backfill_leaves_the_reservation_with_the_oldest():
    asks = [ask(0, 100, 1, 100), ask(0, 10, 1, 10), ask(1, 50, 2, 50), ask(2, 80, 1, 80), ask(3, 20, 1, 20)]
    assert starts(2, asks) == [0, 0, 100, 10, 150]
    assert starts(2, asks, backfill="smallest-first", backfill_metric="seconds") == [0, 0, 100, 150, 10]


def test_a_guard_with_a_ratio_is_short_until_some_job_has_waited_long():
    def wide_goes_first(first_wait):
        past = [ask(0, first_wait, 2, 900), ask(0, 1, 2, 900), ask(1000, 150, 2, 900)]
        asks = [*past, ask(1001, 9, 2, 9), ask(1140, 9, 1, 9)]
        *_, wide, narrow = starts(2, asks, order="smallest", starvation_guard=400, guard_ratio=0.5)
        return wide < narrow

    assert wide_goes_first(first_wait=290)
    assert not wide_goes_first(first_wait=310)


def test_a_stream_of_express_jobs_puts_a_reservation_off_by_the_limit_at_most():
    asks = [ask(0, 100, 1, 100), ask(1, 50, 2, 50), *(ask(time, 60, 1, 60) for time in range(10, 900, 20))]
    assert starts(2, asks)[1] == 100
    assert starts(2, asks, express_limit=60)[:5] == [0, 160, 10, 70, 100]


@pytest.mark.parametrize("seed", range(30))
def test_the_express_lane_keeps_its_bound(seed):
    limit = 3 * HOUR
    cluster, asks = scenario(seed, jobs=150, policy=Policy(express_limit=limit))
    asks = [replace(each, rank=0, earliest=0, tasks=1) for each in asks]
    driver = Driver(replace(cluster, reservations=()), asks)
    started = {each.job: each.start for each in driver.run().starts}
    assert all(started[job] <= start + limit for each_pass in driver.promises for job, start in each_pass)
