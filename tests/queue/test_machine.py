import os

import pytest

from slotwise.queue.machine import this_host

TWO_GPUS = "GPU 0: NVIDIA A100 (UUID: GPU-aa11)\nGPU 1: NVIDIA A100 (UUID: GPU-ab22)\n"
SPLIT = "  MIG 1g.5gb Device 0: (UUID: MIG-c1)\n  MIG 1g.5gb Device 1: (UUID: MIG-c2)\n"


@pytest.fixture
def limited(tmp_path, monkeypatch):
    """Detects a machine of 16 cpus with these cgroup files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))

    def detect_with(memberships, mounts, files):
        lines = [f"1 1 0:1 {root} {tmp_path}/{point} rw shared:1 - {kind}\n" for root, point, kind in mounts]
        for name, text in (files | {"cgroup": memberships, "mountinfo": "".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        found = this_host({"CUDA_VISIBLE_DEVICES": ""}, tmp_path)
        return found.cpus, found.memory

    return detect_with


def test_the_tightest_v2_limit_on_the_way_to_the_root_counts(limited):
    files = {
        "v 2/a/b/cpu.max": "max 100000\n",
        "v 2/a/b/memory.max": f"{300 << 20}\n",
        "v 2/a/cpu.max": "350000 100000\n",
        "v 2/a/memory.max": "max\n",
        "v 2/memory.max": f"{200 << 20}\n",
        "memory.max": "1\n",
    }
    assert limited("0::/a/b\n", [("/", "v\\0402", "cgroup2 cgroup2 rw")], files) == (3, 200)


def test_v1_limits_are_found_in_a_container(limited):
    mounts = [("/box", "cpu", "cgroup cgroup rw,cpu,cpuacct"), ("/box", "mem", "cgroup cgroup rw,memory")]
    files = {
        "cpu/cpu.cfs_quota_us": "50000",
        "cpu/cpu.cfs_period_us": "100000",
        "cpu/a/cpu.cfs_quota_us": "-1",
        "cpu/a/cpu.cfs_period_us": "100000",
        "mem/memory.limit_in_bytes": "9223372036854771712",
        "mem/a/memory.limit_in_bytes": str(100 << 20),
    }
    assert limited("3:cpuset:/\n2:cpu,cpuacct:/box/a\n1:memory:/box/a\n", mounts, files) == (1, 100)


def test_without_limits_affinity_counts(limited):
    assert limited("", [], {})[0] == 16


def with_smi(folder, script, **variables):
    if script:
        (folder / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "nvidia-smi").chmod(0o755)
    return this_host({"PATH": str(folder)} | variables)


@pytest.mark.parametrize(
    ("listing", "inherited", "gpus", "notices"),
    [
        (None, None, "", 0),
        (TWO_GPUS, None, "GPU-aa11 GPU-ab22", 0),
        (TWO_GPUS + SPLIT, None, "GPU-aa11 MIG-c1 MIG-c2", 0),
        (None, "3, 1", "3 1", 0),
        (None, "0,2,-1,1", "0 2", 1),
        (None, "0,0,1,", "0 1", 0),
        (None, "all", "", 1),
        *((TWO_GPUS, none, "", 1) for none in ("", "-1", "NoDevFiles")),
        (TWO_GPUS, "1,2,0", "GPU-ab22", 2),
        (TWO_GPUS, "GPU-ab,GPU-a", "GPU-ab22", 2),
        (TWO_GPUS, "1,GPU-AB2,00", "GPU-ab22 GPU-aa11", 0),
        (TWO_GPUS + SPLIT, "1,MIG-c2", "MIG-c1 MIG-c2", 1),
    ],
)
def test_gpus(tmp_path, listing, inherited, gpus, notices):
    variables = {} if inherited is None else {"CUDA_VISIBLE_DEVICES": inherited}
    found = with_smi(tmp_path, listing and f"printf '{listing}'", **variables)
    assert (found.gpus, len(found.notices)) == (tuple(gpus.split()), notices)


@pytest.mark.parametrize(
    ("script", "notice"), [("echo no driver; exit 9", "no driver"), ("exec /bin/sleep 9", "timed out")]
)
def test_a_broken_nvidia_smi_is_a_notice(tmp_path, monkeypatch, script, notice):
    if "sleep" in script:
        monkeypatch.setattr("slotwise.queue.gpu_tools.PATIENCE", 0.05)
    found = with_smi(tmp_path, script)
    assert found.gpus == ()
    assert notice in found.notices[0]
