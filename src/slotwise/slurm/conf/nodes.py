"""NodeName, NodeSet and DownNodes lines."""

import re
from collections.abc import Iterable
from itertools import islice
from typing import Final, NamedTuple

from slotwise.common.hostlist import count_listed, expand_hosts
from slotwise.formats.settings.decoding import advice
from slotwise.model.cluster import Node
from slotwise.model.resources import CPUS, DISK, LARGEST_AMOUNT, MEMORY
from slotwise.slurm.conf import values
from slotwise.slurm.conf.records import Record, Setting
from slotwise.slurm.scontrol.fields import generic_resources

LAYOUT: Final = ("CPUs", "Boards", "Sockets", "SocketsPerBoard", "CoresPerSocket", "ThreadsPerCore")
KEYS: Final = (
    *LAYOUT,
    *("RealMemory", "MemSpecLimit", "CoreSpecCount", "CpuSpecList", "TmpDisk", "Gres", "Features"),
    *("Weight", "State"),
)
MOST_NODES: Final = 200_000
"""Slurm itself takes 65,536."""
MOST_SELECTED: Final = 5_000_000
"""Nodes, counted once for each partition, NodeSet and DownNodes line that has them."""
MOST_KEYS: Final = 200
MEMORY_NOT_COUNTED: Final = (
    "SelectTypeParameters has no _Memory, or no node has a RealMemory, so memory is not counted"
)
_TOO_MANY: Final = f"partitions and sets of nodes may hold {MOST_SELECTED:,} nodes in all"
_OUT_OF_SERVICE: Final = ("DOWN", "DRAIN", "FAIL", "FUTURE", "ERROR")
_state: Final = values.state_among(
    "UNKNOWN", "IDLE", "CLOUD", "ALLOCATED", "MIXED", "EXTERNAL", "BUSY", "UP", *_OUT_OF_SERVICE
)
_BY_FEATURE: Final = re.compile(r"feature\{([^{}]*)\}")
_MOST_CPU_IDS: Final = 1 << 16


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
        self.unlisted: dict[str, None] = {}
        """The nodes that were named, and passed over since no line defines them."""
        self._default = Record()
        self._selected = 0

    def define(self, head: Setting, settings: list[Setting]) -> None:
        record = few_keys(self._default | settings, head)
        if head.read(str.upper) == "DEFAULT":
            self._default = record
            return
        self._require_room(head.read(count_listed), head)
        if not (names := head.read(expand_hosts)):
            raise head.error("the line names no node")
        self.add(names, record, head)

    def add(self, names: list[str], record: Record, cause: Setting) -> None:
        self._require_room(len(names), cause)
        for name in names:
            if name in self.records:
                raise cause.error(f"there is already a node {name}")
            self.records[name] = record

    def _require_room(self, more: int, cause: Setting) -> None:
        if len(self.records) + more > MOST_NODES:
            raise cause.error(f"the cluster has more than {MOST_NODES:,} nodes")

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
        names = head.read(lambda text: self.select(text, may_lack=bool(head.line)))
        self.amend(names, [Record(settings).find("State") or head.part("State", "DOWN")])

    def define_set(self, head: Setting, settings: list[Setting]) -> None:
        record = Record(settings)
        listed = record.get("Nodes", lambda text: self.select(text, may_lack=True), list[str]())
        self.sets[head.read(str)] = listed + record.get("Features", self.with_feature, list[str]())

    def with_feature(self, feature: str) -> list[str]:
        have = {each for each in set(self.records.values()) if feature in _features(each)}
        found = [name for name, record in self.records.items() if record in have]
        self._count(max(len(found), len(self.records) // 20))
        return found

    def select(self, expression: str, may_lack: bool = False) -> list[str]:
        """The nodes that a list of nodes, node sets or ALL stands for."""
        chosen: dict[str, None] = {}
        for feature in _BY_FEATURE.findall(expression):
            chosen |= dict.fromkeys(self.with_feature(feature))
        listed = _BY_FEATURE.sub("", expression)
        if (count := count_listed(listed)) + len(self.unlisted) > MOST_NODES:
            raise ValueError(f"it names more than {MOST_NODES:,} nodes")
        self._count(count)
        for word in dict.fromkeys(expand_hosts(listed)):
            if word in self.records:
                chosen[word] = None
            elif word in self.sets or word.upper() == "ALL":
                members = self.sets.get(word, self.records)
                self._count(len(members))
                chosen |= dict.fromkeys(members)
            elif may_lack:
                self.unlisted[word] = None
            else:
                known = [*self.sets, *islice(self.records, 20)][:20]
                raise ValueError(f"there is no node or NodeSet {word}; {advice(word, known)}")
        return list(chosen)

    def require_few(self, lists: Iterable[Setting]) -> None:
        """Refuses at once what `select` would refuse only after much work."""
        total = 0
        for each in lists:
            with each.blamed():
                total += len(self.records) if each.value.upper() == "ALL" else count_listed(each.value)
                if total > MOST_SELECTED:
                    raise ValueError(_TOO_MANY)

    def _count(self, selected: int) -> None:
        self._selected += selected
        if self._selected > MOST_SELECTED:
            raise ValueError(_TOO_MANY)

    def build(self, selection: Selection) -> dict[str, Node]:
        """By name, a node like it. Those of one Record share one, which has no name."""
        built = {each: _node(each, selection) for each in dict.fromkeys(self.records.values())}
        return {name: built[record] for name, record in self.records.items()}


def few_keys(record: Record, head: Setting) -> Record:
    """Each line gets a copy of those of DEFAULT."""
    if len(record.settings) > MOST_KEYS:
        raise head.error(f"a line may have {MOST_KEYS} keys at most")
    return record


def _node(record: Record, selection: Selection) -> Node:
    cpus, grain = _cpus(record, selection.by_socket)
    memory = record.get("RealMemory", values.memory, 1)
    if (kept := record.get("MemSpecLimit", values.memory, 0)) and kept >= memory:
        record.pass_over("MemSpecLimit", "it leaves no memory, so Slurm resets it", matters=False)
        kept = 0
    for each in filter(None, map(record.find, ("RealMemory", "MemSpecLimit"))):
        if not (selection.counts_memory or each.line):
            each.pass_over(MEMORY_NOT_COUNTED)
    sizes = {
        CPUS: cpus,
        MEMORY: memory - kept if selection.counts_memory else 0,
        DISK: record.get("TmpDisk", values.memory, 0),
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
    sockets = boards * per_board or sockets or (0 if rest else implied) or boards
    cores *= sockets
    if cpus not in (sockets, cores, cores * threads):
        record.pass_over("CPUs", "it matches no count of sockets, cores or threads, so Slurm resets it")
        cpus = cores * threads
    per_core = max(cpus // cores, 1)
    listed = record.get("CpuSpecList", lambda ids: _cores_among(ids, per_core), 0)
    kept = per_core * (listed or record.get("CoreSpecCount", values.count, 0))
    if not kept < cpus <= LARGEST_AMOUNT:
        cause = next(filter(None, map(record.find, ("CoreSpecCount", "CpuSpecList", *LAYOUT))))
        raise cause.error(f"the node would have {cpus - kept:,} cpus for jobs")
    return cpus - kept, max(cpus // sockets, 1) if by_socket else per_core


def _cores_among(cpu_ids: str, per_core: int) -> int:
    if count_listed(f"[{cpu_ids}]") > _MOST_CPU_IDS:
        raise ValueError(f"it may list {_MOST_CPU_IDS:,} cpus at most")
    return len({int(each) // per_core for each in expand_hosts(f"[{cpu_ids}]")})


def _gres(text: str) -> dict[str, int]:
    found: dict[str, int] = {}
    for item in values.items(re.sub(r"\([^()]*\)", "", text.lower())):
        amounts = generic_resources(re.sub(r":(\d+)([kmgtp])(i?b)?$", _plain_count, item))
        if not (amounts or item.endswith(":0")):
            raise ValueError(f"{item!r} is not a resource such as gpu:2 or gpu:a100:4")
        for name, amount in amounts.items():
            found[name] = 1 << 32 if ":no_consume" in item else found.get(name, 0) + amount
    return found


def _plain_count(count: re.Match[str]) -> str:
    """K and KiB are 1,024, and KB is 1,000."""
    return f":{int(count[1]) * (1000 if count[3] == 'b' else 1024) ** ' kmgtp'.index(count[2])}"


def natural(name: str) -> list[str | int]:
    """The key by which Slurm orders its nodes: n2 comes before n10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"([0-9]+)", name))]
