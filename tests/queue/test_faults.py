"""The queue's promises, with real processes and real signals."""

import random
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing

import pytest

from slotwise import UnreachableError
from slotwise.queue import requests
from slotwise.queue.client.connection import Connection
from slotwise.queue.server.store import Store, repair
from tests.queue.rig import is_alive, kill, until

QUICK = '[local]\ncpus = 2\n[queue]\ngrace = "1s"\n'
GATED = "echo $$ >> pids; until [ -e go ]; do sleep 0.02; done"


def test_a_hundred_kills_lose_no_task_and_repeat_none(rig):
    """Jobs are submitted all along, so the kills also fall around commits and answers.

    One task of each job waits for the kill, so that every kill finds work unfinished.
    """
    rig.start("[local]\ncpus = 4\n")
    draw = random.Random(5)
    gate = "[ $SLOTWISE_TASK_ID != 50 ] || until [ -e killed$SLOTWISE_JOB_ID ]; do sleep 0.01; done"
    script = f"{gate}; echo $SLOTWISE_JOB_ID.$SLOTWISE_TASK_ID >> ran"
    for job in range(1, 101):
        delay = draw.choice([0.001, 0.003, 0.03, 0.1]) * draw.random()
        killer = threading.Timer(delay, kill, [rig.server().pid])
        killer.start()
        assert rig.submit(script, tasks=100) == job
        killer.join()
        assert f"{job}.50" not in rig.lines("ran")
        (rig.folder / f"killed{job}").touch()
    assert [rig.wait(job).done for job in range(1, 101)] == [100] * 100
    assert Counter(rig.lines("ran")) == {
        f"{job}.{task}": 1 for job in range(1, 101) for task in range(1, 101)
    }
    assert Counter(a.attempt for job in range(1, 101) for a in rig.attempts(job)) == {1: 10_000}


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_job_that_ends_while_no_server_runs_keeps_its_exit_status(rig, how):
    job = rig.submit(f"{GATED}; echo bye; exit 7")
    until(lambda: rig.lines("pids"))
    server = rig.kill_for_good(how)
    (rig.folder / "go").touch()
    until(lambda: not is_alive(server.runners[0]), "the runner to save its results and leave")
    assert (rig.wait(job).state, rig.job(job).exit_code, len(rig.lines("pids"))) == ("failed", 7, 1)


def test_a_new_server_counts_and_can_cancel_what_runs(rig):
    rig.start(QUICK)
    first = rig.submit(GATED, cpus=2)
    second = rig.submit("true")
    until(lambda: rig.lines("pids"))
    kill(rig.server().pid)
    assert [job.state for job in rig.jobs()] == ["running", "waiting"]
    rig.change("cancel", first)
    kill(rig.server().pid)
    assert rig.wait(second).start >= rig.wait(first).end
    assert rig.job(first).state == "cancelled"


@pytest.mark.parametrize("with_server", [False, True])
def test_a_killed_runner_leaves_nothing_and_its_tasks_run_again(rig, with_server):
    rig.start(QUICK)
    overlap = "for pid in $(cat pids); do grep -qs '^State:.[^Z]' /proc/$pid/status && exit 9; done; exit 0"
    script = f"[ $SLOTWISE_ATTEMPT = 1 ] || {{ {overlap}; }}; setsid sleep 100 & echo $! >> pids; {GATED}"
    again, once = rig.submit(script), rig.submit(script, at_most_once=True)
    until(lambda: len(rig.lines("pids")) == 4)
    server = rig.server()
    if with_server:
        kill(server.pid)
    kill(server.runners[0])
    assert (rig.wait(again).state, rig.wait(once).state) == ("done", "failed")
    assert [each.outcome for each in rig.attempts(again)] == ["lost", "done"]
    assert rig.job(once).reason == "its runner ended, and it runs at most once"
    assert not any(map(is_alive, rig.lines("pids")))


def test_a_task_that_kills_its_runner_is_given_up(rig):
    job = rig.wait(rig.submit("kill -9 $PPID; sleep 100"))
    assert (job.state, job.reason) == ("failed", "its runner ended, 5 times")
    assert rig.wait(rig.submit("true")).state == "done"


def test_a_child_that_forks_and_ignores_term_ends_before_its_gpu_is_reused(rig):
    rig.start('[local]\ncpus = 2\ngpus = ["GPU-a"]\n[queue]\ngrace = "1s"\n')
    stubborn = "trap '' TERM; (setsid env -i sh -c 'echo $$ >> pids; while :; do sleep 1; done' &)"
    first = rig.submit(f"{stubborn}; {GATED}", gpus=1)
    look = "for pid in $(cat pids); do [ -e /proc/$pid ] && exit 9; done; echo $CUDA_VISIBLE_DEVICES > gpu"
    second = rig.submit(look, gpus=1)
    until(lambda: len(rig.lines("pids")) == 2)
    rig.change("cancel", first)
    assert (rig.wait(second).state, rig.lines("gpu")) == ("done", ["GPU-a"])


def test_clients_that_race_get_one_server(rig):
    program = (
        "from slotwise.queue import home, requests as r\n"
        "from slotwise.queue.client.connection import Connection\n"
        "print(Connection(home.Home.find()).ask(r.Describe(), r.Server).pid)"
    )
    clients = [subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) for _ in range(8)]
    assert {int(each.communicate()[0]) for each in clients} == {rig.server().pid}


def test_a_repeated_submit_adds_nothing(rig):
    request = rig.request("true", held=True)
    first = rig.ask(request, requests.Submitted).job
    kill(rig.server().pid)
    assert rig.ask(request, requests.Submitted).job == first
    assert len(rig.jobs()) == 1


def test_an_idle_server_and_its_runner_sleep(rig):
    rig.submit("sleep 100")
    rig.submit("true", held=True)
    until(lambda: rig.server().runners)

    def wakings():
        pids = [server.pid, *server.runners]
        return [line for pid in pids for line in rig.lines(f"/proc/{pid}/status") if "ctxt_switches" in line]

    def is_asleep():
        before = wakings()
        time.sleep(1.2)
        return wakings() == before

    server = rig.server()
    assert until(is_asleep, "a second with no waking")


def _zero(start):
    return lambda data: data[:start] + bytes(len(data) - start)


DAMAGE = {
    "empty": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "no header": lambda data: b"not a database" * 8 + data[112:],
    "zeroed": _zero(8192),
}


@pytest.mark.parametrize("damage", [*DAMAGE, "missing", "log"])
def test_a_damaged_store_is_refused_and_repaired_whole(rig, cli, damage):
    done = rig.wait(rig.submit("echo $SLOTWISE_TASK_ID >> ran", tasks=50))
    held = [rig.submit("true", held=True) for _ in range(5)]
    file = rig.home.store
    if damage == "log":
        rig.kill_for_good()
        file = file.with_name(f"{file.name}-wal")
    else:
        rig.connection.stop()
    if damage == "missing":
        file.unlink()
    else:
        file.write_bytes(DAMAGE.get(damage, _zero(file.stat().st_size - 30_000))(file.read_bytes()))
    for _ in range(2):
        with pytest.raises(UnreachableError, match=r"is damaged.*slotwise server repair"):
            rig.submit("true")
    assert cli("server", "repair", "--json").json["repaired"]
    assert [(job.id, job.state) for job in rig.jobs()] == [(done.id, "done"), *((j, "held") for j in held)]
    assert (len(rig.attempts(done.id)), len(rig.lines("ran"))) == (50, 50)


def test_a_damaged_copy_is_made_anew(rig):
    job = rig.submit("true", held=True)
    rig.connection.stop()
    rig.home.copy.write_bytes(b"rubbish" * 1000)
    assert repair(rig.home) is None
    assert rig.job(job).state == "held"
    rig.connection.stop()
    rig.home.store.unlink()
    repair(rig.home)
    assert rig.job(job).state == "held"


def test_a_store_of_a_later_version_is_left_alone(rig):
    rig.submit("true", held=True)
    rig.connection.stop()
    database = sqlite3.connect(rig.home.store)
    database.execute("PRAGMA user_version = 1000")
    database.close()
    before = rig.home.store.read_bytes()
    with pytest.raises(UnreachableError, match="later Slotwise"):
        rig.jobs()
    assert rig.home.store.read_bytes() == before


def test_a_client_of_an_earlier_version_can_only_look_at_the_server_and_stop_it(rig, monkeypatch):
    pid = rig.server().pid
    with monkeypatch.context() as patch:
        patch.setattr("slotwise.queue.client.connection.__version__", "0.0.1")
        with pytest.raises(UnreachableError, match="slotwise server stop"):
            rig.jobs()
        assert Connection(rig.home).stop().pid == pid
    assert rig.server().pid != pid


def test_a_client_of_a_later_version_replaces_a_private_server(rig, monkeypatch):
    job, pid = rig.submit(GATED), rig.server().pid
    with monkeypatch.context() as patch:
        patch.setattr("slotwise.queue.client.connection.__version__", "99")
        with pytest.raises(UnreachableError):  # the new one is no later, here
            rig.jobs()
    assert (rig.server().pid != pid, rig.job(job).state) == (True, "running")


def test_a_dead_server_comes_back_with_nobody_asking(rig):
    rig.start("[local]\ncpus = 1\n")
    rig.submit("echo >> ran; until [ -e go$SLOTWISE_TASK_ID ]; do sleep 0.02; done", tasks=3)
    for task in (1, 2):
        until(lambda: len(rig.lines("ran")) == task)  # noqa: B023
        kill(rig.connection.describe().pid)
        (rig.folder / f"go{task}").touch()
    assert until(lambda: len(rig.lines("ran")) == 3)


@pytest.mark.parametrize("was_killed", [False, True])
def test_a_stopped_server_stays_away(rig, was_killed):
    rig.submit("true", held=True)
    pid = rig.server().pid
    (watchdog,) = rig.lines(f"/proc/{pid}/task/{pid}/children")[0].split()
    if was_killed:
        kill(pid)
    rig.connection.stop()
    until(lambda: not is_alive(watchdog))
    assert rig.connection.describe() is None


@pytest.mark.parametrize("code", ["FULL", "CORRUPT", "IOERR_WRITE"])
def test_only_a_full_disk_may_cost_the_store_its_copy(rig, code):
    error = sqlite3.OperationalError()
    error.sqlite_errorcode = getattr(sqlite3, f"SQLITE_{code}")
    rig.home.prepare()
    with closing(Store(rig.home)) as store:
        assert store.is_full(error) == (code == "FULL")
