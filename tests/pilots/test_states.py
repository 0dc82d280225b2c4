"""The table of a pilot's states. `Rig.run` checks the invariants after each step of every factory's test."""

import pytest
from msgspec import json

from slotwise.common.batch_system import Size
from slotwise.pilots.states import ENDED, PLANNED, TRANSITIONS, PilotEvent, PilotRecord, PilotState


def after(*events):
    record = PilotRecord("f-1", Size(1, 60), submitted=1, queued_until=1)
    for event in events:
        record.apply(event)
    return record


def test_every_event_has_a_row_and_every_state_is_reached_and_left():
    assert set(TRANSITIONS) == set(PilotEvent)
    assert {target for _, target in TRANSITIONS.values()} == set(PilotState) - {PLANNED}
    assert {each for sources, target in TRANSITIONS.values() for each in sources - {target}} == set(
        PilotState
    )


@pytest.mark.parametrize("event", [each for each in PilotEvent if each is not PilotEvent.REAPPEARED])
def test_an_ended_pilot_can_only_reappear(event):
    record = after(PilotEvent.SENT, PilotEvent.FINISHED)
    with pytest.raises(AssertionError, match=event.name):
        record.apply(event)
    assert record.state is ENDED


def test_a_planned_pilot_is_stored_as_version_1_has_it():
    assert after().state is PLANNED
    assert not {"state", "is_sent"} & json.decode(json.encode(after())).keys()


def test_a_broken_invariant_is_named():
    assert after(PilotEvent.SENT).broken_invariants() == []
    running = after(PilotEvent.SENT, PilotEvent.SEEN_RUNNING)
    assert running.broken_invariants() == ["f-1: a running pilot has a start"]
