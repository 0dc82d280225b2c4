"""The associations and QOS that a running Slurm enforces, as an ordinary user can read them.

`scontrol show assoc_mgr` has the controller's own copy, with what is used. It lacks the flags of a QOS, its
limits for each user until somebody has run in it, and which QOS an association has. sacctmgr adds those.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Final, NamedTuple, TypeVar

from slotwise.errors import InputError
from slotwise.model.slurm import Association, Qos
from slotwise.slurm.conf.accounting import BUDGETS, association_of, limits_in, qos_of
from slotwise.slurm.conf.exports import key_of, table_rows
from slotwise.slurm.settings import ConfRecord, Setting

_Holder = TypeVar("_Holder", Association, Qos)
_FIELD: Final = re.compile(r"(?<![^ {])((?:Grp|Max|Min)\w+)=([^ }]*\d[^ }]*)")
_STATED: Final = re.compile(r"(?:^|,)([^=,]+=|)(\d+)(?:\(([\d.]+)\))?(?=,|$)")
_HAS_LIMIT: Final = re.compile(r"=\d")
_ASSOCIATION: Final = re.compile(
    r"(?m)^ClusterName=\S* Account=(.*?) UserName=(?:(.+?)\(\d+\))? Partition=(\S*) Priority=(\d+) .*?"
    r"SharesRaw\S*?=(\d+)/.*?UsageRaw\S*?=([\d.]+)/.*?ParentAccount=(?:(.+?)\(\d+\))? .*?DefAssoc=(\w+)( .*)"
)
_QOS: Final = re.compile(r"(?m)^QOS=(.+?)\(\d+\)( .*)")
_NOT_MODELLED: Final = ("UsageThres", "LimitFactor")


class LiveAccounting(NamedTuple):
    associations: tuple[Association, ...]
    qos: tuple[Qos, ...]
    doubts: tuple[str, ...]
    """Whole sentences on what could not be read, or is not modelled."""


def read_accounting(manager: str, database: str, cluster: str) -> LiveAccounting | None:
    """From the outputs of ACCOUNTING_QUERIES. None if the controller shows nothing that can be read."""
    try:
        return _read(manager, database, cluster)
    except InputError:
        return None


def _read(manager: str, database: str, cluster: str) -> LiveAccounting | None:
    tables = re.split(r"(?m)^(?=Cluster\|Account\|)", database)
    has_database = len(tables) == 2
    stored, own = (
        [row.record for row in table_rows(text.split("\n"), "sacctmgr", kind)] if has_database else []
        for text, kind in zip([*tables, ""], ("qos", "associations"), strict=False)
    )
    by_key = {
        (each.text("Account"), each.text("User"), each.text("Partition")): each
        for each in own
        if each.text("Cluster") == cluster.lower()
    }
    # A job that names no account runs in its user's default one, which must come first.
    found = sorted(_ASSOCIATION.findall(manager), key=lambda cells: cells[7] != "Yes")
    associations = tuple(_association(cells, by_key) for cells in found)
    shown, by_name = dict(_QOS.findall(manager)), {each.text("Name"): each for each in stored}
    qos = tuple(_qos(name, fields, by_name.get(name, ConfRecord())) for name, fields in shown.items())
    if not (associations and qos) or len(associations) != manager.count("\nClusterName="):
        return None
    doubts = [*_without_database(shown)] if not has_database else [*_not_modelled(stored)]
    return LiveAccounting(associations, qos, tuple(doubts))


def _association(cells: tuple[str, ...], own: dict[tuple[str, str, str], ConfRecord]) -> Association:
    account, user, partition, priority, shares, usage, parent, _, fields = cells
    stated = {"Priority": priority, "Fairshare": shares, "RawUsage": usage, "ParentName": parent}
    limits, used = _limits(fields.partition(" Comment=")[0])
    record = limits | (Setting(key, value) for key, value in stated.items())
    record |= own.get((account, user, partition), ())
    return _with_used(association_of(account, user, partition, record), used)


def _qos(name: str, fields: str, stored: ConfRecord) -> Qos:
    limits, used = _limits(fields)
    priority = (Setting("Priority", each) for each in re.findall(r" Priority=(\d+)", fields))
    return _with_used(qos_of(name, stored | limits | priority), used)


def _limits(fields: str) -> tuple[ConfRecord, ConfRecord]:
    """The limits in sacctmgr's spelling, and what is used of each. `N(3)` is no limit, with 3 in use."""
    limits: dict[str, str] = {}
    used: dict[str, str] = {}
    for written, value in _FIELD.findall(fields) if _HAS_LIMIT.search(fields) else ():
        key = key_of(written.removesuffix("PJ").replace("TRESPN", "TRESPerNode"))
        if stated := _STATED.findall(value):
            limits[key] = ",".join(name + most for name, most, _ in stated)
            used[key] = ",".join(name + (spent.partition(".")[0] or "0") for name, _, spent in stated)
    first, second = (ConfRecord(Setting(*pair) for pair in each.items()) for each in (limits, used))
    return first, second


def _with_used(holder: _Holder, used: ConfRecord) -> _Holder:
    spent = limits_in(used, "together", BUDGETS) if used.settings else {}
    return replace(holder, used=spent) if spent else holder


def _without_database(shown: dict[str, str]) -> Iterator[str]:
    if len(shown) > 1 or not all("MaxJobsPU=" in each and "MaxJobsPA=" in each for each in shown.values()):
        yield "sacctmgr did not answer, so some limits of QOS, and which QOS a job gets, are not known."


def _not_modelled(stored: list[ConfRecord]) -> Iterator[str]:
    for record in stored:
        odd = [each.key for each in record.find_all(_NOT_MODELLED) if each.value.strip("0.")]
        odd += [f"the flags {each.value}" for each in record.find_all(["Flags"]) if each.reason]
        if odd:
            yield f"The QOS {record.text('Name')} has {odd[0]}, which this answer does not allow for."
