"""Cuts a cluster file down to this machine, and refuses what the queue could not honour.

It is apart from `config.py` because it imports the readers of files.

## In the queue

`slotwise server start --cluster FILE` loads a slotwise.toml, and the server stores the result. It runs on the
node of `[local]`, or else on the only node or the one with this host's name, or with no nodes on this machine
as it is detected. A replay of the same file has all its nodes.

The queue refuses these, with the line:

- several nodes, none of which has this host's name, or a node that is not `available`
- more GPUs than were detected, unless none was
- a default partition that leaves this machine out
- a reservation whose `start` or `end` is not a date
- a `default_memory` above the machine's
- a slurm.conf or a maui.cfg

Its jobs have no QOS, so rules for one get a notice.
"""

import os
from dataclasses import replace
from importlib.util import find_spec

from slotwise.common.system import Host
from slotwise.errors import InputError
from slotwise.formats.settings.document import SettingError
from slotwise.formats.settings.nodes import LOCAL, QueueTable
from slotwise.formats.settings.pilots import PilotSettings
from slotwise.formats.slots import take_devices
from slotwise.inputs.cluster_file import ClusterFile, read_cluster_file
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import GPUS, MEMORY
from slotwise.queue.devices import Devices
from slotwise.queue.gpu_tools import list_cards
from slotwise.queue.machine import identify
from slotwise.queue.requests import Load


def read_for_queue(
    origin: Load, host: Host
) -> tuple[Cluster, QueueTable, tuple[str, ...], PilotSettings | None]:
    """The cluster, the `[queue]` table, notices, and the pilots if they are the queue's."""
    file = read_cluster_file(origin.cluster, origin.settings, origin.classes, lambda: host, is_live=True)
    notices = list(file.notices)
    with file.locating_errors():
        if file.maui_config or file.slurm:
            kind = "maui.cfg" if file.maui_config else "slurm.conf"
            raise SettingError((), f"a {kind} can be replayed, but the queue needs a slotwise.toml")
        whole = file.cluster(None)
        nodes = tuple(_with_gpu_ids(node, host, file, notices) for node in _own(whole, host, file))
        cluster = _on_nodes(whole, nodes)
        _check_partitions(whole, cluster)
        _check_reservations(cluster)
        _check_default_memory(file.queue, cluster)
    if others := len(whole.nodes) - len(nodes):
        notices.append(f"The queue runs on this machine only, and leaves out {others:,} of the file's nodes.")
    if _has_rules_for_qos(cluster):
        notices.append("The queue's jobs have no QOS, so rules for a QOS have no effect.")
    pilots = file.pilots if file.pilots and file.pilots.pilots.demand == "queue" else None
    if pilots and not find_spec("distributed"):
        raise InputError(
            "sites need Dask; in Slotwise's folder, run: pip install '.[pilots]'", origin.cluster
        )
    if file.pilots and not pilots:
        notices.append("The sites serve another demand than the queue's: run `slotwise pilots run`.")
    return cluster, file.queue, tuple(notices), pilots


def _own(cluster: Cluster, host: Host, file: ClusterFile) -> tuple[Node, ...]:
    """The node that stands for this machine, if there is one."""
    if file.local:
        return tuple(node for node in cluster.nodes if node.name == host.name and file.local.cpus != 0)
    namesakes = [node for node in cluster.nodes if node.name.partition(".")[0].lower() == host.name.lower()]
    if len(own := namesakes or cluster.nodes) != 1:
        raise SettingError(
            ("nodes",),
            f"the queue runs on one machine, and none of these {len(cluster.nodes):,} nodes is plainly this"
            f" one; name one {host.name}, or add [local]",
        )
    if not own[0].available:
        raise SettingError(("nodes",), f"{own[0].name} is not available, so no job would ever start")
    return (own[0],)


def _with_gpu_ids(node: Node, host: Host, file: ClusterFile, notices: list[str]) -> Node:
    """A count of GPUs stands for the first that this machine lets the queue use."""
    count = node.resources.get(GPUS, 0)
    if not count:
        return node
    if named := [each for ids in (node.ids, *(s.ids for s in node.slots)) for each in ids.get(GPUS, ())]:
        return node if set(named) <= set(host.gpus) else _with_uuids(node, named, file)
    if not host.gpus:
        notices.append(f"No GPU was detected, so the {count:,} that the file states are numbered from 0.")
        return node
    if count > len(host.gpus):
        raise SettingError(
            (LOCAL, GPUS) if file.local else ("nodes",),
            f"{count:,} GPUs are stated, but this machine offers only {', '.join(host.gpus)};"
            " to use others, list their ids",
        )
    free = list(host.gpus)
    taken = [take_devices(free, slot.resources.get(GPUS, 0)) for slot in node.slots]
    slots = tuple(replace(s, ids=s.ids | {GPUS: ids}) for s, ids in zip(node.slots, taken, strict=True))
    return replace(node, slots=slots) if slots else replace(node, ids=node.ids | {GPUS: host.gpus[:count]})


def _with_uuids(node: Node, named: list[str], file: ClusterFile) -> Node:
    """However the file spells them, so that one card is never taken for two."""
    key, cards = (LOCAL, GPUS) if file.local else ("nodes",), list_cards(os.environ, [])
    tool = "`amd-smi list`" if any(card.is_amd for card in cards) else "`nvidia-smi -L`"
    spellings: dict[str, str] = {}
    for spelling in named:
        if len(found := identify(spelling, cards)) != 1:
            problem = f"is split; choose from {', '.join(found)}" if found else "is not on this machine"
            raise SettingError(key, f"the GPU {spelling!r} {problem}; {tool} lists those that are")
        if (first := spellings.setdefault(found[0], spelling)) != spelling:
            raise SettingError(key, f"{first!r} and {spelling!r} are the same GPU")
    uuids = {spelling: uuid for uuid, spelling in spellings.items()}

    def renamed(ids: Devices) -> Devices:
        return ids | {GPUS: tuple(uuids[each] for each in ids[GPUS])} if GPUS in ids else ids

    return replace(
        node, ids=renamed(node.ids), slots=tuple(replace(s, ids=renamed(s.ids)) for s in node.slots)
    )


def _on_nodes(cluster: Cluster, nodes: tuple[Node, ...]) -> Cluster:
    names = frozenset(node.name for node in nodes)
    pools = tuple(replace(each, nodes=each.nodes & names) for each in cluster.sharing.pools)
    return replace(
        cluster,
        nodes=nodes,
        partitions=tuple(replace(each, nodes=names) for each in cluster.partitions if each.nodes & names),
        reservations=tuple(replace(each, nodes=names) for each in cluster.reservations if each.nodes & names),
        sharing=replace(cluster.sharing, pools=pools),
        scale_run_times=False,
        is_pool=False,
    )


def _check_partitions(whole: Cluster, own: Cluster) -> None:
    defaults = [each.name for each in whole.partitions if each.default]
    if own.nodes and defaults and not any(each.default for each in own.partitions):
        raise SettingError(
            ("partitions", defaults[0], "default"), "the queue's jobs go here, but this machine is not in it"
        )


def _check_reservations(cluster: Cluster) -> None:
    for reservation in cluster.reservations:
        for key, moment in (("start", reservation.start), ("end", reservation.end)):
            if isinstance(moment, int):
                raise SettingError(
                    ("reservations", reservation.name, key),
                    "the queue needs a date such as 2024-03-01 08:00:00; a bare time is on a history's clock",
                )


def _check_default_memory(table: QueueTable, cluster: Cluster) -> None:
    if 0 < (total := cluster.total(MEMORY)) < table.default_memory:
        raise SettingError(("queue", "default_memory"), f"the machine has only {total:,} MB")


def _has_rules_for_qos(cluster: Cluster) -> bool:
    priority = cluster.policy.priority
    kinds = {*priority.points, *priority.fair_share, *(limit.kind for limit in cluster.policy.limits)}
    return "qos" in kinds or any(reservation.access.qos for reservation in cluster.reservations)
