"""--until ends the period that is measured, in every history and every command."""

import random

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import slotwise
from slotwise.errors import InputError
from slotwise.inputs.period import AFTER

DAY = 86_400
NOVEMBER = 1730419200


def busy(seed, count=300):
    """Jobs of ten days, with the starts that they got on 8 cpus."""
    dice = random.Random(seed)
    rows = sorted(
        (NOVEMBER + dice.randrange(10 * DAY), dice.randrange(60, 14_000), dice.choice([1, 2, 4, 8]))
        for _ in range(count)
    )
    jobs = pl.DataFrame(rows, ["submit", "run", "cpus"], orient="row").with_row_index("job_id", 1)
    jobs = jobs.with_columns(limit=2 * pl.col("run"), user=pl.format("u{}", pl.col("job_id") % 3))
    return jobs.with_columns(start=slotwise.replay(jobs, procs=8).jobs["start"])


@pytest.mark.parametrize("seed", range(4))
def test_the_periods_jobs_wait_as_in_the_whole_replay(seed):
    jobs, until, options = busy(seed), NOVEMBER + 4 * DAY, {"procs": 8, "policy": "sjf"}
    whole = slotwise.replay(jobs, **options).jobs.filter(pl.col("submit") < until)
    for history in (jobs, jobs.drop("start"), slotwise.read(jobs, until=until)):
        result = slotwise.replay(history, until="2024-11-05", **options)
        assert_frame_equal(result.jobs, whole)
        assert (result.summary.jobs, result.summary.utilization_end) == (len(whole), until)
        assert result.skipped[AFTER].count == len(jobs) - len(whole)


def test_a_later_job_overtakes_but_is_in_no_figure():
    rows = [(1, 0, 100, 1), (2, 10, 500, 1), (3, 60, 20, 1), (4, 70, 5, 9)]
    jobs = pl.DataFrame(rows, ["job_id", "submit", "run", "cpus"], orient="row")
    result = slotwise.replay(jobs, procs=1, policy="sjf", until=50)
    assert result.jobs["start"].to_list() == [0, 120]
    assert result.never_run.is_empty()


@pytest.mark.parametrize("suffix", ["swf", "csv", "parquet", "trace"])
def test_every_format_takes_it(suffix, tmp_path):
    jobs = busy(0)
    slotwise.convert(jobs, path := tmp_path / f"jobs.{suffix}")
    inside = jobs["submit"].is_between(NOVEMBER + 2 * DAY, NOVEMBER + 4 * DAY, "left").sum()
    for command in (slotwise.stats, slotwise.replay):
        assert command(path, procs=8, since="2d", until="2024-11-05").summary.jobs == inside


def test_every_command_takes_it(tmp_path):
    jobs, period = busy(1, 120), {"until": "2024-11-07", "procs": 8}
    inside = jobs.filter(pl.col("submit") < NOVEMBER + 6 * DAY)
    explained = slotwise.explain(jobs, **period)
    assert explained.jobs == len(inside)
    assert sum(explained.waiting.values()) == (inside["start"] - inside["submit"]).sum()
    compared = slotwise.compare(jobs, ["load=2", "procs=16"], shakes=1, **period)
    assert [each.summary.jobs for each in (compared.baseline, *compared.scenarios)] == [len(inside)] * 3
    assert compared.scenarios[0].summary.utilization > 1.5 * compared.baseline.summary.utilization
    assert not any(each.runs_other_jobs for each in compared.scenarios)
    split = slotwise.tune(jobs, learn=False, **period).split
    assert split.earlier_jobs + split.later_jobs == len(inside)
    slotwise.convert(jobs, tmp_path / "part.csv", until=period["until"])
    part = slotwise.read(tmp_path / "part.csv")
    assert (len(part.jobs), part.until) == (len(inside), NOVEMBER + 6 * DAY)


@pytest.mark.parametrize(
    ("period", "problem"),
    [
        (
            {"since": "2024-11-05", "until": "2024-11-03"},
            "start at 2024-11-05 .* not before its end, 2024-11-03",
        ),
        ({"since": "2024-11-05", "until": "2024-11-05"}, "not before its end"),
        ({"until": "2024-10-01"}, "no job was submitted before 2024-10-01"),
        ({"until": "soon"}, "--until 'soon' is not a time"),
        ({"until": "all"}, "--until 'all' is not a time"),
        ({"until": "3 parsecs"}, "--until: "),
        ({"since": "2025-01-01", "until": "2025-02-01"}, "not before its end, 2024-11-10"),
    ],
)
def test_a_period_that_cannot_be(period, problem):
    jobs = busy(0, 20)
    for command in (slotwise.stats, slotwise.replay):
        with pytest.raises(InputError, match=problem):
            command(jobs, procs=8, **period)


def test_the_example_has_no_period():
    with pytest.raises(InputError, match="--until goes with a HISTORY"):
        slotwise.replay(until="2d")
