"""Simulated sites with kinds of rule that the learner lacks, and those that are kept aside to judge it."""

import math
from collections import Counter, deque
from dataclasses import dataclass
from random import Random

from bench.unstated_sites import BLUE, CTC, HPC2N, KTH, RICC, THETA, WEEKDAYS, WEEKEND, Site, records
from tests.testbed.site_simulator import (
    DAY,
    HOUR,
    Cap,
    Chains,
    Closed,
    Cycle,
    FairShare,
    Growth,
    Holds,
    IdleCap,
    Maintenance,
    Order,
    Outages,
    Rule,
    Stops,
)

WEEK = 7 * DAY
SEED = 2
"""Of the sites that are kept aside. Take a new one once their results have guided any work."""


@dataclass
class Licences(Rule):
    """A program of which only `seats` copies may run, and which a share of the users need for every job."""

    share: float
    seats: int

    def prepare(self, jobs, groups, random):
        self.users = {user for user in sorted({job.user for job in jobs}) if random.random() < self.share}

    def blocks(self, job, now):
        return not self.seats and job.user in self.users

    def count(self, job, sign, schedule):
        self.seats -= sign * (job.user in self.users)


@dataclass
class WeeklyBudget(Rule):
    """An account starts no job until next week, once it is charged a share of the machine's week."""

    share: float

    def prepare(self, jobs, groups, random):
        self.budget, self.charged = self.share * groups[0].count * groups[0].cpus * WEEK, Counter()

    def blocks(self, job, now):
        return self.charged[job.account, now // WEEK] > self.budget

    def wake(self, now):
        return now - now % WEEK + WEEK

    def count(self, job, sign, schedule):
        if sign > 0:
            self.charged[job.account, schedule.now // WEEK] += job.cpus * job.run


@dataclass
class StartRate(Rule):
    """The most starts in any span of `minutes`, which spares a file system."""

    most: int
    minutes: int

    def prepare(self, jobs, groups, random):
        self.expiries = deque([0] * self.most, self.most)

    def blocks(self, job, now):
        return now < self.expiries[0]

    def wake(self, now):
        return self.expiries[0] if now < self.expiries[0] else math.inf

    def count(self, job, sign, schedule):
        if sign > 0:
            self.expiries.append(schedule.now + 60 * self.minutes)


@dataclass
class ShallowBackfill(Rule):
    """A scheduler that looks at only the first `depth` jobs of its queue, and again a minute later."""

    depth: int

    def prepare(self, jobs, groups, random):
        self.last_start = 0

    def order(self, queue, schedule):
        return queue[: self.depth]

    def wake(self, now):
        return now + 60 if now == self.last_start else math.inf

    def count(self, job, sign, schedule):
        if sign > 0:
            self.last_start = schedule.now


@dataclass
class FavouredAccounts(Rule):
    """Accounts that have paid to go first, whatever the order of the rest."""

    accounts: tuple

    def order(self, queue, schedule):
        return sorted(queue, key=lambda job: job.account not in self.accounts)


@dataclass
class LongClass(Rule):
    """A class for limits of `hours` or more, whose jobs together may hold only a share of the first group."""

    hours: float
    share: float

    def prepare(self, jobs, groups, random):
        self.most, self.held = self.share * groups[0].count * groups[0].cpus, 0

    def blocks(self, job, now):
        return job.limit >= self.hours * HOUR and self.held and self.held + job.cpus > self.most

    def count(self, job, sign, schedule):
        self.held += sign * job.cpus * (job.limit >= self.hours * HOUR)


HARDER = (
    Site("00", CTC, 9000, 0.8),
    Site("01", BLUE, 170000, 0.76, Cap("user", "jobs", 4)),
    Site("02", KTH, 4500, 0.74, Licences(0.35, 4)),
    Site("03", CTC, 21000, 0.76, Cap("account", "cpus", 0.22), Cycle(300)),
    Site("04", BLUE, 40000, 0.75, Holds(0.25, 3), Stops(3, 18)),
    Site("05", BLUE, 60000, 0.74, WeeklyBudget(0.15)),
    Site("06", HPC2N, 80000, 0.66, Chains(0.25, 3), Outages(3, 60, 0.2)),
    Site("07", THETA, 3500, 0.66, Maintenance(3, 36), FairShare(14)),
    Site("08", CTC, 33000, 0.78, StartRate(8, 20), Maintenance(2, 8)),
    Site("09", KTH, 15000, 0.72, Closed(range(8, 17), WEEKDAYS, from_hours=4), Cap("user", "cpus", 0.4)),
    Site("10", BLUE, 190000, 0.7, Growth(0.3, 0.35), Order("widest", 3 * DAY), Holds(0.05, 20)),
    Site("11", BLUE, 80000, 0.76, ShallowBackfill(8), Chains(0.3)),
    Site("12", RICC, 7500, 0.7, IdleCap(8), Outages(2, 100, 0.25)),
    Site("13", CTC, 45000, 0.76, Closed(range(12, 24), WEEKEND), Chains(0.6, 4), Cycle(30)),
    Site("14", CTC, 57000, 0.76, LongClass(12, 0.55), Holds(0.06, 4)),
    Site("15", HPC2N, 160000, 0.7, Cap("account", "jobs", 30), Stops(2, 24), Order("shortest", DAY)),
    Site("16", KTH, 9500, 0.76, node_cpus=4),
    Site("17", BLUE, 210000, 0.72, Cap("account", "gpus", 8), Maintenance(2, 16), node_cpus=32, gpus=True),
    Site("18", CTC, 69000, 0.74, Licences(0.25, 10), Outages(2, 48, 0.2), node_cpus=8, gpus=True),
    Site("19", BLUE, 100000, 0.74, Cap("user", "jobs", 4), Chains(0.35), Cycle(90), node_cpus=16),
    Site("20", HPC2N, 120000, 0.68, Growth(0.2, 0.6), Holds(0.12, 10), node_cpus=8),
    Site("21", BLUE, 120000, 0.78, FavouredAccounts(("a1", "a4", "a7")), Stops(2, 14), node_cpus=32),
    Site("22", CTC, 12000, 0.76, Closed(range(6, 18), from_share=0.08), FairShare(2), node_cpus=8),
    Site("23", KTH, 200, 0.7, WeeklyBudget(0.16), Cap("user", "cpus", 0.5), node_cpus=4),
)


def kept_aside():
    """The rules of the harder sites, on other slices of their traces and with other victims and dates."""
    random = Random(SEED)
    for site in HARDER:
        first = random.randrange(len(records(site.trace)) - 6000)
        label = f"aside-{site.name[-2:]}"
        yield Site(
            label, site.trace, first, site.load, *site.unprepared, node_cpus=site.node_cpus, gpus=site.gpus
        )
