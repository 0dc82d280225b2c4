"""Pilots as `condor_q` lists them, and as their event logs tell of them once they have left the queue.

Also slots as `condor_status` lists them.
"""

import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Final

import msgspec

from slotwise.common.batch_system import BatchJob, Ending, JobState
from slotwise.errors import UnreachableError
from slotwise.htcondor.live.description import WALLTIME_NOTE
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.model.snapshot import Snapshot

SUBMITTED, STARTED, EVICTED, ENDED, SHADOW_FAILED, REMOVED, CONTACT_LOST = 0, 1, 4, 5, 7, 9, 24
READ_LOGS: Final = (
    "date +%z; find . -name '*.log' -mtime -7 -exec grep -a -H -A2 -E '^0(00|01|04|05|07|09|24) ' {} +; true"
)
READ_SLOTS: Final = (
    "condor_status -constraint 'DynamicSlot =!= true' -af Name State 'PartitionableSlot =?= true'"
    " 'int(TotalSlotCpus)' TotalSlotMemory 'int(TotalSlotGPUs ?: 0)' 'int(Cpus)' Memory 'int(GPUs ?: 0)'"
)
_STATES: Final[dict[int, JobState]] = {1: "queued", 2: "running", 5: "held", 6: "running", 7: "running"}
_HEADING: Final = re.compile(r"([0-9]{3}) \(([0-9]+)\.([0-9]+)\.[0-9]+\) (\S+[ T][0-9:]{8})\S* (.*)")
_CLOCK_SLACK: Final = 2


class Ad(msgspec.Struct, rename="pascal"):
    cluster_id: int
    proc_id: int
    slotwise_pilot: str
    job_status: int = 0
    num_job_starts: int = 0
    job_current_start_date: int | None = None
    remote_host: str = ""
    hold_reason: str = ""
    grid_resource_unavailable_time: int | None = None


ATTRIBUTES: Final = ",".join(Ad.__struct_encode_fields__)


@dataclass
class Event:
    job: str
    time: int | None
    text: str


def read_queue(text: str) -> list[BatchJob]:
    try:
        return [_job(ad) for ad in msgspec.json.decode(text.strip() or "[]", type=list[Ad])]
    except msgspec.DecodeError:
        raise UnreachableError(
            f"`condor_q` gave an answer that is not a list of jobs: {text[-200:]!r}"
        ) from None


def _job(ad: Ad) -> BatchJob:
    """One that is on its way out of the queue is `unknown` until its log tells how it ended."""
    state = _STATES.get(ad.job_status, "unknown")
    if state == "queued" and ad.num_job_starts:
        state = "unknown"
    reason = "the grid resource does not answer" if ad.grid_resource_unavailable_time else ""
    reason = ad.hold_reason if state == "held" else reason
    start = None if state == "queued" else ad.job_current_start_date
    host = ad.remote_host.rpartition("@")[2]
    return BatchJob(ad.slotwise_pilot, f"{ad.cluster_id}.{ad.proc_id}", state, host, start, None, reason)


def read_logs(text: str, factory: str) -> list[BatchJob]:
    """Those that have ended, from the output of READ_LOGS."""
    zone = text.partition("\n")[0]
    logs: dict[tuple[str, str], dict[int, Event]] = defaultdict(dict)
    event = Event("", None, "")
    for number, separator, line in re.findall(r"^\./([0-9]+)\.log([:-])(.*)", text, re.MULTILINE):
        if heading := _HEADING.match(line):
            event = Event(f"{int(heading[2])}.{int(heading[3])}", _time(heading[4], zone), heading[5])
            if separator == ":":
                logs[number, event.job].setdefault(int(heading[1]), event)
        elif line != "...":
            event.text += f"\n{line.strip()}"
    return [
        _ended(f"{factory}-{number}", log)
        for (number, _), log in logs.items()
        if log.keys() & {ENDED, REMOVED}
    ]


def _ended(tag: str, log: dict[int, Event]) -> BatchJob:
    last, start = log.get(ENDED) or log[REMOVED], log.get(STARTED)
    host = re.search(r"(?:SlotName: \S*@|alias=)([\w.-]+)", start.text) if start else None
    reason = re.sub(r"^\([01]\) ", "", [*last.text.splitlines(), "", ""][1])
    ending = _ending(log, reason)
    reason = "" if ending in ("completed", "timeout", "preempted") else reason
    return BatchJob(
        tag, last.job, ending, host[1] if host else "", start.time if start else None, last.time, reason
    )


def _ending(log: dict[int, Event], reason: str) -> Ending:
    if ENDED in log:
        return "completed" if "(return value 0)" in reason else "failed"
    if "PeriodicRemove" not in reason:
        return "cancelled"
    if log.keys() & {CONTACT_LOST, SHADOW_FAILED}:
        return "node lost"
    return "timeout" if _has_used_its_time(log) else "preempted"


def _has_used_its_time(log: dict[int, Event]) -> bool:
    """HTCondor 25 leaves the note out of the log, but the expression that removed the job has it too."""
    texts = "\n".join(log[code].text for code in (SUBMITTED, REMOVED) if code in log)
    walltime = re.search(rf"(?:{WALLTIME_NOTE}|EnteredCurrentStatus\) >) ([0-9]+)", texts)
    start, end = log[STARTED].time if STARTED in log else None, (log.get(EVICTED) or log[REMOVED]).time
    return STARTED not in log or bool(
        walltime and start and end and end - start >= int(walltime[1]) - _CLOCK_SLACK
    )


def _time(stamp: str, zone: str) -> int | None:
    with suppress(ValueError):
        return int(datetime.fromisoformat(stamp + zone).timestamp())
    return None


def read_slots(text: str) -> Snapshot:
    """Each slot as a node of its own, with what is in use there but not by whom."""
    nodes, used = [], {}
    for name, state, shared, numbers in re.findall(
        r"^(\S+) (\w+) (true|false)((?: [0-9]+){6})$", text, re.MULTILINE
    ):
        amounts = [int(each) for each in numbers.split()]
        total, free = (
            dict(zip((CPUS, MEMORY, GPUS), part, strict=True)) for part in (amounts[:3], amounts[3:])
        )
        nodes.append(Node(name, total, exclusive=shared == "false"))
        if state != "Unclaimed":
            used[name] = total
        elif free != total:
            used[name] = {each: max(0, total[each] - free[each]) for each in total}
    return Snapshot(int(time.time()), "htcondor", Cluster(tuple(nodes)), unexplained=used)
