"""Finds the real components. A test that lacks one is skipped, except in CI, where it fails."""

import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
HOST = Path("/")


def require(present, what):
    if present:
        return
    problem = f"needs {what}: run .ci/install as root"
    if os.environ.get("CI"):
        pytest.fail(problem)
    pytest.skip(problem)


def require_programs(*names):
    for name in names:
        require(shutil.which(name, path=SYSTEM_PATH), name)


def require_namespaces():
    require_programs("unshare", "nsenter", "setpriv", "ip")
    require(_may_unshare(), "the right to make namespaces")


def debian13():
    """The root that holds HTCondor 23.9 and Slurm 24.11."""
    root = Path(os.environ.get("SLOTWISE_DEBIAN13", "/var/cache/slotwise/debian13"))
    require((root / ".ready").exists(), f"a Debian 13 root in {root}")
    return root


@functools.cache
def _may_unshare():
    return subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode == 0
