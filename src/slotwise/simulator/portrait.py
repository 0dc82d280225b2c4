"""An engine's waiting jobs as a snapshot lists them: in its order, and with their plans."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from slotwise.engine.engine import Engine
from slotwise.engine.jobs import Job, Run
from slotwise.engine.ledger import Ledger
from slotwise.engine.shares import ClassShare, UserShare
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import WaitingJob

Entry = tuple[Job, WaitingJob]
Promise = tuple[int | None, int, dict[str, dict[str, int]]]
"""A start, which a claim lacks; the index of the shape; the holds."""


def waiting_jobs(engine: Engine, queue: list[Entry], imminent: Iterable[Run], epoch: int) -> list[WaitingJob]:
    """Each planned task of an array stands apart from the rest of it. `imminent` runs count as plans."""
    promises: dict[int, list[Promise]] = {}
    for run in imminent:
        holds = engine.holds(run.option, run.seats)
        promises.setdefault(run.job.number, []).append((run.start + epoch, run.option.shape, holds))
    for plan in engine.plans():
        start = plan.start + epoch if plan.start < FOREVER else None
        holds = engine.holds(plan.held(), plan.seats)
        promises.setdefault(plan.job.number, []).append((start, plan.option.shape, holds))
    waiting = []
    for place, (job, whole) in enumerate(_in_order(engine, queue)):
        whole.priority = float(len(queue) - place)
        planned = [_planned(whole, *each) for each in promises.get(job.number, [])[: whole.tasks]]
        whole.tasks -= len(planned)
        waiting += [*planned, whole] if whole.tasks else planned
    return waiting


def _planned(job: WaitingJob, start: int | None, shape: int, holds: dict[str, dict[str, int]]) -> WaitingJob:
    shapes = sorted(job.shapes, key=lambda each: each is not job.shapes[shape]) if shape else job.shapes
    return replace(job, shapes=shapes, tasks=1, reason="", planned_start=start, planned_holds=holds)


def _in_order(engine: Engine, queue: list[Entry]) -> list[Entry]:
    """Jobs that cannot run come last."""
    possible = [each for each in queue if each[0].line.options]
    possible.sort(key=lambda each: (engine.rank(each[0]), each[0].number))
    if engine.ledger is not None:
        possible = _by_shares(engine.ledger, possible)
    return possible + [each for each in queue if not each[0].line.options]


def _by_shares(ledger: Ledger, ranked: list[Entry]) -> list[Entry]:
    """Users, then classes, take turns as if one task of each job started and nothing ended."""
    ledger.dues.refresh()
    gained: Counter[UserShare | ClassShare] = Counter()

    def held(owner: UserShare | ClassShare, job: Job) -> int:
        gained[owner] += job.line.share
        return owner.used + gained[owner] - job.line.share

    def among_users(entry: Entry) -> tuple[int, int, int]:
        user = ledger.holdings[entry[0].line.holding].user
        return (held(user, entry[0]), gained[user], user.turn) if user.job_class.preemptible else (0, 0, 0)

    def among_classes(entry: Entry) -> tuple[int, float]:
        each = ledger.holdings[entry[0].line.holding].user.job_class
        return each.tier, each.level(held(each, entry[0])) if each.preemptible else 0.0

    return sorted(sorted(ranked, key=among_users), key=among_classes)
