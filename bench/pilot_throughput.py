"""No-op commands on two slots of a real Slurm's job: a pilot beside Parsl's and Dask's workers.

All get the same distinct commands, and take turns. Each is timed from the first submission to the last end,
once its workers have run some other commands. Only Slotwise keeps the commands' output.
"""

import json
import statistics
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from bench.measure import commands, report
from tests.testbed.grid import grid

TASKS, WARM_UP, ROUNDS = 10_000, 200, 3
BIN = Path(sys.executable).parent

SITE = """
local.cpus = 0
pilots.contact = "127.0.0.1"
sites.campus = {kind = "slurm", cpus = 2, min_cpus = 2, max_pilots = 1}
"""

TIMING = f"""
import json, subprocess, sys, time
def measure(run, prepare=list):
    with open(sys.argv[1]) as file:
        commands = json.load(file)
    run(prepare(commands[:{WARM_UP}]))
    prepared = prepare(commands[{WARM_UP}:])
    started = time.perf_counter()
    run(prepared)
    print((len(commands) - {WARM_UP}) / (time.perf_counter() - started), flush=True)
"""

SLOTWISE = f"""
def slotwise(*words):
    subprocess.run([{sys.executable!r}, "-m", "slotwise", *words], stdout=subprocess.DEVNULL, check=True)
def as_file(commands):
    name = f"{{time.time_ns()}}.txt"
    with open(name, "w") as file:
        file.writelines(" ".join(command) + "\\n" for command in commands)
    return name
with open("site.toml", "w") as file:
    file.write({SITE!r})
slotwise("server", "start", "--cluster", "site.toml")
measure(lambda name: slotwise("run", name), as_file)
slotwise("pilots", "stop")
slotwise("server", "stop")
"""

# A python_app spares the shell that a bash_app starts, and prefetching hides the round trips.
PARSL = f"""
import os, parsl
from parsl.providers import SlurmProvider
os.environ["PATH"] += ":{BIN}"
provider = SlurmProvider(cores_per_node=2, exclusive=False)
executor = parsl.HighThroughputExecutor(
    address="127.0.0.1", max_workers_per_node=2, cores_per_worker=0.1, prefetch_capacity=64, provider=provider
)
@parsl.python_app
def call(command):
    import subprocess
    return subprocess.call(command)
def run(commands):
    assert not any(each.result() for each in list(map(call, commands)))
with parsl.load(parsl.Config(executors=[executor], initialize_logging=False)):
    measure(run)
"""

# Without queuing in the scheduler, workers hold their tasks ahead of time.
DASK = f"""
import dask, distributed
dask.config.set({{"distributed.scheduler.worker-saturation": float("inf")}})
workers = int(sys.argv[2])
with distributed.LocalCluster(n_workers=0, dashboard_address=None) as cluster, cluster.get_client() as client:
    worker = f"{BIN}/python -m distributed.cli.dask_worker {{cluster.scheduler_address}} --no-nanny"
    script = f"{{worker}} --nthreads {{2 // workers}} --no-dashboard & " * workers + "wait"
    subprocess.run(["sbatch", "-Q", "-c2", "--wrap", script], check=True)
    client.wait_for_workers(workers)
    def run(commands):
        assert not any(client.gather(client.map(subprocess.call, commands, pure=False)))
    measure(run)
"""


def through_pilots(scratch):
    peers = {"Dask, 1 worker of 2 threads": (DASK, 1), "Dask, 2 workers": (DASK, 2)}
    if find_spec("parsl"):
        peers["Parsl"] = (PARSL,)
    else:
        print("Parsl is not installed, and is left out")
    with grid(scratch / "grid", htcondor=False, nodes=1) as sites:
        (sites.folder / "commands.json").write_text(json.dumps(commands(WARM_UP + TASKS)))
        tools = {"Slotwise": (SLOTWISE,)} | peers
        rounds = [{name: _rate(sites, turn, *tool) for name, tool in tools.items()} for turn in range(ROUNDS)]
    rates = {name: statistics.median(each[name] for each in rounds) for name in tools}
    for name, rate in rates.items():
        report(f"No-op commands on 2 slots of a Slurm job: {name}", rate, "tasks/s")
    best = max(peers, key=rates.get)
    report(f"A pilot against the fastest, {best}", rates["Slotwise"] / rates[best], "x", at_least=2)


def _rate(sites, turn, code, *arguments):
    """Each turn has a new queue, as it has new servers of the peers."""
    alice = sites.slotwise(home=f"/srv/home/alice/queue{turn}")
    printed = alice.python(TIMING + code, "/srv/commands.json", *arguments)
    sites.run("scancel", "--user", "alice")
    sites.slurm.wait_until_idle()
    return float(printed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        through_pilots(Path(folder))
