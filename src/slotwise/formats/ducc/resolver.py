"""Applies inheritance and defaults to a draft, and makes the checks that hold in every form."""

from collections.abc import Iterator, Mapping
from typing import Final

from slotwise.formats.ducc.draft import Draft, Percent, Stanza, unknown
from slotwise.model.classes import ClassPolicy, JobClass, NodePool, Sharing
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


def resolve(draft: Draft) -> Sharing:
    """Until they are bound to a cluster, the pools hold the hosts that their node files list."""
    pools = _pools(draft)
    stanzas = inherited(draft.classes)
    usable = {stanza.name: stanza for stanza in stanzas if not stanza.values.get("abstract")}
    users = 0
    for stanza in stanzas:
        _check_class(stanza, usable)
        if (users := users + len(stanza.values.get("users", ()))) > MOST_USERS:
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
        policy = stanza.values["policy"]
        if stanza.values.get("default") and defaults.setdefault(policy, name) != name:
            stanza.places["default"].refuse(f"{defaults[policy]} is already the default {policy} class")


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
