"""sacct's data after another program has had it: data frames, spreadsheets, slurm2sql and slurmdbd."""

import json
from datetime import time, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import slotwise
from slotwise.errors import InputError

T = 1_715_000_000
TEXT = """\
JobID|User|Submit|Eligible|Start|End|Elapsed|TimelimitRaw|State|NNodes|NCPUS|AllocTRES|NodeList
1|ria|2024-05-06T08:00:01|2024-05-06T09:00:00|2024-05-06T09:00:10|2024-05-06T09:10:10|00:10:00|15|COMPLETED|1|2|cpu=2,mem=1G|g1
1.batch||2024-05-06T09:00:10|2024-05-06T09:00:10|2024-05-06T09:00:10|2024-05-06T09:10:10|00:10:00||COMPLETED|1|2|cpu=2|g1
2_1|bo|2024-05-06T08:00:02|2024-05-06T08:00:02|2024-05-06T08:00:22|Unknown|01:30:00|120|RUNNING|2|4|cpu=4,gres/gpu=1|g[1-2]
3|bo|2024-05-06T08:00:03|2024-05-06T08:00:03|None|Unknown|00:00:00|5|PENDING|1|0||None assigned
"""
TIMES = pl.col("Submit", "Eligible", "Start", "End").str.to_datetime("%Y-%m-%dT%H:%M:%S", strict=False)
TYPINGS = {
    "text": [],
    "dates": [TIMES],
    "dates with a zone": [TIMES.dt.replace_time_zone("UTC").dt.convert_time_zone("Asia/Tokyo")],
    "floats with NaN": [
        TIMES.dt.epoch("s").cast(pl.Float64).fill_null(float("nan")),
        pl.col("TimelimitRaw", "NCPUS").cast(pl.Float64).fill_null(float("nan")),
    ],
    "time of day": [pl.Series("Elapsed", [time(0, 10), time(0, 10), time(1, 30), time(0)])],
    "durations": [pl.Series("Elapsed", [timedelta(minutes=each) for each in (10, 10, 90, 0)])],
    "categories and an index": [
        pl.col("User", "State").cast(pl.Categorical),
        pl.lit(1).alias("__index_level_0__"),
    ],
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "jobs.txt").write_text(text)
        return slotwise.read(tmp_path / "jobs.txt", since="all")

    return read


@pytest.mark.parametrize("typing", TYPINGS)
def test_a_frame_of_sacct_is_read_as_its_text_is(read, tmp_path, typing):
    wanted = read(TEXT)
    assert wanted.jobs.select("run", "limit", "gpus").rows() == [(600, 900, None), (5400, 7200, 1)]
    frame = pl.read_csv(TEXT.encode(), separator="|").with_columns(TYPINGS[typing])
    frame.write_parquet(tmp_path / "jobs.parquet")
    sources = [frame, frame.lazy(), tmp_path / "jobs.parquet"]
    if typing != "durations":  # which Polars does not write as CSV
        frame.write_csv(tmp_path / "jobs.csv")
        sources.append(tmp_path / "jobs.csv")
    for source in sources:
        history = slotwise.read(source, since="all")
        assert_frame_equal(history.jobs.drop("line"), wanted.jobs.drop("line"))
        assert (history.format, list(history.skipped)) == ("sacct", ["still pending"])


def test_any_frame_with_arrows_stream_interface_is_a_history():
    class Other:
        def __arrow_c_stream__(self, requested_schema=None):
            return pl.read_csv(TEXT.encode(), separator="|").__arrow_c_stream__(requested_schema)

    assert slotwise.stats(Other(), since="all").summary.mean_wait == 15


@pytest.mark.parametrize("mark", [".", ",", "'", " ", "\u202f"])
def test_marks_between_the_thousands(read, mark):
    def row(*numbers):
        return ";".join(f"{number:,}".replace(",", mark) for number in numbers) + ";ria\n"

    history = read(
        "JobID;Submit;Start;End;ElapsedRaw;TimelimitRaw;NCPUS;NNodes;User\n"
        + row(1234, T, T, T + 2700, 2700, 1440, 1024, 8)
        + row(2000, T, T, T + 2000, 2000, 2000, 1000, 8)
    )
    columns = history.jobs.select("job_id", "submit", "run", "limit", "cpus")
    assert columns.rows() == [(1234, T, 2700, 86400, 1024), (2000, T, 2000, 120_000, 1000)]


def test_three_decimals_are_no_thousands(read):
    header, job = "JobID;Submit;Start;ElapsedRaw;NCPUS;NNodes\n", f"{T};{T}"
    assert read(f"{header}1;{job};2700.000;1;1\n2;{job};5.000;1;1\n").jobs["run"].to_list() == [2700, 5]
    with pytest.raises(InputError, match=r"jobs.txt:2: elapsedraw '5.000' could have decimals"):
        read(f"{header}2;{job};5.000;1;1\n")


@pytest.mark.parametrize(
    ("cell", "megabytes"),
    [
        ("8022.0MB", 8022),
        ("4GB", 4096),
        ("4 GiB", 4096),
        ("1,5G", 1536),
        ("2GBc", 4096),
        ("4000", 4000),
        ("2097152", 2097152),
        ("8589934592.0", 8192),
        ("1.2884901888e+10", 12288),
    ],
)
def test_memory_as_other_programs_spell_it(read, cell, megabytes):
    history = read(f"JobID|Submit|Start|End|NCPUS|ReqMem\n1|{T}|{T}|{T + 9}|2|{cell}\n")
    assert history.jobs["memory_mb"].item() == megabytes


def test_slurm2sql(read):
    history = read(
        "JobID,JobStep,User,State,Timelimit,Elapsed,Submit,Start,End,NNodes,NCPUS,TotalCPU,AllocMem,ReqMem,NGpus\n"
        f"5_2,,ria,COMPLETED,3600.0,600.0,{T}.0,{T + 5}.0,{T + 605}.0,1,4,99.5,{2.0**33},{2.0**32},2.0\n"
        f"5_2.batch,batch,,COMPLETED,,600.0,{T}.0,{T + 5}.0,{T + 605}.0,1,4,99.5,{2.0**33},,2.0\n"
    )
    columns = history.jobs.select(
        "job_id", "task", "start", "run", "limit", "memory_mb", "gpus", "cpu_seconds"
    )
    assert columns.rows() == [(5, 2, T + 5, 600, 3600, 8192, 2, 99.5)]


@pytest.mark.parametrize(("elapsed", "limit"), [("45", "60"), ("00:45", "01:00"), ("2700", "3600")])
def test_durations_that_lost_their_unit(read, elapsed, limit):
    history = read(
        f"JobID|Submit|Start|End|Elapsed|Timelimit|NNodes|NCPUS\n1|{T}|{T}|{T + 2700}|{elapsed}|{limit}|1|1\n"
    )
    assert history.jobs.select("run", "limit").row(0) == (2700, 3600)


def test_slurmdbds_own_table(read):
    history = read(
        "id_job,id_user,nodelist,cpus_req,flags,state,timelimit,time_submit,time_eligible,time_start,time_end,tres_alloc\n"
        f"7,50,\"['a1', 'a2']\",2,8,6,60,{T},{T + 5},{T + 9},{T + 3609},\"1=4,2=8000,4=2,5=4,1001=1\"\n"
        f"8,50,[],2,0,4,4294967295,{T},{T},0,{T + 1},\n"
    )
    columns = history.jobs.select(
        "user", "queued", "run", "limit", "cpus", "nodes", "memory_mb", "used_hosts", "status"
    )
    assert columns.rows() == [("50", T + 5, 3600, 3600, 4, 2, 8000, "a1,a2", "timeout")]
    assert list(history.skipped) == ["cancelled before it started"]
    assert "GPUs" in history.notices[-1]


BESIDE_TEXT = "JobID|JobName|User|Constraints|Submit|Start|End|NCPUS|NNodes\n"


def test_a_name_between_free_texts_is_one_that_other_rows_have(read):
    texts = ["fit|ria|amd|intel", "a|b|ria|amd|intel", "fit|bo|amd|intel", "fit|ria|"]
    history = read(
        BESIDE_TEXT + "".join(f"{job}|{text}|{T}|{T}|{T + 9}|1|1\n" for job, text in enumerate(texts, 1))
    )
    assert history.jobs["user"].to_list() == ["ria", "ria", None, "ria"]
    assert history.notices[-1].endswith("free text beside it: 1.")


def test_a_skipped_record_is_not_quoted(read):
    history = read(f"{BESIDE_TEXT}1|fit|ria||{T}|{T}|{T + 9}|1|1\n2|secret|ria||{T}|{T}|{T}|1|1|1|1\n")
    assert history.skipped["more cells than columns"].first_line == 3
    assert "secret" not in repr(history.skipped)


def json_job(number, state, start, end):
    times = {"submission": T, "start": start, "end": end, "elapsed": 5 * bool(start), "new": {"a": [1]}}
    tres = {"allocated": [{"type": "cpu", "name": "", "count": 1}] * bool(start)}
    return {"job_id": number, "time": times, "tres": tres, "state": {"current": state}, "newer": [{}]}


@pytest.mark.parametrize(
    ("state", "status"),
    [
        (["PENDING", "REQUEUED"], "requeued"),
        (["PENDING", "RESIZING"], "resizing"),
        (["PENDING", "EXPEDITING", "REQUEUED"], "requeued"),
        (["PENDING", "A_NEW_FLAG"], "requeued"),
        (["FAILED", "LAUNCH_FAILED"], "failed"),
        (["A_NEW_STATE"], "a_new_state"),
    ],
)
def test_a_run_in_json_counts_whatever_its_state_became(read, state, status):
    history = read(json.dumps({"jobs": [json_job(1, state, T, T + 5), json_job(2, ["PENDING"], 0, 0)]}))
    assert history.jobs.select("run", "status").rows() == [(5, status)]
    assert history.skipped["still pending"].count == 1


def test_jobs_in_an_unknown_state_count_by_their_times(read):
    history = read(
        "JobID|Submit|Start|End|ElapsedRaw|State|NCPUS|NNodes\n"
        f"1|{T}|{T}|Unknown|50|DOZING|1|1\n2|{T}|{T + 999}|Unknown|0|DOZING|1|1\n"
        f"3|{T}|Unknown|Unknown|0|EXPEDITING|1|1\n"
    )
    assert (history.jobs["run"].to_list(), history.skipped["still pending"].count) == ([50], 2)
    assert any("still running" in notice for notice in history.notices)
    assert any(notice.endswith("by their times: DOZING.") for notice in history.notices)


@pytest.mark.parametrize(
    ("zone", "submit", "start", "wait", "notice"),
    [
        ("Europe/Berlin", "03-31T01:50", "03-31T03:10", 1200, "This machine's, Europe/Berlin"),
        ("America/Denver", "11-03T00:50", "11-03T02:10", 8400, "This machine's, America/Denver"),
        ("Europe/Berlin", "03-31T02:30", "03-31T03:10", 2400, "read as UTC"),  # Berlin had no such time
        ("UTC", "03-31T01:50", "03-31T03:10", 4800, "read as UTC"),
        ("Europe/Berlin", "05-31T01:50", "05-31T03:10", 4800, None),
    ],
)
def test_times_without_a_zone_follow_this_machines_clock(
    read, monkeypatch, zone, submit, start, wait, notice
):
    monkeypatch.setenv("TZ", zone)
    history = read(
        f"JobID|Submit|Start|End|NCPUS|NNodes\n1|2024-{submit}:00|2024-{start}:00|2024-{start}:30|1|1\n"
    )
    assert (history.jobs["start"] - history.jobs["submit"]).item() == wait
    assert [notice in each for each in history.notices if "zone" in each] == [True] * bool(notice)


def test_a_tables_dates_stay_in_utc_with_a_notice(read):
    history = read("job_id,submit,start,run,cpus\n1,2024-03-31 01:50,2024-03-31 03:10,5,1\n")
    assert (history.jobs["start"] - history.jobs["submit"]).item() == 4800
    assert "--set timezone" in history.notices[0]
