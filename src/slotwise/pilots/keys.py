"""The hub's TLS key and port. They are made once and kept, so that pilots find a restarted hub.

One self-signed pair serves every role. Whoever holds it can run code in the hub, so its file is private.
"""

import errno
import os
import random
import socket
import tempfile
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Final

from slotwise.errors import InputError, UnreachableError

KEY_FILE: Final = "pilot.pem"
_PORT_FILE: Final = "port"
_PORTS: Final = range(20_000, 32_768)
"""Below those that Linux gives to outgoing connections, one of which could take it while the hub is down."""


def hub_address_and_secrets(folder: Path, contact: str, port: int) -> tuple[str, dict[str, bytes]]:
    """What a pilot needs to dial in. No hub need be running."""
    host = contact_host(contact)
    address = f"tls://{f'[{host}]' if ':' in host else host}:{port or _kept_port(folder, host)}"
    return address, {KEY_FILE: _keep(folder / KEY_FILE, _new_key)}


def contact_host(contact: str) -> str:
    return contact.strip("[]") or socket.gethostname()


def claim_port(folder: Path, contact: str, port: int, may_move: bool) -> None:
    """Check that the hub can listen. With `may_move`, a kept port that is taken is given up."""
    host = contact_host(contact)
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
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "slotwise-pilots")])
    first, last = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)
    draft = x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number(), first, last)
    certificate = draft.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return certificate + key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
