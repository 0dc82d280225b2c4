"""Associations and QOS, from the exports that are named or that lie beside slurm.conf."""

import re
from collections.abc import Iterator, Mapping
from os.path import isfile
from pathlib import Path
from typing import Final

from slotwise.errors import InputError
from slotwise.formats.settings.decoding import advice
from slotwise.model.priority import JOBS, NODES, SECONDS
from slotwise.model.resources import CPUS, MEMORY
from slotwise.model.slurm import PARENT_SHARES, ROOT, Association, Qos
from slotwise.slurm.conf import values
from slotwise.slurm.conf.records import Record, Setting
from slotwise.slurm.conf.sacctmgr import COMMANDS, Kind, read_rows
from slotwise.slurm.vocabulary import QOS_FLAGS

DEEPEST_ACCOUNT: Final = 100
_BESIDE: Final[dict[Kind, tuple[str, ...]]] = {
    "associations": ("associations.txt", "assoc.txt", "{cluster}.cfg"),
    "qos": ("qos.txt",),
}
_LIMITS: Final = {
    "together": {"GrpJobs": JOBS, "GrpCPUs": CPUS, "GrpNodes": NODES, "GrpMem": MEMORY, "GrpTRES": ""},
    "per_job": {"MaxWall": SECONDS, "MaxCPUs": CPUS, "MaxNodes": NODES, "MaxTRES": ""},
    "per_user": {"MaxJobs": JOBS, "MaxJobsPU": JOBS, "MaxCPUsPU": CPUS, "MaxNodesPU": NODES, "MaxTRESPU": ""},
    "per_account": {"MaxJobsPA": JOBS, "MaxTRESPA": ""},
}
"""By field of the model, each key with what it limits. A TRES names that itself."""
LIMIT_KEYS: Final = tuple(key for keys in _LIMITS.values() for key in keys)
ASSOCIATION_KEYS: Final = (
    *("Fairshare", "Priority", "DefaultQOS", "ParentName"),
    *(key for key in LIMIT_KEYS if not key.endswith(("PU", "PA"))),
)
QOS_KEYS: Final = ("Priority", "UsageFactor", "Flags", *LIMIT_KEYS)
_ONE_ASSOCIATION: Final = "a user has one association in an account, for all partitions"
_FOR_ALL_PARTITIONS: Final = "the association's share and limits are held against the user in every partition"
_HEEDED_FLAGS: Final = ("overpartqos", "noreserve")
_WEIGHTY_FLAGS: Final = ("nodecay", "requiresreservation")
"""Of the others, those that bear on when a job starts which Slurm has admitted."""
_DUMPED_PARENT: Final = str((1 << 31) - 1)


class Accounting:
    def __init__(self, folder: Path, cluster: str, named: Mapping[str, str], notices: list[str]) -> None:
        self.paths: dict[Kind, str] = {}
        self.settings: list[Setting] = []
        self.qos: dict[str, Record] = {}
        self.associations: dict[tuple[str, str], Record] = {}
        """By account and user."""
        self._notices = notices
        rows = []
        for kind, usual in _BESIDE.items():
            beside = (str(folder / name.format(cluster=cluster)) for name in usual)
            path = named[kind] if kind in named else next(filter(isfile, beside), "")
            if path.lower() not in ("", "none"):
                self.paths[kind] = path
                rows += read_rows(path, kind)
        self.settings = [each for row in rows for each in row.record]
        self.qos = {_name(row.record, "Name"): row.record for row in rows if row.kind == "qos"}
        self._add_associations([row.record for row in rows if row.kind == "associations"], cluster)

    def _add_associations(self, records: list[Record], cluster: str) -> None:
        clusters = {each.get("Cluster", _lowered, "") for each in records}
        if len(clusters) > 1 and cluster not in clusters:
            problem = f"it has the clusters {', '.join(sorted(clusters))}; choose with --set ClusterName=NAME"
            raise InputError(problem, self.paths["associations"])
        if cluster and len(clusters) == 1 and (other := min(clusters)) not in ("", cluster):
            self._notices.append(f"The associations are those of the cluster {other}, not of {cluster}.")
        own = [r for r in records if len(clusters) == 1 or r.get("Cluster", _lowered, "") == cluster]
        if len(clusters) > 1:
            others = ", ".join(sorted(name or "none" for name in clusters - {cluster})[:5])
            count = len(records) - len(own)
            self._notices.append(f"Associations of other clusters ({others}) are left out: {count:,}.")
        for record in sorted(own, key=lambda each: "Partition" in each):
            key = (_name(record, "Account"), record.get("User", str.strip, ""))
            is_first = self.associations.setdefault(key, record) is record
            record.pass_over("Partition", _FOR_ALL_PARTITIONS if is_first else _ONE_ASSOCIATION)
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
            raise InputError(f"--set: there is no QOS {name}; {advice(name, self.qos)}")
        self.qos[name] = self.qos.get(name, Record()) | settings

    def change_account(self, name: str, settings: list[Setting]) -> None:
        if (name, "") not in self.associations and "associations" in self.paths:
            accounts = [account for account, user in self.associations if not user]
            raise InputError(f"--set: there is no account {name}; {advice(name, accounts[:1000])}")
        old = self.associations.get((name, ""), Record())
        self._forget_inherited(name, Record(filter(None, (old.find(each.key) for each in settings))))
        self.associations[name, ""] = old | settings

    def _forget_inherited(self, account: str, old: Record) -> None:
        """A table repeats an account's Max limits in each row below it, which would hide a change to them."""
        inherited = {(each.key.lower(), each.value) for each in old if each.key.lower().startswith("max")}
        parents = {
            name: record.get("ParentName", _lowered, ROOT)
            for (name, user), record in self.associations.items()
            if not user
        }
        for key, record in self.associations.items() if inherited else ():
            if account == ROOT or account in ancestors(key[0], parents):
                own = (each for each in record if (each.key.lower(), each.value) not in inherited)
                self.associations[key] = Record(own)

    def change_user(self, name: str, settings: list[Setting]) -> None:
        if not (own := [key for key in self.associations if key[1] == name]):
            raise InputError(f"--set: no association has the user {name}; they come from --associations")
        for key in own:
            self.associations[key] |= settings

    def waive_limits(self) -> None:
        for record in (*self.associations.values(), *self.qos.values()):
            for limit in filter(None, map(record.find, LIMIT_KEYS)):
                limit.pass_over("AccountingStorageEnforce lacks limits, so Slurm keeps none", not limit.line)

    def build(self) -> tuple[tuple[Association, ...], tuple[Qos, ...]]:
        associations = tuple(_association(*key, record) for key, record in self.associations.items())
        parents = {each.account: each.parent for each in associations if not each.user}
        for account in parents:
            if len(list(ancestors(account, parents))) > DEEPEST_ACCOUNT:
                problem = f"{account} is under itself, or more than {DEEPEST_ACCOUNT} accounts deep"
                raise self.associations[account, ""].settings["parentname"].error(problem)
        if orphans := sorted({*parents.values()} - {ROOT, *parents}):
            self._notices.append(
                f"The parent {orphans[0]} has no association, so it has one share under root."
            )
        return associations, tuple(_qos(name, record) for name, record in self.qos.items())


def ancestors(account: str, parents: Mapping[str, str]) -> Iterator[str]:
    """The account and those above it, but for root."""
    for _ in range(DEEPEST_ACCOUNT + 1):
        if account == ROOT:
            return
        yield account
        account = parents.get(account, ROOT)


def _name(record: Record, key: str) -> str:
    if not (name := record.get(key, _lowered, "")):
        first = next(iter(record))
        raise InputError(f"the row has no {key}", first.path, first.line)
    return name


def _association(account: str, user: str, record: Record) -> Association:
    return Association(
        account,
        user,
        record.get("ParentName", _lowered, ROOT),
        record.get("Fairshare", _shares, 1),
        record.get("Priority", _number, 0),
        record.get("DefaultQOS", _lowered, ""),
        *(_limits(record, name) for name in ("together", "per_user", "per_job")),
    )


def _qos(name: str, record: Record) -> Qos:
    flags = values.items(record.get("Flags", _lowered, ""))
    is_typed = "Flags" in record and not record.settings["flags"].line
    if "relative" in flags:
        record.pass_over("Flags", "limits are read as amounts, even where they are relative")
    elif odd := [flag for flag in flags if flag not in QOS_FLAGS]:
        record.pass_over("Flags", f"Slotwise does not know the flag {odd[0]}")
    elif odd := [
        flag for flag in flags if flag not in _HEEDED_FLAGS and (is_typed or flag in _WEIGHTY_FLAGS)
    ]:
        record.pass_over("Flags", f"the flag {odd[0]} is not modelled")
    return Qos(
        name,
        record.get("Priority", _number, 0),
        record.get("UsageFactor", lambda text: max(values.real(text.strip()), 0.0), 1.0),
        _limits(record, "together"),
        _limits(record, "per_user"),
        _limits(record, "per_account"),
        _limits(record, "per_job"),
        overrides_partition="overpartqos" in flags,
        no_reserve="noreserve" in flags,
    )


def _lowered(text: str) -> str:
    return text.strip().lower()


def _decimal(text: str) -> str:
    """sacctmgr writes no octal numbers, so zeros in front are a spreadsheet's."""
    return re.sub("^0+(?=[0-9])", "", text.strip())


def _number(text: str) -> int:
    return values.most(_decimal(text)) or 0


def _shares(text: str) -> int:
    return (
        PARENT_SHARES if text.strip().lower() in ("parent", _DUMPED_PARENT) else values.count(_decimal(text))
    )


def _limits(record: Record, field: str) -> dict[str, int]:
    limits: dict[str, int | None] = {}
    for key, name in _LIMITS[field].items():
        if setting := record.find(key):
            text = setting.read(str.strip)
            with setting.blamed():
                written = {name: text} if name or text == "-1" else values.tres(text)
                limits |= {each: _amount(each, amount) for each, amount in written.items()}
    return {name: most for name, most in limits.items() if most is not None}


def _amount(name: str, text: str) -> int | None:
    if name == SECONDS:
        return values.seconds(text)
    is_size = text[-1:] in "KMGTP" or (name == MEMORY and text != "-1")
    if not is_size:
        return values.most(_decimal(text))
    return values.megabytes(text) if name == MEMORY else round(values.real(text[:-1]) * _power(text[-1]))


def _power(suffix: str) -> int:
    return 1 << 10 * " KMGTP".index(suffix)
