"""Reads what `--cluster` and `--set` give: a cluster file of any format, and overrides.

To add a table to the file, describe it as a Struct in settings/ and give it a field in `Settings`.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import tzinfo
from os.path import exists
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Final, NamedTuple

import msgspec

from slotwise.common.files import Source, StrPath, open_source
from slotwise.common.system import FindHost
from slotwise.common.zones import local_zone, parse_zone
from slotwise.errors import InputError
from slotwise.formats.maui.options import MauiOptions
from slotwise.formats.settings.document import LARGEST_FILE, Document, SettingError, decode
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
    LimitTables,
    PolicyTable,
    PriorityTable,
    ReservationTable,
    check_express_lane,
    make_policy,
    make_reservation,
)
from slotwise.inputs.slots import read_startd
from slotwise.model.classes import Sharing
from slotwise.model.cluster import Cluster, Node, Partition, pool
from slotwise.model.policy import PRESETS

if TYPE_CHECKING:
    from slotwise.formats.maui.config import MauiConfig
    from slotwise.formats.settings.classes import ClassSettings
    from slotwise.formats.settings.document import NamedTables
    from slotwise.formats.settings.pilots import PilotSettings
    from slotwise.slurm.conf.config import SlurmConf

CLASS_KEYS: Final = ("classes", "nodepools", "allotment", "allotments", "memory_quantum")
_SLURM_LINE: Final = (
    rb"(?im)(?:^|\r)[ \t]*(?:(?:NodeName|PartitionName|ClusterName|SlurmctldHost|ControlMachine"
    rb"|(?:Scheduler|Select|Priority)Type|SchedulerParameters|PriorityWeight\w+)[ \t]*="
    rb"|Include[ \t]+[^\s:=]+\s*$)"
)
_SLURM_KEY: Final = r"(?i)(Priority[A-Z]{4,}|(Scheduler|Select)(Type|Parameters)|bf_\w+|(Node|Partition)Name)"
_OTHER_FILES: Final = {
    rb"(?i)\AJobID(Raw)?\b": "this is the output of sacct; give it as the HISTORY",
    rb"(?m)^(Nodepool|Class)[ \t]+[\w-]": "this is a DUCC class file; give it to --classes",
    rb"(?m)^(NUM_SLOTS|SLOT_TYPE_|MACHINE_RESOURCE_|use FEATURE)": (
        "this is an HTCondor config; name it as the htcondor_config of a node group in slotwise.toml"
    ),
}


class Settings(msgspec.Struct, frozen=True):
    nodes: dict[str, NodeGroup] = msgspec.field(default_factory=dict)
    local: LocalTable | None = None
    queue: QueueTable | None = None
    resource_trace: str | None = None
    partitions: dict[str, PartitionTable] = msgspec.field(default_factory=dict)
    reservations: dict[str, ReservationTable] = msgspec.field(default_factory=dict)
    policy: PolicyTable = PolicyTable()
    priority: PriorityTable | None = None
    limits: LimitTables = msgspec.field(default_factory=dict)
    maui: MauiOptions = MauiOptions()
    timezone: Annotated[tzinfo, lambda value: parse_zone(str(value))] | None = None
    scale_run_times: bool = False
    # settings/classes.py decodes these, and is imported only if one is there
    classes: Any = None
    nodepools: Any = None
    allotment: Any = None
    allotments: Any = None
    memory_quantum: Any = None
    # and likewise settings/pilot_tables.py
    pilots: Any = None
    sites: Any = None


class _Written(NamedTuple):
    """A cluster file of any format, parsed."""

    document: Document
    path: StrPath | None
    trace: Source | None = None
    config: "MauiConfig | None" = None
    slurm: "SlurmConf | None" = None


class ClusterFile:
    def __init__(
        self, written: _Written, find_host: FindHost | None, is_live: bool, base: Cluster | None
    ) -> None:
        document, path, trace, config, self.slurm = written
        self.locating_errors = document.locating_errors
        self._document, self._path = document, path
        self.config = config
        """The rest of what a maui.cfg says."""
        self._inventory = Inventory()
        self._partitions: tuple[Partition, ...] = ()
        self.notices: tuple[str, ...] = ()
        self.classes: ClassSettings | None = None
        with document.locating_errors():
            settings = self._settings = decode(Settings, document.tables)
            self.settings: object = settings
            """Where a relative value finds the present one."""
            self.maui, self.queue = settings.maui, settings.queue or QueueTable()
            self.resource_trace = self._find_resource_trace()
            has_groups = bool(
                trace or self.resource_trace or settings.nodes or (self.slurm and self.slurm.nodes)
            )
            self.local = settings.local or (LocalTable() if is_live and not has_groups else None)
            is_for_queue = bool(
                is_live or settings.local or settings.queue or (base and not (config or self.slurm))
            )
            self._apply_defaults(is_for_queue, base if path is None else None)
            self._add_nodes(trace, find_host)
            self.pilots = self._read_pilots()
        if base and not (has_groups or self._inventory.nodes):
            self._inventory.add_nodes(LOCAL, base.nodes)
        self.notices += tuple(document.notices)
        self.has_nodes = has_groups or bool(self._inventory.nodes)
        self._needs_nodes = not (is_live and self.local)

    def cluster(self, default_cpus: int | None, default_nodes: tuple[Node, ...] = ()) -> Cluster:
        """The cluster described. If the file gives no nodes, it has these, or a pool of `default_cpus`."""
        settings, inventory = self._settings, self._inventory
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
                make_partitions(settings.partitions, inventory, self._partitions),
                tuple(make_reservation(*entry, inventory) for entry in settings.reservations.items()),
                self.policy,
                self.timezone,
                settings.scale_run_times,
                is_pool=not (self.has_nodes or default_nodes),
                sharing=self.classes.sharing if self.classes else Sharing(),
            )
        placed = {name for name, table in settings.reservations.items() if table.nodes}
        return self.config.place_reservations(cluster, placed) if self.config else cluster

    def _apply_defaults(self, is_for_queue: bool, base: Cluster | None) -> None:
        """`base` is what overrides change when there is no file."""
        settings = self._settings
        preset = base.policy if base else PRESETS["share" if is_for_queue else "easy"]
        self.policy = make_policy(settings.policy, settings.priority, settings.limits, preset)
        is_on_local_time = is_for_queue and settings.reservations
        if self.local and base and base.nodes:
            self.local = self.local.over(base.nodes[0])
        self.timezone = settings.timezone or (local_zone() if is_on_local_time else None)

    def _read_pilots(self) -> "PilotSettings | None":
        settings = self._settings
        if settings.pilots is None and settings.sites is None:
            return None
        from slotwise.formats.settings.pilots import notices_of, read_pilots

        pilots = read_pilots(settings.pilots or {}, settings.sites or {}, Path(self._path or "").parent)
        self.notices += tuple(notices_of(pilots) if pilots else ())
        return pilots

    def _find_resource_trace(self) -> Path | None:
        """A path in the file starts from the file's folder. One after --set starts from here, if it can."""
        written = self._settings.resource_trace
        if self.config and (found := self.config.resource_trace(is_replaced=bool(written))):
            return found
        if not written:
            return None
        beside = Path(self._path or "").parent / written
        is_typed = ("resource_trace",) in self._document.overridden
        return Path(written) if is_typed and (exists(written) or not exists(beside)) else beside  # noqa: PTH110 - never raises

    def add_classes(self, path: StrPath | None, overrides: Mapping[str, str]) -> None:
        is_stated = any(getattr(self._settings, key) is not None for key in CLASS_KEYS)
        if is_stated or overrides or path is not None:
            from slotwise.formats.settings.classes import read_classes

            self.classes = read_classes(self._document, self._path, path, overrides, self._inventory)
            self.notices += self.classes.notices

    def choose_policy(self) -> None:
        """Slurm's own, unless overrides or classes take its place."""
        if self.slurm:
            from slotwise.slurm.conf.replacement import governing
            from slotwise.slurm.conf.spelling import numbers_of

            has_classes = bool(self.classes and self.classes.sharing.classes)
            self.policy, notices = governing(self.slurm, self.policy, self._document.overridden, has_classes)
            self.notices += (*self.slurm.notices, *notices)
            self.settings = msgspec.structs.asdict(self._settings) | numbers_of(self.slurm.policy)

    def _add_nodes(self, trace: Source | None, find_host: FindHost | None) -> None:
        if self.resource_trace:
            with open_source(self.resource_trace) as source:
                self._add_trace(source)
        elif trace:
            self._add_trace(trace)
        elif self.slurm:
            self._inventory, self._partitions = Inventory(self.slurm.nodes), self.slurm.partitions
        check_sizes(self._settings.nodes)
        for name, group in self._settings.nodes.items():
            set_later = {key[-1] for key in self._document.overridden if key[:-1] == ("nodes", name)}
            self._inventory.add_group(
                ("nodes", name), group, set_later, Path(self._path or "").parent, read_startd
            )
        if self.local and self.local.cpus != 0:
            self._add_local(self.local, find_host)
        self.notices += tuple(self._inventory.notices)
        if self.config:
            nodes = self._inventory.nodes.values()
            self._inventory.nodes, self._partitions = self.config.nodes.apply(nodes, self._partitions)

    def _add_local(self, local: LocalTable, find_host: FindHost | None) -> None:
        if find_host is None:
            raise SettingError((LOCAL,), "this machine is not known here; describe it as [nodes.NAME]")
        host = find_host()
        if host.name in self._inventory.nodes or LOCAL in self._settings.nodes:
            raise SettingError((LOCAL,), "[nodes] describes this machine too; keep one of the two")
        self._inventory.add_group((LOCAL,), local.on(host), set(), Path(self._path or "").parent, read_startd)
        if None in (local.cpus, local.memory, local.gpus):
            self.notices += host.notices

    def _add_trace(self, trace: Source) -> None:
        from slotwise.formats.maui.resources import read_resources

        nodes, partitions, notices = read_resources(trace, self.maui)
        self._inventory, self._partitions, self.notices = Inventory(nodes), tuple(partitions), tuple(notices)


def read_cluster_file(
    path: StrPath | None,
    overrides: Mapping[str, str] = {},
    classes: StrPath | None = None,
    find_host: FindHost | None = None,
    is_live: bool = False,
    base: Cluster | None = None,
    inferred: "NamedTables | None" = None,
    slurm_version: str = "",
) -> ClusterFile:
    """`overrides` has dotted keys, with values as they are typed after `--set KEY=`.

    `classes` is a ducc.classes or slotwise.toml whose classes and pools replace the cluster file's.
    If the file `is_live`, it is read as the queue reads it: with no nodes, it has an empty `[local]`.
    `base` is a queue's cluster: its nodes stand in for missing ones, and its policy for a missing file.
    `inferred` tables lie under those that are written. `slurm_version` chooses a slurm.conf's defaults.
    """
    of_classes = {key: text for key, text in overrides.items() if _concerns_classes(key)}
    others = {key: text for key, text in overrides.items() if key not in of_classes}
    with _opened(path, others, inferred, slurm_version) as written:
        written.document.underlay({} if written.slurm else inferred or {})
        file = ClusterFile(written, find_host, is_live, base)
    file.add_classes(classes, of_classes)
    file.choose_policy()
    return file


def _concerns_classes(dotted: str) -> bool:
    return dotted.partition(".")[0].strip("\"' ").lower().replace("-", "_") in CLASS_KEYS


@contextmanager
def _opened(
    path: StrPath | None, overrides: Mapping[str, str], inferred: "NamedTables | None", slurm_version: str
) -> Iterator[_Written]:
    if path is None:
        yield _Written(_overridden(Document(), overrides), None)
        return
    with open_source(path) as source:
        if looks_like_slurm(source.head):
            yield _read_slurm(source, overrides, inferred, slurm_version)
            return
        of_maui = None if _is_plainly_toml(source.head) else _read_maui(source, overrides)
        yield of_maui or _Written(_read_toml(source, overrides), path)


def looks_like_slurm(head: bytes) -> bool:
    """No line of Slurm's opens with a bracket, as TOML's tables do."""
    return not re.search(rb"(?m)^\[[\w.\"'-]+\]", head) and bool(re.search(_SLURM_LINE, head))


def _read_slurm(
    source: Source, overrides: Mapping[str, str], inferred: "NamedTables | None", version: str
) -> _Written:
    from slotwise.slurm.conf.config import SlurmConf

    tables = set(Settings.__struct_fields__) - {"nodes", "partitions"}
    ours = {key: text for key, text in overrides.items() if key.partition(".")[0].lower() in tables}
    its = {key: text for key, text in overrides.items() if key not in ours}
    slurm = SlurmConf(_text(source), source.name, its, inferred, version)
    ours = {k: v for k, v in ours.items() if (k.removesuffix(".name"), v.lower()) != ("policy", "slurm")}
    return _Written(_overridden(Document(path=source.name), ours), source.name, slurm=slurm)


def _read_toml(source: Source, overrides: Mapping[str, str]) -> Document:
    for sign, problem in _OTHER_FILES.items():
        if re.search(sign, source.head):
            raise InputError(problem, source.name)
    document = Document(_text(source), source.name)
    if not document.tables:
        raise InputError(
            "it is empty, or has only comments; describe the cluster or leave the file out", source.name
        )
    return _overridden(document, overrides)


def _is_plainly_toml(head: bytes) -> bool:
    """If so, Maui's readers need not be imported."""
    first = next((line for line in map(bytes.strip, head.splitlines()) if line and line[:1] != b"#"), b"[")
    return bool(re.match(rb"""\[|[\w."'-]+\s*=""", first))


def _read_maui(source: Source, overrides: Mapping[str, str]) -> _Written | None:
    from slotwise.formats.maui.config import MauiConfig, looks_like_config
    from slotwise.formats.maui.resources import looks_like_resources

    if looks_like_resources(source.head):
        return _Written(_overridden(Document(), overrides), source.name, source)
    if not looks_like_config(source.head):
        return None
    ours = {key: text for key, text in overrides.items() if _is_our_key(key)}
    config = MauiConfig(_text(source), source.name, {k: v for k, v in overrides.items() if k not in ours})
    document = Document(path=source.name)
    document.tables = config.tables
    return _Written(_overridden(document, ours), source.name, config=config)


def _is_our_key(key: str) -> bool:
    """Maui's names have no dots, except in an index."""
    return key.lower() in Settings.__struct_fields__ or not re.fullmatch(r"[A-Za-z0-9]+(\[.*)?", key)


def _text(source: Source) -> str:
    content = bytearray()
    for block in source.blocks():
        content += block
        if len(content) > LARGEST_FILE:
            raise InputError(f"a cluster file may have {LARGEST_FILE >> 20} MB at most", source.name)
    return source.decode(bytes(content))


def _overridden(document: Document, overrides: Mapping[str, str]) -> Document:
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
