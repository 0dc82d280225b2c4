"""Small made-up histories of sites that follow rules which no file states."""

import copy
from random import Random

import polars as pl

from tests.testbed.site_simulator import HOUR, Group, Job, Schedule, mean_wait

MONDAY = 1_704_067_200  # 2024-01-01
POOL = Group("cpu", 1, 64, 0)


def arrivals(seed, count=2000, load=0.7, users=16, cpus=64):
    """Bursts of alike jobs, with limits well above their run times."""
    dice, shapes = Random(seed), []
    while len(shapes) < count:
        user, width = dice.randrange(users), dice.choice((1, 1, 2, 4, 4, 8, 16))
        limit, burst = dice.choice((1, 2, 4, 8)) * HOUR, dice.choice((1, 1, 1, 1, 2, 4, 9))
        shapes += [(user, width, limit, not n, dice.randint(60, limit)) for n in range(burst)]
    gap = sum(width * run for _, width, _, _, run in shapes) / (load * cpus) / sum(each[3] for each in shapes)
    now, jobs = MONDAY, []
    for number, (user, width, limit, is_first, run) in enumerate(shapes):
        now += 1 + int(dice.expovariate(1 / gap)) if is_first else 1
        jobs.append(Job(number, f"u{user}", f"a{user % 4}", now, run, limit, width, 0, 1, "cpu"))
    return jobs


class Site:
    def __init__(self, *rules, seed=1, group=POOL, **shape):
        self.jobs, self.group = arrivals(seed, cpus=group.count * group.cpus, **shape), group
        self.follow(*rules, seed=seed)

    def follow(self, *rules, seed=1):
        self.rules = copy.deepcopy(rules)
        for rule in self.rules:
            rule.prepare(self.jobs, [self.group], Random(seed))
        self.schedule = Schedule(self.jobs, [self.group], self.rules)

    @property
    def history(self):
        jobs = pl.DataFrame(self.jobs).select(
            "user", "account", "submit", "run", "limit", "cpus", job_id="id"
        )
        jobs = jobs.with_columns(start=pl.Series([self.schedule.starts[job.id] for job in self.jobs]))
        if self.group.count == 1:
            return jobs
        hosts = [f"cpu{self.schedule.hosts[job.id][0] + 1}" for job in self.jobs]
        return jobs.with_columns(nodes=1, used_hosts=pl.Series(hosts))

    @property
    def waiting(self):
        return sum(self.schedule.starts[job.id] - job.submit for job in self.jobs)

    def change_with(self, rules=None, **size):
        """The true relative change of the mean wait."""
        changed = Schedule(self.jobs, [self.group._replace(**size)], self.rules if rules is None else rules)
        return mean_wait(changed) / mean_wait(self.schedule) - 1
