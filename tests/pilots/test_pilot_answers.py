"""Odd and wrong answers from sites, and what is sent to grid resources."""

import json

import pytest

from slotwise.common.batch_system import BatchJob, Size, Submission
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import Site
from slotwise.htcondor.pilot_site import describe, read_logs, read_queue, read_slots
from slotwise.pilots.capacity import holes, usable_hosts
from slotwise.slurm.pilots import read_listing


def row(state="RUNNING", indices="N/A", reason="None", name="p.f-10", host="n1", job="7"):
    return "".join(f"M|{each}" for each in (job, indices, state, host, 100, 200, reason, name)) + "M.\n"


def listed(text):
    return read_listing(text, "M", "p.f-", "f")


@pytest.mark.parametrize(
    ("word", "state", "end"),
    [
        ("COMPLETING", "running", None),
        ("SUSPENDED", "running", None),
        ("NODE_FAIL", "node lost", 200),
        ("PREEMPTED", "preempted", 200),
        ("TIMEOUT", "timeout", 200),
        ("FAILED", "failed", 200),
    ],
)
def test_only_an_ending_has_an_end(word, state, end):
    assert listed(row(word)) == [BatchJob("f-10", "7", state, "n1", 100, end)]


def test_a_state_that_is_not_known_is_still_a_job():
    """https://github.com/Parsl/parsl/issues/2255"""
    assert [(job.state, job.reason) for job in listed(row("NAPPING"))] == [("unknown", "NAPPING")]
    ad = '[{"ClusterId": 1, "ProcId": 0, "SlotwisePilot": "f-1", "JobStatus": 42}]'
    assert [job.state for job in read_queue(ad)] == ["unknown"]


def test_an_arrays_waiting_tasks_are_each_a_pilot():
    jobs = listed("a greeting\n" + row("PENDING", "1,4-8:2%2", "Priority", host=""))
    assert jobs == [BatchJob(f"f-{10 + i}", f"7_{i}", "queued", reason="Priority") for i in (1, 4, 6, 8)]


def test_the_remains_of_a_cancelled_array_are_not_its_first_task():
    jobs = listed(row("CANCELLED", name="p.f-10+", host="") + row(indices="0", name="p.f-10+"))
    assert [(job.tag, job.state) for job in jobs] == [("f-10", "running")]


@pytest.mark.parametrize("name", ["p.f-", "p.f-1x", "xp.f-1", "p.f-1\n", "pxf-1", "p.f2-1", "p.f-\u0661"])
def test_a_similar_name_is_not_a_tag(name):
    assert listed(row(name=name)) == []


@pytest.mark.parametrize(
    "text",
    [
        "slurm_load_jobs error",
        "JOBID NAME\n7 p.f-1\n",
        row()[:-4],
        "M|7M.",
        row(indices="1-..."),
        row(job="x"),
    ],
)
def test_an_answer_that_is_not_a_listing_is_not_an_empty_queue(text):
    """https://github.com/It4innovations/hyperqueue/issues/861"""
    with pytest.raises(UnreachableError, match="squeue"):
        listed(text)
    with pytest.raises(UnreachableError, match="condor_q"):
        read_queue(text)


def log(*events):
    lines = [
        f"./5.log:{code} (012.003.000) {time} Something\n./5.log-\t{text}\n./5.log-..."
        for code, time, text in events
    ]
    return read_logs("\n".join(["+0100", *lines]), "f")


def test_a_log_tells_nothing_before_the_end_and_needs_no_readable_times():
    assert log(("001", "2027-01-01 01:00:00", "")) == []
    killed = "(0) Abnormal termination (signal 9)"
    assert log(
        ("001", "2027-01-01 01:00:00.250", "SlotName: slot1@w1"), ("005", "01/01 01:00:09", killed)
    ) == [BatchJob("f-5", "12.3", "failed", "w1", 1798761600, None, killed[4:])]


def test_a_pilot_whose_machine_vanished_is_lost():
    removal = "The job attribute PeriodicRemove expression 'x' evaluated to TRUE"
    (job,) = log(
        *((code, "2027-01-01 01:00:00", text) for code, text in (("001", ""), ("024", ""), ("009", removal)))
    )
    assert job.state == "node lost"


@pytest.mark.parametrize(("end", "state"), [("01:10:01", "timeout"), ("01:05:00", "preempted")])
def test_a_walltime_is_known_from_a_log_of_htcondor_25_which_has_no_note(end, state):
    overdue = "time() - (JobCurrentStartExecutingDate ?: EnteredCurrentStatus) > 600"
    removal = f"The job attribute PeriodicRemove expression '(JobStatus == 2 && {overdue})' evaluated to TRUE"
    (job,) = log(("001", "2027-01-01 01:00:00", ""), ("009", f"2027-01-01 {end}", removal))
    assert job.state == state


def static_slot(name, **attributes):
    return {"Name": name, "SlotType": "Static", "State": "Unclaimed", "Cpus": 4, "Memory": 400} | attributes


@pytest.mark.parametrize(
    "unusable",
    [
        {"State": "Claimed"},
        {"Cpus": None, "Memory": None},
        {"BackfillSlot": True},
        {"SlotBrokenReason": "Disk"},
    ],
)
def test_a_free_static_slot_is_a_hole_for_one_pilot(unusable):
    listing = json.dumps([static_slot("s1@a"), static_slot("s2@a", **unusable)])
    (hole,) = holes(Site("htcondor", cpus=2, walltime=600), read_slots(listing))
    assert (hole.size, hole.count) == (Size(2, 600, 200), 1)


@pytest.mark.parametrize(
    ("resource", "lines"),
    [
        (
            "batch slurm $(x)",
            ["grid_resource = batch slurm $(DOLLAR)(x)", "batch_runtime = 601", "batch_queue = a&b"],
        ),
        (
            "condor ce ce:9619",
            ["+maxWallTime = 11", "+xcount = 4", "+maxMemory = 8", '+remote_queue = "a&b"'],
        ),
        ("ARC ce", ["<QueueName>a&amp;b</QueueName><WallTime>601</WallTime>"]),
    ],
)
def test_a_grid_resource_is_told_the_pilots_shape(resource, lines):
    site = Site("htcondor", grid_resource=resource, partition="a&b")
    description = describe(site, Submission(["f-1"], Size(4, 601, 8), ""), "run.sh", "keys.tar", {})
    assert [line for line in lines if line not in description] == []


def test_arc_is_not_told_the_slots_that_htcondor_adds_itself():
    site = Site("htcondor", grid_resource="arc ce")
    description = describe(site, Submission(["f-1"], Size(4, 601, 8), ""), "run.sh", "keys.tar", {})
    assert "request_cpus = 4" in description and "Slot" not in description.replace("Slotwise", "")


def test_the_hosts_that_may_be_avoided_are_machines_and_not_slots():
    listing = json.dumps([static_slot(name) for name in ("s1@a", "s2@a", "s1@b")])
    assert usable_hosts(Site("htcondor"), read_slots(listing)) == {"a", "b"}


def test_an_idle_grid_job_that_has_run_is_left_to_bring_its_output():
    site = Site("htcondor", grid_resource="condor ce ce:9619")
    description = describe(site, Submission(["f-1"], Size(4, 601, 8), ""), "run.sh", "keys.tar", {})
    removals = [line.split()[0] for line in description.splitlines() if "JobStatus == 1" in line]
    assert removals == ["+remote_PeriodicRemove"]
