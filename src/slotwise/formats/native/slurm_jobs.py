"""Reads `scontrol -o show job`.

Slurm escapes nothing, so a job's name or comment can spell out fields and whole records. The listing is
therefore asked for with a fresh mark before each time. Only a true record has the mark in its SubmitTime,
and its fields are sought outwards from there, so users' text is reached last.
"""

import re
from typing import Final

from mypy_extensions import i64

from slotwise.formats.native.slurm_fields import NO_TIME, duration, field, hosts, number_at, time_at, word_at
from slotwise.formats.native.slurm_requests import Filters, Request
from slotwise.model.cluster import Node
from slotwise.model.job import Owner, Scope, Shape
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import RunningJob, WaitingJob, WaitState

HEAD: Final = "JobId="
_HOLDING: Final = frozenset(["RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"])
_WAITING: Final = frozenset(["PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD"])
_ID: Final = re.compile(r"[0-9]+(?:_[0-9]+)?")
_TASK_RANGE: Final = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?")


class JobListing:
    """Raises ValueError if a record is not whole."""

    def __init__(self, text: str, mark: str, now: i64, nodes: dict[str, Node]) -> None:
        self.running: list[RunningJob] = []
        self.waiting: list[WaitingJob] = []
        self.expected: dict[str, int] = {}
        """By id, the starts that Slurm expects of jobs for which it keeps no nodes."""
        self._text, self._mark, self._now, self._nodes = text, mark, now, nodes
        widest = max([node.resources[CPUS] for node in nodes.values()] + [1])
        self._filters = Filters(frozenset(nodes), widest)
        self._owners: dict[str, Owner] = {}
        self._requests: dict[str, Request] = {}
        self._shapes: dict[tuple[Request, str, str], list[Shape]] = {}
        self._scopes: dict[tuple[str, str, bool], Scope] = {}
        self._waits: dict[str, tuple[WaitState, str]] = {}
        self._limits: dict[str, int] = {}
        # Places in the record at hand.
        self._head: i64 = 0
        self._user: i64 = 0
        self._priority: i64 = 0
        self._account: i64 = 0
        self._state: i64 = 0
        self._submit: i64 = 0
        self._end: i64 = 0
        self._scan()

    def _scan(self) -> None:
        text, anchor = self._text, " SubmitTime=" + self._mark
        unclear: list[tuple[int, int]] = []
        while (submit := text.find(anchor, self._end)) >= 0:
            self._locate(self._end, submit)
            if self._head and text.find("\n", self._head, self._user) >= 0:
                unclear.append((self._head, submit))
            else:
                self._add()
        if not self._end and text.startswith(HEAD):
            raise ValueError("a job's record is not whole")
        if unclear:
            self._add_unclear(unclear)

    def _add_unclear(self, records: list[tuple[int, int]]) -> None:
        """Of several heads, the last that is no other job's. So a job's text can change only its own id."""
        taken = {job.id for job in self.running} | {job.id for job in self.waiting}
        for first, submit in records:
            self._locate(first, submit)
            head: i64 = self._user
            while head > first:
                head = self._head = max(first, self._text.rfind("\n" + HEAD, first, head) + 1)
                job_id = self._identify()[0]
                if job_id not in taken and _ID.fullmatch(job_id):
                    break
            self._add()

    def _add(self) -> None:
        state = word_at(self._text, self._state + len(" JobState="), self._end)
        if state in _WAITING:
            self._add_waiting()
        elif state in _HOLDING:
            self._add_running()

    def _locate(self, head: i64, submit: i64) -> None:
        text = self._text
        self._head, self._submit = head, submit
        self._state = self._before(" JobState=", head, submit)
        self._account = self._before(" Account=", head, self._state)
        self._priority = self._before(" Priority=", head, self._account)
        self._user = self._before(" UserId=", head, self._priority)
        end: i64 = text.find("\n", submit) + 1
        while 0 < end < len(text) and text[end : end + len(HEAD)] != HEAD:
            end = text.find("\n", end) + 1
        if not end:
            raise ValueError("a job's record is not whole")
        self._end = end

    def _before(self, key: str, start: i64, end: i64) -> i64:
        return _found(self._text.rfind(key, start, end), key)

    def _after(self, key: str, start: i64) -> i64:
        return _found(self._text.find(key, start, self._end), key)

    def _time(self, key: str, at: i64) -> i64:
        return time_at(self._text, at + len(key), self._mark)

    def _add_running(self) -> None:
        text = self._text
        start = self._after(" StartTime=", self._submit)
        finish = self._after(" EndTime=", start)
        partition = self._after(" Partition=", finish)
        placed = self._after(" NodeList=", partition)
        names = hosts(word_at(text, placed + len(" NodeList="), self._end))
        share = self._request(self._after(" NumNodes=", placed)).share(max(len(names), 1))
        end = self._time(" EndTime=", finish)
        job = RunningJob(
            self._identify()[0],
            self._owner(),
            self._time(" StartTime=", start),
            None if end == NO_TIME or self._limit(self._limit_text()) == FOREVER else end,
            {name: share for name in names if name in self._nodes},
            word_at(text, partition + len(" Partition="), self._end),
            self._time(" SubmitTime=", self._submit),
        )
        self.running.append(job)

    def _add_waiting(self) -> None:
        text = self._text
        eligible = self._after(" EligibleTime=", self._submit)
        start = self._after(" StartTime=", eligible)
        partition = self._after(" Partition=", start)
        placed = self._after(" NodeList=", partition)
        sizes = self._after(" NumNodes=", placed)
        job_id, tasks = self._identify()
        priority = number_at(text, self._priority + len(" Priority="))
        state, reason = self._wait()
        earliest = self._time(" EligibleTime=", eligible)
        expected = self._time(" StartTime=", start)
        if not priority and expected == NO_TIME:
            state = "held"
        elif earliest > self._now and state == "idle":
            state = "deferred"
        submit = self._time(" SubmitTime=", self._submit)
        shapes = self._shapes_of(self._request(sizes), partition, placed)
        job = WaitingJob(job_id, self._owner(), submit, shapes, tasks, float(priority), state, reason)
        if earliest > self._now:
            job.earliest_start = earliest
        if expected != NO_TIME and state != "held":
            self._plan(job, expected, field(text[placed:sizes], " SchedNodeList="))
        self.waiting.append(job)

    def _plan(self, job: WaitingJob, start: i64, planned: str) -> None:
        """Slurm keeps whole nodes for a job, however little of them it needs."""
        if planned:
            job.planned_start = start
            nodes = self._nodes
            job.planned_holds = {name: nodes[name].resources for name in hosts(planned) if name in nodes}
        else:
            self.expected[job.id] = start

    def _identify(self) -> tuple[str, int]:
        """Its id and its count of tasks. An array's tasks that wait together have the array's id."""
        text, at = self._text, self._head + len(HEAD)
        job_id = word_at(text, at, self._user)
        at += len(job_id)
        if ord(text[at + 1]) != ord("A"):
            return job_id, 1
        head = text[at : self._user].partition(" JobName=")[0]
        array, tasks = field(head, " ArrayJobId="), field(head, " ArrayTaskId=").partition("%")[0]
        if tasks.isdigit():
            return f"{array}_{tasks}", 1
        spans = _TASK_RANGE.findall(tasks)
        return job_id, max(1, sum(len(range(int(a), int(b or a) + 1, int(c or 1))) for a, b, c in spans))

    def _owner(self) -> Owner:
        text = self._text
        key = text[self._user : self._priority] + text[self._account : self._state]
        owner = self._owners.get(key)
        if owner is None:
            record = text[self._user : self._state].encode("latin-1").decode(errors="replace")
            user, group = [field(record, each).partition("(")[0] for each in (" UserId=", " GroupId=")]
            owner = Owner(user, group, field(record, " Account="), qos=field(record, " QOS="))
            self._owners[key] = owner
        return owner

    def _wait(self) -> tuple[WaitState, str]:
        key = self._text[self._state : self._after(" Requeue=", self._state)]
        wait = self._waits.get(key)
        if wait is None:
            wait = self._waits[key] = _state_and_reason(field(key, " Reason="), field(key, " Dependency="))
        return wait

    def _limit_text(self) -> str:
        at = self._before(" TimeLimit=", self._state, self._submit)
        return word_at(self._text, at + len(" TimeLimit="), self._submit)

    def _limit(self, written: str) -> int:
        limit = self._limits.get(written)
        if limit is None:
            limit = self._limits[written] = duration(written)
        return limit

    def _request(self, sizes: i64) -> Request:
        text, end = self._text, self._end
        command: i64 = text.find(" Command=", sizes, end)
        if command < 0:
            command = end
        devices: i64 = text.find(" TresPer", command, end)
        head = text[sizes:command]
        tail = "" if devices < 0 else text[devices:end]
        key = head + tail if tail else head
        request = self._requests.get(key)
        if request is None:
            request = self._requests[key] = Request(head, tail)
        return request

    def _shapes_of(self, request: Request, partition: i64, placed: i64) -> list[Shape]:
        text, limit = self._text, self._limit_text()
        partitions = word_at(text, partition + len(" Partition="), placed)
        wishes = text[self._before(" ReqNodeList=", partition, placed) : placed]
        key = (request, limit, partitions + wishes)
        shapes = self._shapes.get(key)
        if shapes is None:
            scopes = [self._scope(name, request) for name in partitions.split(",")]
            shapes = [request.shape(self._limit(limit), scope, wishes, self._filters) for scope in scopes]
            self._shapes[key] = shapes
        return shapes

    def _scope(self, partition: str, request: Request) -> Scope:
        reservation, exclusive = request.scope_key()
        key = (partition, reservation, exclusive)
        if key not in self._scopes:
            self._scopes[key] = Scope(partition, reservation, exclusive=exclusive)
        return self._scopes[key]


def _found(at: i64, key: str) -> i64:
    if at < 0:
        raise ValueError(f"a job's record has no {key.strip(' =')}")
    return at


def _state_and_reason(reason: str, dependency: str) -> tuple[WaitState, str]:
    reason = reason.replace("_", " ")
    if reason.startswith("JobHeld"):
        return "held", reason
    if dependency or reason.startswith("Dependency"):
        return "dependent", f"{reason or 'Dependency'} {dependency}".strip()
    return "idle", reason
