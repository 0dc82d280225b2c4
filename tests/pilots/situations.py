"""Builds what a rule is shown, in a few words."""

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.pilots.rules import RULES
from slotwise.pilots.situation import Hole, Pilot, SiteView, Situation, budget_left, places_left
from slotwise.pilots.states import ENDED, RUNNING
from slotwise.queue.requests import JoinedPilot, TaskDemand

NOW = 1_000_000
MINUTE, HOUR = 60, 3600
NODE = Size(8, 168 * HOUR, 16_000)
ORDINARY = Size(8, 4 * HOUR, 16_000)


def tasks(count, seconds=600, usual=None, **resources):
    return TaskDemand({"cpus": 1} | resources, count, seconds, usual)


def hole(cpus, seconds, count=1, memory=16_000, gpus=0):
    return Hole(Size(cpus, seconds, memory, gpus), count)


def queued(tag, age=0, size=ORDINARY, **facts):
    return Pilot(tag, "", size, NOW - age, **facts)


def started(tag, age=0, size=ORDINARY, waited=0):
    return Pilot(tag, "", size, NOW - age - waited, state=RUNNING, started=NOW - age)


def ended(tag, waited, ran=None, ago=0, **facts):
    """With no time that it `ran`, it never started."""
    start = NOW - ago - (ran or 0)
    return Pilot(
        tag, "", ORDINARY, start - waited, state=ENDED, started=ran and start, ended=NOW - ago, **facts
    )


def joined(tag, idle=None, left=HOUR, takes_tasks=True, size=ORDINARY, **free):
    """Busy on all its cpus, unless it is `idle` for some seconds or has something `free`."""
    has = {"cpus": size.cpus, "memory": size.memory}
    pilot = started(tag, 1000, size)
    free, since = (has | {"cpus": 0} | free, None) if idle is None else (has, NOW - idle)
    pilot.member = JoinedPilot(tag, "host", has, free, NOW + left, since, takes_tasks)
    return pilot


def site(*pilots, name="a", holes=(), past=(), largest=NODE, room=None, site_cpus=64, **settings):
    stated = Site("slurm", **settings)
    room = places_left(stated, pilots) if room is None else room
    budget = budget_left(stated.max_core_hours, [*past, *pilots])
    return SiteView(name, stated, largest, site_cpus, holes and [*holes], [*pilots], [*past], room, budget)


def decide(needs, *sites, rule="adaptive", **table):
    """The rule's own plan, which the limits have not cut."""
    return RULES[rule](Situation(NOW, PilotsTable(**table), needs, list(sites)))


def submitted(plan):
    return [(order.site, order.count, order.size.cpus, order.size.seconds // 60) for order in plan.submit]
