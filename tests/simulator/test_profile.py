import polars as pl
import pytest

from slotwise.simulator.statistics import profile


def schedule(**columns):
    plain = {"submit": 0, "eligible": 0, "start": 100, "end": 300, "cpus": 1}
    return pl.DataFrame(plain | columns)


def test_a_run_counts_up_to_its_limit_except_in_efficiency():
    figures = profile(schedule(cpus=[2], limit=[100], used_cpu_seconds=[100.0]))
    assert (figures.cpu_seconds, figures.limit_accuracy, figures.mean_expansion_factor) == (200, 1, 2)
    assert figures.efficiency == 0.25


def test_each_figure_covers_only_the_jobs_that_state_what_it_needs():
    figures = profile(
        schedule(limit=[400, None, 0], used_cpu_seconds=[None, 50.0, None], backfilled=[True, False, None])
    )
    assert (figures.jobs, figures.cpu_seconds, figures.requested_cpu_seconds) == (3, 600, 400)
    assert figures.cpu_weighted_expansion_factor == figures.work_weighted_expansion_factor == 0.75
    assert (figures.limit_accuracy, figures.efficiency, figures.backfill_share) == (0.5, 0.25, 0.5)
    assert figures.by_size_and_limit.select("max_seconds", "jobs").rows() == [(480, 1), (None, 2)]


def test_figures_that_cannot_be_known_are_none():
    figures = profile(schedule(cpus=[1, 2]))
    known = {name for name, value in vars(figures).items() if isinstance(value, int | float)}
    assert known == {"jobs", "cpu_seconds", "mean_wait", "mean_run"}
    assert {name for name, value in figures.by_user.row(0, named=True).items() if value is not None} == known


@pytest.mark.parametrize(
    ("limit", "column"),
    [(1, 120), (120, 120), (121, 240), (4096 * 60, 4096 * 60), (4096 * 60 + 1, 8192 * 60)],
)
def test_a_job_goes_in_the_first_column_that_holds_it(limit, column):
    assert profile(schedule(limit=[limit])).by_size_and_limit["max_seconds"].to_list() == [column]
