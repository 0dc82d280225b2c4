"""Jobs that call the queue, terminals that close, and homes that vanish."""

import os
import shutil
import subprocess
import sys

import pytest

import slotwise
from slotwise.queue import requests
from tests.queue.rig import is_alive, kill, until

GATED = "until [ -e go ]; do sleep 0.02; done"
SLOTWISE = f"{sys.executable} -m slotwise"


@pytest.fixture
def queue(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    return slotwise.Queue()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_file_that_is_edited_while_it_runs_is_not_run_twice(rig, queue):
    file, lines = rig.folder / "lines.txt", f"echo a >> log\n{GATED}; echo b >> log\n"
    file.write_text(lines)
    first = queue.submit_lines(file).id
    file.write_text(f"# a remark\n{lines}")
    assert queue.submit_lines(file).id == first
    file.write_text(f"{lines}echo c >> log\n")
    with pytest.raises(slotwise.InputError, match="still running an earlier version"):
        queue.submit_lines(file)
    (rig.folder / "go").touch()
    until(lambda: rig.job(first).end)
    assert (queue.run(file).done, sorted(rig.lines("log"))) == (3, ["a", "b", "c"])


def test_a_run_that_ended_unseen_is_reported_once_before_it_starts_anew(rig, queue):
    (file := rig.folder / "lines.txt").write_text("echo a >> log\n")
    unseen = queue.submit_lines(file).id
    until(lambda: rig.job(unseen).end)
    assert (queue.run(file).id, rig.lines("log")) == (unseen, ["a"])
    assert (queue.run(file).id, rig.lines("log")) == (unseen + 1, ["a", "a"])


def test_a_server_that_a_task_starts_outlives_it_and_has_the_whole_machine(rig, queue, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1")
    queue.submit(
        ["sh", "-c", f"echo > began; {GATED}; {SLOTWISE} submit --gpus 2 --after 1 touch next"], gpus=0
    )
    until(lambda: rig.lines("began"))
    kill(rig.server().pid)
    (rig.folder / "go").touch()
    assert until((rig.folder / "next").exists)


def test_a_command_that_restarts_the_server_does_not_shrink_it(rig, queue):
    cpus = os.sched_getaffinity(0)
    job = queue.submit(["sh", "-c", "env -u OMP_NUM_THREADS nproc > seen"], hold=True)
    before = rig.connection.stop().resources
    subprocess.run(["taskset", "-c", str(min(cpus)), *SLOTWISE.split(), "release"], check=True)
    assert (rig.server().resources, rig.wait(job).state, rig.lines("seen")) == (
        before,
        "done",
        [str(len(cpus))],
    )


def test_a_deleted_queue_ends_and_leaves_the_new_one_alone(rig):
    rig.start()
    rig.submit(f"echo > began; {GATED}; echo old", tasks=8)
    until(lambda: rig.lines("began"))
    old = rig.server()
    rig.connection.close()
    shutil.rmtree(rig.home.root)
    rig.wait(rig.submit("echo new", tasks=8))
    (rig.folder / "go").touch()
    until(lambda: not any(map(is_alive, [old.pid, *old.runners])))
    assert [file.read_text() for file in rig.home.folder.rglob("*.out")] == ["new\n"] * 8
    assert rig.home.socket.exists()


def test_a_retry_of_an_earlier_job_undoes_no_hold_and_no_cancel(rig):
    first = rig.submit("[ -e go ]", held=True)
    held = rig.submit("true", after=[first], held=True)
    partly, wholly = rig.submit("true", after=[first], tasks=3), rig.submit("true", after=[first])
    rig.change("cancel", partly, (2, 2, 1))
    rig.change("release", first)
    rig.wait(wholly)
    assert rig.change("cancel", wholly).tasks == 1
    (rig.folder / "go").touch()
    rig.change("retry", first)
    assert (rig.wait(partly).done, rig.job(held).state, rig.job(wholly).state) == (2, "held", "cancelled")


def test_forgetting_a_failure_does_not_make_it_a_success(rig):
    first = rig.submit("false")
    second = rig.wait(rig.submit("true", after=[first])).id
    rig.change("forget", first)
    assert (rig.change("retry", second).tasks, rig.job(second).state) == (0, "cancelled")


def test_a_job_waits_for_those_it_submits_which_get_their_own_threads(rig, queue, monkeypatch):
    rig.start("[local]\ncpus = 4\n")
    monkeypatch.setenv("SLOTWISE_HOME", "home")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    inner = f"{SLOTWISE} submit --cpus 3 printenv OMP_NUM_THREADS; {SLOTWISE} submit --after 1 true"
    script = f"cd /; {inner}; {SLOTWISE} wait && ! {SLOTWISE} wait $SLOTWISE_JOB_ID"
    assert rig.wait(queue.submit(["sh", "-c", script])).state == "done"
    assert [file.read_text() for file in rig.home.folder.glob("output/*/2/*/*.out")] == ["3\n"]


def test_a_job_ends_when_its_last_task_does_though_no_server_runs(rig):
    job = rig.submit(f"echo > began; {GATED}")
    until(lambda: rig.lines("began"))
    (runner,) = rig.connection.stop().runners
    (rig.folder / "go").touch()
    until(lambda: not is_alive(runner))
    assert rig.wait(job).end == rig.attempts(job)[0].end
    assert rig.ask(requests.FindJobs(1, 9), list[int]) == [job]
