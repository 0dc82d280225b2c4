"""Slots in the cluster file, and `slotwise slots`."""

import pytest

from slotwise import InputError
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.model.cluster import Slot

GROUP = '[nodes.n]\ncount = 3\ncpus = 8\nmemory = "16G"\ngpus = ["a", "b", "c"]\n'
CONDOR = GROUP + 'htcondor_config = "config"\n'


@pytest.fixture
def nodes(tmp_path):
    def read(text, config=""):
        (tmp_path / "config").write_text(config)
        (tmp_path / "slotwise.toml").write_text(text)
        return read_cluster_file(tmp_path / "slotwise.toml").cluster(None).nodes

    return read


def test_amounts_shares_devices_and_file_systems(nodes):
    first, _, last = nodes(
        GROUP
        + """disk = 100
        file_systems = { ssd = 1000 }
        resources = { Licenses = 5 }
        slots.rest = { partitionable = true }
        slots.gpu = { cpus = 2, memory = "4G", gpus = ["a"], disk = "29%", file_system = "ssd" }
        slots.tiny = { count = 2, share = "minimal", resources = { licenses = 1 } }"""
    )
    assert first.slots is last.slots
    assert first.resources == {"cpus": 8, "memory": 16384, "disk": 1100, "gpus": 3, "licenses": 5}
    assert first.slots[:3] == (
        Slot(
            "rest1",
            {"cpus": 4, "memory": 12032, "disk": 100, "gpus": 2, "licenses": 2},
            True,
            {"gpus": ("b", "c")},
        ),
        Slot(
            "gpu2",
            {"cpus": 2, "memory": 4096, "disk": 290, "gpus": 1, "licenses": 1},
            False,
            {"gpus": ("a",)},
        ),
        Slot("tiny3", {"cpus": 1, "memory": 128, "licenses": 1}),
    )


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("count = 3, cpus = 3", r":6: nodes.n.slots.s.cpus: s3 needs 3 cpus with 2 cpus left"),
        ("count = 9", "1 cpu short"),
        ("cpus = 0.5", "expected a whole number"),
        ('share = "3/2"', "more than the whole"),
        ('gpus = ["z"]', "z is not among"),
        ("resources = { fpga = 1 }", "have no fpga"),
        ('file_system = "ssd"', "have no ssd"),
    ],
)
def test_bad_slots_are_refused(nodes, table, message):
    with pytest.raises(InputError, match=message):
        nodes(f"{GROUP}slots.s = {{ {table} }}\n")


def test_a_config_is_applied_to_the_groups_machines(nodes):
    first, _, last = nodes(CONDOR, "NUM_CPUS = 2 * $(DETECTED_CPUS)\nuse FEATURE : StaticSlots(1, 2)\n")
    assert first.slots is last.slots
    assert first.resources["cpus"] == 16
    assert first.slots[1] == Slot("slot2", {"cpus": 8, "memory": 8192, "gpus": 1}, False, {"gpus": ("c",)})


def test_a_config_may_tell_machines_apart(nodes):
    made = nodes(CONDOR, 'NUM_SLOTS = "$(HOSTNAME)" == "n2" ? 4 : 1\n')
    assert [len(node.slots) for node in made] == [1, 4, 1]


def test_a_surprise_is_shown_but_not_scheduled_on(nodes, cli, tmp_path):
    with pytest.raises(InputError, match=r"config:1: nodes.n cannot be scheduled.*write memory=2048"):
        nodes(CONDOR, "SLOT_TYPE_1 = memory=2GB\nNUM_SLOTS_TYPE_1 = 4\n")
    document = cli("slots", tmp_path / "slotwise.toml", "--json").json
    assert (document["slots"][0]["group"], document["surprises"][0]["line"]) == ("n", 1)
    page = cli("slots", tmp_path / "config", "--cpus", 8, "--memory", "16G", "--resource", "GPUs=a,b").out
    assert all(
        part in page for part in ("slot1 to slot2", "slot2 has the GPUs b", "in no slot", "memory=2048")
    )


def test_a_refusal_exits_with_2(cli, tmp_path):
    (tmp_path / "config").write_text("NUM_SLOTS = 3\n")
    outcome = cli("slots", tmp_path / "config", "--cpus", 2)
    assert (outcome.code, "1 cpu short" in outcome.err) == (2, True)


@pytest.mark.parametrize("name", ["config", "slotwise.toml"])
def test_polars_is_never_imported(nodes, spawn, tmp_path, name):
    nodes(CONDOR)
    out, imports = spawn("slots", tmp_path / name, python_flags=("-X", "importtime")).communicate()
    assert (b"partitionable" in out, b"polars" in imports) == (True, False)
