"""Finds what goes along with a task to a site that does not share its directory: inputs, scripts, and
the files that its command reads.
"""

import os
import re
import stat
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Final

from msgspec.structs import replace

from slotwise.errors import InputError
from slotwise.queue import named_paths
from slotwise.queue.messages import Entry
from slotwise.queue.named_paths import NamedPath, Use
from slotwise.queue.transfers import MOST_FILES, PIECE, excess, is_left_out, new_digest, read_at, shown

TASK_ID: Final = re.compile(rb"%(\d?)a")
"""In the path of an array's input."""
_SCRIPT_NAME: Final = re.compile(rb"\.(py|(ba|z|k|t?c)?sh|[Rr]|Rmd|jl|pl|rb|m|js|lua|tcl|awk|sed|do|wls)\Z")
_INSTALLED: Final = re.compile(rb"^/(usr|opt|etc|lib\w*|nix|snap|cvmfs|dev|proc|sys)/|/s?bin/[^/]+\Z")
"""A site has its own of these."""
_HIDDEN: Final = re.compile(rb"(^|/)\.(?!\.?(/|\Z))")
_FOLDER: Final = stat.S_IFDIR | 0o755
_SETTLED: Final = 2.0
"""Seconds after a file's last change from which a further one would show in its times."""


class InputTree:
    """Some inputs and the folders above them, by their absolute paths. It raises InputError."""

    def __init__(self, directory: bytes) -> None:
        self.directory: Final = os.path.realpath(directory)
        self.absolute: Final[dict[bytes, bytes]] = {}
        self.appended: Final[set[bytes]] = set()
        self.implied: Final[set[bytes]] = set()
        """These three are as in `Inputs`."""
        self._stated: Final = directory.rstrip(b"/")
        self._entries: Final[dict[bytes, Entry]] = {}
        self._sources: Final[dict[bytes, tuple[bytes, os.stat_result]]] = {}
        self._files = self._size = 0
        self._add_folders(self.directory)

    def add(self, path: bytes) -> None:
        """A link that is named stands for what it leads to."""
        if b"\0" in path:
            raise InputError(f"the input {shown(path)} has a NUL character")
        source, place = os.path.join(self.directory, path), self._place_of(path)
        if path.startswith(b"/"):
            self.absolute[path.rstrip(b"/")] = place
        try:
            if not stat.S_ISDIR(mode := os.stat(source).st_mode) and not stat.S_ISREG(mode):
                raise InputError(f"the input {shown(path)} is neither a file nor a folder")
            if not self._is_behind_link(place):
                self._add_folders(os.path.dirname(place))
                self._add_tree(source, place)
        except OSError as error:
            name = (error.filename or source).removeprefix(self.directory + b"/")
            raise InputError(f"cannot read the input {shown(name)}: {error.strerror}") from None

    def add_named(self, named: Iterable[NamedPath]) -> list[bytes]:
        """The scripts among them and the files that are read, after all other inputs. Gives what stays."""
        uses, unsent = self._add_scripts(named), []
        for place, (path, own) in uses.items():
            is_own = place.startswith(self.directory + b"/")
            if is_own and "append" in own and "write" not in own:
                self.appended.add(place)
            if place in self._entries or not ("read" in own or own >= {"write", "append"}):
                continue
            source = os.path.join(self.directory, path)
            if os.path.isfile(source) and _may_go(path, is_own) and os.access(source, os.R_OK):
                self.add(path)
                self.implied.add(place)
            elif os.path.isfile(source) or (os.path.isdir(source) and is_own) or _is_in_home(path):
                unsent.append(path)
        return unsent

    def _add_scripts(self, named: Iterable[NamedPath]) -> dict[bytes, tuple[bytes, set[Use]]]:
        """Gives, by place, a name and the uses of all that the commands and these scripts name."""
        uses: dict[bytes, tuple[bytes, set[Use]]] = {}
        left, seen = deque(named), set()
        while left:
            stated, use = each = left.popleft()
            if each in seen or b"\0" in stated or (_INSTALLED.search(stated) and self._is_foreign(stated)):
                continue
            seen.add(each)
            for path in named_paths.matches(self.directory, stated):
                source = os.path.join(self.directory, path)
                uses.setdefault(self._place_of(path), (path, set()))[1].add(use)
                if use == "enter" or (b"/" in path and not os.path.isdir(source)):
                    self._add_empty(path if use == "enter" else os.path.dirname(path))
                is_file = use in ("run", "read") and os.path.isfile(source)
                if is_file and (use == "run" or self._is_script(path, source)):
                    self.add(path)
                    left += named_paths.in_script(self.directory, path)
        return uses

    def _is_foreign(self, path: bytes) -> bool:
        return path.startswith(b"/") and not self._place_of(path).startswith(self.directory + b"/")

    def read(self, digests: "Digests") -> tuple[list[Entry], dict[bytes, bytes]]:
        """The entries, and by digest a file that has it."""
        entries, sources = dict(self._entries), {}
        for place, (source, found) in self._sources.items():
            try:
                entries[place] = replace(entries[place], content=digests.of(source, found))
            except OSError as error:
                raise InputError(f"cannot read the input {shown(source)}: {error.strerror}") from None
            sources[entries[place].content] = source
        return [entries[place] for place in sorted(entries)], sources

    def _place_of(self, path: bytes) -> bytes:
        if self._stated and (path + b"/").startswith(self._stated + b"/"):
            path = b"." + path[len(self._stated) :]
        return b"/" + os.path.normpath(os.path.join(self.directory, path)).lstrip(b"/")

    def _add_empty(self, path: bytes) -> None:
        """A folder in which the task may write."""
        folder = self._place_of(path)
        is_new = folder not in self._entries and folder.startswith(self.directory + b"/")
        if is_new and os.path.isdir(folder) and not self._is_behind_link(folder):
            self._add_folders(folder)

    def _is_behind_link(self, place: bytes) -> bool:
        """One within an input, which has what it leads to too."""
        while place != b"/" and place not in self._entries:
            place = os.path.dirname(place)
        return place != b"/" and stat.S_ISLNK(self._entries[place].mode)

    def _is_script(self, path: bytes, source: bytes) -> bool:
        """A compiled program counts if it is the user's own, as `./solver` is."""
        with suppress(OSError):
            is_own = b"/" in path and os.path.realpath(source).startswith(self.directory + b"/")
            start = read_at(source, 0, 4)
            is_program = start.startswith(b"#!") or (is_own and start == b"\x7fELF")
            return is_program or bool(_SCRIPT_NAME.search(path))
        return False

    def _add_folders(self, place: bytes) -> None:
        while place != b"/" and place not in self._entries:
            self._entries[place], place = Entry(place, _FOLDER), os.path.dirname(place)

    def _add_tree(self, top_source: bytes, top: bytes) -> None:
        left: list[tuple[bytes, bytes, tuple[tuple[int, int], ...]]] = [(top_source, top, ())]
        while left:
            source, place, above = left.pop()
            if above and (target := _link_within(source, place, top)):
                self._enter(Entry(place, stat.S_IFLNK, content=target))
            elif stat.S_ISREG((found := os.stat(source)).st_mode):
                self._enter(Entry(place, found.st_mode, found.st_size, found.st_mtime_ns))
                self._sources[place] = source, found
            elif stat.S_ISDIR(found.st_mode) and (identity := (found.st_dev, found.st_ino)) not in above:
                self._enter(Entry(place, found.st_mode))
                for name in _names_in(source):
                    left.append((os.path.join(source, name), os.path.join(place, name), (*above, identity)))

    def _enter(self, entry: Entry) -> None:
        known = self._entries.get(entry.path)
        if entry.path == b"/":
            return
        if known and stat.S_ISLNK(entry.mode):  # what was named by way of it is where it leads
            for place in [each for each in self._entries if (each + b"/").startswith(entry.path + b"/")]:
                del self._entries[place]
                self._sources.pop(place, None)
        self._entries[entry.path] = entry
        self._files, self._size = self._files + (not known), self._size + entry.size * (not known)
        if limit := excess(self._files, self._size):
            raise InputError(f"the inputs have {limit}")


class Digests:
    """Those of the files that were read lately, each until its file changes. Threads may share it."""

    def __init__(self) -> None:
        self._known: dict[tuple[int, ...], bytes] = {}

    def of(self, path: bytes, found: os.stat_result) -> bytes:
        """Of as many bytes as the file had when it was `found`, so that one which grows can still be sent."""
        key = (found.st_dev, found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)
        if known := self._known.get(key):
            return known
        is_settled, digest = found.st_ctime < time.time() - _SETTLED, new_digest()
        for offset in range(0, found.st_size, 4 * PIECE):
            digest.update(read_at(path, offset, min(4 * PIECE, found.st_size - offset)))
        if is_settled:
            self._known = self._known if len(self._known) < 5 * MOST_FILES else {}
            self._known[key] = digest.digest()
        return digest.digest()


def for_task(path: bytes, task: int) -> bytes:
    return TASK_ID.sub(lambda found: (b"%d" % task).zfill(int(found[1] or 0)), path)


def _may_go(path: bytes, is_own: bool) -> bool:
    """Unasked. An absolute path elsewhere may mean the node's file, and a hidden one may hold secrets."""
    return (is_own or not path.startswith(b"/")) and not _HIDDEN.search(path)


def _is_in_home(path: bytes) -> bool:
    """A file of this machine's home folder, for which the node's shell will look in its own."""
    found = re.fullmatch(rb"(?:~|\$HOME|\$\{HOME\})(/.+)", path)
    return bool(found and os.path.isfile(os.path.expanduser(b"~" + found[1])))


def _names_in(folder: bytes) -> list[bytes]:
    """One more than is allowed is enough to refuse them."""
    with os.scandir(folder) as entries:
        names = (each.name for each in entries if not is_left_out(each.name))
        return [name for name, _ in zip(names, range(MOST_FILES + 1), strict=False)]


def _link_within(source: bytes, place: bytes, top: bytes) -> bytes:
    """The target of a link that stays one, as it leads nowhere or to the same input. Otherwise b""."""
    if not os.path.islink(source):
        return b""
    target = os.readlink(source)
    end = os.path.normpath(os.path.join(os.path.dirname(place), target))
    is_within = not target.startswith(b"/") and (end + b"/").startswith(top + b"/")
    return target if is_within or not os.path.exists(source) else b""
