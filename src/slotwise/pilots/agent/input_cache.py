"""The inputs that have reached a site, each in a file that is named after its digest.

A site's pilots share the cache. The one that makes a file's `.part` fetches it, and the others wait while
that grows. Only speed rests on this, since a file is checked each time it is copied to a task's folder.
"""

import os
import pwd
import stat
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import suppress
from typing import Final

from slotwise.queue.messages import Entry, Fetch, Piece
from slotwise.queue.transfers import Fetcher, write_at

Steps = Generator[float, None, None]
"""Work that lets the agent's loop turn. It yields the seconds for which it has nothing to do."""
_POLL: Final = 0.1
_STALLED: Final = 20.0
"""Seconds after which a part that does not grow is taken over."""
_UNUSED: Final = 86_400
_IN_USE: Final = 600
"""Seconds since its last use after which a file is removed: always, and when the disk is full."""


class StaleInput(Exception):
    """An input is not what its entry says: it has changed at home, or in the cache."""


def site_cache(folder: str, tag: str, environment: Mapping[str, str]) -> bytes | None:
    """Only in a `folder` that the factory has made: `pilots stop` could not reach one of the node's own."""
    home, scratch = environment.get("HOME", ""), environment.get("_CONDOR_SCRATCH_DIR")
    if scratch and home.startswith(scratch):  # HTCondor's stands in for the home folder
        with suppress(KeyError):
            home = pwd.getpwuid(os.getuid()).pw_dir
    base = os.path.join(home, folder.removeprefix("~/"))
    is_usable = base.startswith("/") and os.access(base, os.W_OK) and os.stat(base).st_uid == os.getuid()
    return os.fsencode(f"{base}/files/{tag.rpartition('-')[0]}-inputs") if is_usable else None


class _Download:
    def __init__(self, seat: int, entry: Entry, path: bytes, here: int) -> None:
        self.seat, self.size, self.path, self.here = seat, entry.size, path, here
        self.error: Exception | None = None


class InputCache:
    """Fetches the inputs that the site lacks."""

    def __init__(self, shared: bytes | None, own: bytes, ask: Callable[[list[Fetch]], None]) -> None:
        """The pilot's `own` folder is used if the `shared` one cannot be."""
        self._folder, self._own, self._ask = shared or own, own, ask
        self._fetcher = Fetcher()
        self._downloads: dict[bytes, _Download] = {}
        self._left: set[bytes] = set()
        """The parts that this pilot was fetching when its link broke."""

    def path(self, entry: Entry) -> bytes:
        return self._folder + b"/" + entry.content.hex().encode()

    def obtain(self, seat: int, entries: list[Entry]) -> Steps:
        """Until all these files are there. It raises StaleInput or OSError."""
        files = {each.content: each for each in entries if stat.S_ISREG(each.mode) and each.size}
        for is_last in (False, True) if files else ():
            try:
                yield from self._obtain(seat, files)
                return
            except OSError:
                yield from self.prune(_IN_USE if self._folder != self._own else 0)
                self._folder = self._own
                if is_last:
                    raise

    def on_piece(self, piece: Piece) -> int | None:
        """Gives the seat that may now go on, if any."""
        asked = piece.asked
        self._fetcher.note_answer(asked)
        download = self._downloads.get(asked.source) if isinstance(asked.source, bytes) else None
        if download and (download.seat, download.here, download.error) == (asked.seat, asked.offset, None):
            try:
                self._write(download, piece)
            except (OSError, StaleInput) as error:
                download.error = error
        self._ask(self._fetcher.due())
        return asked.seat if download and (download.error or download.here == download.size) else None

    def on_new_link(self) -> None:
        """Call before the steps of `obtain` are closed, so that what has come is kept."""
        self._left.update(each.path for each in self._downloads.values())
        self._fetcher, self._downloads = Fetcher(), {}

    def prune(self, age: float = _UNUSED) -> Steps:
        with suppress(OSError):
            for name in os.listdir(self._folder):
                with suppress(OSError):
                    if os.stat(path := self._folder + b"/" + name).st_mtime <= time.time() - age:
                        os.unlink(path)
                yield 0

    def _obtain(self, seat: int, files: dict[bytes, Entry]) -> Steps:
        os.makedirs(self._folder, 0o700, exist_ok=True)
        missing, own, watched = (
            list(files.values()),
            dict[bytes, _Download](),
            dict[bytes, tuple[int, float]](),
        )
        try:
            while missing:
                others = []
                for entry in missing:
                    while own and not self._fetcher.has_room:
                        yield _POLL
                        self._settle(own)
                    if not self._is_there(entry):
                        others.append(entry)
                        if entry.content not in self._downloads and self._claims(entry, watched):
                            own[entry.content] = self._begin(seat, entry)
                    yield 0
                while self._settle(own):
                    yield _POLL
                missing = [entry for entry in others if not self._is_there(entry)]
                yield _POLL * bool(missing)
        finally:
            for digest, download in own.items():
                if self._downloads.get(digest) is download:
                    del self._downloads[digest]
                    self._fetcher.drop(seat, digest)
                    with suppress(OSError):
                        os.unlink(download.path + b".part")

    def _settle(self, own: dict[bytes, _Download]) -> bool:
        """Whether any has still to come."""
        for digest, download in list(own.items()):
            if download.error:
                raise download.error
            if download.here == download.size:
                del own[digest], self._downloads[digest]
        return bool(own)

    def _is_there(self, entry: Entry) -> bool:
        try:
            os.utime(self.path(entry))
        except FileNotFoundError:
            return False
        return True

    def _claims(self, entry: Entry, watched: dict[bytes, tuple[int, float]]) -> bool:
        """`watched` has the size of each part that another pilot fetches, and since when."""
        path, now = self.path(entry), time.monotonic()
        try:
            write_at(path + b".part", 0, b"", os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            size = _size(path + b".part")
            if watched.get(path, (None,))[0] != size:
                watched[path] = size, now
            return path in self._left or now > watched[path][1] + _STALLED
        if self._is_there(entry):  # it has just come, or NFS remembered it as absent
            os.unlink(path + b".part")
            return False
        return True

    def _begin(self, seat: int, entry: Entry) -> _Download:
        self._left.discard(path := self.path(entry))
        here = min(_size(path + b".part"), entry.size - 1)
        download = self._downloads[entry.content] = _Download(seat, entry, path, here)
        self._fetcher.want(seat, entry.content, here, entry.size)
        self._ask(self._fetcher.due())
        return download

    def _write(self, download: _Download, piece: Piece) -> None:
        if len(piece.data) != piece.asked.size:
            raise StaleInput
        try:
            write_at(download.path + b".part", download.here, piece.data, flags=0)
            if download.here + len(piece.data) == download.size:
                os.rename(download.path + b".part", download.path)
            download.here += len(piece.data)
        except FileNotFoundError:  # another pilot has taken it over, and has finished or given up
            download.here = download.size
            self._fetcher.drop(download.seat, piece.asked.source)


def _size(path: bytes) -> int:
    """Opening it makes NFS ask its server."""
    with suppress(FileNotFoundError), open(path, "rb") as file:
        return os.fstat(file.fileno()).st_size
    return 0
