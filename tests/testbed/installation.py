"""Lets a sandbox's users run this Slotwise, wherever it and its Python lie."""

import compileall
import json
import os
import stat
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import slotwise
from tests.testbed.components import HOST, SYSTEM_PATH

SOURCES = Path(slotwise.__file__).parents[1]
VARIABLES = {name: os.environ[name] for name in ("SLOTWISE_INTERPRETED",) if name in os.environ}


def expose_slotwise(sandbox):
    """Within the sandbox only, a folder that is closed to its users gives way to one with just these."""
    if sandbox.root != HOST:
        _bind_into_root(sandbox)
        return
    closed = {}
    for path in {Path(each).resolve() for each in (sys.base_prefix, sys.prefix, SOURCES)}:
        if folders := [each for each in path.parents if not each.stat().st_mode & stat.S_IXOTH]:
            closed.setdefault(folders[-1], []).append(path)
    script = 'mkdir -p "/run/open$0/$1" && mount --rbind "$0/$1" "/run/open$0/$1"'
    for folder, paths in closed.items():
        for path in sorted(paths):
            sandbox.run("sh", "-c", script, folder, path.relative_to(folder))
        sandbox.run("mount", "--rbind", f"/run/open{folder}", folder)


def _bind_into_root(sandbox):
    """Under the paths that they have here. Python then finds these sources with no variable set."""
    compileall.compile_dir(SOURCES, quiet=2)  # the users cannot store bytecode
    python = [sys.base_prefix]
    if sys.base_prefix == "/usr":
        python = [sysconfig.get_path("stdlib"), os.path.realpath(sys.executable)]
    binds = {Path(each): each for each in (*python, sys.prefix, Path(__file__).parents[2])}
    binds |= {Path(each): SOURCES for each in sys.path if each and Path(each, "slotwise").is_dir()}
    commands = []
    for top in {"tmp"} | {path.parts[1] for path in binds} - {"usr", "var"}:
        commands.append(["mount", "--mkdir", "-t", "tmpfs", "tmpfs", sandbox.root / top])
    for path, source in sorted(binds.items()):
        target = sandbox.root / path.relative_to("/")
        if Path(source).is_file():
            commands.append(["touch", "-a", target])
        commands.append(["mount", "--mkdir", "--bind", source, target])
    for command in commands:
        subprocess.run([*sandbox.beside(), *command], check=True)


class Slotwise:
    """The command, as one of the sandbox's users."""

    def __init__(self, sandbox, home, user="root"):
        self.sandbox, self.user = sandbox, user
        self.variables = VARIABLES | {"SLOTWISE_HOME": str(home), "PYTHONPATH": str(SOURCES)}
        self.variables["PIP_NO_INDEX"] = "1"

    def __call__(self, *arguments, check=True, env=None):
        command = [sys.executable, "-m", "slotwise", *arguments]
        return self.sandbox.run(*command, user=self.user, check=check, env=self.variables | (env or {}))

    def python(self, code, *arguments, **options):
        """What a snippet prints."""
        command = [sys.executable, "-c", textwrap.dedent(code), *arguments]
        env = self.variables | options.pop("env", {})
        return self.sandbox.run(*command, user=self.user, env=env, **options).stdout

    def start(self, *arguments):
        command = [*self.sandbox.inside(self.user), sys.executable, "-m", "slotwise", *arguments]
        return subprocess.Popen(command, env=self.variables | {"PATH": SYSTEM_PATH})

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json").stdout)

    def submit(self, script, *options, env=None):
        return self("submit", *options, "--", "sh", "-c", script, env=env).stdout.strip()

    def states(self):
        return [job["state"] for job in self.json("status")["jobs"]]
