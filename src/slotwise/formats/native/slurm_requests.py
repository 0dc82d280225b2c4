"""What a job in `scontrol -o show job` asks for, or holds. One Request serves all jobs that ask alike."""

import re
from typing import Final

from mypy_extensions import i64

from slotwise.formats.native.slurm_fields import field, generic_resources, hosts, megabytes, names, number
from slotwise.model.job import ANY_NODE, NodeFilter, Scope, Shape, TaskGroup
from slotwise.model.resources import CPUS, MEMORY

_PLAIN_FEATURES: Final = re.compile(r"[\w.=-]+(?:[&,][\w.=-]+)*")


class Request:
    def __init__(self, sizes: str, devices: str) -> None:
        """`sizes` runs from NumNodes to Command, and `devices` is the TresPer fields at the record's end."""
        self._sizes = sizes
        self._nodes: i64 = max(number(sizes, " NumNodes="), i64(1))
        self._cpus: i64 = max(number(sizes, " NumCPUs="), i64(1))
        self._tasks: i64 = max(number(sizes, " NumTasks="), i64(1))
        self._per_node = _gres(devices, " TresPerNode=")
        self._per_task = _gres(devices, " TresPerTask=")
        self._per_job = _gres(devices, " TresPerJob=")
        self._shares: dict[int, dict[str, int]] = {}
        self._groups: dict[str, list[TaskGroup]] = {}

    def share(self, nodes: int) -> dict[str, int]:
        """What each node gives, if the job is spread evenly over so many."""
        found = self._shares.get(nodes)
        if found is None:
            cpus = -(-int(self._cpus) // nodes)
            found = self._shares[nodes] = {CPUS: cpus}
            if memory := self._memory(cpus):
                found[MEMORY] = memory
            for name, count in self._per_job.items():
                found[name] = -(-count // nodes)
            for name, count in self._per_task.items():
                found[name] = count * -(-int(self._tasks) // nodes)
            found.update(self._per_node)
        return found

    def scope_key(self) -> tuple[str, bool]:
        """Its reservation, and whether it wants whole nodes."""
        return field(self._sizes, " Reservation="), field(self._sizes, " OverSubscribe=") == "NO"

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
        if "-" not in field(self._sizes, " NumNodes=") and not number(self._sizes, " NtasksPerN:B:S:C="):
            if not (self._per_node or self._per_job or " MinMemoryNode=" in self._sizes):
                return TaskGroup(self._tasks, self.share(self._tasks), 0, allowed)
            nodes = max(nodes, min(self._tasks, -(-self._cpus // widest)))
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


def _gres(devices: str, key: str) -> dict[str, int]:
    """The last value, since paths and comments come before it."""
    at = devices.rfind(key)
    return {} if at < 0 else generic_resources(field(devices[at:].rstrip(), key))
