"""What maui.cfg says to `showbf` alone. No replay reads it, so its entries are not marked as used."""

from collections import defaultdict
from typing import Final

from slotwise.formats.maui.config_text import EACH, Parameters, Section, words
from slotwise.model.reservation import Access

_HOLDERS: Final = ("USERCFG", "GROUPCFG", "ACCOUNTCFG", "CLASSCFG")
"""In the order of Access's lists."""


def is_node_centric(parameters: Parameters) -> bool:
    return "NODECENTRIC" in map(str.upper, _listed(parameters, "DISPLAYFLAGS"))


def qos_access(parameters: Parameters) -> dict[str, Access]:
    """Who may use each QOS that a QLIST or QDEF grants to some, and none grants to all."""
    holders: dict[str, list[set[str]]] = defaultdict(lambda: [set() for _ in _HOLDERS])
    for place, kind in enumerate(_HOLDERS):
        for name, section in parameters.sections(kind).items():
            for qos in (*_listed(section, "QLIST"), *_listed(section, "QDEF")):
                holders[qos][place].add(name)
    common = _listed(parameters, "SYSCFG")
    return {
        qos: Access(frozenset(users), frozenset(groups), frozenset(accounts), frozenset(classes))
        for qos, (users, groups, accounts, classes) in holders.items()
        if EACH not in users | groups | accounts | classes and qos not in common
    }


def _listed(section: Section, name: str) -> list[str]:
    """A list may end in & or ^, to say how it combines with others."""
    entry = section.entries.get(name)
    return [word.rstrip("&^") for word in words(entry.value.replace("=", " "))] if entry else []
