"""`slotwise pilots simulate`"""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import slotwise
from slotwise.cli import options
from slotwise.cli.page import Page
from slotwise.cli.progress import ProgressBar
from slotwise.cli.terminal import show_json
from slotwise.common import units
from slotwise.common.text import counted

if TYPE_CHECKING:
    from slotwise.api.pilot_simulation import PilotSimulation


@click.command()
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
    """
    with ProgressBar("Simulating"):
        result = slotwise.simulate_pilots(**arguments)
    if json:
        show_json(result.to_dict())
        return
    page = Page()
    _add_set_up(page, result)
    _add_outcomes(page, result)
    _add_sites(page, result)
    page.gap()
    for notice in result.notices:
        page.paragraph(notice)
    page.show()


def _add_set_up(page: Page, result: "PilotSimulation") -> None:
    campaign = result.campaign
    tasks = f"{counted(campaign.tasks, 'task')} of {counted(campaign.cpus, 'cpu')}"
    page.heading(f"{tasks} and about {units.duration(campaign.seconds)}")
    page.table(
        ("site", "history", "policy", "cpus", "start", "pilots at most"),
        (
            (
                *(site.name, Path(site.history).name, site.policy, units.count(site.cpus)),
                *(units.duration(site.start), f"{site.max_pilots:,} × {site.pilot_cpus:,} cpus"),
            )
            for site in result.sites
        ),
        left=(0, 1, 2),
    )


def _add_outcomes(page: Page, result: "PilotSimulation") -> None:
    bound = units.duration(next(iter(result.rules.values())).lower_bound)
    page.heading(f"The work takes at least {bound} on {counted(result.ceiling, 'cpu')}")
    page.table(
        ("rule", "tasks done", "finish", "delay", "idle core-hours"),
        (
            (
                *(rule, units.count(outcome.tasks_done), units.duration(outcome.finish)),
                *(units.duration(outcome.delay), units.hours(outcome.idle_core_hours * 3600)),
            )
            for rule, outcome in result.rules.items()
        ),
    )
    for rule, outcome in result.rules.items():
        if outcome.reason:
            page.item(f"{rule} leaves tasks undone. {outcome.reason}")


def _add_sites(page: Page, result: "PilotSimulation") -> None:
    page.heading("The pilots, and the mean wait of each site's own users")
    page.table(
        ("rule", "site", "submitted", "started", "core-hours", "users' jobs", "wait", "without pilots"),
        (
            (
                *(rule, site.name, units.count(site.pilots), units.count(site.started)),
                *(units.hours(site.core_hours * 3600), units.count(site.users_jobs)),
                *(units.duration(site.users_wait), units.duration(site.users_wait_without_pilots)),
            )
            for rule, outcome in result.rules.items()
            for site in outcome.sites
        ),
        left=(0, 1),
    )
