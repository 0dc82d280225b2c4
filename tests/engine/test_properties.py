"""On random clusters the engine agrees with the naive scheduler and keeps its promises.

The driver checks after every pass that nothing is overcommitted.
"""

import os
import random
from dataclasses import replace

import pytest

from slotwise.engine.policies.backfill.policy import CROWD
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import Shape, TaskGroup
from slotwise.model.policy import PRESETS
from slotwise.model.priority import Priority
from tests.engine.driver import Ask, Driver, play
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


@pytest.mark.parametrize("seed", range(SEEDS // 100))
def test_a_node_that_is_crowded_with_plans_gives_the_same_starts(seed):
    """The naive scheduler takes minutes for so many. Nodes that no job can use thin out the crowd."""
    dice, node = random.Random(seed), Node("n", {"cpus": 8, "memory": 10})
    needs = [{"cpus": cpus, "memory": memory} for cpus in (1, 2, 5) for memory in (1, 4)]
    menu = [[Shape([TaskGroup(1, need)], limit)] for need in needs for limit in (20, 47, 200)]
    asks = [Ask(number // 4, dice.randint(5, 60), dice.choice(menu)) for number in range(2 * CROWD)]
    crowded = Cluster((node,), policy=PRESETS["conservative"])
    thinned = replace(crowded, nodes=(node, Node("a", {"cpus": 1}), Node("b", {"cpus": 1})))
    assert play(crowded, asks) == play(thinned, asks)


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_fair_share_in_cohorts_agrees_with_ranking_every_group(seed):
    """A cap that no wait reaches changes no priority, but rules out cohorts."""
    dice, (cluster, asks) = random.Random(seed), scenario(seed, jobs=120)
    priority = Priority(dice.choice([0, 1, 1, -1]), points={"user": {"ann": 120}}, fair_share={"user": 30})
    for ask in asks:
        ask.rank = dice.choice([0, 0, 0, 7])
    first, second = (
        replace(cluster.policy, order="priority", starvation_guard=0, priority=each)
        for each in (priority, replace(priority, age_cap=1e9))
    )
    assert play(replace(cluster, policy=first), asks) == play(replace(cluster, policy=second), asks)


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
