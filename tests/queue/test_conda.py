"""The queue under a Python that was built for old systems."""

import subprocess

import pytest

from tests.queue.rig import is_alive, kill, until
from tests.testbed.conda import conda_python

STUBBORN = "(setsid sh -c 'trap \"\" TERM; echo $$ >> pids; while :; do sleep 1; done' &)"


@pytest.fixture
def slotwise(rig):
    python = conda_python(rig.folder / "venv")

    def run(*arguments, **options):
        command = [python, "-m", "slotwise", *arguments]
        return subprocess.run(
            command, cwd=rig.folder, check=True, capture_output=True, text=True, **options
        ).stdout

    run("server", "start", "--set", "queue.grace=1s")
    assert b"venv/bin/python" in (rig.folder / f"/proc/{rig.server().pid}/cmdline").read_bytes()
    return run


def test_lines_run_each_in_a_session_of_its_own(slotwise):
    lines = "cut -d' ' -f1,6 /proc/$$/stat; :\n" * 20
    pairs = [line.split() for line in slotwise("run", "-", input=lines).splitlines()]
    assert (len(pairs), all(pid == session for pid, session in pairs)) == (20, True)


@pytest.mark.parametrize("how", ["exit", "cancel", "runner killed"])
def test_a_task_ends_with_all_of_its_processes(rig, slotwise, how):
    rest = "until [ -s pids ]; do sleep 0.02; done" if how == "exit" else "sleep 1000"
    job = int(slotwise("submit", "--at-most-once", "--", "sh", "-c", f"{STUBBORN}; {rest}"))
    (pid,) = until(lambda: rig.lines("pids"))
    if how == "cancel":
        slotwise("cancel", str(job))
    elif how == "runner killed":
        kill(rig.server().runners[0])
    state = {"exit": "done", "cancel": "cancelled", "runner killed": "failed"}[how]
    assert (rig.wait(job).state, is_alive(pid)) == (state, False)
