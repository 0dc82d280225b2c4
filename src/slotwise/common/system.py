"""The machine, the user and the process that Slotwise runs as."""

import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from slotwise.model.job import Owner


class Host(NamedTuple):
    """This machine, as whoever detected it tells the readers of cluster files."""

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


def caller() -> Owner:
    """Who is asking, for sources that do not say."""
    import getpass

    try:
        import grp
    except ImportError:  # Windows has no groups
        return Owner(os.environ.get("USERNAME", ""))
    try:
        return Owner(getpass.getuser(), grp.getgrgid(os.getgid()).gr_name)
    except (KeyError, OSError):  # a container's user may have no name
        return Owner(str(os.getuid()), str(os.getgid()))


@contextmanager
def no_garbage_collection() -> Iterator[None]:
    """For code that leaves no cycles behind, and whose many live objects make each collection slow."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
