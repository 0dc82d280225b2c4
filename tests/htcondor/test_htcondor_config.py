"""HTCondor's config language and the startd's quirks.

startd_answers.json holds what condor_startd 23.9.6 made of each config, with 8 cpus, 16,384 MB, 100 GB at
/srv/a and 50 GB at /srv/b. A slot is its name, partitionable, cpus, memory, disk and {resource: [amount,
ids...]}, and null is a refusal. startd_answers_25.json has the same from 25.14.1, where null is also a slot
that is broken or missing. templates_25.txt has all that its `condor_config_val use` lists.
"""

import json
import random
from pathlib import Path

import pytest

import slotwise

ANSWERS = json.loads((Path(__file__).parent / "startd_answers.json").read_text())
ANSWERS_25 = json.loads((Path(__file__).parent / "startd_answers_25.json").read_text())
TWO = "\nNUM_SLOTS_TYPE_1 = 2\n"


@pytest.fixture
def lay_out(tmp_path):
    def call(config, files={}, **machine):  # noqa: B006
        for name, text in {"config": config, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        return slotwise.slots(tmp_path / "config", cpus=8, memory=16384, disk="100G", **machine)

    return call


def row(slot):
    resources = {name: [each["amount"], *each["ids"]] for name, each in slot["resources"].items()}
    return [*(slot[key] for key in ("name", "partitionable", "cpus", "memory_mb", "disk_mb")), resources]


@pytest.mark.parametrize(
    ("version", "answer"),
    [
        pytest.param(version, answer, id=f"{version}-{name}")
        for version, answers in (("23.9.6", ANSWERS), ("25.14.1", ANSWERS_25))
        for name, answer in answers.items()
    ],
)
def test_the_real_startds_answer(version, answer, lay_out):
    try:
        result = lay_out(
            answer["config"], file_systems={"/srv/b": "50G"}, swap=24102, htcondor_version=version
        )
    except slotwise.InputError:
        assert answer["slots"] is None
    else:
        assert list(map(row, result.to_dict()["slots"])) == answer["slots"]


def test_every_template_of_25_is_known(lay_out):
    templates = (Path(__file__).parent / "templates_25.txt").read_text().split()
    assert len(lay_out("".join(f"use {name}\n" for name in templates)).slots) == 8


@pytest.mark.parametrize(
    ("config", "version", "cpus", "notice"),
    [
        (
            "if version >= 24.0.0\nNUM_CPUS = 4\nendif\n",
            None,
            4,
            "25.14.1 was assumed, but HTCondor 23.9.6 makes",
        ),
        ("if version >= 26.0\nNUM_CPUS = 4\nendif\n", None, 8, "25.14.1 was assumed for `if version`"),
        ("if version >= 9.0\nNUM_CPUS = 4\nendif\n", None, 4, "23.9.6 was assumed for `if version`"),
        ("if version >= 24.0.0\nNUM_CPUS = 4\nendif\n", "23.9.6", 8, None),
        ("if version >= 24.1\nNUM_CPUS = 4\nendif\n", "24", 8, None),
        ("if defined use SECURITY:recommended\nNUM_CPUS = 4\nendif\n", None, 4, "25.14.1 was assumed"),
        ("use SECURITY : recommended\nNUM_CPUS = 4\n", None, 4, None),
        ("NUM_CPUS = 1\nNUM_CPUS += + 2\n", None, 3, "25.14.1 was assumed"),
        (f"SLOT_TYPE_1 = memory=2G{TWO}", None, 4, "23.9.6 was assumed, but HTCondor 25.14.1 makes other"),
        (f"SLOT_TYPE_1 = memory=2G{TWO}", "24.0.3", 4, "24.0.3 is taken to be like 23.9.6"),
        ("use FEATURE : Teleport\n", "26.0.1", 8, "does not know the template FEATURE:Teleport"),
        ("STARTD_ENFORCE_DISK_LIMITS = true\n", None, 8, "LVM"),
    ],
)
def test_the_version_is_stated_or_assumed_aloud(lay_out, config, version, cpus, notice):
    result = lay_out(config, htcondor_version=version)
    assert result.slots[0].amounts["cpus"] == cpus
    assert notice in result.notices[0] if notice else result.notices == ()


@pytest.mark.parametrize(
    ("config", "version", "message"),
    [
        ("use SECURITY : recommended\n", "23.9.6", "came with 23.10"),
        ("use FEATURE : Teleport\n", None, "no template FEATURE:Teleport.*--htcondor-version"),
        (f"SLOT_TYPE_1 = disk=10G{TWO}", None, "only as a share.*25.14.1 accepts this config"),
        (f"SLOT_TYPE_1 = cpus=5{TWO}", "25", "would not make all slots"),
        ("", "new", "no version of HTCondor"),
    ],
)
def test_a_refusal_tells_what_the_version_has_to_do_with_it(lay_out, config, version, message):
    with pytest.raises(slotwise.InputError, match=message):
        lay_out(config, htcondor_version=version)


@pytest.mark.parametrize(("value", "problem"), [("memory=1.5G", "is 1,024 MB"), ("memory=2 GB", "is 2 MB")])
def test_a_size_that_25_misreads_is_a_surprise(lay_out, value, problem):
    assert problem in lay_out(f"SLOT_TYPE_1 = {value}{TWO}", htcondor_version="25.14").surprises[0].problem
    assert not lay_out(f"SLOT_TYPE_1 = memory=2 GB, disk=10G{TWO}", htcondor_version="25.14").surprises


def test_a_node_group_states_its_version(tmp_path):
    (tmp_path / "config").write_text(f"SLOT_TYPE_1 = memory=2G{TWO}")
    group = 'cpus = 8\nmemory = "16G"\ndisk = "1T"\nhtcondor_config = "config"\nhtcondor_version = "25.14.1"'
    (tmp_path / "a.toml").write_text(f"[nodes.a]\n{group}\n")
    assert [slot.amounts["memory"] for slot in slotwise.slots(tmp_path / "a.toml").slots] == [2048, 2048]


@pytest.mark.parametrize("original_is_here", [False, True])
def test_a_copy_is_read_in_place_of_the_original(tmp_path, original_is_here):
    live, add = tmp_path / "etc/condor", "ORDER = $(ORDER){}\n".format
    main = f"""include : {live}/parts/first
        include command into {live}/cache : false
        LOCAL_CONFIG_DIR = /usr/share/condor/config.d, {tmp_path}/site/config.d, {live}/config.d
        LOCAL_CONFIG_FILE = {live}/local, {live}/dropped
        REQUIRE_LOCAL_CONFIG_FILE = false
        STARTD_RESOURCE_PREFIX = $(ORDER)
    """.rstrip(" ")
    names = ["parts/first", "cache", "config.d/1", "linked", "local"]
    folders = {tmp_path / "copy": "abcde"} | ({live: "VWXYZ_"} if original_is_here else {})
    for folder, letters in folders.items():
        for name, text in [
            ("condor_config", main),
            *zip([*names, "dropped"], map(add, letters), strict=False),
        ]:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        (folder / "config.d/2").symlink_to(live / "linked")
    assert slotwise.slots(tmp_path / "copy/condor_config").slots[0].name == "abcde1"
    if original_is_here:
        assert slotwise.slots(live / "condor_config").slots[0].name == "VWXYZ_1"


def test_a_copy_of_several_folders_keeps_their_places(lay_out, tmp_path):
    files = {"etc/condor/condor_config": "include : /srv/elm/slots\n", "srv/elm/slots": "NUM_SLOTS = 2\n"}
    lay_out("", files)
    assert len(slotwise.slots(tmp_path / "etc/condor/condor_config", cpus=8).slots) == 2


def test_a_config_may_include_this_machines_own_whole(lay_out, tmp_path):
    files = {
        "live/condor_config": f"LOCAL_CONFIG_DIR = {tmp_path}/live/d\ninclude : {tmp_path}/live/more\n",
        "live/more": "NUM_SLOTS = 2\n",
        "test/more": "NUM_SLOTS = 4\n",
        "test/condor_config": f"include : {tmp_path}/live/condor_config\n",
    }
    lay_out("", files)
    assert len(slotwise.slots(tmp_path / "test/condor_config", cpus=8).slots) == 2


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
        ("NUM_SLOTS = " + "join(" * 9 + '"x"' + f", {{{'1,' * 99}1}})" * 9 + "\n", "more than 1 MB"),
        (f'NUM_SLOTS = regexp("(a+)+$", "{"a" * 60}!")\n', "not done after"),
        ("N\0U\0M\0_\0C\0P\0U\0S\0", "UTF-16"),
    ],
    ids=range(10),
)
def test_limits(lay_out, config, message, monkeypatch):
    monkeypatch.setattr("slotwise.formats.config_files.SECONDS_ALLOWED", 0.2)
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


def test_a_list_with_no_separators_has_one_item(lay_out):
    assert [slot.amounts["cpus"] for slot in lay_out('NUM_CPUS = stringListSize("a b", "")\n').slots] == [1]
