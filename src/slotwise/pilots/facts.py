"""What a rule is shown and what it answers, the same live and in simulation. Times are seconds."""

from collections.abc import Callable
from typing import Literal

from msgspec import Struct

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.queue.supply import Member, Need

PilotState = Literal["queued", "running", "unknown", "ended"]
"""`unknown` may be queued or running, and counts against every limit."""


class Pilot(Struct):
    tag: str
    site: str
    size: Size
    submitted: float
    for_hole: bool = False
    """It was shaped to start at once."""
    state: PilotState = "queued"
    started: float | None = None
    ended: float | None = None
    is_cancelled: bool = False
    """It has been told to go, so it is no supply. It counts against the limits until it has ended."""
    member: Member | None = None
    """Once it has joined. Pilots with a payload of another kind never do."""


class Hole(Struct, frozen=True):
    """Room for so many pilots of a size to start now, with no margin taken off. Holes may overlap."""

    size: Size
    count: int


class SiteView(Struct, frozen=True):
    name: str
    settings: Site
    largest: Size
    """What a pilot may be, by the settings and the site's own nodes and limits."""
    cpus: int
    """The site's in all."""
    holes: list[Hole] | None
    """None if it cannot be seen. Pilots that are queued there have been taken off."""
    pilots: list[Pilot]
    """Those that have not ended."""
    past: list[Pilot]
    """The latest that have, oldest first."""
    room: int
    """How many more pilots the limits and its health allow now."""
    core_seconds: float | None = None
    """What is left of its budget."""


class Situation(Struct, frozen=True):
    now: float
    settings: PilotsTable
    needs: list[Need]
    sites: list[SiteView]
    local: dict[str, int] = {}
    core_seconds: float | None = None
    """What is left of the budget of all sites together."""
    pilots_join: bool = True
    """If not, the payload is of another kind, and `needs` are what the running pilots have left unserved."""


class Order(Struct, frozen=True):
    site: str
    size: Size
    count: int
    for_hole: bool = False


class Plan(Struct, frozen=True):
    submit: list[Order] = []
    cancel: list[str] = []
    """The tags of queued pilots."""
    retire: list[str] = []
    """The tags of idle ones. One that has got a task meanwhile stays."""
    reasons: dict[str, str] = {}
    """By site, a sentence on what is done there and why."""
    unfit: dict[int, str] = {}
    """By a need's index, why no site's pilot could run it."""


Rule = Callable[[Situation], Plan]
