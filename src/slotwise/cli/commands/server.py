"""`slotwise server`"""

import sys
from typing import TYPE_CHECKING, Any, Final

import click

from slotwise.cli import job_options, job_words, options
from slotwise.cli.page import INDENT, Page
from slotwise.cli.terminal import printable, show_json, show_text
from slotwise.common import units
from slotwise.common.text import counted

if TYPE_CHECKING:
    from slotwise.queue.requests import Server

NOT_RUNNING: Final = 3


@click.group()
def server() -> None:
    """Start, configure or stop the queue's server.

    The other commands start it when they need it. SLOTWISE_HOME names the folder of its state.
    """


@server.command()
@click.option("--cluster", metavar="FILE", help="A slotwise.toml: this machine, the policy and any sites.")
@options.together(options.classes, options.settings)
@click.option("--shared", is_flag=True, help="Serve every user of this machine. Only root may.")
@click.option("--foreground", is_flag=True, help="Be the server, as under systemd.")
@options.json
def start(foreground: bool, json: bool, **arguments: Any) -> None:
    """Start the server, or give the one that runs a new configuration.

    A bad configuration is refused, and the old one stays.
    """
    control = job_options.open_queue().server
    if foreground:
        control.serve(**arguments)
    else:
        _report(control.start(**arguments), json)


@server.command()
@options.json
def reload(json: bool) -> None:
    """Read the configuration's files again."""
    _report(job_options.open_queue().server.reload(), json)


@server.command()
@options.json
def status(json: bool) -> None:
    """Say whether the server runs, and what it has. It exits with 3 if none runs."""
    _report(job_options.open_queue().server.status(), json)


@server.command()
@options.json
def stop(json: bool) -> None:
    """Stop the server. Running tasks go on, and the rest wait for the next server."""
    stopped = job_options.open_queue().server.stop()
    if json:
        show_json(_document(stopped))
    elif stopped is None:
        show_text("No server is running.\n")
    else:
        going = f" Still running: {counted(stopped.running, 'task')}, which `slotwise cancel` ends."
        show_text(f"Stopped the server.{going * bool(stopped.running)}\n")


@server.command()
@options.json
def repair(json: bool) -> None:
    """Restore a damaged store from its copy. The damaged one is kept."""
    kept = job_options.open_queue().server.repair()
    if json:
        show_json({"repaired": kept is not None, "kept": kept and str(kept)})
    elif kept is None:
        show_text("The store is not damaged.\n")
    else:
        show_text(f"Restored the store. The damaged one is in {printable(str(kept))}.\n")


def _document(described: "Server | None") -> Any:
    return job_words.document(described or {"pid": None})


def _report(described: "Server | None", json: bool) -> None:
    if json:
        show_json(_document(described))
    elif described is None:
        show_text("No server is running.\n")
    else:
        _page(described).show()
    sys.exit(NOT_RUNNING if described is None else 0)


def _page(described: "Server") -> Page:
    page = Page()
    page.heading(f"The {'shared' if described.shared else 'private'} server is running")
    facts = {
        "pid": described.pid,
        "version": described.version,
        "since": job_words.moment(described.started),
        "home": described.home,
        "cluster": described.cluster_file or "this machine, as detected",
        "tasks": f"{described.running:,} running, {described.waiting:,} waiting",
    }
    for name, total in described.resources.items():
        spell = units.size if name in ("memory", "disk", "swap") else units.count
        facts.setdefault(name, total and f"{spell(described.in_use.get(name, 0))} of {spell(total)} in use")
    page.verbatim(f"{INDENT}{name:8}  {value}" for name, value in facts.items() if value)
    for notice in described.notices:
        page.item(notice)
    return page
