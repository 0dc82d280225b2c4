"""The queue's configuration: what a file means on this machine, and how it is stored."""

import subprocess
import sys
from pathlib import Path

import pytest

import slotwise
from slotwise.common.system import Host
from slotwise.errors import InputError
from slotwise.model.policy import PRESETS
from slotwise.queue.config import class_for, decode_config, encode_config, read_config
from slotwise.queue.requests import Load
from tests.shared import reference

BOX = Host("box", 8, 16_000, ("GPU-a", "GPU-b"), ("A limit was found.",))
KEPT = Path(__file__).with_name("config-v1.json")
EVERYTHING = """
timezone = "Europe/Stockholm"
[local]
cpus = 12
resources = { licences = 3 }
slots.small = { count = 2, cpus = 2, gpus = 1 }
slots.rest = { partitionable = true }
[queue]
grace = "3s"
default_time = "2h"
default_memory = "1G"
[policy]
name = "sjf"
[reservations.lunch]
days = "mon-fri"
opens = "12:00"
closes = "13:00"
[reservations.upgrade]
start = 2031-03-01 08:00:00
duration = "2h"
[classes.normal]
policy = "fair-share"
default = true
"""
CLASSES = """
Nodepool all { }
Class base { policy = FAIR_SHARE; nodepool = all; priority = 10; abstract = true }
Class normal base { default = true; debug = slow }
Class plain base { }
Class fixed { policy = FIXED_SHARE; nodepool = all; priority = 5; default = true }
Class slow { policy = FIXED_SHARE; nodepool = all; priority = 7 }
Class whole { policy = RESERVE; nodepool = all; priority = 1 }
"""


@pytest.fixture(autouse=True)
def on_the_box(monkeypatch):
    monkeypatch.setattr("slotwise.queue.config.this_host", lambda: BOX)
    monkeypatch.setattr("slotwise.queue.machine.this_host", lambda: BOX)


@pytest.fixture
def load(tmp_path):
    def read(text, **settings):
        (tmp_path / "slotwise.toml").write_text(text)
        return read_config(Load(str(tmp_path / "slotwise.toml"), settings=settings))

    return read


def gpu_ids(config):
    (node,) = config.cluster.nodes
    return tuple(each for part in (node, *node.slots) for each in part.ids.get("gpus", ()))


@pytest.mark.parametrize("text", [None, "[policy]", "[local]", "[queue]"])
def test_the_default_is_the_whole_machine_shared(load, text):
    config = read_config(Load()) if text is None else load(text)
    (node,) = config.cluster.nodes
    assert (node.name, node.resources) == ("box", {"cpus": 8, "memory": 16_000, "gpus": 2})
    assert gpu_ids(config) == BOX.gpus
    assert config.cluster.policy == PRESETS["share"]
    assert (config.grace, config.default_time, config.default_memory) == (10, None, 0)
    assert config.notices == BOX.notices


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        ("[local]\ngpus = 1", ("GPU-a",)),
        ("[local]\ngpus = 0", ()),
        ('[local]\ngpus = ["GPU-b", "7"]', ("GPU-b", "7")),
        ("[nodes.any]\ncpus = 4\ngpus = 1", ("GPU-a",)),
        ("[nodes.any]\ncpus = 4\ngpus = 2\nslots.half = { count = 2, gpus = 1 }", BOX.gpus),
    ],
)
def test_a_count_of_gpus_takes_the_first(load, text, ids):
    assert gpu_ids(load(text)) == ids


def test_cpus_may_be_more_than_detected_or_none(load):
    assert load("[local]\ncpus = 64").cluster.total("cpus") == 64
    assert load("[local]\ncpus = 0").cluster.nodes == ()
    assert read_config(Load(settings={"local.cpus": "3"})).cluster.total("cpus") == 3


def test_policy_keys_refine_share(load):
    policy = load('[policy]\nbackfill = "none"').cluster.policy
    assert (policy.order, policy.backfill) == ("share", "none")


def test_of_many_nodes_this_hosts_is_taken(load):
    config = load('[nodes.n]\nnames = ["a", "box.example.org"]\ncpus = 4\n[partitions.p]\nnodes = "a"')
    assert [node.name for node in config.cluster.nodes] == ["box.example.org"]
    assert config.cluster.partitions == ()
    assert "leaves out 1" in config.notices[-1]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("\n[nodes.n]\ncount = 2\ncpus = 4", 2, "name one box, or add [local]"),
        ("[local]\ncpu = 4", 2, "did you mean cpus"),
        ("[local]\ncpus = -1", 2, "local.cpus"),
        ("[local]\ngpus = 3", 2, "offers only GPU-a, GPU-b"),
        ("[local]\nresources.gpus = 3", 2, "write it as local.gpus"),
        ("[local]\ncpus = 2\nslots.a = { cpus = 3 }", 3, "local.slots.a"),
        ("[nodes.box]\ncpus = 1\n[local]", 3, "keep one of the two"),
        ('[queue]\ngrace = "soon"', 2, "queue.grace"),
        ('[queue]\ndefault_memory = "1T"', 2, "only 16,000 MB"),
        ('[reservations.r]\nstart = "2d"', 2, "needs a date"),
        ('[local]\n[nodes.a]\ncpus = 1\n[partitions.p]\nnodes = "a"\ndefault = true', 6, "not in it"),
        ("BACKFILLPOLICY FIRSTFIT\nRESERVATIONDEPTH 2\n", None, "needs a slotwise.toml"),
    ],
)
def test_what_the_queue_cannot_honour_is_refused(load, text, line, words):
    with pytest.raises(InputError) as caught:
        load(text)
    assert words in caught.value.problem
    assert (Path(caught.value.path).name, caught.value.line) == ("slotwise.toml", line)


def test_reservations_follow_the_machines_clock(load, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    assert str(load('[reservations.night]\nopens = "22:00"').cluster.timezone) == "Asia/Tokyo"


def test_the_same_file_drives_a_replay(load, tmp_path):
    live = load(EVERYTHING.replace('name = "sjf"', "")).cluster
    (tmp_path / "jobs.csv").write_text("job_id,submit,run,cpus\n1,0,10,1\n")
    assert slotwise.replay(tmp_path / "jobs.csv", cluster=tmp_path / "slotwise.toml").cluster == live
    assert [slot.amounts["cpus"] for slot in slotwise.slots(tmp_path / "slotwise.toml").slots] == [2, 2, 8]


def test_a_stored_config_needs_no_file(load, tmp_path):
    config = load(EVERYTHING)
    (tmp_path / "slotwise.toml").unlink()
    assert decode_config(encode_config(config)) == config


def test_a_config_stored_by_version_1_is_still_read(load):
    kept, fresh = decode_config(KEPT.read_bytes()), load(EVERYTHING)
    assert kept.cluster == fresh.cluster
    assert (kept.grace, kept.default_time, kept.default_memory) == (3, 7200, 1024)


@pytest.mark.parametrize(("data", "words"), [(b'{"version":2}', "version 2"), (b"{", "cannot be read")])
def test_an_unreadable_stored_config_is_named(data, words):
    with pytest.raises(InputError, match=words):
        decode_config(data)


@pytest.mark.parametrize(
    ("name", "debug", "reserve", "expected"),
    [
        ("", False, False, "normal"),
        ("plain", False, False, "plain"),
        ("normal", True, False, "slow"),
        ("plain", True, False, "fixed"),
        ("", True, False, "fixed"),
        ("slow", True, False, "slow"),
        ("", False, True, "whole"),
        ("fixed", False, True, "fixed"),
    ],
)
def test_a_job_goes_to_its_class(tmp_path, name, debug, reserve, expected):
    (tmp_path / "ducc.classes").write_text(CLASSES)
    config = read_config(Load(classes=str(tmp_path / "ducc.classes")))
    assert class_for(config, name, debug, reserve) == expected


def test_a_missing_class_names_the_choices(load):
    config = load(EVERYTHING)
    with pytest.raises(InputError, match="no class hihg; choose from normal"):
        class_for(config, "hihg", False, False)
    with pytest.raises(InputError, match="normal has no debug class"):
        class_for(config, "", True, False)
    with pytest.raises(InputError, match="has no classes"):
        class_for(load("[local]"), "", True, False)


def test_with_no_file_no_reader_is_imported():
    code = "from slotwise.queue.config import *; encode_config(read_config(Load()))"
    code += "; import sys; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"polars", "tomllib", "isal", "slotwise.inputs.cluster_file"}.isdisjoint(modules.split())


@pytest.mark.parametrize("is_in_file", [True, False])
def test_duccs_own_class_file_fits_this_machine(tmp_path, is_in_file):
    seed = reference("ducc/cases/seed-r1522007/ducc.classes")
    (tmp_path / "c.toml").write_text(f'classes = "{seed}"')
    config = read_config(Load(str(tmp_path / "c.toml")) if is_in_file else Load(None, str(seed)))
    assert [pool.nodes for pool in config.cluster.sharing.pools] == [{config.cluster.nodes[0].name}]
    asked = [("", False, False), ("high", True, False), ("standalone", True, False), ("", False, True)]
    assert [class_for(config, *each) for each in asked] == ["normal", "debug", "fixed", "reserve"]
