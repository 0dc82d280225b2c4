"""What a site's pilots, present and past, say of how it starts them."""

from itertools import pairwise
from typing import Final

from slotwise.pilots.facts import Pilot, SiteView

PATIENCE: Final = 120
"""Seconds in which a batch system starts a job that has room: a few of its scheduling cycles."""
FRESH: Final = 60
"""An ordinary pilot that has waited for so long is unlikely to start in the next moment."""
DISTRUST: Final = 300
"""For so long after a pilot has missed its hole, and twice as long after each further miss."""
RECENT: Final = 20
STALE: Final = 15
"""For so long after a pilot has started, the site's holes may date from before it did."""


def is_waiting(pilot: Pilot) -> bool:
    return pilot.state in ("queued", "unknown") and pilot.member is None and pilot.started is None


def expected_wait(site: SiteView, now: float) -> float:
    """The time that its recent pilots have queued, for each that started. An untried site seems quick."""
    pilots = site.past[-RECENT:] + site.pilots
    waited = sum(_wait(pilot, now) for pilot in pilots)
    return (waited + PATIENCE) / (sum(pilot.started is not None for pilot in pilots) + 1)


def has_true_holes(site: SiteView, now: float) -> bool:
    """A site can show holes that it does not grant, under limits or priorities that cannot be seen."""
    shaped = [pilot for pilot in site.past[-RECENT:] + site.pilots if pilot.for_hole]
    granted = max((pilot.submitted for pilot in shaped if _was_prompt(pilot)), default=-1.0)
    missed = {each.submitted for each in shaped if each.submitted > granted and _wait(each, now) >= PATIENCE}
    # Pilots that were submitted close together are one mistake.
    repeats = sum(later - earlier >= PATIENCE for earlier, later in pairwise(sorted(missed)))
    return not missed or now >= max(missed) + PATIENCE + DISTRUST * 2 ** min(repeats, 4)


def cpus_entering_holes(site: SiteView, now: float) -> int:
    """A hole stays on show until the site's scheduler has seen the pilot that was sent into it."""
    sent = (pilot for pilot in site.pilots if pilot.for_hole and now - pilot.submitted < PATIENCE)
    return sum(pilot.size.cpus for pilot in sent if pilot.started is None or now - pilot.started < STALE)


def _was_prompt(pilot: Pilot) -> bool:
    return pilot.started is not None and pilot.started - pilot.submitted < PATIENCE


def _wait(pilot: Pilot, now: float) -> float:
    until = (pilot.ended or now) if pilot.started is None else pilot.started
    return max(0, until - pilot.submitted)
