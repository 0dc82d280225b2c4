"""The Dask scheduler that pilots dial, on a thread of its own. It runs no tasks: see `relay`."""

import asyncio
import resource
import ssl
import threading
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Final, Self

from distributed import Client, Scheduler

from slotwise.errors import InputError, UnreachableError
from slotwise.pilots import transport
from slotwise.pilots.keys import KEY_FILE, claim_port, hub_address_and_secrets
from slotwise.pilots.relay import Relay

__all__ = ["Hub", "hub_address_and_secrets"]

_CLOSING: Final = 5.0
_NEEDLESS_TIMERS: Final = ("idle-timeout", "no-workers-timeout")


class Hub:
    """With no `server_socket` it serves only probes. `may_move` says that no pilot knows the kept port."""

    def __init__(
        self, folder: Path, contact: str, port: int, server_socket: Path | None, may_move: bool = False
    ) -> None:
        claim_port(folder, contact, port, may_move)
        self.address, self.secrets = hub_address_and_secrets(folder, contact, port)
        self._key, self._server_socket = folder / KEY_FILE, server_socket
        self._started: Future[None] = Future()
        self._stop: Future[None] = Future()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="hub", daemon=True)

    def __enter__(self) -> Self:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a pilot takes six
        transport.configure()
        self._thread.start()
        try:
            self._started.result()
        except ssl.SSLError:
            raise InputError("this is no key. Delete the file to get a new one", self._key) from None
        except (OSError, RuntimeError) as error:
            why = error.__cause__ or error
            raise UnreachableError(f"cannot listen for pilots at {self.address}: {why}") from None
        return self

    def __exit__(self, *_: object) -> None:
        self._stop.set_result(None)
        self._thread.join(_CLOSING)

    async def _run(self) -> None:
        relay = Relay(self._server_socket)
        try:
            self.scheduler = await self._open(relay)
            client = await Client(
                self.scheduler.address,
                security=self.scheduler.security,
                asynchronous=True,
                set_as_default=False,
            )
        except Exception as error:
            self._started.set_exception(error)
            return
        relay.open(client)
        self._started.set_result(None)
        await asyncio.wrap_future(self._stop)
        await relay.stop()
        with suppress(OSError):
            await client.close()
        await self.scheduler.close()

    async def _open(self, relay: Relay) -> Scheduler:
        scheduler = Scheduler(
            host=self.address,
            security=transport.security(self._key),
            dashboard=False,
            dashboard_address="127.0.0.1:0",
            plugins=[relay],
        )
        for name in _NEEDLESS_TIMERS:
            scheduler.periodic_callbacks.pop(name, None)
        await scheduler
        return scheduler
