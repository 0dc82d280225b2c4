"""Reads the value of `SLOT_TYPE_n` as the startd does, and notes where that is not what it says."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final

from slotwise.formats.slots import AUTO, MINIMAL, WORDS, Ask, Auto, Claim, Share, figure
from slotwise.htcondor.config import misreadings
from slotwise.htcondor.config.knobs import OWN_LINE
from slotwise.htcondor.config.misreadings import Misreading
from slotwise.htcondor.config.resources import Resources
from slotwise.htcondor.config.text import leading_number, shorten, split_list
from slotwise.model.resources import CPUS, DISK, LARGEST_AMOUNT, MEMORY, SWAP

ANY_AT_ALL: Final = math.ulp(0)
MOST_ITEMS: Final = 200

_NAMES: Final = {
    "cpus": CPUS,
    "ram": MEMORY,
    "memory": MEMORY,
    "swap": SWAP,
    "virtualmemory": SWAP,
    "disk": DISK,
}


@dataclass
class Description:
    claims: dict[str, Claim] = field(default_factory=dict)
    constraints: dict[str, str] = field(default_factory=dict)
    """By custom resource, which of its devices will do."""
    least_disk_kb: int = 0
    """Its disk in KB, where that is more than the share in `claims`."""
    is_minimal: bool = False
    """Such a slot may have less than one cpu."""
    misreadings: list[Misreading] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


def read_description(text: str, resources: Resources) -> Description:
    """Raises ValueError where the startd would refuse it."""
    try:
        actual = _Reader(resources).read(text)
    except ValueError as error:
        raise ValueError(f"{error}; {OWN_LINE}" if "#" in text else error) from None
    if "#" in text:
        with suppress(ValueError):
            meant = _Reader(resources).read(re.sub("#.*", "", text))
            actual.misreadings, actual.notices = meant.misreadings, meant.notices
            if changed := {
                name: claim for name, claim in actual.claims.items() if claim != meant.claims[name]
            }:
                actual.misreadings.append(misreadings.comment(_in_words(changed, resources)))
    return actual


class _Reader:
    def __init__(self, resources: Resources) -> None:
        self._resources, self._is_new = resources, resources.release.has_new_slot_rules
        self._custom_names = {name.lower(): name for name in resources.custom}
        self._result = Description()
        self._default: Ask = AUTO
        self._default_word = ""

    def read(self, text: str) -> Description:
        separators = "\n" if "\n" in text else "," if self._is_new and "," in text else ", \t\r"
        items = split_list(text, separators)
        if len(items) > MOST_ITEMS:
            raise ValueError(f"it may have {MOST_ITEMS} items at most")
        for item, following in zip(items, [*items[1:], ""], strict=False):
            if "=" in item:
                self._read_named(item, following)
            else:
                self._read_default(item)
        self._fill_unnamed()
        return self._result

    def _read_default(self, item: str) -> None:
        self._default, self._default_word = _ask(item), item
        if isinstance(self._default, Share) and self._default.part > 1:
            raise ValueError(f"{shorten(item)} is more than the whole machine")
        if isinstance(self._default, float) and self._default > 0:
            raise ValueError(f"{shorten(item)} names no resource, so it must be a share such as 25% or 1/4")
        self._result.is_minimal |= self._default is MINIMAL

    def _read_named(self, item: str, following: str) -> None:
        name, _, value = (part.strip() for part in item.partition("="))
        if not value:
            raise ValueError(
                f"{shorten(item)} has no value; is a macro undefined, or is there a space by the =?"
            )
        value, _, constraint = (part.strip() for part in value.partition(":"))
        ask, resource = _ask(value), self._resource(name)
        is_amount = isinstance(ask, float) and ask > 0
        if resource is None:
            self._pass_over(name, item, ask, is_amount)
            return
        if self._is_new and resource in (MEMORY, DISK, SWAP):
            ask = self._sized(resource, value, ask)
        elif is_amount and resource in (DISK, SWAP):
            raise ValueError(
                f"{shorten(item)}: the startd takes {resource} only as a share, such as 25% or 1/4"
            )
        claim = self._result.claims[resource] = self._claim(resource, ask, is_named=True)
        if constraint and resource in self._resources.custom:
            self._result.constraints[resource] = constraint
        outcome = _in_words({resource: claim}, self._resources)[resource]
        if self._is_new and is_amount and resource in (DISK, SWAP):
            kb = _in_unit(resource, value)
            self._result.misreadings += misreadings.of_size(name, value, following, kb, "K")
        elif self._is_new and is_amount and resource == MEMORY:
            kb = _in_unit(resource, value) << 10
            self._result.misreadings += misreadings.of_size(name, value, following, kb, "M")
        else:
            self._result.misreadings += misreadings.of_value(name, resource, value, following, outcome)

    def _sized(self, resource: str, value: str, ask: Ask) -> Ask:
        """Disk and swap are still kept as shares. A disk that is named has at least 1 MB."""
        amount = _in_unit(resource, value) if isinstance(ask, float) else 0
        if resource == DISK:
            self._result.least_disk_kb = 0 if isinstance(ask, Auto) else max(amount, 1024)
        if not isinstance(ask, float):
            return ask
        return {MEMORY: amount, DISK: 0, SWAP: amount / max(self._resources.swap << 10, 1)}[resource] + 0.0

    def _resource(self, name: str) -> str | None:
        standard = (resource for full, resource in _NAMES.items() if full.startswith(name.lower()))
        return self._custom_names.get(name.lower()) or next(standard, None)

    def _pass_over(self, name: str, item: str, ask: Ask, is_amount: bool) -> None:
        near = misreadings.intended_name(name, [*_NAMES, *self._resources.custom])
        if is_amount:
            advice = (
                f"did you mean {near}?" if near else f"if it has, state them with --resource {name}=COUNT"
            )
            raise ValueError(f"{shorten(item)}: the machine has no resource {shorten(name)}; {advice}")
        if near:
            self._result.misreadings.append(
                Misreading(f"{shorten(item)} is ignored", f"write {near} for {name}")
            )
        elif isinstance(ask, Share):
            self._result.notices.append(f"{shorten(item)} is ignored, since the machine has no {name}")

    def _fill_unnamed(self) -> None:
        named = self._result.claims
        unnamed = {
            name: self._claim(name, self._default) for name in self._resources.pools if name not in named
        }
        self._result.claims = {name: (named | unnamed)[name] for name in self._resources.pools}
        if unnamed and self._default_word:
            outcomes = _in_words(unnamed, self._resources)
            self._result.misreadings += misreadings.of_default(self._default_word, outcomes)

    def _claim(self, resource: str, ask: Ask, is_named: bool = False) -> Claim:
        pool, is_minimal = self._resources.pools[resource], self._result.is_minimal
        if resource == MEMORY:
            return pool.claim(ask, 0 if is_minimal and not (is_named or ask is AUTO) else 1)
        if resource == CPUS and not is_minimal:
            if isinstance(exact := pool.claim(ask), float) and 0 < exact < 1:
                self._result.notices.append(f"{figure(exact)} of a cpu is raised to 1")
            return pool.claim(ask, 1)
        return pool.claim(ask, ANY_AT_ALL if ask is AUTO and resource not in self._resources.custom else 0)


def _ask(value: str) -> Ask:
    if value.lower() in WORDS:
        return WORDS[value.lower()]
    number, _ = leading_number(value)
    if "%" in value:
        number /= -100
    elif "/" in value:
        denominator, _ = leading_number(value.partition("/")[2])
        if not 0 < denominator < math.inf:
            raise ValueError(f"{shorten(value)} is no fraction; write it like 1/4, without spaces")
        number /= -denominator
    return Share(min(-number, 1e100)) if number < 0 else abs(number)  # the startd keeps a share as a negative


def _in_unit(resource: str, value: str) -> int:
    """Memory in MB, and the others in KB. A fraction is dropped first, and a smaller unit is ignored."""
    number, rest = leading_number(value)
    power = "KMGT".find(rest.lstrip()[:1].upper() or "?") - (resource == MEMORY)
    return int(min(number, LARGEST_AMOUNT)) << 10 * max(power, 0)


def _in_words(claims: dict[str, Claim], resources: Resources) -> dict[str, str]:
    return {
        name: f"an auto share of {name}" if isinstance(claim, Auto) else resources.pools[name].word(claim)
        for name, claim in claims.items()
    }
