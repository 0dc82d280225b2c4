"""Demand from a user's own Dask scheduler: its adaptive target. A pilot runs its workers."""

import asyncio
import json
import math
import shlex
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, Final, NamedTuple, TypeVar

from slotwise.common.batch_system import Size
from slotwise.common.files import read_text
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import DaskTable, PilotsTable, Site
from slotwise.model.resources import CPUS, MEMORY
from slotwise.pilots.demand import (
    AssumedSupply,
    FirstSeen,
    Polled,
    Values,
    WorkerDemand,
    member_of,
    steady_time,
)
from slotwise.pilots.situation import Pilot
from slotwise.pilots.sizing import at_once, resources_of
from slotwise.queue.requests import DemandQuery, DemandReport, TaskDemand

try:
    from distributed import Security, rpc
except ModuleNotFoundError:
    raise InputError("serving Dask needs the extra `pilots`: pip install '.[pilots]' in a clone") from None
T = TypeVar("T")
DEATH_TIMEOUT: Final = 60
_AFTER_TAG: Final = ".worker"
"""Dask adds a number to it where a pilot has several."""
_OWN_HOST: Final = """\
import socket, sys, urllib.parse
scheduler = urllib.parse.urlsplit("//" + sys.argv[1].rpartition("//")[2])
family, kind, _, _, address = min(socket.getaddrinfo(scheduler.hostname, 1, type=socket.SOCK_DGRAM))
with socket.socket(family, kind) as route:
    route.connect(address)
    host = route.getsockname()[0]
print(f"[{host}]" if ":" in host else host)"""
"""Prints the node's address on the route to the scheduler. A worker would otherwise listen on all it has."""


class _View(NamedTuple):
    address: str
    threads: int
    """That the scheduler wants."""
    workers: dict[str, dict[str, Any]]
    spare: set[str]
    """The addresses of workers without tasks, whose data the others have room for."""

    def by_tag(self) -> dict[str, list[str]]:
        addresses: dict[str, list[str]] = {}
        for address, worker in self.workers.items():
            addresses.setdefault(str(worker["name"]).partition(_AFTER_TAG)[0], []).append(address)
        return addresses


class DaskDemand(WorkerDemand):
    """The demand source for a Dask scheduler."""

    def __init__(self, table: PilotsTable, dask: DaskTable) -> None:
        self._dask = dask
        self.pilots_join = not table.payload
        self._tls = {"tls-ca-file": dask.tls_ca_file, "tls-cert": dask.tls_cert, "tls-key": dask.tls_key}
        super().__init__(table, self._tls)
        self._view = Polled(lambda: self._call(self._look), seconds=2)
        self._idleness, self._assumed = FirstSeen(), AssumedSupply(shrinks=False)
        self._address = dask.address

    def start(self) -> None:
        super().start()
        self._address = self._view().address

    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        if news.retire and self.pilots_join:
            self._call(lambda scheduler: self._retire(scheduler, news.retire))
        view, now = self._view(), steady_time()
        self._address = view.address
        if not self.pilots_join:
            return self._assumed.supply([self._need(view.threads)], pilots, now)
        addresses = view.by_tag()
        joined = {pilot.tag: pilot for pilot in pilots if pilot.tag in addresses}
        idle = self._idleness.note([tag for tag in joined if view.spare.issuperset(addresses[tag])], now)
        members = [
            member_of(pilot, now, idle.get(tag), str(view.workers[addresses[tag][0]]["host"]))
            for tag, pilot in joined.items()
        ]
        # A pilot's workers join one by one, and those still to come are supply as well.
        coming = sum(max(0, self._workers(pilot.size) - len(addresses[tag])) for tag, pilot in joined.items())
        there = sum(worker["nthreads"] for worker in view.workers.values()) + coming * self._dask.threads
        return DemandReport([self._need(view.threads - there)] if view.threads > there else [], members)

    def worker(self, name: str, site: Site, size: Size) -> tuple[str, Values]:
        return self._script(site, size), {"contact": self._address}

    def _need(self, threads: int) -> TaskDemand:
        dask = self._dask
        resources = {CPUS: dask.threads} | ({MEMORY: dask.memory} if dask.memory else {})
        return TaskDemand(resources, math.ceil(threads / dask.threads), dask.time)

    def _workers(self, size: Size) -> int:
        return max(1, at_once(self._need(0), resources_of(size)))

    def _script(self, site: Site, size: Size) -> str:
        python = site.python or (
            sys.executable if site.shared_files is not False and not (site.ssh or site.setup) else "python3"
        )
        workers, options = self._workers(size), self._dask.options
        has_host = any(each.startswith(("--host", "--interface", "--listen-address")) for each in options)
        find_host = f'host=$({shlex.quote(python)} -c {shlex.quote(_OWN_HOST)} "$SLOTWISE_CONTACT") || exit\n'
        words = [
            *(shlex.quote(python), "-m", "distributed.cli.dask_worker", '"$SLOTWISE_CONTACT"'),
            f'--name "$SLOTWISE_TAG{_AFTER_TAG}" --nworkers {workers} --nthreads {self._dask.threads}',
            f"--memory-limit {size.memory // workers}MiB" if size.memory else "",
            f'--lifetime "$((SLOTWISE_END - $(date +%s)))s" --death-timeout {DEATH_TIMEOUT} --no-dashboard',
            "" if has_host else '--host "$host"',
            "--dashboard-address 127.0.0.1:0",  # with no dashboard, a worker still serves HTTP
            *(f'--{option} "$SLOTWISE_SECRETS/{option}"' for option, path in self._tls.items() if path),
            *map(shlex.quote, options),
        ]
        return f"{'' if has_host else find_host}exec {' '.join(filter(None, words))}"

    async def _look(self, scheduler: Any) -> _View:
        identity = await scheduler.identity()
        if identity.get("n_workers", 0) > len(identity["workers"]):  # newer ones list only a few unless asked
            identity = await scheduler.identity(n_workers=-1)
        workers = identity["workers"]
        target = await scheduler.adaptive_target()
        spare = set(await scheduler.workers_to_close()) if target < len(workers) else set()
        # The target is in workers of the average size, and in threads while there are none.
        threads = sum(worker["nthreads"] for worker in workers.values())
        wanted = math.ceil(target * threads / len(workers)) if workers else target
        return _View(scheduler.address, wanted, workers, spare)

    async def _retire(self, scheduler: Any, tags: list[str]) -> None:
        """A pilot goes whole or not at all, and only if it is still idle."""
        view = await self._look(scheduler)
        addresses = view.by_tag()
        pilots = [
            addresses[tag] for tag in tags if tag in addresses and view.spare.issuperset(addresses[tag])
        ]
        if leaving := [address for pilot in pilots for address in pilot]:
            with suppress(TimeoutError):  # the scheduler goes on moving their data
                await asyncio.wait_for(scheduler.retire_workers(workers=leaving, close_workers=True), 2)

    def _call(self, question: Callable[[Any], Awaitable[T]]) -> T:
        """Over a connection of its own, so a scheduler that has restarted or moved is found again."""
        dask = self._dask
        address = dask.address or _address_in(dask.scheduler_file)

        async def ask() -> T:
            if dask.tls_cert:
                keys = {"tls_client_cert": dask.tls_cert, "tls_client_key": dask.tls_key or None}
                security = Security(require_encryption=True, tls_ca_file=dask.tls_ca_file, **keys)
            else:
                security = Security()
            full = address if "://" in address else f"{'tls' if dask.tls_cert else 'tcp'}://{address}"
            arguments = security.get_connection_args("client")
            async with rpc(full, timeout=dask.timeout / 2, connection_args=arguments) as scheduler:
                return await question(scheduler)

        try:
            return asyncio.run(asyncio.wait_for(ask(), dask.timeout))
        except Exception as error:  # Dask passes on whatever its transport or the scheduler raises
            cause = str(error) or f"nothing came in {dask.timeout} s"
            raise UnreachableError(f"the Dask scheduler {address} did not answer: {cause}") from None


def _address_in(path: str) -> str:
    text = read_text(path, 1 << 26)
    try:
        return str(json.loads(text)["address"])
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError("expected a Dask scheduler file: JSON with an address", path) from None
