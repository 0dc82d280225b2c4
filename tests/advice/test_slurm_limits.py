"""Advice under Slurm's limits, on an idle cluster. Each right answer is that of a real Slurm."""

from dataclasses import replace

import pytest

import slotwise
from slotwise.formats.settings.pilots import Site
from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.model.job import Owner
from slotwise.model.policy import Policy
from slotwise.model.slurm import USED_SECONDS, Association, Qos, SlurmPolicy
from slotwise.model.snapshot import RunningJob
from slotwise.pilots.capacity import largest

NODES = (
    Node("n1", {"cpus": 8, "memory": 8000}),
    Node("g1", {"cpus": 16, "memory": 8000, "gpus": 2}),
)


def idle(**limits):
    rules = SlurmPolicy(
        associations=(Association("lab"), Association("lab", "ann")), qos=(Qos("normal", **limits),)
    )
    partition = Partition("p", frozenset(["n1", "g1"]), default=True, default_memory_per_cpu=100)
    cluster = Cluster(NODES, (partition,), policy=Policy(slurm=rules))
    return slotwise.Snapshot(0, "slurm", cluster, caller=Owner("ann"))


def verdict(snapshot, **job):
    answer = slotwise.when(snapshot, **{"time": "1h"} | job)
    return ("never" if answer.never else "now" if answer.starts_now else "later") + "?" * (not answer.certain)


@pytest.mark.parametrize(
    ("limits", "job", "expected"),
    [
        ({"per_user": {"cpus": 4}}, {"exclusive": True}, "never"),
        ({"per_node": {"cpus": 4}}, {"exclusive": True}, "never"),
        ({"per_user": {"cpus": 8}}, {"exclusive": True}, "now?"),
        ({"per_user": {"cpus": 16}}, {"exclusive": True}, "now"),
        ({"per_user": {"gpus": 1}}, {"exclusive": True, "gpus": 1}, "now?"),
        ({"per_user": {"memory": 4000}}, {"memory": 0}, "never"),
        ({"per_user": {"memory": 4000}}, {"exclusive": True}, "now"),
        ({"per_user": {"memory": 700}}, {"exclusive": True}, "never"),
        ({"per_user": {"memory": 700}}, {"exclusive": True, "memory": 500}, "now"),
        ({"per_user": {"cpus": 4}}, {"memory": 0}, "now?"),
        ({"least": {"cpus": 8}}, {"exclusive": True}, "now"),
        ({"least": {"memory": 8000}}, {"memory": 0}, "now"),
    ],
)
def test_whole_nodes_count_as_they_are_allocated(limits, job, expected):
    assert verdict(idle(**limits), **job) == expected


@pytest.mark.parametrize(
    ("factor", "is_safe", "time", "expected"),
    [
        (4, False, "60m", "now"),
        (4, True, "60m", "never"),
        (0.25, False, "200m", "never"),
        (0.25, True, "200m", "now"),
    ],
)
def test_only_a_safe_usage_factor_changes_what_a_job_needs(factor, is_safe, time, expected):
    snapshot = idle(usage_factor=factor, usage_factor_safe=is_safe, per_job={USED_SECONDS + "cpus": 6000})
    assert verdict(snapshot, time=time) == expected


def test_it_applies_to_the_longest_time_too():
    assert (
        verdict(idle(usage_factor=4, usage_factor_safe=True, per_job={"seconds": 3600}), time="30m")
        == "never"
    )


def with_one_running(snapshot):
    rules = replace(snapshot.cluster.policy.slurm, enforces=("limits", "safe"))
    running = [RunningJob("1", Owner("ann"), 0, 3600, {"n1": {"cpus": 1}}, "p")]
    return replace(snapshot, cluster=replace(snapshot.cluster, policy=Policy(slurm=rules)), running=running)


def test_what_a_running_job_holds_of_a_budget_does_not_come_back():
    answer = slotwise.when(with_one_running(idle(together={USED_SECONDS + "cpus": 6000})), time="1h")
    assert (answer.starts_now, answer.never, answer.start) == (False, False, None)


def test_a_budget_of_wall_time_counts_only_what_is_spent():
    assert verdict(with_one_running(idle(together={USED_SECONDS + "jobs": 6000}))) == "now"


def test_a_window_of_whole_nodes_keeps_to_the_limit():
    snapshot = idle(per_user={"cpus": 12})
    nodes = (Node("n1", {"cpus": 8}), Node("n2", {"cpus": 8}), NODES[1])
    whole = Partition("p", frozenset(["n1", "n2"]), exclusive=True)
    snapshot.cluster = replace(snapshot.cluster, nodes=nodes, partitions=(whole,))
    assert [(each.nodes, each.cpus) for each in slotwise.showbf(snapshot).windows] == [(1, 8)]


def with_threads(**limits):
    snapshot = idle(**limits)
    snapshot.cluster = replace(
        snapshot.cluster, nodes=tuple(replace(each, cpus_per_core=2) for each in NODES)
    )
    return snapshot


@pytest.mark.parametrize(
    ("limits", "job", "expected"),
    [
        ({"per_job": {"cpus": 3}}, {"cpus": 3}, "never"),
        ({"per_job": {"cpus": 3}}, {"cpus": 2}, "now"),
        ({"per_user": {"cpus": 3}}, {"nodes": 2}, "never"),
        ({"least": {"cpus": 2}}, {"cpus": 1}, "now"),
    ],
)
def test_limits_count_whole_cores(limits, job, expected):
    assert verdict(with_threads(**limits), **job) == expected


def test_so_do_windows_and_pilots():
    snapshot = with_threads(per_job={"cpus": 3})
    assert [each.cpus for each in slotwise.showbf(snapshot).windows] == [2]
    assert largest(Site("slurm"), snapshot)[0].cpus == 2


def test_a_pilot_gives_up_cpus_for_time():
    size, _ = largest(Site("slurm"), idle(per_job={USED_SECONDS + "cpus": 3600, "seconds": 1800}))
    assert (size.cpus, size.seconds) == (2, 1800)


def test_accounts_and_qos_in_any_letter_case():
    assert verdict(idle(per_user={"cpus": 4}), account="LAB", qos="Normal", cpus=5) == "never"


@pytest.mark.parametrize(
    ("least", "windows"), [({"gpus": 1}, [24]), ({"cpus": 20}, [24]), ({"cpus": 25}, [])]
)
def test_a_window_is_shown_if_it_reaches_the_minimum(least, windows):
    assert [each.cpus for each in slotwise.showbf(idle(least=least)).windows] == windows
