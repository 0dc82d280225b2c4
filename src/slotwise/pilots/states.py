"""A pilot's states, the table of transitions between them, and the record that the ledger keeps of it.

    PLANNED --> QUEUED --> RUNNING --> ENDED
                    ^         ^          |
                    +-UNKNOWN-+ <--------+

Beside its state, a pilot may have a `Cancellation` pending. That changes no state, since only evidence does.
"""

from enum import Enum, IntEnum, StrEnum, auto
from typing import Final, get_args

from msgspec import Struct, field

from slotwise.common.batch_system import Ending, Size


class PilotState(StrEnum):
    PLANNED = "planned"
    """A rule has asked for it, and it has not been sent to the site."""
    QUEUED = "queued"
    RUNNING = "running"
    UNKNOWN = "unknown"
    """It may be queued or running, and counts against every limit."""
    ENDED = "ended"


class PilotEvent(Enum):
    SENT = auto()
    ANSWER_LOST = auto()
    """Its submission may or may not have arrived."""
    SEEN_QUEUED = auto()
    SEEN_RUNNING = auto()
    """The site lists it as running, or it has joined."""
    LOST_TRACK = auto()
    """The site leaves it out of its list, or lists it as held, requeued or in no known state."""
    FINISHED = auto()
    REAPPEARED = auto()
    """It was wrongly taken to have ended."""


PLANNED, QUEUED, RUNNING, UNKNOWN, ENDED = PilotState

TRANSITIONS: Final[dict[PilotEvent, tuple[set[PilotState], PilotState]]] = {
    PilotEvent.SENT: ({PLANNED}, QUEUED),
    PilotEvent.ANSWER_LOST: ({QUEUED}, UNKNOWN),
    PilotEvent.SEEN_QUEUED: ({PLANNED, QUEUED, UNKNOWN}, QUEUED),
    PilotEvent.SEEN_RUNNING: ({PLANNED, QUEUED, RUNNING, UNKNOWN}, RUNNING),
    PilotEvent.LOST_TRACK: ({PLANNED, QUEUED, RUNNING, UNKNOWN}, UNKNOWN),
    PilotEvent.FINISHED: ({QUEUED, RUNNING, UNKNOWN}, ENDED),
    PilotEvent.REAPPEARED: ({ENDED}, UNKNOWN),
}
"""By event, the states in which it may come and the state to which it leads.

A planned pilot is seen only where an old copy of the ledger has given out a tag for the second time.
"""


class Cancellation(IntEnum):
    """A stronger one replaces a weaker."""

    NONE = 0
    IF_QUEUED = 1
    """It lapses if the pilot turns out to have started."""
    ALWAYS = 2


SITE_ENDINGS: Final = frozenset(get_args(Ending))
"""Those that a site reports."""
FINAL_ENDINGS: Final = SITE_ENDINGS - {"node lost"}
"""After these, none of the pilot's processes is left."""
VANISHED: Final = "vanished"
"""The ending of a pilot that its site has stopped listing."""


class PilotRecord(Struct, omit_defaults=True):
    """All that a factory knows of one pilot. Times are by its clock, and `field` gives the stored names."""

    tag: str
    size: Size
    submitted: float
    queued_until: float = field(name="waited")
    """It had not started before this."""
    for_hole: bool = False
    avoids_hosts: bool = False
    shown_state: PilotState = field(default=QUEUED, name="state")
    """As rules and users see it, to whom a planned pilot is queued. Only `apply` sets it and `is_sent`."""
    is_sent: bool = False
    id: str = ""
    """The site's. Without one, the site has not confirmed the pilot."""
    host: str = ""
    reason: str = ""
    """The site's own words."""

    started: float | None = None
    last_listed: float | None = field(default=None, name="seen")
    """When the site last listed it as not ended."""
    missing_since: float | None = field(default=None, name="missing")
    working_since: float | None = field(default=None, name="worked")
    """When it joined or, where pilots do not, had run for long enough."""
    left: float | None = None
    """When it ceased to be a member."""

    cancel_reason: str = field(default="", name="dismissal")
    only_if_queued: bool = False
    cancel_accepted: float | None = field(default=None, name="cancelled")
    """When the site first accepted the cancellation."""
    cancel_at: float = 0.0
    cancel_tries: int = field(default=0, name="cancels")

    ended: float | None = None
    ending: str = ""
    cost: float = 0.0
    """Core-seconds."""
    fault: str = ""
    output: str | None = None

    @property
    def state(self) -> PilotState:
        return self.shown_state if self.is_sent else PLANNED

    @property
    def cancellation(self) -> Cancellation:
        if not self.cancel_reason:
            return Cancellation.NONE
        return Cancellation.IF_QUEUED if self.only_if_queued else Cancellation.ALWAYS

    def apply(self, event: PilotEvent) -> None:
        sources, target = TRANSITIONS[event]
        assert self.state in sources, f"{self.tag} is {self.state}, and cannot take {event.name}"
        self.shown_state, self.is_sent = target, True

    def set_cancellation(self, how: Cancellation, why: str = "") -> None:
        """What was tried for an earlier one is forgotten."""
        self.cancel_reason, self.only_if_queued = why, how is Cancellation.IF_QUEUED
        self.cancel_accepted, self.cancel_at, self.cancel_tries = None, 0.0, 0

    def broken_invariants(self) -> list[str]:
        """For tests, which ask after every step."""
        state, has_started = self.state, self.started is not None
        invariants = {
            "only an ended pilot has an end": (state is ENDED)
            == (self.ended is not None)
            == bool(self.ending),
            "only an ended pilot is charged": state is ENDED or not self.cost,
            "a running pilot has a start": state is not RUNNING or has_started,
            "a waiting pilot has no start": state not in (PLANNED, QUEUED) or not has_started,
            "a planned pilot is not at the site": state is not PLANNED or not (self.id or self.cancellation),
            "a pilot starts before it works": has_started or self.working_since is None,
            "a pilot works before it leaves": self.working_since is not None or self.left is None,
            "no cancel is sent without a reason": bool(self.cancellation)
            or not (self.only_if_queued or self.cancel_accepted or self.cancel_tries),
        }
        return [f"{self.tag}: {name}" for name, holds in invariants.items() if not holds]
