"""The ads of jobs, slots and schedds: their attributes' names, codes and units, and how to read their values.

Whoever wrote an ad chose its values, so any may be missing or of any type.
"""

# Compiled by mypyc.

from typing import Any, Final, NamedTuple

from slotwise.model.resources import CPUS, DISK, GPUS, LARGEST_AMOUNT, MEMORY

# JobStatus and JobUniverse, as of HTCondor 25.
STATUSES: Final = (1, 2, 3, 4, 5, 6, 7)
IDLE, RUNNING, REMOVED, COMPLETED, HELD, TRANSFERRING_OUTPUT, SUSPENDED = STATUSES
WAITING: Final = (IDLE, HELD)
IN_A_SLOT: Final = (RUNNING, TRANSFERRING_OUTPUT, SUSPENDED)
ENDED: Final = (REMOVED, COMPLETED)

UNIVERSES: Final = frozenset(range(1, 14))
VANILLA, SCHEDULER, GRID, PARALLEL, LOCAL = 5, 7, 9, 11, 12
SLOTLESS: Final = (SCHEDULER, GRID, LOCAL)

RESOURCE_NAMES: Final = {CPUS: "Cpus", MEMORY: "Memory", DISK: "Disk", GPUS: "GPUs"}
"""A slot's X and TotalSlotX, and a job's RequestX and XProvisioned. Memory is in MB, and disk in KB."""
RESOURCES: Final = {resource: name for resource, name in RESOURCE_NAMES.items() if resource != DISK}
"""Those that count in a live pool."""
REQUESTS: Final = {resource: f"Request{name}" for resource, name in RESOURCES.items()}

TIME_LIMITS: Final = ("AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime")
"""In seconds. The first two are HTCondor's own."""
TIME_REQUESTS: Final = {"RequestRuntime": 1, "RequestWalltime": 1, "MaxWallTimeMins": 60}
"""Other sites' customs, with the seconds in their units. Only a history, which knows the run, uses them."""

GLUE_STATUS: Final = "GlueStatus"
GLUE_TIMES: Final = ("MaxCPUTime", "MaxWallClockTime", "DefaultCPUTime", "DefaultWallClockTime")
"""In minutes."""
GLUE_SIZES: Final = ("MaxMainMemory", "MaxVirtualMemory", "GuaranteedMainMemory", "GuaranteedVirtualMemory")
"""In MB."""
GLUE_SETTINGS: Final[tuple[str, ...]] = (*GLUE_TIMES, *GLUE_SIZES, "MaxSlotsPerJob", GLUE_STATUS)
"""What a site may have a schedd advertise about its queue."""

_UNEVALUATED: Final = "Start"
"""Its value depends on the job, so all that matters is whether it is a constant."""

Ad = dict[str, object]


class NoAnswer(NamedTuple):
    """Stands for the ads that a daemon did not send."""

    cause: str


def plain_ads(classads: list[Any], names: list[str]) -> list[Ad]:
    """The numbers and text of ClassAds or JSON objects, under these spellings of the names."""
    spellings = {key: name for name in names for key in (name, name.lower())}
    ads: list[Ad] = []
    for classad in classads:
        ad: Ad = {}
        for key in classad:
            name = spellings.get(key) or spellings.get(key.lower())
            if name is not None:
                value = _value(classad, key, name)
                if value is not None:
                    ad[name] = value
        ads.append(ad)
    return ads


def _value(classad: Any, key: str, name: str) -> object:
    try:
        value = classad[key]
        if _is_plain(value):
            return value
        if name == _UNEVALUATED:
            return "an expression"
        value = classad.eval(key)
    except Exception:  # text that is not UTF-8, say: one job must not hide its schedd's others
        return None
    return value if _is_plain(value) else None


def _is_plain(value: object) -> bool:
    kind = type(value)  # Undefined and Error are of a subclass of int
    return kind is int or kind is str or kind is float or kind is bool


def number(ad: Ad, name: str, default: int = 0) -> int:
    value = ad.get(name)
    if isinstance(value, int):
        return min(value, LARGEST_AMOUNT) if value >= 0 else default
    if isinstance(value, float) and 0 <= value <= LARGEST_AMOUNT:
        return int(value)
    return default


def text(ad: Ad, name: str) -> str:
    value = ad.get(name)
    return "" if value is None else str(value)


def amounts(ad: Ad, attributes: dict[str, str]) -> dict[str, int]:
    """By resource, the values of attributes such as REQUESTS, but for those that are 0."""
    found: dict[str, int] = {}
    for resource, attribute in attributes.items():
        if attribute in ad and (amount := number(ad, attribute)):
            found[resource] = amount
    return found
