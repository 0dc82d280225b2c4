"""`slotwise slots`"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

import click

import slotwise
from slotwise.api.slots import Group, Slots
from slotwise.cli import options
from slotwise.cli.page import Page
from slotwise.cli.pairs import pairs
from slotwise.cli.terminal import show_json
from slotwise.common import units
from slotwise.common.text import counted
from slotwise.formats.slots import CarvedSlot, Layout, figure
from slotwise.model.resources import MEMORY, SIZES


@click.command()
@click.argument("config")
@click.option("--cpus", type=int, metavar="N", help="The machine's cpus.")
@click.option("--memory", metavar="MB", help="Its memory, in MB or like 64G.")
@click.option("--disk", metavar="SIZE", help="The free space for its execute directory.")
@click.option("--swap", metavar="SIZE", help="Its virtual memory.")
@click.option(
    "--resource",
    "resources",
    metavar="NAME=COUNT|ID,ID",
    multiple=True,
    callback=pairs,
    help="A custom resource, or what an inventory command would find. Repeatable.",
)
@click.option(
    "--file-system",
    "file_systems",
    metavar="FOLDER=SIZE",
    multiple=True,
    callback=pairs,
    help="A file system of its own that holds execute directories. Repeatable.",
)
@click.option(
    "--htcondor-version",
    metavar="VERSION",
    help="Such as 25.0.3. The default is 23.9, or 25.14 for a config with signs of a later version.",
)
@options.json
def slots(json: bool, **arguments: Any) -> None:
    """Show how a config carves a machine into slots.

    CONFIG is an HTCondor config, which gives what condor_startd would make of it or why it cannot,
    or else a slotwise.toml. No command in it is run. The machine is this one, but for
    what the options state.

    \b
    Examples:
      slotwise slots /etc/condor/condor_config
      slotwise slots 50-slots.conf --cpus 64 --memory 256G --resource GPUs=4
      slotwise slots slotwise.toml --json
    """
    result = slotwise.slots(**arguments)
    if json:
        show_json(result.to_dict())
        return
    page = Page()
    for group in result.groups:
        _add_group(page, group)
    _add_remarks(page, result)
    page.show()


def _add_group(page: Page, group: Group) -> None:
    layout = group.layout
    count = counted(len(layout.slots), "slot")
    if group.name is None:
        page.heading(f"{count}, in {layout.startd}")
    else:
        page.heading(f"{group.name}: {count} a node, on {_span(group.hosts) or 'no nodes'}")
    if layout.slots:
        shown = [name for name, total in layout.totals.items() if total or name not in SIZES]
        page.table(["", "count", "kind", *shown], _rows(layout, shown))
    for slot in layout.slots:
        for resource, ids in slot.ids.items():
            page.item(f"{slot.name} has the {resource} {', '.join(ids)}")


def _rows(layout: Layout, shown: list[str]) -> Iterator[list[str]]:
    for _, equal in groupby(layout.slots, lambda slot: (slot.type, slot.amounts)):
        run = list(equal)
        yield [
            _span([slot.name for slot in run]),
            f"{len(run):,}",
            _kind(run[0]),
            *_cells(run[0].amounts, shown),
        ]
    unassigned = {name: max(left, 0) for name, left in layout.unassigned().items()}
    # Sizes are rounded down for each slot, and what that leaves is not worth a row.
    if any(left > len(layout.slots) * (name in SIZES) for name, left in unassigned.items()):
        yield ["in no slot", "", "", *_cells(unassigned, shown)]
    yield ["machine", "", "", *_cells(layout.totals, shown)]


def _cells(amounts: Mapping[str, float], shown: list[str]) -> list[str]:
    return [_amount(name, amounts[name]) for name in shown]


def _amount(resource: str, amount: float) -> str:
    if resource == MEMORY:
        return f"{figure(amount)} MB"  # exactly, since jobs are matched against it
    return units.size(amount) if resource in SIZES else figure(amount)


def _kind(slot: CarvedSlot) -> str:
    return ("backfill " if slot.backfill else "") + ("partitionable" if slot.partitionable else "static")


def _span(names: Sequence[str]) -> str:
    return f"{names[0]} to {names[-1]}" if len(names) > 1 else "".join(names)


def _add_remarks(page: Page, result: Slots) -> None:
    surprises = "Surprises (the startd accepts these, but Slotwise will not schedule on them)"
    for heading, remarks in ((surprises, result.surprises), ("Notes", result.notices)):
        if remarks:
            page.heading(heading)
        for remark in remarks:
            page.item(str(remark))
