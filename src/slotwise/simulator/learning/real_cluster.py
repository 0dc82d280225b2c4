"""Finds the cluster that a history ran on, which the user's overrides may describe or may depart from.

An override can correct a file, or ask what a change would do. Rules that were learned under a change would
undo it: new nodes would seem to have been down, and the jobs behind a raised limit to have been on hold. So
an override counts only if the real starts show it.
"""

from dataclasses import replace
from typing import Final, NamedTuple

from slotwise.common.text import listed
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.cluster_file import RULES
from slotwise.inputs.config import ReplayOptions
from slotwise.inputs.pipeline import Inputs, Workload, prepare_again
from slotwise.inputs.recorded import peak_cpus, recorded_schedule
from slotwise.model.cluster import pool
from slotwise.model.resources import CPUS
from slotwise.simulator.learning.real_schedule import RealSchedule
from slotwise.simulator.learning.walk import walk_through

PLAINLY_LARGER: Final = 1.1
_OF_THE_PAST: Final = (RULES, "events", "reservations", "usage", "cancelled", "timezone")
"""The keys that name records of what happened, or say how to read them."""


class Agreement(NamedTuple):
    """How the engine fares with the real starts under some inputs."""

    inputs: Inputs
    agreed: int
    """The starts that it made itself."""

    @classmethod
    def of(cls, inputs: Inputs) -> "Agreement":
        if not has_starts(inputs.history):  # all were of jobs that this cluster has no place for
            return cls(inputs, -1)
        cluster = _with_own_pool(inputs).cluster
        return cls(inputs, len(walk_through(RealSchedule(inputs.history, cluster), cluster).agreed))

    def is_better_than(self, other: "Agreement") -> bool:
        """Nodes say more than a pool does, so they need only do as well."""
        describes = other.inputs.cluster.is_pool and not self.inputs.cluster.is_pool
        return self.agreed + describes > other.agreed


def has_starts(history: History) -> bool:
    return "start" in history.jobs and history.jobs["start"].count() > 0


def as_it_was(workload: Workload, given: Inputs) -> tuple[Inputs, tuple[str, ...]]:
    """The inputs that the real start times are read against, and notices of how they differ."""
    inputs = _without_changes(workload, given)
    real, notices = _with_own_pool(inputs), []
    if inputs.cluster != given.cluster:
        keys = [key for key in given.config.options.overrides if key not in inputs.config.options.overrides]
        notices.append(f"Rules are learned without {listed(keys)}, which the real start times do not show.")
    if real is not inputs:
        notices.append(
            "The real start times are read against the machine that the history shows,"
            f" of {real.cluster.total(CPUS):,} cpus."
        )
    return real, tuple(notices)


def _without_changes(workload: Workload, given: Inputs) -> Inputs:
    """Overrides are tried table by table. Nodes come last, since other tables name them."""
    keys = [key for key in given.config.options.overrides if key.lower() not in _OF_THE_PAST]
    tables = sorted(dict.fromkeys(map(_table, keys)), key=lambda name: name.lower().startswith("node"))
    if not tables:
        return given
    kept = Agreement.of(given)
    for table in tables:
        try:
            other = Agreement.of(prepare_again(workload, _without(kept.inputs.config.options, table)))
        except InputError:  # there is no cluster without them
            continue
        kept = kept if kept.is_better_than(other) else other
    return kept.inputs


def _table(key: str) -> str:
    """The keys of a named table, such as a group of nodes, make sense only together."""
    return key.rpartition(".")[0] if key.count(".") > 1 else key


def _without(options: ReplayOptions, table: str) -> ReplayOptions:
    return replace(options, overrides={k: v for k, v in options.overrides.items() if _table(k) != table})


def _with_own_pool(inputs: Inputs) -> Inputs:
    """--procs asks about another machine, if the history shows its own."""
    cluster, history = inputs.cluster, inputs.history
    size, cpus = cluster.total(CPUS), history.machine_cpus
    if cluster.is_pool and not cpus and inputs.config.options.procs:
        peak = peak_cpus(recorded_schedule(history)) or 0
        cpus = peak if peak > PLAINLY_LARGER * size else size
    if not (cluster.is_pool and cpus and cpus != size):
        return inputs
    return replace(inputs, cluster=replace(cluster, nodes=pool(cpus).nodes))
