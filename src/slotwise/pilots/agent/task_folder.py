"""The folder in which a task runs where its job's directory is not shared, and what the task leaves there.

The folder mirrors the paths of the server's machine, so that an input such as `../data` is where the task
looks for it. Inputs are copies. What a task has changed is moved out at its end, and the rest serves the next
task, so that a large input is not copied for each.
"""

import os
import stat
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import islice
from typing import Final

from slotwise.pilots.agent.input_cache import InputCache, StaleInput, Steps
from slotwise.queue.messages import Entry, Inputs
from slotwise.queue.transfers import MOST_FILES, PIECE, excess, is_left_out, new_digest, read_at, shown

_ROOT: Final = Entry(b"", stat.S_IFDIR | 0o700)
_LONG_AGO: Final = (10**18, 10**18)
"""A folder's times, so that even a change within the clock's tick shows."""
_Stamp = tuple[int, int, int, int, int]


class TaskFolder:
    """Holds the inputs of one task at a time."""

    def __init__(self, root: bytes) -> None:
        self.root: Final = root
        self._held: dict[bytes, tuple[Entry, _Stamp | None]] = {}
        """By path, a folder before what it holds."""
        self._complete: list[Entry] | None = None
        """The list of which it lacks nothing."""

    @property
    def is_complete(self) -> bool:
        return self._complete is not None

    @property
    def held(self) -> int:
        return len(self._held)

    def lacking(self, entries: list[Entry]) -> list[Entry]:
        if entries is self._complete:
            return []
        return [each for each in entries if self._held.get(each.path, (None,))[0] != each]

    def fill(self, entries: list[Entry], cache: InputCache) -> Steps:
        """With just these. It may be closed at any step and begun anew, and raises StaleInput or OSError."""
        if entries is self._complete:
            return
        self._complete, wanted = None, {each.path: each for each in (_ROOT, *entries)}
        for path, (entry, _) in reversed(list(self._held.items())):
            if (new := wanted.get(path)) != entry and not (new and stat.S_ISDIR(new.mode & entry.mode)):
                (os.rmdir if stat.S_ISDIR(entry.mode) else os.unlink)(self.root + path)
                del self._held[path]
                yield 0
        for entry in wanted.values():
            if entry.path not in self._held:
                yield from self._make(entry, cache)
            self._held[entry.path] = entry, self._held.get(entry.path, (None, None))[1]
            yield 0
        self._stamp([entry for entry, stamp in self._held.values() if not stamp or stat.S_ISDIR(entry.mode)])
        self._complete = entries

    def is_untouched(self) -> bool:
        root = self.root
        return all(_stamp(root + path) == stamp for path, (_, stamp) in self._held.items())

    def move_changes(self, outbox: bytes) -> dict[bytes, Entry]:
        """To the same paths under `outbox`. Gives the inputs among them, and raises OSError."""
        inputs, folders, room = {}, [], MOST_FILES + 1
        for path, (entry, stamp) in list(self._held.items()):
            if (now := _stamp(self.root + path)) == stamp:
                continue
            if now and stat.S_ISDIR(entry.mode) and stat.S_ISDIR(now[0]):
                folders.append(entry)
                os.chmod(self.root + path, 0o700)
                with os.scandir(self.root + path) as found:
                    paths = (path + b"/" + each.name for each in found)
                    moved = list(islice((each for each in paths if each not in self._held), room))
                room -= len(moved)
            else:
                del self._held[path]
                self._complete, inputs[path], moved = None, entry, [path] * bool(now)
            if room <= 0:
                raise OSError(0, f"they have {excess(MOST_FILES + 1, 0)}")
            for each in moved:
                self._move(each, outbox)
        self._stamp(folders)
        return inputs

    def _move(self, path: bytes, outbox: bytes) -> None:
        os.makedirs(os.path.dirname(outbox + path), 0o700, exist_ok=True)
        mode = os.lstat(self.root + path).st_mode
        if stat.S_ISDIR(mode) and mode & 0o700 != 0o700:
            os.chmod(self.root + path, mode | 0o700)
        os.rename(self.root + path, outbox + path)

    def _make(self, entry: Entry, cache: InputCache) -> Steps:
        path = self.root + entry.path
        if stat.S_ISDIR(entry.mode):
            os.makedirs(path, 0o700)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.content, path)
        else:
            try:
                yield from _copy(entry, cache.path(entry), path)
            except BaseException:
                with suppress(OSError):
                    os.unlink(path)
                raise

    def _stamp(self, entries: list[Entry]) -> None:
        for entry in entries:
            path = self.root + entry.path
            if stat.S_ISDIR(entry.mode):
                os.chmod(path, entry.mode & 0o777 | 0o700)
                os.utime(path, ns=_LONG_AGO)
            self._held[entry.path] = entry, _stamp(path)


class Outbox:
    """What one task has written, once it has been moved out of the task's folder."""

    def __init__(self, path: bytes, root: bytes, inputs: Inputs, changed: dict[bytes, Entry]) -> None:
        """`root` is the folder's, and `changed` has the inputs that were moved out of it."""
        self.path: Final = path
        self.results: Final = path + inputs.directory.rstrip(b"/")
        self.entries: Final[list[Entry]] = []
        self.given: Final[dict[bytes, tuple[int, int]]] = {}
        self.appended: Final[dict[bytes, int]] = {}
        """Both are as in `Results`."""
        self.problem = ""
        """Why the task cannot count as done."""
        self.note = ""
        self._root, self._directory = root, inputs.directory.rstrip(b"/")
        self._inputs, self._changed = inputs, changed

    def list_results(self) -> Steps:
        """Sets the attributes above. It raises OSError."""
        size, top = 0, self._directory + b"/"
        for path, found in _walk(self.path):
            yield 0
            is_folder, name = stat.S_ISDIR(found.st_mode), path.removeprefix(top)
            if stat.S_ISREG(found.st_mode) and not found.st_mode & stat.S_IRUSR:
                os.chmod(self.path + path, found.st_mode | stat.S_IRUSR)
            if (is_folder and top.startswith(path + b"/")) or (yield from self._is_unchanged(path, found)):
                continue
            if not path.startswith(top):
                outside = shown(os.path.relpath(path, top))
                self.problem = f"it wrote {outside}, and nothing outside the job's directory comes back"
            elif entry := self._entry(name, found):
                self.entries.append(entry)
                size += entry.size
                self._note_origin(path, entry)
            if limit := excess(len(self.entries), size):
                raise OSError(0, f"they have {limit}")

    def _note_origin(self, path: bytes, entry: Entry) -> None:
        given = self._changed.get(path)
        if given and path not in self._inputs.implied:
            self.given[entry.path] = given.size, given.modified
        if stat.S_ISREG(entry.mode) and path in self._inputs.appended:
            self.appended[entry.path] = given.size if given else 0

    def _entry(self, name: bytes, found: os.stat_result) -> Entry | None:
        if stat.S_ISREG(found.st_mode):
            return Entry(name, found.st_mode, found.st_size)
        if not stat.S_ISLNK(found.st_mode):
            return Entry(name, found.st_mode) if stat.S_ISDIR(found.st_mode) else None
        target, top = os.readlink(self.results + b"/" + name), self._root + self._directory
        folder = os.path.dirname(top + b"/" + name)
        end = os.path.normpath(os.path.join(folder, target))
        if (end + b"/").startswith(top + b"/"):
            return Entry(name, found.st_mode, content=os.path.relpath(end, folder))
        self.note = f"its link {shown(name)} leads out of the job's directory, and was left out"
        return None

    def _is_unchanged(self, path: bytes, found: os.stat_result) -> Generator[float, None, bool]:
        given = self._changed.get(path)
        if not given or not stat.S_ISREG(found.st_mode) or found.st_size != given.size:
            return False
        digest = new_digest()
        for offset in range(0, given.size, PIECE):
            digest.update(read_at(self.path + path, offset, PIECE))
            yield 0
        return digest.digest() == given.content


def remove_tree(top: bytes) -> Steps:
    """As far as it can. The rest goes with the pilot's scratch folder."""
    with suppress(OSError):
        if os.path.islink(top):
            return
        folders = [top]
        for path, found in _walk(top, is_whole=True):
            if stat.S_ISDIR(found.st_mode):
                folders.append(top + path)
            else:
                os.unlink(top + path)
            yield 0
        for folder in reversed(folders):
            os.rmdir(folder)
            yield 0


def _walk(top: bytes, is_whole: bool = False) -> Iterator[tuple[bytes, os.stat_result]]:
    """Each folder before what it holds, by paths that start with a slash. It follows no link."""
    left = [b""]
    while left:
        folder = left.pop()
        if not os.access(top + folder, os.R_OK | os.W_OK | os.X_OK):
            os.chmod(top + folder, 0o700)
        with os.scandir(top + folder) as entries:
            for each in entries:
                if is_whole or not is_left_out(each.name):
                    yield (path := folder + b"/" + each.name), (found := each.stat(follow_symlinks=False))
                    left += [path] * stat.S_ISDIR(found.st_mode)


def _copy(entry: Entry, cached: bytes, path: bytes) -> Steps:
    digest = new_digest()
    with open(path, "xb") as file:
        with suppress(FileNotFoundError):
            for offset in range(0, entry.size, PIECE):
                digest.update(data := read_at(cached, offset, PIECE))
                file.write(data)
                yield 0
        if digest.digest() != entry.content:
            with suppress(OSError):
                os.unlink(cached)
            raise StaleInput
    os.chmod(path, entry.mode & 0o777 | 0o400)
    os.utime(path, ns=(entry.modified, entry.modified))


def _stamp(path: bytes) -> _Stamp | None:
    try:
        found = os.lstat(path)
    except OSError:
        return None
    return found.st_mode, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
