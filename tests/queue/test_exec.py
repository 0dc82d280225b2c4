"""`slotwise exec`, on real ptys and pipes."""

import fcntl
import json
import os
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
from contextlib import suppress

import pytest

import slotwise
from slotwise.errors import InputError
from tests.queue.rig import is_alive, until

EXEC = [sys.executable, "-m", "slotwise", "exec"]
FOREVER = "echo $$ > pid; echo re''ady; exec sleep 1000"


class Terminal:
    """A pty, with a command as its session's leader."""

    def __init__(self, command, folder, **variables):
        self.master, self.slave = os.openpty()
        self.resize(30, 100)
        self.modes, self.shown = termios.tcgetattr(self.slave), b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", "--wait", "env", "--default-signal", *command],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            cwd=folder,
            env=os.environ | {"PS1": "$ ", "TERM": "dumb", "HOME": str(folder)} | variables,
        )

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            self.shown += os.read(self.master, 1 << 16)
        return self.shown.decode()

    def expect(self, text):
        try:
            until(lambda: text in self.read())
        except AssertionError:
            pytest.fail(f"{text!r} is not in {self.shown!r}")
        self.shown = self.shown.partition(text.encode())[2]

    def is_as_it_was(self):
        return termios.tcgetattr(self.slave) == self.modes

    def end(self):
        until(lambda: (self.read(), self.process.poll())[1] is not None, "the command's end")
        assert self.is_as_it_was()
        return self.process.returncode

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.slave)
        if self.master is not None:
            os.close(self.master)


@pytest.fixture
def terminal(rig):
    rig.start()
    made = []
    yield lambda *command, **variables: made.append(Terminal(command, rig.folder, **variables)) or made[-1]
    for each in made:
        each.close()


def run(rig, *arguments, **options):
    return subprocess.run([*EXEC, *arguments], capture_output=True, cwd=rig.folder, timeout=120, **options)


def pid_of_command(rig):
    return int(until(lambda: rig.lines("pid"))[0])


def test_pipes_carry_bytes_apart_and_the_exit_code_comes_back(rig):
    data = bytes(range(256)) * 4000
    script = 'cat; printf "$SLOTWISE_JOB_ID $SLOTWISE_CPUS ${LC_CTYPE-none}" >&2; exit 7'
    queue = slotwise.Queue()
    reading, writing = os.pipe()
    os.write(writing, b"more")
    os.close(writing)
    done = run(rig, "sh", "-c", f"cat /dev/fd/{reading}; {script}", input=data, pass_fds=[reading])
    os.close(reading)
    assert (done.returncode, done.stdout, done.stderr[:4]) == (7, b"more" + data, b"1 1 ")
    job = queue.job(1)
    assert (job.state, job.exit_code, job.name, job.command[:2]) == ("failed", 7, "sh", ["sh", "-c"])
    assert not list(rig.home.output(os.geteuid()).glob("*.sock"))

    queue.retry(1)
    assert queue.wait(1)[0].state == "failed"
    assert queue.output(1, "err").startswith("Nothing was run")


def test_python_gets_the_codes_that_a_shell_would_give(rig, capfd):
    queue, script = slotwise.Queue(), rig.folder / "plain"
    script.write_text('echo "$1 ${LC_CTYPE-none}"; yes | head -1; kill -USR1 $$')
    script.chmod(0o755)
    bare = dict.fromkeys(("LANG", "LC_ALL", "LC_CTYPE"))
    assert queue.exec([script, "a b"], env=bare) == 128 + signal.SIGUSR1
    assert capfd.readouterr() == ("a b none\ny\n", "")
    assert queue.job().exit_code == -signal.SIGUSR1
    assert queue.exec("no-such-program") == 127
    assert capfd.readouterr().err == "slotwise: cannot run 'no-such-program': command not found\n"
    assert queue.exec(["echo", "kept"], output=rig.folder / "out-%j") == 0
    assert (rig.lines("out-3"), capfd.readouterr().out) == (["kept"], "")
    with pytest.raises(InputError, match="--retries"):
        queue.exec("true", retries=1)


def test_limits_end_it_with_a_line(rig, capfd):
    queue = slotwise.Queue()
    assert queue.exec(["sleep", "1000"], time=1) > 128
    assert "job 1 reached its time limit of 1 s" in capfd.readouterr().err
    hog = "import time; kept = b'x' * (60 << 20); time.sleep(1000)"
    assert queue.exec([sys.executable, "-c", hog], memory=30) > 128
    assert "30 MB" in capfd.readouterr().err
    assert queue.attempts(2)[0].outcome == "memory"


def test_a_forced_pty_reads_a_pipe_to_its_end(rig):
    done = run(rig, "--pty", "--json", "sh", "-c", "test -t 0 -a -t 1 && wc -c", input=b"no newline")
    shown, brace, job = done.stdout.decode().partition("{")
    assert shown.endswith("10\r\n")
    assert json.loads(brace + job)["state"] == "done"


def test_a_shell_has_job_control_and_the_windows_size_through_a_restart(rig, terminal):
    screen = terminal(*EXEC, SHELL="bash")
    screen.type("echo in $SLOTWISE_JOB_ID $(stty size)\n")  # typed ahead
    screen.expect("in 1 30 100")
    rig.kill_for_good()
    screen.resize(40, 120)
    screen.type("until [ \"$(stty size)\" = '40 120' ]; do sleep .01; done; echo re''sized\n")
    screen.expect("resized")
    screen.type("sh -c \"echo re''ady; exec sed s/some/other/\"\n")
    screen.expect("ready")
    screen.type("\x1a")
    screen.expect("Stopped")
    screen.expect("s/some/other/")
    screen.type("fg\n")
    screen.expect("s/some/other/")
    screen.type("something\n")
    screen.expect("otherthing")
    screen.type("\x03")
    screen.expect("^C")
    screen.expect("\n")  # the shell's, once sed has died: until then it could still read a line
    screen.type("exit 5\n")
    assert screen.end() == 5
    assert (rig.job(1).state, rig.job(1).command) == ("failed", ["bash"])


def test_cancel_ends_a_shell_and_a_redirected_stream_is_kept_apart(rig, terminal):
    rig.start("[local]\ncpus = 2\n[queue]\ngrace = 1000\n")
    screen = terminal("sh", "-c", 'exec "$@" 2> errors', "sh", *EXEC, "bash", "--norc", "-i")
    screen.type("echo o''ut; echo e''rr >&2; sleep 1000 & echo $! > pid\n")
    screen.expect("out")
    child = pid_of_command(rig)
    rig.change("cancel", 1)
    assert screen.end() != 0
    assert "err" in rig.lines("errors")
    assert rig.lines("errors")[-1].endswith("slotwise: job 1 was cancelled")
    assert not is_alive(child)


def test_it_says_why_it_waits_and_ctrl_c_cancels(rig, terminal):
    rig.wait(rig.submit("sleep 1000", cpus=2), started=True)
    screen = terminal(*EXEC, "touch", "ran")
    screen.expect("job 2 waits: other jobs have the cpus that it needs")
    screen.type("\x03")
    assert (screen.end(), rig.job(2).state) == (130, "cancelled")

    screen = terminal(*EXEC, "--after-any", "1", "echo", "ran")
    screen.expect("job 3 waits: after job 1")
    rig.kill_for_good()
    rig.change("cancel", 1)
    screen.expect("job 3 has started\r\nran")
    assert screen.end() == 0


@pytest.mark.parametrize("flags", [["--hold"], []], ids=["waiting", "running"])
def test_a_client_that_is_killed_leaves_no_job_and_no_raw_terminal(rig, terminal, flags):
    # The outer shell keeps the terminal's session alive.
    script = 'sh -c \'echo $$ > client; exec "$@"\' sh "$@"; exec sleep 1000'
    screen = terminal("sh", "-c", script, "sh", *EXEC, *flags, "sh", "-c", f"trap '' HUP; {FOREVER}")
    screen.expect("it is held" if flags else "ready")
    assert screen.is_as_it_was() == bool(flags)
    os.kill(int(rig.lines("client")[0]), signal.SIGKILL)
    assert rig.wait(1).state != "done"
    assert flags or not is_alive(pid_of_command(rig))
    until(screen.is_as_it_was)
    until(lambda: not list(rig.home.output(os.geteuid()).glob("*.sock")))


def test_a_lost_terminal_ends_the_job(rig, terminal):
    screen = terminal(*EXEC, "sh", "-c", f"trap '' HUP; {FOREVER}")
    screen.expect("ready")
    os.close(screen.master)
    screen.master = None
    assert rig.wait(1).state == "cancelled"
    assert not is_alive(pid_of_command(rig))
    assert screen.process.wait(60) != 0


def test_term_ends_the_job_and_then_the_client(rig, terminal):
    screen = terminal(*EXEC, "sh", "-c", "trap 'echo tid''ied; exit' TERM; echo re''ady; sleep 1000 & wait")
    screen.expect("ready")
    screen.process.terminate()
    screen.expect("tidied\r\nslotwise: job 1 was cancelled")
    assert (screen.end(), rig.job(1).state) == (-signal.SIGTERM, "cancelled")


def test_without_a_pty_the_terminals_signals_reach_the_command(rig, terminal):
    def state():
        with suppress(OSError), open(f"/proc/{pid_of_command(rig)}/stat") as file:  # noqa: PTH123
            return file.read().rpartition(") ")[2][0]

    screen = terminal("bash", "--norc")
    screen.type(f"{shlex.join([*EXEC, 'sh', '-c', FOREVER])} | cat\n")
    screen.expect("ready")
    screen.type("\x1a")
    screen.expect("Stopped")
    until(lambda: state() == "T")
    screen.type("fg\n")
    until(lambda: state() == "S")
    screen.type("\x03")
    assert rig.wait(1).exit_code == -signal.SIGINT
    screen.type("echo ${PIPESTATUS[0]}!\n")
    screen.expect("130!")
