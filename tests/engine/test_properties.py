"""On random clusters the engine agrees with the naive scheduler and keeps its promises.

The driver checks after every pass that nothing is overcommitted.
"""

import os

import pytest

from slotwise.model.policy import PRESETS
from tests.engine.driver import Driver, play
from tests.engine.naive import Naive
from tests.engine.scenarios import scenario

SEEDS = int(os.environ.get("SLOTWISE_SEEDS", 400))


# 855 has an alternative that a reservation ends, and 1513 parts of a node that recur at different times.
@pytest.mark.parametrize("seed", sorted({*range(SEEDS), 855, 1513}))
def test_agrees_with_the_naive_scheduler(seed):
    cluster, asks = scenario(seed)
    assert play(cluster, asks) == Naive(cluster, asks).run()


@pytest.mark.parametrize("seed", range(SEEDS // 40))
def test_agrees_on_more_nodes_than_one_word_of_the_index_holds(seed):
    cluster, asks = scenario(seed, jobs=24, nodes=130)
    assert play(cluster, asks) == Naive(cluster, asks).run()


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_every_task_starts_once_or_is_refused_and_a_rerun_is_identical(seed):
    cluster, asks = scenario(seed, jobs=300, nodes=20)
    starts, refused = outcome = play(cluster, asks)
    for job, ask in enumerate(asks):
        own = [start for start in starts if start.job == job]
        assert [start.task for start in own] == list(range(len(own) if job in refused else ask.tasks))
        assert all(start.start >= max(ask.submit, ask.earliest) for start in own)
    assert play(cluster, asks) == outcome


@pytest.mark.parametrize("policy", ["easy", "conservative"])
@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_backfill_delays_no_reservation(seed, policy):
    cluster, asks = scenario(seed, jobs=200, nodes=20, policy=PRESETS[policy])
    for ask in asks:  # with these, EASY may rightly give a reservation to another job
        ask.rank, ask.earliest, ask.tasks = 0, 0, 1
    driver = Driver(cluster, asks)
    starts, refused = driver.run()
    started = {start.job: start.start for start in starts}
    promises = [promise for each_pass in driver.promises for promise in each_pass]
    assert all(job in refused or started[job] <= start for job, start in promises)
