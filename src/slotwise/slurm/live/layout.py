"""Slurm's partitions and reservations, from their lines in `scontrol -o show`."""

import re
from collections import defaultdict

from slotwise.model.cluster import Node, Partition
from slotwise.model.reservation import Access, Reservation
from slotwise.model.resources import CPUS
from slotwise.slurm.live.config import Config
from slotwise.slurm.partition import make_partition
from slotwise.slurm.scontrol.fields import NO_TIME, field, hosts, names, number, time_at


def records(text: str, kind: str) -> dict[str, str]:
    """By name, the lines of a listing of the kind Partition or Reservation."""
    lines = re.findall(rf"^{kind}Name=(.*?)( (?:AllowGroups|StartTime)=.*)", text, re.MULTILINE)
    if len(lines) != len(re.findall(rf"^{kind}Name=.* State=", text, re.MULTILINE)):
        raise ValueError(f"a {kind.lower()}'s record is not whole")
    return dict(lines)


def partition(name: str, record: str, config: Config) -> Partition:
    members = frozenset(hosts(field(record, " Nodes=")))
    return make_partition(name, members, lambda key: field(record, f" {key}="), config.__getitem__)


def reservations(name: str, record: str, nodes: dict[str, Node], config: Config) -> list[Reservation]:
    """One for each count of cpus that it sets aside on a node. None, if it holds only licences."""
    start, end = (time_at(field(record, key), 0, config.mark) for key in (" StartTime=", " EndTime="))
    if start == NO_TIME:
        raise ValueError(f"the reservation {name} has no start")
    by_cpus: dict[int | None, list[str]] = defaultdict(list)
    for host, cpus in _set_aside(record, nodes).items():
        by_cpus[cpus].append(host)
    users, groups, accounts = (names(field(record, key)) for key in (" Users=", " Groups=", " Accounts="))
    access = Access(users, groups, accounts, qos=names(field(record, " QOS=")))
    until = None if end == NO_TIME else end
    return [
        Reservation(name, frozenset(members), start, until, cpus=cpus, access=access, by_name=True)
        for cpus, members in by_cpus.items()
    ]


def _set_aside(record: str, nodes: dict[str, Node]) -> dict[str, int | None]:
    """By node, a reservation's cpus. None is all of them."""
    members = [nodes[host] for host in hosts(field(record, " Nodes=")) if host in nodes]
    total = number(record, " TRES=cpu=")
    if len(members) == 1 and 0 < total < members[0].resources[CPUS]:  # 22.05 does not always list the cores
        return {members[0].name: total}
    cores = dict(re.findall(r" NodeName=(\S+) CoreIDs=([\d,-]+)", record))
    return {node.name: _count(cores.get(node.name, "")) * node.cpus_per_core or None for node in members}


def _count(ranges: str) -> int:
    return sum(int(last or first) - int(first) + 1 for first, last in re.findall(r"(\d+)-?(\d*)", ranges))
