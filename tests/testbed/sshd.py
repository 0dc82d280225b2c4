"""A real sshd on a sandbox's loopback. Each user reaches their own account as `head`, with a key."""

from tests.testbed.sandbox import USERS, wait_for

SERVER = """
mkdir -p /run/sshd
ssh-keygen -q -t ed25519 -N '' -f /srv/host_key
/usr/sbin/sshd -f /dev/null -h /srv/host_key -E /srv/sshd.log -o ListenAddress=$0 -o StrictModes=no
"""
CLIENT = """
mkdir -m 700 .ssh
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
cp .ssh/id_ed25519.pub .ssh/authorized_keys
echo "head $(cat /srv/host_key.pub)" > .ssh/known_hosts
"""


class Sshd:
    def __init__(self, sandbox, address="127.0.0.1"):
        self._log = sandbox.folder / "sshd.log"
        sandbox.run("sh", "-ec", SERVER, address)
        for user in USERS:
            sandbox.run("sh", "-ec", CLIENT, user=user)
        wait_for(lambda: "listening" in self._log.read_text(), "sshd")

    def logins(self):
        return self._log.read_text().count("Accepted")
