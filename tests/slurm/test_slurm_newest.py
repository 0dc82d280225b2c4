"""Slurm 26.05, as it was recorded, and what a later Slurm might add to its text."""

import json
import random
import re

import pytest

import slotwise
from slotwise.errors import InputError
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.slurm.listings import topology_plugins
from slotwise.slurm.live import QUERIES, Outputs, assemble, read_recorded
from tests.testbed.newest_slurm import FOLDER

JOBS, NODES, PARTITIONS, RESERVATIONS, CONFIG = QUERIES
TEXTS = {name: (FOLDER / "sharing" / name).read_text() for name in QUERIES}
LISTING = (FOLDER / "accounting/cluster.txt").read_text()
WITH_KNOWN_VALUES = {
    JOBS: "JobState OverSubscribe Exclusive TimeLimit NumNodes NumCPUs MinMemoryCPU",
    NODES: "State CPUEfctv CPUAlloc RealMemory AllocMem",
    PARTITIONS: "State Exclusive OverSubscribe MaxTime MaxNodes MaxCPUsPerNode DefMemPerNode ReqResv",
    RESERVATIONS: "State Flags",
    CONFIG: "SchedulerType SelectType PriorityType SchedulerParameters SelectTypeParameters PrivateData"
    " AccountingStorageEnforce DefMemPerCPU",
}


def read(name=JOBS, text=TEXTS[JOBS]):
    return assemble(Outputs(*(TEXTS | {name: text}).values(), ""), "")


def novel_word(rng):
    """Most begin like one that is harmless."""
    return rng.choice(["", "Max", "Node", "Job", "Sched", "Slurmd", "Over", "Min"]) + rng.choice(
        ["Zq", "Zq_2"]
    )


def test_when_agrees_with_what_became_of_a_job_in_each_kind_of_partition():
    snapshot = read_recorded(FOLDER / "sharing")
    started = json.loads((FOLDER / "sharing/started.json").read_text())
    answers = {name: slotwise.when(snapshot, time=600, partition=name, user="carol") for name in started}
    assert {name: each.starts_now for name, each in answers.items()} == started
    assert {name for name, each in answers.items() if not each.certain} == {"user", "topo"}
    assert snapshot.notices == []


def test_only_jobs_that_ask_for_it_are_exclusive():
    exclusive = [job.shapes[0].scope.exclusive for job in read().waiting]
    assert exclusive == [False, True, False, False, True, False]


def test_a_job_that_is_being_expedited_waits():
    snapshot = read(JOBS, TEXTS[JOBS].replace("=PENDING", "=EXPEDITING"))
    assert (len(snapshot.waiting), snapshot.notices) == (6, [])


def test_a_topology_makes_answers_uncertain_though_no_plugin_is_named():
    assert not slotwise.when(read_recorded(FOLDER / "ring"), time=600, nodes=2).certain
    shown = (FOLDER / "ring/topoconf.txt").read_text()
    assert topology_plugins(shown) == ["topology/ring"]
    assert topology_plugins((FOLDER / "sharing/topoconf.txt").read_text()) == []


@pytest.mark.parametrize("plugin", ["ring", "torus3d", "novel"])
def test_so_does_any_plugin_but_the_flat_one(plugin):
    snapshot = read(CONFIG, TEXTS[CONFIG].replace("topology/flat", f"topology/{plugin}"))
    assert [each.nodes for each in snapshot.hidden if "network's layout" in each.what] == [frozenset()]


def test_its_listings_and_exports_are_all_known():
    folder = FOLDER / "accounting"
    replay = slotwise.replay(folder / "jobs.txt", cluster=folder / "cluster.txt", since="all")
    assert replay.jobs.select("cpus", "gpus").rows() == [(3, None), (1, 2)]
    assert ([each for each in replay.ignored if each.matters], replay.notices) == ([], ())
    assert len(replay.cluster.policy.slurm.associations) == 7


def with_new_field(rng, name, field):
    lines = TEXTS[name].splitlines()
    if name == CONFIG:
        lines.insert(rng.randint(1, 150), field.replace("=", "  = "))
    else:
        row = rng.randrange(len(lines))
        # Between SubmitLine and WorkDir it could not be told from the user's own words.
        places = [found.start() for found in re.finditer(r" (?!WorkDir)[A-Z]\S*=|$", lines[row])]
        at = rng.choice(places[1:])
        lines[row] = f"{lines[row][:at]} {field}{lines[row][at:]}"
    return "\n".join([*lines, ""])


@pytest.mark.parametrize("name", QUERIES)
def test_a_new_field_is_named_and_doubted_and_changes_nothing_else(name):
    rng, usual = random.Random(name), read()
    for _ in range(60):
        value = rng.choice(["YES", "4", "a,b", "NO", "(null)"])
        key = novel_word(rng)
        snapshot = read(name, with_new_field(rng, name, f"{key}={value}"))
        assert key in snapshot.notices[0]
        assert any(key in each.what for each in snapshot.hidden) == (value not in ("NO", "(null)"))
        assert (snapshot.cluster, snapshot.running) == (usual.cluster, usual.running)
        assert [(job.id, job.owner) for job in snapshot.waiting] == [(j.id, j.owner) for j in usual.waiting]


@pytest.mark.parametrize("name", QUERIES)
def test_a_new_value_is_named_and_doubted(name):
    rng = random.Random(name)
    for key in WITH_KNOWN_VALUES[name].split() * 3:
        found = rng.choice([*re.finditer(rf"(?m)(?:^| ){key} *= ?(\S+)", TEXTS[name])])
        value = rng.choice(["{}", f"{found[1]}+{{}}", f"{found[1]},{{}}"]).format(novel_word(rng))
        snapshot = read(name, TEXTS[name][: found.start(1)] + value + TEXTS[name][found.end(1) :])
        assert "zq" in snapshot.notices[0].lower(), f"{key}={value}"
        assert any("zq" in each.what.lower() for each in snapshot.hidden), f"{key}={value}"


def test_a_word_that_an_older_slurm_ignores_is_only_named():
    older = re.sub(r"(SLURM_VERSION *= )\S+", r"\g<1>24.05.3", TEXTS[CONFIG])
    snapshot = read(CONFIG, re.sub(r"(SchedulerParameters *= )", r"\1default_gbytes,", older))
    assert "default_gbytes" in snapshot.notices[0]
    assert snapshot.hidden == read().hidden


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        (NODES, "State", "DOWN*+DRAIN"),
        (NODES, "State", "IDLE+PERFCTRS"),
        (NODES, "Gres", "gpu:3090:8(S:0-1),gpu:1g.10gb+me:1,scratch:no_consume:1500G"),
        (NODES, "GresUsed", "gpu:(null):0(IDX:N/A),shard:a100:0(0/8,0/8),mps:0"),
        (PARTITIONS, "PreemptMode", "GANG,UNKNOWN"),
        (PARTITIONS, "OverSubscribe", "FORCE:1"),
        (RESERVATIONS, "Flags", ""),
        (RESERVATIONS, "Flags", "MAINT,IGNORE_JOBS,SPEC_NODES,PURGE_COMP=00:05:00"),
        (JOBS, "MinMemoryCPU", "1.50G"),
    ],
)
def test_what_production_sites_show_is_known(name, key, value):
    text, count = re.subn(rf" {key}=\S*", f" {key}={value}", TEXTS[name])
    assert count
    assert read(name, text).notices == []


def test_a_new_rule_of_one_partition_leaves_the_others_certain():
    snapshot = read(PARTITIONS, TEXTS[PARTITIONS].replace("MaxTime=04:00:00", "MaxTime=04:00:00 Quota=2"))
    (doubt,) = (each for each in snapshot.hidden if "Quota" in each.what)
    assert doubt.nodes == {"n3", "n4", "g1", "g2"}
    assert not slotwise.when(snapshot, time=600, partition="mixed").certain
    assert slotwise.when(snapshot, time=600, partition="batch", nodelist="n1").certain


CONF = """\
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
SchedulerParameters=bf_continue
PriorityFlags=MAX_TRES
AccountingStorageEnforce=limits
NodeName=n[1-4] CPUs=8 RealMemory=100 State=IDLE
NodeSet=some Nodes=n1
PartitionName=p Nodes=ALL State=UP Exclusive=NO OverSubscribe=NO MaxTime=60
"""


def is_named(path, word):
    try:
        ignored = read_cluster_file(path).slurm.ignored()
    except InputError as error:
        return word.lower() in str(error).lower()
    return any(word in each.parameter + each.value for each in ignored if each.matters)


@pytest.mark.parametrize("text", [CONF, LISTING], ids=["slurm.conf", "scontrol"])
def test_a_new_key_or_value_in_a_file_is_named(text, tmp_path):
    rng, path = random.Random(len(text)), tmp_path / "slurm.conf"
    valued = "SelectType|Select.*Parameters|SchedulerParameters|PriorityFlags|Exclusive|OverSubscribe|MaxTime"
    for _ in range(60):
        word = novel_word(rng)
        if rng.random() < 0.5:
            found = rng.choice([*re.finditer(rf"(?m)\b(?:{valued}|AccountingStorageEnforce) *= ?\S*", text)])
            added = f",{word}"
        elif rng.random() < 0.7:
            found = rng.choice([*re.finditer(r"\b(NodeSet|RealMemory|State|Nodes)=\S+", text)])
            added = f" {word}={rng.choice(['4', 'NO'])}"
        else:
            found, added = re.search(r"(?m)^SelectType\b.*", text), f"\n{word} = {rng.choice(['4', 'NO'])}"
        path.write_text(text[: found.end()] + added + text[found.end() :])
        assert is_named(path, word), found[0] + added
