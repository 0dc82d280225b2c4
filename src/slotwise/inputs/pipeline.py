"""The steps from a history's name and the options to the `Inputs` of a replay. `prepare` lists them all.

`config.parse_options` has parsed what the user said. Each further step is a function from values to values.
The first ones read files or ask a scheduler. The scenarios of `compare` and the candidates of `tune` share
their results, and repeat only the rest, in `prepare_again`.

To learn more from a history, give `Inference` a property for it, and put it into the `Defaults` in `infer`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.history import History, Purpose, numbered
from slotwise.inputs import reconcile
from slotwise.inputs.attempts import with_attempts_joined
from slotwise.inputs.config import (
    ClusterConfig,
    Defaults,
    ReplayOptions,
    configure,
    configure_provisionally,
    settled,
)
from slotwise.inputs.histories import NO_TABLE, HistorySource, fetch, read_source
from slotwise.inputs.inference import Inference, InferredTables, inferred_notice
from slotwise.inputs.period import with_later_joined, with_period, without_later
from slotwise.model.cluster import Cluster

if TYPE_CHECKING:
    from slotwise.formats.config_files import Ignored
    from slotwise.slurm.conf.config import SeenInJobs

CheckOutputs = Callable[..., None]
"""Is given the files that are read, before the long work, and refuses an output that is one of them."""


class Workload(NamedTuple):
    """A history that has been read, and what can be inferred from it."""

    history: History
    inference: Inference

    @classmethod
    def of(cls, history: History) -> "Workload":
        return cls(history, Inference(history))


@dataclass(frozen=True)
class Inputs:
    """A history and a cluster that are ready to be replayed together."""

    history: History
    cluster: Cluster
    config: ClusterConfig
    assumed: tuple[str, ...]
    """Notices of what was inferred, and of what was changed to reconcile the two."""
    seen: "SeenInJobs | None" = None
    """Under a slurm.conf, what the jobs had before they were reconciled with it."""

    def ignored(self) -> "tuple[Ignored, ...]":
        """What the cluster file says in vain."""
        if self.config.slurm:
            return self.config.slurm.ignored(self.seen)
        return self.config.maui.parameters.ignored() if self.config.maui else ()

    def unused_overrides(self) -> dict[str, str]:
        """By key, why a replay under its slurm.conf makes no use of an override."""
        return self.config.slurm.unused(self.cluster.policy, self.seen) if self.config.slurm else {}


def prepare(
    source: HistorySource | None, options: ReplayOptions, check: CheckOutputs | None = None
) -> Inputs:
    """The inputs of a replay of `source`, of the history that a maui.cfg names, or else of an example."""
    source, config = _source_and_config(source, options, check)
    if source is None:
        return reconciled(*_example(config))
    workload = read(source, config, "replay")  # read the history, and cut it to its period
    history, config = infer(workload, config)  # lay what the history shows under the file and the overrides
    return reconciled(history, config)  # fit the two to each other


def prepare_to_learn(
    source: HistorySource | None, options: ReplayOptions, check: CheckOutputs | None = None
) -> tuple[Workload, Inputs]:
    """The same with their workload, and with the column RECORD, by which what is learned finds its jobs."""
    source, config = _source_and_config(source, options, check)
    if source is None:
        inputs = reconciled(*_example(config))
        return Workload.of(inputs.history), inputs
    workload = Workload.of(numbered(read(source, config, "replay").history))
    return workload, reconciled(*infer(workload, config))


def _source_and_config(
    source: HistorySource | None, options: ReplayOptions, check: CheckOutputs | None
) -> tuple[HistorySource | None, ClusterConfig]:
    source, options = fetch(source, options, with_steps=False)  # ask a live scheduler, if one is named
    config = configure_provisionally(options)  # lay the overrides over the parsed cluster file
    source = _named_history(source, config)
    if check:
        check(source, *config.paths)
    return source, config


def load(
    source: HistorySource,
    options: ReplayOptions,
    purpose: Purpose,
    check: CheckOutputs | None = None,
    with_slurm_conf: bool = True,
) -> tuple[Workload, ClusterConfig]:
    """The first half of `prepare`, for a command that replays the history many times, or not at all."""
    source, options = fetch(source, options, with_slurm_conf)
    config = configure_provisionally(options)
    if check:
        check(*config.paths)
    return read(source, config, purpose), config


def prepare_again(workload: Workload, options: ReplayOptions) -> Inputs:
    """The second half, under other overrides or another cluster file."""
    return reconciled(*infer(workload, configure_provisionally(options)))


def history_alone(source: HistorySource, options: ReplayOptions, purpose: Purpose) -> History:
    """For a caller that needs no cluster. A live Slurm is not asked for its configuration."""
    workload, config = load(source, options, purpose, with_slurm_conf=False)
    return as_read(workload, config)


def as_read(workload: Workload, config: ClusterConfig) -> History:
    """The history as callers get it: with what there is to say of the cluster file, but not reconciled."""
    return _with_origin(config, workload.history).with_notices(without_later(workload.history))


def _named_history(given: HistorySource | None, config: ClusterConfig) -> HistorySource | None:
    """The one given, or else the one that a maui.cfg names."""
    named = config.maui.workload_trace(is_replaced=given is not None) if config.maui else None
    return named if given is None else given


def _example(config: ClusterConfig) -> tuple[History, ClusterConfig]:
    from slotwise.inputs.example import example_for

    config = settled(config)
    if config.options.since is not None or config.options.until is not None:
        flag = "--until" if config.options.since is None else "--since"
        raise InputError(f"{flag} goes with a HISTORY or --from, not with the generated example")
    if config.options.columns:
        raise InputError(NO_TABLE)
    return example_for(config)


def read(source: HistorySource, config: ClusterConfig, purpose: Purpose) -> Workload:
    """Read the history, and cut it to its period."""
    history = read_source(source, config, purpose)
    zone = (_with_origin(config, history) if history.cluster else config).timezone
    history = with_period(history, config.options.since, config.options.until, purpose, zone)
    return Workload.of(with_attempts_joined(with_later_joined(history)) if purpose == "replay" else history)


def infer(
    workload: Workload, config: ClusterConfig, needs_size: bool = True
) -> tuple[History, ClusterConfig]:
    """Take from the history what the options leave out: its nodes, or else the size of a pool."""
    config = _with_origin(config, workload.history)
    history = config.with_notices(workload.history)
    if _may_infer_nodes(config, history) and (tables := workload.inference.tables):
        return history, _with_nodes(config, tables)
    is_sized = config.cluster or history.machine_cpus
    if needs_size and not is_sized and config.maui and (lack := config.maui.lack_of_nodes()):
        raise InputError(f"{lack}, or the machine's size with --procs N")
    config = settled(config)
    if config.cluster:
        return history, config
    if cpus := history.machine_cpus:
        assumed = config.missing_trace_notices(f"the history's own pool of {cpus:,} cpus is used")
    elif cpus := workload.inference.peak_cpus:
        assumed = (
            f"The machine's size is not stated, so it is taken to be the most cpus that were in use at"
            f" once: {cpus:,}. Give --procs or --cluster to set it.",
        )
    else:
        return history, config
    return history, replace(config, cluster=config.cluster_with(cpus=cpus), assumed=assumed)


def _with_origin(config: ClusterConfig, history: History) -> ClusterConfig:
    """With what the history's source tells outright: a queue's cluster, or the version of a Slurm."""
    if history.cluster:
        return configure(config.options, Defaults(queue=history.cluster))
    if history.slurm_version and config.slurm and config.slurm.assumes_version:
        return configure_provisionally(config.options, Defaults(slurm_version=history.slurm_version))
    return config


def _may_infer_nodes(config: ClusterConfig, history: History) -> bool:
    """Without a file, the groups that overrides describe join the inferred ones."""
    options = config.options
    if options.procs or history.machine_cpus or history.cluster:
        return False
    if options.cluster is None:
        return not any(key.startswith(("local", "resource_trace")) for key in options.overrides)
    return config.slurm.may_gain_nodes if config.slurm else not (config.cluster or config.maui)


def _with_nodes(config: ClusterConfig, tables: InferredTables) -> ClusterConfig:
    if not config.slurm:
        _check_groups(config.options.overrides, tables)
    config = configure(config.options, config.defaults._replace(tables=tables))
    if config.slurm:
        return replace(config, assumed=(*config.slurm.inferred_notices, *config.resized))
    return replace(config, assumed=(inferred_notice(tables),))


def _check_groups(overrides: dict[str, str], tables: InferredTables) -> None:
    """A group that is not inferred is new, and needs its cpus."""
    named = {key.split(".")[1] for key in overrides if key.startswith("nodes.")}
    for name in sorted(named - tables["nodes"].keys()):
        if f"nodes.{name}.cpus" not in overrides:
            raise InputError(
                f"--set nodes.{name}: the inferred groups are {', '.join(tables['nodes'])};"
                f" a new one needs nodes.{name}.cpus"
            )


def reconciled(history: History, config: ClusterConfig) -> Inputs:
    """Fit the history and the cluster to each other, so that jobs which really ran can run again."""
    if config.cluster is None:
        problem = "the history does not tell the machine's size: give --procs N or --cluster FILE"
        raise InputError(problem, history.source or None)
    cluster, on_rules = reconcile.without_rules_for_nodes(config.cluster)
    cluster, on_classes = reconcile.without_whole_machines(cluster, history.jobs)
    history, on_names = reconcile.without_pseudonyms(cluster, history)
    if config.maui:
        history = config.maui.jobs.apply(history)
    history = reconcile.with_resource_names(cluster, history)
    cluster, history = reconcile.with_shared_gpus(cluster, history)
    history, on_lacks = reconcile.without_what_is_lacking(cluster, history, bool(config.slurm))
    assumed = config.assumed + on_rules + on_classes + on_lacks
    if not config.slurm:
        return Inputs(history, cluster, config, assumed + on_names)
    from slotwise.inputs.reconcile_slurm import reconciled_with_slurm, seen_in

    seen = seen_in(history.jobs)
    history, cluster, on_slurm = reconciled_with_slurm(config.slurm, history, cluster)
    return Inputs(history, cluster, config, assumed + on_slurm + on_names, seen)


def refuse_unused(unused_overrides: dict[str, str]) -> None:
    for key, reason in unused_overrides.items():
        raise InputError(f"--set {key}: {reason}")
