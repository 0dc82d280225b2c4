"""Tasks that run outside the event loop must end just as those do that it watches."""

import random
import subprocess
import sys
from types import SimpleNamespace

import pytest

from slotwise.queue.messages import Ended, Returned, Stop, Task
from slotwise.queue.runner import processes
from slotwise.queue.runner.held_output import HeldOutput, Unsaved
from slotwise.queue.runner.output import OutputFiles
from tests.queue.runner.driver import fill

# Any task counts as short here, so the test takes this way however loaded the machine is.
RUN_BATCH = """
import sys
from pathlib import Path
import os
from msgspec import json
from slotwise.common.event_loop import EventLoop
from slotwise.queue.messages import *
from slotwise.queue.runner import attempts, processes, short_tasks, tasks
from slotwise.queue.runner.output import OutputFiles

short_tasks._LONGEST, tasks._BATCH_REPORT_DELAY, attempts._LINGER = float(sys.argv[2]), 99, 99
taken, report = [], short_tasks.ShortTasks._report
short_tasks.ShortTasks._report = lambda self: taken.extend(self._done) or report(self)
home, loop, reports = Path(sys.argv[1]), EventLoop(), []
runner = tasks.TaskRunner("r", loop, OutputFiles(home / "output"), home, reports.extend)
batch = [Task(number, 2, line.encode()) for number, line in enumerate(sys.argv[3:])]
program = Program(1, [], bytes(home / "work"), {b"PATH": b"/usr/bin:/bin"}, umask=0o002)
runner.execute([Start(1, program, batch, 99)])
while len(ends := [report for report in reports if isinstance(report, Ended)]) < len(batch):
    loop.turn()
files = {str(path.relative_to(home)): path for path in (home / "output").rglob("*")}
kept = {name: (path.stat().st_mode, path.is_file() and path.read_text()) for name, path in files.items()}
told = [(e.task, e.outcome, e.code, e.printed, e.note, e.stdout_bytes, e.stderr_bytes) for e in ends]
assert all(e.start <= e.end and e.cpu_seconds and e.peak_memory < 12 for e in ends), ends
assert not processes.children(os.getpid())
print(len(taken), json.encode([told, kept], order="sorted").decode())
"""
LINES = [
    *["true", "/bin/echo a b", "echo a; echo b >&2", "false", "missing 1", "kill -USR1 $$", "seq 5000"],
    *["printenv SLOTWISE_TASK_ID SLOTWISE_ATTEMPT", "umask", "cat", "ls /proc/self/fd", "ls -d ."],
    "grep SigBlk /proc/self/status",
    "dd oflag=nonblock status=none",
    "grep flags /proc/self/fdinfo/1",
    "echo early; (sleep 0.01; echo late) &",
    "(true &); sleep 0.01",
    "cd ..; rm -r work; mkdir work; touch work/new",
    "ls",
]


def run_batch(home, longest, lines):
    (home / "work").mkdir(parents=True)
    command = [sys.executable, "-c", RUN_BATCH, home, str(longest), *lines]
    taken, results = subprocess.check_output(command, text=True).split(" ", 1)
    return int(taken), results


@pytest.mark.parametrize("seed", range(2))
def test_both_ways_give_the_same_reports_and_files(tmp_path, seed):
    lines = LINES + random.Random(seed).choices(LINES, k=40)
    none, watched = run_batch(tmp_path / "watched", 0, lines)
    taken, short = run_batch(tmp_path / "short", 30, lines)
    assert (none, taken > 10, short) == (0, True, watched)


def test_output_is_held_until_there_is_room_or_its_task_is_cancelled(small_disk):
    retries, reports, ballast = [], [], fill(small_disk)
    loop = SimpleNamespace(call_in=lambda _, retry: retries.append(retry))
    held = HeldOutput(loop, OutputFiles(small_disk), reports.append)
    for task in range(3):
        held.add(Unsaved(Ended(1, task, 0, 1, "done", 0, True), 7, Task(task, 1), {"out": b"%d" % task}))
    held.stop("preempted")
    held.stop("cancelled", seat=2)
    retries.pop()()
    assert not reports
    held.stop("cancelled", seat=1, spared={0, 2})
    ballast.unlink()
    retries.pop()()
    assert [(each.task, each.outcome) for each in reports] == [(1, "cancelled"), (0, "done"), (2, "done")]
    assert reports[0].note == "some output was dropped: No space left on device"
    assert [(small_disk / f"7/0/{task}.1.out").read_text() for task in (0, 2)] == ["0", "2"]


def test_a_batch_hears_orders_while_it_runs(runner):
    seat = runner.start(*["true"] * 20, "echo $$ > pid", *["true"] * 50_000, window=999)
    runner.pid_in("pid")
    runner.send(Stop(seat, "cancelled", frozenset(range(60_000))))
    first = runner.wait(Returned, seat).tasks[0]
    runner.wait(Ended, seat, first - 1)
    assert [report.task for report in runner.reports if isinstance(report, Ended)] == list(range(first))
    assert not processes.children(runner.pid)
