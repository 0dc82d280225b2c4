"""The process that the queue's server keeps while it has sites: the hub, and the queue's factory.

The settings come on stdin. Its end means that the server has died, and the pilots are left for the next.
"""

import logging
import math
import os
import sys
import threading
import time
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Final

from msgspec import DecodeError, msgpack
from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.common.text import Say
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, Site, site_mark
from slotwise.pilots.access import SiteAccess, hub_host
from slotwise.pilots.demand import DemandSource, Payload, setup_lines, steady_time
from slotwise.pilots.ledger import Ledger
from slotwise.pilots.runtime import FactoryRun, LiveRuntime, require_dask
from slotwise.pilots.situation import Pilot
from slotwise.queue.client.connection import Connection
from slotwise.queue.home import Home
from slotwise.queue.requests import DemandQuery, DemandReport, JoinedPilot, Load

_IDLE_TUNNEL: Final = 60.0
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
    demand = QueueDemand(home, settings, ledger, run.notice)
    with run.reporting_failure(), closing(demand):
        demand.start()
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

    def __init__(self, home: Home, settings: PilotSettings, ledger: Ledger, say: Say) -> None:
        self._home: Final = home
        self._settings: Final = settings
        self._ledger: Final = ledger
        self._say: Final = say
        self._server: Final = _ToRunningServer(home)
        self._opened: Final = ExitStack()
        self._sites: Final[dict[str, SiteAccess]] = {}
        """By the prefix of their tags."""
        self._last_used: Final[dict[str, float]] = {}
        self._lock: Final = threading.Lock()

    def start(self) -> None:
        require_dask()
        from slotwise.pilots.hub import Hub

        home, host = self._home, hub_host(self._settings)
        may_move = not any(site.pilots for site in self._ledger.data.sites.values())
        hub = Hub(home.pilots, host, self._settings.pilots.port, home.pilot_socket, may_move)
        self._hub = self._opened.enter_context(hub)
        if not host:
            self._say(
                f"[pilots] has no `contact`, so pilots dial this machine's name, {hub.contact.address}, "
                "and no other address is listened on."
            )

    def survey(self, news: DemandQuery, pilots: list[Pilot]) -> DemandReport:
        """A hub that has failed ends the factory, which the server then starts again."""
        self._hub.check()
        self._keep_tunnels()
        supply, step = self._server.ask(news, DemandReport), round(steady_time() - time.time())
        return replace(supply, members=[_shifted(each, step) for each in supply.members]) if step else supply

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        with self._lock:
            access = self._access(self._ledger.id + site_mark(name, site), name, site)
        payload = access.payload(size, access.route(), access.install())
        return replace(payload, script=setup_lines(site) + payload.script)

    def troubles(self) -> list[str]:
        return [each.trouble for each in list(self._sites.values()) if each.trouble]

    def close(self) -> None:
        for access in list(self._sites.values()):
            access.close_tunnel(waits=True)
        self._server.close()
        self._opened.close()

    def _keep_tunnels(self) -> None:
        """A site has one while it has pilots, those of an earlier factory too, and for a little longer."""
        now = time.monotonic()
        with self._lock:
            for prefix, record in self._ledger.data.sites.items():
                if record.pilots and record.settings.has_tunnel:
                    self._access(prefix, record.name, record.settings).open_tunnel()
                    self._last_used[prefix] = now
                elif prefix in self._sites and now > self._last_used.get(prefix, now) + _IDLE_TUNNEL:
                    self._sites[prefix].close_tunnel()

    def _access(self, prefix: str, name: str, site: Site) -> SiteAccess:
        known = self._sites.get(prefix)
        if known is None or known.site != site:
            if known:
                known.close_tunnel()
            table, folder, hub = self._settings.pilots, self._home.pilots, self._hub.contact
            self._sites[prefix] = SiteAccess(name, site, prefix, table, folder, hub, self._say)
        return self._sites[prefix]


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
        why = f"the pilots' factory cannot start: {error}"
        server.ask(DemandQuery(trouble=why, failure=why), DemandReport)


if __name__ == "__main__":
    os._exit(main())  # a thread of Dask's or a site's may never end
