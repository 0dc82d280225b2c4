"""Puts one task's results into its job's directory: all of them, or none. Its methods run in threads.

They gather in a hidden folder there, the *staging* folder, and are then renamed into place, or appended to
what is there. If one would overwrite what it must not, that folder is *set aside* under a plain name instead.
A journal in the queue's folder lets the next server go on from any point, so each step may be repeated.
"""

import ctypes
import errno
import filecmp
import os
import shutil
import stat
import threading
import time
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Final, NamedTuple

from msgspec import DecodeError, Struct, msgpack
from msgspec.structs import replace

from slotwise.queue.home import NO_ROOM, Disk, sync_to_disk
from slotwise.queue.messages import Ended, Entry, Results
from slotwise.queue.server.appending import Addition
from slotwise.queue.transfers import OWN_PREFIX, Contents, excess, shown, with_problem, write_at

_PLACING: Final = threading.Lock()
"""No task's files come between another's check and its renames."""
_WORTH_A_LOOK: Final = 1 << 20
"""For so many bytes, the disk's room is checked first."""
_MANY_FILES: Final = 200
_LARGEST_KEPT: Final = 64 << 20
_Stamp = tuple[bytes, int, int]
"""A file's path, size and time."""


class Destination(NamedTuple):
    """Where a task's results go, and what they may replace."""

    directory: bytes
    label: str
    """JOB_TASK.ATTEMPT"""
    since: float
    """The job's start. What has changed since is not replaced, unless the task itself put it there."""
    umask: int
    placed: Path
    """A list of what the task's attempts have put there."""
    last_resort: Path
    """A folder of the queue's, for results that the directory does not take."""

    @property
    def replaced(self) -> Path:
        """Keeps the files that tasks replace without having had them, since they may have meant to append."""
        return self.last_resort / "replaced"


class _Journal(Struct):
    folder: bytes
    """The staging folder."""
    boot: str
    entries: list[Entry]
    given: dict[bytes, tuple[int, int]]
    aside: bytes = b""
    why: str = ""
    """These two are set before the folder is set aside."""
    appended: dict[bytes, int] = {}
    ends: dict[bytes, int] = {}
    """By a file that is being appended to, its size before that."""


class Staging:
    """The results of one attempt, from their offer until they are in place or given up."""

    def __init__(self, journal: Path) -> None:
        self._path: Final = journal
        self._journal: _Journal | None = None
        self.kept_in: Path | None = None
        """Where the files are that the results replaced, if any was kept."""
        self._contents, self._here = Contents(b"", []), 0

    def open(self, results: Results, to: Destination, boot: str) -> int:
        """Says how many bytes are here already. They are trusted only if the machine has not restarted."""
        journal = self._read()
        if journal is None or (journal.boot, journal.entries) != (boot, results.entries):
            self.discard()
            journal = self._begin(results, to, boot)
        self._contents = Contents(journal.folder, journal.entries)
        os.makedirs(journal.folder, 0o700, exist_ok=True)
        for entry in journal.entries:
            if stat.S_ISDIR(entry.mode):
                os.makedirs(journal.folder + b"/" + entry.path, exist_ok=True)
        if results.data and self._bytes_here() < self._contents.size:
            self._contents.write(0, results.data)
        here = self._here = self._bytes_here()
        missing = self._contents.size - here
        if missing > _WORTH_A_LOOK and missing > Disk.of(_path(journal.folder)).room:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        if not missing:
            self._seal(journal)
        return here

    def write(self, offset: int, data: bytes) -> int | None:
        """Says how many bytes are here now. A piece is passed over if it is not the next."""
        if not self._journal or offset != self._here:
            return None
        self._contents.write(offset, data)
        self._here += len(data)
        if self._here == self._contents.size:
            self._seal(self._journal)
        return self._here

    def place(self, ended: Ended, to: Destination) -> Ended:
        """How the task has ended, now that its results are in place or set aside."""
        with _PLACING:
            if (journal := self._journal or self._read()) is None:
                return replace(ended, outcome="lost", note="its results were lost when this machine stopped")
            touched = [] if journal.aside else self._move_or_refuse(journal, ended, to)
            if journal.aside and not os.path.isdir(journal.aside):
                os.chmod(journal.folder, 0o777 & ~to.umask | 0o700)
                os.rename(journal.folder, journal.aside)
        shutil.rmtree(journal.folder, ignore_errors=True)
        with suppress(OSError):  # not every file system can do it for a folder
            _sync(list({*touched, os.path.dirname(journal.folder)}))
        if not journal.aside:
            return ended
        where = journal.aside.removeprefix(os.path.realpath(to.directory) + b"/")
        return with_problem(ended, f"{journal.why}, so its files are in {shown(where)}")

    def discard(self) -> None:
        if journal := self._journal or self._read():
            shutil.rmtree(journal.folder, ignore_errors=True)
        self._journal = None
        self._path.unlink(missing_ok=True)

    def _begin(self, results: Results, to: Destination, boot: str) -> _Journal:
        base, name = os.path.realpath(to.directory), OWN_PREFIX + os.urandom(6).hex().encode()
        if not (os.path.isdir(base) and os.access(base, os.W_OK | os.X_OK)):
            base = bytes(to.last_resort)
        journal = _Journal(os.path.join(base, name), boot, results.entries, results.given)
        journal.appended = results.appended
        self._save(journal)
        return journal

    def _read(self) -> _Journal | None:
        with suppress(FileNotFoundError, DecodeError):
            self._journal = msgpack.decode(self._path.read_bytes(), type=_Journal)
        return self._journal

    def _save(self, journal: _Journal) -> None:
        self._path.parent.mkdir(exist_ok=True)
        (new := self._path.with_name(f"new.{self._path.name}")).write_bytes(msgpack.encode(journal))
        new.replace(self._path)
        self._journal = journal

    def _bytes_here(self) -> int:
        here = 0
        for path, size in self._contents.files:
            written = found.st_size if (found := _lstat(path)) else 0
            here += written
            if written < size:
                break
        return here

    def _seal(self, journal: _Journal) -> None:
        """Files get the time of their arrival by this machine's clock, against which clashes are judged."""
        now = time.time_ns()
        for entry in journal.entries:
            path = journal.folder + b"/" + entry.path
            if stat.S_ISDIR(entry.mode):
                os.chmod(path, entry.mode & 0o777 | 0o700 | os.stat(path).st_mode & stat.S_ISGID)
            elif stat.S_ISREG(entry.mode):
                if not entry.size and not os.path.exists(path):
                    write_at(path, 0, b"")
                os.chmod(path, entry.mode & 0o777 | 0o400)
                os.utime(path, ns=(now, now))
        for entry in journal.entries:
            if stat.S_ISLNK(entry.mode):
                with suppress(FileExistsError):
                    os.symlink(entry.content, journal.folder + b"/" + entry.path)
        _sync([path for path, _ in self._contents.files])

    def _move_or_refuse(self, journal: _Journal, ended: Ended, to: Destination) -> list[bytes]:
        """Gives the folders that it has changed."""
        try:
            if ended.outcome not in ("done", "failed") or (ended.code or 0) < 0:
                raise _Refusal("it was killed")
            plan = _Plan(journal, to)
            moves = plan.moves()
            _note_placed(journal, to)
            for path, target in plan.unseen:
                _keep(target, to.replaced / _path(path))
            self.kept_in = to.replaced if plan.unseen else None
            for addition in plan.additions:
                self._append(journal, addition)
            for source, target in moves:
                os.rename(source, target)
            return list({os.path.dirname(target) for _, target in moves})
        except _Refusal as refusal:
            why = str(refusal)
        except OSError as error:
            if error.errno in NO_ROOM:
                raise
            why = f"not all of its results could be put in place ({error.strerror})"
        first = os.path.join(os.path.dirname(journal.folder), f"slotwise-{to.label}".encode())
        names = (first + (b"-%d" % number if number else b"") for number in count())
        journal.aside, journal.why = next(name for name in names if not os.path.lexists(name)), why
        self._save(journal)
        return []

    def _append(self, journal: _Journal, addition: Addition) -> None:
        began_at = journal.ends.get(addition.target)
        if began_at is None or not addition.is_at(began_at):
            journal.ends[addition.target] = os.stat(addition.target).st_size
            self._save(journal)
            try:
                addition.write()
            except OSError:
                del journal.ends[addition.target]  # another task's may be there by the next try
                raise
        os.unlink(addition.source)


class _Refusal(Exception):
    """Why results are set aside."""


class _Plan:
    """The renames that put results in place. It raises _Refusal, and changes nothing."""

    def __init__(self, journal: _Journal, to: Destination) -> None:
        self.additions: Final[list[Addition]] = []
        """What is appended instead, once `moves` has been called."""
        self.unseen: Final[list[tuple[bytes, bytes]]] = []
        """The name and place of each file that is to be kept before it is replaced."""
        self._journal, self._to = journal, to
        self._directory = os.path.realpath(to.directory)
        self._own: set[_Stamp] | None = None

    def moves(self) -> list[tuple[bytes, bytes]]:
        """A folder that is new moves whole. What an earlier server has moved is passed over."""
        if os.path.dirname(self._journal.folder) != self._directory:
            raise _Refusal("the job's directory cannot be written")
        moves, folders = [], {b"": self._directory}
        for entry in self._journal.entries:
            parent, name = os.path.split(entry.path)
            source = self._journal.folder + b"/" + entry.path
            if parent not in folders:
                continue
            target = self._followed(os.path.join(folders[parent], name), entry)
            new, old = _lstat(source), _lstat(target)
            if not (new or old):
                raise _Refusal(f"{shown(entry.path)} was removed here on its way")
            if not new:
                continue
            if old and stat.S_ISDIR(old.st_mode) and stat.S_ISDIR(entry.mode):
                folders[entry.path] = target
                continue
            if old and (addition := self._addition(entry, source, target, old)):
                self.additions.append(addition)
                continue
            try:
                self._check(entry, new, target, old)
                moves.append((source, target))
            except _Refusal:
                if not (old and _is_same(source, new, target, old)):
                    raise
            if old and self._is_unseen(entry, old) and not _is_same(source, new, target, old):
                self._protect(entry, target, old)
        if len({target for _, target in moves}) < len(moves):
            raise _Refusal("links here make two of its results one file")
        return moves

    def _addition(self, entry: Entry, source: bytes, target: bytes, old: os.stat_result) -> Addition | None:
        start = self._journal.appended.get(entry.path)
        if start is None or not (stat.S_ISREG(old.st_mode) and old.st_mode & stat.S_IWUSR):
            return None
        addition = Addition(source, start, target)
        return addition if addition.continues_target() else None

    def _followed(self, target: bytes, entry: Entry) -> bytes:
        """A task that ran here would have written through a link too."""
        if stat.S_ISLNK(entry.mode) or not os.path.islink(target):
            return target
        if not ((real := os.path.realpath(target)) + b"/").startswith(self._directory.rstrip(b"/") + b"/"):
            raise _Refusal(f"{shown(entry.path)} is here a link that leads out of the job's directory")
        return real

    def _check(self, entry: Entry, new: os.stat_result, target: bytes, old: os.stat_result | None) -> None:
        folder, name = os.path.dirname(target), shown(entry.path)
        if not os.access(folder, os.W_OK | os.X_OK) or os.stat(folder).st_dev != new.st_dev:
            raise _Refusal(f"the folder of {name} cannot be written, or is on another disk")
        if old is None:
            return
        if stat.S_ISDIR(entry.mode) or not (stat.S_ISREG(old.st_mode) or stat.S_ISLNK(old.st_mode)):
            raise _Refusal(f"{name} is here another kind of file")
        if stat.S_ISREG(old.st_mode) and not old.st_mode & stat.S_IWUSR and not self._is_own(entry, old):
            raise _Refusal(f"{name} is write-protected here")
        if (given := self._journal.given.get(entry.path)) and stat.S_ISREG(old.st_mode):
            if given != (old.st_size, old.st_mtime_ns):
                raise _Refusal(f"its input {name} was changed both by the task and here")
        elif max(old.st_mtime, old.st_ctime) > self._to.since and not self._is_own(entry, old):
            raise _Refusal(f"{name} has been written since the job started, by another task or here")

    def _protect(self, entry: Entry, target: bytes, old: os.stat_result) -> None:
        """One that is too large to keep gives way only to what looks like a new version, not an addition."""
        if old.st_size <= _LARGEST_KEPT:
            self.unseen.append((entry.path, target))
        elif entry.size < old.st_size // 2:
            raise _Refusal(f"{shown(entry.path)} is much larger here, and was not among its inputs")

    def _is_unseen(self, entry: Entry, old: os.stat_result) -> bool:
        is_worth_keeping = stat.S_ISREG(old.st_mode) and old.st_size > 0
        return is_worth_keeping and entry.path not in self._journal.given and not self._is_own(entry, old)

    def _is_own(self, entry: Entry, old: os.stat_result) -> bool:
        self._own = _read_placed(self._to) if self._own is None else self._own
        return (entry.path, old.st_size, old.st_mtime_ns) in self._own


def fault_in(results: Results) -> str:
    """Why no pilot of ours could have offered these, or "". Each must lie in a folder that is among them."""
    folders, seen = {b""}, set()
    for entry in results.entries:
        parent, slash, name = entry.path.rpartition(b"/")
        is_plain = name not in (b"", b".", b"..") and bool(parent) == bool(slash) and entry.size >= 0
        if not is_plain or b"\0" in entry.path + entry.content or parent not in folders or entry.path in seen:
            return f"its result {shown(entry.path)} is not in the job's directory"
        end = os.path.normpath(os.path.join(parent, entry.content))
        if stat.S_ISLNK(entry.mode) and end.partition(b"/")[0] in (b"", b".."):
            return f"its result {shown(entry.path)} is a link that leads out of the job's directory"
        seen.add(entry.path)
        if stat.S_ISDIR(entry.mode):
            folders.add(entry.path)
    limit = excess(len(results.entries), sum(entry.size for entry in results.entries))
    return limit and f"its results have {limit}"


def _is_same(source: bytes, new: os.stat_result, target: bytes, old: os.stat_result) -> bool:
    if stat.S_ISLNK(new.st_mode) and stat.S_ISLNK(old.st_mode):
        return os.readlink(source) == os.readlink(target)
    is_alike = stat.S_ISREG(new.st_mode) and stat.S_ISREG(old.st_mode) and new.st_size == old.st_size
    return is_alike and filecmp.cmp(source, target, shallow=False)


def _keep(file: bytes, kept: Path) -> None:
    kept.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy2(_path(file), kept)


def _note_placed(journal: _Journal, to: Destination) -> None:
    found = ((each.path, _lstat(journal.folder + b"/" + each.path)) for each in journal.entries)
    stamps = _read_placed(to) | {(path, new.st_size, new.st_mtime_ns) for path, new in found if new}
    to.placed.parent.mkdir(parents=True, exist_ok=True)
    to.placed.write_bytes(msgpack.encode(stamps))


def _read_placed(to: Destination) -> set[_Stamp]:
    with suppress(FileNotFoundError, DecodeError):
        return msgpack.decode(to.placed.read_bytes(), type=set[_Stamp])
    return set()


def _sync(paths: list[bytes]) -> None:
    """Each wait for the disk takes milliseconds, so for many the whole file system is written."""
    if len(paths) > _MANY_FILES:
        descriptor = os.open(paths[0], os.O_RDONLY)
        has_failed = ctypes.CDLL(None).syncfs(descriptor)
        os.close(descriptor)
        if not has_failed:
            return
    for path in paths:
        sync_to_disk(_path(path))


def _lstat(path: bytes) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except FileNotFoundError:
        return None


def _path(path: bytes) -> Path:
    return Path(os.fsdecode(path))
