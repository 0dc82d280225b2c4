"""The room on the disk that holds a queue, and how much of it the tasks' output may take."""

import os
from pathlib import Path
from typing import Final, NamedTuple

_KEPT_FOR_THE_STORE: Final = 64 << 20
_SCARCE: Final = 2 << 30


class Disk(NamedTuple):
    size: int
    free: int
    """Bytes."""

    @classmethod
    def of(cls, path: Path) -> "Disk":
        found = os.statvfs(path)
        if not found.f_blocks:  # some FUSE file systems state no size
            return cls(1 << 60, 1 << 60)
        free = found.f_bavail if os.geteuid() else found.f_bfree
        return cls(found.f_blocks * found.f_frsize, free * found.f_frsize)

    @property
    def room(self) -> int:
        """For output, which leaves the last of the disk to the store."""
        return max(self.free - min(self.size // 16, _KEPT_FOR_THE_STORE), 0)

    @property
    def plenty(self) -> int:
        """What may be written before room is scarce, and the users of a shared queue must share it."""
        return max(self.free - min(self.size // 2, _SCARCE), 0)
