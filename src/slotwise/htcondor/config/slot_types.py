"""Which slot types a config has, and how many of each."""

import re
from dataclasses import dataclass

from slotwise.formats.slots import MOST_SLOTS, Place
from slotwise.htcondor.config.description import Description, read_description
from slotwise.htcondor.config.knobs import OWN_LINE, Knobs
from slotwise.htcondor.config.resources import Resources
from slotwise.htcondor.config.text import shorten
from slotwise.model.resources import CPUS


@dataclass(frozen=True)
class SlotType:
    number: int
    count: int
    description: Description
    partitionable: bool
    backfill: bool
    prefix: str
    place: Place


def read_slot_types(knobs: Knobs, resources: Resources) -> list[SlotType]:
    for knob in ("SLOT_TYPE_0", "NUM_SLOTS_TYPE_0", "VIRTUAL_MACHINE_TYPE_0"):
        if knobs.macros.value(knob):
            raise knobs.macros.place(knob).error(f"{knob} is reserved; number slot types from 1")
    counts = _counts(knobs)
    if not counts:
        usual = 1 if knobs.flag("SLOT_TYPE_0_PARTITIONABLE", True) else int(resources.pools[CPUS].total)
        counts = {0: knobs.integer("NUM_SLOTS", usual, least=0)}
    elif knobs.macros.value("NUM_SLOTS") and knobs.number("NUM_SLOTS") != sum(counts.values()):
        knobs.notice("NUM_SLOTS", "NUM_SLOTS is ignored, since slot types have counts")
    if sum(counts.values()) > MOST_SLOTS:
        place = knobs.macros.place(_count_knob(max(counts, key=counts.__getitem__)))
        raise place.error(f"a machine may have {MOST_SLOTS:,} slots at most, not {sum(counts.values()):,}")
    return [_slot_type(knobs, resources, number, count) for number, count in counts.items() if count]


def _count_knob(number: int) -> str:
    return f"NUM_SLOTS_TYPE_{number}" if number else "NUM_SLOTS"


def _counts(knobs: Knobs) -> dict[int, int]:
    highest = knobs.integer("MAX_SLOT_TYPES", 10, least=0)
    pattern = r"(?i)(?:STARTD\.)?(?:NUM_SLOTS|SLOT)_TYPE_([1-9]\d{0,8})(?:_BACKFILL)?"
    counts = {}
    for number in sorted(
        {int(match[1]) for macro in knobs.macros if (match := re.fullmatch(pattern, macro.name))}
    ):
        knob, description = _count_knob(number), f"SLOT_TYPE_{number}"
        if knobs.macros.value(description) and not knobs.macros.value(knob):
            knobs.notice(description, f"{description} is not used, since there is no {knob}")
        if number <= highest:
            knobs.flag(f"{description}_BACKFILL", False)  # a bad one is refused even on an unused type
            counts[number] = knobs.integer(knob, least=0)
        elif knobs.number(knob):
            problem = f"slot type {number} is dropped, since MAX_SLOT_TYPES is {highest}"
            knobs.surprise(knob, problem, f"set MAX_SLOT_TYPES = {number}")
    return {number: count for number, count in counts.items() if count}


def _slot_type(knobs: Knobs, resources: Resources, number: int, count: int) -> SlotType:
    knob, macros = f"SLOT_TYPE_{number}", knobs.macros
    place = macros.place(knob if macros.value(knob) else _count_knob(number))
    try:
        description = read_description(macros.value(knob), resources)
    except ValueError as error:
        raise place.error(f"{knob}: {getattr(error, 'problem', error)}") from None
    for misreading in description.misreadings:
        knobs.surprise(knob, *misreading)
    for notice in description.notices:
        knobs.notice(knob, notice)
    prefix = macros.value("STARTD_RESOURCE_PREFIX") or "slot"
    if f"{knob}_NAME_PREFIX" in macros:
        prefix = macros.value(f"{knob}_NAME_PREFIX")
    partitionable = _is_partitionable(knobs, f"{knob}_PARTITIONABLE", by_default=number == 0)
    return SlotType(
        number, count, description, partitionable, knobs.flag(f"{knob}_BACKFILL", False), prefix, place
    )


def _is_partitionable(knobs: Knobs, knob: str, by_default: bool) -> bool:
    """The startd looks for this knob only under its plain name, and takes what it cannot read for false."""
    text, number = knobs.macros.value(knob), knobs.number(knob)
    if knob not in knobs.macros:
        if text and bool(number) != by_default:
            knobs.surprise(knob, f"STARTD.{knob} is ignored", "leave out `STARTD.`")
        return by_default
    if number is None and not re.match(r"(?i)(no?|f|false|off|0|)\s*(#|$)", text):
        fix = OWN_LINE if "#" in text else f"write {knob} = true"
        knobs.surprise(knob, f"{shorten(text)} counts as false, so the slot is static", fix)
    return bool(number)
