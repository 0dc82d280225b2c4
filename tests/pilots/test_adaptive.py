import pytest
from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable
from slotwise.pilots.rules import RULES
from slotwise.pilots.situation import Situation
from slotwise.pilots.sizing import WHOLE_PILOT
from slotwise.queue.requests import TaskDemand
from tests.pilots.situations import (
    HOUR,
    MINUTE,
    NODE,
    NOW,
    decide,
    ended,
    hole,
    joined,
    queued,
    site,
    started,
    submitted,
    tasks,
)

SHORT = Size(8, 9 * MINUTE, 16_000)


def test_ordinary_pilots_cover_the_tasks_and_the_last_is_narrower():
    plan = decide([tasks(20)], site())
    assert [(order.count, order.size) for order in plan.submit] == [
        (2, Size(8, 4 * HOUR, 16_000)),
        (1, Size(4, 4 * HOUR, 8000)),
    ]
    assert plan.reasons["a"] == (
        "20 waiting tasks, with 0 pilots running and 0 queued here:"
        " submitting 2 pilots of 8 cpus for 4h, submitting 1 pilot of 4 cpus for 4h."
    )


def test_tasks_that_come_one_by_one_do_not_fill_the_limit_with_narrow_pilots():
    pilots = []
    for number in range(4):
        (order,) = decide([tasks(1)], site(*pilots)).submit
        pilots.append(joined(str(number), size=order.size))
    assert [pilot.size.cpus for pilot in pilots] == [1, 2, 5, 8]


@pytest.mark.parametrize(
    ("need", "why"),
    [
        (tasks(5, HOUR), "a task needs 1h, and a pilot at a has at most 29m15s for tasks"),
        (tasks(5, cpus=9), "a task needs 9 cpus, and a pilot at a has at most 8"),
        (tasks(5, memory=20_000), "a task needs 20,000 MB of memory, and a pilot at a has at most 16,000"),
        (tasks(5, gpus=1), "a task needs 1 gpus, and a pilot at a has none"),
        (tasks(5, licence=2), "a task needs 2 licence, and a pilot at a has none"),
    ],
)
@pytest.mark.parametrize("rule", RULES)
def test_a_task_that_fits_no_pilot_asks_for_none_and_is_told_why(need, why, rule):
    """https://github.com/It4innovations/hyperqueue/issues/248"""
    plan = decide([need], site(walltime=30 * MINUTE), rule=rule)
    assert (plan.submit, plan.unfit) == ([], {0: why})


@pytest.mark.parametrize("rule", RULES)
def test_without_ready_tasks_nothing_is_submitted(rule):
    """https://github.com/It4innovations/hyperqueue/issues/857
    https://github.com/glideinWMS/glideinwms/issues/443
    """
    assert not decide([], site(joined("1"), holes=[hole(8, HOUR)]), rule=rule).submit


def test_each_task_goes_to_a_site_that_can_run_it():
    plan = decide([tasks(2, gpus=1)], site(), site(name="b", largest=Size(8, 5 * HOUR, 0, 4)))
    assert [(order.site, order.size) for order in plan.submit] == [("b", Size(2, 4 * HOUR, 0, 2))]
    assert plan.reasons["a"].endswith("none of the tasks fits a pilot here.")


@pytest.mark.parametrize(("largest", "sizes"), [(NODE, [(2, 14_000)] * 2), (Size(8, HOUR), [(4, 28_000)])])
def test_a_pilots_memory_covers_its_tasks(largest, sizes):
    plan = decide([tasks(4, memory=7000)], site(largest=largest))
    assert [(each.size.cpus, each.size.memory) for each in plan.submit for _ in range(each.count)] == sizes


def test_the_walltime_grows_for_long_tasks_and_shrinks_for_little_work():
    assert submitted(decide([tasks(8, 8 * HOUR)], site())) == [("a", 1, 8, 601)]
    limited = TaskDemand({"cpus": 1}, 8, 600, is_limit=True)
    assert submitted(decide([limited], site(holes=[hole(1, 10)]))) == [("a", 1, 8, 30)]
    assert submitted(decide([tasks(8, 30, usual=1)], site(holes=[hole(1, 10)]))) == [("a", 1, 8, 240)]


@pytest.mark.parametrize("pilot", [queued("1"), queued("1", HOUR), started("1", 20), joined("1", idle=1)])
def test_pilots_on_their_way_are_supply(pilot):
    plan = decide([tasks(8)], site(pilot))
    assert (plan.submit, plan.cancel, plan.retire) == ([], [], [])


@pytest.mark.parametrize(
    "pilot", [started("1", 400), queued("1", is_cancelled=True), joined("1", idle=1, takes_tasks=False)]
)
def test_a_pilot_that_is_silent_or_leaving_is_replaced(pilot):
    """https://github.com/dask/dask-jobqueue/issues/691"""
    assert submitted(decide([tasks(8)], site(pilot))) == [("a", 1, 8, 240)]


def test_a_pilot_near_its_end_is_no_supply_and_goes_once_it_is_idle():
    """https://github.com/Parsl/parsl/issues/3249
    https://github.com/glideinWMS/glideinwms/issues/554
    """
    plan = decide([tasks(8)], site(joined("1", idle=0, left=500), joined("2", left=500, cpus=7)))
    assert (submitted(plan), plan.retire) == ([("a", 1, 8, 240)], ["1"])


def test_free_cpus_without_memory_are_no_supply():
    """https://github.com/glideinWMS/glideinwms/issues/332"""
    assert submitted(decide([tasks(4, memory=2000)], site(joined("1", cpus=7, memory=100)))) == [
        ("a", 1, 4, 240)
    ]


def test_a_pilot_is_shaped_to_a_hole_less_a_margin():
    plan = decide([tasks(100, 30)], site(holes=[hole(6, 5 * MINUTE + 20, memory=9000)]))
    assert [(order.size, order.for_hole) for order in plan.submit] == [(Size(6, 4 * MINUTE, 9000), True)]


@pytest.mark.parametrize("room", [hole(8, 10 * MINUTE), hole(8, HOUR, memory=0), hole(1, HOUR)])
def test_a_hole_that_holds_no_task_is_left(room):
    plan = decide([tasks(4, cpus=2)], site(holes=[room]))
    assert [(order.size.cpus, order.for_hole) for order in plan.submit] == [(8, False)]


def test_a_hole_as_long_as_the_stated_walltime_needs_no_margin():
    here = site(holes=[hole(8, MINUTE)], largest=Size(8, MINUTE), walltime=MINUTE)
    assert [(order.size.seconds, order.for_hole) for order in decide([tasks(8, 30)], here).submit] == [
        (60, True)
    ]


def test_holes_that_overlap_are_taken_once():
    assert submitted(decide([tasks(99)], site(holes=[hole(8, HOUR), hole(6, 3 * HOUR)]))) == [("a", 1, 8, 59)]


def test_a_sliver_takes_a_scarce_place_only_if_nothing_else_runs():
    assert submitted(decide([tasks(99)], site(holes=[hole(1, 9 * HOUR)]))) == [("a", 1, 1, 60)]
    assert submitted(decide([tasks(99)], site(joined("1"), holes=[hole(1, 9 * HOUR)]))) == [("a", 3, 8, 240)]


@pytest.mark.parametrize(
    ("waiting", "waited", "first"),
    [(999, 60, (3, 8, 240)), (999, 20 * HOUR, (1, 4, 60)), (99, 60, (1, 4, 60))],
)
def test_half_a_pilot_takes_a_scarce_place_if_the_queue_is_slow_or_the_work_short(waiting, waited, first):
    here = site(joined("1"), holes=[hole(4, 9 * HOUR)], past=[ended("0", waited, 99)])
    assert submitted(decide([tasks(waiting)], here)) == [("a", *first)]


def test_a_pilot_of_nearly_full_width_keeps_its_hole_for_the_whole_walltime():
    assert submitted(decide([tasks(999)], site(joined("1"), holes=[hole(7, 9 * HOUR)]))) == [("a", 1, 7, 240)]


@pytest.mark.parametrize("start", [{}, {"state": "running", "started": NOW - 5}])
@pytest.mark.parametrize(("shown", "taken"), [(1, 0), (2, 1)])
def test_a_hole_that_is_still_on_show_is_not_taken_twice(start, shown, taken):
    here = site(queued("1", 25, for_hole=True, **start), holes=[hole(8, HOUR, shown)])
    assert sum(order.count for order in decide([tasks(99)], here).submit if order.for_hole) == taken


@pytest.mark.parametrize(
    ("need", "cancelled"),
    [
        (tasks(1, gpus=1), []),
        (tasks(1, gpus=2), ["1"]),
        (tasks(1), ["1"]),
        (TaskDemand({WHOLE_PILOT: 1}, 1, 60), []),
    ],
)
def test_a_queued_pilot_goes_if_no_task_could_use_its_gpus(need, cancelled):
    here = site(queued("1", 99, Size(8, HOUR, 0, 1)), largest=Size(8, HOUR, 0, 2))
    assert decide([tasks(99), need], here).cancel == cancelled


def test_the_youngest_stuck_pilot_makes_room_for_a_hole_once():
    stuck = [queued("old", HOUR), queued("young", 200)]
    assert decide([tasks(99)], site(*stuck, holes=[hole(8, HOUR)], max_pilots=2)).cancel == ["young"]
    stuck[1].is_cancelled = True
    assert not decide([tasks(99)], site(*stuck, holes=[hole(8, HOUR)], max_pilots=2)).cancel


def test_a_shared_ceiling_is_freed_for_a_hole_elsewhere_unless_that_site_is_unwell():
    for room, cancelled in ((None, ["1"]), (0, [])):
        sites = site(queued("1", 200)), site(name="b", holes=[hole(8, HOUR)], room=room)
        assert decide([tasks(99)], *sites, max_pilots=1 if room is None else 2).cancel == cancelled


def test_a_pilot_that_missed_its_hole_is_replaced_and_holes_are_doubted_for_a_while():
    def plan(*pilots, past=()):
        return decide([tasks(8, 30)], site(*pilots, past=past, holes=[hole(8, 10 * MINUTE)]))

    assert not plan(queued("1", 100, SHORT, for_hole=True)).cancel
    late = plan(queued("1", 130, SHORT, for_hole=True))
    assert (late.cancel, submitted(late)) == (["1"], [("a", 1, 8, 240)])
    assert submitted(plan(past=[ended("1", 130, ago=HOUR, for_hole=True)])) == [("a", 1, 8, 9)]


def test_more_go_to_the_site_that_starts_them():
    slow = site(past=[ended("1", 500, 99), ended("2", 400)], max_pilots=20)
    quick = site(name="b", past=[ended("3", 90, 99), ended("4", 90, 99)], max_pilots=20)
    assert submitted(decide([tasks(96)], slow, quick)) == [("b", 10, 8, 240), ("a", 2, 8, 240)]


def test_a_long_wait_at_one_site_lets_another_try():
    assert not decide([tasks(8)], site(queued("1", 200)), site(name="b")).submit
    plan = decide([tasks(8)], site(queued("1", 400)), site(name="b"))
    assert (submitted(plan), plan.cancel) == ([("b", 1, 8, 240)], [])


@pytest.mark.parametrize(
    ("waiting", "age", "cancelled"), [(14, 99, []), (8, 99, ["3"]), (0, 99, [*"123"]), (0, 5, [])]
)
def test_surplus_is_cancelled_in_whole_pilots_and_with_hysteresis(waiting, age, cancelled):
    """https://github.com/Parsl/parsl/issues/3696
    https://github.com/dask/dask-jobqueue/issues/498
    """
    pilots = [queued(tag, age - int(tag)) for tag in "123"]
    assert decide([tasks(waiting)], site(*pilots)).cancel == cancelled


@pytest.mark.parametrize("rule", RULES)
def test_a_long_wait_cancels_a_pilot_only_if_the_site_says_so(rule):
    """https://github.com/glideinWMS/glideinwms/issues/486"""
    pilot = queued("1", 200 * HOUR)
    assert not decide([tasks(8)], site(pilot), rule=rule).cancel
    assert decide([tasks(8)], site(pilot, max_queue_time=24 * HOUR), rule=rule).cancel == ["1"]


@pytest.mark.parametrize("rule", RULES)
def test_only_pilots_known_to_be_idle_are_retired_and_none_that_runs_is_cancelled(rule):
    """https://github.com/Parsl/parsl/issues/2769"""
    silent = joined("silent", takes_tasks=False)
    silent.state = "unknown"
    pilots = joined("idle", idle=60), joined("lately", idle=59), joined("busy"), silent, started("new", HOUR)
    plan = decide([], site(*pilots), rule=rule)
    assert (plan.retire, plan.cancel) == (["idle"], [])


def test_a_small_budget_is_shared_among_shorter_pilots():
    assert submitted(decide([tasks(99)], site(max_core_hours=16))) == [("a", 4, 8, 30)]
    plan = decide([tasks(99)], site(max_core_hours=0.1))
    assert plan.reasons["a"].endswith("max_core_hours leaves 0.10, too few for a pilot.")


@pytest.mark.parametrize("rule", RULES)
def test_for_another_payload_the_needs_are_what_running_pilots_have_left(rule):
    here = site(started("1", 5, waited=99), max_pilots=9)
    situation = Situation(
        NOW, PilotsTable(), [TaskDemand({WHOLE_PILOT: 1}, 2, 60)], [here], pilots_join=False
    )
    assert submitted(RULES[rule](situation)) == [("a", 2 if rule == "adaptive" else 3, 8, 240)]


@pytest.mark.parametrize("rule", RULES)
def test_tasks_that_are_kept_to_a_site_get_pilots_only_there(rule):
    idle = joined("idle", idle=1)
    idle.site = "a"
    needs = [replace(tasks(8), site="b"), replace(tasks(1, cpus=9), site="a")]
    plan = decide(needs, site(idle, name="a"), site(name="b", largest=Size(16, 9 * HOUR)), rule=rule)
    assert {order.site for order in plan.submit} == {"b"}
    assert plan.unfit == {1: "a task needs 9 cpus, and a pilot at a has at most 8"}
