"""`[policy]`: a preset by name, refined by the other keys."""

from dataclasses import replace
from typing import Annotated, Final

import msgspec

from slotwise.formats.settings.decoding import choose
from slotwise.model.policy import EVERY_JOB, PRESETS, Backfill, BackfillMetric, NodeChoice, Policy

PRESET_KEYS: Final = ("reservation_depth", "keep_reservations", "backfill")
"""The keys in which presets differ."""


def _depth(value: object) -> int:
    text = str(value).lower()
    if text != "all" and not text.isdecimal():
        raise ValueError(f'expected a number of jobs or "all", not {value!r}')
    return EVERY_JOB if text == "all" else min(int(text), EVERY_JOB)


class PolicyTable(msgspec.Struct, frozen=True):
    name: Annotated[str, lambda value: choose(value, PRESETS)] = "easy"
    reservation_depth: Annotated[int, _depth] | None = None
    keep_reservations: bool | None = None
    backfill: Backfill | None = None
    backfill_metric: BackfillMetric | None = None
    node_choice: NodeChoice | None = None

    def policy(self) -> Policy:
        changes = {key: value for key, value in msgspec.structs.asdict(self).items() if value is not None}
        return replace(PRESETS[changes.pop("name")], **changes)
