"""Asks a pool for its glideins, and each of its schedds for the kinds of job that it has."""

from functools import partial
from typing import Final

from slotwise.errors import InputError, UnreachableError
from slotwise.formats.settings.guests import PoolTable
from slotwise.htcondor.live.deadlines import Silence, call_all
from slotwise.htcondor.live.queries import classad2, htcondor2
from slotwise.htcondor.live.rows import Row, rows_of, text
from slotwise.htcondor.live.slots import RESOURCES
from slotwise.pilots.guests.glidein import END, LIMITS, TAG

REQUESTS: Final = {resource: f"Request{name}" for resource, name in RESOURCES.items()}
_SCHEDD: Final = ["Name", "MyAddress", "CondorVersion"]
_SLOT: Final = [TAG, END, "Machine", "LastHeardFrom", "State", "NumDynamicSlots", *RESOURCES.values()]
_JOB: Final = [*REQUESTS.values(), *LIMITS]


def one_line(constraint: str) -> str:
    try:
        return str(classad2.ClassAd(f"[c = ({constraint}\n)]").lookup("c"))
    except classad2.ClassAdException:
        raise InputError(f"pilots.htcondor.constraint is no ClassAd expression: {constraint!r}") from None


def ask(pool: PoolTable, constraint: str) -> tuple[list[Row], dict[str, list[Row] | Silence]]:
    """The glideins' slots, and by schedd the groups of alike jobs that meet the constraint."""
    [answer] = call_all([partial(_daemons, pool.collector)], pool.timeout)
    if isinstance(answer, Silence):
        raise UnreachableError(f"HTCondor: the collector {pool.collector} did not answer: {answer.cause}")
    slots, schedds = answer
    queues = call_all([partial(_groups, schedd, constraint) for schedd in schedds], pool.timeout)
    return slots, {text(schedd, "Name"): rows for schedd, rows in zip(schedds, queues, strict=True)}


def _daemons(collector: str) -> tuple[list[Row], list[Row]]:
    query = htcondor2.Collector(collector).query
    slots = query(htcondor2.AdType.Startd, f"PartitionableSlot && {TAG} isnt undefined", _SLOT)
    return rows_of(slots, _SLOT), rows_of(query(htcondor2.AdType.Schedd, projection=_SCHEDD), _SCHEDD)


def _groups(schedd: Row, constraint: str) -> list[Row]:
    query = htcondor2.Schedd(classad2.ClassAd(schedd)).query
    # A schedd tests the constraint on each group, which has only the attributes that were asked for.
    names = [*_JOB, *classad2.ClassAd().externalRefs(classad2.ExprTree(constraint))]
    return rows_of(query(constraint, names, opts=htcondor2.QueryOpt.GroupBy), [*_JOB, "JobCount"])
