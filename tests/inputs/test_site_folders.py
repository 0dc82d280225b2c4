"""A site's files in a folder, keys that miss their scope, and an export that fails."""

import re
import shutil
from pathlib import Path

import pytest

import slotwise
from slotwise.errors import UnreachableError
from slotwise.inputs.config import parse_options
from slotwise.inputs.pipeline import load
from slotwise.inputs.scenarios import set_up
from slotwise.model.slurm import AccountTree

RECORDED = Path(__file__).parents[1] / "testbed/recorded_slurm"
EXPORT = RECORDED / "production/run-1"


@pytest.fixture
def site(tmp_path):
    """It has the first 40 jobs."""
    folder = shutil.copytree(RECORDED / "mixed", tmp_path / "site", ignore=shutil.ignore_patterns("sacct*"))
    lines = (RECORDED / "mixed/sacct-1.txt").read_text().splitlines(keepends=True)
    (folder / "sacct.txt").write_text("".join(lines[:41]))
    return folder


def test_a_folder_stands_for_its_jobs_and_its_slurm_conf(site):
    named = slotwise.replay(site / "sacct.txt", cluster=site / "slurm.conf")
    for result in (slotwise.replay(site), slotwise.replay(site / "sacct.txt", cluster=site)):
        assert result.cluster == named.cluster
        assert result.jobs.equals(named.jobs)


def test_a_folder_whose_jobs_are_in_doubt_is_refused(site):
    shutil.copy(site / "sacct.txt", site / "sacct.tsv")
    with pytest.raises(slotwise.InputError, match="name a file"):
        slotwise.read(site)
    (site / "sacct.txt").unlink()  # what is left looks like an export that was cut short
    with pytest.raises(slotwise.InputError, match="name a file"):
        slotwise.read(site)


def test_advice_on_an_export_asks_for_a_time():
    with pytest.raises(slotwise.InputError, match="give --at TIME"):
        slotwise.snapshot(EXPORT)


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("user.bob.MaxJobs", "did you mean users.bob.MaxJobs?"),
        ("partition.gpu.MaxTime", "did you mean partitions.gpu.MaxTime?"),
        ("reservation.maint.duration", "did you mean reservations?"),
        ("MaxJobsPerUser", "write qos.NAME.MaxJobsPerUser"),
        ("Fairshare", "write accounts.NAME.Fairshare or users.NAME.Fairshare"),
    ],
)
def test_a_key_that_misses_its_scope_is_told_it(site, key, advice):
    with pytest.raises(slotwise.InputError, match=re.escape(advice)):
        slotwise.replay(site, settings={key: "2"})


def test_shares_and_priorities_take_relative_values(site):
    options = parse_options(site)
    workload, _ = load(site, options, "replay")

    def numbers(changes):
        slurm = set_up(workload, options, changes).inputs.cluster.policy.slurm
        return AccountTree(slurm.associations).association("physics").shares, slurm.qos_named("high").priority

    shares, priority = numbers({})
    changes = {"accounts.physics.Fairshare": "+100%", "qos.high.Priority": "+5"}
    assert numbers(changes) == (2 * shares, priority + 5)


def test_an_export_that_fails_says_why_and_quotes_no_script(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(UnreachableError, match="give --ssh HOST"):
        slotwise.export(tmp_path / "out")
    (tmp_path / "sacct").write_text("#!/bin/sh\necho no database >&2; exit 1\n")
    (tmp_path / "sacct").chmod(0o755)
    with pytest.raises(UnreachableError, match=r"^`sacct` failed: .*no database"):
        slotwise.export(tmp_path / "out")
