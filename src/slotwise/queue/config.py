"""The queue's configuration: read from a cluster file or detected, and stored with nothing left to look up.

Starting the server is part of the first `submit`, so the readers of files are imported only for a file.
"""

import os
from collections.abc import Iterable
from typing import Final

import msgspec

from slotwise.common.site_features import LOCAL
from slotwise.common.system import Host
from slotwise.errors import InputError
from slotwise.formats import snapshot_schema as schema
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site
from slotwise.formats.snapshot_file import restored_cluster, stored_cluster
from slotwise.model.classes import JobClass, Sharing
from slotwise.model.cluster import Cluster, Node
from slotwise.model.policy import PRESETS
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.model.snapshot import PilotSite
from slotwise.queue.devices import gpu_ids
from slotwise.queue.gpu_tools import list_cards
from slotwise.queue.gpu_tools.cards import Card
from slotwise.queue.machine import describe, this_host
from slotwise.queue.requests import Load

VERSION: Final = 1
GRACE: Final = 10.0
MAX_RESERVE: Final = 4 * 3600


class Config(msgspec.Struct, frozen=True):
    """All that the server needs of a cluster file and of the machine."""

    cluster: Cluster
    grace: float = GRACE
    """Seconds from TERM to KILL."""
    default_time: int | None = None
    default_memory: int = 0
    notices: tuple[str, ...] = ()
    origin: Load = Load()
    """What was read."""
    pilots: PilotSettings | None = None
    """If the queue has sites."""
    max_reserve: int = MAX_RESERVE
    """Seconds for which a user of a shared queue may hold the machine, or wait for it."""
    avoids_busy_gpus: bool = True
    cards: tuple[Card, ...] = ()
    """The GPUs of the cluster, as they were detected."""


class _Versioned(msgspec.Struct):
    version: int


class _Stored(_Versioned):
    """Users' stores keep it, so within a version a field may only be added, and needs a default."""

    cluster: schema.Cluster
    grace: float
    default_time: int | None
    default_memory: int
    notices: tuple[str, ...]
    origin: Load
    pilots: PilotSettings | None = None
    max_reserve: int = MAX_RESERVE
    avoids_busy_gpus: bool = True
    cards: tuple[Card, ...] = ()


def read_config(origin: Load) -> Config:
    return with_cards(_read_config(origin))


def with_cards(config: Config) -> Config:
    devices = [each for node in config.cluster.nodes for each in gpu_ids(node)]
    cards = describe(devices, list_cards(os.environ, [])) if devices else ()
    return msgspec.structs.replace(config, cards=cards)


def _read_config(origin: Load) -> Config:
    host = this_host()
    if origin == Load():
        return Config(Cluster((_node_for(host),), policy=PRESETS["share"]), notices=host.notices)
    from slotwise.queue.config_file import read_for_queue

    cluster, table, notices, pilots = read_for_queue(origin, host)
    grace = GRACE if table.grace is None else float(table.grace)
    rules = (table.max_reserve or MAX_RESERVE, table.avoid_busy_gpus)
    return Config(cluster, grace, table.default_time, table.default_memory, notices, origin, pilots, *rules)


def encode_config(config: Config) -> bytes:
    fields = msgspec.structs.asdict(config)
    fields["cluster"] = stored_cluster(config.cluster)
    return msgspec.json.encode(_Stored(VERSION, **fields), order="deterministic")


def decode_config(data: bytes) -> Config:
    try:
        if (version := msgspec.json.decode(data, type=_Versioned).version) != VERSION:
            raise ValueError(f"it has format version {version}, and this Slotwise reads {VERSION}")
        fields = msgspec.structs.asdict(msgspec.json.decode(data, type=_Stored))
        fields["cluster"] = restored_cluster(fields["cluster"])
    except ValueError as error:
        raise InputError(f"the queue's stored configuration cannot be read: {error}") from None
    return Config(**{name: fields[name] for name in Config.__struct_fields__})


def class_for(config: Config, name: str, debug: bool, reserve: bool) -> str:
    """The class that a job goes to. Where no classes are defined, a name is only a label."""
    sharing = config.cluster.sharing
    if not sharing.classes:
        if debug:
            raise InputError("--debug needs a debug class, and the queue has no classes")
        return name
    if reserve:
        return _class_for_reservation(sharing, name)
    chosen = _named(sharing, name or sharing.default_class())
    if not debug or (name and chosen.policy != "FAIR_SHARE"):
        return chosen.name
    # As in DUCC: a job that names no class goes straight to the default FIXED_SHARE class
    if found := (name and chosen.debug) or _default(sharing, "FIXED_SHARE") or chosen.debug:
        return found
    usable = _names(each for each in sharing.classes if each.debug or each.policy != "FAIR_SHARE")
    advice = f"with --debug, choose from {usable}" if usable else "no class has one"
    raise InputError(f"the class {chosen.name} has no debug class; {advice}")


def total_resources(cluster: Cluster) -> dict[str, int]:
    names = dict.fromkeys(name for node in cluster.nodes for name in node.resources)
    return {name: cluster.total(name) for name in names}


def pilot_sites(settings: PilotSettings, obstacle: str = "") -> list[PilotSite]:
    discovery = settings.pilots.discovery
    sites = settings.sites | ({"a discovered site": discovery.site} if discovery else {})
    return [PilotSite(name, _largest_pilot(site), site.walltime, 0, obstacle) for name, site in sites.items()]


def refusal_by_sites(settings: PilotSettings, resources: dict[str, int], limit: int | None) -> str:
    """Empty if some site may do, or if sites are discovered."""
    misfits = {site.name: site.misfit(resources, limit) for site in pilot_sites(settings)}
    if settings.pilots.discovery or not all(misfits.values()):
        return ""
    return "; ".join(f"a pilot at {name} {misfit}" for name, misfit in misfits.items())


def refusal_by_site(
    settings: PilotSettings | None, name: str, resources: dict[str, int], limit: int | None
) -> str:
    """For a job that is kept to this one."""
    if settings is None or name not in settings.sites:
        names = [*(settings.sites if settings else ()), LOCAL]
        return f"there is no site {name}; choose from {', '.join(names)}"
    return refusal_by_sites(PilotSettings(PilotsTable(), {name: settings.sites[name]}), resources, limit)


def _largest_pilot(site: Site) -> dict[str, int]:
    stated = {CPUS: site.cpus, MEMORY: site.memory, GPUS: site.gpus}
    return {name: amount for name, amount in stated.items() if amount is not None}


def _node_for(host: Host) -> Node:
    amounts = {CPUS: host.cpus, MEMORY: host.memory, GPUS: len(host.gpus)}
    resources = {resource: amount for resource, amount in amounts.items() if amount}
    return Node(host.name, resources, ids={GPUS: host.gpus} if host.gpus else {})


def _class_for_reservation(sharing: Sharing, name: str) -> str:
    """A class file need not mark a default, and a hold must not land where it can be preempted."""
    if name:
        return _named(sharing, name).name
    first = next((each.name for each in sharing.classes if each.policy == "RESERVE"), "")
    marked = _default(sharing, "RESERVE")
    return marked or first or _default(sharing, "FIXED_SHARE") or sharing.default_class()


def _named(sharing: Sharing, name: str) -> JobClass:
    if found := next((each for each in sharing.classes if each.name == name), None):
        return found
    raise InputError(f"there is no class {name}; choose from {_names(sharing.classes)}")


def _default(sharing: Sharing, policy: str) -> str:
    return next((each.name for each in sharing.classes if each.default and each.policy == policy), "")


def _names(classes: Iterable[JobClass]) -> str:
    return ", ".join(each.name for each in classes)
