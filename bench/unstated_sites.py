"""Simulated sites with unstated rules on real arrivals, and how near `compare` comes to the truth."""

import copy
import csv
import gzip
import math
import statistics
import zlib
from functools import cache, cached_property
from random import Random

import slotwise
from bench.measure import REFERENCE, report
from tests.testbed.site_simulator import (
    DAY,
    Cap,
    Chains,
    Closed,
    Cycle,
    FairShare,
    Group,
    Growth,
    Holds,
    IdleCap,
    Job,
    Maintenance,
    Order,
    Outages,
    Schedule,
    Stops,
    mean_wait,
)

KTH, CTC, BLUE, THETA, HPC2N, RICC = "KTH-SP2", "CTC-SP2", "SDSC-BLUE", "ALCF-Theta", "HPC2N", "RICC"
MORE, FEWER, LOAD = 1.15, 0.92, 1.08
WIDEST = 0.6  # of the machine; a wider job is narrowed to this
ACCOUNTS, NODE_GPUS = 12, 4
WEEKDAYS, WEEKEND = range(5), range(5, 7)


@cache
def records(trace):
    """A trace's submit, run, limit, cpus and user. Of RICC every 12th job, or a slice would last two days."""
    rows = []
    with gzip.open(REFERENCE / "replay" / "traces" / f"{trace}.swf.gz", "rt", errors="replace") as file:
        lines = file.readlines()
    epoch = next(int(line.split(":")[1]) for line in lines if "UnixStartTime:" in line)
    for line in [line for line in lines if line.strip() and line[0] != ";"][:: 12 if trace == RICC else 1]:
        fields = line.split()
        submit, run, given, asked, limit, user = (int(float(fields[n])) for n in (1, 3, 4, 7, 8, 11))
        cpus, limit = asked if asked > 0 else given, limit if limit > 0 else run
        if submit >= 0 and run > 0 and cpus > 0:
            rows.append((epoch + submit, min(run, limit), limit, cpus, user))
    return sorted(rows, key=lambda row: row[0])


def _hashed(*words):
    return zlib.crc32(repr(words).encode())


class Site:
    """A slice of a trace from its job `first` on, with `rules`, on a machine that the jobs fill to `load`.

    With `node_cpus` it has nodes, and with `gpus` a quarter of the users run one-node jobs on GPU nodes.
    """

    def __init__(self, label, trace, first, load, *rules, node_cpus=0, gpus=False):
        self.name = f"{trace}-{'nodes' if node_cpus else 'pool'}-{label}"
        self.trace, self.first, self.load, self.node_cpus, self.gpus = trace, first, load, node_cpus, gpus
        self.seed, self.unprepared = _hashed(trace, first), rules

    @cached_property
    def groups(self):
        """The machine. Narrowing jobs takes work away, so its size is found from above."""
        unit, size = self.node_cpus or 1, math.inf
        while True:
            jobs = self._jobs(size)
            offered = self.load * (jobs[-1].submit - jobs[0].submit)
            needed = unit * math.ceil(
                sum(job.cpus * job.run for job in jobs if not job.gpus) / offered / unit
            )
            if needed >= size:
                break
            size = needed
        if not self.node_cpus:
            return [Group("cpu", 1, size, 0)]
        work = sum(max(job.gpus / NODE_GPUS, job.cpus / unit) * job.run for job in jobs if job.gpus)
        gpu = Group("gpu", math.ceil(1.4 * work / offered), unit, NODE_GPUS)
        return [Group("cpu", size // unit, unit, 0), *([gpu] if self.gpus else [])]

    @cached_property
    def jobs(self):
        return self._jobs(self.groups[0].count * self.groups[0].cpus)

    def _jobs(self, size):
        caps = [rule.most for rule in self.unprepared if isinstance(rule, Cap) and rule.what == "cpus"]
        unit, jobs = self.node_cpus or 1, []
        widest = int(min(size * min([WIDEST, *caps]), 10**9)) // unit * unit
        rows = records(self.trace)[self.first : self.first + 4000 + self.seed % 2001]
        for number, (submit, run, limit, cpus, user) in enumerate(rows):
            cpus, nodes, gpus = min(cpus, widest), 1, 0
            if self.node_cpus and cpus > unit:
                nodes = math.ceil(cpus / unit)
                cpus = nodes * unit
            elif self.gpus and Random(self.seed + user).random() < 0.25:
                gpus = (1, 1, 2, 4)[_hashed(user, limit) % 4]
            owners = f"u{user}", f"a{_hashed(user) % ACCOUNTS}"
            jobs.append(Job(number, *owners, submit, run, limit, cpus, gpus, nodes, "gpu" if gpus else "cpu"))
        return jobs

    @cached_property
    def rules(self):
        rules, random = copy.deepcopy(self.unprepared), Random(self.seed)
        for rule in rules:
            rule.prepare(self.jobs, self.groups, random)
        return rules

    @cached_property
    def schedule(self):
        return Schedule(self.jobs, self.groups, self.rules)

    def _resized(self, factor):
        first, *others = self.groups
        key = "count" if self.node_cpus else "cpus"
        return [first._replace(**{key: round(getattr(first, key) * factor)}), *others]

    @property
    def scenarios(self):
        """The text for `--vs`, by the scenario's name."""
        more, fewer = (
            f"nodes.cpu.count={group.count}" if self.node_cpus else f"procs={group.cpus}"
            for group in (self._resized(MORE)[0], self._resized(FEWER)[0])
        )
        return {
            "more nodes": more,
            "fewer nodes": fewer,
            "more load": f"load={LOAD}",
            "another order": "policy=sjf",
        }

    def truths(self):
        """The true relative change of the mean wait, by the scenario's name."""
        origin = self.jobs[0].submit
        faster = [job._replace(submit=origin + int((job.submit - origin) / LOAD)) for job in self.jobs]
        unordered = [rule for rule in self.rules if not isinstance(rule, Order | FairShare)]
        schedules = {
            "more nodes": Schedule(self.jobs, self._resized(MORE), self.rules),
            "fewer nodes": Schedule(self.jobs, self._resized(FEWER), self.rules),
            "more load": Schedule(faster, self.groups, self.rules),
            "another order": Schedule(self.jobs, self.groups, [Order("shortest", 2 * DAY), *unordered]),
        }
        return {name: mean_wait(each) / mean_wait(self.schedule) - 1 for name, each in schedules.items()}

    def write(self, folder):
        """Writes what the site's admin has, and returns the arguments that give it to `slotwise.compare`."""
        folder.mkdir(parents=True, exist_ok=True)
        history, cluster = folder / "jobs.csv", folder / "slotwise.toml"
        names = [f"{group.name}{n + 1}" for group in self.groups for n in range(group.count)]
        columns = ["job_id", "user", "account", "submit", "start", "run", "cpus", "limit"]
        columns += ["partition", "gpus", "nodes", "used_hosts"] if self.node_cpus else []
        with history.open("w", newline="") as file:
            writer = csv.DictWriter(file, columns, extrasaction="ignore")
            writer.writeheader()
            for job in self.jobs:
                start, hosts = self.schedule.starts[job.id], (names[n] for n in self.schedule.hosts[job.id])
                writer.writerow(
                    dict(job._asdict(), job_id=job.id + 1, start=start, used_hosts=",".join(hosts))
                )
        if not self.node_cpus:
            return {"history": str(history), "procs": self.groups[0].cpus}
        cluster.write_text("\n".join(map(_tables, self.groups)))
        return {"history": str(history), "cluster": str(cluster)}


def _tables(group):
    name, gpus = group.name, f"gpus = {group.gpus}\n" if group.gpus else ""
    nodes = f"[nodes.{name}]\ncount = {group.count}\ncpus = {group.cpus}\n{gpus}"
    return f'{nodes}\n[partitions.{name}]\nnodes = "{name}"\n'


OPEN = (
    Site("no-rule", KTH, 2000, 0.78),
    Site("no-rule", BLUE, 30000, 0.78),
    Site("user-jobs", CTC, 3000, 0.78, Cap("user", "jobs", 6)),
    Site("user-cpus", BLUE, 50000, 0.75, Cap("user", "cpus", 0.25)),
    Site("holds", KTH, 12000, 0.75, Holds(0.15, 8)),
    Site("chains", CTC, 15000, 0.8, Chains(0.5)),
    Site("maintenance", THETA, 8400, 0.68, Maintenance(5, 24)),
    Site("outages", BLUE, 70000, 0.72, Outages(4, 72, 0.3)),
    Site("growth-cycle", CTC, 27000, 0.72, Growth(0.2, 0.5), Cycle(120)),
    Site("wide-at-night", BLUE, 90000, 0.75, Closed(range(7, 19), WEEKDAYS, from_share=0.04)),
    Site("fair-share-stops", HPC2N, 60000, 0.6, FairShare(7), Stops(4, 36)),
    Site("idle-cap", RICC, 2000, 0.68, IdleCap(3)),
    Site(
        "user-jobs-holds-maintenance",
        KTH,
        17500,
        0.72,
        Cap("user", "jobs", 4),
        Holds(0.1, 6),
        Maintenance(3, 12),
    ),
    Site("chains-stops-widest", THETA, 5000, 0.72, Chains(0.4), Stops(4, 30), Order("widest")),
    Site(
        "account-cpus-chains-holds",
        CTC,
        39000,
        0.75,
        Cap("account", "cpus", 0.3),
        Chains(0.3),
        Holds(0.08, 12),
    ),
    Site("shortest-closed-nights", HPC2N, 100000, 0.78, Order("shortest"), Closed(range(6))),
    Site("no-rule", CTC, 51000, 0.78, node_cpus=8),
    Site("no-rule-gpus", BLUE, 110000, 0.75, node_cpus=32, gpus=True),
    Site("user-gpus-holds", CTC, 63000, 0.72, Cap("user", "gpus", 8), Holds(0.1, 5), node_cpus=8, gpus=True),
    Site("outages-cycle", BLUE, 130000, 0.72, Outages(3, 96, 0.25), Cycle(60), node_cpus=32),
    Site(
        "account-jobs-maintenance", KTH, 7000, 0.7, Cap("account", "jobs", 4), Maintenance(4, 10), node_cpus=4
    ),
    Site("growth-chains", BLUE, 150000, 0.68, Growth(0.25, 0.4), Chains(0.4), node_cpus=32),
    Site(
        "long-not-at-weekends-idle-cap",
        HPC2N,
        140000,
        0.6,
        Closed(range(24), WEEKEND, from_hours=12),
        IdleCap(6),
        node_cpus=8,
    ),
    Site(
        "user-cpus-fair-share-stops",
        RICC,
        14000,
        0.72,
        Cap("user", "cpus", 0.35),
        FairShare(3),
        Stops(3, 20),
        node_cpus=16,
    ),
)


def what_ifs(scratch):
    from bench.unstated_sites_aside import HARDER, kept_aside

    for half, sites in (("Open sites", OPEN + HARDER), ("Sites kept aside", kept_aside())):
        cases = [(site.write(scratch / half / site.name), site.scenarios, site.truths()) for site in sites]
        for learn in (True, False):
            errors, held, widths = zip(
                *(each for case in cases for each in _scores(*case, learn)), strict=True
            )
            what = half if learn else f"{half}, without learning"
            error, share, width = (5, 90, 20) if learn else (None, None, None)
            report(f"{what}: median error", statistics.median(errors), "points", at_most=error)
            report(f"{what}: truths in the range", 100 * statistics.fmean(held), "%", at_least=share)
            report(f"{what}: median width", statistics.median(widths), "points", at_most=width)


def _scores(arguments, scenarios, truths, learn):
    """For each scenario: the error in points, whether the range holds the truth, and its width in points."""
    result = slotwise.compare(**arguments, vs=list(scenarios.values()), learn=learn)
    for name, scenario in zip(scenarios, result.scenarios, strict=True):
        change, truth = scenario.changes["mean_wait"], truths[name]
        held = change.relative_low - 1e-9 <= truth <= change.relative_high + 1e-9
        yield 100 * abs(change.relative - truth), held, 100 * (change.relative_high - change.relative_low)
