"""The hub: the Dask listener that pilots dial, on a thread of its own. It joins each to the queue's server.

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
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Final, NamedTuple, Self
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat
from distributed.comm.core import Comm, listen

from slotwise.errors import InputError, UnreachableError
from slotwise.pilots.agent_args import KEY_FILE
from slotwise.pilots.relay import PORTS
from slotwise.pilots.transport import VERSIONS, carry, configure, server_name, tls_context
from slotwise.queue import sockets

CONTACT_PERIOD: Final = 15.0
_CLOSING: Final = 5.0
_PORT_FILE: Final = "port"


class HubContact(NamedTuple):
    """What a pilot needs to dial in."""

    address: str
    key: bytes

    @property
    def server_name(self) -> str:
        return server_name(self.key)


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
        self.contact = hub_contact(folder, contact, port)
        self._key, self._server_socket = folder / KEY_FILE, server_socket
        self._started: Future[None] = Future()
        self._stop: Future[None] = Future()
        self._failure: Future[str] = Future()
        self._sessions: set[Comm] = set()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()), name="hub", daemon=True)

    def __enter__(self) -> Self:
        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # a pilot takes two
        configure()
        self._thread.start()
        try:
            self._started.result()
        except ssl.SSLError:
            raise InputError("this is no key. Delete the file to get a new one", self._key) from None
        except (OSError, RuntimeError) as error:
            why = error.__cause__ or error
            raise UnreachableError(f"cannot listen for pilots at {self.contact.address}: {why}") from None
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
            context = tls_context(self._key, is_hub=True)
            listener = await listen(self.contact.address, self._serve, False, ssl_context=context)
        except Exception as error:
            self._started.set_exception(error)
            return
        watching = asyncio.create_task(self._watch_contact())
        self._started.set_result(None)
        await asyncio.wrap_future(self._stop)
        watching.cancel()
        listener.stop()
        for comm in list(self._sessions):
            comm.abort()

    async def _serve(self, comm: Comm) -> None:
        """One session. It reads none of what it carries."""
        self._sessions.add(comm)
        try:
            await comm.write(VERSIONS)
            if self._server_socket is None:
                await comm.read()
            elif connection := sockets.connect(self._server_socket):
                with connection:
                    await carry(comm, connection)
        except OSError:
            pass  # the pilot dials again
        finally:
            self._sessions.discard(comm)
            comm.abort()

    async def _watch_contact(self) -> None:
        """A listener outlasts the loss of its address, but does not follow a name to a new one."""
        host, before = urlsplit(self.contact.address).hostname or "", set[str]()
        while True:
            addresses = await asyncio.to_thread(own_addresses, host)
            if before and not addresses <= before:
                self._failure.set_result(f"{host} has a new address, {min(addresses - before)}")
                return
            before = before or addresses
            await asyncio.sleep(CONTACT_PERIOD)


def hub_contact(folder: Path, contact: str, port: int) -> HubContact:
    """No hub need be running."""
    host = _contact_host(contact)
    address = f"tls://{f'[{host}]' if ':' in host else host}:{port or _kept_port(folder, host)}"
    return HubContact(address, _keep(folder / KEY_FILE, _new_key))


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
        return b"%d\n" % next(port for port in random.sample(PORTS, len(PORTS)) if _is_free(host, port))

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
