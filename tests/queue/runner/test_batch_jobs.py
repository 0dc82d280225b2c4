"""What a runner does for a job with a script, files, variables, a warning or signals."""

import os
import pwd
import re
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from slotwise.queue.messages import Ended, Files, SetLimit, Signal, Stop, TimeWarning
from tests.queue.runner.driver import eventually
from tests.testbed.components import require_namespaces

FOR_EVER = "while :; do sleep 0.05; done"


def test_a_batch_script_runs_as_a_copy_that_goes_with_its_seat(runner):
    script = b'#!/bin/sh -e\necho "$0" "$1"; test -x "$0"\n'
    ended = runner.run(command=["gone.sh", "one"], script=script, runs_copy=True)
    copy, argument = runner.printed(ended.seat).split()
    assert (ended.outcome, argument, copy.rpartition("/")[2]) == ("done", "one", "slurm_script")
    assert [path.name for path in (runner.output / "1").iterdir()] == ["0"]
    ended = runner.run(command=["gone.sh"], script=b"#!/no/bash\n", runs_copy=True)
    assert (ended.code, ended.note) == (127, "cannot run 'gone.sh': its interpreter '/no/bash' is missing")


def test_a_copy_runs_where_nothing_may_be_executed(tmp_path, pytestconfig):
    require_namespaces()
    program = f"""if True:
        from pathlib import Path
        from tests.queue.runner.driver import Driver
        runner = Driver(Path({str(tmp_path)!r}))
        runner.run(command=["x"], script=b"#!/usr/bin/env sh\\necho ran", runs_copy=True)
        print(runner.printed(1), end="")
        runner.hang_up()"""
    mount = 'mount -t tmpfs -o noexec tmpfs "$0" && exec "$@"'
    command = ["unshare", "--mount", "sh", "-c", mount, tmp_path, sys.executable, "-c", program]
    assert subprocess.check_output(command, cwd=pytestconfig.rootpath) == b"ran\n"


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_submitted_script_keeps_its_text_and_finds_what_lies_beside_it(runner, is_edited):
    (folder := runner.home / "bin").mkdir()
    (folder / "beside.py").write_text("print('found')\n")
    scripts = {
        '#!/bin/bash -eu\necho "$0" "$1"': "bin/job x\n",
        'echo "$0" "$1"': "bin/job x\n",
        '#!/bin/bash\n[[ $BASH_SOURCE == "$0" ]] && cat "$(dirname "$BASH_SOURCE")"/b*': "print('found')\n",
        f"#!{sys.executable} -BS\nimport beside": "found\n",
    }
    for text, printed in scripts.items():
        (folder / "job").write_text("exit 9" if is_edited else text)
        ended = runner.run(command=["bin/job", "x"], script=text.encode())
        assert runner.printed(ended.seat) == printed
    assert sorted(path.name for path in folder.iterdir()) == ["beside.py", "job"]


def test_streams_go_to_the_files_that_patterns_name(runner):
    (runner.home / "in-0").write_text("read\n")
    files = Files(b"%x-%A_%a.out", input=b"in-%a")
    line, both = "echo 1; echo 2 >&2; cat", runner.home / "fit-1_0.out"
    both.write_text("older and longer than the new\n")
    ended = runner.run(line, files=files, name="fit", is_array=True)
    assert both.read_text() == runner.printed(1) == "1\n2\nread\n"
    assert (ended.printed, ended.stdout_bytes, ended.stderr_bytes) == (True, None, None)
    runner.run(line, line, files=Files(b"o", b"e", appends=True), umask=0o027)
    assert [(runner.home / name).read_text() for name in "oe"] == ["1\n1\n", "2\n2\n"]
    assert (runner.home / "o").stat().st_mode & 0o777 == 0o640
    assert not runner.run(line, files=Files(b"/dev/null")).printed
    assert runner.printed(runner.run(line, files=Files(error=b"/dev/null")).seat) == "1\n"


def test_a_file_that_cannot_be_opened_fails_the_task_by_name(runner):
    os.mkfifo(runner.home / "unread")
    for files, verb, name in [
        (Files(b"unread/out"), "write", "unread/out"),
        (Files(b"out", b"unread"), "write", "unread"),
        (Files(input=b"in"), "read", "in"),
        (Files(input=b"unread"), "read", "unread"),
        (Files(input=b"output"), "read", "output"),
    ]:
        ended = runner.run("touch ran", files=files)
        assert (ended.outcome, ended.code) == ("failed", 1)
        assert ended.note.startswith(f"cannot {verb} '{runner.home / name}': ")
    assert not (runner.home / "ran").exists()
    runner.run("echo made", files=Files(b"new/folders/out"))
    assert (runner.home / "new/folders/out").read_text() == "made\n"
    with os.fdopen(os.open(runner.home / "unread", os.O_RDWR), "wb", 0) as pipe:
        seat = runner.start("echo $$ > pid; head -n 1", files=Files(input=b"unread"))
        runner.pid_in("pid")
        pipe.write(b"late\n")
        assert (runner.wait(Ended, seat).outcome, runner.printed(seat)) == ("done", "late\n")


@pytest.mark.skipif(os.getuid() != 0, reason="needs root")
def test_a_shared_queues_runner_opens_files_and_scripts_as_its_user(launched):
    uid = pwd.getpwnam("nobody").pw_uid
    with tempfile.TemporaryDirectory() as name:
        os.chown(folder := Path(name), uid, -1)
        (folder / "roots").touch(0o600)
        runner = launched(uid=uid, output=folder / "output")
        job = {"command": ["x"], "script": b"echo ran", "runs_copy": True, "directory": bytes(folder)}
        for files in (Files(b"roots"), Files(input=b"roots"), Files(input=b"/proc/self/environ")):
            assert runner.run(files=files, **job).note.endswith("Permission denied")
        runner.run(files=Files(b"own"), **job)
        assert ((folder / "own").read_text(), (folder / "own").stat().st_uid) == ("ran\n", uid)


def test_each_task_has_its_own_variables(runner):
    line, patterns = "echo $INDEX ${AGAIN-unset}", {b"INDEX": b"%a", b"AGAIN": b"%R"}
    runner.run(line, line, task_variables=patterns, is_array=True, variables={b"AGAIN": b"7"})
    assert [runner.printed(1, task) for task in (0, 1)] == ["0 unset\n", "1 unset\n"]


def test_a_signal_reaches_only_those_it_is_for(runner):
    (runner.home / "trap").write_text(
        f'for s in WINCH URG CONT; do trap "echo $s >> $1" $s; done; echo $$ > $1.pid; {FOR_EVER}'
    )
    seat = runner.start("SLURM_STEP_ID=0 sh trap step & sh trap child & exec sh trap main")
    for name in ("step", "child", "main"):
        runner.pid_in(f"{name}.pid")
    runner.send(
        Signal(seat, frozenset([5]), signal.SIGKILL, "all"),
        Signal(seat, frozenset([0]), signal.SIGWINCH, "main"),
        Signal(seat, frozenset([0]), signal.SIGURG, "steps"),
        Signal(seat, frozenset([0]), signal.SIGCONT, "all"),
    )
    paths = [runner.home / name for name in ("step", "child", "main")]
    expected = [{"URG", "CONT"}, {"CONT"}, {"WINCH", "CONT"}]
    eventually(lambda: [path.exists() and set(path.read_text().split()) for path in paths] == expected)


def test_a_new_limit_moves_the_warning_and_the_end(runner):
    line = f'trap "echo $$ > warned" USR1; echo $$ > pid; {FOR_EVER}'
    warning = TimeWarning(signal.SIGUSR1, 9999, "main")
    seat = runner.start(line, limit=20_000, warning=warning, files=Files(b"out"), runs_copy=True)
    runner.pid_in("pid")
    runner.send(SetLimit(seat, 10_000))
    runner.pid_in("warned")
    runner.send(SetLimit(seat, 1))
    assert runner.wait(Ended, seat).outcome == "timeout"
    said = r"slotwise: error: \*\*\* JOB 1 ON \S+ CANCELLED AT [-\dT:]{19} DUE TO TIME LIMIT \*\*\*\n"
    assert re.match(said, (runner.home / "out").read_text())


def test_only_a_batch_jobs_file_is_told_of_its_end(runner):
    seat = runner.start("echo $$ > pid; exec sleep 99", files=Files(b"out"))
    runner.pid_in("pid")
    runner.send(Stop(seat, "cancelled"))
    assert runner.wait(Ended, seat).outcome == "cancelled"
    assert (runner.home / "out").read_text() == ""


def test_usage_covers_orphans_and_leaves_out_the_runner(runner):
    tiny = runner.run("true")
    assert (tiny.peak_memory, 0 < tiny.cpu_seconds < 0.1) == (1, True)
    (runner.home / "work.py").write_text(
        "import time\nheld = b'x' * (80 << 20)\nwhile time.process_time() < 0.2: pass\n"
    )
    other = runner.start("exec sleep 99")
    ended = runner.run(f"({sys.executable} -S work.py &) | cat")
    assert ended.cpu_seconds >= 0.2
    assert 80 <= ended.peak_memory < 110
    runner.send(Stop(other, "cancelled"))
    assert runner.wait(Ended, other).cpu_seconds < 0.1
