"""`compare`: its figures, its verdicts and its page."""

import json
import random
import re

import polars as pl
import pytest
from click.testing import CliRunner

import slotwise
from slotwise.cli.app import _slotwise
from slotwise.report.change_words import change_words, wait_words
from tests.report.reading import Read


def workload(seed, count=1200):
    """About 85% load on 64 cpus. The account `wide` has the large jobs."""
    dice = random.Random(seed)
    cpus = dice.choices([1, 2, 4, 8, 32], [6, 4, 3, 3, 1], k=count)
    run = [dice.randint(60, 7200) for _ in cpus]
    span = sum(map(int.__mul__, cpus, run)) / (64 * 0.85)
    return pl.DataFrame(
        {
            "job_id": range(count),
            "submit": sorted(int(dice.uniform(0, span)) for _ in cpus),
            "run": run,
            "cpus": cpus,
            "limit": [int(each * dice.uniform(1, 3)) for each in run],
            "account": ["wide" if each == 32 else f"a{dice.randrange(30)}" for each in cpus],
            "partition": dice.choices(["p", "q"], k=count),
        }
    )


JOBS = workload(0)


@pytest.fixture(autouse=True)
def _alone(monkeypatch):
    monkeypatch.setattr("slotwise.simulator.compare.pool_size", lambda _: 1)


@pytest.fixture(scope="module")
def real_changes():
    return slotwise.compare(
        JOBS, ["procs=+25%", "load=1.15", "policy=smallest", "policy=easy"], procs=64, shakes=9
    )


def test_real_changes_are_called(real_changes):
    assert [each.verdict for each in real_changes.scenarios[:2]] == ["better", "worse"]
    assert real_changes.best.name == "procs=+25%"
    assert real_changes.scenarios[0].losers.is_empty()
    assert real_changes.answer.startswith("The best scenario is procs=+25%: the mean wait goes from")


def test_losers_are_named(real_changes):
    losers = real_changes.scenarios[2].losers.select("by", "name").rows()
    assert {("account", "wide"), ("size", "17-32")} <= set(losers)
    assert [name for by, name in losers if by == "account"] == ["wide"]


def test_no_change_is_exactly_none(real_changes):
    same = real_changes.scenarios[3]
    assert {(each.low, each.high, each.verdict) for each in same.changes.values()} == {(0, 0, "same")}
    assert set(same.groups["verdict"]) == {"same"}
    assert (same.effect, "the same cluster, policy and jobs" in same.notices[0]) == (
        "The mean wait does not change.",
        True,
    )


def test_a_limit_that_never_binds_is_no_change_at_all(cli, tmp_path):
    JOBS.head(100).write_csv(path := tmp_path / "jobs.csv")
    page = cli("compare", path, "--procs", 64, "--vs", "limits.account.jobs=999", "--shakes", 1).out
    assert "no change" in page
    assert "clear" not in page.replace("No group's wait clearly changes", "")


def test_unshaken_figures_are_replays(real_changes):
    before, after = slotwise.replay(JOBS, procs=64), slotwise.replay(JOBS, procs=80)
    scenario = real_changes.scenarios[0]
    assert real_changes.baseline.to_dict() == before.to_dict()
    assert scenario.summary.utilization == after.summary.utilization
    for figure, change in scenario.changes.items():
        assert change[:2] == pytest.approx([getattr(each.summary, figure) for each in (before, after)])
    sizes = scenario.groups.filter(by="size")
    for figure in ("mean_wait", "median_wait", "p95_wait"):
        assert sizes[figure].to_list() == pytest.approx(after.summary.by_size[figure].to_list())
        assert sizes[f"baseline_{figure}"].to_list() == pytest.approx(
            before.summary.by_size[figure].to_list()
        )
    assert scenario.groups["by"].unique(maintain_order=True).to_list() == ["account", "partition", "size"]


def test_next_to_no_change_is_seldom_called_one():
    nudges = [f"load={load}" for load in (0.9996, 0.9998, 1.0002, 1.0004)]
    scenarios = [
        each
        for seed in range(10)
        for each in slotwise.compare(workload(seed), nudges, procs=64, shakes=3).scenarios
    ]
    assert sum(abs(each.changes["mean_wait"].mean_relative) > 0.005 for each in scenarios) > 10
    assert sum(each.verdict != "same" for each in scenarios) <= 3
    assert sum(len(each.losers) > 0 for each in scenarios) <= 3


def test_a_near_tie_for_the_best_is_told():
    result = slotwise.compare(JOBS, ["a: procs=80", "b: procs=80 load=1.0001"], procs=64, shakes=2)
    assert "may be as good" in result.answer


def test_it_is_repeatable_and_seeded():
    one, same, other = (slotwise.compare(JOBS, "procs=70", procs=64, shakes=2, seed=n) for n in (1, 1, 2))
    assert one.to_dict() == same.to_dict()
    assert one.scenarios[0].changes != other.scenarios[0].changes


def test_turning_jobs_away_is_not_called_better():
    wide = JOBS.filter(cpus=32)
    light = JOBS.with_columns(cpus=pl.when(cpus=32).then(64).otherwise("cpus"))
    result = slotwise.compare(light, "procs=63", procs=64, shakes=2)
    [scenario] = result.scenarios
    assert scenario.changes["mean_wait"].verdict == "better"
    assert (scenario.verdict, result.best) == ("incomparable", None)
    assert scenario.stranded[:2] == (len(wide), 64 * wide["run"].sum())
    assert f"{len(wide)} jobs" in result.answer
    others = result.baseline.jobs.filter(pl.col("cpus") < 64)
    assert scenario.changes["mean_wait"].baseline == pytest.approx(
        (others["start"] - others["submit"]).mean()
    )
    assert "wide" not in scenario.groups["name"]


def test_jobs_that_run_only_in_the_scenario_are_left_out_of_its_changes():
    [scenario] = slotwise.compare(JOBS, "procs=32", procs=31, shakes=1).scenarios
    assert scenario.admitted.jobs == len(JOBS.filter(cpus=32))
    assert scenario.groups.filter(by="size")["jobs"].sum() == len(JOBS) - scenario.admitted.jobs


@pytest.mark.parametrize(("procs", "other"), [(1, "procs=2"), (2, "procs=1"), (1, "policy=sjf")])
def test_a_side_may_run_no_job(tmp_path, procs, other):
    JOBS.filter(cpus=2).head(3).write_csv(path := tmp_path / "jobs.csv")
    words = ["compare", str(path), "--procs", str(procs), "--vs", other, "--shakes", "1"]
    assert "No job runs both" in CliRunner().invoke(_slotwise, words).stdout
    assert json.loads(CliRunner().invoke(_slotwise, [*words, "--json"]).stdout)["best"] is None


def test_arrays_dependencies_and_an_opening():
    jobs = JOBS.head(200).with_columns(
        start=pl.col("submit") + 5,
        array_size=pl.when(pl.col("job_id") % 9 == 0).then(3),
        after=pl.when(pl.col("job_id") % 7 == 6).then(pl.col("job_id") - 1).cast(pl.String),
    )
    since = jobs["submit"][50]
    result = slotwise.compare(jobs, "procs=96", procs=64, since=since, shakes=1, learn=False)
    expected = slotwise.replay(jobs, procs=96, since=since).summary
    assert result.scenarios[0].changes["mean_wait"].scenario == pytest.approx(expected.mean_wait)
    assert result.scenarios[0].groups.filter(by="size")["jobs"].sum() == expected.jobs == result.trust.jobs


def test_the_command(tmp_path):
    jobs = JOBS.with_columns(pl.col("account").replace("wide", "\x1b[2Jw"), start="submit")
    jobs.write_parquet(path := tmp_path / "jobs.parquet")
    words = ["compare", str(path), "--procs", "64", "--vs", "small first: policy=smallest", "--shakes", "6"]
    page = CliRunner().invoke(_slotwise, words).stdout
    places = [
        page.index(each)
        for each in ("The mean wait", "Who waits longer", "partition  jobs", "really happened (")
    ]
    assert places == sorted(places)
    assert "account \\x1b[2Jw" in page
    document = json.loads(CliRunner().invoke(_slotwise, [*words, "--json"]).stdout)
    [scenario] = document["scenarios"]
    assert (scenario["name"], scenario["settings"]) == ("small first", {"policy": "smallest"})
    assert len(scenario["by_account"]) == 31
    assert document["trust"]["level"] == "poor"


@pytest.mark.parametrize("seed", range(6))
def test_a_change_agrees_with_its_two_figures(seed):
    scenarios = ["load=1.01", "policy=conservative", "procs=31"]
    for scenario in slotwise.compare(workload(seed, 150), scenarios, procs=64, shakes=2).scenarios:
        groups = scenario.groups.with_columns(baseline="baseline_mean_wait", scenario="mean_wait")
        for change in (*(each._asdict() for each in scenario.changes.values()), *groups.to_dicts()):
            old, new = change["baseline"], change["scenario"]
            assert -old <= change["low"] <= change["difference"] == new - old <= change["high"]
            if old:
                assert change["relative"] == pytest.approx(new / old - 1)
                assert change["relative_low"] <= change["relative"] <= change["relative_high"]
            sides = {"better": change["high"] < 0, "worse": change["low"] > 0, "same": True}
            assert sides[change["verdict"]]


def test_where_other_jobs_run_the_change_has_its_own_baseline_beside_it(cli, tmp_path):
    JOBS.head(200).write_csv(path := tmp_path / "jobs.csv")
    words = ("compare", path, "--procs", 64, "--vs", "procs=80", "--vs", "procs=31", "--shakes", 1)
    mean = cli(*words, "--json").json["scenarios"][1]["changes"]["mean_wait"]
    old, new = wait_words(mean["baseline"]), wait_words(mean["scenario"])
    page = cli(*words, "--report", tmp_path / "out.html").out
    assert re.search(
        rf"procs=31 +{new} +{re.escape(change_words(mean))} .*\n +baseline, same jobs +{old}\n", page
    )
    rows = Read(tmp_path / "out.html").rows
    place = [row[:3] for row in rows].index(["procs=31", "31 cpus", new])
    assert rows[place + 1][:2] == ["baseline, same jobs", old]
    assert ["mean wait", old, new] in [row[:3] for row in rows]


def test_short_waits_are_written_finely_enough_to_show_their_change():
    assert [wait_words(each) for each in (0, 0.25, 2.449, 45, 59.7)] == [
        "0s",
        "0.25s",
        "2.45s",
        "45s",
        "1m 00s",
    ]
