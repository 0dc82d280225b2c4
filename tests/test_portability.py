"""Replays, and advice on them, need nothing of Linux. Python runs here without what Windows lacks."""

import json
import os
import subprocess
import sys

import pytest

WINDOWS = r"""
import os, platform, select, signal, socket, sys, time
import selectors, subprocess, shutil, pathlib  # these choose their ways as they are imported

for module in "pwd grp fcntl resource termios tty pty syslog".split():
    sys.modules[module] = None
LACKS = {
    os: "fork forkpty register_at_fork uname sysconf statvfs sched_getaffinity getuid geteuid getgid getegid"
    " getgroups getpgid killpg setsid nice getloadavg chown fchown fchmod mkfifo pread wait4 pidfd_open"
    " posix_spawn environb O_PATH O_NOFOLLOW O_CLOEXEC O_NONBLOCK O_DIRECTORY",
    signal: "SIGPIPE SIGKILL SIGHUP SIGQUIT SIGUSR1 SIGCHLD SIGALRM SIGSTOP alarm setitimer pthread_sigmask",
    socket: "AF_UNIX SO_PEERCRED",
    select: "epoll",
    time: "tzset clock_gettime",
}
# Windows answers these in ways of its own.
usage, system = shutil.disk_usage("."), platform.uname()
shutil.disk_usage, platform.uname = lambda path: usage, lambda: system
for module, names in LACKS.items():
    for name in names.split():
        module.__dict__.pop(name, None)

def no_proc(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and str(arguments[0]).startswith(("/proc", "/sys")):
        raise FileNotFoundError(2, "No such file or directory", arguments[0])
sys.addaudithook(no_proc)
os.stat = lambda path, stat=os.stat, **options: no_proc("open", [path]) or stat(path, **options)
"""

COMMANDS = [
    "--help",
    "replay jobs.csv --procs 4 --jobs-out out.parquet --report out.html",
    "replay jobs.csv --cluster local.toml",
    "replay jobs.csv --cluster slurm.conf",
    "replay jobs.csv --procs 4 --classes classes.toml",
    "stats jobs.csv --report out.html",
    "compare jobs.csv --procs 4 --vs procs=8 --shakes 1 --report out.html",
    "explain jobs.csv --procs 4 --report out.html --rules-out rules.toml",
    "tune jobs.csv --procs 4",
    "convert jobs.csv out.swf.gz --anonymize",
    "classes classes.toml",
    "slots slots.conf --cpus 4 --memory 8G",
    "slots local.toml",
    "snapshot saved.json --from jobs.csv --procs 4 --at 50",
    "showbf --from saved.json",
    "when --from jobs.csv --procs 4 --at 50 -c 2 -t 1h",
    "why 3 --from saved.json",
]
RUN_ALL = """
import json, sys
from slotwise.cli.app import run
assert not hasattr(__import__("os"), "uname")
for command in json.loads(sys.argv[1]):
    try:
        run(command.split())
    except SystemExit as exit:
        assert not exit.code, command
"""


@pytest.fixture
def on_windows(tmp_path):
    """Runs a program. The processes that it starts lack the same."""
    rows = "".join(f"{n},{10 * n},{100 * n},100,4,200,zo\u00eb{n % 2}\n" for n in range(12))
    files = {
        "sitecustomize.py": WINDOWS,
        "jobs.csv": f"job_id,submit,start,run,cpus,limit,user\n{rows}",
        "local.toml": "[local]\ncpus = 4\n",
        "slurm.conf": "NodeName=n1 CPUs=4\nPartitionName=batch Nodes=n1 Default=YES\n",
        "classes.toml": '[classes.normal]\npolicy = "FAIR_SHARE"\n',
        "slots.conf": "NUM_SLOTS = 2\n",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    path = os.pathsep.join(filter(None, (str(tmp_path), os.environ.get("PYTHONPATH"))))
    environment = os.environ | {"PYTHONPATH": path, "PYTHONIOENCODING": "cp1252:backslashreplace"}
    environment["POLARS_SKIP_CPU_CHECK"] = "1"  # which would take the path for Linux

    def call(*arguments):
        command = [sys.executable, *arguments]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, encoding="cp1252")

    return call


def test_every_command_of_a_replay_runs(on_windows):
    done = on_windows("-c", RUN_ALL, json.dumps(COMMANDS))
    assert done.returncode == 0, done.stderr
    assert "zo\u00eb1" in done.stdout


def test_slots_asks_for_the_memory_that_it_cannot_detect(on_windows):
    done = on_windows("-m", "slotwise", "slots", "slots.conf")
    assert (done.returncode, "--memory" in done.stderr) == (2, True), done.stderr
