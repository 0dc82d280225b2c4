"""The files that lie beside slurm.conf, and the syntax of `sacctmgr -P show` and `sacctmgr dump`.

### The database's tables

These files are found beside slurm.conf, or named by `--set KEY=FILE`, where the value `none` keeps one from
being found. The first two also have the flags `--associations` and `--qos`.

{BESIDE:list}

`slotwise export` saves them. By hand, these commands do:

```text
{COMMANDS:lines}
```

A table needs its header, and may have any columns in any order. `sacctmgr dump` serves for the associations
too. The tree of accounts comes from `ParentName`, or from the indentation of `show assoc tree`. Rows of other
clusters are left out. A user or account that the tables lack gets one share. Each table may have 64 MB,
{MOST_ROWS} rows and {MOST_CELLS} values.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from os.path import isfile
from pathlib import Path
from typing import Final, NamedTuple

from slotwise.common.files import read_text
from slotwise.errors import InputError
from slotwise.model.slurm import ROOT
from slotwise.slurm.conf.text import MOST_TEXT
from slotwise.slurm.settings import ConfRecord, Setting

BESIDE: Final = {
    "associations": ("associations.txt", "assoc.txt", "{cluster}.cfg"),
    "qos": ("qos.txt",),
    "events": ("events.txt",),
    "reservations": ("reservations.txt",),
    "topology": ("topology.conf",),
}
"""By the key of --set that names another file, the usual names. An export writes the first."""

_OF_BOTH: Final = (
    "GrpJobs,GrpJobsAccrue,GrpSubmit,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpWall,"
    "MaxTRES,MaxTRESMins,MaxTRESPerNode,MaxWall,MinPrioThresh"
)
_PER_HOLDER: Final = ",".join(
    f"{limit}P{holder}"
    for limit in ("MaxJobs", "MaxJobsAccrue", "MaxSubmitJobs", "MaxTRES", "MaxTRESRunMins")
    for holder in "UA"
)
QUERIES: Final = {
    "associations": "sacctmgr -P show assoc format=Cluster,Account,User,Partition,ParentName,Share,Priority,"
    f"DefaultQOS,QOS,{_OF_BOTH},MaxJobs,MaxJobsAccrue,MaxSubmit",
    "qos": "sacctmgr -P show qos format=Name,Priority,Flags,Preempt,PreemptMode,PreemptExemptTime,GraceTime,"
    f"UsageFactor,UsageThres,LimitFactor,{_OF_BOTH},MinTRES,{_PER_HOLDER}",
    "events": "sacctmgr -P show event format=Cluster,NodeName,Start,End,State,ClusterNodes",
    "reservations": "sacctmgr -P show reservation format=Cluster,Name,NodeName,Start,End,Flags,TRES",
}
"""They ask for every limit, since sacctmgr's usual columns lack several."""
COMMANDS: Final = {kind: f"{query} > {BESIDE[kind][0]}" for kind, query in QUERIES.items()}


def find_files(confs: Sequence[str], cluster: str, named: Mapping[str, str]) -> dict[str, str]:
    """By key of BESIDE, the path that is named, or else the first beside `confs`. `none` names no file."""
    found = {}
    for kind, usual in BESIDE.items():
        beside = (str(Path(conf).parent / name.format(cluster=cluster)) for conf in confs for name in usual)
        path = named[kind] if kind in named else next(filter(isfile, beside), "")
        if path.lower() not in ("", "none"):
            found[kind] = path
    return found


MOST_ROWS: Final = 500_000
MOST_CELLS: Final = 3_000_000
"""That are not empty."""
_NAMING: Final = {"associations": "Account", "qos": "Name", "events": "Start", "reservations": "Name"}
_SPELLINGS: Final = {
    **dict.fromkeys(("share", "shares"), "Fairshare"),
    **dict.fromkeys(("parname", "parent"), "ParentName"),
    **dict.fromkeys(("maxwalldurationperjob", "maxwallduration"), "MaxWall"),
    **dict.fromkeys(("nodename", "nodenames", "nodes"), "NodeName"),
    "timestart": "Start",
    "timeend": "End",
    "qoslevel": "QOS",
    "acct": "Account",
    "defqos": "DefaultQOS",
}
_TOTAL: Final = re.compile(r"(Grand )?(Totals?|TOTALS?|Sum|SUM):?")
"""A spreadsheet's last row. sacctmgr's own names are in lower case."""
_ENTRY: Final = re.compile(r"\s*(Cluster|Parent|Account|User|QOS)\s+-\s+(.*)", re.IGNORECASE)
# A colon also stands within gres/gpu:a100=2 and 04:00:00
_SEPARATOR: Final = re.compile(r"""(?i)'[^']*'|"[^"]*"|gres/[\w.-]+:[\w.-]+=|(:)(?=[a-z]+[+-]?=)""")


class ExportRow(NamedTuple):
    kind: str
    record: ConfRecord


def key_of(written: str) -> str:
    """sacctmgr has several names for most things."""
    key = _SPELLINGS.get(re.sub(r"[\s_]", "", written.lower()), re.sub(r"[\s_]", "", written))
    for long, short in (("PerJob", ""), ("PerUser", "PU"), ("PerAccount", "PA"), ("PerAcct", "PA")):
        key = re.sub(f"(?i){long}$", short, key)
    return re.sub("(?i)SubmitJobs", "Submit", key)


def read_rows(path: str, kind: str) -> list[ExportRow]:
    text = read_text(path, MOST_TEXT)
    problem = f"an export may have {MOST_ROWS:,} rows, and {MOST_CELLS:,} values in them"
    if text.count("\n") > MOST_ROWS:
        raise InputError(problem, path)
    lines = text.split("\n")
    is_dump = any(_ENTRY.fullmatch(line.rstrip()) for line in lines[:200])
    rows, cells = [], 0
    for row in _dump(lines, path) if is_dump else table_rows(lines, path, kind):
        rows.append(row)
        if (cells := cells + len(row.record.settings)) > MOST_CELLS:
            raise InputError(problem, path)
    return rows


def table_rows(lines: list[str], path: str, kind: str) -> Iterator[ExportRow]:
    start, delimiter = _header(lines, path, kind)
    reader = csv.reader(lines[start:], delimiter=delimiter, strict=True)
    try:
        keys = [key_of(cell) for cell in next(reader)]
        for cells in reader:
            line = start + reader.line_num
            if not "".join(cells).strip() or cells[0].startswith("#") or _TOTAL.fullmatch(cells[0]):
                continue
            if len(cells) < len(keys) - (not keys[-1]) or "".join(cells[len(keys) :]).strip():
                raise InputError(f"the row has {len(cells)} fields, and the header {len(keys)}", path, line)
            pairs = zip(keys, map(str.rstrip, cells), strict=False)
            yield ExportRow(kind, ConfRecord(Setting(key, cell, path, line) for key, cell in pairs if cell))
    except csv.Error as error:
        raise InputError(f"the row cannot be read: {error}", path, start + reader.line_num) from None


def _header(lines: list[str], path: str, kind: str) -> tuple[int, str]:
    for number, line in enumerate(lines[:50]):
        delimiter = max("|\t;,", key=line.count)
        if _NAMING[kind].lower() in (key_of(cell.strip('"\r')).lower() for cell in line.split(delimiter)):
            return number, delimiter
    raise InputError(
        f"this is no table with `|` between its columns and a header that has {_NAMING[kind]};"
        f" export it with: {COMMANDS[kind]}",
        path,
        1,
    )


def _dump(lines: list[str], path: str) -> Iterator[ExportRow]:
    cluster, parent = "", ROOT
    for number, line in enumerate(map(str.strip, lines), 1):
        if not line or line.startswith("#"):
            continue
        if not (entry := _ENTRY.fullmatch(line)):
            raise InputError(f"expected a line such as Account - 'name', not {line[:40]!r}", path, number)
        title = entry[1].lower()
        name, *options = _SEPARATOR.sub(lambda found: "\n" if found[1] else found[0], entry[2]).split("\n")
        name = name.strip("'\" ")
        cluster = name if title == "cluster" else cluster
        if title == "parent":
            parent = name
            continue
        naming = {
            "cluster": {"Cluster": cluster, "Account": ROOT},
            "account": {"Cluster": cluster, "Account": name, "ParentName": parent},
            "user": {"Cluster": cluster, "Account": parent, "User": name},
            "qos": {"Name": name},
        }[title]
        stated = {key_of(key): value.strip("'\"") for key, _, value in (o.partition("=") for o in options)}
        record = ConfRecord(Setting(key, value, path, number) for key, value in (stated | naming).items())
        yield ExportRow("qos" if title == "qos" else "associations", record)
