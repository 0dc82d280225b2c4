"""The hub: the Dask scheduler that pilots dial, on a thread of its own. It runs no tasks, and only relays.

Its TLS key and its port are made once and kept, so that pilots find a restarted hub. One self-signed pair
serves every role. Whoever holds it can run code in the hub, so its file is private.
"""

import asyncio
import errno
import os
import random
import resource
import socket
import ssl
import tempfile
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final, Self
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from distributed import Scheduler, SchedulerPlugin
from distributed.queues import QueueExtension

from slotwise.errors import InputError, UnreachableError
from slotwise.pilots.agent_args import KEY_FILE
from slotwise.pilots.transport import END, PARCEL, UP, VERSIONS, configure, security
from slotwise.queue import sockets

CONTACT_PERIOD: Final = 15.0
_CLOSING: Final = 5.0
_NEEDLESS_TIMERS: Final = ("idle-timeout", "no-workers-timeout")
_PORT_FILE: Final = "port"
_PORTS: Final = range(20_000, 32_768)
"""Below those that Linux gives to outgoing connections, one of which could take it while the hub is down."""


class HubError(Exception):
    """The hub no longer serves. A new one will, and the pilots find it."""


class Hub:
    """A context manager that listens for pilots and relays them to the queue's server.

    With no `server_socket` it serves only probes. `may_move` says that no pilot knows the kept port.
    """

    def __init__(
        self, folder: Path, contact: str, port: int, server_socket: Path | None, may_move: bool = False
    ) -> None:
        _claim_port(folder, contact, port, may_move)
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
        configure()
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

    async def _open(self, relay: "Relay") -> Scheduler:
        scheduler = Scheduler(
            host=self.address,
            security=security(self._key),
            dashboard=False,
            dashboard_address="127.0.0.1:0",
            plugins=[relay],
        )
        for name in _NEEDLESS_TIMERS:
            scheduler.periodic_callbacks.pop(name, None)
        await scheduler
        return scheduler


class Relay(SchedulerPlugin):
    """Joins each session of a pilot to its own connection to the server. It reads none of what it carries.

    It works on the scheduler's queues directly. As a client, it would lose them with the machine's address.
    """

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
        self._begin(self._route())

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        session = self._sessions[worker] = str(scheduler.workers[worker].name)
        inbox = self._inboxes[session] = asyncio.Queue()
        self._queues.create(session)
        self._begin(self._serve_session(session, inbox))

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: Any) -> None:
        self._deliver(self._sessions.pop(worker, ""), END)

    def remove_client(self, scheduler: Scheduler, client: str) -> None:
        self._deliver(client, END)
        self._begin(self._discard_queue(client))  # it may have made it with no worker, or after losing it

    async def _route(self) -> None:
        while True:
            self._deliver(*(await self._queues.get(UP))["value"])

    def _deliver(self, session: str, data: bytes) -> None:
        if inbox := self._inboxes.get(session):
            inbox.put_nowait(data)

    async def _serve_session(self, session: str, inbox: asyncio.Queue[bytes]) -> None:
        with suppress(OSError):
            await self._put(session, VERSIONS)
            first = await inbox.get()
            if first and self._server_socket and (connection := sockets.connect(self._server_socket)):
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


def hub_address_and_secrets(folder: Path, contact: str, port: int) -> tuple[str, dict[str, bytes]]:
    """What a pilot needs to dial in. No hub need be running."""
    host = _contact_host(contact)
    address = f"tls://{f'[{host}]' if ':' in host else host}:{port or _kept_port(folder, host)}"
    return address, {KEY_FILE: _keep(folder / KEY_FILE, _new_key)}


def _contact_host(contact: str) -> str:
    return contact.strip("[]") or socket.gethostname()


def _claim_port(folder: Path, contact: str, port: int, may_move: bool) -> None:
    """Check that the hub can listen. With `may_move`, a kept port that is taken is given up."""
    host = _contact_host(contact)
    wanted = port or _kept_port(folder, host)
    if _is_free(host, wanted):
        return
    if port:
        raise UnreachableError(f"port {port} of {host} is taken. Free it, or set another `port` in [pilots]")
    if not may_move:
        raise UnreachableError(
            f"port {wanted} of {host}, which pilots dial, is taken. Free it, or set another `port` in "
            "[pilots], which the pilots that are out will not find"
        )
    (folder / _PORT_FILE).unlink()


def own_addresses(host: str) -> set[str]:
    """Those of its addresses that this machine has now."""
    found = set()
    with suppress(OSError):
        for family, *_, address in socket.getaddrinfo(host, 0, type=socket.SOCK_STREAM):
            with suppress(OSError), socket.socket(family) as trial:
                trial.bind(address)
                found.add(str(address[0]))
    return found


def _kept_port(folder: Path, host: str) -> int:
    def choose() -> bytes:
        return b"%d\n" % next(port for port in random.sample(_PORTS, len(_PORTS)) if _is_free(host, port))

    try:
        return int(_keep(folder / _PORT_FILE, choose))
    except InputError:
        raise
    except ValueError:
        raise InputError("this is no port. Delete the file to get a new one", folder / _PORT_FILE) from None


def _is_free(host: str, port: int) -> bool:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address, family=family).close()
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) == errno.EADDRINUSE:
            return False
        raise InputError(
            f"cannot listen for pilots on {host!r}, port {port}: {error}. "
            "`contact` in [pilots] must be a name or address of this machine that the sites' nodes can reach"
        ) from None
    return True


def _keep(path: Path, make: Callable[[], bytes]) -> bytes:
    """If two processes make it at once, both get the first."""
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    path.parent.chmod(0o700)
    if not path.exists():
        with tempfile.NamedTemporaryFile(dir=path.parent, buffering=0) as draft, suppress(FileExistsError):
            draft.write(make())
            os.fsync(draft.fileno())
            os.link(draft.name, path)
    path.chmod(0o600)
    return path.read_bytes()


def _new_key() -> bytes:
    """It is valid at any date, since a node's clock may be wrong."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "slotwise-pilots")])
    first, last = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), first, last)
    certificate = draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
