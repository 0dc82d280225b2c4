"""Writes tables of settings as TOML."""

import json
import re
from collections.abc import Mapping

NamedTables = Mapping[str, Mapping[str, Mapping[str, object]]]
"""As in `[nodes.NAME]`: by kind, then by name, then by key."""


def as_toml(tables: NamedTables) -> str:
    return "".join(
        f"\n[{kind}.{_key(name)}]\n" + "".join(f"{key} = {_value(value)}\n" for key, value in table.items())
        for kind, named in tables.items()
        for name, table in named.items()
    )


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_key(key)} = {_value(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
