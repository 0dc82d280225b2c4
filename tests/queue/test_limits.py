"""A job has its submitter's limits, whoever started the server."""

import os
import resource
import subprocess
import sys

import pytest

from slotwise.queue.rlimits import NICE, UNLIMITED, Limits
from tests.testbed.installation import SOURCES, Slotwise, expose_slotwise
from tests.testbed.sandbox import Sandbox, wait_for

SHOW = "ulimit -a; ulimit -Ha; nice"
GATED = "echo > began; until [ -e go ]; do sleep 0.1; done"
TIGHT = "ulimit -v 4000000 -f 20000 -n 64 -c 0; renice -n 19 $$ >/dev/null"


@pytest.fixture
def alice(tmp_path):
    """Runs a script in bash, as a user who can raise no limit."""
    with Sandbox(tmp_path) as box:
        expose_slotwise(box)
        variables = Slotwise(box, "/srv/home/alice/queue").variables | {"PYTHONPATH": str(SOURCES)}
        start = f'set -e; slotwise() {{ {sys.executable} -m slotwise "$@"; }}; '

        def run(script, **options):
            return box.run("bash", "-c", start + script, user="alice", env=variables, **options)

        run.home = tmp_path / "home/alice"
        yield run


def seen_by_job_and_shell(alice, limits):
    job = alice(f"{limits}; slotwise submit --wait bash -c '{SHOW}' >/dev/null; slotwise logs")
    return (job.stdout, job.stderr), (alice(f"{limits}; {SHOW}").stdout, "")


def test_each_job_has_the_limits_of_its_own_submitter(alice):
    for limits in (
        TIGHT,
        ":",
        "ulimit -Ss unlimited -Sn 100",
        "ulimit -v 3000000",
        TIGHT,
        "renice -n 5 $$ >/dev/null",
    ):
        job, shell = seen_by_job_and_shell(alice, limits)
        assert job == shell


def test_a_running_job_goes_on_while_its_limited_server_gives_way(alice):
    alice(f"{TIGHT}; slotwise server start --set local.cpus=3; slotwise submit sh -c '{GATED}'")
    wait_for((alice.home / "began").exists, "the first job")
    whole = alice(
        "echo seq 5000000 > c.txt; slotwise run c.txt | wc -l"
        "; touch go; slotwise wait; slotwise server status"
    )
    assert (whole.stdout.split()[0], "0 of 3 in use" in whole.stdout) == ("5000000", True)
    assert '"attempt": 2' not in alice("slotwise status 1 --json").stdout


def test_output_that_a_limit_cuts_fails_its_line(alice):
    cut = alice("ulimit -f 5000; echo seq 5000000 > c.txt; slotwise run c.txt > /dev/null", check=False)
    assert (cut.returncode, "some output was dropped: File too large" in cut.stderr) == (1, True)
    assert alice("slotwise logs > /dev/null", check=False).returncode == 1


def test_a_server_stays_if_a_new_one_would_bind_a_waiting_job(alice):
    alice("ulimit -f 20000; slotwise submit --hold bash -c 'ulimit -v'")
    assert "the server's ulimit -f" in alice("ulimit -v 4000000; slotwise submit --wait true").stderr
    assert alice("slotwise release > /dev/null; slotwise wait; slotwise logs 1").stdout == "unlimited\n"


def test_a_command_that_restarts_the_server_binds_no_job_that_waits(alice):
    alice("slotwise submit --hold bash -c 'ulimit -v; nice'; slotwise server stop")
    assert "needs a higher ulimit -f" in alice(f"{TIGHT}; slotwise release; slotwise status 1").stdout
    assert alice("slotwise wait; slotwise logs").stdout == "unlimited\n0\n"


def test_a_first_command_on_one_cpu_binds_nobody(rig):
    cpus, command = os.sched_getaffinity(0), [sys.executable, "-m", "slotwise", "submit", "--wait"]
    subprocess.run(["taskset", "-c", str(min(cpus)), *command, "true"], check=True)
    assert rig.server().resources["cpus"] == 1
    subprocess.run([*command, "sh", "-c", "env -u OMP_NUM_THREADS nproc > seen"], check=True, cwd=rig.folder)
    assert rig.lines("seen") == [str(len(cpus))]


def test_a_first_commands_low_priorities_bind_nobody(alice):
    show = "ionice; chrt -p $$ | cut -d: -f2; cat /proc/self/oom_score_adj"
    alice(f"ionice -c3 chrt -b 0 choom -n 900 -- {sys.executable} -m slotwise submit --wait true")
    job = alice(f"slotwise submit --wait sh -c '{show}' > /dev/null; slotwise logs").stdout
    assert ("idle" in job, "BATCH" in job, job.split()[-1]) == (False, False, "0")


def test_what_a_parent_cannot_give():
    files, space = resource.RLIMIT_NOFILE, resource.RLIMIT_AS
    parent = Limits({files: (64, 4096), space: (1 << 30, 1 << 30)}, 5)
    wanted = Limits({files: (1024, 8192), space: (UNLIMITED, UNLIMITED)}, 0)
    assert wanted.within(parent) == Limits({files: (1024, 4096), space: (1 << 30, 1 << 30)}, 5)
    assert (wanted.beyond(parent), parent.beyond(wanted)) == ({"ulimit -v", NICE}, set())
    assert Limits.decode(wanted.encode()).for_a_pilot() == Limits({files: (1024, 8192)}, 0)
