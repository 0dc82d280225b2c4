"""Fields and values of Slurm's that Slotwise does not know, as a newer version may show them.

Each is named in a notice, and makes answers uncertain where it may bear on them.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Final

from slotwise.model.cluster import Cluster
from slotwise.model.snapshot import Hidden
from slotwise.slurm import vocabulary as known
from slotwise.slurm.live.config import Config
from slotwise.slurm.scontrol.fields import field, hosts
from slotwise.slurm.scontrol.unknowns import FREE_TEXT, Unknowns, keys_in, odd_keys, odd_values

MOST_NAMED: Final = 20
_LONGEST_EXAMPLE: Final = 80
_AMOUNTS: Final = (
    *("MinNodes", "MaxNodes", "MaxCPUsPerNode", "PriorityTier"),
    *("DefMemPerCPU", "DefMemPerNode", "MaxMemPerCPU", "MaxMemPerNode"),
)
_OF_PARTITIONS: Final = {
    **dict.fromkeys(_AMOUNTS, r"\d+|UNLIMITED"),
    **dict.fromkeys(("Default", "RootOnly", "ReqResv", "ExclusiveUser", "ExclusiveTopo"), "YES|NO"),
    "MaxTime": r"(\d+-)?\d+:\d\d:\d\d|UNLIMITED",
    "State": "UP|DOWN|DRAIN|INACTIVE",
    "OverSubscribe": r"NO|EXCLUSIVE|(YES|FORCE)(:\d+)?",
    "Exclusive": "NO|NODE|USER|TOPO",
    "PreemptMode": "(?i)((OFF|CANCEL|GANG|REQUEUE|SUSPEND|WITHIN|PRIORITY|UNKNOWN),?)+",
}
_OF_RESERVATIONS: Final = {
    "State": "ACTIVE|INACTIVE",
    "Flags": rf"(({'|'.join(known.RESERVATION_FLAGS)})(=[\d:-]+)?(,|$))*|\(null\)",
}
"""By key, the values that are known."""
_PRIVATE_DATA: Final = frozenset(
    ["accounts", "cloud", "events", "jobs", "nodes", "partitions", "reservations", "usage", "users"]
)


def find(
    cluster: Cluster,
    config: Config,
    of_nodes: Unknowns,
    of_jobs: Unknowns,
    partitions: Mapping[str, str],
    reservations: Mapping[str, str],
) -> tuple[list[Hidden], list[str]]:
    """The doubts and the notices. `partitions` and `reservations` are records by name."""
    members = {each.name: each.nodes for each in cluster.partitions}
    for key, homes in of_jobs.places.items():
        of_jobs.places[key] = {node for name in homes for node in members.get(name, ())}
    kinds = {
        "in its configuration": _of_config(config, [node.name for node in cluster.nodes]),
        "for a node": of_nodes,
        "for a partition": _of_records(partitions.values(), known.PARTITION_FIELDS, _OF_PARTITIONS),
        "for a reservation": _of_records(reservations.values(), known.RESERVATION_FIELDS, _OF_RESERVATIONS),
        "for a job": of_jobs,
    }
    found = [
        (f"{example[:_LONGEST_EXAMPLE]} {where}", frozenset(unknowns.places.get(key, ())))
        for where, unknowns in kinds.items()
        for key, example in unknowns.examples.items()
    ]
    doubts = [Hidden(f"Slurm shows {what}, which Slotwise does not know.", on) for what, on in found if on]
    return doubts, list(_notice([what for what, _ in found], config["SLURM_VERSION"]))


def _notice(found: list[str], version: str) -> Iterator[str]:
    if found:
        more = f", and {len(found) - MOST_NAMED:,} more" if found[MOST_NAMED:] else ""
        yield f"Slurm {version} shows what Slotwise does not know: {', '.join(found[:MOST_NAMED])}{more}."


def _of_records(records: Iterable[str], fields: frozenset[str], forms: Mapping[str, str]) -> Unknowns:
    unknowns, patterns = Unknowns(), {key: re.compile(form) for key, form in forms.items()}
    for record in records:
        keys = [key for key in odd_keys(keys_in(record), fields, FREE_TEXT) if key not in fields]
        values = odd_values(record.partition(" Comment=")[0], patterns)
        nodes = hosts(field(record, " Nodes=")) if keys or values else []
        for key in keys:
            unknowns.add_field(key, field(record, f" {key}="), nodes)
        for key, value in values:
            unknowns.add_value(key, value, nodes)
    return unknowns


def _of_config(config: Config, nodes: list[str]) -> Unknowns:
    unknowns = Unknowns()
    for key in config.own_keys:
        if key.lower() not in known.CONFIG_KEYS:
            unknowns.add_field(key, config[key], nodes)
    for key, words in (known.LISTS | {"PrivateData": _PRIVATE_DATA}).items():
        if odd := sorted(word for word in config.words(key) if _name_of(word) not in words):
            # Slurm prints this list as it was written, with the misspelt and obsolete words that it ignores.
            is_ignored = key == "SchedulerParameters" and config["SLURM_VERSION"] < known.NEWEST_VERSION
            unknowns.add_value(key, ",".join(odd), () if is_ignored else nodes)
    for key, plugins in known.PLUGINS.items():
        if config[key] and config[key] not in plugins:
            unknowns.add_value(key, config[key], nodes)
    for key in (key for key in _AMOUNTS if not re.fullmatch(r"\d*|UNLIMITED", config[key])):
        unknowns.add_value(key, config[key], nodes)
    return unknowns


def _name_of(word: str) -> str:
    """That of a parameter whose value has a known form. Any other is left whole."""
    return re.sub(r"=([\d:-]+|min|avg|max)$", "", word)
