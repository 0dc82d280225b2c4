"""The real workflow tools on the queue, unchanged. Each program in tools/ makes its own assertions."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.testbed.components import SYSTEM_PATH, require, require_namespaces

TOOLS = Path(os.environ.get("SLOTWISE_TEST_TOOLS", "/var/cache/slotwise/tools"))
CLUSTER = '[local]\ncpus = 12\nmemory = "16G"\n[queue]\ngrace = 1\n'
ON_LOOPBACK = ["unshare", "--net", "sh", "-c", f'PATH={SYSTEM_PATH} ip link set lo up && exec "$@"', "sh"]


@pytest.mark.parametrize("tool", ["snakemake", "submitit", "hydra", "dask_jobqueue", "psij"])
def test_a_tool_sees_its_jobs_succeed_fail_time_out_and_be_cancelled(rig, commands, tool):
    require((TOOLS / "requirements.txt").exists(), f"the workflow tools in {TOOLS}")
    require_namespaces()
    rig.home.root.mkdir()
    rig.home.cluster_file.write_text(CLUSTER)  # the server starts on demand, and so on the tool's network
    path = os.pathsep.join(
        map(str, [commands, TOOLS / "bin", Path(sys.executable).parent, os.environ["PATH"]])
    )
    done = subprocess.run(
        [*ON_LOOPBACK, TOOLS / "bin/python", Path(__file__).parent / f"tools/use_{tool}.py"],
        cwd=rig.folder,
        env=os.environ | {"PATH": path},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stdout + done.stderr
