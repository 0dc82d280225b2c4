import shutil

import pytest

from tests.testbed.components import SYSTEM_PATH, require_namespaces, require_programs

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    """The system's own, in a network namespace that has nothing in it."""
    require_programs("chromium")
    require_namespaces()
    from playwright.sync_api import sync_playwright

    unshare, browser = (shutil.which(name, path=SYSTEM_PATH) for name in ("unshare", "chromium"))
    launcher = tmp_path_factory.mktemp("chromium") / "launch"
    launcher.write_text(f'#!/bin/sh\nexec {unshare} --net {browser} "$@"\n')
    launcher.chmod(0o700)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=launcher, args=QUIET)


@pytest.fixture
def browse(chromium):
    """Opens a report. The test fails if that leads to a complaint or a request."""
    trouble, pages = [], []

    def open_report(path, **device):
        pages.append(page := chromium.new_page(**device))
        page.set_default_timeout(90_000)
        for event in ("console", "pageerror", "popup", "dialog"):
            page.on(event, lambda what: trouble.append(what))
        page.on("request", lambda request: request.url == path.as_uri() or trouble.append(request.url))
        page.goto(path.as_uri())
        if device.get("java_script_enabled", True):
            page.wait_for_selector(".absent", state="detached")
        return page

    yield open_report
    for page in pages:
        page.close()
    assert not trouble
