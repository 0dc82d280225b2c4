"""A queue's figures under their GLUE names. Times are minutes in GLUE 1's limits, and seconds elsewhere."""

from collections.abc import Sequence
from typing import Final

from slotwise.infoprovider.ldif_entries import Entry, Value
from slotwise.infoprovider.queues import Queue, Queues
from slotwise.infoprovider.settings import STATES
from slotwise.model.snapshot import Snapshot

Attributes = dict[str, Value]

PLACEHOLDER: Final = "999999999"
"""What static files have for a limit that a provider is to fill in."""
UNLIMITED: Final = (2**31 - 1) // 60 * 60
"""The most whole minutes whose seconds fit the 32-bit integers of GLUE's readers."""
NO_STATIC: Final = Entry("", {})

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


def product(snapshot: Snapshot) -> str:
    return {"htcondor": "condor", "replay": "slotwise", "queue": "slotwise"}.get(
        snapshot.source, snapshot.source
    )


def computing_element(queues: Queues, queue: Queue, static: Entry) -> Attributes:
    limits = _limits(queue, _GLUE1_LIMITS, static)
    return {
        "GlueCEInfoLRMSType": product(queues.snapshot),
        "GlueCEInfoLRMSVersion": queues.snapshot.version,
        "GlueCEPolicyMaxRunningJobs": queue.capacity.slots,
        "GlueCEPolicyAssignedJobSlots": queue.capacity.slots,
        "GlueCEInfoTotalCPUs": queue.capacity.cpus,
        "GlueCEStateFreeCPUs": queue.capacity.free_cpus,
        **vo_view(queues, queue, ()),
        **{name: limit // 60 if name.endswith("Time") else limit for name, limit in limits.items()},
        "GlueCEStateStatus": queue.state,
    }


def vo_view(queues: Queues, queue: Queue, rules: Sequence[str]) -> Attributes:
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


def share(queues: Queues, queue: Queue, rules: Sequence[str], static: Entry = NO_STATIC) -> Attributes:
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


def mandatory_limits(queue: Queue, swap: int | None) -> Attributes:
    """What EGI's profile requires of a share, as it follows from the nodes and the limits that are set."""
    names = ("DefaultWallClockTime", "DefaultCPUTime", "MaxSlotsPerJob", "MaxMainMemory")
    limits: dict[str, int | None] = {
        name: queue.limits.get(name) or _implied(queue, name) or None for name in names
    }
    memory = max(limits["MaxMainMemory"] or 0, queue.capacity.largest_memory)
    limits["MaxVirtualMemory"] = memory + swap if memory and swap is not None else None
    limits |= {"GuaranteedMainMemory": 0, "GuaranteedVirtualMemory": 0}
    return {attribute: limits[name] for attribute, name in _GLUE2_LIMITS.items() if name in limits}


def _limits(queue: Queue, names: dict[str, str], static: Entry) -> dict[str, int]:
    """One that nobody sets replaces a placeholder, but not a figure in the static file."""
    limits = {}
    for attribute, setting in names.items():
        if setting in queue.limits:
            limits[attribute] = queue.limits[setting]
        elif static.value(attribute) == PLACEHOLDER and (implied := _implied(queue, setting)):
            limits[attribute] = implied
    return limits


def _implied(queue: Queue, setting: str) -> int:
    if setting.endswith("Time"):
        wall = queue.limits.get("MaxWallClockTime", UNLIMITED)
        return queue.limits.get("MaxCPUTime", wall) if "CPU" in setting else wall
    if setting == "MaxSlotsPerJob":
        return queue.capacity.slots
    return queue.capacity.largest_memory if setting == "MaxMainMemory" else 0
