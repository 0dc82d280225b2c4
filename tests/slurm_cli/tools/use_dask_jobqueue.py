import os
import subprocess

from common import states, until
from dask_jobqueue import SLURMCluster
from distributed import Client

SCHEDULER = {"host": "127.0.0.1", "dashboard_address": None}
OPTIONS = {"cores": 1, "memory": "1GB", "queue": "normal", "walltime": "00:05:00", "nanny": False}

with SLURMCluster(**OPTIONS, scheduler_options=SCHEDULER) as cluster, Client(cluster) as client:
    cluster.scale(jobs=2)
    client.wait_for_workers(2)
    assert client.submit(pow, 2, 10).result() == 1024
    assert isinstance(client.submit(int, "x").exception(), ValueError)
    late, kept = client.run(os.getenv, "SLURM_JOB_ID").values()
    subprocess.run(["slotwise", "update", late, "--time", "1s"], check=True)
    until(lambda: states()[late] == "TIMEOUT" and len(client.nthreads()) == 1, "the loss of a worker")
    assert client.submit(os.getenv, "SLURM_JOB_ID").result() == kept
until(lambda: states()[kept] not in ("RUNNING", "COMPLETING"), "the end of the other")

with SLURMCluster(**OPTIONS, scheduler_options=SCHEDULER, job_extra_directives=["--hold"]) as cluster:
    cluster.scale(jobs=1)
    [held] = until(
        lambda: subprocess.check_output(["squeue", "-htPD", "-o%i"], text=True).split(), "a held job"
    )
until(lambda: states().get(held) == "CANCELLED", "the end of the held job")
