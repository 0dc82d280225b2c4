"""Joins each session of a pilot to its own connection to the server. It reads none of what it carries."""

import asyncio
from collections.abc import Coroutine
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, Final

from distributed import Client, Queue, Scheduler, SchedulerPlugin

from slotwise.pilots.transport import END, PARCEL, UP, VERSIONS
from slotwise.queue import wire

_CALLS_AT_ONCE: Final = 4
"""Each takes a connection. At its own limit, Dask closes and reopens them all the time."""
_MOST_HOLDS: Final = 6
"""Dask counts two for each `await Queue(...)`, and a pilot that has died gives back none."""
_GONE: Final = (OSError, KeyError, RuntimeError)
"""What Dask raises for a connection, a queue and a client that have been closed."""


class Relay(SchedulerPlugin):
    def __init__(self, server_socket: Path | None) -> None:
        self._server_socket = server_socket
        self._client: asyncio.Future[Client] = asyncio.Future()
        self._inboxes: dict[str, asyncio.Queue[bytes]] = {}
        """By session. One that has ended has none."""
        self._sessions: dict[str, str] = {}
        """By worker."""
        self._tasks: set[asyncio.Task[None]] = set()
        self._calls = asyncio.Semaphore(_CALLS_AT_ONCE)
        self._is_stopped = False

    def open(self, client: Client) -> None:
        self._client.set_result(client)
        self._begin(self._sort())

    async def stop(self) -> None:
        self._is_stopped = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        session = self._sessions[worker] = str(scheduler.workers[worker].name)
        inbox = self._inboxes[session] = asyncio.Queue()
        self._begin(self._attend(session, inbox))

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self._deliver(self._sessions.pop(worker, ""), END)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._deliver(client, END)
        self._begin(self._discard_queue(client))  # it may have made it with no worker, or after losing it

    async def _sort(self) -> None:
        up = await self._queue(UP)
        while True:
            self._deliver(*await up.get())
            if len(self._inboxes) > 1:  # one call then takes all that has come meanwhile
                for session, data in await up.get(batch=True):
                    self._deliver(session, data)

    def _deliver(self, session: str, data: bytes) -> None:
        if inbox := self._inboxes.get(session):
            inbox.put_nowait(data)

    def _begin(self, work: Coroutine[None, None, None]) -> None:
        if self._is_stopped:
            work.close()
            return
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _attend(self, session: str, inbox: asyncio.Queue[bytes]) -> None:
        with suppress(*_GONE):
            down = await self._queue(session)
            await self._put(down, VERSIONS)
            first = await inbox.get()
            if first and self._server_socket and (connection := wire.connect(self._server_socket)):
                reader, writer = await asyncio.open_unix_connection(sock=connection, limit=PARCEL)
                self._begin(self._carry_down(session, reader, down))
                with closing(writer):
                    writer.write(first)
                    while data := await inbox.get():  # the pilot sends only so much ahead of the answers
                        writer.write(data)
        del self._inboxes[session]
        await self._discard_queue(session)

    async def _carry_down(self, session: str, reader: asyncio.StreamReader, down: Queue) -> None:
        with suppress(*_GONE):
            while data := await reader.read(PARCEL):
                await self._put(down, data)
            await self._put(down, END)  # the pilot hangs up when it has had the server's last words
            return
        self._deliver(session, END)

    async def _discard_queue(self, session: str) -> None:
        with suppress(*_GONE):
            down = await self._queue(session)
            await self._put(down, END)  # or the scheduler would wait on it for ever, on the pilot's behalf
            for _ in range(_MOST_HOLDS):
                down.close()

    async def _queue(self, name: str) -> Queue:
        async with self._calls:
            queue: Queue = await Queue(name, await self._client)
        return queue

    async def _put(self, queue: Queue, message: str | bytes) -> None:
        async with self._calls:
            await queue.put(message)
