"""Quantities as people like to read them. One that is not known is a dash."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, Final

from slotwise.common.text import counted

UNKNOWN: Final = "-"
MOST_CHANGE: Final = 10
"""A wait that grows by so many times itself is better told by the time that it gains."""

Formatter = Callable[[float | None], str]

_PAIRS: Final = (("d", 86400, "h", 3600), ("h", 3600, "m", 60), ("m", 60, "s", 1))


def _or_unknown(formatter: Callable[[float], str]) -> Formatter:
    return wraps(formatter)(lambda value: UNKNOWN if value is None else formatter(value))


@_or_unknown
def duration(seconds: float) -> str:
    """In its two largest units: 45s, 12m 05s, 3h 20m, 2d 04h, 120d."""
    if seconds >= 100 * 86400:
        return f"{round(seconds / 86400):,}d"
    for large, large_size, small, small_size in _PAIRS:
        whole, rest = divmod(round(seconds / small_size), large_size // small_size)
        if whole:
            return f"{whole}{large} {rest:02}{small}"
    return f"{round(seconds)}s"


@_or_unknown
def brief_duration(seconds: float) -> str:
    """In one unit: 45s, 64m, 2.1h, 17h, 5.7d."""
    for unit, size in (("s", 1), ("m", 60), ("h", 3600)):
        if seconds < 100 * size:
            return brief(seconds / size) + unit
    return brief(seconds / 86400) + "d"


def round_duration(seconds: int) -> str:
    """In the largest unit that divides it: 90s, 10m, 12h, 3d."""
    return next(
        (f"{seconds // size}{unit}" for unit, size, _, _ in _PAIRS if not seconds % size), f"{seconds}s"
    )


@_or_unknown
def brief(value: float) -> str:
    """In four characters at most: 0.7, 3, 42, 950, 1.2k, 38M."""
    for prefix in ("", "k", "M", "G", "T", "P"):
        if value < 999.5:
            return f"{value:.{1 if value < 9.95 else 0}f}".removesuffix(".0") + prefix
        value /= 1000
    return f"{value:.0f}E"


@_or_unknown
def brief_hours(seconds: float) -> str:
    return brief(seconds / 3600)


@_or_unknown
def brief_percent(share: float) -> str:
    return f"{share:.0%}"


@_or_unknown
def count(value: float) -> str:
    return f"{value:,.0f}"


@_or_unknown
def hours(seconds: float) -> str:
    return f"{seconds / 3600:,.{1 if seconds < 36000 else 0}f}"


@_or_unknown
def gigabyte_hours(megabyte_seconds: float) -> str:
    return hours(megabyte_seconds / 1024)


@_or_unknown
def ratio(value: float) -> str:
    return f"{value:,.2f}"


@_or_unknown
def percent(share: float) -> str:
    return f"{share:.1%}"


@_or_unknown
def change(share: float) -> str:
    """With its sign: +12%, -0.4%, 0%."""
    return "0%" if abs(share) < 0.0005 else f"{share:+,.{1 if abs(share) < 0.0995 else 0}%}"


@_or_unknown
def size(megabytes: float) -> str:
    unit, scale = next(
        (each for each in (("TB", 1 << 20), ("GB", 1 << 10)) if megabytes >= each[1]), ("MB", 1)
    )
    return f"{megabytes / scale:,.1f}".removesuffix(".0") + f" {unit}"


def machine(totals: Mapping[str, int | None]) -> str:
    cpus = counted(totals["cpus"] or 0, "cpu")
    if not totals["nodes"]:
        return cpus
    memory = size(totals["memory_mb"]) if totals["memory_mb"] else ""
    gpus = counted(totals["gpus"], "GPU") if totals["gpus"] else ""
    return f"{counted(totals['nodes'], 'node')} ({', '.join(filter(None, (cpus, memory, gpus)))})"


def size_name(row: Mapping[str, Any]) -> str:
    least, most = row["min_cpus"], row["max_cpus"]
    return str(most) if least == most else f"{least}-{most}"
