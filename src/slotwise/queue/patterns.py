"""Slurm's patterns for the names of files, such as `out-%A_%3a.txt`.

### Patterns

The default file is `slurm-%j.out`, or for an array `slurm-%A_%a.out`. `%j` is the job's id, `%A` and `%a` are
an array's id and the task's index, and `%x`, `%u` and `%N` are the job's name, user and host. Under `srun`,
`%s`, `%t` and `%J` are the step, the task's rank and `JOB.STEP`. `%4a` pads with zeros, and `%%` is a percent
sign. Every write goes to the file's end. A named pipe needs its other end to be open already.
"""

import os
import re
from typing import Final, NamedTuple

_NO_TASK: Final = 4294967294
"""What Slurm writes for `%a` in a job that is no array."""
_WIDEST: Final = 10
_SPECIFIER: Final = re.compile(rb"%(\d*)(.)", re.S)


class Names(NamedTuple):
    """What a pattern can name."""

    job: int
    task: int | None
    """None unless the job is an array."""
    raw_id: int
    name: str
    user: str
    host: str
    restarts: int = 0
    step: int | None = None
    rank: int = 0
    """These two are of a process that `srun` started."""


def expand(pattern: bytes, names: Names) -> bytes:
    """As in sbatch(1), where a backslash turns all specifiers off. `%R` is ours: the restarts, if any."""
    if b"\\" in pattern:
        return pattern.replace(b"\\", b"")
    raw, step = names.raw_id, names.step
    task = _NO_TASK if names.task is None else names.task
    values: dict[bytes, int | str] = {
        b"%": "%",
        b"A": names.job,
        b"a": task,
        b"b": task % 10,
        b"J": raw if step is None else f"{raw}.{step}",
        b"j": raw,
        b"N": names.host.partition(".")[0],
        b"n": 0,
        b"R": names.restarts or "",
        b"s": "batch" if step is None else step,
        b"t": names.rank,
        b"u": names.user,
        b"x": names.name,
    }

    def value(found: re.Match[bytes]) -> bytes:
        if (known := values.get(found[2])) is None:
            return found[0]
        width = min(int(found[1][:9] or 0), _WIDEST)
        return (f"{known:0{width}}" if isinstance(known, int) else known).encode()

    return _SPECIFIER.sub(value, pattern)


def open_expanded(path: bytes, flags: int) -> int:
    """A file that is to be created gets the folders that it lacks, as in Slurm 24.11."""
    try:
        return os.open(path, flags, 0o666)
    except FileNotFoundError:
        if not flags & os.O_CREAT:
            raise
    os.makedirs(os.path.dirname(path), exist_ok=True)  # noqa: PTH103, PTH120 - bytes
    return os.open(path, flags, 0o666)
