"""The reports of `slotwise pilots`."""

import time
from typing import TYPE_CHECKING, Final

from slotwise.cli import job_words
from slotwise.cli.page import INDENT, Page
from slotwise.common import units
from slotwise.common.text import counted

if TYPE_CHECKING:
    from slotwise.pilots.check import Checked
    from slotwise.pilots.report import Demand, PilotsStatus, PilotStatus, SiteStatus, Usage
    from slotwise.pilots.stopping import Stopped

MOST_NEEDS: Final = 10
MOST_PILOTS: Final = 40
MOST_LINES: Final = 15
_LIMITS: Final = {
    "max_pilots": "pilots",
    "max_queued": "queued",
    "max_core_hours": "core-hours",
    "max_calls_per_minute": "calls a minute",
}


def check_page(results: "list[Checked]") -> Page:
    page = Page()
    for each in results:
        verdict = f"fails at the step: {each.failed}" if each.failed else "works"
        page.heading(f"{each.site} {verdict}")
        if each.passed:
            page.paragraph(
                f"Passed: {', '.join(each.passed)}{f' (on {each.host})' * bool(each.host)}", INDENT
            )
        _quote(page, each.said)
        for advice in filter(None, (each.fix, each.left)):
            page.paragraph(advice, INDENT)
    return page


def stop_page(stopped: "Stopped") -> Page:
    page = Page()
    done = f"Cancelled {counted(stopped.cancelled, 'pilot')}. " * bool(stopped.cancelled)
    page.paragraph(done + ("Run `slotwise pilots stop` again for:" if stopped.left else "No pilot is left."))
    for line in [*(f"{site}: {why}" for site, why in stopped.left.items()), *stopped.notices]:
        page.item(line)
    return page


def status_page(status: "PilotsStatus") -> Page:
    page = Page()
    page.heading(f"The factory is running (pid {status.pid})" if status.pid else "No factory is running")
    for line in filter(None, (status.error, *status.notices)):
        page.item(line)
    if not (status.pid or status.error):
        page.paragraph("`slotwise pilots run --cluster FILE` starts one for the sites in a file.", INDENT)
    if status.demand is not None:
        _demand(page, status.demand)
        page.paragraph(f"Supply: {counted(status.cpus, 'cpu')}, {status.free_cpus:,} free", INDENT)
    if status.sites and status.budget_since:
        since = job_words.moment(status.budget_since)
        page.paragraph(f"In all: {_limits(status.limits)} since {since}", INDENT)
    for site in status.sites:
        _site(page, site)
    return page


def _demand(page: Page, demand: "list[Demand]") -> None:
    tasks = sum(each.need.tasks for each in demand)
    page.paragraph(f"Demand: {counted(tasks, 'waiting task')}", INDENT)
    for each in sorted(demand, key=lambda each: not each.unfit)[:MOST_NEEDS]:
        need = each.need
        amounts = ", ".join(_amount(name, amount) for name, amount in need.resources.items())
        unfit = f": {each.unfit}" * bool(each.unfit)
        page.item(f"{need.tasks:,} of {amounts} for {units.duration(need.seconds)}{unfit}")


def _amount(name: str, amount: int) -> str:
    if name in ("cpus", "gpus"):
        return counted(amount, name[:-1])
    return units.size(amount) if name == "memory" else f"{amount:,} {name}"


def _limits(limits: "dict[str, Usage]") -> str:
    def spell(number: float) -> str:
        return f"{number:,.2f}".rstrip("0").removesuffix(".")

    return ", ".join(
        f"{_LIMITS[name]} {spell(each.used)}{'' if each.most is None else f' of {spell(each.most)}'}"
        for name, each in limits.items()
    )


def _site(page: Page, site: "SiteStatus") -> None:
    page.heading(f"{site.name} ({site.kind})")
    if site.reason:
        page.paragraph(site.reason, INDENT)
    page.paragraph(f"Limits: {_limits(site.limits)}", INDENT)
    if site.error:
        wait = f" Next try in {units.duration(site.retry_at - time.time())}." if site.retry_at else ""
        page.paragraph(f"Failing: {site.error.rstrip('.')}.{wait}", INDENT)
    for host, why in site.avoided.items():
        page.paragraph(f"Avoiding {host}: {why}", INDENT)
    if shown := site.pilots[:MOST_PILOTS] + site.ended[::-1]:
        header = ("pilot", "job", "state", "for", "cpus", "busy", "walltime", "host", "")
        page.table(header, map(_row, shown), left=(0, 1, 2, 7, 8))
    if (more := len(site.pilots) - MOST_PILOTS) > 0:
        page.paragraph(f"and {more:,} more, which --json lists", INDENT)
    if failed := next((each for each in reversed(site.ended) if each.output), None):
        page.paragraph(f"The last output of {failed.tag}:", INDENT)
        _quote(page, failed.output or "")


def _row(pilot: "PilotStatus") -> list[str]:
    since, size = pilot.started or pilot.submitted, pilot.size
    lasted = units.duration(max((pilot.ended or time.time()) - since, 0))
    figures = [lasted, units.count(size.cpus), units.count(pilot.busy_cpus), units.duration(size.seconds)]
    remark = job_words.shortened(pilot.remark or "for a hole" * pilot.for_hole, 60)
    return [pilot.tag, pilot.id or units.UNKNOWN, pilot.state, *figures, pilot.host, remark]


def _quote(page: Page, text: str) -> None:
    page.verbatim(f"{INDENT}| {line}" for line in text.strip().splitlines()[-MOST_LINES:])
