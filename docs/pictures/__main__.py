"""Draws the manual's pictures from made-up data: `python -m docs.pictures`. It needs Chromium."""

import io
import shutil
import tempfile
import time
from pathlib import Path

from msgspec.structs import replace
from playwright.sync_api import sync_playwright
from rich.console import Console
from rich.text import Text

import slotwise
from bench.campus import write_campus
from slotwise.common.quantities import HOUR, MINUTE
from slotwise.queue.overview import CardState, Overview, Use
from slotwise.queue.requests import Job
from slotwise.report.overview import Screen, overview_document
from slotwise.report.terminal import render

FOLDER = Path(__file__).parent
GB = 1024
SCENARIOS = ["nodes.gpu=+1", "nodes.cn=+4", "jobs.limit=used+20%", "load=1.2"]
TERMINAL = """<pre style="margin: 0; padding: 14px; width: fit-content; font-size: 15px;
    border: 1px solid #ccc">{code}</pre>"""


def job(number, user, name, minutes, **fields):
    """One that has run for so many minutes."""
    began = time.time() - minutes * MINUTE
    plain = Job(
        number,
        name,
        user,
        "running",
        "",
        [],
        "",
        "",
        1,
        0,
        0,
        None,
        "",
        began,
        began,
        None,
        None,
        1,
        0,
        1,
        0,
        0,
        0,
    )
    return replace(plain, **fields)


def live_screen():
    shared = {"gpus": 1, "cards": ["0"], "cpus": 2, "memory_mb": 8 * GB}
    waits = {"state": "waiting", "start": None, "running": 0, "waiting": 1, "limit": HOUR}
    running = [
        (job(3, "ann", "train-small", 41, gpu_memory_mb=10 * GB, limit=HOUR, **shared), Use(1.2, 3100, 8000)),
        (
            job(4, "bob", "finetune", 73, gpu_memory_mb=24 * GB, limit=4 * HOUR, **shared),
            Use(2, 6900, 22_500),
        ),
        (job(5, "eve", "notebook", 95, cpus=4, gpus=1, cards=["1"], limit=2 * HOUR), Use(0, 900, 2100)),
    ]
    waiting = [job(6, "ann", "evaluate", 12, gpus=1, **waits), job(7, "bob", "pretrain", 5, gpus=2, **waits)]
    cards = [
        CardState("0", "A100", 40 * GB, 34 * GB, 30_500, 96, [(3, "ann"), (4, "bob")], [], False),
        CardState("1", "A100", 40 * GB, None, 2100, 0, [(5, "eve")], [], False),
    ]
    view = Overview(
        *("lab", {"cpus": 16, "memory": 64 * GB}, {"cpus": 8, "memory": 16 * GB}, Use(3.3, 11_800)),
        *(cards, running, waiting, [], 5, 3, 2, 3, 2, True, 0, []),
    )
    starts = {6: int(time.time()) + 25 * MINUTE, 7: int(time.time()) + 2 * HOUR}
    console = Console(file=io.StringIO(), record=True, width=100)
    console.print(
        Text.from_ansi(render(overview_document(view, starts, Screen(96, 24)), is_styled=True).rstrip())
    )
    return console.export_html(inline_styles=True, code_format=TERMINAL)


def draw(page, scratch):
    page.set_content(live_screen())
    page.locator("pre").screenshot(path=FOLDER / "watch.png")
    write_campus(campus := scratch / "campus")
    slotwise.compare(campus, SCENARIOS, report=scratch / "compare.html")
    slotwise.plan(campus, {"gpu": 60_000, "cn": 12_000}, budget=120_000, report=scratch / "plan.html")
    for name, has_text in (("compare", True), ("plan", False)):
        page.goto((scratch / f"{name}.html").as_uri())
        page.wait_for_selector(".absent", state="detached")
        chart = page.locator("figure").first.bounding_box()
        top = 0 if has_text else chart["y"] - 10
        clip = {"x": 0, "y": top, "width": 900, "height": chart["y"] + chart["height"] - top}
        page.screenshot(path=FOLDER / f"{name}.png", clip=clip, full_page=True)


with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-lcd-text"]
    )
    draw(browser.new_page(viewport={"width": 900, "height": 1000}), Path(scratch))
