"""The limits, by example and against random situations, in which the rules must also come to rest."""

import random

import pytest
from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable
from slotwise.pilots.rules import RULES
from slotwise.pilots.situation import Order, Pilot, Plan, Situation, core_seconds, enforce_limits, places_left
from slotwise.pilots.states import ENDED, UNKNOWN
from tests.pilots.situations import (
    HOUR,
    NOW,
    ORDINARY,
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


def flood(situation):
    return Plan([Order(each.name, ORDINARY, 1000) for each in situation.sites] * 2)


def allowed(*sites, **table):
    situation = Situation(NOW, PilotsTable(**table), [], list(sites))
    return [order.count for order in enforce_limits(situation, flood(situation)).submit]


def test_unknown_and_cancelled_pilots_count_against_every_limit():
    """https://github.com/Parsl/parsl/issues/2255"""
    pilots = queued("1", state=UNKNOWN), queued("2", is_cancelled=True)
    assert allowed(site(*pilots, max_pilots=3)) == [1]
    assert allowed(site(*pilots, max_pilots=9, max_queued=3)) == [1]
    assert allowed(site(*pilots, max_pilots=9, max_core_hours=100)) == [1]
    assert allowed(site(*pilots), site(name="b"), max_pilots=5) == [2, 1]


def test_pilots_that_vanish_have_still_spent_the_budget():
    """https://github.com/Parsl/parsl/issues/2851"""
    vanished = [replace(started(str(tag)), state=ENDED) for tag in range(42)]
    assert allowed(site(past=vanished, max_pilots=50, max_core_hours=32 * 43)) == [1]


def test_queued_pilots_are_limited_apart_from_all():
    """https://github.com/dask/dask-jobqueue/issues/365"""
    for running, added in ((0, 100), (100, 100), (150, 50)):
        here = site(*(joined(str(tag)) for tag in range(running)), max_pilots=200, max_queued=100)
        assert submitted(decide([tasks(10_000)], here)) == [("a", added, 8, 240)]


def test_a_pilot_costs_its_walltime_until_it_ends():
    costs = [queued("1"), started("2", 5), ended("3", 50, ran=100), ended("4", 50)]
    assert list(map(core_seconds, costs)) == [32 * HOUR, 32 * HOUR, 800, 0]


def test_no_rule_can_remove_a_busy_pilot():
    here = site(joined("busy"), joined("idle", idle=1), queued("queued"), queued("unknown", state=UNKNOWN))
    tags = [pilot.tag for pilot in here.pilots]
    plan = enforce_limits(Situation(NOW, PilotsTable(), [], [here]), Plan([], tags, tags))
    assert (plan.cancel, plan.retire) == (["queued"], ["idle"])


def any_situation(dice):
    def maybe(*choices):
        return dice.choice([None, *choices])

    def any_pilot(tag):
        age = dice.randrange(900)
        kinds = queued(tag, age), queued(tag, age, state=UNKNOWN), joined(tag), joined(tag, cpus=3)
        return dice.choice(kinds)

    def any_site(name):
        return site(
            *(any_pilot(f"{name}{tag}") for tag in range(dice.randrange(4))),
            name=name,
            holes=maybe([], [hole(dice.randint(1, 8), dice.randrange(60, 9000), 2), hole(1, 9 * HOUR)]),
            largest=Size(
                dice.choice([1, 8, 64]), dice.choice([60, HOUR, 99 * HOUR]), dice.choice([0, 9000]), 2
            ),
            max_pilots=dice.randrange(9),
            max_queued=maybe(1, 3),
            max_core_hours=maybe(None, 0.5, 70, 500),
        )

    needs = [
        tasks(
            dice.choice([1, 9, 500]),
            dice.choice([30, 600, 6 * HOUR]),
            **{resource: dice.choice([1, 2, 4000])},
        )
        for resource in dice.choices(["cpus", "memory", "gpus"], k=dice.randrange(4))
    ]
    table = PilotsTable(max_pilots=maybe(2, 10), max_core_hours=maybe(None, 150))
    return Situation(NOW, table, needs, [any_site(name) for name in "abc"[: dice.randint(1, 3)]])


def after(situation, plan, seconds=0):
    """At sites that start nothing, though their holes stay on show."""
    sites = []
    for view in situation.sites:
        orders = [order for order in plan.submit if order.site == view.name for _ in range(order.count)]
        pilots = [pilot for pilot in view.pilots if pilot.tag not in plan.cancel] + [
            Pilot(f"{view.name} {situation.now} {number}", view.name, each.size, situation.now, each.for_hole)
            for number, each in enumerate(orders)
        ]
        gone = [
            replace(each, state=ENDED, ended=situation.now) for each in view.pilots if each.tag in plan.cancel
        ]
        room = places_left(view.settings, pilots)
        sites.append(replace(view, pilots=pilots, past=view.past + gone, room=room, core_seconds=None))
    return replace(situation, now=situation.now + seconds, sites=sites)


def excesses(situation):
    def beyond(pilots, most, hours):
        cost = sum(pilot.size.cpus * pilot.size.seconds for pilot in pilots) / HOUR
        return [max(0, len(pilots) - (999 if most is None else most)), max(0, cost - (hours or 1e9))]

    table = situation.settings
    found = beyond(
        [p for each in situation.sites for p in each.pilots], table.max_pilots, table.max_core_hours
    )
    for each in situation.sites:
        found += beyond(each.pilots, each.settings.max_pilots, each.settings.max_core_hours)
        found += beyond([p for p in each.pilots if p.state != "running"], each.settings.max_queued, None)
    return found


@pytest.mark.parametrize("rule", [*RULES.values(), flood])
def test_no_plan_goes_beyond_a_limit(rule):
    for seed in range(400):
        situation = any_situation(random.Random(seed))
        plan = enforce_limits(situation, rule(situation))
        assert excesses(after(situation, Plan(plan.submit))) == excesses(situation), seed


def test_the_default_keeps_to_the_limits_and_the_sizes_by_itself():
    for seed in range(400):
        situation = any_situation(random.Random(seed))
        plan, largest = RULES["adaptive"](situation), {each.name: each.largest for each in situation.sites}
        assert enforce_limits(situation, plan) == plan, seed
        for order in plan.submit:
            size, most = order.size, largest[order.site]
            assert 0 < size.cpus <= most.cpus and size.gpus <= most.gpus, seed
            assert 0 < size.seconds <= most.seconds and size.seconds % 60 == 0, seed
            assert size.memory <= (most.memory or size.memory), seed


def test_steady_demand_never_cancels_what_it_submitted():
    """https://github.com/Parsl/parsl/issues/3696"""
    for seed in range(150):
        situation = any_situation(random.Random(seed))
        situation = replace(situation, sites=[replace(each, holes=None) for each in situation.sites])
        for _ in range(25):
            plan = RULES["adaptive"](situation)
            assert not [tag for tag in plan.cancel if " " in tag], seed
            situation = after(situation, plan, 40)


def test_false_holes_are_tried_ever_more_rarely():
    situation = Situation(NOW, PilotsTable(), [tasks(500)], [site(holes=[hole(8, HOUR)], max_pilots=1)])
    tries = []
    while situation.now < NOW + 3 * HOUR:
        plan = RULES["adaptive"](situation)
        tries += [(situation.now - NOW) // 60 for order in plan.submit if order.for_hole]
        situation = after(situation, plan, 20)
    assert tries == [0, 7, 19, 42, 84, 166]
