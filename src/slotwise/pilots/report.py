"""What `pilots status` shows: the ledger and the factory's last word, so none need be running."""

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
from slotwise.pilots.ledger import Account, Entries, Record, holder, read_entries, write_privately
from slotwise.pilots.rules.shapes import usable
from slotwise.queue.supply import Member, Need, Supply

SHOWN_PAST: Final = 10
_FILE: Final = "report.json"


class Word(Struct):
    """What a factory knows beside its ledger."""

    settings: PilotSettings | None = None
    file: str = ""
    """That a `pilots run` serves."""
    is_stopping: bool = False
    failed: float | None = None
    """When `error` ended it."""
    supply: Supply | None = None
    reasons: dict[str, str] = {}
    unfit: dict[int, str] = {}
    error: str = ""
    notices: list[str] = []


class Demand(Struct, frozen=True):
    need: Need
    unfit: str = ""
    """Why no pilot can run these tasks."""


class PilotStatus(Struct, frozen=True):
    tag: str
    id: str
    state: str
    size: Size
    host: str
    submitted: float
    started: float | None
    ended: float | None
    for_hole: bool
    busy_cpus: int | None
    remark: str
    fault: str
    output: str | None


class Usage(Struct, frozen=True):
    used: float
    most: float | None


class SiteStatus(Struct, frozen=True):
    name: str
    kind: str
    reason: str
    pilots: list[PilotStatus]
    ended: list[PilotStatus]
    """The latest, and the last that failed."""
    limits: dict[str, Usage]
    """By the name of the setting. Core-hours include the whole walltime of pilots that have not ended."""
    error: str
    faults: int
    retry_at: float | None
    avoided: dict[str, str]
    """By host, why."""


class PilotsStatus(Struct, frozen=True):
    folder: str
    pid: int | None
    """Of the factory, if it runs."""
    demand: list[Demand] | None = None
    """None if it is not known."""
    cpus: int = 0
    free_cpus: int = 0
    """Of the pilots that have joined."""
    sites: list[SiteStatus] = []
    limits: dict[str, Usage] = {}
    budget_since: float | None = None
    error: str = ""
    notices: list[str] = []


def leave_word(folder: Path, word: Word) -> None:
    with suppress(OSError):
        write_privately(folder / _FILE, msgspec.json.encode(word))


def last_word(folder: Path) -> Word:
    try:
        return msgspec.json.decode((folder / _FILE).read_bytes(), type=Word)
    except (OSError, ValueError):
        return Word()


def read_status(folder: Path, settings: PilotSettings | None = None) -> PilotsStatus:
    """The sites of `settings` are shown even if no factory has used them."""
    word, pid, now = last_word(folder), holder(folder), time.time()
    if pid is None:
        word = Word(word.settings, error=word.error if word.failed else "")
    entries = read_entries(folder)
    settings = word.settings if pid and word.settings else settings or word.settings
    accounts = list(entries.accounts.values()) if entries else []
    unused = settings.sites.keys() - {each.name for each in accounts} if settings else set()
    accounts += [Account(name, settings.sites[name]) for name in sorted(unused) if settings]
    spent = entries.spent if entries else {}
    supply = word.supply or Supply([], [])
    members = {each.tag: each for each in supply.members}
    demand = [Demand(need, word.unfit.get(index, "")) for index, need in enumerate(supply.needs)]
    table = settings.pilots if settings else PilotsTable()
    return PilotsStatus(
        str(folder),
        pid,
        demand if word.supply else None,
        sum(each.resources.get("cpus", 0) for each in supply.members),
        sum(each.free.get("cpus", 0) for each in supply.members),
        [_site(each, spent.get(each.name, 0), word, members, now) for each in accounts],
        _limits_of_all(entries, table) if entries else {},
        entries.since if entries else None,
        word.error,
        word.notices,
    )


def as_last_seen(sites: list[PilotSite], folder: Path) -> list[PilotSite]:
    """With what the factory has learned of them, beside what their settings say."""
    word, entries = last_word(folder), read_entries(folder)
    settings = word.settings if entries and not word.is_stopping else None
    if word.failed:
        return [dataclasses.replace(each, obstacle=each.obstacle or word.error) for each in sites]
    if settings is None or entries is None:
        return sites
    accounts = {each.name: each for each in entries.accounts.values()}
    return [
        _as_last_seen(site, accounts[site.name], entries, settings.pilots) if site.name in accounts else site
        for site in sites
    ]


def _as_last_seen(site: PilotSite, account: Account, entries: Entries, table: PilotsTable) -> PilotSite:
    most, seconds = site.most, site.seconds
    if largest := account.largest:
        most = {CPUS: largest.cpus, GPUS: largest.gpus} | ({MEMORY: largest.memory} if largest.memory else {})
        seconds = int(usable(min(largest.seconds, seconds or largest.seconds))) + 1
    own = _site(account, entries.spent.get(account.name, 0), Word(), {}, time.time()).limits
    del own["max_calls_per_minute"]
    limits = [*own.items(), *_limits_of_all(entries, table).items()]
    reached = (
        f"{name} is reached" for name, each in limits if each.most is not None and each.used >= each.most
    )
    obstacle = site.obstacle or account.health.trouble() or next(reached, "")
    return PilotSite(site.name, most, seconds, account.coming(), obstacle)


def _site(account: Account, spent: float, word: Word, members: dict[str, Member], now: float) -> SiteStatus:
    health, site, records = account.health, account.settings, list(account.pilots.values())
    last_failed = [each for each in account.past if each.fault][-1:]
    past = [each for each in account.past if each in last_failed or each in account.past[-SHOWN_PAST:]]
    retry_at = max(health.paused_until, health.silent_until)
    limits = {
        "max_pilots": Usage(len(records), site.max_pilots),
        "max_queued": Usage(sum(each.state != "running" for each in records), site.max_queued),
        "max_core_hours": Usage(_hours(spent, records), site.max_core_hours),
        "max_calls_per_minute": Usage(
            sum(each > now - 60 for each in account.calls), site.max_calls_per_minute
        ),
    }
    return SiteStatus(
        account.name,
        site.kind,
        word.reasons.get(account.name, ""),
        [_pilot(each, members.get(each.tag)) for each in records],
        [_pilot(each, None) for each in past],
        limits,
        health.trouble(),
        health.faults,
        retry_at if retry_at > now else None,
        {host: health.suspects[host].why for host in health.avoided(now)},
    )


def _limits_of_all(entries: Entries, table: PilotsTable) -> dict[str, Usage]:
    records = [each for account in entries.accounts.values() for each in account.pilots.values()]
    return {
        "max_pilots": Usage(len(records), table.max_pilots),
        "max_core_hours": Usage(_hours(sum(entries.spent.values()), records), table.max_core_hours),
    }


def _hours(spent: float, records: list[Record]) -> float:
    return round((spent + sum(each.size.cpus * each.size.seconds for each in records)) / 3600, 3)


def _pilot(record: Record, member: Member | None) -> PilotStatus:
    return PilotStatus(
        record.tag,
        record.id,
        record.ending or record.state,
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


def _remark(record: Record, member: Member | None) -> str:
    if record.fault:
        return record.fault
    if record.is_sent and not (record.id or record.started or record.state == "queued"):
        return "the site never confirmed it" + ", and has accepted its cancellation" * bool(record.cancelled)
    if record.dismissal and record.ending != "completed":
        return f"{'cancelled' if record.ended else 'being cancelled'}, as {record.dismissal}"
    if member:
        return "" if member.takes_tasks else "takes no tasks now"
    if record.missing and not record.ended:
        return "the site does not list it"
    return "leaving" if record.left and not record.ended else record.reason
