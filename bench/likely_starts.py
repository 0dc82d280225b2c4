"""How near a likely start comes to what follows, for jobs that wait and are asked about as they arrive."""

import math
import time
from statistics import mean, median

import polars as pl

import slotwise
from bench.measure import REFERENCE, report
from bench.production_site import make_site
from slotwise.inputs.config import parse_options
from slotwise.inputs.pipeline import prepare
from slotwise.model.job import Owner, Shape, TaskGroup
from slotwise.model.resources import CPUS
from slotwise.model.snapshot import MOST_ENDED, EndedJob, RunningJob, Snapshot, WaitingJob
from slotwise.simulator.schedule import schedule
from slotwise.simulator.snapshot import snapshots_at

TRACES = ("KTH-SP2", "CTC-SP2", "SDSC-BLUE")
"""The constants were chosen on other jobs of the first, and on the site with other seeds."""
ASKED, ASKED_OF_SITE = 200, 60
LEAST_WAIT = 60
"""A job that starts within a minute does not count as one that waits."""


def likely_starts(scratch):
    for name in TRACES:
        inputs = prepare(REFERENCE / f"replay/traces/{name}.swf.gz", parse_options())
        _report(f"{name}, replayed", in_replay(inputs, ASKED))
        _report(f"{name}, real", in_reality(inputs, ASKED))
    history, _, conf = make_site(scratch, seed=3)
    _report("The site, replayed", in_replay(prepare(history, parse_options(conf)), ASKED_OF_SITE), seconds=2)


def _chosen(jobs, count, seed):
    """Of those that wait, after the first fifth. Of an array, the first task stands for all."""
    later = jobs.tail(len(jobs) * 4 // 5).unique("job_id", keep="first", maintain_order=True)
    waited = later.filter(
        pl.col("start") - pl.col("submit") >= LEAST_WAIT, pl.col("eligible") == pl.col("submit")
    )
    return waited.sample(count, seed=seed).sort("submit").select("job_id", "submit", "start").rows()


def in_replay(inputs, count, seed=1):
    history, cluster = inputs.history, inputs.cluster
    chosen = _chosen(schedule(history, cluster, hosts=False).jobs, count, seed)
    snapshots = snapshots_at(history, cluster, [submit for _, submit, _ in chosen])
    return [
        _ask(snapshot, job, start - submit)
        for snapshot, (job, submit, start) in zip(snapshots, chosen, strict=True)
    ]


def in_reality(inputs, count, seed=1):
    """The snapshot has what really ran and waited, and EASY stands in for the site's own policy."""
    jobs = inputs.history.jobs.drop_nulls("start").with_columns(
        user=pl.col("user").cast(pl.String).fill_null(""),
        end=pl.col("start") + pl.col("run"),
        eligible="submit",
    )
    chosen = _chosen(jobs, count, seed)
    return [
        _ask(_real_snapshot(jobs, inputs.cluster, submit), job, start - submit)
        for job, submit, start in chosen
    ]


def _real_snapshot(jobs, cluster, now):
    snapshot, columns = (
        Snapshot(now, "replay", cluster),
        ("job_id", "user", "submit", "start", "run", "limit", "cpus"),
    )
    arrived = jobs.filter(pl.col("submit") <= now)
    for _, user, submit, _, run, limit, cpus in (
        arrived.filter(pl.col("end") <= now).sort("end").tail(MOST_ENDED).select(columns).rows()
    ):
        snapshot.ended.append(EndedJob(user, "", "", "", submit, run, limit, cpus, 0, 0, 0))
    for job, user, submit, start, _, limit, cpus in (
        arrived.filter(pl.col("end") > now).select(columns).rows()
    ):
        if start <= now:
            snapshot.running.append(
                RunningJob(str(job), Owner(user), start, start + limit, {"pool": {CPUS: cpus}}, "", submit)
            )
        else:
            shapes = [Shape([TaskGroup(1, {CPUS: cpus})], limit)]
            snapshot.waiting.append(WaitingJob(str(job), Owner(user), submit, shapes))
    return snapshot


def _ask(snapshot, job, wait):
    """The wait that followed, those that were foretold, and the seconds that it took."""
    began = time.process_time()
    answer = slotwise.why(job, snapshot)
    foretold = (answer.start, answer.likely_start, answer.likely_low, answer.likely_high)
    waits = [math.inf if each is None else max(1, each - snapshot.time) for each in foretold]
    return wait, *waits, time.process_time() - began


def _report(case, answers, seconds=None):
    to_limits, likely = (
        median(max(each[at] / each[0], each[0] / each[at]) for each in answers) for at in (1, 2)
    )
    within = 100 * mean(low <= wait <= high for wait, _, _, low, high, _ in answers)
    report(
        f"{case}: median factor of the likely wait", likely, "x", f"{to_limits:.2f}x by limits", at_most=1.25
    )
    report(
        f"{case}: waits within the range", within, "%", "met" if 70 <= within <= 90 else "MISSED: 70 to 90"
    )
    if seconds:
        report(f"{case}: the slowest answer", max(each[-1] for each in answers), "CPU s", at_most=seconds)
