"""Swift's, HyperQueue's and glideinWMS's rules for pilots of a fixed shape, with their default timers.

Each is a new object for each campaign. Their brakes on failing sites are left out, as no site fails here.
"""

import math

from slotwise.pilots.rules import RULES
from slotwise.pilots.situation import Order, Plan
from slotwise.pilots.sizing import fits, greatest


def _in_state(site, state):
    return [pilot for pilot in site.pilots if pilot.state == state]


def _idle_members(situation):
    members = (pilot.member for site in situation.sites for pilot in site.pilots)
    return [member for member in members if member and member.idle_since is not None]


class Original:
    """`keep-queued` as Swift had it, whose workers had no idle time and stayed for their whole walltime."""

    def __call__(self, situation):
        return Plan(RULES["keep-queued"](situation).submit) if situation.needs else Plan()


class HyperQueue:
    """An allocation queue a site, each with a backlog of one allocation of one worker.

    An allocation counts as queued until its worker connects. Queued ones are never cancelled.
    """

    BACKLOG = 1
    IDLE_TIME = 300

    def __call__(self, situation):
        plan = Plan()
        for need in situation.needs:
            tasks = need.tasks
            for site in situation.sites:
                size, queued = greatest(site), sum(pilot.member is None for pilot in site.pilots)
                if tasks > 0 and fits(need, size):
                    each = size.cpus // need.resources["cpus"]
                    workers = min(math.ceil(tasks / each), self.BACKLOG, queued + site.room)
                    tasks -= workers * each
                    if workers > queued:
                        plan.submit.append(Order(site.name, size, workers - queued))
        idle = _idle_members(situation)
        plan.retire.extend(each.tag for each in idle if situation.now - each.idle_since >= self.IDLE_TIME)
        return plan


class GlideinWms:
    """The frontend's request and the factory's answer to it, in one cycle, with an entry a site."""

    CYCLE = 60
    OLD_JOB = 600
    FIRST_IDLE_TIME, IDLE_TIME = 1200, 400
    SOFT_IDLE_LIMIT = 5
    CYCLES_UNTIL_REMOVAL = 10

    def __init__(self):
        self._next_cycle = 0
        self._last_work = 0

    def __call__(self, situation):
        now, plan = situation.now, Plan()
        for member in _idle_members(situation):
            if now - member.idle_since >= (self.IDLE_TIME if member.tasks_run else self.FIRST_IDLE_TIME):
                plan.retire.append(member.tag)
        members = [pilot.member for site in situation.sites for pilot in site.pilots if pilot.member]
        if situation.needs or any(member.idle_since is None for member in members):
            self._last_work = now
        if now < self._next_cycle:
            return plan
        self._next_cycle = now - now % self.CYCLE + self.CYCLE
        for site in situation.sites:
            if situation.needs and (count := self._to_submit(situation, site)) > 0:
                plan.submit.append(Order(site.name, greatest(site), count))
            if now - self._last_work > self.CYCLES_UNTIL_REMOVAL * self.CYCLE:
                plan.cancel.extend(pilot.tag for pilot in _in_state(site, "queued"))
        return plan

    def _to_submit(self, situation, site):
        (need,), cpus = situation.needs, greatest(site).cpus
        members = [pilot.member for pilot in site.pilots if pilot.member]
        idle = sum(member.idle_since is not None for member in members)
        jobs = need.tasks / len(situation.sites)
        excess = max(math.ceil(jobs * need.resources["cpus"] / cpus) - idle, 0)
        room = site.settings.max_pilots - len(members)
        if not excess or room <= 0:
            return 0
        old = excess if situation.now > self.OLD_JOB else 0  # a campaign's jobs all arrive at 0
        depth = min(min(excess, room) // 3 + min(old // 3, 5), 100)
        depth = int(max(depth / 2 if idle >= self.SOFT_IDLE_LIMIT else depth, 1))
        running_jobs = sum(cpus - member.free["cpus"] for member in members) // need.resources["cpus"]
        most = int((max(jobs - idle, 0) + running_jobs) * 1.15 + 1)
        return min(depth - len(_in_state(site, "queued")), most - len(site.pilots), 100)
