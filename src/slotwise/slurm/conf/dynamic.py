"""Dynamic nodes, which register themselves and so are not in slurm.conf. They are inferred from a history."""

from collections.abc import Mapping
from typing import Any

from slotwise.common.hostlist import expand_hosts
from slotwise.slurm.conf import values
from slotwise.slurm.conf.nodes import Hosts
from slotwise.slurm.conf.partitions import Partitions
from slotwise.slurm.conf.records import Record, Setting

Inferred = Mapping[str, Mapping[str, Mapping[str, Any]]]
"""The `nodes` and `partitions` of the slotwise.toml that a history implies."""


def add_nodes(inferred: Inferred, hosts: Hosts, partitions: Partitions, sets: set[str]) -> tuple[str, ...]:
    """Returns a notice. `sets` are the NodeSets that go by feature, which a dynamic node may join.

    Beside nodes of the file's own, one that ran jobs only in other partitions is taken to be retired.
    """
    open_to_them = [
        name
        for name, record in partitions.records.items()
        if not hosts.records or _admits_any(record.get("Nodes", str, ""), sets)
    ]
    is_only_source, added = not hosts.records, []
    used = inferred.get("partitions", {})
    for group, table in inferred.get("nodes", {}).items():
        names = [name for name in expand_hosts(table["names"]) if name not in hosts.records]
        homes = [name for name in open_to_them if not used or group in used.get(name, {}).get("nodes", ())]
        if names and (homes or is_only_source):
            hosts.add(names, _record(table), Setting("NodeName", group))
            hosts.sets.setdefault(group, names)
            for home in homes:
                partitions.joined.setdefault(home, []).extend(names)
            added.append(f"{group} ({len(names):,} × {table['cpus']:,} cpus)")
    if not added:
        return ()
    return (
        f"slurm.conf leaves nodes to register themselves, so they are inferred from where jobs ran:"
        f" {', '.join(added[:6])}{' and more' * (len(added) > 6)}. Idle nodes and unused room cannot be seen;"
        " for those, give --cluster what `scontrol show` prints.",
    )


def _admits_any(nodes: str, sets: set[str]) -> bool:
    return "feature{" in nodes or any(word.upper() == "ALL" or word in sets for word in values.items(nodes))


def _record(table: Mapping[str, Any]) -> Record:
    devices = {"gpu": table.get("gpus", 0), **table.get("resources", {})}
    stated = {
        "CPUs": str(table["cpus"]),
        "RealMemory": table.get("memory", ""),
        "Gres": ",".join(f"{name}:{count}" for name, count in devices.items() if count),
        "Features": ",".join(features)
        if isinstance(features := table.get("features", ""), list)
        else features,
    }
    return Record(Setting(key, value) for key, value in stated.items())
