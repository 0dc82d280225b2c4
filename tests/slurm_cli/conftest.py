import os
import subprocess

import pytest

import slotwise
from tests.queue.conftest import rig  # noqa: F401


@pytest.fixture(scope="session")
def commands(tmp_path_factory):
    """The folder of Slurm's commands."""
    return slotwise.slurm_commands(tmp_path_factory.mktemp("slurm")).folder


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    """`submit` writes Slurm's commands there."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def shell(rig, commands, monkeypatch):  # noqa: F811
    """Runs a line of bash in the rig's folder, with Slurm's commands on the path."""
    monkeypatch.setenv("PATH", f"{commands}:{os.environ['PATH']}")

    def run(line, stdin=""):
        words = ["bash", "-c", line]
        return subprocess.run(words, cwd=rig.folder, input=stdin, capture_output=True, text=True, timeout=120)

    return run
