"""Finding and reading jobs in the schedule, by mouse, finger and keys."""

import polars as pl
import pytest

import slotwise
from tests.report.browsing import PHONE, SCHEDULE, area, middle, plotted

RING = f"{SCHEDULE} .scatter .point"
SMALL_JOB = "Job 100 of user 6, 1 cpu, waited 7s, started at 13h 53m, ran 3s."


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """200 jobs, one after another, fill 50,000 cpus. Job 100 is tiny, and a user is called 100 too."""
    job, path = pl.col("job_id"), tmp_path_factory.mktemp("schedule") / "out.html"
    jobs = pl.DataFrame({"job_id": range(200)}).with_columns(
        submit=job * 500,
        start=job * 500 + 7 * (job == 100),
        run=pl.when(job == 100).then(3).otherwise(500),
        cpus=pl.when(job == 100).then(1).otherwise(50_000),
        user=(job % 4).replace_strict({0: "6", 1: "100", 2: "66", 3: "Ann"}),
    )
    slotwise.stats(jobs, procs=50_000, report=path)
    return path


def search(page, text):
    page.locator("input").select_text()
    page.keyboard.type(text)
    return page.locator(".choices button").all_inner_texts()


def view(page):
    return plotted(page, "layout.xaxis.range")


def test_a_small_job_is_marked_and_users_are_told_from_jobs(browse, report):
    page = browse(report)
    page.click("button[name=in]")
    zoomed = view(page)
    assert search(page, "100") == ["user 100 (50 jobs)", "job 100"]
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert "user 100: 50 jobs" in page.inner_text(".findings")
    assert (page.inner_text(".details"), view(page)) == ("", zoomed)
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    assert (page.inner_text(".details"), view(page)) == (SMALL_JOB, zoomed)
    assert page.locator(RING).bounding_box()["width"] >= 16
    page.mouse.move(*middle(page.locator(RING)))
    page.locator(".hovertext", has_text="Job 100 of user 6").wait_for()

    assert search(page, "user 6") == ["user 6 (50 jobs)", "user 66 (50 jobs)"]
    assert search(page, "an") == ["user Ann (50 jobs)"]
    assert search(page, "job 777") == []
    assert "No user or job" in page.inner_text(".findings")
    assert (page.locator(RING).count(), view(page)) == (0, zoomed)

    assert search(page, "Job 160") == ["job 160"]
    page.keyboard.press("Enter")
    first, last = view(page)
    assert first < 160 * 500 / 3600 < last == pytest.approx(first + zoomed[1] - zoomed[0])


def test_a_tap_gives_the_details_of_a_job_and_keeps_the_zoom(browse, report):
    page = browse(report, **PHONE)
    for _ in range(2):
        page.tap("button[name=in]")
    zoomed, box = view(page), area(page)
    across = (102.5 * 500 / 3600 - zoomed[0]) / (zoomed[1] - zoomed[0])
    for _ in range(2):
        page.touchscreen.tap(box["x"] + box["width"] * across, box["y"] + box["height"] / 2)
        page.locator(".details", has_text="Job 102 of user 66, 50,000 cpus").wait_for()
        assert view(page) == zoomed

    box = area(page)
    across = (50_008 / 3600 - zoomed[0]) / (zoomed[1] - zoomed[0])
    page.touchscreen.tap(box["x"] + box["width"] * across + 8, box["y"] + box["height"] - 4)
    page.locator(".details", has_text=SMALL_JOB).wait_for()


def test_keys_zoom_and_go_from_job_to_job(browse, report):
    page = browse(report)
    whole = view(page)
    page.focus(f"{SCHEDULE} .plot")
    for key in ("ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft", "+"):
        page.keyboard.press(key)
    assert page.inner_text(".details").startswith("Job 1 of user 100,")
    assert view(page) == pytest.approx([0, whole[1] / 4])
    page.keyboard.press("Home")
    assert view(page) == whole
