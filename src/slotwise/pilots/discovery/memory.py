"""The offers that earlier starts took, kept so that a factory can always find the pilots it has sent."""

from pathlib import Path
from typing import Final

import msgspec

from slotwise.common.files import open_output
from slotwise.errors import InputError
from slotwise.formats.settings.pilots import DiscoveryTable
from slotwise.pilots.discovery.offers import Offer

KEPT_FOR: Final = 30 * 86400
"""Longer than sites let a job wait and run."""


class Memory(msgspec.Struct, frozen=True):
    source: str = ""
    vo: str = ""
    latest: list[str] = []
    """The names of those that the source last offered."""
    offers: dict[str, tuple[Offer, float]] = {}
    """Each with the last start at which it was in use."""

    def offered(self, table: DiscoveryTable) -> list[Offer]:
        is_same = (self.source, self.vo) == (table.source, table.vo)
        return [self.offers[name][0] for name in self.latest] if is_same else []

    def updated(self, table: DiscoveryTable, taken: dict[str, Offer], now: float) -> "Memory":
        # A factory may have run for months since it noted an offer, so time counts from when it is dropped.
        dropped = {name: (self.offers[name][0], now) for name in self.latest}
        older = {name: each for name, each in self.offers.items() if now - each[1] < KEPT_FOR}
        offers = older | dropped | {name: (offer, now) for name, offer in taken.items()}
        return Memory(table.source, table.vo, list(taken), offers)


def recall(path: Path) -> Memory:
    try:
        return msgspec.json.decode(path.read_bytes(), type=Memory)
    except FileNotFoundError:
        return Memory()
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(f"cannot read the sites discovered earlier: {error}", path) from None


def keep(memory: Memory, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open_output(path, private=True) as file:
        file.write(msgspec.json.encode(memory))
