"""The queue: no-op commands on two slots beside its peers, and what a command and a server cost.

It runs in private network and process namespaces, since HyperQueue listens on every address.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from bench.measure import SLOTWISE, in_namespaces, report, run, time_calls, time_commands

TASKS, PEER_TASKS = 20_000, 4_000
"""Each is timed from the first submission to the last end, with its server running."""
NO_OP = "/bin/true"

HYPERQUEUE = f"""
import sys, time
from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig
with LocalCluster(worker_config=WorkerConfig(cores=2)) as cluster:
    client, job = cluster.client(), Job()
    for _ in range({PEER_TASKS}):
        job.program([{NO_OP!r}], stdout=None, stderr=None)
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
    _throughput()
    _commands()
    _million()


def _throughput():
    Path("ours.txt").write_text(f"{NO_OP}\n" * TASKS)
    Path("theirs.txt").write_text(f"{NO_OP}\n" * PEER_TASKS)
    tools = {
        "slotwise run": lambda: TASKS / run([SLOTWISE, "run", "ours.txt"]).seconds,
        "slotwise submit --array": _array,
        "xargs": lambda: TASKS / run(["xargs", "-P2", "-n1", "-a", "ours.txt", NO_OP]).seconds,
        "task-spooler": _task_spooler if shutil.which("tsp") else None,
        "GNU parallel": _parallel if shutil.which("parallel") else None,
        "HyperQueue": _hyperqueue if find_spec("hyperqueue") else None,
    }
    for name in [name for name, tool in tools.items() if tool is None]:
        print(f"{name} is not installed, and is left out")
        del tools[name]
    rounds = [{name: tool() for name, tool in tools.items()} for _ in range(3)]
    rates = {name: sorted(each[name] for each in rounds)[1] for name in tools}
    for name, rate in rates.items():
        report(f"No-op commands on 2 slots: {name}", rate, "tasks/s")
    queues = {name: rate for name, rate in rates.items() if not name.startswith(("slotwise", "xargs"))}
    if queues:
        best = max(queues, key=queues.get)
        report(
            f"slotwise run against the fastest queue, {best}",
            rates["slotwise run"] / queues[best],
            "x",
            at_least=2,
        )
    report("slotwise run against xargs, which keeps no record", rates["slotwise run"] / rates["xargs"], "x")
    if "task-spooler" in rates:
        drained = _task_spooler(is_queued_first=True)
        what = "slotwise run against task-spooler with its submissions not timed"
        report(what, rates["slotwise run"] / drained, "x", f"{drained:,.0f} tasks/s")


def _array():
    return TASKS / run([SLOTWISE, "submit", "--array", f"1-{TASKS}", "--wait", "--", NO_OP]).seconds


def _task_spooler(is_queued_first=False):
    """It keeps no output. It holds about 900 tasks, so they go in several lots."""
    tasks, seconds = 800, 0.0
    with tempfile.TemporaryDirectory() as folder:
        variables = os.environ | {"TS_SOCKET": f"{folder}/socket", "TMPDIR": folder, "TS_SLOTS": "2"}
        submit = f"for _ in $(seq {tasks}); do tsp -n {NO_OP}; done"
        os.mkfifo(gate := Path(folder, "gate"))

        def tsp(script):
            subprocess.run(["sh", "-c", script], env=variables, stdout=subprocess.DEVNULL, check=True)

        for _ in range(PEER_TASKS // tasks):
            tsp(f"tsp -C; tsp -n -N 2 cat {gate}; {submit}" if is_queued_first else "tsp -C")
            timed = f": > {gate}" if is_queued_first else submit
            seconds += time_calls(partial(tsp, f"{timed}; tsp -w"), rounds=1)[0]
        tsp("tsp -K")
    return PEER_TASKS / seconds


def _parallel():
    return PEER_TASKS / run(["parallel", "-j2", "--joblog", "joblog", "-a", "theirs.txt"]).seconds


def _hyperqueue():
    done = subprocess.run([sys.executable, "-c", HYPERQUEUE], capture_output=True, check=True)
    return PEER_TASKS / float(done.stdout.split()[-1])


def _commands():
    commands = ([SLOTWISE, "submit", "--", NO_OP], [SLOTWISE, "status"], [sys.executable, "-c", "pass"])
    *costs, python = time_commands(*commands, rounds=21)
    for name, cost in zip(("submit", "status"), costs, strict=True):
        detail = f"{cost.seconds / python.seconds:.1f}x a bare Python"
        report(f"slotwise {name}", 1000 * cost.seconds, "ms", detail, at_most=120)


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
