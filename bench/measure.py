"""Times whole commands and functions, and prints each figure beside its target."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
REFERENCE = Path(os.environ.get("SLOTWISE_SHARED", ROOT.parent / "shared")) / "reference"
SLOTWISE = str(Path(sys.executable).with_name("slotwise"))


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float


def commands(count):
    """Distinct commands that do nothing, so that no program gains from a repeated one."""
    return [["/bin/true", str(number)] for number in range(count)]


def run(command):
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(f"failed: {process.args}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss / 1024, usage.ru_utime + usage.ru_stime)


def time_commands(*programs, rounds=5):
    """The median cost of each. They take turns, so that a busy moment hurts them alike."""
    costs = [[run(command) for command in programs] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*each, strict=True))) for each in zip(*costs, strict=True)]


def time_calls(*functions, rounds=5):
    """The median seconds of each, in turns."""
    seconds = [[_seconds(function) for function in functions] for _ in range(rounds)]
    return [statistics.median(each) for each in zip(*seconds, strict=True)]


def _seconds(function):
    started = time.perf_counter()
    function()
    return time.perf_counter() - started


def usage(pids):
    """These processes' cpu seconds, and their MB with shared pages divided among the sharers."""
    ticks = sum(
        sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) for pid in pids
    )
    return ticks / os.sysconf("SC_CLK_TCK"), megabytes(pids, "smaps_rollup", "Pss")


def megabytes(pids, file, field):
    return (
        sum(
            int(Path(f"/proc/{pid}/{file}").read_text().partition(f"\n{field}:")[2].split()[0])
            for pid in pids
        )
        / 1024
    )


def report(what, value, unit, detail="", at_least=None, at_most=None):
    verdict = ""
    if at_least is not None:
        verdict = f"{'met' if value >= at_least else 'MISSED'}: at least {at_least:g}"
    if at_most is not None:
        verdict = f"{'met' if value <= at_most else 'MISSED'}: at most {at_most:g}"
    print(f"{what:<66}{value:>8.2f} {unit:<10}{verdict:<22}{detail}", flush=True)


def in_namespaces(module, *arguments):
    """Runs a module with only loopback. All that it starts ends with it."""
    namespaces = ["--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
    as_root = ["--map-root-user"] if os.geteuid() else []
    # The shell stays, to reap orphans.
    script = 'PATH=$PATH:/usr/sbin ip link set lo up && "$@"; exit'
    command = [sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(
        ["unshare", *as_root, *namespaces, "bash", "-c", script, "-", *command], cwd=ROOT, check=True
    )
