"""Classes and pools as they were written, in either form, and how they become the model's Sharing.

`resolve` applies inheritance and defaults, with the checks that hold in every form. `bind` gives each pool
its nodes in a particular cluster.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Final, NoReturn, Protocol

from slotwise.common.text import listed, suggestion
from slotwise.errors import InputError
from slotwise.formats.config_files import matching
from slotwise.model.classes import ClassPolicy, JobClass, NodePool, Sharing
from slotwise.model.cluster import Node
from slotwise.model.priority import NODES
from slotwise.model.resources import LARGEST_AMOUNT, MEMORY

GB: Final = 1024
DEEPEST: Final = 100
MOST_USERS: Final = 2_000_000
"""In the lists of all classes together, inherited ones too."""
PRIORITIES: Final[dict[ClassPolicy, int]] = {"FAIR_SHARE": 10, "FIXED_SHARE": 5, "RESERVE": 1}
"""Each policy, with the priority of a class that states none."""

_NOT_INHERITED: Final = ("abstract", "default")
_ONLY_FOR: Final = {
    **dict.fromkeys(("weight", "debug", "initialization_cap", "expand_by_doubling"), ("FAIR_SHARE",)),
    **dict.fromkeys(("use_prediction", "prediction_fudge"), ("FAIR_SHARE",)),
    **dict.fromkeys(("max_machines", "enforce", "exact_size"), ("RESERVE",)),
    "max_processes": ("FAIR_SHARE", "FIXED_SHARE"),
}


class Origin(Protocol):
    """Where something was written: a line of a DUCC file, or a key of slotwise.toml."""

    def refuse(self, problem: str, error: type[InputError] = InputError) -> NoReturn: ...


class Percent(float):
    """A cap that is a part of the pool, not a count."""


class Stanza:
    """A class or a pool. Its keys are spelt as in slotwise.toml, and its values are already parsed."""

    def __init__(self, name: str, place: Origin) -> None:
        self.name, self.place = name, place
        self.values: dict[str, Any] = {}
        self.places: dict[str, Origin] = {}

    def set(self, key: str, value: object, place: Origin) -> None:
        self.values[key], self.places[key] = value, place

    @property
    def parent(self) -> str:
        return str(self.values.get("parent", ""))


class Draft:
    """All that a file says, before inheritance and checks."""

    def __init__(self, grammar: str | None = None) -> None:
        self.grammar = grammar
        """The version of DUCC whose grammar the file matched. None is slotwise.toml."""
        self.not_newer_because = ""
        """Why 3.0 refuses a file that matched the grammar of 2013."""
        self.classes: dict[str, Stanza] = {}
        self.pools: dict[str, Stanza] = {}
        self.allotments: dict[str, int] = {}
        self.memory_quantum = 0
        self.no_effect: dict[str, list[str]] = {}
        """By key: the classes or users that set it."""
        self.notices: list[str] = []

    def ignore(self, keys: Iterable[str], owner: str) -> None:
        for key in keys:
            self.no_effect.setdefault(key, []).append(owner)

    @property
    def pool_for_the_rest(self) -> str:
        """Where unlisted nodes go. `nodes` in slotwise.toml is a whole list, and a node file only a start."""
        tops = (name for name, pool in self.pools.items() if not (pool.parent or "nodes" in pool.values))
        return next(tops, "")


def unknown(what: str, name: str, known: Iterable[str]) -> str:
    return f"there is no {what} {name}; {suggestion(name, list(known)[:100])}"


# Resolving


def resolve(draft: Draft) -> Sharing:
    """Until they are bound to a cluster, the pools hold the hosts that their node files list."""
    pools = _pools(draft)
    stanzas = inherited(draft.classes)
    usable = {stanza.name: stanza for stanza in stanzas if not stanza.values.get("abstract")}
    users = 0
    for stanza in stanzas:
        _check_class(stanza, usable)
        users += len(stanza.values.get("users", ()))
        if users > MOST_USERS:
            stanza.place.refuse(f"the classes may list {MOST_USERS:,} users in all")
    _check_defaults(usable)
    classes = tuple(_job_class(stanza, pools, draft) for stanza in usable.values())
    return Sharing(classes, tuple(pools.values()), dict(draft.allotments), draft.memory_quantum)


def inherited(classes: Mapping[str, Stanza]) -> list[Stanza]:
    """Each class, abstract or not, with the keys of its ancestors and a priority."""
    stanzas = []
    for name, written in classes.items():
        stanza = Stanza(name, written.place)
        for ancestor in _lineage(written, classes, "class"):
            for key, value in ancestor.values.items():
                if key not in stanza.values and (ancestor is written or key not in _NOT_INHERITED):
                    stanza.set(key, value, ancestor.places[key])
        if "policy" not in stanza.values:
            stanza.place.refuse(f"policy is missing; choose from {', '.join(PRIORITIES)}")
        if "priority" not in stanza.values:
            stanza.set("priority", PRIORITIES[stanza.values["policy"]], stanza.place)
        stanzas.append(stanza)
    return stanzas


def _lineage(stanza: Stanza, family: Mapping[str, Stanza], what: str) -> Iterator[Stanza]:
    """The stanza, then its ancestors."""
    names = [stanza.name]
    yield stanza
    while parent := stanza.parent:
        place = stanza.places["parent"]
        if parent not in family:
            place.refuse(unknown(what, parent, family))
        if parent in names:
            place.refuse(f"the parents form a cycle: {' > '.join([*names[names.index(parent) :], parent])}")
        if len(names) == DEEPEST:
            place.refuse(f"parents are nested more than {DEEPEST} deep")
        names.append(parent)
        yield (stanza := family[parent])


def _pools(draft: Draft) -> dict[str, NodePool]:
    pools = {}
    for name, stanza in draft.pools.items():
        *_, top = _lineage(stanza, draft.pools, "nodepool")
        if stanza.parent and "memory_quantum" in stanza.values:
            stanza.places["memory_quantum"].refuse(
                f"only a top-level pool may set it; {name} takes that of {top.name}"
            )
        pools[name] = NodePool(
            name,
            frozenset(stanza.values.get("hosts", ())),
            stanza.parent,
            stanza.values.get("search_order", 100),
            top.values.get("memory_quantum", 0),
        )
    return pools


def _check_class(stanza: Stanza, usable: Mapping[str, Stanza]) -> None:
    values, policy = stanza.values, stanza.values["policy"]
    for key in values:
        if key in _ONLY_FOR and policy not in _ONLY_FOR[key]:
            policies = " and ".join(_ONLY_FOR[key])
            stanza.places[key].refuse(f"it is only for {policies} classes, and {stanza.name} is {policy}")
    if values.get("abstract") and values.get("default"):
        stanza.places["default"].refuse("an abstract class cannot be a default")
    if values.get("debug") and values["debug"] not in usable:
        stanza.places["debug"].refuse(unknown("usable class", values["debug"], usable))


def _check_defaults(usable: Mapping[str, Stanza]) -> None:
    defaults: dict[str, str] = {}
    for name, stanza in usable.items():
        if stanza.values.get("default"):
            if (policy := stanza.values["policy"]) in defaults:
                stanza.places["default"].refuse(f"{defaults[policy]} is already the default {policy} class")
            defaults[policy] = name


def _job_class(stanza: Stanza, pools: Mapping[str, NodePool], draft: Draft) -> JobClass:
    values, pool = stanza.values, stanza.values.get("nodepool", "")
    if pool and pool not in pools:
        stanza.places["nodepool"].refuse(unknown("nodepool", pool, pools))
    share = (pools[pool].memory_quantum if pool else 0) or draft.memory_quantum or GB
    cap, reserves = values.get("cap", 0), values["policy"] == "RESERVE"
    return JobClass(
        name=stanza.name,
        policy=values["policy"],
        priority=values["priority"],
        weight=values.get("weight", 100),
        nodepool=pool,
        default=values.get("default", False),
        debug=values.get("debug", ""),
        users=values.get("users", frozenset()),
        max_processes=values.get("max_machines" if reserves else "max_processes", 0),
        cap=_amounts(cap, reserves, share),
        cap_share=min(cap / 100, 1.0) if isinstance(cap, Percent) else 0.0,
        exact_size=values.get("exact_size", reserves and draft.grammar is not None),
    )


def _amounts(cap: int | Percent | dict[str, int], reserves: bool, share: int) -> dict[str, int]:
    """A bare count is of machines in a RESERVE class, and of shares of memory in the others."""
    if isinstance(cap, dict):
        return cap
    if isinstance(cap, Percent) or not cap:
        return {}
    return {NODES: cap} if reserves else {MEMORY: min(cap * share, LARGEST_AMOUNT)}


# Binding

_Claims = Iterator[tuple[str, str]]
"""Each is a node, and the key by which a pool claims it."""


def bind(sharing: Sharing, draft: Draft, nodes: Mapping[str, Node]) -> tuple[Sharing, list[str]]:
    """With notices. No nodes stands for a cluster of which only the count of cpus is known."""
    bound, notices = _on_nodes(sharing, draft, list(nodes)) if nodes else _without_pools(sharing)
    counts_memory = sharing.allotments or any(MEMORY in each.cap for each in sharing.classes)
    if counts_memory and not any(node.resources.get(MEMORY) for node in nodes.values()):
        notices.append("The cluster states no memory, so allotments and caps on memory have no effect.")
    return bound, notices


def _without_pools(sharing: Sharing) -> tuple[Sharing, list[str]]:
    """Pools cannot divide one node, and a class that was left with none would never run."""
    classes = tuple(replace(each, nodepool="") for each in sharing.classes)
    quantum = (sharing.pools[0].memory_quantum if sharing.pools else 0) or sharing.memory_quantum
    notices = ["The cluster has no nodes to divide into nodepools, so every class may use all of it."]
    return Sharing(classes, (), sharing.allotments, quantum), notices if len(sharing.pools) > 1 else []


def _on_nodes(sharing: Sharing, draft: Draft, names: Sequence[str]) -> tuple[Sharing, list[str]]:
    hosts = _Hosts(names, next((pool.values.get("domain", "") for pool in draft.pools.values()), ""))
    owners = _owners(draft, hosts.listed) | _owners(draft, hosts.matched)
    members: dict[str, list[str]] = {name: [] for name in draft.pools}
    rest = draft.pool_for_the_rest
    for name in names:
        if owner := owners.get(name, rest):
            members[owner].append(name)
    pools = tuple(replace(pool, nodes=frozenset(members[pool.name])) for pool in sharing.pools)
    bound, notices = replace(sharing, pools=pools), []
    if hosts.absent:
        notices.append(f"Node files list hosts that the cluster lacks: {listed(hosts.absent)}.")
    if idle := _without_nodes(bound):
        notices.append(f"These classes have no nodes, so their jobs cannot run: {listed(idle)}.")
    return bound, notices


def short_name(host: str) -> str:
    return host.partition(".")[0]


class _Hosts:
    """The cluster's nodes, which DUCC's files may name with or without their domain."""

    def __init__(self, names: Sequence[str], domain: str) -> None:
        self._names, self._domain = names, domain
        self._by_short_name: dict[str, list[str]] = {}
        for name in names:
            self._by_short_name.setdefault(short_name(name).lower(), []).append(name)
        self.absent: list[str] = []

    def listed(self, pool: Stanza) -> _Claims:
        if "nodes" in pool.values:
            yield from ((name, "nodes") for name in sorted(pool.values["selected"]))
            return
        for host in pool.values.get("hosts", ()):
            namesakes = self._by_short_name.get(short_name(host).lower(), [])
            if not namesakes:
                self.absent.append(host)
            exact = [name for name in namesakes if self._in_full(name) == self._in_full(host)]
            yield from ((name, "hosts") for name in exact or namesakes)

    def matched(self, pool: Stanza) -> _Claims:
        if "pattern" in pool.values and "nodes" not in pool.values:
            spellings = {name: {name, short_name(name), self._in_full(name)} for name in self._names}
            names = set().union(*spellings.values())
            try:
                found = matching(pool.values["pattern"], names, "fullmatch")
            except TimeoutError as error:
                pool.places["pattern"].refuse(str(error))
            yield from ((name, "pattern") for name in self._names if spellings[name] & found)

    def _in_full(self, name: str) -> str:
        return (name if "." in name or not self._domain else f"{name}.{self._domain}").lower()


def _owners(draft: Draft, claims: Callable[[Stanza], _Claims]) -> dict[str, str]:
    owners: dict[str, str] = {}
    for pool in draft.pools.values():
        for node, key in claims(pool):
            owners.setdefault(node, pool.name)
            if owners[node] != pool.name:
                pool.places[key].refuse(f"{node} is already in nodepool {owners[node]}")
    return owners


def _without_nodes(sharing: Sharing) -> list[str]:
    """Only FAIR_SHARE work spills into subpools."""
    parents = {pool.name: pool.parent for pool in sharing.pools}
    with_nodes = {"", *(pool.name for pool in sharing.pools if pool.nodes)}
    above_nodes = set(with_nodes)
    for name in with_nodes - {""}:
        while (name := parents[name]) not in above_nodes:
            above_nodes.add(name)
    return [
        each.name
        for each in sharing.classes
        if each.nodepool not in (above_nodes if each.policy == "FAIR_SHARE" else with_nodes)
    ]
