"""The attributes of a job's ad that a history needs, and HTCondor's output that is no history."""

import re
from typing import Final

TEXTS: Final = ("Owner", "User", "AcctGroup", "AccountingGroup", "LastRemoteHost", "GlobalJobId")
REQUESTS: Final = {"cpus": "Cpus", "memory_mb": "Memory", "disk_mb": "Disk", "gpus": "GPUs"}
"""By column, the X of RequestX and XProvisioned."""
LIMITS: Final = {
    "AllowedExecuteDuration": 1,
    "AllowedJobDuration": 1,
    "MaxRuntime": 1,
    "RequestRuntime": 1,
    "RequestWalltime": 1,
    "MaxWallTimeMins": 60,
}
"""With the seconds in their units. The first two are HTCondor's own, and the rest are sites' customs."""
OPERANDS: Final = (
    *("MemoryUsage", "ResidentSetSize", "ImageSize", "DiskUsage", "RequestCpus", "RequestGPUs"),
    *("NumJobStarts", "NumHolds"),
)
"""What an expression may refer to. Each may itself refer to later ones."""
PLAIN: Final = (
    *(
        "ClusterId",
        "ProcId",
        "JobStatus",
        "LastJobStatus",
        "JobUniverse",
        "ExitCode",
        "MaxHosts",
        "ServerTime",
    ),
    *("QDate", "JobMaterializeDate", "DeferralTime", "JobStartDate", "JobCurrentStartDate", "LastVacateTime"),
    *("CompletionDate", "EnteredCurrentStatus", "RemoteWallClockTime", "LastRemoteWallClockTime"),
    *("RemoteUserCpu", "RemoteSysCpu", "NumJobStarts", "NumHolds"),
    *(f"{name}Provisioned" for name in REQUESTS.values()),
)
ATTRIBUTES: Final = tuple(
    dict.fromkeys(
        (
            *PLAIN,
            *TEXTS,
            *(f"Request{name}" for name in REQUESTS.values()),
            *LIMITS,
            *OPERANDS,
            "ExitBySignal",
        )
    )
)
BY_LOWER_CASE: Final = {name.lower(): name for name in ATTRIBUTES}

ADVICE: Final = "run `condor_history -long > history.txt`, or give --from htcondor"

_OTHER_OUTPUT: Final = {
    rb"(?m)^\s*ID\s+OWNER\s+SUBMITTED\s+RUN_TIME\s+ST\s+COMPLETED": (
        "this is condor_history's summary, which has no start times and no requests"
    ),
    rb"(?m)^-- Schedd: ": "this is condor_q's list of jobs that have not ended",
    rb"(?m)^Name\s+OpSys\s+Arch\s+State": "this is condor_status's list of slots, not of jobs",
    rb'(?mi)(^|")MyType"?\s*[=:]\s*"(Machine|Scheduler|Slot|StartD|Submitter|Collector|Negotiator)': (
        "these are condor_status's ads of machines or daemons, not of jobs"
    ),
    rb"(?m)^\d{3} \(\d+\.\d+\.\d+\) ": "this is an HTCondor event log, which lacks the jobs' owners",
    rb"\A\s*\[\s*\]\s*\Z": "the list has no jobs, as when condor_history finds none; on an access point",
    rb"<classads>": "these are ClassAds as XML",
    rb'(?mi)(^|[\s"])(ClusterId|JobStatus|RemoteWallClockTime|RequestCpus)\b': (
        "these are HTCondor's jobs without QDate, or in a form that is not read"
    ),
}


def why_no_history(head: bytes) -> str | None:
    """For HTCondor's other output."""
    for sign, problem in _OTHER_OUTPUT.items():
        if re.search(sign, head):
            return f"{problem}{',' if ';' in problem else ';'} {ADVICE}"
    return None
