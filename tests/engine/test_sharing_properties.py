"""Fair share keeps its promises on random clusters, classes and workloads."""

from bisect import bisect
from collections import Counter
from dataclasses import replace
from fractions import Fraction

import pytest

from slotwise.model.classes import JobClass, NodePool, Sharing
from slotwise.model.cluster import Cluster, Node, Slot
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import FOREVER
from tests.engine.driver import Ask, Driver
from tests.engine.scenarios import Dice, scenario
from tests.engine.test_properties import SEEDS

HOUR = 3600


def shape(cpus, limit=FOREVER, nodes=1):
    return [Shape([TaskGroup(nodes, {"cpus": cpus}, 1)], limit)]


def fair_cluster(dice, nodes, cpus):
    classes = tuple(JobClass(name, weight=dice.choice([1, 50, 100, 100, 400])) for name in "abcd")
    return Cluster(tuple(Node(f"n{n}", {"cpus": cpus}) for n in range(nodes)), sharing=Sharing(classes))


def max_min(total, demands, weights):
    """The weighted max-min shares, in exact fractions."""
    shares = {}
    for name in sorted(demands, key=lambda name: Fraction(demands[name], weights.get(name, 1))):
        rest = sum(weights.get(other, 1) for other in demands if other not in shares)
        shares[name] = min(
            demands[name], (total - sum(shares.values())) * Fraction(weights.get(name, 1), rest)
        )
    return shares


def ideal(total, demands, weights):
    """For each class, (class, user) and (class, user, job), from the demands of the last."""
    shares = {(): Fraction(total)}
    for depth in (1, 2, 3):
        for parent in [key for key in shares if len(key) == depth - 1]:
            children = Counter()
            for key, tasks in demands.items():
                if key[: depth - 1] == parent and tasks:
                    children[key[:depth]] += tasks
            shares |= max_min(shares[parent], children, weights)
    return shares


@pytest.mark.parametrize("seed", sorted({*range(SEEDS // 2), 592}))
def test_equal_tasks_stay_within_one_of_the_ideal(seed):
    dice = Dice(seed)
    nodes, size = dice.randint(1, 8), dice.randint(1, 3)
    cluster, task = fair_cluster(dice, nodes, 4 * size), shape(size, dice.choice([FOREVER, 90 * HOUR]))
    asks = [
        Ask(
            submit * HOUR,
            dice.randint(1, 9) * HOUR,
            task,
            Owner(dice.choice("uvw"), job_class=dice.choice("abcd")),
        )
        for submit in sorted(dice.randint(0, 20) for _ in range(12))
    ]
    for ask in asks:
        ask.tasks = dice.randint(2, 40)
    weights = {(each.name,): each.weight for each in cluster.sharing.classes}
    driver = Driver(cluster, asks)

    def check(now):
        keys = [(ask.owner.job_class, ask.owner.user, job) for job, ask in enumerate(asks)]
        done = Counter(start.job for start in driver.starts if start.end <= now)
        demands = {keys[job]: ask.tasks - done[job] for job, ask in enumerate(asks) if ask.submit <= now}
        held = Counter(keys[run.job.number][:depth] for _, run in driver.running for depth in (1, 2, 3))
        for key, share in ideal(4 * nodes, demands, weights).items():
            assert not key or abs(held[key] - share) <= 1, (now, key)

    driver.after_pass = check
    assert len(driver.run().starts) == sum(ask.tasks for ask in asks)


@pytest.mark.parametrize("limit", [FOREVER, 4 * HOUR])
@pytest.mark.parametrize("seed", range(SEEDS // 8))
def test_a_wide_job_in_any_class_starts_while_others_keep_coming(seed, limit):
    dice = Dice(seed)
    cluster, narrow = fair_cluster(dice, 4, 4), [shape(cpus, limit) for cpus in (1, 2)]
    gap = dice.choice([600, 1800])
    stream = [
        Ask(
            n * gap,
            dice.randint(1, 3) * HOUR,
            dice.choice(narrow),
            Owner(dice.choice("uv"), job_class=dice.choice("abc")),
        )
        for n in range(1200)
    ]
    wide = Ask(10 * gap, HOUR, shape(4, limit, dice.randint(1, 4)), Owner("w", job_class=dice.choice("abcd")))
    starts, _ = Driver(cluster, [*stream[:10], wide, *stream[10:]]).run()
    assert starts[10].end < stream[-1].submit / 2


def with_classes(seed):
    """The scenarios of the other properties, with every kind of class, subpools and slots added."""
    dice = Dice(seed)
    cluster, asks = scenario(seed, jobs=60, nodes=10)
    names = [node.name for node in cluster.nodes]
    inner = dice.some(names) - {"n0"}
    pools = (NodePool("top", frozenset(names) - inner), NodePool("sub", inner, "top"))
    classes = (
        JobClass("a", weight=200, nodepool="top", default=True),
        JobClass("b", weight=dice.choice([0, 1, 100]), nodepool="top", cap_share=dice.choice([0, 0.6])),
        JobClass("c", nodepool="sub"),
        JobClass("d", priority=dice.choice([7, 12]), max_processes=dice.choice([0, 2])),
        JobClass("x", "FIXED_SHARE", dice.choice([5, 10])),
        JobClass("r", "RESERVE", 1, nodepool="top"),
    )
    for ask in asks:
        ask.owner = replace(ask.owner, job_class=dice.choice("aaaabbccddxr"))
        ask.tasks = dice.choice([1, 1, 3, 12])
    nodes = tuple(carved(node, dice) if seed % 3 == 0 else node for node in cluster.nodes)
    sharing = Sharing(classes, pools, {"ann": 2000}, dice.choice([0, 250]))
    return replace(cluster, nodes=nodes, sharing=sharing), asks


def carved(node, dice):
    half = {name: amount // 2 for name, amount in node.resources.items()}
    return replace(node, slots=tuple(Slot(f"slot{n}", half, dice.chance(0.5)) for n in (1, 2)))


@pytest.mark.parametrize("seed", sorted({*range(SEEDS), 740, 1138}))  # these overdraw a node by a claim
def test_no_room_idles_that_a_waiting_task_may_use_and_every_task_finishes_once(seed):
    cluster, asks = with_classes(seed)
    cluster = replace(cluster, policy=replace(cluster.policy, backfill="first-fit", backfill_depth=0))
    driver = Driver(cluster, asks)

    def check(now):
        """Plans are on the timeline, so whatever fits there delays none."""
        listed = driver.engine.policy._queue.filter.groups
        for group in listed.items[: listed.size]:
            assert not driver.could_start(group), now

    driver.after_pass = check
    starts, refused = outcome = driver.run()
    for job, ask in enumerate(asks):
        tasks = [start.task for start in starts if start.job == job]
        assert tasks == list(range(ask.tasks)) or job in refused
    assert all(asks[job].owner.job_class in "abcd" for _, job, _ in driver.preemptions)
    assert Driver(cluster, asks).run() == outcome


@pytest.mark.parametrize("seed", range(SEEDS))
def test_preemption_settles_while_nothing_arrives_or_ends(seed):
    cluster, asks = with_classes(seed)
    cluster = replace(cluster, reservations=())
    for number, ask in enumerate(asks):
        ask.submit, ask.earliest, ask.run = number * HOUR, 0, 1000 * HOUR
    driver = Driver(cluster, asks)
    starts, _ = driver.run()
    events = sorted({ask.submit for ask in asks} | {start.end for start in starts})
    between_events = Counter((bisect(events, time), job, task) for time, job, task in driver.preemptions)
    assert max(between_events.values(), default=0) <= 2  # once by its own tier, and once by an earlier one
