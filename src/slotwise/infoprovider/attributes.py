"""A queue's figures under their GLUE names, and as updates for the entries of a site's static LDIF.

Times are minutes in GLUE 1's limits, and seconds elsewhere.

## The attributes of static entries

- A `GlueCEUniqueID` has all the jobs of its queue. That is what follows `-condor-` or `-slurm-` in the id, or
  else its `GlueCEName`.
- A `GlueVOViewLocalID` has the jobs of its parent's queue that its `GlueCEAccessControlBaseRule` admits.
- A `GLUE2ShareID` has the queue in its `GLUE2ComputingShareMappingQueue`, or else the longest name that
  starts the id. It has the jobs that its mapping policy admits. Without one it has all, or those of the VO in
  its id if the queue has several shares.

Rules are such as `VO:atlas`, `VOMS:/atlas/Role=production`, `DENY:...` and `ALL`. An HTCondor job's VO is the
first there is of `vo_attribute`, `x509UserProxyVOName`, `VO`, the top of `AcctGroup`, and its owner's Unix
group. In other sources it is the job's group or account. A schedd goes by `name@host` or by `name`.

A limit that is not set leaves the static figure alone, unless that is the placeholder {PLACEHOLDER}. Then cpu
time is the wall time, a default is the maximum, memory is the largest slot's, and slots per job are the
queue's slots. Unlimited wall time is 35791394 minutes, the most whose seconds fit 32 bits.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final

from slotwise.formats.ldif_entries import Entry, Value, entry, split_dn
from slotwise.infoprovider.condor_conf import STATES, ProviderConfig
from slotwise.infoprovider.queues import GlueQueue, GlueQueues
from slotwise.model.snapshot import Snapshot

Attributes = dict[str, Value]

PLACEHOLDER: Final = "999999999"
"""What static files have for a limit that a provider is to fill in."""
UNLIMITED: Final = (2**31 - 1) // 60 * 60
"""The most whole minutes whose seconds fit the 32-bit integers of GLUE's readers."""
NO_STATIC: Final = Entry("", {})

_CE: Final = "glueceuniqueid"
_SHARE: Final = "glue2shareid"
_MAPPING_QUEUE: Final = "GLUE2ComputingShareMappingQueue"
_GLUE1_LIMITS: Final = {
    "GlueCEPolicyMaxCPUTime": "MaxCPUTime",
    "GlueCEPolicyMaxWallClockTime": "MaxWallClockTime",
    "GlueCEPolicyMaxObtainableCPUTime": "MaxCPUTime",
    "GlueCEPolicyMaxObtainableWallClockTime": "MaxWallClockTime",
    "GlueCEPolicyMaxSlotsPerJob": "MaxSlotsPerJob",
}
_GLUE2_LIMITS: Final = {
    "GLUE2ComputingShareDefaultCPUTime": "DefaultCPUTime",
    "GLUE2ComputingShareDefaultWallTime": "DefaultWallClockTime",
    "GLUE2ComputingShareMaxCPUTime": "MaxCPUTime",
    "GLUE2ComputingShareMaxWallTime": "MaxWallClockTime",
    "GLUE2ComputingShareMaxMainMemory": "MaxMainMemory",
    "GLUE2ComputingShareMaxSlotsPerJob": "MaxSlotsPerJob",
    "GLUE2ComputingShareMaxVirtualMemory": "MaxVirtualMemory",
    "GLUE2ComputingShareGuaranteedMainMemory": "GuaranteedMainMemory",
    "GLUE2ComputingShareGuaranteedVirtualMemory": "GuaranteedVirtualMemory",
}


class Updates:
    """The attributes that change, for each static entry that has some. A BDII lays them over those."""

    def __init__(self, snapshot: Snapshot, config: ProviderConfig, static: Sequence[Entry]) -> None:
        self._formats = config.formats
        self._static = [(split_dn(each.dn), each) for each in static]
        self._elements = {
            name.id: _element_queue(name.id, each) for name, each in self._static if name.kind == _CE
        }
        shares = {name.id: each for name, each in self._static if name.kind == _SHARE}
        named = {*self._elements.values(), *(each.value(_MAPPING_QUEUE) for each in shares.values())} - {""}
        self.queues = GlueQueues(snapshot, config, named)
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
                yield entry(static.dn, _computing_element(self.queues, queue, static))
            elif "glue1" in self._formats and name.kind == "gluevoviewlocalid":
                element = split_dn(name.parent).id
                queue = self.queues[self._elements.get(element) or _element_queue(element, static)]
                rules = static.values("GlueCEAccessControlBaseRule") or [name.id]
                yield entry(static.dn, _vo_view(self.queues, queue, rules))
            elif "glue2" in self._formats and name.kind == _SHARE:
                queue = self.queues[self._shares[name.id]]
                yield entry(static.dn, computing_share(self.queues, queue, self._rules(name.id), static))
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


def product(snapshot: Snapshot) -> str:
    """The scheduler's name as GLUE's readers know it."""
    if snapshot.traits.runs_slotwise:
        return "slotwise"
    return "condor" if snapshot.traits.has_schedds else snapshot.source


def _computing_element(queues: GlueQueues, queue: GlueQueue, static: Entry) -> Attributes:
    limits = _limits(queue, _GLUE1_LIMITS, static)
    return {
        "GlueCEInfoLRMSType": product(queues.snapshot),
        "GlueCEInfoLRMSVersion": queues.snapshot.version,
        "GlueCEPolicyMaxRunningJobs": queue.capacity.slots,
        "GlueCEPolicyAssignedJobSlots": queue.capacity.slots,
        "GlueCEInfoTotalCPUs": queue.capacity.cpus,
        "GlueCEStateFreeCPUs": queue.capacity.free_cpus,
        **_vo_view(queues, queue, rules=()),
        **{name: limit // 60 if name.endswith("Time") else limit for name, limit in limits.items()},
        "GlueCEStateStatus": queue.state,
    }


def _vo_view(queues: GlueQueues, queue: GlueQueue, rules: Sequence[str]) -> Attributes:
    attributes: Attributes = {"GlueCEStateFreeJobSlots": queue.capacity.free_slots}
    if not (demand := queues.demand(queue, rules)):
        return attributes
    load, waits = demand
    return attributes | {
        "GlueCEStateWaitingJobs": load.waiting,
        "GlueCEStateRunningJobs": load.running,
        "GlueCEStateTotalJobs": load.running + load.waiting,
        "GlueCEStateEstimatedResponseTime": waits.average,
        "GlueCEStateWorstResponseTime": waits.worst,
    }


def computing_share(
    queues: GlueQueues, queue: GlueQueue, rules: Sequence[str], static: Entry = NO_STATIC
) -> Attributes:
    stated = static.value("GLUE2ComputingShareServingState").capitalize()
    state = queue.state or (stated if stated in STATES else STATES[0])
    attributes: Attributes = {
        **_limits(queue, _GLUE2_LIMITS, static),
        "GLUE2ComputingShareServingState": state.lower(),
        "GLUE2ComputingShareMaxRunningJobs": queue.capacity.slots,
        "GLUE2ComputingShareFreeSlots": queue.capacity.free_slots,
    }
    if not (demand := queues.demand(queue, rules)):
        return attributes
    load, waits = demand
    return attributes | {
        "GLUE2ComputingShareWaitingJobs": load.waiting,
        "GLUE2ComputingShareRunningJobs": load.running,
        "GLUE2ComputingShareTotalJobs": load.running + load.waiting,
        "GLUE2ComputingShareUsedSlots": load.used_cpus,
        "GLUE2ComputingShareRequestedSlots": load.requested_cpus,
        "GLUE2ComputingShareEstimatedAverageWaitingTime": waits.average,
        "GLUE2ComputingShareEstimatedWorstWaitingTime": waits.worst,
    }


def mandatory_limits(queue: GlueQueue, swap: int | None) -> Attributes:
    """What EGI's profile requires of a share, as it follows from the nodes and the limits that are set."""
    names = ("DefaultWallClockTime", "DefaultCPUTime", "MaxSlotsPerJob", "MaxMainMemory")
    limits: dict[str, int | None] = {
        name: queue.limits.get(name) or _implied(queue, name) or None for name in names
    }
    memory = max(limits["MaxMainMemory"] or 0, queue.capacity.largest_memory)
    limits["MaxVirtualMemory"] = memory + swap if memory and swap is not None else None
    limits |= {"GuaranteedMainMemory": 0, "GuaranteedVirtualMemory": 0}
    return {attribute: limits[name] for attribute, name in _GLUE2_LIMITS.items() if name in limits}


def _limits(queue: GlueQueue, names: dict[str, str], static: Entry) -> dict[str, int]:
    """One that nobody sets replaces a placeholder, but not a figure in the static file."""
    limits = {}
    for attribute, setting in names.items():
        if setting in queue.limits:
            limits[attribute] = queue.limits[setting]
        elif static.value(attribute) == PLACEHOLDER and (implied := _implied(queue, setting)):
            limits[attribute] = implied
    return limits


def _implied(queue: GlueQueue, setting: str) -> int:
    if setting.endswith("Time"):
        wall = queue.limits.get("MaxWallClockTime", UNLIMITED)
        return queue.limits.get("MaxCPUTime", wall) if "CPU" in setting else wall
    if setting == "MaxSlotsPerJob":
        return queue.capacity.slots
    return queue.capacity.largest_memory if setting == "MaxMainMemory" else 0
