"""ClassAds as plain rows. Whoever wrote an ad chose its values, so any may be missing or of any type."""

from typing import Any, Final

from slotwise.model.resources import LARGEST_AMOUNT

Row = dict[str, object]

UNEVALUATED: Final = "Start"
"""Its value depends on the job, so all that matters is whether it is a constant."""


def rows_of(ads: list[Any], names: list[str]) -> list[Row]:
    """Numbers and text, under these spellings of the names. Other values are left out."""
    spellings = {key: name for name in names for key in (name, name.lower())}
    rows: list[Row] = []
    for ad in ads:
        row: Row = {}
        for key in ad:
            name = spellings.get(key) or spellings.get(key.lower())
            if name is not None:
                value = _value(ad, name)
                if value is not None:
                    row[name] = value
        rows.append(row)
    return rows


def _value(ad: Any, name: str) -> object:
    try:
        value = ad[name]
        if _is_plain(value):
            return value
        if name == UNEVALUATED:
            return "an expression"
        value = ad.eval(name)
    except Exception:  # text that is not UTF-8, say: one job must not hide its schedd's others
        return None
    return value if _is_plain(value) else None


def _is_plain(value: object) -> bool:
    kind = type(value)  # Undefined and Error are of a subclass of int
    return kind is int or kind is str or kind is float or kind is bool


def number(row: Row, name: str, default: int = 0) -> int:
    value = row.get(name)
    if isinstance(value, int):
        return min(value, LARGEST_AMOUNT) if value >= 0 else default
    if isinstance(value, float) and 0 <= value <= LARGEST_AMOUNT:
        return int(value)
    return default


def text(row: Row, name: str) -> str:
    value = row.get(name)
    return "" if value is None else str(value)
