"""`slotwise tune`, on small histories in which short jobs queue behind long ones."""

import random
from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.model.cluster import pool
from slotwise.model.policy import Policy
from slotwise.simulator.search import Metrics, Objective, mean_metrics, split_in_halves

FIGURES = ("jobs", "mean_wait", "max_wait", "mean_bounded_slowdown", "utilization")
FILES = {
    "slotwise.toml": "[nodes.n]\ncount = 2\ncpus = 8\n",
    "slurm.conf": (
        "PriorityType=priority/basic\nPriorityWeightQOS=500\nSchedulerParameters=bf_continue\n"
        "NodeName=n[1-2] CPUs=8\nPartitionName=all Nodes=ALL Default=YES\n"
    ),
    "maui.cfg": "BACKFILLPOLICY NONE\n",
}


def crowded(jobs=240, seed=1):
    dice, rows, now = random.Random(seed), [], 0
    for job in range(jobs):
        now += dice.randint(0, 1500)
        user = dice.choice(["quick", "slow"])
        run = dice.randint(10, 90) if user == "quick" else dice.randint(2000, 7000)
        rows.append((job, now, run, dice.choice([2, 4, 8]), 900 if user == "quick" else 7200, user))
    return pl.DataFrame(rows, ["job_id", "submit", "run", "cpus", "limit", "user"], orient="row")


def figures(document):
    return [document[name] for name in FIGURES]


@pytest.fixture(scope="module", autouse=True)
def few_replays():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("slotwise.simulator.tune.JOBS_A_POLICY", 100)
        patch.setattr("slotwise.simulator.tune.FINALISTS", 1)
        patch.setattr("slotwise.simulator.compare.USUAL_SHAKES", (3, 3))
        patch.setattr("slotwise.simulator.process_pool.START_DELAY", 60)
        yield


@pytest.fixture(scope="module")
def tuned():
    return slotwise.tune(crowded(), procs=16)


def test_the_choice_beats_the_baseline_on_the_later_half(tuned):
    assert tuned.verdict == "better"
    assert tuned.ratio("mean_bounded_slowdown") < 0.7
    assert tuned.split == (120, 120, "120", crowded()["submit"][120])
    assert tuned.baseline.summary.mean_wait == slotwise.replay(crowded()[120:], procs=16).summary.mean_wait


def test_the_later_half_has_no_say_in_the_choice(tuned):
    idle = crowded()[120:].with_columns(run=pl.lit(1, pl.Int64), cpus=pl.lit(1, pl.Int64))
    other = slotwise.tune(pl.concat([crowded()[:120], idle]), procs=16)
    assert (other.settings, other.tried) == (tuned.settings, tuned.tried)
    assert other.verdict == "same"
    assert "no clear difference" in other.answer


def test_a_choice_that_fails_on_the_later_half_is_called_worse(tuned):
    """There the limits mislead: the jobs that promise to be short are the long ones."""
    bursts = pl.int_range(pl.len()) // 6
    is_long = pl.int_range(pl.len()) % 6 > 2
    later = crowded()[120:].with_columns(
        submit=200_000 + bursts * 20_000 + pl.int_range(pl.len()) % 6 * 200,
        run=pl.when(is_long).then(3000).when(pl.int_range(pl.len()) % 6 == 0).then(1200).otherwise(10),
        limit=pl.when(is_long).then(3000).otherwise(7200),
        cpus=16,
        user=pl.col("job_id").cast(pl.String),
    )
    result = slotwise.tune(pl.concat([crowded()[:120], later], how="vertical_relaxed"), procs=16)
    assert (result.settings, result.verdict) == (tuned.settings, "worse")
    assert "worse on the later half" in result.answer


@pytest.mark.parametrize("name", FILES)
def test_settings_and_pasted_lines_both_reproduce_the_figures(cli, tmp_path, name):
    history, later, file = tmp_path / "jobs.csv", tmp_path / "later.csv", tmp_path / name
    crowded().write_csv(history)
    file.write_text(FILES[name])
    options = ["--cluster", file, "--json", *(["--procs", 16] if name == "maui.cfg" else [])]
    result = cli("tune", history, "--later-out", later, *options).json
    assert result["settings"]
    assert result["paste_into"] == name
    assert all(key.startswith("policy.") == (name == "slotwise.toml") for key in result["settings"])
    assert figures(cli("replay", later, *options).json) == figures(result["baseline"])
    sets = [f"--set={key}={value}" for key, value in result["settings"].items()]
    assert figures(cli("replay", later, *sets, *options).json) == figures(result["best"])
    file.write_text("\n".join([FILES[name], *result["paste"], ""]))
    assert figures(cli("replay", later, *options).json) == figures(result["best"])


def test_the_summary_has_the_answer_the_settings_and_the_cut(cli, tmp_path):
    crowded().write_csv(tmp_path / "jobs.csv")
    words = " ".join(cli("tune", tmp_path / "jobs.csv", "--procs", 16).out.split())
    for part in ("hold up on the later half", "Settings for slotwise.toml [policy] order =", "from job 120"):
        assert part in words


def test_an_idle_machine_keeps_its_policy(cli, tmp_path):
    crowded().write_csv(tmp_path / "jobs.csv")
    assert "Keep the present policy. No job waits" in cli("tune", tmp_path / "jobs.csv", "--procs", 999).out


def test_a_gain_that_rests_on_knowing_run_times_is_flagged(tuned):
    notices = slotwise.tune(crowded(60).drop("limit"), procs=8).notices
    assert any("Expect a smaller gain" in each for each in notices)
    assert not tuned.notices


def test_equal_jobs_leave_nothing_to_gain():
    equal = crowded(60).with_columns(run=2000, limit=2000, cpus=8)
    result = slotwise.tune(equal, procs=16)
    assert (result.verdict, result.settings, result.paste) == ("kept", {}, ())
    assert result.tried
    assert result.to_dict()["best"] == result.to_dict()["baseline"]


@pytest.mark.parametrize("policy", ["fair-share", "share"])
def test_an_order_that_says_who_is_owed_what_stays(policy):
    result = slotwise.tune(crowded(120), procs=16, policy=policy)
    assert result.tried
    assert not any(
        {"policy.order", "policy.starvation_guard"} & each.settings.keys() for each in result.tried
    )


def test_halves_go_by_submit_order_and_leave_out_what_was_carried_over():
    history = slotwise.read(crowded(9).reverse())
    assert split_in_halves(history).later.jobs["job_id"].to_list() == [4, 5, 6, 7, 8]
    earlier, later = split_in_halves(replace(history, since=crowded(9)["submit"][3]))
    assert (len(earlier.jobs), len(later.jobs), later.since) == (6, 3, None)


def test_neither_starving_nor_refusing_jobs_wins():
    baseline = Metrics(100, 60, 10, 1000, [10, 10], [1000, 500])
    objective, halved = Objective(baseline, 1.25), baseline._replace(slowdown=5, period_slowdowns=[5, 5])
    assert (
        objective.score(halved)
        < objective.score(halved._replace(period_slowdowns=[1, 40]))
        < objective.score(baseline)
        == 0
    )
    assert objective.score(halved._replace(max_wait=2000, period_max_waits=[2000, 500])) > 0
    assert objective.score(halved._replace(jobs=99)) > 0


def test_jittered_replays_are_averaged_period_by_period():
    replays = [Metrics(100, 60, 10, 1000, [10, 10], [1000, 500]), Metrics(99, 40, 3, 600, [2, 4], [200, 600])]
    assert mean_metrics(replays) == Metrics(99, 50, 6.5, 800, [6, 7], [600, 550])


def test_a_gain_in_one_period_alone_is_none():
    baseline = Metrics(100, 60, 10, 1000, [10, 10], [1000, 500])
    objective = Objective(baseline, 1.25)
    assert objective.gain(baseline._replace(slowdown=5.5, period_slowdowns=[1, 10]), baseline) == 0
    assert objective.gain(baseline._replace(slowdown=9, period_slowdowns=[9, 9]), baseline) == pytest.approx(
        0.105, 0.01
    )


@pytest.mark.parametrize(
    ("jobs", "arguments", "problem"),
    [
        (1, {"procs": 16}, "there are 1 in all"),
        (9, {"procs": 16, "longest_wait": 0.5}, "--longest-wait must be from 1"),
        (9, {"procs": 16, "longest_wait": float("nan")}, "--longest-wait must be from 1"),
        (9, {"cluster": replace(pool(16), policy=Policy(cycle=60))}, "give its policy as"),
    ],
)
def test_bad_input_is_refused(jobs, arguments, problem):
    with pytest.raises(slotwise.InputError, match=problem):
        slotwise.tune(crowded(jobs), **arguments)


@pytest.mark.parametrize("policy", ["conservative", "fcfs", "share"])
def test_the_express_lane_is_refused_where_it_would_break_a_promise(policy):
    with pytest.raises(slotwise.InputError, match="express_limit"):
        slotwise.replay(crowded(9), procs=16, policy=policy, settings={"policy.express_limit": "1h"})
