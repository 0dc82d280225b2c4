"""`pilots run` for a guest: the factory in the caller's own process, which clears up when it ends."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Final

from slotwise.errors import InputError
from slotwise.formats.settings.pilots import PilotSettings
from slotwise.pilots.guests import customer_for
from slotwise.pilots.ledger import holder
from slotwise.pilots.running import RealWorld, Shift
from slotwise.pilots.stopping import Stopped, stop_all, wind_up

TIME_TO_STOP: Final = 90.0


def serve_guest(settings: PilotSettings, folder: Path, say: Callable[[str], None], file: str) -> Stopped:
    world = RealWorld(folder)
    if (ledger := world.take_ledger(patience=1)) is None:
        raise InputError(f"a factory already serves it (pid {holder(folder)}); `pilots stop` ends that", file)
    shift = Shift(settings, ledger, world, say, file)
    with closing(ledger), world.ended_by_signals(), shift.telling_failure():
        settings = shift.discover()
        with closing(customer_for(settings, folder, shift.notice)) as customer:
            customer.start()
            say(f"Serving {', '.join(settings.sites) or 'no site yet'}. Ctrl-C cancels the pilots.")
            try:
                factory = shift.work(settings, customer)
            except BaseException:
                stop_all(ledger, world, TIME_TO_STOP)
                raise
            return wind_up(factory, world, TIME_TO_STOP)
