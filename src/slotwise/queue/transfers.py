"""What the server and a pilot share when they copy files: the limits, and the asking for pieces."""

import os
import stat
import time
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Final

from msgspec.structs import replace

from slotwise.queue.messages import Ended, Entry, Fetch

if TYPE_CHECKING:
    from hashlib import _Hash

MOST_FILES: Final = 20_000
MOST_BYTES: Final = 100 << 30
"""Of one task's inputs, and of its results. Folders and links count as files."""
PIECE: Final = 256 << 10
OWN_PREFIX: Final = b".slotwise-"
"""Of the hidden files that Slotwise has in a job's directory for a while."""
_LEAST_WINDOW, _MOST_WINDOW = 2 * PIECE, 32 * PIECE
_WRITE_BACK: Final = 32 << 20
_LEAST_COST: Final = 4096
_TOLERABLE_DELAY: Final = 0.5


def is_left_out(name: bytes) -> bool:
    """From inputs and results. Python's caches would make tasks clash that share a module."""
    return name == b"__pycache__" or name.startswith(OWN_PREFIX)


def excess(files: int, size: int) -> str:
    """The limit that so many files and bytes pass, or ""."""
    if files > MOST_FILES:
        return f"more than {MOST_FILES:,} files"
    return f"more than {MOST_BYTES >> 30} GB" if size > MOST_BYTES else ""


def with_problem(ended: Ended, problem: str) -> Ended:
    """A task whose results are not where they belong is not done."""
    cause = ended.note or (f"exit code {ended.code}" if ended.outcome == "failed" else "")
    outcome = "failed" if ended.outcome == "done" else ended.outcome
    return replace(ended, outcome=outcome, note="; ".join(filter(None, (cause, problem))))


def new_digest() -> "_Hash":
    import hashlib  # it loads OpenSSL, which a pilot with no inputs does without

    return hashlib.sha256()


def shown(path: bytes) -> str:
    return repr(path[:300].decode(errors="replace"))


def read_at(path: bytes, offset: int, size: int) -> bytes:
    """It does not wait for a named pipe that has taken the file's place."""
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        return os.pread(descriptor, size, offset)
    finally:
        os.close(descriptor)


def write_at(path: bytes, offset: int, data: bytes, flags: int = os.O_CREAT) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_NOFOLLOW | flags, 0o600), "wb") as file:
        file.seek(offset)
        file.write(data)
        if (end := offset + len(data)) % _WRITE_BACK < len(data) < end:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)  # the disk starts on it meanwhile


class Contents:
    """The contents of some files as one row of bytes, so that small files share a piece."""

    def __init__(self, folder: bytes, entries: Sequence[Entry]) -> None:
        self.files: Final = [(folder + b"/" + e.path, e.size) for e in entries if stat.S_ISREG(e.mode)]
        self._starts: Final = [0, *accumulate(size for _, size in self.files)]
        self.size: Final = self._starts[-1]

    def read(self, offset: int, size: int) -> bytes:
        return b"".join(read_at(*part) for part in self._parts(offset, size))

    def write(self, offset: int, data: bytes) -> None:
        taken = 0
        for path, within, size in self._parts(offset, len(data)):
            write_at(path, within, data[taken : taken + size], 0 if within else os.O_CREAT)
            taken += size

    def _parts(self, offset: int, size: int) -> Iterator[tuple[bytes, int, int]]:
        end = min(offset + size, self.size)
        while offset < end:
            index = bisect_right(self._starts, offset) - 1
            part = min(end, self._starts[index + 1]) - offset
            yield self.files[index][0], offset - self._starts[index], part
            offset += part


class Fetcher:
    """Asks for the pieces of all that one end wants over one link, each source in its turn.

    What is on its way is bounded by a window. That grows while pieces come promptly, and shrinks when they
    queue, since on a slow link reports and the lease wait behind them.
    """

    def __init__(self) -> None:
        self._wanted: dict[tuple[int, int | bytes], range] = {}
        self._window, self._on_its_way = _LEAST_WINDOW, 0

    @property
    def has_room(self) -> bool:
        return self._on_its_way < self._window

    def want(self, seat: int, source: int | bytes, offset: int, end: int) -> None:
        self._wanted[seat, source] = range(offset, end)

    def drop(self, seat: int, source: int | bytes) -> None:
        self._wanted.pop((seat, source), None)

    def due(self) -> list[Fetch]:
        fetches = []
        while self._wanted and self.has_room:
            left = self._wanted.pop(key := next(iter(self._wanted)))
            fetches.append(Fetch(*key, left.start, len(left[:PIECE]), time.monotonic()))
            self._on_its_way += max(fetches[-1].size, _LEAST_COST)
            if left[PIECE:]:
                self._wanted[key] = left[PIECE:]
        return fetches

    def note_answer(self, asked: Fetch) -> None:
        """Call when its piece has left memory."""
        cost = max(asked.size, _LEAST_COST)
        self._on_its_way -= cost
        step = cost if time.monotonic() - asked.clock < _TOLERABLE_DELAY else -cost // 2
        self._window = min(max(self._window + step, _LEAST_WINDOW), _MOST_WINDOW)
