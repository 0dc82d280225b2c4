"""Probes several sites at once, through the service's hub if it has the same address, or else its own."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

from slotwise.common.batch_system import Size
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site
from slotwise.pilots.agent import agent_command
from slotwise.pilots.check import Agent, Checked, Probe
from slotwise.pilots.customer import Payload
from slotwise.pilots.keys import hub_address_and_secrets
from slotwise.pilots.ledger import holder
from slotwise.pilots.queue_customer import require_dask
from slotwise.pilots.report import last_word
from slotwise.pilots.running import RealWorld, with_all_sites
from slotwise.pilots.sites import log_in

TIME_TO_LISTEN: Final = 10.0


def check_sites(
    settings: PilotSettings, only: str | None, folder: Path, timeout: float, say: Callable[[str], None]
) -> list[Checked]:
    folder.mkdir(0o700, parents=True, exist_ok=True)
    sites, world = _chosen(with_all_sites(settings, folder, say).sites, only), RealWorld(folder)
    results = [_log_in(name, site, folder) for name, site in sites.items()]
    reached = [each for each in results if not each.failed]
    with _agent(settings.pilots, folder) as agent, world.ended_by_signals():
        if reached:
            say(f"Probing {', '.join(each.site for each in reached)}, for up to {timeout:g} s.")
        probes = [Probe(each, sites[each.site], agent, world) for each in reached]
        for outcome in [world.launch(partial(probe.run, timeout)) for probe in probes]:
            outcome.result()
    if world.is_ending:
        for left in filter(None, (each.left for each in results)):
            say(left)
        raise KeyboardInterrupt
    return results


def _chosen(sites: dict[str, Site], only: str | None) -> dict[str, Site]:
    if not sites:
        raise InputError("no site was discovered")
    if only is not None and only not in sites:
        raise InputError(f"there is no site {only}; choose from {', '.join(sites)}")
    return sites if only is None else {only: sites[only]}


def _log_in(name: str, site: Site, folder: Path) -> Checked:
    result = Checked(name)
    if site.ssh:
        try:
            log_in(name, site, folder)
            result.passed.append("log in")
        except UnreachableError as error:
            result.fail("log in", str(error))
    return result


@contextmanager
def _agent(table: PilotsTable, folder: Path) -> Iterator[Agent | None]:
    if table.demand != "queue":
        yield None
        return
    require_dask()
    with ExitStack() as opened:
        if _is_served(table, folder):
            address, secrets = hub_address_and_secrets(folder, table.contact, table.port)
        else:
            from slotwise.pilots.hub import Hub

            own = Path(opened.enter_context(TemporaryDirectory(prefix="check-", dir=folder)))
            hub = opened.enter_context(Hub(own, table.contact, table.port, None))
            address, secrets = hub.address, hub.secrets

        def agent(site: Site, size: Size) -> Payload:
            return Payload(agent_command(address, site, table, size, probe=True), secrets)

        yield agent


def _is_served(table: PilotsTable, folder: Path) -> bool:
    """A service that is just starting is waited for, since it would want the same port."""
    deadline = time.monotonic() + TIME_TO_LISTEN
    while holder(folder) and time.monotonic() < deadline:
        word = last_word(folder)
        if word.settings and word.supply and not word.is_stopping:
            return (word.settings.pilots.contact, word.settings.pilots.port) == (table.contact, table.port)
        time.sleep(0.1)
    return False
