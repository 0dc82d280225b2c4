"""`slotwise pilots`"""

import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Final

import click

import slotwise
from slotwise.cli import job_words, options
from slotwise.cli.commands.pilot_simulate import simulate
from slotwise.cli.terminal import show_json, warn

if TYPE_CHECKING:
    from slotwise.pilots.stopping import Stopped

FAILED: Final = 1
UNREACHABLE: Final = 3

_common: Final = options.together(
    click.option("--cluster", metavar="FILE", help="A slotwise.toml with sites. The default is the queue's."),
    options.json,
)


@click.group(commands=[simulate])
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
    """
    from slotwise.cli.pilot_pages import check_page

    results = _open(cluster).check(site, timeout=_seconds(timeout))
    failed = [each for each in results if each.failed or each.left]
    if json:
        show_json({"ok": not failed, "sites": job_words.document(results)})
    else:
        check_page(results).show()
    if failed:
        sys.exit(UNREACHABLE if all(each.is_unreachable() for each in failed) else FAILED)


@pilots.command()
@_common
def run(cluster: str | None, json: bool) -> None:
    """Serve a file's demand until Ctrl-C, or switch the queue's pilots on."""
    from slotwise.cli.pilot_pages import status_page
    from slotwise.pilots.report import PilotsStatus

    outcome = _open(cluster).run()
    if not isinstance(outcome, PilotsStatus):
        _report_stop(outcome, json)
    elif json:
        show_json(job_words.document(outcome))
    else:
        status_page(outcome).show()


@pilots.command()
@_common
def status(cluster: str | None, json: bool) -> None:
    """Show demand, supply, each pilot, and the reason for each decision."""
    from slotwise.cli.pilot_pages import status_page

    found = _open(cluster).status()
    if json:
        show_json(job_words.document(found))
    else:
        status_page(found).show()


@pilots.command()
@click.option("--timeout", default="2m", metavar="DURATION", help="For the sites. The default is 2m.")
@click.option("--renew-budget", is_flag=True, help="Count max_core_hours from now.")
@_common
def stop(timeout: str, renew_budget: bool, cluster: str | None, json: bool) -> None:
    """Cancel every pilot, and clean the sites. It exits with 3 if something may remain.

    The queue's interrupted tasks wait, and its pilots stay off until the next submit or `pilots run`.
    """
    _report_stop(_open(cluster).stop(timeout=_seconds(timeout), renew_budget=renew_budget), json)


def _open(cluster: str | None) -> "slotwise.Pilots":
    return slotwise.Pilots(cluster, on_notice=_tell)


def _tell(notice: str) -> None:
    with suppress(OSError):  # the pilots are cleared up even if the terminal has gone
        warn(notice)


def _seconds(timeout: str) -> float:
    from slotwise.common.arguments import parsed
    from slotwise.common.quantities import parse_duration

    return float(parsed("timeout", timeout, parse_duration))


def _report_stop(stopped: "Stopped", json: bool) -> None:
    from slotwise.cli.pilot_pages import stop_page

    if json:
        show_json(job_words.document(stopped))
    else:
        stop_page(stopped).show()
    if stopped.left:
        sys.exit(UNREACHABLE)
