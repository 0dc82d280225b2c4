"""Turns the throttles of USERCFG, GROUPCFG, ACCOUNTCFG, CLASSCFG and QOSCFG into the `[limits]` table."""

from collections.abc import Callable
from functools import partial
from typing import Any, Final

from slotwise.formats.maui.config_priority import CREDENTIALS, credential_sections
from slotwise.formats.maui.config_text import Parameters, Section, seconds
from slotwise.formats.maui.tokens import parse_count, parse_size
from slotwise.formats.settings.policy import UNLIMITED

_THROTTLES: Final[dict[str, tuple[str, Callable[[str], int]]]] = {
    "MAXJOB": ("jobs", parse_count),
    "MAXPROC": ("cpus", parse_count),
    "MAXNODE": ("nodes", parse_count),
    "MAXPE": ("equivalents", parse_count),
    "MAXPS": ("cpu_time", seconds),
    "MAXWC": ("time", seconds),
    "MAXMEM": ("memory", parse_size),
}


def limits_table(parameters: Parameters) -> dict[str, Any]:
    tables: dict[str, dict[str, Any]] = {}
    with_soft_limit: list[str] = []
    for prefix, kind in CREDENTIALS.items():
        for name, section in credential_sections(parameters, prefix).items():
            most = _throttles(section, "")
            if per_user := _throttles(section, "PERUSER") | _throttles(section, "[USER]"):
                most["per_user"] = per_user
            if most:
                tables.setdefault(kind, {})[name] = most
            entries = section.entries.values()
            with_soft_limit += [
                e.label for e in entries if e.used and e.attribute[:3] == "MAX" and "," in e.value
            ]
    if with_soft_limit:
        more = f" and {len(with_soft_limit) - 1:,} more" if with_soft_limit[1:] else ""
        parameters.notices.append(
            f"Of a soft and a hard limit, the hard one holds: {with_soft_limit[0]}{more}."
        )
    return tables


def _throttles(section: Section, suffix: str) -> dict[str, Any]:
    """A limit of 0 is none of its own, so that of DEFAULT holds."""
    found = {
        key: section.get(name + suffix, partial(_hard, parse)) for name, (key, parse) in _THROTTLES.items()
    }
    return {key: amount for key, amount in found.items() if amount}


def _hard(parse: Callable[[str], int], text: str) -> int | str:
    amounts: list[int | str] = [UNLIMITED if part == "-1" else parse(part) for part in text.split(",", 1)]
    return amounts[-1]
