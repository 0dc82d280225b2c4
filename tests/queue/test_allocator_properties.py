"""The allocator keeps its promises whatever happens to it, and decides as a replay does."""

from collections import Counter
from dataclasses import replace

import pytest

from slotwise.advice.outlook import Outlook
from slotwise.advice.when import when
from slotwise.model.classes import JobClass, Sharing
from slotwise.model.cluster import Cluster, Node, Slot
from slotwise.model.job import Owner
from slotwise.model.policy import PRESETS
from slotwise.model.priority import Limit
from slotwise.model.reservation import Access, Reservation
from tests.engine import driver
from tests.engine.scenarios import Dice
from tests.engine.test_properties import SEEDS
from tests.queue.allocating import NOON, Server

CLASSES = (
    JobClass("high", weight=200),
    JobClass("low", weight=50, cap={"cpus": 6}),
    JobClass("fixed", "FIXED_SHARE", priority=5, max_processes=2),
)


def random_node(dice, name):
    resources = {"cpus": dice.choice([2, 4, 8]), "memory": 8000, "gpus": dice.choice([0, 2, 4])}
    if dice.chance(0.7):
        return Node(name, resources)
    half = {resource: amount // 2 for resource, amount in resources.items()}
    return Node(name, resources, slots=(Slot("slot1", half), Slot("slot2", half, partitionable=True)))


def random_cluster(dice, least=0, start=NOON):
    nodes = tuple(random_node(dice, f"n{n}") for n in range(dice.randint(least, dice.choice([1, 2, 6]))))
    limits = (Limit("user", "*", {"jobs": 4}),) if dice.chance(0.3) else ()
    policy = replace(dice.choice(list(PRESETS.values())), limits=limits, cycle=dice.choice([0, 0, 0, 5]))
    closed = Reservation("repairs", frozenset(["n0"]), start + 100, start + 300, None, None, Access())
    sharing = Sharing(CLASSES if dice.chance(0.5) else ())
    return Cluster(nodes, (), (closed,) if nodes and dice.chance(0.2) else (), policy, sharing=sharing)


def random_job(dice):
    tasks = dice.choice([1, 1, 1, 3, 12])
    return {
        "tasks": tasks,
        "user": dice.choice(["ann", "bob", "cy"]),
        "job_class": dice.choice(["high", "low", "high", "low", "fixed"]),
        "limit": dice.choice([None, None, 5, 60]),
        "cap": dice.choice([0, 0, 2]) if tasks > 1 else 0,
        "whole": dice.chance(0.05),
        "cpus": dice.choice([1, 1, 1, 2, 4]),
        **dice.choice([{}, {}, {"gpus": 1}, {"gpus": 2, "memory": 2000}, {"memory": 3000}]),
    }


def act(dice, server):
    roll, alive = dice.random(), server.running + server.stopping
    if roll < 0.3 or not server.requirements:
        server.submit(**random_job(dice))
    elif roll < 0.6 and alive:
        server.end(dice.choice(alive))
    elif roll < 0.8:
        job = dice.randrange(len(server.requirements))
        server.want(
            job, dice.choice([0, 0, 1, 5]) if server.requirements[job].is_array else dice.randint(0, 1)
        )
    elif roll < 0.96:
        server.now += dice.choice([1, 1, 7, 70, 500, -3, -200])
    elif roll < 0.98:
        server.reshape(random_cluster(dice))
    else:
        server.restart()


def drain(server):
    """With no help but the allocator's own timer."""
    while True:
        server.schedule()
        if alive := server.stopping + server.running:
            server.end(alive[0])
        elif (wake := server.allocator.wake_time()) is not None and any(server.wanted.values()):
            assert wake > server.now
            server.now = wake
        else:
            return


@pytest.mark.parametrize("seed", sorted({*range(SEEDS), 667}))
def test_any_operations_keep_the_promises_and_lose_nothing(seed):
    dice = Dice(seed)
    server = Server(random_cluster(dice))
    for _ in range(120):
        act(dice, server)
        if dice.chance(0.7):
            server.schedule()
    shown = Counter()
    for job in server.allocator.snapshot(server.now, Owner(), {}).waiting:
        shown[int(job.id)] += job.tasks
    assert shown == +server.wanted
    drain(server)
    for job in +server.wanted:
        assert server.allocator.refusal(server.requirements[job]) or not server.cluster.nodes
        server.want(job, 0)
    server.schedule()
    assert (server.allocator.demands, server.allocator.in_use()) == ({}, {})
    server.now = server.allocator.wake_time() or server.now
    server.schedule()
    assert server.allocator.wake_time() is None


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_what_when_promises_starts_at_once(seed):
    dice = Dice(seed)
    cluster = random_cluster(dice, least=1)
    server = Server(replace(cluster, policy=replace(cluster.policy, cycle=0)))
    for _ in range(dice.randint(1, 8)):
        server.submit(**random_job(dice))
        server.now += dice.choice([0, 30])
        server.settle()
    snapshot = server.allocator.snapshot(server.now, Owner(), {})
    job = server.submit(**random_job(dice) | {"tasks": 1, "cap": 0})
    ask = server.requirements[job]
    answer = when(Outlook(snapshot), server.allocator.groups.group(ask).shapes, ask.owner)
    server.settle()
    assert answer.never == bool(server.allocator.refusal(ask))
    if answer.certain:
        assert answer.starts_now == (job in server.shares())


def live_starts(cluster, jobs):
    server, starts, arrivals = Server(cluster, 0), {}, jobs[::-1]
    while True:
        for grant in [each for each in server.running if each.start + jobs[each.job][1] == server.now]:
            server.end(grant)
        while arrivals and arrivals[-1][0] == server.now:
            server.submit(**arrivals.pop()[2])
        server.schedule()
        starts |= {grant: (grant.job, grant.start, grant.slot) for grant in server.running}
        times = [each.start + jobs[each.job][1] for each in server.running] + [a[0] for a in arrivals[-1:]]
        if (wake := server.allocator.wake_time()) is not None:
            times.append(wake)
        if not times:
            return sorted(starts.values()), server
        server.now = min(times)


@pytest.mark.parametrize("seed", sorted({*range(SEEDS // 2), 472}))
def test_submits_and_ends_alone_give_the_starts_of_a_replay(seed):
    dice = Dice(seed)
    cluster = random_cluster(dice, least=1, start=0)
    classes = tuple(replace(each, policy="FIXED_SHARE") for each in cluster.sharing.classes)
    cluster = replace(cluster, policy=replace(cluster.policy, cycle=0), sharing=Sharing(classes))
    jobs = []
    for submit in sorted(dice.randrange(200) for _ in range(25)):
        job = random_job(dice)
        jobs.append((submit, min(dice.randint(1, 70), job["limit"] or 70), job))
    starts, server = live_starts(cluster, jobs)
    shapes = {}
    asks = [
        driver.Ask(
            submit,
            run,
            shapes.setdefault(id(group := server.allocator.groups.group(ask)), group.shapes),
            ask.owner,
            tasks=job["tasks"],
            max_running=ask.max_running,
        )
        for (submit, run, job), ask in zip(jobs, server.requirements, strict=True)
    ]
    replayed = driver.play(cluster, asks).starts
    assert starts == sorted((each.job, each.start, each.nodes[0][0]) for each in replayed)
