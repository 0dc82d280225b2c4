"""Pilots' processes, with a real server and Dask."""

import hashlib
import os
import signal
import sys
import time
from pathlib import Path

import pytest
from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.queue import requests
from slotwise.queue.messages import Files
from slotwise.queue.requests import DemandReport
from tests.pilots.linked import LinkedQueue, private_network
from tests.queue.rig import is_alive, kill, until
from tests.testbed.conda import conda_python

WAIT_FOR_GO = "until [ -e go{0} ]; do sleep 0.05; done"


@pytest.fixture(scope="module")
def shared_queue(tmp_path_factory):
    with private_network():
        queue = LinkedQueue(tmp_path_factory.mktemp("link"))
        yield queue
        queue.close()


@pytest.fixture
def queue(shared_queue):
    yield shared_queue
    shared_queue.clear()


def outcomes(queue, job):
    return [attempt.outcome for attempt in queue.attempts(job)]


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10


def test_tasks_run_once_with_what_was_granted_and_the_pilot_goes_when_retired(queue):
    variables = {
        "SLURMD_NODENAME": "n7",
        "SLURM_JOB_ID": "2",
        "SLURM_JOB_END_TIME": f"{int(time.time()) + 900}",
    }
    agent = queue.joined(size=Size(2, 3600, 500), variables=variables)
    member = queue.member(agent)
    assert (member.host, member.resources) == ("n7", {"cpus": 2, "memory": 500})
    assert member.end < int(variables["SLURM_JOB_END_TIME"])

    stale = {b"SLURM_JOB_ID": b"1", b"SLURM_NTASKS": b"9"}
    job = queue.submit(
        "echo $SLOTWISE_TASK_ID $SLURM_JOB_ID $SLURM_NTASKS >> ran", tasks=300, environment=stale
    )
    queue.wait(job)
    assert sorted(queue.lines("ran")) == sorted(map(str, range(1, 301)))
    assert outcomes(queue, job) == ["done"] * 300

    queue.ask(requests.DemandQuery(retire=[agent.tag]), DemandReport)
    assert agent.ending()[0] == 0
    assert not list((queue.folder / "tmp").iterdir())


def test_output_and_status_come_home_from_a_site_that_shares_no_files(queue):
    queue.joined(shared_files=False, python=sys.executable, variables={"HOME": "/pilot"})
    submitted = {b"HOME": b"/submitter", b"PATH": b"/nowhere", b"OWN": b"kept"}
    job = queue.submit("pwd; echo $HOME $OWN; echo oh >&2; exit 3", environment=submitted)
    queue.wait(job)
    directory, variables = queue.output_file(job).read_text().splitlines()
    assert Path(directory).is_relative_to(queue.folder / "tmp")
    assert variables == "/pilot kept"
    assert queue.output_file(job, "err").read_text() == "oh\n"
    assert [(each.outcome, each.exit_code) for each in queue.attempts(job)] == [("failed", 3)]


@pytest.mark.parametrize("shares_files", [True, False])
def test_a_batch_script_runs_on_a_pilot_and_its_output_is_found(queue, shares_files):
    queue.joined(shared_files=shares_files, python=sys.executable, variables={"HOME": "/pilot"})
    script = b"#!/bin/sh\necho ${0##*/}; echo oh >&2"
    request = queue.request("", runs_copy=True, files=Files(b"batch-%j"))
    job = queue.ask(replace(request, spec=replace(request.spec, script=script)), requests.Submitted).job
    queue.wait(job)
    (attempt,) = queue.attempts(job)
    assert (attempt.outcome, attempt.cpu_seconds > 0, attempt.peak_memory_mb < 12) == ("done", True, True)
    assert queue.output_file(job).read_text() == "slurm_script\noh\n"
    assert queue.lines(f"batch-{job}") == ["slurm_script", "oh"]


def test_a_pilot_runs_tasks_and_ends_their_trees_under_condas_python(queue, tmp_path):
    queue.joined(python=str(conda_python(tmp_path)))
    job = queue.submit("setsid sleep 600 & echo $! > under-conda; readlink /proc/$PPID/exe")
    queue.wait(job)
    assert (outcomes(queue, job), is_alive(queue.pid_in("under-conda"))) == (["done"], False)
    assert queue.output_file(job).read_text().strip() == str((tmp_path / "bin/python").resolve())


def test_a_pilot_that_is_not_told_its_gpus_fails_and_says_so(queue):
    code, output = queue.send(size=Size(1, 3600, gpus=1)).ending()
    assert (code, "asked for GPUs" in output) == (1, True)


@pytest.mark.parametrize("shared_files", [True, None])
def test_a_missing_directory_fails_with_advice(queue, shared_files):
    queue.joined(shared_files=shared_files)
    spec = requests.Spec([b"true"], b"/no/such/folder")
    job = queue.ask(requests.Submit(f"astray-{shared_files}", spec), requests.Submitted).job
    queue.wait(job)
    (attempt,) = queue.attempts(job)
    assert attempt.outcome == "failed"
    assert "/no/such/folder" in attempt.note
    assert "shared_files = true" in attempt.note


def test_a_task_and_its_output_survive_the_loss_of_hub_carrier_and_server(queue):
    """https://github.com/It4innovations/hyperqueue/issues/978"""
    agent = queue.joined()
    (queue.folder / "block").write_bytes(block := os.urandom(1_000_003))
    flood = "touch flooding; for _ in $(seq 100); do cat block; done"
    job = queue.submit(f"echo $$ >> survivor; {WAIT_FOR_GO.format(1)}; {flood}; {WAIT_FOR_GO.format(2)}")
    queue.pid_in("survivor")

    queue.kill_hub()
    (queue.folder / "go1").touch()
    until((queue.folder / "flooding").exists)
    queue.start_hub()
    for victim in (agent.transport_process, lambda: queue.server().pid):
        joins = agent.log.read_text().count("joined")
        until(lambda: queue.member(agent))
        kill(victim())
        queue.connection.close()
        queue.job(job)
        until(lambda: agent.log.read_text().count("joined") > joins)  # noqa: B023
    (queue.folder / "go2").touch()

    queue.wait(job)
    assert (outcomes(queue, job), len(queue.lines("survivor"))) == (["done"], 1)
    with queue.output_file(job).open("rb") as output:
        assert hashlib.file_digest(output, "md5").digest() == hashlib.md5(block * 100).digest()
    assert peak_megabytes(agent.pid) < 100


@pytest.mark.parametrize("stuck", ["link", "pilot"])
def test_a_pilot_kills_its_tasks_when_its_lease_ends_and_before_they_run_again(queue, stuck):
    """https://github.com/dask/distributed/issues/1759"""
    first = queue.joined(lease=5)
    hold = f"trap '' TERM; echo $$ > {stuck}; [ $SLOTWISE_PILOT != {first.tag} ] || exec sleep 600"
    job = queue.submit(f"exec 9> lock; flock --nonblock 9 || exit; {hold}")
    holder = queue.pid_in(stuck)
    os.kill(first.transport_process() if stuck == "link" else first.pid, signal.SIGSTOP)
    queue.joined()

    code, output = first.ending()
    assert (code, "lease of 5 s ended" in output) == ((1, True) if stuck == "link" else (-9, False))
    queue.wait(job)
    assert not is_alive(holder)
    assert outcomes(queue, job) == ["lost", "done"]


@pytest.mark.parametrize("tasks_first", [False, True])
def test_tasks_that_end_with_their_pilot_are_preempted_and_run_again(queue, tasks_first):
    """https://github.com/dask/dask-jobqueue/issues/122"""
    agent = queue.joined(size=Size(3, 3600), holds_ends=True)
    traps = [":", "trap 'echo bye; exit 0' TERM", "trap 'exit 1' TERM"]
    names = [f"term-{tasks_first}-{number}" for number in range(3)]
    scripts = [f"{trap}; echo $$ > {name}; sleep 600 & wait" for trap, name in zip(traps, names, strict=True)]
    jobs = [queue.submit(script) for script in scripts]
    pids = [queue.pid_in(name) for name in names]

    if tasks_first:
        os.kill(agent.pid, signal.SIGCONT)
        for pid in pids:
            os.killpg(pid, signal.SIGTERM)
        until(lambda: not any(map(is_alive, pids)))
    os.kill(agent.transport_process(), signal.SIGTERM)
    agent.terminate()

    assert agent.ending()[0] == 0
    for job in jobs:
        assert [(each.outcome, each.note) for each in queue.attempts(job)] == [
            ("preempted", "its pilot ended")
        ]
        assert queue.job(job).end is None
    assert queue.output_file(jobs[1]).read_text() == "bye\n"


def test_a_pilot_warns_its_tasks_then_takes_no_more_and_ends_them_before_its_walltime(queue):
    """https://github.com/Parsl/parsl/issues/3674 and https://github.com/dask/dask-jobqueue/issues/416"""
    agent = queue.joined(size=Size(3, 36_000), lease=50_000, warning_signal="usr1", has_offset=True)
    traps = ["echo saved; exit 9", "exit 0", "echo heard; touch heard"]
    scripts = [f"trap '{trap}' USR1; echo >> ready; while :; do sleep 0.1; done" for trap in traps]
    jobs = [queue.submit(script) for script in scripts]
    until(lambda: len(queue.lines("ready")) == 3)
    later = queue.submit("true", limit=1)

    queue.set_offset(36_000 - 149)
    until(lambda: (queue.folder / "heard").exists() and all(queue.attempts(job) for job in jobs[:2]))
    assert not queue.attempts(jobs[2])
    queue.set_offset(36_000 - 29)

    assert agent.ending()[0] == 0
    assert [outcomes(queue, job) for job in (*jobs, later)] == [["preempted"], ["done"], ["preempted"], []]
    assert [queue.output_file(job).read_text() for job in jobs[::2]] == ["saved\n", "heard\n"]


def test_an_idle_pilot_exits_when_the_server_stays_away(queue):
    agent = queue.joined(has_offset=True)
    until(lambda: "joined the queue" in agent.log.read_text())  # the server knows it first
    queue.kill_hub()
    until(lambda: "is lost" in agent.log.read_text())
    queue.set_offset(61)
    code, _ = agent.ending()
    queue.start_hub()
    assert code == 0


def test_no_task_outlives_a_pilot_that_is_killed(queue):
    agent = queue.joined()
    queue.submit("setsid sleep 600 & echo $! > escaped; echo $$ > bare; exec env -i sleep 600")
    pids = [queue.pid_in("escaped"), queue.pid_in("bare"), agent.transport_process()]
    queue.wait(queue.submit("true"))  # by this report, the watchdog has been told of the first task
    agent.kill()
    until(lambda: not any(map(is_alive, pids)))
    assert not list((queue.folder / "tmp").iterdir())
