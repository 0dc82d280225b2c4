"""A period's usage, by month and by name, and its waste."""

import random
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

import polars as pl
import pytest

import slotwise
from slotwise.model.cluster import Cluster, Node
from slotwise.simulator import compare, mending
from slotwise.slurm.sacct.steps import NO_TASKS
from tests.report.reading import Read

HOUR, DAY = 3600, 86_400
NOVEMBER = 1730419200
NODE = Cluster((Node("n", {"cpus": 16, "memory": 64_000, "gpus": 4}),))
SACCT = """\
JobID|User|Account|Submit|Start|End|ElapsedRaw|State|NNodes|NCPUS|NodeList
1|ann|bio|2024-10-25T00:00:00|2024-10-25T00:00:00|2024-11-15T00:00:00|1814400|COMPLETED|1|10|n1
2|bo|chem|2024-11-01T00:00:00|2024-11-01T00:00:00|2024-11-30T00:00:00|2505600|COMPLETED|1|10|n2
3|bo|chem|2024-11-15T00:00:00|2024-11-15T00:00:00|2024-12-01T00:00:00|1382400|COMPLETED|1|10|n1
4|cy|phys|2024-11-30T00:00:00|2024-11-30T00:00:00|2024-12-21T00:00:00|1814400|COMPLETED|1|10|n2
"""


def hours(rows, kind):
    return {row[kind]: row["cpu_seconds"] / HOUR for row in rows}


@pytest.fixture
def sacct(tmp_path):
    (path := tmp_path / "sacct.txt").write_text(SACCT)
    return path


def test_a_month_has_the_parts_of_the_jobs_that_lie_in_it(cli, sacct):
    words = ("stats", sacct, "--since", "2024-11-01", "--until", "2024-12-01")
    document = cli(*words, "--json").json
    assert (document["utilization"], document["cpu_seconds"], document["jobs"]) == (1, 14_400 * HOUR, 3)
    for part in ("usage", "profile"):
        assert hours(document[part]["by_account"], "account") == {"chem": 10_800, "bio": 3360, "phys": 240}
    assert hours(document["by_user"], "user") == {"bo": 10_800, "ann": 3360, "cy": 240}
    assert "3 jobs over 30d 00h (November 2024, UTC)" in cli(*words).out


def test_a_period_without_an_end_says_so(sacct):
    result = slotwise.stats(sacct, since="2024-11-01")
    assert result.summary.utilization == 1
    assert any("Jobs ran on for 21d 00h" in notice for notice in result.notices)


def test_a_period_in_which_no_job_was_submitted(cli, sacct, tmp_path):
    words = ("stats", sacct, "--since", "2024-12-02", "--until", "2024-12-12", "--procs", 20)
    document = cli(*words, "--json").json
    assert (document["jobs"], document["cpu_seconds"], document["utilization"]) == (0, 2400 * HOUR, 0.5)
    assert "2,400 cpu hours" in cli(*words, "--report", tmp_path / "out.html").out


def test_time_that_the_history_cannot_cover_is_not_idle(sacct):
    far = slotwise.stats(sacct, since="2020-01-01", until="2030-01-01")
    assert (far.usage.start, far.usage.end) == (NOVEMBER - 7 * DAY, NOVEMBER + 50 * DAY)
    near = slotwise.stats(sacct, since="2024-12-01", until="2024-12-31", procs=10)
    assert near.summary.utilization == pytest.approx(2 / 3)
    assert any("no job after 2024-12-21" in notice for notice in near.notices)


def test_dates_beside_unix_times_are_this_machines(tmp_path, east_of_utc):
    (path := tmp_path / "sacct.txt").write_text(
        f"JobID|Submit|Start|ElapsedRaw|NCPUS|NNodes\n1|{NOVEMBER - DAY}|{NOVEMBER - DAY}|{2 * DAY}|1|1\n"
    )
    assert slotwise.stats(path, until="2024-11-01").summary.cpu_seconds == 22 * HOUR


@pytest.mark.parametrize("seed", range(5))
def test_usage_is_the_sum_over_the_periods_hours(seed):
    dice, zone = random.Random(seed), ZoneInfo("America/Chicago")
    rows = []
    for job in range(60):
        submit = NOVEMBER + HOUR * dice.randrange(-900, 1500)
        times = (submit, submit + HOUR * dice.randrange(50), HOUR * dice.randint(1, 900))
        rows.append(
            (job, *times, dice.randint(1, 8), dice.choice([None, 1, 2]), dice.choice(["a", "b", None]))
        )
    jobs = pl.DataFrame(rows, ["job_id", "submit", "start", "run", "cpus", "gpus", "account"], orient="row")
    since, until = (NOVEMBER + HOUR * dice.randrange(*span) for span in ((-500, 0), (800, 1400)))
    cpus, gpus, accounts = Counter(), Counter(), Counter()
    for _, _, start, run, width, cards, account in rows:
        for hour in range(max(start, since), min(start + run, until), HOUR):
            month = f"{datetime.fromtimestamp(hour, zone):%Y-%m}"
            cpus[month] += width * HOUR
            gpus[month] += (cards or 0) * HOUR
            accounts[account] += width * HOUR
    result = slotwise.stats(jobs, procs=99, since=since, until=until, settings={"timezone": zone.key})
    months = result.usage.by_month
    assert dict(months["month", "cpu_seconds"].rows()) == cpus
    assert dict(months["month", "gpu_seconds"].rows()) == gpus
    assert dict(result.usage.by_account["account", "cpu_seconds"].rows()) == accounts
    assert months["jobs"].sum() == result.summary.jobs == sum(since <= row[1] < until for row in rows)
    assert result.summary.by_size["cpu_seconds"].sum() == result.summary.cpu_seconds == cpus.total()
    assert result.summary.utilization == pytest.approx(cpus.total() / 99 / (until - since))
    busy = months["cpu_seconds"] / 99 / (months["end"] - months["start"])
    assert months["utilization"].to_list() == pytest.approx(busy.to_list())


def test_the_report_draws_the_months(cli, sacct, tmp_path):
    assert "2024-10*" in cli("stats", sacct, "--report", tmp_path / "out.html").out
    assert "Use by month" in Read(tmp_path / "out.html").text


# Waste

HEADER = (
    "JobID|User|Submit|Start|End|NNodes|NCPUS|TimelimitRaw|State|TotalCPU|ReqMem|MaxRSS|NTasks|TRESUsageInTot"
)


def with_steps(folder, steps, nodes=1, state="COMPLETED", header=HEADER):
    """One job of an hour with 8 cpus and 64 GB. A step is its name, start, end, MaxRSS, tasks and total."""
    lines = [f"1|ann|{NOVEMBER}|{NOVEMBER}|{NOVEMBER + HOUR}|{nodes}|8|120|{state}|01:00:00|64G|||"]
    for name, start, end, largest, tasks, total in steps:
        usage = f"{largest}|{tasks}|{total and f'cpu=00:10:00,mem={total},vmem=99G'}"
        lines.append(f"1.{name}||{NOVEMBER}|{NOVEMBER + start}|{NOVEMBER + end}|1|8||COMPLETED|||{usage}")
    width = header.count("|") + 1
    (path := folder / "steps.txt").write_text(
        "\n".join([header, *("|".join(n.split("|")[:width]) for n in lines)])
    )
    return slotwise.stats(path, cluster=NODE)


BATCH = ("batch", 0, HOUR, "1G", 1, "")


@pytest.mark.parametrize(
    ("steps", "nodes", "gigabytes"),
    [
        ([BATCH], 1, 1),
        ([BATCH], 2, 2),
        ([BATCH, ("0", 0, HOUR, "2G", 8, "")], 2, 17),
        ([BATCH, ("0", 0, HOUR, "1M", "2K", "")], 2, 3),
        ([BATCH, ("0", 0, HOUR, "2097152K", 8, "5G")], 2, 6),
        ([BATCH, ("0", 0, 1800, "4G", 1, ""), ("1", 1800, HOUR, "6G", 1, "")], 1, 7),
        ([BATCH, ("0", 0, 1801, "4G", 1, ""), ("1", 1800, HOUR, "6G", 1, "")], 1, 11),
        ([BATCH, ("0", 0, 5, "0", 1, ""), ("1", 5, HOUR, "6G", 1, "")], 1, 7),
        ([BATCH, ("0", 0, HOUR, "40G", 4, "")], 1, 64),
        ([BATCH, ("0", 0, HOUR, "0", 8, "")], 1, None),
        ([("batch", 0, HOUR, "0", 1, "")], 1, None),
    ],
    ids=[
        *(
            "a script",
            "a script on two nodes",
            "tasks",
            "many tasks",
            "their total",
            "steps in turn",
            "steps at once",
        ),
        *("a short step", "never over the request", "a long step not sampled", "nothing sampled"),
    ],
)
def test_the_memory_that_a_jobs_steps_used(tmp_path, steps, nodes, gigabytes):
    memory = with_steps(tmp_path, steps, nodes).waste.memory
    assert (memory.efficiency, memory.coverage) == (
        (pytest.approx(gigabytes / 64), 1) if gigabytes else (None, 0)
    )


def test_without_the_count_of_tasks_waste_is_not_overstated(tmp_path):
    result = with_steps(tmp_path, [BATCH, ("0", 0, HOUR, "2G", 1, "")], header=HEADER.partition("|NTasks")[0])
    assert result.waste.memory.efficiency == 17 / 64
    assert NO_TASKS in result.notices


def test_the_largest_waste_is_the_larger_share_of_the_cluster(tmp_path):
    result = with_steps(tmp_path, [BATCH])
    waste = result.waste
    assert (waste.cpus.unused, waste.cpus.cluster_share) == (7 * HOUR, 7 / 16)
    assert (waste.limit.unused, waste.limit.efficiency) == (8 * HOUR, 0.5)
    assert (waste.largest.user, waste.largest.request) == ("ann", "memory")
    assert "user ann used 1.6% of what they asked for, and left 63 GB hours unused" in result.answer
    assert not result.lacking


def test_a_job_that_still_runs_shows_no_waste(tmp_path):
    result = with_steps(tmp_path, [BATCH], state="RUNNING")
    assert result.waste.largest is None
    assert "without -X and with the fields TotalCPU,MaxRSS,NTasks,TRESUsageInTot" in result.lacking


def test_waste_counts_within_the_period_and_says_what_it_covers():
    rows = [(1, 0, 200, 4, 200.0, "ann"), (2, 100, 100, 12, None, "bo")]
    jobs = pl.DataFrame(rows, ["job_id", "submit", "run", "cpus", "cpu_seconds", "user"], orient="row")
    waste = slotwise.stats(jobs.with_columns(start="submit"), procs=16, since=100, until=150).waste
    assert waste.cpus == (200, 150, 0.25, 0.25, 150 / 800)
    assert waste.by_user["user", "cpus_coverage"].rows() == [("ann", 1), ("bo", 0)]


def test_htcondor_and_swf_tell_the_memory_used(tmp_path):
    ad = {"QDate": NOVEMBER, "JobStartDate": NOVEMBER, "RemoteWallClockTime": 100, "JobStatus": 4}
    ad |= {
        "RequestMemory": 4000,
        "MemoryUsage": "((ResidentSetSize + 1023) / 1024)",
        "ResidentSetSize": 1024_000,
    }
    (tmp_path / "ads").write_text("".join(f"{name} = {value}\n" for name, value in ad.items()))
    (tmp_path / "swf").write_text(
        "; MaxProcs: 8\n\n1 0 0 100 4 50 256000 4 100 1024000 1 1 1 -1 -1 -1 -1 -1\n"
    )
    (tmp_path / "copied").write_text("1 0 0 100 4 50 2048 4 100 2048 1 1 1 -1 -1 -1 -1 -1\n")
    assert slotwise.stats(tmp_path / "copied").waste.memory.efficiency is None
    assert [slotwise.stats(tmp_path / name).waste.memory.efficiency for name in ("ads", "swf")] == [
        0.25,
        0.25,
    ]


def test_a_job_that_only_slept_wasted_its_cpus_if_it_was_watched():
    jobs = pl.DataFrame({"job_id": [1, 2], "used_memory_mb": [5, None]})
    jobs = jobs.with_columns(submit=0, start=0, run=10, cpus=1, cpu_seconds=0.0)
    cpus = slotwise.stats(jobs).waste.cpus
    assert (cpus.unused, cpus.coverage) == (10, 0.5)


def test_steps_whose_times_a_spreadsheet_rewrote(tmp_path):
    lines = ["JobID|User|Submit|Start|End|NCPUS|ReqMem|MaxRSS|NTasks"]
    times = "13.11.2024 10:00:01|13.11.2024 10:00:01|13.11.2024 11:00:01"
    lines += [f"1|ann|{times}|8|64G||", f"1||{times}|8||2G|4.0", f"1.1||{times}|8||2G|4.0"]
    (path := tmp_path / "saved.txt").write_text("\n".join(lines))
    assert slotwise.stats(path).waste.memory.efficiency == 0.25


# Mending it


@pytest.fixture(scope="module")
def hoarded():
    """Ann's jobs ask for most of the node's memory, and keep the others waiting."""
    dice = random.Random(0)
    rows = [
        (n, NOVEMBER + 600 * n, dice.randint(600, 2400), 2, dice.choice(["ann", "bo", "cy"]))
        for n in range(150)
    ]
    jobs = pl.DataFrame(rows, ["job_id", "submit", "run", "cpus", "user"], orient="row").with_columns(
        memory_mb=pl.when(user="ann").then(60_000).otherwise(8000), used_memory_mb=7900, limit=2400
    )
    return jobs.with_columns(start=slotwise.replay(jobs, cluster=NODE).jobs["start"])


def test_mending_is_what_compare_says(hoarded):
    result = slotwise.stats(hoarded, cluster=NODE)
    [scenario] = slotwise.compare(
        hoarded, result.what_if.scenario, cluster=NODE, shakes=mending.SHAKES
    ).scenarios
    assert (result.what_if.scenario, result.what_if.changes) == (
        "jobs.user.ann.memory=used",
        scenario.changes,
    )
    assert "everyone's mean wait would fall: -100%, likely" in result.to_dict()["what_if"]["answer"]


def test_a_long_history_is_cut_down_and_a_large_cluster_needs_asking(hoarded, monkeypatch):
    monkeypatch.setattr(mending, "STRETCH", 40)
    result = slotwise.stats(hoarded, cluster=NODE)
    assert (result.what_if.jobs, result.what_if.until - result.what_if.since) == (40, 39 * 600 + 1)
    assert "not of the whole period" in result.mending_words
    monkeypatch.setattr(mending, "FEW_JOB_NODES", 0)
    monkeypatch.setattr(mending, "PATIENCE", 3600)
    assert slotwise.stats(hoarded, cluster=NODE).what_if == result.what_if
    for bound in ("PATIENCE", "MOST_JOB_NODES"):
        with monkeypatch.context() as patch:
            patch.setattr(mending, bound, 0)
            assert slotwise.stats(hoarded, cluster=NODE).what_if.problem == mending.TOO_LARGE


def test_mending_is_lazy_optional_and_cannot_fail_the_report(hoarded, cli, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(compare, "run_comparison", lambda *_, **__: calls.append(1) or 1 / 0)
    hoarded.write_csv(path := tmp_path / "jobs.csv")
    assert slotwise.stats(path, procs=4).waste.largest
    assert cli("stats", path, "--procs", 4, "--no-what-if", "--json").json["what_if"] is None
    assert not calls
    what_if = cli("stats", path, "--procs", 4, "--what-if", "--json").json["what_if"]
    assert "the comparison failed" in what_if["problem"]
    assert what_if["command"] == f"slotwise compare {path} --procs 4 --vs jobs.user.ann.memory=used"
