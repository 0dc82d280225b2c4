"""`slotwise pilots` against a real Slurm and HTCondor."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.testbed.grid import grid
from tests.testbed.sandbox import wait_for

HEAD = '[local]\ncpus = 0\n[pilots]\ncontact = "127.0.0.1"\n'
SLURM = '[sites.campus]\nkind = "slurm"\ncpus = 2\nmax_pilots = 2\nmax_calls_per_minute = 120\n'
CONDOR = '[sites.pool]\nkind = "htcondor"\ncpus = 1\nmax_pilots = 1\nmax_calls_per_minute = 120\n'


@pytest.fixture(scope="module")
def sites(tmp_path_factory):
    with grid(tmp_path_factory.mktemp("grid"), ssh=True, nodes=1, cpus=8) as started:
        yield started


@pytest.fixture
def slotwise(sites, request):
    command = sites.slotwise("alice", f"/srv/home/alice/{request.node.originalname}")
    yield command
    command("pilots", "stop")
    command("server", "stop")
    assert sites.jobs() == []
    left = sites.folder.glob("home/alice/.slotwise-pilots/*")
    assert {each.name for each in left} <= {"installed"}


@pytest.fixture
def cluster(sites):
    def write(text, name="cluster.toml"):
        (sites.folder / name).write_text(text)
        return f"/srv/{name}"

    return write


def interrupt(process):
    """The command is the only child of the process that enters the sandbox."""
    os.kill(int(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text()), signal.SIGINT)


def slurm_site(name, more):
    return f"{SLURM.replace('campus', name)}{more}\n"


def test_check_names_the_step_that_fails_at_each_site(slotwise, cluster):
    broken = {
        "submit": 'partition = "nowhere"',
        "start": 'options = ["--hold"]',
        "set-up": 'setup = "echo no such module >&2; false"',
        "Python": 'python = "/no/python"',
        "imports": 'setup = "mkdir -p /tmp/x; echo 1/0 > /tmp/x/msgspec.py; export PYTHONPATH=/tmp/x"',
    }
    file = cluster(HEAD + SLURM + CONDOR + "".join(slurm_site(*each) for each in broken.items()))
    done = slotwise("pilots", "check", "--cluster", file, "--json", check=False)
    found = {each["site"]: each for each in json.loads(done.stdout)["sites"]}
    assert {name: each["failed"] for name, each in found.items()} == {
        "campus": None,
        "pool": None,
        **{step: step for step in broken},
    }
    assert done.returncode == 1
    assert found["campus"]["passed"][-4:] == ["imports", "reach", "TLS", "join"]
    assert "partition" in found["submit"]["said"]
    assert "no such module" in found["set-up"]["said"]
    assert "ZeroDivisionError" in found["imports"]["said"]


def test_check_leaves_nothing_when_it_is_interrupted(sites, slotwise, cluster):
    file = cluster(HEAD + slurm_site("late", 'options = ["--begin=now+1hour"]'))
    checking = slotwise.start("pilots", "check", "--cluster", file)
    wait_for(sites.slurm_jobs, "the probe")
    interrupt(checking)
    assert checking.wait(60) == 130
    assert sites.jobs() == []


def test_functions_run_on_pilots_that_see_the_queues_folder(slotwise, cluster):
    slotwise("pilots", "run", "--cluster", cluster(HEAD + SLURM))
    program = """
        import os, slotwise
        try:
            slotwise.Executor().submit(int)
        except slotwise.InputError as error:
            print(*error.__notes__)
        print(slotwise.Executor(pilots=True).submit(lambda: "SLOTWISE_JOB_ID" in os.environ).result())
    """
    advice, result = slotwise.python(program).splitlines()
    assert ("pilots=True" in advice, result) == (True, "True")


def test_a_site_that_cannot_be_reached_exits_with_3(slotwise, cluster):
    file = cluster(HEAD + CONDOR + 'ssh = "127.0.0.2"')
    done = slotwise("pilots", "check", "--cluster", file, check=False)
    assert (done.returncode, done.stdout.splitlines()[0]) == (3, "pool fails at the step: log in")


def test_check_follows_the_settings_that_the_queue_was_given(slotwise, cluster):
    slotwise("server", "start", "--cluster", cluster(HEAD + SLURM), "--set", "sites.campus.partition=nowhere")
    slotwise("pilots", "stop")
    assert "nowhere" in slotwise("pilots", "check", check=False).stdout


def test_the_queue_grows_shows_its_pilots_and_stops_without_a_server(sites, slotwise, cluster):
    other = sites.run("sbatch", "--parsable", "--hold", "--wrap=true", user="alice").stdout.strip()
    slotwise("pilots", "run", "--cluster", cluster(HEAD + SLURM))
    slotwise.submit("sleep 600")
    wait_for(lambda: slotwise.states() == ["running"], "the task to start")
    wait_for(lambda: slotwise.json("pilots", "status")["cpus"], "the factory to see its pilot")
    (site,) = slotwise.json("pilots", "status")["sites"]
    assert [(each["state"], each["busy_cpus"]) for each in site["pilots"]] == [("running", 1)]
    assert site["limits"]["max_pilots"] == {"used": 1, "most": 2}
    assert site["reason"] in " ".join(slotwise("pilots", "status").stdout.split())
    assert slotwise("pilots", "check").stdout.startswith("campus works")

    slotwise("server", "stop")
    after = slotwise.json("pilots", "status")
    assert (after["pid"], len(after["sites"][0]["pilots"])) == (None, 1)
    assert len(sites.slurm_jobs()) == 2

    assert slotwise.json("pilots", "stop")["left"] == {}
    assert [line.split()[0] for line in sites.slurm_jobs()] == [other]
    assert slotwise.states() == ["waiting"]
    sites.run("scancel", other)


def test_a_failing_site_shows_its_pilots_output_and_recovers(sites, slotwise, cluster):
    """https://github.com/Parsl/parsl/issues/1035"""
    site = slurm_site("campus", 'setup = "cat /srv/mended"')
    slotwise("server", "start", "--cluster", cluster(HEAD + site))
    job = slotwise.submit("true")
    wait_for(lambda: "No such file" in slotwise("pilots", "status").stdout, "the pilot's output")
    wait_for(lambda: "campus is failing" in slotwise("status", "--json").stdout, "the job's reason")
    (sites.folder / "mended").touch()
    slotwise("wait", job)


def test_stop_names_a_site_that_it_cannot_reach(sites, slotwise, cluster):
    slotwise("server", "start", "--cluster", cluster(HEAD + CONDOR + 'ssh = "head"\nsetup = "sleep 600"'))
    slotwise.submit("true")
    wait_for(sites.condor_jobs, "a pilot")
    slotwise("server", "stop")
    done = slotwise("pilots", "stop", "--timeout", "2", check=False, env={"SLOTWISE_TIMEOUT": "0.001"})
    assert (done.returncode, "pool: " in done.stdout) == (3, True)


def test_a_service_that_cannot_start_says_why(slotwise, cluster):
    file = cluster(HEAD + "port = 80\n" + SLURM)
    done = slotwise("pilots", "run", "--cluster", file, check=False)
    assert done.returncode == 3
    assert "port 80" in done.stderr
    assert "port 80" in slotwise.json("pilots", "status")["error"]
    slotwise.submit("true")
    wait_for(lambda: "port 80" in slotwise.json("status")["jobs"][0]["reason"], "the job's reason")


@pytest.mark.parametrize("ending", ["stop", "interrupt"])
def test_run_serves_a_guest_until_it_is_ended(sites, slotwise, cluster, ending):
    demand = f'demand = "file"\npayload = "sleep 600"\n[pilots.file]\npath = "{cluster("3", "number")}"\n'
    file = cluster(HEAD + demand + SLURM)
    running = slotwise.start("pilots", "run", "--cluster", file)
    wait_for(lambda: len(sites.slurm_jobs()) == 2, "two pilots")
    assert "already serves" in slotwise("pilots", "run", "--cluster", file, check=False).stderr
    assert file in slotwise("pilots", "status").stdout
    if ending == "stop":
        assert "Cancelled 2 pilots" in slotwise("pilots", "stop", "--cluster", file).stdout
    else:
        interrupt(running)
    assert running.wait(60) == 0
    assert sites.jobs() == []
