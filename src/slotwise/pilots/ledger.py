"""What a factory must not forget: its pilots, what they have cost, and how its sites have fared.

The factory's id has a file of its own, so that its pilots can still be found if the ledger is lost.
"""

import fcntl
import os
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct

from slotwise.common.batch_system import Size
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import Site, site_mark
from slotwise.pilots.facts import PilotState
from slotwise.pilots.health import Health

VERSION: Final = 1


class Record(Struct, omit_defaults=True):
    """Of one pilot. Times are by the factory's clock."""

    tag: str
    size: Size
    submitted: float
    waited: float
    """It had not started before this."""
    for_hole: bool = False
    avoids_hosts: bool = False
    state: PilotState = "queued"
    is_sent: bool = False
    """The site may have it."""
    id: str = ""
    host: str = ""
    reason: str = ""
    """The site's own words."""

    started: float | None = None
    seen: float | None = None
    """When the site last listed it as not ended."""
    missing: float | None = None
    """Since when the site has not listed it."""
    worked: float | None = None
    """When it joined or, where pilots do not, had run for long enough."""
    left: float | None = None

    dismissal: str = ""
    """Why it is to be cancelled."""
    only_if_queued: bool = False
    cancelled: float | None = None
    """When the site first accepted that."""
    cancel_at: float = 0.0
    cancels: int = 0

    ended: float | None = None
    ending: str = ""
    cost: float = 0.0
    """Core-seconds."""
    fault: str = ""
    output: str | None = None


class Account(Struct, omit_defaults=True):
    """With one site."""

    name: str
    settings: Site
    is_used: bool = False
    """Something of the factory's may be there."""
    largest: Size | None = None
    pilots: dict[str, Record] = {}
    past: list[Record] = []
    """The latest that have ended, oldest first."""
    uncollected: list[str] = []
    """The tags of those whose files are still at the site."""
    calls: list[float] = []
    submissions: list[tuple[float, int]] = []
    """The latest of each, by time."""
    health: Health = msgspec.field(default_factory=Health)

    def coming(self) -> int:
        """How many pilots the site has confirmed that have yet to work."""
        return sum(bool(p.id) and not (p.worked or p.dismissal or p.missing) for p in self.pilots.values())


class _Label(Struct):
    version: int


class Entries(_Label):
    """Within a version a field may only be added, and needs a default."""

    since: float
    """When the budget of core-hours began."""
    number: int = 0
    """The highest in any tag."""
    accounts: dict[str, Account] = {}
    """By the prefix of their tags."""
    spent: dict[str, float] = {}
    """Core-seconds of pilots that have ended, by the name of the site."""


class Ledger:
    """Whoever has one open is the folder's only factory."""

    def __init__(self, folder: Path, lock: int, now: float) -> None:
        self.folder: Final = folder
        self._lock: Final = lock
        self._saved = b""
        found = read_entries(folder)
        self.entries: Final = found or Entries(VERSION, now)
        for account in self.entries.accounts.values():  # the clock may have been set back
            account.submissions = [(min(time, now), count) for time, count in account.submissions]
            account.health.bound_pauses(now)
        self._was_lost: Final = found is None and (folder / "id").exists()
        if self._was_lost:
            self.entries.number = int(now) % 10**8  # past any tag that a server may remember
        elif not (folder / "id").exists():
            self.save()
            write_privately(folder / "id", f"sw{os.urandom(4).hex()}".encode(), durably=True)
        self.id: Final = (folder / "id").read_text().strip()

    @classmethod
    def open(cls, folder: Path, now: float) -> "Ledger | None":
        """None if another has it."""
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            if (lock := _lock(folder)) is None:
                return None
            try:
                return cls(folder, lock, now)
            except BaseException:
                os.close(lock)
                raise
        except OSError as error:
            raise UnreachableError(f"cannot keep the pilots' ledger in {folder}: {error.strerror}") from None

    def enrol(self, name: str, site: Site) -> str:
        """The prefix of a site's tags."""
        prefix = self.id + site_mark(name, site)
        account = self.entries.accounts.setdefault(prefix, Account(name, site, self._was_lost))
        if account.settings != site:  # the change may be the cure
            account.settings, account.largest, account.health = site, None, Health()
        return prefix

    def new_tags(self, prefix: str, count: int) -> list[str]:
        self.entries.number += count
        return [f"{prefix}-{self.entries.number - back}" for back in reversed(range(count))]

    def note_tag(self, tag: str) -> None:
        if (number := tag.rpartition("-")[2]).isdecimal():
            self.entries.number = max(self.entries.number, int(number))

    def charge(self, site: str, core_seconds: float) -> None:
        self.entries.spent[site] = max(self.entries.spent.get(site, 0) + core_seconds, 0)

    def renew_budget(self, now: float) -> None:
        self.entries.since, self.entries.spent = now, {}

    def save(self) -> None:
        if (data := msgspec.json.encode(self.entries)) != self._saved:
            write_privately(self.folder / "ledger.json", data, durably=True)
            self._saved = data

    def close(self) -> None:
        os.close(self._lock)


def read_entries(folder: Path) -> Entries | None:
    path = folder / "ledger.json"
    try:
        data = path.read_bytes()
        if msgspec.json.decode(data, type=_Label).version > VERSION:
            raise InputError("a later Slotwise wrote this ledger; upgrade this one", path)
        return msgspec.json.decode(data, type=Entries)
    except FileNotFoundError:
        return None
    except (msgspec.MsgspecError, UnicodeError) as error:
        advice = "Delete it: the pilots are then found by their tags, but the core-hours start from 0"
        raise InputError(f"the pilots' ledger is damaged ({error}). {advice}", path) from None


def holder(folder: Path) -> int | None:
    """The pid of the folder's factory, if one runs."""
    try:
        with (folder / "lock").open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return int(file.read() or 0) or None
    except FileNotFoundError:
        pass
    return None


def write_privately(path: Path, data: bytes, durably: bool = False) -> None:
    draft = path.with_suffix(".new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(data)
        file.flush()
        if durably:
            os.fsync(file.fileno())
    draft.replace(path)
    if durably:
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _lock(folder: Path) -> int | None:
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.pwrite(descriptor, f"{os.getpid():<10}".encode(), 0)
    return descriptor
