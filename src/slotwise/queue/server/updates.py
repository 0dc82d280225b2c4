"""Changes what jobs ask for. A changed job passes the checks of a new one."""

from typing import Final

from msgspec import structs

from slotwise.common.text import listed
from slotwise.errors import InputError
from slotwise.queue.requests import AlreadyRunningError, Changed, Spec, Update
from slotwise.queue.server.admission import Admission
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.jobs import ActiveJob, JobTable, awaited_by
from slotwise.queue.server.records import CANCELLED, DISPATCHED, FAILED, SKIPPED, WAITING, JobRecord
from slotwise.queue.task_ids import Span, includes_task

_OF_WAITING: Final = frozenset(
    ("cpus", "memory", "gpus", "gpu_memory", "resources", "job_class", "account", "files", "warning", "begin")
) | {"after", "after_any", "after_start", "after_failure", "is_singleton", "is_local", "site", "inputs"}
"""These concern only tasks that have yet to start."""
_OF_ANY: Final = frozenset(
    ("limit", "name", "priority", "max_running", "max_fails", "retries", "at_most_once", "on_end", "sbatch")
)
_RETRIED: Final = (FAILED, CANCELLED, SKIPPED)


def update(
    request: Update, jobs: list[JobRecord], table: JobTable, dispatcher: Dispatcher, admission: Admission
) -> Changed:
    """All the jobs are checked before any is changed."""
    if fixed := sorted(set(request.fields) - _OF_WAITING - _OF_ANY):
        raise InputError(f"a job's {listed(fixed)} cannot be changed; cancel it and submit another")
    changes, actives = [], {job.id: table.active(job) for job in jobs}
    if request.retried:
        actives = {
            each.job: actives[each.job]
            for each in request.retried
            if _can_retry(actives[each.job], each.tasks)
        }
    for active in actives.values():
        old = active.record.spec
        if (spec := admission.checked_update(active.record, _wanted(active.record, request))) != old:
            _check_state(active, spec, bool(request.retried))
            if spec.limit != old.limit and active.seats:
                dispatcher.check_version(active)
                admission.check_longer_run(active, spec)
            changes.append((active, spec))
    for active, spec in changes:
        dispatcher.respecify(active, spec)
    tasks = (active.states.counts[WAITING] + active.states.counts[DISPATCHED] for active, _ in changes)
    return Changed([active.record.id for active, _ in changes], sum(tasks))


def _wanted(job: JobRecord, request: Update) -> Spec:
    old, values = job.spec, {name: getattr(request.spec, name) for name in request.fields}
    values.update(request.own.get(job.id, {}).items())
    spec = structs.replace(old, **values)
    if not request.merges:
        return spec
    files = {name: value for name, value in structs.asdict(spec.files).items() if value}
    resources = {name: amount for name, amount in (old.resources | spec.resources).items() if amount}
    return structs.replace(spec, files=structs.replace(old.files, **files), resources=resources)


def _can_retry(active: ActiveJob, spans: list[Span]) -> bool:
    """Tasks that are still being cancelled count too."""
    states, stopping = active.states, (task for seat in active.seats.values() for task in seat.cancelled)
    if any(includes_task(spans, task) for task in stopping):
        return True
    indices = (index for each in active.ids.indices(spans) for index in each)
    return any(states.counts[each] for each in _RETRIED) and any(states[each] in _RETRIED for each in indices)


def _check_state(active: ActiveJob, spec: Spec, is_for_retry: bool) -> None:
    job, old = active.record, active.record.spec
    if job.end is not None and not is_for_retry:
        raise InputError(f"job {job.id} has ended; `slotwise retry` takes the same flags")
    is_for_tasks = any(getattr(spec, name) != getattr(old, name) for name in _OF_WAITING)
    if is_for_tasks and not (active.states.counts[WAITING] or is_for_retry):
        raise AlreadyRunningError(
            f"job {job.id} is running, so it keeps what it was given, all but its time limit"
        )
    is_shorter = spec.limit and spec.limit < (old.limit or spec.limit + 1)
    if (
        is_for_retry
        and is_shorter
        and any(set(seat.tasks) - seat.cancelled for seat in active.seats.values())
    ):
        raise InputError(
            f"job {job.id} has running tasks, which a shorter time would end; `slotwise update` sets it"
        )
    if awaited_by(spec) != awaited_by(old) and any(
        each >= job.id for jobs in awaited_by(spec) for each in jobs
    ):
        raise InputError(f"job {job.id} can wait only for earlier jobs")
