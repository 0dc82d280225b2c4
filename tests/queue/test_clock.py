"""A server whose machine's clock is set."""

import os
import threading
import time

import pytest

from slotwise.queue import requests
from tests.queue.rig import until

STEPPED = """
import os, time
real = time.time
time.time = lambda: real() + float(os.readlink({step!r}))
"""


@pytest.fixture
def set_clock(rig, monkeypatch):
    """For the processes that start from now on."""

    def step(seconds):
        (rig.folder / "next").symlink_to(str(seconds))
        (rig.folder / "next").replace(rig.folder / "step")

    step(0)
    (rig.folder / "sitecustomize.py").write_text(STEPPED.format(step=str(rig.folder / "step")))
    monkeypatch.setenv("PYTHONPATH", str(rig.folder), prepend=os.pathsep)
    return step


@pytest.mark.parametrize("seconds", [-86_400, 86_400])
def test_a_step_changes_no_timeout_and_ends_no_task(rig, set_clock, seconds):
    rig.start("[local]\ncpus = 2\ngpus = 1\n")
    job = rig.submit("echo > began; until [ -e go ]; do sleep 0.02; done", limit=3600, gpus=1)
    second = rig.submit("true", gpus=1)
    until(lambda: rig.lines("began"))
    began = time.monotonic()
    threading.Timer(0.2, set_clock, [seconds]).start()
    (waited,) = rig.ask(requests.Wait([job], 1.0), requests.Listing).jobs
    until(lambda: os.readlink(rig.folder / "step") != "0")  # noqa: PTH115
    assert (waited.state, 1.0 <= time.monotonic() - began < 50) == ("running", True)
    later = rig.submit("true")
    (rig.folder / "go").touch()
    assert (rig.wait(job).state, len(rig.attempts(job)), rig.wait(second).state) == ("done", 1, "done")
    assert rig.wait(later).submit == pytest.approx(time.time() + seconds, abs=100)
