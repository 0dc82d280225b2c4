"""The small syntaxes inside a history's text columns. Each parser raises ValueError with the cause.

### How a job is laid out on nodes

The first of these that a job states decides:

1. `task_groups` go as they are written, each on nodes of its own.
2. With `tasks` and `hosts`, each mention of a host gets one task. Further tasks go to other nodes only if
   those are too small. In all other cases, `hosts` only says which nodes may be used.
3. `tasks_per_node` go on each node, and one node takes the remainder.
4. With `nodes`, it goes evenly over exactly that many.
5. With `tasks`, any number of them share a node. Sizes are rounded up to a whole MB for each.
6. Otherwise it has as many equal tasks as divide all its totals. If those are too large for the nodes, sizes
   are rounded up, or else it goes evenly over a few nodes, or else it fills the largest. Where nodes have
   slots it is one task, and so it is with classes if any node is large enough.

Each slot counts as a node, and is named like `slot1@host`. A job with `alternatives` takes the first shape
that fits now, or else reserves for the one that can start first. Its run time changes by the ratio of the
limits.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Final, NamedTuple, cast, get_args

from slotwise.common.hostlist import expand_hosts
from slotwise.common.quantities import parse_count, parse_size
from slotwise.model.job import Comparison, NodeSetRule, Operator, SetAttribute, SetSelection
from slotwise.model.resources import CPUS, DISK, FOREVER, LATEST_TIME, MEMORY, SIZES


class GroupRequest(NamedTuple):
    nodes: int
    tasks_per_node: int
    host: str
    features: frozenset[str]


class Alternative(NamedTuple):
    tasks: int
    limit: int


def parse_names(text: str) -> list[str]:
    """`a,b`. Repeats are kept, since a host list counts them."""
    return [name for item in text.split(",") if (name := item.strip())]


def parse_licenses(text: str) -> tuple[tuple[str, int], ...]:
    """`matlab:2,ansys`. A name alone is one."""
    counts: dict[str, int] = {}
    for item in parse_names(text):
        name, _, count = (part.strip() for part in item.replace("*", ":").partition(":"))
        if not name or not (count or "1").isdecimal():
            raise ValueError(f"{text!r} is not a list of licences such as matlab:2,ansys")
        counts[name] = counts.get(name, 0) + int(count or 1)
    return tuple(counts.items())


def parse_comparison(resource: str, text: str) -> Comparison:
    """`>=1024`, or for a size `>=16G`. An amount alone is a minimum."""
    match = re.fullmatch(r"\s*(<=|>=|==|!=|<|>|=|)\s*(\d+|[\d.]+\s*[A-Za-z]+)\s*", text)
    if not match or not (resource in SIZES or match[2].isdecimal()):
        raise ValueError(f"{text!r} is not a comparison such as >=1024")
    operator = {"": ">=", "=": "=="}.get(match[1], match[1])
    amount = int(match[2]) if match[2].isdecimal() else parse_size(match[2])
    return Comparison(resource, cast(Operator, operator), amount)


def _plain_comparison(resource: str, text: str) -> str:
    comparison = parse_comparison(resource, text)
    return f"{comparison.operator}{comparison.amount}"


def _plain_hosts(text: str) -> str:
    """`a1,a2,b` for `a[1-2],b`."""
    return ",".join(expand_hosts(text)) if "[" in text else text


def parse_node_set(text: str) -> NodeSetRule:
    """`oneof:feature:a,b`, where the values may be left out."""
    selection, attribute, values = (part.strip() for part in [*text.split(":", 2), "", ""][:3])
    selection, attribute = selection.lower(), attribute.lower()
    if selection not in get_args(SetSelection) or attribute not in get_args(SetAttribute):
        raise ValueError(f"{text!r} is not a node set such as oneof:feature:a,b")
    names = tuple(parse_names(values))
    if attribute != "feature" and not all(name.isdecimal() for name in names):
        raise ValueError(f"the values of the node set {text!r} are not whole numbers")
    return NodeSetRule(cast(SetSelection, selection), cast(SetAttribute, attribute), names)


def parse_task_groups(text: str) -> list[GroupRequest]:
    """`2:ppn=4:fast+n7:ppn=2`: a node count or a host, then tasks per node and features."""
    groups = []
    for item in text.split("+"):
        first, *rest = (part.strip() for part in item.split(":"))
        if not first:
            raise ValueError(f"{text!r} is not a list of task groups such as 2:ppn=4+1:ppn=2")
        nodes, host = (parse_count(first, least=1), "") if first.isdecimal() else (1, first)
        per_node = [parse_count(part[4:], least=1) for part in rest if part.startswith("ppn=")]
        features = frozenset(part for part in rest if part and not part.startswith("ppn="))
        groups.append(GroupRequest(nodes, per_node[-1] if per_node else 1, host, features))
    return groups


def parse_alternatives(text: str) -> list[Alternative]:
    """`8@1800,16@900`: task counts, each with its limit in seconds, or with none as in `8@`."""
    pairs = (item.partition("@") for item in parse_names(text))
    return [
        Alternative(
            parse_count(tasks, least=1), parse_count(limit, LATEST_TIME, least=1) if limit else FOREVER
        )
        for tasks, _, limit in pairs
    ]


COMPARED: Final = {"node_cpus": CPUS, "node_memory_mb": MEMORY, "node_disk_mb": DISK}

PLAIN_SPELLINGS: Final[dict[str, Callable[[str], str]]] = {
    "hosts": _plain_hosts,
    **{column: partial(_plain_comparison, resource) for column, resource in COMPARED.items()},
}
"""A history holds these columns without ranges and units, so that every writer can take them."""

PARSERS: Final[dict[str, Callable[[str], object]]] = {
    "node_set": parse_node_set,
    "licenses": parse_licenses,
    "task_groups": parse_task_groups,
    "alternatives": parse_alternatives,
    **PLAIN_SPELLINGS,
}
