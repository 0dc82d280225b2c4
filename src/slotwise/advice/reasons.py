"""The reasons why a job does not start now, in words and with their numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Final, Literal

from slotwise.advice.changes import moved_to
from slotwise.advice.outlook import Outlook, date_of
from slotwise.common.card_resources import SHARDS_PER_CARD, cards_in, has_cards, label_of
from slotwise.common.quantities import clock
from slotwise.common.refusals import amount_words, holder_words, measure_words, subject_of, word
from slotwise.common.text import MOST_NAMED, counted, listed
from slotwise.engine import ClusterState, JobGroup, NodeHold, Request, Shortage
from slotwise.model.cluster import host_of
from slotwise.model.job import Owner, Shape
from slotwise.model.priority import JOBS, NODES
from slotwise.model.refusal import Refusal
from slotwise.model.resources import CPUS, FOREVER, GPU_PARTS, GPUS, SHARDS, SIZES, is_real
from slotwise.model.slurm import SUBMITTED, USED_SECONDS
from slotwise.model.snapshot import LAST_INSTANT, Snapshot

Kind = Literal[
    "held",
    "dependency",
    "begin",
    "limit",
    "partition",
    "request",
    "nodes down",
    "resources",
    "reservation",
    "plan",
    "hidden",
    "queue",
    "pilots",
    "scheduler",
]

_KINDS: Final = {"plan": "plan", "reservation": "reservation", "hidden": "hidden", "too many plans": "hidden"}


@dataclass(frozen=True)
class Reason:
    """One reason why a job does not start now."""

    kind: Kind
    """`held`, `dependency` and `begin` are the job's own state. `partition` is a rule that it breaks, and
    `request` is what no node has. `resources` is what is short beside the running jobs, and `queue` is the
    jobs ahead. `plan` is a start that is kept for another job, and `pilots` says what the factory does for
    it. `hidden` is nodes that are likely kept for a job which the source does not show. `scheduler` is the
    scheduler's own reason.
    """
    text: str
    """The reason in a sentence."""
    never: bool = False
    """Waiting will not help."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Its numbers and names."""
    fix: str = ""
    """What would lift it, if anything."""


def refusals(outlook: Outlook, shapes: list[Shape], owner: Owner) -> list[Reason]:
    """For a job that would not start even if no other job were there."""
    snapshot = outlook.snapshot
    restored = ClusterState(_all_in_service(snapshot), FOREVER)
    group = restored.group(shapes, owner)
    if not group.requests:
        found = [_refused(each) for each in restored.refusals(shapes, owner)]
        if others := _other_partitions(restored, shapes[0], owner):
            fix = f"Choose a partition that could run it: {listed(others)}."
            return [replace(each, fix=fix) if each.kind == "request" else each for each in found]
        return found
    found = [replace(_refused(each), never=False) for each in outlook.state.refusals(shapes, owner)]
    names = {host_of(name) for name in restored.names_for(group)}
    down = [node.name for node in snapshot.cluster.nodes if not node.available and node.name in names]
    if down and any(each.kind != "partition" for each in found):
        text = f"It needs nodes that are out of service: {listed(down)}."
        found.append(Reason("nodes down", text, facts={"nodes": down}, fix="Ask when they will be back."))
    return found


def _other_partitions(empty: ClusterState, shape: Shape, owner: Owner) -> list[str]:
    if empty.snapshot.traits.submit_command != "sbatch":
        return []
    return [
        name
        for name in empty.node_index.partitions
        if name and empty.group([moved_to(shape, name)], owner).requests
    ]


def obstacles(outlook: Outlook, shapes: list[Shape], owner: Owner) -> list[Reason]:
    """For a job that could run, but not now."""
    state = outlook.state
    group = state.group(shapes, owner)
    found = list(_limits(state, group))
    if state.blocker:
        text = f"Job {state.blocker} is first in the queue, and without backfill no job may pass it."
        found.append(Reason("queue", text, facts={"job": state.blocker}))
    for request in _nearest_cards(state, outlook.unplanned, group):
        partition = request.partition
        for chunk in () if request.is_preference else request.chunks:
            shortage = Shortage(state, outlook.unplanned, request, chunk, group.owner)
            if shortage.room < chunk.units:
                found += _resources(state, shortage, f" in partition {partition}" if partition else "")
                found += _node_holds(state, shortage)
    found = list({each.text: each for each in found}.values())
    return found or [Reason("resources", "Its parts do not all find room at once.")]


def endless(snapshot: Snapshot, nodes: set[str]) -> list[Reason]:
    """Why no start is in sight on these nodes."""
    jobs = [job.id for job in snapshot.running if job.end is None and not nodes.isdisjoint(job.holds)]
    unknown = sorted(nodes & snapshot.unexplained.keys())
    found = [Reason("resources", f"Jobs with no time limit hold its nodes: {listed(jobs)}.")] if jobs else []
    text = f"The source does not tell when what runs on {listed(unknown)} will end."
    if snapshot.traits.runs_slotwise:
        taken = (
            ", ".join(
                _amount(n, name)
                for node in unknown
                for name, n in snapshot.unexplained[node].items()
                if is_real(name)
            )
            or "the rest of a shared GPU"
        )
        text = f"More is taken than the queue has granted, with no known end: {taken}."
    return [*found, Reason("resources", text)] if unknown else found


def moment(snapshot: Snapshot, time: int) -> str:
    """With how far off it is."""
    if time <= snapshot.time:
        return "now"
    wait = f"in {clock(time - snapshot.time)}"
    if time >= LAST_INSTANT:
        return wait
    return f"{date_of(snapshot, time):%a %d %b %H:%M} ({wait})"


def _all_in_service(snapshot: Snapshot) -> Snapshot:
    """The empty cluster, with every node in service and every partition open."""
    cluster = snapshot.cluster
    nodes = tuple(node if node.available else replace(node, available=True) for node in cluster.nodes)
    partitions = tuple(replace(each, closed="") for each in cluster.partitions)
    return Snapshot(snapshot.time, snapshot.source, replace(cluster, nodes=nodes, partitions=partitions))


def _refused(refusal: Refusal) -> Reason:
    reason, detail = word(refusal)
    kind: Kind
    kind, fix = "request", "Ask for less, or for other nodes."
    if refusal.cause == "more than a node has":  # another partition may have a larger one
        reason = f"needs more {subject_of(refusal)} than any node that it may use has"
    elif refusal.cause in ("unknown partition", "partition rule", "limit too long"):
        kind, fix = "partition", "Keep to the partition's rules, or choose another."
    elif refusal.cause == "unknown reservation":
        kind, fix = "reservation", "Check the reservation's name."
    elif refusal.cause in ("not admitted", "no gap"):
        kind, fix = "reservation", "Ask for less time, or for access to the reservation."
    elif refusal.cause in ("over a limit", "not in class"):
        kind, fix = "limit", "Ask for less, or for a wider limit."
    elif refusal.cause == "under a limit":
        kind, fix = "limit", "Ask for more, or choose another QOS."
    elif refusal.cause in ("no association", "qos not allowed"):
        kind, fix = "limit", "See your accounts and QOS with: sacctmgr show assoc user=$USER"
    # What is spent of a budget fades, or is cleared in time.
    is_spent = refusal.subject.startswith(USED_SECONDS) and not (refusal.holder and refusal.holder.per)
    facts = {"cause": refusal.cause, "subject": subject_of(refusal)}
    numbers = {"asked": refusal.asked, "available": refusal.available} if refusal.asked else {}
    return Reason(kind, f"It {reason}: {detail}.", not is_spent, facts | numbers, fix)


def _limits(state: ClusterState, group: JobGroup) -> Iterator[Reason]:
    for bound, asked in state.standing(group):
        if asked > max(bound.left, 0):
            used, most = bound.most - bound.left, _amount(bound.most, bound.measure)
            holder = holder_words(bound.holder)
            needed, taken = (amount_words(each, bound.measure).removesuffix(" MB") for each in (asked, used))
            text = f"It is held by {holder}, {most}: it needs {needed}, with {taken} in use."
            if bound.measure == GPU_PARTS:
                needed, taken = (f"{each / SHARDS_PER_CARD:g}" for each in (asked, used))
                most = _amount(bound.most // SHARDS_PER_CARD, GPUS)
                text = f"It is held by {holder}, {most}: it needs {needed}, with {taken} in use."
            if bound.measure == SUBMITTED:
                text = f"It would be rejected: {holder} is {most}, and there are {taken}."
            facts = {"subject": bound.measure, "limit": bound.most, "used": used, "asked": asked}
            yield Reason(
                "limit", text, False, facts, "Wait for jobs under the same limit to end, or cancel one."
            )


def _nearest_cards(state: ClusterState, unplanned: ClusterState, group: JobGroup) -> list[Request]:
    """Of a job's choices of cards, only the one that lacks least says why it waits."""

    def lack(request: Request) -> int:
        shortage = Shortage(state, unplanned, request, request.chunks[0], group.owner)
        return sum(need - free for need, free in _short_cards(state, shortage).values())

    on_cards = [each for each in group.requests if cards_in(group.shapes[each.shape].groups[0].per_task)]
    nearest = [min(on_cards, key=lack)] if on_cards else []
    return nearest + [each for each in group.requests if each not in on_cards]


def _short_cards(state: ClusterState, shortage: Shortage) -> dict[str, tuple[int, int]]:
    """By label, the MB that are needed and those that are free."""
    needs = dict(zip(state.resources, shortage.chunk.need, strict=False))
    free = dict(zip(state.resources, shortage.free, strict=False))
    return {label_of(name): (need, free[name]) for name, need in cards_in(needs).items() if need > free[name]}


def _cards(state: ClusterState, shortage: Shortage) -> Iterator[Reason]:
    if not (short := _short_cards(state, shortage)):
        return
    if count := shortage.chunk.need[state.resources.index(GPUS)]:
        text = f"It needs {counted(count, 'whole GPU')} and can have {count - len(short)}."
        subject, asked, there = GPUS, count, count - len(short)
    else:
        ((label, (asked, there)),) = short.items()
        text = f"It needs {asked:,} MB of one GPU and can have {there:,}, on GPU {label}."
        subject = "gpu_memory"
    yield Reason(
        "resources",
        text,
        facts={"subject": subject, "asked": asked, "available": there, "short": asked - there},
    )


def _resources(state: ClusterState, shortage: Shortage, where: str) -> Iterator[Reason]:
    chunk = shortage.chunk
    if shortage.idle_room >= chunk.units:
        return
    of_cards = list(_cards(state, shortage))
    yield from of_cards
    is_explained = bool(of_cards)
    has_parts = has_cards(state.snapshot.cluster)
    for name, need, free, most in zip(
        state.resources, chunk.need, shortage.free, shortage.most_free, strict=False
    ):
        asked, there, place = (
            (need, most, " on one node") if need > most > 0 else (need * chunk.units, free, "")
        )
        is_told = has_parts and (name == SHARDS or not is_real(name) or (name == GPUS and of_cards))
        if asked > there and not is_told:
            is_explained = True
            text = f"It needs {_amount(asked, name)}{place} and can have {there:,}{where}"
            facts = {"subject": name, "asked": asked, "available": there, "short": asked - there}
            yield Reason("resources", f"{text}: {asked - there:,} short.", facts=facts)
    if not is_explained:
        each = " and ".join(
            _amount(n, name) for name, n in zip(state.resources, chunk.need, strict=False) if n
        )
        unit = "idle nodes" if chunk.whole else "nodes" if chunk.most == 1 else "tasks"
        text = f"It needs {chunk.units:,} {unit} with {each} free, and finds {shortage.idle_room:,}{where}."
        short = chunk.units - shortage.idle_room
        facts = {"subject": unit, "asked": chunk.units, "available": shortage.idle_room, "short": short}
        yield Reason("resources", text.replace(f" 1 {unit}", f" 1 {unit[:-1]}", 1), facts=facts)


def _node_holds(state: ClusterState, shortage: Shortage) -> Iterator[Reason]:
    kinds: tuple[Kind, ...] = ("reservation", "plan", "hidden")
    for kind in kinds:
        soonest = {
            node_hold.name: (node_hold, nodes)
            for node_hold, nodes in reversed(shortage.node_holds)
            if _KINDS[node_hold.kind] == kind
        }
        node_holds = sorted(soonest.values(), key=lambda each: each[0].start)
        for node_hold, nodes in node_holds[:MOST_NAMED]:
            yield _node_hold(state.snapshot, node_hold, [state.node_index.nodes[node].name for node in nodes])
        if more := [node_hold.name for node_hold, _ in node_holds[MOST_NAMED:]]:
            yield Reason(kind, f"Further {kind}s are in the way: {listed(more)}.", facts={"names": more})


def _node_hold(snapshot: Snapshot, node_hold: NodeHold, nodes: list[str]) -> Reason:
    if node_hold.kind == "hidden" or node_hold.kind == "too many plans":
        why = node_hold.name or "Too many jobs are owed a start to plan them all."
        return Reason("hidden", f"It cannot count on {listed(nodes)}. {why}", facts={"nodes": nodes})
    holder = (
        f"Reservation {node_hold.name}"
        if node_hold.kind == "reservation"
        else f"The plan for job {node_hold.name}"
    )
    text = f"{holder} takes {listed(nodes)} from {moment(snapshot, node_hold.start)}"
    if node_hold.start <= snapshot.time and node_hold.end < FOREVER:
        text += f" until {moment(snapshot, node_hold.end)}"
    elif node_hold.start > snapshot.time:
        text += ", before the job would end"
    facts = {
        "name": node_hold.name,
        "nodes": nodes,
        "start": node_hold.start,
        "end": node_hold.end if node_hold.end < FOREVER else None,
    }
    return Reason(node_hold.kind, f"{text}.", facts=facts)


def _amount(amount: int, name: str) -> str:
    if name in SIZES:
        return f"{amount:,} MB of {name}"
    if name != measure_words(name):
        return f"{amount_words(amount, name)} {measure_words(name)}"
    is_one = amount == 1 and name in (CPUS, GPUS, JOBS, NODES)
    return f"{amount:,} {name[:-1] if is_one else name}"
