"""The process that the queue's server keeps while it has sites: the hub and the factory.

The settings come on stdin. Its end means that the server has died, and the pilots are left for the next.
"""

import logging
import math
import os
import sys
import threading
from contextlib import closing, suppress
from pathlib import Path
from typing import Final

from msgspec import DecodeError, msgpack

from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings
from slotwise.pilots.ledger import Ledger
from slotwise.pilots.queue_customer import QueueCustomer, tell_failure
from slotwise.pilots.running import RealWorld, Shift
from slotwise.queue.home import Home

_log: Final = logging.getLogger("slotwise.pilots")


def main() -> int:
    logging.basicConfig(format="%(asctime)s pilots: %(message)s")
    _log.setLevel(logging.INFO)
    home = Home(Path(sys.argv[1]))
    world = RealWorld(home.pilots)
    with world.ended_by_signals():
        settings = _read_settings()
        threading.Thread(target=_end_with_server, daemon=True).start()
        try:
            if ledger := world.take_ledger(math.inf):
                _serve(home, settings, ledger, world)
        except (InputError, UnreachableError) as error:
            _log.error("%s", error)
            tell_failure(home, error)
            return 1
        except Exception:  # it must reach `os._exit`
            _log.exception("The factory failed, and starts again")
            return 1
    return 0


def _serve(home: Home, settings: PilotSettings, ledger: Ledger, world: RealWorld) -> None:
    shift = Shift(settings, ledger, world, _log.info)
    has_pilots = any(account.pilots for account in ledger.entries.accounts.values())
    with shift.telling_failure(), closing(QueueCustomer(home, settings.pilots, not has_pilots)) as customer:
        customer.start()
        if not settings.pilots.contact:
            shift.notice(
                f"[pilots] has no `contact`, so pilots dial this machine's name, {customer.address}, "
                "and no other address is listened on."
            )
        shift.pause(shift.work(shift.discover(), customer))


def _read_settings() -> PilotSettings:
    data = b""
    while more := os.read(0, 1 << 20):
        data += more
        with suppress(DecodeError):  # until all of it is there
            return msgpack.decode(data, type=PilotSettings)
    sys.exit("slotwise: the server sent no settings that this version can read")


def _end_with_server() -> None:
    while os.read(0, 4096):
        pass
    os._exit(0)


if __name__ == "__main__":
    os._exit(main())  # a thread of Dask's or a site's may never end
