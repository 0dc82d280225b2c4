"""`python -m bench.record_slurm FOLDER [WORKLOAD...]` runs each workload twice on a real Slurm, as root.

All run side by side, in about eight minutes. Each leaves what an admin would export, and what sprio
and sshare showed when the last job had arrived.
"""

import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.slurm_workloads import HARDWARE, NODES, WORKLOADS
from tests.testbed.slurm import start_slurm

RUNS = (1, 2)
SACCT = (
    "env SLURM_TIME_FORMAT=%s sacct -a -X -D -P --noconvert -S now-1hours -o JobID,User,Account,QOS,"
    "Partition,Submit,Eligible,Start,End,TimelimitRaw,State,NNodes,NCPUS,ReqTRES,AllocTRES,NodeList,Flags"
)
SITE = {
    "assoc.txt": "sacctmgr -P show assoc format=Cluster,Account,User,ParentName,Partition,Share,Priority,"
    "GrpJobs,GrpTRES,MaxJobs,MaxTRES,MaxWall,QOS,DefaultQOS",
    "qos.txt": "sacctmgr -P show qos",
}
FACTORS = {
    "sprio.txt": "sprio -o %i|%Y|%A|%B|%F|%J|%P|%Q|%T",
    "sshare.txt": "sshare -a -P -o Account,User,RawShares,RawUsage,FairShare",
}


def record(workload, folder, run):
    folder.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        start_slurm(Path(scratch), "22.05", workload.settings, HARDWARE, workload.accounts, NODES) as slurm,
    ):
        _submit(slurm, workload.jobs())
        if run == RUNS[0]:
            exports = FACTORS | SITE if "multifactor" in workload.settings else SITE
            for name, command in exports.items():
                (folder / name).write_text(slurm.run(command))
            for name in ("slurm.conf", "gres.conf"):
                shutil.copy(Path(scratch, "slurm", name), folder)
        while slurm.run("squeue -a -h") or "Unknown" in (accounting := slurm.run(SACCT)):
            time.sleep(5)
        (folder / f"sacct-{run}.txt").write_text(accounting)


def _submit(slurm, jobs):
    began = time.monotonic()
    for job in jobs:
        time.sleep(max(0, began + job.arrival - time.monotonic()))
        slurm.run(f"sbatch -o /dev/null {job.flags} --wrap 'exec sleep {job.seconds}'", job.user)


if __name__ == "__main__":
    runs = [(name, run) for name in sys.argv[2:] or WORKLOADS for run in RUNS]
    with ThreadPoolExecutor(len(runs)) as pool:
        for done in [
            pool.submit(record, WORKLOADS[name], Path(sys.argv[1], name), run) for name, run in runs
        ]:
            done.result()
