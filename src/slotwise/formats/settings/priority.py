"""`[priority]`: the weights of a job's priority, which refine those of the policy's preset."""

import re
from dataclasses import replace
from typing import Annotated, Any, Final, Literal

import msgspec

from slotwise.common.quantities import by_resource_name
from slotwise.formats.settings.decoding import SettingError, stated
from slotwise.formats.settings.values import DurationOrOff
from slotwise.model.priority import Credential, Priority, Target

LARGEST_WEIGHT: Final = 1e40
Weight = Annotated[float, msgspec.Meta(ge=-LARGEST_WEIGHT, le=LARGEST_WEIGHT)]


def parse_target(value: object) -> Target:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*%?\s*([+-]?)", str(value).strip())
    if not match or float(match[1]) > 100:
        raise ValueError(
            f'expected a percentage such as 25, "25+" (a floor) or "25-" (a ceiling), not {value!r}'
        )
    return Target(float(match[1]), "floor" if match[2] == "+" else "ceiling" if match[2] else "both")


class SizeTable(msgspec.Struct, frozen=True):
    nodes: Weight | None = None
    cpus: Weight | None = None
    gpus: Weight | None = None
    memory: Weight | None = None
    disk: Weight | None = None
    swap: Weight | None = None
    seconds: Weight | None = None
    cpu_seconds: Weight | None = None
    equivalents: Weight | None = None
    resources: dict[str, Weight] = {}


class PriorityTable(msgspec.Struct, frozen=True):
    age: Weight | None = None
    age_cap: DurationOrOff | None = None
    expansion: Weight | None = None
    expansion_floor: DurationOrOff | None = None
    expansion_cap: Weight | None = None
    size: SizeTable = SizeTable()
    points: dict[Credential, dict[str, Weight]] = {}
    fair_share: dict[Credential, Weight] = {}
    fair_share_cap: Weight | None = None
    targets: dict[Credential, dict[str, Annotated[Target, parse_target]]] = {}
    relative_targets: bool | None = None
    half_life: DurationOrOff | None = None
    usage: Literal["cpus", "equivalents"] | None = None

    def refine(self, preset: Priority) -> Priority:
        changes: dict[str, Any] = stated(self)
        size = stated(self.size)
        changes["size"] = by_resource_name(size.pop("resources")) | size
        for name in ("size", "points", "fair_share", "targets"):
            changes[name] = getattr(preset, name) | changes[name]
        if self.age_cap is not None:
            changes["age_cap"] = self.age_cap / 60 or None  # age is counted in minutes
        priority = replace(preset, **changes)
        for kind in priority.targets.keys() - priority.fair_share.keys():
            raise SettingError(
                ("priority", "targets", kind), f"they need a weight: priority.fair_share.{kind}"
            )
        return priority
