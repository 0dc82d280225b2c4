"""How the hub and the pilots use Dask: to carry bytes, with nothing else switched on.

A *session* is one Dask client and one worker of a pilot, both known by the client's id. It puts pairs of
that id and bytes on the queue `UP`. The queue that bears its id brings it the hub's versions, then bytes,
then `END`.
"""

import asyncio
import logging
import os
import random
import socket
import ssl
import warnings
from collections.abc import Callable
from contextlib import closing
from importlib.metadata import version
from ipaddress import IPv4Network
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

import dask.config
import distributed
from distributed import Client, Queue, Worker
from distributed.versions import VersionMismatchWarning

from slotwise import __version__
from slotwise.pilots.agent_args import Progress, Step, TransportConfig

UP: Final = "slotwise-up"
END: Final = b""
PARCEL: Final = 1 << 20
"""The most bytes in one message."""
VERSIONS: Final = f"Slotwise {__version__} with Dask {version('distributed')}"

_DIALLING, _JOINING = 20.0, 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_LOOPBACK: Final = IPv4Network("127.0.0.0/8")
_SETTINGS: Final = {
    "scheduler.http.routes": [],
    "scheduler.work-stealing": False,
    "scheduler.active-memory-manager.start": False,
    "scheduler.worker-ttl": "60s",
    "scheduler.events-cleanup-delay": "60s",
    "worker.http.routes": [],
    "worker.profile.enabled": False,
    "client.heartbeat": "60s",
    "client.scheduler-info-interval": "24h",
    "diagnostics.nvml": False,
    "admin.tick.interval": "1h",
    "admin.tick.cycle": "1h",
    "admin.tick.limit": "24h",
    "admin.system-monitor.interval": "1h",
    "admin.system-monitor.disk": False,
    "admin.system-monitor.gil.enabled": False,
}
_FOR_OTHER_CLUSTERS: Final = ("distributed.comm.tls", "distributed.comm.require-encryption")
"""The factory may watch the user's own scheduler. `security` overrides all of these."""


def configure() -> None:
    """Put aside the user's Dask settings in this process, since they could open routes or load code."""
    kept = {name: dask.config.get(name) for name in _FOR_OTHER_CLUSTERS}
    dask.config.refresh(paths=[], env={})
    dask.config.set(kept | {f"distributed.{name}": value for name, value in _SETTINGS.items()})
    warnings.simplefilter("ignore", VersionMismatchWarning)
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado"):  # to them, each pilot's end is an error
            logging.getLogger(name).setLevel(logging.CRITICAL)


def security(key: Path) -> distributed.Security:
    roles = ("client", "scheduler", "worker")
    files = {f"tls_{role}_{part}": str(key) for role in roles for part in ("key", "cert")}
    return distributed.Security(
        require_encryption=True,
        tls_ca_file=str(key),
        tls_ciphers=None,
        tls_min_version=ssl.TLSVersion.TLSv1_3,
        tls_max_version=None,
        **files,
    )


class Session:
    """A pilot's end: dials the hub, joins it as a Dask worker, and carries bytes until either end is lost."""

    def __init__(
        self, config: TransportConfig, pilot: socket.socket, tell: Callable[[Progress], None]
    ) -> None:
        configure()
        self._config, self._pilot, self._tell = config, pilot, tell
        self._security = security(Path(config.key))
        pilot.setblocking(False)

    async def hold(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            has_tls = await self._dial()
            if has_tls:
                break
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        try:
            async with asyncio.timeout(_JOINING):
                worker, up, down = await self._join()
                versions = await down.get()
        except Exception as error:
            self._fail("joined", f"{VERSIONS} could not join the hub: {error!r}")
            return
        if versions and versions != VERSIONS and self._config.is_first:
            mismatch = f"this node has {VERSIONS}, and the server has {versions}"
            self._fail("joined", f"{mismatch}. Install the same versions on both", is_lasting=True)
        elif versions:
            self._tell(Progress("joined"))
            work = (self._carry_up(up, down.name), self._carry_down(down), worker.finished())
            self._tasks = list(map(asyncio.create_task, work))
            done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done, return_exceptions=True)

    async def _dial(self) -> bool:
        """Dask would try too, but says only that it timed out."""
        address, hub = self._config.address, urlsplit(self._config.address)
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(hub.hostname, hub.port), _DIALLING)
        except OSError as error:
            self._fail("reached", f"cannot reach {address}: {_reason(error)}")
            return False
        self._tell(Progress("reached"))
        with closing(writer):
            try:
                context = self._security.get_connection_args("worker")["ssl_context"]
                await writer.start_tls(context, ssl_handshake_timeout=_DIALLING)
            except OSError as error:
                is_key = isinstance(error, ssl.SSLError | FileNotFoundError | PermissionError)
                why = f"no TLS with {address} by the key {self._config.key}: {_reason(error)}"
                self._fail("tls", why, is_lasting=is_key)
                return False
        self._tell(Progress("tls"))
        return True

    async def _join(self) -> tuple[Worker, Queue, Queue]:
        address = self._config.address
        client = await Client(address, security=self._security, asynchronous=True, set_as_default=False)
        worker = await Worker(
            address,
            security=self._security,
            name=client.id,
            # The scheduler tells workers apart by address, and 127.0.0.1 is the same on every node.
            host=str(_LOOPBACK[random.randrange(1 << 16, _LOOPBACK.num_addresses - 1)]),
            protocol="tls",
            dashboard=False,
            dashboard_address="127.0.0.1:0",
            nthreads=1,
            memory_limit=0,
            local_directory=self._config.scratch,
        )
        return worker, await Queue(UP, client), await Queue(client.id, client)

    async def _carry_up(self, up: Queue, session: str) -> None:
        while data := await asyncio.get_running_loop().sock_recv(self._pilot, PARCEL):
            await up.put((session, data))

    async def _carry_down(self, down: Queue) -> None:
        while data := await down.get():
            await asyncio.get_running_loop().sock_sendall(self._pilot, data)

    def _fail(self, step: Step, why: str, is_lasting: bool = False) -> None:
        self._tell(Progress(step, why, is_lasting and self._config.is_first))


def _reason(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "timed out, as when a firewall is in the way"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "the hub has another key"
    if isinstance(error, ssl.SSLError | socket.gaierror) or not error.errno:
        return str(error) or "the connection was closed"
    return os.strerror(error.errno).lower()
