"""The memory that tasks really use, on a queue of 500 MB."""

import sys
import time
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

import slotwise
from slotwise.queue.runner import processes
from slotwise.queue.runner.trees import MemoryWatch, ProcessTree, Watched
from tests.queue.rig import until

HOLD = """import os, sys, time
held = bytearray(b"x") * (int(sys.argv[1]) << 20)
print(os.environ["SLOTWISE_JOB_ID"], file=open("holding", "a"))
while not os.path.exists("go"): time.sleep(0.02)
"""


@pytest.fixture
def queue(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    rig.start('[local]\ncpus = 4\nmemory = "500M"\n')
    return slotwise.Queue()


def holding(megabytes):
    return [sys.executable, "-S", "-c", HOLD, megabytes]


def test_the_job_furthest_over_is_stopped_before_the_machine_runs_out(rig, queue):
    honest, modest = queue.submit(holding(250), memory=300), queue.submit(holding(50))
    until(lambda: len(rig.lines("holding")) == 2)
    (greedy,) = queue.wait(queue.submit(holding(220)), timeout=60)
    assert [each.outcome for each in queue.attempts(greedy)] == ["memory"]
    assert "stated none, when the machine was running out of memory" in greedy.reason
    (rig.folder / "go").touch()
    assert [job.state for job in queue.wait([honest, modest], timeout=60)] == ["done", "done"]


def test_memory_in_use_counts_when_others_start(rig, queue):
    queue.submit(holding(300))
    until(lambda: queue.server.status().in_use.get("memory", 0) > 290)
    large = queue.submit(["true"], memory=300)
    assert queue.job(large).reason == "waits for memory that running jobs use beyond what they stated"
    assert not slotwise.when(source="queue", memory=300).starts_now
    assert queue.wait(queue.submit(["true"], memory=100), timeout=60)[0].state == "done"
    assert queue.job(large).state == "waiting"
    (rig.folder / "go").touch()
    assert queue.wait(large, timeout=60)[0].state == "done"


def test_a_last_small_growth_is_counted_too(rig, queue):
    queue.submit([sys.executable, "-S", "-c", HOLD + "held += bytes(12 << 20); time.sleep(1000)", 100])
    until(lambda: queue.server.status().in_use.get("memory", 0) > 100)
    (rig.folder / "go").touch()
    until(lambda: queue.server.status().in_use.get("memory", 0) > 112, seconds=30)


def test_a_job_that_states_its_memory_is_not_passed_for_ever(rig, queue):
    first = queue.submit(holding(150))
    until(lambda: queue.server.status().in_use.get("memory", 0) > 140)
    large = queue.submit(["true"], memory=450)
    passer = queue.submit(holding(150))
    until(lambda: queue.server.status().in_use.get("memory", 0) > 290)
    queue.cancel(first)
    queue.wait(first)
    late = queue.submit(holding(150))
    assert queue.job(late).state == "waiting"
    queue.cancel(passer)
    assert queue.wait(large, timeout=60)[0].state == "done"


def test_an_array_that_states_nothing_runs_as_many_as_fit_and_leaves_the_cpus_to_others(rig, queue):
    blocker = queue.submit(["sleep", "1000"], cpus=3)
    array = queue.submit(holding(180), array=range(6))
    until(lambda: queue.server.status().in_use.get("memory", 0) > 170)
    queue.cancel(blocker)
    until(lambda: len(rig.lines("holding")) == 2)
    assert queue.wait(queue.submit(["true"]), timeout=60)[0].state == "done"
    assert queue.job(array).running == 2
    (rig.folder / "go").touch()
    assert queue.wait(array, timeout=60)[0].done == 6


@pytest.mark.parametrize(("age", "megabytes"), [(0, 100), (5, 200)])
def test_a_child_as_large_as_its_parent_counts_unless_it_may_be_in_vfork(monkeypatch, age, megabytes):
    born = processes.ticks_at(time.monotonic() + 60 * (not age) - age)
    members = [SimpleNamespace(pid=pid, parent=pid - 1, resident=100 << 20, born=born) for pid in (2, 3)]
    monkeypatch.setattr(processes, "own_memory", lambda *_, **__: 100 << 20)
    watch = MemoryWatch(Mock(), Mock(members=lambda _: members), None)
    watch.add(tree := ProcessTree(2, 0, b"", set), Watched(1, 0, 0, print))
    watch._sample()
    assert tree.peak_memory == megabytes


def test_pages_that_forked_workers_share_count_once(rig, queue):
    code = HOLD.replace("print(", "os.fork(); os.fork(); print(")
    job = queue.submit([sys.executable, "-S", "-c", code, 200])
    until(lambda: len(rig.lines("holding")) == 4 and queue.server.status().in_use.get("memory", 0) > 190)
    other = queue.submit(holding(100), memory=200)
    until(lambda: len(rig.lines("holding")) == 5)
    (rig.folder / "go").touch()
    assert [each.state for each in queue.wait([job, other], timeout=60)] == ["done", "done"]
