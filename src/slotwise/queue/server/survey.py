"""Tells the factory what waits and who has joined, and keeps what it says of jobs that no pilot could run."""

from collections import Counter
from itertools import islice
from typing import Final

from slotwise.model.resources import CPUS
from slotwise.queue.allocator import Allocator
from slotwise.queue.requests import DemandQuery, DemandReport, JoinedPilot, TaskDemand
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.entry import Entry
from slotwise.queue.server.fleet import Fleet

MOST_JOBS: Final = 20_000
"""That are looked at. They ask for more than any factory may supply."""
NAMED_JOBS: Final = 50


def survey(
    request: DemandQuery, book: Book, dispatcher: Dispatcher, fleet: Fleet, allocator: Allocator
) -> DemandReport:
    fleet.note_ended(set(request.ended))
    fleet.retire_if_idle(set(request.retire))
    fleet.expects_another_host = not request.has_one_host
    fleet.tend()
    fleet.note_obstacles(request.unfit, request.trouble)
    cluster = dispatcher.config.cluster
    local = {name: cluster.total(name) for node in cluster.nodes for name in node.resources}
    members = [_member(runner, book, fleet) for runner in fleet.pilots]
    return DemandReport(
        _needs(book, dispatcher, allocator) if fleet.is_on else [], members, local, fleet.take_black_holes()
    )


def _needs(book: Book, dispatcher: Dispatcher, allocator: Allocator) -> list[TaskDemand]:
    ready = (entry for entry in book.open.values() if entry.ready() and not entry.record.spec.reserve)
    classes = {each.name: each.max_processes for each in dispatcher.config.cluster.sharing.classes}
    alike: dict[object, list[tuple[Entry, int]]] = {}
    taken: Counter[int] = Counter()
    for entry in islice(ready, MOST_JOBS):
        caps = filter(None, (entry.ask.max_running, classes.get(entry.ask.owner.job_class)))
        tasks = min([entry.ready(), *(cap - len(entry.seats) for cap in caps)])
        if (tasks := allocator.within_limits(entry.record.id, tasks, taken)) > 0:
            kind = (*entry.ask.resources.items(), entry.ask.seconds, entry.ask.limit)
            alike.setdefault(kind, []).append((entry, tasks))
    return [_need(each) for each in alike.values()]


def _need(jobs: list[tuple[Entry, int]]) -> TaskDemand:
    ask = jobs[0][0].ask
    timed = [(entry.pace.usual, tasks) for entry, tasks in jobs if entry.pace]
    usual = sum(seconds * tasks for seconds, tasks in timed) / sum(n for _, n in timed) if timed else None
    named = tuple(entry.record.id for entry, _ in jobs[:NAMED_JOBS])
    total = sum(tasks for _, tasks in jobs)
    return TaskDemand(
        {CPUS: 1} | ask.resources, total, ask.seconds, usual, named, is_limit=ask.limit is not None
    )


def _member(runner: Runner, book: Book, fleet: Fleet) -> JoinedPilot:
    pilot = fleet.pilots[runner]
    free = Counter(pilot.resources)
    for seat in runner.seats.values():
        free.subtract(book.open[seat.job].ask.resources)
    return JoinedPilot(
        pilot.tag,
        pilot.host,
        pilot.resources,
        {name: free[name] for name in pilot.resources},
        pilot.end,
        None if runner.seats else runner.idle_since,
        fleet.takes_tasks(runner),
        runner.record.tasks_run,
    )
