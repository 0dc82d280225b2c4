"""`python -m bench.record_slurm FOLDER [WORKLOAD...]` runs each workload twice on a real Slurm, as root.

Six run side by side, in about ten minutes. One of WORKLOADS leaves what an admin would export by hand, and
what sprio and sshare showed when the last job had arrived. One of SITES leaves an ordinary user's export.
One of CHANGES runs twice on each side of its change, and leaves only sacct's output, under `changes`.
"""

import gzip
import shutil
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from bench.slurm_changes import CHANGES
from bench.slurm_sites import SITES
from bench.slurm_workloads import HARDWARE, WORKLOADS
from slotwise.slurm.export import JOBS, write_folder
from slotwise.slurm.live.history import fetch_export
from tests.testbed.slurm import start_slurm

RUNS = (1, 2)
SIDE_BY_SIDE = 6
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
    with tempfile.TemporaryDirectory() as scratch, _start(workload, scratch) as slurm:
        _play(slurm, workload)
        if run == RUNS[0]:
            exports = FACTORS | SITE if "multifactor" in workload.settings else SITE
            for name, command in exports.items():
                (folder / name).write_text(slurm.run(command))
            for name in ("slurm.conf", "gres.conf"):
                shutil.copy(Path(scratch, "slurm", name), folder)
        (folder / f"sacct-{run}.txt").write_text(_accounting(slurm))


def record_change(workload, file):
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, _start(workload, scratch) as slurm:
        _play(slurm, workload)
        file.write_bytes(gzip.compress(_accounting(slurm).encode(), mtime=0))


def record_site(workload, folder, run):
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch, _start(workload, scratch) as slurm:
        since = int(time.time())
        _play(slurm, workload)
        while slurm.run("squeue -a -h") or "Unknown" in slurm.run("sacct -a -X -n -S now-1hours -o End"):
            time.sleep(5)
        shell = [*slurm.sandbox.inside("carol"), "sh"]
        export = fetch_export(shell, since, int(time.time()) + 1, with_steps=False)
    shutil.rmtree(folder := folder / f"run-{run}", ignore_errors=True)
    write_folder(export, folder)
    (folder / f"{JOBS}.gz").write_bytes(gzip.compress((folder / JOBS).read_bytes(), mtime=0))
    (folder / JOBS).unlink()


def _start(workload, scratch):
    changes = HARDWARE | workload.changes
    return start_slurm(Path(scratch), "22.05", workload.settings, changes, workload.accounts, workload.nodes)


def _accounting(slurm):
    """What sacct says once every job has ended."""
    while slurm.run("squeue -a -h") or "Unknown" in (accounting := slurm.run(SACCT)):
        time.sleep(5)
    return accounting


def _play(slurm, workload):
    """A job sleeps a second at a time where it may be suspended, so that it then makes no progress."""
    work = 'perl -e "sleep 1 for 1..{}"' if "SUSPEND" in workload.settings else "sleep {}"
    steps = [(when, command, "root") for when, command in workload.events]
    for job in workload.jobs():
        command = f"sbatch -o /dev/null {job.flags} --wrap 'exec {work.format(job.seconds)}'"
        steps.append((job.arrival, command, job.user))
    began = time.monotonic()
    for when, command, user in sorted(steps):
        time.sleep(max(0, began + when - time.monotonic()))
        slurm.run(command, user)


def _recordings(folder, names):
    """Each as a function and its arguments. The two sides of a change are next to each other."""
    for run, name in product(RUNS, names):
        if name in CHANGES:
            for side in ("before", "after"):
                file = folder / "changes" / name / f"{side}-{run}.txt.gz"
                yield record_change, CHANGES[name].workload(side), file
        else:
            yield record_site if name in SITES else record, (WORKLOADS | SITES)[name], folder / name, run


if __name__ == "__main__":
    recordings = _recordings(Path(sys.argv[1]), sys.argv[2:] or WORKLOADS | SITES | CHANGES)
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        for done in [pool.submit(*recording) for recording in recordings]:
            done.result()
