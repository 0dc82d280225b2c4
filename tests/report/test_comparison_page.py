"""What a comparison's page shows before any scrolling."""

import pytest

import slotwise
from tests.simulator.test_compare import JOBS


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("comparison") / "out.html"
    scenarios = ["small first: policy=smallest", "next year: procs=+25% load=1.1", "policy=fcfs", "load=1.15"]
    slotwise.compare(JOBS, scenarios, procs=64, shakes=2, report=path)
    return path


@pytest.mark.parametrize(("width", "height"), [(1280, 800), (390, 844)])
def test_trust_winners_and_losers_are_on_the_first_screen(report, browse, width, height):
    page = browse(report, viewport={"width": width, "height": height}, java_script_enabled=False)
    table = page.locator("table").first
    assert table.locator("thead th").all_inner_texts()[-2:] == ["winners", "losers"]
    assert table.locator("tbody tr").count() == 4
    assert "procs=+25% load=1.1" in table.inner_text()
    for part in (page.get_by_text("Trust: not checked"), table):
        box = part.bounding_box()
        assert box["x"] + box["width"] <= width
        assert box["y"] + box["height"] <= height
