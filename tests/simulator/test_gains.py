"""Who gains in a comparison: winners, the jobs that new nodes are for, dominant users and the ranking."""

import random

import polars as pl
import pytest

import slotwise
from slotwise.errors import InputError
from slotwise.formats.history import RECORD
from slotwise.model.cluster import pool
from slotwise.simulator.figures import parse_figure
from slotwise.simulator.samples import Grouping
from slotwise.simulator.significance import changes_between
from tests.report.reading import Read

SITE = """
NodeName=cn[1-4] CPUs=8 RealMemory=16000
NodeName=mem1 CPUs=8 RealMemory=256000
NodeName=gpu1 CPUs=8 RealMemory=64000 Gres=gpu:2
PartitionName=cpu Nodes=cn[1-4] Default=YES
PartitionName=big Nodes=mem1
PartitionName=gpu Nodes=gpu1
"""
BOTH = "both: nodes.cn=+2 nodes.gpu=+1"


def site_jobs():
    """Most waiting is for cpu nodes. GPU jobs wait too, and are all of one user."""
    dice = random.Random(1)
    kinds = [("cpu", 4, 4000, 0)] * 400 + [("gpu", 2, 16000, 1)] * 80 + [("big", 2, 60000, 0)] * 20
    rows = [
        {
            "job_id": number,
            "submit": dice.randrange(50_000),
            "run": dice.randint(200, 1900),
            "limit": 2000,
            "partition": partition,
            "cpus": cpus,
            "memory_mb": memory,
            "gpus": gpus,
            "user": "gil" if gpus else f"u{dice.randrange(8)}",
        }
        for number, (partition, cpus, memory, gpus) in enumerate(kinds)
    ]
    return pl.DataFrame(rows).sort("submit")


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "slurm.conf").write_text(
        "SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory" + SITE
    )
    site_jobs().write_csv(folder / "jobs.csv")
    return folder


@pytest.fixture(autouse=True)
def _alone(monkeypatch):
    monkeypatch.setattr("slotwise.simulator.compare.pool_size", lambda _: 1)


def compare(site, scenarios, **more):
    return slotwise.compare(site / "jobs.csv", scenarios, cluster=site / "slurm.conf", shakes=3, **more)


def names(groups):
    return groups.select("by", "name").rows()


def test_winners_are_named_and_gpu_jobs_are_a_group(site):
    result = compare(site, "nodes.gpu=+1")
    [scenario] = result.scenarios
    assert {("need", "gpu"), ("partition", "gpu"), ("user", "gil")} <= set(names(scenario.winners))
    assert ("partition", "cpu") not in names(scenario.winners)
    assert "Waits shrink for GPU jobs, " in result.answer
    document = scenario.to_dict()
    assert [(each["name"], each["jobs"]) for each in document["by_need"]] == [
        ("gpu", 80),
        ("large_memory", 20),
    ]
    assert document["winners"][0]["name"] == "gpu"
    [bought] = document["bought_for"]
    assert (bought["group"], bought["change"]["verdict"]) == ("gpu", "better")
    assert bought["change"]["scenario"] == pytest.approx(document["by_need"][0]["mean_wait"])
    assert "gpu.mean_wait" not in scenario.changes


def test_the_best_says_that_its_gpu_nodes_do_nothing_for_gpu_jobs(site, tmp_path):
    scenarios = [BOTH, "nodes.mem=+1"]
    result = compare(site, scenarios, settings={"limits.user.gil.jobs": 2}, report=tmp_path / "out.html")
    assert result.best.name == "both"
    assert "But GPU jobs, which the new hardware is for, are no better off: their mean wait" in result.answer
    assert [[each.group.key for each in one.bought_for] for one in result.scenarios] == [
        ["partition.cpu", "gpu"],
        ["large_memory"],
    ]
    text = Read(tmp_path / "out.html").text
    assert "but GPU jobs are no better off." in text
    assert "Settings: nodes.cn=+2 nodes.gpu=+1" in text


def test_the_ranking_decides_the_best(site, tmp_path):
    scenarios = ["nodes.cn=+2", "nodes.gpu=+1"]
    assert compare(site, scenarios).best.name == "nodes.cn=+2"
    result = compare(site, scenarios, rank_by="gpu.p95_wait", report=tmp_path / "out.html")
    assert [each.verdict for each in result.scenarios] == ["same", "better"]
    assert result.answer.startswith("The best scenario is nodes.gpu=+1: the 95% wait of GPU jobs goes from")
    assert result.to_dict()["rank_by"] == "gpu.p95_wait"
    page = Read(tmp_path / "out.html")
    assert "With nodes.gpu=+1, the 95% wait of GPU jobs falls" in page.text
    changes = [row["change"] for row in page.charts["differences"]["rows"]]
    assert changes == [each.changes["gpu.p95_wait"].relative for each in reversed(result.scenarios)]


def test_a_groups_gain_at_the_cost_of_all_is_told(site, tmp_path):
    result = compare(site, "nodes.gpu=+1 nodes.cn=-1", rank_by="gpu.p95_wait", report=tmp_path / "out.html")
    assert "The mean wait of all jobs goes from" in result.answer
    assert "but the mean wait of all jobs rises." in Read(tmp_path / "out.html").text


def test_a_ranked_group_that_can_no_longer_run(site, cli):
    words = [site / "jobs.csv", "--cluster", site / "slurm.conf", "--shakes", 1, "--rank-by", "gpu.max_wait"]
    page = cli("compare", *words, "--vs", "nodes.gpu=-1").out
    assert "None of the GPU jobs runs on both sides. 80 jobs" in page
    assert max(map(len, page.splitlines())) <= 80


@pytest.mark.parametrize("figure", ["mean_wait", "mean_bounded_slowdown", "large_memory.p50_wait"])
def test_the_page_fits_80_columns(site, cli, figure):
    scenarios = ["--vs", BOTH, "--vs", "PriorityType=priority/multifactor PriorityWeightJobSize=100000"]
    words = [site / "jobs.csv", "--cluster", site / "slurm.conf", "--shakes", 1, "--rank-by", figure]
    page = cli("compare", *words, *scenarios).out
    assert "win/lose" in page
    assert max(map(len, page.splitlines())) <= 80


@pytest.mark.parametrize(
    ("figure", "error"), [("gpu", "no figure"), (95, "a text"), ("qos.x.max_wait", "no jobs")]
)
def test_a_wrong_ranking(site, figure, error):
    with pytest.raises(InputError, match=error):
        compare(site, "nodes.gpu=+1", rank_by=figure)


def backlog():
    """Ann's 300 jobs come at once and wait behind her limit. The others' hardly wait."""
    dice = random.Random(2)
    users = ["ann"] * 300 + [f"u{dice.randrange(5)}" for _ in range(300)]
    submit = [0 if user == "ann" else dice.randrange(40_000) for user in users]
    jobs = pl.DataFrame({"user": users, "submit": submit, "run": [dice.randint(300, 900) for _ in users]})
    return jobs.sort("submit", maintain_order=True).with_row_index("job_id").with_columns(cpus=1)


def test_one_users_backlog_is_told_with_the_change_for_everyone_else():
    options = {"procs": 12, "settings": {"limits.user.ann.jobs": 4}}
    result = slotwise.compare(backlog(), "limits.user.ann.jobs=12", shakes=3, **options)
    [ann] = result.scenarios[0].dominant_users
    assert (ann.user, ann.jobs, result.best.name) == ("ann", 300, "limits.user.ann.jobs=12")
    waits = [
        slotwise.replay(backlog(), procs=12, settings={"limits.user.ann.jobs": most})
        .jobs.group_by(is_ann=pl.col("user") == "ann")
        .agg(wait=(pl.col("start") - pl.col("submit")).mean())
        .sort("is_ann")["wait"]
        for most in (4, 12)
    ]
    assert (ann.others.baseline, ann.others.scenario) == pytest.approx([each[0] for each in waits])
    assert (ann.baseline_mean_wait, ann.mean_wait) == pytest.approx([each[1] for each in waits])
    assert ann.share_of_waiting == pytest.approx(waits[0][1] / waits[0].sum())
    assert (ann.share_of_change, ann.others.verdict) == (1, "worse")
    assert (
        "User ann alone has 100% of the waiting and 100% of the time gained. For everyone else"
        in result.answer
    )


def test_waiting_that_many_share_has_no_dominant_user(site):
    assert compare(site, "nodes.cn=+2").scenarios[0].dominant_users == ()


def test_every_winner_is_named_on_the_page(tmp_path):
    jobs = site_jobs().select(
        "job_id", "submit", "run", "cpus", user="u" + (pl.col("job_id") % 25).cast(pl.String)
    )
    result = slotwise.compare(jobs, "procs=64", procs=24, shakes=3, report=tmp_path / "out.html")
    users = result.scenarios[0].winners.filter(by="user")["name"]
    text = Read(tmp_path / "out.html").text.replace(",", " ").replace(".", " ")
    assert len(users) == 25
    assert all(f"user {name} " in text for name in users)


def test_a_gain_within_the_allowance_for_the_model_makes_no_winner():
    """Each replay shortens a's waits by 120 s, but the replays themselves differ by more."""
    jobs = pl.DataFrame({"submit": 0, "cpus": 1, "account": ["a", "b"] * 50}).with_row_index(RECORD)
    figure = parse_figure("account.a.mean_wait")
    grouping = Grouping(jobs, len(jobs), pool(1), [figure])

    def samples(*waits):
        starts = (pl.when(account="a").then(wait).otherwise(500) for wait in waits)
        schedules = (jobs.with_columns(eligible=0, start=start, end=start + 100) for start in starts)
        return [grouping.sample(each.drop("account"), with_groups=True) for each in schedules]

    before, after = samples(1000, 1300, 700, 1100), samples(880, 1180, 580, 980)
    for is_exact, verdict in ((True, "better"), (False, "same")):
        changes, groups = changes_between(before, after, grouping, is_exact=is_exact)
        assert (changes[figure.key].verdict, groups.filter(name="a")["verdict"].item()) == (verdict, verdict)
