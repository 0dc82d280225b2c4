"""Why a job waits: every reason, when it should start, and what would start it sooner."""

import re
from dataclasses import dataclass, replace
from typing import Final

from slotwise.advice.outlook import Outlook
from slotwise.advice.when import Advice, When, when_last
from slotwise.advice.when_changes import Change, typed
from slotwise.advice.why_reasons import Reason
from slotwise.advice.why_states import eligible_by, own_reasons, schedulers_reason
from slotwise.common.text import MOST_NAMED, listed
from slotwise.engine import in_order
from slotwise.errors import InputError
from slotwise.model.snapshot import RunningJob, Snapshot, WaitingJob

_UPDATES: Final = {"time": "TimeLimit", "partition": "Partition"}
_FITS: Final = "Nothing that can be seen is in its way: it should start in the next pass."
_UNSEEN: Final = "The source does not show what it asks for."


@dataclass(frozen=True, kw_only=True)
class Why(Advice):
    job: str
    state: str
    """running, idle, held, dependent or deferred."""
    planned: bool = False
    """Its scheduler protects its start."""
    end: int | None = None
    """Of a running job's limit."""
    source_reason: str = ""


def why(snapshot: Snapshot, job_id: str) -> Why:
    job = _find(snapshot, job_id.strip())
    if isinstance(job, RunningJob):
        return Why(
            snapshot=snapshot,
            job=job.id,
            state="running",
            start=job.start,
            end=job.end,
            nodes=list(job.holds),
        )
    ahead, eligible, unseen = _ahead(snapshot, job), eligible_by(snapshot, job), schedulers_reason(job)
    answer = _fit(snapshot, job, ahead, eligible or 0)
    queue = _queue(job, ahead) if answer.reasons and not answer.never else []
    reasons = [*own_reasons(snapshot, job), *answer.reasons, *queue, *unseen]
    reasons = reasons or [Reason("scheduler", _FITS if job.shapes else _UNSEEN)]
    never = any(each.never for each in reasons)
    start = job.planned_start if job.planned_holds else answer.start or job.planned_start
    if never or eligible is None or (unseen and start == snapshot.time):
        start = None
    return Why(
        snapshot=snapshot,
        job=job.id,
        state=job.state,
        start=None if start is None else max(start, snapshot.time),
        never=never,
        planned=start is not None and bool(job.planned_holds),
        nodes=list(job.planned_holds),
        reasons=reasons,
        changes=[_with_command(snapshot, job, each) for each in answer.changes],
        hidden=answer.hidden,
        source_reason=job.reason,
    )


def _find(snapshot: Snapshot, wanted: str) -> RunningJob | WaitingJob:
    """An array's or cluster's number stands for its next waiting task, or else for a running one."""
    jobs: list[RunningJob | WaitingJob] = [*snapshot.waiting, *snapshot.running]
    schedd, _, number = wanted.rpartition("#") if snapshot.traits.has_schedds else ("", "", wanted)
    if schedd:
        jobs = [job for job in jobs if _is_of(job, schedd)]
    found = _matching(jobs, number)
    if not found:
        raise InputError(_absence(snapshot, wanted))
    by_schedd = {job.id.rpartition("#")[0]: job.id for job in reversed(found)}
    if len(by_schedd) > 1:
        raise InputError(
            f"several schedds have a job {wanted}. Name one: {listed(sorted(by_schedd.values()))}"
        )
    return found[0]


def _is_of(job: RunningJob | WaitingJob, schedd: str) -> bool:
    """A schedd goes by `name@host` or by `name`. An id has it only where another schedd has that number."""
    own = job.id.rpartition("#")[0] or job.owner.job_class
    return schedd in (own, own.partition("@")[0]) or schedd.partition("@")[0] == own


def _absence(snapshot: Snapshot, wanted: str) -> str:
    text = f"no job {wanted} is waiting or running; it may have ended."
    if snapshot.traits.runs_slotwise and not snapshot.traits.is_live:
        return f"{text} It may also be yet to come, or be one that `slotwise replay` says can never run."
    return " ".join([text, *(each.what for each in snapshot.hidden if not each.nodes)])


def _matching(jobs: list[RunningJob | WaitingJob], wanted: str) -> list[RunningJob | WaitingJob]:
    whole = re.split(r"[_.](?=[^_.]*$)", wanted)[0]
    related = [job for job in jobs if whole in job.id]
    tasks = re.compile(rf"(.*#)?{re.escape(wanted)}([_.+].*)?")
    rest = re.compile(rf"(.*#)?{re.escape(whole)}([_.].*)?")
    return (
        [job for job in related if job.id == wanted]
        or [job for job in related if tasks.fullmatch(job.id)]
        or [job for job in related if isinstance(job, WaitingJob) and _has_task(job, rest, whole, wanted)]
    )


def _has_task(job: WaitingJob, array: re.Pattern[str], whole: str, wanted: str) -> bool:
    """An array that lists no tasks is taken to have any."""
    task = wanted[len(whole) + 1 :]
    if not (array.fullmatch(job.id) and task.isdecimal()):
        return False
    spans = re.findall(r"(\d+)(?:-(\d+))?", job.id.partition("[")[2].partition("%")[0])
    return (
        any(int(a) <= int(task) <= int(b or a) for a, b in spans)
        if spans
        else job.tasks > 1 or job.id == whole
    )


def _ahead(snapshot: Snapshot, job: WaitingJob) -> list[WaitingJob]:
    """Were it eligible."""
    eligible = replace(job, state="idle")
    order = in_order(
        replace(snapshot, waiting=[eligible if each is job else each for each in snapshot.waiting])
    )
    return order[: next((place for place, each in enumerate(order) if each is eligible), 0)]


def _fit(snapshot: Snapshot, job: WaitingJob, ahead: list[WaitingJob], after: int) -> When:
    """As a new job in its own place in the queue. Plans behind it count only where they are promises."""
    if not job.shapes:
        return When(snapshot=snapshot)
    others = ahead
    if snapshot.cluster.policy.keep_reservations or snapshot.traits.runs_slotwise:
        counted = {id(each) for each in [job, *ahead]}
        others = ahead + [each for each in snapshot.waiting if each.planned_holds and id(each) not in counted]
    hidden = [replace(each, likely_taken=False) for each in snapshot.hidden]  # perhaps by this very job
    outlook = Outlook(replace(snapshot, waiting=others, hidden=hidden))
    return when_last(outlook, job.shapes, job.owner, after)


def _queue(job: WaitingJob, ahead: list[WaitingJob]) -> list[Reason]:
    partitions = {shape.scope.partition for shape in job.shapes}
    rivals = [each for each in ahead if each.state == "idle" and each.shapes[0].scope.partition in partitions]
    if not rivals:
        return []
    count, names = sum(each.tasks for each in rivals), list(dict.fromkeys(each.id for each in rivals))
    text = f"{count:,} {'job is' if count == 1 else 'jobs are'} ahead of it: {listed(names)}."
    return [Reason("queue", text, facts={"ahead": count, "jobs": names[:MOST_NAMED]})]


def _with_command(snapshot: Snapshot, job: WaitingJob, change: Change) -> Change:
    """Slurm lets a user shorten or move a job that waits."""
    if not snapshot.traits.update_command or not change.values.keys() <= _UPDATES.keys():
        return change
    values = [f"{_UPDATES[name]}={typed(name, value)}" for name, value in change.values.items()]
    return replace(change, command=f"{snapshot.traits.update_command}{job.id} {' '.join(values)}")
