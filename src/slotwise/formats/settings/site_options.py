"""A pilot site's `options`, for sbatch or HTCondor. One that would break a pilot raises ValueError."""

import re
from collections.abc import Sequence
from typing import Final

from slotwise.common.arguments import one_cluster

_SHORT: Final = {
    "A": "account", "a": "array", "C": "constraint", "c": "cpus-per-task", "D": "chdir", "e": "error",
    "G": "gpus", "H": "hold", "Q": "quiet",
    "J": "job-name", "M": "clusters", "N": "nodes", "n": "ntasks", "o": "output",
    "p": "partition", "q": "qos", "t": "time", "W": "wait", "w": "nodelist", "x": "exclude",
}  # fmt: skip
_KEYS: Final = {
    "account": "account", "partition": "partition", "qos": "qos", "cpus-per-task": "cpus", "time": "walltime",
    "mem": "memory", "request_cpus": "cpus", "request_memory": "memory", "grid_resource": "grid_resource",
}  # fmt: skip
_SBATCH_OWN: Final = frozenset((
    "array", "chdir", "error", "job-name", "nodes", "ntasks", "output", "quiet",
    "requeue", "test-only", "time-min", "wait", "wrap",
))  # fmt: skip
_SUBMIT_OWN: Final = frozenset((
    "arguments", "error", "executable", "initial_dir", "initialdir", "leave_in_queue", "log", "log_xml",
    "max_idle", "max_materialize", "max_retries", "on_exit_remove", "output", "periodic_remove",
    "should_transfer_files", "submit_event_notes", "transfer_executable", "transfer_output_files",
    "+slotwisepilot", "+slotwisesite",
))  # fmt: skip


def sbatch_options(options: Sequence[str]) -> dict[str, str]:
    """By their long names."""
    found: dict[str, str] = {}
    awaiting = ""
    for word in options:
        if option := re.fullmatch(r"--([\w-]+)(?:=(.*))?|-([A-Za-z])(\S.*)?", word, re.DOTALL):
            name = option[1] or _SHORT.get(option[3], option[3])
            _refuse_own(name, word, _SBATCH_OWN)
            found[name] = option[2] or option[4] or ""
            awaiting = "" if found[name] else name
        elif awaiting and not word.startswith("-"):
            found[awaiting], awaiting = word, ""
        else:
            raise ValueError(f'expected one argument of sbatch, such as "--constraint=fast", not {word!r}')
    return found


def submit_options(options: Sequence[str]) -> dict[str, str]:
    """By their names in lower case, with + for MY."""
    found = {}
    for line in options:
        setting = re.fullmatch(r"\s*(\+?[A-Za-z_][\w.]*) *=([^\n\r]*)", line)
        if not setting or line.strip()[-1] == "\\":
            raise ValueError(f'expected one line such as "request_disk = 2GB", not {line!r}')
        name = re.sub(r"^my\.", "+", setting[1].lower())
        _refuse_own(name, setting[1], _SUBMIT_OWN)
        found[name] = setting[2].strip()
    return found


def _refuse_own(name: str, written: str, own: frozenset[str]) -> None:
    if name in _KEYS:
        raise ValueError(f"{written} has a key of its own: set `{_KEYS[name]}`")
    if name in own:
        raise ValueError(f"{written} cannot be used: Slotwise decides that for each pilot")


def cluster_in(options: Sequence[str]) -> str:
    """The one that sbatch's options name, if any."""
    found = sbatch_options(options)
    return one_cluster(found.get("clusters") or found.get("cluster", ""), "--clusters")
