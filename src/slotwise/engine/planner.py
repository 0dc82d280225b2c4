"""Plans: the starts that blocked jobs are given, and that backfill may not delay.

A plan holds seats on the timeline, and keeps them until it can start earlier. If jobs without a
limit leave it no start at all, it is a *claim*: it holds the nodes nearest to fitting from now on.
A claim on one node grows in stages, so that a job that waits for a GPU keeps no cpus idle meanwhile.
"""

from typing import Final

from librt.vecs import append, vec
from mypy_extensions import i64, mypyc_attr

from slotwise.engine.catalog import CPU_STAGE, Catalog
from slotwise.engine.jobs import Job
from slotwise.engine.preference import Busiest, Nearest, Preference
from slotwise.engine.request import SEAT, Option, Part
from slotwise.engine.search import Search
from slotwise.engine.timeline import NO_NODE
from slotwise.model.resources import FOREVER


@mypyc_attr(acyclic=True)
class Plan:
    def __init__(self, job: Job) -> None:
        self.job: Final = job
        self.option = job.line.options[0]
        self.start: i64 = FOREVER
        """FOREVER for a claim."""
        self.stage: i64 = CPU_STAGE
        self.partial: Option | None = None
        """What a claim holds in place of its option, before the last stage."""
        self.seats = vec[i64]()
        self.twins: i64 = 0
        """How many plans just after it are known to equal it. While it cannot move, nor can they."""
        self.seen: i64 = 0
        """The timeline's version when it last could not start earlier."""
        self.hopefuls = vec[i64]()
        """For a plain job: all the nodes that may have room before its start."""
        self.rooms = vec[i64]()
        """The most room that each of them has."""
        self.hope: i64 = 0
        """The sum of those. An earlier start needs it to reach the job's units."""

    def held(self) -> Option:
        return self.option if self.start < FOREVER or self.partial is None else self.partial


class Planner:
    def __init__(self, search: Search, catalog: Catalog, node_choice: Preference | None) -> None:
        self._search: Final = search
        self._bare: Final = catalog.bare
        self._stages: Final = catalog.stages
        self._fit: Final = search.fit
        self._timeline: Final = search.fit.timeline
        self._node_choice: Final = node_choice
        self._busiest: Final = Busiest(search.fit)
        self._nearest: Final = Nearest(search.fit)

    def make(self, job: Job, blocked: bool = True) -> Plan:
        """`blocked` says that the job is known not to fit now."""
        plan = Plan(job)
        if not self._move_earlier(plan, vec[i64](), blocked):
            self._claim(plan)
            self._choose_stage(plan)
        self.hold(plan)
        plan.seen = self._timeline.version
        return plan

    def improve(self, plan: Plan, previous: Plan) -> None:
        """Move a plan to its earliest start. A claim must be lifted first, and is held again here.

        `previous` is the plan that was improved just before, or this one.
        """
        claim = plan.start == FOREVER
        if claim:
            self._choose_stage(plan)
        after = previous.start if is_behind(plan, previous) else self._timeline.now
        if self._timeline.version > plan.seen and after < plan.start and self._may_start_earlier(plan, after):
            if not claim:
                self.lift(plan)
            left = plan.seats
            if self._move_earlier(plan, plan.hopefuls, False):
                self._fit.mark_freed(left)
            self.hold(plan)
        elif claim:
            self.hold(plan)
        plan.seen = self._timeline.version

    def hold(self, plan: Plan) -> None:
        self._add(plan, -1)

    def lift(self, plan: Plan) -> None:
        self._add(plan, 1)

    def give_up(self, plan: Plan) -> None:
        """For a lifted plan."""
        self._fit.mark_freed(plan.seats)

    def _add(self, plan: Plan, sign: i64) -> None:
        start = plan.start if plan.start < FOREVER else self._timeline.now
        self._fit.add(plan.held(), plan.seats, sign, start, plan.option.end(plan.start))

    def _move_earlier(self, plan: Plan, among: vec[i64], blocked: bool) -> bool:
        """Give a lifted plan an earlier start and its seats, if there is one."""
        search, line = self._search, plan.job.line
        moved = False
        for option in line.options:
            start = search.earliest(option, among, blocked)
            if start < plan.start:
                preference = self._node_choice if start == self._timeline.now else self._busiest
                has_choice = not len(option.only_seat)
                plan.seats = (
                    search.seating.find(option, start, preference, search.useful)
                    if has_choice
                    else option.only_seat
                )
                plan.option, plan.start, moved = option, start, True
        plan.hopefuls, plan.rooms, plan.hope = vec[i64](), vec[i64](), 0
        part = plan.option.parts[0]
        if line.plain and part.units > 1:
            for node in search.useful:
                room = self._room_before(plan, plan.option, part, node, self._timeline.now, FOREVER)
                if room:
                    self._note(plan, len(plan.hopefuls), node, room)
        return moved

    def _claim(self, plan: Plan) -> None:
        for option in plan.job.line.options:
            start = i64(FOREVER) if option.is_part else self._bare.earliest(option, vec[i64](), False)
            if start < FOREVER:
                plan.option = option
                plan.seats = self._bare.seating.find(option, start, self._nearest, vec[i64]())
                return

    def _choose_stage(self, plan: Plan) -> None:
        """A lifted claim is to hold the resources up to the first stage in which something lacks."""
        option, part = plan.option, plan.option.parts[0]
        if len(plan.seats) != SEAT or part.units > 1 or self._fit.holds_whole(option, plan.seats[0]):
            return
        stage: i64 = CPU_STAGE
        profile = self._timeline.profiles[plan.seats[0]]
        for resource in range(self._timeline.resources):
            if part.need[resource] and profile.free_at_last(resource) < part.need[resource]:
                stage = min(stage, self._stages[resource])
        if stage < plan.stage:
            self._fit.mark_freed(plan.seats)
        if stage != plan.stage:
            plan.stage, plan.partial = stage, None if stage == CPU_STAGE else self._up_to(stage, option)

    def _up_to(self, stage: i64, option: Option) -> Option:
        part = option.parts[0]
        need = part.need[:]
        for resource in range(len(need)):
            if self._stages[resource] > stage:
                need[resource] = 0
        less = Part(1, need, need, False, False, part.territory, part.lookups)
        return Option([less], option.time_limit, option.limit, option.shape, option.is_part)

    def _may_start_earlier(self, plan: Plan, after: i64) -> bool:
        """Looks only at the nodes freed since the plan was last checked."""
        timeline, line = self._timeline, plan.job.line
        gained = False
        node = timeline.first_freed(plan.seen)
        while node != NO_NODE:
            # On its own seats, the plan itself holds whatever lies beyond its start.
            enough = plan.start if self._is_own(plan, node) else i64(FOREVER)
            for option in line.options:
                for part in option.parts:
                    if not part.territory.has(node):
                        continue
                    room = self._room_before(plan, option, part, node, after, enough)
                    if room and (len(option.only_seat) or not line.plain):
                        return True
                    if room:
                        gained = True
                        self._note(plan, _place_of(node, plan.hopefuls), node, room)
            node = timeline.next_freed(node, plan.seen)
        return gained and plan.hope >= plan.option.parts[0].units

    def _is_own(self, plan: Plan, node: i64) -> bool:
        return self._fit.is_seated(plan.seats, node) or (
            plan.option.parts[0].whole and not plan.job.line.plain
        )

    def _room_before(self, plan: Plan, option: Option, part: Part, node: i64, start: i64, enough: i64) -> i64:
        """The most units that a node could take at any start from this one until the plan's."""
        room: i64 = 0
        while True:
            start = self._fit.earliest(part, node, room + 1, option.limit, start, plan.start, enough)
            if start == FOREVER:
                return room
            if part.most == 1:
                return 1
            room = self._fit.room(part, node, start, min(option.end(start), enough))

    def _note(self, plan: Plan, place: i64, node: i64, room: i64) -> None:
        if place == len(plan.hopefuls):
            plan.hopefuls, plan.rooms = append(plan.hopefuls, node), append(plan.rooms, 0)
        plan.hope += room - plan.rooms[place]
        plan.rooms[place] = room


def is_behind(plan: Plan, previous: Plan) -> bool:
    """Whether any start before the previous plan's would have suited that one too.

    This spares most of the work on a burst of equal jobs.
    """
    return (
        plan.option is previous.option
        and plan is not previous
        and previous.start <= plan.start < FOREVER
        and plan.job.line.plain
        and plan.option.parts[0].units == 1
        and plan.seats[0] == previous.seats[0]
    )


def _place_of(node: i64, nodes: vec[i64]) -> i64:
    place: i64 = 0
    while place < len(nodes) and nodes[place] != node:
        place += 1
    return place
