"""`slotwise.Pilots` and `slotwise.simulate_pilots`."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Final

from slotwise.pilots.control import PilotControl
from slotwise.pilots.status import Checked, PilotsStatus, Stopped
from slotwise.queue.home import Home
from slotwise.sources import history_of

if TYPE_CHECKING:  # these need Polars
    from slotwise.inputs.config import Columns, Settings
    from slotwise.inputs.histories import HistorySource
    from slotwise.pilots.simulation import PilotSimulation


class Pilots:
    """The pilots of the queue in `home`, or with a `cluster` file those that it describes.

    What happens meanwhile goes to `on_notice`.
    """

    def __init__(
        self,
        cluster: str | PathLike[str] | None = None,
        home: str | PathLike[str] | None = None,
        *,
        on_notice: Callable[[str], object] = lambda notice: None,
    ) -> None:
        file = None if cluster is None else Path(cluster).absolute()
        self._control: Final = PilotControl(file, Home.find(home), on_notice)

    def check(self, site: str | None = None, *, timeout: float = 600) -> list[Checked]:
        """Log in and send a probe to one site, or to each. KeyboardInterrupt comes after the clearing up."""
        return self._control.check(site, timeout)

    def run(self) -> PilotsStatus | Stopped:
        """For the queue, load the file and switch pilots on. Serve any other demand until INT or TERM."""
        return self._control.run()

    def status(self) -> PilotsStatus:
        """The factory's state. It starts no server, and waits for a factory that is just starting."""
        return self._control.status()

    def stop(self, *, timeout: float = 120, renew_budget: bool = False) -> Stopped:
        """Cancel every pilot and clean the sites. The queue's stay off until the next submit or `run`."""
        return self._control.stop(timeout, renew_budget)


def simulate_pilots(
    cluster: str | PathLike[str] | None = None,
    *,
    histories: "Mapping[str, HistorySource] | None" = None,
    rules: Sequence[str] = (),
    tasks: int = 2000,
    run_time: int | str = "10m",
    spread: float = 0.5,
    limit: int | str | None = None,
    cpus: int = 1,
    at: int | str | datetime | None = None,
    settings: "Settings | None" = None,
    columns: "Columns | None" = None,
) -> "PilotSimulation":
    """Rehearse a campaign of tasks on a cluster file's sites. With no `rules`, all are tried.

    `histories` are by site, and add the sites that the file lacks. `at` is a time on each history's clock,
    or a date. With none, the campaign starts in the middle of each.
    """
    from slotwise.pilots.simulation import campaign_of, simulate

    campaign = campaign_of(tasks, run_time, spread, limit, cpus)
    by_site = {name: history_of(source) for name, source in (histories or {}).items()}
    return simulate(campaign, cluster, by_site, rules, at, settings or {}, columns)
