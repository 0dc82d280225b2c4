"""Folders that `slotwise export` wrote on a real Slurm."""

import gzip
import json
import shutil

import msgspec
import polars as pl
import pytest

import slotwise
from slotwise import InputError
from slotwise.slurm.anonymizing import anonymized_export
from slotwise.slurm.export import JOBS, MANIFEST, Export, Manifest, write_folder
from tests.testbed.slurm_runs import FOLDER, SITES


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FOLDER / "production/run-1", tmp_path / "export")


def loaded(folder):
    manifest = msgspec.json.decode((folder / MANIFEST).read_bytes(), type=Manifest)
    cells = gzip.decompress((folder / f"{JOBS}.gz").read_bytes())
    rows = pl.read_csv(cells, separator="\t", quote_char=None, infer_schema=False).fill_null("")
    files = {each.name: each.read_text() for each in folder.iterdir() if each.suffix in (".txt", ".conf")}
    return Export(manifest, rows, files)


def waits(folder):
    return slotwise.replay(folder).jobs.select(pl.col("start") - pl.col("submit"), "cpus").rows()


@pytest.mark.parametrize("site", SITES)
def test_anonymized_it_replays_as_before(site, tmp_path):
    original = FOLDER / site / "run-1"
    write_folder(anonymized_export(loaded(original), keep=()), tmp_path / "shared")
    text = "".join(each.read_text() for each in (tmp_path / "shared").iterdir())
    assert [name for name in ("alice", "physics", "demo", "solver", "course", "/srv") if name in text] == []
    assert waits(tmp_path / "shared") == waits(original)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"format": 2}, "needs a newer Slotwise"),
        ({"since": "March"}, "not the manifest of an export"),
        ({"timezone": "Mars/Olympus"}, "Mars/Olympus"),
    ],
)
def test_a_manifest_that_cannot_be_read(folder, change, problem):
    path = folder / MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=f"export.json.*{problem}"):
        slotwise.replay(folder)


def test_a_partition_follows_the_cluster_s_preempt_mode():
    folder = FOLDER / "preempt-partition/run-1"
    as_it_was, cancelling = (
        slotwise.replay(folder, settings=each) for each in ({}, {"PreemptMode": "CANCEL"})
    )
    assert [any("ended early" in n for n in each.notices) for each in (as_it_was, cancelling)] == [
        False,
        True,
    ]


def test_one_that_has_lost_its_jobs(folder):
    (folder / f"{JOBS}.gz").unlink()
    with pytest.raises(InputError, match=JOBS):
        slotwise.replay(folder)


def test_what_slurm_did_not_give_is_said_by_each_replay(folder):
    assert any("no JobAcctGatherType" in each for each in slotwise.replay(folder).notices)
