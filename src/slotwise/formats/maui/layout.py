"""The fields of a workload record, by the names that messages use."""

from typing import Final

FIELDS: Final = (
    *("job id", "nodes requested", "tasks requested", "user", "group", "wallclock limit", "state", "class"),
    *("submit time", "dispatch time", "start time", "completion time", "network", "architecture", "OS"),
    *("memory comparison", "node memory", "disk comparison", "node disk", "features", "system queue time"),
    *("tasks allocated", "tasks per node", "QOS", "flags", "account", "executable", "extensions"),
    *("bypass count", "processor-seconds used", "partition used", "processors per task", "memory per task"),
    *("disk per task", "swap per task", "earliest start", "deadline", "allocated hosts", "resource manager"),
    *("required hosts", "reservation", "resource set", "application simulator", "reserved field"),
)

MACHINE_CPUS: Final = "MaxProcs"
EPOCH: Final = "UnixStartTime"
TIMEZONE: Final = "TimeZoneString"
"""Comments such as `# MaxProcs: 128` carry what the format has no place for, under SWF's names."""
