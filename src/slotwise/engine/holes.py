"""The holes in a board: on each node, how many cpus a job could have from now, and for how long."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.board import Board
from slotwise.engine.jobs import Line
from slotwise.engine.request import Option, Part
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import FOREVER, GPUS, LARGEST_AMOUNT


class Step:
    """What a node offers to a job of at most so many seconds."""

    def __init__(self, node: i64, seconds: i64, tasks: i64, cpus: i64, gpus: i64) -> None:
        self.node: Final = node
        self.seconds: Final = seconds
        self.tasks: Final = tasks
        self.cpus: Final = cpus
        self.gpus: Final = gpus


class Hole:
    """What all nodes offer together to a job of at most so many seconds."""

    def __init__(self, seconds: i64, nodes: i64, cpus: i64, gpus: i64) -> None:
        self.seconds: Final = seconds
        self.nodes: Final = nodes
        self.cpus: Final = cpus
        self.gpus: Final = gpus


class Holes:
    def __init__(self, board: Board, task: Shape, on_node: Shape, owner: Owner, longest: i64) -> None:
        """For any number of one `task`, on nodes that also have room for `on_node`, in one partition.

        The task's limit is the least duration of interest, and `longest` the most.
        """
        self._board: Final = board
        self._owner: Final = owner
        self._spare: Final[i64] = board.snapshot.start_delay
        self._cycle: Final[i64] = board.snapshot.cluster.policy.cycle or 1
        self._gpus: Final[i64] = board.resources.index(GPUS) if GPUS in board.resources else -1
        self._spreads: Final = board.snapshot.cluster.policy.node_access != "single-task"
        self._line: Line | None = None
        self.steps: Final[dict[int, list[Step]]] = {}
        """By node, the widest and shortest first."""
        shortest = task.limit
        admitting = {each.access.max_time for each in board.snapshot.cluster.reservations}
        for bound in sorted({each for each in admitting if shortest <= each < longest} | {int(longest)}):
            if shortest <= bound and not board.blocker:
                self._survey(task, on_node, shortest, bound)  # the same reservations admit all these limits
            shortest = bound + 1

    def cumulative(self) -> list[Hole]:
        """The widest and shortest first."""
        gains: list[tuple[int, int, int, int]] = []
        for steps in self.steps.values():
            cpus, gpus = i64(0), i64(0)
            for step in reversed(steps):
                gains.append((step.seconds, step.node, step.cpus - cpus, step.gpus - gpus))
                cpus, gpus = step.cpus, step.gpus
        gains.sort(reverse=True)
        holes: list[Hole] = []
        machines: set[int] = set()
        cpus, gpus = i64(0), i64(0)
        for seconds, node, more_cpus, more_gpus in gains:
            machines.add(self._board.atlas.first_slot[node])
            cpus, gpus = cpus + more_cpus, gpus + more_gpus
            if holes and holes[-1].seconds == seconds:
                holes.pop()

            holes.append(Hole(seconds, len(machines), cpus, gpus))
        return holes[::-1]

    def lasting(self, seconds: i64, most_nodes: i64, most_cpus: i64) -> list[Step]:
        """Each node's widest step of that length, in the nodes' order. Within bounds, the widest are kept."""
        found: list[Step] = []
        for steps in self.steps.values():
            found += [step for step in steps if step.seconds >= seconds][:1]
        if most_nodes < len(found) or most_cpus < FOREVER:
            found.sort(key=lambda step: -step.cpus)
            found = _first_cpus(found[:most_nodes], most_cpus)
        return sorted(found, key=lambda step: step.node)

    def total(self, steps: list[Step], seconds: i64) -> Hole:
        machines = {self._board.atlas.first_slot[step.node] for step in steps}
        return Hole(seconds, len(machines), sum([s.cpus for s in steps]), sum([s.gpus for s in steps]))

    def standing(self, cpus: i64, seconds: i64) -> list[tuple[str, str, int, int]]:
        """For a job of that size: each limit's holder and measure, what is left, and what it takes."""
        line = self._line
        if line is None:
            return []
        part = line.options[-1].parts[0]
        option = Option([self._many(part, max(1, cpus // part.need[0]))], seconds, seconds, 0, False)
        standing = self._board.standing(Line(line.shapes, line.owner, [option]))
        return [(bound.holder, bound.measure, left, asked) for bound, left, asked in standing]

    def free(self, step: Step) -> dict[str, int]:
        """Of each resource, what stays free throughout a step."""
        resources = self._board.resources
        end = self._end(step.seconds)
        return {name: self._lowest(step.node, column, end) for column, name in enumerate(resources)}

    def _survey(self, task: Shape, on_node: Shape, shortest: i64, longest: i64) -> None:
        line, guard = self._line_for(task, shortest), self._line_for(on_node, shortest)
        if line.options and guard.options:
            self._line = self._line or line
            part = self._many(line.options[-1].parts[0], LARGEST_AMOUNT)
            for node in part.territory.nodes:
                self._descend(part, guard.options[-1].parts[0], node, shortest, longest)

    def _line_for(self, shape: Shape, limit: i64) -> Line:
        return self._board.line([Shape(shape.groups, limit, shape.scope)], self._owner)

    def _many(self, part: Part, units: i64) -> Part:
        return Part(units, part.need, part.floor, self._spreads, part.whole, part.territory, part.lookups)

    def _descend(self, part: Part, guard: Part, node: i64, seconds: i64, longest: i64) -> None:
        fit, now = self._board.fit, self._board.now
        while True:
            end = self._end(seconds)
            tasks = fit.room(part, node, now, end)
            if not tasks or not fit.room(guard, node, now, end):
                return
            change = self._next_change(part, node, end - 1)
            seconds = longest
            if change < FOREVER:
                seconds = min(longest, (change - now - self._spare) // self._cycle * self._cycle)
            gpus = self._lowest(node, self._gpus, end) if self._gpus >= 0 else i64(0)
            self._note(Step(node, seconds, tasks, tasks * part.need[0], gpus))
            if seconds == longest:
                return
            seconds += 1

    def _note(self, step: Step) -> None:
        steps = self.steps.setdefault(step.node, [])
        if steps and steps[-1].cpus == step.cpus and steps[-1].gpus == step.gpus:
            steps.pop()
        steps.append(step)

    def _end(self, seconds: i64) -> i64:
        cycles = (seconds + self._cycle - 1) // self._cycle
        return min(FOREVER, self._board.now + self._spare + cycles * self._cycle)

    def _next_change(self, part: Part, node: i64, time: i64) -> i64:
        change: i64 = FOREVER
        for slot in range(node, node + (self._board.atlas.slots[node] if part.whole else i64(1))):
            change = min(change, self._board.fit.timeline.profiles[slot].next_step(time))
        return change

    def _lowest(self, node: i64, column: i64, end: i64) -> i64:
        one = vec[i64]([0] * (column + 1))
        one[column] = 1
        return self._board.fit.timeline.profiles[node].room(one, self._board.now, end, FOREVER)


def _first_cpus(steps: list[Step], cpus: i64) -> list[Step]:
    kept: list[Step] = []
    for step in steps:
        each = step.cpus // step.tasks
        tasks = min(step.tasks, cpus // each)
        if tasks:
            kept.append(Step(step.node, step.seconds, tasks, tasks * each, step.gpus))
            cpus -= tasks * each
    return kept
