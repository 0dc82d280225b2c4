"""The SLURM_* variables of a job. They are made when a task starts, so they are true after any `update`.

### Variables

A job has [the queue's own variables](settings.md#a-tasks-variables), and the `SLURM_*` variables of a
one-node Slurm, such as `SLURM_CPUS_PER_TASK`, `SLURM_JOB_END_TIME` and `SLURM_RESTART_COUNT`. They are made
when it starts, and it inherits none from a job that submitted it. `SLURM_CLUSTER_NAME` is `slotwise`,
`SLURM_CONF` [stops a real Slurm's commands](#the-path),
and only a step has `SLURM_TASK_PID`.

As in Slurm, each task of an array has a `SLURM_JOB_ID` of its own, which Slurm's commands take as its name.
It has nine digits, so it fits in 32 bits. An array that an earlier release stored keeps its longer ids.
"""

import os
import pwd
import re
from contextlib import suppress
from typing import Final

from slotwise.queue.messages import CLUSTER, PARTITION
from slotwise.queue.requests import Spec
from slotwise.queue.rlimits import Limits
from slotwise.queue.sbatch.environment import Environment, needs_login
from slotwise.queue.sbatch.options import A_YEAR
from slotwise.queue.task_ids import count_tasks

_OF_A_JOB: Final = re.compile(
    rb"SLURMD_\w+|SRUN_DEBUG|SLURM_(?:(?:JOB|STEP|ARRAY|SUBMIT|TOPOLOGY|NTASKS|GPUS|CPUS|MEM_PER|TRES|SRUN_COMM"
    rb"|CPU_BIND|TASK|HET|PTY|LAUNCH)\w*|CLUSTER_NAME|DISTRIBUTION|EXPORT_ENV|GET_USER_ENV|GTIDS|HINT|LOCALID"
    rb"|NNODES|NODEID|NODELIST|NODE_ALIASES|NPROCS|OOM_KILL_STEP|OPEN_MODE|OVERCOMMIT|PRIO_PROCESS|PROCID"
    rb"|RESTART_COUNT|THREADS_PER_CORE|UMASK|WORKING_CLUSTER)"
)
_AS_TOLD: Final = {
    "submit-dir": "SUBMIT_DIR",
    "submit-host": "SUBMIT_HOST",
    "dependency": "JOB_DEPENDENCY",
    "licenses": "JOB_LICENSES",
    "reservation": "JOB_RESERVATION",
    "export": "EXPORT_ENV",
    "ntasks": "NTASKS NPROCS",
    "ntasks-per-node": "NTASKS_PER_NODE",
    "ntasks-per-core": "NTASKS_PER_CORE",
    "ntasks-per-socket": "NTASKS_PER_SOCKET",
    "ntasks-per-gpu": "NTASKS_PER_GPU",
    "threads-per-core": "THREADS_PER_CORE",
    "distribution": "DISTRIBUTION",
    "hint": "HINT",
}
"""By option, the names after SLURM_."""
_THE_HOST: Final = (
    b"HOSTNAME",
    b"SLURMD_NODENAME",
    b"SLURM_JOB_NODELIST",
    b"SLURM_NODELIST",
    b"SLURM_TOPOLOGY_ADDR",
)


def without_parent_job(submitted: Environment, spec: Spec) -> Environment:
    """A job with none of its own keeps those of a real Slurm's job, in which the queue may run."""
    if spec.sbatch is None and submitted.get(b"SLURM_CLUSTER_NAME") != CLUSTER.encode():
        return submitted
    if b"SLURM_JOB_ID" not in submitted:
        return submitted
    return {name: value for name, value in submitted.items() if not _OF_A_JOB.fullmatch(name)}


def task_variables(spec: Spec) -> Environment:
    """As patterns."""
    if spec.sbatch is None:
        return {}
    ids = {b"SLURM_JOB_ID": b"%j", b"SLURM_JOBID": b"%j", b"SLURM_RESTART_COUNT": b"%R"}
    of_array = {b"SLURM_ARRAY_JOB_ID": b"%A", b"SLURM_ARRAY_TASK_ID": b"%a"} if spec.array else {}
    return dict.fromkeys(_THE_HOST, b"%N") | ids | of_array


def job_variables(spec: Spec, uid: int, user: str, start: float, environment: Environment) -> Environment:
    """Those that a job's tasks share. The `environment` is the one that it has so far."""
    if (told := spec.sbatch) is None:
        return {}
    values: dict[str, object] = {
        **dict.fromkeys(("GTIDS", "LOCALID", "NODEID", "PROCID", "OOM_KILL_STEP"), 0),
        **dict.fromkeys(("NNODES", "JOB_NUM_NODES"), 1),
        **{name: told[option] for option in told.keys() & _AS_TOLD for name in _AS_TOLD[option].split()},
        "CLUSTER_NAME": CLUSTER,
        "JOB_NAME": spec.name,
        "JOB_USER": user,
        "JOB_UID": uid,
        "JOB_GID": _group_of(uid),
        "JOB_ACCOUNT": spec.account or None,
        "JOB_PARTITION": told.get("partition", "").partition(",")[0] or PARTITION,
        "JOB_QOS": told.get("qos") or spec.job_class or "normal",
        "JOB_START_TIME": int(start),
        "JOB_END_TIME": int(start) + (spec.limit or A_YEAR),
        "PRIO_PROCESS": Limits.decode(spec.limits).nice if spec.limits else 0,
        "TOPOLOGY_ADDR_PATTERN": "node",
        "OPEN_MODE": told.get("open-mode", "")[:1].lower() or None,
        "OVERCOMMIT": 1 if "overcommit" in told else None,
        "GET_USER_ENV": 1 if needs_login(told.get("export", "ALL")) else None,
    }
    values |= (
        _of_cpus(spec, told) | _of_memory(spec, told) | _of_gpus(spec, told, environment) | _of_array(spec)
    )
    per_task = {"cpu": values.get("CPUS_PER_TASK"), "gres/gpu": values.get("GPUS_PER_TASK")}
    values["TRES_PER_TASK"] = ",".join(f"{name}={each}" for name, each in per_task.items() if each) or None
    own = {
        f"SLURM_{name}".encode(): str(value).encode() for name, value in values.items() if value is not None
    }
    return own | {b"ENVIRONMENT": b"BATCH", b"TMPDIR": environment.get(b"TMPDIR", b"/tmp")}


def _of_cpus(spec: Spec, told: dict[str, str]) -> dict[str, object]:
    tasks, each = _number(told, "ntasks"), _number(told, "cpus-per-task")
    if each and told.keys().isdisjoint(("exclusive", "overcommit", "mincpus")):
        each = max(spec.cpus // (tasks or 1), 1)
    each = min(each, spec.cpus)
    return {
        "CPUS_ON_NODE": spec.cpus,
        "JOB_CPUS_PER_NODE": spec.cpus,
        "CPUS_PER_TASK": each or None,
        "TASKS_PER_NODE": tasks or spec.cpus // (each or 1),
        "CPUS_PER_GPU": _if_still_true(told, "cpus-per-gpu", spec.gpus, spec.cpus),
    }


def _of_memory(spec: Spec, told: dict[str, str]) -> dict[str, object]:
    per_cpu = _if_still_true(told, "mem-per-cpu", spec.cpus, spec.memory)
    per_gpu = _if_still_true(told, "mem-per-gpu", spec.gpus, spec.memory)
    per_node = None if per_cpu or per_gpu else spec.memory or None
    return {"MEM_PER_CPU": per_cpu, "MEM_PER_GPU": per_gpu, "MEM_PER_NODE": per_node}


def _of_gpus(spec: Spec, told: dict[str, str], environment: Environment) -> dict[str, object]:
    if not spec.gpus:
        return {}
    per_task = _if_still_true(told, "gpus-per-task", _number(told, "ntasks") or 1, spec.gpus)
    binding = told.get("gpu-bind") or (per_task and f"per_task:{per_task}")
    values: dict[str, object] = {
        "GPUS_ON_NODE": spec.gpus,
        "JOB_GPUS": os.fsdecode(environment.get(b"SLOTWISE_GPUS", b"")) or None,
        "GPUS_PER_TASK": per_task,
        "TRES_BIND": binding and f"gres/gpu:{binding}",
    }
    for option in told.keys() & {"gpus", "gpus-per-node"}:
        is_true = "exclusive" in told or told[option].rpartition(":")[2] == str(spec.gpus)
        values[option.upper().replace("-", "_")] = told[option] if is_true else spec.gpus
    return values


def _of_array(spec: Spec) -> dict[str, object]:
    if not spec.array:
        return {}
    return {
        "ARRAY_TASK_COUNT": count_tasks(spec.array),
        "ARRAY_TASK_MIN": spec.array[0][0],
        "ARRAY_TASK_MAX": spec.array[-1][1],
        "ARRAY_TASK_STEP": spec.array[0][2] if len(spec.array) == 1 else 1,
    }


def _if_still_true(told: dict[str, str], option: str, times: int, total: int) -> int | None:
    each = _number(told, option)
    return each if each and each * times == total else None


def _number(told: dict[str, str], option: str) -> int:
    """Any client may have sent it."""
    text = told.get(option, "")
    return int(text) if text.isdecimal() and len(text) < 19 else 0


def _group_of(uid: int) -> int | None:
    with suppress(KeyError):
        return pwd.getpwuid(uid).pw_gid
    return None
