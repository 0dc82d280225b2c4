"""HTCondor's config language and the startd's quirks.

startd_answers.json holds what condor_startd 23.9.6 made of each config, with 8 cpus, 16,384 MB, 100 GB at
/srv/a and 50 GB at /srv/b. A slot is its name, partitionable, cpus, memory, disk and {resource: [amount,
ids...]}, and null is a refusal.
"""

import json
import random
from pathlib import Path

import pytest

import slotwise

ANSWERS = json.loads((Path(__file__).parent / "startd_answers.json").read_text())
TWO = "\nNUM_SLOTS_TYPE_1 = 2\n"


@pytest.fixture
def lay_out(tmp_path):
    def call(config, files={}, **machine):  # noqa: B006
        for name, text in {"config": config, **files}.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return slotwise.slots(tmp_path / "config", cpus=8, memory=16384, disk="100G", **machine)

    return call


def row(slot):
    resources = {name: [each["amount"], *each["ids"]] for name, each in slot["resources"].items()}
    return [*(slot[key] for key in ("name", "partitionable", "cpus", "memory_mb", "disk_mb")), resources]


@pytest.mark.parametrize("name", ANSWERS)
def test_the_real_startds_answer(name, lay_out):
    try:
        result = lay_out(ANSWERS[name]["config"], file_systems={"/srv/b": "50G"})
    except slotwise.InputError:
        assert ANSWERS[name]["slots"] is None
    else:
        assert list(map(row, result.to_dict()["slots"])) == ANSWERS[name]["slots"]


@pytest.mark.parametrize(
    ("value", "problem", "fix"),
    [
        ("memory=2GB", "`memory=2GB` is 2 MB of memory", "write memory=2048"),
        ("memory=2 GB, 10%", "`memory=2 GB` is 2 MB of memory", "write memory=2048"),
        ("cpus=1 # small", "0% of the disk", "line of its own"),
        ("cpus=4-2", "is 4 cpus", "$INT(MACRO)"),
        ("cpus=1\rmemory=1", "carriage return", "line feeds"),
        ("memroy=25%", "is ignored", "write memory for memroy"),
    ],
)
def test_a_surprise_has_its_line_and_fix(lay_out, value, problem, fix):
    [surprise] = lay_out(f"\nSLOT_TYPE_1 = {value}{TWO}").surprises
    assert (surprise.place.line, problem in surprise.problem, fix in surprise.fix) == (2, True, True)


def test_a_refusal_has_its_line_and_shortfall(lay_out):
    with pytest.raises(
        slotwise.InputError, match=r"config:1: .*slot2 .*5 cpus with 3 cpus left.* 2 cpus short"
    ):
        lay_out(f"SLOT_TYPE_1 = cpus=5{TWO}")


def test_includes_come_first_then_folders_then_local_files(lay_out):
    add = "ORDER = $(ORDER){}\n".format
    config = (
        "LOCAL_CONFIG_FILE = local\nLOCAL_CONFIG_DIR = d\ninclude : a\nSTARTD_RESOURCE_PREFIX = $(ORDER)\n"
    )
    files = {"a": add("a"), "d/2": add("c"), "d/1": add("b"), "d/1~": add("x"), "next": add("e")}
    files["local"] = add("d") + "LOCAL_CONFIG_FILE = local, next\n"
    assert lay_out(config, files).slots[0].name == "abcde1"


@pytest.mark.parametrize(
    "line",
    [
        "include command : {}",
        "include : {} |",
        "LOCAL_CONFIG_FILE = {} |",
        "MACHINE_RESOURCE_INVENTORY_x = {}",
    ],
)
def test_a_command_is_named_and_never_run(lay_out, tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    [notice] = lay_out(line.format("touch ran") + "\n").notices
    assert "`touch ran` was not run" in notice
    assert not (tmp_path / "ran").exists()


def test_a_stated_resource_stands_for_its_inventory(lay_out):
    result = lay_out("use FEATURE : GPUs\nNUM_SLOTS = 2\n", resources={"GPUs": "a,b"})
    assert ([slot.ids for slot in result.slots], result.notices) == ([{"GPUs": ("a",)}, {"GPUs": ("b",)}], ())


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ("A = $(B)\nB = $(A)\nNUM_SLOTS = $(A)\n", "without end"),
        ("A = $INT(A)\nNUM_SLOTS = $(A)\n", "without end"),
        ("A = x\n" + "A = $(A)$(A)\n" * 40, "grows"),
        ("include : config\n", "include itself"),
        ("if true\n" * 70, "nested"),
        (f"NUM_SLOTS = {'(' * 500}1\n", "nested"),
        ("NUM_SLOTS = 2000000000\n", "slots at most"),
    ],
    ids=range(7),
)
def test_limits(lay_out, config, message):
    with pytest.raises(slotwise.InputError, match=message):
        lay_out(config)


def test_a_damaged_config_gives_a_layout_or_a_message(lay_out):
    chance, outcomes = random.Random(1), set()
    for answer in list(ANSWERS.values()) * 5:
        text = list(answer["config"])
        text.insert(chance.randrange(len(text)), chance.choice([*'$(){}[]",:=%/-#\\\n\0é0', "1e999", "inf"]))
        try:
            outcomes.add(bool(json.dumps(lay_out("".join(text)).to_dict(), allow_nan=False)))
        except slotwise.InputError:
            outcomes.add(False)
    assert outcomes == {True, False}
