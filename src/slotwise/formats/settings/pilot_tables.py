"""Reads `[pilots]` and `[sites]` together."""

from pathlib import Path

from msgspec import Struct

from slotwise.formats.settings.decoding import SettingError, decode
from slotwise.formats.settings.guest_checks import anchored, check_guests
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site, check_site

MOST_SITES = 1000


class _Tables(Struct):
    pilots: PilotsTable
    sites: dict[str, Site]


def read_pilots(pilots: object, sites: object, folder: Path) -> PilotSettings | None:
    """None if there is no site. Relative paths start from `folder`."""
    tables = decode(_Tables, {"pilots": pilots, "sites": sites})
    if len(tables.sites) > MOST_SITES:
        raise SettingError(("sites",), f"there may be {MOST_SITES:,} at most")
    if not (tables.sites or tables.pilots.discovery):
        return None
    for name, site in tables.sites.items():
        check_site(name, site)
    check_guests(tables.pilots)
    return PilotSettings(anchored(tables.pilots, folder), tables.sites)


def notices_of(settings: PilotSettings) -> list[str]:
    return [
        f"sites.{name}.partition is ignored, as HTCondor has none. "
        'To choose machines, use options = ["requirements = ..."].'
        for name, site in settings.sites.items()
        if site.kind == "htcondor" and site.partition and not site.grid_resource
    ]
