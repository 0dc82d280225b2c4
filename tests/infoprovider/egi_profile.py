"""What EGI's glue-validator 2.0 rates as an error or a warning in a tree of computing services.

Its lists of interfaces, URL schemes and systems are left out: they are older than HTCondor-CE and ARC's REST.
"""

import re

MANDATORY = {
    "Location": "ID",
    "Contact": "ID Detail Type",
    "Domain": "ID",
    "Service": "ID Type QualityLevel AdminDomainForeignKey",
    "Endpoint": """ID URL InterfaceName ImplementationName ImplementationVersion QualityLevel HealthState
        ServingState""",
    "Policy": "ID Scheme Rule",
    "Share": "ID",
    "Manager": "ID ProductName ProductVersion",
    "Resource": "ID",
    "Benchmark": "ID Type Value",
    "ComputingShare": """DefaultWallTime DefaultCPUTime MaxSlotsPerJob MaxMainMemory GuaranteedMainMemory
        MaxVirtualMemory GuaranteedVirtualMemory ServingState EstimatedAverageWaitingTime
        EstimatedWorstWaitingTime FreeSlots UsedSlots""",
    "ComputingManager": "TotalPhysicalCPUs TotalLogicalCPUs ComputingServiceForeignKey",
    "ExecutionEnvironment": """Platform CPUTimeScalingFactor WallTimeScalingFactor MainMemorySize
        VirtualMemorySize OSFamily OSName OSVersion ConnectivityIn ConnectivityOut
        ComputingManagerForeignKey""",
}
COMPANIONS = [
    ("Domain", "Location"),
    ("Domain", "Contact"),
    ("Share", "MappingPolicy"),
    ("Endpoint", "AccessPolicy"),
    ("ComputingService", "ComputingManager"),
    ("ComputingManager", "ExecutionEnvironment"),
]
AT_MOST = [
    ("ComputingShareDefaultWallTime", "ComputingShareMaxWallTime"),
    ("ComputingShareDefaultCPUTime", "ComputingShareMaxCPUTime"),
    ("ComputingShareGuaranteedMainMemory", "ComputingShareMaxMainMemory"),
    ("ComputingShareMaxMainMemory", "ComputingShareMaxVirtualMemory"),
    ("ComputingShareGuaranteedVirtualMemory", "ComputingShareMaxVirtualMemory"),
    ("ComputingManagerTotalPhysicalCPUs", "ComputingManagerTotalLogicalCPUs"),
]
SPELLINGS = {
    "ContactType": "general|security|sysadmin|usersupport",
    "ComputingShareMaxSlotsPerJob": "[1-9][0-9]*",
    "ComputingShareMaxMainMemory": "[1-9][0-9]{2,}",
    "ExecutionEnvironmentPlatform": "amd64|x86_64|i[36]86|itanium|powerpc|sparc",
    "ExecutionEnvironmentOSFamily": "linux|macosx|solaris|windows",
}
IN_THEIR_DOMAIN = ("LocationDomainForeignKey", "ContactDomainForeignKey", "ServiceAdminDomainForeignKey")


def complaints(entries):
    kinds = {kind.removeprefix("GLUE2") for each in entries.values() for kind in each["objectClass"]}
    found = {f"no {needed}" for kind, needed in COMPANIONS if kind in kinds and needed not in kinds}
    for dn, attributes in entries.items():
        found.update(_of_entry(dn, {name.removeprefix("GLUE2"): some for name, some in attributes.items()}))
    return found


def _of_entry(dn, values):
    for kind in (name.removeprefix("GLUE2") for name in values["objectClass"]):
        yield from (
            f"no {kind}{name}" for name in MANDATORY.get(kind, "").split() if kind + name not in values
        )
    for low, high in AT_MOST:
        if low in values and high in values and int(values[low][0]) > int(values[high][0]):
            yield f"{low} is above {high}"
    for name in values.keys() & SPELLINGS.keys():
        if not re.fullmatch(SPELLINGS[name], values[name][0]):
            yield f"{name} is {values[name][0]}"
    for name in values.keys() & IN_THEIR_DOMAIN:
        if f",GLUE2DomainID={values[name][0]}," not in dn:
            yield f"{name} is not in the DN"
