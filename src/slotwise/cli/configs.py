"""The commands that show what a config comes to: `slots` and `classes`."""

from typing import Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import show_result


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
    callback=options.unique_assignments,
    help="A custom resource, or what an inventory command would find. Repeatable.",
)
@click.option(
    "--file-system",
    "file_systems",
    metavar="FOLDER=SIZE",
    multiple=True,
    callback=options.unique_assignments,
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
    \f
    The options act as lines at the top of the config, such as `NUM_CPUS`, `DETECTED_MEMORY` and
    `MACHINE_RESOURCE_NAME`, which it may override. `--file-system` is for `SLOT<n>_EXECUTE`. CONFIG may also
    be a folder. Where the startd would refuse to start, or since 24.2 would go on with slots broken or
    missing, the command gives the line and the shortfall and exits with 2.
    """
    from slotwise.report.configs import slots_document

    show_result(slotwise.slots(**arguments), slots_document, json)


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
    from slotwise.report.configs import classes_document

    show_result(slotwise.classes(**arguments), classes_document, json)
