"""A process's resource limits and nice value, which a job takes from its submitter.

Without privilege a process can raise no hard limit and lower no nice value. So a server can give a job
only what it has itself.
"""

import os
import resource
from contextlib import suppress
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import msgpack

UNLIMITED: Final = (1 << 63) - 1
NICE: Final = "nice"
RESOURCES: Final = {
    f"ulimit -{flag}": getattr(resource, f"RLIMIT_{name}")
    for flag, name in (
        *(("c", "CORE"), ("d", "DATA"), ("e", "NICE"), ("f", "FSIZE"), ("i", "SIGPENDING"), ("l", "MEMLOCK")),
        *(("m", "RSS"), ("n", "NOFILE"), ("q", "MSGQUEUE"), ("r", "RTPRIO"), ("s", "STACK"), ("t", "CPU")),
        *(("u", "NPROC"), ("v", "AS")),
    )
}
"""By the name that users know."""
_OF_LOGIN_NODES: Final = frozenset(RESOURCES[f"ulimit -{flag}"] for flag in "dlmtuv")
_FATAL_TO_A_SERVER: Final = tuple(RESOURCES[f"ulimit -{flag}"] for flag in "dftv")
_MOST_FILES: Final = 16_384

Rlimit = tuple[int, int]
"""The soft limit and the hard one."""


class Limits(NamedTuple):
    """The resource limits and the nice value of one process."""

    rlimits: dict[int, Rlimit]
    """By resource. One that is left out stays as it is."""
    nice: int

    @classmethod
    def own(cls) -> "Limits":
        return cls({each: _get(each) for each in RESOURCES.values()}, os.getpriority(os.PRIO_PROCESS, 0))

    @classmethod
    def decode(cls, data: bytes) -> "Limits":
        return msgpack.decode(data, type=cls)

    def encode(self) -> bytes:
        """Jobs keep them so, in a tenth of the memory."""
        return msgpack.encode(self)

    def is_valid(self) -> bool:
        is_known = self.rlimits.keys() <= set(RESOURCES.values())
        return is_known and all(0 <= soft <= hard <= UNLIMITED for soft, hard in self.rlimits.values())

    def within(self, parent: "Limits") -> "Limits":
        """As near to these as a child of that process can come."""
        rlimits = dict(parent.rlimits)
        for each, (soft, hard) in self.rlimits.items():
            most = parent.rlimits[each][1]
            rlimits[each] = min(soft, most), min(hard, most)
        return Limits(rlimits, min(max(self.nice, parent.nice), 19))

    def beyond(self, parent: "Limits") -> set[str]:
        """The names of those that a child of that process cannot have, and whose lack it would feel."""
        granted = self.within(parent)
        cut = {each for each, (soft, _) in self.rlimits.items() if granted.rlimits[each][0] < soft}
        names = {name for name, each in RESOURCES.items() if each in cut}
        return names | {NICE} if granted.nice > self.nice else names

    def covers(self, other: "Limits") -> bool:
        """Whether a child of this process could have all that a child of the other could."""
        return self.nice <= other.nice and all(
            self.rlimits.get(each, limit)[1] >= limit[1] for each, limit in other.rlimits.items()
        )

    def for_a_pilot(self) -> "Limits":
        """Without those by which a site protects its login nodes, and which its other nodes lack."""
        kept = {each: limit for each, limit in self.rlimits.items() if each not in _OF_LOGIN_NODES}
        return Limits(kept, self.nice)


def set_rlimits(rlimits: dict[int, Rlimit]) -> None:
    for each, (soft, hard) in rlimits.items():
        resource.setrlimit(each, (_as_given(soft), _as_given(hard)))


def lift_limits(is_service: bool) -> None:
    """Free a server from what it has inherited. A service keeps the hard limits that it was given."""
    for each in _FATAL_TO_A_SERVER:
        for limit in [_get(each)[1]] + [UNLIMITED] * (not is_service):
            with suppress(OSError, ValueError):
                set_rlimits({each: (limit, limit)})
    soft, hard = _get(resource.RLIMIT_NOFILE)
    set_rlimits({resource.RLIMIT_NOFILE: (max(soft, min(hard, _MOST_FILES)), hard)})
    if not is_service:
        _reset_priorities()


def _reset_priorities() -> None:
    """Of cpu, disk and memory, as far as this process may."""
    import subprocess  # only a server needs it

    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, min(os.getpriority(os.PRIO_PROCESS, 0), 0))
    with suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))
    with suppress(OSError):
        subprocess.run(["ionice", "-t", "-c0", "-p", str(os.getpid())], capture_output=True, check=False)
    with suppress(OSError):
        score = Path("/proc/self/oom_score_adj")
        score.write_text(str(min(int(score.read_text()), 0)))


def _get(which: int) -> Rlimit:
    soft, hard = (each if 0 <= each < UNLIMITED else UNLIMITED for each in resource.getrlimit(which))
    return soft, hard


def _as_given(limit: int) -> int:
    return resource.RLIM_INFINITY if limit == UNLIMITED else limit
