"""The tables of slotwise.toml, from the Structs into which they are decoded."""

import ast
import json
from dataclasses import asdict
from typing import Any, Final

import msgspec

from slotwise.model.policy import EVERY_JOB, PRESETS, Policy

from .fields import field_table, type_words
from .markdown import anchor, code, paragraphs, table
from .source import definition, required, value_of

_TOP: Final = "inputs.cluster_file.Tables"
TABLES: Final = {
    "Top-level keys": _TOP,
    "`[nodes.NAME]`": "formats.settings.nodes.NodeGroup",
    "`[nodes.NAME.slots.TYPE]`": "formats.settings.slots.SlotTable",
    "`[partitions.NAME]`": "formats.settings.nodes.PartitionTable",
    "`[local]`": "formats.settings.nodes.LocalTable",
    "`[queue]`": "formats.settings.nodes.QueueTable",
    "`[policy]`": "formats.settings.policy.PolicyTable",
    "`[priority]`": "formats.settings.policy.PriorityTable",
    "`[priority.size]`": "formats.settings.policy.SizeTable",
    "`[limits.KIND]`": "formats.settings.policy.LimitTable",
    "`[reservations.NAME]`": "formats.settings.policy.ReservationTable",
    "`[outages.NAME]`": "formats.settings.policy.OutageTable",
    "`[closed_hours.NAME]`": "formats.settings.policy.ClosedHoursTable",
    "`[classes.NAME]`": "formats.settings.classes.ClassTable",
    "`[nodepools.NAME]`": "formats.settings.classes.NodePoolTable",
    "`[maui]`": "formats.maui.syntax.MauiOptions",
    "`[pilots]`": "formats.settings.pilots.PilotsTable",
    "`[sites.NAME]`": "formats.settings.pilots.Site",
    "`[pilots.file]`": "formats.settings.pilots.FileTable",
    "`[pilots.htcondor]`": "formats.settings.pilots.PoolTable",
    "`[pilots.dask]`": "formats.settings.pilots.DaskTable",
    "`[pilots.swift]`": "formats.settings.pilots.SwiftTable",
    "`[pilots.discovery]`": "formats.settings.pilots.DiscoveryTable",
}
_DECODED_LATER: Final = ("formats.settings.classes._Layer", "formats.settings.pilots.PilotSettings")
"""These have the types of the top level's keys that are `Any`."""
_DEFAULTS: Final = {"`[policy]`": Policy(), "`[priority]`": Policy().priority}
"""What a key that is left as None comes to."""
_UNLISTED: Final = "a table that TABLES lacks"
_WORDS: Final = {
    **{path: f"[table]({anchor(heading)})" for heading, path in TABLES.items()},
    **dict.fromkeys(("Duration", "_Time", "_grace"), "duration"),
    **dict.fromkeys(("Size", "_Size"), "size"),
    **dict.fromkeys(("parse_version", "parse_target", "span_of_days", "tzinfo"), "text"),
    "None": "",
    "dict": "table",
    "class": _UNLISTED,
    "DurationOrOff": "duration or `off`",
    "HostList": "hosts",
    "parse_devices": "count or ids",
    "_depth": "integer or `all`",
    "_moment": "date or time",
    "_time_of_day": "time of day",
    "_Asked": "part",
    "_Undecoded": "[table](#nodesnameslotstype)",
    "LimitTables": "[table](#limitskind)",
    "Amounts": "table",
    "SiteTemplate": "[table](#sitesname)",
}


def tables(*headings: str) -> str:
    return paragraphs(*map(_table, headings))


def _table(heading: str) -> str:
    struct = definition(TABLES[heading])
    members = typed = struct.members()
    for later in _DECODED_LATER if struct.path == _TOP else ():
        typed = typed | definition(later).members()
    words = _WORDS | ({"_Size": "part"} if "slots" in heading else {})
    rows = []
    for field in msgspec.structs.fields(value_of(struct.path)):
        key, node = field.name, typed[field.name].annotation
        while isinstance(node, ast.Subscript) and ast.unparse(node.value) == "dict":
            assert isinstance(node.slice, ast.Tuple)
            name, node = node.slice.elts
            key += ".NAME" if ast.unparse(name) == "str" else ".KIND"
        kind = type_words(node, typed[field.name].module, words)
        required("" if _UNLISTED in kind else kind, f"the type of {heading} {key}")
        default = getattr(_DEFAULTS.get(heading), field.name, field.default)
        shown = "required" if field.required else _written(default, kind)
        rows.append((f"`{key}`", kind, shown, members[field.name].described()))
    keys = field_table(["Key", "Type", "Default", "Meaning"], rows)
    return paragraphs(f"## {heading}", struct.described(), keys, _presets() * (heading == "`[policy]`"))


def _written(value: Any, kind: str) -> str:
    """Empty for a default that stands for none."""
    if value in ("", ()) or not isinstance(value, int | float | str | tuple) or kind == "part":
        return ""
    if kind.startswith("duration") and isinstance(value, int) and value:
        unit, seconds = next(
            each for each in zip("dhms", (86_400, 3600, 60, 1), strict=True) if not value % each[1]
        )
        value = f"{value // seconds}{unit}"
    if value == 0 and kind not in ("integer", "number", "boolean"):
        return '`"off"`' if "off" in kind else ""
    return code([json.dumps("all" if value == EVERY_JOB else value).removesuffix(".0")])


def _presets() -> str:
    usual = asdict(Policy())
    rows = []
    for name, preset in PRESETS.items():
        changed = {key: value for key, value in asdict(preset).items() if value != usual[key]}
        weights = changed.pop("priority", {}).get("fair_share", {})
        changed |= {f"priority.fair_share.{kind}": weight for kind, weight in weights.items()}
        kinds = {"starvation_guard": "duration"}
        keys = (f"`{key} = {_written(value, kinds.get(key, 'number'))[1:]}" for key, value in changed.items())
        rows.append((f"`{name}`", ", ".join(keys) or "The defaults"))
    return table(["Preset", "Keys"], rows)
