"""Turns what a caller names into a history and the cluster that it runs on."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final, TypeVar

import polars as pl

from slotwise.common.files import StrPath
from slotwise.errors import InputError
from slotwise.formats.history import History, Purpose
from slotwise.inputs.fitting import (
    cpus_by_default,
    spelt_as_in,
    suited_to_default,
    with_rules_of,
    without_pseudonyms,
    without_rules_for_nodes,
    without_whole_machines,
)
from slotwise.inputs.histories import history_from_frame, read_history
from slotwise.model.cluster import Cluster, Node, pool
from slotwise.model.policy import PRESETS, Policy
from slotwise.model.resources import CPUS, LARGEST_AMOUNT

if TYPE_CHECKING:
    from slotwise.formats.config_files import Ignored
    from slotwise.inputs.cluster_file import ClusterFile
    from slotwise.inputs.inferred import Tables

HistorySource = StrPath | pl.DataFrame | pl.LazyFrame | History
"""The texts "queue", "slurm" and "htcondor" stand for the history of that scheduler."""
Given = TypeVar("Given", bound=HistorySource | None)
ClusterSource = StrPath | Cluster
Settings = Mapping[str, str | int | float | bool]
"""Keys of the cluster file, as in `{"policy.reservation_depth": 4}`."""
Columns = Mapping[str, str]
"""The heading of a table under which each of Slotwise's columns stands, as in `{"cpus": "np"}`."""
Since = int | str | datetime
"""When a history starts: a date, seconds on its clock, a duration before its end, or "all"."""

EXAMPLE_JOBS: Final = 50_000
EXAMPLE_NODES: Final = 64
EXAMPLE_LOAD: Final = 0.9

_NO_TABLE: Final = "--column goes with a HISTORY that is a table: CSV, Parquet or a data frame"


def read(
    history: HistorySource,
    *,
    purpose: Purpose = "replay",
    cluster: ClusterSource | None = None,
    settings: Settings | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
) -> History:
    """Read a history once, to look at its jobs or to use it many times."""
    history, cluster, since = fetched(history, cluster, None, since, until, ssh, with_config=False)
    return Site(cluster, settings=settings, since=since, columns=columns).read(history, purpose)


def fetched(
    history: Given,
    cluster: ClusterSource | None,
    procs: int | None,
    since: Since | None,
    until: Since | None,
    ssh: str | None,
    with_config: bool = True,
) -> tuple[Given | History, ClusterSource | None, Since | None]:
    """The history, cluster and `since` to go on with. They change only for "slurm" and "htcondor"."""
    scheduler = history.lower() if isinstance(history, str) else None
    if scheduler != "slurm" and (until is not None or ssh is not None):
        raise InputError(f"{'--until' if ssh is None else '--ssh'} goes with --from slurm")
    if scheduler == "htcondor":
        from slotwise.htcondor.live.history import fetch_history
        from slotwise.inputs.since import is_whole, unix_time

        return fetch_history(unix_time(since)), cluster, since if is_whole(since) else None
    if scheduler != "slurm":
        return history, cluster, since
    from slotwise.inputs.slurm_history import from_slurm

    jobs, config = from_slurm(since, until, ssh, with_config and cluster is None and procs is None)
    return jobs, config or cluster, None


class _NoFile:
    """Stands in for a cluster file when a preset is all that was said, which spares importing its reader."""

    has_nodes = False
    maui = config = slurm = resource_trace = timezone = settings = None
    notices = ()

    def __init__(self, policy: Policy) -> None:
        self.policy = policy

    def cluster(self, default_cpus: int, default_nodes: tuple[Node, ...] = ()) -> Cluster:
        return replace(Cluster(default_nodes) if default_nodes else pool(default_cpus), policy=self.policy)


def _read_file(
    path: StrPath | None,
    overrides: Mapping[str, str],
    classes: StrPath | None,
    base: Cluster | None,
    inferred: "Tables | None",
    slurm_version: str,
) -> "ClusterFile | _NoFile":
    preset = PRESETS.get(overrides.get("policy.name", "easy"))
    if (
        path is None
        and classes is None
        and not (base or inferred)
        and preset
        and overrides.keys() <= {"policy.name"}
    ):
        return _NoFile(preset)
    from slotwise.inputs.cluster_file import read_cluster_file
    from slotwise.queue.machine import this_host

    return read_cluster_file(
        path, overrides, classes, this_host, base=base, inferred=inferred, slurm_version=slurm_version
    )


class Site:
    """All that the caller said about the cluster, which may leave its size to the history."""

    def __init__(
        self,
        cluster: ClusterSource | None,
        procs: int | None = None,
        policy: str | None = None,
        settings: Settings | None = None,
        classes: StrPath | None = None,
        since: Since | None = None,
        columns: Columns | None = None,
    ) -> None:
        if isinstance(cluster, Cluster) and classes is not None:
            raise InputError(
                "a Cluster object has its classes in `sharing`; a file of classes needs a cluster file"
            )
        self._said = (cluster, procs, as_overrides(policy, settings or {}), classes)
        self._since, self._columns = since, columns or {}
        self._slurm_version = ""
        self._unsettled: InputError | None = None
        """Why the settings of nodes fail on their own. They may yet change nodes that are inferred."""
        try:
            self._describe(None)
        except InputError as error:
            self._put_off(error)

    def _put_off(self, error: InputError) -> None:
        said = cluster, procs, overrides, classes = self._said
        others = {key: text for key, text in overrides.items() if not key.startswith("nodes.")}
        self._said, self._unsettled = (cluster, procs, others, classes), error
        try:
            self._describe(None)
        except InputError:
            raise error from None
        self._said = said
        if self._stated or others == overrides:
            raise error

    def _describe(self, base: Cluster | None, inferred: "Tables | None" = None) -> None:
        """`base` is the cluster of the queue whose history is read, and counts where nothing else is said."""
        cluster, procs, overrides, classes = self._said
        path = None if isinstance(cluster, Cluster) else cluster
        under = replace(base, nodes=()) if base and procs else base
        self._file = _read_file(path, overrides, classes, under, inferred, self._slurm_version)
        self._config = self._file.config
        self.settings, self.has_nodes = self._file.settings, self._file.has_nodes
        self.resource_trace, self.slurm = self._file.resource_trace, self._file.slurm
        self.maui_parameters = self._config.parameters if self._config else None
        self._stated: Cluster | None = None
        if isinstance(cluster, Cluster):
            self._stated = self._with_policy(cluster, overrides)
        elif self._file.has_nodes:
            self._stated = self._file.cluster(1)
        self._resized: tuple[str, ...] = ()
        if self.slurm and self._stated:
            from slotwise.inputs.slurm_nodes import with_counts

            self._stated, self._resized = with_counts(self._stated, self.slurm.counts)
        if procs is not None:
            self._stated = self._pool(procs)
        if base and cluster is None and self._stated:
            self._stated = with_rules_of(base, self._stated)

    def history_source(self, given: HistorySource | None) -> HistorySource | None:
        """The one given, or else the one that a maui.cfg names."""
        named = self._config.workload_trace(is_replaced=given is not None) if self._config else None
        return named if given is None else given

    def read(self, source: HistorySource, purpose: Purpose) -> History:
        history = self.load(source, purpose)
        if history.cluster:
            self._describe(history.cluster)
            self._unsettled = None
        elif (
            history.slurm_version
            and self.slurm
            and self.slurm.assumes_version
            and Path(self.slurm.path).is_file()
        ):
            self._slurm_version = history.slurm_version
            self._describe(None)
        if self._since is not None or history.since is not None or history.may_be_cut:
            from slotwise.inputs.since import with_opening

            history = with_opening(history, self._since, purpose, (self._stated or self._file).timezone)
        return self._with_notices(history)

    def load(self, source: HistorySource, purpose: Purpose) -> History:
        """The history as its source gives it, which several sites can then read."""
        is_queue = isinstance(source, str) and source.lower() == "queue"
        if self._columns and (is_queue or isinstance(source, History)):
            raise InputError(_NO_TABLE)
        if isinstance(source, History):
            return source
        if is_queue:
            from slotwise.queue.client.history import history

            return history()
        zone = (self._stated or self._file).timezone
        if isinstance(source, str | PathLike):
            read = read_history(source, purpose, self._stated, self._file.maui, zone, self._columns)
        else:
            read = history_from_frame(_as_frame(source), purpose, zone, self._columns)
        return _with_losses_told(read)

    def for_replay(self, source: HistorySource | None) -> tuple[History, Cluster, tuple[str, ...]]:
        """The history or else an example, its cluster, and notices of what was assumed."""
        history, cluster, assumed = self._example() if source is None else self._sized(source)
        cluster, dropped = without_rules_for_nodes(cluster)
        cluster, changed = without_whole_machines(cluster, history.jobs)
        history, unknown = without_pseudonyms(cluster, history)
        history = spelt_as_in(cluster, self._config.jobs.apply(history) if self._config else history)
        if self.slurm:
            from slotwise.inputs.slurm_fitting import fitted

            history, cluster, moved = fitted(self.slurm, history, cluster)
            changed += moved
        return history, cluster, assumed + dropped + changed + unknown

    def cluster_for(self, history: History) -> tuple[Cluster | None, tuple[str, ...]]:
        """The cluster, if anything tells its size, and notices of what was assumed."""
        if "used_hosts" in history.jobs and self._may_infer(history):
            from slotwise.inputs.inferring import check_groups, infer_cluster, notice_of

            if tables := infer_cluster(history):
                check_groups({} if self.slurm else self._said[2], tables)
                self._describe(None, tables)
                notices = (
                    (*self.slurm.inferred_notices, *self._resized) if self.slurm else (notice_of(tables),)
                )
                return self._stated, notices
        if self._unsettled:
            raise self._unsettled
        if self._stated:
            return self._stated, ()
        if history.machine_cpus:
            instead = f"the history's own pool of {history.machine_cpus:,} cpus is used"
            return self._file.cluster(history.machine_cpus), self._without_nodes(instead)
        from slotwise.inputs.recorded import peak_cpus, recorded_schedule

        if peak := peak_cpus(recorded_schedule(history)):
            notice = (
                f"The machine's size is not stated, so it is taken to be the most cpus that were in use at"
                f" once: {peak:,}. Give --procs or --cluster to set it."
            )
            return self._file.cluster(peak), (notice,)
        return None, ()

    def _may_infer(self, history: History) -> bool:
        """Groups that only the settings describe join the inferred ones. A file must be readable again."""
        cluster, procs, overrides, _ = self._said
        if procs or history.machine_cpus or history.cluster or isinstance(cluster, Cluster):
            return False
        if cluster is None:
            return not any(key.startswith(("local", "resource_trace")) for key in overrides)
        lacks_nodes = self.slurm.may_gain_nodes if self.slurm else not (self._stated or self._config)
        return lacks_nodes and Path(cluster).is_file()

    def ignored(self) -> "tuple[Ignored, ...]":
        """What the cluster file says in vain. Some of it is known only once the cluster is made."""
        if self.slurm:
            return self.slurm.ignored()
        return self._config.parameters.ignored() if self._config else ()

    def _sized(self, source: HistorySource) -> tuple[History, Cluster, tuple[str, ...]]:
        history = self.read(source, "replay")
        if (
            self._config
            and not (self._stated or history.machine_cpus)
            and (lack := self._config.lack_of_nodes())
        ):
            raise InputError(f"{lack}, or the machine's size with --procs N")
        cluster, assumed = self.cluster_for(history)
        if cluster is None:
            problem = "the history does not tell the machine's size: give --procs N or --cluster FILE"
            raise InputError(problem, history.source or None)
        return history, cluster, assumed

    def _example(self) -> tuple[History, Cluster, tuple[str, ...]]:
        """A generated history that keeps the stated cluster busy, or else the example's own."""
        from slotwise.inputs.example import generate, generate_for
        from slotwise.inputs.example_classes import OpenClasses

        if self._unsettled:
            raise self._unsettled
        if self._since is not None:
            raise InputError("--since goes with a HISTORY or --from, not with the generated example")
        if self._columns:
            raise InputError(_NO_TABLE)
        assumed: tuple[str, ...] = ()
        if cluster := self._stated:
            cpus = OpenClasses(cluster).cpus or (
                cpus_by_default(cluster) if self.slurm else cluster.total(CPUS)
            )
            history = generate_for(cpus, EXAMPLE_JOBS, EXAMPLE_LOAD, seed=1)
            history = suited_to_default(cluster, history) if self.slurm else history
        else:
            history, own = generate(EXAMPLE_JOBS, EXAMPLE_NODES, EXAMPLE_LOAD, seed=1)
            cluster, assumed = (
                self._file.cluster(1, own.nodes),
                self._without_nodes("the example's nodes are used"),
            )
        if self._config and (lack := self._config.lack_of_jobs()):
            assumed += (f"{lack}, so the jobs are generated. Give a HISTORY to replay your own.",)
        return self._with_notices(OpenClasses(cluster).deal(history)), cluster, assumed

    def _without_nodes(self, instead: str) -> tuple[str, ...]:
        lack = self._config.lack_of_nodes() if self._config else None
        return (f"{lack}. Without it, {instead}.",) if lack else ()

    def _pool(self, procs: float) -> Cluster:
        if self._stated:
            raise InputError("the cluster has nodes of its own, so --procs cannot set its size")
        if not isinstance(procs, Real) or procs % 1 or not 1 <= int(procs) <= LARGEST_AMOUNT:
            raise InputError(f"--procs must be a whole number from 1 to {LARGEST_AMOUNT:,}, not {procs!r}")
        return self._file.cluster(int(procs))

    def _with_policy(self, cluster: Cluster, overrides: Mapping[str, str]) -> Cluster:
        if others := [key for key in overrides if not key.startswith(("policy.", "priority.", "limits."))]:
            raise InputError(f"only the policy of a Cluster object can be overridden, not {others[0]}")
        return replace(cluster, policy=self._file.policy) if overrides else cluster

    def _with_notices(self, history: History) -> History:
        of_config = self._config.parameters.notices if self._config else ()
        return replace(history, notices=(*self._file.notices, *of_config, *self._resized, *history.notices))


def _as_frame(source: object) -> pl.DataFrame:
    """pandas, Arrow and DuckDB hand over their tables through Arrow's stream interface."""
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect()
    if not hasattr(source, "__arrow_c_stream__"):
        raise InputError(f"a history is a path, a data frame or a History, not {type(source).__name__}")
    try:
        return pl.Series(_Stream(source)).struct.unnest()
    except (ImportError, TypeError, ValueError, pl.exceptions.PolarsError) as error:
        raise InputError(f"the {type(source).__name__} cannot be read as a table: {error}") from None


class _Stream:
    """Hides all else of a frame, since Polars would drop the index of one that it knows for pandas'."""

    def __init__(self, frame: Any) -> None:
        self.__arrow_c_stream__ = frame.__arrow_c_stream__


def _with_losses_told(history: History) -> History:
    """Where most records are gone, that is the cause of whatever a command goes on to find."""
    lost = sum(each.count for each in history.skipped.values())
    if lost <= len(history.jobs):
        return history
    reason, most = max(history.skipped.items(), key=lambda item: item[1].count)
    example = f" ({most.example})" if most.example else ""
    if history.jobs.is_empty():
        share = "every record" if most.count == lost else f"{most.count:,} of {lost:,} records"
        problem = f"no record is a usable job. This one is skipped, like {share}: {reason}{example}"
        raise InputError(problem, history.source, most.first_line)
    notice = (
        f"Most records were skipped, {lost:,} of {lost + len(history.jobs):,}, so the figures leave out most"
        f" of the work. The commonest reason is: {reason}, first at line {most.first_line}."
    )
    return replace(history, notices=(notice, *history.notices))


def as_overrides(policy: str | None, settings: Settings) -> dict[str, str]:
    """Spelt as they would be typed after --set."""
    typed = {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in settings.items()
    }
    return typed if policy is None else typed | {"policy.name": policy}
