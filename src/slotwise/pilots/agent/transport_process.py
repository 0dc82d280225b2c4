"""The agent's child, which holds one session with the hub. The agent kills it when that ends.

It is also the agent's watchdog. If that dies, or hangs past its lease as on a file server that is gone, it
ends the tasks.
"""

import asyncio
import os
import select
import shutil
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Final, NoReturn

from msgspec import json, msgpack

from slotwise.pilots.agent_args import Progress, TransportConfig, Watchlist, clock, say
from slotwise.queue import sockets
from slotwise.queue.runner.processes import boot_id, kill_orphans

_OVERDUE: Final = 1.5
"""Seconds past the lease that the pilot has to act by itself."""
_LONGEST_WAIT: Final = 60.0


def main(stated: str, *descriptors: str) -> None:
    config = json.decode(stated, type=TransportConfig)
    data, control = (socket.socket(fileno=int(each)) for each in descriptors)
    channel = sockets.Channel(control)
    watcher = threading.Thread(target=_watch, args=(config, channel))
    watcher.start()
    time.sleep(config.pause)
    try:
        _carry(config, data, channel.send)
    except Exception as error:
        channel.send(Progress("joined", f"the process that runs Dask failed: {error!r}"))
    for each in (data, control):
        with suppress(OSError):
            each.shutdown(socket.SHUT_WR)
    watcher.join()


def _carry(config: TransportConfig, data: socket.socket, tell: Callable[[Progress], None]) -> None:
    try:
        import_comm_alone()
        from slotwise.pilots.transport import Session
    except Exception as error:
        tell(Progress("imports", f"{sys.executable} cannot import Dask: {error}", config.is_first))
        return
    tell(Progress("imports"))
    # The loop is not closed, since that would wait for a name server that does not answer.
    asyncio.new_event_loop().run_until_complete(Session(config, data, tell).hold())


def import_comm_alone() -> None:
    """The top of Dask's package imports its client, scheduler and worker, which take 9 MB and go unused."""
    sys.modules["numpy"] = None  # type: ignore[assignment]  # Dask would load it for its buffers
    spec = find_spec("distributed")
    if spec and spec.loader:
        package = sys.modules["distributed"] = module_from_spec(spec)
        try:
            import_module("distributed.config")
            import_module("distributed.comm")
        except (ImportError, AttributeError):  # a later Dask may need them
            spec.loader.exec_module(package)


def _watch(config: TransportConfig, pilot: sockets.Channel) -> NoReturn:
    watchlist = _last_watchlist(pilot)
    if not pilot.is_closed and os.getppid() == config.pid:
        os.kill(config.pid, signal.SIGKILL)
    kill_orphans(config.runner, os.getuid(), watchlist.tasks, boot_id())
    say(f"slotwise: the pilot {'was killed' if pilot.is_closed else 'hung'}, and its tasks have been ended")
    shutil.rmtree(config.scratch, ignore_errors=True)
    os._exit(1)


def _last_watchlist(pilot: sockets.Channel) -> Watchlist:
    watchlist, poll = Watchlist(), select.poll()
    poll.register(pilot.socket, select.POLLIN)
    while not pilot.is_closed and (left := watchlist.lease_end + _OVERDUE - clock()) > 0:
        poll.poll(1000 * min(left, _LONGEST_WAIT))
        for message in pilot.receive():
            watchlist = msgpack.decode(message, type=Watchlist)
    return watchlist


if __name__ == "__main__":
    main(*sys.argv[1:])
