"""A job's shapes in the engine's own terms, and the seats that it is given."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from slotwise.engine.territory import Territory
from slotwise.model.resources import FOREVER

SEAT: Final = 3
"""Seats are a flat table with three cells each: a node, the units on it, and the index of their part."""


@mypyc_attr(acyclic=True)
class Part:
    """Equal units to seat within a territory. A unit is a task, or all the tasks that share a node."""

    def __init__(
        self,
        units: i64,
        need: vec[i64],
        floor: vec[i64],
        spread: bool,
        whole: bool,
        territory: Territory,
        lookups: vec[i64],
    ) -> None:
        self.units: Final = units
        self.need: Final = need
        self.floor: Final = floor
        """No node with less free can take a unit."""
        self.most: Final[i64] = units if spread else i64(1)
        """How many units one node may take."""
        self.whole: Final = whole
        """Whether it takes its machines for itself."""
        self.territory: Final = territory
        self.lookups: Final = lookups
        """Handles on the index's sets of the nodes that may have room."""


@mypyc_attr(acyclic=True)
class Option:
    """One way to run a job: parts that start together on different nodes."""

    def __init__(self, parts: list[Part], time_limit: i64, limit: i64, shape: i64, is_part: bool) -> None:
        self.parts: Final = parts
        is_single = len(parts) == 1 and parts[0].units == 1
        self.only_seat: Final = parts[0].territory.only_seat if is_single else vec[i64]()
        """Its seats, if there is nothing to choose."""
        self.time_limit: Final = time_limit
        self.limit: Final = limit
        """How long it holds its nodes: the time limit, rounded up to the policy's cycle."""
        self.shape: Final = shape
        """The index of the job's shape that it comes from."""
        self.is_part: Final = is_part
        """It is only a preference: a later option allows these nodes and more."""

    def end(self, start: i64) -> i64:
        return min(start + self.limit, FOREVER)
