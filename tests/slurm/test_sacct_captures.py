"""Real exports of one Slurm's accounting, and public ones."""

import gzip

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import slotwise
from slotwise.common.files import Source
from slotwise.errors import InputError
from slotwise.inputs.histories import read_history
from slotwise.slurm.sacct.fields import COMMAND
from tests.shared import reference

CAPTURES = reference("slurm/captures")
FULLEST = CAPTURES / "24.11/P-X-D-epoch-noconvert.txt"
FILES = sorted(path for path in CAPTURES.glob("*/*") if path.name != "COMMANDS.txt")
REFUSED = {
    **dict.fromkeys(
        ("default.txt", "default-P.txt", "default-p-trailing.txt"), "no column Submit or Elapsed"
    ),
    "long-P.txt": "no column Submit",
    "P-X-by-id.txt": "no column NCPUS",
    "P-X-no-start-time.txt": "no column Submit or Elapsed or NCPUS",
    "scontrol-jobs.txt": "output of scontrol",
    "squeue.txt": "output of squeue",
}


def jobs_of(path):
    jobs = read_history(path, "replay").jobs.cast({pl.Categorical: pl.String})
    jobs = jobs.drop(each.name for each in jobs if each.name != "task" and not each.count())
    return jobs.drop("line", "cpu_seconds", "^.*used_memory_mb$", strict=False).sort(
        "job_id", "task", "submit"
    )


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_every_capture_gives_its_siblings_jobs_or_the_command_to_run(path):
    if path.name in REFUSED:
        with pytest.raises(InputError, match=REFUSED[path.name]) as refusal:
            jobs_of(path)
        assert str(refusal.value).endswith(COMMAND)
        return
    found, expected = jobs_of(path), jobs_of(FULLEST)
    if path.name == "jobcomp.txt":  # it has only ended jobs, and the memory that they asked for
        expected = expected.remove(status="running").with_columns(
            memory_mb=pl.when(job_id=13).then(1000).otherwise("memory_mb")
        )
    elif "-D" not in path.name:
        expected = expected.remove(status="requeued")
    if path.parent.name == "22.05":  # the same submissions to another Slurm, at other moments
        found = found.select("job_id", "task", "user", "cpus", "nodes", "memory_mb", "status")
    if "name-second" in path.name:  # with no Elapsed, a running job ends with the last time in the file
        found, expected = found.remove(status="running"), expected.remove(status="running")
    assert {"job_id", "task", "user", "cpus", "status"} <= set(found.columns)
    assert_frame_equal(found, expected.select(found.columns))


@pytest.mark.parametrize("name", ["P-X-ALL.txt", "P-X-name-second.txt", "P.txt", "jobcomp.txt"])
def test_a_record_may_straddle_the_chunks(name, monkeypatch):
    path = CAPTURES / "24.11" / name
    expected, content = jobs_of(path), path.read_bytes()
    cut = content.index(b"two\n") + 4
    monkeypatch.setattr(Source, "blocks", lambda *_: iter([content[:cut], content[cut:]]))
    assert_frame_equal(jobs_of(path), expected)


def test_what_the_jobs_held():
    history = read_history(FULLEST, "replay")
    rows = history.jobs.filter(pl.col("job_id").is_in([1, 7, 10, 11, 13, 36]))
    assert rows.select("run", "limit", "cpus", "nodes", "memory_mb", "gpus", "used_hosts").rows() == [
        (87, 60, 1, 1, 1000, None, "n1"),
        (2, 300, 2, 2, 8192, None, "n[2-3]"),
        (2, 300, 1, 1, 16384, 2, "g1"),
        (2, 300, 1, 1, 2560, None, "n3"),
        (2, 300, 8, 1, 8000, None, "n4"),
        (8, 1200, 1, 1, 1000, None, "n1"),
    ]
    assert len(history.jobs) == 34
    counts = {reason: each.count for reason, each in history.skipped.items()}
    assert counts == {"cancelled before it started": 1, "still pending": 3}


def test_xdmods_headerless_export():
    path = reference("slurm/public/xdmod-phillips.psv.gz")
    history = read_history(path, "replay")
    rows = gzip.decompress(path.read_bytes()).count(b"\n")
    assert len(history.jobs) + history.skipped["cancelled before it started"].count == rows
    first = history.jobs.select("user", "partition", "run", "cpus", "memory_mb", "gpus", "limit").row(0)
    assert first == ("noror", "focaccia", 912_426, 12, 31_000, 2, 3_247_200)


def test_steps_are_no_faults():
    history = slotwise.read(reference("slurm/public/slurm2sql.psv.gz"))
    assert history.jobs.select("job_id", "run", "memory_mb").rows() == [
        (43974388, 12805, 2200),
        (43977780, 17, 500),
    ]
    assert not history.skipped
