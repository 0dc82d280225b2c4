"""Takes every pilot of a ledger off its site, and makes sure that it has gone."""

import time
from contextlib import closing
from pathlib import Path
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site
from slotwise.pilots.clock import steady_time
from slotwise.pilots.customer import Payload
from slotwise.pilots.factory import Factory
from slotwise.pilots.facts import Pilot
from slotwise.pilots.ledger import Ledger, holder, read_entries
from slotwise.pilots.report import last_word
from slotwise.pilots.running import TICK, RealWorld
from slotwise.pilots.sites import log_out
from slotwise.pilots.steward import Steward
from slotwise.queue.requests import Survey
from slotwise.queue.supply import Supply

TRIES: Final = 3


class Stopped(Struct, frozen=True):
    cancelled: int = 0
    left: dict[str, str] = {}
    """By site, why something may still be there."""
    ended: list[str] = []
    """The tags of those whose sites say that they have ended."""
    notices: list[str] = []


class Nobody:
    """The customer of a factory that only clears up."""

    pilots_join = False

    def start(self) -> None: ...

    def survey(self, news: Survey, pilots: list[Pilot]) -> Supply:
        return Supply([], [])

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        raise UnreachableError("the factory is stopping")

    def close(self) -> None: ...


def stop_folder(folder: Path, timeout: float, renew_budget: bool) -> Stopped:
    """Its factory, if it has one, has been told to end, and may take some of the pilots along."""
    world, entries = RealWorld(folder), read_entries(folder)
    accounts = list(entries.accounts.values()) if entries else []
    if (ledger := world.take_ledger(timeout)) is None:
        raise UnreachableError(f"the factory (pid {holder(folder)}) has not ended in {timeout:g} s")
    with closing(ledger):
        if settings := last_word(folder).settings:  # if the ledger was lost, these are searched
            for name, site in settings.sites.items():
                ledger.enrol(name, site)
        stopped = stop_all(ledger, world, timeout)
        if renew_budget:
            ledger.renew_budget(steady_time())
            ledger.save()
    gone = sum(len(each.pilots) for each in accounts if each.name not in stopped.left)
    return replace(stopped, cancelled=max(gone, stopped.cancelled))


def stop_all(ledger: Ledger, world: RealWorld, timeout: float) -> Stopped:
    """Each site is tried afresh, as the user may just have logged in."""
    for account in ledger.entries.accounts.values():
        account.health.note_answer()
        for record in account.pilots.values():
            record.cancel_at, record.cancels = 0, 0
    return wind_up(Factory(PilotSettings(PilotsTable(), {}), ledger, Nobody(), world), world, timeout)


def wind_up(factory: Factory, world: RealWorld, timeout: float) -> Stopped:
    deadline, stewards = time.monotonic() + timeout, list(factory.stewards.values())
    tags: set[str] = set()
    while not factory.step_to_stop(steady_time()):
        tags.update(each.tag for each in factory.pilots())
        hopeless = (each.account.health.silences >= TRIES for each in stewards if each.account.is_used)
        if time.monotonic() > deadline or all(hopeless):
            break
        world.wait(TICK / 4)
    left = {each.account.name: _remains(each) for each in stewards if each.account.is_used}
    hosts_in_use = {each.account.settings.ssh for each in stewards if each.account.is_used}
    for site in (each.account.settings for each in stewards):
        if site.ssh not in hosts_in_use:
            log_out(site, world.folder)
    ended = sorted(tag for each in stewards for tag in each.roll.untold)
    kept = [
        f"{each.account.name}: files that tasks wrote are kept in {folder}"
        for each in stewards
        for folder in each.kept
    ]
    return Stopped(len(tags) - len(factory.pilots()), left, ended, kept)


def _remains(steward: Steward) -> str:
    account = steward.account
    why = account.health.silence or ("it does not answer" if steward.line.call else "the time ran out")
    ids = [each.id or each.tag for each in account.pilots.values()]
    more = f" and {len(ids) - 10:,} more" * (len(ids) > 10)
    return f"{why}; " + (f"these may remain: {', '.join(ids[:10])}{more}" if ids else "files may remain")
