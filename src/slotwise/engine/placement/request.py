"""A request, which is a job's shape in the engine's terms, and the allocation that it is given."""

from typing import Final

from librt.vecs import vec
from mypy_extensions import i64, mypyc_attr

from slotwise.engine.nodes import NodeSet
from slotwise.model.resources import FOREVER

ENTRY: Final = 3
"""An allocation is a flat table. An entry is a node, the units on it, and the index of their chunk."""

DEVICE_STAGE: Final = 0
SIZE_STAGE: Final = 1
CPU_STAGE: Final = 2
"""The order in which a claim takes resources. The fewer jobs need one, the less it costs to keep it idle."""


@mypyc_attr(acyclic=True)
class Chunk:
    """Equal units to place within a set of nodes. A unit is a task, or all the tasks that share a node."""

    def __init__(
        self,
        units: i64,
        need: vec[i64],
        floor: vec[i64],
        spread: bool,
        whole: bool,
        usable: NodeSet,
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
        self.usable: Final = usable
        self.lookups: Final = lookups
        """Handles on the index's sets of the nodes that may have room."""

    def varied(
        self,
        units: i64 = 0,
        need: vec[i64] | None = None,
        spread: bool | None = None,
        whole: bool | None = None,
        usable: NodeSet | None = None,
    ) -> "Chunk":
        """The same, but for what is given."""
        return Chunk(
            units or self.units,
            self.need if need is None else need,
            self.floor,
            self.most > 1 if spread is None else spread,
            self.whole if whole is None else whole,
            usable or self.usable,
            self.lookups,
        )


@mypyc_attr(acyclic=True)
class Request:
    """One way to run a job: chunks that start together on different nodes."""

    def __init__(
        self,
        chunks: list[Chunk],
        time_limit: i64,
        limit: i64,
        shape: i64 = 0,
        partition: str = "",
        is_preference: bool = False,
    ) -> None:
        self.chunks: Final = chunks
        is_single = len(chunks) == 1 and chunks[0].units == 1
        self.only_allocation: Final = chunks[0].usable.only_allocation if is_single else vec[i64]()
        """Its nodes, if there is nothing to choose."""
        self.cpus: Final[i64] = _cpus_of(chunks)
        self.time_limit: Final = time_limit
        self.limit: Final = limit
        """How long it holds its nodes: the time limit, prolog and epilog, rounded up to the cycle."""
        self.shape: Final = shape
        """The index of the job's shape that it comes from."""
        self.partition: Final = partition
        self.is_preference: Final = is_preference
        """It is only a preference: a later request allows these nodes and more."""
        self.start_before: i64 = FOREVER
        """The end of a reservation that it may outlast."""

    def end(self, start: i64) -> i64:
        return min(start + self.limit, FOREVER)

    def of(self, chunks: list[Chunk]) -> "Request":
        """The same, with other chunks."""
        return Request(chunks, self.time_limit, self.limit, self.shape, self.partition, self.is_preference)


def _cpus_of(chunks: list[Chunk]) -> i64:
    cpus = 0
    for chunk in chunks:
        cpus += int(chunk.units) * int(chunk.need[0])
    return min(cpus, FOREVER)


def nodes_in(allocation: vec[i64]) -> vec[i64]:
    return vec[i64]([allocation[entry] for entry in range(0, len(allocation), ENTRY)])
