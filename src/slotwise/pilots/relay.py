"""Joins each session of a pilot to its own connection to the server. It reads none of what it carries.

It works on the scheduler's queues directly. As a client, it would lose them with the machine's address.
"""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from distributed import Scheduler, SchedulerPlugin
from distributed.queues import QueueExtension

from slotwise.pilots.transport import END, PARCEL, UP, VERSIONS
from slotwise.queue import wire


class Relay(SchedulerPlugin):
    def __init__(
        self, server_socket: Path | None, begin: Callable[[Coroutine[None, None, None]], None]
    ) -> None:
        """`begin` runs a task in the background."""
        self._server_socket, self._begin = server_socket, begin
        self._inboxes: dict[str, asyncio.Queue[bytes]] = {}
        """By session. One that has ended has none."""
        self._sessions: dict[str, str] = {}
        """By worker."""

    async def start(self, scheduler: Scheduler) -> None:
        self._queues: QueueExtension = scheduler.extensions["queues"]
        self._queues.create(UP)
        self._begin(self._sort())

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        session = self._sessions[worker] = str(scheduler.workers[worker].name)
        inbox = self._inboxes[session] = asyncio.Queue()
        self._queues.create(session)
        self._begin(self._attend(session, inbox))

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self._deliver(self._sessions.pop(worker, ""), END)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._deliver(client, END)
        self._begin(self._discard_queue(client))  # it may have made it with no worker, or after losing it

    async def _sort(self) -> None:
        while True:
            self._deliver(*(await self._queues.get(UP))["value"])

    def _deliver(self, session: str, data: bytes) -> None:
        if inbox := self._inboxes.get(session):
            inbox.put_nowait(data)

    async def _attend(self, session: str, inbox: asyncio.Queue[bytes]) -> None:
        with suppress(OSError):
            await self._put(session, VERSIONS)
            first = await inbox.get()
            if first and self._server_socket and (connection := wire.connect(self._server_socket)):
                reader, writer = await asyncio.open_unix_connection(sock=connection, limit=PARCEL)
                self._begin(self._carry_down(session, reader))
                with closing(writer):
                    writer.write(first)
                    while data := await inbox.get():  # the pilot sends only so much ahead of the answers
                        writer.write(data)
        self._inboxes.pop(session, None)
        await self._discard_queue(session)

    async def _carry_down(self, session: str, reader: asyncio.StreamReader) -> None:
        try:
            while data := await reader.read(PARCEL):
                await self._put(session, data)
            await self._put(session, END)  # the pilot hangs up when it has had the server's last words
        except OSError:
            self._deliver(session, END)

    async def _discard_queue(self, session: str) -> None:
        await self._put(session, END)  # or the scheduler would wait on it for ever, on the pilot's behalf
        while session in self._queues.queues:  # a pilot that has died gives back none of its holds
            self._queues.release(session)

    async def _put(self, session: str, message: str | bytes) -> None:
        if session in self._queues.queues:
            await self._queues.put(session, data=message)
