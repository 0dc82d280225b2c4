"""Why a job waits: every reason, when it should start, and what would start it sooner."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Final

from slotwise.advice.changes import Change, typed
from slotwise.advice.outlook import Outlook
from slotwise.advice.reasons import Reason, moment
from slotwise.advice.when import Advice, AskForEnded, When, when_last, with_likely_start
from slotwise.common.text import MOST_NAMED, counted, listed
from slotwise.engine import in_order
from slotwise.errors import InputError
from slotwise.model.resources import CPUS
from slotwise.model.snapshot import AT_ITS_CAP, SUSPENDED, RunningJob, Snapshot, WaitingJob

_ONLY_QUEUEING: Final = re.compile("|None|Priority|Resources|BeginTime|Nodes required for job .*")
"""Slurm's reasons that add nothing to those worked out here."""
_SEE_LIMITS: Final = "See the limits with: sacctmgr show qos; sacctmgr show assoc"
_MEANINGS: Final = (
    (
        r"(QOS|Assoc)?(Max\w*PerJob|MaxWall|Min)\w*",
        "It breaks an accounting limit on one job",
        True,
        _SEE_LIMITS,
    ),
    (
        r"(QOS|Assoc)\w*(Max|Grp|Limit)\w*|Max\w*PerAccount",
        "It is held by an accounting limit",
        False,
        _SEE_LIMITS,
    ),
    (f"JobArrayTaskLimit|{AT_ITS_CAP}", "Its array already runs as many tasks as it may", False, ""),
    ("Licenses", "It waits for a licence", False, "See them with: scontrol show licenses"),
    (".*", "The scheduler has its own reason", False, ""),
)
"""A pattern of reasons, what they mean, whether waiting is in vain, and the fix."""


def own_reasons(snapshot: Snapshot, job: WaitingJob) -> Iterator[Reason]:
    if job.state == "held":
        release = snapshot.traits.release_command
        command = release and release + job.id.rpartition("#")[2].partition("_[")[0]
        fix = "Ask an administrator to release it" if "Admin" in job.reason else "Release it"
        text = f"It is held{f' ({job.reason})' if job.reason else ''}."
        yield Reason("held", text, fix=f"{fix}: {command}" if command else f"{fix}.")
    if job.state == "dependent":
        yield _dependency(snapshot, job)
    if job.earliest_start > snapshot.time:
        text = f"It may not begin before {moment(snapshot, job.earliest_start)}."
        fix = _update(snapshot, job, "Let it begin", "StartTime=now")
        yield Reason("begin", text, facts={"earliest_start": job.earliest_start}, fix=fix)


def _dependency(snapshot: Snapshot, job: WaitingJob) -> Reason:
    fix = _update(snapshot, job, "Drop the dependency", "Dependency=")
    if job.never_eligible:
        return Reason("dependency", f"It depends on what can no longer happen ({job.reason}).", True, fix=fix)
    named = set(job.after)
    states = [
        f"Job {each.id} runs" + (f" until {moment(snapshot, each.end)} at the latest." if each.end else ".")
        for each in snapshot.running
        if each.id.partition("_")[0] in named
    ]
    states += [f"Job {each.id} waits too." for each in snapshot.waiting if each.id.partition("_")[0] in named]
    text = " ".join(
        [f"It waits for other jobs{f' ({job.reason})' if job.reason else ''}.", *states[:MOST_NAMED]]
    )
    return Reason("dependency", text, facts={"jobs": sorted(named)}, fix=fix)


def eligible_by(snapshot: Snapshot, job: WaitingJob) -> int | None:
    """When it may start at the latest, as far as its own state goes. None if that cannot be told."""
    if job.state not in ("held", "dependent"):
        return job.earliest_start
    named = set(job.after)
    running = [each for each in snapshot.running if each.id.partition("_")[0] in named]
    ends = [each.end for each in running if each.end is not None]
    also_waits = any(each.id.partition("_")[0] in named for each in snapshot.waiting)
    if job.state == "held" or not ends or len(ends) < len(running) or also_waits:
        return None
    return max(job.earliest_start, snapshot.time + 1, *ends)


def schedulers_reason(job: WaitingJob) -> list[Reason]:
    """What only the scheduler knows, such as a limit that it does not show."""
    if job.state != "idle" or _ONLY_QUEUEING.fullmatch(job.reason):
        return []
    if job.reason.startswith("waits for "):  # the queue's own words
        return [Reason("resources", f"It {job.reason}.", facts={"reason": job.reason})]
    meaning, never, fix = next(
        rest for pattern, *rest in _MEANINGS if re.fullmatch(pattern, job.reason, re.S)
    )
    return [Reason("scheduler", f"{meaning}: {job.reason}.", bool(never), {"reason": job.reason}, str(fix))]


def _update(snapshot: Snapshot, job: WaitingJob, advice: str, setting: str) -> str:
    command = snapshot.traits.update_command
    return command and f"{advice}: {command}{job.id} {setting}"


_UPDATES: Final = {"time": "TimeLimit", "partition": "Partition"}
_FITS: Final = "Nothing that can be seen is in its way: it should start in the next pass."
_UNSEEN: Final = "The source does not show what it asks for."


@dataclass(frozen=True, kw_only=True)
class Why(Advice):
    """Why a job waits."""

    job: str
    """Its id."""
    state: str
    """`running`, `idle`, `held`, `dependent` or `deferred`. A suspended job is `running`, with the reason
    `Suspended` and no `end`.
    """
    planned: bool = False
    """Its scheduler protects its start."""
    end: int | None = None
    """The end of a running job's limit."""
    source_reason: str = ""
    """The scheduler's own word for why it waits."""


def why(snapshot: Snapshot, job_id: str, ask_for_ended: AskForEnded | None = None) -> Why:
    job = _find(snapshot, job_id.strip())
    if isinstance(job, RunningJob):
        return Why(
            snapshot=snapshot,
            job=job.id,
            state="running",
            start=job.start,
            end=None if job.suspended else job.end,
            source_reason=SUSPENDED if job.suspended else "",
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
    advice = Why(
        snapshot=replace(snapshot, notices=[*snapshot.notices, *_of_next_task(job)]),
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
    return with_likely_start(advice, job, ask_for_ended)


def _of_next_task(job: WaitingJob) -> Iterator[str]:
    """Tasks that wait together are one job in a snapshot, whichever of them was asked about."""
    if job.tasks > 1:
        yield f"This is for the next of the array's {job.tasks:,} waiting tasks. The others come after it."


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
    """Slurm lets a user shorten or move a job that waits.

    A shape by nodes has lost the job's tasks, so `--cpus-per-task` could multiply its cpus, and `--nodes`
    could crowd all its tasks on fewer.
    """
    if not snapshot.traits.update_command:
        return change
    group = change.shape.groups[0]
    if group.tasks_per_node and change.values.keys() & {CPUS, "nodes"}:
        cpus = counted(group.per_task[CPUS] * group.tasks_per_node, "cpu")
        return replace(change, sbatch="", remark=f"{cpus} on each node, for all its tasks there")
    if not change.values.keys() <= _UPDATES.keys():
        return change
    values = [f"{_UPDATES[name]}={typed(name, value)}" for name, value in change.values.items()]
    return replace(change, command=f"{snapshot.traits.update_command}{job.id} {' '.join(values)}")
