"""A real Slurm in a sandbox: n1-n4 with 8 cpus, and g1-g2 with 16 cpus and two GPUs."""

import os
import shlex
import shutil
from contextlib import contextmanager
from pathlib import Path

from slotwise.slurm.live import snapshot_through
from tests.testbed.components import HOST, debian13, require_programs
from tests.testbed.sandbox import Sandbox, wait_for

RECORDED_VERSIONS = ("22.05", "24.11")
"""Those of the scenarios in the shared folder."""
NEWEST_ROOT = os.environ.get("SLOTWISE_TEST_NEWEST_SLURM")
"""A root with Debian unstable's Slurm. Where one is named, the live tests run against it too."""
VERSIONS = (*RECORDED_VERSIONS, "26.05") if NEWEST_ROOT else RECORDED_VERSIONS
NODES = ("n1", "n2", "n3", "n4", "g1", "g2")
ACCOUNTING = """AccountingStorageType=accounting_storage/slurmdbd
AccountingStorageHost=127.0.0.1
AccountingStorageTRES=gres/gpu,gres/gpu:a100
"""
ACCOUNTS = (
    "add account physics,biology",
    "add user alice,carol account=physics",
    "add user bob account=biology",
)


@contextmanager
def start_slurm(
    folder, version, settings="", changes=None, accounts=None, nodes=NODES, second_cluster=False, files=None
):
    """`settings` are more lines for slurm.conf, and `changes` replaces text in it and in gres.conf.
    `files` are the texts of more files beside them, by name.

    With `accounts`, which are commands for sacctmgr such as ACCOUNTS, a database is kept for sacct.
    A `second_cluster` shares it. That is `far`, whose partition `remote` has the node f1 with 4 cpus.
    """
    if version == "22.05":
        require_programs("slurmctld", "slurmd", "scontrol", "munged")
    configure(folder, settings if accounts is None else ACCOUNTING + settings, changes)
    for name, text in (files or {}).items():
        (folder / "slurm" / name).write_text(text)
    if accounts is not None:
        require_programs("slurmdbd", "mariadbd", "mariadb")
        (folder / "slurm/accounts").write_text("\n".join(accounts))
        if version != "22.05":  # slurmdbd dies with the client library of MariaDB 11.8.9
            shutil.copy(next(Path("/usr/lib").glob("*/libmariadb.so.3")), folder / "slurm")
    with Sandbox(folder, root_of(version)) as sandbox:
        sandbox.run("bash", "/srv/slurm/boot.sh", *nodes)
        slurm = Slurm(sandbox)
        slurm.wait_until_idle()
        if second_cluster:
            sandbox.run("bash", "/srv/slurm/second_cluster.sh")
        yield slurm


def root_of(version):
    return HOST if version == "22.05" else debian13() if version == "24.11" else Path(NEWEST_ROOT)


def configure(folder, settings, changes):
    shutil.copytree(Path(__file__).with_name("slurm_files"), folder / "slurm")
    for name, more in (("slurm.conf", settings), ("gres.conf", "")):
        conf = folder / "slurm" / name
        text = conf.read_text()
        for old, new in (changes or {}).items():
            text = text.replace(old, new)
        conf.write_text(f"{text}{more}\n")


class Slurm:
    def __init__(self, sandbox):
        self.sandbox = sandbox

    def run(self, line, user="root"):
        return self.sandbox.run(*shlex.split(line), user=user).stdout

    def submit(self, user, flags, *more):
        """A job that runs until it is cancelled. Returns its id."""
        words = ["sbatch", "--parsable", "-o", "/dev/null", *shlex.split(flags), *more]
        return self.sandbox.run(*words, "--wrap", "exec sleep 100000", user=user).stdout.strip()

    def state(self, job):
        return self.run(f"squeue -a -h -j {job} -o %T").strip()

    def start(self, user, flags, *more):
        job = self.submit(user, flags, *more)
        wait_for(lambda: self.state(job) == "RUNNING", f"the start of sbatch {flags}")
        return job

    def snapshot(self, user="carol", **environment):
        exported = (f"{name}={value}" for name, value in environment.items())
        return snapshot_through([*self.sandbox.inside(user), *exported, "sh"])

    def wait_for_backfill(self):
        """Until a whole cycle has seen every job. It counts no cycle when no job is eligible."""
        target = self._cycles() + 2
        eligible = "squeue -a -h -t PENDING -o %r"
        idle = {
            "JobHeldUser",
            "Dependency",
            "BeginTime",
            "JobArrayTaskLimit",
            "PartitionTimeLimit",
            "Reservation",
        }

        def is_done():
            self.run("scontrol update partition=batch state=up")  # with no news, it would not run again
            return self._cycles() >= target or set(self.run(eligible).split()) <= idle

        wait_for(is_done, "backfill")

    def wait_until_idle(self):
        wait_for(lambda: set(self.run("sinfo -a -h -N -o %T").split()) - {"idle~"} == {"idle"}, "idle nodes")

    def _cycles(self):
        backfilling = self.run("sdiag").partition("Backfilling stats")[2]
        return int(backfilling.partition("Total cycles:")[2].split()[0])
