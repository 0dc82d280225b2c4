"""A site in a simulation: a pool of cpus on which a history goes on, with pilots as ordinary jobs."""

from collections.abc import Iterator
from heapq import heappop, heappush
from typing import Final, NamedTuple

import polars as pl
from librt.vecs import vec
from mypy_extensions import i64

from slotwise.common.batch_system import Size
from slotwise.engine import Engine, Job, JobGroup, Run, running_job, take_snapshot
from slotwise.formats.history import History
from slotwise.model.cluster import Cluster
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import CPUS, FOREVER
from slotwise.model.snapshot import RunningJob, Snapshot, WaitingJob
from slotwise.simulator.schedule import schedule

PILOT_USER: Final = "the pilots' owner"
BATCH: Final = 1024


class Arrival(NamedTuple):
    submit: int
    start: int
    """In the replay without pilots."""
    run: int
    cpus: int
    limit: int
    user: str


class Baseline:
    """A history that has been replayed once, so that a site can be taken up at any date."""

    def __init__(self, history: History, cluster: Cluster) -> None:
        self.cluster, self.cpus = cluster, cluster.total(CPUS)
        jobs = schedule(history, cluster, hosts=False).jobs
        self._jobs = jobs.select(
            submit="eligible" if "eligible" in jobs else "submit",
            start="start",
            run=(pl.col("end") - pl.col("start")).clip(1),
            cpus="cpus",
            limit=pl.col("limit").cast(pl.Int64).fill_null(FOREVER).clip(1),
            user=pl.col("user").cast(pl.String).fill_null(""),
        ).sort("submit", maintain_order=True)
        self.first, self.last = self._jobs.select(a=pl.min("submit"), b=pl.max("submit")).fill_null(0).row(0)

    def unfinished(self, time: int) -> Iterator[Arrival]:
        jobs = self._jobs.filter(pl.col("start") + pl.col("run") > time)
        return map(Arrival._make, jobs.iter_rows(buffer_size=BATCH))


class ReplayedSite:
    """An engine that goes on with a history from a date, at which its clock reads 0."""

    def __init__(self, baseline: Baseline, date: int) -> None:
        self.starts: list[tuple[str, int]] = []
        """The tag and time of pilots that have started, for the caller to collect."""
        self._date, self._now, self._cluster = date, date, baseline.cluster
        self._engine = Engine(baseline.cluster, date, real_time=True)
        self._groups: dict[tuple[int, int, str], JobGroup] = {}
        self._ends: list[tuple[int, int, Run]] = []
        self._submitted = 0
        self._users_waiting: dict[Job, Arrival] = {}
        self._waits: list[tuple[int, int]] = []
        self._pilots_waiting: dict[Job, tuple[str, int]] = {}
        self._pilots: dict[str, Job | Run] = {}
        self._arrivals = baseline.unfinished(date)
        self._next = next(self._arrivals, None)
        self._due = date
        self.advance(0)

    def advance(self, time: int) -> None:
        """Make every pass up to and at a time."""
        time += self._date
        while self._due <= time:
            self._move_to(self._due)
            self._admit()
            for run in self._engine.schedule():
                self._begin(run)
            arrival = self._next.submit if self._next else FOREVER
            self._due = min(arrival, self._ends[0][0] if self._ends else FOREVER, self._engine.wake_time())
        self._move_to(time)

    def submit(self, tag: str, size: Size, run: int) -> None:
        job = self._pilots[tag] = self._open(size.cpus, size.seconds, PILOT_USER, self._now)
        self._pilots_waiting[job] = (tag, run)
        self._engine.set_waiting(job, 1)
        self._due = self._now

    def remove(self, tag: str) -> None:
        """Withdraw a queued pilot, or end a running one before its time."""
        pilot = self._pilots.pop(tag)
        if isinstance(pilot, Run):
            self._end(pilot)
        else:
            del self._pilots_waiting[pilot]
            self._engine.set_waiting(pilot, 0)
            self._engine.close(pilot)
        self._due = self._now

    def snapshot(self) -> Snapshot:
        engine = self._engine
        running = [
            running_job(
                engine,
                run,
                RunningJob(
                    str(number), run.group.owner, run.start, run.end if run.end < FOREVER else None, {}
                ),
            )
            for _, number, run in self._ends
            if not run.over
        ]
        waiting = {
            job: WaitingJob(str(job.number), job.group.owner, job.eligible, job.group.shapes)
            for job in (*self._users_waiting, *self._pilots_waiting)
        }
        snapshot = take_snapshot(engine, "replay", self._cluster, self._now, running, waiting)
        snapshot.caller = Owner(PILOT_USER)
        return snapshot

    def free_cpus(self) -> list[tuple[int, int]]:
        """The cpus that stay free on the engine's own timeline, and for how long. The widest are first."""
        if self._engine.policy.blocker() is not None:
            return []
        profile, one = self._engine.state.timeline.profiles[0], vec[i64]([1])
        steps: list[tuple[int, int]] = []
        until = self._now
        while until < FOREVER and (cpus := profile.room(one, self._now, until + 1, FOREVER)):
            until = profile.next_step(until)
            if steps and steps[-1][0] == cpus:
                steps.pop()
            steps.append((cpus, until - self._now))
        return steps

    def waits(self, until: int) -> list[int]:
        """Of the users' jobs that waited at the date, or arrived up to a time. The site runs on for them."""
        last = self._date + until
        self.advance(max(until, self._now - self._date))
        while self._due < FOREVER and any(each.submit <= last for each in self._users_waiting.values()):
            self.advance(self._due - self._date + 3600)
        return [wait for submit, wait in self._waits if submit <= last]

    def _move_to(self, time: int) -> None:
        self._now = time
        self._engine.advance(time)
        while self._ends and self._ends[0][0] <= time:
            self._end(heappop(self._ends)[2])

    def _admit(self) -> None:
        while (arrival := self._next) and arrival.submit <= self._now:
            job = self._open(arrival.cpus, arrival.limit, arrival.user, arrival.submit)
            if arrival.start <= self._date:
                request = job.group.requests[0]
                run = self._engine.adopt(job, request, request.only_allocation, arrival.start)
                heappush(self._ends, (arrival.start + arrival.run, job.number, run))
            else:
                self._users_waiting[job] = arrival
                self._engine.set_waiting(job, 1)
            self._next = next(self._arrivals, None)

    def _open(self, cpus: int, limit: int, user: str, submit: int) -> Job:
        if (key := (cpus, limit, user)) not in self._groups:
            self._groups[key] = self._engine.group([Shape([TaskGroup(cpus, {CPUS: 1})], limit)], Owner(user))
        self._submitted += 1
        return self._engine.open(self._submitted, self._groups[key], submit, is_array=False, max_running=0)

    def _begin(self, run: Run) -> None:
        if arrival := self._users_waiting.pop(run.job, None):
            seconds = arrival.run
            self._waits.append((arrival.submit, self._now - arrival.submit))
        else:
            tag, seconds = self._pilots_waiting.pop(run.job)
            self._pilots[tag] = run
            self.starts.append((tag, self._now - self._date))
        heappush(self._ends, (self._now + seconds, run.job.number, run))

    def _end(self, run: Run) -> None:
        if not run.over:
            self._engine.finish(run)
