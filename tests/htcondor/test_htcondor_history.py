"""`--from htcondor`, and what `condor_history` itself prints, on a real pool."""

import json
import re
import sys
import time

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import slotwise
from slotwise.htcondor.history.parsing import ATTRIBUTES
from tests.testbed.htcondor import HOST, htcondor_pool
from tests.testbed.sandbox import wait_for


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    with htcondor_pool(tmp_path_factory.mktemp("pool")) as pool:
        pool.submit("short", "alice", 2, "arguments = 1", "accounting_group = physics")
        pool.submit(
            "long", "bob", 1, "arguments = 1", "request_cpus = 2", "request_memory = 256 * RequestCpus"
        )
        for schedd, count in (("short", 2), ("long", 1)):
            wait_for(
                lambda at=schedd, n=count: len(printed(pool, at, "-af", "Owner").split()) == n, "the jobs"
            )
        yield pool


def printed(pool, schedd, *options):
    return pool.tool("condor_history", "-name", f"{schedd}@{HOST}", *options).stdout


def run(pool, *words):
    return pool.run(sys.executable, "-m", "slotwise", *words)


def test_it_fetches_from_every_schedd(pool, tmp_path):
    done = run(
        pool, "replay", "--from", "htcondor", "--since", "1h", "--json", "--jobs-out", tmp_path / "j.csv"
    )
    assert done.returncode == 0, done.stderr
    assert (json.loads(done.stdout)["format"], json.loads(done.stdout)["skipped"]) == ("htcondor", {})
    jobs = pl.read_csv(tmp_path / "j.csv").select("user", "account", "cpus", "memory_mb").sort("user")
    assert jobs.rows() == [("alice", "physics", 1, 512)] * 2 + [("bob", None, 2, 512)]


def test_until_ends_the_period(pool):
    words = ("stats", "--from", "htcondor", "--json")
    whole = json.loads(run(pool, *words).stdout)
    first = json.loads(run(pool, *words, "--until", str(whole["first_submit"] + 1)).stdout)
    assert first["usage"]["end"] == whole["first_submit"] + 1
    assert first["cpu_seconds"] <= whole["cpu_seconds"]


def test_since_leaves_out_what_ended_before(pool):
    counts = [
        json.loads(run(pool, "stats", "--from", "htcondor", "--json", *since).stdout)["jobs"]
        for since in ([], ["--since", "2100-01-01"])
    ]
    assert counts == [3, 0]


@pytest.mark.parametrize("shape", ["-json", "-jsonl", "-af:h", "-af:ht", "-af:h,", "-af:jh", "-af:lng"])
def test_every_shape_gives_the_same_jobs(pool, tmp_path, shape):
    (tmp_path / "long").write_text(printed(pool, "short", "-long"))
    (tmp_path / "other").write_text(printed(pool, "short", shape, *(ATTRIBUTES if "af" in shape else ())))
    long, other = (slotwise.read(tmp_path / name).jobs.drop("line") for name in ("long", "other"))
    assert len(long) == 2
    assert_frame_equal(other, long)


def test_since_finds_jobs_behind_one_that_stayed_in_the_queue(tmp_path):
    with htcondor_pool(tmp_path / "pool") as pool:
        schedd = ("-name", f"short@{HOST}")

        def completions():
            dates = pool.tool("condor_q", *schedd, "-allusers", "-af", "CompletionDate").stdout.split()
            return [int(date) for date in dates if date.isdecimal() and int(date)]

        pool.submit("short", "alice", 1, "arguments = 0", "leave_in_queue = JobStatus == 4")
        since = wait_for(completions, "the first job")[0] + 1
        wait_for(lambda: time.time() > since, "the next second")
        pool.submit("short", "bob", 2, "arguments = 0")
        pool.submit("short", "carol", 1, "arguments = 0", "leave_in_queue = true")
        wait_for(
            lambda: len(completions()) == 2 == len(printed(pool, "short", "-af", "Owner").split()), "more"
        )
        pool.tool("condor_rm", *schedd, "1", user="alice")
        wait_for(lambda: "alice" in printed(pool, "short", "-af", "Owner"), "the first job to leave")
        script = "import slotwise; print(*slotwise.read('htcondor', since={}).jobs['user', 'status'].rows())"
        recent, whole = (pool.run(sys.executable, "-c", script.format(each)).stdout for each in (since, None))
    assert re.findall(r"\w+", recent)[::2] == ["bob", "bob", "carol"]
    assert re.findall(r"\w+", whole)[:2] == ["alice", "completed"]
