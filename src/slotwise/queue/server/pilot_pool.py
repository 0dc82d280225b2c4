"""The pilots that work for the queue, their leases, and the demand that is reported to their factory.

A pilot's tasks run elsewhere only when it can no longer have them: it has said so, its site has, or its
lease is over. By then it has killed them itself.
"""

import os
from collections import Counter
from dataclasses import replace
from itertools import islice
from typing import Final

from slotwise import __version__
from slotwise.common.site_features import LOCAL, site_features
from slotwise.engine import LimitCounter
from slotwise.model.cluster import Cluster, Node
from slotwise.model.job import NodeFilter, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import Snapshot, WaitingJob
from slotwise.queue.allocator import Allocator
from slotwise.queue.config import pilot_sites, total_resources
from slotwise.queue.demand import Requirements
from slotwise.queue.messages import FAULTS, Join, Orders, Reports
from slotwise.queue.requests import DemandQuery, DemandReport, Job, JoinedPilot, TaskDemand
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.jobs import ActiveJob, JobTable
from slotwise.queue.server.records import PilotRecord, RunnerRecord
from slotwise.queue.server.remote_jobs import RemoteJobs, site_name
from slotwise.queue.server.retry_policy import BlackHoles, PlacedTask, RetryPlacement, Worker

LEASE_MARGIN: Final = 5.0
"""For the pilot to kill its tasks."""
PAST_ITS_END: Final = 300.0
"""By then its site has ended it too."""
_HERE: Final = ""
"""The server's own machine. Its tasks are compared with the pilots', but it is never closed."""
_OFF: Final = "pilots are off until the next submit or `slotwise pilots run`"
_MOST_JOBS_REPORTED: Final = 20_000
"""So many ask for more than any factory may supply."""
_MOST_JOBS_NAMED: Final = 50


class PilotPool:
    """The pilots that have joined. Each is a runner with a lease, and a node with an end."""

    def __init__(self, table: JobTable, dispatcher: Dispatcher, allocator: Allocator) -> None:
        self.pilots: Final = {r: r.record.pilot for r in dispatcher.runners.values() if r.record.pilot}
        self.is_on = not table.database.store.fact("pilots off")
        self._expects_another_host = False
        """Tasks that keep failing on the only host then wait a little for it."""
        self.remote_jobs: Final = RemoteJobs()
        self.short_of_room: Final[set[int]] = set()
        """The jobs whose results wait at a site for room here."""
        self._black_holes: dict[str, str] = {}
        """The hosts found since the last report, by the tags of the pilots that were on them."""
        self._table: Final = table
        self._dispatcher: Final = dispatcher
        self._allocator: Final = allocator
        self._detector: Final = BlackHoles()
        self._retries: Final = RetryPlacement(table)
        self._closed: set[str] = set()
        self._heard_at: Final = dict.fromkeys(self.pilots, table.now)
        self._leaving: Final[set[Runner]] = set()
        self._ended: Final[set[Runner]] = set()
        """By their sites' word, which counts only once the link is down too."""
        self._nodes_key: tuple[object, ...] = ()
        self._unfit: dict[int, str] = {}
        """By job, why the factory can get no pilot for it."""
        self._trouble = ""
        """Why it can get none for any job."""
        self._failure = ""

    def join(self, join: Join) -> Runner | None:
        """None if it is to go: it was given up, or pilots are off."""
        hello, node = join.hello, f"{join.host.replace('@', '.')}:{join.tag}"
        runner = self._dispatcher.runners.get(hello.runner)
        if runner is None:
            is_taken = any(each.record.node == node for each in self.pilots)
            if hello.seats or hello.unheard.reports or hello.unheard.first > 1 or is_taken or not self.is_on:
                return None
            end = self._table.now + join.seconds_left
            pilot = PilotRecord(join.tag, join.host, join.resources, join.ids, end, join.lease)
            runner = Runner(RunnerRecord(hello.runner, os.geteuid(), node, "", pilot=pilot), self._table.now)
            self._dispatcher.runners[hello.runner], self.pilots[runner] = runner, pilot
        self._dispatcher.on_hello(runner, hello)
        self._renew_lease(runner, hello.unheard)
        if hello.version != __version__:  # it began before an upgrade, and only finishes what it has
            self._leaving.add(runner)
        return runner

    def on_reports(self, runner: Runner, reports: Reports) -> None:
        self._dispatcher.on_reports(runner, reports)
        self._renew_lease(runner, reports)

    def take_orders(self, runner: Runner) -> Orders | None:
        """Call after the commit."""
        orders, settings = runner.take_orders(), self._dispatcher.config.pilots
        return orders and self.remote_jobs.without_secrets(orders, self.pilots[runner].tag, settings)

    def report_demand(self, query: DemandQuery) -> DemandReport:
        """Acts on what the factory says, and tells it what waits and which pilots have joined."""
        ended, retired = set(query.ended), set(query.retire)
        self._ended.update(runner for runner, pilot in self.pilots.items() if pilot.tag in ended)
        self._leaving.update(r for r, pilot in self.pilots.items() if pilot.tag in retired and not r.seats)
        self._expects_another_host = not query.has_one_host
        self.update()
        self._unfit, self._trouble, self._failure = query.unfit, query.trouble, query.failure
        black_holes, self._black_holes = self._black_holes, {}
        local = total_resources(self._dispatcher.config.cluster)
        return DemandReport(
            self._demand() if self.is_on else [], list(map(self._joined, self.pilots)), local, black_holes
        )

    def obstacle(self, job: int) -> str:
        """Why no pilot comes for a job, or else the site that it is kept to, or ""."""
        needs = self._table.open[job].needs
        if self._dispatcher.config.pilots is None:
            return ""
        obstacle = self._unfit.get(job, self._trouble) if self.is_on else _OFF
        return obstacle if obstacle and not needs.is_local else _awaited_place(needs)

    def failures(self, jobs: list[Job]) -> list[str]:
        """For whoever waits for these jobs, if they wait for pilots that fail."""
        is_felt = self._failure and any(job.end is None and self._failure in job.reason for job in jobs)
        return [f"Jobs wait, since {self._failure}."] if is_felt else []

    def switch(self, is_on: bool) -> None:
        if is_on != self.is_on:
            self.is_on = is_on
            self._table.database.store.set_fact("pilots off", not is_on)
            self._unfit, self._trouble, self._failure = {}, "", ""
        for runner in () if is_on else self.pilots:
            self._leaving.add(runner)
            self._dispatcher.interrupt(runner)

    def add_to(self, snapshot: Snapshot) -> None:
        """When its nodes end, and where more may come from."""
        working = filter(self.takes_tasks, self.pilots)
        snapshot.node_ends = {runner.record.node: int(self.pilots[runner].end) for runner in working}
        if settings := self._dispatcher.config.pilots:
            snapshot.pilot_sites = pilot_sites(settings, "" if self.is_on else _OFF)
            needs = {job.id: self._table.open[int(job.id)].needs for job in snapshot.waiting}
            _keep_here(snapshot, [job for job in snapshot.waiting if needs[job.id].is_local])
            for job in snapshot.waiting:
                job.reason = job.reason or (_awaited_place(needs[job.id]) if job.state == "idle" else "")

    def takes_tasks(self, runner: Runner) -> bool:
        is_trusted = self.pilots[runner].host not in self._closed
        return self.is_on and runner.is_linked and runner not in self._leaving and is_trusted

    def update(self) -> None:
        """Before a pass."""
        self._find_black_holes()
        for runner in list(self.pilots):
            if runner in self._leaving and not runner.seats:
                self._remove(runner, None)
            elif self._is_lost(runner) and not _has_arrived(runner):
                self._remove(runner, "its pilot was lost")
        working = [runner for runner in self.pilots if self.takes_tasks(runner)]
        if (nodes_key := (self._dispatcher.config, *working)) != self._nodes_key:
            self._nodes_key = nodes_key
            pilots = {runner.record.node: self.pilots[runner] for runner in working}
            nodes = [
                Node(name, pilot.resources, features=site_features(self.site_name(pilot)), ids=pilot.ids)
                for name, pilot in pilots.items()
            ]
            ends = {name: int(pilot.end) for name, pilot in pilots.items()}
            self._allocator.reshape(
                _with_pilots(self._dispatcher.config.cluster, nodes),
                int(self._table.now),
                ends,
                self._dispatcher.config.cards,
            )
        if self._retries.failures:
            self._dispatcher.passed_over = self._retries.assign(self._workers(working))

    def wake_time(self) -> float | None:
        times = [
            *(self._expiry(runner) for runner in self.pilots if not _has_arrived(runner)),
            self._detector.wake_time(self._table.now),
            self._retries.wake_time,
        ]
        return min(filter(None, times), default=None)

    def _demand(self) -> list[TaskDemand]:
        ready = (
            active
            for active in self._table.open.values()
            if active.ready() and not (active.record.spec.reserve or active.record.spec.is_local)
        )
        classes = {each.name: each.max_processes for each in self._dispatcher.config.cluster.sharing.classes}
        alike: dict[object, list[tuple[ActiveJob, int]]] = {}
        taken: Counter[LimitCounter] = Counter()
        for active in islice(ready, _MOST_JOBS_REPORTED):
            needs = active.needs
            caps = filter(None, (needs.max_running, classes.get(needs.owner.job_class)))
            wanted = min([active.ready(), *(cap - len(active.seats) for cap in caps)])
            tasks = self._allocator.within_limits(active.record.id, wanted, taken)
            if tasks > 0:
                alike.setdefault(
                    (*needs.resources.items(), needs.seconds, needs.limit, needs.site), []
                ).append((active, tasks))
        return [_demand_of(each) for each in alike.values()]

    def _joined(self, runner: Runner) -> JoinedPilot:
        pilot = self.pilots[runner]
        free = Counter(pilot.resources)
        for seat in runner.seats.values():
            free.subtract(seat.resources or self._table.open[seat.job].needs.resources)
        return JoinedPilot(
            pilot.tag,
            pilot.host,
            pilot.resources,
            {name: free[name] for name in pilot.resources},
            pilot.end,
            None if runner.seats else runner.idle_since,
            self.takes_tasks(runner),
            runner.record.tasks_run,
        )

    def _renew_lease(self, runner: Runner, reports: Reports) -> None:
        self._heard_at[runner] = self._table.now
        if reports.clock is not None:
            runner.clock, runner.round_trip = reports.clock, reports.round_trip
        if reports.is_leaving:
            self._leaving.add(runner)

    def _expiry(self, runner: Runner) -> float:
        pilot = self.pilots[runner]
        return min(self._heard_at[runner] + pilot.lease + LEASE_MARGIN, pilot.end + PAST_ITS_END)

    def site_name(self, pilot: PilotRecord) -> str:
        return site_name(pilot.tag, self._dispatcher.config.pilots)

    def _is_lost(self, runner: Runner) -> bool:
        return self._table.now >= self._expiry(runner) or (runner in self._ended and not runner.is_linked)

    def _remove(self, runner: Runner, loss: str | None) -> None:
        self._dispatcher.remove_runner(runner, loss)
        del self.pilots[runner], self._heard_at[runner]
        self._leaving.discard(runner)
        self._ended.discard(runner)

    def _workers(self, working: list[Runner]) -> list[Worker]:
        here = [
            Worker(each.name, _HERE, each.resources, FOREVER)
            for each in self._dispatcher.config.cluster.nodes
        ]
        pilots = ((runner.record.node, self.pilots[runner]) for runner in working)
        return here + [
            Worker(node, pilot.host, pilot.resources, pilot.end, self.site_name(pilot))
            for node, pilot in pilots
        ]

    def _find_black_holes(self) -> None:
        table, detector = self._table, self._detector
        for runner, job, ended in self._dispatcher.take_ends():
            if ended.outcome in FAULTS:
                self._retries.note_failure(job, ended.task, _host(runner))
            if ended.outcome == "done":
                detector.note_success(_host(runner), job, ended.end - ended.start, table.now)
            elif ended.outcome == "failed" and ended.code != 0:  # a clash of results is no fault of the host
                detector.note_failure(_host(runner), job, ended.end - ended.start, table.now)
        if not (detector.failing() or self._closed or self._dispatcher.failing):
            return
        hosts = {_host(runner) for runner in self.pilots if runner not in self._leaving}
        hosts.update([_HERE] if self._dispatcher.config.cluster.nodes else [])
        running = (
            PlacedTask(_host(runner), seat.job, seat.start)
            for runner in self._dispatcher.runners.values()
            for seat in runner.seats.values()
        )
        is_work_waiting = any(active.ready() for active in table.open.values())
        for host in detector.review(hosts, running, is_work_waiting, table.now, self._expects_another_host):
            self._leave_host(host)
        self._closed = detector.closed()
        self._dispatcher.failing = {r.record.node for r in self.pilots if _host(r) in detector.failing()}

    def _leave_host(self, host: str) -> None:
        for runner, pilot in self.pilots.items():
            if pilot.host == host:
                self._black_holes[pilot.tag] = host
                self._leaving.add(runner)


def _has_arrived(runner: Runner) -> bool:
    """Results of its tasks are being put in place, so these are not lost with it."""
    return any(seat.arrived for seat in runner.seats.values())


def _host(runner: Runner) -> str:
    return runner.record.pilot.host if runner.record.pilot else _HERE


def _awaited_place(needs: Requirements) -> str:
    """Of a job that may run in only one."""
    if needs.is_local:
        return "waits for room on this machine"
    return needs.site and f"waits for room at the site {needs.site}"


def _keep_here(snapshot: Snapshot, jobs: list[WaitingJob]) -> None:
    """So that advice offers these jobs no pilot. The allocator needs no feature for that."""
    here, ends = NodeFilter(site_features(LOCAL)), snapshot.node_ends
    for job in jobs:
        job.shapes = [
            Shape(
                [TaskGroup(g.tasks, g.per_task, g.tasks_per_node, here) for g in s.groups], s.limit, s.scope
            )
            for s in job.shapes
        ]
    if jobs:
        nodes = snapshot.cluster.nodes
        marked = (n if n.name in ends else replace(n, features=n.features | here.features) for n in nodes)
        snapshot.cluster = replace(snapshot.cluster, nodes=tuple(marked))


def _with_pilots(cluster: Cluster, pilots: list[Node]) -> Cluster:
    """Pilots go where jobs go by default: in those partitions, and in the first pool that has no parent."""
    if not pilots:
        return cluster
    names = frozenset(node.name for node in pilots)
    usual = [each for each in cluster.partitions if each.default] or cluster.partitions
    top = next((pool for pool in cluster.sharing.pools if not pool.parent), None)
    pools = tuple(replace(p, nodes=p.nodes | names) if p is top else p for p in cluster.sharing.pools)
    return replace(
        cluster,
        nodes=(*cluster.nodes, *pilots),
        partitions=tuple(replace(p, nodes=p.nodes | names) if p in usual else p for p in cluster.partitions),
        sharing=replace(cluster.sharing, pools=pools),
    )


def _demand_of(jobs: list[tuple[ActiveJob, int]]) -> TaskDemand:
    needs = jobs[0][0].needs
    timed = [(active.run_time.usual, tasks) for active, tasks in jobs if active.run_time]
    usual = sum(seconds * tasks for seconds, tasks in timed) / sum(n for _, n in timed) if timed else None
    named = tuple(active.record.id for active, _ in jobs[:_MOST_JOBS_NAMED])
    total = sum(tasks for _, tasks in jobs)
    return TaskDemand(
        {CPUS: 1} | needs.resources, total, needs.seconds, usual, named, needs.limit is not None, needs.site
    )
