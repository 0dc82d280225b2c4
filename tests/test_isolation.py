"""No test sees the queue, files, cluster, GPUs or settings of whoever runs it."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import slotwise
from slotwise.queue import home, machine

LOOK = "env; ls -A . ~; command -v scontrol sbatch condor_q nvidia-smi"


@pytest.fixture(scope="session")
def seen_by_a_child():
    return subprocess.run(["sh", "-c", LOOK], capture_output=True, text=True).stdout


def test_nothing_of_the_user_is_seen(seen_by_a_child, monkeypatch, tmp_path):
    assert "PATH=" in seen_by_a_child
    assert "of-the-user" not in seen_by_a_child
    assert not shutil.which("scontrol")
    assert time.localtime(0).tm_gmtoff == 0
    assert machine.this_host().gpus == ()

    (tmp_path / "queue").mkdir()
    for name in ("shared", "store.sqlite"):
        (tmp_path / "queue" / name).touch()
    monkeypatch.setattr(home, "SYSTEM_HOME", tmp_path)
    with pytest.raises(slotwise.InputError, match="neither Slurm nor HTCondor"):
        slotwise.snapshot()


def test_that_holds_for_a_user_who_has_everything(tmp_path):
    own = tmp_path / "of-the-user"
    for folder in (own / "queue", own / "slotwise/queue", own / ".local/state/slotwise/queue"):
        folder.mkdir(parents=True)
        (folder / "store.sqlite").touch()
    (own / "file-of-the-user").touch()
    for name in ("scontrol", "sbatch", "condor_q", "nvidia-smi"):
        (own / name).write_text("#!/bin/sh\necho 'GPU 0: A100 (UUID: GPU-1234)'\n")
        (own / name).chmod(0o755)
    names = "HOME XDG_STATE_HOME SLOTWISE_HOME SLOTWISE_JOB_ID SLURM_CONF SBATCH_ACCOUNT CONDOR_CONFIG"
    variables = dict.fromkeys([*names.split(), "_CONDOR_COLLECTOR_HOST", "DASK_CONFIG"], str(own))
    variables |= {"PATH": f"{own}:{os.environ['PATH']}", "TZ": "EAST-9", "CUDA_VISIBLE_DEVICES": "0"}
    test = f"{Path(__file__).absolute()}::test_nothing_of_the_user_is_seen"
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", test]
    command += ["--basetemp", tmp_path / "inner"]
    done = subprocess.run(command, cwd=own, env=os.environ | variables, capture_output=True, text=True)
    assert "1 passed" in done.stdout, done.stdout + done.stderr
