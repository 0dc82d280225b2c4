"""The room on the disk that holds a queue, and how much of it the tasks' output may take."""

import errno
import os
from pathlib import Path
from typing import Final, NamedTuple

BLOCK: Final = 4096
NO_ROOM: Final = (errno.ENOSPC, errno.EDQUOT)
_KEPT_FOR_THE_STORE: Final = 64 << 20
_SCARCE: Final = 2 << 30


class Disk(NamedTuple):
    size: int
    free: int
    """Bytes. Where files run out first, it is as much less."""
    per_file: int = BLOCK
    """What a file counts as, however little it holds."""

    @classmethod
    def of(cls, path: Path) -> "Disk":
        found = os.statvfs(path)
        if not found.f_blocks:  # some FUSE file systems state no size
            return cls(1 << 60, 1 << 60)
        size = found.f_blocks * found.f_frsize
        free = (found.f_bavail if os.geteuid() else found.f_bfree) * found.f_frsize
        if not found.f_files:
            return cls(size, free)
        per_file = max(size // found.f_files, BLOCK)
        return cls(size, min(free, found.f_favail * per_file), per_file)

    @property
    def room(self) -> int:
        """For output, which leaves the last of the disk to the store."""
        return max(self.free - min(self.size // 16, _KEPT_FOR_THE_STORE), 0)

    @property
    def is_full(self) -> bool:
        return self.room < max(self.per_file, 1 << 20)

    @property
    def plenty(self) -> int:
        """What may be written before room is scarce, and the users of a shared queue must share it."""
        return max(self.free - self._scarce, 0)

    def is_hogged(self, taken: int, times: int = 1) -> bool:
        """Whether a user who has taken this since room became scarce has so many times what is left."""
        return taken > max(times * self.room, self._scarce // 64)

    def is_filled_by(self, taken: int) -> bool:
        """Whether, with no room left, a user who has taken this since it became scarce is to blame."""
        return taken > self._scarce // 4

    @property
    def _scarce(self) -> int:
        return min(self.size // 2, _SCARCE)
