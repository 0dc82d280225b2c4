"""Makes the `Overview` that `status --watch` keeps asking for, at a cost that no backlog raises."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from functools import partial
from itertools import islice
from typing import Final

from slotwise.common.system import physical_memory
from slotwise.model.resources import CPUS, FOREVER, GPUS, MEMORY
from slotwise.model.snapshot import EndedJob
from slotwise.queue.config import total_resources
from slotwise.queue.gpu_tools.cards import Card
from slotwise.queue.overview import CardState, Overview, Use
from slotwise.queue.requests import Job, ShowOverview
from slotwise.queue.runner import processes
from slotwise.queue.server.dispatch import Dispatcher
from slotwise.queue.server.jobs import ActiveJob, JobTable
from slotwise.queue.server.looks import CpuLook, TaskFinder, TaskKey, look_at_cpus
from slotwise.queue.server.monitor import MachineMonitor
from slotwise.queue.server.records import WAITING, JobRecord, SeatRecord

MOST_LISTED: Final = 200
_MOST_COUNTED: Final = 10_000
_LOOK_INTERVAL: Final = 1.5
_LOOK_SHARE: Final = 0.01
"""The most of a cpu that looks at the processes may take."""
_STALE: Final = 30.0
"""Seconds after which a look is too old to tell the present use by."""
_JOBS_LEARNED_FROM, _ATTEMPTS_LEARNED_FROM = 150, 40


class Overviews:
    """Answers from the last looks, and has new ones made. So any number of screens cost one look."""

    def __init__(self, table: JobTable, dispatcher: Dispatcher, monitor: MachineMonitor) -> None:
        self._table: Final = table
        self._dispatcher: Final = dispatcher
        self._monitor: Final = monitor
        self._look: Future[CpuLook] | None = None
        self._last: CpuLook | None = None
        self._is_wanted, self._next_look = False, -math.inf
        self._machine_cpus: float | None = None
        self._cpus: dict[TaskKey, float] = {}

    def answer(
        self, request: ShowOverview, shown: Callable[[JobRecord], Job], notices: list[str]
    ) -> Overview:
        self._take_look()
        self._is_wanted = True
        self._monitor.gpus.ask_for_look()
        table, config, most = self._table, self._dispatcher.config, min(max(request.most, 0), MOST_LISTED)

        def own(jobs: Iterable[ActiveJob]) -> list[ActiveJob]:
            return [active for active in jobs if request.user in (None, active.record.user)]

        running = own(
            table.open[job] for job in sorted({seat.job for seat in self._dispatcher.grants.values()})
        )
        counted = own(islice(table.open.values(), _MOST_COUNTED))
        first = own(table.open[job] for job in request.first[:MOST_LISTED] if job in table.open)
        waiting = (each for jobs in (first, counted) for each in jobs if not each.seats)
        seats, asked = self._dispatcher.local_seats(), Counter[str]()
        for seat in seats:
            active = table.open[seat.job]
            asked.update(
                total_resources(config.cluster)
                if active.record.spec.reserve
                else seat.resources or active.needs.resources
            )
        return Overview(
            host=next((node.name for node in config.cluster.nodes), ""),
            resources=total_resources(config.cluster),
            asked={name: asked[name] for name in (CPUS, MEMORY)},
            used=Use(self._machine_cpus, _used_memory()),
            cards=[self._card(card, seats) for card in config.cards],
            running=[(shown(each.record), self._use(each)) for each in running[:most]],
            waiting=[shown(each.record) for each in list(dict.fromkeys(islice(waiting, 2 * most)))[:most]],
            ended=list(map(shown, table.database.latest_ended(request.user, most))),
            open_jobs=len(table.open),
            running_jobs=len(running),
            waiting_jobs=sum(not each.seats for each in counted)
            if request.user
            else len(table.open) - len(running),
            running_tasks=sum(len(each.seats) for each in running),
            waiting_tasks=sum(each.states.counts[WAITING] for each in counted),
            is_counted_in_full=len(table.open) <= _MOST_COUNTED,
            pilots=len(self._dispatcher.runners) - len(self._dispatcher.local_runners()),
            notices=notices,
        )

    def start_look(self, in_background: Callable[[Callable[[], CpuLook]], Future[CpuLook]]) -> None:
        """After a pass."""
        if self._is_wanted and self._look is None and self._table.now >= self._next_look:
            finder = TaskFinder(self._dispatcher.local_runners())
            self._look = in_background(partial(look_at_cpus, finder, os.sched_getaffinity(0)))
            self._next_look = self._table.now
        self._is_wanted = False

    def ended_lately(self) -> list[EndedJob]:
        """For likely starts: the last attempts of the latest and the running jobs, by their ends."""
        table, found = self._table, []
        running = islice({seat.job for seat in self._dispatcher.grants.values()}, _JOBS_LEARNED_FROM)
        for job in [*table.database.latest_ended(None, _JOBS_LEARNED_FROM), *map(table.record, running)]:
            spec = job.spec
            amounts = (spec.limit or FOREVER, spec.cpus, 1, spec.memory, 0 if spec.gpu_memory else spec.gpus)
            for start, end, outcome, _ in (
                () if spec.reserve else table.database.latest_runs(job.id, _ATTEMPTS_LEARNED_FROM)
            ):
                if outcome not in ("preempted", "lost"):
                    run = max(round(end - start), 1)
                    found.append(
                        (end, EndedJob(job.user, spec.account, "", "", int(job.submit), run, *amounts))
                    )
        return [job for _, job in sorted(found)]

    def _take_look(self) -> None:
        if self._look is not None and self._look.done():
            last, look, self._look = self._last, self._look.result(), None
            self._last, self._machine_cpus, self._cpus = look, None, {}
            self._next_look += max(_LOOK_INTERVAL, look.cost / _LOOK_SHARE) if last else 0
            if last is not None and 0 < (seconds := look.time - last.time) < _STALE + look.cost / _LOOK_SHARE:
                self._machine_cpus = (look.machine - last.machine) / seconds
                both = look.by_task.keys() & last.by_task.keys()
                self._cpus = {key: max(look.by_task[key] - last.by_task[key], 0) / seconds for key in both}
        elif self._table.now > self._next_look + _STALE:
            self._machine_cpus, self._cpus, self._last = None, {}, None

    def _use(self, active: ActiveJob) -> Use:
        keys = [(seat.id, seat.current().task) for seat in active.seats.values()]
        cpus = [self._cpus[key] for key in keys if key in self._cpus]
        seen = self._last.memory if self._last else {}
        memory = [self._monitor.memory.used_by(key[0]) or seen[key] >> 20 for key in keys if key in seen]
        return Use(sum(cpus) if cpus else None, sum(memory) if memory else None, self._gpu_memory(keys))

    def _gpu_memory(self, keys: list[TaskKey]) -> int | None:
        by_task = self._monitor.gpus.last_look.by_task
        return sum(by_task.get(key, 0) for key in keys) or None

    def _card(self, card: Card, seats: list[SeatRecord]) -> CardState:
        look, here = self._monitor.gpus.last_look, [s for s in seats if card.id in s.devices.get(GPUS, ())]
        use = look.uses.get(card.id)
        is_whole = any(seat.gpu_share([card]) is None for seat in here)
        return CardState(
            card.label,
            card.name,
            total=(use and use.total) or card.memory or None,
            asked=None if is_whole else sum(seat.gpu_memory for seat in here),
            used=use.used
            if use and use.used is not None
            else self._gpu_memory([(s.id, s.current().task) for s in here]),
            busy=use.busy if use else None,
            holders=[(job, self._table.open[job].record.user) for job in sorted({seat.job for seat in here})],
            outsiders=[(each.pid, each.memory) for each in look.outsiders.get(card.id, [])],
            is_closed=card.id in self._monitor.gpus.closed()
            or (card.id in look.busy and self._dispatcher.config.avoids_busy_gpus),
        )


def _used_memory() -> int | None:
    total, left = physical_memory(), processes.available_memory(with_swap=False) >> 20
    return None if total is None else max(total - left, 0)
