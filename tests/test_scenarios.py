"""What a scenario's words do to the cluster, for each way to describe one."""

import pickle
import re
from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.api.scenarios import Options, draft, set_up
from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.rehearsal.contest import Contest
from slotwise.rehearsal.groups import RECORD
from slotwise.rehearsal.trials import Trial, run_trial

JOBS = pl.DataFrame({"job_id": [1, 2], "submit": [0, 1], "run": 100, "cpus": 4})
FILES = {
    "slotwise.toml": """
        [nodes.cpu]
        count = 10
        cpus = 8
        memory = "16G"
        [nodes.gpu]
        names = "g[1-2]"
        cpus = 4
        gpus = 2
        [partitions.batch]
        nodes = "cpu"
        [partitions.accel]
        nodes = "gpu"
    """,
    "slurm.conf": """ClusterName=c
PriorityType=priority/multifactor
PriorityWeightAge=1000
NodeName=cpu[01-10] CPUs=8 RealMemory=16384
NodeName=gpu[1-2] CPUs=4 RealMemory=1000 Gres=gpu:2
PartitionName=batch Nodes=cpu[01-10] Default=YES
PartitionName=accel Nodes=gpu[1-2]
""",
}
CPU = tuple(Node(f"cpu{n}", {"cpus": 8}) for n in range(10))
GPU = tuple(Node(f"gpu{n}", {"cpus": 4, "gpus": 2}) for n in range(2))
OBJECT = Cluster(
    CPU + GPU,
    tuple(
        Partition(name, frozenset(n.name for n in nodes))
        for name, nodes in {"batch": CPU, "accel": GPU}.items()
    ),
)


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)


def side(text, cluster=None, procs=None, jobs=JOBS, **settings):
    options = Options(cluster, procs, None, settings, None, None)
    return set_up(slotwise.read(jobs), options, draft(text).settings).side


def sizes(cluster):
    in_service = {node.name for node in cluster.nodes if node.available}
    return {each.name: len(each.nodes & in_service) for each in cluster.partitions}


@pytest.mark.parametrize(
    ("text", "name", "settings"),
    [
        ("a=1  b = 2, Policy=sjf;", "a=1 b=2 policy=sjf", {"a": "1", "b": "2", "policy": "sjf"}),
        ("next year: a=1:00:00", "next year", {"a": "1:00:00"}),
        ("name='a b' cluster=\"my file.toml\"", "a b", {"cluster": "my file.toml"}),
        ('x: a=["p", "q"] b= c=n[1-2],m', "x", {"a": '["p", "q"]', "b": "", "c": "n[1-2],m"}),
        ({"name": "x", "load": 1.2, "a": True}, "x", {"load": "1.2", "a": "true"}),
    ],
)
def test_spellings(text, name, settings):
    assert draft(text) == (name, settings)


@pytest.mark.parametrize("cluster", [*FILES, OBJECT], ids=[*FILES, "object"])
@pytest.mark.parametrize(
    ("text", "batch", "accel"),
    [
        ("nodes=+20", 30, 2),
        ("nodes=20", 18, 2),
        ("nodes=-3", 7, 2),
        ("nodes=+25%", 13, 2),
        ("nodes.cpu.count=+20", 30, 2),
        ("nodes.cpu.count=4 nodes.gpu=+50%", 4, 3),
        ("nodes.accel=+2", 10, 4),
    ],
)
def test_more_or_fewer_nodes(cluster, text, batch, accel):
    resized = side(text, cluster).cluster
    assert sizes(resized) == {"batch": batch, "accel": accel}
    assert (resized.total("cpus"), resized.total("gpus")) == (8 * batch + 4 * accel, 2 * accel)


@pytest.mark.parametrize("cluster", FILES)
def test_a_group_is_resized_as_replay_would(cluster):
    expected = slotwise.replay(JOBS, cluster=cluster, settings={"nodes.cpu.count": 30}).cluster
    assert side("nodes.cpu.count=+20", cluster).cluster == expected


@pytest.mark.parametrize("cluster", FILES)
@pytest.mark.parametrize("count", ["3", "+3"])
def test_a_new_kind_of_node(cluster, count):
    assert side(f"nodes.big.cpus=100 nodes.big.count={count}", cluster).cluster.total("cpus") == 388


def test_inferred_nodes():
    hosts = [f"n{n}" for n in range(4)] * 3
    times = [100 * (n // 4) for n in range(12)]
    jobs = pl.DataFrame({"job_id": range(12), "submit": times, "start": times, "used_hosts": hosts})
    jobs = jobs.with_columns(run=100, cpus=8)
    for text in ("nodes=+20", "nodes.n.count=+20", "nodes.big.cpus=80 nodes.big.count=2"):
        assert side(text, jobs=jobs).cluster.total("cpus") == 24 * 8


def test_a_queues_machine_takes_another_size():
    history = slotwise.History(slotwise.read(JOBS).jobs, cluster=Cluster(CPU[:1]))
    assert side("procs=+50%", jobs=history).cluster.total("cpus") == 12
    assert side("nodes=+1", jobs=history).cluster.total("cpus") == 16


def test_slurms_own_settings():
    cluster = side("PriorityWeightAge=+50% NodeName=x[1-2] CPUs=16 bf_window=+60", "slurm.conf").cluster
    assert (cluster.policy.slurm.priority.age, cluster.policy.slurm.passes.bf_window) == (1500, 90_000)
    assert cluster.total("cpus") == 120


def test_relative_values_start_from_the_baseline():
    assert side("procs=-10%", procs=200).cluster.total("cpus") == 180
    assert side("nodes.cpu.memory=+8G", "slotwise.toml").cluster.nodes[0].resources["memory"] == 24 * 1024
    policy = side(
        "policy=sjf policy.starvation_guard=+1d policy.reservation_depth=+2", procs=8
    ).cluster.policy
    assert (policy.starvation_guard, policy.reservation_depth) == (3 * 86_400, 3)
    assert side("priority.size.cpus=-1", procs=8).cluster.policy.priority.size == {"cpus": -1}
    assert {side(f"load={text}", procs=8).load for text in ("1.2", "+20%", "120%", "1.2x")} == {1.2}


def test_a_scenario_wins_over_the_baseline():
    assert side("policy=sjf", procs=8, **{"policy.name": "fcfs"}).cluster.policy.order == "shortest"
    assert side("cluster=slotwise.toml nodes=+1", procs=8).cluster.total("cpus") == 96


@pytest.mark.parametrize(
    ("text", "cluster", "problem"),
    [
        ("sjf", None, "'sjf' is not KEY=VALUE"),
        ("just a name:", None, "needs a change"),
        ("a='b", None, "quotes"),
        ("load=1 load=2", None, "given twice"),
        ("load=0", None, "load must be from"),
        ("load=nan", None, "expected a number"),
        ("polcy=sjf", None, "policy"),
        ("procs=-9", None, "there are only 8"),
        ("procs=+1.5", None, "whole number"),
        ("procs=+1%", None, "rounds to none"),
        ("nodes=+1", None, "write procs="),
        ("cluster=gone.toml", None, "gone.toml"),
        ("limits.user.jobs=+5", None, "give the new value"),
        ("procs=+1", "slotwise.toml", "write nodes="),
        ("nodes.cpuu=+1", "slotwise.toml", "called cpuu"),
        ("nodes=+999999999", "slotwise.toml", "more than"),
        ("nodes=0", "slotwise.toml", "no cpus"),
    ],
)
def test_a_bad_scenario_is_named_before_any_runs(monkeypatch, text, cluster, problem):
    monkeypatch.delattr("slotwise.api.comparing.Crew")
    with pytest.raises(slotwise.InputError, match=re.escape(problem)):
        slotwise.compare(JOBS, ["policy=sjf", text], cluster=cluster, procs=None if cluster else 8)


@pytest.mark.parametrize("cluster", FILES)
def test_another_process_can_take_the_trials(cluster):
    jobs = pl.DataFrame({"job_id": range(30), "submit": 0, "run": 500, "cpus": 8, "partition": "batch"})
    numbered = jobs.with_row_index(RECORD)
    history = replace(slotwise.read(jobs), jobs=numbered)
    experiment = Contest([side("nodes=+5", cluster, jobs=history)], len(jobs), 1, 0).experiment
    outcome = pickle.loads(pickle.dumps(run_trial(pickle.loads(pickle.dumps(experiment)), Trial(0, 0))))
    expected = slotwise.replay(jobs, cluster=cluster, settings={"nodes.cpu.count": 15}).summary
    assert outcome.readings[0].figures["mean_wait"] == expected.mean_wait > 0
