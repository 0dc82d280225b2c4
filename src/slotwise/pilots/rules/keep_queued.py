"""The rule of Swift's `multi-service-workers`: while demand exceeds the running pilots, keep some queued.

It cancels nothing, and knows no ceiling but the limits. Demand is the pilots that the work would fill.
"""

import math
from typing import Final

from slotwise.common.batch_system import Size
from slotwise.pilots.facts import Order, Plan, SiteView, Situation
from slotwise.pilots.rules import removals, shapes
from slotwise.pilots.rules.backlog import Backlog, at_once, resources_of
from slotwise.pilots.rules.wording import counted, pilots_of, removing, sentence

PADDING: Final = 1.2
MINIMUM: Final = 2
KEPT_QUEUED: Final = 3
ROUND: Final = 60
"""Seconds between two submissions to a site."""


def keep_queued(situation: Situation) -> Plan:
    backlog, unfit = shapes.sort_out(situation)
    running = sum(pilot.state == "running" for site in situation.sites for pilot in site.pilots)
    demand = _demand(situation, backlog, running)
    all_cpus = sum(map(_cpus, situation.sites)) or 1
    plan = Plan(unfit=unfit)
    for site in situation.sites:
        share = max(int(int(demand * PADDING) * _cpus(site) / all_cpus), MINIMUM)
        size = _size(site, backlog)
        count = _batch(site, share) if size and demand > running and _is_due(site, situation.now) else 0
        expired, idle = removals.expired(site, situation.now), removals.idle_too_long(site, situation)
        deeds = removing("cancelling", [*expired.values()]) + removing("retiring", [*idle.values()])
        if size and count:
            plan.submit.append(Order(site.name, size, count))
            deeds.insert(0, f"submitting {pilots_of(count, size)}")
        plan.cancel.extend(expired)
        plan.retire.extend(idle)
        state = (
            f"Demand is {counted(demand, 'pilot')}, with {running:,} running in all and a share of {share:,}"
        )
        plan.reasons[site.name] = sentence(state, deeds or ["none is added now"])
    return plan


def _demand(situation: Situation, backlog: Backlog, running: int) -> int:
    members = [pilot.member for site in situation.sites for pilot in site.pilots if pilot.member]
    busy = sum(member.idle_since is None for member in members) if situation.pilots_join else running
    offers = [resources_of(site.largest) for site in situation.sites]
    return busy + math.ceil(
        sum(tasks / max(at_once(need, offer) for offer in offers) for need, tasks in backlog.waiting)
    )


def _cpus(site: SiteView) -> int:
    return site.settings.size or site.cpus or site.largest.cpus


def _size(site: SiteView, backlog: Backlog) -> Size | None:
    bounds = shapes.ordinary(site, backlog)
    return shapes.trimmed(site, bounds, backlog, bounds.cpus)


def _is_due(site: SiteView, now: float) -> bool:
    return all(now - pilot.submitted >= ROUND for pilot in site.pilots + site.past)


def _batch(site: SiteView, share: int) -> int:
    running = sum(pilot.state == "running" for pilot in site.pilots)
    queued = len(site.pilots) - running
    return max(0, KEPT_QUEUED - queued) if queued else int(max(running * PADDING, share))
