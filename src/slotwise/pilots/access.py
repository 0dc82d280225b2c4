"""`SiteAccess`: what the queue's pilots need at a site before they are submitted, and their payload."""

from pathlib import Path
from typing import TYPE_CHECKING, Final

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.common.ssh import SshConnection
from slotwise.common.text import Say
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site
from slotwise.pilots.agent_args import KEY_FILE, Route
from slotwise.pilots.agent_script import Installed, agent_command
from slotwise.pilots.demand import Payload
from slotwise.pilots.runtime import site_files
from slotwise.pilots.tunnel import Tunnel

if TYPE_CHECKING:
    from slotwise.pilots.hub import HubContact

_TIME_TO_CLOSE: Final = 5.0


def hub_host(settings: PilotSettings) -> str:
    """Where the hub listens. Empty stands for this machine's name."""
    table = settings.pilots
    are_all_tunnelled = not table.discovery and all(site.has_tunnel for site in settings.sites.values())
    return table.contact or ("127.0.0.1" if are_all_tunnelled else "")


class SiteAccess:
    """A site's installation of Slotwise, and its route to the hub."""

    def __init__(
        self,
        name: str,
        site: Site,
        prefix: str,
        table: PilotsTable,
        folder: Path,
        hub: "HubContact",
        say: Say,
    ) -> None:
        """`prefix` starts the tags of the site's pilots, and `folder` is the factory's own."""
        from slotwise.pilots.installation import Installation  # like Dask, it needs the extra `pilots`

        self.site: Final = site
        self.trouble = ""
        """Why its pilots cannot reach the hub now."""
        self._name, self._table, self._hub = name, table, hub
        self._files = site_files(name, site, prefix, folder)
        self._installation = Installation(self._files, site, folder, lambda text: say(f"{name}: {text}"))
        self._tunnel: Tunnel | None = None

    def install(self) -> Installed | None:
        return self._installation.ensure() if self.site.needs_installation else None

    def open_tunnel(self) -> Tunnel | None:
        """It does not wait."""
        connection, stated = self._files.connection, self.site.relay
        if self._tunnel is None and self.site.has_tunnel and isinstance(connection, SshConnection):
            stated, hub = stated if isinstance(stated, str) else "", self._hub
            self._tunnel = Tunnel(self._files, connection, stated, hub.address, hub.server_name, self._note)
        return self._tunnel

    def close_tunnel(self, waits: bool = False) -> None:
        if self._tunnel:
            self._tunnel.close(_TIME_TO_CLOSE * waits)
        self._tunnel, self.trouble = None, ""

    def route(self) -> Route:
        """Pilots try a stated `contact` first, and can then do without a tunnel that the site forbids."""
        direct, tunnel = Route((self._hub.address,)), self.open_tunnel()
        if tunnel is None:
            return direct
        if not self._table.contact:
            return tunnel.route()
        try:
            relayed = tunnel.route()
        except UnreachableError:
            return direct
        return replace(relayed, addresses=(*direct.addresses, *relayed.addresses))

    def payload(self, size: Size, route: Route, installed: Installed | None, probe: bool = False) -> Payload:
        """All but the site's `setup`."""
        command = agent_command(route, self.site, self._table, size, probe, installed)
        return Payload(command, {KEY_FILE: self._hub.key}, installed.archives if installed else ())

    def _note(self, trouble: str) -> None:
        self.trouble = f"{self._name}: {trouble}" if trouble and not self._table.contact else ""
