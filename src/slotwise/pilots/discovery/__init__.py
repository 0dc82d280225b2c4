"""Sites from GLUE: those of a VO that are in production and on the allow list.

A site that was taken once and is offered no more stays, with room for no pilot, so that those it
still has are adopted and stopped like any others.
"""

import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import DiscoveryTable, PilotSettings
from slotwise.pilots.discovery import glue1, glue2
from slotwise.pilots.discovery.conversion import site_of
from slotwise.pilots.discovery.memory import Memory, keep, recall
from slotwise.pilots.discovery.offers import Offer
from slotwise.pilots.discovery.sources import allow_list, entries_of

Say = Callable[[str], None]

_MEMORY = "discovered.json"


def with_discovered(settings: PilotSettings, folder: Path, say: Say) -> PilotSettings:
    """`folder` is the factory's own. A site in the settings goes before a discovered one of its name."""
    if not (table := settings.pilots.discovery):
        return settings
    memory = recall(folder / _MEMORY)
    taken = _choose(table, memory, lambda notice: say(_plain(notice)))
    memory = memory.updated(table, taken, time.time())
    keep(memory, folder / _MEMORY)
    closed = replace(table.site, max_pilots=0)
    found = {
        name: site_of(offer, table.site if name in taken else closed)
        for name, (offer, _) in sorted(memory.offers.items())
    }
    return replace(settings, sites=found | settings.sites)


def discovered(folder: Path) -> dict[str, Offer]:
    """By a site's name, what GLUE said of it."""
    return {name: offer for name, (offer, _) in recall(folder / _MEMORY).offers.items()}


def _choose(table: DiscoveryTable, memory: Memory, say: Say) -> dict[str, Offer]:
    if not (patterns := allow_list(table)):
        say('no site is discovered, as the allow list is empty; allow = ["*"] takes every one')
        return {}
    try:
        offers = _offers(table)
    except (InputError, UnreachableError) as error:
        if not memory.offers:
            raise type(error)(_plain(str(error))) from None
        say(f"{error}; going on with the sites that were discovered before")
        return _usable(_allowed(memory.offered(table), patterns), say)
    for pattern in patterns:
        if not any(offer.matches(pattern) for offer in offers):
            say(f"{pattern} is on the allow list, but no such site serves the VO {table.vo}")
    return _usable(_allowed(offers, patterns), say)


def _offers(table: DiscoveryTable) -> list[Offer]:
    """Where both versions describe an endpoint, GLUE 2 is believed."""
    entries = entries_of(table)
    classes = {name.lower() for each in entries for name in each.values("objectClass")}
    if not classes & {"gluece", "glue2computingshare"}:  # as a BDII answers while it starts
        raise InputError("it describes no computing element or share", table.source)
    newer = [offer for offer in glue2.offers(entries, table.vo) if offer.host]
    known = {(offer.host, offer.door) for offer in newer}
    older = (offer for offer in glue1.offers(entries, table.vo) if offer.host)
    return [*newer, *(offer for offer in older if (offer.host, offer.door) not in known)]


def _allowed(offers: list[Offer], patterns: list[str]) -> list[Offer]:
    return [offer for offer in offers if any(map(offer.matches, patterns))]


def _usable(offers: list[Offer], say: Say) -> dict[str, Offer]:
    usable = {offer.name: offer for offer in reversed(offers) if not offer.obstacle()}
    # An ARC service lists half a dozen other interfaces beside the one that serves.
    with_door = {(offer.host, offer.queue) for offer in offers if offer.door}
    left_out = {
        f"{offer.host}/{offer.queue}".rstrip("/"): offer.obstacle()
        for offer in offers
        if offer.name not in usable and (offer.door or (offer.host, offer.queue) not in with_door)
    }
    for name, obstacle in left_out.items():
        say(f"{name} is left out: {obstacle}")
    return usable


def _plain(notice: str) -> str:
    return "".join(each if each.isprintable() else "?" for each in notice[:600])
