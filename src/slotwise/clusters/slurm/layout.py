"""Slurm's partitions and reservations, from their lines in `scontrol -o show`."""

import re
from collections import defaultdict

from slotwise.clusters.slurm.config import Config
from slotwise.formats.native.slurm_fields import NO_TIME, duration, field, hosts, names, number, time_at
from slotwise.model.cluster import Admission, Node, Partition
from slotwise.model.reservation import Access, Reservation
from slotwise.model.resources import CPUS, FOREVER


def records(text: str, kind: str) -> dict[str, str]:
    """By name, the lines of a listing of the kind Partition or Reservation."""
    lines = re.findall(rf"^{kind}Name=(.*?)( (?:AllowGroups|StartTime)=.*)", text, re.MULTILINE)
    if len(lines) != len(re.findall(rf"^{kind}Name=.* State=", text, re.MULTILINE)):
        raise ValueError(f"a {kind.lower()}'s record is not whole")
    return dict(lines)


def partition(name: str, record: str, config: Config) -> Partition:
    max_time = duration(field(record, " MaxTime="))
    default_per_cpu, default_per_node = _memory_rule("Def", record, config)
    max_per_cpu, max_per_node = _memory_rule("Max", record, config)
    counts_memory = "MEMORY" in config["SelectTypeParameters"].upper()
    return Partition(
        name,
        frozenset(hosts(field(record, " Nodes="))),
        max_time=None if max_time == FOREVER else max_time,
        default=field(record, " Default=") == "YES",
        closed=_closure(record),
        admission=_admission(record),
        min_nodes=_amount(field(record, " MinNodes=")) or 0,
        max_nodes=_amount(field(record, " MaxNodes=")),
        max_cpus_per_node=_amount(field(record, " MaxCPUsPerNode=")),
        max_memory_per_node=max_per_node or None,
        max_memory_per_cpu=max_per_cpu or None,
        default_memory_per_cpu=default_per_cpu if counts_memory else 0,
        default_memory_per_node=(default_per_node or FOREVER) if counts_memory and not default_per_cpu else 0,
        exclusive=field(record, " OverSubscribe=") == "EXCLUSIVE" or config["SelectType"] == "select/linear",
        tier=_amount(field(record, " PriorityTier=")) or 0,
    )


def _amount(value: str) -> int | None:
    return int(value) if value.isdecimal() else None


def _memory_rule(kind: str, record: str, config: Config) -> tuple[int, int]:
    """Per cpu and per node: the partition's own, or else the cluster's."""
    keys = (f"{kind}MemPerCPU", f"{kind}MemPerNode")
    own = [_amount(field(record, f" {key}=")) or 0 for key in keys]
    per_cpu, per_node = own if any(own) else [_amount(config[key]) or 0 for key in keys]
    return per_cpu, per_node


def _closure(record: str) -> str:
    state = field(record, " State=")
    if state != "UP":
        return "is draining" if state == "DRAIN" else f"is {state.lower()}"
    return "takes only jobs that name a reservation" if field(record, " ReqResv=") == "YES" else ""


def _admission(record: str) -> Admission:
    keys = ("AllowGroups", "AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos")
    users = names("root" if field(record, " RootOnly=") == "YES" else "")
    return Admission(users, *(names(field(record, f" {key}=")) - {"ALL"} for key in keys))


def reservations(name: str, record: str, nodes: dict[str, Node], config: Config) -> list[Reservation]:
    """One for each count of cpus that it sets aside on a node. None, if it holds only licences."""
    start, end = (time_at(field(record, key), 0, config.mark) for key in (" StartTime=", " EndTime="))
    if start == NO_TIME:
        raise ValueError(f"the reservation {name} has no start")
    by_cpus: dict[int | None, list[str]] = defaultdict(list)
    for host, cpus in _set_aside(record, nodes).items():
        by_cpus[cpus].append(host)
    users, groups, accounts = (names(field(record, key)) for key in (" Users=", " Groups=", " Accounts="))
    access = Access(users, groups, accounts)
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
