"""A site whose rules no file states: EASY backfill in plain Python, which shares no code with Slotwise."""

import copy
import heapq
import math
from collections import Counter, defaultdict, deque, namedtuple
from dataclasses import dataclass

HOUR, DAY = 3600, 86400

# A job's id is its place in the order of submission. Its cpus and gpus are totals, spread evenly over its
# nodes. Each group of nodes is a partition, and a pool is a group of one node.
Job = namedtuple("Job", "id user account submit run limit cpus gpus nodes partition")
Group = namedtuple("Group", "name count cpus gpus")


class Rule:
    """What a site may do besides EASY. Each method's default changes nothing."""

    def prepare(self, jobs, groups, random):
        """Fixes dates, sizes and victims on the site as it is, so that every scenario has the same ones."""

    def keeps(self, job, schedule):
        """Whether the job stays out of the queue, until this rule offers it to the schedule again."""

    def blocks(self, job, now):
        """Whether a queued job is passed over. It then gets no reservation."""

    def order(self, queue, schedule):
        return queue

    def earliest(self, job, time):
        """The first start from `time` on that the scheduler's calendar allows."""
        return time

    def withheld(self, now):
        """Pairs of a node and how many of its cpus take no new job."""
        return ()

    def wake(self, now):
        """When the rule next calls for a pass."""
        return math.inf

    def next_pass(self, time):
        return time

    def count(self, job, sign, schedule):
        """Hears of a start, with a sign of 1, or of an end, with -1."""


class Schedule:
    """The `starts` and `hosts` of jobs, by id. The queue is in the order in which jobs entered it."""

    def __init__(self, jobs, groups, rules=()):
        self.jobs, self.rules, self.now = jobs, copy.deepcopy(rules), jobs[0].submit
        self.blockers = [rule.blocks for rule in self.rules if type(rule).blocks is not Rule.blocks]
        nodes = [group for group in groups for _ in range(group.count)]
        self.members = {group.name: [n for n, each in enumerate(nodes) if each is group] for group in groups}
        self.cpus, self.gpus = [node.cpus for node in nodes], [node.gpus for node in nodes]
        self.offers, self.ends, self.queue = [(job.submit, job.id) for job in jobs], [], []
        self.entered, self.starts, self.hosts = {}, {}, {}
        while len(self.starts) < len(jobs):
            self._step()

    def offer(self, job, time):
        heapq.heappush(self.offers, (time, job.id))

    def _step(self):
        wakes = [rule.wake(self.now) for rule in self.rules if self.queue]
        self.now = min(wakes + [heap[0][0] for heap in (self.offers, self.ends) if heap])
        if self.now > self.jobs[-1].submit + 1000 * DAY:
            raise RuntimeError("The rules never let some jobs start.")
        self.now = max([self.now, *(rule.next_pass(self.now) for rule in self.rules)])
        while self.ends and self.ends[0][0] <= self.now:
            self._count(self.jobs[heapq.heappop(self.ends)[1]], -1)
        while self.offers and self.offers[0][0] <= self.now:
            time, number = heapq.heappop(self.offers)
            if not any(rule.keeps(self.jobs[number], self) for rule in self.rules):
                self.entered[number] = time
                self.queue.append(self.jobs[number])
        if self.queue:
            for job in self._pass():
                self.queue.remove(job)

    def _pass(self):
        now, queue, room, started = self.now, self.queue, (self.cpus[:], self.gpus[:]), []
        for rule in self.rules:
            queue = rule.order(queue, self)
            for node, cpus in rule.withheld(now):
                room[0][node] -= cpus
        shadow, spare, idle, unfit = None, None, sum(self.cpus), set()
        for job in queue:
            if shadow and job.cpus > idle:
                continue
            outlasts = shadow and now + job.limit > shadow
            shape = (job.cpus, job.gpus, job.partition, outlasts)
            if (shadow and shape in unfit) or any(blocks(job, now) for blocks in self.blockers):
                continue
            hosts = self._fitting(job, room, self.members[job.partition])
            hosts = (self._fitting(job, spare, hosts) if outlasts else hosts)[: job.nodes]
            if len(hosts) < job.nodes:
                unfit.add(shape)
            elif self._earliest(job, now) == now:
                self.starts[job.id], self.hosts[job.id] = now, hosts
                heapq.heappush(self.ends, (now + job.run, job.id))
                self._count(job, 1)
                for each in (room, spare) if outlasts else (room,):
                    self._take(job, hosts, each, 1)
                started.append(job)
                idle -= job.cpus
                continue
            if not shadow:
                shadow, spare = self._reserve(job, room)
        return started

    def _reserve(self, job, room):
        """When the job can start, going by limits, and what is then spare. Nones if outages leave no room."""
        then, time, members = (room[0][:], room[1][:]), self.now, self.members[job.partition]
        ends = sorted(((self.starts[n] + self.jobs[n].limit, n) for _, n in self.ends), reverse=True)
        while True:
            while ends and ends[-1][0] <= time:
                number = ends.pop()[1]
                self._take(self.jobs[number], self.hosts[number], then, -1)
            if sum(then[0]) < job.cpus or len(hosts := self._fitting(job, then, members)) < job.nodes:
                if not ends:
                    return None, None
                time = ends[-1][0]
            elif time < (allowed := self._earliest(job, time)):
                time = allowed
            else:
                self._take(job, sorted(hosts, key=room[0].__getitem__)[: job.nodes], then, 1)
                return time, then

    def _earliest(self, job, time):
        for rule in self.rules:
            time = rule.earliest(job, time)
        return time

    def _count(self, job, sign):
        self._take(job, self.hosts[job.id], (self.cpus, self.gpus), sign)
        for rule in self.rules:
            rule.count(job, sign, self)

    @staticmethod
    def _fitting(job, room, nodes):
        (free_cpus, free_gpus), cpus, gpus = room, job.cpus // job.nodes, job.gpus // job.nodes
        return [node for node in nodes if free_cpus[node] >= cpus and free_gpus[node] >= gpus]

    @staticmethod
    def _take(job, hosts, room, sign):
        for node in hosts:
            room[0][node] -= sign * job.cpus // job.nodes
            room[1][node] -= sign * job.gpus // job.nodes


def mean_wait(schedule):
    return sum(schedule.starts[job.id] - job.submit for job in schedule.jobs) / len(schedule.jobs)


@dataclass
class Cap(Rule):
    """The most "jobs", "cpus" or "gpus" of each "user" or "account". Cpus are a share of the first group."""

    owner: str
    what: str
    most: float

    def prepare(self, jobs, groups, random):
        self.held = Counter()
        self.amount = (
            round(self.most * groups[0].count * groups[0].cpus) if self.what == "cpus" else self.most
        )

    def blocks(self, job, now):
        return self.held[getattr(job, self.owner)] + getattr(job, self.what, 1) > self.amount

    def count(self, job, sign, schedule):
        self.held[getattr(job, self.owner)] += sign * getattr(job, self.what, 1)


@dataclass
class IdleCap(Rule):
    """The most jobs that a user has in the queue. Others enter at its back. List it last of the rules."""

    most: int

    def prepare(self, jobs, groups, random):
        self.queued, self.outside = Counter(), defaultdict(deque)

    def keeps(self, job, schedule):
        if self.queued[job.user] >= self.most:
            self.outside[job.user].append(job)
            return True
        self.queued[job.user] += 1
        return False

    def count(self, job, sign, schedule):
        if sign > 0:
            self.queued[job.user] -= 1
            if self.outside[job.user]:
                schedule.offer(self.outside[job.user].popleft(), schedule.now)


@dataclass
class Holds(Rule):
    """A share of the jobs, each held after its submit for a time of its own, with a mean of `hours`."""

    share: float
    hours: float

    def prepare(self, jobs, groups, random):
        held = [job.id for job in jobs if random.random() < self.share]
        self.seconds = {number: round(random.expovariate(1) * self.hours * HOUR) for number in held}

    def keeps(self, job, schedule):
        if job.id not in self.seconds:
            return False
        schedule.offer(job, max(schedule.now, job.submit + self.seconds.pop(job.id)))
        return True


@dataclass
class Chains(Rule):
    """A share of the jobs that come within an hour of their user's last one, and wait for its end."""

    share: float
    longest: int = 5

    def prepare(self, jobs, groups, random):
        self.after, self.followers, self.ended, last, length = {}, {}, set(), {}, Counter()
        for job in jobs:
            before, last[job.user] = last.get(job.user), job
            near = before and job.submit - before.submit < HOUR and length[before.id] + 1 < self.longest
            if near and random.random() < self.share:
                self.after[job.id], length[job.id] = before.id, length[before.id] + 1

    def keeps(self, job, schedule):
        if job.id not in self.after or self.after[job.id] in self.ended:
            return False
        self.followers[self.after[job.id]] = job
        return True

    def count(self, job, sign, schedule):
        if sign < 0:
            self.ended.add(job.id)
            if job.id in self.followers:
                schedule.offer(self.followers.pop(job.id), schedule.now)


@dataclass
class Spells(Rule):
    """Something that happens a number of `times`, for `hours` each, at random in equal parts of a history."""

    times: int
    hours: float

    def prepare(self, jobs, groups, random):
        part = (jobs[-1].submit - jobs[0].submit) / (self.times + 0.5)
        begins = [int(jobs[0].submit + part * (n + random.uniform(0.3, 0.8))) for n in range(self.times)]
        self.spells = [(begin, begin + round(self.hours * HOUR)) for begin in begins]

    def wake(self, now):
        return next((time for spell in self.spells for time in spell if time > now), math.inf)


class Stops(Spells):
    """Maintenance without notice: jobs run on, and none starts."""

    def blocks(self, job, now):
        return any(begin <= now < end for begin, end in self.spells)


class Maintenance(Spells):
    """Announced maintenance, into which no job's limit may reach."""

    def earliest(self, job, time):
        for begin, end in self.spells:
            if begin - job.limit < time < end:
                time = end
        return time


@dataclass
class Outages(Spells):
    """Spells in which a share of the first group takes no new job. Never its last sixth, which may go."""

    share: float

    def prepare(self, jobs, groups, random):
        super().prepare(jobs, groups, random)
        _, count, cpus, _ = groups[0]
        nodes, cpus = (1, round(self.share * cpus)) if count == 1 else (round(self.share * count), cpus)
        firsts = [random.randint(0, max(0, count * 5 // 6 - nodes)) for _ in self.spells]
        self.down = [[(first + n, cpus) for n in range(nodes)] for first in firsts]

    def withheld(self, now):
        return next((self.down[n] for n, (begin, end) in enumerate(self.spells) if begin <= now < end), ())


class Growth(Outages):
    """A share of the first group that arrives only after the part `at` of the history."""

    def __init__(self, share, at):
        self.times, self.hours, self.share, self.at = 1, 0, share, at

    def prepare(self, jobs, groups, random):
        super().prepare(jobs, groups, random)
        self.spells = [(0, round(jobs[0].submit + self.at * (jobs[-1].submit - jobs[0].submit)))]


@dataclass
class Closed(Rule):
    """Hours of weekdays (UTC, Monday is 0) in which no job starts, or none from some width or limit on."""

    hours: range
    days: range = range(7)
    from_share: float = 0
    from_hours: float = 0

    def prepare(self, jobs, groups, random):
        self.from_cpus = self.from_share * groups[0].count * groups[0].cpus

    def blocks(self, job, now):
        large = job.cpus >= self.from_cpus and job.limit >= self.from_hours * HOUR
        return large and now // HOUR % 24 in self.hours and (now // DAY + 3) % 7 in self.days

    def wake(self, now):
        return now - now % HOUR + HOUR


@dataclass
class Order(Rule):
    """The "widest" or the "shortest" first, after those that have been queued for `guard` seconds."""

    first: str
    guard: float = math.inf

    def order(self, queue, schedule):
        since, entered = schedule.now - self.guard, schedule.entered
        old = next((n for n, job in enumerate(queue) if entered[job.id] > since), len(queue))
        key = (lambda job: -job.cpus) if self.first == "widest" else (lambda job: job.limit)
        return queue[:old] + sorted(queue[old:], key=key)


@dataclass
class FairShare(Rule):
    """The user with the least usage first. It counts while jobs run, and halves every `days`."""

    days: float

    def prepare(self, jobs, groups, random):
        self.origin, self.settled, self.held = jobs[0].submit, Counter(), Counter()

    def order(self, queue, schedule):
        weight = self._weight(schedule.now)
        return sorted(queue, key=lambda job: self.settled[job.user] + self.held[job.user] * weight)

    def count(self, job, sign, schedule):
        self.settled[job.user] -= sign * job.cpus * self._weight(schedule.now)
        self.held[job.user] += sign * job.cpus

    def _weight(self, now):
        return 2 ** ((now - self.origin) / DAY / self.days)


@dataclass
class Cycle(Rule):
    """A scheduler that makes its passes only at multiples of some `seconds`."""

    seconds: int

    def next_pass(self, time):
        return time + -time % self.seconds
