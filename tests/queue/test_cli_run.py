import json
import os
import pty
import signal
import subprocess

import pytest

from tests.queue.rig import until

GATED = "echo 1 >> ran\ntouch began; until [ -e go ]; do sleep 0.01; done; echo 2 >> ran; echo late\n"


@pytest.fixture
def lines(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)
    rig.start()
    return rig.folder / "lines.txt"


def test_each_lines_output_comes_whole(cli, lines):
    meet = "touch at$SLOTWISE_TASK_ID; until [ -e at2 -a -e at3 ]; do sleep 0.01; done"
    lines.write_text("# two at once\n" + f"echo $SLOTWISE_TASK_ID; {meet}; echo $SLOTWISE_TASK_ID\n" * 2)
    outcome = cli("run", lines)
    assert (outcome.code, outcome.out in ("2\n2\n3\n3\n", "3\n3\n2\n2\n")) == (0, True)
    assert outcome.err.startswith("Job 1: 2 done in ")
    quiet = cli("run", lines, "--quiet")
    assert (quiet.code, quiet.out, quiet.err) == (0, "", "")


def test_a_second_run_does_only_what_failed(cli, rig, lines):
    lines.write_text("echo 1 >> ran\n\ncat input\n")
    failed = cli("run", lines)
    assert (failed.code, "line 3 failed (exit 1): cat input\n" in failed.err) == (1, True)
    (rig.folder / "input").write_text("found\n")
    resumed = cli("run", lines)
    assert (resumed.code, resumed.out, rig.lines("ran")) == (0, "found\n", ["1"])
    assert "1 of 2 lines done" in resumed.err


def test_more_at_once_than_there_are_cpus_gets_advice(cli, lines):
    lines.write_text("true\n" * 5)
    assert "cpus for 2 lines at once. For 4: " in cli("run", lines, "-j", 4).err
    assert "note" not in cli("run", lines, "-j", 2).err


def test_fresh_runs_every_line(cli, rig, lines):
    lines.write_text("echo 1 >> ran\necho no; false\n")
    cli("run", lines)
    document = json.loads(cli("run", lines, "--fresh", "--json").out)
    assert (document["already_done"], [each["task"] for each in document["failures"]]) == (0, [2])
    assert rig.lines("ran") == ["1", "1"]


def test_only_a_lines_last_attempt_is_printed(cli, lines):
    lines.write_text("echo a$SLOTWISE_ATTEMPT; [ $SLOTWISE_ATTEMPT = 2 ]\necho b$SLOTWISE_ATTEMPT; false\n")
    outcome = cli("run", lines, "--retries", 2)
    assert (outcome.code, outcome.out, outcome.err.count("line ")) == (1, "a2\nb3\n", 1)


def test_lines_may_come_from_stdin(lines, spawn):
    process = spawn("run", "-", "-j", "1", stdin=subprocess.PIPE)
    assert process.communicate(b"echo a\r\nprintf '\\377'")[0] == b"a\n\xff"


@pytest.mark.parametrize(
    ("how", "left"),
    [(signal.SIGINT, "cancelled"), (signal.SIGTERM, "cancelled"), (signal.SIGHUP, "running")],
)
def test_an_interrupted_run_resumes(cli, rig, lines, spawn, how, left):
    lines.write_text("echo ready\n" + GATED)
    process = spawn("run", lines, "-j", "1")
    assert process.stdout.readline() == b"ready\n"
    until((rig.folder / "began").exists)
    process.send_signal(how)
    assert process.wait(60) != 0
    assert rig.job(1).state == left
    again = spawn("run", lines, "-j", "1")
    assert b"2 of 3 lines done" in again.stderr.readline()
    (rig.folder / "go").touch()
    assert (again.communicate()[0], again.returncode, rig.lines("ran")) == (b"ready\nlate\n", 0, ["1", "2"])


def test_every_line_that_is_done_at_an_interruption_has_been_printed(rig, lines, spawn):
    lines.write_text("echo $SLOTWISE_TASK_ID; sleep 0.01\n" * 5000 + "sleep 1000\n")
    process = spawn("run", lines, bufsize=0)
    first = process.stdout.readline()
    process.terminate()
    rest, said = process.communicate()
    assert (process.returncode, len((first + rest).split())) == (143, rig.job(1).done)
    assert said == b"Cancelled job 1. The same command resumes it.\n"


def test_a_terminal_shows_progress(rig, lines, spawn, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    lines.write_text(GATED)
    ours, theirs = pty.openpty()
    process, seen = spawn("run", lines, stderr=theirs), bytearray()
    os.close(theirs)
    until(lambda: b"1/2" in seen or seen.extend(os.read(ours, 4096)))
    (rig.folder / "go").touch()
    assert process.communicate()[0] == b"late\n"
    os.close(ours)
