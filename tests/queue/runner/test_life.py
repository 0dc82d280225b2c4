import os
import pwd
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from slotwise.queue.messages import Began, Ended, Hello, Reports, Returned
from slotwise.queue.runner import launch, processes
from slotwise.queue.runner.launch import read_saved_reports
from slotwise.queue.runner.processes import boot_id, kill_orphans
from tests.queue.runner.driver import eventually, fill, is_alive


def ends(hello):
    reports = hello.unheard.reports if hello else []
    return [(report.seat, report.outcome, report.code) for report in reports if isinstance(report, Ended)]


def wait_for_exit(runner):
    eventually(lambda: not is_alive(runner.pid))
    return read_saved_reports(runner.folder, runner.id)


def test_a_runner_is_detached_and_ignores_a_terminals_signals(runner):
    process = processes.look_up(runner.pid)
    assert process.session == runner.pid and process.parent != os.getpid()
    for number in (signal.SIGHUP, signal.SIGINT):
        os.kill(runner.pid, number)
    assert runner.run("true").outcome == "done"


def test_an_idle_runner_never_wakes(runner):
    def switches():
        return Path(f"/proc/{runner.pid}/status").read_text().split("ctxt_switches", 1)[1]

    def is_still():
        before = switches()
        subprocess.run(["sleep", "0.3"])
        return switches() == before

    runner.run("true", "true", memory=100, limit=1)
    runner.wait(Began, runner.start("sleep 99"))
    assert eventually(is_still)


def test_a_new_connection_replaces_the_old_and_repeats_what_was_not_heard(runner):
    runner.run("true")
    runner.send(heard=len(runner.reports))
    runner.run("exit 2")
    runner.wait(Began, runner.start("sleep 99"))
    with runner.socket, runner.stream as old:
        hello = runner.connect()
        assert old.read() == b""
    assert (hello.seats, ends(hello)) == ([3], [(2, "failed", 2)])


def test_results_are_saved_while_the_server_is_away_and_the_runner_then_exits(runner, tmp_path):
    for gate in "ab":
        os.mkfifo(tmp_path / gate)
        runner.wait(Began, runner.start(f"cat {gate}; exit 4"))
    runner.hang_up()
    (tmp_path / "a").write_text("")
    assert eventually(lambda: ends(read_saved_reports(runner.folder, runner.id))) == [(1, "failed", 4)]
    assert not read_saved_reports(runner.folder, runner.id).is_final
    (tmp_path / "b").write_text("")
    final = wait_for_exit(runner)
    assert (final.is_final, final.seats, ends(final)) == (True, [], [(1, "failed", 4), (2, "failed", 4)])


def test_a_runner_that_cannot_save_stays(small_disk, launched):
    runner = launched(small_disk)
    ballast = fill(small_disk)
    runner.run("true", directory=b"/")
    runner.hang_up()
    subprocess.run(["sleep", "0.2"])
    assert ends(runner.connect()) == [(1, "done", 0)]
    runner.hang_up()
    ballast.unlink()
    assert ends(wait_for_exit(runner)) == [(1, "done", 0)]


def test_a_torn_write_leaves_the_words_before_it(tmp_path):
    path, hellos = (
        launch.saved_reports_path(tmp_path, "r"),
        [Hello("r", "1", [n], Reports(1, [])) for n in (1, 2)],
    )
    assert read_saved_reports(tmp_path, "r") is None
    with path.open("wb") as file:
        saved = launch.SavedReports(file.fileno())
        assert all(saved.save(hello) for hello in hellos)
    whole = path.read_bytes()
    assert read_saved_reports(tmp_path, "r") == hellos[1]
    for size in range(len(whole) // 2, len(whole)):
        for padding in (b"", bytes(99)):
            path.write_bytes(whole[:size] + padding)
            assert read_saved_reports(tmp_path, "r") == hellos[0]


def test_term_ends_the_tasks_as_lost(runner):
    began = runner.wait(Began, runner.start("sleep 99", "true"))
    os.kill(runner.pid, signal.SIGTERM)
    assert runner.wait(Ended, 1).outcome == "lost"
    assert runner.wait(Returned, 1).tasks == [1]
    assert ends(wait_for_exit(runner)) == [(1, "lost", -signal.SIGTERM)]
    assert not is_alive(began.pid)


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_a_shared_queues_runner_is_its_user_in_all_but_its_last_words(launched):
    user = pwd.getpwnam("nobody")
    with tempfile.TemporaryDirectory() as folder:
        os.chown(folder, user.pw_uid, -1)
        runner = launched(uid=user.pw_uid, output=Path(folder, "output"))
        runner.run("id -u > /dev/stdout; id -G", directory=b"/")
        assert runner.printed(1).split() == [str(user.pw_uid), str(user.pw_gid)]
        assert {path.stat().st_uid for path in Path(folder).rglob("*")} == {user.pw_uid}
        assert "Permission denied" in runner.run("true", directory=bytes(runner.folder)).note
        assert runner.run("setsid sleep 99 & true", directory=b"/").outcome == "done"
        runner.hang_up()
        assert len(ends(wait_for_exit(runner))) == 3


def test_a_dead_runners_tasks_are_found_by_marker_session_and_descent(runner):
    def sleeper(name):
        return f"sh -c 'echo $$ > {name}; exec sleep 99'"

    runner.start(f"(setsid {sleeper('marked')} &); sleep 99")
    line = f"(env -i {sleeper('mate')} &); setsid env -i {sleeper('child')} & exec env -i sleep 99"
    began = runner.wait(Began, runner.start(line))
    leader = runner.wait(Began, runner.start(f"env -i {sleeper('orphan')} & wait"))
    pids = [began.pid, *map(runner.pid_in, ("marked", "mate", "child", "orphan"))]
    os.kill(runner.pid, signal.SIGKILL)
    os.kill(leader.pid, signal.SIGKILL)
    kill_orphans(runner.id, os.getuid(), [(each.pid, each.born) for each in (began, leader)], boot_id())
    assert not any(map(is_alive, pids))


def test_a_reused_pid_another_boot_user_or_runner_is_left_alone():
    name, uid = os.urandom(6).hex(), os.getuid()
    with subprocess.Popen(
        ["cat"], stdin=-1, start_new_session=True, env={"SLOTWISE_SEAT": f"{name}0:1"}
    ) as other:
        pid, born = processes.look_up(other.pid).identity
        kill_orphans(name, uid, [(pid, born - 1)], boot_id())
        kill_orphans(name, uid, [(pid, born)], "another boot")
        kill_orphans(f"{name}0", uid + 1, [(pid, born)], boot_id())
        assert other.poll() is None
        kill_orphans(name, uid, [(pid, born)], boot_id())
        assert other.wait() == -signal.SIGTERM
