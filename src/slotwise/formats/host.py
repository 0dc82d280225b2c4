"""The machine that Slotwise runs on, as whoever detected it tells the readers of cluster files."""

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
