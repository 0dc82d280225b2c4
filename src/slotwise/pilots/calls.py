"""The calls to one site: one at a time, within its rate, and each in the log."""

import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any, Final, NamedTuple, Protocol

from msgspec import Struct

from slotwise.common.batch_system import BatchSystem, Size
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import Site
from slotwise.model.snapshot import Snapshot
from slotwise.pilots.facts import Hole
from slotwise.pilots.ledger import Account

MINUTE: Final = 61.0
"""With a second to spare, since a call reaches the site a little after it is counted."""
LARGEST_LOG: Final = 1 << 20
LONGEST_ERROR: Final = 600


class Extent(Struct, frozen=True):
    """What a site has to offer. See `SiteView`."""

    largest: Size
    cpus: int
    holes: list[Hole] | None = None
    nodes: frozenset[str] = frozenset()


class World(Protocol):
    """All that a factory needs of sites and threads."""

    def open(self, name: str, site: Site, prefix: str) -> BatchSystem: ...

    def extent(self, site: Site, snapshot: Snapshot | None, avoided: Collection[str] = ()) -> Extent: ...

    def launch(self, work: Callable[[], Any]) -> Future[Any]: ...


class Call(NamedTuple):
    verb: str
    perform: Callable[[BatchSystem], Any]
    """It runs on another thread, and must change nothing that the factory reads."""
    succeed: Callable[[Any, float], None]
    fail: Callable[[Exception, float], None] = lambda error, now: None
    detail: str = ""


class Line:
    def __init__(self, account: Account, prefix: str, world: World, log: Path) -> None:
        self.call: Call | None = None
        """The one under way."""
        self.since = 0.0
        self._account: Final = account
        self._prefix: Final = prefix
        self._world: Final = world
        self._log: Final = log
        self._system: BatchSystem | None = None
        self._outcome: Future[Any] = Future()

    def is_within_rate(self, now: float) -> bool:
        account = self._account
        account.calls = [min(each, now) for each in account.calls if each > now - MINUTE]
        return len(account.calls) < account.settings.max_calls_per_minute

    def has_recent_calls(self, now: float) -> bool:
        return any(each > now - MINUTE for each in self._account.calls)

    def is_free(self, now: float) -> bool:
        return self.call is None and now >= self._account.health.silent_until and self.is_within_rate(now)

    def start(self, call: Call, now: float, save: Callable[[], None]) -> None:
        """It is counted on disk first, so that the rate holds across crashes."""
        self._account.calls.append(now)
        save()
        self.call, self.since = call, now
        self._outcome = self._world.launch(lambda: call.perform(self._open()))

    def hear(self, now: float) -> None:
        if self.call is None or not self._outcome.done():
            return
        call, self.call = self.call, None
        try:
            answer = self._outcome.result()
        except Exception as error:  # whatever one site does, the others go on
            self._note(call, f"failed: {words_of(error)}", now)
            call.fail(error, now)
        else:
            self._note(call, "ok", now)
            self._account.health.note_answer()
            call.succeed(answer, now)

    def _open(self) -> BatchSystem:
        if self._system is None:
            self._system = self._world.open(self._account.name, self._account.settings, self._prefix)
        return self._system

    def _note(self, call: Call, outcome: str, now: float) -> None:
        moment = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.since))
        words = f"{moment} {self._account.name} {call.verb} {call.detail} {now - self.since:.1f}s {outcome}"
        with suppress(OSError):
            with self._log.open("a", errors="replace") as file:
                file.write("".join(filter(str.isprintable, " ".join(words.split()))) + "\n")
                is_full = file.tell() > LARGEST_LOG
            if is_full:
                self._log.replace(self._log.with_suffix(".old"))


def words_of(error: BaseException) -> str:
    is_foreseen = isinstance(error, InputError | UnreachableError)
    return (str(error) if is_foreseen else f"{type(error).__name__}: {error}")[:LONGEST_ERROR]
