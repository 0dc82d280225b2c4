"""The parts of a pilot that need no process, with times that the test states."""

import random
import signal
import subprocess
import time

import pytest

from slotwise import InputError
from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.pilots.agent.environment import Gpus, TaskEnvironment, find_grant, granted_gpus
from slotwise.pilots.agent.input_cache import site_cache
from slotwise.pilots.agent.pilot import WINDOW, ExitCause, Lease, OutputForwarder
from slotwise.pilots.agent_args import AgentArgs, Route, clock
from slotwise.pilots.agent_script import agent_command
from slotwise.queue.messages import Ended, Program, Reports, Returned, Task


def ended(code, start=0.0, end=100.0, task=0):
    return Ended(1, task, start, end, "failed" if code else "done", code, False)


@pytest.mark.parametrize("seed", range(20))
def test_a_lease_ends_no_later_than_the_server_thinks_whatever_the_delays(seed):
    draw, lease = random.Random(seed), Lease(60)
    ups, downs, heard = [lease.stamp(0)], [], 0
    for now in range(1, 2000):
        if now >= lease.next_beat:
            ups.append(lease.stamp(now))
        if ups and draw.random() < 0.15 and not lease.is_over(now):
            downs.append(ups.pop(0))
            heard = now
        if downs and draw.random() < 0.15:
            lease.renew(downs.pop(0), now)
        assert lease.end <= heard + 60


def test_a_lease_runs_from_the_echoed_clock_and_is_never_revived():
    lease = Lease(60)
    assert not lease.is_over(1e9)
    lease.stamp(100)
    lease.renew(lease.stamp(130), 150)
    for stale in (100, None, 500):
        lease.renew(stale, 151)
    assert (lease.is_over(189), lease.is_over(190)) == (False, True)
    lease.renew(lease.stamp(189), 191)
    assert lease.is_over(191)


@pytest.mark.parametrize(
    ("end", "terminated", "outcome"),
    [
        (ended(-15), 101.9, "preempted"),
        (ended(143), 101.9, "preempted"),
        (ended(-15), 102.1, "failed"),
        (ended(1), 100.2, "preempted"),
        (ended(1), 100.3, "failed"),
        (ended(0), 100.2, "preempted"),
        (ended(0, start=99), 100.1, "done"),
        (ended(0, start=99.999), 99.9995, "preempted"),
        (ended(127, start=100), 99, "failed"),
    ],
)
def test_an_end_close_to_the_pilots_is_put_down_to_that(end, terminated, outcome):
    cause = ExitCause()
    cause.admit([end])
    cause.note_termination(terminated)
    assert [each.outcome for each in cause.release(terminated)] == [outcome]


def test_a_short_success_is_not_held_and_others_keep_their_order():
    cause, reports = ExitCause(), [ended(0, start=99.99), ended(-15), Returned(1, [2])]
    cause.admit(reports)
    assert (cause.release(100), cause.wait(100)) == (reports[:1], 2)
    assert (cause.release(102), cause.wait(102)) == (reports[1:], None)


@pytest.mark.parametrize(("number", "of_success"), [(signal.SIGUSR1, "done"), (signal.SIGTERM, "preempted")])
def test_a_warned_task_that_fails_runs_again(number, of_success):
    cause = ExitCause()
    cause.note_warning(number, [(1, 0), (1, 1)])
    cause.admit([ended(3), ended(0, task=1), ended(3, task=2)])
    assert [each.outcome for each in cause.release(200)] == ["preempted", of_success, "failed"]


def test_output_waits_until_the_server_has_taken_what_came_before():
    told = []
    sink = OutputForwarder(lambda report, _: told.append(report))
    outlet, half = sink.open(1, 1, Task(0, 1), "out"), memoryview(bytes(WINDOW // 2))
    outlet.write(half)
    outlet.write(half)
    with pytest.raises(BlockingIOError):
        outlet.write(half)
    sink.note_sent(Reports(5, told))
    assert (sink.note_heard(4), sink.note_heard(5)) == (False, True)
    outlet.write(half)
    assert [report.offset for report in told] == [0, WINDOW // 2, WINDOW]


def test_a_grant_follows_the_sites_word(tmp_path):
    (ad := tmp_path / "ad").write_text('Machine = "w3.example.org"\nMemory = 1234\nTotalMemory = 9999\n')
    args = AgentArgs("", 2, 120, 600, 30, gpus=1)
    grant = find_grant(args, {"_CONDOR_MACHINE_AD": str(ad), "CUDA_VISIBLE_DEVICES": "3,4", "PATH": ""})
    assert (*grant[:2], grant.gpus.ids) == ("w3.example.org", {"cpus": 2, "memory": 1234, "gpus": 1}, ("3",))
    assert grant.end < clock() + 100

    slurm = {"SLURM_MEM_PER_CPU": "100", "SLURM_JOB_END_TIME": f"{time.time() + 7200:.0f}"}
    grant = find_grant(AgentArgs("", 2, 3600, 600, 30), slurm)
    assert (grant.resources["memory"], round((grant.end - clock()) / 30)) == (200, 239)


def test_what_is_stale_in_the_submitters_environment_gives_way(tmp_path):
    own = {b"TMPDIR": b"/node", b"PATH": b"/site", b"SLURM_CPUS_PER_TASK": b"8", b"SLOTWISE_SECRETS": b"/s"}
    stated = {b"TMPDIR": b"/no/such", b"TMP": b"/", b"PATH": b"/mine", b"_CONDOR_SLOT": b"1", b"A": b"b"}
    program = Program(7, [], b"/work", stated | {b"CUDA_VISIBLE_DEVICES": b"0"})
    both = {b"TMPDIR": b"/node", b"A": b"b", b"CUDA_VISIBLE_DEVICES": b""}

    shared = TaskEnvironment(own, tmp_path, Gpus({})).fit(program)
    assert (shared.directory, shared.environment) == (b"/work", both | {b"TMP": b"/", b"PATH": b"/mine"})
    apart = TaskEnvironment(own, tmp_path, Gpus({})).fit(program, is_shared=False)
    assert apart.environment == both | {b"PATH": b"/site", b"HOME": bytes(tmp_path)}


def test_a_batch_systems_variables_that_the_submitter_set_stay_unless_it_was_a_job_itself(tmp_path):
    def seen(stated):
        own = {b"SLURM_ARRAY_TASK_ID": b"0"}
        return TaskEnvironment(own, tmp_path, Gpus({})).fit(Program(1, [], b"/", stated)).environment

    stated = {b"SLURM_ARRAY_TASK_ID": b"3", b"SGE_TASK_ID": b"3", b"PBS_EXEC": b"/opt"}
    assert stated.items() <= seen(stated).items()
    assert not stated.keys() & seen(stated | {b"SLURM_JOB_ID": b"9"}).keys()


@pytest.mark.parametrize("is_shared", [True, False])
def test_only_srun_sees_the_pilots_own_job(tmp_path, is_shared):
    (srun := tmp_path / "srun").write_text(
        '#!/bin/sh\necho "$SLURM_JOB_ID $SLURM_OVERLAP $SLURM_CPUS_PER_TASK$SLURM_ARRAY_TASK_ID $2"'
    )
    srun.chmod(0o755)
    names = b"SLURM_JOB_ID SLURM_ARRAY_TASK_ID SLURM_SUBMIT_DIR SLURM_CPUS_PER_TASK SLURM_JWT SLURMD_NODENAME"
    names += b" _CONDOR_SCRATCH_DIR _CONDOR_JOB_AD BATCH_SYSTEM PBS_JOBID LSB_JOBID"
    names += b" SGE_TASK_ID JOB_ID TF_NUM_THREADS"
    own = dict.fromkeys(names.split(), b"7'") | {b"PATH": bytes(tmp_path), b"SLURM_CONF": b"/conf"}
    surroundings = TaskEnvironment(own, tmp_path, Gpus({}))
    seen = surroundings.fit(Program(1, [], b"/", {b"SLOTWISE_CPUS": b"2"}), is_shared).environment
    assert own.keys() & seen.keys() == {b"PATH", b"SLURM_CONF"}
    assert subprocess.check_output(["/bin/sh", "-c", "srun a"], env=seen) == b"7' 1  a\n"


CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"


@pytest.mark.parametrize(
    ("granted", "is_amd", "of_second"),
    [
        ({ROCR: "2,5"}, False, {ROCR: "5"}),
        ({HIP: "2,5"}, True, {HIP: "5"}),
        ({"ZE_AFFINITY_MASK": "0.1,1.0"}, False, {"ZE_AFFINITY_MASK": "1.0"}),
        ({CUDA: "2,5", ROCR: "2,5"}, False, {CUDA: "5", ROCR: "5"}),
        ({CUDA: "2,5", ROCR: "2,5"}, True, {CUDA: "0", ROCR: "5"}),
        ({"SLURM_JOB_GPUS": "2,5"}, False, {CUDA: "5"}),
        ({"_CONDOR_AssignedGPUs": "CUDA2,CUDA5"}, False, {CUDA: "5"}),
    ],
)
def test_a_task_sees_its_share_of_the_granted_cards(tmp_path, monkeypatch, granted, is_amd, of_second):
    monkeypatch.setattr(
        "slotwise.pilots.agent.environment._AMD_DRIVER", tmp_path if is_amd else tmp_path / "no"
    )
    monkeypatch.setattr("slotwise.pilots.agent.environment._NVIDIA_DRIVER", tmp_path / "no")
    gpus = granted_gpus(2, granted | {"PATH": ""})

    def seen(**stated):
        variables = {name.encode(): value.encode() for name, value in stated.items()}
        fitted = TaskEnvironment({}, tmp_path, gpus).fit(Program(1, [], b"/", variables)).environment
        return {name.decode(): value.decode() for name, value in fitted.items() if name != b"SLOTWISE_GPUS"}

    assert seen(SLOTWISE_GPUS=gpus.ids[1], **{CUDA: gpus.ids[1], HIP: "9"}) == of_second
    assert seen() == dict.fromkeys([CUDA, *of_second], "")


def test_no_card_is_invented():
    assert granted_gpus(2, {"PATH": ""}).ids == ()
    assert granted_gpus(2, {"PATH": "", ROCR: "3"}).ids == ("3",)


def test_inputs_are_cached_only_in_a_folder_that_the_factory_has_made(tmp_path, monkeypatch):
    (folder := tmp_path / "home/x").mkdir(parents=True)
    monkeypatch.setattr("pwd.getpwuid", lambda _: type("Entry", (), {"pw_dir": str(folder.parent)}))
    in_condor, cache = (
        {"HOME": str(tmp_path), "_CONDOR_SCRATCH_DIR": str(tmp_path)},
        folder / "files/f-inputs",
    )
    assert site_cache("x", "f-1", in_condor) == bytes(cache)
    assert site_cache("~/x", "f-2", {"HOME": str(folder.parent)}) == bytes(cache)
    assert site_cache(str(folder), "f-3", {}) == bytes(cache)
    assert site_cache("y", "f-4", in_condor) is site_cache("x", "f-5", {}) is None


def test_the_command_takes_the_sites_python_and_refuses_an_unknown_signal():
    def command(**site):
        return agent_command(Route(("tls://h:1",)), Site("slurm", **site), PilotsTable(), Size(1, 60))

    assert command(python='~/a "b"/python').startswith('exec "$HOME/a \\"b\\"/python" ')
    assert command(warning_signal="sigusr1") == command(warning_signal="10")
    with pytest.raises(InputError, match="no signal 'SOON'"):
        command(warning_signal="SOON")
