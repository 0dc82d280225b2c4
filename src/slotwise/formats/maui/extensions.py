"""The resource manager's extension string: `KEY:value;KEY=value`."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Final

from slotwise.formats.maui import tokens, values
from slotwise.formats.maui.facts import Facts, Parser, notice, unused
from slotwise.formats.maui.flags import EFFECTS, flag_effects
from slotwise.model.cluster import Cluster

GENERIC: Final = "generic:"
"""Prefix of the facts that hold a generic resource's count per task."""

_ACCESS: Final[dict[str, Facts]] = {
    "SHARED": {},
    "SINGLEJOB": EFFECTS["DEDICATEDNODE"],
    "SINGLETASK": EFFECTS["NASINGLETASK"],
}


def parse_extensions(parsers: Mapping[str, Parser], text: str) -> Facts:
    """A key that has no parser is named as having no effect."""
    facts: Facts = {}
    if text.upper() in (tokens.NONE, "0"):
        return facts
    for key, value in re.findall(r"(?:^|;)(?:x=)?([^;:=(]+)[:=]*([^;]*)", text.replace('"', "")):
        parser = parsers.get(key.upper())
        facts |= parser(value) if parser else unused(f"extension {key}")
    return facts


def _reservation(text: str) -> Facts:
    return values.parse_reservation(text) or {"any_reservation": True}


def _flags(text: str) -> Facts:
    flags = [item.partition(":") for item in tokens.parse_list(text)]
    name = next((name for flag, _, name in flags if flag == "ADVRES"), "")
    return flag_effects(flag for flag, _, _ in flags) | values.parse_name("reservation", name)


def _disk(text: str) -> Facts:
    """Unlike every other size, this one is in bytes unless it has a unit, and is at least 1 MB."""
    size = tokens.parse_size(f"{text}b" if text.isdecimal() else text)
    return {"disk_per_task": max(size, 0 if text.startswith("0") else 1)}


def _generic_resources(text: str) -> Facts:
    return {GENERIC + name: count for name, count in tokens.parse_generic_resources(text).items()}


def parse_partitions(cluster: Cluster | None, text: str) -> Facts:
    """`a:b`. A job names one partition, or none to have the choice that every job has."""
    names = [name for item in re.split("[:,]", text) if (name := tokens.parse_name(item))]
    partitions = cluster.partitions if cluster else ()
    known = {each.name for each in partitions}
    usual = {each.name for each in partitions if each.default} or known
    allowed = list(dict.fromkeys([name for name in names if name in known] or names))
    if not names or "ALL" in names or (len(allowed) > 1 and set(allowed) == usual):
        return {}
    several = notice("Of several allowed partitions, only the first was kept") if allowed[1:] else {}
    return {"partition": allowed[0], **several}


def _master_features(text: str) -> Facts:
    features = ",".join(tokens.parse_list(text.replace(":", ",")))
    return {"master_features": features} if features else {}


def _master_memory(text: str) -> Facts:
    """`>=512`. A size alone is a minimum."""
    size = text.lstrip("<>=!")
    operator = values.parse_operator("master_operator", text.removesuffix(size) or ">=")
    return operator | values.parse_size("master_memory", size)


def _node_set(text: str) -> Facts:
    return values.parse_set(text.replace(":", ","))


PARSERS: Final[dict[str, Parser]] = {
    "ADVRES": _reservation,
    "DDISK": _disk,
    "DMEM": lambda text: {"memory_per_task": 0} | values.parse_size("memory_per_task", text),
    "FLAGS": _flags,
    "GRES": _generic_resources,
    "MFEATURE": _master_features,
    "MMEM": _master_memory,
    "NACCESSPOLICY": lambda text: _ACCESS.get(text.upper(), unused(f"node access policy {text}")),
    "NODESET": _node_set,
    "QOS": partial(values.parse_name, "extension_qos"),
    "TPN": lambda text: {"tasks_per_node": tokens.parse_count(text)},
    "TRL": lambda text: {"other_tasks": "0"} | values.parse_task_list(text.replace(":", ",")),
}
"""HOSTLIST and PARTITION need the cluster, so the reader adds them."""
