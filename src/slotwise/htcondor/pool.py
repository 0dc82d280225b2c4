"""Makes a snapshot of the collector's slot ads and the schedds' job ads.

A startd is a node. A dynamic slot is no slot here, but what a job holds of its partitionable parent.
What the model cannot express, such as a START expression, is listed in the snapshot as hidden.
"""

# Compiled by mypyc.

import os
import re
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Final

from slotwise.htcondor.ads import (
    GLUE_SETTINGS,
    HELD,
    IN_A_SLOT,
    REQUESTS,
    RESOURCES,
    SLOTLESS,
    STATUSES,
    TIME_LIMITS,
    UNIVERSES,
    WAITING,
    Ad,
    NoAnswer,
    amounts,
    number,
    text,
)
from slotwise.model.cluster import Cluster, Node, Slot, host_of, machine_of, slot_name
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.policy import Policy
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import Hidden, RunningJob, Schedd, Snapshot, WaitingJob

with suppress(ImportError):  # Windows has neither, and a simulation of pilots there imports this module
    import grp
    import pwd

NEGOTIATOR_INTERVAL: Final = 60
NO_PROMISES: Final = Policy(reservation_depth=0)
"""The negotiator starts whatever fits, and keeps no slot for a job that does not."""
_OF_UNKNOWN: Final = "Such a slot counts as taken, such a status as ended, such a universe as vanilla."

_TOTALS: Final = {resource: f"TotalSlot{name}" for resource, name in RESOURCES.items()}
SLOT_USAGE: Final = [
    *["Name", "SlotType", "State", "Activity", "SlotBrokenReason", "BackfillSlot"],
    *RESOURCES.values(),
    *_TOTALS.values(),
]
"""The attributes that tell what a slot has, and what is free in it."""
SLOT_ATTRIBUTES: Final = [*SLOT_USAGE, "Start", "OpSys", "Arch"]
_OPEN_STATES: Final = ("Unclaimed", "Backfill")
_STATES: Final = (*_OPEN_STATES, "Owner", "Matched", "Claimed", "Preempting", "Drained", "Shutdown", "Delete")
_TYPES: Final = ("Static", "Partitionable", "Dynamic", "")

_FQAN: Final = "x509UserProxyFirstFQAN"
VO_ATTRIBUTES: Final = ["x509UserProxyVOName", "VO"]
JOB_ATTRIBUTES: Final = [
    *["JobStatus", "JobUniverse", "Owner", "AcctGroup", "QDate", "MinHosts", "DeferralTime", _FQAN],
    *["JobCurrentStartDate", "RemoteHost", *REQUESTS.values(), *TIME_LIMITS],
]
_MOST_HOSTS: Final = 1 << 20
"""Keeps the total of any request within 64 bits."""


def snapshot_of(
    collectors: list[Ad],
    slot_ads: list[Ad],
    queues: list[tuple[Ad, list[Ad] | NoAnswer]],
    queue_attribute: str,
    vo_attributes: list[str],
) -> Snapshot:
    """`queues` has each schedd's ad with those of its jobs."""
    now, slots = int(time.time()), SlotTable(slot_ads)
    heard = {text(schedd, "Name"): ads for schedd, ads in queues if not isinstance(ads, NoAnswer)}
    jobs = _Jobs(heard, slots, now, queue_attribute, vo_attributes)
    unknown = ", ".join(sorted(slots.unknown | jobs.unknown)[:10])
    return Snapshot(
        now,
        "htcondor",
        Cluster(slots.nodes(), policy=NO_PROMISES),
        jobs.running,
        jobs.waiting,
        caller=Owner(_user()),
        name=host_of(text(collectors[0], "Name")) if collectors else "",
        version=_version([*collectors, *(schedd for schedd, _ in queues)]),
        unexplained=slots.unexplained,
        hidden=list(_hidden(queues, slots, jobs, has_slots=bool(slot_ads))),
        notices=[f"Slotwise does not know HTCondor's {unknown}. {_OF_UNKNOWN}"] if unknown else [],
        plans_known=False,
        start_delay=NEGOTIATOR_INTERVAL,
        schedds=[_schedd(ad, silent=text(ad, "Name") not in heard) for ad, _ in queues],
        queue_attribute=queue_attribute,
    )


def _user() -> str:
    """By the uid, as a job's Owner is, whatever LOGNAME says."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # as in a container
        return ""


def _version(daemons: list[Ad]) -> str:
    found = re.search(r"\d+(\.\d+)+", " ".join(text(daemon, "CondorVersion") for daemon in daemons), re.ASCII)
    return found[0] if found else ""


def _schedd(ad: Ad, silent: bool) -> Schedd:
    settings = {name: text(ad, name) for name in GLUE_SETTINGS if name in ad}
    jobs = number(ad, "TotalIdleJobs") + number(ad, "TotalRunningJobs")
    return Schedd(text(ad, "Name"), settings, silent, jobs)


def _hidden(
    queues: list[tuple[Ad, list[Ad] | NoAnswer]], slots: "SlotTable", jobs: "_Jobs", has_slots: bool
) -> Iterator[Hidden]:
    for schedd, answer in queues:
        if isinstance(answer, NoAnswer):
            yield Hidden(f"The schedd {text(schedd, 'Name')} did not list its jobs: {answer.cause}.")
    for kind, is_known in (("schedd", bool(queues)), ("slot", has_slots)):
        if not is_known:
            yield Hidden(f"The collector knows of no {kind}, perhaps because it has just started.")
    if slots.unknown or jobs.unknown:
        yield Hidden("Some slots or jobs have a state or kind that Slotwise does not know.")
    if any(job.state == "idle" for job in jobs.waiting):
        yield Hidden("HTCondor matches idle jobs by their Requirements and their users' priorities.")
    if slots.selective:
        yield Hidden("Some slots choose their jobs by a START expression.", _with_nodes(slots.selective))
    if slots.refusing:
        yield Hidden(
            "Some slots start no job: START is false.", _with_nodes(slots.refusing), likely_taken=True
        )


def _with_nodes(slots: set[str]) -> frozenset[str]:
    return frozenset([*slots, *map(machine_of, slots)])


class SlotTable:
    """A pool's slots, and what is in use in each."""

    def __init__(self, ads: list[Ad]) -> None:
        self.by_name: dict[str, Slot] = {}
        self.unexplained: dict[str, dict[str, int]] = {}
        """What is in use in each slot, less what `claim` has given to jobs."""
        self.selective: set[str] = set()
        self.refusing: set[str] = set()
        """The slots whose START is an expression, and those where it is false."""
        self.unknown: set[str] = set()
        """The values that HTCondor 25 does not have, each after its attribute's name."""
        self._dynamic: dict[str, dict[str, int]] = {}
        self._startds: dict[str, list[Slot]] = {}
        self._platforms: dict[str, tuple[str, str]] = {}
        for ad in ads:
            if ad.get("SlotType") == "Dynamic":
                self._dynamic[text(ad, "Name")] = amounts(ad, RESOURCES)
            elif ad.get("BackfillSlot") is not True:  # which offers the same cpus a second time
                self._add(ad)

    def nodes(self) -> tuple[Node, ...]:
        return tuple(self._node(name) for name in sorted(self._startds))

    def claim(self, host: str, request: dict[str, int]) -> dict[str, dict[str, int]]:
        """What a job holds that runs on this RemoteHost. Nothing, if that is in another pool."""
        name = _full_name(host)
        held = self._dynamic.get(host, request)
        if name not in self.by_name:
            dynamic, _, startd = name.partition("@")
            name = slot_name(dynamic.rpartition("_")[0], startd)
        slot = self.by_name.get(name)
        if slot is None:
            return {}
        held = held if slot.partitionable else slot.resources
        left = _less(self.unexplained.pop(name, {}), held)
        if left:
            self.unexplained[name] = left
        return {name: held}

    def _add(self, ad: Ad) -> None:
        name = _full_name(text(ad, "Name"))
        short, _, startd = name.partition("@")
        left = amounts(ad, RESOURCES)
        partitionable = ad.get("SlotType") == "Partitionable"
        slot = Slot(short, left | amounts(ad, _TOTALS) if partitionable else left, partitionable)
        self.by_name[name] = slot
        if startd not in self._startds:
            self._startds[startd] = []
            self._platforms[startd] = (text(ad, "OpSys").lower(), text(ad, "Arch").lower())
        self._startds[startd].append(slot)
        state, kind = text(ad, "State"), text(ad, "SlotType")
        if state not in _STATES:
            self.unknown.add(f"State {state}")
        if kind not in _TYPES:
            self.unknown.add(f"SlotType {kind}")
        is_broken = text(ad, "Activity") == "Broken" or "SlotBrokenReason" in ad
        is_open = state in _OPEN_STATES and kind in _TYPES and not is_broken
        used = _less(slot.resources, left) if is_open else slot.resources
        if used:
            self.unexplained[name] = used
        start = ad.get("Start", True)
        if start is not True:
            (self.selective if start else self.refusing).add(name)

    def _node(self, name: str) -> Node:
        slots = sorted(self._startds[name], key=lambda slot: (len(slot.name), slot.name))  # slot9, slot10
        totals: dict[str, int] = {}
        for slot in slots:
            for resource, amount in slot.resources.items():
                totals[resource] = totals.get(resource, 0) + amount
        system, architecture = self._platforms[name]
        return Node(name, totals, os=system, arch=architecture, slots=tuple(slots))


def _less(whole: dict[str, int], part: dict[str, int]) -> dict[str, int]:
    return {name: amount - part.get(name, 0) for name, amount in whole.items() if amount > part.get(name, 0)}


def _full_name(name: str) -> str:
    """A machine's only slot may go by the machine's name."""
    return name if "@" in name else slot_name("slot1", name)


class _Jobs:
    """The running and waiting jobs of the schedds' queues. Each running one claims its part of a slot."""

    def __init__(
        self,
        queues: dict[str, list[Ad]],
        slots: SlotTable,
        now: int,
        queue_attribute: str,
        vo_attributes: list[str],
    ) -> None:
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
        uses = Counter(cluster for ads in queues.values() for cluster in set(map(_cluster, ads)))
        ambiguous = {cluster for cluster, schedds in uses.items() if schedds > 1}
        for schedd, ads in queues.items():
            self._add(schedd, ads, ambiguous)

    def _add(self, schedd: str, ads: list[Ad], ambiguous: set[int]) -> None:
        """The ids in the `ambiguous` clusters, which other schedds have too, start with the schedd's name."""
        for ad in ads:
            universe = number(ad, "JobUniverse")
            if universe in SLOTLESS:
                continue
            if universe and universe not in UNIVERSES:
                self.unknown.add(f"JobUniverse {universe}")
            cluster = _cluster(ad)
            name = text(ad, "JobIds") or f"{cluster}.{number(ad, 'ProcId')}"
            name = f"{schedd}#{name}" if cluster in ambiguous else name
            status = number(ad, "JobStatus")
            if status in IN_A_SLOT:
                for _ in range(number(ad, "JobCount", 1)):
                    self.running.append(self._running(name, self._owner(schedd, ad), ad))
            elif status in WAITING:
                self.waiting.append(self._waiting(name, self._owner(schedd, ad), ad))
            elif status not in STATUSES:
                self.unknown.add(f"JobStatus {status}")

    def _running(self, name: str, owner: Owner, ad: Ad) -> RunningJob:
        start, limit = number(ad, "JobCurrentStartDate", self._now), _limit(ad)
        holds = self._slots.claim(text(ad, "RemoteHost"), _request(ad))
        end = None if limit == FOREVER else start + limit
        return RunningJob(name, owner, start, end, holds, submit=number(ad, "QDate", start))

    def _waiting(self, name: str, owner: Owner, ad: Ad) -> WaitingJob:
        request, limit = _request(ad), _limit(ad)
        hosts = min(number(ad, "MinHosts"), _MOST_HOSTS) or 1
        key = (limit, hosts, *request.items())
        if key not in self._shapes:
            self._shapes[key] = [Shape([TaskGroup(hosts, request)], limit)]
        submit = number(ad, "QDate", self._now)
        job = WaitingJob(name, owner, submit, self._shapes[key], number(ad, "JobCount", 1))
        if number(ad, "JobStatus") == HELD:
            job.state, job.reason = "held", text(ad, "HoldReason")
        elif number(ad, "DeferralTime") > self._now:
            job.earliest_start = number(ad, "DeferralTime")
        return job

    def _owner(self, schedd: str, ad: Ad) -> Owner:
        """Its group is the VO, and its attribute the VOMS role."""
        queue = text(ad, self._queue_attribute) if self._queue_attribute else schedd
        vo = ""
        for attribute in self._vo_attributes:
            vo = vo or text(ad, attribute)
        user, account, role = text(ad, "Owner"), text(ad, "AcctGroup"), text(ad, _FQAN)
        key = (user, vo, account, queue, role)
        if key not in self._owners:
            group = vo or account.removeprefix("group_").partition(".")[0] or _unix_group(user)
            roles = frozenset([role] if role else [])
            self._owners[key] = Owner(user, group, account, queue, attributes=roles)
        return self._owners[key]


def _cluster(ad: Ad) -> int:
    """A group has the ids of its jobs in place of its own, as in `7.0 ... 7.99`."""
    first = text(ad, "JobIds").partition(".")[0]
    return int(first) if first.isdecimal() else number(ad, "ClusterId")


def _request(ad: Ad) -> dict[str, int]:
    request = amounts(ad, REQUESTS)
    request.setdefault(CPUS, 1)
    return request


def _limit(ad: Ad) -> int:
    limit = FOREVER
    for attribute in TIME_LIMITS:
        if attribute in ad:
            limit = min(limit, number(ad, attribute) or FOREVER)
    return limit


def _unix_group(user: str) -> str:
    try:
        return grp.getgrgid(pwd.getpwnam(user).pw_gid).gr_name
    except (KeyError, ValueError):
        return ""
