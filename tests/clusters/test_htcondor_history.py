"""`--from htcondor`, and what `condor_history` itself prints, on a real pool."""

import json
import sys

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import slotwise
from slotwise.formats.condor_history.attributes import ATTRIBUTES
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
