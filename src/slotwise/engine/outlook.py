"""A snapshot as the engine sees it. Windows, `when` and `why` all ask an outlook."""

from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from typing import Final

from slotwise.common.system import no_garbage_collection
from slotwise.engine.cluster_state import ClusterState
from slotwise.engine.forecast import Forecast, promised
from slotwise.model.classes import ANYONE
from slotwise.model.job import Owner
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import Hidden, Snapshot

EVERYONE: Final = Owner(ANYONE)
"""Maui's [ALL]: enters reservations that list users, groups or accounts, and is held to no one's limits."""


class Outlook:
    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot: Final = snapshot

    @cached_property
    def state(self) -> ClusterState:
        """For promises: what fits here now delays no plan, however long overdue jobs stay."""
        with no_garbage_collection():
            return promised(self.snapshot)

    @cached_property
    def forecast(self) -> Forecast:
        """For estimates."""
        with no_garbage_collection():
            return Forecast(self.snapshot)

    @cached_property
    def unplanned(self) -> ClusterState:
        """For explanations: only what runs, and reservations."""
        with no_garbage_collection():
            return ClusterState(self.snapshot, FOREVER)

    def hidden_within(self, seconds: int) -> list[Hidden]:
        """What the source hides that could matter to a job of that length, if it started now."""
        end = self.snapshot.time + self.snapshot.start_delay + seconds
        return [each for each in self.snapshot.hidden if each.after < end]

    def hidden_on(self, nodes: Iterable[str], seconds: int = FOREVER) -> tuple[str, ...]:
        """Of that, what matters on some of these nodes or slots."""
        hidden = self.hidden_within(seconds)
        if not hidden:
            return ()
        names = {each for name in nodes for each in (name, name.partition("@")[2])}
        return tuple(dict.fromkeys(h.what for h in hidden if not h.nodes or not names.isdisjoint(h.nodes)))


def date_of(snapshot: Snapshot, time: int) -> datetime:
    """For people to read: by their own clock on a live cluster, and otherwise by the cluster's."""
    is_live = snapshot.source in ("slurm", "htcondor", "queue")
    return datetime.fromtimestamp(time, None if is_live else snapshot.cluster.timezone or UTC)


def estimated_starts(snapshot: Snapshot) -> dict[str, int]:
    """By id, when waiting jobs (or an array's next task) should start if all jobs run to their limits.

    Jobs that are held, dependent or have no start in sight are left out.
    """
    return {job: start for job, start in Outlook(snapshot).forecast.starts.items() if start < FOREVER}
