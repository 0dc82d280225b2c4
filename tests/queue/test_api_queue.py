import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

import slotwise
from slotwise import InputError
from slotwise.queue.client import logs
from tests.queue.rig import kill, until

FAILS_ONCE = 'echo "try $SLOTWISE_ATTEMPT"; [ "$SLOTWISE_ATTEMPT" = 2 ]'


def sh(script):
    return ["sh", "-c", script]


@pytest.fixture
def queue(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    rig.start()
    return slotwise.Queue()


def test_a_job_has_the_callers_surroundings(queue, tmp_path, monkeypatch):
    monkeypatch.setitem(os.environb, b"KEPT", b"caf\xe9")
    monkeypatch.setenv("DROPPED", "x")
    (tmp_path / "sub").mkdir()
    before = os.umask(0o027)
    try:
        script = sh('echo "$KEPT $ADDED ${DROPPED-gone} $(pwd) $(umask)"')
        job = queue.submit(script, cwd="sub", env={"ADDED": "1", "DROPPED": None})
    finally:
        os.umask(before)
    queue.wait(job)
    assert queue.logs(job)[0].path().read_bytes() == b"caf\xe9 1 gone %s 0027\n" % bytes(tmp_path / "sub")


def test_python_values_are_taken_as_they_come(queue, tmp_path):
    job = queue.submit(["echo", tmp_path, 0.5], time=timedelta(minutes=2), memory="1G", array=[9, 1, 3, 5])
    (ended,) = queue.wait(job)
    assert (ended.limit, ended.memory_mb, ended.array, ended.done) == (120, 1024, "1-5:2,9", 4)
    assert queue.output(ended) == f"{tmp_path} 0.5\n" * 4


@pytest.mark.parametrize("array", [100, [], [-1], range(10**12), range(0)])
def test_a_bad_array_is_refused(rig, array):
    with pytest.raises(InputError, match="array takes"):
        slotwise.Queue().submit("true", array=array)


def test_a_misspelt_option_is_refused(rig):
    with pytest.raises(TypeError, match="'gpu'"):
        slotwise.Queue().submit("true", gpu=1)


def test_an_empty_list_never_means_all_jobs(queue):
    job = queue.submit("true", hold=True)
    assert queue.cancel([]).jobs == queue.release([]).jobs == queue.wait([]) == queue.status([]).jobs == []
    assert queue.job(job).state == "held"


def test_only_failed_tasks_are_retried(queue):
    job = queue.submit(sh(f'[ "$SLOTWISE_TASK_ID" != 2 ] || {{ {FAILS_ONCE}; }}'), array=range(4))
    assert queue.wait(job)[0].state == "failed"
    assert [each.task for each in queue.failures(job)] == [2]
    assert queue.retry(job).tasks == 1
    assert queue.wait(job)[0].state == "done"
    assert (len(queue.attempts(job)), list(queue.failures(job))) == (5, [])
    assert (queue.output(job), queue.output(job, attempt=1)) == ("try 2\n", "try 1\n")


def test_a_quiet_last_attempt_has_no_output(queue):
    job = queue.submit(sh('[ "$SLOTWISE_ATTEMPT" = 2 ] || { echo broken; false; }'), retries=1)
    queue.wait(job)
    assert (queue.output(job), queue.output(job, attempt=1)) == ("", "broken\n")


def test_a_wait_times_out_and_keeps_the_order_asked(queue):
    held, quick = queue.submit("true", hold=True), queue.submit("true")
    with pytest.raises(TimeoutError, match=f"job {held} "):
        queue.wait([quick, held], timeout=0.05)
    queue.release()
    assert [job.id for job in queue.wait([quick, held])] == [quick, held]


def test_a_wait_for_all_tells_each_end_once_and_covers_later_jobs(queue):
    queue.wait(queue.submit("false"))
    queue.submit("false")
    held = queue.submit("true", hold=True)

    def go_on(jobs):
        if [job.state for job in jobs] == ["failed", "held"]:
            queue.submit("true", after=held)
            queue.release(held)

    assert [job.id for job in queue.wait(progress=go_on, every=0.01)] == [2, 3, 4]
    assert queue.wait() == []


def test_a_wait_outlives_the_server(queue, rig):
    job = queue.submit(sh("until [ -e go ]; do sleep 0.01; done"))
    queue.wait(job, started=True)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(queue.wait, job)
        kill(queue.server.status().pid)
        (rig.folder / "go").touch()
        assert waiting.result()[0].state == "done"


def test_threads_children_and_copies_share_a_queue(queue):
    queue.submit("true")
    child = multiprocessing.get_context("fork").Process(target=queue.submit, args=["true"])
    child.start()
    with ThreadPoolExecutor(4) as pool:
        ids = list(pool.map(lambda n: queue.submit(["echo", n]), range(20)))
    child.join()
    assert len(pickle.loads(pickle.dumps(queue)).wait()) == 22
    assert [queue.output(job) for job in ids] == [f"{n}\n" for n in range(20)]


def test_lines_may_be_a_list(queue):
    job = queue.run(["echo a\n", "", "exit 3", "echo b | tr b c"])
    assert (job.state, queue.output(job)) == ("failed", "a\nc\n")
    assert [(each.task, each.exit_code) for each in queue.failures(job)] == [(3, 3)]
    with pytest.raises(InputError, match="2: each command must be on one line"):
        queue.run(["true", "true\ntrue"])


def test_a_job_spells_only_so_many_ranges(queue):
    job = queue.job(queue.submit("true", array=[n * n for n in range(1000)], hold=True))
    assert (job.tasks, job.array.count(","), job.array[-4:]) == (1000, 100, ",...")


def test_a_tail_is_right_wherever_the_pieces_are_cut(queue, monkeypatch):
    for text in ("a\n\nbcd\nefghi\n", "\nab\nc"):
        job = queue.submit(["printf", text])
        queue.wait(job)
        lines = text.encode().splitlines(keepends=True)
        for size in (1, 2, 3, 100):
            monkeypatch.setattr(logs, "PIECE", size)
            for tail in range(6):
                found = b"".join(piece.data for piece in queue.read(job, tail=tail))
                assert found == b"".join(lines[max(len(lines) - tail, 0) :])


def test_following_gives_output_while_the_task_runs_and_through_retries(queue, rig):
    job = queue.submit(sh(f"echo began; until [ -e go ]; do sleep 0.01; done; {FAILS_ONCE}"), retries=1)
    pieces = queue.read(job, follow=True)
    assert next(pieces).data == b"began\n"
    (rig.folder / "go").touch()
    assert b"".join(piece.data for piece in pieces) == b"try 1\nbegan\ntry 2\n"


def test_following_a_task_ends_with_it(queue):
    job = queue.submit(sh('echo hi; [ "$SLOTWISE_TASK_ID" = 1 ] || sleep 600'), array="1-9")
    assert [piece.data for piece in queue.read(f"{job}_1", follow=True)] == [b"hi\n"]
    until(lambda: queue.job(job).running == 2)


def test_the_history_can_be_replayed(queue):
    queue.run(["true"] * 3)
    assert len(slotwise.replay(queue.history()).jobs) == 3
