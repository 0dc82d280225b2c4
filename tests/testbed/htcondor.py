"""A real HTCondor pool with three schedds, in a sandbox."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.testbed.components import debian13
from tests.testbed.sandbox import PATIENCE, Sandbox, wait_for

HOST = "cm.example.org"
SCHEDDS = ("short", "long", "long_mem")
CONFIGS = Path(__file__).with_name("htcondor_pool")


@contextmanager
def htcondor_pool(folder):
    with Sandbox(folder, debian13(), HOST) as sandbox:
        yield Pool(sandbox)


class Pool:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        self._lay_out(sandbox.folder)
        self.tool("chown", "-R", "condor:condor", "/srv/pool")
        self.tool("condor_master")
        wait_for(lambda: len(self.status("-schedd", "-af", "Name")) == len(SCHEDDS), "the schedds")
        wait_for(lambda: len(self.status("-af", "Name")) == 3, "the slots")
        # Shadows read the version from the plain spool, whichever schedd starts them.
        shutil.copy(sandbox.folder / "pool/spool1/spool_version", sandbox.folder / "pool/spool")
        self.tool("chmod", "a+r", "/srv/pool/spool/spool_version")

    def tool(self, *command, **options):
        return self.sandbox.run(*command, env={"CONDOR_CONFIG": "/srv/pool/condor_config"}, **options)

    def status(self, *arguments):
        return self.tool("condor_status", *arguments, check=False).stdout.splitlines()

    def submit(self, schedd, user, count=1, *lines):
        description = ["executable = /bin/sleep", "arguments = 3600", "transfer_executable = false"]
        description += ["request_memory = 512", "request_disk = 1024", *lines, f"queue {count}", ""]
        self.tool("condor_submit", "-name", f"{schedd}@{HOST}", user=user, input="\n".join(description))

    def running(self, schedd):
        return self.tool(
            "condor_q",
            "-name",
            f"{schedd}@{HOST}",
            "-allusers",
            "-constraint",
            "JobStatus == 2",
            "-af",
            "Owner",
        ).stdout.split()

    def signal(self, schedd, name):
        """Signals a schedd of this pool, by its id in the sandbox."""
        pid = self.tool("pgrep", "-f", f"local-name Q{SCHEDDS.index(schedd) + 1}").stdout.split()[0]
        self.tool("kill", f"-{name}", pid)

    def client(self):
        """The words that run one of the host's programs as a client of the pool."""
        return [*self.sandbox.beside(), "env", f"CONDOR_CONFIG={CONFIGS / 'client.config'}"]

    def run(self, *command):
        words = [*self.client(), *map(str, command)]
        return subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)

    @staticmethod
    def _lay_out(folder):
        for name in ("log", "execute", "lock", "run", "spool", "spool1", "spool2", "spool3"):
            (folder / "pool" / name).mkdir(parents=True)
        shutil.copy(CONFIGS / "common.config", folder)
        shutil.copy(CONFIGS / "condor_config", folder / "pool")
