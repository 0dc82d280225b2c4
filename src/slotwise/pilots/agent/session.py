"""Dials the hub, joins it as a Dask worker, and carries bytes both ways until either end is lost."""

import asyncio
import os
import random
import socket
import ssl
from collections.abc import Callable
from contextlib import closing
from ipaddress import IPv4Network
from pathlib import Path
from typing import Final
from urllib.parse import urlsplit

from distributed import Client, Queue, Worker

from slotwise.pilots import transport
from slotwise.pilots.agent.brief import Step
from slotwise.pilots.agent.line import Errand, News

_DIALLING, _JOINING = 20.0, 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0
_LOOPBACK: Final = IPv4Network("127.0.0.0/8")


class Session:
    def __init__(self, errand: Errand, pilot: socket.socket, tell: Callable[[News], None]) -> None:
        transport.configure()
        self._errand, self._pilot, self._tell = errand, pilot, tell
        self._security = transport.security(Path(errand.key))
        pilot.setblocking(False)

    async def hold(self) -> None:
        pause = _FIRST_PAUSE
        while not await self._dial():
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE)
        try:
            async with asyncio.timeout(_JOINING):
                worker, up, down = await self._join()
                versions = await down.get()
        except Exception as error:
            self._fail("joined", f"{transport.VERSIONS} could not join the hub: {error!r}")
            return
        if versions and versions != transport.VERSIONS and self._errand.is_first:
            mismatch = f"this node has {transport.VERSIONS}, and the server has {versions}"
            self._fail("joined", f"{mismatch}. Install the same versions on both", is_lasting=True)
        elif versions:
            self._tell(News("joined"))
            work = (self._carry_up(up, down.name), self._carry_down(down), worker.finished())
            self._tasks = list(map(asyncio.create_task, work))
            done, _ = await asyncio.wait(self._tasks, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done, return_exceptions=True)

    async def _dial(self) -> bool:
        """Dask would try too, but says only that it timed out."""
        address, hub = self._errand.address, urlsplit(self._errand.address)
        try:
            _, writer = await asyncio.wait_for(asyncio.open_connection(hub.hostname, hub.port), _DIALLING)
        except OSError as error:
            self._fail("reached", f"cannot reach {address}: {_reason(error)}")
            return False
        self._tell(News("reached"))
        with closing(writer):
            try:
                context = self._security.get_connection_args("worker")["ssl_context"]
                await writer.start_tls(context, ssl_handshake_timeout=_DIALLING)
            except OSError as error:
                is_key = isinstance(error, ssl.SSLError | FileNotFoundError | PermissionError)
                why = f"no TLS with {address} by the key {self._errand.key}: {_reason(error)}"
                self._fail("tls", why, is_lasting=is_key)
                return False
        self._tell(News("tls"))
        return True

    async def _join(self) -> tuple[Worker, Queue, Queue]:
        address = self._errand.address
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
            local_directory=self._errand.scratch,
        )
        return worker, await Queue(transport.UP, client), await Queue(client.id, client)

    async def _carry_up(self, up: Queue, session: str) -> None:
        while data := await asyncio.get_running_loop().sock_recv(self._pilot, transport.PARCEL):
            await up.put((session, data))

    async def _carry_down(self, down: Queue) -> None:
        while data := await down.get():
            await asyncio.get_running_loop().sock_sendall(self._pilot, data)

    def _fail(self, step: Step, why: str, is_lasting: bool = False) -> None:
        self._tell(News(step, why, is_lasting and self._errand.is_first))


def _reason(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "timed out, as when a firewall is in the way"
    if isinstance(error, ssl.SSLCertVerificationError):
        return "the hub has another key"
    if isinstance(error, ssl.SSLError | socket.gaierror) or not error.errno:
        return str(error) or "the connection was closed"
    return os.strerror(error.errno).lower()
