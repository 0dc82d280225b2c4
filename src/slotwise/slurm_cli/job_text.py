"""A job as `scontrol show job` lays it out."""

import re
from typing import Final

from slotwise.slurm_cli.fields import FIELDS, Style
from slotwise.slurm_cli.listing import Record

_LAYOUT: Final = """\
JobId ArrayJobId ArrayTaskId ArrayTaskThrottle? JobName
UserId GroupId MCS_label=N/A
Priority Nice Account QOS WCKey?
JobState Reason Dependency
Requeue Restarts BatchFlag=1 Reboot=0 ExitCode
RunTime TimeLimit TimeMin=N/A
SubmitTime EligibleTime
AccrueTime
StartTime EndTime Deadline=N/A
SuspendTime=None SecsPreSuspend=0
Partition AllocNode:Sid
ReqNodeList=(null) ExcNodeList=(null)
NodeList
BatchHost?
NumNodes NumCPUs NumTasks CPUs/Task ReqB:S:C:T=0:0:*:*
ReqTRES
AllocTRES
Socks/Node=* NtasksPerN:B:S:C=0:0:*:* CoreSpec=*
MinCPUsNode MinMemoryNode MinMemoryCPU MinTmpDiskNode=0
Features DelayBoot=00:00:00
OverSubscribe Contiguous=0 Licenses Network=(null)
Command
WorkDir
SystemComment?
Comment?
StdErr
StdIn
StdOut
TresPerJob?
TresPerNode?
TresPerTask?"""
"""Keys of `FIELDS`, and fixed pairs. One with a `?` is left out where it has no value."""
_NO_VALUE: Final = ("(null)", "N/A", "n/a", "0")
_STYLE: Final = Style("scontrol", expands_patterns=True)
_PRINTERS: Final = {key: _STYLE.printer(field) for field in FIELDS for key in field.scontrol.split()}
_LINES: Final = [re.findall(r"([^\s?]+)(\??)", line) for line in _LAYOUT.splitlines()]


def job_lines(record: Record) -> list[str]:
    left_out = ["MinMemoryNode" if record.told("mem-per-cpu") else "MinMemoryCPU"]
    left_out += [] if record.job.spec.array else ["ArrayJobId", "ArrayTaskId", "ArrayTaskThrottle"]

    def pair(key: str, is_optional: bool) -> str:
        if key in left_out or "=" in key:
            return "" if key in left_out else key
        value = _PRINTERS[key](record)
        return "" if is_optional and value in _NO_VALUE else f"{key}={value}"

    lines = (" ".join(filter(None, (pair(key, bool(mark)) for key, mark in line))) for line in _LINES)
    return list(filter(None, lines))
