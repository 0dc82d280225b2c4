"""A config's slot types: how many slots each has, and what `SLOT_TYPE_n` asks for each of them.

The value is read as the startd reads it. Where that is not what its author can have meant, the misreading is
noted with a way to put it right.

### Surprises

A surprise is something that the startd accepts, but that the author cannot have meant. Slotwise shows the
startd's layout and the fix, and does not schedule on that layout.

| Written | The startd 23.9 makes |
|---|---|
| `memory=2GB` | 2 MB |
| `cpus=2 # small`, or any stray word | No disk or swap, and 1 MB of memory |
| `cpus=8-2`, `memory=lots` | 8 cpus, 1 MB |
| `memorysize=50%` | Nothing of it |
| `cpus = 2, memory = 1024` on one line of an `@=` block | Only the cpus |
| `SLOT_TYPE_1_PARTITIONABLE = yes` | A static slot |
| `NUM_SLOTS_TYPE_11` | No slots, unless `MAX_SLOT_TYPES` is raised |
| `MACHINE_RESOURCE_scratch = 100GB` | One device with the id `100GB` |
| Three slots of `cpus=2.9` on 8 cpus | 9 cpus |
"""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Final, NamedTuple

from slotwise.common.quantities import parse_size
from slotwise.formats.config_files import Place
from slotwise.formats.slots import AUTO, MINIMAL, MOST_SLOTS, WORDS, Ask, Auto, Claim, Share, figure
from slotwise.htcondor.classad import leading_number, split_list
from slotwise.htcondor.config.machine import MachineResources
from slotwise.htcondor.config.macros import LARGEST_INT, OWN_LINE, Macros, quoted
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
_SYNONYMS: Final = dict.fromkeys(("core", "cores", "procs", "processors", "threads"), CPUS)


class Misreading(NamedTuple):
    problem: str
    fix: str


@dataclass
class SlotRequest:
    """What each slot of a type asks for."""

    claims: dict[str, Claim] = field(default_factory=dict)
    constraints: dict[str, str] = field(default_factory=dict)
    """By custom resource, which of its devices will do."""
    least_disk_kb: int = 0
    """Its disk in KB, where that is more than the share in `claims`."""
    is_minimal: bool = False
    """Such a slot may have less than one cpu."""
    misreadings: list[Misreading] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SlotType:
    number: int
    count: int
    request: SlotRequest
    partitionable: bool
    backfill: bool
    prefix: str
    place: Place


def read_slot_types(macros: Macros, resources: MachineResources) -> list[SlotType]:
    for knob in ("SLOT_TYPE_0", "NUM_SLOTS_TYPE_0", "VIRTUAL_MACHINE_TYPE_0"):
        if macros.value(knob):
            raise macros.error(knob, f"{knob} is reserved; number slot types from 1")
    counts = _counts(macros)
    if not counts:
        usual = (
            1 if macros.flag("SLOT_TYPE_0_PARTITIONABLE", default=True) else int(resources.pools[CPUS].total)
        )
        counts = {0: macros.integer("NUM_SLOTS", usual, least=0)}
    elif macros.value("NUM_SLOTS") and macros.number("NUM_SLOTS") != sum(counts.values()):
        macros.notice("NUM_SLOTS", "NUM_SLOTS is ignored, since slot types have counts")
    if sum(counts.values()) > MOST_SLOTS:
        place = macros.place(_count_knob(max(counts, key=counts.__getitem__)))
        raise place.error(f"a machine may have {MOST_SLOTS:,} slots at most, not {sum(counts.values()):,}")
    return [_slot_type(macros, resources, number, count) for number, count in counts.items() if count]


def _count_knob(number: int) -> str:
    return f"NUM_SLOTS_TYPE_{number}" if number else "NUM_SLOTS"


def _counts(macros: Macros) -> dict[int, int]:
    highest = macros.integer("MAX_SLOT_TYPES", default=10, least=0)
    pattern = r"(?i)(?:STARTD\.)?(?:NUM_SLOTS|SLOT)_TYPE_([1-9]\d{0,8})(?:_BACKFILL)?"
    counts = {}
    for number in sorted({int(match[1]) for macro in macros if (match := re.fullmatch(pattern, macro.name))}):
        knob, type_knob = _count_knob(number), f"SLOT_TYPE_{number}"
        if macros.value(type_knob) and not macros.value(knob):
            macros.notice(type_knob, f"{type_knob} is not used, since there is no {knob}")
        if number <= highest:
            macros.flag(f"{type_knob}_BACKFILL", default=False)  # a bad one is refused even on an unused type
            counts[number] = macros.integer(knob, least=0)
        elif macros.number(knob):
            problem = f"slot type {number} is dropped, since MAX_SLOT_TYPES is {highest}"
            macros.surprise(knob, problem, f"set MAX_SLOT_TYPES = {number}")
    return {number: count for number, count in counts.items() if count}


def _slot_type(macros: Macros, resources: MachineResources, number: int, count: int) -> SlotType:
    knob = f"SLOT_TYPE_{number}"
    place = macros.place(knob if macros.value(knob) else _count_knob(number))
    try:
        request = _read_request(macros.value(knob), resources)
    except ValueError as error:
        raise place.error(f"{knob}: {getattr(error, 'problem', error)}") from None
    for misreading in request.misreadings:
        macros.surprise(knob, *misreading)
    for notice in request.notices:
        macros.notice(knob, notice)
    prefix = macros.value("STARTD_RESOURCE_PREFIX") or "slot"
    if f"{knob}_NAME_PREFIX" in macros:
        prefix = macros.value(f"{knob}_NAME_PREFIX")
    partitionable = _is_partitionable(macros, f"{knob}_PARTITIONABLE", by_default=number == 0)
    return SlotType(
        number, count, request, partitionable, macros.flag(f"{knob}_BACKFILL", default=False), prefix, place
    )


def _is_partitionable(macros: Macros, knob: str, by_default: bool) -> bool:
    """The startd looks for this knob only under its plain name, and takes what it cannot read for false."""
    text, number = macros.value(knob), macros.number(knob)
    if knob not in macros:
        if text and bool(number) != by_default:
            macros.surprise(knob, f"STARTD.{knob} is ignored", "leave out `STARTD.`")
        return by_default
    if number is None and not re.match(r"(?i)(no?|f|false|off|0|)\s*(#|$)", text):
        fix = OWN_LINE if "#" in text else f"write {knob} = true"
        macros.surprise(knob, f"{quoted(text)} counts as false, so the slot is static", fix)
    return bool(number)


def _read_request(text: str, resources: MachineResources) -> SlotRequest:
    """Raises ValueError where the startd would refuse it."""
    try:
        actual = _RequestReader(resources).read(text)
    except ValueError as error:
        raise ValueError(f"{error}; {OWN_LINE}" if "#" in text else error) from None
    if "#" in text:
        with suppress(ValueError):
            meant = _RequestReader(resources).read(re.sub("#.*", "", text))
            actual.misreadings, actual.notices = meant.misreadings, meant.notices
            changed = {name: claim for name, claim in actual.claims.items() if claim != meant.claims[name]}
            if changed:
                outcome = _in_words(changed, resources)
                problem = f"the comment is read as part of the value, and gives a slot {outcome}"
                actual.misreadings.append(Misreading(problem, OWN_LINE))
    return actual


class _RequestReader:
    """Reads the value of one `SLOT_TYPE_n`."""

    def __init__(self, resources: MachineResources) -> None:
        self._resources, self._is_new = resources, resources.release.has_new_slot_rules
        self._custom_names = {name.lower(): name for name in resources.custom}
        self._request = SlotRequest()
        self._default: Ask = AUTO
        self._default_word = ""

    def read(self, text: str) -> SlotRequest:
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
        return self._request

    def _read_default(self, item: str) -> None:
        self._default, self._default_word = _ask(item), item
        if isinstance(self._default, Share) and self._default.part > 1:
            raise ValueError(f"{quoted(item)} is more than the whole machine")
        if isinstance(self._default, float) and self._default > 0:
            raise ValueError(f"{quoted(item)} names no resource, so it must be a share such as 25% or 1/4")
        self._request.is_minimal |= self._default is MINIMAL

    def _read_named(self, item: str, following: str) -> None:
        name, _, value = (part.strip() for part in item.partition("="))
        if not value:
            raise ValueError(
                f"{quoted(item)} has no value; is a macro undefined, or is there a space by the =?"
            )
        value, _, constraint = (part.strip() for part in value.partition(":"))
        ask, resource = _ask(value), self._resource(name)
        is_amount = isinstance(ask, float) and ask > 0
        if resource is None:
            self._skip(name, item, ask, is_amount)
            return
        has_unit = self._is_new and resource in (MEMORY, DISK, SWAP)
        if has_unit:
            ask = self._sized(resource, value, ask)
        elif is_amount and resource in (DISK, SWAP):
            raise ValueError(
                f"{quoted(item)}: the startd takes {resource} only as a share, such as 25% or 1/4"
            )
        claim = self._request.claims[resource] = self._claim(resource, ask, is_named=True)
        if constraint and resource in self._resources.custom:
            self._request.constraints[resource] = constraint
        if has_unit and is_amount:
            self._request.misreadings += _misread_size(name, resource, value, following)
        else:
            outcome = _in_words({resource: claim}, self._resources)
            self._request.misreadings += _misread_value(name, resource, value, following, outcome)

    def _sized(self, resource: str, value: str, ask: Ask) -> Ask:
        """Disk and swap are still kept as shares. A disk that is named has at least 1 MB."""
        amount = _in_unit(resource, value) if isinstance(ask, float) else 0
        if resource == DISK:
            self._request.least_disk_kb = 0 if isinstance(ask, Auto) else max(amount, 1024)
        if not isinstance(ask, float):
            return ask
        return {MEMORY: amount, DISK: 0, SWAP: amount / max(self._resources.swap << 10, 1)}[resource] + 0.0

    def _resource(self, name: str) -> str | None:
        standard = (resource for full, resource in _NAMES.items() if full.startswith(name.lower()))
        return self._custom_names.get(name.lower()) or next(standard, None)

    def _skip(self, name: str, item: str, ask: Ask, is_amount: bool) -> None:
        near = _intended_name(name, [*_NAMES, *self._resources.custom])
        if is_amount:
            advice = (
                f"did you mean {near}?" if near else f"if it has, state them with --resource {name}=COUNT"
            )
            raise ValueError(f"{quoted(item)}: the machine has no resource {quoted(name)}; {advice}")
        if near:
            self._request.misreadings.append(
                Misreading(f"{quoted(item)} is ignored", f"write {near} for {name}")
            )
        elif isinstance(ask, Share):
            self._request.notices.append(f"{quoted(item)} is ignored, since the machine has no {name}")

    def _fill_unnamed(self) -> None:
        named = self._request.claims
        unnamed = {
            name: self._claim(name, self._default) for name in self._resources.pools if name not in named
        }
        self._request.claims = {name: (named | unnamed)[name] for name in self._resources.pools}
        if unnamed and (word := self._default_word) and not _is_plain(word):
            outcome = _in_words(unnamed, self._resources)
            problem = f"{quoted(word)} is read as the share of all that is not named: {outcome}"
            fix = _fix(word) or "remove it, or write a share such as 25% or 1/4"
            self._request.misreadings.append(Misreading(problem, fix))

    def _claim(self, resource: str, ask: Ask, is_named: bool = False) -> Claim:
        pool, is_minimal = self._resources.pools[resource], self._request.is_minimal
        if resource == MEMORY:
            return pool.claim(ask, least=0 if is_minimal and not (is_named or ask is AUTO) else 1)
        if resource == CPUS and not is_minimal:
            if isinstance(exact := pool.claim(ask), float) and 0 < exact < 1:
                self._request.notices.append(f"{figure(exact)} of a cpu is raised to 1")
            return pool.claim(ask, least=1)
        needs_some = ask is AUTO and resource not in self._resources.custom
        return pool.claim(ask, least=ANY_AT_ALL if needs_some else 0)


def _ask(value: str) -> Ask:
    if value.lower() in WORDS:
        return WORDS[value.lower()]
    number, _ = leading_number(value)
    if "%" in value:
        number /= -100
    elif "/" in value:
        denominator, _ = leading_number(value.partition("/")[2])
        if not 0 < denominator < math.inf:
            raise ValueError(f"{quoted(value)} is no fraction; write it like 1/4, without spaces")
        number /= -denominator
    return Share(min(-number, 1e100)) if number < 0 else abs(number)  # the startd keeps a share as a negative


def _in_unit(resource: str, value: str) -> int:
    """Memory in MB, and the others in KB. A fraction is dropped first, and a smaller unit is ignored."""
    number, rest = leading_number(value)
    power = "KMGT".find(rest.lstrip()[:1].upper() or "?") - (resource == MEMORY)
    return int(min(number, LARGEST_AMOUNT)) << 10 * max(power, 0)


def _in_words(claims: dict[str, Claim], resources: MachineResources) -> str:
    return ", ".join(
        f"an auto share of {name}" if isinstance(claim, Auto) else resources.pools[name].word(claim)
        for name, claim in claims.items()
    )


def _misread_value(
    name: str, resource: str, value: str, following: str, outcome: str
) -> Iterator[Misreading]:
    """For a value that the startd reads without a unit, and of which it makes `outcome`."""
    if resource == MEMORY:
        written = _with_unit(value, following)
        with suppress(ValueError):
            megabytes = parse_size(written)
            if megabytes > LARGEST_INT:
                yield Misreading(f"`{name}={written}` overflows to {outcome}", "write it in MB")
            elif abs(megabytes - leading_number(value)[0]) >= 1:
                yield Misreading(f"`{name}={written}` is {outcome}", f"write {name}={megabytes}")
            return
    if not _is_plain(value):
        fix = _fix(value) or "write a number, a share such as 25% or 1/4, or auto"
        yield Misreading(f"{quoted(f'{name}={value}')} is {outcome}", fix)
    elif "/" in value and leading_number(value)[0] > leading_number(value.partition("/")[2])[0]:
        yield Misreading(f"`{name}={value}` is a share of the machine, not a division", _fix(value))


def _misread_size(name: str, resource: str, value: str, following: str) -> Iterator[Misreading]:
    """For an amount that the startd reads with its unit."""
    unit, kb_per_unit = ("M", 1024) if resource == MEMORY else ("K", 1)
    written, kb = _with_unit(value, following), _in_unit(resource, value) * kb_per_unit
    outcome = f"{quoted(f'{name}={written}')} is {kb >> 10:,} MB"
    try:
        megabytes = parse_size(written + unit if _is_number(written) else written)
    except ValueError:
        if not _is_number(value):
            yield Misreading(
                outcome, _fix(value) or "write a size such as 2G, or put commas between all items"
            )
        return
    if abs(megabytes - kb / 1024) >= 1:
        yield Misreading(outcome, f"write {name}={megabytes}M")


def _with_unit(value: str, following: str) -> str:
    """The next item may be this one's unit, after a space."""
    return f"{value} {following}" if re.fullmatch("(?i)[kmgt]i?b?", following) else value


def _intended_name(name: str, known: Sequence[str]) -> str | None:
    """The resource that an unknown name is a slip for. GPUs are often asked of machines that have none."""
    from difflib import get_close_matches

    word, names = name.lower(), {each.lower(): each for each in known}
    rivals = [each for each in names if not (each == CPUS and word.endswith(("pus", "pu")))]
    near = [each for each in rivals if word.startswith(each)] or get_close_matches(word, rivals, 1, 0.75)
    return names[near[0]] if near else _SYNONYMS.get(word)


def _is_plain(value: str) -> bool:
    """Whether the startd heeds all of it, but for a mark at the end."""
    numerator, slash, denominator = value.rstrip(",; ").removesuffix("%").partition("/")
    return value.lower() in WORDS or (
        _is_number(numerator) and (not slash or (_is_number(denominator) and "%" not in value))
    )


def _is_number(text: str) -> bool:
    number, rest = leading_number(text)
    return number >= 0 and rest != text and not rest.strip()


def _fix(value: str) -> str:
    if "$(" in value:
        return "define the macro, since a default cannot hold signs such as % or ="
    if "=" in value or "," in value:
        return "give each resource its own line of a block, or part them all with commas on one line"
    if re.search(r"[\d)]\s*[-+*/]\s*[\d(]", value):
        return "work it out in a macro, and write $INT(MACRO)"
    return ""
