"""Offers from GLUE 2.0: a share that admits the VO, through each endpoint that leads to it."""

import re
from collections.abc import Iterator
from typing import Final

from slotwise.errors import InputError
from slotwise.infoprovider.ldif_entries import Entry
from slotwise.pilots.discovery.offers import (
    Door,
    Limits,
    Offer,
    admits,
    by_key,
    figure,
    keys_of,
    least,
    of_class,
    split_address,
)

CLASSES: Final = (
    *("GLUE2ComputingService", "GLUE2ComputingEndpoint", "GLUE2ComputingShare", "GLUE2ComputingManager"),
    *("GLUE2ExecutionEnvironment", "GLUE2MappingPolicy", "GLUE2AccessPolicy"),
)
MOST_ENDPOINTS: Final = 256
"""Of one service. Each of its shares may go with every one."""
_DOORS: Final[dict[str, Door]] = {
    "org.opensciencegrid.htcondorce": "htcondor-ce",
    "org.nordugrid.arcrest": "arc",
    "org.slotwise.htcondor": "htcondor",
    "org.slotwise.slurm": "slurm",
}
_RETIRED: Final = {"org.glite.ce.cream": "CREAM", "org.globus.gram": "Globus (gt2)"}
_NOTHING: Final = Entry("", {})


def offers(entries: list[Entry], vo: str) -> Iterator[Offer]:
    tree = _Tree(entries, vo)
    for share in of_class(entries, "GLUE2ComputingShare"):
        yield from tree.offers_of(share)


class _Tree:
    def __init__(self, entries: list[Entry], vo: str) -> None:
        def index(kind: str, *keys: str) -> dict[str, list[Entry]]:
            return by_key(of_class(entries, f"GLUE2{kind}"), *(f"GLUE2{key}" for key in keys))

        def verdicts(kind: str, key: str) -> dict[str, bool]:
            return {
                id: admits((rule for each in some for rule in each.values("GLUE2PolicyRule")), vo)
                for id, some in index(kind, key).items()
            }

        self._services = index("ComputingService", "ServiceID")
        self._endpoints = index("ComputingEndpoint", "EndpointID")
        self._endpoints_of = index("ComputingEndpoint", "EndpointServiceForeignKey")
        self._managers = index("ComputingManager", "ManagerServiceForeignKey")
        self._nodes = index("ExecutionEnvironment", "ResourceID")
        self._mapped = verdicts("MappingPolicy", "MappingPolicyShareForeignKey")
        self._admitted = verdicts("AccessPolicy", "AccessPolicyEndpointForeignKey")

    def offers_of(self, share: Entry) -> Iterator[Offer]:
        service = share.value("GLUE2ShareServiceForeignKey").strip()
        site = _first(self._services, service).value("GLUE2ServiceAdminDomainForeignKey").strip()
        site = site or "".join(re.findall(r"(?i)GLUE2DomainID=([^,]+)", share.dn)[:1])
        queue = share.value("GLUE2ComputingShareMappingQueue").strip()
        for endpoint in self._ways_to(share, service):
            if self._admits(share, endpoint):
                interface = endpoint.value("GLUE2EndpointInterfaceName").strip().lower()
                address = split_address(endpoint.value("GLUE2EndpointURL"))
                kind = _DOORS.get(interface), _RETIRED.get(interface, interface)
                yield Offer(
                    site, *address, queue, *kind, _state(share, endpoint), self._limits(share, service)
                )

    def _ways_to(self, share: Entry, service: str) -> list[Entry]:
        ids = keys_of(share, "GLUE2ShareEndpointForeignKey", "GLUE2ComputingShareComputingEndpointForeignKey")
        endpoints = [_first(self._endpoints, id) for id in ids] or self._endpoints_of.get(service, [])
        if len(endpoints) > MOST_ENDPOINTS:
            raise InputError(f"the service {service[:80]!r} has more than {MOST_ENDPOINTS} endpoints")
        return endpoints

    def _admits(self, share: Entry, endpoint: Entry) -> bool:
        """One policy at least must let the VO in, and neither keep it out."""
        mapped = self._mapped.get(share.value("GLUE2ShareID").strip())
        admitted = self._admitted.get(endpoint.value("GLUE2EndpointID").strip())
        return {mapped, admitted} - {None} == {True}

    def _limits(self, share: Entry, service: str) -> Limits:
        def own(*names: str) -> int:
            return figure(share, *(f"GLUE2ComputingShare{name}" for name in names))

        ids = keys_of(
            share, "GLUE2ShareResourceForeignKey", "GLUE2ComputingShareExecutionEnvironmentForeignKey"
        )
        kinds = [_first(self._nodes, id) for id in ids]
        node = max(kinds, key=_all_cpus, default=_NOTHING)
        whole = figure(_first(self._managers, service), "GLUE2ComputingManagerTotalLogicalCPUs")
        return Limits(
            seconds=own("MaxWallTime") or own("MaxCPUTime"),
            cpus=own("MaxSlotsPerJob"),
            memory=own("MaxMainMemory"),
            jobs=own("MaxTotalJobs"),
            queued=own("MaxWaitingJobs"),
            node_cpus=figure(node, "GLUE2ExecutionEnvironmentLogicalCPUs"),
            node_memory=figure(node, "GLUE2ExecutionEnvironmentMainMemorySize"),
            size=least([whole, sum(map(_all_cpus, kinds))]),
        )


def _first(index: dict[str, list[Entry]], key: str) -> Entry:
    return index.get(key, [_NOTHING])[0]


def _all_cpus(kind: Entry) -> int:
    cpus = figure(kind, "GLUE2ExecutionEnvironmentLogicalCPUs")
    return cpus * figure(kind, "GLUE2ExecutionEnvironmentTotalInstances")


def _state(share: Entry, endpoint: Entry) -> str:
    states = [
        share.value("GLUE2ComputingShareServingState"),
        *(endpoint.value(f"GLUE2Endpoint{name}") for name in ("ServingState", "QualityLevel", "HealthState")),
    ]
    words = (state.strip().lower() for state in states)
    return next((word for word in words if word not in ("", "production", "ok", "warning")), "production")
