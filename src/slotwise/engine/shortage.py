"""What keeps a job that could run from starting now: running jobs, reservations or plans."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64

from slotwise.engine.board import Bar, Board
from slotwise.engine.request import Option, Part
from slotwise.model.job import Owner


class Shortage:
    """Why one part of an option finds too little room."""

    def __init__(self, board: Board, unplanned: Board, option: Option, part: Part, owner: Owner) -> None:
        """`unplanned` has the same running jobs and reservations as `board`, and nothing else."""
        now, end = board.now, option.end(board.now)
        resources = len(board.resources)
        need = vec[i64]([part.need[column] if column < resources else 0 for column in range(len(part.need))])
        ungated = Part(part.units, need, part.floor, part.most > 1, part.whole, part.territory, part.lookups)
        self.part: Final = part
        self.idle_room: i64 = 0
        """The units that fit beside the running jobs."""
        self.room: i64 = 0
        """Those that also fit for long enough."""
        self.free: Final = [0] * resources
        self.most_free: Final = [0] * resources
        """Of each resource, on all the part's nodes and on the best of them."""
        reserved: set[int] = set()
        planned: set[int] = set()
        for node in part.territory.nodes:
            idle = unplanned.fit.room(ungated, node, now, now + 1)
            unreserved, room = unplanned.fit.room(part, node, now, end), board.fit.room(part, node, now, end)
            self.idle_room += idle
            self.room += room
            if unreserved < idle:
                reserved.add(node)
            if room < idle and board.fit.room(ungated, node, now, end) < idle:
                planned.add(node)
            self._count_free(unplanned, node)
        self.bars: Final[list[tuple[Bar, list[int]]]] = []
        """Those in the way, the soonest first, each with the nodes on which it costs room."""
        for bar in board.bars_for(owner, option.time_limit):
            nodes = _among(bar.nodes, reserved if bar.kind == "reservation" else planned)
            if nodes and bar.start < end:
                self.bars.append((bar, nodes))

    def _count_free(self, board: Board, node: i64) -> None:
        for resource in range(len(self.free)):
            free = max(0, board.fit.timeline.profiles[node].free_now(resource))
            self.free[resource] += int(free)
            self.most_free[resource] = max(self.most_free[resource], free)


def _among(nodes: vec[i64], chosen: set[int]) -> list[int]:
    return [node for node in nodes if node in chosen]
