"""The engine's building blocks against brute force."""

import random
from itertools import permutations
from zoneinfo import ZoneInfo

import pytest
from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.heap import Heap
from slotwise.engine.timeline.calendar import Clock
from slotwise.engine.timeline.profile import Profile
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import NodeFilter, Shape, TaskGroup
from slotwise.model.reservation import Weekly
from slotwise.model.resources import FOREVER
from tests.engine.driver import Ask, play


@pytest.mark.parametrize("seed", range(20))
def test_heap_pops_in_order(seed):
    dice, heap, held = random.Random(seed), Heap(), []
    for number in range(300):
        if held and dice.random() < 0.45:
            least = held.pop(held.index(min(held)))
            assert (heap.key(), heap.tie(), heap.top()) == least
            heap.pop()
        else:
            held.append((dice.randrange(9), number, f"item {number}"))
            heap.push(*held[-1])


@pytest.mark.parametrize("seed", range(50))
def test_profile_matches_a_table_of_every_second(seed):
    dice, profile = random.Random(seed), Profile(vec[i64]([9, 9]))
    free = [[9, 9] for _ in range(90)]
    for now in range(30):
        need, start, length = (
            [dice.randint(1, 3), dice.randint(0, 3)],
            dice.randint(now, 40),
            dice.randint(1, 15),
        )
        rooms = [
            max(
                0, min(level[r] // need[r] for level in free[time : time + length] for r in (0, 1) if need[r])
            )
            for time in range(70)
        ]
        assert profile.room(vec[i64](need), start, start + length, 99) == rooms[start]
        earliest = profile.earliest(vec[i64](need), 2, length, now, FOREVER, FOREVER)
        assert earliest == next(time for time in range(now, 70) if rooms[time] >= 2)
        profile.add(vec[i64](need), -1, start, start + length, now)
        for level in free[start : start + length]:
            level[:] = [level[0] - need[0], level[1] - need[1]]


@pytest.mark.parametrize("keeps_spare_rows", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_long_profile_stays_right_as_holds_come_and_go(seed, keeps_spare_rows):
    dice, one, profile = random.Random(seed), vec[i64]([1]), Profile(vec[i64]([1000]))
    free, holds = [1000] * 4000, []
    for turn in range(3000):
        if turn % 1000 == 0:
            profile.keep_spare_rows(keeps_spare_rows)
        if len(holds) > 400 and dice.random() < 0.55:
            (start, end), count = holds.pop(dice.randrange(len(holds))), 1
        else:
            holds.append((start := dice.randrange(3000), end := start + dice.randint(1, 900)))
            count = -1
        profile.add(one, count, start, end, 0)
        free[start:end] = [level + count for level in free[start:end]]
        time = dice.randrange(3900)
        assert profile.room(one, time, time + 20, 1000) == min(free[time : time + 20])


@pytest.mark.parametrize("seed", range(200))
def test_groups_get_their_nodes_whenever_any_assignment_exists(seed):
    dice, names = random.Random(seed), ["a", "b", "c", "d", "e"]
    groups = [(dice.randint(1, 2), frozenset(dice.sample(names, dice.randint(2, 3)))) for _ in range(3)]
    places = [hosts for count, hosts in groups for _ in range(count)]
    exists = any(
        all(map(frozenset.__contains__, places, chosen)) for chosen in permutations(names, len(places))
    )
    shape = Shape([TaskGroup(count, {"cpus": 1}, 1, NodeFilter(hosts=hosts)) for count, hosts in groups], 10)
    outcome = play(Cluster(tuple(Node(name, {"cpus": 1}) for name in names)), [Ask(0, 5, [shape])])
    assert bool(outcome.starts) == exists


def test_standing_reservations_follow_the_wall_clock_into_summer_time():
    saturday = 1711753200  # midnight of 30 March 2024 in Stockholm; the clocks go forward a day later
    clock = Clock(saturday, ZoneInfo("Europe/Stockholm"))
    windows = clock.windows(Weekly(frozenset([5, 6]), 8 * 3600, 9 * 3600), 0, 3 * 86400)
    assert [(start / 3600, end / 3600) for start, end in windows] == [(8, 9), (31, 32)]
