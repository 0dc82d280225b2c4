"""Pilots from a machine that the nodes cannot reach, at a site with no Slotwise and no shared disk."""

import csv
import io
import json
import random

import pytest

from tests.manual.examples import Shell, run_examples, runner_id, without_times
from tests.testbed.remote_site import LOGIN_INSIDE, USER, remote_site
from tests.testbed.sandbox import wait_for

SITE = (
    '[sites.campus]\nkind = "{}"\nssh = "alice@login"\ncpus = 2\nmax_pilots = 2\nmax_calls_per_minute = 120\n'
)
SCRIPT = """#!/bin/sh
until [ -e /srv/gate$(( ($1 - 1) / 100 )) ]; do sleep 0.2; done
mkdir -p out; cat "in/$(( $1 % 7 ))" table > "out/$1"; echo "$1" >> "out/$1"
"""
MINUTES = 240


def programs(site):
    """An sshd whose client vanished stays until the site's own time-out."""
    return [each for each in site.processes() if "sshd" not in each]


def listening(site):
    return [line.split()[3].rpartition(":")[0] for line in site.user.run("ss", "-Hltn").stdout.splitlines()]


@pytest.mark.parametrize("kind", ["slurm", "htcondor"])
def test_500_results_come_home_though_ssh_is_cut_the_server_killed_and_a_pilot_cancelled(tmp_path, kind):
    with remote_site(tmp_path, slurm=kind == "slurm", htcondor=kind == "htcondor") as site:
        slotwise, work, dice = site.slotwise(), site.home, random.Random(1)
        inputs = {f"in/{number}": dice.randbytes(1000) for number in range(7)} | {
            "table": dice.randbytes(50_000)
        }
        texts = {"work.sh": SCRIPT, "slotwise.toml": SITE.format(kind)}
        texts["commands.txt"] = "".join(f"./work.sh {task}\n" for task in range(1, 501))
        (work / "in").mkdir()
        for name, content in (inputs | {name: text.encode() for name, text in texts.items()}).items():
            (work / name).write_bytes(content)
        (work / "work.sh").chmod(0o755)
        before = set(work.iterdir())
        assert (
            "unreachable"
            in site.run(*site.on_the_nodes.split(), "ip", "route", "get", USER, check=False).stderr
        )
        assert site.run("python3", "-c", "import slotwise", check=False).returncode

        def cancel_a_pilot():
            pilots = slotwise.json("pilots", "status")["sites"][0]["pilots"]
            victim = next(each["id"] for each in pilots if each["state"] == "running")
            site.run("scancel" if kind == "slurm" else "condor_rm", victim, user="alice")

        def kill_the_server():
            site.user.run("kill", "-9", slotwise.json("server", "status")["pid"])

        slotwise("pilots", "run", "--cluster", "slotwise.toml")
        running = slotwise.start(
            "run", "--site", "campus", "--input", "in", "--input", "table", "commands.txt"
        )
        troubles = (site.cut_ssh, kill_the_server, lambda: site.change_network("10.1.0.3"), cancel_a_pilot)
        for gate, trouble in enumerate(troubles):
            (site.folder / f"gate{gate}").touch()
            wait_for(lambda: len(list(work.glob("out/*"))) > 100 * gate + 20, "results", MINUTES)  # noqa: B023
            assert listening(site) == ["127.0.0.1"]
            trouble()
        (site.folder / "gate4").touch()
        assert running.wait(MINUTES) == 0

        assert {each.name: each.read_bytes() for each in (work / "out").iterdir()} == {
            str(task): inputs[f"in/{task % 7}"] + inputs["table"] + b"%d\n" % task for task in range(1, 501)
        }
        assert {each.name for each in set(work.iterdir()) - before} <= {"out", ".queue", ".cache"}
        history = csv.DictReader(io.StringIO(slotwise("history").stdout))
        assert sorted(int(row["task"]) for row in history) == list(range(1, 501))

        assert slotwise.json("pilots", "stop")["left"] == {}
        slotwise("server", "stop")
        wait_for(lambda: not (programs(site) or site.jobs()), "the site to be clear")
        wait_for(
            lambda: site.user.run("pgrep", "-u", "alice", check=False).returncode, "this machine to be clear"
        )
        assert [each.name for each in site.folder.glob("home/alice/.slotwise-pilots/*")] == ["installed"]
        assert "slotwise" not in site.run("ls", "/tmp").stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with remote_site(tmp_path_factory.mktemp("far"), nodes=1) as started:
        (started.home / "check.toml").write_text(SITE.format("slurm") + f'relay = "{LOGIN_INSIDE}:24000"')
        yield started


def check(site, *options):
    done = site.slotwise()("pilots", "check", "--cluster", "check.toml", "--json", *options, check=False)
    return json.loads(done.stdout)["sites"][0]


def test_the_guide(site, request):
    variables = {name: value for name, value in site.slotwise().variables.items() if name != "PYTHONPATH"}
    with Shell(site.user.inside("alice"), variables, comparable=without_times) as shell:
        shell.run("mkdir -p guide/books; cd guide; seq 160 > books/emma.txt; seq 193 > books/ivanhoe.txt")
        run_examples("docs/pilots.md", runner_id(request), shell)
        shell.run("slotwise server stop")


def test_check_shows_each_step_over_the_users_own_master_and_leaves_its_forwardings_alone(site):
    config = site.home / ".ssh/config"
    usual = config.read_text()
    config.write_text(f"{usual} ControlPath ~/.ssh/%C\n LocalForward 127.0.0.1:8888 127.0.0.1:22\n")
    (site.folder / "home/alice/.profile").write_text("echo Welcome; read -r _\n")
    site.user.run("sh", "-c", "ssh -fNM alice@login >/dev/null 2>&1", user="alice")
    logins = site.sshd.logins()
    try:
        steps = "log in, query, install, tunnel, submit, start, set-up, Python, imports, reach, TLS, join"
        assert ", ".join(check(site)["passed"]) == steps
        assert (site.sshd.logins(), listening(site), programs(site)) == (logins, ["127.0.0.1"], [])
        wait_for(lambda: "slotwise" not in site.run("ss", "-Hlx").stdout, "the forwarding to end")
    finally:
        site.user.run("ssh", "-O", "exit", "alice@login", user="alice")
        config.write_text(usual)


def test_a_site_that_forbids_forwarding_says_so(site):
    keys = site.folder / "home/alice/.ssh/authorized_keys"
    usual = keys.read_text()
    keys.write_text(f"no-port-forwarding {usual}")
    config = site.home / ".ssh/config"
    config.write_text(f"{config.read_text()} LocalForward 127.0.0.1:8888 127.0.0.1:22\n")
    try:
        found = check(site)
        assert listening(site) == []
    finally:
        keys.write_text(usual)
        site.slotwise()("pilots", "stop")  # later logins may forward again
    wait_for(lambda: not site.processes(), "the login to end")
    assert (found["failed"], "does not let ssh forward" in found["said"]) == ("tunnel", True)
    assert ("`contact`" in found["fix"], programs(site), site.jobs()) == (True, [], [])
