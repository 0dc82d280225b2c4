"""What a pilot may take of a hole, and whether that is worth one of the places that the limits allow."""

from typing import Final

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.pilots.facts import Hole, SiteView
from slotwise.pilots.rules import shapes
from slotwise.pilots.rules.backlog import Backlog

MARGIN: Final = 60
"""Taken off a hole, which shrinks while the site's answer ages and until its scheduler's next cycle."""
LONGEST_NARROW: Final = 3600
DRAINING: Final = 0.35
"""The part of a task's time for which a cpu stands idle at a pilot's end."""
DUTY: Final = 0.7
"""At best, the part of the time for which a place works if it is given to ordinary pilots, which queue."""
LAST_DUTY: Final = 0.25
LAST_ROUNDS: Final = 6
"""With no more tasks than this for each cpu of the ceiling, a queued pilot may well come too late."""
SENIORITY: Final = 0.03
"""The seconds of work that a second already spent in the queue is worth."""


def usable(site: SiteView, backlog: Backlog) -> list[tuple[Size, Hole]]:
    """Each hole after the largest pilot that it takes: the widest first, and of those the longest."""
    full = shapes.ordinary(site, backlog)
    holes = [hole for hole in site.holes or [] if hole.size.memory or not full.memory]
    bounded = [(_within(hole.size, full, site.largest.seconds), hole) for hole in holes]
    return sorted(bounded, key=lambda each: (-each[0].cpus, -each[0].seconds))


def for_a_while(site: SiteView, bounds: Size, backlog: Backlog) -> Size:
    """A pilot that is much narrower than the work could use gives up its place early, for a wider one."""
    if bounds.cpus >= DUTY * _useful_cpus(site, backlog):
        return bounds
    enough = max(LONGEST_NARROW, shapes.ample(need for need, _ in backlog.waiting))
    return replace(bounds, seconds=min(bounds.seconds, enough))


def ordinary_duty(wait: float, rounds: float) -> float:
    """What a hole must beat, where pilots wait for so long and so many rounds of tasks are left."""
    at_best = DUTY if rounds > LAST_ROUNDS else LAST_DUTY
    return min(at_best, shapes.ORDINARY_WALLTIME / (shapes.ORDINARY_WALLTIME + wait))


def is_worth(site: SiteView, size: Size, backlog: Backlog, duty: float, waited: float = 0) -> bool:
    """Whether it would do more work than an ordinary pilot in its place, which has queued for so long."""
    working = shapes.usable(size.seconds) - DRAINING * min(need.seconds for need, _ in backlog.waiting)
    return working * size.cpus / _useful_cpus(site, backlog) >= duty * size.seconds + SENIORITY * waited


def _useful_cpus(site: SiteView, backlog: Backlog) -> int:
    return min(site.largest.cpus, backlog.cpus(site.largest.cpus))


def _within(room: Size, full: Size, longest: int) -> Size:
    """A site reports no hole as longer than a pilot may be, so one of that length needs no margin."""
    seconds = room.seconds if room.seconds >= longest else shapes.whole_minutes(room.seconds - MARGIN)
    memory = min(room.memory, full.memory or room.memory)
    return Size(min(room.cpus, full.cpus), min(seconds, full.seconds), memory, min(room.gpus, full.gpus))
