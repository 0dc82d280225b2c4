"""Recognises a file or pipe that already has some of a run's output, so that a resumed run repeats none."""

import os
import stat
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Final

from slotwise.queue.requests import Delivery

_CHECKED: Final = 4096


def delivery(descriptor: int, serial: int, size: int | None = None) -> Delivery | None:
    """As it is now, or was at this size. None for a terminal, or whatever else may have another reader."""
    path = Path(f"/proc/self/fd/{descriptor}")
    with suppress(OSError):
        found = os.fstat(descriptor)
        name = f"{found.st_dev}:{found.st_ino}"
        if path.readlink().name.startswith("pipe:"):
            return Delivery(serial, name, 0, 0)
        size = found.st_size if size is None else size
        if stat.S_ISREG(found.st_mode) and 0 < size <= found.st_size:
            with path.open("rb") as file:
                start = file.seek(max(size - _CHECKED, 0))
                return Delivery(serial, name, size, zlib.crc32(file.read(size - start)))
    return None


def last_delivered(descriptor: int, earlier: Delivery | None) -> int:
    """The serial of the last attempt whose output is still there, or 0."""
    return earlier.serial if earlier and delivery(descriptor, earlier.serial, earlier.size) == earlier else 0
