import os
import pty
import re
import subprocess
import sys
import time
from dataclasses import replace
from zoneinfo import ZoneInfo

import pytest

import slotwise
from slotwise.advice.showbf_text import maui_duration
from slotwise.formats.snapshot_file import write_snapshot
from slotwise.model.cluster import Admission, Cluster, Node, Partition
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.policy import Policy
from slotwise.model.priority import Limit
from slotwise.model.snapshot import Hidden, RunningJob, Snapshot, WaitingJob

NOW = 1_704_705_000
NODES = (
    Node("n1", {"cpus": 8, "memory": 32000}, frozenset(["ib"])),
    Node("n2", {"cpus": 8, "memory": 32000}, frozenset(["ib", "ssd"])),
    Node("g1", {"cpus": 16, "memory": 64000, "gpus": 2}),
    Node("g2", {"cpus": 16, "memory": 64000, "gpus": 2}, available=False, state="DRAIN"),
)
PARTITIONS = (
    Partition("batch", frozenset(["n1", "n2"])),
    Partition("gpu", frozenset(["g1", "g2"]), 4 * 3600),
)
CLUSTER = Cluster(NODES, PARTITIONS, timezone=ZoneInfo("Europe/Oslo"))
SLURM = Snapshot(
    NOW,
    "slurm",
    CLUSTER,
    [RunningJob("1", Owner("ben"), NOW, NOW + 3600, {"g1": {"cpus": 4, "memory": 4000, "gpus": 1}}, "gpu")],
    [
        WaitingJob(
            "2",
            Owner("ben"),
            NOW,
            [Shape([TaskGroup(8, {"cpus": 1})], 600)],
            planned_start=NOW + 3600,
            planned_holds={"n1": {"cpus": 8}},
        )
    ],
    Owner("ana", "staff"),
    start_delay=30,
)


@pytest.fixture
def save(tmp_path):
    def saved(**changes):
        write_snapshot(replace(SLURM, **changes), tmp_path / "s.json")
        return tmp_path / "s.json"

    return saved


def sizes(**asked):
    return [(each.partition, each.cpus, each.seconds) for each in slotwise.showbf(SLURM, **asked).windows]


def test_each_partition_has_its_windows_and_gpus(cli, save, east_of_utc):
    assert cli("showbf", "--from", save()).out == (
        "backfill window (user: 'ana' group: 'staff' partition: ALL) Mon Jan  8 11:10:00\n\n\n"
        "partition batch:\n"
        " 16 procs available for      00:59:30\n"
        "  8 procs available with no timelimit\n\n"
        "partition gpu:\n"
        " 12 procs available for       4:00:00 (1 gpu)\n\n\n\n"
    )


@pytest.mark.parametrize(
    ("asked", "expected"),
    [
        ({"gpus": 1}, [("gpu", 12, 14400)]),
        ({"gpus": 2}, []),
        ({"features": "ib:ssd"}, [("batch", 8, None)]),
        ({"features": ["ssd"]}, [("batch", 8, None)]),
        ({"node_memory": ">=40G"}, [("gpu", 12, 14400)]),
        ({"node_memory": 64000}, [("gpu", 12, 14400)]),
        ({"node_memory": "=32000", "duration": "2h"}, [("batch", 8, None)]),
        ({"memory": "40G"}, [("gpu", 12, 14400)]),
        ({"memory_per_cpu": 20000, "partition": "gpu"}, [("gpu", 3, 14400)]),
        ({"job_class": "gpu"}, [("gpu", 12, 14400)]),
        ({"nodes": 2}, [("batch", 16, 3570)]),
    ],
)
def test_what_is_asked_narrows_the_windows(asked, expected):
    assert sizes(**asked) == expected


def test_json(cli, save):
    document = cli("showbf", "--from", save(), "-p", "batch", "-M", "1G", "-f", "ib", "--json", "-v").json
    keys = ("partition", "nodes", "cpus", "seconds", "certain")
    assert [[each[key] for key in keys] for each in document["windows"]] == [
        ["batch", 2, 16, 3570, True],
        ["batch", 1, 8, None, True],
    ]
    assert document["windows"][0]["sbatch"] == (
        "--partition=batch --nodes=2 --ntasks=16 --time=0:59:00 --mem-per-cpu=1024M --constraint=ib"
    )
    assert (document["nodes"][0]["name"], document["nodes"][0]["blocker"]) == ("n1", "2")


def test_the_node_centric_form_has_a_line_for_each_count(cli, save):
    half = replace(SLURM.waiting[0], planned_holds={"n1": {"cpus": 4}})
    lines = cli("showbf", "--from", save(waiting=[half]), "-N", "-p", "batch").out.strip().splitlines()
    assert lines[-2:] == ["partition batch:", "  2 nodes available with no timelimit"]


def test_the_table_has_gpus_and_follows_the_question(cli, save):
    assert [
        line.split() for line in cli("showbf", "--from", save(), "-S", "-d", "2h").out.split("\n") if line
    ][2:] == [
        ["n2", "8", "32000", "0", "0", "INFINITY", "0"],
        ["g1", "12", "60000", "0", "0", "4:00:00", "1"],
    ]


def test_every_node_has_a_reason(cli, save):
    assert re.findall("node (.*)", cli("showbf", "--from", save(), "-v", "-p", "batch", "-f", "ssd").out) == [
        "n1 lacks the feature ssd",
        "n2 is available with no timelimit",
        "g1 is unavailable (partition 'gpu')",
        "g2 is unavailable (state 'DRAIN')",
    ]


@pytest.mark.parametrize(("memory", "tasks"), [(2000, 8), (2001, 4), (4001, 2)])
def test_sbatch_flags_allow_for_the_cpus_that_memory_costs(memory, tasks):
    capped = Partition("batch", frozenset(["n2"]), max_memory_per_cpu=2000)
    answer = slotwise.showbf(replace(SLURM, cluster=Cluster(NODES, (capped,))), memory_per_cpu=memory)
    assert f"--ntasks={tasks} " in answer.sbatch(answer.windows[0])


def test_an_uncertain_answer_is_marked_and_says_what_is_hidden(cli, save):
    path = save(hidden=[Hidden("An array may hold g1.", frozenset(["g1"]))])
    out = cli("showbf", "--from", path).out
    assert re.findall(r"(\d+) procs .*\(uncertain\)", out) == ["12"]
    assert "\nhidden: An array may hold g1.\n" in out
    assert re.findall(r"(\w+) .*\(uncertain\)", cli("showbf", "--from", path, "-S").out) == ["g1"]
    assert "node g1 is available for 4:00:00 (uncertain)" in cli("showbf", "--from", path, "-v").out
    assert "hidden" not in cli("showbf", "--from", path, "-p", "batch").out


def test_what_is_hidden_after_a_node_s_time_leaves_it_certain(cli, save):
    path = save(hidden=[Hidden("Plans end after a day.", after=NOW + 86_400)])
    assert re.findall(r"(\w+) .*\(uncertain\)", cli("showbf", "--from", path, "-S").out) == ["n2"]


def test_a_limit_that_cuts_the_answer_is_named(cli, save):
    path = save(cluster=replace(CLUSTER, policy=Policy(limits=(Limit("user", "ben", {"jobs": 1}),))))
    outcome = cli("showbf", "--from", path, "-u", "ben")
    assert "no procs available" in outcome.out
    assert re.search("limit .*ben.* 0 jobs", outcome.err)


def test_a_barred_partition_is_named(cli, save):
    barred = replace(PARTITIONS[1], admission=Admission(groups=frozenset(["ml"])))
    path = save(cluster=replace(CLUSTER, partitions=(barred,)))
    outcome = cli("showbf", "--from", path)
    assert "no procs available" in outcome.out
    assert "Partition gpu admits only the groups ml." in outcome.err
    assert "12 procs" in cli("showbf", "--from", path, "-g", "ml").out


def test_only_a_saved_snapshot_shows_its_age(cli, save, small_swf, monkeypatch):
    monkeypatch.setattr(time, "time", lambda: NOW + 7500)
    assert "This snapshot is 2h 05m old" in cli("showbf", "--from", save()).err
    replayed = cli("showbf", "--from", small_swf, "--at", 60)
    assert "  1 proc available for      00:00:40\n" in replayed.out
    assert "old" not in replayed.err


def test_maui_cfg_chooses_the_node_centric_form(cli, small_swf, tmp_path):
    (tmp_path / "maui.cfg").write_text("RMPOLLINTERVAL 10\ndisplayflags nodecentric\n")
    assert (
        "1 node available"
        in cli("showbf", "--from", small_swf, "--at", 60, "--cluster", tmp_path / "maui.cfg").out
    )


@pytest.mark.parametrize(
    "arguments",
    ["-d soon", "-n -1", "-r 1.5", "-M lots", "-m =>4", "-m >=", f"-G {10**30}", "-M 1 --memory 1"],
)
def test_a_bad_value_names_its_flag(cli, save, arguments):
    outcome = cli("showbf", "--from", save(), *arguments.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert arguments[:2].replace("-G", "--gpus") in outcome.err


def test_names_cannot_forge_a_line(cli, save):
    out = cli("showbf", "--from", save(), "-u", "x\n\x1b[2J").out
    assert out.startswith(r"backfill window (user: 'x\n\x1b[2J' group")


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (59, "00:00:59"),
        (6660, "1:51:00"),
        (86399, "23:59:59"),
        (93600, "1:02:00:00"),
        (8_640_000, "INFINITY"),
    ],
)
def test_maui_s_times(seconds, text):
    assert maui_duration(seconds) == text


def test_a_terminal_also_gets_the_picture_and_the_flags(spawn, save):
    ours, theirs = pty.openpty()
    process = spawn(
        "showbf", "-p", "batch", "--from", save(), stdout=theirs, env=os.environ | {"NO_COLOR": "1"}
    )
    assert process.wait() == 0
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert shown.decode().splitlines()[-7:-1] == [
        "Starts now in batch",
        "  16 cpus │█████████████████████ 00:59:30",
        "   8 cpus │███████████████████████████▶ no limit",
        "",
        "  sbatch --partition=batch --nodes=2 --ntasks=16 --time=0:59:00",
        "  sbatch --partition=batch --nodes=1 --ntasks=8",
    ]


def test_the_program_showbf_needs_no_polars(save):
    program = "from slotwise.cli import showbf; showbf()"
    command = [sys.executable, "-X", "importtime", "-c", program, "-v", "--from", save()]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "16 procs available" in done.stdout
    assert "polars" not in done.stderr


def test_on_slurm_a_class_and_another_partition_contradict():
    with pytest.raises(slotwise.InputError, match="contradict"):
        slotwise.showbf(SLURM, job_class="one", partition="other")
