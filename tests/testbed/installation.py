"""Lets a sandbox's users run this Slotwise, wherever it and its Python lie."""

import json
import os
import stat
import subprocess
import sys
from pathlib import Path

import slotwise
from tests.testbed.components import SYSTEM_PATH

SOURCES = Path(slotwise.__file__).parents[1]
VARIABLES = {name: os.environ[name] for name in ("SLOTWISE_INTERPRETED",) if name in os.environ}


def expose_slotwise(sandbox):
    """Within the sandbox only, a folder that is closed to its users gives way to one with just these."""
    closed = {}
    for path in {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, SOURCES)}:
        if folders := [each for each in path.parents if not each.stat().st_mode & stat.S_IXOTH]:
            closed.setdefault(folders[-1], []).append(path)
    script = 'mkdir -p "/run/open$0/$1" && mount --rbind "$0/$1" "/run/open$0/$1"'
    for folder, paths in closed.items():
        for path in sorted(paths):
            sandbox.run("sh", "-c", script, folder, path.relative_to(folder))
        sandbox.run("mount", "--rbind", f"/run/open{folder}", folder)


class Slotwise:
    """The command, as one of the sandbox's users."""

    def __init__(self, sandbox, home, user="root"):
        self.sandbox, self.user = sandbox, user
        self.variables = VARIABLES | {"SLOTWISE_HOME": str(home), "PYTHONPATH": str(SOURCES)}

    def __call__(self, *arguments, check=True, env=None):
        command = [sys.executable, "-m", "slotwise", *arguments]
        return self.sandbox.run(*command, user=self.user, check=check, env=self.variables | (env or {}))

    def start(self, *arguments):
        command = [*self.sandbox.inside(self.user), sys.executable, "-m", "slotwise", *arguments]
        return subprocess.Popen(command, env=self.variables | {"PATH": SYSTEM_PATH})

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def submit(self, script, *options, env=None):
        return self("submit", *options, "--", "sh", "-c", script, env=env).stdout.strip()

    def states(self):
        return [job["state"] for job in self.json("status")["jobs"]]
