"""Runs a live factory: by the real clock, with a thread for each call, until a signal ends it.

`LiveRuntime` is what the factory needs of the outside, with a batch system for each of the `SITE_KINDS`.
`FactoryRun` is its loop, and `stop_folder` takes all its pilots off their sites.
"""

import queue
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from slotwise.common.batch_system import BatchSystem, SiteFiles, Size
from slotwise.common.ssh import SshConnection, connect
from slotwise.common.text import Say, listed
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import (
    TASK_FILES,
    USUAL_FOLDER,
    PilotSettings,
    PilotsTable,
    Site,
)
from slotwise.htcondor.pilot_site import CondorSite
from slotwise.pilots.capacity import Capacity, capacity_of
from slotwise.pilots.controller import Call, SiteController, error_text
from slotwise.pilots.demand import DemandSource, Payload, steady_time
from slotwise.pilots.demand.number_file import FileDemand
from slotwise.pilots.factory import Factory
from slotwise.pilots.ledger import Ledger, StoredLedger, factory_pid, read_ledger
from slotwise.pilots.situation import Pilot
from slotwise.pilots.status import FactoryReport, Stopped, read_report, write_report
from slotwise.queue.requests import DemandQuery, DemandReport
from slotwise.slurm.pilots import SlurmSite

SITE_KINDS: Final[dict[str, Callable[[SiteFiles, Site], BatchSystem]]] = {
    "slurm": SlurmSite,
    "htcondor": CondorSite,
}
"""By a site's `kind`, its batch system. A new kind is a module that implements that, and a row here."""

TICK: Final = 1.0
TIME_TO_PAUSE: Final = 8.0
TIME_TO_STOP: Final = 90.0
STOP_TRIES: Final = 3
DISCOVERY_PERIOD: Final = 900.0
MOST_NOTICES: Final = 50
LARGEST_LOG: Final = 1 << 20


class LiveRuntime:
    """The `Runtime` of a real factory, with the signals and the lock of its process."""

    def __init__(self, folder: Path) -> None:
        self.folder: Final = folder
        """The factory's own."""
        self.is_ending = False
        self._wakeups: Final = queue.SimpleQueue[None]()  # unlike an Event, a signal's handler may use it

    def open(self, name: str, site: Site, prefix: str) -> BatchSystem:
        return open_site(name, site, prefix, self.folder)

    def capacity(self, site: Site, system: BatchSystem | None, avoided: Collection[str] = ()) -> Capacity:
        return capacity_of(site, system.snapshot() if system else None, avoided)

    def launch(self, work: Callable[[], Any]) -> Future[Any]:
        """The thread is a daemon, so that a site that hangs cannot keep the process from ending."""
        outcome: Future[Any] = Future()

        def run() -> None:
            try:
                outcome.set_result(work())
            except Exception as error:
                outcome.set_exception(error)
            self._wakeups.put(None)

        threading.Thread(target=run, daemon=True).start()
        return outcome

    def log_call(self, site: str, call: Call, began: float, ended: float, outcome: str) -> None:
        moment, log = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(began)), self.folder / "calls.log"
        words = f"{moment} {site} {call.verb} {call.detail} {ended - began:.1f}s {outcome}"
        with suppress(OSError):
            with log.open("a", errors="replace") as file:
                file.write("".join(filter(str.isprintable, " ".join(words.split()))) + "\n")
                is_full = file.tell() > LARGEST_LOG
            if is_full:
                log.replace(log.with_suffix(".old"))

    def wait(self, seconds: float) -> None:
        """Or less, if a call returns or a signal comes."""
        with suppress(queue.Empty):
            self._wakeups.get(timeout=seconds)
            while True:
                self._wakeups.get_nowait()

    @contextmanager
    def ended_by_signals(self) -> Iterator[None]:
        def end(*_: object) -> None:
            self.is_ending = True
            self._wakeups.put(None)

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

    def take_ledger(self, timeout: float) -> StoredLedger | None:
        """None if another factory keeps it."""
        deadline = time.monotonic() + timeout
        while (ledger := StoredLedger.open(self.folder, steady_time())) is None:
            if self.is_ending or time.monotonic() > deadline:
                return None
            self.wait(0.05)
        return ledger


def open_site(name: str, site: Site, factory: str, folder: Path) -> BatchSystem:
    """Nothing is asked of the site yet. `folder` is a private local one, the same as for `log_in`."""
    return SITE_KINDS[site.kind](site_files(name, site, factory, folder), site)


def site_files(name: str, site: Site, factory: str, folder: Path) -> SiteFiles:
    base, connection = site.folder.removeprefix("~/") or USUAL_FOLDER, connect(folder, site.ssh)
    return SiteFiles(connection, name, factory, base=base, task_files=TASK_FILES, owns_base=not site.folder)


def log_in(site: Site, folder: Path) -> None:
    """Opens the site's ssh connection from a terminal, so that a password or code is typed once."""
    if site.ssh:
        SshConnection(folder, site.ssh).log_in()


def log_out(site: Site, folder: Path) -> None:
    if site.ssh:
        SshConnection(folder, site.ssh).log_out()


class FactoryRun:
    """One live factory's loop. What is worth knowing goes to `say`, and to `pilots status`."""

    def __init__(
        self, settings: PilotSettings, ledger: Ledger, runtime: LiveRuntime, say: Say, file: str = ""
    ) -> None:
        self._settings: Final = settings
        self._ledger: Final = ledger
        self._runtime: Final = runtime
        self._say: Final = say
        last = read_report(runtime.folder)  # a failure to start stays in sight while it is tried again
        self._report = FactoryReport(settings, file, error=last.error if last.failed else "")
        self._said: set[str] = set()
        self._notices: list[str] = []
        self._discovery: Future[PilotSettings] | None = None
        self._discovered = time.monotonic()
        write_report(runtime.folder, self._report)

    def notice(self, text: str) -> None:
        if text not in self._notices:
            self._notices = [*self._notices, text][-MOST_NOTICES:]
            self._say(text)

    def discover(self) -> PilotSettings:
        return with_all_sites(self._settings, self._runtime.folder, self.notice)

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            why = f"The factory failed: {error_text(error)}"
            write_report(self._runtime.folder, FactoryReport(self._settings, failed=time.time(), error=why))
            raise

    def work(self, settings: PilotSettings, demand: DemandSource) -> Factory:
        """Until a signal comes."""
        factory = Factory(settings, self._ledger, demand, self._runtime)
        while not self._runtime.is_ending:
            self._follow_discovery(factory)
            factory.step(steady_time())
            self._publish(factory, demand.troubles())
            self._runtime.wait(TICK)
        write_report(self._runtime.folder, replace(self._report, is_stopping=True))
        return factory

    def pause(self, factory: Factory) -> None:
        deadline = time.monotonic() + TIME_TO_PAUSE
        factory.begin_to_pause(steady_time())
        while True:
            factory.step_to_pause(steady_time())
            if factory.is_paused() or time.monotonic() >= deadline:
                return
            self._runtime.wait(TICK / 4)

    def _follow_discovery(self, factory: Factory) -> None:
        if self._discovery is None:
            if self._settings.pilots.discovery and time.monotonic() > self._discovered + DISCOVERY_PERIOD:
                self._discovery = self._runtime.launch(self.discover)
        elif self._discovery.done():
            try:
                factory.use_sites(self._discovery.result().sites)
            except (InputError, UnreachableError) as error:
                self.notice(f"Discovery failed, so the sites stay as they were: {error}")
            self._discovery, self._discovered = None, time.monotonic()

    def _publish(self, factory: Factory, troubles: list[str]) -> None:
        decided = replace(self._report, supply=factory.supply, reasons=factory.reasons, unfit=factory.unfit)
        report = replace(decided, error=factory.trouble, notices=[*troubles, *self._notices])
        if report != self._report:
            write_report(self._runtime.folder, report)
            self._report = report
        sites = self._ledger.data.sites.values()
        news = [f"{each.name}: {why}" for each in sites if (why := each.health.trouble())]
        news += [*factory.actions, *troubles, *filter(None, [factory.trouble])]
        for line in news:
            if line not in self._said:
                self._say(line)
        self._said = set(news)


def with_all_sites(settings: PilotSettings, folder: Path, say: Say) -> PilotSettings:
    if not settings.pilots.discovery:
        return settings
    from slotwise.pilots.discovery import with_discovered

    return with_discovered(settings, folder, say)


def require_dask() -> None:
    if not (find_spec("distributed") and find_spec("cryptography")):
        raise InputError("pilots need Dask; in Slotwise's folder, run: pip install '.[pilots]'")


def demand_source(settings: PilotSettings, folder: Path, say: Say) -> DemandSource:
    """Any but the queue. `settings` has the discovered sites too, and `folder` is the factory's own."""
    table = settings.pilots
    if table.htcondor:
        from slotwise.pilots.demand.glideins import PoolDemand

        return PoolDemand(table, table.htcondor, say)
    if table.dask:
        from slotwise.pilots.demand.dask_scheduler import DaskDemand

        return DaskDemand(table, table.dask)
    assert table.file, "the queue is served by `service`"
    if table.swift:
        from slotwise.pilots.demand.swift import SwiftDemand

        return SwiftDemand(settings, folder, say)
    return FileDemand(table, table.file, say)


def serve_in_foreground(settings: PilotSettings, folder: Path, say: Say, file: str) -> Stopped:
    """`pilots run` for any demand but the queue's: in the caller's own process, which then clears up."""
    runtime = LiveRuntime(folder)
    if (ledger := runtime.take_ledger(timeout=1)) is None:
        pid = factory_pid(folder)
        raise InputError(f"a factory already serves it (pid {pid}); `pilots stop` ends that", file)
    run = FactoryRun(settings, ledger, runtime, say, file)
    with closing(ledger), runtime.ended_by_signals(), run.reporting_failure():
        settings = run.discover()
        with closing(demand_source(settings, folder, run.notice)) as demand:
            demand.start()
            say(f"Serving {', '.join(settings.sites) or 'no site yet'}. Ctrl-C cancels the pilots.")
            try:
                factory = run.work(settings, demand)
            except BaseException:
                _stop_ledger(ledger, runtime, TIME_TO_STOP)
                raise
            return _stop(factory, runtime, TIME_TO_STOP)


def stop_folder(folder: Path, timeout: float, renew_budget: bool) -> Stopped:
    """Takes all pilots off their sites. A factory has been told to end, and may take some of them along."""
    runtime, data = LiveRuntime(folder), read_ledger(folder)
    sites = list(data.sites.values()) if data else []
    if (ledger := runtime.take_ledger(timeout)) is None:
        raise UnreachableError(f"the factory (pid {factory_pid(folder)}) has not ended in {timeout:g} s")
    with closing(ledger):
        if settings := read_report(folder).settings:  # if the ledger was lost, these are searched
            for name, site in settings.sites.items():
                ledger.add_site(name, site)
        stopped = _stop_ledger(ledger, runtime, timeout)
        if renew_budget:
            ledger.renew_budget(steady_time())
            ledger.save()
    gone = sum(len(each.pilots) for each in sites if each.name not in stopped.left)
    return replace(stopped, cancelled=max(gone, stopped.cancelled))


class _NoDemand(DemandSource):
    """Of a factory that only clears up."""

    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        return DemandReport([], [])

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        raise UnreachableError("the factory is stopping")


def _stop_ledger(ledger: Ledger, runtime: LiveRuntime, timeout: float) -> Stopped:
    """Each site is tried afresh, as the user may just have logged in."""
    for site in ledger.data.sites.values():
        site.health.note_answer()
        for record in site.pilots.values():
            record.cancel_at, record.cancel_tries = 0, 0
    return _stop(Factory(PilotSettings(PilotsTable(), {}), ledger, _NoDemand(), runtime), runtime, timeout)


def _stop(factory: Factory, runtime: LiveRuntime, timeout: float) -> Stopped:
    deadline, controllers = time.monotonic() + timeout, list(factory.controllers.values())
    tags: set[str] = set()
    while True:
        factory.step_to_stop(steady_time())
        tags.update(each.tag for each in factory.pilots())
        used = [each for each in controllers if each.site.is_used]
        if time.monotonic() > deadline or all(each.site.health.silences >= STOP_TRIES for each in used):
            break
        runtime.wait(TICK / 4)
    hosts_in_use = {each.site.settings.ssh for each in used}
    for site in (each.site.settings for each in controllers):
        if site.ssh not in hosts_in_use:
            log_out(site, runtime.folder)
    return Stopped(
        cancelled=len(tags) - len(factory.pilots()),
        left={each.site.name: _what_remains(each) for each in used},
        ended=sorted(tag for each in controllers for tag in each.tracker.unreported),
        notices=[
            f"{each.site.name}: files that tasks wrote are kept in {folder}"
            for each in controllers
            for folder in each.kept_folders
        ],
    )


def _what_remains(controller: SiteController) -> str:
    site = controller.site
    why = site.health.silence or ("it does not answer" if controller.calls.current else "the time ran out")
    ids = [each.id or each.tag for each in site.pilots.values()]
    return f"{why}; " + (f"these may remain: {listed(ids, most=10)}" if ids else "files may remain")
