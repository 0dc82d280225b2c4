"""`[policy]`: a preset by name, refined by the other keys, by `[priority]` and by `[limits]`."""

from dataclasses import replace
from typing import Annotated, Final

import msgspec

from slotwise.formats.settings.decoding import SettingError, choose, stated
from slotwise.formats.settings.limits import LimitTables, make_limits
from slotwise.formats.settings.priority import PriorityTable
from slotwise.formats.settings.values import Amount, DurationOrOff
from slotwise.model.policy import (
    EVERY_JOB,
    PRESETS,
    Backfill,
    BackfillMetric,
    NodeAccess,
    NodeChoice,
    Ordering,
    Policy,
)
from slotwise.model.priority import Limit

PRESET_KEYS: Final = (
    *("reservation_depth", "keep_reservations", "backfill", "order", "starvation_guard"),
    *("guard_ratio", "predict_run_times", "express_limit"),
)
"""The keys that a preset decides."""


def _depth(value: object) -> int:
    text = str(value).lower()
    if text != "all" and not text.isdecimal():
        raise ValueError(f'expected a number of jobs or "all", not {value!r}')
    return EVERY_JOB if text == "all" else min(int(text), EVERY_JOB)


class PolicyTable(msgspec.Struct, frozen=True):
    name: Annotated[str, lambda value: choose(value, PRESETS)] | None = None
    reservation_depth: Annotated[int, _depth] | None = None
    keep_reservations: bool | None = None
    backfill: Backfill | None = None
    backfill_metric: BackfillMetric | None = None
    backfill_depth: Amount | None = None
    node_choice: NodeChoice | None = None
    node_access: NodeAccess | None = None
    order: Ordering | None = None
    starvation_guard: DurationOrOff | None = None
    guard_ratio: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    predict_run_times: bool | None = None
    express_limit: DurationOrOff | None = None
    cycle: DurationOrOff | None = None


def make_policy(
    table: PolicyTable, priority: PriorityTable | None, limits: LimitTables, default: Policy
) -> Policy:
    changes = stated(table)
    preset = default
    if name := changes.pop("name", None):
        preset = replace(default, **{key: getattr(PRESETS[name], key) for key in (*PRESET_KEYS, "priority")})
    if priority is not None:
        changes = {"order": "priority", "priority": priority.refine(preset.priority)} | changes
    return replace(preset, limits=_laid_over(default.limits, make_limits(limits)), **changes)


def check_express_lane(policy: Policy, has_classes: bool) -> None:
    conflicts = {
        "it would break the promises of keep_reservations": policy.keep_reservations,
        "without a reservation, short jobs could starve the first in line": (
            policy.backfill == "none" or not policy.reservation_depth
        ),
        "it would overrule the classes": has_classes,
        'it would overrule the shares of order = "share"': policy.order == "share",
    }
    for reason, applies in conflicts.items():
        if policy.express_limit and applies:
            raise SettingError(("policy", "express_limit"), f"cannot be used here: {reason}")


def _laid_over(old: tuple[Limit, ...], new: tuple[Limit, ...]) -> tuple[Limit, ...]:
    merged: dict[tuple[str, str, bool], Limit] = {}
    for limit in (*old, *new):
        holder = (limit.kind, limit.name, limit.per_user)
        merged[holder] = replace(limit, most=merged.get(holder, limit).most | limit.most)
    return tuple(merged.values())
