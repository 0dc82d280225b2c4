"""A snapshot on the engine's timeline: running jobs, unexplained use, reservations and plans."""

from typing import Final, Literal

from librt.vecs import append, vec
from mypy_extensions import i64

from slotwise.engine.calendar import LOOKAHEAD, Clock, Entry
from slotwise.engine.engine import Engine
from slotwise.engine.intake import SHARE, Intake, resources_of, restated
from slotwise.engine.jobs import Line
from slotwise.engine.limits import Bound
from slotwise.engine.refusal import Refusal
from slotwise.engine.request import SEAT, Option, Part
from slotwise.model.classes import ANYONE
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import CPUS, FOREVER, round_up
from slotwise.model.snapshot import OWN_SOURCES, RunningJob, Snapshot, WaitingJob

Holds = dict[str, dict[str, int]]

_NOBODY: Final = Owner()


class Bar:
    """Something other than a running job that keeps nodes for a time."""

    def __init__(
        self, kind: Literal["plan", "reservation", "hidden"], name: str, start: i64, end: i64, nodes: vec[i64]
    ) -> None:
        self.kind: Final[Literal["plan", "reservation", "hidden"]] = kind
        """`hidden` is for nodes that are likely taken."""
        self.name: Final = name
        self.start: Final = start
        self.end: Final = end
        self.nodes: Final = nodes


class Board:
    def __init__(self, snapshot: Snapshot, overdue_end: i64) -> None:
        """Jobs that are past their limit count as running until `overdue_end`."""
        cluster = restated(snapshot.cluster)
        self.snapshot: Final = snapshot
        self.now: Final[i64] = snapshot.time
        self.resources: Final = resources_of(cluster)
        self._clock: Final = Clock(0, cluster.timezone)
        self.engine: Final = Engine(cluster, self.now, self._clock, self.resources, True)
        self.atlas: Final = self.engine.atlas
        self.search: Final = self.engine.search
        self.fit: Final = self.search.fit
        self.intake: Final = Intake(snapshot.cluster, self.atlas, self.resources)
        self.numbers: Final = {node.name: number for number, node in enumerate(self.atlas.nodes)}
        self.bars: Final[list[Bar]] = []
        self.charged: Final[list[tuple[int, Line]]] = []
        """The jobs that count against limits, each with its end."""
        self.starts: Final[dict[str, int]] = {}
        """By id, the planned starts. FOREVER is a claim."""
        self.blocker = ""
        """Without backfill, the job that blocks the queue."""
        self._calendar: Final = self.engine.catalog.calendar
        self._columns: Final = {name: number for number, name in enumerate(self.resources)}
        self._need: Final = vec[i64]([0] * (len(self.resources) + self._calendar.gates))
        self._has_shares: Final = any(name.startswith(SHARE) for name in self.resources)
        self._splits_nodes: Final = any(each.cpus is not None for each in cluster.reservations)
        self._lines: Final[dict[tuple[tuple[Shape, ...], Owner], Line]] = {}
        for job in snapshot.running:
            self._run(job, overdue_end)
        self._hold(snapshot.unexplained, _NOBODY, FOREVER, "", self.now, FOREVER)
        self._calendar.cover(self.fit.timeline.latest_end)

    def line(self, shapes: list[Shape], owner: Owner) -> Line:
        """A line with no options is refused."""
        key = (tuple(shapes), owner)
        line = self._lines.get(key)
        if line is None:
            settled = [each for shape in shapes for each in self.intake.settle(shape, owner)]
            allowed = [each for each in settled if isinstance(each, Shape)]
            line = self._lines[key] = self._line(allowed, self.intake.owner(owner, shapes))
        return line

    def refusals(self, shapes: list[Shape], owner: Owner) -> list[Refusal]:
        """For each shape and partition of a refused job, why."""
        entrant = self.intake.owner(owner, shapes)
        found = [
            self.engine.refusal(self._line([each], entrant)) if isinstance(each, Shape) else each
            for shape in shapes
            for each in self.intake.settle(shape, owner)
        ]
        return list(dict.fromkeys(found))

    def standing(self, line: Line) -> list[tuple[Bound, int, int]]:
        """Each limit on a line's jobs, with what is left of it and what one job takes."""
        if not self.engine.has_limits or line.owner.user == ANYONE:
            return []
        measures = self.engine.measures
        measures.weigh(line)
        return [(b, left, measures.of(line, b.measure)) for b, left in self.engine.limits.standing(line)]

    def is_within_limits(self, line: Line) -> bool:
        return all(asked <= max(left, 0) for _, left, asked in self.standing(line))

    def seats_now(self, line: Line, spare: i64, avoided: set[int]) -> list[int]:
        """The nodes on which a job starts now, with seconds to spare and off some nodes. Empty if none."""
        if self.blocker or not line.options or not self.is_within_limits(line):
            return []
        for option in line.options:
            parts = [self._without(part, avoided) for part in option.parts] if avoided else option.parts
            longer = Option(parts, option.time_limit, min(option.limit + spare, FOREVER), option.shape, False)
            seats = self.search.seating.find(longer, self.now, None, vec[i64]())
            if len(seats):
                return list(nodes_in(seats))
        return []

    def keep_plan(self, job: WaitingJob) -> None:
        """Put the source's own plan for a job on the timeline. Holds without a start are a claim."""
        start: i64 = self.now if job.planned_start is None else max(job.planned_start, self.now)
        limit = self._limit_of(job.shapes[0]) if job.shapes else i64(FOREVER)
        end = (
            i64(FOREVER)
            if job.planned_start is None
            else min(start + round_up(limit, self.engine.cycle), FOREVER)
        )
        self.note_start(job.id, FOREVER if job.planned_start is None else start)
        if self.snapshot.plan_resolution:
            start = max(self.now, start - start % self.snapshot.plan_resolution)
        self._hold(job.planned_holds, job.owner, limit, "", start, end)
        self.bars.append(Bar("plan", job.id, start, end, self.slots_named(list(job.planned_holds))))
        if self.snapshot.source in OWN_SOURCES and self.engine.has_limits:  # others do not charge for plans
            self.charge(self.line(job.shapes, job.owner), end)

    def note_start(self, job: str, start: i64) -> None:
        self.starts[job] = min(start, self.starts.get(job, FOREVER))

    def leave_out(self, names: list[str], why: str, after: i64) -> None:
        nodes, start = self.slots_named(names), max(self.now, after)
        for node in nodes:
            self._hold_whole(node, start, FOREVER)
        self.bars.append(Bar("hidden", why, start, FOREVER, nodes))

    def charge(self, line: Line, end: i64) -> None:
        if len(line.charges):
            self.engine.limits.charge(line)
            self.charged.append((end, line))

    def slots_named(self, names: list[str]) -> vec[i64]:
        """A carved machine's name stands for all its slots."""
        nodes = vec[i64]()
        for name in names:
            first, count = self.atlas.span(name)
            for node in range(first, first + count):
                nodes = append(nodes, node)
        return nodes

    def names_for(self, line: Line) -> set[str]:
        """Of the nodes or slots that a line's jobs may use."""
        territories = {part.territory for option in line.options for part in option.parts}
        return {self.atlas.nodes[node].name for territory in territories for node in territory.nodes}

    def bars_for(self, owner: Owner, limit: i64) -> list[Bar]:
        """With the next occurrence of each reservation that keeps out such a job. The soonest is first."""
        closed = [each for each in self._calendar.entries if not each.reservation.access.admits(owner, limit)]
        bars = [bar for entry in closed for bar in self._next_occurrence(entry)]
        return sorted(bars + self.bars, key=lambda bar: bar.start)

    def _limit_of(self, shape: Shape) -> i64:
        if shape.limit < FOREVER:
            return shape.limit
        partitions = self.atlas.partitions_for(shape.scope.partition)
        return max([each.max_time or FOREVER for each in partitions], default=FOREVER)

    def _next_occurrence(self, entry: Entry) -> list[Bar]:
        start, weekly = max(entry.start, self.now), entry.reservation.weekly
        if start >= entry.end:
            return []
        spans = [(int(start), int(entry.end))]
        if weekly is not None:
            spans = self._clock.windows(weekly, start, min(entry.end, start + LOOKAHEAD))
        return [Bar("reservation", entry.reservation.name, a, b, entry.nodes) for a, b in spans[:1]]

    def _line(self, shapes: list[Shape], owner: Owner) -> Line:
        if owner.user == ANYONE:  # no one's limits apply
            return Line(shapes, owner, self.engine.catalog.options(shapes, owner))
        return self.engine.line(shapes, owner)

    def _without(self, part: Part, nodes: set[int]) -> Part:
        territory = self.atlas.territory(sum([1 << int(n) for n in part.territory.nodes if n not in nodes]))
        return Part(part.units, part.need, part.floor, part.most > 1, part.whole, territory, part.lookups)

    def _run(self, job: RunningJob, overdue_end: i64) -> None:
        limit: i64 = FOREVER if job.end is None else job.end - job.start
        end: i64 = FOREVER if job.end is None else job.start + round_up(limit, self.engine.cycle)
        if end <= self.now:
            end = overdue_end
        self._hold(job.holds, job.owner, limit, job.partition, self.now, end)
        if self.engine.has_limits:
            self.charge(self._line_of_holds(job, limit), end)

    def _line_of_holds(self, job: RunningJob, limit: i64) -> Line:
        """A line that only serves to measure a running job."""
        nowhere = self.atlas.territory(0)
        needs = [vec[i64]([held.get(name, 0) for name in self.resources]) for held in job.holds.values()]
        parts = [Part(1, need, need, False, False, nowhere, vec[i64]()) for need in needs]
        line = Line([], job.owner, [Option(parts, limit, limit, 0, False)])
        self.engine.measures.weigh(line)
        self.engine.limits.enrol(line)
        return line

    def _hold(self, holds: Holds, owner: Owner, limit: i64, partition: str, start: i64, end: i64) -> None:
        need, timeline = self._need, self.fit.timeline
        # Where reservations take whole nodes, a gate is either shut or looser than the cpus.
        gates = self._calendar.barred(owner, limit) if self._splits_nodes else vec[i64]()
        share = self._columns.get(SHARE + partition, 0) if self._has_shares else 0
        if timeline.latest_end < end < FOREVER:
            timeline.latest_end = end
        for name, held in holds.items():
            node = self.numbers.get(name)
            if node is None:
                for slot in self.slots_named([name]):
                    self._hold_whole(slot, start, end)
                continue
            for column in range(len(need)):
                need[column] = held.get(self.resources[column], 0) if column < timeline.resources else 0
            for gate in gates:
                need[gate] = need[0]
            need[share] = held.get(CPUS, 0)
            timeline.add(node, need, -1, start, end)

    def _hold_whole(self, node: i64, start: i64, end: i64) -> None:
        timeline = self.fit.timeline
        timeline.add(node, timeline.profiles[node].capacity[: timeline.resources], -1, start, end)


def nodes_in(seats: vec[i64]) -> vec[i64]:
    return vec[i64]([seats[seat] for seat in range(0, len(seats), SEAT)])
