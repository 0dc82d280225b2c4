"""The running and waiting jobs in the output of `scontrol -o show job`.

Slurm escapes nothing, so a job's name or comment can spell out fields and whole records. The listing is
therefore asked for with a fresh mark before each time. Only a true record has the mark in its SubmitTime,
and its fields are sought outwards from there, so users' text is reached last.

That keeps a job's text from other jobs. Where it could pose as the job's own id, owner or devices, the
record is checked against squeue, which can set each field apart with the mark.
"""

# Compiled by mypyc.

import re
from collections.abc import Callable
from typing import Final

from mypy_extensions import i64

from slotwise.model.cluster import Node
from slotwise.model.job import ANY_NODE, NodeFilter, Owner, Scope, Shape, TaskGroup
from slotwise.model.priority import NODES
from slotwise.model.resources import CPUS, FOREVER, GPUS, LICENSE, MEMORY
from slotwise.model.snapshot import RunningJob, WaitingJob, WaitState
from slotwise.slurm.syntax import (
    NO_TIME,
    KeyCheck,
    Unknowns,
    field,
    gres_amounts,
    hosts,
    megabytes,
    names,
    number,
    number_at,
    odd_keys,
    odd_values,
    printed_duration,
    ranges,
    time_at,
    tres_amounts,
    unreadable_gres,
    word_at,
)
from slotwise.slurm.vocabulary import JOB_FIELDS

_HEAD: Final = "JobId="
_HOLDING: Final = frozenset(["RUNNING", "CONFIGURING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"])
_WAITING: Final = frozenset(
    ["PENDING", "REQUEUED", "REQUEUE_FED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD", "EXPEDITING"]
)
_ENDED: Final = frozenset(
    [
        *("COMPLETING", "STAGE_OUT", "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"),
        *("BOOT_FAIL", "DEADLINE", "OUT_OF_MEMORY", "REVOKED"),
    ]
)
_ENDLESS: Final = ("UNLIMITED", "Partition_Limit")
_ALWAYS: Final = frozenset(
    [
        *("JobName", "UserId", "GroupId", "MCS_label", "Priority", "Nice", "Account", "QOS", "JobState"),
        *("Reason", "Dependency", "Requeue", "Restarts", "BatchFlag", "Reboot", "ExitCode", "RunTime"),
        *("TimeLimit", "TimeMin", "SubmitTime", "EligibleTime", "AccrueTime", "StartTime", "EndTime"),
        *("Deadline", "SuspendTime", "SecsPreSuspend", "LastSchedEval", "Scheduler", "Partition"),
        *("AllocNode:Sid", "ReqNodeList", "ExcNodeList", "NodeList", "Command", "WorkDir"),
    ]
)
"""The keys that no record lacks."""
_UNCHECKED_TEXT: Final = frozenset(
    [
        *("SubmitLine", "AdminComment", "SystemComment", "Extra", "BurstBuffer", "BurstBufferState"),
        *("MailUser", "Container", "ContainerID", "SELinuxContext"),
    ]
)
"""The fields of free text that squeue cannot be asked for in every version."""
_MAIL_USER: Final = re.compile(r" MailUser=(.*) MailType=")
_NEXT_KEY: Final = re.compile(r" \w+=")
_DEPENDENCY_ID: Final = re.compile(r"(?<=:)[0-9]+")
_ID: Final = re.compile(r"[0-9]+(?:_[0-9]+)?")


class JobListing:
    """The jobs of one listing, which is read in place. Raises ValueError if a record is not whole."""

    def __init__(
        self,
        text: str,
        mark: str,
        now: i64,
        nodes: dict[str, Node],
        ask: Callable[[str], str],
        has_limits: bool,
    ) -> None:
        """`ask` runs a command. It is called once at most, if a record needs squeue.

        Where the cluster `has_limits`, running jobs tell what those count of them.
        """
        self._has_limits: Final = has_limits
        self.running: list[RunningJob] = []
        self.waiting: list[WaitingJob] = []
        self.expected: dict[str, int] = {}
        """By id, the starts that Slurm expects of jobs for which it keeps no nodes."""
        self.unknowns: Final = Unknowns()
        """Its places are partitions."""
        self.unchecked: list[str] = []
        """The ids of the jobs whose text looks like fields, and of which squeue said nothing."""
        self._ask = ask
        self._rows: dict[str, SqueueRow] | None = None
        self._name_check, self._time_check, self._command_check, self._path_check = [
            KeyCheck(JOB_FIELDS, _ALWAYS, _UNCHECKED_TEXT) for _ in range(4)
        ]
        self._text, self._mark, self._now, self._nodes = text, mark, now, nodes
        widest = max([node.resources[CPUS] for node in nodes.values()] + [1])
        self._filters = NodeFilters(frozenset(nodes), widest)
        self._owners: dict[str, Owner] = {}
        self._requests: dict[str, JobRequest] = {}
        self._shapes: dict[tuple[JobRequest, str, str], list[Shape]] = {}
        self._scopes: dict[tuple[str, str, bool, tuple[tuple[str, int], ...]], Scope] = {}
        self._waits: dict[str, tuple[WaitState, str]] = {}
        self._limits: dict[str, int] = {}
        # Places in the record at hand.
        self._head: i64 = 0
        self._user: i64 = 0
        self._priority: i64 = 0
        self._account: i64 = 0
        self._state: i64 = 0
        self._submit: i64 = 0
        self._partition: i64 = 0
        self._placed: i64 = 0
        self._sizes: i64 = 0
        self._end: i64 = 0
        self._next: i64 = 0
        """The next record's SubmitTime, or the end of the listing."""
        self._anchor: Final = " SubmitTime=" + mark
        self._scan()

    def _scan(self) -> None:
        """Where two records meet is unclear if more than one line between their anchors could begin one."""
        text = self._text
        unclear: list[tuple[int, int]] = []
        submit: i64 = text.find(self._anchor)
        if submit < 0 and text.startswith(_HEAD):
            raise ValueError("a job's record is not whole")
        has_clear_head = True
        while 0 <= submit < len(text):
            self._locate(self._end, submit)
            has_clear_end = text.find("\n", self._end, self._next) < 0
            if has_clear_head:
                self._add(has_clear_end)
            else:
                unclear.append((self._head, submit))
            submit, has_clear_head = self._next, has_clear_end
        if unclear:
            self._add_unclear(unclear)

    def _add_unclear(self, records: list[tuple[int, int]]) -> None:
        """Each takes the last of its possible heads that is no other job's. Those with fewest go first."""
        taken = {job.id for job in self.running} | {job.id for job in self.waiting}
        choices = [(self._heads(first, submit), submit) for first, submit in records]
        for heads, submit in sorted(choices, key=lambda choice: len(choice[0])):
            self._locate(heads[0], submit)
            for head in reversed(heads):
                self._head = head
                job_id = self._identify()[0]
                if job_id not in taken and _ID.fullmatch(job_id):
                    break
            taken.add(self._identify()[0])
            self._add(is_clear=False)

    def _heads(self, first: i64, submit: i64) -> list[int]:
        """Where a record may begin: at any JobId before it that squeue bears out, or else at any."""
        self._locate(first, submit)
        heads: list[int] = [first]
        while (found := self._text.find("\n" + _HEAD, heads[-1], self._user)) >= 0:
            heads.append(found + 1)
        return [head for head in heads if self._row_at(head) is not None] or heads

    def _row_at(self, head: i64) -> "SqueueRow | None":
        """That of the job whose id is here, if its name and its time of submission are too."""
        if self._rows is None:
            self._rows = _squeue_rows(self._ask(squeue_query(self._mark)), self._mark) if self._mark else {}
        text = self._text
        row = self._rows.get(word_at(text, head + len(_HEAD), self._state))
        name: i64 = text.find(" JobName=", head, self._state)
        if row is None or name < 0 or not text.startswith(f" JobName={row.cells['Name']} ", name):
            return None
        return row if text.startswith(f" SubmitTime={row.cells['SubmitTime']} ", self._submit) else None

    def _add(self, is_clear: bool) -> None:
        text = self._text
        state = word_at(text, self._state + len(" JobState="), self._end)
        if state in _ENDED:
            return
        self._partition = self._after(" Partition=", self._submit)
        self._placed = self._after(" NodeList=", self._partition)
        self._sizes = self._after(" NumNodes=", self._placed)
        request, odd = self._read_request()
        owner, priority = self._owner(), number_at(text, self._priority + len(" Priority="))
        if odd or not (is_clear and request.is_unambiguous):
            is_garbled = not (is_clear and JOB_FIELDS.isdisjoint(odd))
            row = self._row_at(self._head)
            if row is not None:
                cells = row.cells
                owner, priority = _owner_in(cells), number_at(cells["PriorityLong"], 0)
                request = self._request(self._sizes_without(cells), row.devices)
                texts = " ".join([*cells.values(), *_MAIL_USER.findall(text, self._sizes, self._end)])
                odd = [key for key in odd if f"{key}=" not in texts]
            elif is_garbled:
                self.unchecked.append(self._identify()[0])
            for key in [] if is_garbled else odd:
                self.unknowns.add_field(
                    key, field(text[self._head : self._end - 1], f" {key}="), self._partitions()
                )
        for key, value in request.odd_values:
            self.unknowns.add_value(key, value, self._partitions())
        if state in _WAITING:
            self._add_waiting(request, owner, priority)
        elif state in _HOLDING:
            self._add_running(request, owner, state == "SUSPENDED")
        else:
            self.unknowns.add_value("JobState", state, self._partitions())

    def _partitions(self) -> list[str]:
        return word_at(self._text, self._partition + len(" Partition="), self._placed).split(",")

    def _read_request(self) -> tuple["JobRequest", list[str]]:
        """With the keys that are unknown or repeated in the record."""
        text, end = self._text, self._end
        command = self._first(" Command=", self._sizes, end)
        paths = self._first(" WorkDir=", command, end)
        devices = self._first(" TresPer", paths, end)
        if devices < end:
            devices = self._first(" CpusPerTres=", paths, self._first(" MemPerTres=", paths, devices))
        request = self._request(text[self._sizes : command], text[devices:end])
        of_name = self._name_check.odd_keys(text, self._head + len(_HEAD), self._state)
        of_times = self._time_check.odd_keys(text, self._state, self._sizes)
        of_command = self._command_check.odd_keys(text, command, self._first(" SubmitLine=", command, paths))
        of_paths = self._path_check.odd_keys(text, paths, devices)
        if of_name or of_times or of_command or of_paths:
            return request, of_name + of_times + of_command + of_paths + request.odd_keys
        return request, request.odd_keys

    def _sizes_without(self, cells: dict[str, str]) -> str:
        """Its fields from NumNodes on, without the text among them."""
        rest = self._text[self._sizes : self._next]
        for key, cell in (("ClusterFeatures", "ClusterFeature"), ("Prefer", "Prefer")):
            rest = rest.replace(f" {key}={cells[cell]}", "", 1)
        return rest.partition(" Licenses=")[0]

    def _locate(self, head: i64, submit: i64) -> None:
        text = self._text
        self._head, self._submit = head, submit
        self._state = self._before(" JobState=", head, submit)
        self._account = self._before(" Account=", head, self._state)
        self._priority = self._before(" Priority=", head, self._account)
        self._user = self._before(" UserId=", head, self._priority)
        end: i64 = text.find("\n", submit) + 1
        while 0 < end < len(text) and text[end : end + len(_HEAD)] != _HEAD:
            end = text.find("\n", end) + 1
        if not end:
            raise ValueError("a job's record is not whole")
        self._end, self._next = end, self._first(self._anchor, end, len(text))

    def _first(self, key: str, start: i64, end: i64) -> i64:
        """`end`, if it is not there."""
        at: i64 = self._text.find(key, start, end)
        return end if at < 0 else at

    def _before(self, key: str, start: i64, end: i64) -> i64:
        return _found(self._text.rfind(key, start, end), key)

    def _after(self, key: str, start: i64) -> i64:
        return _found(self._text.find(key, start, self._end), key)

    def _time(self, key: str, at: i64) -> i64:
        return time_at(self._text, at + len(key), self._mark)

    def _add_running(self, request: "JobRequest", owner: Owner, is_suspended: bool) -> None:
        text, partition = self._text, self._partition
        start = self._after(" StartTime=", self._submit)
        finish = self._after(" EndTime=", start)
        nodes = hosts(word_at(text, self._placed + len(" NodeList="), self._end))
        share = request.share(max(len(nodes), 1))
        end = self._time(" EndTime=", finish)
        job = RunningJob(
            self._identify()[0],
            owner,
            self._time(" StartTime=", start),
            None if end == NO_TIME or self._limit(self._limit_text()) == FOREVER else end,
            {name: share for name in nodes if name in self._nodes},
            word_at(text, partition + len(" Partition="), self._end),
            self._time(" SubmitTime=", self._submit),
            request.charged() if self._has_limits else None,
            is_suspended,
        )
        self.running.append(job)

    def _add_waiting(self, request: "JobRequest", owner: Owner, priority: i64) -> None:
        text, partition, placed, sizes = self._text, self._partition, self._placed, self._sizes
        eligible = self._after(" EligibleTime=", self._submit)
        start = self._after(" StartTime=", eligible)
        job_id, tasks = self._identify()
        state, reason = self._wait()
        earliest = self._time(" EligibleTime=", eligible)
        expected = self._time(" StartTime=", start)
        if not priority and expected == NO_TIME:
            state = "held"
        elif earliest > self._now and state == "idle":
            state = "deferred"
        submit = self._time(" SubmitTime=", self._submit)
        shapes = self._shapes_of(request, partition, placed)
        job = WaitingJob(job_id, owner, submit, shapes, tasks, float(priority), state, reason)
        if state == "dependent":
            job.after, job.never_eligible = tuple(_DEPENDENCY_ID.findall(reason)), "NeverSatisfied" in reason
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
        text, at = self._text, self._head + len(_HEAD)
        job_id = word_at(text, at, self._user)
        at += len(job_id)
        if ord(text[at + 1]) != ord("A"):
            return job_id, 1
        head = text[at : self._user].partition(" JobName=")[0]
        array, tasks = field(head, " ArrayJobId="), field(head, " ArrayTaskId=").partition("%")[0]
        if tasks.isdigit():
            return f"{array}_{tasks}", 1
        return job_id, max(1, sum(len(span) for span in ranges(tasks)))

    def _owner(self) -> Owner:
        text = self._text
        key = text[self._user : self._priority] + text[self._account : self._state]
        owner = self._owners.get(key)
        if owner is None:
            record = _decoded(text[self._user : self._state])
            user, group = [record.partition(each)[2].partition("(")[0] for each in (" UserId=", " GroupId=")]
            account = _NEXT_KEY.split(record.partition(" Account=")[2], 1)[0]
            owner = Owner(user, group, "" if account == "(null)" else account, qos=field(record, " QOS="))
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
            seconds = printed_duration(written)
            limit = FOREVER if seconds is None else int(seconds)
            if limit == FOREVER and written not in _ENDLESS:
                self.unknowns.add_value("TimeLimit", written, self._partitions())
            else:
                self._limits[written] = limit
        return limit

    def _request(self, sizes: str, devices: str) -> "JobRequest":
        key = sizes + devices if devices else sizes
        request = self._requests.get(key)
        if request is None:
            request = self._requests[key] = JobRequest(sizes, devices)
        return request

    def _shapes_of(self, request: "JobRequest", partition: i64, placed: i64) -> list[Shape]:
        text, limit = self._text, self._limit_text()
        partitions = word_at(text, partition + len(" Partition="), placed)
        node_lists = text[self._before(" ReqNodeList=", partition, placed) : placed]
        key = (request, limit, partitions + node_lists)
        shapes = self._shapes.get(key)
        if shapes is None:
            scopes = [self._scope(name, request) for name in partitions.split(",")]
            shapes = [request.shape(self._limit(limit), scope, node_lists, self._filters) for scope in scopes]
            self._shapes[key] = shapes
        return shapes

    def _scope(self, partition: str, request: "JobRequest") -> Scope:
        reservation, exclusive = request.scope_key()
        key = (partition, reservation, exclusive, request.licenses)
        if key not in self._scopes:
            self._scopes[key] = Scope(partition, reservation, exclusive=exclusive, licenses=request.licenses)
        return self._scopes[key]


def _decoded(text: str) -> str:
    """The listing is read as Latin-1."""
    return text.encode("latin-1").decode(errors="replace")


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


# What a job asks for

_DEVICE_KEYS: Final = (
    "CpusPerTres",
    "MemPerTres",
    "TresPerJob",
    "TresPerNode",
    "TresPerSocket",
    "TresPerTask",
)
_PLAIN_FEATURES: Final = re.compile(r"[\w.=-]+(?:[&,][\w.=-]+)*")
_LICENSE: Final = re.compile(r"([^,;:*]+)(?:[:*]([0-9]{1,12}))?")
_SIZE: Final = re.compile(r"[\d.]+[KMGTP]?")
_FORMS: Final = {
    "OverSubscribe": re.compile("NO|YES|OK|USER|MCS|TOPO"),
    "Exclusive": re.compile("NO|NODE|USER|MCS|TOPO"),
    "NumNodes": re.compile(r"\d[\d,:-]*"),
    "NumCPUs": re.compile(r"\d+(-\d+)?"),
    "NumTasks": re.compile(r"\d+|N/A"),
    "MinMemoryNode": _SIZE,
    "MinMemoryCPU": _SIZE,
    "MinMemoryTRES": _SIZE,
}


class JobRequest:
    """What a job asks for, or holds. One serves all jobs that ask alike."""

    def __init__(self, sizes: str, devices: str) -> None:
        """`sizes` runs from NumNodes to Command, and `devices` from the first of _DEVICE_KEYS to the end."""
        self._sizes = facts = sizes.partition(" Licenses=")[0]  # Network, which follows, is free text
        self.licenses: Final = _licenses(field(sizes, " Licenses="))
        self._charged: dict[str, int] | None = None
        self._nodes: i64 = max(number(facts, " NumNodes="), i64(1))
        self._cpus: i64 = max(number(facts, " NumCPUs="), i64(1))
        self._tasks: i64 = max(number(facts, " NumTasks="), i64(1))
        stated = {key: _last(devices, f" {key}=") for key in _DEVICE_KEYS}
        sockets = max(int(number(facts, " Socks/Node=")), 1)
        per_socket = {name: n * sockets for name, n in gres_amounts(stated["TresPerSocket"]).items()}
        self._per_node = gres_amounts(stated["TresPerNode"]) or per_socket
        self._per_task = gres_amounts(stated["TresPerTask"])
        self._per_job = gres_amounts(stated["TresPerJob"])
        self._cpus_per_gpu = gres_amounts(stated["CpusPerTres"]).get(GPUS, 0)
        shown_per_gpu = _size(facts, " MinMemoryTRES=")
        self._memory_per_gpu = gres_amounts(stated["MemPerTres"]).get(GPUS, shown_per_gpu)
        self._shares: dict[int, dict[str, int]] = {}
        self._groups: dict[str, list[TaskGroup]] = {}
        self.odd_keys: Final = odd_keys(sizes + devices, JOB_FIELDS, _UNCHECKED_TEXT)
        self.odd_values: Final = odd_values(facts, _FORMS) + [
            (key, value) for key, value in stated.items() if unreadable_gres(value)
        ]
        self.is_unambiguous: Final = (
            " ClusterFeatures=" not in facts
            and " Prefer=" not in facts
            and (not devices or (self._memory_per_gpu == shown_per_gpu and self._agrees_with_totals()))
        )
        """No text of the job can have posed as a part of it."""

    def _agrees_with_totals(self) -> bool:
        """The devices follow the job's paths, and its TRES stand before any text."""
        totals = tres_amounts(field(self._sizes, " ReqTRES=") or field(self._sizes, " TRES="))
        asked = {name: count * int(self._tasks) for name, count in self._per_task.items()}
        asked |= {name: count * int(self._nodes) for name, count in self._per_node.items()} | self._per_job
        has_its_cpus = self._cpus_per_gpu * asked.get(GPUS, 0) <= self._cpus
        return has_its_cpus and all(totals.get(name.lower()) == count for name, count in asked.items())

    def share(self, nodes: int) -> dict[str, int]:
        """What each node gives, if the job is spread evenly over so many."""
        found = self._shares.get(nodes)
        if found is None:
            devices = {name: -(-count // nodes) for name, count in self._per_job.items()}
            for name, count in self._per_task.items():
                devices[name] = count * -(-int(self._tasks) // nodes)
            devices.update(self._per_node)
            gpus = devices.get(GPUS, 0)
            cpus = max(-(-int(self._cpus) // nodes), self._cpus_per_gpu * gpus)
            found = self._shares[nodes] = {CPUS: cpus}
            if memory := self._memory_per_gpu * gpus or self._memory(cpus):
                found[MEMORY] = memory
            found.update(devices)
        return found

    def charged(self) -> dict[str, int]:
        """The TRES of a running job, which are what Slurm's limits count."""
        if self._charged is None:
            held = tres_amounts(field(self._sizes, " AllocTRES=") or field(self._sizes, " TRES="))
            counted = {LICENSE + name: count for name, count in self.licenses}
            self._charged = {CPUS: int(self._cpus), NODES: int(self._nodes)} | counted | held
        return self._charged

    def scope_key(self) -> tuple[str, bool]:
        """Its reservation, and whether it wants whole nodes."""
        exclusive = field(self._sizes, " Exclusive=")
        if not exclusive:  # before 26.05, where NO meant --exclusive
            exclusive = field(self._sizes, " OverSubscribe=").replace("NO", "NODE")
        return field(self._sizes, " Reservation="), exclusive in ("NODE", "TOPO")

    def shape(self, limit: int, scope: Scope, node_lists: str, filters: "NodeFilters") -> Shape:
        """`node_lists` is the fields ReqNodeList and ExcNodeList."""
        groups = self._groups.get(node_lists)
        if groups is None:
            allowed = filters.get(field(self._sizes, " Features="), node_lists, self._nodes)
            groups = self._groups[node_lists] = [self._group(allowed, filters.widest)]
        return Shape(groups, limit, scope)

    def _group(self, allowed: NodeFilter, widest: i64) -> TaskGroup:
        nodes = self._nodes
        # Without a range, the count of nodes is only Slurm's guess.
        most = field(self._sizes, " NumNodes=").partition("-")[2]
        most_nodes: i64 = (
            min(i64(int(most)), self._tasks) if most.isdecimal() and len(most) < 10 else self._tasks
        )
        if (not most or most_nodes > nodes) and not number(self._sizes, " NtasksPerN:B:S:C="):
            is_by_node = self._per_node or self._per_job or " MinMemoryNode=" in self._sizes
            if most_nodes == self._tasks and not is_by_node:
                return TaskGroup(self._tasks, self.share(self._tasks), 0, allowed)
            nodes = max(nodes, min(most_nodes, -(-self._cpus // widest)))
        return TaskGroup(nodes, self.share(nodes), 1, allowed)

    def _memory(self, cpus: int) -> int:
        per_cpu = _size(self._sizes, " MinMemoryCPU=")
        return per_cpu * cpus or _size(self._sizes, " MinMemoryNode=")


class NodeFilters:
    """Shares one NodeFilter among the jobs that choose their nodes alike."""

    def __init__(self, every_node: frozenset[str], widest: i64) -> None:
        self.widest: Final = widest
        """The most cpus that any node has."""
        self._every_node = every_node
        self._made: dict[tuple[str, str, int], NodeFilter] = {}

    def get(self, features: str, node_lists: str, nodes: int) -> NodeFilter:
        key = (features, node_lists, nodes)
        if key not in self._made:
            # A choice among features is left out, which errs towards "it could run".
            needed = names(features.replace("&", ",") if _PLAIN_FEATURES.fullmatch(features) else "")
            allowed = self._allowed(node_lists, nodes)
            self._made[key] = NodeFilter(needed, hosts=allowed) if needed or allowed else ANY_NODE
        return self._made[key]

    def _allowed(self, node_lists: str, nodes: int) -> frozenset[str]:
        required, excluded = (
            hosts(field(node_lists, " ReqNodeList=")),
            hosts(field(node_lists, " ExcNodeList=")),
        )
        if len(required) >= nodes:
            return frozenset(required)
        return self._every_node.difference(excluded) if excluded else frozenset()


def _licenses(text: str) -> tuple[tuple[str, int], ...]:
    found: list[tuple[str, str]] = _LICENSE.findall(text.lower().partition("|")[0]) if text else []
    return tuple([(name, int(count or 1)) for name, count in found])


def _size(record: str, key: str) -> int:
    return megabytes(field(record, key)) or 0


def _last(devices: str, key: str) -> str:
    """The last value, since paths and comments come before it."""
    at = devices.rfind(key)
    return "" if at < 0 else field(devices[at:].rstrip(), key)


# The fields that a job's text could pose as, from squeue

_SQUEUE_DEVICES: Final = (
    *("cpus-per-tres", "mem-per-tres", "tres-per-job", "tres-per-node", "tres-per-socket", "tres-per-task"),
)
_SQUEUE_TEXTS: Final = (
    *("Name", "MCSLabel", "Account", "QOS", "WCKey", "ClusterFeature", "Prefer", "Network", "Command"),
    *("WorkDir", "Comment", "StdErr", "StdIn", "StdOut"),
)
_SQUEUE_FIELDS: Final = (
    "JobID",
    "SubmitTime",
    "UserName",
    "GroupName",
    "PriorityLong",
    *_SQUEUE_DEVICES,
    *_SQUEUE_TEXTS,
)


class SqueueRow:
    def __init__(self, cells: dict[str, str], devices: str) -> None:
        """`cells` is by squeue's names for the fields, and `devices` is in scontrol's form."""
        self.cells: Final = cells
        self.devices: Final = devices


def squeue_query(mark: str) -> str:
    """It never fails, since the listing can be read without it. No variable may choose among the jobs."""
    columns = ",".join(f"{name}:{mark}|" for name in _SQUEUE_FIELDS)
    unset = r"unset $(env | sed -n 's/^\(SQUEUE_[A-Z0-9_]*\)=.*/\1/p') SQUEUE_FORMAT"
    return f"({unset}; squeue --all --local --noheader --states=all --Format='{columns}' || true)"


def _squeue_rows(text: str, mark: str) -> dict[str, SqueueRow]:
    """By id. An answer that is not in the form that was asked for has none."""
    *cells, rest = text.split(f"{mark}|")
    if len(cells) % len(_SQUEUE_FIELDS) or rest.strip():
        return {}
    rows = {}
    for first in range(0, len(cells), len(_SQUEUE_FIELDS)):
        row = dict(zip(_SQUEUE_FIELDS, cells[first : first + len(_SQUEUE_FIELDS)], strict=True))
        stated = zip(_DEVICE_KEYS, map(row.pop, _SQUEUE_DEVICES), strict=True)
        devices = "".join(f" {key}={value}" for key, value in stated if value != "N/A")
        rows[row.pop("JobID").strip()] = SqueueRow(row, devices)
    return rows


def _owner_in(cells: dict[str, str]) -> Owner:
    user, group, account, qos = [
        "" if cells[name] == "(null)" else _decoded(cells[name])
        for name in ("UserName", "GroupName", "Account", "QOS")
    ]
    return Owner(user, group, account, qos=qos)
