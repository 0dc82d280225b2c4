"""A partition's rules from Slurm's settings, whether scontrol shows them or slurm.conf states them."""

from collections.abc import Callable

from slotwise.model.cluster import Admission, Partition
from slotwise.model.resources import FOREVER
from slotwise.slurm.scontrol.fields import duration, names

Shown = Callable[[str], str]
"""A key's value as scontrol spells it. Empty if it has none."""


def make_partition(name: str, nodes: frozenset[str], own: Shown, config: Shown) -> Partition:
    max_time = duration(own("MaxTime"))
    default_per_cpu, default_per_node = _memory_rule("Def", own, config)
    max_per_cpu, max_per_node = _memory_rule("Max", own, config)
    counts_memory = "MEMORY" in config("SelectTypeParameters").upper()
    return Partition(
        name,
        nodes,
        max_time=None if max_time == FOREVER else max_time,
        default=own("Default") == "YES",
        closed=_closure(own),
        admission=_admission(own),
        min_nodes=_amount(own("MinNodes")) or 0,
        max_nodes=_amount(own("MaxNodes")),
        max_cpus_per_node=_amount(own("MaxCPUsPerNode")),
        max_memory_per_node=max_per_node or None,
        max_memory_per_cpu=max_per_cpu or None,
        default_memory_per_cpu=default_per_cpu if counts_memory else 0,
        default_memory_per_node=(default_per_node or FOREVER) if counts_memory and not default_per_cpu else 0,
        exclusive=_gives_whole_nodes(own) or config("SelectType") == "select/linear",
        tier=_amount(own("PriorityTier")) or 0,
    )


def _gives_whole_nodes(own: Shown) -> bool:
    """Slurm 26.05 has Exclusive in the place of the other two."""
    return (
        own("Exclusive") in ("NODE", "TOPO")
        or own("OverSubscribe") == "EXCLUSIVE"
        or own("ExclusiveTopo") == "YES"
    )


def _amount(value: str) -> int | None:
    return int(value) if value.isdecimal() else None


def _memory_rule(kind: str, own: Shown, config: Shown) -> tuple[int, int]:
    """Per cpu and per node: the partition's own, or else the cluster's."""
    keys = (f"{kind}MemPerCPU", f"{kind}MemPerNode")
    stated, usual = ([_amount(shown(key)) or 0 for key in keys] for shown in (own, config))
    per_cpu, per_node = stated if any(stated) else usual
    return per_cpu, per_node


def _closure(own: Shown) -> str:
    state = own("State")
    if state != "UP":
        return "is draining" if state == "DRAIN" else f"is {state.lower()}"
    return "takes only jobs that name a reservation" if own("ReqResv") == "YES" else ""


def _admission(own: Shown) -> Admission:
    keys = ("AllowGroups", "AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos")
    users = names("root" if own("RootOnly") == "YES" else "")
    return Admission(users, *(names(own(key)) - {"ALL"} for key in keys))
