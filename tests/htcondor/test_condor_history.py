"""Every shape of `condor_history` gives the same jobs, and all else of HTCondor's is refused with advice."""

import gzip
import json
import random
import re
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

import slotwise
from slotwise.errors import InputError
from slotwise.htcondor.history import parsing, read_condor_folder
from tests.shared import reference

CAPTURES = reference("htcondor/captures")
SIBLINGS = ("condor_history.json", "condor_history.jsonl", "condor_history.long", "history.raw")
OTHERS = {"lapis-jobs.json.gz": 3, "lapis-jobs.txt.gz": 16}
REFUSED = {
    "condor_history.txt": "summary",
    "condor_history_empty.json": "no jobs",
    "condor_q.json": "condor_q",
    "condor_status.json": "condor_status",
    "condor_status_schedd.json": "condor_status",
    "events.log": "event log",
}
AD = {"ClusterId": 1, "ProcId": 0, "Owner": '"ann"', "QDate": 1000, "JobStatus": 4, "RequestCpus": 1}
AD |= {
    "JobStartDate": 1010,
    "JobCurrentStartDate": 1010,
    "CompletionDate": 1110,
    "RemoteWallClockTime": 100.0,
}


def jobs_of(path):
    return slotwise.read(path, since="all").jobs.drop("line")


@pytest.fixture
def read(tmp_path):
    def ads(*changes):
        texts = ("".join(f"{name} = {value}\n" for name, value in (AD | each).items()) for each in changes)
        (tmp_path / "ads").write_text("\n".join(texts))
        return slotwise.read(tmp_path / "ads")

    return ads


@pytest.mark.parametrize("path", sorted(CAPTURES.iterdir()), ids=lambda path: path.name)
def test_each_capture_is_read_like_its_siblings_or_refused(path):
    if path.name in SIBLINGS:
        assert_frame_equal(jobs_of(path), jobs_of(CAPTURES / "history.raw"))
    elif path.name in OTHERS:
        assert slotwise.replay(path, procs=8, since="all").summary.jobs == OTHERS[path.name]
    else:
        with pytest.raises(InputError, match=f"{REFUSED[path.name]}.*`condor_history -long > history.txt`"):
            slotwise.read(path)


def test_the_captured_jobs():
    history = slotwise.read(CAPTURES / "history.raw")
    jobs, first = history.jobs, 1798881629
    assert jobs.select("job_id", "task", "user", "account", "run", "cpus", "memory_mb", "status").rows() == [
        *[(1, task, "alice", "physics", 3, 1, 128, "completed") for task in range(3)],
        (2, None, "bob", None, 2, 1, 128, "failed"),
        (3, None, "bob", None, 6, 4, 4096, "completed"),
        (4, None, "carol", None, 14, 1, 128, "completed"),
        (5, None, "alice", None, 1, 1, 128, "cancelled"),
        (7, None, "bob", None, 10, 1, 128, "completed"),
    ]
    assert (jobs["start"] - first).to_list() == [0, 0, 0, 5, 6, 8, 5, 6]
    assert (jobs["queued"] - first).to_list() == [None] * 5 + [6, None, 6]
    assert jobs["line"].to_list() == [120, 1, 239, 543, 661, 907, 358, 779]
    assert set(jobs["used_hosts"]) == {"cm.example.org"}
    assert {reason: each.count for reason, each in history.skipped.items()} == {"never ran": 4}


@pytest.mark.parametrize("separator", [" ", "\t", ", ", ";"])
def test_columns_give_the_same_jobs(tmp_path, separator):
    ads = json.loads((CAPTURES / "condor_history.json").read_text())
    names = [name for name in parsing.BY_LOWER_CASE.values() if name != "MemoryUsage"]
    rows = [names, *([str(ad.get(name, "undefined")) for name in names] for ad in ads)]
    (tmp_path / "af").write_text("".join(separator.join(row) + "\r\n" for row in rows))
    assert_frame_equal(jobs_of(tmp_path / "af"), jobs_of(CAPTURES / "history.raw"))


def test_a_row_that_is_skipped_is_not_quoted(tmp_path):
    rows = ["QDate RemoteWallClockTime Cmd", "1700000000 90 true", "1700000000 90 login --token abc"]
    (tmp_path / "af").write_text("\n".join(rows))
    (skipped,) = slotwise.read(tmp_path / "af").skipped.values()
    assert (skipped.first_line, skipped.example) == (3, "it has 5")


@pytest.mark.parametrize("name", SIBLINGS)
def test_blocks_may_end_anywhere(tmp_path, monkeypatch, name):
    whole = slotwise.read(CAPTURES / name).jobs
    monkeypatch.setattr("slotwise.common.files.HEAD_SIZE", 4000)
    monkeypatch.setattr(parsing, "_BLOCK", 5003)
    monkeypatch.setattr(parsing, "_ADS_AT_ONCE", 5)
    (tmp_path / "packed").write_bytes(gzip.compress((CAPTURES / name).read_bytes().replace(b"\n", b"\r\n")))
    assert_frame_equal(slotwise.read(tmp_path / "packed").jobs, whole)


USUAL_MEMORY = "ifthenelse(MemoryUsage =!= undefined,MemoryUsage,(ImageSize + 1023) / 1024)"
USED = {"MemoryUsage": "((ResidentSetSize + 1023) / 1024)", "ResidentSetSize": 300_000}


@pytest.mark.parametrize(
    ("ad", "column", "value"),
    [
        ({"RequestMemory": USUAL_MEMORY, "ImageSize": 2048}, "memory_mb", 2),
        ({"RequestMemory": USUAL_MEMORY, **USED}, "memory_mb", 293),
        (
            {
                "RequestMemory": USUAL_MEMORY,
                **USED,
                "MemoryProvisioned": 128,
                "LastRemoteHost": '"slot1_4@a"',
            },
            "memory_mb",
            128,
        ),
        ({"RequestMemory": "2000 * MY.RequestCpus", "RequestCpus": 4}, "memory_mb", 8000),
        ({"RequestMemory": "TARGET.Memory", "MemoryProvisioned": 4096}, "memory_mb", 4096),
        ({"Owner": '"ann"\0'}, "user", "ann"),
        ({"RequestDisk": "DiskUsage", "DiskUsage": 2049}, "disk_mb", 3),
        ({"requestgpus": 2}, "gpus", 2),
        ({"AccountingGroup": '"group_cms.prod.ann"'}, "account", "group_cms.prod"),
        ({"MaxWallTimeMins": 10}, "limit", 600),
        ({"MaxRuntime": 10}, "limit", 100),
        ({}, "limit", None),
        ({"JobUniverse": 11, "MaxHosts": 3, "RequestCpus": 2}, "cpus", 6),
        ({"DeferralTime": 1005}, "earliest_start", 1005),
        ({"JobStatus": 3, "CompletionDate": 0, "EnteredCurrentStatus": 9000}, "run", 100),
        ({"CompletionDate": 1010, "RemoteWallClockTime": 0}, "run", 1),
        ({"ExitBySignal": "true"}, "status", "failed"),
        (
            {"JobStatus": 3, "LastJobStatus": 4, "ExitCode": 0, "EnteredCurrentStatus": 9000},
            "status",
            "completed",
        ),
        (
            {"JobStatus": 3, "LastJobStatus": 2, "ExitCode": 0, "EnteredCurrentStatus": 9000},
            "status",
            "cancelled",
        ),
    ],
)
def test_what_an_ad_means(read, ad, column, value):
    assert read(ad).jobs[column].to_list() == [value]


@pytest.mark.parametrize(
    ("ad", "reason"),
    [
        ({"JobStatus": 2}, "still in the queue"),
        ({"JobStatus": 8}, "an unknown JobStatus"),
        ({"JobUniverse": 7}, "ran outside the pool's slots"),
        ({"QDate": "soon"}, "unreadable QDate"),
        ({"QDate": 1_790_000_000_000}, "a time out of range"),
        ({"RequestCpus": 1e30}, "a request out of range"),
        ({}, "repeats another ad"),
    ],
)
def test_every_ad_is_a_job_or_is_counted(read, ad, reason):
    history = read({}, ad)
    assert len(history.jobs) == 1
    assert {name: (each.count, each.first_line) for name, each in history.skipped.items()} == {
        reason: (1, 12)
    }


@pytest.mark.parametrize(
    "text",
    [
        'QDate,RemoteWallClockTime\n"1,000","2,100.0"',
        "QDate\tRemoteWallClockTime\n1000\t2100\t\n",
        "QDate;RemoteWallClockTime\n1000;2100,0",
        "QDate = 1000\rRemoteWallClockTime = 2100\r",
    ],
)
def test_other_ways_to_save_it(tmp_path, text):
    (tmp_path / "ads").write_text(text)
    assert jobs_of(tmp_path / "ads").select("submit", "run").rows() == [(1000, 2100)]


@pytest.mark.parametrize(
    "expression", ["(" * 500, "ImageSize + " * 300 + "1", 'regexp("(a+)+$", "aa!")'], ids=range(3)
)
def test_a_request_that_cannot_be_evaluated_is_named(read, expression):
    ad = {"RequestMemory": expression, "ImageSize": "1 + " * 9999 + "1"}
    assert "RequestMemory cannot be evaluated" in read(ad).notices[0]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("Owner QDate\nann 1000\n", "how long jobs ran"),
        ('[{"QDate": 1000}, {"QD', "one whole JSON list"),
        ('{"QDate": 1000}\n{"QD', ":2: this is not an ad"),
        ("ClusterId = 1\nOwner = 2\n", "without QDate"),
    ],
)
def test_what_cannot_be_replayed_gets_the_command(tmp_path, text, problem):
    (tmp_path / "ads").write_text(text)
    with pytest.raises(InputError, match=f"{problem}.*condor_history -long"):
        slotwise.read(tmp_path / "ads")


def per_job_files():
    return re.split(r"(?m)^\*\*\*.*\n", (CAPTURES / "history.raw").read_text())[:-1]


@pytest.mark.parametrize("seed", range(4))
def test_ads_that_run_together_are_cut_where_each_begins(tmp_path, monkeypatch, seed):
    """Only some ads have an AcctGroup, which comes first in them."""
    ads = per_job_files()
    random.Random(seed).shuffle(ads)
    (tmp_path / "all").write_text("".join(ads), newline="\r\n" if seed == 1 else "\n")
    if seed > 1:
        monkeypatch.setattr("slotwise.common.files.HEAD_SIZE", 4000)
        monkeypatch.setattr(parsing, "_BLOCK", 2503 * seed)
    history = slotwise.read(tmp_path / "all", since="all")
    assert_frame_equal(history.jobs.drop("line"), jobs_of(CAPTURES / "history.raw"))
    firsts = {1 + "".join(ads[:place]).count("\n") for place in range(len(ads))}
    assert set(history.jobs["line"]) < firsts


def test_unsorted_ads_that_run_together_are_cut_at_a_repeated_attribute(tmp_path):
    ads = (AD | {"ClusterId": number, "JobCurrentStartDate": 1000 + number} for number in (1, 2, 3))
    (tmp_path / "all").write_text("".join(f"{name} = {value}\n" for ad in ads for name, value in ad.items()))
    assert jobs_of(tmp_path / "all").select("job_id", "start").rows() == [(1, 1001), (2, 1002), (3, 1003)]


def test_a_folder_of_files_for_each_job_or_of_rotations(tmp_path):
    for number, ad in enumerate(per_job_files()):
        (tmp_path / f"history.{number}.0").write_text(ad)
    (tmp_path / "history.20270102T000000.gz").write_bytes(
        gzip.compress((CAPTURES / "history.raw").read_bytes())
    )
    (tmp_path / "job_queue.log").write_text("103 1.0 QDate 5\n")
    assert_frame_equal(read_condor_folder(tmp_path).jobs.drop("line"), jobs_of(CAPTURES / "history.raw"))
    (tmp_path / "history.csv").write_text("submit,run,cpus\n")
    with pytest.raises(InputError, match=r"history\.csv: this is not one of HTCondor's"):
        read_condor_folder(tmp_path)


def test_json_of_several_schedds_or_from_jq(tmp_path):
    ads = json.loads((CAPTURES / "condor_history.json").read_text())
    for documents in ([[], ads[:5], [], ads[5:]], ads):
        (tmp_path / "all").write_text("\n".join(json.dumps(each, indent=2) for each in documents))
        assert_frame_equal(jobs_of(tmp_path / "all"), jobs_of(CAPTURES / "history.raw"))


def test_joined_columns_are_read_by_their_own_headers(tmp_path):
    (tmp_path / "all").write_text("QDate RemoteWallClockTime\n1000 5\nRemoteWallClockTime\tQDate\n7\t2000\n")
    assert jobs_of(tmp_path / "all").select("submit", "run").rows() == [(1000, 5), (2000, 7)]


def test_jobs_in_a_second_form_are_not_lost_in_silence(tmp_path):
    (tmp_path / "all").write_text('QDate = 1\nRemoteWallClockTime = 2\n\n{"QDate": 3}\n')
    with pytest.raises(InputError, match=r"all:4: .* another form"):
        slotwise.read(tmp_path / "all")


def test_an_ad_of_a_running_job_does_not_hide_that_of_its_end(read):
    assert read({"JobStatus": 2}, {}).jobs["line"].to_list() == [12]


def test_an_unknown_universe_is_named(read):
    assert "unknown JobUniverse (15)" in read({"JobUniverse": 15}).notices[0]


def test_what_htcondor_25_wrote_for_each_job():
    """Three files of a real schedd's PER_JOB_HISTORY_DIR, joined. Job 2 completed and was removed later."""
    jobs = jobs_of(Path(__file__).with_name("condor_25_per_job.txt"))
    assert jobs.select("job_id", "user", "account", "cpus", "memory_mb", "status").rows() == [
        (2, "alice", None, 1, 512, "completed"),
        (4, "alice", "physics", 2, 512, "completed"),
        (5, "carol", None, 1, 512, "failed"),
    ]


def test_an_attribute_that_one_ad_repeats_has_its_last_value(read):
    assert read({"requestcpus": 2, "RequestGPUs": 1}).jobs.select("cpus", "gpus").rows() == [(2, 1)]
