"""The queue: short commands on two slots beside its peers, and what a command and a server cost.

Every tool gets the same distinct commands, and is timed from the first submission to the last end.

It runs in private network and process namespaces, since HyperQueue listens on every address.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from bench.measure import SLOTWISE, commands, in_namespaces, report, run, time_calls, time_commands

TASKS, ROUNDS = 8_000, 5
NO_OP = "/bin/true"
SPOOLER_LOT = 800
"""task-spooler holds about 900 tasks."""

HYPERQUEUE = """
import sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
streams = {} if sys.argv[1] == "True" else {"stdout": None, "stderr": None}
with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client, job = cluster.client(), Job()
    for line in open("commands.txt"):
        job.program(line.split(), **streams)
    time.sleep(1)
    started = time.perf_counter()
    client.wait_for_jobs([client.submit(job)])
    print(time.perf_counter() - started)
"""


def queue(scratch):
    in_namespaces("bench.dispatch", scratch)


def measure(scratch):
    os.chdir(scratch)
    os.environ["SLOTWISE_HOME"] = str(scratch / "home")
    run([SLOTWISE, "server", "start", "--set", "local.cpus=2"])
    _throughput("No output", commands(TASKS), False)
    _throughput("A line of output", [["/bin/echo", *rest] for _, *rest in commands(TASKS)], True)
    _commands()
    _million()


def _throughput(case, work, prints):
    """Where the commands print, each tool keeps their output or passes it on."""
    lines = [" ".join(command) for command in work]
    Path("commands.txt").write_text("".join(f"{line}\n" for line in lines))
    Path("arguments.txt").write_text("".join(f"{command[1]}\n" for command in work))
    tools = {
        "slotwise run": lambda: run([SLOTWISE, "run", "commands.txt"]).seconds,
        "xargs": lambda: run(["xargs", "-P2", "-n1", "-a", "arguments.txt", work[0][0]]).seconds,
    }
    if shutil.which("tsp"):
        tools["task-spooler"] = partial(_task_spooler, lines, prints, False)
        tools["task-spooler, submissions not timed"] = partial(_task_spooler, lines, prints, True)
    if shutil.which("parallel"):
        tools["GNU parallel"] = lambda: (
            run(["parallel", "-j2", "--joblog", "log", "-a", "commands.txt"]).seconds
        )
    if find_spec("hyperqueue"):
        tools["HyperQueue"] = partial(_hyperqueue, prints)
    for name in {"task-spooler", "GNU parallel", "HyperQueue"} - tools.keys():
        print(f"{name} is not installed, and is left out")
    seconds = {name: [] for name in tools}
    for turn in range(ROUNDS):
        for name, tool in tools.items():
            if not (turn and name in ("GNU parallel", "HyperQueue")):  # they are slow, and far behind
                seconds[name].append(tool())
    rates = {name: len(lines) / statistics.median(each) for name, each in seconds.items()}
    ours = rates.pop("slotwise run")
    report(f"{case}: slotwise run on 2 slots", ours, "tasks/s")
    queues = rates.keys() & {"task-spooler", "GNU parallel", "HyperQueue"}
    targets = {"xargs": 1.0 if prints else 1.1, max(queues, key=rates.get, default=None): 2}
    for name, rate in rates.items():
        target = targets.get(name)
        report(f"{case}: against {name}", ours / rate, "x", f"{rate:,.0f} tasks/s", at_least=target)


def _task_spooler(lines, keeps_output, is_queued_first):
    seconds = 0.0
    with tempfile.TemporaryDirectory(dir=Path.cwd()) as folder:
        variables = os.environ | {"TS_SOCKET": f"{folder}/socket", "TMPDIR": folder, "TS_SLOTS": "2"}
        os.mkfifo(gate := Path(folder, "gate"))

        def tsp(script):
            subprocess.run(["sh", "-c", script], env=variables, stdout=subprocess.DEVNULL, check=True)

        for first in range(0, len(lines), SPOOLER_LOT):
            submit = "; ".join(
                f"tsp {'' if keeps_output else '-n'} {each}" for each in lines[first:][:SPOOLER_LOT]
            )
            tsp(f"tsp -C; tsp -n -N 2 cat {gate}; {submit}" if is_queued_first else "tsp -C")
            timed = f": > {gate}" if is_queued_first else submit
            seconds += time_calls(partial(tsp, f"{timed}; tsp -w"), rounds=1)[0]
        tsp("tsp -K")
    return seconds


def _hyperqueue(keeps_output):
    done = subprocess.run(
        [sys.executable, "-c", HYPERQUEUE, str(keeps_output)], capture_output=True, check=True
    )
    return float(done.stdout.split()[-1])


def _commands():
    run([SLOTWISE, "slurm-commands", "slurm"])
    Path("job.sh").write_text(f"#!/bin/sh\n#SBATCH --time=1\n{NO_OP}\n")
    submitting = {"slotwise submit": [SLOTWISE, "submit", "--", NO_OP], "sbatch": ["slurm/sbatch", "job.sh"]}
    others = ([SLOTWISE, "status"], [sys.executable, "-c", "pass"])
    *costs, status, python = time_commands(*submitting.values(), *others, rounds=21)
    for name, cost in zip(submitting, costs, strict=True):
        detail = f"{1000 * cost.seconds:.0f} ms against {1000 * python.seconds:.0f} ms"
        report(
            f"{name}, against a bare Python's start", cost.seconds / python.seconds, "x", detail, at_most=4
        )
    report("slotwise status", 1000 * status.seconds, "ms", at_most=120)


def _million():
    accepted = run([SLOTWISE, "submit", "--array", "1-1000000", "--", NO_OP])
    report("Accepting an array of a million tasks", accepted.seconds, "s", at_most=1)
    time.sleep(10)
    pid = json.loads(subprocess.check_output([SLOTWISE, "server", "status", "--json"]))["pid"]
    run([SLOTWISE, "cancel", "--all"])
    peak = next(line for line in Path(f"/proc/{pid}/status").read_text().split("\n") if "VmHWM" in line)
    report(
        "The server's peak memory, after running it for 10 s", int(peak.split()[1]) / 1024, "MB", at_most=200
    )
    time.sleep(1)
    before = _cpu_nanoseconds(pid)
    time.sleep(5)
    report("CPU time of an idle server in 5 s", (_cpu_nanoseconds(pid) - before) / 1e6, "ms", at_most=0)


def _cpu_nanoseconds(pid):
    return int(Path(f"/proc/{pid}/schedstat").read_text().split()[0])


if __name__ == "__main__":
    measure(Path(sys.argv[1]))
