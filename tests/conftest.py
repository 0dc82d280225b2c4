import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from dataclasses import dataclass
from pathlib import Path

import pytest

from slotwise.cli.app import run
from tests.isolation import isolate

# On four cpus, EASY lets job 3 pass job 2, and FCFS does not. Job 4 has no run time, and 5 is too wide.
SMALL_SWF = """\
; MaxProcs: 4
; UnixStartTime: 1000000000
1 0 0 100 3 -1 -1 3 100 -1 1 1 1 -1 -1 -1 -1 -1
2 10 90 50 4 -1 -1 4 100 -1 1 2 1 -1 -1 -1 -1 -1
3 20 130 30 1 -1 -1 1 60 -1 1 1 1 -1 -1 -1 -1 -1
4 30 0 -1 1 -1 -1 1 60 -1 1 1 1 -1 -1 -1 -1 -1
5 40 -1 10 9 -1 -1 9 60 -1 1 1 1 -1 -1 -1 -1 -1
"""
# Parts of paths: the files that take a minute or so, and then the folders whose tests wait most.
LONG_FIRST = ["test_manual", "_live", "like_slurm", "test_tools", "test_faults", "_history", "test_browser"]
LONG_FIRST += ["/pilots/", "/slurm_cli/", "/queue/"]


@pytest.hookimpl(trylast=True)
def pytest_configure(config):
    """Runs before any test module is imported, so fixtures of every scope are isolated too."""
    folder = tempfile.TemporaryDirectory(prefix="slotwise-tests-", ignore_cleanup_errors=True)
    config.add_cleanup(folder.cleanup)
    isolate(Path(folder.name))


def pytest_collection_modifyitems(items):
    """Long files go first, so that no worker is left with one when the others have finished."""

    def place(item):
        path = item.nodeid.partition("::")[0]
        return next((number for number, part in enumerate(LONG_FIRST) if part in path), len(LONG_FIRST))

    items.sort(key=place)


@pytest.fixture(scope="session", autouse=True)
def _empty_working_folder(tmp_path_factory):
    with chdir(tmp_path_factory.mktemp("cwd")):
        yield


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def small_swf(tmp_path):
    path = tmp_path / "small.swf"
    path.write_text(SMALL_SWF)
    return path


@pytest.fixture
def east_of_utc():
    """By two hours. A live cluster's times are shown by the reader's clock."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "EAST-2")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def cli(capsys, monkeypatch):
    """Runs the command line in this process, at 80 columns."""
    monkeypatch.setenv("COLUMNS", "80")

    def call(*arguments):
        with pytest.raises(SystemExit) as exit:
            run([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def spawn():
    """Starts the command line as a process of its own."""
    started = []

    def start(*arguments, python_flags=(), **streams):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        started.append(
            subprocess.Popen([sys.executable, *python_flags, "-m", "slotwise", *arguments], **streams)
        )
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()
