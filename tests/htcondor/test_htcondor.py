"""Snapshots of pools whose ads the tests give."""

import os
import time

import pytest

from slotwise.errors import UnreachableError
from slotwise.htcondor import live
from slotwise.htcondor.ads import NoAnswer
from slotwise.htcondor.daemons import AT_ONCE, call_all
from slotwise.model.resources import FOREVER
from tests.testbed.recorded_pool import classad2, job, pool, serve, slot


@pytest.fixture
def take(monkeypatch):
    def snapshot(ads, **query):
        serve(monkeypatch, ads)
        return live.take_snapshot(**query)

    return snapshot


def test_jobs_hold_static_slots_whole_and_of_partitionable_ones_their_dynamic_slots(take):
    slots = [
        slot("slot1@a", state="Claimed", cpus=2),
        slot("slot2@a", "Partitionable", cpus=3, memory=5000, TotalSlotCpus=8, TotalSlotMemory=8000, GPUs=2),
        slot("slot2_1@a", "Dynamic", "Claimed", cpus=4, memory=2000),
        slot("slot2_2@a", "Dynamic", "Claimed"),
        slot("slot3@a", "Partitionable", cpus=10, BackfillSlot=True),
    ]
    jobs = [
        job(1, 2, RemoteHost="slot1@a"),
        job(2, 2, RemoteHost="slot2_1@a"),
        job(3, 2, RemoteHost="slot1@far"),
    ]
    snapshot = take(pool(slots, q=jobs))
    [node] = snapshot.cluster.nodes
    assert node.resources == {"cpus": 10, "memory": 9000, "gpus": 2}
    assert [(each.name, each.partitionable) for each in node.slots] == [("slot1", False), ("slot2", True)]
    assert [each.holds for each in snapshot.running] == [
        {"slot1@a": {"cpus": 2, "memory": 1000}},
        {"slot2@a": {"cpus": 4, "memory": 2000}},
        {},
    ]
    assert snapshot.unexplained == {"slot2@a": {"cpus": 1, "memory": 1000}}
    assert (snapshot.version, snapshot.hidden) == ("23.9.6", [])


@pytest.mark.parametrize("state", ["Owner", "Drained", "Matched", "Preempting"])
def test_a_slot_that_takes_no_job_is_in_use(state, take):
    snapshot = take(pool([slot("a", "Partitionable", state, cpus=4)], q=[]))
    assert snapshot.unexplained == {"slot1@a": {"cpus": 4, "memory": 1000}}


def test_waiting_jobs_have_their_requests_limits_and_holds(take):
    jobs = [
        job(1, RequestCpus=classad2.ExprTree("2 * 2"), RequestGPUs=1, AllowedExecuteDuration=600),
        job(2, 5, HoldReason="by alice", RequestCpus="many", RequestMemory=classad2.ExprTree("1 / 0")),
        job(3, 4),
        job(4, JobUniverse=7),
    ]
    idle, held = take(pool([slot("a")], q=jobs)).waiting
    assert (idle.shapes[0].groups[0].per_task, idle.shapes[0].limit) == ({"cpus": 4, "gpus": 1}, 600)
    assert (held.shapes[0].groups[0].per_task, held.shapes[0].limit) == ({"cpus": 1}, FOREVER)
    assert (held.id, held.state, held.reason) == ("2.0", "held", "by alice")


def test_only_ids_that_two_schedds_share_name_their_schedd(take):
    snapshot = take(pool([slot("a")], p=[job(1), job(2)], q=[job(1)]))
    assert [each.id for each in snapshot.waiting] == ["p@cm#1.0", "2.0", "q@cm#1.0"]


def test_a_jobs_vo_is_the_first_that_it_states(take):
    jobs = [
        job(1, Mine="a", VO="x"),
        job(2, x509userproxyvoname="b", VO="x"),
        job(3, AcctGroup="group_c.prod"),
    ]
    snapshot = take(pool([], q=[*jobs, job(4, Owner="root")]), vo_attribute="Mine")
    assert [each.owner.group for each in snapshot.waiting] == ["a", "b", "c", "root"]


def test_what_the_model_cannot_express_is_hidden(take):
    choosy = classad2.ExprTree('TARGET.Owner =!= "bob"')
    slots = [slot("a", Start=True), slot("b", Start=choosy), slot("c", Start=False)]
    silent, requirements, selective, refusing = take(pool(slots, p=None, q=[job(1)])).hidden
    assert silent.what == "The schedd p@cm did not list its jobs: Failed to connect."
    assert "Requirements" in requirements.what
    assert (selective.nodes, selective.likely_taken) == ({"b", "slot1@b"}, False)
    assert (refusing.nodes, refusing.likely_taken) == ({"c", "slot1@c"}, True)


@pytest.mark.parametrize("missing", ["startd", "schedd", "collector"])
def test_a_collector_that_fails_any_query_is_unreachable(missing, take):
    with pytest.raises(UnreachableError, match="the collector did not answer"):
        take(pool([slot("a")], q=[]) | {missing: None})


def test_calls_that_hang_or_crash_do_not_cost_the_others_their_answers():
    numbers = range(AT_ONCE + 2)
    calls = [lambda: time.sleep(600), lambda: os._exit(1), *(lambda n=n: n for n in numbers)]
    assert call_all(calls, 3) == [NoAnswer("no answer in 3 s"), NoAnswer("the bindings crashed"), *numbers]


@pytest.mark.parametrize(
    ("slot_ad", "job_ad", "named"),
    [
        ({"State": "Napping"}, {}, "State Napping"),
        ({"SlotType": "Elastic"}, {}, "SlotType Elastic"),
        ({}, {"JobStatus": 9}, "JobStatus 9"),
        ({}, {"JobUniverse": 15}, "JobUniverse 15"),
    ],
)
def test_a_value_that_a_newer_version_adds_is_named_and_doubted(take, slot_ad, job_ad, named):
    taken = take(pool([slot("a") | slot_ad], q=[job(1, status=5) | job_ad]))
    assert named in taken.notices[0]
    assert ["does not know" in each.what for each in taken.hidden] == [True]
    assert bool(taken.unexplained) == bool(slot_ad)


def test_a_broken_slot_is_not_free(take):
    taken = take(pool([slot("a", SlotBrokenReason="Not enough Disk (1024 short)")], q=[]))
    assert taken.unexplained == {"slot1@a": {"cpus": 1, "memory": 1000}}
