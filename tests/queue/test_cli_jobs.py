import json
import os
import pty
import signal
from pathlib import Path

import pytest

from tests.queue.rig import until

TASK = "$SLOTWISE_TASK_ID"


@pytest.fixture(autouse=True)
def in_folder(rig, monkeypatch):
    monkeypatch.chdir(rig.folder)


def states(cli):
    return [job["state"] for job in cli("status", "--json").json["jobs"]]


def test_a_first_job_needs_no_set_up_and_its_arguments_stay_text(cli):
    assert cli("submit", "printf", "%s|", "--wait", "$HOME", "a b", "*").out == "1\n"
    assert cli("wait").code == 0
    assert cli("logs").out == "--wait|$HOME|a b|*|"


def test_looking_makes_no_queue(cli, rig):
    assert "no jobs" in cli("status").out
    assert [cli(*words.split()).code for words in ("wait", "cancel --all", "server stop")] == [0, 0, 0]
    assert [cli(*words.split()).code for words in ("logs", "status 1", "wait 1", "retry")] == [2] * 4
    none = cli("server", "status", "--json")
    assert (none.code, json.loads(none.out)) == (3, {"pid": None})
    assert not rig.home.root.exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["submit"], "there is no command"),
        (["submit", "echo a > b"], "sh -c 'echo a > b'"),
        (["submit", "--cpus", "0", "true"], "--cpus must be"),
        (["submit", "--gpus", 10**30, "true"], "--gpus must be"),
        (["submit", "--memory", "lots", "true"], "not a size"),
        (["submit", "--time", "0", "true"], "--time must be"),
        (["submit", "--array", "9-1", "true"], "runs backwards"),
        (["submit", "--array", "1-9%x", "true"], "1-100%4"),
        (["submit", "--resource", "seats=a", "true"], "--resource seats must be"),
        (["submit", "--resource", "seats", "true"], "NAME=N"),
        (["submit", "--after", "x", "true"], "not an id"),
        (["cancel"], "--all"),
        (["cancel", "1", "--all"], "not both"),
        (["cancel", ""], "not an id"),
        (["cancel", "1_"], "not a range of tasks"),
        (["forget"], "--all"),
        (["run", "missing.txt"], "missing.txt: cannot read it"),
    ],
)
def test_bad_usage_is_explained(cli, rig, arguments, problem):
    outcome = cli(*arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert problem in outcome.err
    assert not rig.home.exists()


def test_a_program_may_have_a_space_in_its_name(cli, rig):
    (rig.folder / "my tool").symlink_to("/bin/true")
    assert cli("submit", "--wait", "./my tool").code == 0


def test_a_failure_shows_in_wait_status_and_logs(cli):
    script = f"echo out {TASK}; echo err {TASK} >&2; [ {TASK} != 3 ] || exit 7"
    waited = cli("submit", "--array", "1-5:2%1", "--wait", "--", "sh", "-c", script)
    assert (waited.code, waited.out) == (1, "1\n")
    assert "Job 1 failed: 2 done, 1 failed" in waited.err
    assert "2/3" in cli("status").out
    assert "1_3" in (detail := cli("status", 1).out) and "exit 7" in detail
    assert [each["task"] for each in cli("status", 1, "--json").json["attempts"]] == [3]
    whole, one = cli("logs", 1), cli("logs", "1_3", "--stderr")
    assert (whole.out, whole.err[:18]) == ("out 1\nout 3\nout 5\n", "==> 1_1 <==\nerr 1\n")
    assert (one.out, one.err) == ("", "err 3\n")
    assert Path(cli("logs", "1_5", "--json").json["logs"][0]["stdout"]).read_text() == "out 5\n"
    assert cli("retry").out == "Queued again: job 1\n"


def test_logs_say_why_there_are_none(cli):
    cli("submit", "--wait", "no-such-program")
    assert "command not found" in cli("logs").err
    assert "no attempt 2" in cli("logs", "--attempt", 2).err


def test_changes_say_what_they_did(cli):
    for array in ("1-10", "1", "1"):
        cli("submit", "--hold", "--array", array, "true")
    assert cli("cancel", "1_1-4").out == "Cancelled: job 1 (4 tasks)\n"
    assert cli("cancel", "2-999999999").out == "Cancelled: jobs 2, 3\n"
    assert "Job 2 is cancelled" in cli("cancel", 2).out
    assert "whole jobs" in cli("hold", "1_5").err
    timed_out = cli("wait", 1, "--timeout", 0)
    assert (timed_out.code, "held job 1" in timed_out.err) == (124, True)
    assert cli("release", "--json").json["jobs"] == [1]
    assert cli("wait").code == 1
    assert "Nothing to forget" in cli("forget", "--older-than", "1d").out
    cli("forget", "1,2")
    assert states(cli) == ["cancelled"]


def test_a_reservation_keeps_jobs_waiting(cli):
    assert cli("reserve", "--wait").out == "1\n"
    cli("submit", "true")
    cli("submit", "--after", 2, "true")
    assert states(cli) == ["running", "waiting", "dependent"]
    cli("cancel", 1)
    assert cli("wait", 3).code == 0


def test_users_text_never_acts_on_the_terminal(cli):
    cli("submit", "--wait", "--name", "\x1b[2Jname\udcff", "\x1b[2Jmissing\udcff")
    for shown in (cli("status"), cli("status", 1), cli("wait", 1)):
        assert "\\x1b[2J" in shown.out + shown.err
        assert "\x1b" not in shown.out + shown.err


def test_a_bad_config_is_refused_and_a_good_one_reloaded(cli, rig):
    (file := rig.folder / "lab.toml").write_text("[local]\ncpus = 3\n")
    pid = cli("server", "start", "--cluster", "lab.toml", "--json").json["pid"]
    assert cli("server", "start", "--set", "local.cpus=many").code == 2
    assert "0 of 3 in use" in cli("server", "status").out
    file.write_text("[local]\ncpus = 5\n")
    reloaded = cli("server", "reload", "--json").json
    assert (reloaded["pid"], reloaded["resources"]["cpus"]) == (pid, 5)
    assert cli("server", "stop").out == "Stopped the server.\n"
    assert cli("server", "status").code == 3


def test_a_server_may_run_in_the_foreground(cli, rig, spawn):
    server = spawn("server", "start", "--foreground")
    assert until(rig.connection.describe).pid == server.pid
    cli("server", "stop")
    assert server.wait(60) == 0


@pytest.mark.parametrize("arguments", [["submit", "true"], ["status"]])
def test_the_quick_commands_import_nothing_heavy(rig, spawn, arguments):
    rig.start()
    process = spawn(*arguments, python_flags=["-X", "importtime"])
    imported = {line.rpartition("|")[2].strip() for line in process.communicate()[1].decode().splitlines()}
    assert (process.returncode, "slotwise.queue.sockets" in imported) == (0, True)
    assert not imported & {"polars", "rich", "sqlite3", "slotwise.engine", "subprocess"}


def test_the_live_screen_follows_the_queue_and_is_put_away(cli, spawn):
    cli("submit", "--hold", "true")
    ours, theirs = pty.openpty()
    watching, seen = spawn("status", "--watch", stdout=theirs), bytearray()
    os.close(theirs)

    def read_up_to(text):
        until(lambda: text in seen or seen.extend(os.read(ours, 4096)))

    read_up_to(b"held")
    cli("release")
    read_up_to(b"done")
    watching.send_signal(signal.SIGINT)
    read_up_to(b"\x1b[?1049l")
    assert watching.wait(60) == 0
    os.close(ours)
