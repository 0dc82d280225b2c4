"""NodeName, NodeSet and DownNodes lines."""

import re
from collections.abc import Iterable
from typing import Final, NamedTuple

from slotwise.formats.hostlist import MOST_HOSTS, expand_hosts
from slotwise.formats.native.slurm_fields import generic_resources
from slotwise.formats.settings.decoding import advice
from slotwise.formats.slurm_conf import values
from slotwise.formats.slurm_conf.records import Record, Setting
from slotwise.model.cluster import Node
from slotwise.model.resources import CPUS, DISK, LARGEST_AMOUNT, MEMORY

LAYOUT: Final = ("CPUs", "Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore")
KEYS: Final = (
    *LAYOUT,
    *("RealMemory", "MemSpecLimit", "CoreSpecCount", "CpuSpecList", "TmpDisk", "Gres", "Features"),
    *("Weight", "State"),
)
_OUT_OF_SERVICE: Final = ("DOWN", "DRAIN", "DRAINED", "DRAINING", "FAIL", "FAILING", "FUTURE")
_state: Final = values.one_of("UNKNOWN", "IDLE", "CLOUD", "ALLOCATED", "BUSY", "UP", *_OUT_OF_SERVICE)


class Selection(NamedTuple):
    """What SelectType and its parameters make of the nodes."""

    is_linear: bool
    by_socket: bool
    counts_memory: bool


class Hosts:
    """Each node's settings by its name. Nodes that are written alike share a Record."""

    def __init__(self) -> None:
        self.records: dict[str, Record] = {}
        self.sets: dict[str, list[str]] = {}
        self._default = Record()

    def define(self, head: Setting, settings: list[Setting]) -> None:
        record = self._default | settings
        if head.read(str.upper) == "DEFAULT":
            self._default = record
            return
        if not (names := head.read(expand_hosts)):
            raise head.error("the line names no node")
        self.add(names, record, head)

    def add(self, names: list[str], record: Record, cause: Setting) -> None:
        if len(self.records) + len(names) > MOST_HOSTS:
            raise cause.error(f"the cluster has more than {MOST_HOSTS:,} nodes")
        for name in names:
            if name in self.records:
                raise cause.error(f"there is already a node {name}")
            self.records[name] = record

    def amend(self, names: Iterable[str], settings: list[Setting]) -> None:
        """Settings from --set that state CPUs alone, or the layout alone, displace the other."""
        typed = Record(each for each in settings if each.line is None)
        stale = () if not any(key in typed for key in LAYOUT) else LAYOUT if "CPUs" in typed else ("CPUs",)
        amended: dict[Record, Record] = {}
        for name in names:
            if (old := self.records[name]) not in amended:
                amended[old] = old.without(*stale) | settings
            self.records[name] = amended[old]

    def take_down(self, head: Setting, settings: list[Setting]) -> None:
        self.amend(head.read(self.select), [Record(settings).find("State") or head.part("State", "DOWN")])

    def define_set(self, head: Setting, settings: list[Setting]) -> None:
        record = Record(settings)
        listed = record.get("Nodes", self.select, list[str]())
        self.sets[head.read(str)] = listed + record.get("Features", self.with_feature, list[str]())

    def with_feature(self, feature: str) -> list[str]:
        have = {each for each in set(self.records.values()) if feature in _features(each)}
        return [name for name, record in self.records.items() if record in have]

    def select(self, expression: str) -> list[str]:
        """The nodes that a list of nodes, node sets or ALL stands for."""
        chosen: dict[str, None] = {}
        for word in dict.fromkeys(expand_hosts(expression)):
            if word in self.records:
                chosen[word] = None
            elif word in self.sets or word.upper() == "ALL":
                chosen |= dict.fromkeys(self.sets.get(word, self.records))
            else:
                known = [*self.sets, *self.records][:20]
                raise ValueError(f"there is no node or NodeSet {word}; {advice(word, known)}")
        return list(chosen)

    def build(self, selection: Selection) -> dict[str, Node]:
        """By name, a node like it. Those of one Record share one, which has no name."""
        built = {each: _node(each, selection) for each in dict.fromkeys(self.records.values())}
        return {name: built[record] for name, record in self.records.items()}


def _node(record: Record, selection: Selection) -> Node:
    cpus, grain = _cpus(record, selection.by_socket)
    memory = record.get("RealMemory", values.megabytes, 1)
    if (kept := record.get("MemSpecLimit", values.megabytes, 0)) and kept >= memory:
        record.pass_over("MemSpecLimit", "it leaves no memory, so Slurm resets it", matters=False)
        kept = 0
    sizes = {
        CPUS: cpus,
        MEMORY: memory - kept if selection.counts_memory else 0,
        DISK: record.get("TmpDisk", values.megabytes, 0),
    }
    state = record.get("State", _state, "UNKNOWN")
    return Node(
        "",
        {name: amount for name, amount in sizes.items() if amount}
        | record.get("Gres", _gres, dict[str, int]()),
        _features(record),
        available=state not in _OUT_OF_SERVICE,
        cpus_per_core=grain,
        state=state.lower() if state in _OUT_OF_SERVICE else "",
        weight=record.get("Weight", _weight, 1),
    )


def _weight(text: str) -> int:
    weight = values.most(text)
    return LARGEST_AMOUNT if weight is None else weight


def _features(record: Record) -> frozenset[str]:
    return frozenset(record.get("Features", values.items, list[str]()))


def _cpus(record: Record, by_socket: bool) -> tuple[int, int]:
    """Those that jobs may use, and how many of them are handed out together."""
    cpus, boards, sockets, per_board, cores, threads = (record.get(key, values.count, 0) for key in LAYOUT)
    boards, cores, threads = boards or 1, cores or 1, threads or 1
    implied, rest = divmod(cpus, cores * threads)
    sockets = boards * per_board or max(sockets or (0 if rest else implied), boards)
    cores *= sockets
    if cpus not in (sockets, cores, cores * threads):
        record.pass_over("CPUs", "it matches no count of sockets, cores or threads, so Slurm resets it")
        cpus = cores * threads
    per_core = max(cpus // cores, 1)
    kept = record.get("CoreSpecCount", values.count, 0) * per_core
    kept = kept or per_core * record.get("CpuSpecList", lambda ids: _cores_among(ids, per_core), 0)
    if not kept < cpus <= LARGEST_AMOUNT:
        cause = next(filter(None, map(record.find, ("CoreSpecCount", "CpuSpecList", *LAYOUT))))
        raise cause.error(f"the node would have {cpus - kept:,} cpus for jobs")
    return cpus - kept, max(cpus // sockets, 1) if by_socket else per_core


def _cores_among(cpu_ids: str, per_core: int) -> int:
    return len({int(each) // per_core for each in expand_hosts(f"[{cpu_ids}]")})


def _gres(text: str) -> dict[str, int]:
    found: dict[str, int] = {}
    for item in values.items(re.sub(r"\([^()]*\)", "", text.lower())):
        amounts = generic_resources(re.sub(r":\d+[kmgtp]$", lambda count: count[0].upper(), item))
        if not (amounts or item.endswith(":0")):
            raise ValueError(f"{item!r} is not a resource such as gpu:2 or gpu:a100:4")
        for name, amount in amounts.items():
            found[name] = 1 << 32 if ":no_consume" in item else found.get(name, 0) + amount
    return found


def natural(name: str) -> list[str | int]:
    """The key by which Slurm orders its nodes: n2 comes before n10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]
