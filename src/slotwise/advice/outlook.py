"""A snapshot on the engine's timeline, in the three forms that windows, `when` and `why` read."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Final

from slotwise.common.system import no_garbage_collection
from slotwise.engine import ClusterState, Forecast, Uncertainty, promised
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import machine_of
from slotwise.model.job import Owner
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import Hidden, Snapshot

ANY_OWNER: Final = Owner(ANYONE)
"""Maui's [ALL]: enters reservations that list users, groups or accounts, and is held to no one's limits."""
_UNCERTAINTIES: Final[dict[Uncertainty, str]] = {
    "depth": "So many jobs are ahead that the scheduler's next pass may stop before a new one.",
    "changing": "Jobs are about to start or end, which may change the plans for those that wait.",
    "priorities": "Priorities are about to be worked out anew, which may change the plans.",
}


class Outlook:
    """The cluster states of one snapshot, each built when it is first needed."""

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

    @cached_property
    def hidden(self) -> list[Hidden]:
        """What the source does not show, and what cannot be foreseen of its next pass."""
        return [*self.snapshot.hidden, *(Hidden(_UNCERTAINTIES[each]) for each in self.state.uncertainties)]

    def hidden_within(self, seconds: int) -> list[Hidden]:
        """What the source hides that could matter to a job of that length, if it started now."""
        end = self.snapshot.time + self.snapshot.start_delay + seconds
        return [each for each in self.hidden if each.after < end]

    def hidden_on(self, nodes: Iterable[str], seconds: int = FOREVER) -> tuple[str, ...]:
        """Of that, what matters on some of these nodes or slots."""
        hidden = self.hidden_within(seconds)
        if not hidden:
            return ()
        names = {each for name in nodes for each in (name, machine_of(name))}
        return tuple(dict.fromkeys(h.what for h in hidden if not h.nodes or not names.isdisjoint(h.nodes)))


def asked_for(snapshot: Snapshot, owner: Owner) -> Snapshot:
    """With what is not known of an owner other than the caller."""
    slurm = snapshot.cluster.policy.slurm
    if owner.user in (snapshot.caller.user, ANYONE) or not (slurm and "associations" in slurm.enforces):
        return snapshot
    doubt = Hidden(f"It is not known which QOS {owner.user} may use, or gets by default.")
    return replace(snapshot, hidden=[*snapshot.hidden, doubt]) if len(slurm.qos) > 1 else snapshot


def date_of(snapshot: Snapshot, time: int) -> datetime:
    """For people to read: by their own clock on a live cluster, and otherwise by the cluster's."""
    return datetime.fromtimestamp(time, None if snapshot.traits.is_live else snapshot.cluster.timezone or UTC)
