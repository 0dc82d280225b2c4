"""Figures of groups of jobs: their names, and their changes."""

import polars as pl
import pytest

import slotwise
from slotwise.api.replays import options_of
from slotwise.errors import InputError
from slotwise.inputs import pipeline
from slotwise.inputs.scenarios import parse_specs
from slotwise.simulator.compare import run_comparison
from slotwise.simulator.figures import parse_figure
from tests.simulator.test_compare import JOBS


@pytest.mark.parametrize(
    ("text", "key", "words"),
    [
        ("p95_wait", "p95_wait", "the 95% wait"),
        ("all.Mean-Wait", "mean_wait", "the mean wait"),
        ("gpu.p80_wait", "gpu.p80_wait", "the 80% wait of GPU jobs"),
        ("user.a.B.max_wait", "user.a.B.max_wait", "the longest wait of jobs of user a.B"),
    ],
)
def test_names(text, key, words):
    figure = parse_figure(text)
    assert (figure.key, figure.words, parse_figure(key)) == (key, words, figure)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("p95wait", "did you mean p95_wait"),
        ("p100_wait", "no figure"),
        ("", "choose from"),
        ("x.max_wait", "no group"),
    ],
)
def test_wrong_names(text, error):
    with pytest.raises(InputError, match=error):
        parse_figure(text)


def changes(scenario, *figures):
    workload, config = pipeline.load(JOBS, options_of(None, 64, *[None] * 7), "replay")
    specs, wanted = parse_specs(scenario), list(map(parse_figure, figures))
    return (
        run_comparison(workload, config.options, specs, 3, 0, None, figures=wanted).outcomes[0].result.changes
    )


def test_a_groups_figure_is_that_of_its_jobs_in_the_replays():
    change = changes("procs=+50%", "account.wide.p90_wait")["account.wide.p90_wait"]
    for procs, figure in ((64, change.baseline), (96, change.scenario)):
        jobs = slotwise.replay(JOBS, procs=procs).jobs.filter(account="wide")
        waits = sorted(jobs.select(pl.col("start") - pl.col("submit")).to_series())
        assert figure == waits[-(-len(waits) * 9 // 10) - 1]
    assert change.low < change.difference < change.high < 0


def test_a_group_that_can_no_longer_run_has_no_figure():
    assert "account.wide.max_wait" not in changes("procs=31", "account.wide.max_wait")


def test_a_group_without_jobs_is_refused():
    with pytest.raises(InputError, match="no jobs of account wode; did you mean wide"):
        changes("procs=31", "account.wode.max_wait")
