"""The forms that sacct's output takes, and what its values mean."""

import csv
import gzip
import io
import json
import random
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import slotwise
from slotwise.errors import InputError
from slotwise.inputs.histories import read_history
from slotwise.model.cluster import Cluster, Node, Partition

T = 1_700_000_040
JOB = {
    "JobID": 7,
    "JobName": "a",
    "User": "ann",
    "Partition": "batch",
    "Submit": T,
    "Eligible": T,
    "Start": T + 5,
    "End": T + 65,
    "Timelimit": "01:00:00",
    "State": "COMPLETED",
    "NCPUS": 2,
}
PAIR = [
    JOB | {"ReqTRES": "cpu=1,mem=1G", "AllocTRES": "billing=2,cpu=2,mem=4G,node=2", "NodeList": "n[1,3],g1"},
    JOB
    | {"JobID": "8_1", "User": "bö", "ReqTRES": "cpu=2", "AllocTRES": "cpu=2,gres/gpu=1", "NodeList": "g1"},
]


def table(rows, separator="|", end=""):
    return "".join(
        separator.join(map(str, cells)) + f"{end}\n" for cells in (rows[0], *map(dict.values, rows))
    )


def fixed(rows, width=30):
    def cell(value):
        text = str(value).encode()
        return (text if len(text) <= width else text[: width - 1] + b"+").rjust(width) + b" "

    cells = (rows[0], ["-" * width] * len(rows[0]), *map(dict.values, rows))
    return b"".join(b"".join(map(cell, each)) + b"\n" for each in cells).decode()


def sheet(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([rows[0], *map(dict.values, rows)])
    return "\ufeff" + text.getvalue()


def local(unix, zone=UTC, spelling="%Y-%m-%dT%H:%M:%S"):
    return datetime.fromtimestamp(unix, zone).strftime(spelling)


def with_text_times(job, *how):
    return job | {name: local(job[name], *how) for name in ("Submit", "Eligible", "Start", "End")}


def counts(history):
    return {reason: each.count for reason, each in history.skipped.items()}


@pytest.fixture
def save(tmp_path):
    def save(content):
        path = tmp_path / "jobs.txt"
        content = table(content) if isinstance(content, list) else content
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.fixture
def read(save):
    return lambda content, zone=None: read_history(save(content), "replay", zone=zone)


FORMS = {
    "trailing bar": table(PAIR, end="|"),
    **{repr(each): table(PAIR, each) for each in ("\t", ",", ";", "\x1f", "@@")},
    "reversed": table([dict(reversed(job.items())) for job in PAIR]),
    "upper case": table([{name.upper(): cell for name, cell in job.items()} for job in PAIR]),
    "headings in words": table(PAIR).replace("JobID", "Job ID").replace("TRES", "_tres"),
    "title and CRLF": f"Jobs of May\n\n{table(PAIR)}\n".replace("\n", "\r\n"),
    "gzip": gzip.compress(table(PAIR).encode()),
    "name in Latin-1": table(PAIR).encode().replace(b"|a|", b"|\xe9|"),
    "text times": table([with_text_times(job) for job in PAIR]),
    "times with offsets": table([with_text_times(job, ZoneInfo("Asia/Tokyo"), "%FT%T%z") for job in PAIR]),
    "fixed": fixed(PAIR),
    "fixed, odd names": fixed([PAIR[0] | {"JobName": "x\ny"}, PAIR[1] | {"JobName": "日本" + "x" * 40}]),
    "sheet": sheet([with_text_times(job, UTC, "%m/%d/%Y %H:%M:%S") for job in PAIR]),
    "all quoted": sheet(PAIR, delimiter=";", quoting=csv.QUOTE_ALL),
    "joined": table(PAIR[:1]) + table([dict(reversed(PAIR[1].items()))], "\t"),
    "joined sheets": sheet(PAIR[:1]) + sheet(PAIR[1:]),
    "joined at two widths": fixed(PAIR[:1]) + fixed(PAIR[1:], 40),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_jobs(read, form):
    history = read(FORMS[form])
    columns = ("job_id", "task", "user", "submit", "run", "limit", "memory_mb", "gpus", "used_hosts")
    assert history.jobs.select(columns).rows() == [
        (7, None, "ann", T, 60, 3600, 4096, None, "n[1,3],g1"),
        (8, 1, "bö", T, 60, 3600, None, 1, "g1"),
    ]
    assert not history.skipped


@pytest.mark.parametrize("seed", range(12))
def test_names_with_bars_and_line_breaks_in_any_column(read, seed):
    dice = random.Random(seed)
    order = dice.sample(list(JOB), len(JOB))
    names = ["".join(dice.choices(["a", "|", "b c", "x\ny"], [3, 1, 3, 0.5], k=3)) for _ in range(20)]
    jobs = [JOB | {"JobID": number, "JobName": name, "NCPUS": number} for number, name in enumerate(names, 1)]
    history = read([{name: job[name] for name in order} for job in jobs])
    assert history.jobs.select("job_id", "cpus", "user", "run").rows() == [
        (n, n, "ann", 60) for n in range(1, 21)
    ]


@pytest.mark.parametrize(
    ("cells", "column", "value"),
    [
        ({"ReqMem": "4000Mc"}, "memory_mb", 8000),
        ({"ReqMem": "2Gn", "NNodes": 2}, "memory_mb", 4096),
        ({"ReqMem": "2147486648Mn"}, "memory_mb", 6000),
        ({"ReqMem": "2.50G", "NNodes": 2}, "memory_mb", 2560),
        ({"ReqMem": "250.98G"}, "memory_mb", 256_999),  # 257000M, as --units=G rounds it
        ({"ReqMem": "0n"}, "memory_mb", None),
        ({"NCPUS": "1.50K"}, "cpus", 1536),
        ({"NNodes": "1K"}, "nodes", 1024),
        ({"AllocTRES": "cpu=8,gres/gpu:a=1,gres/gpu:b=2,gres/gpumem=9G"}, "gpus", 3),
        ({"AllocTRES": "cpu=8,gres/gpu:a100=2,gres/gpu=2"}, "gpus", 2),
        ({"ReqGRES": "gpu:k80:2", "NNodes": 2}, "gpus", 4),
        ({"AllocGRES": "gpu"}, "gpus", 1),
        ({"Timelimit": "Partition_Limit"}, "limit", None),
        ({"Timelimit": "UNLIMITED"}, "limit", None),
        ({"Timelimit": "2-01:00:00"}, "limit", 176_400),
        ({"Elapsed": "00:40"}, "run", 40),
        ({"End": T + 5}, "run", 1),
        ({"JobID": "21+1"}, "job_id", 22),
        ({"JobID": "7.0"}, "job_id", 7),
        ({"State": "OUT_OF_MEMORY"}, "status", "memory"),
        ({"Eligible": "Unknown"}, "earliest_start", None),
    ],
)
def test_values(read, cells, column, value):
    assert read([JOB | cells]).jobs.row(0, named=True).get(column) == value


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        ({"JobID": "9_[1-5%2]", "State": "PENDING", "Start": "Unknown"}, "still pending"),
        ({"State": "CANCELLED by 1", "Start": "None"}, "cancelled before it started"),
        ({"State": "CANCELLED by 1", "Start": T + 65}, "cancelled before it started"),
        ({"State": "DEADLINE", "Start": "None"}, "never started"),
        ({"End": T}, "ended before it started"),
        ({"NCPUS": "many"}, "unreadable ncpus"),
        ({"Start": "soon"}, "unreadable start"),
        ({"JobID": "1.2E+07"}, "unreadable jobid"),
        ({"JobID": "7_x"}, "unreadable jobid"),
        ({"User": "a|b|c", "NCPUS": "2|3"}, "more cells than columns"),
    ],
)
def test_rows_that_are_no_jobs_are_counted(read, cells, reason):
    history = read([JOB | {"JobID": 1}, JOB | cells])
    assert (len(history.jobs), counts(history), history.skipped[reason].first_line) == (1, {reason: 1}, 3)


def test_a_step_that_a_spreadsheet_made_a_number(read):
    step = JOB | {"User": "", "Partition": "", "Timelimit": "", "Submit": T + 5}
    history = read([JOB, step | {"JobID": "7.batch"}, step, step | {"JobID": "7.1"}])
    assert (len(history.jobs), history.skipped) == (1, {})


def test_overlapping_exports_wrapped_ids_and_requeues(read):
    running = JOB | {"State": "RUNNING", "End": "Unknown", "Elapsed": "00:00:10"}
    later = {name: JOB[name] + 100 for name in ("Submit", "Eligible", "Start", "End")}
    ended = JOB | {"Elapsed": "00:01:00"}
    history = read(table([running]) + table([ended, ended | later]) + table([ended]))
    assert history.jobs.select("submit", "run", "status").rows() == [
        (T, 60, "completed"),
        (T + 100, 60, "completed"),
    ]
    assert counts(history) == {"repeated in an overlapping export": 2}


def test_a_job_that_slurm_lost_ends_at_its_limit(read):
    lost = JOB | {"State": "RUNNING", "End": "Unknown", "Elapsed": "90-00:00:00"}
    assert read([lost]).jobs["run"].to_list() == [3600]


def test_a_job_that_slurm_lost_long_ago_does_not_stretch_the_history(read):
    long_ago = dict.fromkeys(("Submit", "Eligible", "Start"), T - 10**7)
    history = read([JOB | long_ago | {"JobID": 1, "State": "RUNNING", "End": "Unknown"}, JOB])
    assert history.jobs["job_id"].to_list() == [7]
    assert counts(history) == {"lost by Slurm before the export's period": 1}


@pytest.mark.parametrize("name", ["a", "a b", "a|b"])
def test_commas_in_lists_shift_no_cell_when_the_name_comes_last(read, name):
    moved = [{key: cell for key, cell in job.items() if key != "JobName"} | {"JobName": name} for job in PAIR]
    assert read(table(moved, ",")).jobs.to_dicts() == read(PAIR).jobs.to_dicts()


@pytest.mark.parametrize("seed", range(12))
def test_bare_commas_between_columns_in_any_order(read, seed):
    jobs = [job | {"Comment": "c", "WorkDir": "/h"} for job in PAIR]
    names = random.Random(seed).sample(list(jobs[0]), len(jobs[0]))
    if seed == 0:
        names = list(dict.fromkeys(["NodeList", "Partition", "AllocTRES", *names]))
    shuffled = [{name: job[name] for name in names} for job in jobs]
    assert read(table(shuffled, ",")).jobs.to_dicts() == read(PAIR).jobs.to_dicts()


def test_nodes_are_counted_in_their_list(read):
    jobs = [JOB | {"NodeList": "n[1,3-5],g1"}, JOB | {"JobID": 8, "NodeList": "n1"}]
    assert read(jobs).jobs["nodes"].to_list() == [5, 1]


def test_columns_whose_lack_changes_the_figures_are_named(read):
    bare = {name: JOB[name] for name in ("JobID", "Submit", "Start", "End", "State")} | {"ReqCPUS": 3}
    history = read([bare | {"ReqMem": "1G"}])
    assert history.jobs["cpus"].to_list() == [3]
    lacking = [notice.split()[4] for notice in history.notices]
    assert lacking == ["Eligible,", "AllocTRES,", "NCPUS,", "NNodes,"]
    assert not read(PAIR).notices


@pytest.mark.parametrize("zone", ["America/Chicago", "Europe/Berlin", "Australia/Sydney"])
def test_years_of_local_times(read, zone):
    zone, submits = ZoneInfo(zone), range(T, T + 730 * 86_400, 20_000)
    hours = range(T - T % 3600, submits[-1], 3600)
    changes = [t for t in hours if local(t, zone, "%z") != local(t - 3600, zone, "%z")]
    submits = sorted({*submits[::20], *(t + off for t in changes for off in range(-5000, 5000, 700))})
    times = ({"Submit": t, "Eligible": t, "Start": t + 9, "End": t + 2009} for t in submits)
    jobs = [JOB | each | {"JobID": n, "ElapsedRaw": 2000} for n, each in enumerate(times)]
    found = read([with_text_times(job, zone) for job in jobs]).jobs
    off = found["submit"][0] - T  # Chicago changes its clocks as New York does
    assert found.select(pl.col("submit", "start") - off).rows() == [(t, t + 9) for t in submits]


def test_a_job_that_seems_to_end_before_it_starts_shows_the_zone(read):
    change = 1_698_541_200
    short = JOB | dict.fromkeys(("Submit", "Eligible", "Start"), change - 60) | {"End": change + 60}
    jobs = [short, short | {"JobID": 8, "End": change + 7200}]
    history = read([with_text_times(job, ZoneInfo("Europe/Berlin")) for job in jobs])
    assert history.jobs["run"].to_list() == [120, 7260]


def test_a_job_that_must_spread_over_other_nodes_is_counted(save):
    cluster = Cluster(tuple(Node(f"n{n}", {"cpus": 4}) for n in range(4)))
    replay = slotwise.replay(save([JOB | {"NCPUS": 16, "NNodes": 2}]), cluster=cluster)
    assert "Jobs that no longer fit on as many nodes as they had may take any number: 1." in replay.notices


@pytest.mark.parametrize("is_told", [True, False])
@pytest.mark.parametrize("change", [1_698_541_200, 1_711_846_800])
def test_times_through_a_change_of_clocks(read, change, is_told):
    zone, submits = ZoneInfo("Europe/Berlin"), range(change - 9000, change + 9000, 700)
    times = [{"Submit": t, "Eligible": t, "Start": t + 1000, "End": t + 3000} for t in submits]
    jobs = [
        with_text_times(JOB | each | {"JobID": n, "ElapsedRaw": 2000}, zone) for n, each in enumerate(times)
    ]
    found = read(jobs, zone if is_told else None).jobs
    assert found.select("submit", "start", "run").rows() == [(t, t + 1000, 2000) for t in submits]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (fixed([JOB | {"User": "alexandra_m"}], 10), "3: sacct has cut the user 'alexandra\\+'"),
        (fixed([JOB | {"AllocTRES": "billing=1,cpu=1"}], 10), "cut the alloctres"),
        (fixed([with_text_times(JOB)], 10), "cut the submit"),
        (table([JOB]).partition("\n")[2], "no header names its columns"),
        (table([JOB | {"Cluster": "a"}, JOB | {"Cluster": "b"}]), "sacct -M a"),
        (sheet([JOB | {"Submit": "01/02/2024 10:00"}]), "day or the month first"),
        ('{"jobs": [{"job_id": 1, "job_state": "RUNNING"}]}', "not the JSON of sacct"),
        ('{"jobs": [{"job_id": 1', "cut short"),
        ('{"jobs": [], "errors": [{"description": "no database"}]}', "no database"),
        ("JobId=1 UserId=a(1) GroupId=a(1) Name=x JobState=FAILED\n", "too old"),
    ],
)
def test_refusals(read, content, problem):
    with pytest.raises(InputError, match=problem):
        read(content)


def test_cut_cells_that_lose_nothing(read):
    step = JOB | {"JobID": "7.interactive", "User": "", "NodeList": "n1"}
    history = read(fixed([JOB | {"State": "CANCELLED by 12", "NodeList": "node[001-100]"}, step], 10))
    assert history.jobs["status"].to_list() == ["cancelled"]
    assert "used_hosts" not in history.jobs


def test_json_before_numbers_were_wrapped(read):
    time = {"submission": T, "eligible": T, "start": T + 5, "end": T + 65, "elapsed": 60, "limit": 0xFFFFFFFE}
    job = {
        "job_id": 9,
        "user": None,
        "association": {"user": "ann"},
        "state": {"current": "COMPLETED"},
        "time": time,
        "array": {"job_id": 7, "task_id": 0},
        "het": {"job_id": 0, "job_offset": None},
        "tres": {"allocated": [{"type": "cpu", "name": None, "id": 1, "count": 2}]},
    }
    never = job | {"time": time | {"start": 0xFFFFFFFE}, "state": {"current": "CANCELLED"}}
    history = read("\n".join(json.dumps({"meta": {}, "jobs": [each]}, indent=2) for each in (job, never)))
    assert history.jobs.select("job_id", "task", "user", "cpus", "limit").rows() == [(7, 0, "ann", 2, None)]
    assert counts(history) == {"cancelled before it started": 1}


@pytest.mark.parametrize("content", [table([JOB]).partition("\n")[0], '{"jobs": []}'])
def test_an_export_without_jobs(read, content):
    assert read(content).jobs.is_empty()


def test_slotwises_own_table_is_not_taken_for_sacct(read):
    assert read("JobID,Submit,Elapsed,NCPUS\na,0,45m,2\n").format == "csv"


@pytest.mark.parametrize("suffix", [None, "csv", "parquet", "swf", "trace"])
def test_waits_count_from_eligible(save, tmp_path, suffix):
    path = save([JOB | {"Eligible": T + 3}])
    if suffix:
        path = slotwise.convert(path, tmp_path / f"out.{suffix}").out
    assert slotwise.stats(path).summary.max_wait == 2
    assert slotwise.replay(path, procs=2).jobs.select(pl.col("start") - T).item() == 3


def test_a_job_keeps_its_cpus_past_its_limit_as_far_as_its_partition_allows(save):
    late = JOB | {"End": T + 95, "Timelimit": "00:01:00", "State": "TIMEOUT"}
    path = save([late, late | {"JobID": 8, "Partition": "short"}])
    partitions = (Partition("batch", frozenset("a")), Partition("short", frozenset("a"), 70))
    result = slotwise.replay(path, cluster=Cluster((Node("a", {"cpus": 4}),), partitions=partitions))
    assert (result.jobs["end"] - result.jobs["start"]).to_list() == [90, 70]


@pytest.mark.parametrize(
    "held",
    [
        "cpu=40,mem=4001M,node=3",
        "cpu=23,node=3",
        "cpu=39,mem=24000M,node=3",
        "cpu=40,gres/gpu=4,mem=9G,node=3",
    ],
)
def test_a_job_runs_on_the_unequal_nodes_that_it_had(save, held):
    sizes = {"a": (16, 2), "b": (16, 2), "c": (8, 0)}
    nodes = tuple(Node(name, {"cpus": c, "gpus": g, "memory": 8000}) for name, (c, g) in sizes.items())
    result = slotwise.replay(save([JOB | {"AllocTRES": held}]), cluster=Cluster(nodes))
    assert set(result.jobs["hosts"].item().split(",")) == set(sizes)
