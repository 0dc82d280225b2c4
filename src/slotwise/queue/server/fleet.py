"""The pilots that have joined: each is a runner with a lease, and a node with an end.

A pilot's tasks run elsewhere only when it can no longer have them: it has said so, its site has, or its
lease is over. By then it has killed them itself.
"""

import os
from dataclasses import replace
from typing import Final

from msgspec import structs

from slotwise import __version__
from slotwise.model.cluster import Cluster, Node
from slotwise.model.resources import FOREVER
from slotwise.model.snapshot import Snapshot
from slotwise.queue.allocator import Allocator
from slotwise.queue.messages import FAULTS, Join, Orders, Reports
from slotwise.queue.server.black_holes import BlackHoles, Running
from slotwise.queue.server.book import Book
from slotwise.queue.server.dispatch import Dispatcher, Runner
from slotwise.queue.server.records import PilotRecord, RunnerRecord
from slotwise.queue.server.remote_jobs import RemoteJobs
from slotwise.queue.server.retries import Retries, Worker
from slotwise.queue.server.sites import pilot_sites

LEASE_MARGIN: Final = 5.0
"""For the pilot to kill its tasks."""
PAST_ITS_END: Final = 300.0
"""By then its site has ended it too."""
_HERE: Final = ""
"""The server's own machine. Its tasks are compared with the pilots', but it is never closed."""
_OFF: Final = "pilots are off until the next submit or `slotwise pilots run`"


class Fleet:
    def __init__(self, book: Book, dispatcher: Dispatcher, allocator: Allocator) -> None:
        self.pilots: Final = {r: r.record.pilot for r in dispatcher.runners.values() if r.record.pilot}
        self.is_on = not book.archive.store.fact("pilots off")
        self.expects_another_host = False
        """Tasks that keep failing on the only host then wait a little for it."""
        self.remote_jobs: Final = RemoteJobs()
        self._black_holes: dict[str, str] = {}
        self._book: Final = book
        self._dispatcher: Final = dispatcher
        self._allocator: Final = allocator
        self._watch: Final = BlackHoles()
        self._retries: Final = Retries(book)
        self._closed: set[str] = set()
        self._heard_at: Final = dict.fromkeys(self.pilots, book.now)
        self._leaving: Final[set[Runner]] = set()
        self._ended: Final[set[Runner]] = set()
        self._shaped_for: tuple[object, ...] = ()
        self.note_obstacles({}, "")

    def join(self, join: Join) -> Runner | None:
        """None if it is to go: it was given up, or pilots are off."""
        hello, node = join.hello, f"{join.host.replace('@', '.')}:{join.tag}"
        runner = self._dispatcher.runners.get(hello.runner)
        if runner is None:
            is_taken = any(each.record.node == node for each in self.pilots)
            if hello.seats or hello.unheard.reports or hello.unheard.first > 1 or is_taken or not self.is_on:
                return None
            end = self._book.now + join.seconds_left
            pilot = PilotRecord(join.tag, join.host, join.resources, join.ids, end, join.lease)
            runner = Runner(RunnerRecord(hello.runner, os.geteuid(), node, "", pilot=pilot), self._book.now)
            self._dispatcher.runners[hello.runner], self.pilots[runner] = runner, pilot
        unheard = self.remote_jobs.note_files(hello.unheard, runner.seats)
        self._dispatcher.greet(runner, structs.replace(hello, unheard=unheard))
        self._renew(runner, hello.unheard)
        if hello.version != __version__:  # it began before an upgrade, and only finishes what it has
            self._leaving.add(runner)
        return runner

    def hear(self, runner: Runner, reports: Reports) -> None:
        self._dispatcher.hear(runner, self.remote_jobs.note_files(reports, runner.seats))
        self._renew(runner, reports)

    def take_orders(self, runner: Runner) -> Orders | None:
        """Call after the commit."""
        orders, settings = runner.take_orders(), self._dispatcher.config.pilots
        return orders and self.remote_jobs.without_secrets(orders, self.pilots[runner].tag, settings)

    def note_ended(self, tags: set[str]) -> None:
        """By their sites' word, which counts only once the link is down too."""
        self._ended.update(runner for runner, pilot in self.pilots.items() if pilot.tag in tags)

    def note_obstacles(self, unfit: dict[int, str], trouble: str) -> None:
        """What waiting jobs are told: by job, and for all others."""
        self._dispatcher.unfit, self._dispatcher.trouble = (unfit, trouble) if self.is_on else ({}, _OFF)

    def retire_if_idle(self, tags: set[str]) -> None:
        self._leaving.update(r for r, pilot in self.pilots.items() if pilot.tag in tags and not r.seats)

    def switch(self, is_on: bool) -> None:
        if is_on != self.is_on:
            self.is_on = is_on
            self._book.archive.store.set_fact("pilots off", not is_on)
            self.note_obstacles({}, "")
        for runner in () if is_on else self.pilots:
            self._leaving.add(runner)
            self._dispatcher.interrupt(runner)

    def take_black_holes(self) -> dict[str, str]:
        """Those found since the last call, by the tags of the pilots that were on them."""
        found, self._black_holes = self._black_holes, {}
        return found

    def add_to(self, snapshot: Snapshot) -> None:
        """When its nodes end, and where more may come from."""
        working = filter(self.takes_tasks, self.pilots)
        snapshot.node_ends = {runner.record.node: int(self.pilots[runner].end) for runner in working}
        if settings := self._dispatcher.config.pilots:
            snapshot.pilot_sites = pilot_sites(settings, "" if self.is_on else _OFF)

    def takes_tasks(self, runner: Runner) -> bool:
        is_trusted = self.pilots[runner].host not in self._closed
        return self.is_on and runner.is_linked and runner not in self._leaving and is_trusted

    def tend(self) -> None:
        """Before a pass."""
        self._judge_hosts()
        for runner in list(self.pilots):
            if runner in self._leaving and not runner.seats:
                self._dismiss(runner, None)
            elif self._book.now >= self._expiry(runner) or (runner in self._ended and not runner.is_linked):
                self._dismiss(runner, "its pilot was lost")
        working = [runner for runner in self.pilots if self.takes_tasks(runner)]
        if (shaped_for := (self._dispatcher.config, *working)) != self._shaped_for:
            self._shaped_for = shaped_for
            pilots = {runner.record.node: self.pilots[runner] for runner in working}
            nodes = [Node(name, pilot.resources, ids=pilot.ids) for name, pilot in pilots.items()]
            ends = {name: int(pilot.end) for name, pilot in pilots.items()}
            self._allocator.reshape(_with(self._dispatcher.config.cluster, nodes), int(self._book.now), ends)
        if self._retries.failures:
            self._dispatcher.passed_over = self._retries.steer(self._workers(working))

    def wake_time(self) -> float | None:
        times = [
            *map(self._expiry, self.pilots),
            self._watch.wake_time(self._book.now),
            self._retries.wake_time,
        ]
        return min(filter(None, times), default=None)

    def _renew(self, runner: Runner, reports: Reports) -> None:
        self._heard_at[runner] = self._book.now
        if reports.clock is not None:
            runner.clock = reports.clock
        if reports.is_leaving:
            self._leaving.add(runner)

    def _expiry(self, runner: Runner) -> float:
        pilot = self.pilots[runner]
        return min(self._heard_at[runner] + pilot.lease + LEASE_MARGIN, pilot.end + PAST_ITS_END)

    def _dismiss(self, runner: Runner, loss: str | None) -> None:
        self._dispatcher.dismiss(runner, loss)
        del self.pilots[runner], self._heard_at[runner]
        self._leaving.discard(runner)
        self._ended.discard(runner)

    def _workers(self, working: list[Runner]) -> list[Worker]:
        here = [
            Worker(each.name, _HERE, each.resources, FOREVER)
            for each in self._dispatcher.config.cluster.nodes
        ]
        pilots = ((runner.record.node, self.pilots[runner]) for runner in working)
        return here + [Worker(node, pilot.host, pilot.resources, pilot.end) for node, pilot in pilots]

    def _judge_hosts(self) -> None:
        book, watch = self._book, self._watch
        for runner, job, ended in self._dispatcher.take_ends():
            if ended.outcome in FAULTS:
                self._retries.note_failure(job, ended.task, _host(runner))
            if ended.outcome == "done":
                watch.note_success(_host(runner), job, ended.end - ended.start, book.now)
            elif ended.outcome == "failed":
                watch.note_failure(_host(runner), job, ended.end - ended.start, book.now)
        if not (watch.failing() or self._closed or self._dispatcher.failing):
            return
        hosts = {_host(runner) for runner in self.pilots if runner not in self._leaving}
        hosts.update([_HERE] if self._dispatcher.config.cluster.nodes else [])
        running = (
            Running(_host(runner), seat.job, seat.start)
            for runner in self._dispatcher.runners.values()
            for seat in runner.seats.values()
        )
        is_work_waiting = any(entry.ready() for entry in book.open.values())
        for host in watch.review(hosts, running, is_work_waiting, book.now, self.expects_another_host):
            self._abandon_host(host)
        self._closed = watch.closed()
        self._dispatcher.failing = {r.record.node for r in self.pilots if _host(r) in watch.failing()}

    def _abandon_host(self, host: str) -> None:
        for runner, pilot in self.pilots.items():
            if pilot.host == host:
                self._black_holes[pilot.tag] = host
                self._leaving.add(runner)


def _host(runner: Runner) -> str:
    return runner.record.pilot.host if runner.record.pilot else _HERE


def _with(cluster: Cluster, pilots: list[Node]) -> Cluster:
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
