"""The views give right answers from the queue's own snapshot."""

import pytest

import slotwise
from slotwise.formats.snapshot_file import decode_snapshot
from slotwise.model.cluster import Cluster, Node, Slot
from slotwise.model.job import Owner
from slotwise.queue import requests
from slotwise.queue.server.monitor import add_unaccounted
from tests.queue.allocating import NOON, Server, box, ducc_box
from tests.queue.test_pilot_pool import World


def taken(server):
    labels = {grant: f"{grant.job}_{n}" for n, grant in enumerate(server.running)}
    return server.allocator.snapshot(server.now, Owner("ann"), labels)


def texts(answer):
    return [each.text for each in answer.reasons]


def test_the_views_see_a_plan_and_the_hole_before_it():
    server = Server(box(cpus=4, gpus=1))
    server.submit(cpus=3, limit=600)
    server.submit(cpus=4, limit=60)
    server.schedule()
    snapshot = taken(server)
    assert [(each.cpus, each.seconds) for each in slotwise.showbf(snapshot).windows] == [(1, 600)]
    assert slotwise.when(snapshot, time=600).starts_now
    assert slotwise.when(snapshot, time=601).start == NOON + 660
    assert (slotwise.why(1, snapshot).start, slotwise.why(1, snapshot).planned) == (NOON + 600, True)
    assert slotwise.why(0, snapshot).state == "running"
    ldif = slotwise.glue(snapshot, site="HERE", host="box.example.org").ldif
    assert "GLUE2ComputingShareRunningJobs: 1\n" in ldif
    assert "GLUE2ComputingShareWaitingJobs: 1\n" in ldif


@pytest.mark.parametrize("is_carved", [False, True])
def test_what_is_in_use_beyond_what_is_allocated_takes_only_that_much_of_the_machine(is_carved):
    has = {"cpus": 4, "memory": 1000, "gpus": 4}
    machine = Node("box", has, slots=(Slot("slot1", has, partitionable=True),) * is_carved)

    def when(in_use, **asked):
        snapshot = taken(Server(Cluster((machine,))))
        add_unaccounted(snapshot, machine, in_use, ["0"])
        return slotwise.when(snapshot, **asked)

    fitting, tight = when(400, gpus=3, memory=600), when(1200)
    assert (fitting.starts_now, fitting.certain, tight.starts_now, tight.certain) == (True, True, True, False)
    assert texts(when(400, gpus=4))[0].startswith("It needs 4 gpus on one node and can have 3")
    assert not (when(400, memory=601).starts_now or when(400, memory=601).never)


def test_a_claim_on_the_gpu_leaves_the_cpus_on_offer():
    server = Server(box(cpus=2, gpus=1))
    server.submit(2, gpus=1)
    server.schedule()
    assert slotwise.when(taken(server), time=600).starts_now
    assert not slotwise.when(taken(server), time=600, gpus=1).starts_now


def test_users_take_turns_in_the_order():
    server = Server(box(cpus=1))
    for user in ["ann"] * 3 + ["bob"] * 3:
        server.submit(user=user)
    server.schedule()
    assert [job.id for job in taken(server).waiting] == ["3", "1", "4", "2", "5"]


def test_classes_go_by_tier_and_then_by_weight():
    server = Server(ducc_box(cpus=1))
    server.submit(job_class="fixed")
    server.schedule()
    for name in ["low", "low", "high", "high", "high", "fixed"]:
        server.submit(job_class=name)
    server.schedule()
    snapshot = taken(server)
    classes = [job.owner.job_class for job in snapshot.waiting]
    assert (classes[0], sorted(classes[1:3]), classes[3:]) == (
        "fixed",
        ["high", "low"],
        ["high", "high", "low"],
    )
    assert not slotwise.when(snapshot, time=60, job_class="reserve").certain


def test_why_names_a_cap_and_a_refusal():
    server = Server(box(cpus=4))
    capped, impossible = server.submit(10, cap=1, limit=60), server.submit(gpus=1)
    server.schedule()
    snapshot = taken(server)
    assert texts(slotwise.why(capped, snapshot)) == [
        "Its array already runs as many tasks as it may: at its cap."
    ]
    assert slotwise.why(capped, snapshot).start is None
    assert slotwise.why(impossible, snapshot).never


def test_why_names_a_hold_and_every_job_that_is_waited_for(tmp_path):
    world = World(tmp_path, "[local]\ncpus = 1\n")
    held = [world.submit(held=True) for _ in range(7)]
    one, many = world.submit(after=[1]), world.submit(after=held[:3], after_any=held[3:])
    snapshot = decode_snapshot(world.ask(requests.TakeSnapshot()))
    world.store.close()
    assert slotwise.why(1, snapshot).reasons[0].fix == "Release it: slotwise release 1"
    assert texts(slotwise.why(one, snapshot)) == ["It waits for other jobs (after job 1). Job 1 waits too."]
    (last,) = (job for job in snapshot.waiting if job.id == str(many))
    assert (last.reason, last.after) == ("after job 1, 2, 3, 4, 5 and 2 more", tuple("1234567"))
