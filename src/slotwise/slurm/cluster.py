"""A node or a partition from its settings, whether slurm.conf states them or scontrol shows them."""

import re
from collections.abc import Callable
from typing import Any, Final, NamedTuple

from slotwise.common.hostlist import count_listed, expand_hosts
from slotwise.model.cluster import Admission, Node, Partition
from slotwise.model.resources import CPUS, DISK, FOREVER, LARGEST_AMOUNT, MEMORY
from slotwise.slurm.policy import old_version_sign
from slotwise.slurm.settings import ConfRecord, boolean, integer, limit, memory, one_of, seconds, state_among
from slotwise.slurm.syntax import gres_amounts, items, unreadable_gres
from slotwise.slurm.vocabulary import PLUGINS

MEMORY_NOT_COUNTED: Final = (
    "SelectTypeParameters has no _Memory, or no node has a RealMemory, so memory is not counted"
)


class SelectType(NamedTuple):
    """What the setting of that name, with SelectTypeParameters, makes of the nodes."""

    is_linear: bool
    by_socket: bool
    counts_memory: bool


def select_type(config: ConfRecord, words: ConfRecord, has_memory: bool) -> SelectType:
    """`words` are those of SelectTypeParameters."""
    cannot_be_linear = any(re.match("(?i)CR_(CPU|Core|Socket)", each.key) for each in words)
    usual = "select/linear" if old_version_sign(config) and not cannot_be_linear else "select/cons_tres"
    is_linear = config.get("SelectType", one_of(*PLUGINS["SelectType"]), usual) == "select/linear"
    units = [each for each in words if re.fullmatch(r"(?i)CR_((CPU|Core|Socket)(_Memory)?|Memory)", each.key)]
    for each in units:
        each.is_used = True
    unit = " ".join(each.key.lower() for each in units) or ("" if is_linear else "cr_core_memory")
    return SelectType(is_linear, "socket" in unit, has_memory and "memory" in unit)


# Nodes

CPU_KEYS: Final = ("CPUs", "Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore")
NODE_KEYS: Final = (
    *CPU_KEYS,
    *("RealMemory", "MemSpecLimit", "CoreSpecCount", "CpuSpecList", "TmpDisk", "Gres", "Features"),
    *("Weight", "State"),
)
"""Those that are modelled."""
_OUT_OF_SERVICE: Final = ("DOWN", "DRAIN", "FAIL", "FUTURE", "ERROR")
_node_state: Final = state_among(
    "UNKNOWN", "IDLE", "CLOUD", "ALLOCATED", "MIXED", "EXTERNAL", "BUSY", "UP", *_OUT_OF_SERVICE
)
_MOST_CPU_IDS: Final = 1 << 16
_INEXHAUSTIBLE: Final = 1 << 32


def _gres_for_replay(text: str) -> dict[str, int]:
    """A replay's jobs consume whatever they hold, so there must be enough of what is marked no_consume."""
    if item := unreadable_gres(text.lower()):
        raise ValueError(f"{item!r} is not a resource such as gpu:2 or gpu:a100:4")
    return gres_amounts(text.lower(), unconsumed=_INEXHAUSTIBLE)


def build_node(
    record: ConfRecord, select: SelectType, gres: Callable[[str], dict[str, int]] = _gres_for_replay
) -> Node:
    """It has no name, since many nodes have one record."""
    cpus, cpus_per_core = _cpus(record, select.by_socket)
    real_memory, reserved = record.get("RealMemory", memory, 1), record.get("MemSpecLimit", memory, 0)
    if reserved and reserved >= real_memory:
        record.ignore("MemSpecLimit", "it leaves no memory, so Slurm resets it", matters=False)
        reserved = 0
    for each in record.find_all(("RealMemory", "MemSpecLimit")):
        if each.is_override and not select.counts_memory:
            each.ignore(MEMORY_NOT_COUNTED)
    sizes = {
        CPUS: cpus,
        MEMORY: real_memory - reserved if select.counts_memory else 0,
        DISK: record.get("TmpDisk", memory, 0),
    }
    state = record.get("State", _node_state, "UNKNOWN")
    return Node(
        "",
        {name: amount for name, amount in sizes.items() if amount}
        | record.get("Gres", gres, dict[str, int]()),
        features(record),
        available=state not in _OUT_OF_SERVICE,
        cpus_per_core=cpus_per_core,
        state=state.lower() if state in _OUT_OF_SERVICE else "",
        weight=record.get("Weight", _weight, 1),
    )


def _weight(text: str) -> int:
    weight = limit(text)
    return LARGEST_AMOUNT if weight is None else weight


def features(record: ConfRecord) -> frozenset[str]:
    return frozenset(record.get("Features", items, list[str]()))


def _cpus(record: ConfRecord, by_socket: bool) -> tuple[int, int]:
    """Those that jobs may use, and how many of them are handed out together."""
    cpus, boards, sockets, per_board, cores, threads = (record.get(key, integer, 0) for key in CPU_KEYS)
    boards, cores, threads = boards or 1, cores or 1, threads or 1
    implied, rest = divmod(cpus, cores * threads)
    sockets = boards * per_board or sockets or (0 if rest else implied) or boards
    cores *= sockets
    if cpus not in (sockets, cores, cores * threads):
        record.ignore("CPUs", "it matches no count of sockets, cores or threads, so Slurm resets it")
        cpus = cores * threads
    per_core = max(cpus // cores, 1)
    listed = record.get("CpuSpecList", lambda ids: _cores_among(ids, per_core), 0)
    reserved = per_core * (listed or record.get("CoreSpecCount", integer, 0))
    if not reserved < cpus <= LARGEST_AMOUNT:
        cause = record.find_all(("CoreSpecCount", "CpuSpecList", *CPU_KEYS))[0]
        raise cause.error(f"the node would have {cpus - reserved:,} cpus for jobs")
    return cpus - reserved, max(cpus // sockets, 1) if by_socket else per_core


def _cores_among(cpu_ids: str, per_core: int) -> int:
    if count_listed(f"[{cpu_ids}]") > _MOST_CPU_IDS:
        raise ValueError(f"it may list {_MOST_CPU_IDS:,} cpus at most")
    return len({int(each) // per_core for each in expand_hosts(f"[{cpu_ids}]")})


# Partitions


def _names(text: str) -> frozenset[str]:
    return frozenset() if text.upper() == "ALL" else frozenset(items(text)) - {"ALL"}


MEMORY_KEYS: Final = ("DefMemPerCPU", "DefMemPerNode", "MaxMemPerCPU", "MaxMemPerNode")
_RULES: Final[dict[str, tuple[Callable[[str], Any], Any]]] = {
    **dict.fromkeys(MEMORY_KEYS, (memory, 0)),
    **dict.fromkeys(("MinNodes", "MaxNodes", "MaxCPUsPerNode"), (limit, None)),
    "PriorityTier": (limit, 1),
    **dict.fromkeys(("Default", "ReqResv", "RootOnly", "ExclusiveTopo"), (boolean, False)),
    **dict.fromkeys(
        ("AllowAccounts", "AllowQos", "DenyAccounts", "DenyQos"),
        (lambda text: _names(text.lower()), frozenset()),
    ),
    "AllowGroups": (_names, frozenset()),
    "MaxTime": (seconds, None),
    "State": (state_among("UP", "DOWN", "DRAIN", "INACTIVE"), ""),
    "OverSubscribe": (lambda text: one_of("NO", "EXCLUSIVE", "YES", "FORCE")(text.partition(":")[0]), "NO"),
    "Exclusive": (one_of("NO", "NODE", "USER", "TOPO"), "NO"),
}
"""The keys that make a Partition, each with the type of its value and its default."""
PARTITION_KEYS: Final = (
    *_RULES,
    *(
        "Nodes",
        "DefaultTime",
        "Alternate",
        "Priority",
        "PriorityJobFactor",
        "TRESBillingWeights",
        "QOS",
        "LLN",
    ),
    *("PreemptMode", "GraceTime", "ExclusiveUser", "SuspendTime"),
)
"""Those that are modelled."""


def build_partition(
    name: str, nodes: frozenset[str], record: ConfRecord, config: ConfRecord, select: SelectType
) -> Partition:
    rules = {key: record.get(key, parse, default) for key, (parse, default) in _RULES.items()}
    default_per_cpu, default_per_node = _memory_rule(MEMORY_KEYS[:2], rules, config)
    default_per_node = 0 if default_per_cpu else default_per_node or FOREVER
    max_per_cpu, max_per_node = _memory_rule(MEMORY_KEYS[2:], rules, config)
    # Slurm 26.05 has Exclusive in the place of the other two.
    gives_whole_nodes = (
        rules["Exclusive"] in ("NODE", "TOPO")
        or rules["OverSubscribe"] == "EXCLUSIVE"
        or rules["ExclusiveTopo"]
    )
    return Partition(
        name,
        nodes,
        max_time=rules["MaxTime"],
        default=rules["Default"],
        closed=_why_closed(rules["State"] or record.text("State") or "UP", rules["ReqResv"]),
        admission=_admission(rules, record),
        min_nodes=rules["MinNodes"] or 0,
        max_nodes=rules["MaxNodes"],
        max_cpus_per_node=rules["MaxCPUsPerNode"],
        max_memory_per_node=max_per_node or None,
        max_memory_per_cpu=max_per_cpu or None,
        default_memory_per_cpu=default_per_cpu if select.counts_memory else 0,
        default_memory_per_node=default_per_node if select.counts_memory else 0,
        exclusive=gives_whole_nodes or select.is_linear,
        tier=rules["PriorityTier"] or 0,
    )


def _memory_rule(keys: tuple[str, ...], rules: dict[str, Any], config: ConfRecord) -> list[int]:
    """Per cpu and per node: the partition's own, or else the cluster's."""
    own, of_cluster = [rules[key] for key in keys], [config.get(key, memory, 0) for key in keys]
    return own if any(own) else of_cluster


def _why_closed(state: str, needs_reservation: bool) -> str:
    if state != "UP":
        return "is draining" if state == "DRAIN" else f"is {state.lower()}"
    return "takes only jobs that name a reservation" if needs_reservation else ""


def _admission(rules: dict[str, Any], record: ConfRecord) -> Admission:
    denied = {}
    for kind in ("Accounts", "Qos"):
        denied[kind] = frozenset() if rules[f"Allow{kind}"] else rules[f"Deny{kind}"]
        if rules[f"Allow{kind}"]:
            record.ignore(f"Deny{kind}", f"Slurm heeds Allow{kind} instead", matters=False)
    return Admission(
        users=frozenset(["root"] if rules["RootOnly"] else []),
        groups=rules["AllowGroups"],
        accounts=rules["AllowAccounts"],
        qos=rules["AllowQos"],
        denied_accounts=denied["Accounts"],
        denied_qos=denied["Qos"],
    )
