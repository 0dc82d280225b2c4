"""A real queue whose jobs share two cards, and what its screens show of them."""

import os

import pytest

import slotwise
from slotwise import InputError
from slotwise.queue.overview import Overview
from slotwise.queue.requests import ShowOverview
from tests.queue.rig import kill, until
from tests.queue.stand_ins import GATED, NVIDIA_SMI, ROCM_SMI, install, using


@pytest.fixture
def started(rig, monkeypatch):
    def start(tool="nvidia-smi", script=NVIDIA_SMI):
        install(rig.folder, tool, script)
        monkeypatch.setenv("PATH", f"{rig.folder}:{os.environ['PATH']}")
        monkeypatch.chdir(rig.folder)
        queue = slotwise.Queue(on_notice=lambda _: None)
        queue.server.start(settings={"local.cpus": 8})
        return queue

    return start


def test_shares_hold_across_a_restart_and_count_as_parts_in_the_history(rig, started):
    queue, names = (
        started(),
        "$SLOTWISE_GPU_MEMORY_MB $SLOTWISE_GPU_MEMORY_FRACTION $TF_FORCE_GPU_ALLOW_GROWTH",
    )
    with pytest.raises(InputError, match=r"could never run: needs 41,984 MB of one GPU.*40,960"):
        queue.submit(["true"], gpu_memory="41G")
    assert [slotwise.when("queue", gpu_memory=size).never for size in ("40G", "41G")] == [False, True]
    sharers = queue.submit(using(9000, f"echo {names} >> told; {GATED}"), gpu_memory="10G", array=range(3))
    until(lambda: len(rig.lines("told")) == 3)
    kill(rig.server().pid)
    until(queue.server.status, "the server's return")
    whole, large, small = (queue.submit(using(1), gpus=1, gpu_memory=size) for size in (None, "20G", None))
    queue.cancel(small)
    queue.wait(whole, started=True, timeout=60)
    assert [queue.job(each).cards for each in (sharers, whole, large)] == [["0"], ["1"], []]
    assert (set(rig.lines("told")), queue.status().notices) == ({"10240 0.25 true"}, [])
    assert not slotwise.when("queue", gpu_memory="11G").starts_now
    assert queue.server.status().in_use == {"cpus": 4, "gpus": 2}
    (rig.folder / "go").touch()
    queue.wait([sharers, whole, large], timeout=60)
    assert queue.history().jobs["gpu_share"].to_list() == [0.25, 0.25, 0.25, None, 0.5]


def test_a_sharer_that_takes_what_another_was_given_is_stopped(rig, started):
    queue = started()
    honest = queue.submit(using(19_000), gpu_memory="20G")
    greedy = queue.submit(using(21_500), gpu_memory="10G")
    (ended,) = queue.wait(greedy, timeout=60)
    assert (ended.state, ended.cards, queue.job(honest).state) == ("failed", ["0"], "running")
    assert "used 21 GB of GPU memory and stated 10 GB" in ended.reason


def test_one_whose_excess_fits_closes_its_card_and_is_named_if_a_neighbour_fails(rig, started):
    queue = started()
    victim = queue.submit(["sh", "-c", "until [ -e fail ]; do sleep 0.05; done; exit 1"], gpu_memory="10G")
    queue.wait(victim, started=True, timeout=60)
    queue.submit(using(15_000), gpu_memory="10G")
    excess = "job 2 used 14.6 GB of GPU memory and stated 10 GB."
    until(lambda: queue.status().notices == [f"GPU 0 takes no more jobs, as {excess}"])
    assert queue.wait(queue.submit(["true"], gpu_memory="1G"), timeout=60)[0].cards == ["1"]
    (rig.folder / "fail").touch()
    queue.wait(victim, timeout=60)
    assert f"Job 1 may have failed for lack of GPU memory: on its card, {excess}" in queue.status().notices


def test_a_job_on_amds_cards_is_filtered_once_and_its_own_jobs_are_not_bound(rig, started, monkeypatch):
    queue = started("rocm-smi", ROCM_SMI)
    show = ["sh", "-c", "echo $ROCR_VISIBLE_DEVICES/$HIP_VISIBLE_DEVICES/$CUDA_VISIBLE_DEVICES"]

    def seen(**options):
        (job,) = queue.wait(queue.submit(show, **options), timeout=60)
        return queue.output(job.id).strip(), job.cards

    assert [seen(gpus=2)[0], seen(gpus=0)[0]] == ["1,GPU-00000000009246ab/0,1/0,1", "//"]
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "2")
    assert seen(gpus=1) == ("GPU-00000000009246ab/0/0", ["0"])
    for name, value in (("HIP_VISIBLE_DEVICES", "0"), ("ROCR_VISIBLE_DEVICES", "1"), ("SLOTWISE_GPUS", "1")):
        monkeypatch.setenv(name, value)
    assert seen(gpu_memory="4G")[1] == ["0"]


def test_the_overview_has_what_is_asked_for_and_what_is_used(rig, started):
    queue = started()
    (rig.folder / "apps" / "outsider").write_text("GPU-a1, 1, 700, python\n")
    queue.submit(using(9000), gpu_memory="10G", cpus=2, memory="100M")
    waits = queue.submit(["true"], gpus=1)

    def measured():
        view = rig.ask(ShowOverview(), Overview)
        return (
            view
            if view.running and None not in (view.running[0][1].cpus, view.running[0][1].gpu_memory)
            else None
        )

    view = until(measured)
    ((_, use),), (shared, taken) = view.running, view.cards
    assert (use.gpu_memory, use.memory < 100, view.asked) == (9000, True, {"cpus": 2, "memory": 100})
    assert (shared.asked, shared.used, shared.busy, [job for job, _ in shared.holders]) == (
        10240,
        900,
        70,
        [1],
    )
    assert (taken.outsiders, taken.is_closed, [job.id for job in view.waiting]) == ([(1, 700)], True, [waits])


def test_when_and_why_learn_from_the_queues_own_history(rig, started):
    queue = started()
    queue.wait(queue.submit(["true"], array=range(25), gpus=0), timeout=60)
    assert len(slotwise.snapshot("queue").ended) == 25
    queue.wait(queue.submit(using(1), cpus=8, gpus=0, time="1h"), started=True, timeout=60)
    answer = slotwise.why(queue.submit(["true"], gpus=0), source="queue")
    assert answer.time < answer.likely_low <= answer.likely_start <= answer.likely_high


def test_gpu_hours_and_replays_count_the_part_of_a_card(tmp_path):
    rows = [f"{n},0,0,3600,1,1,0.25,cpus=8 gpus=2" for n in range(4)] + ["4,0,0,3600,1,1,,cpus=8 gpus=2"]
    path = tmp_path / "jobs.csv"
    path.write_text("\n".join(["job_id,submit,start,run,cpus,gpus,gpu_share,queue_node", *rows]))
    assert slotwise.stats(path).usage.gpu_seconds == 2 * 3600
    summary = slotwise.replay(path).summary
    assert (summary.max_wait, summary.gpu_utilization) == (0, 1)
