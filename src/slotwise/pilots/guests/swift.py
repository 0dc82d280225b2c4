"""Swift: a coaster service for each site, a catalog of them, and workers that dial their own site's."""

import math
import shutil
import socket
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Final
from urllib.parse import quote

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.common.ssh import Refused
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, Site
from slotwise.model.resources import CPUS
from slotwise.pilots.clock import steady_time
from slotwise.pilots.customer import Payload
from slotwise.pilots.discovery import discovered
from slotwise.pilots.discovery.offers import Offer
from slotwise.pilots.facts import Pilot
from slotwise.pilots.guests.counting import Headcount
from slotwise.pilots.guests.number_file import NumberFile, need_of
from slotwise.pilots.guests.scripts import files_to_send, payload_of
from slotwise.pilots.guests.services import Ports, Service
from slotwise.pilots.guests.sites_xml import Pool, write_sites
from slotwise.queue.requests import Survey
from slotwise.queue.supply import Need, Supply

_SLOTS: Final = "globus.jobsPerNode"
_NO_SERVICE: Final = (
    "[pilots.swift] needs `service`, since Slotwise opens no port to others unasked. Where all who reach "
    'this machine are trusted, write: service = "coaster-service -nosec -passive '
    '-portfile {service_port_file} -localportfile {worker_port_file}"'
)
_WORKER: Final = """export WORKER_LOGGING_LEVEL="${WORKER_LOGGING_LEVEL:-INFO}"
exec perl "$SLOTWISE_SECRETS/worker.pl" "$SLOTWISE_CONTACT" "$SLOTWISE_SITE" "${TMPDIR:-/tmp}"
"""


class SwiftGuest:
    pilots_join = False

    def __init__(self, settings: PilotSettings, folder: Path, say: Callable[[str], None]) -> None:
        table = self._table = settings.pilots
        assert table.swift
        assert table.file
        self._swift, self._file, self._sites = table.swift, table.file, settings.sites
        self._folder, self._say = folder, say
        self._number = NumberFile(table.file, say)
        self._headcount = Headcount(table.file.shrink, lambda pilot: {CPUS: self._counts_for(pilot.site)})
        worker = shutil.which(table.swift.worker) or table.swift.worker
        self._files = {} if table.payload else {"worker.pl": worker}
        self._services: dict[str, Service] = {}
        self._ports: dict[str, Ports] = {}
        self._failures: dict[str, str] = {}

    def start(self) -> None:
        if not self._swift.service:
            raise InputError(_NO_SERVICE)
        files_to_send(self._table, self._files)
        for name in (name for name, site in self._sites.items() if site.max_pilots):
            folder = self._folder.absolute() / "services" / f"site-{quote(name, safe='')}"
            self._services[name] = Service(self._swift.service, name, folder)
        self._wait_for_ports()
        self._check_any()
        offers = discovered(self._folder)
        pools = [self._pool(name, offers.get(name)) for name in self._sites if name in self._ports]
        write_sites(pools, self._swift.sites_file)

    def survey(self, news: Survey, pilots: list[Pilot]) -> Supply:
        """It asks for whole pilots, since the catalog promises each worker of a site the same slots."""
        for name in list(self._ports):
            self._attend(name, self._services[name].check)
        self._check_any()
        now = steady_time()
        wanted = Need({CPUS: 1}, self._number.value(now), 0)
        supply = self._headcount.supply([wanted], [each for each in pilots if each.site in self._ports], now)
        each, whole = max(map(self._counts_for, self._ports)), replace(self._file, unit="pilots")
        return replace(supply, needs=[need_of(whole, math.ceil(need.tasks / each)) for need in supply.needs])

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        if not (ports := self._ports.get(name)):
            raise Refused(self._failures.get(name, "it has no service"))
        contact = f"http://{self._table.contact or socket.getfqdn()}:{ports.worker}"
        values: dict[str, str | int] = {
            "contact": contact,
            "worker_port": ports.worker,
            "service_port": ports.service,
        }
        return payload_of(
            self._table, name, site, size, _WORKER, values, files_to_send(self._table, self._files)
        )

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
                self._attend(name, partial(self._look_at, name, is_late))
            time.sleep(0.1)

    def _look_at(self, name: str, is_late: bool) -> None:
        if ports := self._services[name].ports():
            self._ports[name] = ports
        elif is_late:
            raise self._services[name].failure(f"did not tell both its ports in {self._swift.timeout} s")

    def _attend(self, name: str, look: Callable[[], None]) -> None:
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

    def _pool(self, name: str, offer: Offer | None) -> Pool:
        swift = self._swift
        data = offer.data_folder if offer and offer.data_folder.startswith("/") else "/tmp"
        gridftp = swift.gridftp.get(name, f"gsiftp://{offer.host}" if offer and offer.door != "slurm" else "")
        work = swift.work_directory or f"{data.rstrip('/')}/swift_scratch"
        return Pool(
            name, self._ports[name].service, {_SLOTS: str(self._slots(name))} | swift.profile, gridftp, work
        )
