"""The slots that condor_startd makes of a config, or why it cannot.

Startds differ by version, so a config is also read as another would read it, and a difference is noted.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.slots import (
    Auto,
    CarvedSlot,
    Claim,
    Layout,
    Machine,
    ResourcePool,
    Shortfall,
    carve,
    figure,
    take_devices,
)
from slotwise.htcondor.classad import Unsupported, evaluate
from slotwise.htcondor.config.machine import ExecuteDisk, MachineResources, starting_macros
from slotwise.htcondor.config.macros import Macros, quoted
from slotwise.htcondor.config.reader import read_config
from slotwise.htcondor.config.slot_types import SlotType, read_slot_types
from slotwise.htcondor.config.versions import HOW_TO_STATE, NEWEST, OLDEST, Release, release_of, spell_version
from slotwise.model.resources import CPUS, DISK, SWAP

MOST_NAMED_HOSTS: Final = 50_000
"""For a config that uses the host's name, and so is read for each."""


class _Reading(NamedTuple):
    outcome: Layout | InputError
    macros: Macros


def startd_layout(config: Path, machine: Machine) -> Layout:
    """Raises InputError where the startd would fail, with any surprise that may be the cause."""
    reading, other = _readings(config, machine)
    remarks = tuple(_on_versions(reading, other, is_stated=machine.htcondor_version is not None))
    outcome, macros = reading
    if isinstance(outcome, InputError):
        notes = _distinct([*macros.surprises, *macros.notices, *remarks])
        raise InputError(". Note ".join((outcome.problem, *notes)), outcome.path or config, outcome.line)
    return replace(outcome, notices=(*outcome.notices, *remarks))


def startd_layouts(
    config: Path, machine: Machine, hosts: list[str], most_slots: int
) -> list[tuple[list[str], Layout]]:
    """For machines of one size. The config is read once for all, unless it uses their names."""
    layouts: list[tuple[list[str], Layout]] = []
    for host in hosts:
        layout = startd_layout(config, replace(machine, host=host))
        if not layout.depends_on_host:
            return [(hosts, layout)]
        if len(hosts) > MOST_NAMED_HOSTS or len(hosts) * len(layout.slots) > most_slots:
            most = f"{MOST_NAMED_HOSTS:,} nodes and {most_slots:,} slots"
            raise InputError(f"it uses the host's name, so it may be applied to {most} at most", config)
        if layouts and layouts[-1][1] == layout:
            layouts[-1][0].append(host)
        else:
            layouts.append(([host], layout))
    return layouts


def _readings(config: Path, machine: Machine) -> tuple[_Reading, _Reading | None]:
    """The one that counts, and one that may be right in its place."""
    texts: dict[Path, bytes] = {}
    if version := machine.htcondor_version:
        release = release_of(version)
        rival = release._replace(has_new_slot_rules=not release.has_new_slot_rules)
        is_between = OLDEST[:2] < version[:2] < NEWEST[:2]
        reading = _read(config, machine, release, texts)
        return reading, _read(config, machine, rival, texts) if is_between else None
    old, new = (_read(config, machine, release_of(each), texts) for each in (OLDEST, NEWEST))
    return (new, old) if old.macros.has_recent_syntax else (old, new)


def _read(config: Path, machine: Machine, release: Release, texts: dict[Path, bytes]) -> _Reading:
    macros = starting_macros(machine, config, release)
    try:
        read_config(config, macros, texts)
        resources = MachineResources(macros, machine)
        slots = _Startd(macros, resources).slots()
    except InputError as error:
        return _Reading(error, macros)
    surprises, notices = tuple(dict.fromkeys(macros.surprises)), _distinct(macros.notices)
    uses_name = not macros.consulted.isdisjoint(("hostname", "full_hostname"))
    layout = Layout(resources.totals(), slots, surprises, notices, uses_name, str(release))
    return _Reading(layout, macros)


def _on_versions(reading: _Reading, other: _Reading | None, is_stated: bool) -> Iterator[str]:
    release, macros = reading.macros.release, reading.macros
    difference = _difference(reading.outcome, other.outcome) if other else ""
    if other and not is_stated and (difference or macros.tests_version):
        rival = f", but {other.macros.release} {difference}" if difference else " for `if version`"
        if not (macros.has_recent_syntax and isinstance(other.outcome, InputError)) or macros.tests_version:
            yield f"{release} was assumed{rival}; {HOW_TO_STATE}"
    elif difference:
        known = f"{spell_version(OLDEST)} and {spell_version(NEWEST)}"
        like = spell_version(NEWEST if release.has_new_slot_rules else OLDEST)
        yield f"the startds {known} differ on this config, and {release} is taken to be like {like}"
    elif not OLDEST[:2] <= release.version[:2] <= NEWEST[:2]:
        yield f"Slotwise knows the startds from {spell_version(OLDEST)} to {spell_version(NEWEST)} only"


def _difference(outcome: Layout | InputError, other: Layout | InputError) -> str:
    if isinstance(other, InputError):
        return "" if isinstance(outcome, InputError) else "refuses this config"
    if isinstance(outcome, InputError):
        return "accepts this config"
    return "" if _shape(outcome) == _shape(other) else "makes other slots"


def _shape(layout: Layout) -> list[CarvedSlot]:
    """With the disk as a rounded share, since the free space changes between two readings."""
    disk = max(layout.totals[DISK], 1)
    return [
        replace(slot, amounts=slot.amounts | {DISK: round(slot.amounts[DISK] / disk, 3), SWAP: 0})
        for slot in layout.slots
    ]


def _distinct(remarks: Sequence[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, remarks)))


class _PlannedSlot(NamedTuple):
    number: int
    type: SlotType
    disk: ExecuteDisk
    release: Release

    @property
    def name(self) -> str:
        return f"{self.type.prefix}{self.number}"

    def claims(self, pools: dict[str, ResourcePool]) -> dict[ResourcePool, Claim]:
        own = pools | {DISK: self.disk.pool}
        claims = dict(self.type.request.claims)
        if not isinstance(share := claims[DISK], Auto):
            claims[DISK] = max(share, self.type.request.least_disk_kb / max(self.disk.free_kb, 1024))
        return {own[name]: claim for name, claim in claims.items()}

    def refusal(self, problem: str) -> InputError:
        kind = f" (type {self.type.number})" if self.type.number else ""
        what = "make all slots" if self.release.skips_bad_slots else "start"
        return self.type.place.error(f"the startd would not {what}: {self.name}{kind} {problem}")


class _Startd:
    """Divides the machine among the slots of each type."""

    def __init__(self, macros: Macros, resources: MachineResources) -> None:
        self._macros, self._resources = macros, resources

    def slots(self) -> tuple[CarvedSlot, ...]:
        types = [kind for kind in read_slot_types(self._macros, self._resources) for _ in range(kind.count)]
        disk_of, release = self._resources.disk_of, self._resources.release
        plans = [_PlannedSlot(number, kind, disk_of(number), release) for number, kind in enumerate(types, 1)]
        slots: dict[int, CarvedSlot] = {}
        for backfill in (False, True):  # backfill slots get the machine again
            slots |= self._carve([plan for plan in plans if plan.type.backfill == backfill], backfill)
        return tuple(slots[plan.number] for plan in plans)

    def _carve(self, plans: Sequence[_PlannedSlot], backfill: bool) -> dict[int, CarvedSlot]:
        try:
            portions = carve([plan.claims(self._resources.pools) for plan in plans])
        except Shortfall as short:
            raise plans[short.index].refusal(f"{short}{self._explanation(short.pool, plans)}") from None
        free = {
            name: list(each.ids[:: -1 if backfill else 1]) for name, each in self._resources.custom.items()
        }
        slots = {
            plan.number: self._slot(plan, parts, free) for plan, parts in zip(plans, portions, strict=True)
        }
        offered = sum(int(slot.amounts[CPUS]) for slot in slots.values())
        if offered > (cpus := self._resources.pools[CPUS].total) and plans:
            problem = f"rounding makes the slots offer {offered:,} cpus on a machine with {figure(cpus)}"
            self._macros.surprise(plans[-1].type.place, problem, "give each slot whole cpus")
        return slots

    def _explanation(self, pool: ResourcePool, plans: Sequence[_PlannedSlot]) -> str:
        claims = [plan.type.request.claims[pool.resource] for plan in plans]
        if pool.resource == CPUS and any(isinstance(claim, float) and claim % 1 for claim in claims):
            return "; the startd rounds its free cpus down after each slot, so give each slot whole cpus"
        if (custom := self._resources.custom.get(pool.resource)) and custom.is_unknown:
            return f"; state what the machine has with --resource {pool.resource}=COUNT"
        if pool.resource == DISK and any(f"SLOT{plan.number}_EXECUTE" in self._macros for plan in plans):
            return "; state any other file system with --file-system FOLDER=SIZE"
        return ""

    def _slot(self, plan: _PlannedSlot, parts: dict[str, float], free: dict[str, list[str]]) -> CarvedSlot:
        amounts: dict[str, float] = {name: int(part) for name, part in parts.items()}
        cpus = parts[CPUS]
        amounts[CPUS] = cpus if plan.type.request.is_minimal and cpus % 1 else int(cpus + 0.1)
        amounts[DISK] = math.ceil(plan.disk.free_kb * parts[DISK]) >> 10
        amounts[SWAP] = int((self._resources.swap << 10) * parts[SWAP]) >> 10
        with_ids = (name for name, custom in self._resources.custom.items() if custom.ids and amounts[name])
        ids = {name: self._devices(plan, name, int(amounts[name]), free[name]) for name in with_ids}
        kind = plan.type
        return CarvedSlot(plan.name, str(kind.number), kind.partitionable, amounts, ids, kind.backfill)

    def _devices(self, plan: _PlannedSlot, resource: str, count: int, free: list[str]) -> tuple[str, ...]:
        constraint = plan.type.request.constraints.get(resource, "")
        taken = take_devices(free, count, self._matcher(plan, resource, constraint) if constraint else None)
        if len(taken) < count:
            matching = f" that match {quoted(constraint)}" if constraint else ""
            raise plan.refusal(f"needs {count} {resource}{matching}, with {len(taken)} left")
        return taken

    def _matcher(self, plan: _PlannedSlot, resource: str, constraint: str) -> Callable[[str], bool] | None:
        """A constraint is an id in quotes, a position among the ids, or a test of a device's properties."""
        custom = self._resources.custom[resource]
        try:
            wanted = evaluate(constraint)
        except Unsupported:
            wanted = None
        if isinstance(wanted, str):
            return lambda device: device.lower() == wanted.lower()
        if isinstance(wanted, int | float) and math.isfinite(wanted):
            return dict.fromkeys(custom.ids[int(wanted) :][:1] if wanted >= 0 else ()).__contains__
        if not custom.is_discovered:
            return lambda _: False
        notice = f"{quoted(constraint)} was not checked, since the properties of the {resource} are unknown"
        self._macros.notice(plan.type.place, notice)
        return None
