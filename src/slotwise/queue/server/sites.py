"""What the settings alone say of the pilots that each site can run."""

from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.model.snapshot import PilotSite
from slotwise.queue.demand import Ask


def pilot_sites(settings: PilotSettings, obstacle: str = "") -> list[PilotSite]:
    discovery = settings.pilots.discovery
    sites = settings.sites | ({"a discovered site": discovery.site} if discovery else {})
    return [PilotSite(name, _most(site), site.walltime, 0, obstacle) for name, site in sites.items()]


def refusal_by_sites(settings: PilotSettings, ask: Ask) -> str:
    """Empty if some site may do, or if sites are discovered."""
    misfits = {site.name: site.misfit(ask.resources, ask.limit) for site in pilot_sites(settings)}
    if settings.pilots.discovery or not all(misfits.values()):
        return ""
    return "; ".join(f"a pilot at {name} {misfit}" for name, misfit in misfits.items())


def _most(site: Site) -> dict[str, int]:
    stated = {CPUS: site.cpus, MEMORY: site.memory, GPUS: site.gpus}
    return {name: amount for name, amount in stated.items() if amount is not None}
