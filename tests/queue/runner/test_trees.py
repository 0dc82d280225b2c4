import os
import signal
import subprocess
import sys
import time

import pytest

from slotwise.queue.messages import Began, Ended, Stop
from slotwise.queue.runner import processes
from tests.queue.runner.driver import PATIENCE, eventually, is_alive

SLEEPER = "sh -c 'echo $$ > pid; exec sleep 99'"
STUBBORN = "sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 99'"
HIDDEN = f"(setsid env -i {STUBBORN} > /dev/null 2>&1 &)"
ESCAPES = {
    "child": f"{SLEEPER} &",
    "stubborn": f"{STUBBORN} &",
    "by session": f"(env -i {STUBBORN} > /dev/null 2>&1 &);",
    "by marker": f"(setsid {STUBBORN} > /dev/null 2>&1 &);",
    "by pipe": f"(setsid env -i {STUBBORN} &);",
}
UNTIL_READY = "until [ -s pid ]; do sleep 0.01; done"


@pytest.mark.parametrize("escape", [*ESCAPES.values(), f"setsid env -i {STUBBORN} > /dev/null 2>&1 &"])
def test_a_stop_ends_the_whole_tree_and_no_other(runner, escape):
    neighbour = runner.wait(Began, runner.start("sleep 99"))
    seat = runner.start(f"{escape} sleep 99", grace=0.05)
    pid = runner.pid_in("pid")
    runner.send(Stop(seat, "preempted"))
    assert runner.wait(Ended, seat).outcome == "preempted"
    assert not is_alive(pid)
    assert is_alive(neighbour.pid)


@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_what_a_task_leaves_behind_is_ended_first(runner, escape):
    runner.start("sleep 99")
    ended = runner.run(f"{escape} {UNTIL_READY}; exit 3", grace=0.05)
    assert (ended.outcome, ended.code) == ("failed", 3)
    assert not is_alive(runner.pid_in("pid"))


def test_an_orphan_of_a_running_task_outlives_other_tasks(runner):
    runner.start(f"(setsid {SLEEPER} &); sleep 99")
    pid = runner.pid_in("pid")
    runner.run("sleep 9 & true", grace=0)
    assert is_alive(pid)


def test_an_untraceable_orphan_goes_with_the_last_task_that_could_have_made_it(runner):
    earlier = runner.wait(Began, runner.start("sleep 99", grace=0.05)).seat
    runner.run(f"{HIDDEN}; {UNTIL_READY}", grace=0)
    born = processes.look_up(runner.pid_in("pid")).born
    eventually(lambda: processes.ticks_at(time.monotonic()) > born + 1)  # so the next task is plainly younger
    runner.start("sleep 99")
    assert is_alive(runner.pid_in("pid"))
    runner.send(Stop(earlier, "cancelled"))
    runner.wait(Ended, earlier)
    assert not is_alive(runner.pid_in("pid"))


def test_a_tree_that_keeps_forking_is_ended(runner, tmp_path):
    (tmp_path / "hop").write_text('trap "" TERM; echo >> hops; setsid sh hop &')
    assert runner.run("sh hop", grace=0.05).outcome == "done"
    assert (tmp_path / "hops").read_text()
    assert processes.children(runner.pid) == []  # any that lived would have been orphaned to it


def test_a_daemon_that_is_still_detaching_is_not_taken_for_a_neighbours(runner):
    neighbour = runner.wait(Began, runner.start("sleep 99"))
    line = "setsid -f setsid -f setsid -f sleep 99 > /dev/null 2>&1"
    for seat in [runner.start(line, line, grace=0) for _ in range(10)]:
        runner.wait(Ended, seat, 1)
    assert processes.children(runner.pid) == [neighbour.pid]


ABANDON = """
import sys
from slotwise.queue.messages import *
from slotwise.queue.runner.tasks import TaskRunner
from slotwise.common.event_loop import EventLoop

class Sink:
    def open(self, seat, job, task, stream):
        tasks.stop_all(grace=0)
        return open(1, "wb", 0, closefd=False)

loop, reports = EventLoop(), []
tasks = TaskRunner("r", loop, Sink(), None, reports.extend)
task = Task(0, 1, b"trap '' TERM; echo up; sleep 99")
tasks.execute([Start(1, Program(1, [], b"/", {}, grace=99), [task], 1)])
while not (ends := [report for report in reports if isinstance(report, Ended)]):
    loop.turn()
print(ends[0].outcome, ends[0].code)
"""


def test_all_tasks_can_be_killed_at_once_without_a_socket():
    assert subprocess.check_output([sys.executable, "-c", ABANDON], timeout=PATIENCE) == b"up\nlost -9\n"


def test_a_stopped_task_gets_term_and_time_to_tidy_up(runner):
    seat = runner.start("trap 'sleep 0.1 && echo saved; exit' TERM; echo $$ > pid; kill -STOP $$", grace=99)
    runner.pid_in("pid")
    runner.send(Stop(seat, "cancelled"))
    assert (runner.wait(Ended, seat).outcome, runner.printed(seat)) == ("cancelled", "saved\n")


def test_a_time_limit_ends_each_task_in_turn(runner):
    assert runner.run("sleep 99", "true", limit=1).outcome == "done"
    ended = runner.wait(Ended, 1, 0)
    assert (ended.outcome, ended.code) == ("timeout", -signal.SIGTERM)
    assert ended.end - ended.start >= 1


def test_a_task_that_had_exited_keeps_its_outcome(runner, tmp_path):
    os.mkfifo(tmp_path / "gate")
    began = runner.wait(Began, runner.start("cat gate"))
    os.kill(runner.pid, signal.SIGSTOP)
    runner.send(Stop(began.seat, "cancelled"))
    (tmp_path / "gate").write_text("")
    eventually(lambda: not is_alive(began.pid))
    os.kill(runner.pid, signal.SIGCONT)
    assert runner.wait(Ended, began.seat).outcome == "done"


def python(code):
    return [sys.executable, "-S", "-c", f"import mmap, os, time\n{code}"]


def test_memory_is_that_of_the_whole_tree(runner):
    ended = runner.run(
        command=python("os.fork(); os.fork(); a = b'x' * (30 << 20); time.sleep(99)"), memory=80
    )
    assert ended.outcome == "memory"
    assert "stated 80 MB" in ended.note


@pytest.mark.parametrize(
    "code",
    [
        "a = b'x' * (40 << 20); os.fork(); os.fork()",
        "f = open('data', 'w+b'); f.truncate(120 << 20); m = mmap.mmap(f.fileno(), 0); m[::4096]",
    ],
    ids=["shared by forks", "mapped from a file"],
)
def test_pages_that_cost_nothing_are_not_counted(runner, tmp_path, code):
    """The samples that end a later, greedy task have measured this one too."""
    wait = "open('ready', 'w').close()\nwhile not os.path.exists('go'): time.sleep(0.02)"
    seat = runner.start(command=python(f"{code}\n{wait}"), memory=80)
    eventually((tmp_path / "ready").exists)
    assert runner.run(command=python("a = b'x' * (30 << 20); time.sleep(99)"), memory=20).outcome == "memory"
    (tmp_path / "go").touch()
    assert runner.wait(Ended, seat).outcome == "done"
