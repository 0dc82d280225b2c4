"""Holds the profile against what Maui 3.3.1's profiler printed for the same traces."""

import re

import pytest

import slotwise
from tests.shared import reference

HOUR, PERCENT = 3600, 0.01
TRACES = {"synthetic": "maui/mprof/synthetic.trace", "it4i": "maui/data/workload/it4i-example.trace"}

TOTALS = {
    "Total Jobs": ("jobs", 1),
    "Total PH Requested": ("requested_cpu_seconds", HOUR),
    "Total PH Run": ("cpu_seconds", HOUR),
    "Job Weighted QueueTime": ("mean_wait", HOUR),
    "Overall WallClock Accuracy": ("limit_accuracy", PERCENT),
    "Job Weighted XFactor": ("mean_expansion_factor", 1),
    "Proc Weighted XFactor": ("cpu_weighted_expansion_factor", 1),
    "PS Weighted XFactor": ("work_weighted_expansion_factor", 1),
    "Overall Max XFactor": ("max_expansion_factor", 1),
    "PS Weighted Job Efficiency Percent": ("efficiency", PERCENT),
}
GRIDS = {
    "Job Count": ("jobs", 1),
    "Average QueueTime": ("mean_wait", HOUR),
    "WallClock Accuracy": ("limit_accuracy", PERCENT),
    "Average XFactor": ("mean_expansion_factor", 1),
    "Maximum XFactor": ("max_expansion_factor", 1),
    "Average Job Efficiency": ("efficiency", PERCENT),
}
NAME_COLUMNS = {
    "jobs": 1,
    "requested_cpu_seconds": HOUR,
    "cpu_seconds": HOUR,
    "mean_wait": HOUR,
    "mean_run": HOUR,
    "mean_limit": HOUR,
    "mean_limit_accuracy": PERCENT,
    "limit_accuracy_stddev": PERCENT,
    "mean_expansion_factor": 1,
    "cpu_weighted_expansion_factor": 1,
}


def profile_of(name):
    return slotwise.stats(reference(TRACES[name])).profile


def report(name):
    return reference(f"maui/mprof/{name}.txt").read_text()


def printed(text, unit=1):
    """Any value that would be printed as `text`."""
    decimals = len(text.partition(".")[2])
    return pytest.approx(float(text) * unit, abs=0.51 * unit / 10**decimals)


def total(text, label, unit=1):
    return printed(re.search(rf"^{label}:? +([\d.]+)", text, re.MULTILINE)[1], unit)


def grid(text, title, unit):
    rows = re.findall(r"^\[ *(\d+) +\](.*)", text.split(f"\n{title}")[1].split("[ TOTAL ]")[0], re.MULTILINE)
    return {
        (int(cpus), 120 << column): printed(cell.split()[0], unit)
        for cpus, cells in rows
        for column, cell in enumerate(re.findall(r"\[(.*?)\]", cells)[:-1])
        if "--" not in cell
    }


@pytest.mark.parametrize("name", TRACES)
def test_totals(name):
    profile, text = profile_of(name), report(name)
    for label, (figure, unit) in TOTALS.items():
        assert getattr(profile, figure) == total(text, label, unit), label


def test_backfill_is_unknown_until_some_job_is_flagged(tmp_path):
    """Maui's simulator never writes the flag, so the 0% that mprof prints for its trace is no measure."""
    assert profile_of("synthetic").backfill_share is None
    text = reference(TRACES["synthetic"]).read_text()
    (flagged := tmp_path / "flagged.trace").write_text(
        text.replace(":DEFAULT [NONE]", ":DEFAULT [BACKFILL]", 300)
    )
    assert slotwise.stats(flagged).profile.backfill_share == pytest.approx(0.1)


def test_the_expansion_factor_of_requests():
    expected = total(report("synthetic-x"), "Job Weighted XFactor")
    assert profile_of("synthetic").mean_requested_expansion_factor == expected


@pytest.mark.parametrize(
    ("name", "frame"), [("synthetic", "by_size_and_limit"), ("synthetic-r", "by_size_and_run")]
)
def test_grids(name, frame):
    cells = getattr(profile_of("synthetic"), frame).to_dicts()
    for title, (figure, unit) in GRIDS.items():
        ours = {(cell["max_cpus"], cell["max_seconds"]): cell[figure] for cell in cells}
        assert ours == grid(report(name), title, unit), title


@pytest.mark.parametrize("kind", ["user", "group"])
def test_tables_by_name(kind):
    table = report("synthetic").split(f"{kind} job distribution")[1].split("Total")[0]
    rows = [re.sub(r"\(.*?\)", "", line).split() for line in table.strip().splitlines()[1:]]
    expected = {name: list(map(printed, cells, NAME_COLUMNS.values())) for name, *cells in filter(None, rows)}
    ours = getattr(profile_of("synthetic"), f"by_{kind}").select(kind, *NAME_COLUMNS)
    assert {name: figures for name, *figures in ours.rows()} == expected
