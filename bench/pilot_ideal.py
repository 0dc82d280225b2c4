"""How soon the sites' free room would let a campaign end, if taking it cost nothing.

The ideal takes every cpu that a site would backfill for one task's limit, the moment it sees it, and also
keeps ordinary pilots queued up to the site's ceiling. It may have any number of pilots, and they lose no time
at either end. It does not know the future, so it is a yardstick and no proof.
"""

from heapq import heappop, heappush
from itertools import count

from slotwise.common.batch_system import Size
from slotwise.pilots.simulation.site import ReplayedSite
from slotwise.pilots.simulation.trial import POLL


class _Taker:
    def __init__(self, setup, least_seconds):
        self._site, self._full = ReplayedSite(setup.baseline, setup.date), setup.largest
        self._ceiling, self._least = setup.settings.max_pilots * setup.largest.cpus, least_seconds
        self._tags, self._queued, self._running = map(str, count()), {}, []

    def cpus(self, now):
        """Those that it holds once it has taken all that it can."""
        while (room := self._ceiling - self._held(now)) > 0 and self._take_hole(room, now):
            pass
        while self._held(now) + len(self._queued) * self._full.cpus < self._ceiling:
            self._submit(self._full)
        return min(self._ceiling, self._held(now))

    def _take_hole(self, room, now):
        holes = [hole for hole in self._site.free_cpus() if hole[1] >= self._least]
        if not holes:
            return False
        cpus, seconds = holes[-1]
        tag = self._submit(Size(min(cpus, room), min(seconds, self._full.seconds)))
        self._held(now)
        if missed := self._queued.pop(tag, None):
            self._site.remove(tag)
        return not missed

    def _submit(self, size):
        tag = next(self._tags)
        self._queued[tag] = size
        self._site.submit(tag, size, size.seconds)
        return tag

    def _held(self, now):
        self._site.advance(now)
        while self._site.starts:
            tag, start = self._site.starts.pop()
            size = self._queued.pop(tag)
            self._running.append((size.cpus, start + size.seconds))
        self._running = [(cpus, end) for cpus, end in self._running if end > now]
        return sum(cpus for cpus, _ in self._running)


def ideal_delay(setups, campaign, ceiling):
    """Seconds beyond the lower bound. A task that has started keeps its cpu, even if its pilot ends."""
    takers = [_Taker(setup, campaign.limit) for setup in setups]
    waiting, ends, now = campaign.run_times(), [], 0
    bound = sum(waiting) / ceiling
    while waiting:
        cpus = min(ceiling, sum(taker.cpus(now) for taker in takers))
        while waiting and len(ends) < cpus:
            heappush(ends, now + waiting.pop())
        now += POLL
        while waiting and ends and ends[0] <= now:
            end = heappop(ends)
            if len(ends) < cpus:
                heappush(ends, end + waiting.pop())
    return max(ends) - bound
