"""Snapshots of real Slurms, and whether what they promise really starts."""

import random
import time

import pytest

import slotwise
from slotwise.advice.outlook import Outlook
from slotwise.advice.windows import WindowQuery, windows
from slotwise.common.refusals import rule_words
from slotwise.engine import barring_rule
from slotwise.errors import UnreachableError
from tests.testbed.sandbox import wait_for
from tests.testbed.slurm import NODES, VERSIONS, start_slurm

pytestmark = pytest.mark.parametrize("version", VERSIONS)
MANNERS = ("", "", "", "--hold", "--exclusive", "--array=1-3", "--partition=batch,mixed", "-b now+1hour")
SLACK = 30
"""Seconds for a busy machine to get from a snapshot to a start."""


def fill_at_random(slurm, rng):
    for node in rng.sample(NODES, rng.randint(3, 5)):
        partition, most = ("mixed", 16) if node.startswith("g") else ("batch", 8)
        gpus = rng.choice(["", "--gres=gpu:1"]) if node.startswith("g") else ""
        sizes = f"-n{rng.choice([2, 5, most])} --mem={rng.choice([2000, 16_000, 29_000])} {gpus}"
        slurm.start("alice", f"-p {partition} -w {node} -N1 {sizes} -t {rng.randint(20, 200)}")
    if rng.random() < 0.6:
        when = f"starttime=now+{rng.randint(15, 150)}minutes duration=60"
        slurm.run(f"scontrol create reservation {when} nodes={rng.choice(NODES)} users=bob flags=ignore_jobs")
    if rng.random() < 0.3:
        slurm.run(f"scontrol update nodename={rng.choice(NODES)} state=drain reason=disk")
    for _ in range(rng.randint(1, 3)):
        sizes = f"-N{rng.randint(2, 4)} --ntasks-per-node={rng.choice([4, 8])} -t {rng.randint(20, 200)}"
        slurm.submit("bob", f"-p {rng.choice(['batch', 'mixed'])} {sizes} {rng.choice(MANNERS)}")


def certain_windows(slurm):
    def settled():
        """A job that has just come makes answers uncertain until it has a plan, or Slurm has had its turn."""
        snapshot = slurm.snapshot()
        unplanned = (job.submit for job in snapshot.waiting if job.planned_start is None)
        return max(unplanned, default=0) + snapshot.start_delay < snapshot.time and snapshot

    slurm.wait_for_backfill()
    found = windows(Outlook(wait_for(settled, "the plan")), WindowQuery(min_seconds=300))
    return [window for window in found if window.certain]


def fill_windows(slurm, rng, count):
    """Each job stays, and so makes the next state. Returns how many started."""
    for started in range(count):
        found = certain_windows(slurm)
        if not found:
            return started
        window = rng.choice(found)
        minutes = (window.seconds - SLACK) // 60
        slurm.start("carol", f"-p {window.partition} -N{window.nodes} -n{window.cpus} -t {minutes}")
    return count


@pytest.mark.parametrize("seed", range(3))
def test_jobs_shaped_to_the_windows_of_a_random_state_start(version, seed, tmp_path):
    rng = random.Random(f"{version} {seed}")
    with start_slurm(tmp_path, version) as slurm:
        fill_at_random(slurm, rng)
        assert fill_windows(slurm, rng, 2)


def test_neither_users_text_nor_the_callers_settings_change_a_snapshot(version, tmp_path):
    with start_slurm(tmp_path, version) as slurm:
        first = slurm.start("alice", "-w n1 -n8 -t 60")
        victim = int(first) + 2
        forged = (
            f"x\nJobId={victim} JobName=y UserId=root(0) GroupId=root(0) Priority=9 Account=a"
            " JobState=PENDING Requeue=1 TimeLimit=09:00:00 SubmitTime=2020-01-01T00:00:00"
            " EligibleTime=2020-01-01T00:00:00"
            " StartTime=2020-01-01T00:00:00 Partition=mixed ReqNodeList=g1 NodeList= SchedNodeList=g[1-2]"
            " NumNodes=2 Command=\N{SNOWMAN}\nJobId=77 JobName=z"
        )
        forger = slurm.submit("bob", "-H -t 5", "-J", forged, "--comment", forged, "-A", "a UserId=b")
        slurm.submit("alice", "-N4 -t 120")
        slurm.sandbox.run(
            "scontrol", "update", "nodename=g2", "state=drain", "reason=fan State=IDLE\nNodeName=g9"
        )
        wait_for(lambda: any(job.planned_holds for job in slurm.snapshot().waiting), "a plan")
        habits = {
            "SLURM_TIME_FORMAT": "relative",
            "TZ": "NPT-5:45",
            "LC_ALL": "de_DE",
            "SLURM_JSON": "compact",
        }
        snapshot = slurm.snapshot(**habits, SCONTROL_FEDERATION="1", SQUEUE_USERS="carol")
    (running,) = snapshot.running
    held, planned = sorted(snapshot.waiting, key=lambda job: job.state)
    assert abs(snapshot.time - time.time()) < 300
    assert (running.id, running.end - running.start) == (first, 3600)
    assert (held.owner.user, held.state, held.planned_holds, held.shapes[0].limit) == ("bob", "held", {}, 300)
    assert held.id == forger
    assert (planned.id, planned.owner.user) == (str(victim), "alice")
    assert sorted(planned.planned_holds) == ["n1", "n2", "n3", "n4"]
    assert abs(planned.planned_start - running.end) <= 60
    assert {node.name: node.available for node in snapshot.cluster.nodes} == {n: n != "g2" for n in NODES}


def test_the_rules_of_nodes_and_partitions_are_read(version, tmp_path):
    settings = """
        PartitionName=owners Nodes=g1 Hidden=YES AllowGroups=bob PriorityTier=5 OverSubscribe=EXCLUSIVE
        PartitionName=small Nodes=n[1-2] MaxNodes=1 MaxCPUsPerNode=4 DefMemPerCPU=500 State=DOWN
        PartitionName=crowded Nodes=n[1-3] OverSubscribe=FORCE:2
        PartitionName=single Nodes=g1 OverSubscribe=FORCE:1
        PreemptType=preempt/partition_prio
        PreemptMode=CANCEL
        PriorityWeightJobSize=10
        NodeName=later CPUs=4 NodeAddr=127.0.0.1 Port=17007 State=FUTURE
        PartitionName=coming Nodes=later"""
    threads = "CoresPerSocket=8 ThreadsPerCore=2 CoreSpecCount=1 MemSpecLimit=4000 Features=fast,ib"
    with start_slurm(tmp_path, version, settings, {"CoresPerSocket=16": threads}) as slurm:
        slurm.start("bob", "-p owners --gres=gpu:a100:1 -t 60")
        slurm.start("alice", "-p batch -w n1 -t 60")
        slurm.run("scontrol create reservation=two starttime=now duration=60 nodes=g2 corecnt=2 users=bob")
        snapshot = slurm.snapshot()
    nodes = {node.name: node for node in snapshot.cluster.nodes}
    parts = {each.name: each for each in snapshot.cluster.partitions}
    assert nodes["g1"].resources == {"cpus": 14, "memory": 60_000, "gpus": 2, "gpus:a100": 2}
    assert (nodes["g1"].features, nodes["g1"].cpus_per_core) == ({"fast", "ib"}, 2)
    assert not nodes["later"].available
    assert [job.holds["g1"]["cpus"] for job in snapshot.running if job.partition == "owners"] == [14]
    assert [(each.name, each.cpus) for each in snapshot.cluster.reservations] == [("two", 4)]
    assert rule_words(barring_rule(parts["owners"], snapshot.caller)) == "admits only the groups bob"
    assert (parts["owners"].exclusive, parts["owners"].tier, parts["owners"].max_time) == (True, 5, None)
    assert (snapshot.preempts, snapshot.first_come) == (True, False)
    small = parts["small"]
    assert snapshot.notices == []
    for rule in ("MaxCPUsPerNode", "OverSubscribe"):
        assert [each.nodes for each in snapshot.hidden if rule in each.what] == [{"n1"}]
    assert (small.closed, small.max_nodes, small.max_cpus_per_node) == ("is down", 1, 4)
    assert (small.default_memory_per_cpu, parts["batch"].default_memory_per_cpu) == (500, 1000)


def test_memory_and_cpus_for_each_gpu_and_ways_of_sharing(version, tmp_path):
    asked = {
        "--gres=gpu:2 --mem-per-gpu=31500": {"cpus": 1, "memory": 63_000, "gpus": 2},
        "-N2 --gpus=4 --mem-per-gpu=3G --cpus-per-gpu=2": {"cpus": 4, "memory": 6144, "gpus": 2},
        "--gpus-per-socket=2 --sockets-per-node=1": {"cpus": 1, "memory": 1000, "gpus": 2},
    }
    if version != "24.11":  # which shows its guess at the nodes as if the job had asked for so many
        asked["-n40"] = {"cpus": 1, "memory": 1000}
    whole = {"": False, "--exclusive": True, "--exclusive=user": False, "--oversubscribe": False}
    with start_slurm(tmp_path, version) as slurm:
        ids = {flags: slurm.submit("bob", f"-H -p mixed -t 5 {flags}") for flags in (*asked, *whole)}
        shapes = {job.id: job.shapes[0] for job in slurm.snapshot().waiting}
    assert {flags: shapes[ids[flags]].groups[0].per_task for flags in asked} == asked
    assert {flags: shapes[ids[flags]].scope.exclusive for flags in whole} == whole


def test_cloud_nodes_that_are_powered_down_have_their_size_and_make_answers_uncertain(version, tmp_path):
    settings = """
        NodeName=c[1-2] CoresPerSocket=4 RealMemory=9000 Features=rented State=CLOUD
        NodeName=c3 CoresPerSocket=32 RealMemory=90000 State=CLOUD
        PartitionName=cloud Nodes=c[1-3]"""
    with start_slurm(tmp_path, version, settings) as slurm:
        snapshot = slurm.snapshot()
    nodes = {node.name: node for node in snapshot.cluster.nodes}
    assert (nodes["c2"].resources, nodes["c2"].features) == ({"cpus": 4, "memory": 9000}, {"rented"})
    answers = [
        slotwise.when(snapshot, time=600, cpus=cpus, partition=partition)
        for partition, cpus in (("batch", 8), ("cloud", 32))
    ]
    assert [(each.starts_now, each.certain) for each in answers] == [(True, True), (True, False)]


def test_a_stopped_controller_is_unreachable(version, tmp_path):
    with start_slurm(tmp_path, version, "MessageTimeout=2") as slurm:
        slurm.run("scontrol shutdown slurmctld")
        wait_for(lambda: "DOWN" in slurm.sandbox.run("scontrol", "ping", check=False).stdout, "its end")
        with pytest.raises(UnreachableError, match=r"show job` failed.*Unable to contact"):
            slurm.snapshot()
