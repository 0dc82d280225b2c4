"""The reasons that lie in a job's own state, and those that only its scheduler knows."""

import re
from collections.abc import Iterator
from typing import Final

from slotwise.advice.why_reasons import Reason, moment
from slotwise.common.text import MOST_NAMED
from slotwise.model.snapshot import AT_ITS_CAP, Snapshot, WaitingJob

_ONLY_QUEUEING: Final = re.compile("|None|Priority|Resources|BeginTime|Nodes required for job .*")
"""Slurm's reasons that add nothing to those worked out here."""
_SEE_LIMITS: Final = "See the limits with: sacctmgr show qos; sacctmgr show assoc"
_MEANINGS: Final = (
    (
        r"(QOS|Assoc)?(Max\w*PerJob|MaxWall|Min)\w*",
        "It breaks an accounting limit on one job",
        True,
        _SEE_LIMITS,
    ),
    (
        r"(QOS|Assoc)\w*(Max|Grp|Limit)\w*|Max\w*PerAccount",
        "It is held by an accounting limit",
        False,
        _SEE_LIMITS,
    ),
    (f"JobArrayTaskLimit|{AT_ITS_CAP}", "Its array already runs as many tasks as it may", False, ""),
    ("Licenses", "It waits for a licence", False, "See them with: scontrol show licenses"),
    (".*", "The scheduler has its own reason", False, ""),
)
"""A pattern of reasons, what they mean, whether waiting is in vain, and the fix."""


def own_reasons(snapshot: Snapshot, job: WaitingJob) -> Iterator[Reason]:
    if job.state == "held":
        release = snapshot.traits.release_command
        command = release and release + job.id.rpartition("#")[2].partition("_[")[0]
        fix = "Ask an administrator to release it" if "Admin" in job.reason else "Release it"
        text = f"It is held{f' ({job.reason})' if job.reason else ''}."
        yield Reason("held", text, fix=f"{fix}: {command}" if command else f"{fix}.")
    if job.state == "dependent":
        yield _dependency(snapshot, job)
    if job.earliest_start > snapshot.time:
        text = f"It may not begin before {moment(snapshot, job.earliest_start)}."
        fix = _update(snapshot, job, "Let it begin", "StartTime=now")
        yield Reason("begin", text, facts={"earliest_start": job.earliest_start}, fix=fix)


def _dependency(snapshot: Snapshot, job: WaitingJob) -> Reason:
    fix = _update(snapshot, job, "Drop the dependency", "Dependency=")
    if job.never_eligible:
        return Reason("dependency", f"It depends on what can no longer happen ({job.reason}).", True, fix=fix)
    named = set(job.after)
    states = [
        f"Job {each.id} runs" + (f" until {moment(snapshot, each.end)} at the latest." if each.end else ".")
        for each in snapshot.running
        if each.id.partition("_")[0] in named
    ]
    states += [f"Job {each.id} waits too." for each in snapshot.waiting if each.id.partition("_")[0] in named]
    text = " ".join(
        [f"It waits for other jobs{f' ({job.reason})' if job.reason else ''}.", *states[:MOST_NAMED]]
    )
    return Reason("dependency", text, facts={"jobs": sorted(named)}, fix=fix)


def eligible_by(snapshot: Snapshot, job: WaitingJob) -> int | None:
    """When it may start at the latest, as far as its own state goes. None if that cannot be told."""
    if job.state not in ("held", "dependent"):
        return job.earliest_start
    named = set(job.after)
    running = [each for each in snapshot.running if each.id.partition("_")[0] in named]
    ends = [each.end for each in running if each.end is not None]
    also_waits = any(each.id.partition("_")[0] in named for each in snapshot.waiting)
    if job.state == "held" or not ends or len(ends) < len(running) or also_waits:
        return None
    return max(job.earliest_start, snapshot.time + 1, *ends)


def schedulers_reason(job: WaitingJob) -> list[Reason]:
    """What only the scheduler knows, such as a limit that it does not show."""
    if job.state != "idle" or _ONLY_QUEUEING.fullmatch(job.reason):
        return []
    if job.reason.startswith("waits for "):  # the queue's own words
        return [Reason("resources", f"It {job.reason}.", facts={"reason": job.reason})]
    meaning, never, fix = next(
        rest for pattern, *rest in _MEANINGS if re.fullmatch(pattern, job.reason, re.S)
    )
    return [Reason("scheduler", f"{meaning}: {job.reason}.", bool(never), {"reason": job.reason}, str(fix))]


def _update(snapshot: Snapshot, job: WaitingJob, advice: str, setting: str) -> str:
    command = snapshot.traits.update_command
    return command and f"{advice}: {command}{job.id} {setting}"
