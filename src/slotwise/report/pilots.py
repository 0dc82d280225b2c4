"""The pages of `slotwise pilots`: check, status, stop and simulate."""

import time
from pathlib import PurePath
from typing import TYPE_CHECKING, Final

from slotwise.common import units
from slotwise.common.text import counted
from slotwise.report.document import Column, Document, Gap, Heading, Items, Paragraph, Table, Verbatim
from slotwise.report.jobs import moment, shortened

if TYPE_CHECKING:
    from slotwise.pilots.simulation import PilotSimulation
    from slotwise.pilots.status import Checked, Demand, PilotsStatus, PilotStatus, SiteStatus, Stopped, Usage

MOST_NEEDS: Final = 10
MOST_PILOTS: Final = 40
MOST_LINES: Final = 15
_LIMITS: Final = {
    "max_pilots": "pilots",
    "max_queued": "queued",
    "max_core_hours": "core-hours",
    "max_calls_per_minute": "calls a minute",
}


def check_document(results: "list[Checked]") -> Document:
    for each in results:
        yield Heading(
            f"{each.site} fails at the step: {each.failed}" if each.failed else f"{each.site} works"
        )
        if each.passed:
            yield Paragraph(f"Passed: {', '.join(each.passed)}{f' (on {each.host})' * bool(each.host)}")
        yield _quoted(each.said)
        yield from map(Paragraph, filter(None, (each.fix, each.left)))


def _quoted(output: str) -> Verbatim:
    return Verbatim(f"| {line}" for line in output.strip().splitlines()[-MOST_LINES:])


def stop_document(stopped: "Stopped") -> Document:
    done = f"Cancelled {counted(stopped.cancelled, 'pilot')}. " * bool(stopped.cancelled)
    rest = "Run `slotwise pilots stop` again for:" if stopped.left else "No pilot is left."
    yield Paragraph(done + rest, indent=0)
    yield Items([*(f"{site}: {why}" for site, why in stopped.left.items()), *stopped.notices])


def status_document(status: "PilotsStatus") -> Document:
    yield Heading(f"The factory is running (pid {status.pid})" if status.pid else "No factory is running")
    yield Items(filter(None, (status.error, *status.notices)))
    if not (status.pid or status.error):
        yield Paragraph("`slotwise pilots run --cluster FILE` starts one for the sites in a file.")
    if status.demand is not None:
        yield Paragraph(f"Demand: {counted(sum(each.need.tasks for each in status.demand), 'waiting task')}")
        yield Items(map(_need, sorted(status.demand, key=lambda each: not each.unfit)[:MOST_NEEDS]))
        yield Paragraph(f"Supply: {counted(status.cpus, 'cpu')}, {status.free_cpus:,} free")
    if status.sites and status.budget_since:
        yield Paragraph(f"In all: {_limits(status.limits)} since {moment(status.budget_since)}")
    for site in status.sites:
        yield from _site(site)


def _need(demand: "Demand") -> str:
    need, unfit = demand.need, f": {demand.unfit}" * bool(demand.unfit)
    amounts = ", ".join(_amount(name, amount) for name, amount in need.resources.items())
    return f"{need.tasks:,} of {amounts} for {units.duration(need.seconds)}{unfit}"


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


def _site(site: "SiteStatus") -> Document:
    yield Heading(f"{site.name} ({site.kind})")
    if site.reason:
        yield Paragraph(site.reason)
    yield Paragraph(f"Limits: {_limits(site.limits)}")
    if site.error:
        wait = f" Next try in {units.duration(site.retry_at - time.time())}." if site.retry_at else ""
        yield Paragraph(f"Failing: {site.error.rstrip('.')}.{wait}")
    for host, why in site.avoided.items():
        yield Paragraph(f"Avoiding {host}: {why}")
    if shown := site.pilots[:MOST_PILOTS] + site.ended[::-1]:
        yield Table(
            [*_left("pilot", "job", "state"), "for", "cpus", "busy", "walltime", *_left("host", "")],
            [_pilot_row(each) for each in shown],
            left_out=len(site.pilots[MOST_PILOTS:]),
            rest="more, which --json lists",
        )
    if failed := next((each for each in reversed(site.ended) if each.output), None):
        yield Paragraph(f"The last output of {failed.tag}:")
        yield _quoted(failed.output or "")


def _pilot_row(pilot: "PilotStatus") -> list[str]:
    since, size = pilot.started or pilot.submitted, pilot.size
    lasted = units.duration(max((pilot.ended or time.time()) - since, 0))
    figures = [lasted, units.count(size.cpus), units.count(pilot.busy_cpus), units.duration(size.seconds)]
    remark = shortened(pilot.remark or "for a hole" * pilot.for_hole, 60)
    return [pilot.tag, pilot.id or units.UNKNOWN, pilot.state, *figures, pilot.host, remark]


def _left(*names: str) -> list[str | Column]:
    return [Column(name, "left") for name in names]


def simulation_document(result: "PilotSimulation") -> Document:
    yield _simulated_sites(result)
    yield _outcomes(result)
    yield Items(
        f"{rule} leaves tasks undone. {each.reason}" for rule, each in result.rules.items() if each.reason
    )
    yield _outcomes_by_site(result)
    yield Gap()
    for notice in result.notices:
        yield Paragraph(notice, indent=0)


def _simulated_sites(result: "PilotSimulation") -> Table:
    campaign = result.campaign
    tasks = f"{counted(campaign.tasks, 'task')} of {counted(campaign.cpus, 'cpu')}"
    rows = [
        (
            *(site.name, PurePath(site.history).name, site.policy, units.count(site.cpus)),
            *(units.duration(site.start), f"{site.max_pilots:,} × {site.pilot_cpus:,} cpus"),
        )
        for site in result.sites
    ]
    header = [*_left("site", "history", "policy"), "cpus", "start", "pilots at most"]
    return Table(header, rows, f"{tasks} and about {units.duration(campaign.seconds)}")


def _outcomes(result: "PilotSimulation") -> Table:
    bound = units.duration(next(iter(result.rules.values())).lower_bound)
    rows = [
        (
            *(rule, units.count(outcome.tasks_done), units.duration(outcome.finish)),
            *(units.duration(outcome.delay), units.hours(outcome.idle_core_hours * 3600)),
        )
        for rule, outcome in result.rules.items()
    ]
    header = ("rule", "tasks done", "finish", "delay", "idle core-hours")
    return Table(header, rows, f"The work takes at least {bound} on {counted(result.ceiling, 'cpu')}")


def _outcomes_by_site(result: "PilotSimulation") -> Table:
    rows = [
        (
            *(rule, site.name, units.count(site.pilots), units.count(site.started)),
            *(units.hours(site.core_hours * 3600), units.count(site.users_jobs)),
            *(units.duration(site.users_wait), units.duration(site.users_wait_without_pilots)),
        )
        for rule, outcome in result.rules.items()
        for site in outcome.sites
    ]
    figures = ("submitted", "started", "core-hours", "users' jobs", "wait", "without pilots")
    header = [*_left("rule", "site"), *figures]
    return Table(header, rows, "The pilots, and the mean wait of each site's own users")
