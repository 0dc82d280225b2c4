"""The queue on four GPUs, for which a script stands in."""

import os
import subprocess
import sys
from collections import Counter

import pytest

import slotwise
from slotwise import InputError
from tests.queue.rig import kill, until

UUIDS = [f"GPU-{n}{n}{n}{n}abcd-0000" for n in range(4)]
NVIDIA_SMI = """#!/bin/sh
cd "${0%/*}"
case $1 in
-L) for n in 0 1 2 3; do echo "GPU $n: NVIDIA A100 (UUID: GPU-$n$n$n${n}abcd-0000)"; done;;
--query-gpu=index,uuid,memory.used,memory.total)
  for n in 0 1 2 3; do echo "$n, GPU-$n$n$n${n}abcd-0000, $(cat used$n 2>/dev/null || echo 3), 40960"; done;;
--query-compute-apps=gpu_uuid,pid,process_name) cat apps 2>/dev/null || true;;
*) exit 2;;
esac
"""
GATED = "echo $CUDA_VISIBLE_DEVICES >> cards; until [ -e go ]; do sleep 0.02; done"


@pytest.fixture
def queue(rig, monkeypatch):
    (rig.folder / "nvidia-smi").write_text(NVIDIA_SMI)
    (rig.folder / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{rig.folder}:{os.environ['PATH']}")
    monkeypatch.chdir(rig.folder)
    made = slotwise.Queue(on_notice=lambda notice: made.notices.append(notice))
    made.notices = []
    return made


@pytest.fixture
def roomy(queue):
    queue.server.start(settings={"local.cpus": 8})
    return queue


def cards(rig, count):
    until(lambda: len(rig.lines("cards")) >= count)
    return sorted(map(UUIDS.index, rig.lines("cards")))


@pytest.mark.parametrize("spelling", ['["1","2","3"]', "[1,2,3]", '["GPU-1111ABCD","CUDA2","gpu-3"]'])
def test_no_spelling_books_a_card_twice(rig, roomy, spelling):
    roomy.submit(["sh", "-c", GATED], gpus=1, array=range(2))
    assert cards(rig, 2) == [0, 1]
    roomy.server.start(settings={"local.gpus": spelling})
    roomy.submit(["sh", "-c", GATED], gpus=1)
    assert cards(rig, 3) == [0, 1, 2]


@pytest.mark.parametrize(
    ("spelling", "problem"),
    [
        ('["7"]', "not on this"),
        ('["banana"]', "not on this"),
        ('["GPU-"]', "not on this"),
        ('["1","GPU-11"]', "same GPU"),
    ],
)
def test_a_card_that_is_not_there_or_is_named_twice_is_refused(queue, spelling, problem):
    with pytest.raises(InputError, match=problem):
        queue.server.start(settings={"local.gpus": spelling})


def test_a_card_that_was_known_only_by_number_is_not_booked_twice(rig, queue):
    (rig.folder / "nvidia-smi").write_text("#!/bin/sh\n")
    queue.server.start(settings={"local.cpus": 4, "local.gpus": '["00","1"]'})
    queue.submit(["sh", "-c", f"echo $CUDA_DEVICE_ORDER > order; {GATED}"], gpus=1)
    assert (until(lambda: rig.lines("cards")), rig.lines("order")) == (["0"], ["PCI_BUS_ID"])
    (rig.folder / "nvidia-smi").write_text(NVIDIA_SMI)
    queue.server.reload()
    queue.submit(["sh", "-c", GATED], gpus=1)
    assert until(lambda: rig.lines("cards")[1:]) == [UUIDS[1]]


@pytest.mark.parametrize(("file", "text"), [("apps", f"{UUIDS[0]}, 1, python\n"), ("used0", "39000")])
def test_a_card_that_an_outsider_uses_is_passed_over_until_it_is_free(rig, roomy, file, text):
    (rig.folder / file).write_text(text)
    assert [slotwise.when(source="queue", gpus=n).starts_now for n in (0, 3, 4)] == [True, True, False]
    wide = roomy.submit(["true"], gpus=4)
    sweep = roomy.submit(["sh", "-c", GATED], gpus=1, array=range(4))
    assert cards(rig, 3) == [1, 2, 3]
    assert roomy.job(wide).reason.startswith("GPU 0 is in use outside the queue")
    assert not slotwise.why(wide, source="queue").to_dict()["never"]
    (rig.folder / file).unlink()
    (rig.folder / "go").touch()
    assert [job.state for job in roomy.wait([wide, sweep], timeout=60)] == ["done", "done"]


def test_a_busy_card_holds_up_no_reservation(rig, roomy):
    (rig.folder / "used0").write_text("39000")
    assert roomy.wait(roomy.reserve(), started=True, timeout=60)[0].state == "running"


def test_a_desktop_and_the_queues_own_tasks_are_no_outsiders(rig, roomy):
    (rig.folder / "apps").write_text(f"{UUIDS[0]}, 1, /usr/libexec/gnome-remote-desktop-daemon\n")
    (rig.folder / "used0").write_text("1500")
    roomy.submit(["sh", "-c", f'echo "$CUDA_VISIBLE_DEVICES, $$, python" >> apps; {GATED}'], gpus=1)
    assert cards(rig, 1) == [0]
    roomy.submit(["sh", "-c", GATED], gpus=1)
    assert (cards(rig, 2), roomy.status().notices) == ([0, 1], [])


def test_the_look_for_outsiders_can_be_switched_off(rig, queue):
    (rig.folder / "apps").write_text(f"{UUIDS[0]}, 1, python\n")
    queue.server.start(settings={"queue.avoid_busy_gpus": False})
    queue.submit(["sh", "-c", GATED], gpus=1)
    assert cards(rig, 1) == [0]


@pytest.mark.parametrize(("tasks", "retries"), [(60, 2), (4, 1)])
def test_a_card_on_which_tasks_keep_failing_costs_no_task_that_has_retries(roomy, tasks, retries):
    """The sound cards stay busy until the faulty one has failed all that it is going to."""
    fail = f"[ $CUDA_VISIBLE_DEVICES != {UUIDS[0]} ] || {{ echo >> failed; exit 1; }}"
    script = (
        f"touch failed; {fail}; until [ $(wc -l < failed) -ge {5 if tasks > 5 else 1} ]; do sleep 0.02; done"
    )
    (job,) = roomy.wait(
        roomy.submit(["sh", "-c", script], gpus=1, array=range(tasks), retries=retries), timeout=60
    )
    outcomes = Counter(each.outcome for each in roomy.attempts(job))
    assert (job.done, outcomes["failed"] <= 5) == (tasks, True)
    assert ("set aside" in "".join(roomy.status().notices)) == (tasks > 5)


def test_tasks_that_fail_on_every_card_run_once_and_close_none(roomy):
    (job,) = roomy.wait(roomy.submit(["false"], gpus=1, array=range(60)), timeout=60)
    assert (job.failed, len(roomy.attempts(job))) == (60, 60)
    assert roomy.wait(roomy.submit(["true"], gpus=4), timeout=60)[0].state == "done"


def test_the_first_commands_choice_of_cards_binds_only_its_own_job(rig, queue, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    chosen = queue.submit(["sh", "-c", GATED], gpus=1, array=range(3))
    second = queue.submit(["sh", "-c", GATED], gpus=1)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert (cards(rig, 1), queue.server.status().resources["gpus"]) == ([2], 4)
    assert "CUDA_VISIBLE_DEVICES" in queue.job(second).reason
    assert "CUDA_VISIBLE_DEVICES" in str(slotwise.why(second, source="queue").to_dict())
    if len(os.sched_getaffinity(0)) > 1:
        assert queue.wait(queue.submit(["true"], gpus=3), timeout=60)[0].state == "done"
    (rig.folder / "go").touch()
    queue.wait([chosen, second], timeout=60)
    assert cards(rig, 4) == [2] * 4


def test_a_batch_job_keeps_to_the_cards_that_it_was_given(queue, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with pytest.raises(InputError, match=r"could never run.*CUDA_VISIBLE_DEVICES left 2 of the 4 GPUs"):
        queue.submit(["true"], gpus=3)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    monkeypatch.delenv("SLURM_JOB_ID")
    assert queue.wait(queue.submit(["true"], gpus=3), timeout=60)[0].state == "done"


def test_server_start_pins_the_cards_until_the_next(rig, queue, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    queue.server.start()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    kill(rig.server().pid)
    until(queue.server.status, "the server's return")
    with pytest.raises(InputError, match="left 1 of the 4"):
        queue.submit(["true"], gpus=2)
    assert (queue.server.reload().resources["gpus"], queue.server.start().resources["gpus"]) == (1, 4)


def test_a_first_command_that_cannot_find_nvidia_smi_binds_nobody(queue):
    command = [sys.executable, "-m", "slotwise", "submit", "true"]
    subprocess.run(command, check=True, env=os.environ | {"PATH": os.environ["PATH"].partition(":")[2]})
    assert queue.wait(queue.submit(["true"], gpus=4), timeout=60)[0].state == "done"


def test_submit_says_when_a_job_sees_no_gpu_and_how_it_read_a_bare_time(queue):
    for options in ({"gpus": 0}, {"gpus": 1}, {"gpus": 1, "time": 120}, {"gpus": 1, "time": "2m"}):
        queue.submit(["true"], **options)
    assert queue.notices == []
    queue.submit(["true"], time="120")
    assert [notice.partition(".")[0] for notice in queue.notices] == [
        "--time 120 is in seconds",
        "The job will see no GPU",
    ]
