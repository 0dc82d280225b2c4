"""Demand from Swift: a coaster service for each site, a catalog of them, and workers that dial theirs."""

import math
import os
import re
import shutil
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Final, NamedTuple
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.common.files import open_output
from slotwise.common.ssh import Refused
from slotwise.common.text import Say
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.model.resources import CPUS
from slotwise.pilots.demand import AssumedSupply, Values, WorkerDemand, exports, filled, steady_time
from slotwise.pilots.demand.number_file import NumberFile, need_of
from slotwise.pilots.discovery import Offer, discovered
from slotwise.pilots.situation import Pilot
from slotwise.queue.requests import DemandQuery, DemandReport, TaskDemand

_SLOTS: Final = "globus.jobsPerNode"
_NO_SERVICE: Final = (
    "[pilots.swift] needs `service`, since Slotwise opens no port to others unasked. Where all who reach "
    'this machine are trusted, write: service = "coaster-service -nosec -passive '
    '-portfile {service_port_file} -localportfile {worker_port_file}"'
)
_WORKER: Final = """export WORKER_LOGGING_LEVEL="${WORKER_LOGGING_LEVEL:-INFO}"
exec perl "$SLOTWISE_SECRETS/worker.pl" "$SLOTWISE_CONTACT" "$SLOTWISE_SITE" "${TMPDIR:-/tmp}"
"""


class SwiftDemand(WorkerDemand):
    """The demand source for Swift."""

    def __init__(self, settings: PilotSettings, folder: Path, say: Say) -> None:
        table = settings.pilots
        assert table.swift
        assert table.file
        self._swift, self._file, self._sites = table.swift, table.file, settings.sites
        self._folder, self._say = folder, say
        self._number = NumberFile(table.file, say)
        self._assumed = AssumedSupply(table.file.shrink, lambda pilot: {CPUS: self._counts_for(pilot.site)})
        worker = shutil.which(table.swift.worker) or table.swift.worker
        super().__init__(table, {} if table.payload else {"worker.pl": worker})
        self._services: dict[str, CoasterService] = {}
        self._ports: dict[str, Ports] = {}
        self._failures: dict[str, str] = {}

    def start(self) -> None:
        if not self._swift.service:
            raise InputError(_NO_SERVICE)
        super().start()
        for name in (name for name, site in self._sites.items() if site.max_pilots):
            folder = self._folder.absolute() / "services" / f"site-{quote(name, safe='')}"
            self._services[name] = CoasterService(self._swift.service, name, folder)
        self._wait_for_ports()
        self._check_any()
        offers = discovered(self._folder)
        pools = [self._pool(name, offers.get(name)) for name in self._sites if name in self._ports]
        _write_catalog(pools, self._swift.sites_file)

    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        """It asks for whole pilots, since the catalog promises each worker of a site the same slots."""
        for name in list(self._ports):
            self._guarded(name, self._services[name].check)
        self._check_any()
        now = steady_time()
        wanted = TaskDemand({CPUS: 1}, self._number.value(now), 0)
        supply = self._assumed.supply([wanted], [each for each in pilots if each.site in self._ports], now)
        each, whole = max(map(self._counts_for, self._ports)), replace(self._file, unit="pilots")
        return replace(supply, needs=[need_of(whole, math.ceil(need.tasks / each)) for need in supply.needs])

    def worker(self, name: str, site: Site, size: Size) -> tuple[str, Values]:
        if not (ports := self._ports.get(name)):
            raise Refused(self._failures.get(name, "it has no service"))
        contact = f"http://{self._table.contact or socket.getfqdn()}:{ports.worker}"
        return _WORKER, {"contact": contact, "worker_port": ports.worker, "service_port": ports.service}

    def close(self) -> None:
        for service in self._services.values():
            service.ask_to_stop()
        while self._services:
            self._services.popitem()[1].stop()

    def _wait_for_ports(self) -> None:
        deadline = time.monotonic() + self._swift.timeout
        while waiting := [name for name in self._services if name not in self._ports | self._failures]:
            is_late = time.monotonic() > deadline
            for name in waiting:
                self._guarded(name, partial(self._look_at, name, is_late))
            time.sleep(0.1)

    def _look_at(self, name: str, is_late: bool) -> None:
        if ports := self._services[name].ports():
            self._ports[name] = ports
        elif is_late:
            raise self._services[name].failure(f"did not tell both its ports in {self._swift.timeout} s")

    def _guarded(self, name: str, look: Callable[[], None]) -> None:
        """A service's failure closes its own site and no other."""
        try:
            look()
        except UnreachableError as error:
            self._failures[name] = str(error)
            self._ports.pop(name, None)
            self._services[name].ask_to_stop()
            self._say(f"{name} gets no pilots: {error}")

    def _check_any(self) -> None:
        if not self._ports:
            causes = "".join(f"; {name}: {cause}" for name, cause in list(self._failures.items())[:3])
            raise UnreachableError(f"no site has a coaster service{causes}")

    def _slots(self, name: str) -> int:
        stated = self._swift.profile.get(_SLOTS, "")
        return max(1, int(stated) if stated.isdecimal() else (self._sites[name].cpus or 1) // self._file.cpus)

    def _counts_for(self, name: str) -> int:
        """How much of the file's number one pilot serves."""
        return 1 if self._file.unit == "pilots" else self._slots(name)

    def _pool(self, name: str, offer: Offer | None) -> "_CatalogPool":
        swift = self._swift
        data = offer.data_folder if offer and offer.data_folder.startswith("/") else "/tmp"
        gridftp = swift.gridftp.get(
            name, f"gsiftp://{offer.host}" if offer and offer.gateway != "slurm" else ""
        )
        work = swift.work_directory or f"{data.rstrip('/')}/swift_scratch"
        return _CatalogPool(
            name, self._ports[name].service, {_SLOTS: str(self._slots(name))} | swift.profile, gridftp, work
        )


GRACE: Final = 5
_LOG: Final = "service.log"
_WATCHER: Final = f"trap '' TERM; read -r _; kill -TERM 0; sleep {GRACE}; kill -KILL 0"
"""Leads the service's process group, and ends it if the factory dies."""


class _Port(NamedTuple):
    role: str
    files: tuple[str, str]
    """As Swift's `start-swift-service 1` names them. It writes the second late, with 0 for a failure."""
    line: str


_PORTS: Final = (
    _Port("service", ("service-0.sport", "service.sports"), "Started coaster service"),
    _Port("worker", ("service-0.wport", "service.wports"), "Worker connection URL"),
)


class Ports(NamedTuple):
    service: int
    worker: int


class CoasterService:
    """A command that runs for as long as the factory does, and tells two ports."""

    def __init__(self, command: str, site: str, folder: Path) -> None:
        """It runs in `folder`, which no other shares, so whatever ports appear there are its own."""
        self._folder = folder
        self._seen: list[str] = []
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        for name in (name for port in _PORTS for name in port.files):
            (folder / name).unlink(missing_ok=True)
        values = {"site": site} | {f"{port.role}_port_file": str(folder / port.files[0]) for port in _PORTS}
        script = "\n".join([*exports(values), filled(command, values)])
        quiet = subprocess.DEVNULL
        self._watcher = subprocess.Popen(
            ["/bin/sh", "-c", _WATCHER], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, process_group=0
        )
        with (folder / _LOG).open("wb") as log:
            self._process = subprocess.Popen(
                ["/bin/sh", "-c", script],
                stdin=quiet,
                stdout=log,
                stderr=log,
                cwd=folder,
                process_group=self._watcher.pid,
            )

    def check(self) -> None:
        if (status := self._process.poll()) is not None:
            raise self.failure(
                f"ended with status {status}" if status >= 0 else f"was killed by signal {-status}"
            )

    def ports(self) -> Ports | None:
        """None until two looks in a row show the same, since a file may be caught half written."""
        self.check()
        before, self._seen = self._seen, [self._told(port) for port in _PORTS]
        if before != self._seen:
            return None
        for port, told in zip(_PORTS, self._seen, strict=True):
            if told and not (re.fullmatch("[0-9]{1,5}", told) and 0 < int(told) < 1 << 16):
                raise self.failure(f"gave {told[:20]!r} as its {port.role} port")
        return Ports(*map(int, self._seen)) if all(self._seen) else None

    def failure(self, what: str) -> UnreachableError:
        log = self._folder / _LOG
        said = " ".join(_text(log, last=300).split())
        return UnreachableError(f"its service {what}" + (f": {said} (see {log})" if said else ""))

    def ask_to_stop(self) -> None:
        self._signal(signal.SIGTERM)

    def stop(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(GRACE)
        self._signal(signal.SIGKILL)
        self._process.kill()
        self._process.wait()
        self._watcher.communicate()

    def _signal(self, number: int) -> None:
        if self._watcher.returncode is None:  # until it is reaped, the group's id can be no other's
            with suppress(ProcessLookupError):
                os.killpg(self._watcher.pid, number)

    def _told(self, port: _Port) -> str:
        printed = re.findall(rf"{port.line}: \S+:(\d+)/?\s", _text(self._folder / _LOG))
        written = (_text(self._folder / name).strip() for name in port.files)
        return next(filter(None, [*written, *printed]), "")


def _text(path: Path, last: int = 1 << 20) -> str:
    try:
        with path.open("rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - last))
            return file.read(last).decode(errors="replace")
    except OSError:
        return ""


PROFILE: Final = {
    "globus.workerManager": "passive",
    "karajan.initialScore": "10000",
    "karajan.jobThrottle": "2.99",
    "globus.workerLoggingLevel": "DEBUG",
}
_NOT_IN_XML: Final = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class _CatalogPool(NamedTuple):
    """A site's entry in Swift's catalog."""

    handle: str
    port: int
    profile: dict[str, str]
    gridftp: str
    work_directory: str


def _write_catalog(pools: Iterable[_CatalogPool], path: str) -> None:
    config = Element("config")
    config.extend([_element(pool) for pool in pools])
    indent(config)
    text = _NOT_IN_XML.sub("\ufffd", tostring(config, encoding="unicode"))
    with open_output(path) as file:
        file.write(f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'.encode())


def _element(pool: _CatalogPool) -> Element:
    element = Element("pool", handle=pool.handle)
    url = f"http://localhost:{pool.port}"
    SubElement(element, "execution", provider="coaster-persistent", url=url, jobmanager="local:local")
    for name, value in (PROFILE | pool.profile).items():
        namespace, _, key = name.partition(".")
        if value:
            SubElement(element, "profile", namespace=namespace, key=key).text = value
    if pool.gridftp:
        SubElement(element, "gridftp", url=pool.gridftp)
    else:
        SubElement(element, "filesystem", provider="local", url="none")
    SubElement(element, "workdirectory").text = pool.work_directory
    return element
