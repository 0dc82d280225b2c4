"""What a user says about a replay (`ReplayOptions`), and the cluster that follows from it (`ClusterConfig`).

The cluster file is parsed into the options, once. A config is made from them whenever the overrides
differ, or the history has something to add.
"""

import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import tzinfo
from itertools import chain
from numbers import Real
from typing import TYPE_CHECKING, Final, NamedTuple

from slotwise.common.files import StrPath
from slotwise.common.system import FindHost
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.inference import InferredTables
from slotwise.inputs.warm_start import Since
from slotwise.model.cluster import Cluster, Node, pool
from slotwise.model.policy import PRESETS, Policy
from slotwise.model.resources import LARGEST_AMOUNT

if TYPE_CHECKING:  # a replay that names only a preset starts sooner without them
    from slotwise.formats.maui.config import MauiConfig
    from slotwise.inputs.cluster_file import ClusterFile, ParsedFile
    from slotwise.slurm.conf.config import SlurmConf

ClusterSource = StrPath | Cluster
Settings = Mapping[str, str | int | float | bool]
"""Keys of the cluster file, as in `{"policy.reservation_depth": 4}`."""
Columns = Mapping[str, str]
"""The heading of a table under which each of Slotwise's columns stands, as in `{"cpus": "np"}`."""


@dataclass(frozen=True)
class ReplayOptions:
    """All that the user said beside the history itself. It can be sent to another process."""

    cluster: "ParsedFile | Cluster | None" = None
    procs: int | None = None
    overrides: dict[str, str] = field(default_factory=dict)
    """As they would be typed after --set. The policy's name is among them."""
    classes: StrPath | None = None
    since: Since | None = None
    until: Since | None = None
    ssh: str | None = None
    columns: Columns = field(default_factory=dict)
    find_host: FindHost | None = None
    """Describes this machine, for a file with `[local]`."""

    @property
    def file(self) -> "ParsedFile | None":
        return None if isinstance(self.cluster, Cluster) else self.cluster

    @property
    def paths(self) -> dict[str, StrPath | None]:
        """The files that it names, by option."""
        return {"cluster": self.file.path if self.file else None, "classes": self.classes}

    def overridden(self, overrides: Mapping[str, str]) -> "ReplayOptions":
        return replace(self, overrides={**self.overrides, **overrides})


def parse_options(
    cluster: ClusterSource | None = None,
    procs: int | None = None,
    policy: str | None = None,
    settings: Settings | None = None,
    classes: StrPath | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
    find_host: FindHost | None = None,
) -> ReplayOptions:
    """From the arguments that the public functions share."""
    parsed = cluster if cluster is None or isinstance(cluster, Cluster) else parse_file(cluster)
    overrides = as_overrides(settings or {}) | ({} if policy is None else {"policy.name": policy})
    return ReplayOptions(parsed, procs, overrides, classes, since, until, ssh, dict(columns or {}), find_host)


def parse_file(path: StrPath) -> "ParsedFile":
    from slotwise.inputs.cluster_file import parse_cluster_file

    return parse_cluster_file(path)


def as_overrides(settings: Settings) -> dict[str, str]:
    """Spelt as they would be typed after --set."""
    return {
        key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in settings.items()
    }


def as_typed(history: object, options: ReplayOptions) -> str:
    """The arguments that name a history and these options on a command line."""
    single: dict[str, object] = {
        "--cluster": options.paths["cluster"],
        "--procs": options.procs,
        "--ssh": options.ssh,
    }
    single |= {"--since": options.since, "--until": options.until}
    flags = [(flag, str(value)) for flag, value in single.items() if value is not None]
    for flag, pairs in (("--set", options.overrides), ("--column", options.columns)):
        flags += [(flag, f"{key}={value}") for key, value in pairs.items()]
    source = os.fspath(history) if isinstance(history, str | os.PathLike) else "HISTORY"
    return shlex.join([source, *chain.from_iterable(flags)])


class Defaults(NamedTuple):
    """What a history tells of its cluster. It counts where the options say nothing."""

    queue: Cluster | None = None
    """The cluster of the queue that the history comes from."""
    slurm_version: str = ""
    tables: InferredTables | None = None
    """Those of a slotwise.toml, inferred from the jobs."""


NO_DEFAULTS: Final = Defaults()


@dataclass(frozen=True)
class ClusterConfig:
    """A cluster file with the overrides laid over it and the defaults under it."""

    options: ReplayOptions
    defaults: Defaults
    file: "ClusterFile | None"
    """None if a preset is all that was said."""
    cluster: Cluster | None = None
    """None while nothing has told its size."""
    resized: tuple[str, ...] = ()
    """Notices of the nodes that overrides added to a slurm.conf, or took away."""
    assumed: tuple[str, ...] = ()
    """Notices of what was inferred for want of nodes."""
    is_provisional: bool = False
    """The overrides of nodes are left out, since they need the nodes that may yet be inferred."""

    @property
    def slurm(self) -> "SlurmConf | None":
        return self.file.slurm if self.file else None

    @property
    def maui(self) -> "MauiConfig | None":
        return self.file.maui_config if self.file else None

    @property
    def settings(self) -> object:
        """The decoded tables, in which a relative value finds the present one."""
        return self.file.settings if self.file else None

    @property
    def policy(self) -> Policy:
        return self.file.policy if self.file else PRESETS[self.options.overrides.get("policy.name", "easy")]

    @property
    def timezone(self) -> tzinfo | None:
        stated = self.cluster or self.file
        return stated.timezone if stated else None

    @property
    def paths(self) -> tuple[StrPath | None, ...]:
        """The files that were read because the cluster file names them."""
        return (self.file.resource_trace if self.file else None, *(self.slurm.paths if self.slurm else ()))

    def cluster_with(self, cpus: int = 1, nodes: tuple[Node, ...] = ()) -> Cluster:
        """The cluster, where the file gives no nodes: with these, or else as a pool of so many cpus."""
        if self.file:
            return self.file.cluster(cpus, nodes)
        return replace(Cluster(nodes) if nodes else pool(cpus), policy=self.policy)

    def with_notices(self, history: History) -> History:
        """The history, with what there is to say of the cluster file before its own notices."""
        of_file = self.file.notices if self.file else ()
        of_maui = self.maui.parameters.notices if self.maui else ()
        return replace(history, notices=(*of_file, *of_maui, *self.resized, *history.notices))

    def missing_trace_notices(self, instead: str) -> tuple[str, ...]:
        """If a maui.cfg names a resource trace that is not there."""
        lack = self.maui.lack_of_nodes() if self.maui else None
        return (f"{lack}. Without it, {instead}.",) if lack else ()


def configure(options: ReplayOptions, defaults: Defaults = NO_DEFAULTS) -> ClusterConfig:
    """Apply the overrides to the parsed file, and make its cluster if it or --procs tells the size."""
    if isinstance(options.cluster, Cluster) and options.classes is not None:
        raise InputError(
            "a Cluster object has its classes in `sharing`; a file of classes needs a cluster file"
        )
    config = ClusterConfig(options, defaults, _overridden_file(options, defaults))
    cluster = _stated_cluster(config)
    resized: tuple[str, ...] = ()
    if cluster and config.slurm:
        from slotwise.inputs.resize import with_slurm_count

        for count in config.slurm.counts:
            cluster, notices = with_slurm_count(cluster, count.group, count.nodes, count.value)
            resized += notices
    if options.procs is not None:
        if cluster:
            raise InputError("the cluster has nodes of its own, so --procs cannot set its size")
        cluster = config.cluster_with(cpus=_checked_procs(options.procs))
    if cluster and defaults.queue and options.cluster is None:
        cluster = _with_rules_of(defaults.queue, cluster)
    return replace(config, cluster=cluster, resized=resized)


def configure_provisionally(options: ReplayOptions, defaults: Defaults = NO_DEFAULTS) -> ClusterConfig:
    """As `configure`, before nodes are inferred: `--set nodes.gpu.count=4` may speak of one of those."""
    others = {key: text for key, text in options.overrides.items() if not key.startswith("nodes.")}
    try:
        return configure(options, defaults)
    except InputError:
        with suppress(InputError):
            if others != options.overrides:
                config = configure(replace(options, overrides=others), defaults)
                if config.cluster is None:
                    return replace(config, options=options, is_provisional=True)
        raise


def settled(config: ClusterConfig) -> ClusterConfig:
    """With all its overrides, once it is known that no nodes are inferred. Those that need any now fail."""
    return configure(config.options, config.defaults) if config.is_provisional else config


def _overridden_file(options: ReplayOptions, defaults: Defaults) -> "ClusterFile | None":
    overrides, queue = options.overrides, defaults.queue
    is_preset = overrides.keys() <= {"policy.name"} and overrides.get("policy.name", "easy") in PRESETS
    if is_preset and options.file is None and options.classes is None and not (queue or defaults.tables):
        return None
    from slotwise.inputs.cluster_file import ClusterFile

    return ClusterFile(
        options.file,
        overrides,
        options.classes,
        options.find_host,
        base=replace(queue, nodes=()) if queue and options.procs else queue,
        inferred=defaults.tables,
        slurm_version=defaults.slurm_version,
    )


def _stated_cluster(config: ClusterConfig) -> Cluster | None:
    given, overrides = config.options.cluster, config.options.overrides
    if not isinstance(given, Cluster):
        return config.cluster_with() if config.file and config.file.has_nodes else None
    if others := [key for key in overrides if not key.startswith(("policy.", "priority.", "limits."))]:
        raise InputError(f"only the policy of a Cluster object can be overridden, not {others[0]}")
    return replace(given, policy=config.policy) if overrides else given


def _checked_procs(procs: float) -> int:
    if not isinstance(procs, Real) or procs % 1 or not 1 <= int(procs) <= LARGEST_AMOUNT:
        raise InputError(f"--procs must be a whole number from 1 to {LARGEST_AMOUNT:,}, not {procs!r}")
    return int(procs)


def _with_rules_of(queue: Cluster, cluster: Cluster) -> Cluster:
    """A queue's classes, partitions and reservations, where the cluster has none of its own."""
    names = frozenset(node.name for node in cluster.nodes)
    pools = (replace(each, nodes=each.nodes and names) for each in queue.sharing.pools)
    sharing = replace(queue.sharing, pools=tuple(pools))
    if not (own := cluster.sharing).classes:
        quantum = own.memory_quantum or sharing.memory_quantum
        own = replace(sharing, allotments=sharing.allotments | own.allotments, memory_quantum=quantum)
    return replace(
        cluster,
        partitions=cluster.partitions or tuple(replace(each, nodes=names) for each in queue.partitions),
        reservations=cluster.reservations or tuple(replace(each, nodes=names) for each in queue.reservations),
        timezone=cluster.timezone or queue.timezone,
        sharing=own,
    )
