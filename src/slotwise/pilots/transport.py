"""How the hub and the pilots use Dask: its TLS connections carry bytes, and nothing else is switched on.

A *session* is one such connection. The hub opens it with its versions, and from then on each message is the
next bytes of the stream between the agent and the server. None waits for an answer, so a long way costs
no speed.
"""

import asyncio
import logging
import os
import socket
import ssl
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

import dask.config
from distributed.comm.core import Comm, connect

from slotwise import __version__
from slotwise.common.ssh import digest
from slotwise.pilots.agent_args import Progress, Step, TransportConfig

PARCEL: Final = 1 << 20
"""The most bytes in one message."""
VERSIONS: Final = f"Slotwise {__version__} with Dask {version('distributed')}"

_DIALLING, _JOINING = 20.0, 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_HEAD_START: Final = 0.25
"""Seconds that each address has over the next."""
_FOR_OTHER_CLUSTERS: Final = ("distributed.comm.tls", "distributed.comm.require-encryption")
"""The factory may watch the user's own scheduler. `tls_context` overrides all of these."""


def configure() -> None:
    """Put aside the user's Dask settings in this process."""
    kept = {name: dask.config.get(name) for name in _FOR_OTHER_CLUSTERS}
    dask.config.refresh(paths=[], env={})
    dask.config.set(kept)
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in ("distributed", "tornado"):  # to them, each pilot's end is an error
            logging.getLogger(name).setLevel(logging.CRITICAL)


def tls_context(key: Path, is_hub: bool = False) -> ssl.SSLContext:
    """Each end proves that it holds the key, and trusts no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if is_hub else ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_REQUIRED
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.load_cert_chain(key)
    context.load_verify_locations(key)
    return context


def server_name(key: bytes) -> str:
    """The one that pilots ask for as they open TLS. A relay knows them by it, without holding the key."""
    return f"slotwise-{digest(key)}"


async def carry(comm: Comm, connection: socket.socket) -> None:
    """Passes bytes both ways until either end is lost. Both ends send only so much ahead of the answers."""
    loop = asyncio.get_running_loop()

    async def send() -> None:
        while data := await loop.sock_recv(connection, PARCEL):
            await comm.write(data)
        await comm.close()

    async def receive() -> None:
        while True:
            await loop.sock_sendall(connection, await comm.read())

    connection.setblocking(False)
    sending, receiving = asyncio.create_task(send()), asyncio.create_task(receive())
    try:
        done, _ = await asyncio.wait((sending, receiving), return_when=asyncio.FIRST_COMPLETED)
        if sending not in done and isinstance(receiving.exception(), ConnectionError):
            await asyncio.wait([sending])  # the socket's other end has gone, and had last words
    finally:
        sending.cancel()
        receiving.cancel()
        await asyncio.gather(sending, receiving, return_exceptions=True)


class Session:
    """A pilot's end: dials the hub, and carries bytes until either end is lost."""

    def __init__(
        self, config: TransportConfig, pilot: socket.socket, tell: Callable[[Progress], None]
    ) -> None:
        configure()
        self._config, self._pilot, self._tell = config, pilot, tell

    async def hold(self) -> None:
        key, pause = Path(self._config.key), _FIRST_PAUSE
        try:
            self._context, self._name = tls_context(key), server_name(key.read_bytes())
        except OSError as error:
            self._fail("tls", f"cannot use the key {key}: {_reason(error)}", is_lasting=True)
            return
        while not (address := await self._dial()):
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        try:
            async with asyncio.timeout(_JOINING):
                comm = await connect(
                    address, _DIALLING, False, ssl_context=self._context, server_hostname=self._name
                )
                versions = await comm.read()
        except OSError as error:
            self._fail("joined", f"{VERSIONS} could not join the hub: {error!r}")
            return
        if versions != VERSIONS and self._config.is_first:
            mismatch = f"this node has {VERSIONS}, and the server has {versions}"
            self._fail("joined", f"{mismatch}. Install the same versions on both", is_lasting=True)
        else:
            self._tell(Progress("joined"))
            await carry(comm, self._pilot)

    async def _dial(self) -> str:
        """The first address at which the hub answers, if any. Dask would say only that it timed out."""
        tries = [
            asyncio.create_task(self._try(address, place * _HEAD_START))
            for place, address in enumerate(self._addresses())
        ]
        for ended in asyncio.as_completed(tries):
            if isinstance(address := await ended, str):
                for other in tries:
                    other.cancel()
                self._tell(Progress("reached"))
                self._tell(Progress("tls"))
                return address
        failures = [each for task in tries if isinstance(each := task.result(), Progress)]
        if furthest := [each for each in failures if each.step == "tls"]:
            self._tell(Progress("reached"))
        shown = furthest or failures
        why = "; ".join(each.failure for each in shown)
        self._fail(shown[0].step, why, is_lasting=all(each.is_hopeless for each in failures))
        return ""

    def _addresses(self) -> list[str]:
        route, latest = self._config.route, []
        with suppress(OSError):
            latest = Path(route.file).read_text().split()
        return list(dict.fromkeys([*route.addresses, *latest]))

    async def _try(self, address: str, delay: float) -> str | Progress:
        await asyncio.sleep(delay)
        hub = urlsplit(address)
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(hub.hostname, hub.port), _DIALLING)
        except OSError as error:
            return Progress("reached", f"cannot reach {address}: {_reason(error)}")
        with closing(writer):
            try:
                await writer.start_tls(
                    self._context, server_hostname=self._name, ssl_handshake_timeout=_DIALLING
                )
            except OSError as error:
                why = f"no TLS with {address} by the key {self._config.key}: {_reason(error)}"
                return Progress("tls", why, isinstance(error, ssl.SSLError))
        return address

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
