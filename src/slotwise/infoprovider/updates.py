"""The attributes that change, for the entries of a site's static LDIF. A BDII lays them over those."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from slotwise.infoprovider import attributes
from slotwise.infoprovider.condor_conf import ProviderConfig
from slotwise.infoprovider.ldif_entries import Entry, entry, split_dn
from slotwise.infoprovider.queues import Queues
from slotwise.model.snapshot import Snapshot

_CE: Final = "glueceuniqueid"
_SHARE: Final = "glue2shareid"
_MAPPING_QUEUE: Final = "GLUE2ComputingShareMappingQueue"


class Updates:
    def __init__(self, snapshot: Snapshot, config: ProviderConfig, static: Sequence[Entry]) -> None:
        self._formats = config.formats
        self._static = [(split_dn(each.dn), each) for each in static]
        self._elements = {
            name.id: _element_queue(name.id, each) for name, each in self._static if name.kind == _CE
        }
        shares = {name.id: each for name, each in self._static if name.kind == _SHARE}
        named = {*self._elements.values(), *(each.value(_MAPPING_QUEUE) for each in shares.values())} - {""}
        self.queues = Queues(snapshot, config, named)
        known = {*named, *self.queues.names, *(name.partition("@")[0] for name in self.queues.names)}
        self._shares = {
            id: each.value(_MAPPING_QUEUE) or _share_queue(id, known) for id, each in shares.items()
        }
        self._sharers = Counter(self._shares.values())
        self._policies: dict[str, list[str]] = {}
        for name, each in self._static:
            if name.kind == "glue2policyid":
                share = each.value("GLUE2MappingPolicyShareForeignKey") or split_dn(name.parent).id
                self._policies.setdefault(share, []).extend(each.values("GLUE2PolicyRule"))

    def entries(self) -> Iterator[Entry]:
        for name, static in self._static:
            if "glue1" in self._formats and name.kind == _CE:
                queue = self.queues[self._elements[name.id]]
                yield entry(static.dn, attributes.computing_element(self.queues, queue, static))
            elif "glue1" in self._formats and name.kind == "gluevoviewlocalid":
                element = split_dn(name.parent).id
                queue = self.queues[self._elements.get(element) or _element_queue(element, static)]
                rules = static.values("GlueCEAccessControlBaseRule") or [name.id]
                yield entry(static.dn, attributes.vo_view(self.queues, queue, rules))
            elif "glue2" in self._formats and name.kind == _SHARE:
                queue = self.queues[self._shares[name.id]]
                yield entry(static.dn, attributes.share(self.queues, queue, self._rules(name.id), static))
            elif "glue2" in self._formats and name.kind == "glue2managerid" and self.queues.snapshot.version:
                yield entry(static.dn, {"GLUE2ManagerProductVersion": self.queues.snapshot.version})

    def _rules(self, share: str) -> list[str]:
        """With no policy, a queue's only share has all its jobs, and each of several has the VO in its id."""
        queue = self._shares[share]
        if share in self._policies or self._sharers[queue] == 1 or not share.startswith(f"{queue}_"):
            return self._policies.get(share, [])
        return [share.removeprefix(f"{queue}_").partition("_")[0]]


def _element_queue(id: str, static: Entry) -> str:
    """An id is HOST:PORT/SERVICE-SCHEDULER-QUEUE."""
    if found := re.search("/[^/]*?-(?:condor|slurm)-(.+)", id):
        return found[1]
    return static.value("GlueCEName") or id.partition("/")[2].split("-", 2)[-1] or id


def _share_queue(id: str, known: set[str]) -> str:
    """An id is QUEUE_VO_SERVICE, and the queue's name may have underscores of its own."""
    fitting = [name for name in known if f"{id}_".startswith(f"{name}_")]
    return max(fitting, key=len, default=id.partition("_")[0])
