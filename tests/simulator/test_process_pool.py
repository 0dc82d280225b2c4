"""The pool that spreads replays over the cores."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from slotwise.errors import InputError
from slotwise.simulator.process_pool import ProcessPool, pool_size

TASKS = '''
import os, time
from pathlib import Path
from slotwise.errors import InputError

def meet(shared, item):
    """The caller holds on to its task until another process has taken one."""
    caller, folder, fate = shared
    if os.getpid() == caller:
        while not Path(folder, "other").exists():
            time.sleep(0.01)
    else:
        Path(folder, "new").write_text(str(os.getpid()))
        Path(folder, "new").rename(Path(folder, "other"))
        print("noise")
        if fate == "dies":
            os._exit(1)
        if fate == "hangs":
            time.sleep(600)
    if fate == "fails" and item == 1:
        raise InputError("bad", "file", 7)
    return item * 2, os.getpid()
'''


@pytest.fixture
def meet(tmp_path, monkeypatch):
    (tmp_path / "pool_tasks.py").write_text(TASKS)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pool_tasks", raising=False)
    from pool_tasks import meet

    return meet


def is_gone(pid):
    return not Path(f"/proc/{pid}").exists()


def test_answers_come_in_order_from_several_processes(meet, tmp_path):
    told = []
    with ProcessPool((os.getpid(), tmp_path, ""), 2) as pool:
        answers, pids = zip(*pool.map(meet, range(5), lambda *counts: told.append(counts)), strict=True)
        assert [answer for answer, _ in pool.map(meet, [7])] == [14]
    assert answers == (0, 2, 4, 6, 8)
    assert told[-1] == (5, 5)
    [other] = set(pids) - {os.getpid()}
    assert is_gone(other)


def test_the_caller_takes_over_from_a_process_that_dies(meet, tmp_path):
    with ProcessPool((os.getpid(), tmp_path, "dies"), 2) as pool:
        assert pool.map(meet, range(3)) == [(answer, os.getpid()) for answer in (0, 2, 4)]


def test_an_error_elsewhere_is_raised_here(meet, tmp_path):
    with ProcessPool((os.getpid(), tmp_path, "fails"), 2) as pool, pytest.raises(InputError, match="bad"):
        pool.map(meet, range(2))


def test_brief_work_starts_no_process(monkeypatch):
    started = []
    monkeypatch.setattr("slotwise.simulator.process_pool.START_DELAY", 600)
    monkeypatch.setattr(subprocess, "Popen", lambda *words, **_: started.append(words))
    with ProcessPool(10, 4) as pool:
        assert pool.map(max, [1, 20]) == [10, 20]
    assert not started


def test_memory_bounds_the_processes():
    assert pool_size(10**12) == 1
    assert 1 <= pool_size(1) <= os.cpu_count()


@pytest.mark.usefixtures("meet")
def test_a_script_without_a_guard_runs_once_and_ctrl_c_ends_all(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os, signal, sys, pool_tasks\n"
        "from slotwise.simulator.process_pool import ProcessPool\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "print('once', flush=True)\n"
        "with ProcessPool((os.getpid(), sys.path[0], 'hangs'), 2) as pool:\n"
        "    pool.map(pool_tasks.meet, range(2))\n"
    )
    script = subprocess.Popen(
        [sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    while not (tmp_path / "other").exists() and script.poll() is None:
        time.sleep(0.01)
    script.send_signal(signal.SIGINT)
    out, errors = script.communicate(timeout=60)
    assert out == "once\n"
    assert errors.count("Traceback") == errors.count("KeyboardInterrupt") == 1
    assert is_gone((tmp_path / "other").read_text())


def test_a_pool_of_one_starts_no_process(monkeypatch):
    started = []
    monkeypatch.setattr("slotwise.simulator.process_pool.START_DELAY", 0)
    monkeypatch.setattr(subprocess, "Popen", lambda *words, **_: started.append(words))
    with ProcessPool(10, 1) as pool:
        assert pool.map(max, range(1000)) == [10] * 10 + list(range(10, 1000))
    assert not started


def test_the_caller_does_it_all_where_no_worker_can_start(monkeypatch):
    refused = threading.Event()

    def refuse(*_, **__):
        refused.set()
        raise OSError("too many processes")

    monkeypatch.setattr(subprocess, "Popen", refuse)
    with ProcessPool(10, 2) as pool:
        assert refused.wait(60)
        assert pool.map(max, [1, 20, 30]) == [10, 20, 30]


def test_workers_import_nothing_from_the_working_directory(meet, tmp_path, monkeypatch):
    (folder := tmp_path / "downloads").mkdir()
    (folder / "random.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(folder)
    monkeypatch.setattr(sys, "path", [each for each in sys.path if each not in ("", ".")])
    with ProcessPool((os.getpid(), tmp_path, ""), 2) as pool:
        assert len({pid for _, pid in pool.map(meet, range(2))}) == 2
    assert not (folder / "ran").exists()
