"""Sites for pilots: Slurm, HTCondor and sshd in one sandbox, whose users and jobs can run this Slotwise.

with grid(folder) as sites:
    slotwise = sites.slotwise("alice")
    slotwise("pilots", "status")
    slotwise.python("import slotwise")
    assert sites.jobs() == []
"""

import shutil
from contextlib import contextmanager

from tests.testbed.components import debian13, require
from tests.testbed.htcondor import CONFIGS
from tests.testbed.installation import Slotwise, expose_slotwise
from tests.testbed.sandbox import Sandbox, wait_for
from tests.testbed.slurm import Slurm, configure
from tests.testbed.sshd import Sshd

HOST = "head.example.org"


@contextmanager
def grid(folder, slurm=True, htcondor=True, ssh=False, **shape):
    """`folder` is /srv inside, and a user's home is /srv/home/NAME. For `shape`, see `Grid`."""
    with Sandbox(folder, debian13(), HOST) as sandbox:
        expose_slotwise(sandbox)
        yield Grid(sandbox, slurm, htcondor, ssh, **shape)


class Grid:
    node_address, on_the_nodes = "127.0.0.1", ""
    """Where Slurm's nodes are, and the words that run a command there."""

    def __init__(self, sandbox, slurm, htcondor, ssh, nodes=2, cpus=8, gpus=False, **settings):
        """Slurm has `nodes` (n1 to n4) in the partition batch, and with `gpus` g1 in the partition gpu.

        HTCondor has one machine. Each has `cpus`, and 4000 MB for each. `slurm_settings` and
        `condor_settings` are more lines of configuration, and `slurm_changes` replaces text in slurm.conf.
        """
        self.sandbox, self.folder, self.has_htcondor = sandbox, sandbox.folder, htcondor
        self.slurm = Slurm(sandbox) if slurm else None
        if htcondor:
            self._start_htcondor(cpus, settings.get("condor_settings", ""))
        if slurm:
            configure(self.folder, settings.get("slurm_settings", ""), settings.get("slurm_changes"))
            self._start_slurm(nodes, cpus, gpus)
        if ssh:
            require((sandbox.root / "usr/sbin/sshd").exists(), "sshd in the Debian 13 root")
            self.sshd = Sshd(sandbox)
        if htcondor:
            wait_for(lambda: {"Machine", "Scheduler"} <= self._advertised(), "HTCondor's slot and schedd")

    def run(self, *command, **options):
        return self.sandbox.run(*command, **options)

    def slotwise(self, user="alice", home=None):
        return Slotwise(self.sandbox, home or f"/srv/home/{user}/queue", user)

    def slurm_jobs(self):
        """The id, name and state of each that has not ended."""
        return self.run("squeue", "-a", "-r", "-h", "-o", "%i %j %T").stdout.splitlines()

    def condor_jobs(self):
        """The id, owner and status of each that is in the queue."""
        return self.run("condor_q", "-allusers", "-af:j", "Owner", "JobStatus").stdout.splitlines()

    def jobs(self):
        return (self.slurm_jobs() if self.slurm else []) + (self.condor_jobs() if self.has_htcondor else [])

    def _start_slurm(self, nodes, cpus, gpus):
        conf = self.folder / "slurm/slurm.conf"
        replaced = ("NodeName=n[", "PartitionName=batch Nodes=n[1-4]", "PartitionName=mixed", "NodeName=g[")
        lines = [line for line in conf.read_text().splitlines() if not line.startswith(replaced)]
        node = (
            f"NodeHostname=head NodeAddr={self.node_address} CoresPerSocket={cpus} RealMemory={cpus * 4000}"
        )
        names = [f"n{number + 1}" for number in range(nodes)]
        lines += [f"NodeName={name} Port=1700{name[1]} {node}" for name in names]
        lines.append(f"PartitionName=batch Nodes={','.join(names)} Default=YES MaxTime=3-00:00:00")
        if gpus:
            names.append("g1")
            lines += [f"NodeName=g1 Port=17005 {node} Gres=gpu:a100:2", "PartitionName=gpu Nodes=g1"]
        conf.write_text("\n".join([*lines, ""]))
        self.run("bash", "/srv/slurm/boot.sh", *names, env={"ON_THE_NODES": self.on_the_nodes})
        self.slurm.wait_until_idle()

    def _start_htcondor(self, cpus, settings):
        pool = self.folder / "pool"
        for name in ("log", "execute", "lock", "run", "spool"):
            (pool / name).mkdir(parents=True)
        shutil.copy(CONFIGS / "common.config", self.folder)
        machine = f"NUM_CPUS = {cpus}\nMEMORY = {cpus * 4000}\n"
        (pool / "condor_config").write_text(f"{(CONFIGS / 'single.config').read_text()}{machine}{settings}\n")
        self.run("chown", "-R", "condor:condor", "/srv/pool")
        self.run("mount", "--bind", "/srv/pool/condor_config", "/etc/condor/condor_config")
        self.run("condor_master")

    def _advertised(self):
        return set(self.run("condor_status", "-any", "-af", "MyType", check=False).stdout.split())
