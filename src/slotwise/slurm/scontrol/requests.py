"""What a job in `scontrol -o show job` asks for, or holds. One Request serves all jobs that ask alike."""

import re
from typing import Final

from mypy_extensions import i64

from slotwise.model.job import ANY_NODE, NodeFilter, Scope, Shape, TaskGroup
from slotwise.model.resources import CPUS, GPUS, MEMORY
from slotwise.slurm.scontrol.fields import field, generic_resources, hosts, is_gres, megabytes, names, number
from slotwise.slurm.scontrol.unknowns import keys_in, odd_keys, odd_values
from slotwise.slurm.vocabulary import JOB_FIELDS

DEVICE_KEYS: Final = (
    "CpusPerTres",
    "MemPerTres",
    "TresPerJob",
    "TresPerNode",
    "TresPerSocket",
    "TresPerTask",
)
UNTOLD_TEXT: Final = frozenset(
    [
        *("SubmitLine", "AdminComment", "SystemComment", "Extra", "BurstBuffer", "BurstBufferState"),
        *("MailUser", "Container", "ContainerID", "SELinuxContext"),
    ]
)
"""The fields of free text that squeue cannot be asked for in every version."""

_PLAIN_FEATURES: Final = re.compile(r"[\w.=-]+(?:[&,][\w.=-]+)*")
_SIZE: Final = re.compile(r"[\d.]+[KMGTP]?")
_FORMS: Final = {
    "OverSubscribe": re.compile("NO|YES|OK|USER|MCS|TOPO"),
    "Exclusive": re.compile("NO|NODE|USER|MCS|TOPO"),
    "NumNodes": re.compile(r"\d[\d,:-]*"),
    "NumCPUs": re.compile(r"\d+(-\d+)?"),
    "NumTasks": re.compile(r"\d+|N/A"),
    "MinMemoryNode": _SIZE,
    "MinMemoryCPU": _SIZE,
    "MinMemoryTRES": _SIZE,
}


class Request:
    def __init__(self, sizes: str, devices: str) -> None:
        """`sizes` runs from NumNodes to Command, and `devices` from the first of DEVICE_KEYS to the end."""
        self._sizes = facts = sizes.partition(" Licenses=")[0]  # Network, which follows, is free text
        self._nodes: i64 = max(number(facts, " NumNodes="), i64(1))
        self._cpus: i64 = max(number(facts, " NumCPUs="), i64(1))
        self._tasks: i64 = max(number(facts, " NumTasks="), i64(1))
        stated = {key: _last(devices, f" {key}=") for key in DEVICE_KEYS}
        sockets = max(int(number(facts, " Socks/Node=")), 1)
        per_socket = {name: n * sockets for name, n in generic_resources(stated["TresPerSocket"]).items()}
        self._per_node = generic_resources(stated["TresPerNode"]) or per_socket
        self._per_task = generic_resources(stated["TresPerTask"])
        self._per_job = generic_resources(stated["TresPerJob"])
        self._cpus_per_gpu = generic_resources(stated["CpusPerTres"]).get(GPUS, 0)
        shown_per_gpu = megabytes(field(facts, " MinMemoryTRES="))
        self._memory_per_gpu = generic_resources(stated["MemPerTres"]).get(GPUS, shown_per_gpu)
        self._shares: dict[int, dict[str, int]] = {}
        self._groups: dict[str, list[TaskGroup]] = {}
        self.odd_keys: Final = odd_keys(keys_in(sizes + devices), JOB_FIELDS, UNTOLD_TEXT)
        self.odd_values: Final = odd_values(facts, _FORMS) + [
            (key, value) for key, value in stated.items() if not is_gres(value)
        ]
        self.is_beyond_doubt: Final = (
            " ClusterFeatures=" not in facts
            and " Prefer=" not in facts
            and (not devices or (self._memory_per_gpu == shown_per_gpu and self._agrees_with_totals()))
        )
        """No text of the job can have posed as a part of it."""

    def _agrees_with_totals(self) -> bool:
        """The devices follow the job's paths, and its TRES stand before any text."""
        listed = field(self._sizes, " ReqTRES=") or field(self._sizes, " TRES=")
        totals = generic_resources(",".join(each for each in listed.split(",") if each.startswith("gres")))
        asked = {name: count * int(self._tasks) for name, count in self._per_task.items()}
        asked |= {name: count * int(self._nodes) for name, count in self._per_node.items()} | self._per_job
        has_its_cpus = self._cpus_per_gpu * asked.get(GPUS, 0) <= self._cpus
        return has_its_cpus and all(totals.get(name) == count for name, count in asked.items())

    def share(self, nodes: int) -> dict[str, int]:
        """What each node gives, if the job is spread evenly over so many."""
        found = self._shares.get(nodes)
        if found is None:
            devices = {name: -(-count // nodes) for name, count in self._per_job.items()}
            for name, count in self._per_task.items():
                devices[name] = count * -(-int(self._tasks) // nodes)
            devices.update(self._per_node)
            gpus = devices.get(GPUS, 0)
            cpus = max(-(-int(self._cpus) // nodes), self._cpus_per_gpu * gpus)
            found = self._shares[nodes] = {CPUS: cpus}
            if memory := self._memory_per_gpu * gpus or self._memory(cpus):
                found[MEMORY] = memory
            found.update(devices)
        return found

    def scope_key(self) -> tuple[str, bool]:
        """Its reservation, and whether it wants whole nodes."""
        exclusive = field(self._sizes, " Exclusive=")
        if not exclusive:  # before 26.05, where NO meant --exclusive
            exclusive = field(self._sizes, " OverSubscribe=").replace("NO", "NODE")
        return field(self._sizes, " Reservation="), exclusive in ("NODE", "TOPO")

    def shape(self, limit: int, scope: Scope, wishes: str, filters: "Filters") -> Shape:
        """`wishes` is the fields ReqNodeList and ExcNodeList."""
        groups = self._groups.get(wishes)
        if groups is None:
            allowed = filters.get(field(self._sizes, " Features="), wishes, self._nodes)
            groups = self._groups[wishes] = [self._group(allowed, filters.widest)]
        return Shape(groups, limit, scope)

    def _group(self, allowed: NodeFilter, widest: i64) -> TaskGroup:
        nodes = self._nodes
        # Without a range, the count of nodes is only Slurm's guess.
        most = field(self._sizes, " NumNodes=").partition("-")[2]
        most_nodes: i64 = (
            min(i64(int(most)), self._tasks) if most.isdecimal() and len(most) < 10 else self._tasks
        )
        if (not most or most_nodes > nodes) and not number(self._sizes, " NtasksPerN:B:S:C="):
            is_by_node = self._per_node or self._per_job or " MinMemoryNode=" in self._sizes
            if most_nodes == self._tasks and not is_by_node:
                return TaskGroup(self._tasks, self.share(self._tasks), 0, allowed)
            nodes = max(nodes, min(most_nodes, -(-self._cpus // widest)))
        return TaskGroup(nodes, self.share(nodes), 1, allowed)

    def _memory(self, cpus: int) -> int:
        per_cpu = megabytes(field(self._sizes, " MinMemoryCPU="))
        return per_cpu * cpus or megabytes(field(self._sizes, " MinMemoryNode="))


class Filters:
    """Shares one NodeFilter among the jobs that choose their nodes alike."""

    def __init__(self, every_node: frozenset[str], widest: i64) -> None:
        self.widest: Final = widest
        """The most cpus that any node has."""
        self._every_node = every_node
        self._made: dict[tuple[str, str, int], NodeFilter] = {}

    def get(self, features: str, wishes: str, nodes: int) -> NodeFilter:
        key = (features, wishes, nodes)
        if key not in self._made:
            # A choice among features is left out, which errs towards "it could run".
            needed = names(features.replace("&", ",") if _PLAIN_FEATURES.fullmatch(features) else "")
            allowed = self._allowed(wishes, nodes)
            self._made[key] = NodeFilter(needed, hosts=allowed) if needed or allowed else ANY_NODE
        return self._made[key]

    def _allowed(self, wishes: str, nodes: int) -> frozenset[str]:
        required, excluded = hosts(field(wishes, " ReqNodeList=")), hosts(field(wishes, " ExcNodeList="))
        if len(required) >= nodes:
            return frozenset(required)
        return self._every_node.difference(excluded) if excluded else frozenset()


def _last(devices: str, key: str) -> str:
    """The last value, since paths and comments come before it."""
    at = devices.rfind(key)
    return "" if at < 0 else field(devices[at:].rstrip(), key)
