"""What the settings alone say that no site's pilot can run."""

from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.queue.demand import Ask


def refusal_by_sites(settings: PilotSettings, ask: Ask) -> str:
    """Empty if some site may do, or if sites are discovered."""
    obstacles = {name: _obstacle(site, ask) for name, site in settings.sites.items()}
    if settings.pilots.discovery or not all(obstacles.values()):
        return ""
    return "; ".join(f"a pilot at {name} {obstacle}" for name, obstacle in obstacles.items())


def _obstacle(site: Site, ask: Ask) -> str:
    most = {CPUS: site.cpus, MEMORY: site.memory, GPUS: site.gpus}
    for name, amount in ask.resources.items():
        if (has := most.get(name, 0)) is not None and amount > has:
            unit = "MB of memory" if name == MEMORY else name
            return f"has at most {has:,} {unit}, not {amount:,}"
    if ask.limit and site.walltime and ask.limit >= site.walltime:
        return f"lasts {site.walltime:,} s, which is too short for a limit of {ask.limit:,} s"
    return ""
