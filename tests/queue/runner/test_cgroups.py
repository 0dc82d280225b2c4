"""Plain files stand for the kernel's here, so these test what is asked of it."""

import os
import subprocess
import sys

import pytest

from slotwise.queue import cgroups

RUN_IN_CGROUP = """
import sys
from pathlib import Path
from slotwise.queue.messages import *
from slotwise.queue.runner.tasks import TaskRunner
from slotwise.common.event_loop import EventLoop
from slotwise.queue.runner.output import OutputFiles

home, loop, reports = Path(sys.argv[1]), EventLoop(), []
runner = TaskRunner("r", loop, OutputFiles(home), home, reports.extend, home)
tasks = [Task(number, 1, line.encode()) for number, line in enumerate(sys.argv[2:])]
runner.execute([Start(1, Program(1, [], bytes(home / "seat-1"), {}, memory=5), tasks, 99)])
while len(ends := [report for report in reports if isinstance(report, Ended)]) < len(tasks):
    loop.turn()
print(*(end.outcome for end in ends))
"""


@pytest.fixture
def unit(tmp_path, monkeypatch):
    unit = tmp_path / "slotwise.service"
    unit.mkdir()
    (unit / "cgroup.controllers").write_text("cpu memory pids\n")
    try:
        os.setxattr(unit, "user.delegate", b"1")
    except OSError:
        pytest.skip("needs extended attributes")
    monkeypatch.setattr(cgroups, "own_cgroups", lambda _: [(tmp_path, unit / "slotwise")])
    return unit


def test_a_runner_moves_into_a_delegated_unit(unit):
    assert cgroups.claim_cgroup("a", None) == unit / "runner-a"
    assert (unit / "runner-a/self/cgroup.procs").read_text() == "0"
    assert (unit / "runner-a/cgroup.subtree_control").read_text() == "+memory"


@pytest.mark.parametrize("lack", ["mark", "controller", "subgroup"])
def test_any_other_cgroup_is_left_alone(unit, monkeypatch, lack):
    if lack == "mark":
        os.removexattr(unit, "user.delegate")
    elif lack == "controller":
        (unit / "cgroup.controllers").write_text("pids\n")
    else:
        monkeypatch.setattr(cgroups, "own_cgroups", lambda _: [(unit.parent, unit)])
    assert cgroups.claim_cgroup("a", None) is None
    assert [path.name for path in unit.iterdir()] == ["cgroup.controllers"]


def test_a_task_enters_its_cell_before_it_runs_and_the_kernels_kill_is_told_apart(tmp_path):
    (tmp_path / "seat-1").mkdir()
    (tmp_path / "seat-1/cgroup.procs").touch()
    lines = [
        "cat cgroup.procs memory.max",
        "echo oom_kill 1 > memory.events; kill -9 $$",
        "kill -9 $$",
        "./no",
    ]
    result = subprocess.run(
        [sys.executable, "-c", RUN_IN_CGROUP, tmp_path, *lines], capture_output=True, text=True
    )
    assert result.stdout.split() == ["done", "memory", "failed", "failed"], result.stderr
    assert (tmp_path / "1/0/0.1.out").read_text() == f"0{5 << 20}"
