"""`retry` revives every job that was skipped for another's sake, and no other."""

import random

import pytest

from slotwise.queue import requests


def change(rig, verb, jobs):
    return rig.ask(requests.Change(verb, [requests.Target(job) for job in jobs]), requests.Changed)


@pytest.mark.parametrize("seed", range(6))
def test_after_retries_a_job_has_run_if_all_that_it_follows_have_succeeded(rig, seed):
    draw, jobs = random.Random(seed), range(1, 21)
    after = {job: draw.sample(range(1, job), min(job - 1, draw.randint(0, 3))) for job in jobs}
    broken = set(draw.sample(jobs[:10], 4))
    for job in jobs:
        if job in broken:
            (rig.folder / f"broken{job}").touch()
        rig.submit(f"[ ! -e broken{job} ] && echo {job} >> ran", after=after[job], held=True)
    change(rig, "release", jobs)
    while True:
        states = {job: rig.wait(job).state for job in jobs}
        expected = {}
        for job in jobs:
            is_free = all(expected[each] == "done" for each in after[job])
            expected[job] = "cancelled" if not is_free else "failed" if job in broken else "done"
        assert states == expected
        if not (failed := [job for job in jobs if states[job] == "failed"]):
            break
        mended = draw.sample(failed, draw.randint(1, len(failed)))
        for job in mended:
            broken.remove(job)
            (rig.folder / f"broken{job}").unlink()
        change(rig, "retry", mended)
    assert sorted(map(int, rig.lines("ran"))) == list(jobs)


def test_a_job_whose_failed_prerequisite_is_forgotten_stays_skipped(rig):
    first, second = rig.submit("test -e ok", held=True), rig.submit("false", held=True)
    last = rig.submit("true", after=[first, second])
    for job in (first, second):
        rig.change("release", job)
        rig.wait(job)
    rig.change("forget", second)
    (rig.folder / "ok").touch()
    rig.change("retry", first)
    assert (rig.wait(first).state, rig.wait(last).state) == ("done", "cancelled")
