"""The Dask scheduler that pilots dial, on a thread of its own. It runs no tasks: see `relay`."""

import asyncio
import resource
import ssl
import threading
from collections.abc import Coroutine
from concurrent.futures import Future
from pathlib import Path
from typing import Final, Self
from urllib.parse import urlsplit

from distributed import Scheduler

from slotwise.errors import InputError, UnreachableError
from slotwise.pilots import transport
from slotwise.pilots.keys import KEY_FILE, claim_port, hub_address_and_secrets, own_addresses
from slotwise.pilots.relay import Relay

__all__ = ["Hub", "HubError", "hub_address_and_secrets"]

CONTACT_PERIOD: Final = 15.0
_CLOSING: Final = 5.0
_NEEDLESS_TIMERS: Final = ("idle-timeout", "no-workers-timeout")


class HubError(Exception):
    """The hub no longer serves. A new one will, and the pilots find it."""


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
        self._failure: Future[str] = Future()
        self._tasks: set[asyncio.Task[None]] = set()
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

    def check(self) -> None:
        """Raises HubError if it no longer serves."""
        if self._failure.done():
            raise HubError(self._failure.result())

    async def _run(self) -> None:
        try:
            self.scheduler = await self._open(Relay(self._server_socket, self._begin))
        except Exception as error:
            self._started.set_exception(error)
            return
        self._begin(self._watch_scheduler())
        self._begin(self._watch_contact())
        self._started.set_result(None)
        await asyncio.wrap_future(self._stop)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await self.scheduler.close()

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        """Every background task starts here, so that none can fail unnoticed."""
        if self._stop.done():
            work.close()
            return
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._note_end)

    def _note_end(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()) and not self._failure.done():
            why = str(error) if isinstance(error, HubError) else f"the hub failed: {error!r}"
            self._failure.set_result(why)

    async def _watch_scheduler(self) -> None:
        await self.scheduler.finished()
        raise HubError("the hub's Dask scheduler has closed")

    async def _watch_contact(self) -> None:
        """A listener outlasts the loss of its address, but does not follow a name to a new one."""
        host, before = urlsplit(self.address).hostname or "", set[str]()
        while True:
            addresses = await asyncio.to_thread(own_addresses, host)
            if before and not addresses <= before:
                raise HubError(f"{host} has a new address, {min(addresses - before)}")
            before = before or addresses
            await asyncio.sleep(CONTACT_PERIOD)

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
