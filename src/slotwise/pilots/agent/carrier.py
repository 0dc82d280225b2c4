"""The pilot's child, which holds one session with the hub. The pilot kills it when that ends.

It also watches over the pilot. If that dies, or hangs past its lease as on a file server that is gone, it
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
from pathlib import Path
from typing import Final, NoReturn

from msgspec import json, msgpack

from slotwise.pilots.agent.brief import say
from slotwise.pilots.agent.lease import clock
from slotwise.pilots.agent.line import Charge, Errand, News
from slotwise.pilots.agent.task_files import TaskFiles
from slotwise.queue import wire
from slotwise.queue.runner.leftovers import boot_id, end_leftovers

_OVERDUE: Final = 1.5
"""Seconds past the lease that the pilot has to act by itself."""
_LONGEST_WAIT: Final = 60.0


def main(stated: str, *descriptors: str) -> None:
    errand = json.decode(stated, type=Errand)
    data, control = (socket.socket(fileno=int(each)) for each in descriptors)
    channel = wire.Channel(control)
    watcher = threading.Thread(target=_watch, args=(errand, channel))
    watcher.start()
    time.sleep(errand.pause)
    try:
        _carry(errand, data, channel.send)
    except Exception as error:
        channel.send(News("joined", f"the process that runs Dask failed: {error!r}"))
    for each in (data, control):
        with suppress(OSError):
            each.shutdown(socket.SHUT_WR)
    watcher.join()


def _carry(errand: Errand, data: socket.socket, tell: Callable[[News], None]) -> None:
    try:
        from slotwise.pilots.agent.session import Session
    except Exception as error:
        advice = "Install Slotwise there with `pip install '.[pilots]'` in a clone"
        tell(News("imports", f"{sys.executable} cannot import Dask: {error}. {advice}", errand.is_first))
        return
    tell(News("imports"))
    # The loop is not closed, since Dask would take long to part from a scheduler that is gone.
    asyncio.new_event_loop().run_until_complete(Session(errand, data, tell).hold())


def _watch(errand: Errand, pilot: wire.Channel) -> NoReturn:
    charge = _last_charge(pilot)
    if not pilot.is_closed and os.getppid() == errand.pid:
        os.kill(errand.pid, signal.SIGKILL)
    end_leftovers(errand.runner, os.getuid(), charge.tasks, boot_id())
    say(f"slotwise: the pilot {'was killed' if pilot.is_closed else 'hung'}, and its tasks have been ended")
    shutil.rmtree(errand.scratch, ignore_errors=True)
    if errand.files:
        TaskFiles(Path(errand.files)).remove_empty()
    os._exit(1)


def _last_charge(pilot: wire.Channel) -> Charge:
    charge, poll = Charge(), select.poll()
    poll.register(pilot.socket, select.POLLIN)
    while not pilot.is_closed and (left := charge.lease_end + _OVERDUE - clock()) > 0:
        poll.poll(1000 * min(left, _LONGEST_WAIT))
        for message in pilot.receive():
            charge = msgpack.decode(message, type=Charge)
    return charge


if __name__ == "__main__":
    main(*sys.argv[1:])
