"""Job flags: a bit mask or names, with free-form attributes among them."""

import re
from collections.abc import Iterable
from typing import Final

from slotwise.errors import InputError
from slotwise.formats.maui.facts import Facts, unused
from slotwise.formats.maui.tokens import parse_list

FLAGS: Final = (
    *("BENCHMARK", "BACKFILL", "SPAN", "ADVRES", "NOQUEUE", "HOSTLIST", "RESMAP", "SHAREDRESOURCES"),
    *("BYNAME", "BESTEFFORT", "RESTARTABLE", "PREEMPTEE", "PREEMPTOR", "DEDICATEDNODE", "PRESTART"),
    *("REMOTE", "NASINGLETASK", "SPVIOLATION", "IGNNODEPOLICIES", "NORMSTART", "GLOBALQUEUE"),
)
"""In the order of their bits, from the bit of value 2."""

ATTRIBUTE: Final = "JATTR:"

EFFECTS: Final[dict[str, Facts]] = {
    "BACKFILL": {"backfilled": True},
    "ADVRES": {"any_reservation": True},
    "HOSTLIST": {},  # the list itself has the effect
    "DEDICATEDNODE": {"exclusive": True},
    "NASINGLETASK": {"exclusive": True, "single_task": True},
    "PREEMPTEE": {
        "preemptee": "PREEMPTEE",
        **unused("flag PREEMPTEE"),
    },  # access lists see it as an attribute
}

_MASK: Final = re.compile(r"0[xX]([0-9a-fA-F]{1,16})|(0[0-7]{0,22})(?!\d)|(\d{1,20})|-1|")


def named_in_options(names: Iterable[str]) -> list[str]:
    known = [name.upper() for name in names]
    if unknown := [name for name in known if name not in FLAGS]:
        raise InputError(f"{unknown[0]!r} is not one of Maui's job flags, which are {', '.join(FLAGS)}")
    return known


def parse_flags(text: str, added: list[str], removed: list[str]) -> Facts:
    """`2052`, `0x804`, `[BACKFILL][JATTR:big]`, or a mask and then names."""
    mask = _MASK.match(text)
    assert mask is not None
    bits = int(mask[1], 16) if mask[1] else int(mask[2], 8) if mask[2] else int(mask[3] or 0)
    names = [name for bit, name in enumerate(FLAGS, start=1) if bits >> bit & 1]
    names += parse_list(text[mask.end() :])
    attributes = [name.removeprefix(ATTRIBUTE) for name in names if name.startswith(ATTRIBUTE)]
    flags = [name for name in names + added if not name.startswith(ATTRIBUTE)]
    facts = flag_effects(flag for flag in flags if flag not in removed)
    for flag in flags:
        if flag in removed:
            facts |= unused(f"flag {flag}")
    if bits & 1 or bits >> len(FLAGS) + 1:
        facts |= unused("unknown flag bits")
    return facts | {"attributes": ",".join(attributes)} if any(attributes) else facts


def flag_effects(flags: Iterable[str]) -> Facts:
    facts: Facts = {}
    for flag in flags:
        facts |= EFFECTS.get(flag, unused(f"flag {flag}" if flag in FLAGS else f"unknown flag {flag}"))
    return facts
