"""What a scenario's words do to the cluster, for each way to describe one."""

import pickle
import re
from dataclasses import replace
from functools import partial
from pathlib import Path

import polars as pl
import pytest

import slotwise
from slotwise.inputs.config import parse_options
from slotwise.inputs.pipeline import Workload
from slotwise.inputs.scenarios import parse_spec, set_up
from slotwise.model.cluster import Cluster, Node, Partition
from slotwise.simulator.experiment import RECORD, Experiment, Replication, Side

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
    options = parse_options(cluster, procs, settings=settings)
    setup = set_up(Workload.of(slotwise.read(jobs)), options, parse_spec(text).settings)
    return Side(setup.inputs.history, setup.inputs.cluster, setup.load)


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
    assert parse_spec(text)[:2] == (name, settings)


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
    monkeypatch.delattr("slotwise.simulator.compare.ProcessPool")
    with pytest.raises(slotwise.InputError, match=re.escape(problem)):
        slotwise.compare(JOBS, ["policy=sjf", text], cluster=cluster, procs=None if cluster else 8)


@pytest.mark.parametrize("cluster", FILES)
def test_another_process_can_take_the_trials(cluster):
    jobs = pl.DataFrame({"job_id": range(30), "submit": 0, "run": 500, "cpus": 8, "partition": "batch"})
    numbered = jobs.with_row_index(RECORD)
    history = replace(slotwise.read(jobs), jobs=numbered)
    experiment = Experiment([[side("nodes=+5", cluster, jobs=history)]], len(jobs), 1, 0)
    replicator = pickle.loads(pickle.dumps(experiment.replicator))
    [sample] = pickle.loads(pickle.dumps(replicator.replicate(Replication(0)))).samples
    expected = slotwise.replay(jobs, cluster=cluster, settings={"nodes.cpu.count": 15}).summary
    assert sample.figures["mean_wait"] == expected.mean_wait > 0


MAUI = "BACKFILLPOLICY FIRSTFIT\nRESERVATIONPOLICY CURRENTHIGHEST\n"
CLASSES = """
[classes.base]
policy = "FAIR_SHARE"
abstract = true
[classes.normal]
parent = "base"
default = true
[classes.idle]
parent = "base"
[classes.fixed]
policy = "FIXED_SHARE"
"""
NAMED = JOBS.with_columns(
    pl.Series("class", ["normal", "fixed"]), user=pl.lit("alice"), partition=pl.lit("batch")
)


def compared(text, cluster):
    """`cluster` is a file, or None for a pool."""
    Path("maui.cfg").write_text(MAUI)
    Path("classes.toml").write_text(FILES["slotwise.toml"] + CLASSES)
    procs = 8 if cluster in (None, "maui.cfg") else None
    return slotwise.compare(NAMED, ["load=2", text], cluster=cluster, procs=procs, shakes=1)


@pytest.mark.parametrize(
    ("text", "cluster", "problem"),
    [
        ("policy.backfill_metric=seconds", None, "only best-fit and smallest-first"),
        ("policy=fcfs policy.reservation_depth=4", None, "there is no backfill"),
        ("policy=fcfs policy.backfill_depth=4 procs=+1", None, "there is no backfill"),
        ("policy.reservation_depth=0 policy.keep_reservations=true", None, "no job gets one"),
        ("policy.starvation_guard=1d", None, "fifo already"),
        ("policy.order=shortest policy.guard_ratio=0.5", None, "no starvation_guard"),
        ("policy.predict_run_times=true", None, "ranks jobs by their time"),
        ("policy.node_choice=best-fit", None, "only one node"),
        ("policy.node_access=single-job", None, "A pool has no nodes"),
        ("limits.user.nodes=1", None, "A pool has no nodes"),
        ("policy.order=smallest priority.age=5", None, "the order is smallest"),
        ("priority.half_life=1d", None, "fair share has no weight"),
        ("priority.expansion_cap=5", None, "expansion has no weight"),
        ("priority.fair_share.account=5", None, "no job names its account"),
        ("priority.points.user.alcie=5", None, "did you mean alice?"),
        ("priority.size.gpus=5", "slotwise.toml", "no job asks for gpus"),
        ("limits.user.bob.jobs=1", None, "no job has the user bob"),
        ("limits.qos.jobs=1", "slurm.conf", "no job names its qos"),
        ("limits.user.resources.licence=1", None, "the cluster states no licence"),
        ("limits.user.memory=1G", "slotwise.toml", "no job asks for memory"),
        ("nodes.gpu=+2", "slotwise.toml", "in no partition that a job uses"),
        ("nodes.accel=+2", "slurm.conf", "in no partition that a job uses"),
        ("nodes.big.cpus=64 nodes.big.count=2", "slotwise.toml", "in no partition that a job uses"),
        ("nodes.cpu.memory=1T", "slotwise.toml", "no job asks for what it changes"),
        ("nodes.cpu.features=ib load=1.5", "slotwise.toml", "no job asks for what it changes"),
        ("partitions.accel.max_time=1h", "slotwise.toml", "no job runs in that partition"),
        ("partitions.accel.MaxNodes=1", "slurm.conf", "no job runs in that partition"),
        ("policy=easy PriorityWeightAge=5", "slurm.conf", "another takes its place"),
        ("partitions.batch.OverSubscribe=FORCE:2", "slurm.conf", "would change nothing"),
        ("reservations.r.start=2030-01-01 reservations.r.duration=1d", "slotwise.toml", "outside the time"),
        ("PriorityWeightQOS=100", "slurm.conf", "no QOS has a Priority"),
        ("PriorityWeightAssoc=100", "slurm.conf", "no association has a Priority"),
        ("DefMemPerCPU=4000", "slurm.conf", "the memory that the history states"),
        ("timezone=Europe/Oslo", None, "only reservations"),
        ("scale_run_times=true", "slotwise.toml", "no node is faster"),
        ("queue.default_time=1h", None, "as they are submitted"),
        ("maui.repair=false", None, "how the history is read"),
        ("classes.idle.weight=5", "classes.toml", "no job is in that class"),
        ("classes.fixed.weight=5", "classes.toml", "only for FAIR_SHARE"),
        ("classes.normal.debug=fixed", "classes.toml", "no job is debugged"),
        ("allotments.bob=1G", "classes.toml", "no job has the user bob"),
        ("cluster=./slurm.conf", "slurm.conf", "in nothing that is modelled"),
        ("RESDEPTH=8", "maui.cfg", "RESDEPTH is ignored"),
        ("BACKFILLPOLICY=PREEMPT", "maui.cfg", "BACKFILLPOLICY is ignored"),
        ("BACKFILLMETRIC=SECONDS", "maui.cfg", "only best-fit"),
        ("USERCFG[alice]=MAXIJOB=2", "maui.cfg", "only running jobs are limited"),
        ("USERCFG[bob]=MAXJOB=2", "maui.cfg", "no job has the user bob"),
        ("SIMFLAGS=IGNHOSTLIST", "maui.cfg", "how the history is read"),
    ],
)
def test_a_setting_that_the_replay_would_ignore_is_refused(monkeypatch, text, cluster, problem):
    monkeypatch.delattr("slotwise.simulator.compare.ProcessPool")
    with pytest.raises(slotwise.InputError, match=re.escape(problem)):
        compared(text, cluster)


@pytest.mark.parametrize(
    ("text", "cluster"),
    [
        ("policy=fcfs", "maui.cfg"),
        ("policy.backfill=none policy.reservation_depth=0", None),
        ("policy.backfill=best-fit policy.backfill_metric=seconds", None),
        ("policy=sjf policy.predict_run_times=true policy.guard_ratio=0.3", None),
        ("policy=fair-share priority.half_life=1d priority.targets.user.alice=50", None),
        ("limits.user.alice.jobs=1 limits.class.cpus=4", None),
        ("nodes.cpu.cpus=16 nodes.cpu.memory=1T", "slotwise.toml"),
        ("nodes.big.cpus=64 nodes.big.count=2 partitions.batch.nodes=cpu,big", "slotwise.toml"),
        ("partitions.batch.max_time=1m", "slotwise.toml"),
        ("reservations.r.start=50 reservations.r.duration=1d", "slotwise.toml"),
        ("PriorityWeightAge=5", "slurm.conf"),
        ("classes.base.weight=5", "classes.toml"),
        ("classes=classes.toml", "slotwise.toml"),
        ("BACKFILLPOLICY=BESTFIT BACKFILLMETRIC=SECONDS", "maui.cfg"),
    ],
)
def test_a_setting_that_it_uses_is_replayed(text, cluster):
    result = compared(text, cluster)
    assert result.scenarios[1].cluster != result.baseline.cluster


@pytest.mark.parametrize("text", ["policy=easy", "procs=+0", "load=1", "policy.reservation_depth=1"])
def test_the_baseline_alone_is_no_scenario(text):
    with pytest.raises(slotwise.InputError, match="the same cluster, policy and jobs"):
        slotwise.compare(JOBS, text, procs=8)


def test_the_arrays_of_one_user_can_share():
    result = slotwise.compare(JOBS.with_columns(array_size=4), "policy=share", procs=8, shakes=1)
    assert result.scenarios[0].cluster.policy.order == "share"


@pytest.mark.parametrize("none", [None, 0])
def test_a_default_of_memory_counts_where_some_jobs_state_none(none):
    jobs = JOBS.with_columns(submit=0, memory_mb=pl.Series([9000, none]))
    settings = {"nodes.cpu.count": 1, "DefMemPerCPU": 100}
    result = slotwise.compare(jobs, "DefMemPerCPU=4000", cluster="slurm.conf", settings=settings, shakes=1)
    assert result.scenarios[0].summary.max_wait >= 100 > result.baseline.summary.max_wait


def test_more_load_needs_time_between_arrivals():
    with pytest.raises(slotwise.InputError, match="one instant"):
        slotwise.compare(JOBS.with_columns(submit=0), "load=2", procs=8)


@pytest.mark.parametrize("command", [slotwise.replay, slotwise.tune, partial(slotwise.compare, vs="load=2")])
def test_a_slurm_setting_that_is_ignored_is_refused_in_the_baseline_too(command):
    with pytest.raises(slotwise.InputError, match="OverSubscribe=FORCE:2 would change nothing"):
        command(JOBS, cluster="slurm.conf", settings={"partitions.batch.OverSubscribe": "FORCE:2"})


def test_a_scenario_may_set_aside_what_the_baseline_sets():
    result = slotwise.compare(
        JOBS, "policy=easy", cluster="slurm.conf", settings={"PriorityWeightAge": 5}, shakes=1
    )
    assert result.scenarios[0].cluster.policy.slurm is None


@pytest.mark.parametrize("policy", ["fair-share", "share"])
def test_a_policy_that_goes_by_user_needs_users(policy):
    with pytest.raises(slotwise.InputError, match="no job names its user"):
        slotwise.compare(JOBS, f"policy={policy}", procs=8)
