"""`slotwise classes`"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Final

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.page import INDENT, Page
from slotwise.cli.terminal import show_json
from slotwise.common import units
from slotwise.common.text import counted
from slotwise.model.classes import ANYONE, JobClass, NodePool
from slotwise.model.resources import SIZES

if TYPE_CHECKING:
    from slotwise import Classes

_FORMS: Final = {"3.0": "DUCC's grammar of 3.0", "2013": "DUCC's grammar of 2013", "toml": "Slotwise's TOML"}


@click.command()
@click.argument("file")
@options.cluster
@options.settings
@options.json
def classes(json: bool, **arguments: Any) -> None:
    """Check classes and nodepools, and show what they come to.

    FILE is a ducc.classes or a slotwise.toml. With --cluster, the pools get that cluster's nodes.

    \b
    Examples:
      slotwise classes ducc.classes
      slotwise classes ducc.classes --cluster slotwise.toml
      slotwise classes slotwise.toml --set classes.high.weight=300 --json
    """
    result = slotwise.classes(**arguments)
    if json:
        show_json(result.to_dict())
        return
    page, sharing = Page(), result.sharing
    count = f"{len(sharing.classes):,} class{'' if len(sharing.classes) == 1 else 'es'}"
    page.heading(f"{result.path}: {count}, in {_FORMS[result.grammar]}")
    _add_tree(page, result)
    allotments = [
        f"{'each user' if user == ANYONE else user}: {units.size(megabytes)}"
        for user, megabytes in sharing.allotments.items()
    ]
    _add_list(page, "Allotments, over all classes that are never preempted", allotments)
    ignored = [f"{key}, in {', '.join(owners)}" for key, owners in result.no_effect.items()]
    _add_list(page, "Keys that have no effect in Slotwise", ignored)
    _add_list(page, "Notes", result.notices)
    page.show()


def _add_tree(page: Page, result: "Classes") -> None:
    members: dict[str, list[JobClass]] = {}
    for each in sorted(result.sharing.classes, key=lambda each: (each.priority, -each.weight)):
        members.setdefault(each.nodepool, []).append(each)
    subpools: dict[str, list[NodePool]] = {}
    for pool in sorted(result.sharing.pools, key=lambda pool: pool.search_order if pool.parent else 0):
        subpools.setdefault(pool.parent, []).append(pool)
    if "" in members:
        page.heading(", ".join(["The whole cluster", *_quantum(result.sharing.memory_quantum)]))
        _add_classes(page, members[""])
    for trail, pool in _walk(subpools, ()):
        page.heading(f"Nodepool {' > '.join(trail)}: {', '.join(_pool_facts(pool, result))}")
        _add_classes(page, members.get(pool.name, []))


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


def _add_classes(page: Page, members: Sequence[JobClass]) -> None:
    if not members:
        page.paragraph("No classes of its own.", INDENT)
        return
    policy, *policies = _set_left(["policy", *(each.policy for each in members)])
    remarks = _set_left(["; ".join(_remarks(each)) for each in members])
    weights = [str(each.weight) if each.policy == "FAIR_SHARE" else "" for each in members]
    names, priorities = [each.name for each in members], [str(each.priority) for each in members]
    rows = zip(names, policies, priorities, weights, remarks, strict=True)
    page.table(("class", policy, "priority", "weight", ""), rows)


def _set_left(cells: Sequence[str]) -> list[str]:
    width = max(map(len, cells))
    return [cell.ljust(width) for cell in cells]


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


def _add_list(page: Page, heading: str, items: Sequence[str]) -> None:
    if items:
        page.heading(heading)
    for item in items:
        page.item(item)
