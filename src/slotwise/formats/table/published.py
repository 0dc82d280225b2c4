"""The headings of published job tables, and the units in which they count.

Most follow a few patterns, such as `num_cores_req`. A data set whose words mean something else is known by
headings that only it has.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from slotwise.common.quantities import DAY, HOUR, MINUTE
from slotwise.formats.table.header import DURATIONS, SIZES, TIMES, WALLTIME, key_of


class Meaning(NamedTuple):
    name: str
    rank: int = 0
    """Of several headings for one name, the lowest counts."""
    unit: float | None = None
    """What a bare number counts, in the column's own unit. None if nothing says so."""
    is_per_cpu: bool = False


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
_COMPILED: Final = [
    (re.compile(pattern), Meaning(name, rank))
    for name, patterns in _PATTERNS.items()
    for rank, pattern in enumerate(patterns, 1)
]

_SWF: Final = {
    **dict.fromkeys(("requestednumberofprocessors", "reqnprocs"), Meaning("cpus")),
    **dict.fromkeys(("numberofallocatedprocessors", "nprocs"), Meaning("allocated_cpus")),
    **dict.fromkeys(("requestedmemory", "reqmemory"), Meaning("memory_mb", 0, _MEGABYTES["kb"], True)),
    **dict.fromkeys(("requestedtime", "reqtime"), Meaning("limit", 0, 1)),
    **dict.fromkeys(("queuenumber", "queueid"), Meaning("class")),
    **dict.fromkeys(("partitionnumber", "partitionid"), Meaning("used_partition")),
}
_PM100: Final = {
    **dict.fromkeys(("nodes", "reqnodes", "coresallocated", "cpusallocated")),  # lists
    "timelimit": Meaning("limit", 0, MINUTE),
    "memalloc": Meaning("memory_mb", 0, _MEGABYTES["gb"]),
}
_DATA_SETS: Final[dict[tuple[str, ...], dict[str, Meaning | None]]] = {
    ("requestednumberofprocessors",): {**_SWF},
    ("reqnprocs",): {**_SWF},  # the Grid Workloads Archive
    ("queuedtimestamp", "jobname"): {"jobname": Meaning("job_id")},  # ALCF
    ("wallclockreq", "memreq"): {"memreq": Meaning("memory_mb", 0, 1)},  # NREL's Eagle
    ("numcoresalloc", "numnodesalloc"): _PM100,
    ("numcpusalloc", "numnodesalloc", "cpusallocated"): _PM100,  # its first edition
    ("adt", "cnumr"): {  # Fugaku's F-DATA
        "adt": Meaning("submit"),
        "sdt": Meaning("start"),
        "edt": Meaning("end"),
        "elpl": Meaning("limit"),
        "cnumat": Meaning("allocated_cpus"),
        "cnumr": Meaning("asked_cpus"),
        "nnuma": Meaning("nodes"),
        "nnumr": Meaning("nodes", 1),
    },
    ("gpunum", "cpunum", "queue"): {"queue": None},  # Helios and Acme, where it is the wait
    ("cpumilli", "creationtime"): {  # Alibaba's pods
        "name": Meaning("job_id"),
        "cpumilli": Meaning("cpus", 0, 0.001),
        "scheduledtime": Meaning("start"),
        "deletiontime": Meaning("end"),
        "podphase": Meaning("status"),
    },
    ("timelimitraw",): {"timelimitraw": Meaning("limit", 0, MINUTE)},  # sacct
    ("timesubmit", "timelimit"): {"timelimit": Meaning("limit", 0, MINUTE)},  # a part of slurmdbd's table
    ("localjobid",): {"walltime": Meaning("run")},  # Open XDMoD
}


def published_meanings(headings: Sequence[str], own: Sequence[str | None]) -> list[Meaning | None]:
    """`own` has the headings that are spelt as Slotwise's columns, which outrank the patterns."""
    keys = list(map(key_of, headings))
    special = {
        key: meaning
        for signs, meanings in _DATA_SETS.items()
        if all(map(keys.__contains__, signs))
        for key, meaning in meanings.items()
    }
    return [
        special[key] if key in special else Meaning(name) if name else next(_meanings(heading), None)
        for heading, key, name in zip(headings, keys, own, strict=True)
    ]


def unit_of(word: str, name: str) -> float | None:
    """What one `word` is in the unit of the column `name`."""
    is_time = name in (*TIMES, *DURATIONS, WALLTIME)
    return (_SECONDS if is_time else _MEGABYTES if name in SIZES else {}).get(word.lower())


def last_word(heading: str) -> tuple[str, str]:
    """The rest, and the word that may be a unit, as in `mem_gb`, `WalltimeHours` or `Run time (min)`."""
    found = re.fullmatch(r"(.*(?:[\W_]|[a-z](?=[A-Z][a-z]{2}|[KMGT]i?B)))([A-Za-z]+)\W*", heading[:200])
    return (found[1], found[2]) if found else (heading, "")


def _meanings(heading: str) -> Iterator[Meaning]:
    rest, word = last_word(heading)
    stem, whole = key_of(rest), key_of(heading)
    for pattern, meaning in _COMPILED:
        if (unit := unit_of(word, meaning.name)) and pattern.fullmatch(stem):
            yield meaning._replace(unit=unit)
    yield from (meaning for pattern, meaning in _COMPILED if pattern.fullmatch(whole))
