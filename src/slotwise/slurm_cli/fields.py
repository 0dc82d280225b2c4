"""The fields of a job, for squeue's `-o` and `-O`, sacct's `-o` and `scontrol show job`.

One table has each field's value and its names in the three commands. A `Style` prints a value as one of them
does. To add a field, add a line to `FIELDS`, and to show it in scontrol, its key to the layout there.
"""

import grp
import math
import os
import pwd
import time
from collections.abc import Callable
from functools import cache
from typing import Any, Final, Literal, NamedTuple

from slotwise.queue.messages import CLUSTER, PARTITION
from slotwise.queue.patterns import Names, expand
from slotwise.slurm.syntax import format_duration
from slotwise.slurm_cli import printed
from slotwise.slurm_cli.listing import ENDED_STATES, STATES, Record

_CONTROLS: Final = dict.fromkeys([*range(0x20), *range(0x7F, 0xA0)], " ")
"""A job's name or command must not begin a line of its own, nor steer another user's terminal."""
_OUT_OF_MEMORY: Final = "0:125"
_HIGHEST_PRIORITY: Final = 0xFFFFFFFF

Kind = Literal["plain", "text", "amount", "instant", "duration", "size", "used", "cpu", "tres", "path"]
Value = Callable[[Record], Any]


class Field(NamedTuple):
    value: Value
    kind: Kind = "plain"
    squeue: str = ""
    """Its heading, and then its names: a letter is for `-o`, and a word for `-O`."""
    sacct: str = ""
    """Its names, each with its width. After a `.`, steps have it too, and after `..` only they do."""
    scontrol: str = ""


class Style(NamedTuple):
    """How one command prints values."""

    command: Literal["squeue", "sacct", "scontrol"]
    unit: str = ""
    converts: bool = True
    expands_patterns: bool = False

    def printer(self, field: Field) -> Callable[[Record], str]:
        value, text = field.value, self._text_of(field.kind)
        if field.kind == "path" and self.expands_patterns:
            return lambda record: text(_expanded(value(record), record))
        return lambda record: text(value(record))

    def _text_of(self, kind: Kind) -> Callable[[Any], str]:
        nothing = "" if self.command == "sacct" else "(null)"
        texts: dict[Kind, Callable[[Any], str]] = {
            "plain": str,
            "text": lambda text: text.translate(_CONTROLS) or nothing,
            "path": lambda path: os.fsdecode(path) or nothing,
            "amount": lambda amount: str(amount or "N/A"),
            "instant": self._instant,
            "duration": printed.short_duration if self.command == "squeue" else format_duration,
            "size": self._size,
            "used": self._used,
            "cpu": lambda seconds: printed.cpu_time(seconds or 0),
            "tres": lambda amounts: self.tres(amounts) or nothing,
        }
        return texts[kind]

    def _instant(self, seconds: float | str | None) -> str:
        if isinstance(seconds, str):
            return seconds
        if seconds is not None and seconds != math.inf:
            return printed.instant(int(seconds))
        return "Unknown" if self.command != "squeue" else "NONE" if seconds else "N/A"

    def _size(self, megabytes: int) -> str:
        return printed.size(megabytes, self.unit or ("" if self.converts else "M"))

    def _used(self, megabytes: int | None) -> str:
        """Scripts count on K, since what Slurm measures is seldom a whole number of anything larger."""
        if megabytes is None:
            return ""
        return printed.size(megabytes, self.unit or "K") if self.converts else str(megabytes << 20)

    def tres(self, amounts: dict[str, int]) -> str:
        items = [f"{name}={self._size(n) if name == 'mem' else n}" for name, n in amounts.items() if n]
        return ",".join(sorted(items) if self.command == "sacct" else items)


def job_id(record: Record) -> str:
    job, task = record.job.id, record.task()
    return _step(record, f"{job}_[{_task_ids(record)}]" if record.tasks else _task_id(job, task))


def partition(record: Record) -> str:
    return record.told("partition") or PARTITION


def qos(record: Record) -> str:
    return record.told("qos") or record.job.spec.job_class or "normal"


def account(record: Record) -> str:
    return record.job.spec.account or record.told("account")


def eligible(record: Record) -> float | None:
    """None while it waits for more than its turn."""
    job = record.job
    if record.state == "PENDING" and (job.is_held or job.is_dependent):
        return job.spec.begin if job.spec.begin > time.time() and not (job.is_held or job.awaited) else None
    return min(max(job.eligible, job.spec.begin), record.attempt.start or math.inf)


@cache
def group_of(uid: int) -> tuple[str, int]:
    """Its name and number. A user with no name, as in a container, stands for its own group."""
    try:
        gid = pwd.getpwuid(uid).pw_gid
        return grp.getgrgid(gid).gr_name, gid
    except KeyError:
        return str(uid), uid


def _task_id(job: int, task: int | None) -> str:
    return str(job) if task is None else f"{job}_{task}"


def _step(record: Record, job: object) -> str:
    return f"{job}.batch" if record.is_step else str(job)


def _raw_id(record: Record) -> str:
    return _step(record, record.raw_id())


def _task_ids(record: Record) -> str:
    if record.tasks:
        most = record.job.spec.max_running
        return printed.task_list(record.tasks) + (f"%{most}" if most else "")
    return "N/A" if record.task() is None else str(record.task())


def _has_run(record: Record) -> bool:
    return record.attempt.start is not None


def _accounted_state(record: Record) -> str:
    """A step that a signal ended counts as cancelled. The queue does not note who cancelled a job."""
    state, attempt = record.state, record.attempt
    if record.is_step and attempt.outcome:
        if attempt.outcome in ("done", "memory") or (
            attempt.outcome == "failed" and (attempt.code or 0) >= 0
        ):
            return ENDED_STATES[attempt.outcome]
        return "CANCELLED"
    if state == "CANCELLED" and not record.job.is_skipped:
        return f"CANCELLED by {record.job.uid}"
    return "RUNNING" if state == "COMPLETING" else state


def _exit_code(record: Record) -> str:
    outcome, code = record.attempt.outcome, record.attempt.code or 0
    if outcome == "memory":
        return _OUT_OF_MEMORY
    return f"0:{-code}" if code < 0 else f"{code or int(outcome == 'failed')}:0"


def _accounted_exit_code(record: Record) -> str:
    """Where the scheduler ended a job, only its step says how."""
    was_stopped = record.attempt.outcome in ("timeout", "cancelled", "preempted", "lost")
    return "0:0" if was_stopped and not record.is_step else _exit_code(record)


def _reason(record: Record) -> str:
    return record.reason(time.time())


def _nodes_or_reason(record: Record) -> str:
    has_reason = record.state in ("PENDING", "FAILED", "TIMEOUT", "OUT_OF_MEMORY")
    return f"({_reason(record)})" if has_reason else record.attempt.node


def _priority(record: Record) -> int:
    if record.state != "PENDING":
        return 1
    return 0 if record.job.is_held else record.turn.priority


def _elapsed(record: Record) -> int:
    attempt = record.attempt
    return 0 if attempt.start is None else max(int(attempt.end or time.time()) - int(attempt.start), 0)


def _time_left(record: Record) -> int | None:
    limit = record.job.spec.limit
    return None if limit is None else max(limit - _elapsed(record), 0)


def _waited(record: Record, since: float | None) -> int:
    until = record.attempt.start or record.attempt.end or time.time()
    return 0 if since is None else max(int(until) - int(since), 0)


def _expected_start(record: Record) -> float | None:
    if record.state != "PENDING":
        return record.attempt.start or record.attempt.end
    begin = record.job.spec.begin
    return begin if begin > time.time() else record.turn.start


def _expected_end(record: Record) -> float | None:
    start, limit = _expected_start(record), record.job.spec.limit
    if record.attempt.end or start is None:
        return record.attempt.end
    return math.inf if limit is None else start + limit


def _accounted_start(record: Record) -> float | str | None:
    return record.attempt.start or (None if record.state == "PENDING" else "None")


def _requested(record: Record) -> dict[str, int]:
    spec = record.job.spec
    billing = 0 if record.is_step else spec.cpus
    others = {f"gres/{name}": amount for name, amount in spec.resources.items()}
    return {
        "cpu": spec.cpus,
        "mem": spec.memory,
        "node": 1,
        "billing": billing,
        "gres/gpu": spec.gpus,
    } | others


def _allocated(record: Record) -> dict[str, int]:
    return _requested(record) if _has_run(record) else {}


def _allocated_cpus(record: Record) -> int:
    return record.job.spec.cpus * _has_run(record)


def _memory(record: Record) -> int:
    return int(record.told("mem-per-cpu") or record.job.spec.memory)


def _tasks(record: Record) -> int:
    return int(record.told("ntasks") or record.told("ntasks-per-node") or 1)


def _cpus_per_task(record: Record) -> int:
    spec = record.job.spec
    return spec.cpus if spec.sbatch is None else int(record.told("cpus-per-task") or 1)


def _gres(record: Record) -> str:
    spec = record.job.spec
    if record.told("gpus") or record.told("gpus-per-task"):
        return ""
    named = record.told("gres") or ",".join(
        f"{name}:{amount}" for name, amount in ({"gpu": spec.gpus} | spec.resources).items() if amount
    )
    return ",".join(f"gres/{each}" for each in named.split(",") if each)


def _of_gpus(key: str) -> Value:
    return lambda record: record.told(key) and f"gres/gpu:{record.told(key)}"


def _tres_per_task(record: Record) -> str:
    cpus, gpus = record.told("cpus-per-task"), record.told("gpus-per-task")
    return ",".join(filter(None, [cpus and f"cpu={cpus}", gpus and f"gres/gpu={gpus}"]))


def _dependency(record: Record) -> str:
    job, spec = record.job, record.job.spec
    kinds = {
        "after": spec.after_start,
        "afterok": spec.after,
        "afterany": spec.after_any,
        "afternotok": spec.after_failure,
    }
    left = [f"{kind}:{each}" for kind, jobs in kinds.items() for each in jobs if each in job.awaited]
    left += ["singleton"] * (spec.is_singleton and job.is_dependent and not left)
    return ",".join(f"{each}(unfulfilled)" for each in left)


def _command(record: Record) -> bytes:
    spec = record.job.spec
    if spec.runs_copy:  # Slurm leaves out a batch script's arguments
        return b"" if "wrap" in (spec.sbatch or ()) else spec.command[0]
    return b" ".join(spec.command) or spec.file


def _path(record: Record, pattern: bytes) -> bytes:
    return pattern and os.path.join(record.job.spec.directory, pattern)  # noqa: PTH118 - bytes


def _expanded(pattern: bytes, record: Record) -> bytes:
    job, host = record.job, record.attempt.node.partition(":")[0] or "%N"
    return expand(pattern, Names(job.id, record.task(), record.raw_id(), job.spec.name, job.user, host))


def _raw_limit(record: Record) -> int | str:
    limit = record.job.spec.limit
    return "UNLIMITED" if limit is None else math.ceil(limit / 60)


def _always(value: object) -> Value:
    return lambda _: value


def _told(key: str) -> Value:
    return lambda record: record.told(key)


# fmt: off
FIELDS: Final = (
    # Who and what
    Field(job_id, squeue="JOBID i JobArrayID", sacct=".JobID%-12"),
    Field(_raw_id, "plain", "JOBID A JobID", ".JobIDRaw%-12", "JobId"),
    Field(lambda r: r.job.id, "plain", "ARRAY_JOB_ID F ArrayJobID", scontrol="ArrayJobId"),
    Field(_task_ids, "plain", "ARRAY_TASK_ID K ArrayTaskID", scontrol="ArrayTaskId"),
    Field(lambda r: r.job.spec.max_running, scontrol="ArrayTaskThrottle"),
    Field(lambda r: "batch" if r.is_step else r.job.spec.name, "text",
          "NAME j Name", ".JobName%10", "JobName"),
    Field(lambda r: r.job.user, "plain", "USER u UserName", "User%9"),
    Field(lambda r: r.job.uid, "plain", "UID U UserID", "UID%6"),
    Field(lambda r: f"{r.job.user}({r.job.uid})", scontrol="UserId"),
    Field(lambda r: group_of(r.job.uid)[0], "plain", "GROUP g GroupName", "Group%9"),
    Field(lambda r: group_of(r.job.uid)[1], "plain", "GROUP G GroupID", "GID%6"),
    Field(lambda r: "{}({})".format(*group_of(r.job.uid)), scontrol="GroupId"),
    Field(account, "text", "ACCOUNT a Account", ".Account%10", "Account"),
    Field(partition, "plain", "PARTITION P Partition", "Partition%10", "Partition"),
    Field(qos, "plain", "QOS q QOS", "QOS%10", "QOS"),
    Field(_always(CLUSTER), "plain", "CLUSTER Cluster", ".Cluster%10"),
    Field(_told("comment"), "text", "COMMENT k Comment", "Comment%14", "Comment"),
    Field(lambda r: r.job.reason, "text",
          "SYSTEM_COMMENT system_comment", "SystemComment%15", "SystemComment"),
    Field(_told("wckey"), "text", "WCKEY w WCKey", "WCKey%10", "WCKey"),
    Field(_told("constraint"), "text", "FEATURES f Feature", "Constraints%19", "Features"),
    Field(_told("reservation"), "text", "RESERVATION v Reservation", "Reservation%20"),
    Field(_told("licenses"), "text", "LICENSES W Licenses", "Licenses%10", "Licenses"),
    Field(_told("submit-host"), "text", "ALLOC_NODES AllocNodes"),
    Field(lambda r: f"{r.told('submit-host') or '(null)'}:0", scontrol="AllocNode:Sid"),
    # State
    Field(lambda r: r.state, "plain", "STATE T State", scontrol="JobState"),
    Field(lambda r: STATES[r.state], "plain", "ST t StateCompact"),
    Field(_accounted_state, sacct=".State%10"),
    Field(_reason, "plain", "REASON r Reason", "Reason%22", "Reason"),
    Field(_nodes_or_reason, "plain", "NODELIST(REASON) R ReasonList"),
    Field(_exit_code, "plain", "EXIT_CODE exit_code", scontrol="ExitCode"),
    Field(_accounted_exit_code, sacct=".ExitCode%8"),
    Field(_always("0:0"), "plain", "DERIVED_EC DerivedEC", "DerivedExitCode%15"),
    Field(_dependency, "text", "DEPENDENCY E Dependency", scontrol="Dependency"),
    Field(lambda r: int(not r.job.spec.at_most_once), "plain", "REQUEUE Requeue", scontrol="Requeue"),
    Field(lambda r: r.attempt.attempt - 1, "plain", "RESTART_COUNT RestartCnt", "Restarts%8", "Restarts"),
    Field(_priority, "plain", "PRIORITY Q PriorityLong", "Priority%10", "Priority"),
    Field(lambda r: f"{_priority(r) / _HIGHEST_PRIORITY:.14f}", "plain", "PRIORITY p Priority"),
    Field(lambda r: -r.job.spec.priority, "plain", "NICE y Nice", scontrol="Nice"),
    # Times
    Field(lambda r: r.job.submit, "instant", "SUBMIT_TIME V SubmitTime", scontrol="SubmitTime"),
    Field(lambda r: r.attempt.start if r.is_step else r.job.submit, "instant", sacct=".Submit%19"),
    Field(eligible, "instant", "ELIGIBLE_TIME EligibleTime", scontrol="EligibleTime"),
    Field(eligible, "instant", "ACCRUE_TIME AccrueTime", scontrol="AccrueTime"),
    Field(lambda r: r.attempt.start if r.is_step else eligible(r), "instant", sacct=".Eligible%19"),
    Field(_expected_start, "instant", "START_TIME S StartTime", scontrol="StartTime"),
    Field(_expected_end, "instant", "END_TIME e EndTime", scontrol="EndTime"),
    Field(_accounted_start, "instant", sacct=".Start%19"),
    Field(lambda r: r.attempt.end, "instant", sacct=".End%19"),
    Field(_elapsed, "duration", "TIME M TimeUsed", ".Elapsed%10", "RunTime"),
    Field(_elapsed, sacct=".ElapsedRaw%10"),
    Field(lambda r: r.job.spec.limit, "duration", "TIME_LIMIT l TimeLimit", "Timelimit%10", "TimeLimit"),
    Field(_raw_limit, sacct="TimelimitRaw%10"),
    Field(_time_left, "duration", "TIME_LEFT L TimeLeft"),
    Field(lambda r: _waited(r, r.job.submit), "plain", "PENDING_TIME PendingTime"),
    Field(lambda r: _waited(r, eligible(r)), "duration", sacct="Planned%10 Reserved%10"),
    Field(lambda r: _waited(r, eligible(r)) * r.job.spec.cpus, "duration", sacct="PlannedCPU%10"),
    Field(lambda r: _waited(r, eligible(r)) * r.job.spec.cpus, sacct="PlannedCPURAW%10"),
    Field(_always(0), "duration", "TIME_MIN MinTime", ".Suspended%10"),
    # Resources
    Field(lambda r: r.attempt.node, "plain", "NODELIST N NodeList", scontrol="NodeList"),
    Field(lambda r: r.attempt.node or "None assigned", sacct=".NodeList%15"),
    Field(lambda r: r.attempt.node or "n/a", "plain", "EXEC_HOST B BatchHost", scontrol="BatchHost"),
    Field(_always(1), "plain", "NODES D NumNodes", ".NNodes%8 .ReqNodes%8", "NumNodes"),
    Field(lambda r: int(_has_run(r)), sacct=".AllocNodes%10"),
    Field(lambda r: r.job.spec.cpus, "plain", "CPUS C NumCPUs", ".ReqCPUS%8", "NumCPUs"),
    Field(lambda r: r.job.spec.cpus, "plain", "MAX_CPUS MaxCPUs"),
    Field(_allocated_cpus, sacct=".AllocCPUS%10 .NCPUS%10"),
    Field(_tasks, "plain", "TASKS NumTasks", scontrol="NumTasks"),
    Field(_cpus_per_task, "plain", "CPUS_PER_TASK cpus-per-task", scontrol="CPUs/Task"),
    Field(_cpus_per_task, "plain", "MIN_CPUS c MinCpus", scontrol="MinCPUsNode"),
    Field(_memory, "size", "MIN_MEMORY m MinMemory", scontrol="MinMemoryNode MinMemoryCPU"),
    Field(lambda r: r.job.spec.memory, "size", sacct="ReqMem%10"),
    Field(_requested, "tres", "TRES_ALLOC tres-alloc tres", "ReqTRES%10", "ReqTRES"),
    Field(_allocated, "tres", sacct=".AllocTRES%10", scontrol="AllocTRES"),
    Field(_gres, "amount", "TRES_PER_NODE b tres-per-node Gres", scontrol="TresPerNode"),
    Field(_of_gpus("gpus"), "amount", "TRES_PER_JOB tres-per-job", scontrol="TresPerJob"),
    Field(_of_gpus("cpus-per-gpu"), "amount", "CPUS_PER_TRES cpus-per-tres"),
    Field(_of_gpus("mem-per-gpu"), "amount", "MEM_PER_TRES mem-per-tres"),
    Field(lambda r: int(r.told("ntasks-per-node") or 0), "plain", "NTASKS_PER_NODE NTPerNode"),
    Field(_told("ntasks-per-core"), "amount", "NTASKS_PER_CORE NTPerCore"),
    Field(_told("ntasks-per-socket"), "amount", "NTASKS_PER_SOCKET NTPerSocket"),
    Field(_tres_per_task, "amount", "TRES_PER_TASK tres-per-task", scontrol="TresPerTask"),
    Field(lambda r: "NO" if "exclusive" in (r.job.spec.sbatch or ()) else "OK", "plain",
          "OVER_SUBSCRIBE h OverSubscribe", scontrol="OverSubscribe"),
    # What it used
    Field(lambda r: _elapsed(r) * r.job.spec.cpus, "duration", sacct=".CPUTime%10"),
    Field(lambda r: _elapsed(r) * r.job.spec.cpus, sacct=".CPUTimeRAW%10"),
    Field(lambda r: r.attempt.cpu_seconds, "cpu", sacct=".TotalCPU%10"),
    Field(lambda r: int(r.attempt.cpu_seconds or 0), "duration", sacct="..AveCPU%10 ..MinCPU%10"),
    Field(lambda r: r.attempt.peak_memory, "used", sacct="..MaxRSS%10 ..AveRSS%10"),
    Field(lambda r: r.attempt.node, sacct="..MaxRSSNode%10 ..MinCPUNode%10"),
    Field(_always(0), sacct="..MaxRSSTask%10 ..MinCPUTask%10"),
    Field(_always(1), sacct="..NTasks%8"),
    # Files
    Field(lambda r: os.fsdecode(_command(r)), "text", "COMMAND o Command", scontrol="Command"),
    Field(lambda r: os.fsdecode(r.job.spec.directory), "text", "WORK_DIR Z WorkDir", "WorkDir%20", "WorkDir"),
    Field(lambda r: _path(r, r.job.spec.files.input) or b"/dev/null", "path",
          "STDIN STDIN", "StdIn%20", "StdIn"),
    Field(lambda r: _path(r, r.job.spec.files.output), "path", "STDOUT STDOUT", "StdOut%20", "StdOut"),
    Field(lambda r: _path(r, r.job.spec.files.error), "path", "STDERR STDERR", "StdErr%20"),
    Field(lambda r: _path(r, r.job.spec.files.error or r.job.spec.files.output), "path", scontrol="StdErr"),
    # The same for each of the queue's jobs
    Field(_always("*:*:*"), squeue="S:C:T z sct"),
    *(Field(_always(value), squeue=names.replace(":", " ")) for value, fields in {
        "0": """MIN_TMP_DISK:d:MinTmpDisk CONTIGUOUS:O:Contiguous ALLOC_SID:AllocSID ASSOC_ID:AssocID
            REBOOT:Reboot NTASKS_PER_BOARD:NTPerBoard REQ_SWITCH:ReqSwitch SOCKETS_PER_BOARD:SPerBoard""",
        "1": """BATCH_FLAG:BatchFlag MAX_NODES:MaxNodes""",
        "*": """SOCKETS_PER_NODE:H:Sockets CORES_PER_SOCKET:I:Cores THREADS_PER_CORE:J:Threads""",
        "": """REQ_NODES:n:ReqNodes EXC_NODES:x:ExcNodes""",
        "0:00": """DELAY_BOOT:DelayBoot WAIT4SWITCH:Wait4Switch""",
        "N/A": """CORE_SPEC:X:CoreSpec DEADLINE:Deadline HET_JOB_ID:HetJobID HET_JOB_OFFSET:HetJobOffset
            HET_JOB_ID_SET:HetJobIDSet LAST_SCHED_EVAL:LastSchedEval PREEMPT_TIME:PreemptTime
            RESIZE_TIME:ResizeTime TRES_BIND:tres-bind TRES_FREQ:tres-freq TRES_PER_SOCKET:tres-per-socket""",
        "(null)": """SCHEDNODES:Y:SchedNodes ADMIN_COMMENT:admin_comment BURST_BUFFER:BurstBuffer
            BURST_BUFFER_STATE:BurstBufferState CLUSTER_FEATURES:ClusterFeature CONTAINER:Container
            CONTAINERID:ContainerID MCSLABEL:MCSLabel NETWORK:Network PREFER:Prefer""",
    }.items() for names in fields.split()),
    # What the queue does not record. sacct leaves it blank, as Slurm's does without the plugin for it.
    Field(_always(""), sacct="""
        AdminComment%15 AssocID%7 AveCPUFreq%10 AveDiskRead%14 AveDiskWrite%14 AvePages%10 AveVMSize%10
        BlockID%16 ConsumedEnergy%14 ConsumedEnergyRaw%17 Container%19 DBIndex%-21 Extra%14 FailedNode%8
        Flags%19 Layout%9 MaxDiskRead%12 MaxDiskReadNode%15 MaxDiskReadTask%15 MaxDiskWrite%12
        MaxDiskWriteNode%16 MaxDiskWriteTask%16 MaxPages%8 MaxPagesNode%12 MaxPagesTask%14 MaxVMSize%10
        MaxVMSizeNode%14 MaxVMSizeTask%14 McsLabel%12 QOSRAW%6 QOSREQ%10 ReqCPUFreq%10 ReqCPUFreqGov%13
        ReqCPUFreqMax%13 ReqCPUFreqMin%13 ReservationId%8 SLUID%14 SubmitLine%20 SystemCPU%10 UserCPU%10
        TRESUsageInAve%14 TRESUsageInMax%14 TRESUsageInMaxNode%18 TRESUsageInMaxTask%18 TRESUsageInMin%14
        TRESUsageInMinNode%18 TRESUsageInMinTask%18 TRESUsageInTot%14 TRESUsageOutAve%15 TRESUsageOutMax%15
        TRESUsageOutMaxNode%19 TRESUsageOutMaxTask%19 TRESUsageOutMin%15 TRESUsageOutMinNode%19
        TRESUsageOutMinTask%19 TRESUsageOutTot%15 WCKeyID%10"""),
)
# fmt: on
