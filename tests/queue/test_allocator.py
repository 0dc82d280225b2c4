"""What users expect of the allocator, case by case."""

import gc
import json
import sys
from dataclasses import replace

import pytest

from slotwise.model.classes import JobClass, Sharing
from slotwise.model.cluster import Cluster, Node, Slot
from slotwise.model.job import Owner
from slotwise.model.policy import PRESETS
from slotwise.queue.allocator import Allocator
from slotwise.queue.demand import Requirements
from tests.queue.allocating import NOON, Server, box, ducc_box

MILLION = 1_000_000
TIERS = Sharing((JobClass("urgent", priority=1), JobClass("low")))


def needs(**resources):
    return Requirements(Owner("ann"), resources, None, NOON, False)


def test_a_stream_of_small_jobs_does_not_starve_a_wide_one():
    server = Server(box(cpus=4))
    server.submit(MILLION, "bob")
    server.schedule()
    wide = server.submit(cpus=4)
    for _ in range(3):
        server.submit()
        assert server.end_oldest() == []
    assert server.end_oldest() == [wide]


def test_a_job_that_waits_for_a_gpu_keeps_no_cpus_or_memory_idle():
    server = Server(box(cpus=8, memory=64_000, gpus=1))
    first, second = [server.submit(cpus=4, memory=32_000, gpus=1) for _ in range(2)]
    plain = server.submit(100, cpus=4, memory=32_000)
    assert server.schedule() == [first, plain]
    assert server.end_oldest() == [second]


def test_a_job_that_has_its_gpu_then_gathers_its_cpus():
    server = Server(box(cpus=3, gpus=1))
    first, wide, small = server.submit(gpus=1), server.submit(cpus=3, gpus=1), server.submit(100)
    server.submit(100, gpus=1)
    assert server.schedule() == [first, small, small]
    assert [server.end_oldest() for _ in range(3)] == [[], [], [wide]]


def test_a_users_jobs_start_in_the_order_of_their_ids_whenever_they_are_wanted():
    server = Server(box(cpus=1))
    jobs = [server.submit(limit=[None, 60, 5][n % 3]) for n in range(30)]
    for job in jobs[::2]:
        server.want(job, 0)
    assert server.schedule() == [1]
    for job in jobs[::-1][1::2]:
        server.want(job, 1)
    assert [server.end_oldest()[0] for _ in range(29)] == [0, *jobs[2:]]


@pytest.mark.parametrize("cpus", [1, 2])
def test_a_later_single_job_does_not_wait_for_its_users_array(cpus):
    server = Server(box(cpus=2))
    server.submit(MILLION)
    server.schedule()
    single = server.submit(cpus=cpus)
    assert [server.end_oldest() for _ in range(cpus)][-1] == [single]


def test_two_users_come_to_equal_shares_without_preemption():
    server = Server(box(cpus=8))
    first = server.submit(MILLION)
    server.schedule()
    second = server.submit(MILLION, "bob")
    for _ in range(50):
        server.end_oldest()
    assert (server.shares(), server.preemptions) == ({first: 4, second: 4}, 0)


@pytest.mark.parametrize("policy", PRESETS)
def test_an_array_keeps_to_its_cap_and_lets_others_pass(policy):
    server = Server(box(policy, cpus=4))
    array, single = server.submit(MILLION, cap=2), server.submit()
    assert sorted(server.schedule()) == [array, array, single]
    server.restart()
    assert server.schedule() == []
    server.end(next(grant for grant in server.running if grant.job == array))
    assert server.schedule() == [array]


def test_conservative_backfill_takes_a_million_tasks():
    server = Server(box("conservative", cpus=2))
    array = server.submit(MILLION, limit=60)
    assert (server.schedule(), server.end_oldest()) == ([array, array], [array])


@pytest.mark.parametrize("order", [("low", "high"), ("high", "low")])
@pytest.mark.parametrize("node", [{}, {"memory": 4000}, {"memory": 64_000}])
@pytest.mark.parametrize(("cpus", "quantum"), [(5, 0), (10, 0), (5, 15_360)])
def test_duccs_high_and_low_settle_at_four_to_one_within_a_second(cpus, quantum, node, order):
    cluster = ducc_box(cpus=cpus, **node)
    server, jobs = Server(replace(cluster, sharing=replace(cluster.sharing, memory_quantum=quantum))), {}
    for name in order:
        jobs[name] = server.submit(1000, job_class=name)
        server.settle()
    settled, preemptions = {jobs["high"]: cpus * 4 // 5, jobs["low"]: cpus // 5}, server.preemptions
    assert server.shares() == settled
    for _ in range(200):
        server.end_oldest()
        assert (server.shares(), server.preemptions) == (settled, preemptions)


def displacing():
    server = Server(replace(box(cpus=2, gpus=2), sharing=TIERS))
    low = server.submit(2, job_class="low", gpus=1)
    server.schedule()
    urgent = server.submit(job_class="urgent", cpus=2, gpus=2)
    assert (server.schedule(), len(server.stopping)) == ([], 2)
    return server, low, urgent


def test_a_grant_is_held_back_until_what_it_displaces_is_gone():
    server, low, urgent = displacing()
    server.end(server.stopping[0])
    assert server.schedule() == []
    server.end(server.stopping[0])
    assert server.schedule() == [urgent]
    assert server.end_oldest() == [low, low]


def test_a_grant_that_is_held_back_is_dropped_with_its_job():
    server, low, urgent = displacing()
    server.want(urgent, 0)
    server.settle()
    assert server.shares() == {low: 2}


def test_a_run_past_its_limit_keeps_its_resources_and_the_plan_its_place():
    server = Server(box(cpus=2))
    server.submit(limit=10)
    wide = server.submit(cpus=2, limit=10)
    server.submit(limit=60)
    server.schedule()
    assert server.allocator.wake_time() == NOON + 10
    server.now += 10
    assert (server.schedule(), server.allocator.wake_time()) == ([], None)
    server.now += 1000
    assert server.end_oldest() == [wide]


@pytest.mark.parametrize("slot", ["box", "slot7@box"])
def test_adopted_work_counts_although_it_is_too_large_or_overdue(slot):
    server = Server(box(cpus=2))
    large = Requirements(Owner("ann"), {"cpus": 8, "fpga": 1}, 5, 0, False)
    grant = server.allocator.adopt(99, large, slot, {}, NOON - 60)
    small = server.submit()
    assert (grant.node, server.schedule()) == ("box", [])
    server.allocator.release(grant, NOON)
    assert server.schedule() == [small]


def test_jobs_wait_for_nodes_to_come():
    server = Server(Cluster(()))
    job = server.submit(gpus=1)
    assert (server.allocator.refusal(server.requirements[job]), server.schedule()) == ("", [])
    assert server.allocator.wake_time() is None
    server.reshape(box(cpus=1, gpus=1))
    assert (server.schedule(), server.allocator.in_use()) == ([job], {"cpus": 1, "gpus": 1})


def test_refusals_have_numbers_and_unstated_memory_is_left_out():
    refusal = Allocator(box(cpus=2), NOON).refusal
    assert refusal(needs(cpus=3)) == "needs more cpus than the cluster has (3; the nodes it may use have 2)"
    assert refusal(needs(gpus=1)) == "needs more gpus than the cluster has (1; the nodes it may use have 0)"
    assert refusal(needs(cpus=2, memory=MILLION)) == ""


def test_devices_come_from_the_slot_the_node_or_the_count():
    pair = {"cpus": 2, "gpus": 2}
    slots = (Slot("slot1", pair), Slot("slot2", pair, ids={"gpus": ("0", "2")}))
    nodes = (
        Node("carved", {"cpus": 4, "gpus": 4}, slots=slots),
        Node("named", pair, ids={"gpus": ("GPU-a", "GPU-b")}),
        Node("counted", pair),
    )
    server = Server(Cluster(nodes))
    server.submit(10, gpus=1)
    server.schedule()
    assert [(grant.slot, *grant.devices["gpus"]) for grant in server.running] == [
        ("slot1@carved", "1", "3"),
        ("slot2@carved", "0", "2"),
        ("named", "GPU-a"),
        ("named", "GPU-b"),
        ("counted", "0"),
        ("counted", "1"),
    ]


def test_past_usage_outlasts_restarts_and_other_policies_and_fades():
    server = Server(box("fair-share", cpus=1))
    server.submit()
    server.schedule()
    server.now += 1000
    server.end_oldest()
    usage = json.loads(json.dumps(server.allocator.usage()))
    assert usage["user:ann"] == pytest.approx(1000, rel=1e-3)
    server.reshape(box("easy", cpus=1))
    server.now += 7 * 86_400
    server.reshape(box("fair-share", cpus=1))
    server.restart()
    assert server.allocator.usage()["user:ann"] == pytest.approx(usage["user:ann"] / 2)
    _, newcomer = server.submit(), server.submit(user="bob")
    assert server.schedule() == [newcomer]


def test_memory_does_not_grow_with_jobs_or_reshapes():
    clusters = [replace(box(cpus=cpus, memory=MILLION), sharing=TIERS) for cpus in (2, 3)]
    allocator, numbers = Allocator(clusters[0], NOON), iter(range(MILLION))
    for job in range(-300, 0):
        allocator.want(job, Requirements(Owner("bob", job_class="low"), {"cpus": 1}, None, NOON, False), 1)

    def blocks_after(jobs, reshapes):
        for job in [next(numbers) for _ in range(jobs)]:
            each = Requirements(
                Owner("ann", job_class="urgent"), {"cpus": 1, "memory": job + 1}, 99, NOON, True, 1
            )
            allocator.want(job, each, 1)
            granted, preempted = allocator.schedule(NOON)
            for grant in [each for each in granted if each.job >= 0] + preempted:
                allocator.release(grant, NOON)
            if job % (jobs // reshapes) == 0:
                allocator.reshape(clusters[allocator.cluster is clusters[0]], NOON)
        gc.collect()
        return sys.getallocatedblocks()

    before = blocks_after(1000, 10)
    assert blocks_after(4000, 40) - before < 2000
