"""The scheduling rules of docs/scheduling.md, written for reading: no index, cache or skipping.

It shares only the model with the engine. Every question is answered from the list of holds.
"""

import math
import operator
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import combinations
from typing import NamedTuple

from slotwise.model.resources import FOREVER
from tests.engine.driver import RESOURCES, Outcome, Start

DAY = 86_400
OPERATORS = {"<": operator.lt, ">=": operator.ge, "==": operator.eq, "!=": operator.ne}


class Part(NamedTuple):
    units: int
    need: dict
    most: int
    nodes: list


class Way(NamedTuple):
    parts: list
    limit: int
    exclusive: bool
    barred: set
    inside: object
    alike: list


@dataclass(eq=False)
class Hold:
    job: int
    way: Way
    start: int
    """FOREVER for a claim, which holds its seats at all times."""
    seats: list
    real_end: int = FOREVER

    def covers(self, time):
        return self.start == FOREVER or self.start <= time < self.start + self.way.limit


def windows(reservation, until):
    start, end = reservation.start or 0, reservation.end or FOREVER
    if not (weekly := reservation.weekly):
        return [(start, end)]
    days = [day * DAY for day in range(-7, until // DAY) if (day + 3) % 7 in weekly.days]
    return [(max(start, day + weekly.opens), min(end, day + weekly.closes)) for day in days]


class Naive:
    def __init__(self, cluster, asks):
        self.cluster, self.policy, self.asks = cluster, cluster.policy, asks
        self.nodes = [node for node in cluster.nodes if node.available]
        self.windows = {each.name: windows(each, 120 * DAY) for each in cluster.reservations}
        self.edges = sorted({t for each in self.windows.values() for w in each if w[0] < w[1] for t in w})
        self.now, self.ways, self.queue, self.running, self.plans = 0, {}, [], [], []
        self.starts, self.refused = [], []
        self.ended, self.leader, self.due = [], None, FOREVER

    # What a job asks for

    def ways_of(self, ask):
        ways = []
        for shape in ask.shapes:
            found = [way for way in self.candidate_ways(shape, ask.owner) if self.earliest(way, []) < FOREVER]
            first_only = shape.scope.node_set and shape.scope.node_set.selection == "firstof"
            for way in found:
                first = next(other for other in found if other.inside is way.inside)
                ways += [way] if not first_only or way.alike is first.alike else []
        return ways

    def candidate_ways(self, shape, owner):
        scope, reservations = shape.scope, self.cluster.reservations
        barred = {each.name for each in reservations if not each.access.admits(owner, shape.limit)}
        named = [r for r in reservations if scope.reservation in (r.name, "*") and r.name not in barred]
        for inside in named if scope.reservation else [None]:
            for alike in self.alike(scope.node_set):
                for names, max_time in self.partitions(scope.partition):
                    nodes = [n for n in alike if n.name in names and (not inside or n.name in inside.nodes)]
                    limit = max_time if shape.limit == FOREVER else shape.limit
                    parts = [part for group in shape.groups for part in self.parts(group, nodes)]
                    parts.sort(key=lambda part: (part.most > 1, len(part.nodes)))
                    if limit <= max_time:
                        yield Way(parts, limit, scope.exclusive, barred, inside, alike)

    def partitions(self, name):
        every = self.cluster.partitions
        if not every and not name:
            return [({node.name for node in self.nodes}, FOREVER)]
        chosen = [p for p in every if p.name == name] if name else [p for p in every if p.default] or every
        return [(each.nodes, each.max_time or FOREVER) for each in chosen]

    def alike(self, node_set):
        if not node_set:
            return [self.nodes]
        if node_set.selection == "anyof":
            return [[node for node in self.nodes if node.features & set(node_set.values)]]
        return [[node for node in self.nodes if value in node.features] for value in node_set.values]

    def parts(self, group, nodes):
        wanted = group.nodes
        nodes = [
            node
            for node in nodes
            if wanted.features <= node.features
            and wanted.os in ("", node.os)
            and (not wanted.hosts or node.name in wanted.hosts)
            and all(
                OPERATORS[c.operator](node.resources.get(c.resource, 0), c.amount) for c in wanted.comparisons
            )
        ]
        per_node = min(group.tasks, group.tasks_per_node or (group.tasks if len(nodes) == 1 else 0))
        if not per_node:
            return [Part(group.tasks, group.per_task, group.tasks, nodes)]
        sizes = [(group.tasks // per_node, per_node), (1, group.tasks % per_node)]
        return [
            Part(n, {r: a * size for r, a in group.per_task.items()}, 1, nodes) for n, size in sizes if size
        ]

    # Whether it fits

    def held(self, holds, node, time, resource):
        total = 0
        for hold in holds:
            for name, units, part in hold.seats if hold.covers(time) else ():
                if name == node.name and (amount := part.need.get(resource, 0)):
                    whole = hold.way.exclusive or node.exclusive
                    total += node.resources[resource] if whole else amount * units
        return total

    def free(self, holds, node, time, resource):
        return node.resources.get(resource, 0) - self.held(holds, node, time, resource)

    def reserved(self, reservation, node, time):
        cpus = node.resources["cpus"]
        in_force = node.name in reservation.nodes and any(
            a <= time < b for a, b in self.windows[reservation.name]
        )
        return min(cpus, reservation.cpus or cpus) if in_force else 0

    def free_for(self, way, holds, node, time, resource):
        bounds = [self.free(holds, node, time, resource)]
        barring = [each for each in self.cluster.reservations if each.name in way.barred]
        for size in range(1, len(barring) + 1) if resource == "cpus" else ():
            for some in combinations(barring, size):
                outsiders = [hold for hold in holds if all(each.name in hold.way.barred for each in some)]
                bounds.append(
                    self.free(outsiders, node, time, "cpus") - sum(self.reserved(r, node, time) for r in some)
                )
        if way.inside and resource == "cpus":
            insiders = [hold for hold in holds if hold.way.inside is way.inside]
            bounds.append(self.reserved(way.inside, node, time) - self.held(insiders, node, time, "cpus"))
        return min(bounds)

    def room(self, way, part, holds, node, start, end):
        holds = [hold for hold in holds if any(seat[0] == node.name for seat in hold.seats)]
        times = [
            start,
            *(t for t in [hold.start for hold in holds] + self.edges if start < t < min(end, FOREVER)),
        ]
        units = part.most
        for time in times:
            for resource, amount in part.need.items():
                free = self.free_for(way, holds, node, time, resource)
                if free < amount or ((way.exclusive or node.exclusive) and free < node.resources[resource]):
                    return 0
                units = min(units, free // amount)
        return units

    def seats(self, way, holds, start, key=lambda part, node, room: 0):
        seats = []

        def room(part, node):
            return self.room(way, part, holds, node, start, start + way.limit)

        def fill(part, units):
            rooms = [(node, room(part, node)) for node in part.nodes if all(s[0] != node.name for s in seats)]
            for node, most in sorted((r for r in rooms if r[1]), key=lambda r: key(part, *r)):
                if units:
                    seats.append((node.name, min(units, most), part))
                    units -= seats[-1][1]
            return units

        def borrow(part, asked):
            for index, (name, _, lender) in enumerate(list(seats)):
                usable = any(node.name == name and room(part, node) for node in part.nodes)
                if usable and lender.most == 1 and id(lender) not in asked:
                    asked.add(id(lender))
                    if not fill(lender, 1) or borrow(lender, asked):
                        seats[index] = (name, 1, part)
                        return True
            return False

        for part in way.parts:
            for _ in range(fill(part, part.units)):
                if part.most > 1 or not borrow(part, {id(part)}):
                    return None
        return seats

    def earliest(self, way, holds):
        ends = [end for hold in holds if (end := hold.start + hold.way.limit) < FOREVER]
        horizon = max([self.now, *ends]) + 14 * DAY
        times = sorted({self.now, *(t for t in ends + self.edges if self.now < t < horizon)})
        return next((time for time in times if self.seats(way, holds, time)), FOREVER)

    # Which nodes

    def node_choice(self, part, node, room):
        if self.policy.node_choice == "first-fit":
            return 0
        largest = {r: max(1, *(n.resources.get(r, 0) for n in self.nodes)) for r in RESOURCES}
        return sum(self.free(self.holds(), node, self.now, r) * ((1 << 40) // largest[r]) for r in RESOURCES)

    def lack(self, way, part, node, room):
        whole, total = way.exclusive or node.exclusive, 0.0
        room = min(part.most, *(node.resources[r] // amount for r, amount in part.need.items()))
        for resource in (r for r in RESOURCES if r in part.need):
            need = node.resources[resource] if whole else part.need[resource] * room
            total += max(0, need - self.free(self.holds(), node, FOREVER - 1, resource)) / need
        return int(total * (1 << 20))

    # The pass

    def holds(self):
        return self.running + self.plans

    def totals(self, job):
        sums = [
            {r: sum(part.units * part.need.get(r, 0) for part in way.parts) for r in RESOURCES}
            for way in self.ways[job]
        ]
        return {"jobs": 1} | {r: max(each[r] for each in sums) for r in RESOURCES}

    def limit(self, job):
        return min(self.ways[job][0].limit, 100 * DAY)

    def seconds(self, job):
        """The limit, or the geometric mean of it and two running geometric means of the user's runs."""

        def habit(job):
            return (
                self.asks[job].owner.user,
                self.totals(job)["cpus"].bit_length(),
                self.limit(job).bit_length(),
            )

        logs = [math.log(self.limit(job))]
        for alike in (1, 3) if self.policy.predict_run_times else ():
            runs = [h.real_end - h.start for h in self.ended if habit(h.job)[:alike] == habit(job)[:alike]]
            usual = reduce(lambda old, new: (old + new) / 2, [math.log(max(r, 10)) for r in runs] or logs[:1])
            logs.append(min(logs[0], usual))
        return round(math.exp(sum(logs) / len(logs)))

    def guard(self):
        most, ratio = self.policy.starvation_guard, self.policy.guard_ratio
        if not ratio:
            return most
        past = [(start.start, self.asks[start.job]) for start in self.starts if start.start < self.now]
        longest = max((start - max(ask.submit, ask.earliest) for start, ask in past), default=0)
        return min(max(math.ceil(most / 16), int(ratio * longest)), most)

    def order(self, job):
        ask, policy = self.asks[job], self.policy
        eligible, cpus = max(ask.submit, ask.earliest), self.totals(job)["cpus"]
        if 0 < self.guard() <= self.now - eligible:
            return 0, eligible, job
        limit = self.seconds(job)
        keys = {"fifo": ask.rank, "shortest": limit, "smallest": cpus, "least-work": cpus * limit}
        if policy.order == "priority":
            weights = policy.priority
            points = Fraction(weights.age) * (self.now - eligible) / 60 + weights.size["cpus"] * cpus
            keys["priority"] = -(points + weights.points["user"].get(ask.owner.user, 0))
        return 1, keys[policy.order], job

    def within_limits(self, job, holds):
        user = self.asks[job].owner.user
        own = [job, *(hold.job for hold in holds if self.asks[hold.job].owner.user == user)]
        limits = [limit.most for name in ("*", user) for limit in self.policy.limits if limit.name == name]
        most = {measure: amount for limit in limits for measure, amount in limit.items()}
        return all(sum(self.totals(each)[measure] for each in own) <= most[measure] for measure in most)

    def eligible(self):
        return [job for job in self.queue if self.within_limits(job, self.holds())]

    def best_plan(self, job):
        holds = self.holds()
        start, way = min(
            ((self.earliest(way, holds), way) for way in self.ways[job]), key=lambda pair: pair[0]
        )
        if start == FOREVER:
            start, way = next((t, way) for way in self.ways[job] if (t := self.earliest(way, [])) < FOREVER)
            seats = self.seats(way, [], start, lambda *seat: self.lack(way, *seat))
            return self.staged(Hold(job, way, FOREVER, seats))

        def room_now(part, node, room):
            return self.room(way, part, holds, node, self.now, self.now + 1)

        return Hold(
            job, way, start, self.seats(way, holds, start, room_now if start > self.now else self.node_choice)
        )

    def staged(self, claim):
        """On one shared node, a claim takes devices, then memory, then cpus, each once it has the last."""
        (name, *_), part = claim.seats[0], claim.way.parts[0]
        node = next(node for node in self.nodes if node.name == name)
        if len(claim.way.parts) > 1 or part.units > 1 or claim.way.exclusive or node.exclusive:
            return claim
        stage = {r: {"cpus": 2, "memory": 1}.get(r, 0) for r in part.need}
        lacking = [r for r in part.need if self.free(self.holds(), node, FOREVER - 1, r) < part.need[r]]
        need = {r: a for r, a in part.need.items() if all(stage[r] <= stage[other] for other in lacking)}
        return Hold(claim.job, claim.way, FOREVER, [(name, 1, Part(1, need, 1, part.nodes))])

    def begin(self, hold):
        hold.real_end = self.now + min(self.asks[hold.job].run, hold.way.limit)
        self.running.append(hold)
        self.leader = None if hold.job == self.leader else self.leader
        seats = sorted((name, units * part.need["cpus"]) for name, units, part in hold.seats)
        task = sum(start.job == hold.job for start in self.starts)
        self.starts.append(Start(hold.job, task, self.now, hold.real_end, seats))

    def try_start(self, job):
        for way in self.ways[job]:
            if seats := self.seats(way, self.holds(), self.now, self.node_choice):
                self.queue.remove(job)
                self.begin(Hold(job, way, self.now, seats))
                return True
        return False

    def is_possible(self, job):
        return any(self.earliest(way, []) < FOREVER for way in self.ways[job])

    def start_due_plans(self):
        for plan in [plan for plan in self.plans if plan.start == self.now]:
            self.plans.remove(plan)
            self.begin(plan)

    def improve_plans(self):
        plans = self.plans
        for index, plan in enumerate(plans):
            self.plans = [p for p in plans[:index] if p] + [
                p for p in plans[index + 1 :] if p.start < FOREVER
            ]
            if plan.start == FOREVER and not self.is_possible(plan.job):
                self.queue.append(plan.job)
                plans[index] = None
            elif (better := self.best_plan(plan.job)).start < plan.start:
                plans[index] = better
            elif plan.start == FOREVER:
                plans[index] = self.staged(plan)
        self.plans = [plan for plan in plans if plan]

    def express_lane(self):
        longest, plans = self.policy.express_limit, self.plans
        if plans:
            self.due = min(plans[0].start, self.due if plans[0].job == self.leader else FOREVER)
            longest = min(longest, self.due + longest - self.now) if plans[0].start < FOREVER else 0
        self.leader, self.plans, before = plans[0].job if plans else None, [], len(self.starts)
        for job in sorted(self.queue, key=lambda job: (self.totals(job)["cpus"] * self.seconds(job), job)):
            if all(way.limit <= longest for way in self.ways[job]):
                _ = self.within_limits(job, self.running + plans) and self.try_start(job)
        if len(self.starts) > before:
            self.queue += [plan.job for plan in plans]
        else:
            self.plans = plans

    def one_pass(self, stirred):
        policy = self.policy
        depth = 0 if policy.backfill == "none" else policy.reservation_depth
        if policy.express_limit and depth and not policy.keep_reservations:
            self.express_lane()
        while self.plans and not policy.keep_reservations:
            outranked = any(self.order(job) < self.order(self.plans[-1].job) for job in self.eligible())
            if not outranked and not (stirred and len(self.plans) > 1):
                break
            self.queue.append(self.plans.pop().job)
        self.start_due_plans()
        if stirred:
            self.improve_plans()
            self.start_due_plans()
        while self.eligible() and (len(self.plans) < depth or not self.plans):
            job = min(self.eligible(), key=self.order)
            if self.try_start(job):
                continue
            if not self.is_possible(job):
                self.refused.append(job)
            elif not depth:
                break
            else:
                self.plans.append(self.best_plan(job))
            self.queue.remove(job)
        allowed = policy.backfill_depth or FOREVER
        for job in sorted(self.queue, key=self.backfill_order) if policy.backfill != "none" else ():
            if allowed and self.within_limits(job, self.holds()):
                allowed -= self.try_start(job)
        return not allowed

    def backfill_order(self, job):
        if self.policy.backfill == "smallest-first":
            cpus, seconds = self.totals(job)["cpus"], self.seconds(job)
            size = {"cpus": cpus, "seconds": seconds, "cpu-seconds": cpus * seconds}
            return size[self.policy.backfill_metric], self.order(job)
        shape = self.asks[job].shapes[0]
        cpus = sum(group.tasks * group.per_task["cpus"] for group in shape.groups)
        size = {"cpus": cpus, "seconds": shape.limit, "cpu-seconds": min(cpus * shape.limit, FOREVER)}
        return -size[self.policy.backfill_metric] if self.policy.backfill == "best-fit" else 0, self.order(
            job
        )

    def run(self):
        last = -1
        while self.now < FOREVER:
            ended = [hold for hold in self.running if hold.real_end == self.now]
            self.running = [hold for hold in self.running if hold not in ended]
            self.ended += ended
            for job, ask in enumerate(self.asks):
                if ask.submit == self.now:
                    self.ways[job] = self.ways_of(ask)
                    if self.ways[job] and not self.within_limits(job, []):
                        self.ways[job] = []
                    self.refused += [] if self.ways[job] else [job]
                if max(ask.submit, ask.earliest) == self.now and self.ways[job]:
                    self.queue += [job] * ask.tasks
            cut_short = self.one_pass(bool(ended) or any(last < edge <= self.now for edge in self.edges))
            times = [ask.submit for ask in self.asks]
            times += [self.asks[job].earliest for job, ways in self.ways.items() if ways]
            times += [hold.real_end for hold in self.running] + [plan.start for plan in self.plans]
            times += [self.now + 1] * cut_short + self.edges if self.queue or self.plans else []
            last, self.now = self.now, min((time for time in times if time > self.now), default=FOREVER)
        return Outcome(sorted(self.starts), sorted(set(self.refused)))
