"""A user's machine, a login node and its compute nodes, each in a network namespace of its own.

The user reaches the login node as `login`, by ssh. The nodes reach the login node alone. The site has Python
3.13 and no Slotwise, and shares no disk with the user, though both call alice's home /srv/home/alice. Slurm's
nodes see the site's homes, and HTCondor's do not.
"""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

from tests.testbed.components import SYSTEM_PATH, debian13, require
from tests.testbed.grid import HOST, Grid
from tests.testbed.installation import Slotwise, expose_slotwise
from tests.testbed.sandbox import Sandbox
from tests.testbed.sshd import CLIENT, Sshd

USER, LOGIN, LOGIN_INSIDE, NODES = "10.1.0.2", "10.1.0.1", "10.2.0.1", "10.2.0.2"
WHEELS = Path(os.environ.get("SLOTWISE_TEST_WHEELS", "/var/cache/slotwise/wheels"))
ON_THE_NODES = "nsenter --net=/run/netns/nodes"
_INSIDE = f"""
mount -t tmpfs tmpfs /tmp
ip netns add nodes
ip link add inside type veth peer name node netns nodes
ip addr add {LOGIN_INSIDE}/24 dev inside; ip link set inside up
{ON_THE_NODES} sh -ec 'ip addr add {NODES}/24 dev node; ip link set node up; ip link set lo up'
ip addr add {LOGIN}/24 dev outside; ip link set outside up
"""
_CONDOR = f"""
DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD
CONDOR_HOST = {LOGIN_INSIDE}
COLLECTOR_HOST = {LOGIN_INSIDE}:9618
NETWORK_INTERFACE = 10.2.0.*
""" + "".join(
    f"ALLOW_{level} = */10.2.0.*\n" for level in ["READ", "WRITE", "DAEMON", "NEGOTIATOR", "ADMINISTRATOR"]
)
_STARTD = f"""
mkdir /srv/node; cd /srv/node; mkdir log execute lock run spool; chown -R condor:condor .
export _CONDOR_LOCAL_DIR=/srv/node _CONDOR_DAEMON_LIST='MASTER STARTD'
{ON_THE_NODES} unshare --mount --propagation unchanged sh -ec 'mount -t tmpfs none /srv/home
  chmod 755 /srv/home; condor_master'
"""
_SLURM = {
    "head(127.0.0.1)": f"head({LOGIN_INSIDE})",
    "CommunicationParameters=NoInAddrAny,NoCtldInAddrAny": "",
}


@contextmanager
def remote_site(folder, slurm=True, htcondor=False, **shape):
    """For `shape`, see `Grid`."""
    require(any(WHEELS.glob("msgspec-*")), f"wheels for Python 3.13 in {WHEELS}")
    with (
        Sandbox(folder / "user", hostname="laptop") as user,
        Sandbox(folder / "site", debian13(), HOST) as site,
    ):
        expose_slotwise(user)
        link = f"ip link add outside netns {site.pid} type veth peer name wifi netns {user.pid}"
        subprocess.run(link.split(), env={"PATH": SYSTEM_PATH}, check=True)
        user.run("sh", "-ec", f"ip addr add {USER}/24 dev wifi; ip link set wifi up")
        site.run("sh", "-ec", _INSIDE)
        yield RemoteSite(user, site, slurm, htcondor, **shape)


class RemoteSite(Grid):
    node_address, on_the_nodes = NODES, ON_THE_NODES

    def __init__(self, user, site, slurm, htcondor, **shape):
        super().__init__(site, slurm, htcondor, False, slurm_changes=_SLURM, condor_settings=_CONDOR, **shape)
        self.user, self.home = user, user.folder / "home/alice"
        self.sshd = Sshd(site, LOGIN)
        shutil.copy(site.folder / "host_key.pub", user.folder)
        shutil.copytree(WHEELS, user.folder / "wheels")
        user.run("sh", "-ec", CLIENT, user="alice")
        (self.home / ".ssh/config").write_text(f"Host login\n HostName {LOGIN}\n HostKeyAlias head\n")
        (site.folder / "home/alice/.ssh/authorized_keys").write_text(
            (self.home / ".ssh/id_ed25519.pub").read_text()
        )

    def slotwise(self, home="/srv/home/alice/.queue"):
        command = Slotwise(self.user, home, "alice")
        command.variables |= {"PIP_FIND_LINKS": "/srv/wheels"}
        return command

    def processes(self):
        """The command lines of alice's, on the login node and the others."""
        return self.run("pgrep", "-a", "-u", "alice", check=False).stdout.splitlines()

    def cut_ssh(self):
        """As when the login node ends the connection."""
        for pid in self.run("pgrep", "-u", "alice", "sshd").stdout.split():
            self.run("kill", "-9", pid, check=False)

    def change_network(self, address):
        """The old connection's end never reaches the login node."""
        self.user.run("ip", "addr", "flush", "dev", "wifi")
        for pid in self.user.run("pgrep", "-u", "alice", "-f", r"^ssh: .*\[mux\]").stdout.split():
            self.user.run("kill", "-9", pid)
        self.user.run("ip", "addr", "add", f"{address}/24", "dev", "wifi")

    def _start_htcondor(self, cpus, settings):
        super()._start_htcondor(cpus, settings)
        self.run("sh", "-ec", _STARTD)
