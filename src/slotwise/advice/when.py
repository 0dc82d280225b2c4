"""Whether a job of a given shape starts now, or when, and what would start it now."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from slotwise.advice.changes import Change, changes
from slotwise.advice.new_priority import outranked
from slotwise.advice.outlook import ANY_OWNER, Outlook
from slotwise.advice.pilots import lasting, pilot_reasons
from slotwise.advice.reasons import Reason, endless, obstacles, refusals
from slotwise.common.card_resources import off_cards
from slotwise.common.system import no_garbage_collection
from slotwise.common.text import counted
from slotwise.engine import JobGroup, nodes_in_next_pass, tiers_of
from slotwise.model.job import Owner, Shape
from slotwise.model.reservation import ANY_NODES, FLEX
from slotwise.model.resources import CPUS, FOREVER, MEMORY
from slotwise.model.slurm import USED_SECONDS
from slotwise.model.snapshot import AT_ITS_CAP, EndedJob, Snapshot, WaitingJob


@dataclass(frozen=True, kw_only=True)
class Advice:
    """What the answers of `when` and `why` have in common."""

    snapshot: Snapshot = field(repr=False, compare=False)
    start: int | None = None
    """The start if jobs run to their limits. None if none is in sight. Beyond 3,000 waiting tasks, or 150 on
    10,000 nodes, the rest of the work is spread evenly over the nodes that it may use.
    """
    likely_start: int | None = None
    """The start if jobs run as long as the site's usually do. It needs 20 ended jobs, and a held or dependent
    job has none.
    """
    likely_low: int | None = None
    """The low end of a range that should hold four starts in five."""
    likely_high: int | None = None
    """Its high end."""
    never: bool = False
    """Waiting will not help: the job would not start on the empty cluster with all in service, its dependency
    has failed, or Slurm's limits or accounts do not allow it.
    """
    nodes: list[str] = field(default_factory=list)
    """Where it fits now, runs, or is planned to."""
    reasons: list[Reason] = field(default_factory=list)
    """Why it does not start now."""
    changes: list[Change] = field(default_factory=list)
    """Changes that would each make it fit now."""
    hidden: list[str] = field(default_factory=list)
    """What makes it uncertain."""

    @property
    def waits_for_pilot(self) -> bool:
        return not self.never and any(each.kind == "pilots" for each in self.reasons)

    @property
    def time(self) -> int:
        """The snapshot's time."""
        return self.snapshot.time

    def to_dict(self) -> dict[str, Any]:
        """The document that `--json` prints.

        - `notices`: What was assumed.
        """
        plain = {name: value for name, value in vars(self).items() if name != "snapshot"}
        reasons, found = [vars(each) for each in self.reasons], [each.to_dict() for each in self.changes]
        return plain | {
            "time": self.time,
            "reasons": reasons,
            "changes": found,
            "notices": self.snapshot.notices,
        }


@dataclass(frozen=True, kw_only=True)
class When(Advice):
    """Whether a new job starts now, or when."""

    starts_now: bool = False
    """It would start at once, without delaying any plan."""
    certain: bool = True
    """Nothing that the source hides can change `starts_now`. A later start is always an estimate."""


_Answer = TypeVar("_Answer", bound=Advice)
AskForEnded = Callable[[], list[EndedJob]]
"""Asks a live source for its ended jobs, which only a job that waits has need of."""


def when(outlook: Outlook, shapes: list[Shape], owner: Owner | None = None) -> When:
    """For a new job that takes any one of the shapes. Only what holds if it ranks last is promised."""
    owner = owner or outlook.snapshot.caller
    if opens := _opening(outlook.snapshot, shapes[0].scope.reservation):
        answer, reason = when_last(outlook, shapes, owner, opens), "Its reservation has not begun."
        return replace(answer, reasons=[Reason("reservation", reason), *answer.reasons], changes=[])
    answer = _by_main_scheduler(outlook, shapes, owner, when_last(outlook, shapes, owner))
    doubts = list(
        _ways_to_wait(outlook, shapes, owner) if answer.starts_now else _ways_ahead(outlook, shapes, owner)
    )
    answer = replace(answer, certain=False, hidden=answer.hidden + doubts) if doubts else answer
    return answer if answer.starts_now or answer.start is None else _in_its_place(answer, shapes, owner)


def _in_its_place(last: When, shapes: list[Shape], owner: Owner) -> When:
    """Under fair share, a long queue may be all behind it. The changes stay those that hold in any place."""
    snapshot = last.snapshot
    passed = outranked(snapshot, shapes, owner)
    if not passed:
        return last
    behind = set(map(id, passed))
    ahead = replace(snapshot, waiting=[job for job in snapshot.waiting if id(job) not in behind])
    placed = when_last(Outlook(ahead), shapes, owner)
    note = (
        f"By its priority it should go ahead of {counted(sum(job.tasks for job in passed), 'waiting job')}."
    )
    if placed.starts_now:
        return replace(placed, snapshot=snapshot, certain=False, hidden=[*placed.hidden, note])
    noted = replace(snapshot, notices=[*snapshot.notices, note])
    return replace(last, snapshot=noted, start=placed.start or last.start, reasons=placed.reasons)


def _opening(snapshot: Snapshot, name: str) -> int:
    """The start, if it is yet to come, of a reservation that binds its jobs to a time but to no node."""
    named = (each for each in snapshot.cluster.reservations if each.name == name and FLEX not in each.flags)
    starts = (each.start for each in named if ANY_NODES in each.flags and isinstance(each.start, int))
    return max((start for start in starts if start > snapshot.time), default=0)


def with_likely_start(answer: _Answer, job: WaitingJob, ask_for_ended: AskForEnded | None) -> _Answer:
    """`job` is the one that was asked about, whether or not it is in the snapshot."""
    snapshot = answer.snapshot
    if answer.start == snapshot.time and all(each.kind == "scheduler" for each in answer.reasons):
        answer = replace(answer, likely_start=answer.start, likely_low=answer.start, likely_high=answer.start)
        if not (answer.hidden and snapshot.waiting):
            return answer
    if answer.never or job.state not in ("idle", "deferred") or not job.shapes or job.reason == AT_ITS_CAP:
        return answer
    if any(str(each.facts.get("subject")).startswith(USED_SECONDS) for each in answer.reasons):
        return answer  # a forward run spends no budget
    if _opening(snapshot, job.shapes[0].scope.reservation):
        return answer
    if ask_for_ended:
        snapshot = replace(snapshot, ended=ask_for_ended())
    if not snapshot.ended:
        return answer
    from slotwise.advice.likely_start import likely_start

    with no_garbage_collection():
        likely = likely_start(snapshot, job, answer.start)
    if likely is None:
        return answer
    return replace(answer, likely_start=likely.middle, likely_low=likely.low, likely_high=likely.high)


def when_last(outlook: Outlook, shapes: list[Shape], owner: Owner, after: int = 0) -> When:
    """For a job that goes behind all that wait."""
    snapshot = outlook.snapshot
    if not (snapshot.pilot_sites or snapshot.node_ends):
        return _on_present_nodes(outlook, shapes, owner, after)
    if usable := lasting(snapshot, shapes, max(after, snapshot.time)):
        answer = _on_present_nodes(outlook, usable, owner, after)
    else:
        text = "No pilot that runs has enough time left for it."
        answer = When(
            snapshot=snapshot, never=True, reasons=[Reason("pilots", text)] * bool(snapshot.node_ends)
        )
    if not (answer.never or answer.reasons):
        return answer
    if answer.start and not _has_room_then(outlook, lasting(snapshot, shapes, answer.start), owner):
        answer = replace(answer, start=None)
    return _with_pilots(answer, pilot_reasons(snapshot, off_cards(shapes[0])[0], owner))


def _by_main_scheduler(outlook: Outlook, shapes: list[Shape], owner: Owner, answer: When) -> When:
    """Slurm's main scheduler does not look at backfill's plans, so it may start a job that they keep out."""
    snapshot = outlook.snapshot
    if answer.starts_now or answer.never or snapshot.plans_known or snapshot.cluster.policy.slurm is None:
        return answer
    if not _has_idle_room(outlook, shapes) or not (numbers := nodes_in_next_pass(snapshot, shapes, owner)):
        return answer
    nodes = [outlook.state.node_index.nodes[number].name for number in numbers]
    hidden = ["Slurm's main scheduler may start it on nodes that backfill keeps for other jobs."]
    return When(
        snapshot=snapshot, starts_now=True, start=snapshot.time, certain=False, nodes=nodes, hidden=hidden
    )


def _has_idle_room(outlook: Outlook, shapes: list[Shape]) -> bool:
    """Whatever its owner's limits."""
    unplanned = outlook.unplanned
    return bool(unplanned.nodes_now(unplanned.group(shapes, ANY_OWNER), 0, set()))


def _has_room_then(outlook: Outlook, shapes: list[Shape], owner: Owner) -> bool:
    return bool(shapes and outlook.state.group(shapes, owner).requests)


def _with_pilots(answer: When, offers: list[Reason]) -> When:
    """What the present nodes lack is no bar if a pilot may bring it."""
    if not offers:
        only_one = Reason(
            "request", "A job on a pilot takes part of one node, and cannot choose features.", True
        )
        return answer if answer.reasons else replace(answer, reasons=[only_one])
    if all(each.never for each in offers):
        return (
            replace(answer, reasons=answer.reasons + [each for each in offers if each not in answer.reasons])
            if answer.never
            else answer
        )
    reasons = [each for each in answer.reasons if not (each.never and each.kind == "request")] + offers
    never = any(each.never for each in reasons)
    doubt = [] if never else ["A pilot may bring room sooner. When its site will start one is not known."]
    return replace(answer, never=never, reasons=reasons, hidden=answer.hidden + doubt * bool(answer.start))


def _on_present_nodes(outlook: Outlook, shapes: list[Shape], owner: Owner, after: int) -> When:
    state, snapshot = outlook.state, outlook.snapshot
    group = state.group(shapes, owner)
    if not group.requests:
        reasons, fixes = refusals(outlook, shapes, owner), changes(outlook, shapes[0], owner)
        never, hidden = all(each.never for each in reasons), _hidden_out_of_service(snapshot)
        if snapshot.cluster.policy.slurm and any(each.kind == "limit" for each in reasons):
            hidden += [each.what for each in snapshot.hidden if not each.nodes]
        return When(
            snapshot=snapshot, never=never, reasons=reasons, changes=fixes, certain=not hidden, hidden=hidden
        )
    fits = _now(outlook, group)
    if fits and after <= snapshot.time and "depth" not in state.uncertainties:
        return fits
    start = outlook.forecast.start_of(outlook.forecast.state.group(shapes, owner), after)
    if fits and after <= snapshot.time:  # the jobs that the next pass does not reach come first too
        reason = Reason("queue", "There is room now, but more jobs are ahead of it than that room takes.")
        later = When(snapshot=snapshot, start=start, certain=False, hidden=fits.hidden, reasons=[reason])
        return later if snapshot.time < start < FOREVER else fits
    if start <= snapshot.time:  # the estimate leaves room where the real policy has a plan
        start = state.earliest(group, after)[1]
    later = When(snapshot=snapshot, start=start if snapshot.time < start < FOREVER else None)
    if fits:
        return later
    if state.is_over_submit_limit(group):
        return When(
            snapshot=snapshot,
            reasons=[each for each in obstacles(outlook, shapes, owner) if each.kind == "limit"],
        )
    hidden = list(
        dict.fromkeys([*outlook.hidden_on(state.names_for(group)), *_hidden_out_of_service(snapshot)])
    )
    reasons, fixes = obstacles(outlook, shapes, owner), changes(outlook, shapes[0], owner)
    if start == FOREVER:
        reasons += endless(snapshot, state.names_for(group))
    return replace(later, certain=not hidden, hidden=hidden, reasons=reasons, changes=fixes)


def _hidden_out_of_service(snapshot: Snapshot) -> list[str]:
    """Such nodes may in truth serve."""
    out = {node.name for node in snapshot.cluster.nodes if not node.available}
    return [each.what for each in snapshot.hidden if each.nodes and each.nodes <= out]


def _ways_to_wait(outlook: Outlook, shapes: list[Shape], owner: Owner) -> Iterator[str]:
    """How a job that fits might wait all the same."""
    if outlook.snapshot.traits.has_schedds and sum(group.tasks for group in shapes[0].groups) > 1:
        yield "A job on several machines needs HTCondor's parallel universe, which the pool may not offer."
    if outlook.state.may_exceed_limit(outlook.state.group(shapes, owner)):
        yield "Slurm's limits count the whole nodes or cores that it takes, and the largest are over one."
    for shape in shapes:
        asked = shape.groups[0].per_task
        for each in outlook.state.node_index.partitions_for(shape.scope.partition):
            if each.max_memory_per_cpu and asked.get(MEMORY, 0) > asked[CPUS] * each.max_memory_per_cpu:
                yield f"Its memory costs more cpus in {each.name}. With several tasks, Slurm may add more."


def _ways_ahead(outlook: Outlook, shapes: list[Shape], owner: Owner) -> Iterator[str]:
    """How a job that does not fit behind the others might start all the same."""
    snapshot, group = outlook.snapshot, outlook.state.group(shapes, owner)
    if not group.requests:
        return
    if not group.is_within_limits() and outlook.unplanned.is_near_limit(
        outlook.unplanned.group(shapes, owner)
    ):
        yield "It is just over a limit, of which Slurm may count less as being in use."
    is_held = not group.is_within_limits() or outlook.state.is_over_submit_limit(group)
    if snapshot.preempts and snapshot.running and not (is_held and snapshot.cluster.policy.slurm):
        yield "The scheduler preempts, so it may stop running jobs to start this one."
    if _may_outrank(snapshot, group):
        unplanned = outlook.unplanned
        if unplanned.nodes_now(unplanned.group(shapes, owner), 0, set()):
            yield "Only waiting jobs are in its way. It starts now if its priority is higher than theirs."


def _may_outrank(snapshot: Snapshot, group: JobGroup) -> bool:
    policy = snapshot.cluster.policy
    if policy.keep_reservations:
        return False
    is_short = policy.has_express_lane() and group.shortest <= policy.express_limit
    if is_short or not snapshot.first_come or (policy.order != "fifo" and policy.slurm is None):
        return True
    tiers = tiers_of(snapshot)
    own = max(tiers.get(request.partition, 0) for request in group.requests)
    planned = (job.shapes[0] for job in snapshot.waiting if job.planned_holds and job.shapes)
    return any(tiers.get(shape.scope.partition, own) < own for shape in planned)


def _now(outlook: Outlook, group: JobGroup) -> When | None:
    """Nodes on which nothing is hidden are tried first, since those make it certain."""
    state, snapshot = outlook.state, outlook.snapshot
    seconds = max(request.limit for request in group.requests)
    doubts = outlook.hidden_within(seconds)
    doubtful = {node for each in doubts for node in state.slots_named(list(each.nodes))}
    delay = state.margin
    for spare, avoided in ((delay, doubtful), (delay, set()), (0, set())):
        if allocation := state.nodes_now(group, spare, avoided):
            nodes = [state.node_index.nodes[node].name for node in allocation]
            hidden = list(outlook.hidden_on(nodes, seconds))
            if spare < delay:
                hidden.append(
                    f"It only just fits, and the scheduler may take {snapshot.start_delay} s to start it."
                )
            return When(
                snapshot=snapshot,
                starts_now=True,
                start=snapshot.time,
                certain=not hidden,
                nodes=nodes,
                hidden=hidden,
            )
    return None
