"""Associations and QOS with their limits, from the records of sacctmgr's exports.

### Associations and QOS

Their limits hold only if `AccountingStorageEnforce` has `limits`, `safe` or `all`. Accounts may be
{DEEPEST_ACCOUNT} deep, and a TRES may be any GRES, a model of one, or a licence. These columns are read:

- Of associations: `Partition`, `QOS`, {ASSOCIATION_KEYS}.
- Of QOS: {QOS_KEYS}.
- Of a QOS's flags: `OverPartQOS`, `NoReserve`, `UsageFactorSafe`, {_LIFTS}.

The limits have these effects:

- A job that breaks `MaxTRES`, `MaxTRESMins`, `MaxTRESPerNode`, `MaxWall` or `MinTRES` never runs.
- At `GrpJobs`, `GrpTRES`, `MaxJobs`, a QOS's limit for each user or account, or a licence's count, a job
  waits and gets no plan. An account's `Grp` limits cover its subaccounts.
- `GrpTRESRunMins` and its kin do the same, for what running jobs have left of their limits.
- Beyond `MaxSubmit`, a job enters the queue when there is room. Beyond `MaxJobsAccrue`, it does not age.
- Budgets such as `GrpTRESMins` count in advice on a live cluster, and a replay ignores them.

Of each kind of limit, the first that is stated binds: the partition's QOS, the job's QOS, and then the
associations. `OverPartQOS` swaps the first two. A user's association for the job's partition takes the place
of the general one.

A job counts in whole cores, and an exclusive one with all of its nodes, or of the smallest where they differ.
A node counts once, however many of the holder's jobs it runs. A job that asks for any GPU counts against no
limit on a model. A running job takes its minutes times its `UsageFactor`, but needs that many to start only
with `UsageFactorSafe`. A job without a memory request gets its partition's default, unless no job has one.
"""

import re
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Final

from slotwise.common.quantities import MINUTE
from slotwise.common.text import suggestion
from slotwise.errors import InputError
from slotwise.model.priority import JOBS, NODES, SECONDS
from slotwise.model.resources import CPUS, MEMORY
from slotwise.model.slurm import (
    ACCRUING,
    PARENT_SHARES,
    ROOT,
    RUN_SECONDS,
    SUBMITTED,
    USED_SECONDS,
    AccountTree,
    Association,
    Qos,
)
from slotwise.slurm.conf.exports import COMMANDS, read_rows
from slotwise.slurm.policy import exact_seconds, preempt_mode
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

TRES: Final = "*"
"""In a measure, it stands for each resource that the key's value lists."""
BUDGETS: Final = {
    "GrpTRESMins": USED_SECONDS + TRES,
    "GrpCPUMins": USED_SECONDS + CPUS,
    "GrpWall": USED_SECONDS + JOBS,
}
LIMITS: Final = {
    "together": {
        "GrpJobs": JOBS,
        "GrpCPUs": CPUS,
        "GrpNodes": NODES,
        "GrpMem": MEMORY,
        "GrpTRES": TRES,
        "GrpSubmit": SUBMITTED,
        "GrpJobsAccrue": ACCRUING,
        "GrpTRESRunMins": RUN_SECONDS + TRES,
        "GrpCPURunMins": RUN_SECONDS + CPUS,
        **BUDGETS,
    },
    "per_job": {
        "MaxWall": SECONDS,
        "MaxCPUs": CPUS,
        "MaxNodes": NODES,
        "MaxTRES": TRES,
        "MaxTRESMins": USED_SECONDS + TRES,
        "MaxCPUMins": USED_SECONDS + CPUS,
    },
    "per_node": {"MaxTRESPerNode": TRES},
    "per_user": {
        "MaxJobs": JOBS,
        "MaxJobsPU": JOBS,
        "MaxCPUsPU": CPUS,
        "MaxNodesPU": NODES,
        "MaxTRESPU": TRES,
        **dict.fromkeys(("MaxSubmit", "MaxSubmitPU"), SUBMITTED),
        **dict.fromkeys(("MaxJobsAccrue", "MaxJobsAccruePU"), ACCRUING),
        "MaxTRESRunMinsPU": RUN_SECONDS + TRES,
        "MaxCPURunMinsPU": RUN_SECONDS + CPUS,
    },
    "per_account": {
        "MaxJobsPA": JOBS,
        "MaxTRESPA": TRES,
        "MaxSubmitPA": SUBMITTED,
        "MaxJobsAccruePA": ACCRUING,
        "MaxTRESRunMinsPA": RUN_SECONDS + TRES,
    },
    "least": {"MinTRES": TRES, "MinCPUs": CPUS},
}
"""By field of the model, each key with the measure that it limits."""
LIMIT_KEYS: Final = tuple(key for keys in LIMITS.values() for key in keys)
ASSOCIATION_KEYS: Final = (
    *("Fairshare", "Priority", "DefaultQOS", "ParentName", "RawUsage"),
    *(key for key in LIMIT_KEYS if not re.search("P[UA]$|^Min", key)),
)
QOS_KEYS: Final = (
    *("Priority", "UsageFactor", "Flags", "Preempt", "PreemptMode", "PreemptExemptTime", "GraceTime"),
    *LIMIT_KEYS,
)
DEEPEST_ACCOUNT: Final = 100

_LIFTS: Final = ("PartitionTimeLimit", "PartitionMaxNodes", "PartitionMinNodes")
_HEEDED_FLAGS: Final = ("overpartqos", "noreserve", "nodecay", "usagefactorsafe", *map(str.lower, _LIFTS))
_FLAGS_THAT_MATTER: Final = ("requiresreservation",)
"""Of the others, those that bear on when a job starts which Slurm has admitted."""
_DUMPED_PARENT: Final = str((1 << 31) - 1)


class Accounting:
    """The records of the associations and QOS, which --set may change before they are built."""

    def __init__(self, paths: Mapping[str, str], cluster: str, notices: list[str]) -> None:
        self.paths = {kind: paths[kind] for kind in ("associations", "qos") if kind in paths}
        self.associations: dict[tuple[str, str, str], ConfRecord] = {}
        """By account, user and partition."""
        self._notices = notices
        rows = [row for kind, path in self.paths.items() for row in read_rows(path, kind)]
        self.settings = [each for row in rows for each in row.record]
        ignore_unknown(self.settings, ACCOUNTING_KEYS)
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
        for record in own:
            user, partition = (record.get(key, str.strip, "") for key in ("User", "Partition"))
            self.associations.setdefault((_name(record, "Account"), user, partition if user else ""), record)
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
        """With a `Name`, it may be a new one."""
        is_named = ConfRecord(settings).get("Name", str, "")
        if name not in self.qos and "qos" in self.paths and not is_named:
            raise InputError(f"--set: there is no QOS {name}; {suggestion(name, self.qos)}")
        self.qos[name] = self.qos.get(name, ConfRecord()) | settings

    def change_account(self, name: str, settings: list[Setting]) -> None:
        if (name, "", "") not in self.associations and "associations" in self.paths:
            accounts = [account for account, user, _ in self.associations if not user]
            raise InputError(f"--set: there is no account {name}; {suggestion(name, accounts[:1000])}")
        old = self.associations.get((name, "", ""), ConfRecord())
        self._forget_inherited(name, ConfRecord(old.find_all(each.key for each in settings)))
        self.associations[name, "", ""] = old | settings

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
        for record in (*self.associations.values(), *self.qos.values()):
            for each in record.find_all(BUDGETS):
                if not each.reason:
                    each.ignore("a replay does not spend budgets of time")
        associations = tuple(association_of(*key, record) for key, record in self.associations.items())
        self._tree()  # refuses a loop
        parents = {each.account: each.parent for each in associations if not each.user}
        if orphans := sorted({*parents.values()} - {ROOT, *parents}):
            self._notices.append(
                f"The parent {orphans[0]} has no association, so it has one share under root."
            )
        qos = tuple(qos_of(name, record) for name, record in self.qos.items())
        self._check_preempts({each.name: set(each.preempts) - {each.name} for each in qos})
        return associations, qos

    def _check_preempts(self, preempted: dict[str, set[str]]) -> None:
        """sacctmgr takes neither an unknown QOS nor a loop."""
        for name, others in preempted.items():
            unknown = others - self.qos.keys() if "qos" in self.paths else set()
            if unknown and (setting := self.qos[name].settings["preempt"]).is_override:
                raise setting.error(f"there is no QOS {min(unknown)}; {suggestion(min(unknown), self.qos)}")
        try:
            TopologicalSorter(preempted).prepare()
        except CycleError as error:
            loop = error.args[1]
            setting = self.qos[loop[0]].settings["preempt"]
            raise setting.error(f"these QOS preempt each other: {', '.join(sorted(set(loop)))}") from None

    def _tree(self) -> AccountTree:
        """Raises InputError if it has a loop, or is too deep."""
        accounts = {name: record for (name, user, _), record in self.associations.items() if not user}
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


def association_of(account: str, user: str, partition: str, record: ConfRecord) -> Association:
    return Association(
        account,
        user,
        record.get("ParentName", _lowered, ROOT),
        record.get("Fairshare", _shares, 1),
        record.get("Priority", _number, 0),
        record.get("DefaultQOS", _lowered, ""),
        **{field: limits_in(record, field) for field in ("together", "per_user", "per_job", "per_node")},
        partition=partition,
        qos=record.get("QOS", _allowed_qos, ()),
        usage=record.get("RawUsage", lambda text: max(real(text.strip()), 0.0), 0.0),
    )


def qos_of(name: str, record: ConfRecord) -> Qos:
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
        **{field: limits_in(record, field) for field in LIMITS},
        overrides_partition="overpartqos" in flags,
        no_reserve="noreserve" in flags,
        no_decay="nodecay" in flags,
        usage_factor_safe="usagefactorsafe" in flags,
        lifts=tuple(flag for flag in _LIFTS if flag.lower() in flags),
        preempts=tuple(each.lstrip("+") for each in items(record.get("Preempt", _lowered, ""))),
        preempt_mode=preempt_mode(record),
        grace_time=record.get("GraceTime", _grace_time, 0),
        exempt_time=record.get("PreemptExemptTime", exact_seconds, None),
    )


def limits_in(record: ConfRecord, field: str, keys: Iterable[str] = ()) -> dict[str, int]:
    """By measure, those of one field of LIMITS, or of some of its keys."""
    limits: dict[str, int | None] = {}
    for setting in record.find_all(keys or LIMITS[field]):
        measure = _MEASURES[setting.key.lower()]
        text, prefix = setting.read(str.strip), measure.removesuffix(TRES)
        with setting.blamed():
            listed = tres(text) if measure != prefix and text != "-1" else {"": text}
            limits |= {prefix + name: _amount(prefix + name, each) for name, each in listed.items()}
    return {name: amount for name, amount in limits.items() if amount is not None}


_MEASURES: Final = {key.lower(): measure for keys in LIMITS.values() for key, measure in keys.items()}


def _amount(measure: str, text: str) -> int | None:
    if measure in (SECONDS, USED_SECONDS + JOBS):
        return seconds(text)
    if (resource := measure.removeprefix(RUN_SECONDS).removeprefix(USED_SECONDS)) != measure:
        minutes = _amount(resource, text)
        return minutes and minutes * MINUTE
    if measure == MEMORY and text != "-1":
        return size(text)
    with_unit = count(text) if text[-1:].isalpha() else None
    return limit(_decimal(text)) if with_unit is None else with_unit


def _allowed_qos(text: str) -> tuple[str, ...]:
    """A dump may list only what it adds to the parent's or takes from them, which then bars none."""
    names = items(_lowered(text))
    return () if any(name[0] in "+-" for name in names) else tuple(names)


def _grace_time(text: str) -> int:
    """sacctmgr prints a duration, and takes seconds."""
    return _number(text) if text.strip().isdecimal() else exact_seconds(text) or 0


def _lowered(text: str) -> str:
    return text.strip().lower()


def _decimal(text: str) -> str:
    """sacctmgr writes no octal numbers, so zeros in front are a spreadsheet's."""
    return re.sub("^0+(?=[0-9])", "", text.strip())


def _number(text: str) -> int:
    return limit(_decimal(text)) or 0


def _shares(text: str) -> int:
    return PARENT_SHARES if text.strip().lower() in ("parent", _DUMPED_PARENT) else integer(_decimal(text))
