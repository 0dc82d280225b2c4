"""Places that each run one task at a time, played out against the detector."""

import random
from collections import Counter, deque

import pytest

from slotwise.queue.server.retry_policy import FIRST_PAUSE, STREAK, SUSPECT_WAIT, BlackHoles, PlacedTask

QUICK = 0.01


def play(places, jobs, run, more_may_come=False):
    """`jobs` has each task's job. `run(place, task)` gives its seconds and whether it succeeds."""
    watch, waiting, now = BlackHoles(), deque(enumerate(jobs)), 1000.0
    running, failures, found = {}, Counter(), []
    while waiting or running:
        tasks = [task for task, *_ in running.values()]
        found += watch.review(places, tasks, bool(waiting), now, more_may_come)
        for place in places:
            if waiting and place not in running and place not in watch.closed():
                task, job = waiting.popleft()
                seconds, succeeds = run(place, task)
                running[place] = PlacedTask(place, job, now), now + seconds, succeeds
        now = min(filter(None, [watch.wake_time(now), *(end for _, end, _ in running.values())]))
        for place, (task, end, succeeds) in list(running.items()):
            if end <= now:
                del running[place]
                failures[place] += not succeeds
                (watch.note_success if succeeds else watch.note_failure)(
                    place, task.job, end - task.start, now
                )
    return +failures, found, now - 1000


@pytest.mark.parametrize("jobs", [[1] * 30, range(30)], ids=["array", "jobs"])
@pytest.mark.parametrize("seconds", [0.5, 8])
@pytest.mark.parametrize("bad", ["a", "ab", "bcd"])
def test_black_holes_cost_a_streak_each(jobs, seconds, bad):
    failures, found, _ = play(
        "abcd", jobs, lambda place, _: (QUICK, False) if place in bad else (seconds, True)
    )
    assert (failures, sorted(found)) == (dict.fromkeys(bad, STREAK), list(bad))


def test_a_black_hole_is_tried_again_ever_more_rarely_beside_long_tasks():
    failures, found, seconds = play(
        "ab", [1] * 100, lambda place, _: (QUICK, False) if place == "a" else (60, True)
    )
    assert set(found) == {"a"}
    assert failures["a"] <= STREAK * 5
    assert seconds > 8 * FIRST_PAUSE


def test_a_place_that_breaks_later_is_found():
    def run(place, task):
        return (QUICK, False) if place == "a" and task > 20 else (1, True)

    assert play("ab", [1] * 100, run)[:2] == ({"a": STREAK + 2}, ["a"])


@pytest.mark.parametrize("jobs", [[1] * 500, range(500)], ids=["array", "jobs"])
@pytest.mark.parametrize("places", ["a", "ab", "abcdefgh"])
@pytest.mark.parametrize("seconds", [QUICK, 60])
def test_tasks_that_fail_everywhere_cause_no_pause(jobs, places, seconds):
    failures, found, took = play(places, jobs, lambda *_: (seconds, False))
    assert (failures.total(), found) == (500, [])
    assert took <= 500 * seconds / len(places) + 2 * seconds


def test_a_lone_place_waits_once_for_one_that_may_come():
    _, found, took = play("a", [1] * 500, lambda *_: (QUICK, False), more_may_come=True)
    assert not found
    assert SUSPECT_WAIT < took < SUSPECT_WAIT + 7


def test_a_run_of_bad_tasks_costs_no_place():
    def run(_, task):
        return (QUICK, False) if 20 <= task < 25 else (1 + task % 3, True)

    assert play("ab", [1] * 60, run)[1] == []


@pytest.mark.parametrize("share", [0.1, 0.3, 0.5])
@pytest.mark.parametrize("seed", range(5))
def test_tasks_that_fail_at_random_cost_no_place(share, seed):
    draw = random.Random(seed)

    def run(_, task):
        return (QUICK, False) if task > 4 and draw.random() < share else (draw.uniform(1, 30), True)

    assert play("abcd", [1] * 1000, run)[1] == []
