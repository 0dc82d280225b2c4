"""The relay, a program for a site's login node. It passes pilots' connections on to the user's ssh.

It is copied there and run by whatever Python the node has, so it keeps to 3.6 and the standard library. It
holds no key, and cannot read what it carries. Its settings come as a line of JSON on stdin, and it answers
with the addresses at which it listens. It then echoes the factory's heartbeats, and ends when they do.
"""

import errno
import json
import os
import random
import resource
import selectors
import shutil
import signal
import socket
import struct
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

PORTS = range(20_000, 32_768)
"""Below those that Linux gives to outgoing connections, one of which could take it between two listeners."""
MARK = "slotwise-relay:"
_LONGEST_SILENCE = 120
_TIME_TO_GREET, _LONGEST_GREETING, _MOST_STRANGERS = 20, 4096, 256
_CHUNK = 1 << 18


class Relay:
    """Joins each connection whose TLS asks for the pilots' server name to one of its own to ssh's socket."""

    def __init__(self, listener: socket.socket, name: bytes, forwarded: str) -> None:
        self._listener, self._name, self._forwarded = listener, name, forwarded
        self._selector = selectors.DefaultSelector()
        self._strangers: dict[socket.socket, float] = {}
        """Those that have yet to give the name, and since when."""
        self._peers: dict[socket.socket, socket.socket] = {}
        self._unsent: dict[socket.socket, bytes] = {}
        """What has been read from each, and has yet to reach its peer."""

    def run(self) -> None:
        self._selector.register(0, selectors.EVENT_READ)
        self._selector.register(self._listener, selectors.EVENT_READ)
        heard = time.monotonic()
        while time.monotonic() < heard + _LONGEST_SILENCE:
            for key, events in self._selector.select(_TIME_TO_GREET):
                if key.fd == 0:
                    if not os.write(1, os.read(0, 4096)):
                        return
                    heard = time.monotonic()
                elif key.fileobj is self._listener:
                    self._accept()
                elif key.data in self._unsent:
                    self._serve(key.data, events)
            for each, since in list(self._strangers.items()):
                if len(self._strangers) > _MOST_STRANGERS or time.monotonic() > since + _TIME_TO_GREET:
                    self._close(each)

    def _accept(self) -> None:
        try:
            connection = self._listener.accept()[0]
        except OSError:
            time.sleep(0.01)  # out of descriptors, and the loop must not spin
            return
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        self._strangers[connection] = time.monotonic()
        self._add(connection)

    def _add(self, connection: socket.socket) -> None:
        connection.setblocking(False)
        self._unsent[connection] = b""
        self._watch(connection)

    def _serve(self, connection: socket.socket, events: int) -> None:
        try:
            if events & selectors.EVENT_WRITE:
                self._pass_on(self._peers[connection])
            if events & selectors.EVENT_READ:
                self._read(connection)
        except BlockingIOError:
            pass
        except OSError:
            self._close(connection)

    def _read(self, connection: socket.socket) -> None:
        data = connection.recv(_CHUNK)
        if not data:
            raise ConnectionResetError
        self._unsent[connection] += data
        if connection in self._strangers and self._name in self._unsent[connection][:_LONGEST_GREETING]:
            self._admit(connection)
        if connection in self._peers:
            self._pass_on(connection)
        elif len(self._unsent[connection]) > _LONGEST_GREETING:
            raise ConnectionRefusedError

    def _admit(self, connection: socket.socket) -> None:
        peer = socket.socket(socket.AF_UNIX)
        self._peers[connection], self._peers[peer] = peer, connection
        del self._strangers[connection]
        self._unsent[peer] = b""
        peer.connect(self._forwarded)
        self._add(peer)

    def _pass_on(self, source: socket.socket) -> None:
        target, data = self._peers[source], self._unsent[source]
        with suppress(BlockingIOError):
            self._unsent[source] = data[target.send(data) :]
        self._watch(source)
        self._watch(target)

    def _watch(self, connection: socket.socket) -> None:
        """One is not read while its peer has yet to take what came before, so memory stays bounded."""
        peer = self._peers.get(connection)
        events = 0 if peer and self._unsent[connection] else selectors.EVENT_READ
        events |= selectors.EVENT_WRITE if peer and self._unsent[peer] else 0
        known = self._selector.get_map().get(connection)
        if known and known.events != events:
            self._selector.unregister(connection)
        if events and not (known and known.events == events):
            self._selector.register(connection, events, connection)

    def _close(self, connection: socket.socket) -> None:
        for each in filter(None, (connection, self._peers.get(connection))):
            with suppress(KeyError):
                self._selector.unregister(each)
            self._strangers.pop(each, None)
            self._peers.pop(each, None)
            del self._unsent[each]
            each.close()


def replace_earlier(folder: Path) -> socket.socket:
    """Ends a relay whose ssh was cut without a word, and still has the port. The next finds this socket."""
    name = f"\0slotwise-relay-{os.getuid()}-{folder.name[:60]}"
    with socket.socket(socket.AF_UNIX) as earlier, suppress(OSError):
        earlier.settimeout(10)
        earlier.connect(name)
        pid, uid, _ = struct.unpack("iII", earlier.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid == os.getuid():
            os.kill(pid, signal.SIGTERM)
            earlier.recv(1)
    own = socket.socket(socket.AF_UNIX)
    with suppress(OSError):
        own.bind(name)
        own.listen()
    return own


def listen(host: str, ports: "list[int]") -> socket.socket:
    """On the first port that is free. With no host, on every address."""
    family, _, _, _, address = socket.getaddrinfo(host or "0.0.0.0", 0, type=socket.SOCK_STREAM)[0]
    for port in ports:
        listener = socket.socket(family)
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            listener.bind((address[0], port))
            listener.listen(socket.SOMAXCONN)
        except OSError as error:
            listener.close()
            if error.errno != errno.EADDRINUSE:
                raise
        else:
            listener.setblocking(False)
            return listener
    raise OSError(f"port {ports[0]} is taken")


def own_hosts() -> "list[str]":
    """A login node's name may lead to an address that its nodes cannot reach, so they get all of them."""
    found = ""
    with suppress(OSError, subprocess.CalledProcessError):
        found = subprocess.check_output(["hostname", "-I"], stderr=subprocess.DEVNULL).decode()
    return [socket.gethostname(), *(each for each in found.split() if ":" not in each)]


def serve(host: str, port: int, name: str, forwarded: str, file: str) -> None:
    """`file` tells pilots where the relay is now, and the next relay which port they know."""
    published, kept = Path(file), []
    with suppress(OSError, ValueError):
        kept = [int(published.read_text().rpartition(":")[2])]
    ports = [port] if port else kept + random.sample(PORTS, 100)
    # The listener closes first, so the next relay finds the port free.
    with replace_earlier(published.parent), listen(host, ports) as listener:
        hosts = [f"[{host}]" if ":" in host else host] if host else own_hosts()
        addresses = " ".join(f"tls://{each}:{listener.getsockname()[1]}" for each in hosts)
        draft = published.with_name(f"new.{os.getpid()}")
        draft.write_text(addresses)
        draft.replace(published)
        private = Path(forwarded).parent
        private.mkdir(0o700)
        try:
            print(MARK, addresses, flush=True)
            Relay(listener, name.encode(), forwarded).run()
        finally:
            shutil.rmtree(private, ignore_errors=True)


def main() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: sys.exit())
    os.chdir("/")
    try:
        serve(**json.loads(sys.stdin.readline()))
    except OSError as error:
        sys.exit(f"the relay failed on {socket.gethostname()}: {error}")


if __name__ == "__main__":
    main()
