"""Whole campaigns over real Slurm, HTCondor and sshd, through the command line alone."""

import csv
import io
import sys
from collections import Counter

from tests.testbed.grid import grid
from tests.testbed.sandbox import wait_for

NO_LOCAL = '[local]\ncpus = 0\n[pilots]\ncontact = "127.0.0.1"\nidle_timeout = "5s"\n'
TWO_SITES = """
[sites.campus]
kind = "slurm"
partition = "batch"
cpus = 2
max_pilots = 2

[sites.pool]
kind = "htcondor"
cpus = 2
max_pilots = 1
"""
MINUTES = 240


def start(sites, cluster):
    (sites.folder / "slotwise.toml").write_text(NO_LOCAL + cluster)
    slotwise = sites.slotwise()
    slotwise("server", "start", "--cluster", "/srv/slotwise.toml")
    return slotwise


def lines(path):
    return path.read_text().splitlines() if path.exists() else []


def test_2000_tasks_finish_over_two_sites_though_a_pilot_is_cancelled_and_the_server_killed(tmp_path):
    home = tmp_path / "home/alice"
    # The first tasks hold their seats until all have been taken, so that every pilot has a part in it.
    script = """
        echo "$SLOTWISE_TASK_ID $SLOTWISE_PILOT" >> began
        [ $SLOTWISE_TASK_ID -gt 6 ] || until [ -e go ]; do sleep 0.2; done
        [ $SLOTWISE_TASK_ID != 1000 ] || until [ -e on ]; do sleep 0.2; done
        echo $SLOTWISE_TASK_ID >> ended; echo result $SLOTWISE_TASK_ID"""
    with grid(tmp_path) as sites:
        bystander = sites.slurm.submit("alice", "--hold")
        slotwise = start(sites, TWO_SITES)
        job = slotwise.submit(script, "--array", "1-2000")
        wait_for(lambda: len(lines(home / "began")) == 6, "six seats", MINUTES)
        places = dict(line.split() for line in lines(home / "began"))
        by_site = {each["name"]: each["pilots"] for each in slotwise.json("pilots", "status")["sites"]}
        victim = by_site["campus"][-1]["tag"]
        sites.run("scancel", by_site["campus"][-1]["id"], user="alice")
        wait_for(lambda: len(lines(home / "began")) == 8, "a pilot in its place", MINUTES)

        for gate in ("go", "on"):
            sites.run("kill", "-9", slotwise.json("server", "status")["pid"])
            (home / gate).touch()
            wait_for(lambda: slotwise.json("status")["jobs"][0]["done"] > 1100, "more tasks", MINUTES)
        slotwise("wait", job)

        tasks = [str(task) for task in range(1, 2001)]
        history = list(csv.DictReader(io.StringIO(slotwise("history").stdout)))
        assert sorted(row["task"] for row in history) == sorted(lines(home / "ended")) == sorted(tasks)
        assert slotwise("logs", job).stdout.splitlines() == [f"result {task}" for task in tasks]
        starts = Counter(line.split()[0] for line in lines(home / "began"))
        assert {task for task in starts if starts[task] > 1} == {t for t in places if places[t] == victim}
        assert by_site["pool"][0]["tag"] in places.values()
        wait_for(lambda: [each.split()[0] for each in sites.jobs()] == [bystander], "empty queues", MINUTES)


def test_a_shaped_pilot_starts_in_a_hole_where_a_fixed_one_waits_and_delays_nobody(tmp_path):
    with grid(tmp_path, htcondor=False) as sites:
        slurm = sites.slurm
        slurm.start("bob", "-w n1 -c 8 -t 20")
        slurm.start("bob", "-w n2 -c 4 -t 20")
        planned = slurm.submit("carol", "-N 2 --exclusive -t 600")
        fixed = slurm.submit("alice", "-c 4 -t 240")
        slurm.wait_for_backfill()
        promised = slurm.run(f"squeue -h -j {planned} -o %S")
        assert promised.strip() != "N/A"

        slotwise = start(sites, '[sites.campus]\nkind = "slurm"\npartition = "batch"\n')
        script = "squeue -h -u alice -t RUNNING -o '%C %N %e'"
        job = slotwise.submit(script, "--array", "1-50", "--time", "2m", "--wait")
        (seen,) = set(slotwise("logs", job).stdout.splitlines())
        cpus, node, end = seen.split()
        assert (cpus, node, slurm.state(fixed)) == ("4", "n2", "PENDING")
        assert end <= promised.strip()
        slurm.wait_for_backfill()
        assert slurm.run(f"squeue -h -j {planned} -o %S") == promised

        slotwise("pilots", "stop")
        assert len(sites.slurm_jobs()) == 4


def test_tasks_see_neither_the_pilots_job_nor_secrets_and_their_files_come_home(tmp_path):
    with grid(tmp_path, htcondor=False) as sites:
        site = '[sites.far]\nkind = "slurm"\ncpus = 1\nmax_pilots = 1\nshared_files = false\n'
        site += f'python = "{sys.executable}"\n'
        (sites.folder / "slotwise.toml").write_text(NO_LOCAL + site)
        slotwise, secret = sites.slotwise(), {"CLOUD_KEY": "made-up"}
        slotwise("pilots", "run", "--cluster", "/srv/slotwise.toml", env=secret)
        script = "env > seen; tr '\\0' '\\n' < /proc/$PPID/environ > of-pilot; srun printenv SLURM_JOB_ID; "
        script += "mkfifo pipe; srun sh -c ': > pipe' & srun cat pipe; wait"  # these end only side by side
        slotwise("submit", "--wait", "--input", "/srv/slotwise.toml", "--", "sh", "-c", script, env=secret)
        (pilot,) = slotwise.json("pilots", "status")["sites"][0]["pilots"]
        assert slotwise("logs", "1").stdout.strip() == pilot["id"]

        assert list(tmp_path.glob("home/alice/.slotwise-pilots/files/*-inputs/*"))
        slotwise("pilots", "stop")
        assert not (tmp_path / "home/alice/.slotwise-pilots/files").exists()
        (seen,) = tmp_path.rglob("seen")
        assert [line for line in lines(seen) if line.startswith("SLURM") and "SLURM_CONF" not in line] == []
        assert "made-up" not in seen.read_text() + seen.with_name("of-pilot").read_text()
