"""The process that the queue's server keeps while it has sites: the hub, and the queue's factory.

The settings come on stdin. Its end means that the server has died, and the pilots are left for the next.
"""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Final

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site
from slotwise.pilots.agent_args import agent_command
from slotwise.pilots.demand import DemandSource, Payload, setup_lines, steady_time
from slotwise.pilots.ledger import Ledger
from slotwise.pilots.runtime import FactoryRun, LiveRuntime, require_dask
from slotwise.pilots.situation import Pilot
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home
from slotwise.queue.requests import DemandQuery, DemandReport, JoinedPilot, Load

_log: Final = logging.getLogger("slotwise.pilots")


def main() -> int:
    logging.basicConfig(format="%(asctime)s pilots: %(message)s")
    _log.setLevel(logging.INFO)
    home = Home(Path(sys.argv[1]))
    runtime = LiveRuntime(home.pilots)
    with runtime.ended_by_signals():
        settings = _read_settings()
        threading.Thread(target=_end_with_server, daemon=True).start()
        try:
            if ledger := runtime.take_ledger(math.inf):
                _serve(home, settings, ledger, runtime)
        except (InputError, UnreachableError) as error:
            _log.error("%s", error)
            _report_failure(home, error)
            return 1
        except Exception:  # it must reach `os._exit`
            _log.exception("The factory failed, and starts again")
            return 1
    return 0


def _serve(home: Home, settings: PilotSettings, ledger: Ledger, runtime: LiveRuntime) -> None:
    run = FactoryRun(settings, ledger, runtime, _log.info)
    has_pilots = any(site.pilots for site in ledger.data.sites.values())
    demand = QueueDemand(home, settings.pilots, may_move=not has_pilots)
    with run.reporting_failure(), closing(demand):
        demand.start()
        if not settings.pilots.contact:
            run.notice(
                f"[pilots] has no `contact`, so pilots dial this machine's name, {demand.address}, "
                "and no other address is listened on."
            )
        run.pause(run.work(run.discover(), demand))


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


class QueueDemand(DemandSource):
    """The queue's server tells the demand, and its pilots run the agent."""

    pilots_join = True

    def __init__(self, home: Home, table: PilotsTable, may_move: bool) -> None:
        """`may_move` says that no pilot is out that would dial the hub where it last was."""
        self._home: Final = home
        self._table: Final = table
        self._may_move: Final = may_move
        self._server: Final = _ToRunningServer(home)
        self._opened: Final = ExitStack()
        self._check_hub: Callable[[], None] = lambda: None
        self.address = ""
        self._secrets: dict[str, bytes] = {}

    def start(self) -> None:
        require_dask()
        from slotwise.pilots.hub import Hub

        home, table = self._home, self._table
        hub = Hub(home.pilots, table.contact, table.port, home.pilot_socket, self._may_move)
        self._check_hub = self._opened.enter_context(hub).check
        self.address, self._secrets = hub.address, hub.secrets

    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        """A hub that has failed ends the factory, which the server then starts again."""
        self._check_hub()
        supply, step = self._server.ask(news, DemandReport), round(steady_time() - time.time())
        return replace(supply, members=[_shifted(each, step) for each in supply.members]) if step else supply

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        command = agent_command(self.address, site, self._table, size)
        return Payload(setup_lines(site) + command, self._secrets)

    def close(self) -> None:
        self._server.close()
        self._opened.close()


class _ToRunningServer(Connection):
    def _bring_up(self, load: Load | None, shared: bool) -> bool:
        raise UnreachableError("the queue's server does not run")


def _shifted(member: JoinedPilot, seconds: float) -> JoinedPilot:
    """The server's times follow the machine's clock when that is set, and the factory's do not."""
    idle_since = member.idle_since and member.idle_since + seconds
    return replace(member, end=member.end + seconds, idle_since=idle_since)


def _report_failure(home: Home, error: Exception) -> None:
    """Or the jobs would wait with no word of why."""
    with suppress(UnreachableError), closing(_ToRunningServer(home)) as server:
        server.ask(DemandQuery(trouble=f"the pilots' factory cannot start: {error}"), DemandReport)


if __name__ == "__main__":
    os._exit(main())  # a thread of Dask's or a site's may never end
