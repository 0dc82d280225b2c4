"""What Maui's workload and resource traces share: their spellings, and the options for reading them.

Parsers raise ValueError with the cause.
"""

import re
from typing import Annotated, Final, Literal

import msgspec

from slotwise.common.quantities import parse_count
from slotwise.model.resources import CPUS, GPUS, LARGEST_AMOUNT, SIZES

VERSION: Final = 230
NONE: Final = "[NONE]"
DEFAULT: Final = "[DEFAULT]"
ALL: Final = "[ALL]"
NEVER: Final = 2140000000
DEFAULT_CLASS: Final = "DEFAULT"

FIELDS: Final = (
    *("job id", "nodes requested", "tasks requested", "user", "group", "wallclock limit", "state", "class"),
    *("submit time", "dispatch time", "start time", "completion time", "network", "architecture", "OS"),
    *("memory comparison", "node memory", "disk comparison", "node disk", "features", "system queue time"),
    *("tasks allocated", "tasks per node", "QOS", "flags", "account", "executable", "extensions"),
    *("bypass count", "processor-seconds used", "partition used", "processors per task", "memory per task"),
    *("disk per task", "swap per task", "earliest start", "deadline", "allocated hosts", "resource manager"),
    *("required hosts", "reservation", "resource set", "application simulator", "reserved field"),
)
"""Those of a workload record, by the names that messages use."""

MACHINE_CPUS: Final = "MaxProcs"
EPOCH: Final = "UnixStartTime"
TIMEZONE: Final = "TimeZoneString"
"""Comments such as `# MaxProcs: 128` carry what the format has no place for, under SWF's names."""

LOST_UNIT: Final = "A size such as 1.5G was read as Maui reads it, as 1 MB, and should be 1536M"

_SIZE: Final = re.compile(r"(\d{1,20})(?:([bkmgt])(w|i?b)?|(\.\d*[a-z]{0,3}))?", re.IGNORECASE)
Ignorable = Literal["hostlist", "class", "qos", "mode", "flags", "features", "frame", "all"]


class MauiOptions(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How Maui's traces are read."""

    ignore: tuple[Ignorable, ...] = ()
    """Parts of the records to leave out, as SIMFLAGS does. `mode` is Maui's word for `flags`."""
    default_domain: str = ""
    """Added to or removed from a required host's name when the cluster does not know it."""
    speed_feature: str = ""
    """With `s`, the feature `s500` says that a job's run time was measured at speed 500."""
    reference_speed: Annotated[float, msgspec.Meta(ge=0)] = 0.0
    """The speed that such run times are scaled to. 0 is that of the cluster's slowest node."""
    default_flags: tuple[str, ...] = ()
    """Job flags that every job gains."""
    ignored_flags: tuple[str, ...] = ("BENCHMARK",)
    """Job flags that every job loses."""
    node_match: Literal["any", "exactproc", "exactnode"] = "any"
    """What tasks per node ask for besides: nodes with exactly that many cpus, or an exact node count."""
    repair: bool = True
    """Repair submit and queue times that contradict the start, instead of skipping the record."""

    def ignores(self, part: Ignorable) -> bool:
        return any(word in ("all", part) or {word, part} == {"mode", "flags"} for word in self.ignore)


def trace_version(line: str) -> int:
    """The version that a VERSION line sets. An unreadable one is the usual one."""
    stated = re.search(r"\d{3,9}", line)
    return int(stated[0]) if stated else VERSION


def parse_maui_size(text: str) -> int:
    """MB, rounded down. As in Maui, nothing after a decimal point counts, not even the unit."""
    if text.upper() in (NONE, "-1"):
        return 0
    match = _SIZE.fullmatch(text)
    if not match:
        raise ValueError(f"{text!r} is not a size such as 512 or 4G")
    unit = 1 << 10 * "bkmgt".index((match[2] or "m").lower())
    word = 8 if match[3] in ("w", "W") else 1
    megabytes = int(match[1]) * unit * word >> 20
    if megabytes > LARGEST_AMOUNT:
        raise ValueError(f"{text!r} is too large a size")
    return megabytes


def loses_unit(size: str) -> bool:
    return bool(re.search(r"\.\d*[bkgt]", size, re.IGNORECASE))


def parse_name(text: str) -> str:
    """`linux` or `[linux]`. No name gives an empty string."""
    return "" if text.upper() == NONE else text.strip("[]")


def parse_list(text: str) -> list[str]:
    """`[a][b]` or `a,b`."""
    return [item for item in re.split(r"[\[\],]", text) if item and item.upper() != "NONE"]


def parse_counted(text: str) -> dict[str, int]:
    """`[batch:2][debug]` or `tape,matlab@2`. A count is 1 unless it is given."""
    pairs = (re.split("[:@]", item, maxsplit=1) for item in parse_list(text))
    return {name: parse_count(count[0]) if count else 1 for name, *count in pairs if name}


def parse_generic_resources(text: str) -> dict[str, int]:
    """Counts by Slotwise's name for each resource."""
    counts = {GPUS if name == "gpu" else name: n for name, n in parse_counted(text.lower()).items()}
    if clash := counts.keys() & {CPUS, *SIZES}:
        raise ValueError(f"{min(clash)!r} cannot be a generic resource")
    return {name: count for name, count in counts.items() if count}


def speed_among(features: list[str], prefix: str) -> int:
    """The number in the first feature such as `s500`, or 0."""
    numbers = (feature.removeprefix(prefix) for feature in features if prefix and feature.startswith(prefix))
    return next((parse_count(number) for number in numbers if number.isdecimal()), 0)
