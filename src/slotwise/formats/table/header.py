"""Finds a table's header among title lines, and decides which of Slotwise's columns each heading stands for.

A table that has the required columns under Slotwise's names is Slotwise's table. The headings of published
tables only add to it what it lacks. Any other, a foreign one, is read by those headings. What the caller
says with `--column` outranks both.

### The header

The header may stand anywhere in the first {_SEARCHED_LINES} lines, and have {MOST_COLUMNS} columns. Its
letter case, spaces and underscores do not matter, and common synonyms such as `submit_time`, `runtime`,
`ncpus` and `memory` work.

Six columns describe the whole file, and their first value counts. Parquet keeps them in its metadata. They
are `machine_cpus`; `epoch`, the Unix time of time 0; `timezone`; `since` and `until`,
[the period](#the-period) in seconds; and `queue_node`, the machine of the queue that wrote it, as in
`cpus=8 memory=16000 gpus=2`.

## Other tables

A table that lacks a required column is read by the headings of published job tables, such as these. In one
that has all four, they add only a missing limit, start, count of GPUs or nodes, memory, owner or partition.

- `job_id`: `job_number`, `local_job_id`, `jid`
- `submit`: `submission_time`, `arrival_time`, `time_submit`, `queued_timestamp`, `creation_time`
- `start` and `end`: `starting_time`, `time_start`, `finish_time`, `end_timestamp`, or else `wait_time`
- `queued` and `earliest_start`: `eligible_time`
- `run`: `execution_time`, `wallclock_used`, `duration`
- `limit`: `time_limit`, `requested_time`, `wallclock_req`
- `cpus`: `num_cores`, `cpu_num` or `slots`; or else what was given, as in `cores_used`; or else what was
  asked for, as in `processors_req`. `nodes` and `gpus` follow the same patterns.
- `memory_mb`: `mem_alloc` or `memory_req`, if the heading or the cells have a unit
- `user`, `group` and `account`: `user_id`, `owner`, `gid`, `project_name`
- `partition`, `status` and `used_hosts`: `queue` or `queue_name`, `state`, `nodelist`

A heading may end with its unit, as in `runtime_hours`, `Wait (min)` or `mem_gb`. Without one, times are
seconds. `walltime` is the run time beside a limit. Beside a run time, it is the limit unless it repeats the
run time. The command stops where two headings stand for one quantity, where `walltime` could be either, or
where the rows show that a bare column is not in seconds. A column that would only add to Slotwise's table is
left out with a note instead, as is a resource whose cells are mostly no amounts.

These data sets are known by their headings:

- In ALCF's job tables, `JOB_NAME` is the id.
- Of NREL's Eagle and Kestrel, Eagle's `mem_req` is the job's total in MB.
- In Marconi100's PM100, `time_limit` is in minutes and `mem_alloc` in GB.
- Fugaku's F-DATA has short names such as `adt` and `cnumat`. Its memory is not read.
- In Helios and Acme, `queue` is the wait, and is not read.
- In Alibaba's pods of 2023, `cpu_milli` rounds up to whole cpus, and a share of a GPU is a whole one.
- In Open XDMoD's export of jobs, `Wall Time` is the run time.
- SWF's and GWF's field names have memory in KB per processor. In Batsim's jobs, a resource is a cpu.
- MIT Supercloud's is [slurmdbd's job table](#saved-by-other-programs).

### Naming the columns

`--column NAME=HEADING` outranks all of that. NAME is a column of Slotwise's table, or `end` or `wait`, and
one heading may serve twice. `HEADING:UNIT` says what bare numbers count: `ms`, `s`, `min`, `h`, `days`, `B`,
`KB`, `MB`, `GB` or `TB`. With `NAME=`, no column is read as NAME, and with `job_id=` jobs are numbered by
their lines.
"""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Final, NamedTuple

from slotwise.common.quantities import DAY, HOUR, MINUTE, resource_name
from slotwise.common.text import and_more
from slotwise.errors import InputError
from slotwise.formats.history import COLUMNS, MILLISECONDS, REQUIRED, RESOURCE_PREFIX
from slotwise.model.resources import CPUS, GPUS
from slotwise.model.resources import SIZES as RESOURCE_SIZES

METADATA: Final = ("machine_cpus", "epoch", "timezone", "since", "until", "queue_node")
"""Columns that describe the whole history, since CSV has no other place for them."""
METADATA_PREFIX: Final = "slotwise."
"""Parquet keeps the same in its own metadata, under this prefix."""

TIMES: Final = ("submit", "start", "end", "earliest_start", "queued")
DURATIONS: Final = ("run", "limit", "cpu_seconds", "wait")
SIZES: Final = ("memory_mb", "disk_mb", "swap_mb")

WALLTIME: Final = "walltime"
"""Stands for a name while it is open whether the heading means `run` or `limit`."""

MOST_COLUMNS: Final = 1000
MOST_LISTED: Final = 30

_SEPARATORS: Final = ",;\t|"
_SEARCHED_LINES: Final = 100
_STAND_INS: Final = ("allocated_cpus", "asked_cpus")
_ADDED: Final = (
    *("limit", "start", "wait", "gpus", "nodes", "memory_mb"),
    *("user", "group", "account", "partition"),
)
"""What published headings may add to Slotwise's table."""


@dataclass(frozen=True)
class Header:
    headings: list[str]
    separator: str
    line: int


class Column(NamedTuple):
    """One of Slotwise's columns, and how to read it from a table."""

    name: str
    rank: int = 0
    """Of several headings for one name, the lowest counts."""
    unit: float | None = None
    """What a bare number counts, in the column's own unit. None if nothing says so."""
    is_per_cpu: bool = False
    """Then its unit applies to the job's total, so that it is rounded only once."""
    place: int = 0
    needs_unit: bool = False
    """Tables differ too much in its unit for bare numbers to be read."""
    is_optional: bool = False
    """Only its heading suggests it, and jobs can do without. It is left out if its cells do not fit."""


@dataclass(frozen=True)
class Naming:
    """Which of a table's columns are read, and as what."""

    headings: Sequence[str]
    columns: list[Column]
    is_foreign: bool = False
    ambiguous: Sequence[Column] = ()
    """Those that are not added to Slotwise's table, since another would stand for the same."""

    def flag(self, column: Column, unit: str = "") -> str:
        """The option that names this column so."""
        heading = self.headings[column.place] + (unit and f":{unit}")
        is_plain = heading.replace(":", "_").isidentifier()
        return f"--column {column.name}={heading if is_plain else repr(heading)}"


def find_header(head: bytes, missing: Callable[[list[str]], list[str]], least: int = 2) -> Header | None:
    """The first line that names every required column, or else the one that names most, if `least`."""
    best, fewest = None, len(REQUIRED) + 1 - least
    for header in _candidates(head):
        if (count := len(missing(header.headings))) < fewest:
            best, fewest = header, count
        if not fewest:
            break
    return best


def _candidates(head: bytes) -> Iterator[Header]:
    lines = re.split(rb"\r?\n|\r", head, maxsplit=_SEARCHED_LINES)[:_SEARCHED_LINES]
    for number, line in enumerate(lines, 1):
        text = line[: csv.field_size_limit()].decode(errors="replace")
        if not text.startswith("; "):  # an SWF comment may name its fields
            for separator in filter(text.__contains__, _SEPARATORS):
                cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True))
                yield Header([cell.strip() for cell in cells], separator, number)


def missing_columns(headings: Sequence[str], given: Mapping[str, str]) -> list[str]:
    """Of the required ones. It refuses nothing, for the headings may be just a line above the header."""
    names = meanings(headings)
    if _lacking(names) and len(headings) <= MOST_COLUMNS:
        names += [column.name for column in _published(headings)]
        names += ["run"] * (WALLTIME in names)
        names += [name for name, text in given.items() if _place(text, headings) is not None]
        names += ["job_id"] * (given.get("job_id") == "")
    return _lacking([*names, *(["cpus"] if set(names) & set(_STAND_INS) else [])])


def proper_names(given: Mapping[str, str]) -> dict[str, str]:
    """The caller's `columns`, by the names that Slotwise gives them."""
    proper = {}
    for word, heading in given.items():
        name = "wait" if _key_of(str(word)) == "wait" else meanings([str(word)])[0]
        if name in (None, "line") or not isinstance(heading, str):
            raise InputError(
                f"--column {word}={heading}: before the = stands one of Slotwise's columns, such as"
                f" {', '.join(REQUIRED)}, limit, start or user, and after it the table's heading"
            )
        proper[str(name)] = heading
    return proper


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


def _naming(headings: Sequence[str], given: Mapping[str, str]) -> Naming:
    chosen = [_chosen(name, text, headings) for name, text in given.items() if text]
    taken, places = {*given, *(_STAND_INS if "cpus" in given else ())}, {each.place for each in chosen}
    own = [Column(name, place=place) for place, name in enumerate(meanings(headings)) if name]
    is_foreign = bool(_lacking([column.name for column in own]))
    found = _published(headings) if is_foreign else own
    columns = chosen + [each for each in found if each.name not in taken and each.place not in places]
    if is_foreign:
        best = _best(_walltime_settled(columns, headings), headings, are_published=True)
        return Naming(headings, best, is_foreign=True)
    return _with_published(_best(columns, headings, are_published=False), headings, taken)


def _with_published(columns: list[Column], headings: Sequence[str], taken: set[str]) -> Naming:
    names, places = taken | {each.name for each in columns}, {each.place for each in columns}
    names |= {"wait"} if "start" in names else set()
    others = [] if len(places) == len(headings) else _published(headings)
    others = [each._replace(is_optional=True) for each in others if each.place not in places]
    # Beside a run time, `walltime` is the limit unless a plainer heading is.
    others += [each._replace(name="limit", rank=9) for each in others if each.name == WALLTIME]
    ambiguous: list[Column] = []
    for name in (name for name in _ADDED if name not in names):
        found = _first_in_rank(others, name, are_published=True)
        (columns if len(found) == 1 else ambiguous).extend(found)
    return Naming(headings, sorted(columns, key=lambda column: column.place), ambiguous=ambiguous)


def _chosen(name: str, text: str, headings: Sequence[str]) -> Column:
    if (place := _place(text, headings)) is None:
        raise ValueError(f"--column {name}={text}: the table has no such column, only {_shown(headings)}")
    if _key_of(text) == _key_of(headings[place]):
        return Column(name, unit=_unit_of(_last_word(headings[place])[1], name), place=place)
    if (unit := _unit_of(text.rpartition(":")[2].strip(), name)) is None:
        raise ValueError(
            f"--column {name}={text}: a time's unit is ms, s, min, h or days, and a size's B to TB"
        )
    return Column(name, unit=unit, place=place)


def _place(text: str, headings: Sequence[str]) -> int | None:
    keys = list(map(_key_of, headings))
    for heading in filter(None, (text, text.rpartition(":")[0])):
        if heading in headings:
            return headings.index(heading)
        if _key_of(heading) and _key_of(heading) in keys:
            return keys.index(_key_of(heading))
    return None


def _walltime_settled(columns: list[Column], headings: Sequence[str]) -> list[Column]:
    """Some tables call the time asked for so, and others the time used. It is whichever the table lacks."""
    names = {column.name for column in columns}
    open_names = [name for name in ("run", "limit") if name not in names]
    others = [column for column in columns if column.name != WALLTIME]
    walltime = next((column for column in columns if column.name == WALLTIME), None)
    if walltime is None or not open_names:
        return others
    if len(open_names) == 1:
        return [*others, walltime._replace(name=open_names[0])]
    if {"start", "end"} <= names:
        return [*others, walltime._replace(name="limit", is_optional=True)]
    either = (Naming(headings, []).flag(walltime._replace(name=name)) for name in open_names)
    problem = f"{headings[walltime.place]} could be the time that jobs ran or their limit"
    raise ValueError(f"{problem}; give {' or '.join(either)}")


def _best(columns: list[Column], headings: Sequence[str], are_published: bool) -> list[Column]:
    best = []
    for name in dict.fromkeys(column.name for column in columns):
        first, *others = _first_in_rank(columns, name, are_published)
        if others:
            named = ", ".join(headings[each.place] for each in (first, *others))
            fix = f"choose one with --column {name}=HEADING"
            raise ValueError(f"more than one column stands for {name} ({named}); {fix}")
        best.append(first)
    return sorted(best, key=lambda column: column.place)


def _first_in_rank(columns: list[Column], name: str, are_published: bool) -> list[Column]:
    """Of equal published headings, the first will do for text, such as a user's name or number."""
    named = [column for column in columns if column.name == name]
    lowest = min((column.rank for column in named), default=0)
    best = [column for column in named if column.rank == lowest]
    return best[:1] if are_published and name in COLUMNS and not COLUMNS[name].is_numeric() else best


def _require_columns(naming: Naming, given: Mapping[str, str]) -> None:
    names = {column.name for column in naming.columns} | ({"job_id"} & given.keys())
    if naming.is_foreign and names.intersection(_STAND_INS):
        names.add("cpus")
    if missing := _lacking(list(names)):
        by_line = ", or number the jobs by their lines with --column job_id=" * (missing[0] == "job_id")
        raise ValueError(
            f"the table has no column {' or '.join(missing)}; it needs {', '.join(REQUIRED)}. Say which of"
            f" its headings that is with --column {missing[0]}=HEADING{by_line}."
            f" It has {_shown(naming.headings)}"
        )


def _lacking(names: Sequence[str | None]) -> list[str]:
    """The required columns that are not among these."""
    derived = ["run"] if "start" in names and "end" in names else []
    return [name for name in REQUIRED if name not in names and name not in derived]


def _shown(headings: Sequence[str]) -> str:
    first = (heading[:40] for heading in headings[:MOST_LISTED] if heading)
    return ", ".join(first) + and_more(len(headings) - MOST_LISTED)


# Slotwise's own headings

_SYNONYMS: Final = {
    "job_id": ("id", "job"),
    "submit": ("submittime", "submitted"),
    "run": ("runtime", "elapsed", "duration"),
    "cpus": ("cpu", "ncpus", "cores", "procs"),
    "limit": ("timelimit",),
    "start": ("starttime",),
    "end": ("endtime",),
    "user": ("username",),
    "memory_mb": ("memory", "mem"),
    "disk_mb": ("disk",),
    "swap_mb": ("swap",),
    "gpus": ("gpu",),
}
_EXACT: Final = {name.replace("_", ""): name for name in (*COLUMNS, *METADATA, "end")}
_LOOSE: Final = {word: name for name, words in _SYNONYMS.items() for word in words}
_BUILT_IN: Final = {CPUS: "cpus", GPUS: "gpus"} | {size: f"{size}_mb" for size in RESOURCE_SIZES}


def meanings(headings: Sequence[str]) -> list[str | None]:
    """A synonym counts only where the column's own name is absent."""
    exact = _own_names(headings)
    free = {word: name for word, name in _LOOSE.items() if name not in exact}
    return [name or free.get(_key_of(heading)) for name, heading in zip(exact, headings, strict=True)]


def _own_names(headings: Sequence[str]) -> list[str | None]:
    return [_resource(heading) or _EXACT.get(_key_of(heading)) for heading in headings]


def _key_of(heading: str) -> str:
    """What is left of a heading without its letter case, its marks, and a unit of seconds."""
    return re.sub(r"[(\[](s|secs?|seconds)[)\]]|[\W_]", "", heading.lower())


def _resource(heading: str) -> str | None:
    match = re.fullmatch(rf"{RESOURCE_PREFIX}\s*(\S+)", heading.strip(), re.IGNORECASE)
    if not match:
        return None
    name = resource_name(match[1])
    return _BUILT_IN.get(name, RESOURCE_PREFIX + name)


# The headings of published tables. Most follow a few patterns, such as `num_cores_req`.

_SECONDS: Final = {
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "seconds", "timestamp", "epoch", "unix", "ts"), 1),
    **dict.fromkeys(("min", "mins", "minutes"), MINUTE),
    **dict.fromkeys(("h", "hr", "hrs", "hours"), HOUR),
    "days": DAY,
}
_MEGABYTES: Final = {"b": 2.0**-20, "bytes": 2.0**-20} | {
    prefix + suffix: 1024.0**power for power, prefix in enumerate("kmgt", -1) for suffix in ("b", "ib")
}

_ASKED: Final = "(?:req|request|requested|asked|required|resourcelist)"
_GIVEN: Final = "(?:alloc|allocated|used|resourcesused)"
_NUMBER: Final = "(?:n|nb|no|num|number|numof|numberof|total)?"
_COUNT: Final = "(?:num|count|cnt)?"
_CPUS: Final = "(?:cpus?|cores?|cpucores?|procs?|processors?|vcpus?)"
_AT: Final = "(?:time|timestamp|date|datetime|at)"
_WALL: Final = "(?:walltime|wallclock|wallclocktime)"
_MEMORY: Final = "(?:mem|memory|ram)"


def _either_side(word: str, noun: str) -> str:
    return f"{word}{noun}|{noun}{word}"


def _counted(noun: str, how: str = "") -> str:
    return _NUMBER + f"(?:{_either_side(how, _NUMBER + noun + _COUNT)})"


def _moment(event: str) -> str:
    return f"(?:job)?(?:{event}){_AT}?|time(?:{event})"


_PATTERNS: Final = {
    "job_id": ("jobid", "(?:local|cobalt|slurm)jobid|job(?:number|num|no)|idjob|jid", "id|job"),
    "submit": (
        _moment("submit|submitted|submission|sub|arrival|arrive"),
        f"(?:queued|creation|created|create){_AT}|ctime",
        "qtime",
    ),
    "start": (_moment("start|started|starting|begin"),),
    "end": (_moment("end|ended|ending|finish|finished|completion"),),
    "queued": (_moment("eligible"), "etime"),
    "wait": ("wait|waittime|waitingtime|queuewait|queuedwait",),
    "run": (
        "(?:job|actual)?(?:run|runtime|runningtime|executiontime|exectime)|elapsed(?:time|raw)?",
        f"{_either_side('(?:used|resourcesused|actual)', _WALL)}|wallduration|ruwallclock",
        "(?:job)?duration",
    ),
    "limit": (
        f"(?:time|runtime|{_WALL})?limit",
        _either_side(_ASKED, f"(?:time|runtime|{_WALL})"),
    ),
    WALLTIME: (_WALL,),
    "cpus": (_counted(_CPUS), _counted("slots")),
    "allocated_cpus": (f"(?!cpuused|usedcpu$)(?:{_counted(_CPUS, _GIVEN)})",),
    "asked_cpus": (_counted(f"(?:{_CPUS}|resources)", _ASKED),),
    "nodes": (_counted("nodes?", _GIVEN), f"(?!node$)(?:{_counted('nodes?')})", _counted("nodes?", _ASKED)),
    "gpus": (_counted("gpus?", "(?:alloc|allocated)"), _counted("gpus?"), _counted("gpus?", _ASKED)),
    "memory_mb": (_MEMORY, _either_side("(?:alloc|allocated)", _MEMORY), _either_side(_ASKED, _MEMORY)),
    "disk_mb": ("disk",),
    "swap_mb": ("swap",),
    "user": ("username|usr|owner", "(?:user|username)(?:id|hash|genid)|uid|iduser"),
    "group": ("groupname", "groupid|gid|idgroup"),
    "account": ("(?:account|project)(?:name)?", "(?:account|project)(?:name)?(?:id|hash|genid)"),
    "partition": ("partitionname", "queue|queuename|qname"),
    "status": ("(?:job|final|exit)?state|jobstatus",),
    "used_hosts": ("nodelist|hostlist",),
}

_SWF: Final = {
    **dict.fromkeys(("requestednumberofprocessors", "reqnprocs"), Column("cpus")),
    **dict.fromkeys(("numberofallocatedprocessors", "nprocs"), Column("allocated_cpus")),
    **dict.fromkeys(
        ("requestedmemory", "reqmemory"), Column("memory_mb", unit=_MEGABYTES["kb"], is_per_cpu=True)
    ),
    **dict.fromkeys(("requestedtime", "reqtime"), Column("limit", unit=1)),
    **dict.fromkeys(("queuenumber", "queueid"), Column("class")),
    **dict.fromkeys(("partitionnumber", "partitionid"), Column("used_partition")),
}
_PM100: Final = {
    **dict.fromkeys(("nodes", "reqnodes", "coresallocated", "cpusallocated")),  # lists
    "timelimit": Column("limit", unit=MINUTE),
    "memalloc": Column("memory_mb", unit=_MEGABYTES["gb"]),
}
_DATA_SETS: Final[dict[tuple[str, ...], dict[str, Column | None]]] = {
    ("requestednumberofprocessors",): {**_SWF},
    ("reqnprocs",): {**_SWF},  # the Grid Workloads Archive
    ("queuedtimestamp", "jobname"): {"jobname": Column("job_id")},  # ALCF
    ("wallclockreq", "memreq"): {"memreq": Column("memory_mb", unit=1)},  # NREL's Eagle
    ("numcoresalloc", "numnodesalloc"): _PM100,
    ("numcpusalloc", "numnodesalloc", "cpusallocated"): _PM100,  # its first edition
    ("adt", "cnumr"): {  # Fugaku's F-DATA
        "adt": Column("submit"),
        "sdt": Column("start"),
        "edt": Column("end"),
        "elpl": Column("limit"),
        "cnumat": Column("allocated_cpus"),
        "cnumr": Column("asked_cpus"),
        "nnuma": Column("nodes"),
        "nnumr": Column("nodes", rank=1),
    },
    ("gpunum", "cpunum", "queue"): {"queue": None},  # Helios and Acme, where it is the wait
    ("cpumilli", "creationtime"): {  # Alibaba's pods
        "name": Column("job_id"),
        "cpumilli": Column("cpus", unit=0.001),
        "scheduledtime": Column("start"),
        "deletiontime": Column("end"),
        "podphase": Column("status"),
    },
    ("timelimitraw",): {"timelimitraw": Column("limit", unit=MINUTE)},  # sacct
    ("timesubmit", "timelimit"): {"timelimit": Column("limit", unit=MINUTE)},  # a part of slurmdbd's table
    ("localjobid",): {"walltime": Column("run")},  # Open XDMoD
}
"""Those whose words mean something else, each known by headings that only it has."""


def _published(headings: Sequence[str]) -> list[Column]:
    """A known data set's own sense of a heading comes first, then Slotwise's names, then the patterns."""
    keys, own = list(map(_key_of, headings)), _own_names(headings)
    special = {
        key: column
        for signs, by_key in _DATA_SETS.items()
        if all(map(keys.__contains__, signs))
        for key, column in by_key.items()
    }
    columns = []
    for place, (heading, key, name) in enumerate(zip(headings, keys, own, strict=True)):
        if key in special:
            found = special[key]
        elif name and (name not in MILLISECONDS or name.removesuffix("_ms") in own):
            found = Column(name)
        else:
            found = next(_by_patterns(heading), None)
        if found:
            needs_unit = found.name == "memory_mb" and found.unit is None and found.rank > 1
            is_optional = found.name in ("gpus", "nodes", *SIZES)
            columns.append(found._replace(place=place, needs_unit=needs_unit, is_optional=is_optional))
    return columns


@cache
def _compiled_patterns() -> list[tuple[re.Pattern[str], Column]]:
    """Most histories need none, and are spared the time."""
    return [
        (re.compile(pattern), Column(name, rank))
        for name, patterns in _PATTERNS.items()
        for rank, pattern in enumerate(patterns, 1)
    ]


def _by_patterns(heading: str) -> Iterator[Column]:
    rest, word = _last_word(heading)
    stem, whole = _key_of(rest), _key_of(heading)
    for pattern, meaning in _compiled_patterns():
        if (unit := _unit_of(word, meaning.name)) and pattern.fullmatch(stem):
            yield meaning._replace(unit=unit)
    yield from (meaning for pattern, meaning in _compiled_patterns() if pattern.fullmatch(whole))


def _unit_of(word: str, name: str) -> float | None:
    """What one `word` is in the unit of the column `name`."""
    is_time = name in (*TIMES, *DURATIONS, WALLTIME)
    return (_SECONDS if is_time else _MEGABYTES if name in SIZES else {}).get(word.lower())


def _last_word(heading: str) -> tuple[str, str]:
    """The rest, and the word that may be a unit, as in `mem_gb`, `WalltimeHours` or `Run time (min)`."""
    found = re.fullmatch(r"(.*(?:[\W_]|[a-z](?=[A-Z][a-z]{2}|[KMGT]i?B)))([A-Za-z]+)\W*", heading[:200])
    return (found[1], found[2]) if found else (heading, "")
