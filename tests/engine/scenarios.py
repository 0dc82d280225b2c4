"""Random clusters and workloads, small enough for the naive scheduler and crowded enough to queue."""

import random

from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.model.job import Comparison, NodeFilter, NodeSetRule, Owner, Scope, Shape, TaskGroup
from slotwise.model.policy import EVERY_JOB, Policy
from slotwise.model.priority import Limit, Priority
from slotwise.model.reservation import Access, Reservation, Weekly
from slotwise.model.resources import FOREVER
from tests.engine.driver import Ask

HOUR = 3600
OWNERS = [Owner("ann"), Owner("bob", group="chem"), Owner("cy", qos="high")]
ACCESS = [
    Access(),
    Access(users=frozenset(["ann"])),
    Access(groups=frozenset(["chem"]), qos=frozenset(["high"])),
    Access(max_time=2 * HOUR),
]


class Dice(random.Random):
    def chance(self, probability):
        return self.random() < probability

    def some(self, items):
        return frozenset(self.sample(items, self.randint(1, len(items))))


def scenario(seed, jobs=30, nodes=8, policy=None):
    dice = Dice(seed)
    cluster = _cluster(dice, nodes, policy or _policy(dice))
    unlimited = dice.choice([0, 0, 0.3])
    menu = [_shapes(dice, cluster, unlimited) for _ in range(dice.randint(3, jobs))]
    ranked = dice.chance(0.3) and cluster.policy.order == "fifo" and not cluster.policy.starvation_guard
    submits = sorted(dice.randint(0, jobs // 2) * HOUR for _ in range(jobs))
    return cluster, [
        Ask(
            submit,
            dice.randint(1, 16) * HOUR // 2,
            dice.choice(menu),
            dice.choice(OWNERS),
            rank=dice.randint(0, 3) * ranked,
            tasks=dice.randint(2, 4) if dice.chance(0.1) else 1,
            earliest=submit + dice.randint(1, 5) * HOUR if dice.chance(0.1) else 0,
        )
        for submit in submits
    ]


def _policy(dice):
    return Policy(
        reservation_depth=dice.choice([0, 1, 1, 1, 2, 4, EVERY_JOB]),
        keep_reservations=dice.chance(0.35),
        backfill=dice.choice(["none", "first-fit", "first-fit", "first-fit", "best-fit"]),
        backfill_metric=dice.choice(["cpus", "seconds", "cpu-seconds"]),
        backfill_depth=dice.choice([0, 0, 0, 1, 2]),
        node_choice=dice.choice(["first-fit", "best-fit"]),
        order=dice.choice(["fifo"] * 4 + ["shortest", "smallest", "least-work", "priority"]),
        priority=Priority(age=1, size={"cpus": -30}, points={"user": {"ann": 120}}),
        starvation_guard=dice.choice([0, 0, 5 * HOUR]),
        limits=dice.choice(
            [(), (), (Limit("user", "*", {"jobs": 2, "cpus": 9}), Limit("user", "ann", {"jobs": 3}))]
        ),
    )


def _cluster(dice, most_nodes, policy):
    nodes = [_node(dice, f"n{number}") for number in range(dice.randint(1, most_nodes))]
    names = [node.name for node in nodes]
    partitions = [
        Partition(name, dice.some(names), dice.choice([None, 6 * HOUR]), dice.chance(0.4))
        for name in dice.choice([(), (), ("east", "west")])
    ]
    reservations = [
        _reservation(dice, f"r{number}", names) for number in range(dice.choice([0, 0, 0, 1, 2, 3]))
    ]
    return Cluster(tuple(nodes), tuple(partitions), tuple(reservations), policy)


def _node(dice, name):
    resources = {"cpus": dice.choice([2, 4, 8, 8]), "memory": dice.choice([700, 1000, 4000])}
    resources |= {name: dice.randint(1, 4) for name in ("gpus", "fpga") if dice.chance(0.4)}
    features = frozenset(name for name in ("fast", "ib") if dice.chance(0.6))
    available = name == "n0" or dice.chance(0.95)
    return Node(
        name, resources, features, dice.choice(["linux", "aix"]), "", 0.0, dice.chance(0.1), available
    )


def _reservation(dice, name, nodes):
    start, opens = dice.randint(0, 12) * HOUR, dice.randint(0, 20) * HOUR
    weekly = (
        Weekly(dice.some(range(7)), opens, opens + dice.randint(1, 10) * HOUR) if dice.chance(0.4) else None
    )
    end = None if dice.chance(0.3) else start + dice.randint(1, 80 if weekly else 10) * HOUR
    return Reservation(
        name, dice.some(nodes), start, end, weekly, dice.choice([None, 1, 3]), dice.choice(ACCESS)
    )


def _shapes(dice, cluster, unlimited):
    selection = dice.choice(["oneof", "anyof", "firstof"])
    scope = Scope(
        dice.choice(["", "east", "west"]) if cluster.partitions else "",
        dice.choice(["r0", "*"]) if cluster.reservations and dice.chance(0.15) else "",
        NodeSetRule(selection, "feature", ("ib", "fast")) if dice.chance(0.1) else None,
        dice.chance(0.1),
    )
    return [
        Shape(
            [_group(dice, cluster, several) for _ in range(dice.randint(2, 3) if several else 1)],
            FOREVER if dice.chance(unlimited) else dice.randint(1, 10) * HOUR,
            scope,
        )
        for several in [dice.chance(0.12) for _ in range(1 + dice.chance(0.1))]
    ]


def _group(dice, cluster, fixed):
    per_task = {"cpus": dice.choice([1, 1, 1, 2, 3])}
    per_task |= {"memory": dice.choice([100, 350, 900])} if dice.chance(0.5) else {}
    per_task |= {dice.choice(["gpus", "fpga"]): 1} if dice.chance(0.2) else {}
    where = NodeFilter(
        frozenset([dice.choice(["fast", "ib"])] if dice.chance(0.2) else []),
        "linux" if dice.chance(0.1) else "",
        "",
        (Comparison("memory", dice.choice(["<", ">=", "==", "!="]), 1000),) if dice.chance(0.1) else (),
        dice.some([node.name for node in cluster.nodes]) if dice.chance(0.1) else frozenset(),
    )
    if fixed:
        return TaskGroup(dice.randint(1, 2), per_task, 1, where)
    tasks = dice.randint(1, dice.choice([2, 4, 2 * len(cluster.nodes)]))
    return TaskGroup(tasks, per_task, dice.choice([0, 0, 1, 2]), where)
