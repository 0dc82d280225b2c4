"""Slurm's job states, as a history's `status`. A state that is not here says nothing: the times do."""

from typing import Final

import polars as pl

_BASE: Final = {
    "pd": "pending",
    "r": "running",
    "s": "suspended",
    "cd": "completed",
    "ca": "cancelled",
    "f": "failed",
    "to": "timeout",
    "nf": "node_fail",
    "pr": "preempted",
    "bf": "boot_fail",
    "dl": "deadline",
    "oom": "memory",
}
"""By their short names, in the order of their numbers."""

RUNNING: Final = ("running", "suspended")
ENDED: Final = (*list(_BASE.values())[3:], "requeued", "resizing", "revoked")
KNOWN: Final = (
    *("pending", *RUNNING, *ENDED, "configuring", "completing", "expediting", "launch_failed", "stopped"),
    *("requeue_fed", "requeue_hold", "resv_del_hold", "signaling", "special_exit", "stage_out"),
)

_SPELLINGS: Final = {
    **_BASE,
    **{str(number): status for number, status in enumerate(_BASE.values())},  # in slurmdbd's table
    "1024": "requeued",
    "8192": "resizing",
    "rq": "requeued",
    "rs": "resizing",
    "rv": "revoked",
    **{status[:9]: status for status in KNOWN if len(status) > 10},  # cut to sacct's usual width
    **dict.fromkeys(("out_of_memory", "out_of_me"), "memory"),
}


def status_of(state: pl.Expr) -> pl.Expr:
    """From `CANCELLED by 1000`, `CANCELLED+`, `CA` or `4`."""
    word = state.str.to_lowercase().str.extract(r"^([a-z_]+|[0-9]+)")
    return word.replace(_SPELLINGS).cast(pl.Categorical)
