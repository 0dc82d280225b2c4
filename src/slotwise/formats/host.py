"""The machine that Slotwise runs on, as whoever detected it tells the readers of cluster files."""

import os
from collections.abc import Callable
from typing import NamedTuple


class Host(NamedTuple):
    name: str
    cpus: int
    memory: int
    gpus: tuple[str, ...] = ()
    notices: tuple[str, ...] = ()


FindHost = Callable[[], Host]
"""Called only for a file that speaks of this machine, since detection may start a program."""


def physical_memory() -> int | None:
    """In MB. None on Windows, where the standard library cannot tell."""
    if not hasattr(os, "sysconf"):
        return None
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20
