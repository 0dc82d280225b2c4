"""What `--cluster` and `--set` give: a cluster file of any kind, and the overrides that are laid over it.

A file is read once, into a `ParsedFile`. Each set of overrides then makes a `ClusterFile` of it.

To add a kind of file, write its reader and try it in `parse_cluster_file`.
To add a table to slotwise.toml, describe it as a Struct in formats/settings and give it a field in `Tables`.
"""

import re
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import partial
from io import BytesIO
from os.path import exists, isfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final, NamedTuple

import msgspec

from slotwise.common.files import Source, StrPath, open_source
from slotwise.common.quantities import by_resource_name
from slotwise.common.system import FindHost
from slotwise.common.text import suggestion
from slotwise.common.zones import local_zone, parse_zone
from slotwise.errors import InputError
from slotwise.formats.maui.syntax import MauiOptions
from slotwise.formats.settings.document import (
    LARGEST_FILE,
    Amount,
    Document,
    Duration,
    SettingError,
    decode,
    stated,
)
from slotwise.formats.settings.nodes import (
    LOCAL,
    Inventory,
    LocalTable,
    NodeGroup,
    PartitionTable,
    QueueTable,
    check_sizes,
    make_partitions,
)
from slotwise.formats.settings.policy import (
    PRESET_KEYS,
    ClosedHoursTable,
    LimitTables,
    OutageTable,
    PolicyTable,
    PriorityTable,
    ReservationTable,
    check_express_lane,
    make_closed_hours,
    make_outage,
    make_policy,
    make_reservation,
)
from slotwise.inputs.slots import read_startd
from slotwise.model.classes import Sharing
from slotwise.model.cluster import Cluster, Node, Partition, pool
from slotwise.model.policy import PRESETS
from slotwise.model.priority import IDLE_JOBS

if TYPE_CHECKING:
    from slotwise.formats.maui.config import MauiConfig
    from slotwise.formats.settings.classes import ClassSettings
    from slotwise.formats.settings.document import NamedTables
    from slotwise.formats.settings.pilots import PilotSettings
    from slotwise.model.slurm import SlurmPolicy
    from slotwise.slurm.conf.config import SlurmConf
    from slotwise.slurm.conf.text import ParsedConf

CLASS_KEYS: Final = ("classes", "nodepools", "allotment", "allotments", "memory_quantum")
RULES: Final = "rules"
"""As an override: a slotwise.toml whose RULE_KEYS lie under those of a cluster file of any kind."""
RULE_KEYS: Final = (
    "limits",
    "closed_hours",
    "outages",
    "reservations",
    "prolog_time",
    "policy",
    "priority",
    "slurm",
)
_ONLY_REPLAYED: Final = ("outages", "closed_hours", "licenses", "prolog_time", "epilog_time", "slurm")
_SLURM_LINE: Final = (
    rb"(?im)(?:^|\r)[ \t]*(?:(?:NodeName|PartitionName|ClusterName|SlurmctldHost|ControlMachine"
    rb"|(?:Scheduler|Select|Priority)Type|SchedulerParameters|PriorityWeight\w+)[ \t]*="
    rb"|Include[ \t]+[^\s:=]+\s*$)"
)
_SLURM_KEY: Final = (
    r"(?i)Priority[A-Z]{4,}|(Scheduler|Select)(Type|Parameters)|bf_\w+|(Node|Partition)Name"
    r"|Preempt(Type|Mode)|events|topology|usage|cancelled"
)
_OTHER_FILES: Final = {
    rb"(?i)\AJobID(Raw)?\b": "this is the output of sacct; give it as the HISTORY",
    rb"(?m)^(Nodepool|Class)[ \t]+[\w-]": "this is a DUCC class file; give it to --classes",
    rb"(?m)^(NUM_SLOTS|SLOT_TYPE_|MACHINE_RESOURCE_|use FEATURE)": (
        "this is an HTCondor config; name it as the htcondor_config of a node group in slotwise.toml"
    ),
}


class Tables(msgspec.Struct, frozen=True):
    """The top level of a slotwise.toml.

    A file without nodes applies to one pool of cpus, whose size comes from `--procs` or from the history. For
    the queue and its history, it applies to the queue's machine.
    """

    nodes: dict[str, NodeGroup] = msgspec.field(default_factory=dict)
    """The groups of equal nodes."""
    local: LocalTable | None = None
    """This machine, as a node."""
    queue: QueueTable | None = None
    """The queue's defaults."""
    resource_trace: str | None = None
    """A Maui resource trace, whose nodes come before those of `[nodes]`. The path starts from this file's
    folder, or after `--set` from the current one.
    """
    partitions: dict[str, PartitionTable] = msgspec.field(default_factory=dict)
    """The partitions."""
    reservations: dict[str, ReservationTable] = msgspec.field(default_factory=dict)
    """Nodes that are set aside."""
    outages: dict[str, OutageTable] = msgspec.field(default_factory=dict)
    """Nodes that are out of service."""
    closed_hours: dict[str, ClosedHoursTable] = msgspec.field(default_factory=dict)
    """Times of the week at which some jobs do not start."""
    licenses: dict[str, Amount] = msgspec.field(default_factory=dict)
    """A count for each licence, such as `matlab = 10`. Jobs ask for them in the column `licenses`. Only a
    replay heeds them.
    """
    prolog_time: Duration = 0
    """How long a job holds its nodes before its start. Only a replay heeds it."""
    epilog_time: Duration = 0
    """How long a job holds its nodes after its end. Only a replay heeds it."""
    policy: PolicyTable = PolicyTable()
    """How jobs are ordered and backfilled."""
    priority: PriorityTable | None = None
    """The weights of the order `priority`."""
    limits: LimitTables = msgspec.field(default_factory=dict)
    """The most that running jobs may hold."""
    slurm: dict[str, str] | None = None
    """Puts a replay under Slurm's policy. The keys are those of slurm.conf for multifactor priority, with
    `SchedulerType` and `SchedulerParameters`. Any key of `[priority]`, or of `[policy]` but `node_access`,
    takes its place.
    """
    maui: MauiOptions = MauiOptions()
    """How Maui's traces are read."""
    timezone: Annotated[tzinfo, lambda value: parse_zone(str(value))] | None = None
    """The zone of reservations and of dates that have none, such as `"Asia/Tokyo"` or `"+01:00"`. The default
    is the history's, or else UTC. For reservations beside `[local]` or `[queue]`, it is this machine's.
    """
    scale_run_times: bool = False
    """Run times hold for the slowest node, and shrink when all of a job's nodes are faster."""
    # settings/classes.py decodes these, and is imported only if one is there
    classes: Any = None
    """The classes, or the path of a `ducc.classes` from this file's folder."""
    nodepools: Any = None
    """The nodes on which classes run."""
    allotment: Any = None
    """The memory that each user may hold in all classes that are never preempted."""
    allotments: Any = None
    """The same, by user."""
    memory_quantum: Any = None
    """With classes, nodes' memory is rounded down to a multiple of it, and tasks' memory up."""
    # and likewise settings/pilots.py
    pilots: Any = None
    """The pilot factory."""
    sites: Any = None
    """Where pilots may go, up to {formats.settings.pilots.MOST_SITES} sites."""


class _Overridden(NamedTuple):
    """A file of any kind with its overrides: our own tables, and what it says in another language."""

    document: Document
    trace: Source | None = None
    maui: "MauiConfig | None" = None
    slurm: "SlurmConf | None" = None


_Overrider = Callable[[Mapping[str, str], "NamedTables | None", str], _Overridden]
"""Takes overrides, inferred tables and Slurm's version, and leaves what was parsed as it is."""


class ParsedFile(NamedTuple):
    """A cluster file that has been read. It can be sent to another process."""

    path: str
    overridden: _Overrider

    def in_place_of(self, *paths: str) -> "ParsedFile":
        """A slurm.conf keeps the database's tables that lie beside these, unless it has its own."""
        if not isinstance(self.overridden, _SlurmOverrider):
            return self
        return ParsedFile(self.path, _SlurmOverrider(replace(self.overridden.parsed, replaces=paths)))

    def replaced_by(self, other: "ParsedFile") -> "ParsedFile":
        earlier = self.overridden.parsed.replaces if isinstance(self.overridden, _SlurmOverrider) else ()
        return other.in_place_of(self.path, *earlier)


@dataclass(frozen=True)
class _SlurmOverrider:
    parsed: "ParsedConf"

    def __call__(
        self, overrides: Mapping[str, str], inferred: "NamedTables | None", version: str
    ) -> _Overridden:
        return _override_slurm(self.parsed, overrides, inferred, version)


def parse_cluster_file(path: StrPath) -> ParsedFile:
    """A folder, such as an export or /etc/slurm, stands for its slurm.conf."""
    within = Path(path, "slurm.conf")
    with open_source(within if isfile(within) else path) as source:  # noqa: PTH113 - never raises
        return ParsedFile(source.name, _parse_slurm(source) or _parse_maui(source) or _parse_toml(source))


def read_cluster_file(
    path: StrPath | None,
    overrides: Mapping[str, str] = {},
    classes: StrPath | None = None,
    find_host: FindHost | None = None,
    is_live: bool = False,
) -> "ClusterFile":
    """Parse and override in one, for a caller that has only one set of overrides."""
    parsed = None if path is None else parse_cluster_file(path)
    return ClusterFile(parsed, overrides, classes, find_host, is_live=is_live)


class ClusterFile:
    """A cluster file, or none, with its overrides applied: its nodes, policy, classes and pilots."""

    def __init__(
        self,
        parsed: ParsedFile | None,
        overrides: Mapping[str, str] = {},
        classes: StrPath | None = None,
        find_host: FindHost | None = None,
        *,
        is_live: bool = False,
        base: Cluster | None = None,
        inferred: "NamedTables | None" = None,
        slurm_version: str = "",
    ) -> None:
        """`overrides` has dotted keys, with values as they are typed after `--set KEY=`.

        `classes` is a ducc.classes or slotwise.toml whose classes and pools replace the cluster file's.
        If the file `is_live`, it is read as the queue reads it: with no nodes, it has an empty `[local]`.
        `base` is a queue's cluster: its nodes stand in for missing ones, and its policy for a missing file.
        `inferred` tables lie under those that are written. `slurm_version` chooses a slurm.conf's defaults.
        """
        of_classes = {key: text for key, text in overrides.items() if _concerns_classes(key)}
        others = {key: text for key, text in overrides.items() if key not in of_classes and key != RULES}
        document, trace, self.maui_config, self.slurm = (
            parsed.overridden(others, inferred, slurm_version)
            if parsed
            else _Overridden(_override(Document(), others))
        )
        if RULES in overrides:
            has_partitions = self.slurm or self.maui_config or "partitions" in document.tables
            document.underlay(_rules_in(overrides[RULES], bool(has_partitions)))
        if inferred and not self.slurm:
            document.underlay(deepcopy(inferred))
        self.tables = document.tables
        """As they would be written."""
        self.locating_errors = document.locating_errors
        self._document, self._path = document, parsed.path if parsed else None
        self._folder = Path(self._path or "").parent
        self._inventory = Inventory()
        self._partitions: tuple[Partition, ...] = ()
        self.notices: tuple[str, ...] = ()
        with document.locating_errors():
            tables = self._tables = decode(Tables, document.tables)
            self.settings: Any = tables
            """Where a relative value finds the present one."""
            self.maui, self.queue = tables.maui, tables.queue or QueueTable()
            self.resource_trace = self._find_resource_trace()
            has_groups = bool(
                trace or self.resource_trace or tables.nodes or (self.slurm and self.slurm.nodes)
            )
            self.local = tables.local or (LocalTable() if is_live and not has_groups else None)
            inherits_queue = base and not (self.maui_config or self.slurm)
            is_for_queue = bool(is_live or tables.local or tables.queue or inherits_queue)
            self._apply_defaults(is_for_queue, None if parsed else base)
            self._add_nodes(trace, find_host)
            self.pilots = self._read_pilots()
        if base and not (has_groups or self._inventory.nodes):
            self._inventory.add_nodes(LOCAL, base.nodes)
        self.notices += tuple(document.notices)
        self.has_nodes = has_groups or bool(self._inventory.nodes)
        self._is_live, self._needs_nodes = is_live, not (is_live and self.local)
        unheeded = [key for key in _ONLY_REPLAYED if getattr(tables, key)]
        unheeded += [IDLE_JOBS] * any(IDLE_JOBS in limit.most for limit in self.policy.limits)
        if is_live and unheeded:
            self.notices += (f"Only a replay heeds {' and '.join(unheeded)}.",)
        self.classes = self._read_classes(classes, of_classes)
        self._choose_policy()

    def cluster(self, default_cpus: int | None, default_nodes: tuple[Node, ...] = ()) -> Cluster:
        """The cluster described. If the file gives no nodes, it has these, or a pool of `default_cpus`."""
        tables, inventory = self._tables, self._inventory
        if not self.has_nodes:
            inventory = Inventory(default_nodes or (pool(default_cpus).nodes if default_cpus else ()))
        if not inventory.nodes and self._needs_nodes:
            raise InputError(
                "the cluster has no nodes; give --procs N, or a --cluster file with nodes", self._path
            )
        with self._document.locating_errors():
            check_express_lane(self.policy, bool(self.classes and self.classes.sharing.classes))
            cluster = Cluster(
                tuple(inventory.nodes.values()),
                make_partitions(tables.partitions, inventory, self._partitions),
                tuple(make_reservation(*entry, inventory) for entry in tables.reservations.items()),
                self.policy,
                self.timezone,
                tables.scale_run_times,
                is_pool=not (self.has_nodes or default_nodes),
                sharing=self.classes.sharing if self.classes else Sharing(),
            )
            cluster = cluster if self._is_live else self._with_events(cluster, inventory)
        placed = {name for name, table in tables.reservations.items() if table.nodes}
        return self.maui_config.place_reservations(cluster, placed) if self.maui_config else cluster

    def _with_events(self, cluster: Cluster, inventory: Inventory) -> Cluster:
        """With all that only a replay has. A reservation of ours replaces Slurm's of the same name."""
        tables, slurm = self._tables, self.slurm
        outages = tuple(make_outage(*entry, inventory) for entry in tables.outages.items())
        past = [each for each in slurm.reservations if each.name not in tables.reservations] if slurm else []
        return replace(
            cluster,
            reservations=(*past, *cluster.reservations),
            outages=(slurm.outages if slurm else ()) + outages,
            closed_hours=tuple(make_closed_hours(*entry) for entry in tables.closed_hours.items()),
            licenses=(slurm.licenses if slurm else {}) | by_resource_name(tables.licenses),
            prolog_time=tables.prolog_time,
            epilog_time=tables.epilog_time,
        )

    def _apply_defaults(self, is_for_queue: bool, base: Cluster | None) -> None:
        """`base` is what overrides change when there is no file."""
        tables = self._tables
        preset = base.policy if base else PRESETS["share" if is_for_queue else "easy"]
        self.policy = make_policy(tables.policy, tables.priority, tables.limits, preset)
        is_on_local_time = is_for_queue and tables.reservations
        if self.local and base and base.nodes:
            self.local = self.local.over(base.nodes[0])
        self.timezone = tables.timezone or (local_zone() if is_on_local_time else None)

    def _read_pilots(self) -> "PilotSettings | None":
        tables = self._tables
        if tables.pilots is None and tables.sites is None:
            return None
        from slotwise.formats.settings.pilots import notices_of, read_pilots

        pilots = read_pilots(tables.pilots or {}, tables.sites or {}, self._folder)
        self.notices += tuple(notices_of(pilots) if pilots else ())
        return pilots

    def _find_resource_trace(self) -> Path | None:
        """A path in the file starts from the file's folder. One after --set starts from here, if it can."""
        written = self._tables.resource_trace
        if self.maui_config and (found := self.maui_config.resource_trace(is_replaced=bool(written))):
            return found
        if not written:
            return None
        beside = self._folder / written
        is_typed = ("resource_trace",) in self._document.overridden
        return Path(written) if is_typed and (exists(written) or not exists(beside)) else beside  # noqa: PTH110 - never raises

    def _read_classes(self, path: StrPath | None, overrides: Mapping[str, str]) -> "ClassSettings | None":
        is_stated = any(getattr(self._tables, key) is not None for key in CLASS_KEYS)
        if not (is_stated or overrides or path is not None):
            return None
        from slotwise.formats.settings.classes import read_classes

        classes = read_classes(self._document, self._path, path, overrides, self._inventory)
        self.notices += classes.notices
        return classes

    def _choose_policy(self) -> None:
        """Slurm's own, unless overrides or classes take its place."""
        if self.slurm:
            from slotwise.slurm.conf.config import governing
            from slotwise.slurm.policy import numbers_of

            has_classes = bool(self.classes and self.classes.sharing.classes)
            self.policy, notices = governing(self.slurm, self.policy, self._document.overridden, has_classes)
            self.notices += (*self.slurm.notices, *notices)
            self.settings = msgspec.structs.asdict(self._tables) | numbers_of(self.slurm.policy)
            self.settings["licenses"] = self.slurm.licenses | self._tables.licenses
        elif self._tables.slurm is not None and not (
            self.classes or self._is_live or has_own_policy(self._tables)
        ):
            with self.locating_errors():
                self.policy = replace(self.policy, slurm=slurm_policy(self._tables.slurm))

    def _add_nodes(self, trace: Source | None, find_host: FindHost | None) -> None:
        if self.resource_trace:
            with open_source(self.resource_trace) as source:
                self._add_trace(source)
        elif trace:
            self._add_trace(trace)
        elif self.slurm:
            self._inventory, self._partitions = Inventory(self.slurm.nodes), self.slurm.partitions
        check_sizes(self._tables.nodes)
        for name, group in self._tables.nodes.items():
            set_later = {key[-1] for key in self._document.overridden if key[:-1] == ("nodes", name)}
            self._inventory.add_group(("nodes", name), group, set_later, self._folder, read_startd)
        if self.local and self.local.cpus != 0:
            self._add_local(self.local, find_host)
        self.notices += tuple(self._inventory.notices)
        if self.maui_config:
            nodes = self._inventory.nodes.values()
            self._inventory.nodes, self._partitions = self.maui_config.nodes.apply(nodes, self._partitions)

    def _add_local(self, local: LocalTable, find_host: FindHost | None) -> None:
        if find_host is None:
            raise SettingError((LOCAL,), "this machine is not known here; describe it as [nodes.NAME]")
        host = find_host()
        if host.name in self._inventory.nodes or LOCAL in self._tables.nodes:
            raise SettingError((LOCAL,), "[nodes] describes this machine too; keep one of the two")
        self._inventory.add_group((LOCAL,), local.on(host), set(), self._folder, read_startd)
        if None in (local.cpus, local.memory, local.gpus):
            self.notices += host.notices

    def _add_trace(self, trace: Source) -> None:
        from slotwise.formats.maui.resources import read_resources

        nodes, partitions, notices = read_resources(trace, self.maui)
        self._inventory, self._partitions, self.notices = Inventory(nodes), tuple(partitions), tuple(notices)


def has_own_policy(tables: Tables) -> bool:
    """Whether they set one of Slotwise's policies, which then takes the place of that in `[slurm]`."""
    return bool(tables.priority or stated(tables.policy).keys() - {"node_access"})


def slurm_policy(settings: Mapping[str, str]) -> "SlurmPolicy":
    """Of `[slurm]`, whose keys are those of slurm.conf for priorities and passes."""
    from slotwise.slurm.conf.config import SlurmConf
    from slotwise.slurm.conf.text import parse_conf
    from slotwise.slurm.policy import FACTORS

    known = [*FACTORS, "PriorityFlags", "SchedulerType", "SchedulerParameters"]
    conf = parse_conf("PriorityType=priority/multifactor", "[slurm]")
    for key in settings:
        if key.lower() not in map(str.lower, known):
            raise SettingError(("slurm", key), f"there is no such key; {suggestion(key, known)}")
    try:
        return SlurmConf(conf, settings, None, "").policy
    except InputError as error:
        raise SettingError(("slurm",), str(error).removeprefix("--set ")) from None


def _parse_slurm(source: Source) -> _Overrider | None:
    if not looks_like_slurm(source.head):
        return None
    from slotwise.slurm.conf.text import parse_conf

    return _SlurmOverrider(parse_conf(_text(source), source.name))


def _override_slurm(
    parsed: "ParsedConf", overrides: Mapping[str, str], inferred: "NamedTables | None", version: str
) -> _Overridden:
    from slotwise.slurm.conf.config import SlurmConf

    tables = set(Tables.__struct_fields__) - {"nodes", "partitions", "slurm"}
    tables |= {name.removesuffix("s") for name in tables}  # so that the error names the right word
    ours = {
        key: text
        for key, text in overrides.items()
        if key.partition(".")[0].lower() in tables and key.lower() not in ("licenses", "reservations")
    }
    slurm = SlurmConf(parsed, {k: v for k, v in overrides.items() if k not in ours}, inferred, version)
    ours = {k: v for k, v in ours.items() if (k.removesuffix(".name"), v.lower()) != ("policy", "slurm")}
    return _Overridden(_override(Document(path=parsed.path), ours), slurm=slurm)


def _parse_maui(source: Source) -> _Overrider | None:
    """A resource trace or a maui.cfg. Its text is what is kept, since overrides decide how it is read."""
    if _is_plainly_toml(source.head):
        return None
    from slotwise.formats.maui.config import looks_like_config
    from slotwise.formats.maui.resources import looks_like_resources

    if looks_like_resources(source.head):
        return partial(_override_trace, source.read(), source.name)
    return partial(_override_maui, _text(source), source.name) if looks_like_config(source.head) else None


def _override_trace(content: bytes, path: str, overrides: Mapping[str, str], *_: object) -> _Overridden:
    return _Overridden(_override(Document(), overrides), trace=Source(BytesIO(content), path))


def _override_maui(text: str, path: str, overrides: Mapping[str, str], *_: object) -> _Overridden:
    from slotwise.formats.maui.config import MauiConfig

    ours = {key: value for key, value in overrides.items() if _is_our_key(key)}
    config = MauiConfig(text, path, {key: value for key, value in overrides.items() if key not in ours})
    document = Document(path=path)
    document.tables = config.tables
    return _Overridden(_override(document, ours), maui=config)


def _parse_toml(source: Source) -> _Overrider:
    for sign, problem in _OTHER_FILES.items():
        if re.search(sign, source.head):
            raise InputError(problem, source.name)
    document = Document(_text(source), source.name)
    if not document.tables:
        problem = "it is empty, or has only comments; describe the cluster or leave the file out"
        raise InputError(problem, source.name)
    return partial(_override_toml, document)


def _rules_in(path: str, has_partitions: bool) -> dict[str, Any]:
    """Partitions that are only names come along, since limits need them."""
    with open_source(path) as source:
        document = Document(_text(source), source.name)
    with document.locating_errors():
        decode(Tables, document.tables)
    are_names = not (has_partitions or any(document.tables.get("partitions", {}).values()))
    keys = (*RULE_KEYS, *["partitions"] * are_names)
    return {key: table for key, table in document.tables.items() if key.lower() in keys}


def _override_toml(document: Document, overrides: Mapping[str, str], *_: object) -> _Overridden:
    return _Overridden(_override(deepcopy(document), overrides))


def looks_like_slurm(head: bytes) -> bool:
    """No line of Slurm's opens with a bracket, as TOML's tables do."""
    return not re.search(rb"(?m)^\[[\w.\"'-]+\]", head) and bool(re.search(_SLURM_LINE, head))


def _is_plainly_toml(head: bytes) -> bool:
    """If so, Maui's readers need not be imported."""
    first = next((line for line in map(bytes.strip, head.splitlines()) if line and line[:1] != b"#"), b"[")
    return bool(re.match(rb"""\[|[\w."'-]+\s*=""", first))


def _is_our_key(key: str) -> bool:
    """Maui's names have no dots, except in an index."""
    return key.lower() in Tables.__struct_fields__ or not re.fullmatch(r"[A-Za-z0-9]+(\[.*)?", key)


def _concerns_classes(dotted: str) -> bool:
    return dotted.partition(".")[0].strip("\"' ").lower().replace("-", "_") in CLASS_KEYS


def _text(source: Source) -> str:
    return source.text(LARGEST_FILE, "a cluster file")


def _override(document: Document, overrides: Mapping[str, str]) -> Document:
    """`policy = "easy"` is short for its name. A name in the overrides replaces the file's preset."""
    if exports := overrides.keys() & {"associations", "qos"}:
        raise InputError(f"--{min(exports)} goes with --cluster slurm.conf")
    if of_slurm := [key for key in overrides if re.fullmatch(_SLURM_KEY, key)]:
        raise InputError(f"--set {of_slurm[0]}: this key is Slurm's, so it goes with --cluster slurm.conf")
    policy: Any = document.tables.get("policy", {})
    overrides = {"policy.name" if key == "policy" else key: text for key, text in overrides.items()}
    if isinstance(policy, str):
        document.tables["policy"] = {"name": policy}
    elif isinstance(policy, dict) and "policy.name" in overrides:
        document.tables["policy"] = {key: value for key, value in policy.items() if key not in PRESET_KEYS}
    if "policy.name" in overrides and document.tables.pop("priority", None) is not None:
        document.notices.append(f"The policy {overrides['policy.name']} replaces the file's priorities.")
    document.override(overrides)
    return document
