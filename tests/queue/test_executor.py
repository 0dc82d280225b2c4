"""`slotwise.Executor`, on a real queue."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed, wait
from functools import partial
from pathlib import Path

import pytest

import slotwise
from slotwise import InputError, JobError
from slotwise.queue.server.changes import ChangeLog
from tests.queue.rig import until
from tests.testbed.installation import Slotwise, expose_slotwise
from tests.testbed.sandbox import Sandbox

PATIENCE = 120


@pytest.fixture
def executor(rig, monkeypatch):
    rig.start()
    monkeypatch.chdir(rig.folder)
    made = slotwise.Executor()
    yield made
    rig.close()
    made.shutdown()
    rig.close()


def gate():
    """A function that goes by value, as one of `__main__` does."""

    def gated(value, name="go"):
        while name and not os.path.exists(name):  # noqa: PTH110
            time.sleep(0.01)
        return value

    return gated


def kept(rig):
    return sorted(path.name for path in rig.home.output(os.geteuid()).glob("*/**/*") if path.is_file())


def test_functions_of_every_kind_run_with_their_resources(rig, executor, monkeypatch):
    (rig.folder / "lib").mkdir()
    (rig.folder / "lib/own_module.py").write_text("def twice(x): return 2 * x")
    (rig.folder / "functools.py").write_text("raise SystemExit('this is not on the path')")
    monkeypatch.setattr(sys, "path", [*filter(None, sys.path), "lib"])
    from own_module import twice

    class Point:
        def __init__(self, x):
            self.x = x

    def factorial(n, *, start=1):
        return start if n < 2 else n * factorial(n - 1, start=start)

    def look():
        print("seen")
        return (
            os.environ["SLOTWISE_CPUS"],
            os.environ["A"],
            {"cloudpickle", "slotwise"} & set(sys.modules),
        )

    big = executor.with_options(cpus=2, env={"A": "b"}).submit(look)
    assert big.result(PATIENCE) == ("2", "b", set())
    assert (rig.job(big.job).name, rig.job(big.job).cpus) == ("look", 2)
    assert slotwise.Queue().output(big.job) == "seen\n"
    futures = [
        executor.submit(twice, x=4),
        executor.submit(partial(factorial, 5), start=2),
        executor.submit(dict, fn=1, cpus=2, self=3),
        executor.submit(lambda point: Point(point.x + 1), Point(1)),
        executor.submit(lambda n: lambda: n, 9),
    ]
    *plain, point, closure = (future.result(PATIENCE) for future in futures)
    assert plain == [8, 240, {"fn": 1, "cpus": 2, "self": 3}]
    assert (type(point), point.x, closure()) == (Point, 2, 9)
    assert kept(rig) == ["0.1.out"]


def test_an_exception_comes_back_with_its_traceback_and_can_be_retried(rig, executor):
    def needs_file():
        with open("later") as file:  # noqa: PTH123
            return file.read()

    future = executor.submit(needs_file)
    error = future.exception(PATIENCE)
    assert (type(error), error.filename) == (FileNotFoundError, "later")
    assert __file__ in str(error.__cause__)
    assert 'with open("later") as file' in str(error.__cause__)
    queue = slotwise.Queue()
    assert "FileNotFoundError" in queue.output(future.job, "err")
    files = [path for path in rig.home.output(os.geteuid()).rglob("*") if path.is_file()]
    assert {path.stat().st_mode & 0o777 for path in files} == {0o600}

    Path("later").write_text("now")
    queue.retry(future.job)
    assert executor.future(future.job).result(PATIENCE) == "now"
    with pytest.raises(JobError, match="fetched already"):
        executor.future(future.job).result()
    queue.forget(future.job)
    until(lambda: not kept(rig))


def test_every_other_end_is_a_clear_exception(rig, executor):
    class AwkwardError(Exception):
        def __init__(self, a, b):
            super().__init__(a + b)

    def awkward():
        raise AwkwardError("a", "b")

    class Unloadable:
        def __reduce__(self):
            return int, ("x",)

    failing = executor.submit(os._exit, 3)
    cases = {
        "reached its time limit of 1 s": executor.with_options(time=1).submit(gate(), 1),
        "exited with 3 before": failing,
        "for its memory": executor.with_options(memory=30).submit(
            lambda: [b"x" * (60 << 20), time.sleep(999)]
        ),
        "killed by signal 9": executor.submit(signal.raise_signal, 9),
        "has no result": executor.submit(os._exit, 0),
        "could not save its result: TypeError": executor.submit(threading.Lock),
        "cannot be brought here: .*AwkwardError: ab": executor.submit(awkward),
        "could not load its function or arguments: ValueError": executor.submit(str, Unloadable()),
        "cannot be loaded here: ValueError": executor.submit(Unloadable),
        f"did not run: .*{failing.job}": executor.with_options(after=failing.job).submit(int),
    }
    for words, future in cases.items():
        with pytest.raises(JobError, match=f"^job {future.job} .*{words}"):
            future.result(PATIENCE)
    assert cases["reached its time limit of 1 s"].exception().outcome == "timeout"

    before = kept(rig)
    with pytest.raises(TypeError, match="pickle"):
        executor.submit(str, threading.Lock())
    with pytest.raises(InputError, match="could never run"):
        executor.with_options(cpus=3).submit(int)
    with pytest.raises(TypeError, match="no option 'cpu'"):
        slotwise.Executor(cpu=1)
    assert kept(rig) == before


def test_futures_wait_cancel_and_call_back_through_a_restart(rig, executor):
    wide, heard = executor.with_options(cpus=2), []
    running, waiting, outside, last = (wide.submit(gate(), n, "go" * (n == 0)) for n in range(4))
    last.add_done_callback(lambda future: heard.append(future.result()))
    until(running.running)
    assert (running.cancel(), waiting.cancel(), waiting.cancel()) == (False, True, True)
    rig.kill_for_good()
    rig.change("cancel", outside.job)
    assert set(as_completed([waiting, outside], PATIENCE)) == {waiting, outside}
    assert outside.cancelled()
    assert wait([running, last], 0).done == set()
    running.terminate()
    with pytest.raises(CancelledError):
        running.result(PATIENCE)

    async def in_loop():
        return await asyncio.get_running_loop().run_in_executor(executor, pow, 2, 5)

    assert asyncio.run(in_loop()) == 32
    executor.shutdown()
    assert heard == [3]
    assert [job.state for job in rig.jobs()] == ["cancelled"] * 3 + ["done"] * 2
    with pytest.raises(RuntimeError, match="after shutdown"):
        wide.submit(int)


def test_map_keeps_its_order_in_one_array(rig, executor):
    results = executor.map(lambda a, b: a * b, range(10), iter(range(1, 100)), chunksize=4)
    assert list(results) == [n * (n + 1) for n in range(10)]
    assert rig.job(results.job).tasks == 3
    assert list(executor.map(int, [])) == []
    assert kept(rig) == []

    def first_waits(n):
        Path(f"ran{n}").touch()
        return gate_(n, "ran2" * (n == 0))

    gate_ = gate()
    assert list(executor.map(first_waits, range(3))) == [0, 1, 2]


def test_a_map_that_stops_early_cancels_what_waits(rig, executor):
    gated, single = gate(), executor.with_options(max_running=1)
    results = single.map(lambda n: gated(1 // (n - 1), "go" * (n > 1)), range(5))
    assert next(results) == -1
    with pytest.raises(ZeroDivisionError):
        next(results)
    late = single.map(gated, range(5), timeout=0)
    with pytest.raises(TimeoutError):
        next(late)
    Path("go").touch()
    assert rig.wait(results.job).cancelled >= 2
    assert rig.wait(late.job).cancelled >= 4


def test_max_running_holds_across_submits_and_cancels(rig, executor):
    single = executor.with_options(max_running=1)
    first, second, third, fourth = (single.submit(gate(), n) for n in range(4))
    until(first.running)
    assert second.cancel()
    assert rig.job(third.job).reason == f"after job {first.job}"
    executor.shutdown(wait=False, cancel_futures=True)
    assert third.cancelled()
    assert fourth.cancelled()
    Path("go").touch()
    assert first.result(PATIENCE) == 0


def test_ctrl_c_in_a_with_block_cancels_all(rig, executor):
    with pytest.raises(KeyboardInterrupt), executor:
        futures = [executor.submit(gate(), n) for n in range(3)]
        until(futures[0].running)
        raise KeyboardInterrupt
    assert {rig.wait(future.job).state for future in futures} == {"cancelled"}


SUBMITTER = """
import multiprocessing, os, slotwise
from slotwise.queue.client.functions.files import CallFiles
FACTOR = 3
def scaled(x): return FACTOR * x
def pooled():
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(scaled, [1])
executor = slotwise.Executor(hold=True)
executor.submit(scaled, 2)
if not os.fork():
    assert executor.with_options(hold=False).submit(pooled).result() == 3
    os._exit(0)
assert os.wait()[1] == 0
CallFiles.move_to_job = lambda *_: os.kill(os.getpid(), 9)
executor.map(scaled, range(3), chunksize=2)
"""


def test_results_outlive_their_submitter(rig, executor):
    assert subprocess.run([sys.executable, "-c", SUBMITTER], timeout=PATIENCE).returncode == -9
    future = slotwise.Executor(keep_results=True).future(1)
    slotwise.Queue().release()
    assert future.result(PATIENCE) == executor.future(1).result() == 6
    assert list(executor.results(3, PATIENCE)) == [0, 3, 6]
    with pytest.raises(InputError, match="is a map"):
        executor.future(3)
    assert kept(rig) == []


def test_threads_share_it_and_large_values_are_not_copied(executor):
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(lambda n: executor.submit(abs, -n).result(PATIENCE), range(6))) == [*range(6)]
    data = bytes(size := 20 << 20)
    tracemalloc.start()
    try:
        assert executor.submit(lambda each: each, data).result(PATIENCE) == data
        assert tracemalloc.get_traced_memory()[1] < 1.3 * size
    finally:
        tracemalloc.stop()


def test_in_a_shared_queue_calls_and_commands_are_their_users_own(tmp_path):
    with Sandbox(tmp_path) as sandbox:
        expose_slotwise(sandbox)
        root, alice, bob = (Slotwise(sandbox, "/srv/queue", user) for user in ("root", "alice", "bob"))
        root("server", "start", "--shared")
        hers = "import os, slotwise; print(slotwise.Executor(keep_results=True).submit(os.getuid).result())"
        assert alice.python(hers) == "2001\n"
        his = """
            import os, slotwise
            slotwise.Queue().exec(["sh", "-c", "id -un; test -t 0 && stat -c %U $(tty)"], pty=True)
            try:
                slotwise.Executor().future(1)
            except slotwise.InputError as error:
                print(error, os.access("/srv/queue/queue/output/2001/1/0.result", os.F_OK))
        """
        assert bob.python(his).splitlines() == ["bob", "bob", "job 1 belongs to alice False"]


def test_the_log_of_changes_tells_each_user_only_their_own():
    log = ChangeLog()
    first = log.since(1, ("", 0))
    assert first.jobs is None
    log.note(2, 7)
    assert not log.has_news(1, first.cursor)
    log.note(1, 8)
    assert log.since(1, first.cursor).jobs == [8]
    for job in range(30_000):
        log.note(2, job)
    assert log.since(1, first.cursor).jobs is None
