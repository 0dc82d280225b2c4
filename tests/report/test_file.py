"""What a report says without JavaScript, and how it is written."""

import random
import re

import polars as pl
import pytest

import slotwise
from slotwise.report import charts
from slotwise.report.html import PathCutter
from tests.report.reading import HOSTILE, Read, hostile_history


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.html"


def short_behind_long():
    """Twenty times, two long jobs arrive and then a short one."""
    submit = [job // 3 * 9000 + job % 3 * 100 for job in range(60)]
    jobs = {"job_id": range(60), "submit": submit, "run": [1000, 900, 10] * 20}
    return pl.DataFrame(jobs).with_columns(cpus=4, limit="run")


def test_a_replay_gives_its_answer_first_and_its_account_last(cli, small_swf, out):
    assert cli("replay", small_swf, "--report", out, "--json").json["mean_wait"] == 30
    read = Read(out)
    order = [
        "3 jobs over 2m 30s (9 Sep 2001) on 4 cpus; 2 skipped",
        "jobs would wait 30s on average, with the cpus 82% busy",
        "Against what really happened (3 jobs): poor",
        "mean 3 1m 13s 30s -59%",
        "Each step is the mean over 1s",
        "1 record: no run time (first at line 6",
    ]
    places = [read.text.index(words) for words in order]
    assert places == sorted(places)
    assert ["Simulated", "66.7%", "30s", "0s", "1m 30s", "1m 30s", "1.60"] in read.rows
    assert ["2", "0.0%", "50.0%", "0.0", "37.7%", "1", "1m 30s", "1m 30s"] in read.rows
    assert read.charts["schedule"]["jobs"]["wait"] == [0, 0, 90]


def test_stats_reports_what_happened(cli, small_swf, out):
    assert cli("stats", small_swf, "--report", out).code == 0
    read = Read(out)
    assert "Jobs waited 1m 13s on average" in read.text
    [waits] = read.charts["waits"]["runs"]
    assert (waits["wait"], waits["share"]) == ([1, 90, 130], [0.33333, 0.66667, 1])
    [load] = read.charts["load"]["runs"]
    assert (load["used"]["cpus"][50], load["waiting"][50]) == (0.75, 2)


def test_a_comparison_leads_with_the_best_and_names_who_loses(cli, tmp_path, out):
    jobs = short_behind_long()
    jobs.write_csv(tmp_path / "jobs.csv")
    (tmp_path / "sjf.toml").write_text('[policy]\nname = "sjf"\n')
    scenarios = ["--vs", "procs=2", "--vs", f"cluster={tmp_path}/sjf.toml", "--vs", "procs=12"]
    assert (
        cli("compare", tmp_path / "jobs.csv", "--procs", 4, *scenarios, "--shakes", 3, "--report", out).code
        == 0
    )
    read = Read(out)
    assert "With procs=12, the mean wait falls from 14m 27s to 0s" in read.text
    assert re.search(r"procs=2 The machine has 2 cpus\. 60 jobs \(.*\) can no longer run", read.text)
    assert read.text.index("Who gains and who loses procs=12 The machine") < read.text.index(
        "procs=2 The machine"
    )
    assert [row["name"] for row in read.charts["differences"]["rows"]] == ["procs=12", "cluster=sjf.toml"]
    assert read.charts["schedule"]["cpus"] == 12
    assert tmp_path.name not in read.source


def test_a_tuning_gives_the_lines_to_paste(out):
    result = slotwise.tune(short_behind_long(), procs=4, longest_wait=2, report=out)
    read = Read(out)
    assert result.paste
    assert "\n".join(result.paste) in read.text
    assert read.text.index(result.answer) < read.text.index(result.method)
    assert len(read.charts["schedule"]["jobs"]["id"]) == result.best.summary.jobs


def test_a_tuning_that_finds_nothing_says_so(cli, tmp_path, out):
    hostile_history().write_csv(tmp_path / "jobs.csv")
    assert cli("tune", tmp_path / "jobs.csv", "--procs", 99, "--report", out).code == 0
    assert "Nothing that was tried beats the present policy" in Read(out).text


def test_jobs_from_before_the_start_count_in_use_but_not_in_waits(small_swf, out):
    result = slotwise.stats(small_swf, since=15, report=out)
    drawn = Read(out).charts
    assert (result.summary.jobs, drawn["waits"]["runs"][0]["wait"]) == (1, [130])
    assert drawn["load"]["runs"][0]["used"]["cpus"][0] == 0.75


def test_classes_are_held_against_their_dues(tmp_path, out):
    table = '[classes.{}]\npolicy = "FAIR_SHARE"\nweight = {}\n'
    (tmp_path / "classes.toml").write_text(table.format("a", 3) + table.format("b", 1))
    jobs = pl.DataFrame({"job_id": range(8), "class": list("aaabaaab")}).with_columns(
        submit=0, run=50, cpus=1
    )
    slotwise.replay(jobs, procs=4, classes=tmp_path / "classes.toml", report=out)
    assert [row[:4] for row in Read(out).rows if row[0] in "ab"] == [
        ["a", "6", "75.0%", "75.0%"],
        ["b", "2", "25.0%", "25.0%"],
    ]


def test_without_real_starts_it_says_so(out):
    slotwise.replay(hostile_history().drop("start"), procs=4, report=out)
    assert "Against what really happened: not checked" in Read(out).text


def test_without_jobs_it_says_why(out):
    slotwise.replay(hostile_history(), procs=1, report=out)
    assert "No job ran" in Read(out).text
    assert "4 records" in Read(out).text


def test_names_stay_text(out):
    slotwise.replay(hostile_history(), procs=4, report=out)
    read = Read(out)
    assert {row[0] for row in read.rows} >= set(HOSTILE)
    assert "img" not in read.tags
    assert read.source.count("<script") == 3


@pytest.mark.parametrize("command", ["replay", "stats", "tune", "compare --vs load=2"])
@pytest.mark.parametrize(
    ("name", "problem"),
    [("jobs.html", "also an input"), ("jobs.csv", "must end in"), ("no/out.html", "there is no folder")],
)
def test_the_path_is_checked_before_the_history_is_read(cli, tmp_path, command, name, problem):
    files = [tmp_path / "jobs.html", tmp_path / "jobs.csv"]
    for file in files:
        file.write_text("not a history")
    outcome = cli(*command.split(), files[0], "--report", tmp_path / name)
    assert outcome.code == 2
    assert problem in outcome.err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["not a history"] * 2


def test_no_folder_is_named(tmp_path, small_swf, out):
    history = slotwise.read(small_swf)
    noted = slotwise.History(history.jobs, history.source, notices=(f"See {tmp_path}/a/b.conf.",))
    slotwise.replay(noted, procs=4, report=out)
    assert "See b.conf." in Read(out).text
    assert tmp_path.name not in Read(out).source


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("cluster=/etc/slurm/new.conf load=1.2", "cluster=new.conf load=1.2"),
        ("my site/2024/slurm.conf, line 3: a/b", "slurm.conf, line 3: a/b"),
        ("names ~/x/y and '../up/z'", "names y and 'z'"),
        ("priority/multifactor in Europe/Oslo, 3/4/2024", "priority/multifactor in Europe/Oslo, 3/4/2024"),
    ],
)
def test_only_paths_are_cut(text, left):
    assert PathCutter("my site/slurm.conf")(text) == left


def test_the_heaviest_jobs_that_fit_are_kept(monkeypatch, out):
    monkeypatch.setattr(charts, "MOST_BYTES", 5000)
    dice = random.Random(1)
    jobs = pl.DataFrame({"job_id": [dice.randbytes(20).hex() for _ in range(1000)], "run": range(1, 1001)})
    slotwise.stats(jobs.with_columns(submit=0, start=0, cpus=1), report=out)
    chart = Read(out).charts["schedule"]
    kept = chart["jobs"]["run"]
    assert 100 < len(kept) < 250
    assert min(kept) == 1001 - len(kept)
    assert f"{len(kept)} heaviest of 1,000 jobs, which used {sum(kept) / 500_500:.1%}" in Read(out).text
    assert sum(chart["bands"][0]["cpus"]) == 500_500


@pytest.mark.parametrize("step", [1, 7, 60, 1000])
def test_averages_are_those_of_every_second(step):
    dice = random.Random(step)
    spells = [
        (start := dice.randint(0, 300), start + dice.randint(0, 99), dice.randint(1, 9)) for _ in range(50)
    ]
    jobs = pl.DataFrame(spells, ["start", "end", "cpus"], orient="row")
    held = [sum(cpus for start, end, cpus in spells if start <= second < end) for second in range(20, 350)]
    parts = [held[first : first + step] for first in range(0, len(held), step)]
    averages = charts.TimeAxis(20, 350, None).averages(jobs, "start", "end", pl.col("cpus"), step)
    assert averages.to_list() == pytest.approx([sum(part) / len(part) for part in parts])


def test_a_plan_names_no_folder_of_a_setting(tmp_path, out):
    (tmp_path / "sjf.toml").write_text('[policy]\nname = "sjf"\n')
    free = [{"cluster": str(tmp_path / "sjf.toml")}]
    slotwise.plan(short_behind_long(), procs=4, buy={"procs": 10}, budget=40, vs=free, report=out)
    read = Read(out)
    assert "cluster=sjf.toml" in read.text
    assert tmp_path.name not in read.source + str(read.charts)
