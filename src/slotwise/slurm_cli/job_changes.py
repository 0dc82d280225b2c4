"""scontrol's hold, release, requeue and update, with Slurm's words for what cannot be done."""

import math
import os
import re
import time
from collections.abc import Callable, Iterator
from typing import Any, Final

from msgspec import structs

from slotwise.errors import InputError
from slotwise.model.resources import GPUS
from slotwise.queue.requests import AlreadyRunningError, Change, ListTasks, Spec, Target, Update
from slotwise.queue.sbatch.job import dependency_fields
from slotwise.queue.task_ids import count_tasks
from slotwise.queue.task_listing import ListedJob
from slotwise.slurm.syntax import count, duration, gres_amounts, megabytes, unreadable_gres
from slotwise.slurm.typed import instant_of
from slotwise.slurm_cli.listing import JobId, Record, change, id_words, jobs_in, may_change, pages, records_in
from slotwise.slurm_cli.queries import complain

Changes = dict[str, Any]
"""New values of a spec's fields."""

_UNKNOWN: Final = "Invalid job id specified"
_OVER: Final = "Job has already finished"
_NO_LIMIT: Final = ("unlimited", "infinite", "-1", "0")


def change_each(request: Change, words: list[str]) -> int:
    """One job's refusal does not stop the others."""
    code = 0
    for text, named, job in _jobs_named(words):
        problem = _obstacle(job, may_have_ended=request.verb == "requeue")
        if named and job and not problem:
            problem = _change(request, named, job)
        if problem:
            more = [] if request.verb == "requeue" else [f"slurm_suspend error: {problem}"]
            code = complain(f"{problem} for job {text}", *more)
    return code


def update_jobs(words: list[str]) -> int:
    pairs = [_pair(word) for word in words]
    if not any(_is_id(key) for key, _ in pairs):
        if entity := next((key for key, _ in pairs if key.startswith(("node", "part", "res", "step"))), None):
            raise InputError(f"Slotwise's queue cannot honour scontrol update {entity}: it updates only jobs")
        return complain("No valid entity in update command", 'Input line must include "JobId"')
    settings = [
        (word, _setting(key), value)
        for word, (key, value) in zip(words, pairs, strict=True)
        if not _is_id(key)
    ]
    for word in (word for word, setting, _ in settings if setting is None):
        return complain(f"Update of this parameter is not supported: {word}", "Request aborted")
    if not settings:
        return complain("No changes specified")
    code = 0
    for text, named, job in _jobs_named([value for key, value in pairs if _is_id(key)]):
        problem = _obstacle(job, may_have_ended=False)
        if named and job and not problem:
            _refuse_part("update", named, lambda _: True)
            problem = _update(job, [(setting, value) for _, setting, value in settings if setting])
        code = complain(f"{problem} for job {text}") if problem else code
    return code


def _jobs_named(words: list[str]) -> Iterator[tuple[str, JobId | None, ListedJob | None]]:
    for word in id_words(*words):
        key, _, value = word.rpartition("=")
        if key.lower() in ("name", "jobname"):
            found = list(jobs_in(pages(ListTasks(uids=[os.getuid()] * bool(os.getuid()), names=[value]))))
            yield from ((str(job.id), JobId.read(str(job.id)), job) for job in found)
            if not found:
                yield value, None, None
        else:
            named = JobId.read(value)
            yield value, named, next(jobs_in(pages(ListTasks([named.target]))), None) if named else None


def _obstacle(job: ListedJob | None, may_have_ended: bool) -> str:
    if job is None:
        return _UNKNOWN
    if not may_change(job):
        return "Access/permission denied"
    return _OVER if job.end is not None and not may_have_ended else ""


def _change(request: Change, named: JobId, job: ListedJob) -> str:
    """Says why not, if it was not done."""
    if request.verb != "requeue":
        _refuse_part(request.verb, named, lambda record: record.state == "PENDING")
        named = named._replace(target=Target(job.id))
    elif job.spec.at_most_once or job.spec.reserve:
        return "Requested operation is presently disabled"
    changed = change(structs.replace(request, targets=[named.target]))
    return "Job is pending execution" if request.verb == "requeue" and not changed.tasks else ""


def _refuse_part(verb: str, named: JobId, is_affected: Callable[[Record], bool]) -> None:
    """The queue does this to whole jobs. Tasks may be named if they are all that it affects."""

    def affected(target: Target) -> int:
        records = filter(is_affected, records_in(pages(ListTasks([target], since=0))))
        return sum(count_tasks(record.tasks) for record in records)

    whole = named.target.job
    if named.target.tasks and affected(named.target) < affected(Target(whole)):
        raise InputError(f"Slotwise's queue cannot {verb} {named.text} alone; name the whole array, {whole}")


def _update(job: ListedJob, settings: list[tuple[str, str]]) -> str:
    spec = job.spec
    for name, value in settings:
        try:
            if name == "EndTime":
                spec = structs.replace(spec, limit=_limit_until(job, value))
                continue
            spec = structs.replace(spec, **_SETTINGS[name](spec, value))
        except ValueError:
            raise InputError(f"Invalid {name} value") from None
    fields = [name for name in Spec.__struct_fields__ if getattr(spec, name) != getattr(job.spec, name)]
    try:
        change(Update([job.id], spec, fields))
    except AlreadyRunningError:
        return "Job is no longer pending execution"
    except InputError as error:
        return str(error)
    return ""


def _pair(word: str) -> tuple[str, str]:
    """`TimeLimit+=5` is `TimeLimit=+5`."""
    key, _, value = word.partition("=")
    return (key[:-1].lower(), key[-1] + value) if key.endswith(("+", "-")) else (key.lower(), value)


def _is_id(key: str) -> bool:
    return len(key) > 2 and "jobid".startswith(key)


def _setting(key: str) -> str | None:
    """A key may be cut short."""
    return next(
        (name for name in (*_SETTINGS, "EndTime") if len(key) > 1 and name.lower().startswith(key)), None
    )


def _known(value: int | None) -> int:
    if value is None:
        raise ValueError
    return value


def _told(spec: Spec, **values: object) -> Changes:
    """What scripts see in Slurm's variables, and squeue shows. None takes a key away."""
    if spec.sbatch is None:
        return {}
    told = spec.sbatch | {key.replace("_", "-"): value for key, value in values.items()}
    return {"sbatch": {key: str(value) for key, value in told.items() if value is not None}}


def _label(key: str) -> Callable[[Spec, str], Changes]:
    def changes(spec: Spec, value: str) -> Changes:
        if spec.sbatch is None:
            raise InputError(f"only a job from sbatch has a {key}")
        return _told(spec, **{key: value or None})

    return changes


def _limit(spec: Spec, value: str) -> Changes:
    if value.lower() in _NO_LIMIT:
        return {"limit": None}
    seconds = -(-_known(duration(value.lstrip("+-"))) // 60) * 60
    if value[0] not in "+-":
        return {"limit": seconds or None}
    return {"limit": spec.limit and spec.limit + seconds * (1 if value[0] == "+" else -1)}


def _limit_until(job: ListedJob, value: str) -> int:
    starts = [each.start for each in job.attempts if each.start]
    if job.spec.array or not starts:
        raise InputError(
            "only a job that runs, and is no array, can be given an EndTime; give it a TimeLimit"
        )
    return max(math.ceil(instant_of(value, time.time()) - starts[0]), 1)


def _cpus(spec: Spec, cpus: int, **told: object) -> Changes:
    per_cpu = int((spec.sbatch or {}).get("mem-per-cpu", 0))
    return {"cpus": cpus, "memory": per_cpu * cpus or spec.memory} | _told(spec, **told)


def _cpus_per_task(spec: Spec, value: str) -> Changes:
    tasks, each = int((spec.sbatch or {}).get("ntasks", 1)), _known(count(value))
    return _cpus(spec, tasks * each, cpus_per_task=each)


def _memory_per_cpu(spec: Spec, value: str) -> Changes:
    each = _known(megabytes(value))
    return {"memory": each * spec.cpus} | _told(spec, mem_per_cpu=each)


def _gres(spec: Spec, value: str) -> Changes:
    if unreadable_gres(value := "" if value.lower() == "none" else value):
        raise ValueError
    amounts = {name: amount for name, amount in gres_amounts(value).items() if ":" not in name}
    told = _told(
        spec, gres=re.sub("gres[/:]", "", value) or None, gpus=None, gpus_per_node=None, gpus_per_task=None
    )
    return {"gpus": amounts.pop(GPUS, 0), "resources": amounts} | told


def _stream(name: str) -> Callable[[Spec, str], Changes]:
    return lambda spec, value: {"files": structs.replace(spec.files, **{name: os.fsencode(value)})}


_SETTINGS: Final[dict[str, Callable[[Spec, str], Changes]]] = {
    "Account": lambda spec, value: {"account": value} | _told(spec, account=value or None),
    "ArrayTaskThrottle": lambda _, value: {"max_running": _known(count(value))},
    "Comment": _label("comment"),
    "CPUsPerTask": _cpus_per_task,
    "Dependency": lambda spec, value: dependency_fields(value) | _told(spec, dependency=value or None),
    "EligibleTime": lambda _, value: {"begin": instant_of(value, time.time())},
    "Gres": _gres,
    "JobName": lambda _, value: {"name": value},
    "MinCPUsNode": lambda spec, value: _cpus(spec, _known(count(value))),
    "MinMemoryCPU": _memory_per_cpu,
    "MinMemoryNode": lambda spec, value: {"memory": _known(megabytes(value))} | _told(spec, mem_per_cpu=None),
    "Name": lambda _, value: {"name": value},
    "Nice": lambda spec, value: {"priority": -int(value or 100)} | _told(spec, nice=int(value or 100)),
    "NumCPUs": lambda spec, value: _cpus(spec, _known(count(value))),
    "Partition": _label("partition"),
    "Requeue": lambda _, value: {"at_most_once": not int(value)},
    "StartTime": lambda _, value: {"begin": instant_of(value, time.time())},
    "StdErr": _stream("error"),
    "StdIn": _stream("input"),
    "StdOut": _stream("output"),
    "TimeLimit": _limit,
    "TresPerNode": _gres,
    "WCKey": _label("wckey"),
}
"""Each raises ValueError for a value that it cannot read."""
