"""A snapshot over a real ssh connection, inside the sandbox of a real Slurm."""

import pytest

from slotwise.common.ssh import remote_shell
from slotwise.errors import InputError, UnreachableError
from slotwise.slurm.live import snapshot_through
from tests.testbed.components import require_programs
from tests.testbed.sandbox import wait_for
from tests.testbed.slurm import start_slurm

SSHD = """
mkdir /run/sshd
ssh-keygen -q -t ed25519 -N '' -f /srv/host_key
/usr/sbin/sshd -f /dev/null -h /srv/host_key -E /srv/sshd.log -o ListenAddress=127.0.0.1 -o StrictModes=no
"""
CLIENT = """
mkdir .ssh
ssh-keygen -q -t ed25519 -N '' -f .ssh/id_ed25519
echo 'command="echo Welcome; $SSH_ORIGINAL_COMMAND"' "$(cat .ssh/id_ed25519.pub)" > .ssh/authorized_keys
echo "head $(cat /srv/host_key.pub)" > .ssh/known_hosts
echo 'BatchMode yes' > .ssh/config
"""


def test_one_connection_brings_the_whole_snapshot_past_a_greeting(tmp_path):
    require_programs("sshd", "ssh", "ssh-keygen")
    with start_slurm(tmp_path, "22.05") as slurm:
        carol, log = slurm.sandbox.inside("carol"), tmp_path / "sshd.log"
        slurm.sandbox.run("sh", "-ec", SSHD)
        slurm.sandbox.run("sh", "-ec", CLIENT, user="carol")
        wait_for(lambda: "listening" in log.read_text(), "sshd")
        slurm.start("alice", "-n3 -t 60")
        remote, local = snapshot_through([*carol, *remote_shell("carol@head")]), slurm.snapshot()
        assert log.read_text().count("Accepted") == 1
        with pytest.raises(UnreachableError, match="Permission denied"):
            snapshot_through([*carol, *remote_shell("bob@head")])
    assert (remote.cluster, remote.running, remote.caller) == (local.cluster, local.running, local.caller)
    assert (remote.caller.user, len(remote.running)) == ("carol", 1)


@pytest.mark.parametrize("host", ["", "-v", "two words"])
def test_a_host_cannot_be_an_option(host):
    with pytest.raises(InputError, match="HOST"):
        remote_shell(host)
