"""Slurm's text, as recorded and as altered: what is read, what is doubted, and what is refused."""

import random
import re
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

import slotwise
from slotwise.errors import InputError, UnreachableError
from slotwise.model.job import Owner
from slotwise.model.slurm import Multifactor, PartitionPolicy, Passes
from slotwise.model.snapshot import RunningJob
from slotwise.slurm.conf.config import SlurmConf
from slotwise.slurm.conf.text import parse_conf
from slotwise.slurm.live import QUERIES, Outputs, assemble, is_present, read_recorded, take_snapshot
from slotwise.slurm.live.nodes import reconcile
from slotwise.slurm.syntax import time_at
from tests.shared import reference
from tests.testbed.recordings import serve
from tests.testbed.slurm import RECORDED_VERSIONS

SCENARIOS = reference("slurm/scenarios")
JOBS, NODES, PARTITIONS, RESERVATIONS, CONFIG = QUERIES


@pytest.fixture
def altered(tmp_path):
    def read(scenario, name, old, new):
        shutil.copytree(SCENARIOS / scenario / "24.11", tmp_path / scenario, copy_function=shutil.copyfile)
        path = tmp_path / scenario / name
        assert old in path.read_text()
        path.write_text(path.read_text().replace(old, new))
        return read_recorded(path.parent)

    return read


@pytest.mark.parametrize("version", RECORDED_VERSIONS)
def test_gpus_are_held_asked_for_and_planned_by_whole_nodes(version):
    snapshot = read_recorded(SCENARIOS / "gpus" / version)
    (waiting,) = snapshot.waiting
    assert snapshot.running[1].holds == {"g2": {"cpus": 4, "memory": 4000, "gpus": 1, "gpus:a100": 1}}
    assert waiting.shapes[0].groups[0].per_task == {"cpus": 4, "memory": 4000, "gpus": 2}
    assert (waiting.planned_start, waiting.planned_holds["g2"]["cpus"]) == (snapshot.running[1].end, 16)
    assert (snapshot.hidden, snapshot.unexplained, snapshot.plan_resolution) == ([], {}, 60)


@pytest.mark.parametrize("version", RECORDED_VERSIONS)
def test_jobs_that_are_not_eligible_have_no_plan(version):
    snapshot = read_recorded(SCENARIOS / "ineligible_pending" / version)
    found = [(job.id, job.state, job.tasks, job.planned_start) for job in snapshot.waiting]
    assert found[:3] == [("2", "held", 1, None), ("3", "dependent", 1, None), ("4", "deferred", 1, None)]
    assert (found[3][2], snapshot.running[-1].id) == (19, "5_1")
    assert "afterok:1" in snapshot.waiting[1].reason
    assert [(job.after, job.never_eligible) for job in snapshot.waiting[:2]] == [((), False), (("1",), False)]


def test_a_dependency_names_its_jobs_and_may_be_hopeless(altered):
    old, new = "Dependency Dependency=afterok:1", "DependencyNeverSatisfied Dependency=after:7+10,afterok:5_*"
    job = altered("ineligible_pending", JOBS, old, new).waiting[1]
    assert (job.after, job.never_eligible) == (("7", "5"), True)


@pytest.mark.parametrize("version", RECORDED_VERSIONS)
@pytest.mark.parametrize("scenario", ["gpus", "outranked", "default_intervals", "two_partition_job"])
def test_a_snapshot_and_a_saved_listing_are_one_cluster(scenario, version, tmp_path):
    folder = SCENARIOS / scenario / version
    listing = "".join((folder / name).read_text() for name in (CONFIG, NODES, PARTITIONS))
    saved, live = SlurmConf(parse_conf(listing, str(tmp_path / "saved"))), read_recorded(folder).cluster
    assert (live.policy.slurm, live.partitions) == (saved.policy, saved.partitions)
    assert [replace(node, arch="") for node in live.nodes] == list(saved.nodes)


def test_a_snapshot_carries_the_policy():
    texts = {name: (SCENARIOS / "gpus/24.11" / name).read_text() for name in QUERIES}
    for key, value in {
        "PriorityWeightAge": "1000",
        "PriorityWeightTRES": "CPU=5,GRES/gpu=7",
        "PriorityFlags": "NO_FAIR_TREE,ACCRUE_ALWAYS",
        "PriorityMaxAge": "soon",
        "SchedulerParameters": "bf_window=60,bf_continue,bf_max_job_user=many,bf_resolution=0",
        "PreemptType": "preempt/qos",
    }.items():
        texts[CONFIG] = re.sub(rf"(?m)^({key} *=).*", rf"\1 {value}", texts[CONFIG])
    texts[PARTITIONS] = texts[PARTITIONS].replace("JobFactor=1", "JobFactor=4 TRESBillingWeights=CPU=2", 1)
    snapshot = assemble(Outputs(*texts.values(), ""), "")
    policy = snapshot.cluster.policy.slurm
    assert policy.priority == Multifactor(age=1000, resources={"cpus": 5, "gpus": 7}, flags=("NO_FAIR_TREE",))
    assert policy.passes == Passes(bf_window=3600)
    assert policy.partitions["batch"] == PartitionPolicy(
        job_factor=4, billing={"cpus": 2}, preempt_mode="off"
    )
    assert any("PriorityMaxAge=soon" in each.what for each in snapshot.hidden)


def test_a_snapshot_imports_no_heavy_library():
    script = "import sys, slotwise.slurm.live as live; live.read_recorded(sys.argv[1]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script, SCENARIOS / "gpus/24.11"], text=True)
    assert {"polars", "msgspec"}.isdisjoint(modules.split())


@pytest.mark.parametrize(
    ("name", "old", "new", "doubt"),
    [
        (CONFIG, "Enforce = none", "Enforce = associations,limits", "limits of accounts"),
        (CONFIG, "= sched/backfill", "= sched/builtin", "does not backfill"),
        (CONFIG, "= bf_interval=1", "= bf_max_job_test=1,bf_interval=1", "may not reach"),
        (CONFIG, "topology/default", "topology/block", "network"),
        (JOBS, " SchedNodeList=n[1-4]", "", "no plan yet for job 2"),
        (JOBS, "JobState=RUNNING", "JobState=COMPLETED", "did not list"),
        (NODES, "State=IDLE ", "State=IDLE+CLOUD+POWERED_DOWN ", "powered down"),
        (NODES, "State=IDLE ", "State=IDLE+RESERVED ", "reservation that Slurm does not show"),
        (NODES, "State=IDLE ", "State=IDLE+PLANNED ", "does not name"),
        (NODES, "Owner=N/A", "Owner=bob(2002)", "one user"),
        (PARTITIONS, "QoS=N/A", "QoS=small", "has a QOS"),
    ],
)
def test_what_could_hold_a_job_back_is_declared(altered, name, old, new, doubt):
    assert any(doubt in each.what for each in altered("big_job_waiting", name, old, new).hidden)


@pytest.mark.parametrize("state", ["IDLE+DRAIN", "DOWN", "IDLE+NOT_RESPONDING", "IDLE*", "IDLE+NOVEL"])
def test_only_known_working_states_are_available(altered, state):
    snapshot = altered("time_min_idle", NODES, "State=IDLE", f"State={state}")
    assert not any(node.available for node in snapshot.cluster.nodes)


@pytest.mark.parametrize("name", QUERIES)
@pytest.mark.parametrize("kept", [0, 0.03, 0.6])
def test_a_cut_answer_is_never_a_smaller_cluster(altered, name, kept):
    text = (SCENARIOS / "maintenance/24.11" / name).read_text()
    with pytest.raises(UnreachableError):
        altered("maintenance", name, text, text[: int(len(text) * kept)])


def marked(date):
    return f"mark{time_at(date[0], 0, '')}"


def test_no_text_of_one_job_changes_another():
    folder, rng = SCENARIOS / "staircase/24.11", random.Random(3)
    texts = [re.sub(r"\d{4}-\d\d-\d\dT\S+", marked, (folder / name).read_text()) for name in QUERIES]
    words = [*(folder / JOBS).read_text().split(), *(f"\nJobId={n} JobName=" for n in range(9)), "\n", "\x1b"]
    first, own, *rest = texts[0].splitlines(keepends=True)

    def others(record):
        snapshot = assemble(Outputs("".join([first, record, *rest]), *texts[1:], ""), "mark")
        assert (len(snapshot.running), len(snapshot.waiting)) == (2, 2)
        plans = [(job.id, job.owner, job.planned_start, job.planned_holds) for job in snapshot.waiting]
        return snapshot.running[0], sorted(plans)

    for _ in range(300):
        key = rng.choice([" JobName=", " Account=", " Command=", " StdOut="])
        text = " ".join(rng.choices(words, [30 if "\n" in word else 1 for word in words], k=40))
        assert others(own.replace(key, key + text)) == others(own), text


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("NodeName=n4 CoreIDs=0-5", "", [({"n4"}, 6)]),
        ("Nodes=n4", "Nodes=n[3-4]", [({"n3"}, None), ({"n4"}, 6)]),
    ],
)
def test_reserved_cores_are_counted_node_by_node(altered, old, new, expected):
    reservations = altered("core_reservation", RESERVATIONS, old, new).cluster.reservations
    assert [(each.nodes, each.cpus) for each in reservations] == expected


def test_a_missing_node_is_noticed(altered):
    last = (SCENARIOS / "gpus/24.11" / NODES).read_text().splitlines(keepends=True)[-1]
    with pytest.raises(UnreachableError, match="lacks n4"):
        altered("gpus", NODES, last, "")


def test_a_node_that_an_old_slurm_hides_makes_a_refusal_uncertain(tmp_path):
    shutil.copytree(SCENARIOS / "time_min_idle/22.05", tmp_path / "site", copy_function=shutil.copyfile)
    path = tmp_path / "site" / NODES
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    answers = [slotwise.when(read_recorded(path.parent), time=600, nodes=nodes) for nodes in (3, 4)]
    assert [(each.starts_now, each.certain) for each in answers] == [(True, True), (False, False)]


def test_the_commands_give_what_their_recording_does(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", serve(SCENARIOS / "gpus/22.05", tmp_path))
    taken, recorded = take_snapshot(), read_recorded(SCENARIOS / "gpus/22.05")
    assert is_present()
    assert (taken.time, taken.cluster, taken.running) == (recorded.time, recorded.cluster, recorded.running)


@pytest.mark.parametrize(
    ("fault", "seconds", "message"),
    [
        ('[ "$4" = node ] && echo no luck >&2 && exit 1', "60", "show node` failed: no luck"),
        ("sleep 600", "0.2", "no answer in 0.2 s"),
        ("exit 0", "60", "not whole"),
    ],
)
def test_a_failed_or_silent_command_is_unreachable(tmp_path, monkeypatch, fault, seconds, message):
    monkeypatch.setenv("PATH", serve(SCENARIOS / "gpus/22.05", tmp_path, fault))
    monkeypatch.setenv("SLOTWISE_TIMEOUT", seconds)
    with pytest.raises(UnreachableError, match=message):
        take_snapshot()


def test_the_caller_has_groups_and_a_default_account(tmp_path):
    shutil.copytree(SCENARIOS / "gpus/24.11", tmp_path / "gpus")
    (tmp_path / "gpus/id.txt").write_text(
        "uid=2003(carol) gid=100(domain users) groups=7,8(lab) context=a:b:s0:c0,1\n"
        "User Records\nUserName=carol(2003) DefAccount=physics DefWckey= AdminLevel=None\n"
    )
    expected = Owner("carol", "domain users", "physics", qos="normal", other_groups=frozenset(["7", "lab"]))
    assert read_recorded(tmp_path / "gpus").caller == expected


def test_a_recording_must_have_every_file(tmp_path):
    with pytest.raises(InputError, match=JOBS):
        read_recorded(tmp_path)


def test_holds_add_up_to_what_nodes_report():
    rng = random.Random(2)
    for _ in range(200):
        share = {"cpus": rng.randint(1, 4)}
        spans = [rng.sample("abc", rng.randint(1, 3)) for _ in range(rng.randint(0, 4))]
        jobs = [RunningJob("1", Owner(), 0, rng.randint(1, 9), dict.fromkeys(span, share)) for span in spans]
        in_use = {node: {"cpus": rng.randint(1, 9), "gpus": rng.randint(0, 2)} for node in "ab"}
        holds = [reconcile(jobs, in_use, rng.random() < 0.5), *(job.holds for job in jobs)]
        for node, name in ((node, name) for node in "abc" for name in ("cpus", "gpus")):
            amounts = [each.get(node, {}).get(name, 0) for each in holds]
            assert (sum(amounts), min(amounts) >= 0) == (in_use.get(node, {}).get(name, 0), True)
