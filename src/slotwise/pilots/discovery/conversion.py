"""Makes a site of an offer. What the site publishes can lower the template's limits, never raise them."""

import socket
from typing import Final

from msgspec.structs import asdict, replace

from slotwise.formats.settings.pilots import Site
from slotwise.pilots.discovery.offers import USUAL_PORTS, Limits, Offer, least

USUAL_CPUS: Final = 8
"""The size of multi-core job for which grid sites make room."""
USUAL_WALLTIME: Final = 4 * 3600
LARGEST_SITE: Final = 1_000_000


def site_of(offer: Offer, template: Site) -> Site:
    site = _counted(Site(**asdict(template)), offer.limits)
    if offer.door == "slurm":  # it tells its nodes and limits itself
        is_here = offer.host in (socket.gethostname().lower(), socket.getfqdn().lower())
        return replace(site, kind="slurm", ssh=None if is_here else offer.host, partition=offer.queue)
    resource, queue = _route(offer)
    return replace(_shaped(site, offer.limits), grid_resource=resource, partition=queue or site.partition)


def _route(offer: Offer) -> tuple[str, str]:
    """The grid resource, and the queue behind it."""
    host, queue = offer.host, offer.queue
    address = f"{host}:{offer.port or USUAL_PORTS[offer.door or '']}"
    if offer.door == "arc":
        return f"arc https://{address}{offer.path or '/arex'}", queue
    # A pool with a schedd for each queue publishes the schedds' names.
    if queue.rpartition("@")[2].lower() == host or (offer.door == "htcondor" and {"@", "."} & set(queue)):
        return f"condor {queue} {address}", ""
    return f"condor {host} {address}", queue


def _counted(site: Site, limits: Limits) -> Site:
    return replace(
        site,
        max_pilots=site.max_pilots and least([site.max_pilots, limits.jobs]),
        max_queued=least([site.max_queued or site.max_pilots, limits.queued]) or None,
        size=site.size or min(limits.size, LARGEST_SITE) or None,
    )


def _shaped(site: Site, limits: Limits) -> Site:
    most = least([limits.cpus, limits.node_cpus])
    cpus = least([site.cpus or max(USUAL_CPUS, site.min_cpus), most]) if most else site.cpus
    if site.memory and site.cpus and cpus:
        memory = site.memory * cpus // site.cpus
    else:
        memory = site.memory or (limits.node_cpus and limits.node_memory * (cpus or 1) // limits.node_cpus)
    return replace(
        site,
        cpus=cpus,
        min_cpus=least([site.min_cpus, cpus]),
        memory=least([memory, limits.memory, limits.node_memory]) if memory else None,
        walltime=least([site.walltime or USUAL_WALLTIME, limits.seconds])
        if limits.seconds
        else site.walltime,
    )
