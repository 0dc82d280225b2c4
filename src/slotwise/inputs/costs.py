"""What nodes cost to run, as `--cost` states it: their power, its price, and the price of a rented hour.

## Costs

`--cost` takes `watts` and `idle_watts`, which a node draws when all of it is allocated and when none is;
`kwh`, the price of power; and `hour`, the price of a rented node. On a pool they are for one cpu. All but
`kwh` may be for a node group, as in `gpu.watts`. A scenario has its own as `cost.KEY`, which is how to price
nodes that the baseline lacks.

Power rises evenly with the share of a node's cpus that is allocated, or of its GPUs if it has any. A node
that `SuspendTime` powers down is up from `ResumeTime` before each job until `SuspendTime` after it. Any other
rented node is up only while it has a job, and the rest are always up. Costs leave out cooling, and on several
nodes the attempts that were preempted.
"""

from collections.abc import Callable, Mapping
from typing import Final, NamedTuple

from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.inputs.resize import parse_number
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import CPUS, GPUS

PREFIX: Final = "cost."
"""Of the same keys in a scenario."""
KWH: Final = "kwh"
_OF_NODES: Final = ("watts", "idle_watts", "hour")


class NodeRates(NamedTuple):
    """What one node costs."""

    name: str
    cpus: int
    gpus: int
    watts: float
    """When it is fully allocated."""
    idle_watts: float
    hour: float
    """The price of each hour for which it is up."""
    is_always_up: bool
    before: int
    after: int
    """Any other is up for so many seconds before and after each of its jobs."""


class Rates(NamedTuple):
    nodes: tuple[NodeRates, ...]
    kwh: float | None
    """The price of power, if it is stated."""


def rates_of(costs: Mapping[str, str], cluster: Cluster, nodes_of: Callable[[str, str], list[Node]]) -> Rates:
    """`nodes_of` takes a key and the group that it names. A group's value comes before that of all nodes."""
    kwh, stated = None, {word: dict[str, float]() for word in _OF_NODES}
    for typed, value in sorted(costs.items(), key=lambda item: "." in item[0]):
        group, _, word = typed.strip().rpartition(".")
        key, word = f"--cost {typed}", word.lower().replace("-", "_")
        amount = parse_number(key, value.strip().removesuffix("W"))
        if word == KWH and not group:
            kwh = amount
        elif word in stated:
            stated[word] |= dict.fromkeys((node.name for node in nodes_of(key, group)), amount)
        else:
            known = [*_OF_NODES] if group else [KWH, *_OF_NODES]
            raise InputError(f"{key}: there is no such cost; {suggestion(word, known)}")
    watts, idle, hour = stated.values()
    if kwh is not None and not watts:
        raise InputError("--cost kwh needs the nodes' power, as in --cost watts=700 --cost idle_watts=250")
    if watts.keys() != idle.keys() or any(idle[name] > watts[name] for name in watts):
        raise InputError("--cost: nodes need both watts and idle_watts, and idle_watts may not be the larger")
    slurm = cluster.policy.slurm or cluster.policy.slurm_limits
    saving = {name: each for each in (slurm.power_saving if slurm else ()) for name in each.nodes}

    def rates(node: Node) -> NodeRates:
        size = (node.resources.get(CPUS, 0), node.resources.get(GPUS, 0))
        amounts = (each.get(node.name, 0.0) * (size[0] if cluster.is_pool else 1) for each in stated.values())
        rule = saving.get(node.name)
        margins = (rule.resume_time, rule.suspend_time) if rule else (0, 0)
        full, empty, price = amounts
        return NodeRates(node.name, *size, full, empty, price, not (rule or price), *margins)

    if hour and cluster.is_pool:
        raise InputError("--cost hour is the price of a node, and the machine is a pool of cpus")
    return Rates(tuple(rates(node) for node in cluster.nodes if node.available), kwh)
