"""The pages of `classes` and `slots`, which show what a config comes to."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, Final

from slotwise.common import units
from slotwise.common.text import counted
from slotwise.formats.slots import CarvedSlot, Layout, figure
from slotwise.model.classes import ANYONE, JobClass, NodePool
from slotwise.model.resources import MEMORY, SIZES
from slotwise.report.document import Column, Document, Heading, Items, Paragraph, Table

if TYPE_CHECKING:
    from slotwise.inputs.classes import Classes
    from slotwise.inputs.slots import GroupLayout, Slots

_FORMS: Final = {"3.0": "DUCC's grammar of 3.0", "2013": "DUCC's grammar of 2013", "toml": "Slotwise's TOML"}


def classes_document(result: "Classes") -> Document:
    sharing = result.sharing
    count = f"{len(sharing.classes):,} class{'' if len(sharing.classes) == 1 else 'es'}"
    yield Heading(f"{result.path}: {count}, in {_FORMS[result.grammar]}")
    yield from _pool_tree(result)
    allotments = (
        f"{'each user' if user == ANYONE else user}: {units.size(megabytes)}"
        for user, megabytes in sharing.allotments.items()
    )
    yield Items(allotments, "Allotments, over all classes that are never preempted")
    ignored = (f"{key}, in {', '.join(owners)}" for key, owners in result.no_effect.items())
    yield Items(ignored, "Keys that have no effect in Slotwise")
    yield Items(result.notices, "Notes")


def _pool_tree(result: "Classes") -> Document:
    members: dict[str, list[JobClass]] = {}
    for each in sorted(result.sharing.classes, key=lambda each: (each.priority, -each.weight)):
        members.setdefault(each.nodepool, []).append(each)
    subpools: dict[str, list[NodePool]] = {}
    for pool in sorted(result.sharing.pools, key=lambda pool: pool.search_order if pool.parent else 0):
        subpools.setdefault(pool.parent, []).append(pool)
    if "" in members:
        yield Heading(", ".join(["The whole cluster", *_quantum(result.sharing.memory_quantum)]))
        yield _class_table(members[""])
    for trail, pool in _walk(subpools, ()):
        yield Heading(f"Nodepool {' > '.join(trail)}: {', '.join(_pool_facts(pool, result))}")
        yield (
            _class_table(members[pool.name]) if pool.name in members else Paragraph("No classes of its own.")
        )


def _walk(
    subpools: dict[str, list[NodePool]], trail: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], NodePool]]:
    for pool in subpools.get(trail[-1] if trail else "", ()):
        yield (*trail, pool.name), pool
        yield from _walk(subpools, (*trail, pool.name))


def _pool_facts(pool: NodePool, result: "Classes") -> Iterator[str]:
    if result.is_bound:
        yield counted(len(pool.nodes), "node")
    elif pool.name in result.selectors:
        yield f"nodes {result.selectors[pool.name]}"
    elif pool.nodes or pool.name != result.pool_for_the_rest:
        yield counted(len(pool.nodes), "listed host")
    if pool.name == result.pool_for_the_rest and not result.is_bound:
        yield "every node that no pool lists"
    if pool.search_order != NodePool("", frozenset()).search_order:
        yield f"search order {pool.search_order}"
    yield from _quantum(pool.memory_quantum or result.sharing.memory_quantum)


def _quantum(megabytes: int) -> list[str]:
    return [f"memory quantum {units.size(megabytes)}"] if megabytes else []


def _class_table(members: Sequence[JobClass]) -> Table:
    rows = []
    for each in members:
        weight = str(each.weight) if each.policy == "FAIR_SHARE" else ""
        rows.append((each.name, each.policy, str(each.priority), weight, "; ".join(_remarks(each))))
    return Table(("class", Column("policy", "left"), "priority", "weight", Column("", "left")), rows)


def _remarks(each: JobClass) -> Iterator[str]:
    if each.default:
        yield "default"
    if each.max_processes:
        yield f"{each.max_processes:,} {'machines' if each.policy == 'RESERVE' else 'processes'} a job"
    for name, amount in each.cap.items():
        yield f"cap {units.size(amount) if name in SIZES else units.count(amount)} {name}"
    if each.cap_share:
        yield f"cap {each.cap_share * 100:g}%"
    if each.exact_size:
        yield "exact size"
    if each.debug:
        yield f"debugs in {each.debug}"
    if each.users:
        yield f"only {', '.join(sorted(each.users))}"


def slots_document(result: "Slots") -> Document:
    for group in result.groups:
        yield from _group(group)
    surprises = "Surprises (the startd accepts these, but Slotwise will not schedule on them)"
    yield Items(map(str, result.surprises), surprises)
    yield Items(result.notices, "Notes")


def _group(group: "GroupLayout") -> Document:
    layout = group.layout
    count = counted(len(layout.slots), "slot")
    if group.name is None:
        yield Heading(f"{count}, in {layout.startd}")
    else:
        yield Heading(f"{group.name}: {count} a node, on {_span(group.hosts) or 'no nodes'}")
    if layout.slots:
        shown = [name for name, total in layout.totals.items() if total or name not in SIZES]
        yield Table(["", "count", "kind", *shown], list(_slot_rows(layout, shown)))
    yield Items(
        f"{slot.name} has the {resource} {', '.join(ids)}"
        for slot in layout.slots
        for resource, ids in slot.ids.items()
    )


def _slot_rows(layout: Layout, shown: list[str]) -> Iterator[list[str]]:
    def cells(amounts: Mapping[str, float]) -> list[str]:
        return [_amount(name, amounts[name]) for name in shown]

    for _, equal in groupby(layout.slots, lambda slot: (slot.type, slot.amounts)):
        alike = list(equal)
        yield [
            _span([slot.name for slot in alike]),
            f"{len(alike):,}",
            _kind(alike[0]),
            *cells(alike[0].amounts),
        ]
    unassigned = {name: max(left, 0) for name, left in layout.unassigned().items()}
    # Sizes are rounded down for each slot, and what that leaves is not worth a row.
    if any(left > len(layout.slots) * (name in SIZES) for name, left in unassigned.items()):
        yield ["in no slot", "", "", *cells(unassigned)]
    yield ["machine", "", "", *cells(layout.totals)]


def _amount(resource: str, amount: float) -> str:
    if resource == MEMORY:
        return f"{figure(amount)} MB"  # exactly, since jobs are matched against it
    return units.size(amount) if resource in SIZES else figure(amount)


def _kind(slot: CarvedSlot) -> str:
    return ("backfill " if slot.backfill else "") + ("partitionable" if slot.partitionable else "static")


def _span(names: Sequence[str]) -> str:
    return f"{names[0]} to {names[-1]}" if len(names) > 1 else "".join(names)
