"""Offers from GLUE 1.3, in which a computing element is one queue and times are minutes."""

import re
from collections.abc import Iterator
from typing import Final

from slotwise.infoprovider.ldif_entries import Entry
from slotwise.pilots.discovery.offers import (
    Door,
    Limits,
    Offer,
    admits,
    by_key,
    figure,
    keys_of,
    of_class,
    split_address,
)

CLASSES: Final = ("GlueCE", "GlueCluster", "GlueSubCluster")
_KINDS: Final[dict[str, tuple[Door | None, str]]] = {
    r"/cream-|^cream": (None, "CREAM"),
    r"/nordugrid-|^arc": ("arc", "ARC"),
    r"^(ht)?condor": ("htcondor-ce", "HTCondor-CE"),
    r"/jobmanager|^lcg|^globus": (None, "Globus (gt2)"),
    r":9619/": ("htcondor-ce", "HTCondor-CE"),
}
"""By a pattern for the implementation's name followed by the element's id."""


def offers(entries: list[Entry], vo: str) -> Iterator[Offer]:
    clusters = by_key(of_class(entries, "GlueCluster"), "GlueClusterUniqueID")
    kinds = by_key(of_class(entries, "GlueSubCluster"), "GlueChunkKey")
    nodes = {
        key: max(some, key=lambda each: figure(each, "GlueSubClusterLogicalCPUs"))
        for key, some in kinds.items()
    }
    for element in of_class(entries, "GlueCE"):
        if admits(element.values("GlueCEAccessControlBaseRule"), vo):
            cluster = _foreign([element], "GlueClusterUniqueID")
            site = _foreign(clusters.get(cluster, []), "GlueSiteUniqueID") or _site_in(element.dn)
            yield _offer(element, site, nodes.get(f"GlueClusterUniqueID={cluster}", Entry("", {})))


def _offer(element: Entry, site: str, node: Entry) -> Offer:
    id = element.value("GlueCEUniqueID")
    implementation = element.value("GlueCEImplementationName").strip()
    known = (kind for pattern, kind in _KINDS.items() if re.search(pattern, f"{implementation} {id}".lower()))
    door, interface = next(known, (None, implementation))
    host, port, _ = split_address(id)
    # An ARC element names its GridFTP port, but HTCondor speaks only to the REST service beside it.
    port, path = (443, "/arex") if door == "arc" else (port, "")
    queue = element.value("GlueCEName").strip()
    state = element.value("GlueCEStateStatus").strip().lower() or "of unknown state"
    data = element.value("GlueCEInfoDataDir").strip()
    return Offer(site, host, port, path, queue, door, interface, state, _limits(element, node), data)


def _limits(element: Entry, node: Entry) -> Limits:
    minutes = figure(element, "GlueCEPolicyMaxWallClockTime") or figure(element, "GlueCEPolicyMaxCPUTime")
    return Limits(
        seconds=minutes * 60,
        cpus=figure(element, "GlueCEPolicyMaxSlotsPerJob"),
        jobs=figure(element, "GlueCEPolicyMaxTotalJobs"),
        queued=figure(element, "GlueCEPolicyMaxWaitingJobs"),
        node_cpus=figure(node, "GlueHostArchitectureSMPSize"),
        node_memory=figure(node, "GlueHostMainMemoryRAMSize"),
        size=figure(element, "GlueCEInfoTotalCPUs") or figure(element, "GlueCEPolicyAssignedJobSlots"),
    )


def _foreign(entries: list[Entry], kind: str) -> str:
    keys = (key.partition("=") for each in entries for key in keys_of(each, "GlueForeignKey"))
    return next((value for name, _, value in keys if name.lower() == kind.lower()), "")


def _site_in(dn: str) -> str:
    names = re.findall(r"(?i)mds-vo-name=([^,]+)", dn)
    return next((name for name in names if name.lower() not in ("resource", "local")), "")
