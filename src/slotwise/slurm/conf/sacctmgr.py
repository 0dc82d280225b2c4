"""The rows of sacctmgr's exports: the tables of `sacctmgr -P show`, and the file of `sacctmgr dump`."""

import csv
import re
from collections.abc import Iterator
from typing import Final, Literal, NamedTuple

from slotwise.common.source import read_text
from slotwise.errors import InputError
from slotwise.model.slurm import ROOT
from slotwise.slurm.conf.records import UNKNOWN, Record, Setting
from slotwise.slurm.conf.text import MOST_TEXT
from slotwise.slurm.vocabulary import ACCOUNTING_KEYS

Kind = Literal["associations", "qos"]

_OF_BOTH: Final = (
    "GrpJobs,GrpJobsAccrue,GrpSubmit,GrpTRES,GrpTRESMins,GrpTRESRunMins,GrpWall,"
    "MaxTRES,MaxTRESMins,MaxTRESPerNode,MaxWall,MinPrioThresh"
)
_COLUMNS: Final[dict[Kind, str]] = {
    "associations": "Cluster,Account,User,Partition,ParentName,Share,Priority,DefaultQOS,"
    f"{_OF_BOTH},MaxJobs,MaxJobsAccrue,MaxSubmit",
    "qos": f"Name,Priority,Flags,Preempt,PreemptMode,UsageFactor,UsageThres,LimitFactor,{_OF_BOTH},MinTRES,"
    + ",".join(
        f"{limit}P{holder}"
        for limit in ("MaxJobs", "MaxJobsAccrue", "MaxSubmitJobs", "MaxTRES", "MaxTRESRunMins")
        for holder in "UA"
    ),
}
"""Every limit, so that one which is not modelled can be named. sacctmgr's usual columns lack several."""
COMMANDS: Final[dict[Kind, str]] = {
    "associations": f"sacctmgr -P show assoc format={_COLUMNS['associations']} > associations.txt",
    "qos": f"sacctmgr -P show qos format={_COLUMNS['qos']} > qos.txt",
}
MOST_ROWS: Final = 500_000
MOST_CELLS: Final = 3_000_000
"""That are not empty."""
_NAMING: Final[dict[Kind, str]] = {"associations": "Account", "qos": "Name"}
_SPELLINGS: Final = {
    **dict.fromkeys(("share", "shares"), "Fairshare"),
    **dict.fromkeys(("parname", "parent"), "ParentName"),
    **dict.fromkeys(("maxwalldurationperjob", "maxwallduration"), "MaxWall"),
    "acct": "Account",
    "defqos": "DefaultQOS",
}
_TOTAL: Final = re.compile(r"(Grand )?(Totals?|TOTALS?|Sum|SUM):?")
"""A spreadsheet's last row. sacctmgr's own names are in lower case."""
_ENTRY: Final = re.compile(r"\s*(Cluster|Parent|Account|User|QOS)\s+-\s+(.*)", re.IGNORECASE)
# A colon also stands within gres/gpu:a100=2 and 04:00:00
_SEPARATOR: Final = re.compile(r"""(?i)'[^']*'|"[^"]*"|gres/[\w.-]+:[\w.-]+=|(:)(?=[a-z]+[+-]?=)""")


class Row(NamedTuple):
    kind: Kind
    record: Record


def key_of(written: str) -> str:
    """sacctmgr has several names for most things."""
    key = _SPELLINGS.get(re.sub(r"[\s_]", "", written.lower()), re.sub(r"[\s_]", "", written))
    for long, short in (("PerJob", ""), ("PerUser", "PU"), ("PerAccount", "PA"), ("PerAcct", "PA")):
        key = re.sub(f"(?i){long}$", short, key)
    return key


def read_rows(path: str, kind: Kind) -> list[Row]:
    text = read_text(path, MOST_TEXT)
    problem = f"an export may have {MOST_ROWS:,} rows, and {MOST_CELLS:,} values in them"
    if text.count("\n") > MOST_ROWS:
        raise InputError(problem, path)
    lines = text.split("\n")
    is_dump = any(_ENTRY.fullmatch(line.rstrip()) for line in lines[:200])
    rows, cells = [], 0
    for row in _dump(lines, path) if is_dump else _table(lines, path, kind):
        rows.append(row)
        if (cells := cells + len(row.record.settings)) > MOST_CELLS:
            raise InputError(problem, path)
        for each in row.record:
            if each.key.lower() not in ACCOUNTING_KEYS:
                each.pass_over(UNKNOWN)
    return rows


def _table(lines: list[str], path: str, kind: Kind) -> Iterator[Row]:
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
            yield Row(kind, Record(Setting(key, cell, path, line) for key, cell in pairs if cell))
    except csv.Error as error:
        raise InputError(f"the row cannot be read: {error}", path, start + reader.line_num) from None


def _header(lines: list[str], path: str, kind: Kind) -> tuple[int, str]:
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


def _dump(lines: list[str], path: str) -> Iterator[Row]:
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
        record = Record(Setting(key, value, path, number) for key, value in (stated | naming).items())
        yield Row("qos" if title == "qos" else "associations", record)
