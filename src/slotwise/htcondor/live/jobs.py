"""Makes running and waiting jobs of schedds' job ads."""

import grp
import pwd
from typing import Final

from slotwise.htcondor.config.job_codes import HELD, IDLE, RUNNING, SLOTLESS, STATUSES, UNIVERSES
from slotwise.htcondor.live.rows import Row, number, text
from slotwise.htcondor.live.slots import RESOURCES, Slots, amounts
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import RunningJob, WaitingJob

_MOST_HOSTS: Final = 1 << 20
"""Keeps the total of any request within 64 bits."""
_REQUESTS: Final = {resource: f"Request{name}" for resource, name in RESOURCES.items()}
_LIMITS: Final = ["AllowedExecuteDuration", "AllowedJobDuration", "MaxRuntime"]
_FQAN: Final = "x509UserProxyFirstFQAN"
VO_ATTRIBUTES: Final = ["x509UserProxyVOName", "VO"]
JOB_ATTRIBUTES: Final = [
    *["JobStatus", "JobUniverse", "Owner", "AcctGroup", "QDate", "MinHosts", "DeferralTime", _FQAN],
    *["JobCurrentStartDate", "RemoteHost"],
    *_REQUESTS.values(),
    *_LIMITS,
]
SINGLE_JOB_ATTRIBUTES: Final = ["ClusterId", "ProcId", "HoldReason"]
GROUP_ATTRIBUTES: Final = ["JobCount", "JobIds"]


class Jobs:
    def __init__(self, slots: Slots, now: int, queue_attribute: str, vo_attributes: list[str]) -> None:
        self.running: list[RunningJob] = []
        self.waiting: list[WaitingJob] = []
        self.unknown: set[str] = set()
        """The values that HTCondor 25 does not have, each after its attribute's name."""
        self._slots = slots
        self._now = now
        self._queue_attribute = queue_attribute
        self._vo_attributes = vo_attributes
        self._owners: dict[tuple[str, str, str, str, str], Owner] = {}
        self._shapes: dict[tuple[object, ...], list[Shape]] = {}

    def add(self, schedd: str, rows: list[Row], ambiguous: set[int]) -> None:
        """The ids in the `ambiguous` clusters, which other schedds have too, start with the schedd's name."""
        for row in rows:
            universe = number(row, "JobUniverse")
            if universe in SLOTLESS:
                continue
            if universe and universe not in UNIVERSES:
                self.unknown.add(f"JobUniverse {universe}")
            cluster = _cluster(row)
            name = text(row, "JobIds") or f"{cluster}.{number(row, 'ProcId')}"
            name = f"{schedd}#{name}" if cluster in ambiguous else name
            status = number(row, "JobStatus")
            if status in RUNNING:
                for _ in range(number(row, "JobCount", 1)):
                    self.running.append(self._running(name, self._owner(schedd, row), row))
            elif status in (IDLE, HELD):
                self.waiting.append(self._waiting(name, self._owner(schedd, row), row))
            elif status not in STATUSES:
                self.unknown.add(f"JobStatus {status}")

    def _running(self, name: str, owner: Owner, row: Row) -> RunningJob:
        start, limit = number(row, "JobCurrentStartDate", self._now), _limit(row)
        holds = self._slots.claim(text(row, "RemoteHost"), _request(row))
        end = None if limit == FOREVER else start + limit
        return RunningJob(name, owner, start, end, holds, submit=number(row, "QDate", start))

    def _waiting(self, name: str, owner: Owner, row: Row) -> WaitingJob:
        request, limit = _request(row), _limit(row)
        hosts = min(number(row, "MinHosts"), _MOST_HOSTS) or 1
        key = (limit, hosts, *request.items())
        if key not in self._shapes:
            self._shapes[key] = [Shape([TaskGroup(hosts, request)], limit)]
        submit = number(row, "QDate", self._now)
        job = WaitingJob(name, owner, submit, self._shapes[key], number(row, "JobCount", 1))
        if number(row, "JobStatus") == HELD:
            job.state, job.reason = "held", text(row, "HoldReason")
        elif number(row, "DeferralTime") > self._now:
            job.earliest_start = number(row, "DeferralTime")
        return job

    def _owner(self, schedd: str, row: Row) -> Owner:
        """Its group is the VO, and its attribute the VOMS role."""
        queue = text(row, self._queue_attribute) if self._queue_attribute else schedd
        vo = ""
        for attribute in self._vo_attributes:
            vo = vo or text(row, attribute)
        user, account, role = text(row, "Owner"), text(row, "AcctGroup"), text(row, _FQAN)
        key = (user, vo, account, queue, role)
        if key not in self._owners:
            group = vo or account.removeprefix("group_").partition(".")[0] or _unix_group(user)
            roles = frozenset([role] if role else [])
            self._owners[key] = Owner(user, group, account, queue, attributes=roles)
        return self._owners[key]


def clusters_of(rows: list[Row]) -> set[int]:
    return {_cluster(row) for row in rows}


def _cluster(row: Row) -> int:
    """A group has the ids of its jobs in place of its own, as in `7.0 ... 7.99`."""
    first = text(row, "JobIds").partition(".")[0]
    return int(first) if first.isdecimal() else number(row, "ClusterId")


def _request(row: Row) -> dict[str, int]:
    request = amounts(row, _REQUESTS)
    request.setdefault(CPUS, 1)
    return request


def _limit(row: Row) -> int:
    limit = FOREVER
    for attribute in _LIMITS:
        if attribute in row:
            limit = min(limit, number(row, attribute) or FOREVER)
    return limit


def _unix_group(user: str) -> str:
    try:
        return grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name
    except (KeyError, ValueError):
        return ""
