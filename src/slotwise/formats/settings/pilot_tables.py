"""Reads `[pilots]` and `[sites]` together."""

import os
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from slotwise.formats.settings.decoding import SettingError, decode
from slotwise.formats.settings.guest_checks import anchored, check_guests
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site, check_site
from slotwise.formats.settings.site_options import one_cluster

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
    return _with_cluster(anchored(tables.pilots, folder), tables.sites)


def _with_cluster(table: PilotsTable, sites: dict[str, Site]) -> PilotSettings:
    """It goes into the sites' options, so that a server that starts from another shell finds its pilots."""
    unnamed = [
        name for name, site in sites.items() if site.kind == "slurm" and not (site.ssh or site.cluster)
    ]
    cluster = os.environ.get("SLURM_CLUSTERS", "") if table.slurm_cluster is None else table.slurm_cluster
    if not unnamed:
        return PilotSettings(table, sites)
    option = [f"--clusters={cluster}"] if one_cluster(cluster, "SLURM_CLUSTERS") else []
    named = {name: replace(sites[name], options=(*sites[name].options, *option)) for name in unnamed}
    return PilotSettings(replace(table, slurm_cluster=cluster), sites | named)


def notices_of(settings: PilotSettings) -> list[str]:
    return [
        f"sites.{name}.partition is ignored, as HTCondor has none. "
        'To choose machines, use options = ["requirements = ..."].'
        for name, site in settings.sites.items()
        if site.kind == "htcondor" and site.partition and not site.grid_resource
    ]
