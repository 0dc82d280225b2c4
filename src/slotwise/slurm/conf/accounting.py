"""Associations and QOS with their limits, from sacctmgr's exports that are named or lie beside slurm.conf."""

import csv
import re
from collections.abc import Iterator, Mapping
from os.path import isfile
from pathlib import Path
from typing import Final, Literal, NamedTuple

from slotwise.common.files import read_text
from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.model.priority import JOBS, NODES, SECONDS
from slotwise.model.resources import CPUS, MEMORY
from slotwise.model.slurm import PARENT_SHARES, ROOT, AccountTree, Association, Qos
from slotwise.slurm.conf.text import MOST_TEXT
from slotwise.slurm.settings import (
    ConfRecord,
    Setting,
    ignore_unknown,
    integer,
    limit,
    real,
    seconds,
    size,
    tres,
)
from slotwise.slurm.syntax import count, items
from slotwise.slurm.vocabulary import ACCOUNTING_KEYS, QOS_FLAGS

LIMITS: Final = {
    "together": {"GrpJobs": JOBS, "GrpCPUs": CPUS, "GrpNodes": NODES, "GrpMem": MEMORY, "GrpTRES": ""},
    "per_job": {"MaxWall": SECONDS, "MaxCPUs": CPUS, "MaxNodes": NODES, "MaxTRES": ""},
    "per_user": {"MaxJobs": JOBS, "MaxJobsPU": JOBS, "MaxCPUsPU": CPUS, "MaxNodesPU": NODES, "MaxTRESPU": ""},
    "per_account": {"MaxJobsPA": JOBS, "MaxTRESPA": ""},
}
"""By field of the model, each key with what it limits. A TRES names that itself."""
LIMIT_KEYS: Final = tuple(key for keys in LIMITS.values() for key in keys)
ASSOCIATION_KEYS: Final = (
    *("Fairshare", "Priority", "DefaultQOS", "ParentName"),
    *(key for key in LIMIT_KEYS if not key.endswith(("PU", "PA"))),
)
QOS_KEYS: Final = ("Priority", "UsageFactor", "Flags", *LIMIT_KEYS)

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
_BESIDE: Final[dict[Kind, tuple[str, ...]]] = {
    "associations": ("associations.txt", "assoc.txt", "{cluster}.cfg"),
    "qos": ("qos.txt",),
}
DEEPEST_ACCOUNT: Final = 100

_ONE_ASSOCIATION: Final = "a user has one association in an account, for all partitions"
_FOR_ALL_PARTITIONS: Final = "the association's share and limits are held against the user in every partition"
_HEEDED_FLAGS: Final = ("overpartqos", "noreserve")
_FLAGS_THAT_MATTER: Final = ("nodecay", "requiresreservation")
"""Of the others, those that bear on when a job starts which Slurm has admitted."""
_DUMPED_PARENT: Final = str((1 << 31) - 1)


class Accounting:
    """The records of the associations and QOS, which --set may change before they are built."""

    def __init__(self, folder: Path, cluster: str, named: Mapping[str, str], notices: list[str]) -> None:
        self.paths: dict[Kind, str] = {}
        self.settings: list[Setting] = []
        self.qos: dict[str, ConfRecord] = {}
        self.associations: dict[tuple[str, str], ConfRecord] = {}
        """By account and user."""
        self._notices = notices
        rows = []
        for kind, usual in _BESIDE.items():
            beside = (str(folder / name.format(cluster=cluster)) for name in usual)
            path = named[kind] if kind in named else next(filter(isfile, beside), "")
            if path.lower() not in ("", "none"):
                self.paths[kind] = path
                rows += _read_rows(path, kind)
        self.settings = [each for row in rows for each in row.record]
        self.qos = {_name(row.record, "Name"): row.record for row in rows if row.kind == "qos"}
        self._add_associations([row.record for row in rows if row.kind == "associations"], cluster)

    def _add_associations(self, records: list[ConfRecord], cluster: str) -> None:
        clusters = {each.get("Cluster", _lowered, "") for each in records}
        if len(clusters) > 1 and cluster not in clusters:
            problem = f"it has the clusters {', '.join(sorted(clusters))}; choose with --set ClusterName=NAME"
            raise InputError(problem, self.paths["associations"])
        if cluster and len(clusters) == 1 and (other := min(clusters)) not in ("", cluster):
            self._notices.append(f"The associations are those of the cluster {other}, not of {cluster}.")
        own = [r for r in records if len(clusters) == 1 or r.get("Cluster", _lowered, "") == cluster]
        if len(clusters) > 1:
            others = ", ".join(sorted(name or "none" for name in clusters - {cluster})[:5])
            left_out = len(records) - len(own)
            self._notices.append(f"Associations of other clusters ({others}) are left out: {left_out:,}.")
        for record in sorted(own, key=lambda each: "Partition" in each):
            key = (_name(record, "Account"), record.get("User", str.strip, ""))
            is_first = self.associations.setdefault(key, record) is record
            record.ignore("Partition", _FOR_ALL_PARTITIONS if is_first else _ONE_ASSOCIATION)
        if own and not any("ParentName" in each for each in own):
            self._find_parents()
        for each in {*records} - {*self.associations.values()}:
            for setting in each:
                setting.is_used = True

    def _find_parents(self) -> None:
        """From the indentation of `sacctmgr show assoc tree`."""
        accounts = {key: record for key, record in self.associations.items() if not key[1]}
        above: list[tuple[int, str]] = []
        for key, record in accounts.items():
            written = record.settings["account"]
            depth = len(written.value) - len(written.value.lstrip())
            while above and above[-1][0] >= depth:
                above.pop()
            if above:
                self.associations[key] = record | [written.part("ParentName", above[-1][1])]
            above.append((depth, key[0]))
        if len(accounts) > 2 and not any("ParentName" in each for each in self.associations.values()):
            self._notices.append(
                f"{self.paths['associations']} has no ParentName, so every account is taken to be under root."
                f" To export the tree, run: {COMMANDS['associations']}"
            )

    def change_qos(self, name: str, settings: list[Setting]) -> None:
        if name not in self.qos and "qos" in self.paths:
            raise InputError(f"--set: there is no QOS {name}; {suggestion(name, self.qos)}")
        self.qos[name] = self.qos.get(name, ConfRecord()) | settings

    def change_account(self, name: str, settings: list[Setting]) -> None:
        if (name, "") not in self.associations and "associations" in self.paths:
            accounts = [account for account, user in self.associations if not user]
            raise InputError(f"--set: there is no account {name}; {suggestion(name, accounts[:1000])}")
        old = self.associations.get((name, ""), ConfRecord())
        self._forget_inherited(name, ConfRecord(old.find_all(each.key for each in settings)))
        self.associations[name, ""] = old | settings

    def _forget_inherited(self, account: str, old: ConfRecord) -> None:
        """A table repeats an account's Max limits in each row below it, which would hide a change to them."""
        inherited = {(each.key.lower(), each.value) for each in old if each.key.lower().startswith("max")}
        if not inherited:
            return
        tree = self._tree()
        for key, record in self.associations.items():
            if any(each.account == account for each in tree.lineage(key[0])):
                own = (each for each in record if (each.key.lower(), each.value) not in inherited)
                self.associations[key] = ConfRecord(own)

    def change_user(self, name: str, settings: list[Setting]) -> None:
        if not (own := [key for key in self.associations if key[1] == name]):
            raise InputError(f"--set: no association has the user {name}; they come from --associations")
        for key in own:
            self.associations[key] |= settings

    def ignore_limits(self) -> None:
        for record in (*self.associations.values(), *self.qos.values()):
            for each in record.find_all(LIMIT_KEYS):
                each.ignore(
                    "AccountingStorageEnforce lacks limits, so Slurm keeps none", matters=each.is_override
                )

    def build(self) -> tuple[tuple[Association, ...], tuple[Qos, ...]]:
        associations = tuple(_association(*key, record) for key, record in self.associations.items())
        self._tree()  # refuses a loop
        parents = {each.account: each.parent for each in associations if not each.user}
        if orphans := sorted({*parents.values()} - {ROOT, *parents}):
            self._notices.append(
                f"The parent {orphans[0]} has no association, so it has one share under root."
            )
        return associations, tuple(_qos(name, record) for name, record in self.qos.items())

    def _tree(self) -> AccountTree:
        """Raises InputError if it has a loop, or is too deep."""
        accounts = {name: record for (name, user), record in self.associations.items() if not user}
        tree = AccountTree(
            [
                Association(name, parent=each.get("ParentName", _lowered, ROOT))
                for name, each in accounts.items()
            ]
        )
        for name, record in accounts.items():
            *below_root, _ = tree.lineage(name)
            if len(below_root) > DEEPEST_ACCOUNT or (below_root and below_root[-1].parent not in ("", ROOT)):
                problem = f"{name} is under itself, or more than {DEEPEST_ACCOUNT} accounts deep"
                raise record.settings["parentname"].error(problem)
        return tree


def _name(record: ConfRecord, key: str) -> str:
    if not (name := record.get(key, _lowered, "")):
        first = next(iter(record))
        raise InputError(f"the row has no {key}", first.path, first.line)
    return name


def _association(account: str, user: str, record: ConfRecord) -> Association:
    return Association(
        account,
        user,
        record.get("ParentName", _lowered, ROOT),
        record.get("Fairshare", _shares, 1),
        record.get("Priority", _number, 0),
        record.get("DefaultQOS", _lowered, ""),
        _limits(record, "together"),
        _limits(record, "per_user"),
        _limits(record, "per_job"),
    )


def _qos(name: str, record: ConfRecord) -> Qos:
    flags = items(record.get("Flags", _lowered, ""))
    is_override = "Flags" in record and record.settings["flags"].is_override
    if "relative" in flags:
        record.ignore("Flags", "limits are read as amounts, even where they are relative")
    elif odd := [flag for flag in flags if flag not in QOS_FLAGS]:
        record.ignore("Flags", f"Slotwise does not know the flag {odd[0]}")
    elif odd := [
        flag for flag in flags if flag not in _HEEDED_FLAGS and (is_override or flag in _FLAGS_THAT_MATTER)
    ]:
        record.ignore("Flags", f"the flag {odd[0]} is not modelled")
    return Qos(
        name,
        record.get("Priority", _number, 0),
        record.get("UsageFactor", lambda text: max(real(text.strip()), 0.0), 1.0),
        _limits(record, "together"),
        _limits(record, "per_user"),
        _limits(record, "per_account"),
        _limits(record, "per_job"),
        overrides_partition="overpartqos" in flags,
        no_reserve="noreserve" in flags,
    )


def _limits(record: ConfRecord, field: str) -> dict[str, int]:
    limits: dict[str, int | None] = {}
    for key, name in LIMITS[field].items():
        if setting := record.find(key):
            text = setting.read(str.strip)
            with setting.blamed():
                written = {name: text} if name or text == "-1" else tres(text)
                limits |= {each: _amount(each, amount) for each, amount in written.items()}
    return {name: amount for name, amount in limits.items() if amount is not None}


def _amount(name: str, text: str) -> int | None:
    if name == SECONDS:
        return seconds(text)
    if name == MEMORY and text != "-1":
        return size(text)
    with_unit = count(text) if text[-1:].isalpha() else None
    return limit(_decimal(text)) if with_unit is None else with_unit


def _lowered(text: str) -> str:
    return text.strip().lower()


def _decimal(text: str) -> str:
    """sacctmgr writes no octal numbers, so zeros in front are a spreadsheet's."""
    return re.sub("^0+(?=[0-9])", "", text.strip())


def _number(text: str) -> int:
    return limit(_decimal(text)) or 0


def _shares(text: str) -> int:
    return PARENT_SHARES if text.strip().lower() in ("parent", _DUMPED_PARENT) else integer(_decimal(text))


# The exports: the tables of `sacctmgr -P show`, and the file of `sacctmgr dump`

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


class _ExportRow(NamedTuple):
    kind: Kind
    record: ConfRecord


def key_of(written: str) -> str:
    """sacctmgr has several names for most things."""
    key = _SPELLINGS.get(re.sub(r"[\s_]", "", written.lower()), re.sub(r"[\s_]", "", written))
    for long, short in (("PerJob", ""), ("PerUser", "PU"), ("PerAccount", "PA"), ("PerAcct", "PA")):
        key = re.sub(f"(?i){long}$", short, key)
    return key


def _read_rows(path: str, kind: Kind) -> list[_ExportRow]:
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
        ignore_unknown(row.record, ACCOUNTING_KEYS)
    return rows


def _table(lines: list[str], path: str, kind: Kind) -> Iterator[_ExportRow]:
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
            yield _ExportRow(kind, ConfRecord(Setting(key, cell, path, line) for key, cell in pairs if cell))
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


def _dump(lines: list[str], path: str) -> Iterator[_ExportRow]:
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
        yield _ExportRow("qos" if title == "qos" else "associations", record)
