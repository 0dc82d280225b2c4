"""The ledger: what a factory must not forget of its pilots, of their cost, and of its sites' health.

The factory's id has a file of its own, so that its pilots can still be found if the ledger is lost.

## The factory's folder

It is `pilots` in the queue's folder, or one under `pilots/runs` for each file of a `pilots run`.

- `id` is the start of every tag. Keep it while any pilot is out.
- `ledger.json` has the pilots, core-hours and back-off. If it is deleted, pilots are found by their tags.
- `calls.log` has every call to a site. At 1 MB it becomes `calls.old`.
- `pilot.pem` and `port` are what pilots dial in with.
- `installed` has the archives that are sent to sites.

At a site, `folder` has a private folder for each factory, with the pilots' script, their keys, the relay,
and output that has not been fetched. Keys are never in a job's script, attributes, variables or command line.
"""

import fcntl
import os
from pathlib import Path
from typing import Final

import msgspec
from msgspec import Struct, field

from slotwise.common.batch_system import Size
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import Site, site_mark
from slotwise.pilots.states import ENDED, PilotRecord
from slotwise.queue.home import open_private, sync_to_disk

VERSION: Final = 1
FIRST_PAUSE, LONGEST_PAUSE = 5.0, 300.0
FIRST_SILENCE, LONGEST_SILENCE = 2.0, 120.0
FIRST_AVOIDANCE, LONGEST_AVOIDANCE = 300.0, 7200.0
MOST_HOSTS: Final = 200


def backoff(first: float, longest: float, times: int) -> float:
    """The pause after so many failures in a row, which doubles with each."""
    return min(first * 2.0 ** min(times - 1, 30), longest)


class SuspectHost(Struct):
    since: float
    until: float
    strikes: int
    why: str


class SiteHealth(Struct, omit_defaults=True):
    """Whether a site works, and which of its nodes do not. No earlier success lessens a back-off."""

    faults: int = 0
    """In a row. Pilots that were submitted together fail as one."""
    failed: float = 0.0
    paused_until: float = 0.0
    is_probing: bool = False
    """It gets one pilot at a time, until one works."""
    error: str = ""

    has_written_off: bool = False
    """A pilot that it never confirmed has been given up, and it has listed none since."""

    silences: int = 0
    """Calls in a row that got no answer."""
    silent_until: float = 0.0
    silence: str = ""

    suspects: dict[str, SuspectHost] = {}
    worked: dict[str, float] = {}
    """By host, when a pilot last began to work there. Only the latest two are kept."""
    nodes: list[str] = []
    """Those on which pilots may run, if the site shows them and has few enough to run out of."""
    has_many_nodes: bool = False

    def trouble(self) -> str:
        return self.silence or (self.error if self.is_probing else "")

    def fail(self, error: str, submitted: float, now: float) -> None:
        self.error = error
        if submitted > self.failed:
            self.faults += 1
            self.failed, self.is_probing = now, True
            self.paused_until = now + backoff(FIRST_PAUSE, LONGEST_PAUSE, self.faults)

    def blame(self, host: str, error: str, submitted: float, now: float, is_the_node: bool = False) -> None:
        """The site is spared if its node is at fault, and can be avoided."""
        if host:
            self._suspect(host, error, submitted, now)
            self.worked.pop(host, None)
        works_elsewhere = any(other != host and when >= submitted for other, when in self.worked.items())
        if not ((is_the_node or works_elsewhere) and host in self.avoided(now)):
            self.fail(error, submitted, now)

    def note_working(self, host: str, now: float) -> None:
        self.is_probing = False
        self.note_host(host, now)

    def note_host(self, host: str, worked: float) -> None:
        if host:
            latest = self.worked | {host: max(worked, self.worked.get(host, 0))}
            self.worked = dict(sorted(latest.items(), key=lambda each: each[1])[-2:])

    def note_lasting(self, submitted: float) -> None:
        """Only this ends a run of faults, or pilots that join and then die would never be slowed."""
        if submitted > self.failed:
            self.faults, self.is_probing, self.error = 0, False, ""

    def note_silence(self, error: str, now: float) -> None:
        self.silences += 1
        self.silence = error
        self.silent_until = now + backoff(FIRST_SILENCE, LONGEST_SILENCE, self.silences)

    def bound_pauses(self, now: float) -> None:
        self.failed = min(self.failed, now)
        self.paused_until = min(self.paused_until, now + LONGEST_PAUSE)
        self.silent_until = min(self.silent_until, now + LONGEST_SILENCE)

    def note_answer(self) -> None:
        self.silences, self.silent_until, self.silence = 0, 0.0, ""

    def note_nodes(self, nodes: frozenset[str]) -> None:
        self.has_many_nodes = len(nodes) > MOST_HOSTS
        self.nodes = [] if self.has_many_nodes else sorted(nodes)

    def avoided(self, now: float) -> list[str]:
        """The latest suspects first, and never all the nodes."""
        hosts = [host for host, each in reversed(self.suspects.items()) if now < each.until]
        if self.nodes:
            return [host for host in hosts if host in self.nodes][: len(self.nodes) - 1]
        return hosts if self.has_many_nodes or self.worked.keys() - hosts else []

    def _suspect(self, host: str, why: str, submitted: float, now: float) -> None:
        last = self.suspects.get(host)
        if last and submitted <= last.since:
            return
        strikes = last.strikes + 1 if last and now < last.until + LONGEST_AVOIDANCE else 1
        until = now + backoff(FIRST_AVOIDANCE, LONGEST_AVOIDANCE, strikes)
        others = [each for each in self.suspects.items() if each[0] != host]
        self.suspects = dict([*others, (host, SuspectHost(now, until, strikes, why))][-MOST_HOSTS:])


class SiteRecord(Struct, omit_defaults=True):
    """All that a factory knows of one site."""

    name: str
    settings: Site
    is_used: bool = False
    """Something of the factory's may be there."""
    largest: Size | None = None
    pilots: dict[str, PilotRecord] = {}
    past: list[PilotRecord] = []
    """The latest that have ended, oldest first."""
    uncollected: list[str] = []
    """The tags of those whose files are still at the site."""
    calls: list[float] = []
    submissions: list[tuple[float, int]] = []
    """The latest of each, by time."""
    health: SiteHealth = field(default_factory=SiteHealth)

    def coming(self) -> int:
        """How many pilots the site has confirmed that have yet to work."""
        confirmed = (each for each in self.pilots.values() if each.id)
        return sum(not (each.working_since or each.cancellation or each.missing_since) for each in confirmed)

    def broken_invariants(self) -> list[str]:
        """For tests, which ask after every step."""
        broken = [
            each for record in (*self.pilots.values(), *self.past) for each in record.broken_invariants()
        ]
        broken += [
            f"{tag}: an ended pilot is past" for tag, each in self.pilots.items() if each.state is ENDED
        ]
        live = (each for each in self.past if each.state is not ENDED or each.tag in self.pilots)
        return broken + [f"{each.tag}: a past pilot has ended" for each in live]


class _Versioned(Struct):
    version: int


class LedgerData(_Versioned):
    """What ledger.json holds. Within a version a field may only be added, and needs a default."""

    since: float
    """When the budget of core-hours began."""
    number: int = 0
    """The highest in any tag."""
    sites: dict[str, SiteRecord] = field(default_factory=dict, name="accounts")
    """By the prefix of their tags."""
    spent: dict[str, float] = {}
    """Core-seconds of pilots that have ended, by the name of the site."""


class LedgerNotSaved(UnreachableError):
    """The disk did not take it."""


class Ledger:
    """A ledger in memory alone, as a simulation has it. See `StoredLedger`."""

    def __init__(self, id: str, data: LedgerData, was_lost: bool = False) -> None:
        self.id: Final = id
        self.data: Final = data
        self._was_lost: Final = was_lost

    def add_site(self, name: str, site: Site) -> str:
        """Gives the prefix of the site's tags."""
        prefix = self.id + site_mark(name, site)
        record = self.data.sites.setdefault(prefix, SiteRecord(name, site, is_used=self._was_lost))
        if record.settings != site:  # the change may be the cure
            record.settings, record.largest, record.health = site, None, SiteHealth()
        return prefix

    def new_tags(self, prefix: str, count: int) -> list[str]:
        self.data.number += count
        return [f"{prefix}-{self.data.number - back}" for back in reversed(range(count))]

    def note_tag(self, tag: str) -> None:
        if (number := tag.rpartition("-")[2]).isdecimal():
            self.data.number = max(self.data.number, int(number))

    def charge(self, site: str, core_seconds: float) -> None:
        self.data.spent[site] = max(self.data.spent.get(site, 0) + core_seconds, 0)

    def renew_budget(self, now: float) -> None:
        self.data.since, self.data.spent = now, {}

    def save(self) -> None:
        """Raises LedgerNotSaved."""


class StoredLedger(Ledger):
    """A ledger in a folder. Whoever has one open is the folder's only factory."""

    def __init__(self, folder: Path, lock: int, now: float) -> None:
        self._folder: Final = folder
        self._lock: Final = lock
        self._saved = b""
        found, id_file = read_ledger(folder), folder / "id"
        data, was_lost = found or LedgerData(VERSION, now), found is None and id_file.exists()
        for site in data.sites.values():  # the clock may have been set back
            site.calls = [min(time, now) for time in site.calls]
            site.submissions = [(min(time, now), count) for time, count in site.submissions]
            site.health.bound_pauses(now)
        if was_lost:
            data.number = int(now) % 10**8  # past any tag that a server may remember
        elif not id_file.exists():
            self._write(data)
            write_privately(id_file, f"sw{os.urandom(4).hex()}".encode(), durably=True)
        super().__init__(id_file.read_text().strip(), data, was_lost)

    @classmethod
    def open(cls, folder: Path, now: float) -> "StoredLedger | None":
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

    def save(self) -> None:
        try:
            self._write(self.data)
        except OSError as error:
            raise LedgerNotSaved(f"cannot write the ledger in {self._folder}: {error.strerror}") from None

    def close(self) -> None:
        os.close(self._lock)

    def _write(self, data: LedgerData) -> None:
        if (encoded := msgspec.json.encode(data)) != self._saved:
            write_privately(self._folder / "ledger.json", encoded, durably=True)
            self._saved = encoded


def read_ledger(folder: Path) -> LedgerData | None:
    path = folder / "ledger.json"
    try:
        encoded = path.read_bytes()
        if msgspec.json.decode(encoded, type=_Versioned).version > VERSION:
            raise InputError("a later Slotwise wrote this ledger; upgrade this one", path)
        return msgspec.json.decode(encoded, type=LedgerData)
    except FileNotFoundError:
        return None
    except (msgspec.MsgspecError, UnicodeError) as error:
        advice = "Delete it: the pilots are then found by their tags, but the core-hours start from 0"
        raise InputError(f"the pilots' ledger is damaged ({error}). {advice}", path) from None


def factory_pid(folder: Path) -> int | None:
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
    with open(draft, "wb", opener=open_private) as file:
        file.write(data)
    if durably:
        sync_to_disk(draft)
    draft.replace(path)
    if durably:
        sync_to_disk(path.parent)


def _lock(folder: Path) -> int | None:
    descriptor = os.open(folder / "lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.pwrite(descriptor, f"{os.getpid():<10}".encode(), 0)
    return descriptor
