import os
import resource
import signal
import subprocess

import pytest

from slotwise.queue.messages import Began, Ended, Returned, Stop
from slotwise.queue.runner import processes
from slotwise.queue.runner.spawning import ShellRules


def script(folder, name, text, mode=0o755):
    (folder / name).write_text(text)
    (folder / name).chmod(mode)


def test_a_task_has_its_directory_variables_and_umask(runner, tmp_path):
    variables = {b"PWD": b"/etc", b"ODD": b"a b", b"SLOTWISE_TASK_ID": b"9"}
    runner.run("true", "env", variables=variables)
    assert dict(line.split("=", 1) for line in runner.printed(1, 1).splitlines()) == {
        "PATH": "/usr/bin:/bin",
        "PWD": str(tmp_path),
        "ODD": "a b",
        "SLOTWISE_JOB_ID": "1",
        "SLOTWISE_TASK_ID": "1",
        "SLOTWISE_ATTEMPT": "1",
        "SLOTWISE_SEAT": f"{runner.id}:1",
    }
    runner.run("touch made", umask=0o027)
    assert (tmp_path / "made").stat().st_mode & 0o777 == 0o640


def test_a_task_inherits_nothing_of_the_runners_state(launched):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, limits[1]))
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD, signal.SIGUSR1])
    try:
        runner = launched()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    for _ in range(20):  # these take the runner past 64 descriptors
        runner.start("sleep 99")
    seat = runner.run("grep -E Sig[BI] /proc/self/status", "ls /proc/self/fd", "cat", "ulimit -n").seat
    blocked, ignored = (int(word, 16) for word in runner.printed(seat, 0).split()[1::2])
    assert (blocked, ignored & 0x7FFFFFFF) == (0, 0)
    assert [runner.printed(seat, task) for task in (1, 2, 3)] == ["0\n1\n2\n3\n", "", "64\n"]


LINES = {
    "direct": ["true", "false", "ls -d . ..", "./bare x=1", "./forbidden", "missing a", "/etc", "expr 7 % 4"],
    "sh": [
        "",
        "exit 3",
        "true a",
        "echo hi >> f",
        "A=1 printenv A",
        "seq 3 | tac; echo é >&2",
        "echo $SLOTWISE_ATTEMPT",
    ],
    "bash": [
        "exit -1",
        *(
            "echo {1..3}",
            "[[ a < b ]]",
            "source ./bare",
            "echo a &> f; cat f",
            "echo -e 'a\\tb'",
            "echo -e a",
        ),
        *(
            "ls missing |& wc -l",
            "cat <<< a",
            "A=1; A+=2; printenv A",
            "test a == a",
            "echo a >& f",
            "echo ~",
        ),
        *("true; time -p true 2> f", "echo $((2 ** 3)) # a", "echo $BASH_VERSINFO", "! true"),
    ],
}


@pytest.mark.parametrize("way", LINES)
def test_a_line_takes_the_cheapest_way_to_what_bash_gives(runner, tmp_path, way):
    script(tmp_path, "bare", "echo {a,b} $1\n")
    script(tmp_path, "forbidden", "echo\n", 0o644)
    dialect, environment = ShellRules({}), {"PATH": "/usr/bin:/bin", "SLOTWISE_ATTEMPT": "1"}
    for line in LINES[way]:
        is_direct, is_sh = dialect.plain_words(line.encode()), dialect.suits_any_shell(line.encode())
        assert ("direct" if is_direct else "sh" if is_sh else "bash") == way, line
        expected = subprocess.run(["bash", "-c", line], cwd=tmp_path, env=environment, capture_output=True)
        ended = runner.run(line)
        found = (ended.code, runner.printed(ended.seat), bool(runner.printed(ended.seat, stream="err")))
        assert found == (expected.returncode, expected.stdout.decode(), bool(expected.stderr)), line


def test_an_exported_function_comes_before_a_program(runner):
    runner.run("ls", "ls | cat", variables={b"BASH_FUNC_ls%%": b"() { echo mine\n}"})
    assert runner.printed(1, 0) == runner.printed(1, 1) == "mine\n"


def test_a_command_is_found_on_the_jobs_path_and_its_words_stay_whole(runner, tmp_path):
    script(tmp_path, "bare", 'echo "$1"\n')
    runner.run(command=["bare", "a  $b;"], variables={b"PATH": b"/nowhere:."})
    assert runner.printed(1) == "a  $b;\n"


@pytest.mark.parametrize(
    ("settings", "code", "note"),
    [
        ({"command": ["missing"]}, 127, "cannot run 'missing': command not found"),
        ({"command": ["./forbidden"]}, 126, "Permission denied"),
        ({"command": ["./windows"]}, 127, "interpreter"),
        ({"command": ["true"], "directory": b"/no/where"}, 126, "directory '/no/where': No such"),
        ({"command": ["true", "x" * 200_000]}, 126, "too long"),
        ({"command": ["true", "a\0b"]}, 126, "null"),
        ({"command": ["true"], "variables": {b"A=B": b""}}, 126, "variable"),
        ({"command": [""]}, 127, "not found"),
    ],
)
def test_a_command_that_cannot_start_fails_with_a_note(runner, tmp_path, settings, code, note):
    script(tmp_path, "forbidden", "", 0o644)
    script(tmp_path, "windows", "#!/bin/sh\r\n")
    ended = runner.run("", "", **settings)
    assert (ended.outcome, ended.code) == ("failed", code)
    assert note in ended.note
    assert runner.run("true").outcome == "done"


def test_a_line_that_names_no_command_has_a_note_too(runner):
    ended = runner.run("missing 1")
    assert (ended.code, ended.note) == (127, "cannot run 'missing': command not found")


def test_a_signal_is_a_failure(runner):
    ended = runner.run("kill -USR1 $$")
    assert (ended.outcome, ended.code) == ("failed", -signal.SIGUSR1)


def test_the_window_returns_tasks_while_a_long_one_runs(runner):
    seat = runner.start("sleep 99", "true", "true", window=0.05)
    assert runner.wait(Returned, seat).tasks == [1, 2]
    began = runner.wait(Began, seat)
    main = processes.look_up(began.pid)
    assert (main.born, main.session, main.parent) == (began.born, began.pid, runner.pid)


def test_the_first_task_starts_whatever_the_window(runner):
    seat = runner.start("true", "true", window=0)
    assert (runner.wait(Ended, seat).task, runner.wait(Returned, seat).tasks) == (0, [1])


def test_a_stop_spares_what_it_names_and_returns_the_rest(runner, tmp_path):
    os.mkfifo(tmp_path / "gate")
    seat = runner.start("cat gate", "true")
    runner.send(Stop(seat, "cancelled", frozenset([0])))
    assert runner.wait(Returned, seat).tasks == [1]
    (tmp_path / "gate").write_text("open")
    assert runner.wait(Ended, seat).outcome == "done"


def test_a_long_batch_leaves_no_descriptor_or_file(runner):
    before = len(processes.open_files(runner.pid))
    runner.run(*["true"] * 300)
    assert [report.task for report in runner.reports if isinstance(report, Ended)] == list(range(300))
    assert len(processes.open_files(runner.pid)) <= before + 2
    assert not any(runner.output.iterdir())
