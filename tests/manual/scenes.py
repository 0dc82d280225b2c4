"""The places in which the manual's examples run. Each takes an empty folder, and gives a `Shell` there."""

import shutil
from contextlib import contextmanager

from bench.campus import write_campus
from tests.manual.busy_slurm import RECORDING
from tests.manual.examples import PROGRAMS, Shell, without_times
from tests.manual.pages import ROOT
from tests.queue import stand_ins
from tests.testbed import recordings
from tests.testbed.installation import expose_slotwise
from tests.testbed.sandbox import Sandbox

# With no look for outsiders on the cards, a job starts before `submit` returns.
LAB = '[local]\ncpus = 16\nmemory = "64G"\n[queue]\navoid_busy_gpus = false\n'
LAB_FILES = {
    "train.py": "import signal; signal.pause()",
    "prepare": "#!/bin/sh",
    "simulate": """#!/bin/sh
        if [ "$1" = 3 ] && [ ! -e data ]; then echo "no data for seed $1" >&2; exit 1; fi
        echo "seed $1: ok"
    """,
}
"""Training never ends, and the seed 3 fails until there is a file `data`."""


@contextmanager
def checkout(folder):
    """A fresh clone, in which nothing is downloaded or compiled. tests/test_build.py covers compiling.

    pip installs in `installed`, and make takes this environment for the .venv that it has built.
    """
    built = shutil.ignore_patterns("*.so", "*.stamp", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT / "src", folder / "src", ignore=built)
    for name in ("Makefile", "pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    (folder / ".venv").mkdir()
    (folder / ".venv/bin").symlink_to(PROGRAMS)
    pip = {"NO_INDEX": 1, "NO_DEPS": 1, "NO_BUILD_ISOLATION": 0, "NO_COMPILE": 0, "TARGET": "installed"}
    variables = {f"PIP_{name}": value for name, value in pip.items()} | {"SLOTWISE_INTERPRETED": 1}
    with Shell(["env", "-C", folder], variables) as shell:
        shell.run("make() { SLOTWISE_INTERPRETED= command make --assume-old=build $@; }")
        yield shell
        assert shell.run("PYTHONPATH=installed installed/bin/slotwise --version").startswith("slotwise ")


@contextmanager
def campus(folder):
    """The export of `bench/campus.py` is in the folder `campus`."""
    write_campus(folder / "campus")
    with Shell(["env", "-C", folder]) as shell:
        yield shell


@contextmanager
def busy_slurm(folder):
    """A login node, whose `scontrol` plays a recording."""
    recordings.serve(shutil.copytree(RECORDING, folder / "recording"), folder / "bin")
    program = folder / "bin/scontrol"
    program.write_text(program.read_text().replace(str(folder), "/srv"))
    with _as_alice(folder, "login") as shell:
        yield shell


@contextmanager
def lab(folder):
    """A machine with 16 cpus and stand-ins for two GPUs, on which jobs really run."""
    (folder / "bin").mkdir()
    stand_ins.install(folder / "bin", "nvidia-smi", stand_ins.NVIDIA_SMI)
    with _as_alice(folder, "lab", comparable=without_times) as shell:
        shell.run("mkdir -p .local/state/slotwise")
        for name, text in (LAB_FILES | {".local/state/slotwise/slotwise.toml": LAB}).items():
            shell.save(name, text)
        yield shell


@contextmanager
def _as_alice(folder, host, **options):
    with Sandbox(folder, hostname=host) as sandbox:
        expose_slotwise(sandbox)
        with Shell(sandbox.inside("alice"), path=["/srv/bin"], **options) as shell:
            yield shell


SCENES = {scene.__name__: scene for scene in (checkout, campus, busy_slurm, lab)}
