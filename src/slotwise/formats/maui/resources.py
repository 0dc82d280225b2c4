"""Reads Maui's resource trace, which describes a simulated cluster with a line for each node."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Final, NamedTuple

from slotwise.common.files import Source
from slotwise.common.quantities import parse_count
from slotwise.common.text import counted
from slotwise.errors import InputError
from slotwise.formats.maui.syntax import (
    DEFAULT,
    DEFAULT_CLASS,
    LOST_UNIT,
    NONE,
    VERSION,
    MauiOptions,
    loses_unit,
    parse_counted,
    parse_generic_resources,
    parse_list,
    parse_maui_size,
    parse_name,
    speed_among,
    trace_version,
)
from slotwise.model.cluster import Node, Partition
from slotwise.model.resources import CLASS_SLOTS, CPUS, DISK, MEMORY, SWAP

PARTITION_FEATURE: Final = "PM_"
DEFAULT_PARTITION: Final = "DEFAULT"
IS_AVAILABLE: Final = {"AVAILABLE": True, "DEFINED": False, "DRAINED": False}


class Record(NamedTuple):
    kind: str
    event: str
    event_time: str
    name: str
    resource_manager: str
    swap: str
    memory: str
    disk: str
    cpus: str
    frame: str
    slot: str
    slots_used: str
    os: str
    arch: str
    features: str
    classes: str
    networks: str
    speed_or_resources: str
    reserved_1: str
    reserved_2: str
    reserved_3: str


_UNREAD: Final = ("event_time", "resource_manager", "frame", "slot", "reserved_1", "reserved_2", "reserved_3")
_EMPTY: Final = (NONE, DEFAULT, "0", "-1")
_BOM: Final = "\ufeff"
"""In files that were joined, it may stand before any line."""


class _UnusableError(Exception):
    """Its arguments are the reason for skipping a record, and what was wrong with this one."""


def looks_like_resources(head: bytes) -> bool:
    return bool(re.search(rb"(?im)(?:^|\r)[ \t]*COMPUTENODE[ \t;]", head))


def read_resources(
    source: Source, options: MauiOptions
) -> tuple[tuple[Node, ...], tuple[Partition, ...], tuple[str, ...]]:
    """The nodes, the partitions that their features name, and notices on all that was left out."""
    reader = _ResourceReader(options)
    for line, version, fields in _split_lines(source.read(1 << 28).decode(errors="replace")):
        reader.add(line, version, fields)
    reader.drop_nodes_without_class()
    if not reader.nodes:
        raise InputError(" ".join(["no node can be used.", *reader.notices()]), source.name)
    nodes = tuple(node for _, node in reader.nodes.values())
    return nodes, _partitions(nodes), tuple(reader.notices())


class _ResourceReader:
    """It counts skipped records itself, since a RowFilter would make a cluster file wait for Polars."""

    def __init__(self, options: MauiOptions) -> None:
        self.options = options
        self.nodes: dict[str, tuple[int, Node]] = {}
        """By name, each with its line."""
        self.skipped: dict[str, list[tuple[int, str]]] = defaultdict(list)
        self.no_effect: dict[str, None] = {}
        self.remarks: dict[str, None] = {}

    def add(self, line: int, version: int, fields: list[str]) -> None:
        try:
            record = _check(version, fields)
            if record.name in self.nodes:
                raise _UnusableError("repeated name", repr(record.name))
            self.nodes[record.name] = line, _node(record, self.options)
        except _UnusableError as error:
            self.skipped[error.args[0]].append((line, error.args[1]))
        except ValueError as error:
            self.skipped["unreadable value"].append((line, str(error)))
        else:
            self._note(record)

    def drop_nodes_without_class(self) -> None:
        """Such a node runs no batch job. But a trace that names no class at all is not about classes."""
        bare = [name for name, (_, node) in self.nodes.items() if not _has_class(node)]
        if len(bare) < len(self.nodes):
            for name in bare:
                self.skipped["no class"].append((self.nodes.pop(name)[0], repr(name)))

    def notices(self) -> Iterator[str]:
        for reason, found in self.skipped.items():
            line, example = found[0]
            count = counted(len(found), "resource record")
            yield f"Skipped {count}: {reason} (first on line {line}: {example[:120]})."
        yield from self.remarks
        if self.no_effect:
            yield f"These fields of the resource trace have no effect: {', '.join(self.no_effect)}."

    def _note(self, record: Record) -> None:
        held = [name for name in _UNREAD if getattr(record, name).upper() not in _EMPTY]
        held += ["slots_used"] if record.slots_used not in (*_EMPTY, "1") else []
        held += ["classes"] if self.options.ignores("class") and parse_list(record.classes) else []
        held += ["speed"] if self.options.speed_feature and _relative_speed(record) else []
        self.no_effect |= dict.fromkeys(name.replace("_", " ") for name in held)
        if any(map(loses_unit, (record.swap, record.memory, record.disk))):
            self.remarks[f"{LOST_UNIT}."] = None


def _split_lines(text: str) -> Iterator[tuple[int, int, list[str]]]:
    """Each record's line number, version and fields."""
    version = VERSION
    for number, whole in enumerate(re.split(r"\r\n?|\n", text), start=1):
        line = re.split(r"(?:^|[\s;])#", whole.lstrip(_BOM), maxsplit=1)[0].strip(" \t;")
        if line.startswith("VERSION") and "COMPUTENODE" not in line.upper():
            version = trace_version(line)
        elif line.strip():
            yield number, version, [field.strip() for field in line.split(";" if ";" in line else None)]


def _check(version: int, fields: list[str]) -> Record:
    if version != VERSION:
        raise _UnusableError("another trace version", f"version {version}; only {VERSION} is read")
    if fields[0].upper() != "COMPUTENODE":
        raise _UnusableError("not a compute node", repr(fields[0]))
    if len(fields) != len(Record._fields):
        raise _UnusableError("wrong number of fields", f"{len(fields)} instead of {len(Record._fields)}")
    record = Record(*fields)
    if record.event.upper() not in IS_AVAILABLE:
        raise _UnusableError("unknown event", f"{record.event!r} is not one of {', '.join(IS_AVAILABLE)}")
    if not record.name:
        raise ValueError("the name is empty")
    if not parse_count(record.cpus):
        raise _UnusableError("no processors", repr(record.name))
    return record


def _node(record: Record, options: MauiOptions) -> Node:
    features = parse_list(record.features)
    prefix = options.speed_feature
    return Node(
        record.name,
        _resources(record, options),
        frozenset(features + parse_list(record.networks)),
        parse_name(record.os),
        parse_name(record.arch),
        speed=float(speed_among(features, prefix)) if prefix else _relative_speed(record),
        available=IS_AVAILABLE[record.event.upper()],
    )


def _resources(record: Record, options: MauiOptions) -> dict[str, int]:
    cpus = parse_count(record.cpus)
    sizes = {MEMORY: record.memory, DISK: record.disk, SWAP: record.swap}
    classes = {DEFAULT_CLASS: cpus} if options.ignores("class") else parse_counted(record.classes)
    last = record.speed_or_resources
    amounts = {
        CPUS: cpus,
        **{name: parse_maui_size(text) for name, text in sizes.items()},
        **{CLASS_SLOTS + name: count for name, count in classes.items()},
        **({} if last in _EMPTY or _is_number(last) else parse_generic_resources(last)),
    }
    return {name: amount for name, amount in amounts.items() if amount}


def _relative_speed(record: Record) -> float:
    """Maui's manual has a speed in field 18, and its source has generic resources. Both are read."""
    return float(record.speed_or_resources) if _is_number(record.speed_or_resources) else 0.0


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(r"\d{1,12}(\.\d*)?|\.\d+", text))


def _has_class(node: Node) -> bool:
    return any(name.startswith(CLASS_SLOTS) for name in node.resources)


def _partitions(nodes: tuple[Node, ...]) -> tuple[Partition, ...]:
    members = defaultdict(set)
    for node in nodes:
        marks = sorted(feature for feature in node.features if feature.startswith(PARTITION_FEATURE))
        for name in [mark.removeprefix(PARTITION_FEATURE) for mark in marks] or [DEFAULT_PARTITION]:
            members[name].add(node.name)
    return tuple(Partition(name, frozenset(names)) for name, names in members.items())
