"""Priorities, limits and classes, from a user's files to the report."""

import polars as pl
import pytest

import slotwise
from slotwise.model.policy import PRESETS
from tests.shared import reference

TWO_CLASSES = """\
[nodes.n]
cpus = 4

[classes.normal]
policy = "fair_share"
default = true

[classes.urgent]
policy = "fixed_share"
priority = 1
"""


def jobs(**columns):
    return pl.DataFrame(columns).with_row_index("job_id")


def starts(*arguments, **keywords):
    return slotwise.replay(*arguments, **keywords).jobs["start"].to_list()


@pytest.mark.parametrize("name", PRESETS)
def test_every_preset_keeps_its_name(cli, small_swf, name):
    assert cli("replay", small_swf, "--policy", name, "--json").json["policy"]["name"] == name
    refined = cli("replay", small_swf, "--policy", name.upper(), "--set", "limits.user.jobs=9")
    assert f"under the {name} policy, with its own limits" in refined.out


@pytest.mark.parametrize(("policy", "first"), [("easy", 1), ("sjf", 2), ("smallest", 3), ("fair-share", 4)])
def test_who_goes_first_under_each_preset(policy, first):
    history = jobs(submit=range(5), run=[99, 50, 10, 50, 50], cpus=[4, 4, 4, 3, 4], user=list("aaaab"))
    assert starts(history, procs=4, policy=policy).index(99) == first


def test_a_limit_holds_back_one_user():
    history = jobs(submit=0, run=10, cpus=1, user=list("aab"))
    assert starts(history, procs=4, settings={"limits.user.jobs": 1}) == [0, 10, 0]


def test_rules_that_cannot_apply_are_named():
    settings = {"limits.user.nodes": 1, "policy.node_access": "single-job", "priority.fair_share.account": 1}
    result = slotwise.replay(jobs(submit=0, run=10, cpus=1, user=list("aa")), procs=2, settings=settings)
    assert result.summary.max_wait == 0
    assert result.notices[:2] == (
        "A pool has no nodes, so it does without node access single-job and limits on nodes.",
        "No job names its account, so priorities and limits by account change nothing.",
    )


def test_in_a_maui_cfg_usage_counts_only_against_a_target(tmp_path):
    (tmp_path / "maui.cfg").write_text(
        "RMPOLLINTERVAL 1\nFSPOLICY DEDICATEDPS\nFSUSERWEIGHT 100\nUSERCFG[c] FSTARGET=5"
    )
    history = jobs(submit=range(3), run=10, cpus=1, user=list("aab"))
    site = {"cluster": tmp_path / "maui.cfg", "procs": 1}
    assert starts(history, **site) == [0, 10, 20]
    assert starts(history, **site, settings={"USERCFG[a]": "FSTARGET=5"}) == [0, 20, 10]


@pytest.mark.parametrize("backfill", ["firstfit", "bestfit"])
def test_the_mean_wait_is_within_a_tenth_of_real_mauis(backfill):
    bench = reference("maui/bench")
    real = pl.read_csv(bench / f"schedule-{backfill}-poll60.csv")
    settings = {"nodes.n.count": 128, "nodes.n.cpus": 1, "BACKFILLPOLICY": backfill}
    result = slotwise.replay(bench / "synthetic-3000x128.swf", cluster=bench / "maui.cfg", settings=settings)
    assert result.summary.jobs == len(real)
    assert result.summary.mean_wait == pytest.approx((real["start"] - real["submit"]).mean(), rel=0.1)


def test_shares_and_lost_work_are_reported(cli, tmp_path):
    (tmp_path / "site.toml").write_text(TWO_CLASSES)
    history = jobs(submit=[0, 900], run=[1800, 900], cpus=4, **{"class": ["normal", "urgent"]})
    history.write_csv(tmp_path / "jobs.csv")
    command = ("replay", tmp_path / "jobs.csv", "--classes", tmp_path / "site.toml", "--procs", 4)
    document = cli(*command, "--json").json
    assert document["lost_work"] == {"count": 1, "cpu_seconds": 3600, "share": 0.25}
    urgent, normal = document["by_class"]
    assert (urgent["class"], urgent["share"], urgent["due"], urgent["mean_wait"]) == ("urgent", 0.5, None, 0)
    assert (normal["share"], normal["preemptions"], normal["lost_cpu_seconds"]) == (0.5, 1, 3600)
    assert "Lost to 1 preemption: 1.0 cpu hours, 25.0% of all work." in cli(*command).out


def test_the_example_uses_every_fair_share_class(monkeypatch, tmp_path):
    monkeypatch.setattr("slotwise.inputs.example.EXAMPLE_JOBS", 300)
    (tmp_path / "site.toml").write_text(TWO_CLASSES + '[classes.low]\npolicy = "fair_share"\nweight = 10')
    assert slotwise.replay(classes=tmp_path / "site.toml").by_class["class"].to_list() == ["normal", "low"]
