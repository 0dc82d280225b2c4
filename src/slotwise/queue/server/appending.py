"""`Addition`: what a task on a pilot has appended to a file, which is then appended to the file here."""

import os
from typing import NamedTuple

from slotwise.queue.transfers import PIECE, read_at


class Addition(NamedTuple):
    """All of `source` from `start` on. Other tasks may have appended to `target` meanwhile, and still may."""

    source: bytes
    start: int
    target: bytes

    def continues_target(self) -> bool:
        """Neither has lost what the task found."""
        return self._are_alike(range(self.start), 0)

    def is_at(self, offset: int) -> bool:
        """Whether it has been written there, by a server that died before it could say so."""
        return self._are_alike(range(self.start, os.stat(self.source).st_size), offset)

    def write(self) -> None:
        """Whole, or not at all if the disk is full."""
        descriptor = os.open(self.target, os.O_WRONLY | os.O_APPEND)
        size, offset = os.fstat(descriptor).st_size, self.start
        try:
            while data := read_at(self.source, offset, 4 * PIECE):
                offset += os.write(descriptor, data)
            os.fsync(descriptor)
        except OSError:
            os.ftruncate(descriptor, size)
            raise
        finally:
            os.close(descriptor)

    def _are_alike(self, part: range, offset: int) -> bool:
        """That part of the source, and as much of the target from `offset` on."""
        for done in range(0, len(part), PIECE):
            size = min(PIECE, len(part) - done)
            own = read_at(self.source, part.start + done, size)
            if len(own) < size or own != read_at(self.target, offset + done, size):
                return False
        return True
