"""Utilization covers the time in which jobs could arrive and run, wherever it is shown."""

import random

import polars as pl
import pytest

import slotwise
from slotwise.model.cluster import Cluster, Node
from tests.report.reading import Read
from tests.shared import reference

DAY = 86_400


def jobs(*rows, **columns):
    """Each row is a submit time, a run time and cpus."""
    frame = pl.DataFrame(rows, ["submit", "run", "cpus"], orient="row").with_row_index("job_id")
    return frame.with_columns(**columns)


FULL = [(100 * n, 100, 4) for n in range(10)]


@pytest.mark.parametrize("measure", [slotwise.replay, slotwise.stats])
def test_the_draining_tail_is_left_out(measure):
    history = jobs(*FULL, (1000, 30 * DAY, 1), start="submit", memory_mb=500, gpus=1)
    cluster = Cluster((Node("n", {"cpus": 4, "memory": 1000, "gpus": 4}),))
    summary = measure(history, cluster=cluster).summary
    assert (summary.utilization, summary.memory_utilization, summary.gpu_utilization) == (1, 0.5, 0.25)
    assert (summary.utilization_start, summary.utilization_end) == (0, 1000)


def test_a_lead_in_is_left_out_on_every_side():
    late = [(40 * DAY + submit, run, cpus) for submit, run, cpus in FULL]
    history = jobs((0, 1, 1), *late, start=pl.col("submit").clip(40 * DAY))
    assert slotwise.stats(history, procs=8).summary.utilization == pytest.approx(0.5, abs=0.001)
    result = slotwise.compare(history, ["procs=16", "load=2"], procs=8, shakes=1)
    shares = [each.summary.utilization for each in (result.baseline, *result.scenarios)]
    assert shares == pytest.approx([0.5, 0.25, 1], abs=0.06)


def test_alcf_theta():
    trace = reference("replay/traces/ALCF-Theta.swf.gz")
    assert round(slotwise.stats(trace).summary.utilization, 2) == 0.87
    assert round(slotwise.replay(trace).summary.utilization, 2) == 0.85


@pytest.mark.parametrize(
    ("rows", "shares"),
    [
        ([(5, 100, 2)], [1, 2 / 3, 0.5]),
        ([(5, 100, 1)] * 3, [1, 1, 0.75]),
        ([(n, DAY, 1) for n in range(12)], [1, 1, 1]),
    ],
    ids=["one job", "one instant", "one burst"],
)
def test_jobs_that_arrive_together(rows, shares):
    found = [slotwise.replay(jobs(*rows), procs=procs).summary.utilization for procs in (2, 3, 4)]
    assert found == pytest.approx(shares, abs=0.001)


@pytest.mark.parametrize("seed", range(10))
def test_more_cpus_are_measured_over_the_same_period(seed):
    dice = random.Random(seed)
    rows = [(dice.randrange(DAY), int(dice.paretovariate(1.2) * 600), 1) for _ in range(300)]
    summaries = [slotwise.replay(jobs(*rows), procs=procs).summary for procs in (8, 9, 12, 40)]
    assert len({(each.utilization_start, each.utilization_end) for each in summaries}) == 1
    shares = [each.utilization for each in summaries]
    assert shares == sorted(shares, reverse=True)


def test_preempted_work_counts_and_is_shown(cli, tmp_path):
    (cluster := tmp_path / "slotwise.toml").write_text(
        '[nodes.n]\ncpus = 4\nmemory = 1000\n[classes.low]\npolicy = "FAIR_SHARE"\n'
        '[classes.high]\npolicy = "FAIR_SHARE"\npriority = 1\n'
    )
    history = jobs((0, 100, 4), (50, 50, 4), (200, 10, 4), memory_mb=500)
    history.with_columns(pl.Series("class", ["low", "high", "low"])).write_csv(tmp_path / "jobs.csv")
    words = ("replay", tmp_path / "jobs.csv", "--cluster", cluster)
    document = cli(*words, "--json").json
    assert [document[f"{kind}utilization"] for kind in ("", "memory_", "lost_")] == [1, 0.5, 0.25]
    assert "100.0%   of cpus (25.0% preempted)" in cli(*words, "--report", tmp_path / "out.html").out
    read = Read(tmp_path / "out.html")
    assert "100% busy, of which 25 points are lost to preemption" in read.text
    load = read.charts["load"]
    assert (set(load["runs"][0]["used"]["cpus"]), load["period"]) == ({1}, [0, 200])
    assert (sum(load["runs"][0]["lost"]), sum(read.charts["schedule"]["lost"])) == (50, 200)
