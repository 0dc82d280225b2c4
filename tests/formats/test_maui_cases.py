"""Compares the reader with what Maui's own loader made of 96 inputs, in each of its three modes."""

import io
import json

import pytest

from slotwise.common.files import Source
from slotwise.formats.maui.syntax import MauiOptions
from slotwise.formats.maui.workload import read_workload
from slotwise.model.cluster import Cluster, Node
from tests.shared import reference

CASES = {c["case"]: c for c in map(json.loads, reference("maui/loader/cases.jsonl").read_text().splitlines())}
MODES = ("simulation", "profile", "profile_fix")
SIMULATION, PROFILES = MODES[:1], MODES[1:]
CLUSTER = Cluster(tuple(Node(name, {"cpus": 64}) for name in ("n1", "n2", "n3")))
SIMFLAGS = ("hostlist", "class", "qos", "mode", "features", "frame", "all")
BASELINE = {"like": "baseline"}

# Maui's bug, the modes that it shows in, and the right values or the right reason for skipping.
BUGS = {
    "field 38 over 1024 characters": ("a long token splits in two", MODES, BASELINE),
    "NotRun": ("jobs that never ran are run", SIMULATION, "never ran"),
    "never started": ("a missing start counts as 1970", MODES, "never started"),
    "end before start": ("a negative run time passes", SIMULATION, "completed before it started"),
    "limit 0600": ("a leading zero means octal", MODES, {"limit": 600}),
    "task range": ("a range gives 0 tasks", MODES, {"cpus": 4}),
    "JATTR first": ("JATTR is lost", MODES, {"attributes": "big,PREEMPTEE"}),
    "JATTR second": ("JATTR is lost", MODES, {"attributes": "big,PREEMPTEE"}),
    "JATTR alone": ("JATTR is lost", MODES, {"attributes": "big"}),
    "JATTR before RESTARTABLE": ("JATTR is lost", MODES, {"attributes": "big"}),
    "JATTR after RESTARTABLE": ("JATTR is lost", MODES, {"attributes": "big"}),
    "speed 1.5x": ("the speed ratio is truncated", SIMULATION, {"run": 900}),
    "speed 0.5x": ("the speed ratio is truncated", SIMULATION, {"run": 300}),
    "hostlist unknown host, domain set": ("one miss loses the list", SIMULATION, {"hosts": "n1,n2"}),
    "qos [NONE]:lo": ("the delivered QOS is lost", PROFILES, {"qos": "lo"}),
    "qos [DEFAULT]": ("the delivered QOS is lost", PROFILES, {"qos": "lo"}),
    "flags numeric": ("BACKFILL is not cleared", SIMULATION, {"backfilled": None}),
    "flags named": ("BACKFILL is not cleared", SIMULATION, {"backfilled": None}),
    "SIMFLAGS IGNALL": ("IGNALL keeps QOS and features", MODES, {"qos": None}),
    "rmx TRL": ("TRL gives 0 tasks", MODES, {"cpus": 2, "alternatives": "8@3600"}),
    "hash in command": ("a # inside a field loses the record", MODES, BASELINE),
    "job named VERSION1": ("the record is taken for a version", MODES, BASELINE | {"job_id": "VERSION1"}),
    "43 fields, field 38 dropped, reservation set": ("fields are misread", MODES, {"reservation": "res1"}),
}


def read(case, mode):
    settings = case["settings"]
    options = MauiOptions(
        ignore=tuple(
            word for bit, word in enumerate(SIMFLAGS, 1) if int(settings.get("SIMFLAGS", 0)) >> bit & 1
        ),
        default_domain=settings.get("DOMAIN", ""),
        speed_feature="s",
        reference_speed=float(settings.get("SPEED", 0)),
        repair=mode == "profile_fix",
    )
    source = Source(io.BytesIO(case["text"].encode()), "case")
    return read_workload(source, "replay" if mode == "simulation" else "stats", CLUSTER, options)


def as_columns(job, mode):
    """The loader's result in the terms of a history."""
    run = job["sim_runtime"] if mode == "simulation" else job["end"] - job["start"]
    tasks = 10 if job["reqs"] == 2 else max(1, (job["task_list"] or [job["tasks"]])[0])
    if job["tasks"] == 1 and job["hostlist"]:
        tasks = sum(count for _, count in job["hostlist"])
    shapes = zip(job["task_list"][1:], job["limit_list"][1:], strict=True)
    attributes = {4096: "PREEMPTEE", 4194304: "big"}
    wanted = {
        "job_id": job["name"],
        "submit": job["submit"],
        "run": max(1, run),
        "cpus": tasks * job["task_procs"],
        "limit": job["limit"],
        "nodes": job["nodes"],
        "tasks_per_node": job["tpn"] if job["reqs"] == 1 else None,
        "task_groups": "2:ppn=4+1:ppn=2" if job["reqs"] == 2 else None,
        "alternatives": ",".join(f"{count}@{limit}" for count, limit in shapes),
        "account": job["account"],
        "class": job["class"][1:-3] if job["class"] != "[NONE]" else None,
        "features": job["features"][1:-1].replace("][", ",").removeprefix("NONE"),
        "attributes": attributes.get(job["jattr_bits"]),
        "node_memory_mb": job["node_mem"] and f"{job['mem_cmp']}{job['node_mem']}",
        "memory_mb": job["task_mem"] * tasks,
        "disk_mb": job["task_disk"] * tasks,
        "swap_mb": job["task_swap"] * tasks,
        "reservation": job["reservation"] or ("ADVRES" in job["flags"] and "*"),
        "backfilled": "BACKFILL" in job["flags"],
        "node_set": job["set"][0] and "oneof:feature:" + ",".join(job["set"][2:]),
        "hosts": ",".join(host for host, count in job["hostlist"] for _ in range(count)),
        "qos": job["qos_req"] if mode == "simulation" else job["qos"] or job["qos_req"],
    }
    wanted = {name: value or None for name, value in wanted.items()}
    if mode != "simulation":
        wanted["start"] = job["start"]
        wanted["queued"] = job["sysqueue"] if job["sysqueue"] != job["submit"] else None
        wanted["status"] = {"Completed": "completed", "Removed": "cancelled", "Idle": "bogus"}[job["state"]]
    return wanted


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", CASES)
def test_a_case_reads_as_in_maui_but_for_its_bugs(name, mode):
    bug, modes, right = BUGS.get(name, ("", (), {}))
    right = right if mode in modes else {}
    history = read(CASES[name], mode)
    if isinstance(right, str):
        assert list(history.skipped) == [right], bug
        return
    right = dict(right)
    loaded = CASES[right.pop("like", name)][mode]
    assert history.jobs.height == loaded["accepted"], bug
    assert sum(tally.count for tally in history.skipped.values()) == 1 - history.jobs.height
    if loaded["accepted"]:
        wanted = as_columns(loaded, mode) | right
        if name == "SIMFLAGS IGNALL" and mode == "simulation":
            wanted["features"] = None
        job = history.jobs.row(0, named=True)
        assert {column: job.get(column) for column in wanted} == wanted, bug
