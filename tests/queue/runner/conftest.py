import signal
import subprocess
from pathlib import Path

import pytest

from slotwise.queue.runner import processes
from slotwise.queue.runner.processes import boot_id, kill_orphans
from tests.queue.runner.driver import Driver
from tests.testbed.components import require_namespaces


@pytest.fixture
def launched(tmp_path):
    """Launches runners, and ends them and their tasks afterwards."""
    started = []

    def launch(home=tmp_path, **options):
        driver = Driver(home, **options)
        started.append((driver, processes.look_up(driver.pid), processes.user_of(driver.pid)))
        return driver

    yield launch
    for driver, process, uid in started:
        processes.send(process, signal.SIGKILL)
        driver.hang_up()
        kill_orphans(driver.id, uid, [], boot_id())
        assert (driver.home / "server.log").read_text() == ""


@pytest.fixture
def runner(launched):
    return launched()


@pytest.fixture
def small_disk(tmp_path):
    """One MB, mounted in a namespace that goes with its keeper."""
    require_namespaces()
    point = tmp_path / "disk"
    point.mkdir()
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo ready && read _'
    command = ["unshare", "--mount", "sh", "-c", script, point]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        assert keeper.stdout.readline() == b"ready\n"
        yield Path(f"/proc/{keeper.pid}/root{point}")
