"""Asks the collector for its schedds, then for its slots while asking every schedd for its jobs."""

import os
import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any, Final

from slotwise.errors import InputError, UnreachableError
from slotwise.htcondor.live import Query, jobs
from slotwise.htcondor.live.deadlines import Silence, call_all
from slotwise.htcondor.live.rows import Row, rows_of, text
from slotwise.htcondor.live.slots import SLOT_ATTRIBUTES
from slotwise.infoprovider.settings import QUEUE_SETTINGS

try:
    with warnings.catch_warnings(action="ignore"):  # of a missing config, which a query may yet name
        import classad2
        import htcondor2
except ModuleNotFoundError:
    raise InputError("HTCondor needs its Python bindings: pip install htcondor") from None

_SAMPLE: Final = 300
_DAEMON: Final = ["Name", "MyAddress", "CondorVersion"]
_SCHEDD: Final = [*_DAEMON, "TotalIdleJobs", "TotalRunningJobs", *QUEUE_SETTINGS]


@dataclass
class Answers:
    time: int
    collectors: list[Row]
    slots: list[Row]
    schedds: list[tuple[Row, list[Row] | Silence]]
    """Each with its jobs."""
    vo_attributes: list[str]


def ask(query: Query) -> Answers:
    collectors, schedds = find_daemons(query)
    questions = [partial(_slots, query), *(partial(_jobs, query, schedd) for schedd in schedds)]
    slots, *queues = call_all(questions, query.timeout)
    answered = list(zip(schedds, queues, strict=True))
    return Answers(int(time.time()), collectors, _heard(slots, query), answered, _vo_attributes(query))


def find_daemons(query: Query) -> tuple[list[Row], list[Row]]:
    """The collectors and the schedds."""
    [daemons] = call_all([partial(_daemons, query)], query.timeout)
    collectors, schedds = _heard(daemons, query)
    return collectors, schedds


def schedd_at(schedd: Row) -> Any:
    return htcondor2.Schedd(classad2.ClassAd({name: text(schedd, name) for name in _DAEMON}))


def _heard(answer: Any, query: Query) -> Any:
    if isinstance(answer, Silence):
        collector = f"the collector {query.collector}".rstrip()
        raise UnreachableError(f"HTCondor: {collector} did not answer: {answer.cause}")
    return answer


def _daemons(query: Query) -> tuple[list[Row], list[Row]]:
    _configure(query)
    schedds = sorted(_ads(query, htcondor2.AdType.Schedd, _SCHEDD), key=lambda row: text(row, "Name"))
    return _ads(query, htcondor2.AdType.Collector, _DAEMON), schedds


def _slots(query: Query) -> list[Row]:
    _configure(query)
    return _ads(query, htcondor2.AdType.Startd, SLOT_ATTRIBUTES)


def _ads(query: Query, kind: Any, names: list[str]) -> list[Row]:
    return rows_of(htcondor2.Collector(query.collector or None).query(kind, projection=names), names)


def _jobs(query: Query, schedd: Row) -> list[Row]:
    _configure(query)
    names = [*jobs.JOB_ATTRIBUTES, *_vo_attributes(query), *filter(None, [query.queue_attribute])]
    ask_for = schedd_at(schedd).query
    if query.grouped and _worth_grouping(rows_of(ask_for(projection=names, limit=_SAMPLE), names)):
        ads = ask_for(projection=names, opts=htcondor2.QueryOpt.GroupBy)
        return rows_of(ads, [*names, *jobs.GROUP_ATTRIBUTES])
    names += jobs.SINGLE_JOB_ATTRIBUTES
    return rows_of(ask_for(projection=names), names)


def _worth_grouping(sample: list[Row]) -> bool:
    """A schedd takes twice as long to send a group as to send a job."""
    return len(sample) == _SAMPLE and len({tuple(row.items()) for row in sample}) < _SAMPLE * 0.9


def _vo_attributes(query: Query) -> list[str]:
    return [*filter(None, [query.vo_attribute]), *jobs.VO_ATTRIBUTES]


def _configure(query: Query) -> None:
    """Each question has a process of its own, so the caller's settings stay as they are."""
    if query.environment:
        os.environ.update(query.environment)
        htcondor2.reload_config()
