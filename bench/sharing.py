"""Priorities, classes and preemption."""

import random
import statistics
import time

from bench.measure import REFERENCE, report, run, time_commands
from bench.replay import BLUE, generated_inputs, replay

CLASSES = REFERENCE / "ducc/cases/seed-r1522007/ducc.classes"


def fair_share(scratch):
    easy, fair = time_commands(replay(BLUE, scratch), replay(BLUE, scratch, "--policy", "fair-share"))
    ratio = fair.seconds / easy.seconds
    report(
        "Fair-share priority on SDSC-BLUE, time over EASY's", ratio, "x", f"{fair.seconds:.2f} s", at_most=3
    )


def classes(scratch):
    for what, kind in (("in arrays", "--arrays"), ("submitted one by one", "--singles")):
        [cost] = time_commands([*generated_inputs(scratch, 1_000_000, kind), "--classes", CLASSES], rounds=3)
        report(f"1M tasks in DUCC's classes, {what}", cost.seconds, "s", at_most=10)


def wide_jobs_in_classes(scratch):
    """Preempting wide jobs loses so much work that the cluster is overloaded, and the queue grows."""
    cost = run([*generated_inputs(scratch, 1_000_000, "--wide"), "--classes", CLASSES])
    report("1M jobs in DUCC's classes, half the load in wide ones", cost.seconds, "s")


def one_pass(scratch):
    for what, settings in (
        ("first come first served", {}),
        ("fair-share priority", {"policy.name": "fair-share"}),
        ("classes", {"classes": str(CLASSES)}),
    ):
        passes = _passes(settings)
        detail = f"median {statistics.median(passes):.1f} ms"
        report(f"Slowest pass, 100,000 jobs, 10,000 nodes, {what}", max(passes), "ms", detail, at_most=50)


def _passes(settings):
    """Milliseconds for 30 passes on a full cluster, each after 100 ends and 100 arrivals of unlike jobs."""
    from slotwise.engine import Engine
    from slotwise.inputs.cluster_file import read_cluster_file
    from slotwise.model.job import Owner, Shape, TaskGroup

    nodes = {"nodes.n.count": "10000", "nodes.n.cpus": "32", "nodes.n.memory": "128G"}
    cluster = read_cluster_file(None, nodes | settings).cluster(None)
    engine = Engine(cluster, 0, resources=["cpus", "memory"])
    dice, numbers = random.Random(1), iter(range(10**9))
    owners = [Owner(f"u{n}", job_class=dice.choice(["low", "normal", "high"])) for n in range(500)]

    def submit(jobs, now):
        for _ in range(jobs):
            cpus, nodes = dice.choice([(1, 1), (4, 1), (8, 1), (16, 1), (32, 1), (32, 4)])
            tasks = TaskGroup(nodes, {"cpus": cpus, "memory": cpus * dice.randint(500, 4000)}, 1)
            group = engine.group([Shape([tasks], dice.randint(3600, 86_400))], dice.choice(owners))
            engine.submit(next(numbers), group, 0, 1, now)

    submit(15_000, 0)
    running = list(engine.schedule())
    submit(100_000, 0)
    running += engine.schedule()
    milliseconds = []
    for now in range(60, 31 * 60, 60):
        ending = dice.sample([each for each in running if not each.over], 100)
        started = time.perf_counter()
        engine.advance(now)
        for each in ending:
            engine.finish(each)
        submit(100, now)
        running += engine.schedule()
        milliseconds.append((time.perf_counter() - started) * 1000)
    return milliseconds
