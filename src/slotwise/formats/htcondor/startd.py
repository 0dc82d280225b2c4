"""The slots that condor_startd 23.9 makes of a config, or why it refuses to start."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from slotwise.errors import InputError
from slotwise.formats.carving import Claim, Pool, Shortfall, carve, figure, take_devices
from slotwise.formats.htcondor.classad import evaluate
from slotwise.formats.htcondor.classad_functions import Unsupported
from slotwise.formats.htcondor.config import read_config
from slotwise.formats.htcondor.detection import starting_macros
from slotwise.formats.htcondor.knobs import Knobs
from slotwise.formats.htcondor.resources import Resources, Scratch
from slotwise.formats.htcondor.slot_types import SlotType, read_slot_types
from slotwise.formats.htcondor.text import shorten
from slotwise.formats.slot_layout import CarvedSlot, Layout, Machine, Surprise
from slotwise.model.resources import CPUS, DISK, SWAP


def startd_layout(config: Path, machine: Machine) -> Layout:
    """Raises InputError where the startd would not start, with any surprise that may be the cause."""
    knobs = Knobs(starting_macros(machine, config))
    try:
        read_config(config, knobs.macros)
        startd = _Startd(knobs, Resources(knobs, machine))
        slots = startd.slots()
    except InputError as error:
        remarks = "".join(
            f". Note {remark}" for remark in _distinct([*knobs.surprises, *knobs.macros.notices])
        )
        raise InputError(error.problem + remarks, error.path or config, error.line) from None
    return Layout(
        startd.resources.totals(),
        slots,
        tuple(dict.fromkeys(knobs.surprises)),
        _distinct(knobs.macros.notices),
        depends_on_host=not knobs.macros.consulted.isdisjoint(("hostname", "full_hostname")),
    )


def startd_layouts(config: Path, machine: Machine, hosts: list[str]) -> list[tuple[list[str], Layout]]:
    """For machines of one size. The config is read once for all, unless it uses their names."""
    layouts: list[tuple[list[str], Layout]] = []
    for host in hosts:
        layout = startd_layout(config, replace(machine, host=host))
        if not layout.depends_on_host:
            return [(hosts, layout)]
        if layouts and layouts[-1][1] == layout:
            layouts[-1][0].append(host)
        else:
            layouts.append(([host], layout))
    return layouts


class _Plan(NamedTuple):
    number: int
    type: SlotType
    scratch: Scratch

    @property
    def name(self) -> str:
        return f"{self.type.prefix}{self.number}"

    def claims(self, pools: dict[str, Pool]) -> dict[Pool, Claim]:
        own = pools | {DISK: self.scratch.pool}
        return {own[name]: claim for name, claim in self.type.description.claims.items()}

    def refusal(self, problem: str) -> InputError:
        kind = f" (type {self.type.number})" if self.type.number else ""
        return self.type.place.error(f"the startd would not start: {self.name}{kind} {problem}")


class _Startd:
    def __init__(self, knobs: Knobs, resources: Resources) -> None:
        self._knobs, self.resources = knobs, resources

    def slots(self) -> tuple[CarvedSlot, ...]:
        types = [kind for kind in read_slot_types(self._knobs, self.resources) for _ in range(kind.count)]
        plans = [_Plan(number, kind, self.resources.scratch(number)) for number, kind in enumerate(types, 1)]
        slots: dict[int, CarvedSlot] = {}
        for backfill in (False, True):  # backfill slots get the machine again
            slots |= self._carve([plan for plan in plans if plan.type.backfill == backfill], backfill)
        return tuple(slots[plan.number] for plan in plans)

    def _carve(self, plans: Sequence[_Plan], backfill: bool) -> dict[int, CarvedSlot]:
        try:
            portions = carve([plan.claims(self.resources.pools) for plan in plans])
        except Shortfall as short:
            raise plans[short.index].refusal(f"{short}{self._explanation(short.pool, plans)}") from None
        free = {
            name: list(each.ids[:: -1 if backfill else 1]) for name, each in self.resources.custom.items()
        }
        slots = {
            plan.number: self._slot(plan, parts, free) for plan, parts in zip(plans, portions, strict=True)
        }
        offered = sum(int(slot.amounts[CPUS]) for slot in slots.values())
        if offered > (cpus := self.resources.pools[CPUS].total) and plans:
            problem = f"rounding makes the slots offer {offered:,} cpus on a machine with {figure(cpus)}"
            self._knobs.surprises.append(Surprise(plans[-1].type.place, problem, "give each slot whole cpus"))
        return slots

    def _explanation(self, pool: Pool, plans: Sequence[_Plan]) -> str:
        claims = [plan.type.description.claims[pool.resource] for plan in plans]
        if pool.resource == CPUS and any(isinstance(claim, float) and claim % 1 for claim in claims):
            return "; the startd rounds its free cpus down after each slot, so give each slot whole cpus"
        if (custom := self.resources.custom.get(pool.resource)) and custom.is_unknown:
            return f"; state what the machine has with --resource {pool.resource}=COUNT"
        if pool.resource == DISK and any(
            f"SLOT{plan.number}_EXECUTE" in self._knobs.macros for plan in plans
        ):
            return "; state any other file system with --file-system FOLDER=SIZE"
        return ""

    def _slot(self, plan: _Plan, parts: dict[str, float], free: dict[str, list[str]]) -> CarvedSlot:
        amounts: dict[str, float] = {name: int(part) for name, part in parts.items()}
        cpus = parts[CPUS]
        amounts[CPUS] = cpus if plan.type.description.is_minimal and cpus % 1 else int(cpus + 0.1)
        amounts[DISK] = math.ceil(plan.scratch.free_kb * parts[DISK]) >> 10
        amounts[SWAP] = int((self.resources.swap << 10) * parts[SWAP]) >> 10
        with_ids = (name for name, custom in self.resources.custom.items() if custom.ids and amounts[name])
        ids = {name: self._devices(plan, name, int(amounts[name]), free[name]) for name in with_ids}
        kind = plan.type
        return CarvedSlot(plan.name, str(kind.number), kind.partitionable, amounts, ids, kind.backfill)

    def _devices(self, plan: _Plan, resource: str, count: int, free: list[str]) -> tuple[str, ...]:
        constraint = plan.type.description.constraints.get(resource, "")
        taken = take_devices(free, count, self._matcher(plan, resource, constraint) if constraint else None)
        if len(taken) < count:
            matching = f" that match {shorten(constraint)}" if constraint else ""
            raise plan.refusal(f"needs {count} {resource}{matching}, with {len(taken)} left")
        return taken

    def _matcher(self, plan: _Plan, resource: str, constraint: str) -> Callable[[str], bool] | None:
        """A constraint is an id in quotes, a position among the ids, or a test of a device's properties."""
        custom = self.resources.custom[resource]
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
        notice = f"{shorten(constraint)} was not checked, since the properties of the {resource} are unknown"
        self._knobs.macros.notices.append(plan.type.place.note(notice))
        return None


def _distinct(remarks: Sequence[object]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(str, remarks)))
