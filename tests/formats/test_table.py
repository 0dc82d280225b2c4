import os
from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from slotwise.errors import InputError
from slotwise.formats.history import COLUMNS, Skipped
from slotwise.inputs.histories import history_from_frame, read_history, write_history, write_table
from slotwise.model.cluster import pool

HEADER = "job_id,submit,run,cpus"
NOON = 1709294400  # 2024-03-01 12:00 UTC


@pytest.fixture
def read(tmp_path):
    def read(text, cluster=None):
        (tmp_path / "jobs").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_history(tmp_path / "jobs", "stats", cluster)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "job_id,submit,run,cpus,user\n1,0,60,2,ann\n2,5,90,4,bo",
        "\ufeffJob ID;Submit;RUN;CPUs;User\r\n1;0;60;2;ann\r\n;;;;\r\n2;5;90,0;4;bo\r\n",
        'Jobs, "March\n\njob_id\tsubmit\trun\tcpus\tuser\t\n1\t0\t1m\t2\tann\t\n2\t5\t00:01:30\t4.0\tbo\t\n',
        'job_id , submit , run , cpus , user\r 1 , 0 , "60" , 2 , "ann" \r\r2,5,9e1,4,bo,,\r',
        "JobID|submit_time|runtime (s)|ncpus|username\n1.0|0|60|2|ann\n2.0|5|90|4|bo\n",
        "job_id;submit;run;cpus;user\n1;0;59,500;2;ann\n2;5;89,25;4;bo\n",
    ],
)
def test_files_as_people_save_them(read, text):
    history = read(text)
    assert history.jobs.drop("line").rows() == [(1, 0, 60, 2, "ann"), (2, 5, 90, 4, "bo")]
    assert (history.skipped, history.no_effect) == ({}, ())


@pytest.mark.parametrize(
    ("column", "cell", "value"),
    [
        ("limit", "2h", 7200),
        ("limit", "1-00:00:00", 86400),
        ("limit", "UNLIMITED", None),
        ("limit", "-1", 60),
        ("limit", '"86,400"', 86400),
        ("limit", "86 400", 86400),
        ("limit", "0.2", 1),
        ("memory_mb", "4G", 4096),
        ("memory_mb", "1.5", 2),
        ("cpu_seconds", "1.5", 1.5),
        ("cpu_seconds", "1m", 60),
        ("exclusive", "Yes", True),
        ("exclusive", "0", False),
        ("start", "2024-03-01T12:00:00", NOON),
        ("start", "2024-03-01 12:00", NOON),
        ("start", "2024-03-01T12:00:00.750Z", NOON),
        ("start", "2024-03-01T13:00:00+01:00", NOON),
        ("start", "2024-03-01", NOON - 43200),
        ("start", "01.03.2024 12:00", NOON),
        ("start", '"Mar 1, 2024 12:00 PM"', NOON),
        ("start", "3/13/2024 12:00", NOON + 12 * 86400),
        ("start", "13/03/24 12:00", NOON + 12 * 86400),
        ("start", "2024/03/01 12:00", NOON),
        ("start", "13/03/24", NOON + 12 * 86400 - 43200),
        ("start", "1 March 2024 12:00:00 UTC", NOON),
        ("start", "2h", 7200),
        ("start", "12.9", 12),
        ("resource:fpga", "2", 2),
        ("user", "007", "007"),
        ("user", "NA", "NA"),
        ("user", '5" disk', '5" disk'),
    ],
)
def test_spellings(read, column, cell, value):
    assert read(f"{HEADER},{column}\n1,0,60,1,{cell}\n").jobs[column].to_list() == [value]


def test_dates_are_in_the_clusters_zone(read):
    cluster = replace(pool(1), timezone=ZoneInfo("Europe/Stockholm"))
    assert read(f"{HEADER}\n1,2024-03-01 13:00,1,1", cluster).jobs["submit"].item() == NOON


def test_bad_records_are_counted_with_their_lines(read):
    rows = ['1,0,5,1,"two\nlines"', "2,0,soon,1", "3,0,0,1", "4,,5,1", "5,0,5,1.5", "6,0,5,1,,,extra"]
    history = read("\n".join([f"{HEADER},colour,node_set", *rows, "7,0,5,1,,some", "8,0,later,1", "9,0,5,1"]))
    assert history.jobs.select("job_id", "line").rows() == [(1, 2), (9, 11)]
    assert history.no_effect == ("colour",)
    assert history.skipped == {
        "unreadable run": Skipped(2, 4, "run is soon"),
        "no run time": Skipped(1, 5, "run is 0"),
        "no submit time": Skipped(1, 6, "submit is empty"),
        "unreadable cpus": Skipped(1, 7, "cpus is 1.5"),
        "more cells than columns": Skipped(1, 8, "it has 7, and the header 6"),
        "unreadable node_set": Skipped(1, 9, "node_set is some"),
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("job_id,submit,cpus\n1,2,3", ":1: the table has no column run"),
        (f"{HEADER}\n1,45352,5,1\n2,45352.375,5,1", ":3: submit '45352.375' looks like a spreadsheet"),
        (f"{HEADER},start\n1,01/01/2024,5,1,01/02/2024", ":2: start '01/02/2024' could have the day"),
        (f"{HEADER},Run\n", ":1: more than one column stands for run"),
        (f'{HEADER}\n1,0,5,1\n"2,0,5,1\n3,0,5,1', ":3: a quote is opened"),
        (f"{HEADER}\n1,01/02/2024,5,1", ":2: submit '01/02/2024' could have the day or the month first"),
        ("job_id;submit;run;cpus\n1;0;5;1\n2;0;3.600;1", ":3: run '3.600' could have decimals"),
        (f"{HEADER},user\n1,0,5,1,Zoë".encode("latin-1"), ":2: this is not UTF-8"),
    ],
)
def test_refusals_name_the_cause(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


def test_a_row_of_totals_leaves_the_ids_numbers(read):
    assert read(f"{HEADER}\n1,0,5,1\nTotal,,5,1").jobs["job_id"].to_list() == [1]


def test_chunks_join_up(read, monkeypatch):
    monkeypatch.setattr("slotwise.common.files.HEAD_SIZE", 50)
    jobs = read(f'{HEADER},gpus,user\n1,0,5,1\n2,0,5,1,,"a\n{"b" * 30}"\nx3,0,5,1,2\n').jobs
    assert jobs.select("job_id", "gpus", "line").rows() == [("1", None, 2), ("2", None, 3), ("x3", 2, 5)]


def test_start_and_end_give_the_run_time(read):
    assert read("job_id,submit,start,end,cpus\n1,0,10,70,1").jobs["run"].item() == 60


def test_what_happened_has_no_effect_on_a_replay():
    frame = pl.DataFrame({"job_id": 1, "submit": 0, "run": 1, "cpus": 1, "status": "failed"})
    assert history_from_frame(frame, "replay").no_effect == ("status",)
    assert history_from_frame(frame, "stats").no_effect == ()


def test_a_frame_may_use_polars_own_types():
    columns = {"submit": [datetime(2024, 3, 1, 12)], "run": [timedelta(minutes=2)], "features": [["a", "b"]]}
    frame = pl.DataFrame({"job_id": 1, "cpus": 2.0, "user": 7, "gpus": float("nan"), **columns})
    assert history_from_frame(frame, "replay").jobs.rows() == [(1, NOON, 120, 2, "7", "a,b", 1)]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_every_column_survives_a_round_trip(tmp_path, suffix):
    row = {name: {pl.String: "x", pl.Boolean: True}.get(dtype, 2) for name, dtype in COLUMNS.items()}
    row |= {"alternatives": "8@", "node_set": "oneof:speed", "node_cpus": "==8", "resource:fpga": 1}
    row |= {"node_memory_mb": ">1", "node_disk_mb": "<9"}
    before = history_from_frame(pl.DataFrame([row]), "convert")
    write_history(before, tmp_path / f"a.{suffix}")
    after = read_history(tmp_path / f"a.{suffix}", "convert")
    assert after.jobs.columns == list(row)
    assert_frame_equal(after.jobs.drop("line"), before.jobs.drop("line"))


@settings(derandomize=True, deadline=None, max_examples=50, database=None)
@given(st.lists(st.text("=+-@'\",;\n aé", min_size=1).filter(lambda t: t == t.strip()), min_size=1))
def test_text_survives_csv_and_is_no_formula(tmp_path_factory, users):
    path = tmp_path_factory.getbasetemp() / "text.csv"
    write_table(pl.DataFrame({"job_id": 1, "submit": 0, "run": 1, "cpus": 1, "user": users}), path)
    assert not pl.read_csv(path, infer_schema=False)["user"].str.contains("^[=+@-]").any()
    assert read_history(path, "replay").jobs["user"].to_list() == users


def test_a_failed_write_leaves_the_old_file(tmp_path):
    (tmp_path / "a.csv").write_text("precious")
    with pytest.raises(pl.exceptions.PolarsError):
        write_table(pl.DataFrame({"nested": [[1]]}), tmp_path / "a.csv")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["precious"]


def test_a_link_and_permissions_are_kept(tmp_path):
    (tmp_path / "real.csv").touch(0o600)
    (tmp_path / "link.csv").symlink_to("real.csv")
    write_table(pl.DataFrame({"a": [1]}), tmp_path / "link.csv")
    assert (tmp_path / "real.csv").read_text() == "a\n1\n"
    assert (tmp_path / "real.csv").stat().st_mode & 0o777 == 0o600


def test_devices_are_written_in_place(capfd):
    write_table(pl.DataFrame({"a": [1]}), os.devnull)
    write_table(pl.DataFrame({"a": [2]}), "/dev/stdout")
    assert capfd.readouterr().out == "a\n2\n"


@pytest.mark.parametrize(("name", "message"), [("a.xlsx", "must end in"), ("no/a.csv", "cannot write it")])
def test_a_bad_output_path(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        write_table(pl.DataFrame({"a": [1]}), tmp_path / name)


@pytest.mark.parametrize(
    ("column", "value", "cluster_zone", "submit"),
    [
        ("timezone", "Europe/Stockholm", None, NOON),
        ("timezone", "Asia/Tokyo", ZoneInfo("Europe/Stockholm"), NOON),
        ("epoch", NOON, None, 3600),
    ],
)
def test_dates_follow_the_tables_own_calendar(read, column, value, cluster_zone, submit):
    cluster = replace(pool(1), timezone=cluster_zone)
    history = read(f"{HEADER},{column}\n1,2024-03-01 13:00,1,1,{value}", cluster)
    assert history.jobs["submit"].item() == submit


def test_a_limit_left_to_the_partition_is_none(read):
    assert read(f"{HEADER},limit\n1,0,5,1,Partition_Limit").jobs["limit"].to_list() == [None]
