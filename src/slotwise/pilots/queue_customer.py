"""The queue as a factory's customer: its server tells the demand, and its pilots run the agent."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from importlib.util import find_spec
from typing import Final

from msgspec.structs import replace

from slotwise.common.batch_system import Size
from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.pilots.agent import agent_command
from slotwise.pilots.clock import steady_time
from slotwise.pilots.customer import Payload, setting_up
from slotwise.pilots.facts import Pilot
from slotwise.queue.client import Connection
from slotwise.queue.home import Home
from slotwise.queue.requests import Load, Survey
from slotwise.queue.supply import Member, Supply


class QueueCustomer:
    """`is_unknown` says that no pilot is out that would dial the hub where it last was."""

    pilots_join: Final = True

    def __init__(self, home: Home, table: PilotsTable, is_unknown: bool) -> None:
        self._home: Final = home
        self._table: Final = table
        self._is_unknown: Final = is_unknown
        self._server: Final = _ToRunningServer(home)
        self._opened: Final = ExitStack()
        self._check_hub: Callable[[], None] = lambda: None
        self.address = ""
        self._secrets: dict[str, bytes] = {}

    def start(self) -> None:
        require_dask()
        from slotwise.pilots.hub import Hub

        home, table = self._home, self._table
        hub = Hub(home.pilots, table.contact, table.port, home.pilot_socket, self._is_unknown)
        self._check_hub = self._opened.enter_context(hub).check
        self.address, self._secrets = hub.address, hub.secrets

    def survey(self, news: Survey, pilots: list[Pilot]) -> Supply:
        """A hub that has failed ends the factory, which the server then starts again."""
        self._check_hub()
        supply, step = self._server.ask(news, Supply), round(steady_time() - time.time())
        return replace(supply, members=[_shifted(each, step) for each in supply.members]) if step else supply

    def payload(self, name: str, site: Site, size: Size) -> Payload:
        return Payload(setting_up(site) + agent_command(self.address, site, self._table, size), self._secrets)

    def close(self) -> None:
        self._server.close()
        self._opened.close()


class _ToRunningServer(Connection):
    def _bring_up(self, load: Load | None, shared: bool) -> bool:
        raise UnreachableError("the queue's server does not run")


def _shifted(member: Member, seconds: float) -> Member:
    """The server's times follow the machine's clock when that is set, and the factory's do not."""
    return replace(
        member, end=member.end + seconds, idle_since=member.idle_since and member.idle_since + seconds
    )


def tell_failure(home: Home, error: Exception) -> None:
    """Or the jobs would wait with no word of why."""
    with suppress(UnreachableError), closing(_ToRunningServer(home)) as server:
        server.ask(Survey(trouble=f"the pilots' factory cannot start: {error}"), Supply)


def require_dask() -> None:
    if not (find_spec("distributed") and find_spec("cryptography")):
        raise InputError("pilots need Dask; in Slotwise's folder, run: pip install '.[pilots]'")
