"""Private network, mount, host name and process namespaces, with only loopback and eight users."""

import os
import subprocess
import time
from pathlib import Path

from tests.testbed.components import HOST, SYSTEM_PATH, require_namespaces

NAMES = ("alice", "bob", "carol", "dave", "erin", "frank", "grace", "heidi")
USERS = {name: number for number, name in enumerate(NAMES, 2001)}
PATIENCE = 90


def wait_for(condition, what, seconds=PATIENCE):
    """The condition's first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.1)
    return value


class Sandbox:
    """A context in which `folder` is /srv. Leaving it, or dying, ends every process inside."""

    def __init__(self, folder, root=HOST, hostname="head"):
        require_namespaces()
        self.folder, self.root, self.hostname = folder, root, hostname

    def __enter__(self):
        self._write_accounts()
        unshare = ["unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child"]
        script = Path(__file__).with_name("sandbox.sh")
        self._keeper = subprocess.Popen(
            [*unshare, "bash", script, self.folder, self.root, self.hostname],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"PATH": SYSTEM_PATH},
        )
        assert self._keeper.stdout.readline() == b"ready\n", "the sandbox did not start"
        self.pid = subprocess.check_output(["pgrep", "-P", str(self._keeper.pid)], text=True).strip()
        return self

    def __exit__(self, *_):
        self._keeper.communicate(timeout=PATIENCE)

    def inside(self, user="root"):
        """The words that run a command in the sandbox's root, in the user's home."""
        enter = ["nsenter", "-t", self.pid, "--net", "--mount", "--uts", "--pid", "--root", "--wd"]
        become = ["/usr/bin/setpriv", f"--reuid={user}", f"--regid={user}", "--init-groups"]
        home = "/srv" if user == "root" else f"/srv/home/{user}"
        return [
            *enter,
            *become,
            "/usr/bin/env",
            "-C",
            home,
            f"PATH={SYSTEM_PATH}",
            f"HOME={home}",
            f"USER={user}",
        ]

    def beside(self):
        """The words that run one of the host's programs, such as Slotwise, on the sandbox's network."""
        return ["nsenter", "-t", self.pid, "--net", "--mount", "--uts", "--pid", f"--wd={Path.cwd()}"]

    def run(self, *command, user="root", check=True, env=None, input=""):
        """Runs a command inside, in a clean environment. A daemon must let go of its output."""
        done = subprocess.run(
            [*self.inside(user), *map(str, command)],
            env={"PATH": SYSTEM_PATH, "TZ": "UTC"} | (env or {}),
            input=input,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert not (check and done.returncode), f"{command}: {done.stdout}{done.stderr}"
        return done

    def _write_accounts(self):
        etc = self.folder / "etc"
        etc.mkdir(parents=True, exist_ok=True)
        self.folder.chmod(0o755)
        (etc / "hosts").write_text(f"127.0.0.1 {self.hostname} {self.hostname.split('.')[0]} localhost\n")
        entries = {"passwd": "{0}:*:{1}:{1}::/srv/home/{0}:/bin/sh", "group": "{0}:x:{1}:"}
        for name, entry in entries.items():
            lines = (self.root / "etc" / name).read_text().splitlines()
            system = [line for line in lines if not 1000 <= int(line.split(":")[2]) <= 60000]
            (etc / name).write_text(
                "\n".join([*system, *(entry.format(*user) for user in USERS.items()), ""])
            )
        for user, number in USERS.items():
            home = self.folder / "home" / user
            home.mkdir(parents=True, exist_ok=True)
            os.chown(home, number, number)
