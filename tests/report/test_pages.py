"""Every command's page on a phone and by keyboard, and what must be found on it."""

import re

import polars as pl
import pytest

import slotwise
from slotwise.inputs.example import generate
from tests.report.browsing import PHONE, hidden_sideways, unreached_by_tab
from tests.report.reading import Read

SCENARIOS = [
    {"name": "shortest first", "policy": "sjf"},
    {"policy": "fair-share"},
    {"policy": "fcfs"},
    {"load": 3},
]


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder, (history, cluster) = tmp_path_factory.mktemp("pages"), generate(600, 16, 0.9, 1)
    starts = slotwise.replay(history, cluster=cluster, policy="conservative").jobs.select("job_id", "start")
    jobs = history.jobs.join(starts.unique("job_id", maintain_order=True), "job_id", maintain_order="left")
    given = {
        "history": jobs.with_columns(pl.col("user").cast(pl.String) + "_of_a_long_name"),
        "cluster": cluster,
    }
    commands = {
        "replay": {},
        "stats": {},
        "explain": {},
        "compare": {"vs": SCENARIOS, "shakes": 2, "learn": False},
        "plan": {"buy": {"nodes": 10}, "budget": 20, "learn": False},
        "tune": {"learn": False},
    }
    for name, options in commands.items():
        getattr(slotwise, name)(**given, **options, report=folder / f"{name}.html")
    return folder


@pytest.mark.parametrize("command", ["replay", "stats", "explain", "compare", "plan", "tune"])
def test_nothing_is_hidden_sideways_on_a_phone_and_tab_reaches_every_control(browse, reports, command):
    page = browse(reports / f"{command}.html", **PHONE)
    assert unreached_by_tab(page) == 0
    page.eval_on_selector_all("details", "all => all.forEach((each) => each.open = true)")
    assert hidden_sideways(page) == []


def test_each_change_agrees_with_its_two_figures(reports):
    def seconds(text):
        return sum(float(n) * {"d": 86400, "h": 3600, "m": 60, "s": 1}[unit] for n, unit in parts(text))

    parts = re.compile(r"([\d.]+)([dhms])").findall
    rows = [
        row
        for row in Read(reports / "compare.html").rows
        if row[:1] == ["mean wait"] and "%" in str(row[3:4])
    ]
    assert len(rows) == 3  # the fourth change is so large that it is given as a time
    for _, before, after, change, *_ in rows:
        ratio = 1 + float(change.strip("%").replace(",", "")) / 100
        assert seconds(after) / seconds(before) == pytest.approx(ratio, rel=0.05, abs=0.01)


def test_users_with_a_target_stay_in_sight_and_the_others_unfold(browse, tmp_path):
    """Forty users hold the machine while one waits. Another, with a target, runs one short job alone."""
    rows = [(f"u{n}", 0, 0, 1000, 1) for n in range(40)] + [
        ("ann", 0, 1000, 1000, 40),
        ("bo", 3000, 3000, 1, 1),
    ]
    jobs = pl.DataFrame(rows, ["user", "submit", "start", "run", "cpus"], orient="row").with_row_index(
        "job_id"
    )
    (tmp_path / "site.toml").write_text(
        '[priority]\nfair_share.user = 1\ntargets.user = {ann = 20, bo = 5, "*" = 2}\n'
    )
    slotwise.stats(jobs, cluster=tmp_path / "site.toml", procs=40, report=tmp_path / "out.html")
    page = browse(tmp_path / "out.html", java_script_enabled=False, **PHONE)
    table = page.locator(".table", has_text="against the fair-share targets")
    shown = {row.split()[0]: row.split()[1:] for row in table.locator("tbody tr:visible").all_inner_texts()}
    assert shown["ann"][:2] == ["0.0%", "20.0%"]
    assert "5.0%" in shown["bo"]
    assert len(shown) < 10
    table.locator("summary").tap()
    assert table.locator("tbody tr:visible").count() == 42
