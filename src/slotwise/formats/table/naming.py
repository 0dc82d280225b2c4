"""Decides which of a table's columns stands for which of Slotwise's.

A table that has the required columns under Slotwise's names is Slotwise's table. The headings of published
tables only add to it what it lacks. Any other, a foreign one, is read by those headings. What the caller
says with `--column` outranks both.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Final, NamedTuple

from slotwise.errors import InputError
from slotwise.formats.history import COLUMNS, MILLISECONDS, REQUIRED
from slotwise.formats.table.header import MOST_COLUMNS, WALLTIME, key_of, lacking, meanings, own_names

MOST_LISTED: Final = 30
_STAND_INS: Final = ("allocated_cpus", "asked_cpus")
_ADDED: Final = (
    "limit",
    "start",
    "wait",
    "gpus",
    "nodes",
    "memory_mb",
    "user",
    "group",
    "account",
    "partition",
)
"""What published headings may add to Slotwise's table."""


class Column(NamedTuple):
    name: str
    place: int
    unit: float | None = None
    """What a bare number counts, in the column's own unit. None if nothing says so."""
    is_per_cpu: bool = False
    """Then its unit applies to the job's total, so that it is rounded only once."""
    needs_unit: bool = False
    """Tables differ too much in its unit for bare numbers to be read."""
    is_optional: bool = False
    """Only its heading suggests it, and jobs can do without. It is left out if its cells do not fit."""


@dataclass(frozen=True)
class Naming:
    headings: Sequence[str]
    columns: list[Column]
    is_foreign: bool = False
    rivals: Sequence[Column] = ()
    """Those that are not added to Slotwise's table, since another would stand for the same."""

    def flag(self, column: Column, unit: str = "") -> str:
        """The option that names this column so."""
        heading = self.headings[column.place] + (unit and f":{unit}")
        is_plain = heading.replace(":", "_").isidentifier()
        return f"--column {column.name}={heading if is_plain else repr(heading)}"


def name_columns(
    headings: Sequence[str], given: Mapping[str, str], source: str, line: int | None = None
) -> Naming:
    """`given` has a heading, with or without `:UNIT`, for each name that the caller chose."""
    if len(headings) > MOST_COLUMNS:
        raise InputError(f"the table has more than {MOST_COLUMNS} columns", source, line)
    try:
        naming = _naming(headings, given)
        _require_columns(naming, given)
    except ValueError as error:
        raise InputError(str(error), source, line) from None
    return naming


def missing_columns(headings: Sequence[str], given: Mapping[str, str]) -> list[str]:
    """Of the required ones. It refuses nothing, for the headings may be just a line above the header."""
    names = meanings(headings)
    if lacking(names) and len(headings) <= MOST_COLUMNS:
        names += [column.name for _, column in _published(headings)]
        names += ["run"] * (WALLTIME in names)
        names += [name for name, text in given.items() if _place(text, headings) is not None]
        names += ["job_id"] * (given.get("job_id") == "")
    return lacking([*names, *(["cpus"] if set(names) & set(_STAND_INS) else [])])


def proper_names(given: Mapping[str, str]) -> dict[str, str]:
    """The caller's `columns`, by the names that Slotwise gives them."""
    proper = {}
    for word, heading in given.items():
        name = "wait" if key_of(str(word)) == "wait" else meanings([str(word)])[0]
        if name in (None, "line") or not isinstance(heading, str):
            raise InputError(
                f"--column {word}={heading}: before the = stands one of Slotwise's columns, such as"
                f" {', '.join(REQUIRED)}, limit, start or user, and after it the table's heading"
            )
        proper[str(name)] = heading
    return proper


def _naming(headings: Sequence[str], given: Mapping[str, str]) -> Naming:
    chosen = [_chosen(name, text, headings) for name, text in given.items() if text]
    taken, places = {*given, *(_STAND_INS if "cpus" in given else ())}, {each.place for each in chosen}
    own = [(0, Column(name, place)) for place, name in enumerate(meanings(headings)) if name]
    is_foreign = bool(lacking([column.name for _, column in own]))
    found = _published(headings) if is_foreign else own
    ranked = [(0, each) for each in chosen]
    ranked += [each for each in found if each[1].name not in taken and each[1].place not in places]
    if is_foreign:
        return Naming(headings, _best(_walltime_settled(ranked, headings), headings, True), True)
    return _with_published(_best(ranked, headings, False), headings, taken)


def _with_published(columns: list[Column], headings: Sequence[str], taken: set[str]) -> Naming:
    names, places = taken | {each.name for each in columns}, {each.place for each in columns}
    names |= {"wait"} if "start" in names else set()
    others = [] if len(places) == len(headings) else _published(headings)
    others = [(rank, each) for rank, each in others if each.place not in places]
    # Beside a run time, `walltime` is the limit unless a plainer heading is.
    others += [(9, each._replace(name="limit")) for _, each in others if each.name == WALLTIME]
    rivals: list[Column] = []
    for name in (name for name in _ADDED if name not in names):
        found = [each._replace(is_optional=True) for each in _first_in_rank(others, name, True)]
        columns, rivals = (columns + found, rivals) if len(found) == 1 else (columns, rivals + found)
    return Naming(headings, sorted(columns, key=lambda column: column.place), rivals=rivals)


def _published(headings: Sequence[str]) -> list[tuple[int, Column]]:
    from slotwise.formats.table.published import published_meanings

    own = own_names(headings)
    own = [None if name in MILLISECONDS and name.removesuffix("_ms") not in own else name for name in own]
    ranked = []
    for place, each in enumerate(published_meanings(headings, own)):
        if each:
            needs_unit = each.name == "memory_mb" and each.unit is None and each.rank > 1
            is_optional = each.name in ("gpus", "nodes", "memory_mb", "disk_mb", "swap_mb")
            column = Column(each.name, place, each.unit, each.is_per_cpu, needs_unit, is_optional)
            ranked.append((each.rank, column))
    return ranked


def _chosen(name: str, text: str, headings: Sequence[str]) -> Column:
    from slotwise.formats.table.published import last_word, unit_of

    if (place := _place(text, headings)) is None:
        raise ValueError(f"--column {name}={text}: the table has no such column, only {_listed(headings)}")
    if key_of(text) == key_of(headings[place]):
        return Column(name, place, unit_of(last_word(headings[place])[1], name))
    if (unit := unit_of(text.rpartition(":")[2].strip(), name)) is None:
        raise ValueError(
            f"--column {name}={text}: a time's unit is ms, s, min, h or days, and a size's B to TB"
        )
    return Column(name, place, unit)


def _place(text: str, headings: Sequence[str]) -> int | None:
    keys = list(map(key_of, headings))
    for heading in filter(None, (text, text.rpartition(":")[0])):
        if heading in headings:
            return headings.index(heading)
        if key_of(heading) and key_of(heading) in keys:
            return keys.index(key_of(heading))
    return None


def _walltime_settled(ranked: list[tuple[int, Column]], headings: Sequence[str]) -> list[tuple[int, Column]]:
    """Some tables call the time asked for so, and others the time used. It is whichever the table lacks."""
    open_names = [name for name in ("run", "limit") if all(column.name != name for _, column in ranked)]
    others = [each for each in ranked if each[1].name != WALLTIME]
    walltimes = [column for _, column in ranked if column.name == WALLTIME]
    if walltimes and len(open_names) > 1:
        if {"start", "end"} <= {column.name for _, column in ranked}:
            return [*others, (0, walltimes[0]._replace(name="limit", is_optional=True))]
        either = (Naming(headings, []).flag(walltimes[0]._replace(name=name)) for name in open_names)
        problem = f"{headings[walltimes[0].place]} could be the time that jobs ran or their limit"
        raise ValueError(f"{problem}; give {' or '.join(either)}")
    return others + [(0, column._replace(name=name)) for column in walltimes[:1] for name in open_names]


def _best(ranked: list[tuple[int, Column]], headings: Sequence[str], is_foreign: bool) -> list[Column]:
    best = []
    for name in dict.fromkeys(column.name for _, column in ranked):
        first, *others = _first_in_rank(ranked, name, is_foreign)
        if others:
            named = ", ".join(headings[each.place] for each in (first, *others))
            advice = f"choose one with --column {name}=HEADING"
            raise ValueError(f"more than one column stands for {name} ({named}); {advice}")
        best.append(first)
    return sorted(best, key=lambda column: column.place)


def _first_in_rank(ranked: list[tuple[int, Column]], name: str, are_published: bool) -> list[Column]:
    """Of equal published headings, the first will do for text, such as a user's name or number."""
    rivals = [(rank, column) for rank, column in ranked if column.name == name]
    best = [column for rank, column in rivals if rank == min(rank for rank, _ in rivals)]
    return best[:1] if are_published and name in COLUMNS and not COLUMNS[name].is_numeric() else best


def _require_columns(naming: Naming, given: Mapping[str, str]) -> None:
    names = {column.name for column in naming.columns} | ({"job_id"} & given.keys())
    if naming.is_foreign and names.intersection(_STAND_INS):
        names.add("cpus")
    if missing := lacking(list(names)):
        by_line = ", or number the jobs by their lines with --column job_id=" * (missing[0] == "job_id")
        raise ValueError(
            f"the table has no column {' or '.join(missing)}; it needs {', '.join(REQUIRED)}. Say which of"
            f" its headings that is with --column {missing[0]}=HEADING{by_line}."
            f" It has {_listed(naming.headings)}"
        )


def _listed(headings: Sequence[str]) -> str:
    more = f" and {len(headings) - MOST_LISTED} more" if len(headings) > MOST_LISTED else ""
    return ", ".join(heading[:40] for heading in headings[:MOST_LISTED] if heading) + more
