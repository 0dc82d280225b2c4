import gzip
import os
import threading
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from slotwise.errors import InputError
from slotwise.formats.history import Skipped
from slotwise.inputs.histories import history_from_frame, read_history, write_history
from tests.shared import reference

TRACE = """\
;MaxProcs: 1664 (72, 1368, 224)
; MaxJobs: 99
; UnixStartTime: 956700003
; TimeZone: -28800
; TimeZoneString: US/Pacific
    1   50  10  100.9   4  2.5  -1   2   60  1024  1   7  1  -1  3  1 -1 -1
    2   40  -1  30      8   -1  77  -1   -1    -1  5  50123 -1  -1 -1 -1 -1 -1 ; a remark

    3   60   0  0       1   -1  -1   1   60    -1  0   7  1  -1  3  1 -1 -1
    4   -1   0  5       1   -1  -1   1   60    -1  0   7  1  -1  3  1 -1 -1
    5   60   0  5      -1   -1  -1   0   60    -1  0   7  1  -1  3  1 -1 -1
    6   60   0  -1      1   -1  -1   1   60    -1  0   7  1  -1  3  1 -1 -1
    7   60   0  5       1   -1
    8   6o   0  5       1   -1  -1   1   60    -1  0   7  1  -1  3  1 -1 -1
    9   1e3  0  5    9999   -1  -1  -1   +60   -1  0   ann  1  -1  3  1 -1 -1
"""


def read(tmp_path, text, purpose="stats"):
    (tmp_path / "trace").write_text(text)
    return read_history(tmp_path / "trace", purpose)


def record(**changes):
    fields = dict(enumerate(["1", "0", "0", "10", "1", "-1", "-1", "1", "20", *["-1"] * 9], 1))
    return " ".join((fields | {int(key[1:]): value for key, value in changes.items()}).values()) + "\n"


def test_every_field_finds_its_column(tmp_path):
    assert read(tmp_path, TRACE).jobs.to_dict(as_series=False) == {
        "job_id": [1, 2, 9],
        "submit": [50, 40, 1000],
        "run": [100, 30, 5],
        "cpus": [2, 8, 9999],
        "limit": [60, 30, 60],
        "limit_guessed": [False, True, False],
        "start": [60, None, 1000],
        "user": ["7", "50123", "ann"],
        "group": ["1", None, "1"],
        "class": ["3", None, "3"],
        "memory_mb": [2, None, None],
        "allocated_cpus": [4, 8, 9999],
        "used_partition": ["1", None, "1"],
        "cpu_seconds": [10.0, None, None],
        "total_used_memory_mb": [None, 1, None],
        "status": ["completed", "cancelled", "failed"],
        "line": [6, 7, 15],
    }


def test_unusable_records_are_counted(tmp_path):
    assert read(tmp_path, TRACE).skipped == {
        "no run time": Skipped(2, 9, "run time is 0"),
        "no submit time": Skipped(1, 10, "submit time is -1"),
        "no cpus": Skipped(1, 11, "0 requested, -1 allocated"),
        "wrong number of fields": Skipped(1, 13, "it has 6, not 18"),
        "unreadable number": Skipped(1, 14, "submit time is 6o"),
    }


def test_the_header(tmp_path):
    history = read(tmp_path, TRACE)
    assert (history.machine_cpus, history.epoch, history.timezone) == (
        1664,
        956700003,
        ZoneInfo("US/Pacific"),
    )
    older = read(tmp_path, "; MaxNodes: 32\n; TimeZone: 3600\n" + record())
    assert (older.machine_cpus, str(older.timezone)) == (32, "UTC+01:00")
    assert "MaxNodes" in older.notices[0]
    assert read(tmp_path, record()).machine_cpus is None


def test_fields_without_effect_are_named(tmp_path):
    assert read(tmp_path, TRACE).no_effect == ()
    assert "used memory" in read(tmp_path, TRACE, "replay").no_effect
    assert read(tmp_path, record(f11="1", f17="4"), "replay").no_effect == (
        "wait time",
        "status",
        "preceding job",
    )
    assert read(tmp_path, record(f19="gpu") * 2).no_effect == ("fields after the 18th",)


@pytest.mark.parametrize(
    "word", ["nan", "inf", "1e400", "9" * 19, "9" * 5000, "1-2", "0x10", "1,5", "-", "."]
)
def test_a_bad_number_never_passes_for_a_good_one(tmp_path, word):
    history = read(tmp_path, record() + record(f2=word) + record())
    assert history.jobs["line"].to_list() == [1, 3]
    assert list(history.skipped) == ["unreadable number"]


def test_sixteen_digits_stay_exact(tmp_path):
    assert read(tmp_path, record(f2="9007199254740991")).jobs["submit"].item() == 2**53 - 1


def test_a_header_alone_is_an_empty_history(tmp_path):
    assert read(tmp_path, "; MaxProcs: 4\n").jobs.height == 0


def test_a_compressed_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=pipe.write_bytes, args=[gzip.compress(TRACE.encode())])
    writer.start()
    assert read_history(pipe, "stats").jobs.height == 3
    writer.join()


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "empty"),
        (b"dear diary\n", "not a history"),
        (TRACE.encode("utf-16"), "UTF-16"),
        (b"PAR1x", "damaged"),
    ],
    ids=range(4),
)
def test_other_files_are_refused_with_the_cause(tmp_path, content, problem):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=problem):
        read_history(tmp_path / "f", "replay")


@pytest.mark.parametrize("suffix", ["swf", "swf.gz", "csv", "csv.gz", "parquet", "parquet.gz"])
def test_a_trip_through_any_format_changes_nothing(tmp_path, suffix):
    before = read(tmp_path, TRACE.replace("ann", "8"))
    assert write_history(before, tmp_path / f"a.{suffix}") == ()
    write_history(read_history(tmp_path / f"a.{suffix}", "convert"), tmp_path / "b.swf")
    after = read_history(tmp_path / "b.swf", "stats")
    assert_frame_equal(after.jobs.drop("line"), before.jobs.drop("line"))
    assert (after.machine_cpus, after.epoch, after.timezone) == (1664, before.epoch, before.timezone)


def test_what_swf_cannot_hold_is_named(tmp_path):
    frame = pl.DataFrame({"job_id": ["a", "b"], "submit": 0, "run": 5, "cpus": 1, "user": ["bo", "al"]})
    history = history_from_frame(frame.with_columns(gpus=1, array_size=pl.Series([2, None])), "convert")
    assert write_history(history, tmp_path / "a.swf") == ("array_size", "gpus", "job_id", "user names")
    jobs = read_history(tmp_path / "a.swf", "replay").jobs
    assert jobs.select("job_id", "user").rows() == [(1, "1"), (2, "1"), (3, "2")]


@pytest.mark.parametrize("name", ["KTH-SP2", "KTH-SP2-tiefree", "ALCF-Theta"])
def test_published_traces_read_as_plain_python_reads_them(name):
    path = reference(f"replay/traces/{name}.swf.gz")
    lines = [line.split() for line in gzip.decompress(path.read_bytes()).splitlines() if line[:1] != b";"]
    records = [[int(float(fields[k])) for k in (0, 1, 3, 4, 7, 8)] for fields in lines if fields]
    jobs = [
        (i, at, run, asked if asked > 0 else got, limit if limit > 0 else run)
        for i, at, run, got, asked, limit in records
    ]
    history = read_history(path, "replay")
    assert history.jobs[:, :5].rows() == [job for job in jobs if job[1] >= 0 and job[2] > 0 and job[3] > 0]
    assert history.jobs.height + sum(tally.count for tally in history.skipped.values()) == len(records)


def test_a_file_written_with_no_jobs_can_be_read(tmp_path):
    empty = pl.DataFrame(schema=dict.fromkeys(("job_id", "submit", "run", "cpus"), pl.Int64))
    write_history(history_from_frame(empty, "convert"), tmp_path / "empty.swf")
    history = read_history(tmp_path / "empty.swf", "replay")
    assert (history.format, history.jobs.height, history.skipped) == ("swf", 0, {})
