"""Changes what jobs ask for. A changed job passes the checks of a new one."""

from typing import Final

from msgspec import structs

from slotwise.common.text import listed
from slotwise.errors import InputError
from slotwise.queue.requests import Changed, Spec, Update
from slotwise.queue.server.admission import Admission
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.jobs import ActiveJob, JobTable, awaited_by
from slotwise.queue.server.records import DISPATCHED, WAITING, JobRecord

_OF_WAITING: Final = frozenset(
    ("cpus", "memory", "gpus", "gpu_memory", "resources", "job_class", "account", "files", "warning", "begin")
) | {"after", "after_any", "after_start", "after_failure", "is_singleton", "is_local"}
"""These concern only tasks that have yet to start."""
_OF_ANY: Final = frozenset(
    ("limit", "name", "priority", "max_running", "max_fails", "retries", "at_most_once", "on_end", "sbatch")
)


def update(
    request: Update, jobs: list[JobRecord], table: JobTable, dispatcher: Dispatcher, admission: Admission
) -> Changed:
    """All the jobs are checked before any is changed."""
    if fixed := sorted(set(request.fields) - _OF_WAITING - _OF_ANY):
        raise InputError(f"a job's {listed(fixed)} cannot be changed; cancel it and submit another")
    values = {name: getattr(request.spec, name) for name in request.fields}
    changes = []
    for active in map(table.active, jobs):
        old = active.record.spec
        if (spec := admission.checked_update(active.record, structs.replace(old, **values))) != old:
            _check_state(active, spec, request.is_for_retry)
            if spec.limit != old.limit and active.seats:
                dispatcher.check_version(active)
                admission.check_longer_run(active, spec)
            changes.append((active, spec))
    for active, spec in changes:
        dispatcher.respecify(active, spec)
    tasks = (active.states.counts[WAITING] + active.states.counts[DISPATCHED] for active, _ in changes)
    return Changed([active.record.id for active, _ in changes], sum(tasks))


def _check_state(active: ActiveJob, spec: Spec, is_for_retry: bool) -> None:
    job, old = active.record, active.record.spec
    if job.end is not None and not is_for_retry:
        raise InputError(f"job {job.id} has ended; `slotwise retry` takes the same flags")
    is_for_tasks = any(getattr(spec, name) != getattr(old, name) for name in _OF_WAITING)
    if is_for_tasks and not (active.states.counts[WAITING] or is_for_retry):
        raise InputError(f"job {job.id} is running, so it keeps what it was given, all but its time limit")
    if awaited_by(spec) != awaited_by(old) and any(
        each >= job.id for jobs in awaited_by(spec) for each in jobs
    ):
        raise InputError(f"job {job.id} can wait only for earlier jobs")
