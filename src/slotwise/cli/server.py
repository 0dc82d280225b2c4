"""`slotwise server` and its subcommands."""

import sys
from typing import TYPE_CHECKING, Any, Final

import click

from slotwise.cli import options
from slotwise.cli.output import UNREACHABLE, as_json, show, show_json, show_line
from slotwise.common.text import counted
from slotwise.report.jobs import server_document

if TYPE_CHECKING:
    from slotwise.queue.requests import Server

_NO_SERVER: Final = "No server is running."


@click.group()
def server() -> None:
    """Start, configure or stop the queue's server.

    The other commands start it when they need it. SLOTWISE_HOME names the folder of its state.
    \f
    The queue needs Linux 4.7 or later.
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
    \f
    `--cluster` replaces the whole configuration, while `--classes` or `--set` alone adds to what is loaded.
    The server remembers it. Until one is given, it is the `slotwise.toml` in the queue's folder, if there is
    one.

    The command detects the machine anew, and keeps the queue to its own affinity and `CUDA_VISIBLE_DEVICES`.
    A server that starts on demand takes all GPUs, or within a batch job those of that job, and leaves after
    an hour with no job.
    """
    control = options.open_queue().server
    if foreground:
        control.serve(**arguments)
    else:
        _show_server(control.start(**arguments), json)


@server.command()
@options.json
def reload(json: bool) -> None:
    """Read the configuration's files again.
    \f
    Run it after changing the machine's cards or their MIG devices. It exits with 3 if no server runs.
    """
    _show_server(options.open_queue().server.reload(), json)


@server.command()
@options.json
def status(json: bool) -> None:
    """Say whether the server runs, and what it has. It exits with 3 if none runs.
    \f
    It starts no server. `--json` prints [the server](json.md#server), or only a `pid` of null if none runs.
    """
    _show_server(options.open_queue().server.status(), json)


@server.command()
@options.json
def stop(json: bool) -> None:
    """Stop the server. Running tasks go on, and the rest wait for the next server."""
    stopped = options.open_queue().server.stop()
    if json:
        show_json(as_json(stopped or {"pid": None}))
    elif stopped is None:
        show_line(_NO_SERVER)
    else:
        going = f" Still running: {counted(stopped.running, 'task')}, which `slotwise cancel` ends."
        show_line(f"Stopped the server.{going * bool(stopped.running)}")


@server.command()
@options.json
def repair(json: bool) -> None:
    """Restore a damaged store from its copy. The damaged one is kept.
    \f
    `--json` prints whether it was `repaired`, and where the damaged store is `kept`.
    """
    kept = options.open_queue().server.repair()
    if json:
        show_json({"repaired": kept is not None, "kept": kept and str(kept)})
    elif kept is None:
        show_line("The store is not damaged.")
    else:
        show_line(f"Restored the store. The damaged one is in {kept}.")


def _show_server(running: "Server | None", json: bool) -> None:
    if json:
        show_json(as_json(running or {"pid": None}))
    elif running is None:
        show_line(_NO_SERVER)
    else:
        show(server_document(running))
    sys.exit(UNREACHABLE if running is None else 0)
