"""Asks squeue for those fields of jobs that users' text can pose as in scontrol's listing."""

from typing import Final

from slotwise.slurm.scontrol.jobs import SqueueRow
from slotwise.slurm.scontrol.requests import DEVICE_KEYS

_DEVICES: Final = (
    *("cpus-per-tres", "mem-per-tres", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"),
)
_TEXTS: Final = (
    *("Name", "MCSLabel", "Account", "QOS", "WCKey", "ClusterFeature", "Prefer", "Network", "Command"),
    *("WorkDir", "Comment", "StdErr", "StdIn", "StdOut"),
)
_FIELDS: Final = ("JobID", "SubmitTime", "UserName", "GroupName", "PriorityLong", *_DEVICES, *_TEXTS)


def query(mark: str) -> str:
    """It never fails, since the listing can be read without it. No variable may choose among the jobs."""
    columns = ",".join(f"{name}:{mark}|" for name in _FIELDS)
    unset = r"unset $(env | sed -n 's/^\(SQUEUE_[A-Z0-9_]*\)=.*/\1/p') SQUEUE_FORMAT"
    return f"({unset}; squeue --all --local --noheader --states=all --Format='{columns}' || true)"


def read_rows(text: str, mark: str) -> dict[str, SqueueRow]:
    """By id. An answer that is not in the form that was asked for has none."""
    *cells, rest = text.split(f"{mark}|")
    if len(cells) % len(_FIELDS) or rest.strip():
        return {}
    rows = {}
    for first in range(0, len(cells), len(_FIELDS)):
        row = dict(zip(_FIELDS, cells[first : first + len(_FIELDS)], strict=True))
        stated = zip(DEVICE_KEYS, map(row.pop, _DEVICES), strict=True)
        devices = "".join(f" {key}={value}" for key, value in stated if value != "N/A")
        rows[row.pop("JobID").strip()] = SqueueRow(row, devices)
    return rows
