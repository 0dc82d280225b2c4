"""What `pilots status` shows, and what `check` and `stop` give.

A status is read from the ledger and from the report that a factory leaves beside it, so none need be running.
"""

import dataclasses
import time
from contextlib import suppress
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.model.snapshot import PilotSite
from slotwise.pilots.ledger import LedgerData, SiteRecord, factory_pid, read_ledger, write_privately
from slotwise.pilots.sizing import usable
from slotwise.pilots.states import PLANNED, QUEUED, RUNNING, PilotRecord
from slotwise.queue.requests import DemandReport, JoinedPilot, TaskDemand

SHOWN_PAST: Final = 10
_FILE: Final = "report.json"


class FactoryReport(Struct):
    """What a factory knows beside its ledger."""

    settings: PilotSettings | None = None
    file: str = ""
    """That a `pilots run` serves."""
    is_stopping: bool = False
    failed: float | None = None
    """When `error` ended it."""
    supply: DemandReport | None = None
    reasons: dict[str, str] = {}
    unfit: dict[int, str] = {}
    error: str = ""
    notices: list[str] = []

    @property
    def serving(self) -> PilotSettings | None:
        """Its settings, from when it knows its demand until it stops."""
        return self.settings if self.supply and not self.is_stopping else None


class Demand(Struct, frozen=True):
    """Tasks that wait for a pilot."""

    need: TaskDemand
    """What they need."""
    unfit: str = ""
    """Why no pilot can run these tasks."""


class PilotStatus(Struct, frozen=True):
    """One pilot."""

    tag: str
    """Its unique tag."""
    id: str
    """The site's id for its job."""
    state: str
    """How far it has come, or how it ended."""
    size: Size
    """Its size."""
    host: str
    """The node on which it runs."""
    submitted: float
    """When it was submitted."""
    started: float | None
    """When it started."""
    ended: float | None
    """When it ended."""
    for_hole: bool
    """It was shaped to start at once."""
    busy_cpus: int | None
    """The cpus that run tasks, once it has joined."""
    remark: str
    """What the site or the factory says of it."""
    fault: str
    """What went wrong with it."""
    output: str | None
    """What it printed, if that was fetched."""


class Usage(Struct, frozen=True):
    """How much of a limit is used."""

    used: float
    """What counts against it."""
    most: float | None
    """The limit, if there is one."""


class SiteStatus(Struct, frozen=True):
    """One site of a factory."""

    name: str
    """Its name."""
    kind: str
    """Its scheduler."""
    reason: str
    """What the rule last did there, and why."""
    pilots: list[PilotStatus]
    """Its pilots that have not ended."""
    ended: list[PilotStatus]
    """The latest that have, and the last that failed."""
    limits: dict[str, Usage]
    """By the name of the setting. Core-hours include the whole walltime of pilots that have not ended."""
    error: str
    """Its last error."""
    faults: int
    """How many faults it has had in a row."""
    retry_at: float | None
    """When its pause ends."""
    avoided: dict[str, str]
    """By host, why it is avoided."""


class PilotsStatus(Struct, frozen=True):
    """A factory's demand, supply and limits."""

    folder: str
    """The factory's folder."""
    pid: int | None
    """The factory's process, if it runs."""
    demand: list[Demand] | None = None
    """The tasks that wait, or None if that is not known."""
    cpus: int = 0
    """The cpus of the pilots that have joined."""
    free_cpus: int = 0
    """Those of them that run no task."""
    sites: list[SiteStatus] = []
    """The sites."""
    limits: dict[str, Usage] = {}
    """The limits of all sites together, by the name of the setting."""
    budget_since: float | None = None
    """From when core-hours count."""
    error: str = ""
    """What keeps the factory from working."""
    notices: list[str] = []
    """Its other remarks."""


class Checked(Struct):
    """How far a probe got at one site."""

    site: str
    """The site."""
    passed: list[str] = []
    """The steps that worked."""
    failed: str | None = None
    """The step that failed, if any."""
    said: str = ""
    """What the site or the probe said of it."""
    fix: str = ""
    """What to do about it."""
    host: str = ""
    """The node on which the probe ran."""
    left: str = ""
    """What could not be cleared up."""

    def is_unreachable(self) -> bool:
        return self.failed in ("log in", "query")


class Stopped(Struct, frozen=True):
    """What `pilots stop` did."""

    cancelled: int = 0
    """How many pilots it cancelled."""
    left: dict[str, str] = {}
    """By site, why something may still be there."""
    ended: list[str] = []
    """The tags of the pilots whose sites say that they have ended."""
    notices: list[str] = []
    """Remarks, such as where tasks' files were kept."""


def write_report(folder: Path, report: FactoryReport) -> None:
    with suppress(OSError):
        write_privately(folder / _FILE, msgspec.json.encode(report))


def read_report(folder: Path) -> FactoryReport:
    try:
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=FactoryReport)
    except (OSError, ValueError):
        return FactoryReport()


def read_status(folder: Path, settings: PilotSettings | None = None) -> PilotsStatus:
    """The sites of `settings` are shown even if no factory has used them."""
    report, pid, now = read_report(folder), factory_pid(folder), time.time()
    if pid is None:
        report = FactoryReport(report.settings, error=report.error if report.failed else "")
    data = read_ledger(folder)
    settings = report.settings if pid and report.settings else settings or report.settings
    sites = list(data.sites.values()) if data else []
    unused = settings.sites.keys() - {each.name for each in sites} if settings else set()
    sites += [SiteRecord(name, settings.sites[name]) for name in sorted(unused) if settings]
    spent = data.spent if data else {}
    supply = report.supply or DemandReport([], [])
    members = {each.tag: each for each in supply.members}
    demand = [Demand(need, report.unfit.get(index, "")) for index, need in enumerate(supply.needs)]
    table = settings.pilots if settings else PilotsTable()
    return PilotsStatus(
        str(folder),
        pid,
        demand if report.supply else None,
        sum(each.resources.get("cpus", 0) for each in supply.members),
        sum(each.free.get("cpus", 0) for each in supply.members),
        [
            _site(each, spent.get(each.name, 0), report.reasons.get(each.name, ""), members, now)
            for each in sites
        ],
        _limits_of_all(data, table) if data else {},
        data.since if data else None,
        report.error,
        report.notices,
    )


def as_last_seen(sites: list[PilotSite], folder: Path) -> list[PilotSite]:
    """With what the factory has learned of them, beside what their settings say."""
    report, data = read_report(folder), read_ledger(folder)
    settings = report.settings if data and not report.is_stopping else None
    if report.failed:
        return [dataclasses.replace(each, obstacle=each.obstacle or report.error) for each in sites]
    if settings is None or data is None:
        return sites
    records, table = {each.name: each for each in data.sites.values()}, settings.pilots
    return [
        _as_last_seen(each, records[each.name], data, table) if each.name in records else each
        for each in sites
    ]


def _as_last_seen(stated: PilotSite, site: SiteRecord, data: LedgerData, table: PilotsTable) -> PilotSite:
    most, seconds = stated.most, stated.seconds
    if largest := site.largest:
        most = {CPUS: largest.cpus, GPUS: largest.gpus} | ({MEMORY: largest.memory} if largest.memory else {})
        seconds = int(usable(min(largest.seconds, seconds or largest.seconds))) + 1
    limits = [*_limits_of(site, data.spent.get(site.name, 0)).items(), *_limits_of_all(data, table).items()]
    reached = (name for name, each in limits if each.most is not None and each.used >= each.most)
    obstacle = (
        stated.obstacle or site.health.trouble() or next((f"{name} is reached" for name in reached), "")
    )
    return PilotSite(site.name, most, seconds, site.coming(), obstacle)


def _site(
    site: SiteRecord, spent: float, reason: str, members: dict[str, JoinedPilot], now: float
) -> SiteStatus:
    health, last_failed = site.health, [each for each in site.past if each.fault][-1:]
    past = [each for each in site.past if each in last_failed or each in site.past[-SHOWN_PAST:]]
    retry_at = max(health.paused_until, health.silent_until)
    calls = Usage(sum(each > now - 60 for each in site.calls), site.settings.max_calls_per_minute)
    return SiteStatus(
        site.name,
        site.settings.kind,
        reason,
        [_pilot(each, members.get(each.tag)) for each in site.pilots.values()],
        [_pilot(each, None) for each in past],
        _limits_of(site, spent) | {"max_calls_per_minute": calls},
        health.trouble(),
        health.faults,
        retry_at if retry_at > now else None,
        {host: health.suspects[host].why for host in health.avoided(now)},
    )


def _limits_of(site: SiteRecord, spent: float) -> dict[str, Usage]:
    records, settings = list(site.pilots.values()), site.settings
    return {
        "max_pilots": Usage(len(records), settings.max_pilots),
        "max_queued": Usage(sum(each.state is not RUNNING for each in records), settings.max_queued),
        "max_core_hours": Usage(_hours(spent, records), settings.max_core_hours),
    }


def _limits_of_all(data: LedgerData, table: PilotsTable) -> dict[str, Usage]:
    records = [each for site in data.sites.values() for each in site.pilots.values()]
    return {
        "max_pilots": Usage(len(records), table.max_pilots),
        "max_core_hours": Usage(_hours(sum(data.spent.values()), records), table.max_core_hours),
    }


def _hours(spent: float, records: list[PilotRecord]) -> float:
    return round((spent + sum(each.size.cpus * each.size.seconds for each in records)) / 3600, 3)


def _pilot(record: PilotRecord, member: JoinedPilot | None) -> PilotStatus:
    return PilotStatus(
        record.tag,
        record.id,
        record.ending or record.shown_state.value,
        record.size,
        record.host or (member.host if member else ""),
        record.submitted,
        record.started,
        record.ended,
        record.for_hole,
        member.resources.get("cpus", 0) - member.free.get("cpus", 0) if member else None,
        _remark(record, member),
        record.fault,
        record.output,
    )


def _remark(record: PilotRecord, member: JoinedPilot | None) -> str:
    if record.fault:
        return record.fault
    if record.state not in (PLANNED, QUEUED) and not (record.id or record.started):
        accepted = ", and has accepted its cancellation" if record.cancel_accepted else ""
        return f"the site never confirmed it{accepted}"
    if record.cancel_reason and record.ending != "completed":
        return f"{'cancelled' if record.ended else 'being cancelled'}, as {record.cancel_reason}"
    if member:
        return "" if member.takes_tasks else "takes no tasks now"
    if record.missing_since and not record.ended:
        return "the site does not list it"
    return "leaving" if record.left and not record.ended else record.reason
