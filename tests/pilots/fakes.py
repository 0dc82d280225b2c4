"""A factory with a clock that the test turns, sites that can lie, and a queue that is a number of tasks."""

from collections import Counter
from concurrent.futures import Future
from dataclasses import dataclass

from msgspec.structs import replace

from slotwise.common.batch_system import MOST_CANCELLED, BatchJob, Size
from slotwise.common.ssh import Refused
from slotwise.errors import UnreachableError
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site
from slotwise.pilots.capacity import Capacity
from slotwise.pilots.demand import Payload
from slotwise.pilots.factory import Factory
from slotwise.pilots.ledger import StoredLedger
from slotwise.pilots.runtime import LiveRuntime
from slotwise.queue.requests import DemandReport, JoinedPilot, TaskDemand

START = 1_700_000_000
HOUR = 3600


@dataclass
class Job:
    tag: str
    size: Size
    submitted: float
    avoid: frozenset = frozenset()
    state: str = "queued"
    host: str = ""
    start: float | None = None
    end: float | None = None
    has_joined: bool = False
    has_left: bool = False


class FakeSite:
    """Like Slurm's, its cancel finds running jobs in its own list, and so spares them while that lies."""

    def __init__(self, rig, **settings):
        self.rig = rig
        self.settings = Site("slurm", **({"cpus": 1, "walltime": HOUR} | settings))
        self.all, self.calls, self.submissions = {}, [], []
        self.nodes, self.bad_nodes = ["n1", "n2", "n3"], set()
        self.starts = self.joins = self.obeys = self.has_second_source = True
        self.holds = self.is_clean = False
        self.distort = lambda jobs: jobs
        self.failing = {}
        """By verb: "refuses", "is silent", "acts silently" or "hangs"."""

    def live(self, *states):
        return [job for job in self.all.values() if job.end is None and (not states or job.state in states)]

    def finish(self, job, state):
        job.state, job.end = state, self.rig.now

    def tick(self):
        now = self.rig.now
        for job in self.live():
            usable = [node for node in self.nodes if node not in job.avoid]
            if job.state == "queued" and self.starts and usable:
                job.state, job.host, job.start = "running", usable[0], now
            elif job.state != "running":
                continue
            elif job.host in self.bad_nodes:
                self.finish(job, "failed")
            elif job.has_left or now >= job.start + job.size.seconds:
                self.finish(job, "completed" if job.has_left else "timeout")
            else:
                job.has_joined |= self.joins

    def spent(self):
        started = (job for job in self.all.values() if job.start)
        return sum(
            job.size.cpus * min((job.end or self.rig.now) - job.start, job.size.seconds) for job in started
        )

    def count(self, verb):
        return sum(each == verb for _, each in self.calls)

    def submit(self, submission):
        def act():
            assert all(tag in self.rig.ledger_text() for tag in submission.tags)
            self.submissions.append((self.rig.now, len(submission.tags)))
            self.is_clean = False
            for tag in submission.tags:
                assert tag not in self.all
                state = "held" if self.holds else "queued"
                self.all[tag] = Job(tag, submission.size, self.rig.now, submission.avoid, state)
            return {tag: f"id-{tag}" for tag in submission.tags}

        return self._call("submit", act)

    def jobs(self):
        return self._call("jobs", self._listing)

    def absent(self, tags):
        if not self.has_second_source:
            raise UnreachableError("scontrol: not found")
        return {*tags} - self.all.keys()

    def cancel(self, tags, only_queued=False):
        def act():
            assert len(tags) <= MOST_CANCELLED
            listed = {job.tag for job in self._listing()}
            listed = {*listed, *(job.tag for job in self.live("queued"))} & {*tags}
            for job in self.live(*(("queued", "held") if only_queued else ())):
                if job.tag in listed and self.obeys:
                    self.finish(job, "cancelled")

        self._call("cancel", act)

    def output(self, tags):
        return self._call("output", lambda: dict.fromkeys(tags, "python: not found"))

    def snapshot(self):
        return self._call("snapshot", lambda: self)

    def close(self, clean=False):
        self._call("close", lambda: setattr(self, "is_clean", clean))
        return []

    def _listing(self):
        known = (job for job in self.all.values() if job.end is None or job.end > self.rig.now - 300)
        return self.distort([BatchJob(j.tag, f"id-{j.tag}", j.state, j.host, j.start, j.end) for j in known])

    def _call(self, verb, act):
        self.calls.append((self.rig.now, verb))
        match self.failing.get(verb):
            case "refuses":
                raise Refused("invalid account")
            case "hangs":
                raise Hang
            case "acts silently":
                act()
            case None:
                answer = act()
                self.rig.after_call()
                return answer
        raise UnreachableError("timed out")


class Hang(BaseException):
    pass


class Rig(LiveRuntime):
    """It is the factory's runtime and its demand source. Each task lasts until `tasks` is lowered."""

    def __init__(self, folder, pilots_join=True, **table):
        super().__init__(folder)
        self.pilots_join, self.table = pilots_join, PilotsTable(**table)
        self.now, self.sites, self.configured = START, {}, {}
        self.tasks, self.is_silent, self.black_holes = 0, False, {}
        self.told_ended, self.unfit, self.idle_since = set(), {}, {}
        self.factory = None
        self.after_call = lambda: None

    def add(self, name="campus", **settings):
        self.sites[name] = site = FakeSite(self, **settings)
        self.configured[name] = site.settings
        return site

    def crash(self):
        if self.factory:
            self.factory.ledger.close()
        self.factory = None

    def boot(self):
        settings = PilotSettings(self.table, self.configured)
        self.factory = self.factory or Factory(settings, StoredLedger.open(self.folder, self.now), self, self)
        return self.factory

    def run(self, seconds, step="step", stride=1):
        """Says whether a step that ends has ended."""
        for _ in range(seconds // stride):
            self.tick(stride)
            getattr(self.boot(), step)(self.now)
            sites = self.factory.ledger.data.sites.values()
            assert [each for site in sites for each in site.broken_invariants()] == []
            if step == "step_to_pause" and self.factory.is_paused():
                return True
            if step == "step_to_stop" and not any(site.is_used for site in sites):
                return True
        return False

    def tick(self, stride=1):
        self.now += stride
        for site in self.sites.values():
            site.tick()

    def account(self, name="campus"):
        return next(each for each in self.factory.ledger.data.sites.values() if each.name == name)

    def ledger_text(self):
        return (self.folder / "ledger.json").read_text()

    def open(self, name, site, prefix):
        return self.sites[name]

    def capacity(self, site, system, avoided=()):
        nodes = frozenset(system.snapshot().nodes if system else ())
        return Capacity(Size(site.cpus, site.walltime), 100, None, nodes)

    def launch(self, work):
        outcome = Future()
        try:
            outcome.set_result(work())
        except UnreachableError as error:
            outcome.set_exception(error)
        except Hang:
            pass
        return outcome

    def payload(self, name, site, size):
        return Payload("work")

    def survey(self, news, pilots):
        if self.is_silent:
            raise UnreachableError("no answer")
        self.told_ended |= {*news.ended}
        self.unfit, self.has_one_host, self.told_trouble = news.unfit, news.has_one_host, news.trouble
        running = [job for site in self.sites.values() for job in site.live("running")]
        members, waiting = [], self.tasks
        for job in running:
            job.has_left |= self.pilots_join and job.tag in news.retire and job.tag in self.idle_since
            if job.has_joined and not job.has_left:
                members.append(self._member(job, waiting > 0))
                waiting -= 1
        found, self.black_holes = self.black_holes, {}
        return DemandReport(
            [TaskDemand({"cpus": 1}, waiting, 10, jobs=(7,))] * (waiting > 0), members, {}, found
        )

    def _member(self, job, is_busy):
        idle_since = self.idle_since.setdefault(job.tag, self.now)
        if is_busy:
            del self.idle_since[job.tag]
        free, end = {"cpus": int(not is_busy)}, job.start + job.size.seconds
        return JoinedPilot(job.tag, job.host, {"cpus": 1}, free, end, None if is_busy else idle_since, True)


def most_within(seconds, times):
    """The most of these times that any span of so many seconds holds."""
    counts = Counter(times)
    return max((sum(n for t, n in counts.items() if 0 <= t - first < seconds) for first in counts), default=0)


def listing_as(state):
    return lambda jobs: [replace(job, state=state) for job in jobs]
