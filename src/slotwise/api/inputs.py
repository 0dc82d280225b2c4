"""Turns what a caller names into a history and the cluster that it runs on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Final

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.cluster_file import read_cluster_file
from slotwise.formats.histories import history_from_frame, read_history
from slotwise.formats.history import History, Purpose
from slotwise.formats.source import StrPath
from slotwise.model.cluster import Cluster
from slotwise.model.resources import CPUS, LARGEST_AMOUNT
from slotwise.rehearsal.recorded import peak_cpus, recorded_schedule

HistorySource = StrPath | pl.DataFrame | History
ClusterSource = StrPath | Cluster
Settings = Mapping[str, str | int | float | bool]
"""Keys of the cluster file, as in `{"policy.reservation_depth": 4}`."""

EXAMPLE_JOBS: Final = 50_000
EXAMPLE_NODES: Final = 64
EXAMPLE_LOAD: Final = 0.9


def read(
    history: HistorySource,
    *,
    purpose: Purpose = "replay",
    cluster: ClusterSource | None = None,
    settings: Settings | None = None,
) -> History:
    """Read a history once, to look at its jobs or to use it many times."""
    return Site(cluster, settings=settings).read(history, purpose)


class Site:
    """All that the caller said about the cluster, which may leave its size to the history."""

    def __init__(
        self,
        cluster: ClusterSource | None,
        procs: int | None = None,
        policy: str | None = None,
        settings: Settings | None = None,
    ) -> None:
        overrides = _overrides(policy, settings or {})
        self._file = read_cluster_file(None if isinstance(cluster, Cluster) else cluster, overrides)
        self._stated: Cluster | None = None
        if isinstance(cluster, Cluster):
            self._stated = self._with_policy(cluster, overrides)
        elif self._file.has_nodes:
            self._stated = self._file.cluster(1)
        if procs is not None:
            self._stated = self._pool(procs)

    def read(self, source: HistorySource, purpose: Purpose) -> History:
        if isinstance(source, History):
            return self._with_notices(source)
        if isinstance(source, pl.DataFrame):
            return self._with_notices(history_from_frame(source, purpose))
        return self._with_notices(read_history(source, purpose, self._stated, self._file.maui))

    def example(self) -> tuple[History, Cluster]:
        """A generated history that keeps the stated cluster busy, or else the example's own."""
        from slotwise.rehearsal.example import generate, generate_for

        if self._stated:
            history = generate_for(self._stated.total(CPUS), EXAMPLE_JOBS, EXAMPLE_LOAD, seed=1)
            return self._with_notices(history), self._stated
        history, cluster = generate(EXAMPLE_JOBS, EXAMPLE_NODES, EXAMPLE_LOAD, seed=1)
        return self._with_notices(history), replace(self._file.cluster(1), nodes=cluster.nodes, is_pool=False)

    def cluster_for(self, history: History) -> tuple[Cluster | None, tuple[str, ...]]:
        """The cluster, if anything tells its size, and notices of what was assumed."""
        if self._stated:
            return self._stated, ()
        if history.machine_cpus:
            return self._file.cluster(history.machine_cpus), ()
        if peak := peak_cpus(recorded_schedule(history)):
            notice = (
                f"The machine's size is not stated, so it is taken to be the most cpus that were in use at"
                f" once: {peak:,}. Give --procs or --cluster to set it."
            )
            return self._file.cluster(peak), (notice,)
        return None, ()

    def _pool(self, procs: int) -> Cluster:
        if self._stated:
            raise InputError("the cluster has nodes of its own, so --procs cannot set its size")
        if not 1 <= procs <= LARGEST_AMOUNT:
            raise InputError(f"--procs must be from 1 to {LARGEST_AMOUNT:,}, not {procs}")
        return self._file.cluster(procs)

    def _with_policy(self, cluster: Cluster, overrides: Mapping[str, str]) -> Cluster:
        if others := [key for key in overrides if not key.startswith("policy.")]:
            raise InputError(f"only the policy of a Cluster object can be overridden, not {others[0]}")
        return replace(cluster, policy=self._file.cluster(1).policy) if overrides else cluster

    def _with_notices(self, history: History) -> History:
        return replace(history, notices=(*self._file.notices, *history.notices))


def _overrides(policy: str | None, settings: Settings) -> dict[str, str]:
    """Spelt as they would be typed after --set."""
    typed = {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in settings.items()
    }
    return typed if policy is None else typed | {"policy.name": policy}
