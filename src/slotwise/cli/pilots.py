"""`slotwise pilots` and its subcommands."""

import sys
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Final

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.output import FAILED, UNREACHABLE, ProgressBar, as_json, show, show_json, show_result, warn
from slotwise.report.document import Document
from slotwise.report.pilots import check_document, simulation_document, status_document, stop_document

if TYPE_CHECKING:
    from slotwise.pilots.status import Stopped

_common: Final = options.together(
    click.option("--cluster", metavar="FILE", help="A slotwise.toml with sites. The default is the queue's."),
    options.json,
)


@click.group()
def pilots() -> None:
    """Grow the queue over Slurm and HTCondor sites.

    With sites in its cluster file, the queue's server keeps enough pilot jobs there by itself.
    """


@pilots.command()
@click.argument("site", required=False)
@click.option("--timeout", default="10m", metavar="DURATION", help="For the probe. The default is 10m.")
@_common
def check(site: str | None, timeout: str, cluster: str | None, json: bool) -> None:
    """Log in, send one probe to each site, and say which step fails.

    It exits with 1 if a step fails, and with 3 if only sites that cannot be reached do.
    \f
    The steps are log in, query, install, tunnel, submit, start, set-up, Python, imports, reach, TLS and join,
    as far as a site has them. For other demands than the queue they end after set-up. If ssh needs a password
    or a code, type it here once: the connection then stays until it breaks or has been idle for 7 days. The
    probe and its files are removed, also after Ctrl-C.

    `--json` prints whether all is `ok`, and how each of the [`sites`](json.md#checked) did.
    """
    results = _open(cluster).check(site, timeout=_seconds(timeout))
    failed = [each for each in results if each.failed or each.left]
    _show({"ok": not failed, "sites": results}, check_document(results), json)
    if failed:
        sys.exit(UNREACHABLE if all(each.is_unreachable() for each in failed) else FAILED)


@pilots.command()
@_common
def run(cluster: str | None, json: bool) -> None:
    """Serve a file's demand until Ctrl-C, or switch the queue's pilots on.
    \f
    For the queue it loads the file and returns. For another demand it needs no queue server, and does as
    `stop` after Ctrl-C, TERM or HUP.

    `--json` prints what `pilots status` does for the queue, and otherwise what `pilots stop` does.
    """
    from slotwise.pilots.status import PilotsStatus

    outcome = _open(cluster).run()
    if isinstance(outcome, PilotsStatus):
        _show(outcome, status_document(outcome), json)
    else:
        _show_stopped(outcome, json)


@pilots.command()
@_common
def status(cluster: str | None, json: bool) -> None:
    """Show demand, supply, each pilot, and the reason for each decision.
    \f
    It also shows the limits, any back-off, and the output of the last pilot that failed. With no factory
    running, it shows the ledger.
    """
    found = _open(cluster).status()
    _show(found, status_document(found), json)


@pilots.command()
@click.option("--timeout", default="2m", metavar="DURATION", help="For the sites. The default is 2m.")
@click.option("--renew-budget", is_flag=True, help="Count max_core_hours from now.")
@_common
def stop(timeout: str, renew_budget: bool, cluster: str | None, json: bool) -> None:
    """Cancel every pilot, and clean the sites. It exits with 3 if something may remain.

    The queue's interrupted tasks wait, and its pilots stay off until the next submit or `pilots run`.
    \f
    It needs no running server. It removes the factory's own files and closes the ssh connection. What tasks
    wrote stays, and the command says where.
    """
    _show_stopped(_open(cluster).stop(timeout=_seconds(timeout), renew_budget=renew_budget), json)


@pilots.command()
@click.option("--cluster", metavar="FILE", help="The sites and their limits: slotwise.toml.")
@click.option(
    "--history",
    "histories",
    metavar="SITE=FILE",
    multiple=True,
    callback=partial(options.assignments, "campus=trace.swf.gz"),
    help="The jobs of a site's own users. Repeatable.",
)
@click.option(
    "--rule", "rules", metavar="NAME", multiple=True, help="adaptive or keep-queued. Default: both."
)
@click.option("--tasks", type=int, default=2000, show_default=True, metavar="N", help="The campaign's tasks.")
@click.option("--run-time", default="10m", show_default=True, metavar="DURATION", help="A task's mean.")
@click.option(
    "--spread",
    type=float,
    default=0.5,
    show_default=True,
    metavar="FRACTION",
    help="How far run times lie from the mean, either way.",
)
@click.option("--time", "limit", metavar="DURATION", help="The time limit that tasks state. Default: none.")
@click.option("--cpus", type=int, default=1, show_default=True, metavar="N", help="A task's cpus.")
@click.option(
    "--at", metavar="TIME", help="The start: a time on each history's clock, or a date. Default: the middle."
)
@options.columns
@options.settings
@options.json
def simulate(json: bool, **arguments: Any) -> None:
    """Rehearse a campaign on sites replayed from their histories.

    Nothing is submitted anywhere. A site with no history gets a generated one.

    \b
    Examples:
      slotwise pilots simulate --cluster slotwise.toml
      slotwise pilots simulate --history campus=trace.swf.gz --tasks 5000 --time 20m --at 90d
      slotwise pilots simulate --cluster slotwise.toml --set sites.campus.max_pilots=16 --json
    \f
    Each site's `history` is replayed under its `policy` up to the start, and from there on pilots are jobs
    among its own. `--history` adds a site that the file lacks. There may be 10 million tasks. Without
    `--time`, a task that outlasts its pilot runs again.

    A site is one pool of cpus, and a pilot has 16 unless `cpus` says otherwise. A call to a site takes 1 s,
    and a pilot takes 15 s to join. Fair-share usage starts from nothing, nothing fails, no task runs locally,
    and a campaign is given up after 180 days.

    `--json` prints [the simulation](json.md#pilotsimulation).
    """
    with ProgressBar("Simulating"):
        result = slotwise.simulate_pilots(**arguments)
    show_result(result, simulation_document, json)


def _open(cluster: str | None) -> "slotwise.Pilots":
    return slotwise.Pilots(cluster, on_notice=_warn_if_possible)


def _warn_if_possible(notice: str) -> None:
    with suppress(OSError):  # the pilots are cleared up even if the terminal has gone
        warn(notice)


def _seconds(timeout: str) -> float:
    from slotwise.common.arguments import parsed
    from slotwise.common.quantities import parse_duration

    return float(parsed("timeout", timeout, parse_duration))


def _show(answer: object, page: Document, json: bool) -> None:
    if json:
        show_json(as_json(answer))
    else:
        show(page)


def _show_stopped(stopped: "Stopped", json: bool) -> None:
    _show(stopped, stop_document(stopped), json)
    if stopped.left:
        sys.exit(UNREACHABLE)
