"""The charts other than the schedule, in Chromium."""

import polars as pl
import pytest

import slotwise
from slotwise.report.document import Chart, Title
from slotwise.report.html import write_report
from tests.report.browsing import PHONE, area, caption, middle, plotted
from tests.report.reading import HOSTILE, Read

LINES, LOAD = "[data-kind=lines]", "[data-kind=load]"
TITLE = Title("plan", "jobs.csv", "planned", "", "A headline.")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.html"


@pytest.fixture
def waits_against_cost(out):
    points = [
        {"x": 0, "y": 200_000, "label": "today"},
        {"x": 40_000, "y": 7500, "low": 3600, "high": 9000, "label": HOSTILE[1]},
        {"x": 80_000, "y": 0},
        {"x": 90_000, "y": None},
    ]
    data = {
        "x": {"title": "cost", "unit": "count"},
        "y": {"title": "95% wait", "unit": "seconds"},
        "series": [
            {"name": "best", "style": "steps", "tone": "accent", "points": points},
            {"name": HOSTILE[0], "style": "points", "tone": "", "points": [{"x": 20_000, "y": 90_000}]},
        ],
        "marks": [{"axis": "y", "at": 14_400, "label": "goal"}],
    }
    write_report([TITLE, Chart("lines", "Waits against cost", data)], out)
    return out


def test_lines_are_read_by_mouse_and_keys_in_light_and_dark(browse, waits_against_cost):
    page = browse(waits_against_cost)
    assert set(page.locator(".annotation-text").all_text_contents()) == {"goal", "today", HOSTILE[1]}
    page.mouse.move(*middle(page.locator(".point").nth(1)))
    page.locator(".hovertext", has_text="2h 05m (1h 00m to 2h 30m)").wait_for()
    for key in ("Tab", "Tab", "Enter", "Tab", "Home", "ArrowRight", "ArrowRight"):
        page.keyboard.press(key)
    assert caption(page, LINES) == "best. cost: 80,000. 95% wait: 0s."
    assert [trace["visible"] for trace in plotted(page, "data", LINES)] == [True, False]

    page.emulate_media(color_scheme="dark")
    page.wait_for_function("() => document.querySelector('.plot').layout.paper_bgcolor !== '#ffffff'")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 24, 31)"
    assert plotted(page, "layout.paper_bgcolor", LINES) == "#12181f"
    assert page.evaluate("window.hacked") is None


def test_a_tap_near_a_point_reads_it(browse, waits_against_cost):
    page = browse(waits_against_cost, **PHONE)
    across, down = middle(page.locator(".point").nth(1))
    page.touchscreen.tap(across + 12, down + 12)
    page.locator("figcaption", has_text="cost: 40,000").wait_for()
    assert caption(page, LINES) == f"{HOSTILE[1]}. cost: 40,000. 95% wait: 2h 05m (1h 00m to 2h 30m)."


def test_a_huge_change_leaves_the_other_bars_readable(browse, out):
    changes = (-0.3, -0.1, 0, 0.2, 30, 50)
    rows = [
        {"name": f"n{each}", "change": each, "low": each - 0.02, "high": each + 0.02, "tone": ""}
        | {"words": f"{each:+,.0%} (about)"}
        for each in changes
    ]
    write_report([TITLE, Chart("differences", "Changes", {"title": "Change", "rows": rows})], out)
    page = browse(out, **PHONE)
    widths = [bar.bounding_box()["width"] for bar in page.locator(".point").all()]
    assert all(width > 20 for width, change in zip(widths, changes, strict=True) if change)
    assert "… +5,000%" in page.locator(".annotation-text").all_text_contents()


def test_the_load_shows_held_and_lost_cpus_after_a_shaded_lead_in(browse, tmp_path, out):
    """One user's four jobs fill the machine, and at 1,000 s two of them are preempted for another's."""
    (tmp_path / "classes.toml").write_text('[classes.all]\npolicy = "FAIR_SHARE"\ndefault = true\n')
    jobs = pl.DataFrame({"job_id": range(6), "user": list("aaaabb"), "submit": [0] * 4 + [1000] * 2})
    slotwise.replay(
        jobs.with_columns(run=2000, cpus=1), procs=4, classes=tmp_path / "classes.toml", report=out
    )
    page = browse(out, **PHONE)
    assert "100% busy" in page.inner_text("h1")
    page.focus(f"{LOAD} .plot")
    page.keyboard.press("ArrowRight")
    assert "cpus held 100.0%; lost to preemption 50.0%" in caption(page, LOAD)
    box = area(page, LOAD)
    page.touchscreen.tap(box["x"] + box["width"] * 0.3, box["y"] + box["height"] / 2)
    page.locator(f"{LOAD} figcaption", has_text="cpus held 100.0%; lost to preemption 0.0%").wait_for()


def test_the_time_before_any_start_is_shaded_and_not_counted(out):
    jobs = pl.DataFrame({"job_id": range(11), "submit": [0, *range(4100, 5100, 100)]})
    slotwise.stats(jobs.with_columns(start=pl.col("submit").clip(4000), run=100, cpus=4), report=out)
    assert "100% busy" in Read(out).text
    assert Read(out).charts["load"]["period"] == [4000, 5000]
