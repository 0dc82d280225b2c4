"""sacct's fields, by their names in lower case: which a history needs, and which an export has."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Final

EXPORTED: Final = (
    "JobID,User,Group,Account,Partition,QOS,Submit,Eligible,Start,End,ElapsedRaw,TimelimitRaw,State,"
    "NNodes,NCPUS,ReqCPUS,ReqMem,AllocTRES,NodeList,Flags"
)
"""Names and comments are left out, since they may hold separators and line breaks."""
OPTIONS: Final = "-a -X -D -P --noconvert"
COMMAND: Final = f"SLURM_TIME_FORMAT=%s sacct {OPTIONS} -S now-30days -E now -o {EXPORTED} > jobs.txt"
OF_STEPS: Final = "TotalCPU,MaxRSS,NTasks,TRESUsageInTot"
"""What jobs really used. With -X, sacct leaves them empty."""
XDMOD: Final = (
    *("jobid", "jobidraw", "cluster", "partition", "qos", "account", "group", "gid", "user", "uid"),
    *("submit", "eligible", "start", "end", "elapsed", "exitcode", "state", "nnodes", "ncpus", "reqcpus"),
    *("reqmem", "reqtres", "alloctres", "timelimit", "nodelist", "jobname"),
)
TIMES: Final = ("submit", "eligible", "start", "end")
NAMES: Final = ("user", "group", "account", "qos", "partition", "cluster", "reservation")
OF_USAGE: Final = ("suspended", "ntasks", "tresusageintot")
"""Other tables have such headings too, so they are no sign of sacct."""
SOURCES: Final = {
    "id": ("jobidslurm", "jobid", "jobidraw"),
    **{name: (name,) for name in (*TIMES, *NAMES, "state", "nodelist", "flags", "totalcpu")},
    **{name: (name,) for name in ("constraints", "licenses", "maxrss", *OF_USAGE)},
    "reqmem": ("allocmem", "reqmem"),
    "user": ("user", "uid"),
    "group": ("group", "gid"),
    "elapsed": ("elapsedraw", "elapsed"),
    "limit": ("timelimitraw", "timelimit"),
    "cpus": ("alloccpus", "ncpus"),
    "nodes": ("allocnodes", "nnodes", "reqnodes"),
    "reqcpus": ("reqcpus", "reqtres"),
    "asked": ("reqtres",),
    "tres": ("alloctres", "reqtres"),
    "gres": ("allocgres", "reqgres", "ngpus"),
}
"""For each fact, the fields that tell it, the best first. JobIDSlurm, AllocMem and NGpus are slurm2sql's."""
IN_DATABASE: Final = {
    **{f"time{name}": name for name in TIMES},
    "idjob": "jobidraw",
    "iduser": "uid",
    "idgroup": "gid",
    "timelimit": "timelimitraw",
    "tresalloc": "alloctres",
    "tresreq": "reqtres",
    "cpusreq": "reqcpus",
    "nodesalloc": "allocnodes",
    "flags": "flagbits",
}
"""The columns of slurmdbd's job table, which some data sets publish, as sacct's fields."""
FREE_TEXT: Final = frozenset(
    ("jobname", "comment", "admincomment", "systemcomment", "constraints", "container", "extra", "workdir")
) | {"submitline", "stdin", "stdout", "stderr", "wckey", "mcslabel", "licenses"}
"""sacct escapes nothing, so these may hold separators and line breaks."""
KNOWN: Final = FREE_TEXT.union(XDMOD, *SOURCES.values(), ("cputime", "cputimeraw", "priority")) - {*OF_USAGE}
_NEEDS: Final = {
    "JobID": [{"jobid"}, {"jobidraw"}],
    "Submit": [{"submit"}, {"eligible"}],
    "Elapsed": [{"start", "end"}, {"elapsed"}, {"elapsedraw"}],
    "NCPUS": [{name} for name in (*SOURCES["cpus"], "reqcpus", *SOURCES["tres"])],
}


def wanted(fields: Collection[str]) -> list[str]:
    """The best field that an export has for each fact."""
    best = (next((name for name in names if name in fields), None) for names in SOURCES.values())
    return [name for name in dict.fromkeys(best) if name]


def lacking(fields: Collection[str]) -> list[str]:
    return [need for need, ways in _NEEDS.items() if not any(way.issubset(fields) for way in ways)]


def export_again(problem: str) -> str:
    return f"{problem}. Export the history with: {COMMAND}"


# The header

SEARCHED_LINES: Final = 100
LONGEST_HEADER: Final = 1 << 14
RULER: Final = r"^ *-+( +-+)+ *$"
_TIME: Final = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d|\d{10}"
_HEADERLESS: Final = (
    XDMOD,
    tuple(name for name in XDMOD if name != "qos"),  # before XDMoD 10
    (*XDMOD[:4], *XDMOD[5:21], "reqgres", *XDMOD[21:]),  # before Slurm 20.11
    (*XDMOD[:4], *XDMOD[5:21], "reqgres", "reqtres", *XDMOD[23:]),
    tuple(EXPORTED.lower().split(",")),
)
_CELL_FORMS: Final = {
    "submit": _TIME,
    **dict.fromkeys(TIMES[1:], f"{_TIME}|None|Unknown"),
    **dict.fromkeys(("reqtres", "alloctres"), r"(\S+=\S+)?"),
    **dict.fromkeys(("timelimit", "timelimitraw"), r"[\d:-]+|UNLIMITED|Partition_Limit|INVALID"),
    "jobid": r"\d\S*",
    "state": "[A-Z].*",
}
_UNUSABLE: Final = {
    rb"\s*\d[\w.+]*(\||  )[^\n]*\b(COMPLETED|FAILED|CANCELLED|TIMEOUT|RUNNING|PENDING)\b": (
        "this looks like the output of sacct, but no header names its columns"
    ),
    rb"\s*JobId=\d+ .*JobName=": "this is the output of scontrol, which forgets jobs soon after they end",
    rb"\s*JOBID +PARTITION ": "this is the output of squeue, which lists no past jobs",
}


@dataclass(frozen=True)
class ExportLayout:
    """The fields of an export, and how they are set apart."""

    fields: tuple[str, ...]
    separator: str
    """Empty for fixed width."""
    header: str = ""
    """At a fixed width, the same fields may be set out differently."""
    is_database: bool = False
    """It is slurmdbd's own table."""


def parse_header(text: str) -> ExportLayout | None:
    """A line is a header if sacct's field names make up much of it."""
    text = text[:LONGEST_HEADER].strip("\ufeff\r").removeprefix("#")
    between = re.search(r"[A-Za-z]\"? *([^\w\s\"%]+|[\t\x1c-\x1f]) *\"?[A-Za-z]", text)
    separator = between[1] if between else ""
    return layout_of(text.split(separator) if separator else text.split(), separator, text)


def layout_of(headings: list[str], separator: str, header: str) -> ExportLayout | None:
    fields = tuple(re.sub(r'[ "_]|%.*', "", cell).lower() for cell in headings)
    if is_database := "idjob" in fields and "timesubmit" in fields:
        fields = tuple(IN_DATABASE.get(field, field) for field in fields)
    are_words = all(re.fullmatch(r"[\w +()/:-]*", field) for field in fields)
    if not are_words or len(KNOWN.intersection(fields)) < max(2, len(set(fields)) // 8):
        return None
    return ExportLayout(fields, separator, header, is_database)


def find_layout(head: bytes) -> tuple[ExportLayout, int] | None:
    """The layout, and how many lines stand above the rows."""
    lines = [line.decode(errors="replace") for line in head.splitlines()[:SEARCHED_LINES]]
    for index, line in enumerate(lines):
        layout = parse_header(line)
        if layout and (layout.separator or re.match(RULER, "".join(lines[index + 1 : index + 2]))):
            return layout, index + 1
        if layout := _headerless(line):
            return layout, index
    return None


def why_unusable(head: bytes) -> str | None:
    """For other output of Slurm's, which may be taken for a history."""
    return next((why for sign, why in _UNUSABLE.items() if re.match(sign, head[:LONGEST_HEADER])), None)


def _headerless(line: str) -> ExportLayout | None:
    cells = line.split("|")
    for fields in _HEADERLESS:
        pairs = zip(fields, cells, strict=False)
        if len(cells) >= len(fields) and all(
            re.fullmatch(_CELL_FORMS.get(f, ".*"), cell) for f, cell in pairs
        ):
            return ExportLayout(fields, "|")
    return None
