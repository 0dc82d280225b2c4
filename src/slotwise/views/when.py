"""Whether a job of a given shape starts now, or when, and what would start it now."""

from dataclasses import dataclass, field
from typing import Any

from slotwise.engine.jobs import Line
from slotwise.model.job import Owner, Shape
from slotwise.model.resources import FOREVER
from slotwise.views.outlook import Outlook
from slotwise.views.when_changes import Change, changes
from slotwise.views.why_reasons import Reason, obstacles, refusals


@dataclass(frozen=True)
class When:
    time: int
    """Of the snapshot."""
    starts_now: bool
    certain: bool
    """Nothing that the source hides can change `starts_now`. A later start is always an estimate."""
    start: int | None
    """None if no start is in sight."""
    never: bool = False
    nodes: list[str] = field(default_factory=list)
    """Where it fits now."""
    reasons: list[Reason] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    """What makes it uncertain."""

    def to_dict(self) -> dict[str, Any]:
        reasons, found = [vars(each) for each in self.reasons], [each.to_dict() for each in self.changes]
        return vars(self) | {"reasons": reasons, "changes": found}


def when(outlook: Outlook, shapes: list[Shape], owner: Owner | None = None, after: int = 0) -> When:
    """For a new job that takes any one of the shapes. It goes behind the jobs that wait."""
    owner = owner or outlook.snapshot.caller
    board, now = outlook.board, outlook.snapshot.time
    line = board.line(shapes, owner)
    if not line.options:
        reasons = refusals(outlook, shapes, owner)
        never = all(each.never for each in reasons)
        return When(now, False, True, None, never, [], reasons, changes(outlook, shapes[0], owner))
    answer = _now(outlook, line)
    if answer is not None and after <= now:
        return answer
    start = outlook.forecast.start_of(outlook.forecast.board.line(shapes, owner), after)
    if answer is not None:
        return When(now, False, True, start if start < FOREVER else None)
    hidden = list(outlook.hidden_on(board.names_for(line)))
    reasons, fixes = obstacles(outlook, shapes, owner), changes(outlook, shapes[0], owner)
    return When(
        now, False, not hidden, start if now < start < FOREVER else None, False, [], reasons, fixes, hidden
    )


def _now(outlook: Outlook, line: Line) -> When | None:
    """Nodes on which nothing is hidden are tried first, since those make it certain."""
    board, snapshot = outlook.board, outlook.snapshot
    doubtful = {node for each in snapshot.hidden for node in board.slots_named(list(each.nodes))}
    delay = snapshot.start_delay
    for spare, avoided in ((delay, doubtful), (delay, set()), (0, set())):
        if seats := board.seats_now(line, spare, avoided):
            nodes = [board.atlas.nodes[node].name for node in seats]
            hidden = list(outlook.hidden_on(nodes))
            if spare < delay:
                hidden.append(f"It only just fits, and the scheduler may take {delay} s to start it.")
            return When(snapshot.time, True, not hidden, snapshot.time, nodes=nodes, hidden=hidden)
    return None
