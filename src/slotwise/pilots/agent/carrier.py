"""The pilot's child, which holds one session with the hub and exits when that ends.

It also watches over the pilot: if that is killed, it ends the tasks, so that none outlives its lease.
"""

import asyncio
import os
import shutil
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import NoReturn

from msgspec import json, msgpack

from slotwise.pilots.agent.line import Errand, News
from slotwise.queue import wire
from slotwise.queue.runner.leftovers import boot_id, end_leftovers


def main(stated: str, data: str, control: str) -> NoReturn:
    errand, pilot = json.decode(stated, type=Errand), socket.socket(fileno=int(control))
    watcher = threading.Thread(target=_watch, args=(errand, pilot))
    watcher.start()

    def tell(news: News) -> None:
        with suppress(OSError):
            pilot.sendall(wire.frame(news))

    time.sleep(errand.pause)
    try:
        from slotwise.pilots.agent.session import Session
    except Exception as error:
        advice = "Install Slotwise there with `pip install '.[pilots]'` in a clone"
        tell(News("imports", f"{sys.executable} cannot import Dask: {error}. {advice}", errand.is_first))
    else:
        tell(News("imports"))
        # The loop is not closed, since Dask would take long to part from a scheduler that is gone.
        asyncio.new_event_loop().run_until_complete(
            Session(errand, socket.socket(fileno=int(data)), tell).hold()
        )
    for descriptor in (data, control):  # a living pilot answers with KILL
        with suppress(OSError):
            socket.fromfd(int(descriptor), socket.AF_UNIX, socket.SOCK_STREAM).shutdown(socket.SHUT_WR)
    watcher.join()
    os._exit(1)


def _watch(errand: Errand, pilot: socket.socket) -> NoReturn:
    tasks = []
    with suppress(OSError, ValueError), pilot.makefile("rb") as stream:
        while length := stream.read(wire.LENGTH.size):
            tasks = msgpack.decode(stream.read(*wire.LENGTH.unpack(length)), type=list[tuple[int, int]])
    end_leftovers(errand.runner, os.getuid(), tasks, boot_id())
    shutil.rmtree(errand.scratch, ignore_errors=True)
    os._exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
