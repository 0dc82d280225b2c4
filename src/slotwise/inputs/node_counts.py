"""A scenario's `nodes=+20` and `nodes.NAME.count=+20`.

Where the cluster's file has a setting for it, that is used, so that `replay --set` gives the same.
Other clusters are resized once they have been read.
"""

import re
from collections.abc import Mapping
from typing import Final

from slotwise.common.hostlist import MOST_HOSTS
from slotwise.common.text import counted, suggestion
from slotwise.errors import InputError
from slotwise.formats.settings.nodes import NodeGroup, host_names
from slotwise.inputs import resizing
from slotwise.inputs.relative import look_up, new_count
from slotwise.inputs.site import Site
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import CPUS, GPUS

MOST_NAMED: Final = 8
_NOUNS: Final = {CPUS: "cpu", GPUS: "GPU"}
_KEY: Final = re.compile(r"(?i)nodes(?:\.count|\.([^.]+)(?:\.count)?)?")


def is_key(key: str) -> bool:
    return bool(_KEY.fullmatch(key))


def as_settings(
    counts: Mapping[str, str], site: Site, cluster: Cluster, before: Site
) -> tuple[dict[str, str], dict[str, str]]:
    """The counts that `site` can take as settings, and the others. `before` lacks the scenario's settings."""
    settings, others = {}, {}
    for key, value in counts.items():
        name = _name(key)
        if cluster.is_pool:
            raise InputError("the machine is a pool of cpus with no nodes; write procs=+640 or procs=+10%")
        if name and isinstance(group := look_up(site.settings, f"nodes.{name}"), NodeGroup):
            is_new = group.count is None and not (group.names or look_up(before.settings, f"nodes.{name}"))
            present = 0 if is_new else len(host_names(name, group, {"count"}))
            settings[f"nodes.{name}.count"] = str(new_count(key, present, value))
        elif site.slurm and name:
            settings[f"nodes.{name}.count"] = value
        elif site.slurm:
            alike, more = _change(cluster, key, value)
            settings[f"nodes.{alike[-1].name}.count"] = f"{more:+}"
        else:
            others[key] = value
    return settings, others


def resized(cluster: Cluster, key: str, value: str) -> tuple[Cluster, tuple[str, ...]]:
    """With a notice of what changed."""
    alike, more = _change(cluster, key, value)
    if more < 0:
        candidates = [*reversed(alike), *reversed(resizing.nodes_called(cluster, _name(key)))]
        notice = f"Took away {-more:,} of the nodes, beginning with {alike[-1].name}."
        return resizing.without(cluster, candidates, -more), (notice,)
    model = alike[-1]
    has = [counted(model.resources[k], noun) for k, noun in _NOUNS.items() if model.resources.get(k)]
    homes = " and ".join(each.name for each in cluster.partitions if model.name in each.nodes)
    notice = f"Added {counted(more, 'node')} like {model.name}, with {' and '.join(has)}"
    notice += f", in {homes}." if homes else "."
    return resizing.with_copies(cluster, alike, more), (notice,) if more else ()


def hints(settings: Mapping[str, str], cluster: Cluster) -> tuple[str, ...]:
    """The commonest nodes need not be those that jobs wait for."""
    nodes = resizing.nodes_called(cluster, "") if {"nodes", "nodes.count"} & settings.keys() else []
    if not nodes or resizing.commonest(cluster, nodes) == nodes:
        return ()
    names = ", ".join(resizing.names_of_nodes(cluster)[:MOST_NAMED])
    return (f"`nodes` changes the commonest kind. For another, write nodes.NAME with one of: {names}.",)


def _name(key: str) -> str:
    found = _KEY.fullmatch(key)
    return (found[1] or "").strip("\"'") if found else ""


def _change(cluster: Cluster, key: str, value: str) -> tuple[list[Node], int]:
    """The commonest kind among the nodes that are meant, and how many more of it there are to be."""
    name = _name(key)
    if not (nodes := resizing.nodes_called(cluster, name)):
        known = resizing.names_of_nodes(cluster)[:20]
        raise InputError(
            f"{key}: no partition or nodes in service are called {name}; {suggestion(name, known)}"
        )
    more = new_count(key, len(nodes), value) - len(nodes)
    if len(cluster.nodes) + more > MOST_HOSTS:
        raise InputError(f"{key}: the cluster would have more than {MOST_HOSTS:,} nodes")
    return resizing.commonest(cluster, nodes), more
