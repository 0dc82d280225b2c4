"""Whom a factory serves: the queue, or a guest with a demand and a payload of its own."""

from typing import Protocol

from msgspec import Struct

from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import Site
from slotwise.pilots.facts import Pilot
from slotwise.queue.requests import Survey
from slotwise.queue.supply import Supply


class Payload(Struct, frozen=True):
    script: str
    """All that /bin/sh runs, the site's `setup` included. See `Submission`."""
    secrets: dict[str, bytes] = {}


class Customer(Protocol):
    """`payload` is called from the sites' threads, and the rest from one other."""

    @property
    def pilots_join(self) -> bool:
        """Whether a working pilot shows in `Supply.members`, so that one that never does has failed."""

    def start(self) -> None:
        """Raises InputError or UnreachableError if it cannot be served. `close` is called even then."""

    def survey(self, news: Survey, pilots: list[Pilot]) -> Supply:
        """The demand now, asked about once a second. `pilots` are those that have not ended.

        If it raises InputError or UnreachableError the demand is not known, which is not the same as none:
        the factory then submits nothing, takes no running pilot away, and brings the same news again.
        Where pilots do not join, the factory itself cancels those that the rule retires.
        """

    def payload(self, name: str, site: Site, size: Size) -> Payload: ...

    def close(self) -> None: ...


def setting_up(site: Site) -> str:
    """Shell lines that end the script if the site's `setup` fails."""
    verdict = '[ $? = 0 ] || { echo "slotwise: the last command of the set-up failed"; exit 1; }'
    return f"{site.setup}\n{verdict}\n" if site.setup else ""
