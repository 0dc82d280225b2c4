"""Pilots as `squeue` lists them. Fields are set apart by a fresh mark, which no job's name can hold."""

import re
from collections.abc import Iterator
from typing import Final

from slotwise.common.batch import BatchJob, JobState
from slotwise.errors import UnreachableError

FIELDS: Final = "FKTNSerj"
"""The array's or job's id, index, state, node, start, end, reason and name."""

_WORDS: Final[dict[JobState, str]] = {
    "queued": "PENDING REQUEUED REQUEUE_FED EXPEDITING",
    "held": "REQUEUE_HOLD RESV_DEL_HOLD SPECIAL_EXIT",
    "running": "RUNNING CONFIGURING COMPLETING SUSPENDED STOPPED SIGNALING STAGE_OUT RESIZING POWER_UP_NODE",
    "completed": "COMPLETED",
    "failed": "FAILED OUT_OF_MEMORY DEADLINE LAUNCH_FAILED",
    "cancelled": "CANCELLED",
    "timeout": "TIMEOUT",
    "preempted": "PREEMPTED",
    "node lost": "NODE_FAIL BOOT_FAIL RECONFIG_FAIL",
}
_STATES: Final = {word: state for state, words in _WORDS.items() for word in words.split()}
_NOT_ENDED: Final = ("queued", "held", "running", "unknown")
_INDICES: Final = re.compile(r"([0-9]{1,4})(?:-([0-9]{1,4})(?::([1-9][0-9]?))?)?")


def output_format(mark: str) -> str:
    return "".join(f"{mark}|%{field}" for field in FIELDS) + f"{mark}."


def has_ended(job: BatchJob) -> bool:
    return job.state not in _NOT_ENDED


def read_listing(text: str, mark: str, prefix: str, factory: str) -> list[BatchJob]:
    """The jobs named `prefix` and a number. An array's name has the number of its first task, and a +."""
    *records, rest = text.split(f"{mark}.")
    rows = [record.split(f"{mark}|")[1:] for record in records]
    if rest.strip() or any(len(row) != len(FIELDS) for row in rows):
        raise UnreachableError(f"`squeue` gave an answer that is not a list of jobs: {text.strip()[-200:]!r}")
    ours = re.compile(rf"{re.escape(prefix)}([0-9]{{1,18}})\+?")
    return [
        job for row in rows if (name := ours.fullmatch(row[-1])) for job in _jobs(row, factory, int(name[1]))
    ]


def _jobs(row: list[str], factory: str, first: int) -> Iterator[BatchJob]:
    job, indices, word, host, start, end, reason, name = row
    if not job.isdecimal():
        raise UnreachableError(f"`squeue` gave {job!r} as a job's id")
    if name.endswith("+") and indices == "N/A":
        return  # what is left of an array whose waiting tasks were cancelled; it does not say which
    state = _STATES.get(word, "unknown")
    if state == "queued" and "held" in reason.lower():
        state = "held"
    reason = word if state == "unknown" or word == "OUT_OF_MEMORY" else "" if reason == "None" else reason
    host = "" if state in ("queued", "held") or host == "(null)" else host
    # Slurm also gives times that it only expects, and a start to a job that was cancelled as it waited.
    started, ended = _time(start) if host else None, None if state in _NOT_ENDED else _time(end)
    for index, suffix in _tasks(indices):
        yield BatchJob(f"{factory}-{first + index}", job + suffix, state, host, started, ended, reason)


def _tasks(indices: str) -> Iterator[tuple[int, str]]:
    if indices == "N/A":
        yield 0, ""
        return
    for part in indices.partition("%")[0].strip("[]").split(","):
        if not (found := _INDICES.fullmatch(part)):
            raise UnreachableError(f"`squeue` gave {indices!r} as an array's tasks")
        for index in range(int(found[1]), int(found[2] or found[1]) + 1, int(found[3] or 1)):
            yield index, f"_{index}"


def _time(text: str) -> int | None:
    return int(text) if text.isdecimal() else None
