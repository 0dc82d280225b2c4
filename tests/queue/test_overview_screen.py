"""The screens of `status`, from made-up answers."""

import time
from random import Random

import pytest
from msgspec.structs import replace

from slotwise.advice.usual_starts import usual_starts
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import EndedJob, RunningJob, Snapshot, WaitingJob
from slotwise.queue.overview import CardState, Overview, Use
from slotwise.queue.requests import Attempt, Job, Listing
from slotwise.report.jobs import job_document, listing_document
from slotwise.report.overview import Screen, overview_document
from slotwise.report.terminal import cell_width, render
from tests.queue.allocating import NOON, box

NASTY = "日本語のとても長い名前\x1b[2J\n" * 9


def job(number, state="running", **fields):
    start = None if state == "waiting" else time.time() - 4000
    times = (time.time() - 5000, start, time.time() if state == "done" else None, None)
    plain = Job(number, "train", "ann", state, "", [], "", "", 4, 8192, 0, None, "", *times, 1, 0, 1, 0, 0, 0)
    return replace(plain, **fields)


def crowd(dice, state, count):
    extras = {"name": NASTY, "user": NASTY, "reason": NASTY, "priority": -100, "array": "1-9", "tasks": 10**6}
    extras |= {
        "gpu_memory_mb": 10240,
        "cards": list("0246"),
        "used_cpus": 3.2,
        "peak_memory_mb": 900,
        "limit": 99,
    }
    return [job(12_000 + n, state, **dict(dice.sample(sorted(extras.items()), 6))) for n in range(count)]


def lines_of(document):
    return render(document, is_styled=False).splitlines()


def test_status_shows_cards_priority_and_use_against_what_was_asked_for():
    used = {"cpu_seconds": 12800.0, "used_cpus": 3.2, "peak_memory_mb": 1230}
    jobs = [
        job(1, "done", gpus=4, cards=list("0123"), **used),
        job(2, gpus=1, gpu_memory_mb=10240, cards=["1:2"]),
    ]
    jobs.append(job(3, "waiting", gpus=2, priority=5))
    assert lines_of(listing_document(Listing(jobs), 80)) == [
        "  id  prio  state      time   cpus   memory  GPUs      job",
        "   1        done     1h 07m  3.2/4  1.2G/8G  #0-3      train",
        "   2        running  1h 07m      4       8G  10G #1:2  train",
        "   3     5  waiting       -      4       8G  2         train",
    ]
    attempt = Attempt(
        1, 1, 0, 1, "box", NOON, NOON + 4000, "done", 0, False, "", None, None, None, 12800.0, 1230, ["0"]
    )
    detail = "\n".join(lines_of(job_document(jobs[0], [attempt], None)))
    assert "3h 33m of cpu time (80% of its cpus), at most 1.2 GB (15%)" in detail
    assert detail.endswith("1h 07m    3h 33m  1.2G  0     done")


@pytest.mark.parametrize("seed", range(30))
def test_the_screen_fits_the_terminal_and_obeys_no_users_text(seed):
    dice = Random(seed)
    width, height = dice.choice([(80, 24), (160, 50), (80, 8), (100, 15)])
    card = CardState("10:6", "", 81920, None, 81000, 100, [(12_000, NASTY)] * 3, [(1, None)], False)
    running, waiting, ended = (
        crowd(dice, each, dice.choice([0, 1, 60])) for each in ("running", "waiting", "done")
    )
    view = Overview(
        *("box", {"cpus": 256, "memory": 1 << 20}, {"cpus": 300, "memory": 0}, Use(255.9, 900_000)),
        [card] * dice.choice([0, 2, 56]),
        *([(each, Use(3.9, 7000, 9000)) for each in running], waiting, ended),
        *(120, len(running), len(waiting), 60, 10**6, False, 2, [NASTY] * dice.randint(0, 5)),
    )
    lines = lines_of(overview_document(view, {12_000: int(time.time()) + 600}, Screen(width, height)))
    assert len(lines) <= height
    assert height < 24 or sum("  waited  " in line or "  starts  " in line for line in lines) == bool(waiting)
    for line in lines + lines_of(listing_document(Listing(running + waiting + ended), width)):
        assert cell_width(line) <= width and line.isprintable()


def test_starts_follow_learned_run_times_and_an_array_takes_turns():
    def waits(number, user, tasks=1):
        return WaitingJob(
            str(number), Owner(user), NOON, [Shape([TaskGroup(1, {"cpus": 1})], FOREVER)], tasks, -number
        )

    running = [RunningJob("1", Owner("ann"), NOON - 100, None, {"box": {"cpus": 1}})]
    waiting = [waits(2, "ann", 10**6), waits(3, "bob"), waits(4, "bob")]
    snapshot = Snapshot(NOON, "queue", box(cpus=1), running, waiting)
    assert usual_starts(snapshot) == {}
    snapshot.ended = [EndedJob(user, "", "", "", 0, 600, FOREVER, 1, 1, 0, 0) for user in ("ann", "bob") * 5]
    assert {job: start - NOON for job, start in usual_starts(snapshot).items()} == {
        "2": 500,
        "3": 1100,
        "4": 1700,
    }
