"""`PilotControl`: checks, starts, watches and stops a factory from another process. It is `slotwise.Pilots`.

`status` is quick, so the modules that call sites are imported only by the methods that need them.
"""

import hashlib
import json
import os
import signal
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import closing, suppress
from functools import cached_property
from pathlib import Path
from typing import Final

from msgspec.structs import replace

from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.pilots.ledger import factory_pid, read_ledger
from slotwise.pilots.status import Checked, PilotsStatus, Stopped, read_report, read_status
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home
from slotwise.queue.requests import DemandQuery, DemandReport, Describe, Load, Server, SwitchPilots

TIME_TO_START: Final = 30.0
TIME_TO_SPEAK: Final = 3.0
_NO_SITES: Final = "add a [sites.NAME] table with its kind, slurm or htcondor"


class PilotControl:
    """The pilots of the queue in `home`, or those of a cluster `file`. `Pilots` describes the methods."""

    def __init__(self, file: Path | None, home: Home, say: Callable[[str], object]) -> None:
        self._file: Final = file
        self._home: Final = home
        self._say: Final = say

    def check(self, site: str | None, timeout: float) -> list[Checked]:
        from slotwise.pilots.check import check_sites

        _check_timeout(timeout)
        settings = self._settings()
        self._home.prepare()
        return check_sites(settings, site, self._folder, timeout, self._say)

    def run(self) -> PilotsStatus | Stopped:
        settings = self._settings()
        if settings.pilots.demand == "queue":
            return self._switch_on(settings)
        from slotwise.pilots.runtime import serve_in_foreground

        self._home.prepare()
        self._log_in(settings.sites.items())
        return serve_in_foreground(settings, self._folder, self._say, str(self._file))

    def status(self) -> PilotsStatus:
        folder, settings = self._folder, None
        with closing(Connection(self._home)) as server:
            running = server.describe()
        if self._file or running:
            with suppress(InputError):
                settings = self._settings()
        is_expected = running and settings and self._file is None and settings.pilots.demand == "queue"
        deadline = time.monotonic() + TIME_TO_SPEAK
        while time.monotonic() < deadline and _is_starting(folder, bool(is_expected)):
            time.sleep(0.05)
        status = read_status(folder, settings)
        return replace(status, notices=[*status.notices, *self._other_runs()])

    def stop(self, timeout: float, renew_budget: bool) -> Stopped:
        from slotwise.common.ssh import log_out_everywhere
        from slotwise.pilots.runtime import stop_folder

        _check_timeout(timeout)
        with closing(Connection(self._home)) as server:
            is_queue, was_serving = self._folder == self._home.pilots, server.connect_if_running()
            has_ledger = (self._folder / "id").exists()
            if is_queue and (was_serving or has_ledger):
                self._switch_off(server)
            elif pid := factory_pid(self._folder):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGTERM)
            stopped = Stopped()
            if has_ledger:
                data = read_ledger(self._folder)
                used = [each for each in data.sites.values() if each.is_used] if data else []
                self._log_in((each.name, each.settings) for each in used)
                stopped = stop_folder(self._folder, timeout, renew_budget)
            if not stopped.left:
                log_out_everywhere(self._folder)  # `check` logs in to sites that no factory may know
            if is_queue:
                self._release(server, stopped.ended, was_serving)
        return replace(stopped, notices=[*stopped.notices, *self._other_runs()])

    @cached_property
    def _folder(self) -> Path:
        """A run can be watched and stopped even after its file has been spoilt or deleted."""
        if self._file is None:
            return self._home.pilots
        key = hashlib.sha256(os.fsencode(os.path.realpath(self._file))).hexdigest()[:16]
        own = self._home.pilots / "runs" / key
        try:
            return own if factory_pid(own) or self._settings().pilots.demand != "queue" else self._home.pilots
        except InputError:
            if own.exists():
                return own
            raise

    def _settings(self) -> PilotSettings:
        file, overrides = (self._file, {}) if self._file else self._loaded()
        report = read_report(self._home.pilots)
        if (
            self._file is None
            and report.settings
            and not report.is_stopping
            and factory_pid(self._home.pilots)
        ):
            return report.settings
        if file is None:
            raise InputError(f"the queue has no sites; {_NO_SITES}, to a file, and give that as --cluster")
        from slotwise.inputs.cluster_file import read_cluster_file
        from slotwise.queue.machine import this_host

        if settings := read_cluster_file(file, overrides, find_host=this_host, is_live=True).pilots:
            return settings
        raise InputError(f"it has no sites; {_NO_SITES}", file)

    def _loaded(self) -> tuple[str | None, dict[str, str]]:
        """The queue's cluster file, and the settings that override it."""
        if not (self._home.exists() or (self._home.root / "slotwise.toml").exists()):
            return None, {}
        with closing(Connection(self._home)) as server:
            described = server.ask(Describe(), Server)
        return described.cluster_file, described.settings

    def _switch_on(self, settings: PilotSettings) -> PilotsStatus:
        """It returns once the factory works with these settings, or has failed to."""
        folder, began = self._home.pilots, time.time()
        self._home.prepare()
        self._log_in(settings.sites.items())
        with closing(Connection(self._home)) as server:
            if self._file is None:
                server.ask(SwitchPilots(True), Server)
            else:
                cluster = settings.pilots.slurm_cluster
                is_needed = cluster or (
                    cluster is not None and server.connect_if_running()
                )  # in another environment
                own = {"pilots.slurm_cluster": json.dumps(cluster)} if is_needed else {}
                server.start(Load(str(self._file), settings=own))
        deadline = time.monotonic() + TIME_TO_START
        while time.monotonic() < deadline:
            report = read_report(folder)
            if report.failed is not None and report.failed >= began:
                raise UnreachableError(report.error)
            if report.serving == settings and factory_pid(folder):
                break
            time.sleep(0.1)
        return self.status()

    def _switch_off(self, server: Connection) -> None:
        """A server is started for this, or the next one would bring the pilots back."""
        try:
            server.ask(SwitchPilots(False), Server)
        except UnreachableError as error:
            self._say(f"The queue could not be told: {error}")

    def _release(self, server: Connection, ended: list[str], was_serving: bool) -> None:
        """Or the tasks of pilots that were out of touch would wait for their leases to end."""
        with suppress(UnreachableError):
            if ended and server.connect_if_running():
                server.ask(DemandQuery(ended=ended), DemandReport)
            if not was_serving:
                server.stop()

    def _log_in(self, sites: Iterable[tuple[str, Site]]) -> None:
        """Only in a terminal, where ssh can ask for a code."""
        if remote := [(name, site) for name, site in sites if site.ssh and sys.stdin and sys.stdin.isatty()]:
            from slotwise.pilots.runtime import log_in

            for name, site in remote:
                try:
                    log_in(site, self._folder)
                except UnreachableError as error:
                    self._say(f"{name}: {error}")

    def _other_runs(self) -> list[str]:
        folders = [] if self._file else sorted((self._home.pilots / "runs").glob("*"))
        files = [read_report(folder).file for folder in folders if factory_pid(folder)]
        return [f"`pilots run` serves {file}, which only --cluster reaches." for file in files]


def _is_starting(folder: Path, is_expected: bool) -> bool:
    report = read_report(folder)
    if factory_pid(folder):
        return not (report.supply or report.error)
    return is_expected and not (report.is_stopping or report.error)


def _check_timeout(seconds: float) -> None:
    if not 0 < seconds < 1e9:
        raise InputError(f"--timeout must be above 0 seconds, not {seconds!r}")
