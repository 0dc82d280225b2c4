"""What a table says of its whole history, as text."""

import re
from collections.abc import Mapping
from typing import Any

from slotwise.common.quantities import parse_duration, resource_name
from slotwise.common.zones import parse_zone
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.model.cluster import Cluster, Node
from slotwise.model.policy import PRESETS
from slotwise.model.resources import CPUS, LARGEST_AMOUNT


def facts_of(history: History) -> dict[str, str]:
    nodes = history.cluster.nodes if history.cluster else ()
    facts = {
        "machine_cpus": history.machine_cpus,
        "epoch": history.epoch,
        "timezone": history.timezone,
        "since": history.since,
        "queue_node": len(nodes) == 1 and " ".join(f"{name}={n}" for name, n in nodes[0].resources.items()),
    }
    return {name: str(value) for name, value in facts.items() if value}


def parse_facts(facts: Mapping[str, str], source: str) -> dict[str, Any]:
    """By the names of a History's fields."""
    readers = {"timezone": ("timezone", parse_zone), "queue_node": ("cluster", _queue_on)}
    fields = {}
    for name, text in facts.items():
        field, parse = readers.get(name, (name, parse_duration))
        try:
            fields[field] = parse(text)
        except ValueError:
            raise InputError(f"{name} cannot be {text!r}", source) from None
    return {field: value for field, value in fields.items() if value}


def _queue_on(text: str) -> Cluster:
    """From `cpus=8 memory=16000`."""
    pairs = (each.rpartition("=") for each in re.split(r"(?<=[0-9])\s+", text.strip()))
    resources = {resource_name(name): int(count) for name, _, count in pairs}
    if not resources.get(CPUS) or not all(0 <= count <= LARGEST_AMOUNT for count in resources.values()):
        raise ValueError(text)
    return Cluster((Node("local", resources),), policy=PRESETS["share"])
