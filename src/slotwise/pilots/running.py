"""Runs a factory: by the real clock, with a thread for each call, until a signal ends it."""

import queue
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from slotwise.common.batch_system import BatchSystem
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.model.snapshot import Snapshot
from slotwise.pilots import sites
from slotwise.pilots.calls import Extent, words_of
from slotwise.pilots.clock import steady_time
from slotwise.pilots.customer import Customer
from slotwise.pilots.factory import Factory
from slotwise.pilots.ledger import Ledger
from slotwise.pilots.report import Word, last_word, leave_word

TICK: Final = 1.0
TIME_TO_PAUSE: Final = 8.0
DISCOVERY_PERIOD: Final = 900.0
MOST_NOTICES: Final = 50


class RealWorld:
    def __init__(self, folder: Path) -> None:
        self.folder: Final = folder
        """The factory's own."""
        self.is_ending = False
        self._bell: Final = queue.SimpleQueue[None]()  # unlike an Event, a signal's handler may use it

    def open(self, name: str, site: Site, prefix: str) -> BatchSystem:
        return sites.open_site(name, site, prefix, self.folder)

    def extent(self, site: Site, snapshot: Snapshot | None, avoided: Collection[str] = ()) -> Extent:
        largest, cpus = sites.largest(site, snapshot)
        if snapshot is None:
            return Extent(largest, cpus)
        return Extent(largest, cpus, sites.holes(site, snapshot, avoided), sites.usable_hosts(site, snapshot))

    def launch(self, work: Callable[[], Any]) -> Future[Any]:
        """The thread is a daemon, so that a site that hangs cannot keep the process from ending."""
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)
            self._bell.put(None)

        threading.Thread(target=run, daemon=True).start()
        return outcome

    def wait(self, seconds: float) -> None:
        """Or less, if a call returns or a signal comes."""
        with suppress(queue.Empty):
            self._bell.get(timeout=seconds)
            while True:
                self._bell.get_nowait()

    @contextmanager
    def ended_by_signals(self) -> Iterator[None]:
        def end(*_: object) -> None:
            self.is_ending = True
            self._bell.put(None)

        endings = [signal.SIGTERM, signal.SIGINT]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
            endings.append(signal.SIGHUP)
        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, end) for number in endings if is_main}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def take_ledger(self, patience: float) -> Ledger | None:
        """None if another factory keeps it."""
        deadline = time.monotonic() + patience
        while (ledger := Ledger.open(self.folder, steady_time())) is None:
            if self.is_ending or time.monotonic() > deadline:
                return None
            self.wait(0.05)
        return ledger


class Shift:
    """One factory's time at work. What is worth knowing goes to `say`, and to `pilots status`."""

    def __init__(
        self,
        settings: PilotSettings,
        ledger: Ledger,
        world: RealWorld,
        say: Callable[[str], object],
        file: str = "",
    ) -> None:
        self._settings: Final = settings
        self._ledger: Final = ledger
        self._world: Final = world
        self._say: Final = say
        last = last_word(ledger.folder)  # a failure to start stays in sight while it is tried again
        self._word = Word(settings, file, error=last.error if last.failed else "")
        self._said: set[str] = set()
        self._notices: Final[list[str]] = []
        self._discovery: Future[PilotSettings] | None = None
        self._discovered = time.monotonic()
        leave_word(ledger.folder, self._word)

    def notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices[:] = [*self._notices, text][-MOST_NOTICES:]
            self._say(text)

    def discover(self) -> PilotSettings:
        return with_all_sites(self._settings, self._ledger.folder, self.notice)

    @contextmanager
    def telling_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            why = f"The factory failed: {words_of(error)}"
            leave_word(self._ledger.folder, Word(self._settings, failed=time.time(), error=why))
            raise

    def work(self, settings: PilotSettings, customer: Customer) -> Factory:
        """Until a signal comes."""
        factory = Factory(settings, self._ledger, customer, self._world)
        while not self._world.is_ending:
            self._follow_discovery(factory)
            factory.step(steady_time())
            self._publish(factory)
            self._world.wait(TICK)
        leave_word(self._ledger.folder, replace(self._word, is_stopping=True))
        return factory

    def pause(self, factory: Factory) -> None:
        deadline = time.monotonic() + TIME_TO_PAUSE
        factory.begin_to_pause(steady_time())
        while not factory.step_to_pause(steady_time()) and time.monotonic() < deadline:
            self._world.wait(TICK / 4)

    def _follow_discovery(self, factory: Factory) -> None:
        if self._discovery is None:
            if self._settings.pilots.discovery and time.monotonic() > self._discovered + DISCOVERY_PERIOD:
                self._discovery = self._world.launch(self.discover)
        elif self._discovery.done():
            try:
                factory.use_sites(self._discovery.result().sites)
            except (InputError, UnreachableError) as error:
                self.notice(f"Discovery failed, so the sites stay as they were: {error}")
            self._discovery, self._discovered = None, time.monotonic()

    def _publish(self, factory: Factory) -> None:
        facts = (factory.supply, factory.reasons, factory.unfit, factory.trouble)
        if (
            word := Word(self._settings, self._word.file, False, None, *facts, list(self._notices))
        ) != self._word:
            leave_word(self._ledger.folder, word)
            self._word = word
        accounts = self._ledger.entries.accounts.values()
        news = [f"{each.name}: {why}" for each in accounts if (why := each.health.trouble())]
        news += [*factory.deeds, *filter(None, [factory.trouble])]
        for line in news:
            if line not in self._said:
                self._say(line)
        self._said = set(news)


def with_all_sites(settings: PilotSettings, folder: Path, say: Callable[[str], None]) -> PilotSettings:
    if not settings.pilots.discovery:
        return settings
    from slotwise.pilots.discovery import with_discovered

    return with_discovered(settings, folder, say)
