"""Reports in real Chromium."""

from dataclasses import replace
from datetime import UTC, datetime
from itertools import combinations

import pytest

import slotwise
from slotwise.inputs.example import generate
from tests.report.browsing import PHONE, SCHEDULE, area, caption, plotted
from tests.report.reading import HOSTILE, hostile_history


def drawn(page):
    """The kinds of the charts that show some data."""
    marks = page.locator(".js-line, .point")
    return [each.get_attribute("data-kind") for each in page.locator("figure", has=marks).all()]


def test_the_schedule_zooms_from_all_cpus_to_single_jobs(browse, tmp_path):
    history, cluster = generate(3000, 16, 0.9, 1)
    slotwise.replay(replace(history, epoch=1_700_000_000), cluster=cluster, report=tmp_path / "out.html")
    page = browse(tmp_path / "out.html", timezone_id="Asia/Tokyo")
    assert drawn(page) == ["load", "waits", "schedule"]
    assert "held by all jobs" in caption(page)
    whole, box = plotted(page, "layout.xaxis.range"), area(page)

    page.mouse.move(box["x"] + box["width"] * 0.3, box["y"] + 100)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 0.33, box["y"] + 100, steps=3)
    page.mouse.up()
    page.wait_for_selector(f"{SCHEDULE} figcaption:has-text('Every job in view')")
    first, last = (seconds(each) for each in whole)
    part = [(seconds(each) - first) / (last - first) for each in plotted(page, "layout.xaxis.range")]
    assert part == pytest.approx([0.3, 0.33], abs=0.003)

    boxes = [each for band in plotted(page, "data") for each in boxes_of(band)]
    assert len(boxes) > 50
    assert max(top for *_, top in boxes) <= cluster.total("cpus")
    assert not [(a, b) for a, b in combinations(boxes, 2) if overlap(a[:2], b[:2]) and overlap(a[2:], b[2:])]

    page.click("button[name=later]")
    assert (seconds(plotted(page, "layout.xaxis.range")[0]) - first) / (last - first) == pytest.approx(
        0.315, abs=0.003
    )
    page.click("button[name=all]")
    assert plotted(page, "layout.xaxis.range") == whole
    page.fill("input", "1234")
    page.press("input", "Enter")
    assert page.inner_text(".details").startswith("Job 1234 of user ")
    page.fill("input", "")
    page.press("input", "Enter")
    page.dblclick(f"{SCHEDULE} .nsewdrag", force=True)
    page.wait_for_selector(f"{SCHEDULE} figcaption:has-text('held by all jobs')", timeout=20_000)


def seconds(date):
    return datetime.fromisoformat(date).replace(tzinfo=UTC).timestamp()


def boxes_of(band):
    for base, length, middle, height in zip(band["base"], band["x"], band["y"], band["width"], strict=True):
        yield seconds(base), seconds(base) + length / 1000, middle - height / 2, middle + height / 2


def overlap(one, other):
    return min(one[1], other[1]) - max(one[0], other[0]) > 0.01


def test_hostile_names_are_shown_and_do_nothing(browse, tmp_path):
    scenarios = [{"name": name, "policy": "fcfs"} for name in HOSTILE[::-1]]
    slotwise.compare(hostile_history(), scenarios, procs=4, shakes=1, report=tmp_path / "out.html")
    page = browse(tmp_path / "out.html")
    assert drawn(page) == ["differences", "load", "waits", "schedule"]
    assert HOSTILE[-1] in page.locator(".legend button").all_text_contents()
    assert HOSTILE[1] in page.locator(".annotation-text").all_text_contents()
    box = area(page)
    for place, name in enumerate(HOSTILE):
        page.mouse.move(box["x"] + box["width"] * (place + 0.5) / 4, box["y"] + box["height"] / 2)
        page.locator(".hovertext", has_text=f"Job {name} of user {name}").wait_for()
    assert page.locator("img, svg a").count() == 0
    assert page.evaluate("window.hacked") is None
    page.set_viewport_size(PHONE["viewport"])
    page.wait_for_function("() => document.documentElement.scrollWidth === innerWidth")


def test_the_causes_of_waiting_are_drawn_and_fit_a_phone(browse, tmp_path):
    slotwise.explain(hostile_history(), procs=4, report=tmp_path / "out.html")
    page = browse(tmp_path / "out.html", **PHONE)
    assert drawn(page) == ["causes"]
    assert all(name in page.inner_text("body") for name in HOSTILE[1:])
    assert page.evaluate("window.hacked") is None
    page.wait_for_function("() => document.documentElement.scrollWidth === innerWidth")


def test_without_javascript_the_answer_and_the_tables_show(browse, tmp_path):
    slotwise.replay(hostile_history(), procs=4, report=tmp_path / "out.html")
    page = browse(tmp_path / "out.html", java_script_enabled=False, **PHONE)
    shown = page.inner_text("body")
    assert all(words in shown for words in ("would wait 2m 30s", "By account", "with JavaScript", *HOSTILE))
    assert "Zoom in" not in shown
