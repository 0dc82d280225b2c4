"""What only a real process shows: signals, pipes, terminals and imports."""

import json
import os
import pty
import signal
from pathlib import Path

import pytest


@pytest.fixture
def slow_history(tmp_path):
    """A named pipe: a command that reads it waits for as long as the test likes."""
    os.mkfifo(tmp_path / "slow.swf")
    return tmp_path / "slow.swf"


@pytest.mark.parametrize("arguments", [["--version"], ["--help"], ["replay", "--help"]])
def test_help_never_imports_polars(spawn, arguments):
    _, imports = spawn(*arguments, python_flags=["-X", "importtime"]).communicate()
    assert b"click" in imports
    assert b"polars" not in imports


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_quiet(spawn, small_swf, flags):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("replay", small_swf, *flags, stdout=writer)
    os.close(writer)
    errors = [line for line in process.communicate()[1].splitlines() if not line.startswith(b"note:")]
    assert (process.returncode, errors) == (141, [])


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_disk_is_named(spawn, small_swf):
    with Path("/dev/full").open("w") as full:
        process = spawn("replay", small_swf, stdout=full)
    assert process.communicate()[1].startswith(b"slotwise: cannot write the output: ")
    assert process.returncode == 2


def test_an_interrupt_is_quiet(spawn, slow_history):
    process = spawn("replay", slow_history)
    with slow_history.open("w"):
        process.send_signal(signal.SIGINT)
    assert (*process.communicate(), process.returncode) == (b"", b"", 130)


def test_a_long_run_shows_progress_on_a_terminal(spawn, slow_history, small_swf):
    screen, terminal = pty.openpty()
    process = spawn("replay", slow_history, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    with os.fdopen(screen, "rb", buffering=0) as display:
        shown = b""
        while b"Replaying" not in shown:
            shown += display.read(1024)
        slow_history.write_text(small_swf.read_text())
        assert process.communicate()[0].startswith(b"slow.swf: replayed")


@pytest.fixture
def long_csv(tmp_path):
    """Too long for a write buffer, so that a failed write happens inside Polars."""
    rows = "".join(f"{job},{job**2},5,1\n" for job in range(20_000))
    (tmp_path / "long.csv").write_text(f"job_id,submit,run,cpus\n{rows}")
    return tmp_path / "long.csv"


@pytest.mark.parametrize("format", ["csv", "parquet", "swf", "maui"])
def test_a_file_written_to_a_closed_pipe_is_quiet(spawn, long_csv, format):
    reader, writer = os.pipe()
    os.close(reader)
    process = spawn("convert", long_csv, "/dev/stdout", "--to", format, stdout=writer)
    os.close(writer)
    assert (process.communicate()[1], process.returncode) == (b"", 141)


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_file_written_to_a_full_disk_is_named(cli, long_csv, format):
    outcome = cli("convert", long_csv, "/dev/full", "--to", format)
    assert (outcome.code, outcome.err) == (
        2,
        "slotwise: /dev/full: cannot write it: No space left on device\n",
    )


@pytest.mark.parametrize(("command", "flags"), [("convert", []), ("replay", ["--jobs-out"])])
def test_the_report_stays_out_of_a_file_on_stdout(spawn, cli, small_swf, tmp_path, command, flags):
    cli(command, small_swf, *flags, tmp_path / "jobs.csv")
    written, report = spawn(command, small_swf, *flags, "/dev/stdout").communicate()
    assert written == (tmp_path / "jobs.csv").read_bytes()
    assert b"Skipped" in report


def test_a_preset_on_an_swf_file_imports_no_settings(spawn, small_swf):
    _, imports = spawn(
        "replay", small_swf, "--policy", "sjf", python_flags=["-X", "importtime"]
    ).communicate()
    assert b"slotwise.formats.swf" in imports
    unneeded = (b"msgspec", b"cluster_file", b"report.charts", b"jinja2")
    assert not [name for name in unneeded if name in imports]


@pytest.mark.parametrize("python_flags", [[], ["-u"]])
def test_a_pipe_that_does_not_block_gets_all_of_the_output(spawn, tmp_path, python_flags):
    rows = "".join(f"{n},0,1,1,user{n}\n" for n in range(2000))
    (path := tmp_path / "jobs.csv").write_text(f"job_id,submit,run,cpus,user\n{rows}")
    ours, theirs = os.pipe()
    os.set_blocking(theirs, False)
    process = spawn("replay", path, "--procs", "1", "--json", stdout=theirs, python_flags=python_flags)
    os.close(theirs)
    with os.fdopen(ours, "rb") as pipe:
        assert len(json.load(pipe)["by_user"]) == 2000
    assert process.wait() == 0


def test_a_closed_output_is_an_error(spawn, small_swf):
    process = spawn("replay", small_swf, preexec_fn=lambda: os.close(1))
    assert (process.communicate()[1], process.returncode) == (
        b"slotwise: cannot write the output: it is closed\n",
        2,
    )
