"""No-op commands on two slots of a real Slurm's job: a pilot beside Parsl's and Dask's workers.

Each is timed from the first submission to the last end, once its workers have run some commands.
"""

import statistics
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from bench.measure import report
from tests.testbed.grid import grid

TASKS, PEER_TASKS, ROUNDS = 10_000, 2_000, 3
NO_OP = "/bin/true"
BIN = Path(sys.executable).parent

SITE = """
local.cpus = 0
pilots.contact = "127.0.0.1"
sites.campus = {kind = "slurm", cpus = 2, min_cpus = 2, max_pilots = 1}
"""

TIMING = f"""
import subprocess, time
def measure(run, tasks):
    run(50)
    for _ in range({ROUNDS}):
        started = time.perf_counter()
        run(tasks)
        print(tasks / (time.perf_counter() - started), flush=True)
"""

SLOTWISE = f"""
def slotwise(*words):
    subprocess.run([{sys.executable!r}, "-m", "slotwise", *words], stdout=subprocess.DEVNULL, check=True)
def run(tasks):
    name = f"{{time.time_ns()}}.txt"
    with open(name, "w") as file:
        file.write("{NO_OP}\\n" * tasks)
    slotwise("run", name)
with open("site.toml", "w") as file:
    file.write({SITE!r})
slotwise("server", "start", "--cluster", "site.toml")
measure(run, {TASKS})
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
def command():
    import subprocess
    return subprocess.call(["{NO_OP}"])
def run(tasks):
    assert not any(each.result() for each in [command() for _ in range(tasks)])
with parsl.load(parsl.Config(executors=[executor], initialize_logging=False)):
    measure(run, {PEER_TASKS})
"""

# Without queuing in the scheduler, workers hold their tasks ahead of time.
DASK = f"""
import dask, distributed, sys
dask.config.set({{"distributed.scheduler.worker-saturation": float("inf")}})
workers = int(sys.argv[1])
with distributed.LocalCluster(n_workers=0, dashboard_address=None) as cluster, cluster.get_client() as client:
    worker = f"{BIN}/python -m distributed.cli.dask_worker {{cluster.scheduler_address}} --no-nanny"
    script = f"{{worker}} --nthreads {{2 // workers}} --no-dashboard & " * workers + "wait"
    subprocess.run(["sbatch", "-Q", "-c2", "--wrap", script], check=True)
    client.wait_for_workers(workers)
    def run(tasks):
        assert not any(client.gather(client.map(subprocess.call, [["{NO_OP}"]] * tasks, pure=False)))
    measure(run, {PEER_TASKS})
"""


def through_pilots(scratch):
    peers = {"Dask, 1 worker of 2 threads": (DASK, 1), "Dask, 2 workers": (DASK, 2)}
    if find_spec("parsl"):
        peers["Parsl"] = (PARSL,)
    else:
        print("Parsl is not installed, and is left out")
    with grid(scratch / "grid", htcondor=False, nodes=1) as sites:
        rates = {name: _rate(sites, *tool) for name, tool in ({"Slotwise": (SLOTWISE,)} | peers).items()}
    for name, rate in rates.items():
        report(f"No-op commands on 2 slots of a Slurm job: {name}", rate, "tasks/s")
    best = max(peers, key=rates.get)
    report(f"A pilot against the fastest, {best}", rates["Slotwise"] / rates[best], "x", at_least=2)


def _rate(sites, code, *arguments):
    printed = sites.slotwise().python(TIMING + code, *arguments)
    sites.run("scancel", "--user", "alice")
    return statistics.median(map(float, printed.split()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        through_pilots(Path(folder))
