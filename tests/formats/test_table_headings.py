"""The headings of published job tables, and `--column`. The rows are made up."""

import json

import polars as pl
import pytest

import slotwise
from slotwise.errors import InputError

T = 1_715_000_000
SUBMIT, START, END = "2024-05-06 12:53:20", "2024-05-06 12:53:50", "2024-05-06 13:03:50"
JOB = {"job_id": 7, "submit": T, "start": T + 30, "run": 600, "cpus": 8}


@pytest.fixture
def save(tmp_path):
    def save(text):
        (tmp_path / "jobs.csv").write_text(text)
        return tmp_path / "jobs.csv"

    return save


def job_of(history):
    (job,) = history.jobs.drop("line").to_dicts()
    return job


# Each has its headings, a row, and what that says beyond JOB.
PUBLISHED = {
    "ALCF": (
        "JOB_NAME,COBALT_JOBID,QUEUED_TIMESTAMP,START_TIMESTAMP,END_TIMESTAMP,USERNAME_GENID,PROJECT_NAME_GENID,"
        "QUEUE_NAME,WALLTIME_SECONDS,RUNTIME_SECONDS,NODES_USED,NODES_REQUESTED,CORES_USED,CORES_REQUESTED,"
        "QUEUED_WAIT_SECONDS,USED_CORE_HOURS",
        f"7.theta,7,{SUBMIT},{START},{END},11,12,debug,3600.0,600.0,2.0,1.0,8.0,4.0,30,1.3",
        {"job_id": "7.theta", "user": "11", "account": "12", "partition": "debug", "limit": 3600}
        | {"nodes": 2, "asked_cpus": 4},
    ),
    "Eagle": (
        "job_id,user,qos,wallclock_req,nodes_req,processors_req,gpus_req,mem_req,submit_time,start_time,"
        "end_time,run_time,state,work_dir",
        f"7,u,high,3600.0,2,8,1,9000.0,{SUBMIT},{START},{END},600.0,COMPLETED,w",
        {"user": "u", "qos": "high", "limit": 3600, "nodes": 2, "gpus": 1, "memory_mb": 9000}
        | {"status": "completed"},
    ),
    "Kestrel": (
        "id,job_id,user_hash,submit_time,start_time,end_time,processors_req,processors_used,memory_req,"
        "wallclock_req,wallclock_used,gpus_requested,nodelist",
        f"x,7,u,{SUBMIT}+00:00,{START}+00:00,{END}+00:00,1,8,2G,0 days 01:00:00,00:10:00,1,\"['a1', 'a2']\"",
        {"user": "u", "asked_cpus": 1, "memory_mb": 2048, "limit": 3600, "gpus": 1, "used_hosts": "a1,a2"},
    ),
    "PM100": (
        "job_id,user_id,submit_time,eligible_time,start_time,end_time,run_time,time_limit,nodes,req_nodes,"
        "cores_allocated,num_cores_req,num_cores_alloc,num_nodes_req,num_nodes_alloc,num_gpus_alloc,mem_alloc",
        f"7,5,{SUBMIT},2024-05-06 12:53:30,{START},{END},600,60,[3 4],,{{}},8,8,2,2,4,10",
        {"user": "5", "queued": T + 10, "earliest_start": T + 10, "limit": 3600, "nodes": 2, "gpus": 4}
        | {"memory_mb": 10240},
    ),
    "F-DATA": (
        "jid,usr,cnumr,cnumat,nnumr,nnuma,adt,sdt,edt,elpl,duration,exit state,mszl",
        f"7,u,8,8,2,2,{SUBMIT}+00,{START}+00,{END}+00,3600.0,600.0,failed,1.8e19",
        {"user": "u", "nodes": 2, "limit": 3600, "status": "failed"},
    ),
    "Helios": (
        "job_id,user,vc,gpu_num,cpu_num,node_num,state,submit_time,start_time,end_time,duration,queue",
        f"7,u,v,4,8,1,CANCELLED,{SUBMIT},{START},{END},600,30",
        {"user": "u", "gpus": 4, "nodes": 1, "status": "cancelled"},
    ),
    "Alibaba": (
        "name,cpu_milli,memory_mib,num_gpu,gpu_milli,creation_time,deletion_time,scheduled_time",
        f"7,7500,100,1,460,{T},{T + 630},{T + 30}",
        {"memory_mb": 100, "gpus": 1},
    ),
    "XDMoD": (
        "Local Job Id,User,Submit Time (Timestamp),Start Time (Timestamp),End Time (Timestamp),Nodes,Cores,"
        "Memory Used,Wall Time,Wait Time,Core Time",
        f"7,u,{T},{T + 30},{T + 630},2,8,123,600,30,4800",
        {"user": "u", "nodes": 2},
    ),
    "SWF": (
        "Job Number,Submit Time,Wait Time,Run Time,Number of Allocated Processors,Used Memory,"
        "Requested Number of Processors,Requested Time,Requested Memory,User ID,Queue Number",
        f"7,{T},30,600,16,5,8,3600,1536,3,2",
        {"allocated_cpus": 16, "limit": 3600, "memory_mb": 12, "user": "3", "class": "2"},
    ),
    "GWF": (
        "JobID,SubmitTime,WaitTime,RunTime,NProcs,ReqNProcs,ReqTime,ReqMemory,UserID",
        f"7,{T},30,600,8,-1,3600,-1,U3",
        {"allocated_cpus": 8, "limit": 3600, "user": "U3"},
    ),
    "Batsim": (
        "job_id,submission_time,requested_number_of_resources,requested_time,starting_time,execution_time,"
        "finish_time,waiting_time,allocated_resources",
        f"7,{T}.0,8,3600.0,{T + 30}.0,600.0,{T + 630}.0,30.0,0-7",
        {"limit": 3600},
    ),
    "PBS's attributes": (
        "jobid,qtime,start,end,Resource_List.ncpus,Resource_List.walltime,"
        "resources_used.walltime,Resource_List.mem",
        f"7,{T},{T + 30},{T + 630},8,01:00:00,00:10:00,4gb",
        {"limit": 3600, "memory_mb": 4096},
    ),
    "Grid Engine's fields": (
        "job_number,owner,submission_time,start_time,end_time,ru_wallclock,slots,qname",
        f"7,u,{T},{T + 30},{T + 630},600,8,all.q",
        {"user": "u", "partition": "all.q"},
    ),
    "units in the headings": (
        "JobNumber,submit_ms,Wait (min),RuntimeHours,numCores,time_limit_min,mem_gb",
        f"7,{T}000,0.5,0.1666666666,8,60,1.5",
        {"limit": 3600, "memory_mb": 1536},
    ),
    "walltime beside a start and an end": (
        "job_id,submit_time,start_time,end_time,walltime_minutes,n_cpus",
        f"7,{T},{T + 30},{T + 630},60,8",
        {"limit": 3600},
    ),
    "walltime that repeats the run time": (
        "job_id,submit_time,start_time,end_time,walltime,n_cpus",
        f"7,{T},{T + 30},{T + 630},599,8",
        {},
    ),
    "walltime beside a limit": (
        "job_id,submit_time,start_time,walltime,req_walltime,n_cpus",
        f"7,{T},{T + 30},600,3600,8",
        {"limit": 3600},
    ),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_published_table_is_read_in_its_own_units(save, name):
    header, row, more = PUBLISHED[name]
    path = save(f"{header}\n{row}\n")
    assert job_of(slotwise.read(path)) == JOB | more
    assert job_of(slotwise.read(pl.read_csv(path, try_parse_dates=name != "Kestrel"))) == JOB | more


def test_a_time_in_1970_is_a_start_that_never_came(save):
    history = slotwise.read(
        save(f"id,time_submit,time_start,time_end,num_cpus\n1,{T},0,{T},1\n2,{T},{T},{T + 5},1\n")
    )
    assert (history.jobs["run"].to_list(), list(history.skipped)) == ([5], ["no run time"])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("id,submit,walltime,cores\n1,0,5,1", "--column run=walltime or --column limit=walltime"),
        ("id,submit,run,num_cpus,n_cores\n1,0,5,1,1", r"stands for cpus \(num_cpus, n_cores\)"),
        ("id,submit,run,num_cpus,time_limit\n1,0,3000,1,60", "--column limit=time_limit:min"),
        (f"id,submit,run,num_cpus\n1,{T}000,5,1", "--column submit=submit:ms"),
        ("id,submit,start,end,duration,num_cpus\n1,0,0,3600,60,1", "--column run=duration:min"),
        (f"id,queued_time,start,run,num_cpus\n1,30,{T},5,1", "queued_time lies decades before the start"),
        ("id,submit,run,num_nodes\n1,0,5,1", "no column cpus.*--column cpus=HEADING.*num_nodes"),
    ],
)
def test_what_has_two_readings_is_refused_with_the_option_that_settles_it(save, text, problem):
    with pytest.raises(InputError, match=problem):
        slotwise.read(save(text))


def test_memory_without_a_unit_is_not_guessed(save):
    path = save("id,submit,run,num_cpus,req_mem\n1,0,5,1,4\n")
    history = slotwise.read(path)
    assert "memory_mb" not in history.jobs
    assert "--column memory_mb=req_mem:MB" in history.notices[0]
    assert slotwise.read(path, columns={"memory": "req_mem:GB"}).jobs["memory_mb"].item() == 4096


@pytest.mark.parametrize(
    ("headings", "cells", "added"),
    [
        (
            "walltime,queue,wait,num_gpus",
            "900,q,3,4",
            {"limit": 900, "partition": "q", "start": 3, "gpus": 4},
        ),
        ("walltime,req_time,mem_gb", "500,900,2", {"limit": 900, "memory_mb": 2048}),
        ("gpus,num_gpus,start,wait,num_cpus", "1,2,3,4,5", {"gpus": 1, "start": 3}),
    ],
)
def test_published_headings_add_what_slotwises_own_table_lacks(save, headings, cells, added):
    history = slotwise.read(save(f"job_id,submit_time,runtime,ncpus,{headings}\n1,0,600,1,{cells}\n"))
    assert job_of(history) == {"job_id": 1, "submit": 0, "run": 600, "cpus": 1} | added
    assert not history.notices


@pytest.mark.parametrize(
    ("headings", "cells", "notice"),
    [
        ("cpus,num_gpus,n_gpus", "1,2", "--column gpus=num_gpus or --column gpus=n_gpus"),
        ("cpus,walltime", "10", "--column limit=walltime:min"),
        ("cpus,req_mem", "4", "--column memory_mb=req_mem:MB"),
        ("cpus,gpu_req", "A100", "gpu_req is not read"),
        ("num_cpus,nodes_used", "n[1-2]", "nodes_used is not read"),
    ],
)
def test_a_column_that_is_not_what_its_heading_suggests_costs_no_job(save, headings, cells, notice):
    history = slotwise.read(save(f"job_id,submit,run,{headings}\n1,0,600,1,{cells}\n"))
    assert job_of(history) == {"job_id": 1, "submit": 0, "run": 600, "cpus": 1}
    assert history.no_effect == tuple(headings.split(",")[1:])
    assert notice in history.notices[0]


def test_a_table_without_ids_is_numbered_on_request(save):
    path = save("submit_time,run_time,ncpus\n0,5,1\n0,5,1\n")
    with pytest.raises(InputError, match=r"by their lines with --column job_id=\."):
        slotwise.read(path)
    assert slotwise.read(path, columns={"job_id": ""}).jobs["job_id"].to_list() == [2, 3]


@pytest.mark.parametrize(("cpus", "format"), [("ncpus", "sacct"), ("cpus", "csv")])
def test_slurms_steps_are_no_jobs_under_slotwises_headings(save, cpus, format):
    rows = "".join(f"{job},{SUBMIT},{START},{END},2\n" for job in ("1", "1.extern", "2"))
    path = save(f"job_id,submit,start,end,{cpus}\n{rows}")
    assert slotwise.read(path).format == format
    for source in (path, pl.read_csv(path, infer_schema=False)):
        assert slotwise.read(source).jobs["job_id"].to_list() == [1, 2]


@pytest.mark.parametrize(("zeros", "memory"), [(3, "4.000M"), (6, "4 000 MB"), (9, "4,000.00M")])
def test_sacct_with_finer_times_and_marks_in_its_sizes(save, zeros, memory):
    times = "|".join(f"{time}{'0' * zeros}" for time in (T, T + 30, T + 630))
    history = slotwise.read(save(f"JobID|Submit|Start|End|NCPUS|ReqMem\n7|{times}|8|{memory}\n"))
    assert job_of(history).items() >= (JOB | {"memory_mb": 4000}).items()


def test_slurms_steps_are_no_jobs_under_other_headings(save):
    rows = "".join(f"{job},{T},60,5,2\n" for job in ("1", "1.batch", "1.0", "2_1"))
    history = slotwise.read(save(f"JobID,SubmitTime,ElapsedRaw,TimelimitRaw,AllocCPUS\n{rows}"))
    assert history.jobs.select("job_id", "limit").rows() == [("1", 300), ("2_1", 300)]


OWN_WORDS = "Title\nnr;Eingang;Dauer;Knoten;limit\n1;0;2;4;x\n2;10;00:02:00;4;y\n"
COLUMNS = {"job_id": "nr", "submit": "eingang", "run": "Dauer:min", "cpus": "Knoten", "limit": ""}
FLAGS = [word for pair in COLUMNS.items() for word in ("--column", "=".join(pair))]


def test_column_maps_headings_with_units_and_leaves_others_out(save):
    history = slotwise.read(save(OWN_WORDS), columns=COLUMNS | {"nodes": "Knoten"})
    assert history.jobs.drop("line").rows() == [(1, 0, 120, 4, 4), (2, 10, 120, 4, 4)]
    assert history.no_effect == ("limit",)


def test_every_command_that_reads_a_history_takes_column(cli, save, tmp_path):
    path = save(OWN_WORDS)

    def answer(*words):
        outcome = cli(*words, *FLAGS, "--json")
        assert outcome.code == 0, outcome.err
        return json.loads(outcome.out)

    assert answer("replay", path, "--procs", 4)["mean_wait"] == 55
    assert answer("stats", path)["skipped"] == {"no start time": 2}
    assert answer("convert", path, tmp_path / "out.csv")["jobs"] == 2
    assert answer("compare", path, "--procs", 4, "--vs", "procs=8")["baseline"]["mean_wait"] == 55
    assert answer("why", 2, "--from", path, "--at", 20, "--procs", 4)["start"] == 120


@pytest.mark.parametrize(
    ("text", "columns", "problem"),
    [
        ("a,b,c,d\n1,0,5,1\n", {"submit": "b"}, "no column job_id or run or cpus"),
        (OWN_WORDS, {"nr": "job_id"}, "before the = stands one of Slotwise's columns"),
        (OWN_WORDS, COLUMNS | {"user": "Name"}, "no such column, only nr, Eingang"),
        (OWN_WORDS, COLUMNS | {"run": "Dauer:GB"}, "a time's unit is"),
        ("1 0 0 5 1 -1 -1 1 5 -1 1 1 1 1 1 1 -1 -1\n", {"cpus": "a"}, "CSV or Parquet table"),
        ("JobID|Submit|Start|End|AllocTRES\n1|1|1|2|cpu=1\n", {"user": "JobID"}, "sacct's own columns"),
    ],
)
def test_a_column_that_cannot_apply_is_refused(save, text, columns, problem):
    with pytest.raises(InputError, match=problem):
        slotwise.read(save(text), columns=columns)


@pytest.mark.parametrize("label", ["Total", "Summe"])
def test_a_row_of_totals_is_no_job(save, label):
    history = slotwise.read(save(f"job_id,submit,run,cpus\n1,5,60,2\n2,6,60,3\n{label},11,120,5\n"))
    assert (history.jobs["job_id"].to_list(), list(history.skipped)) == ([1, 2], ["a row of totals"])


def test_a_job_may_be_called_sum(save):
    assert len(slotwise.read(save("job_id,submit,run,cpus\nfit,5,60,2\nsum,5,60,2\n")).jobs) == 2


def test_an_accent_is_one_letter_however_it_is_stored(save):
    history = slotwise.read(save("job_id,submit,run,cpus,user\n1,0,1,1,b\u00f6\n2,0,1,1,bo\u0308\n"))
    assert history.jobs["user"].n_unique() == 1


@pytest.mark.parametrize("command", [["replay"], ["stats"], ["tune"], ["compare", "--vs", "policy=sjf"]])
def test_a_command_names_why_no_record_is_left(cli, save, command):
    outcome = cli(*command, save("job_id,submit,run,cpus,memory\n1,0,5,1,lots\n2,0,5,1,more\n"))
    assert outcome.code == 2
    assert "jobs.csv:2" in outcome.err
    assert "unreadable memory_mb" in " ".join(outcome.err.split())


def test_the_first_note_says_that_most_records_are_gone(save):
    result = slotwise.replay(save("job_id,submit,run,cpus\n1,0,5,1\n2,0,x,1\n3,0,x,1\n"), procs=1)
    assert "2 of 3" in result.notices[0]
    assert "unreadable run, first at line 3" in result.notices[0]
