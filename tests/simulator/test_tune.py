"""`slotwise tune`, on small histories in which short jobs queue behind long ones."""

import math
import random
from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.model.cluster import pool
from slotwise.model.policy import PRESETS, Policy
from slotwise.report.tuning import Trial
from slotwise.simulator.search import Metrics, Objective, Search, mean_metrics, split_in_halves
from slotwise.simulator.search_spaces import SearchSpace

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


def flooded(seed):
    """As on RICC: bursts of narrow jobs, some of which fail at once, around jobs that need the machine."""
    dice, rows, now = random.Random(seed), [], 0
    kinds = [("crash", 1, 6, 20), ("farm", 1, 4, 20_000), ("mid", 4, 1, 9000), ("wide", 16, 1, 4000)]
    for _ in range(120):
        now += dice.randint(0, 5000)
        user, cpus, jobs, longest = dice.choice(kinds)
        runs = (dice.randint(longest // 4, longest) for _ in range(jobs))
        rows += [(now, run, cpus, max(longest, 1800), user) for run in runs]
    return pl.DataFrame(rows, ["submit", "run", "cpus", "limit", "user"], orient="row").with_row_index(
        "job_id"
    )


def searched(policies, steps=(), presets=()):
    """The name of the choice, and the replays made. The policy `start` is the start.

    Each policy has its slowdown and longest wait over the baseline's: with the true arrivals, then shaken.
    """
    policies, made = {None: [(1, 1)], **policies}, []

    def measure(tasks):
        made.extend((each.get("name"), shake) for each, shake in tasks)
        for each, shake in tasks:
            replays = policies[each.get("name")]
            slowdown, longest = replays[min(shake, len(replays) - 1)]
            yield Metrics(100, 60, 100 * slowdown, 1000 * longest, [100 * slowdown] * 4, [1000 * longest] * 4)

    def named(names):
        return [{"name": name} for name in names]

    others = [name for name in policies if name and name not in presets]
    space = SearchSpace({"name": "start"}, [named(step) for step in steps], {}, named(others), named(presets))
    search = Search(measure, 1, 1.25)
    choice = search.choose(search.descend(space, lambda *_: None), space.presets, lambda *_: None)
    return choice.get("name"), made


def figures(document):
    return [document[name] for name in FIGURES]


@pytest.fixture(scope="module", autouse=True)
def few_replays():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("slotwise.simulator.tune.JOBS_A_POLICY", 100)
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


@pytest.mark.parametrize(("seed", "allowance"), [(13, 1.25), (2, 1.05), (4, 1.05)])
def test_floods_of_narrow_jobs_get_a_gain_within_the_allowance(seed, allowance):
    result = slotwise.tune(flooded(seed), procs=16, longest_wait=allowance)
    [chosen] = (each for each in result.tried if each.settings == result.settings)
    assert chosen.mean_bounded_slowdown < 0.7 * result.earlier.mean_bounded_slowdown
    assert chosen.max_wait <= allowance * result.earlier.max_wait


def test_a_preset_is_tried_as_it_is_whatever_the_file_says(tmp_path):
    (tmp_path / "slotwise.toml").write_text(
        '[policy]\nexpress_limit = "1h"\nreservation_depth = 3\nbackfill = "best-fit"\n'
    )
    options = {"cluster": tmp_path / "slotwise.toml", "procs": 16}
    tried = slotwise.tune(crowded(120), **options).tried
    policies = [
        slotwise.replay(crowded(9), settings=each.settings, **options).cluster.policy for each in tried
    ]
    assert all(PRESETS[name] in policies for name in ("easy", "sjf", "smallest"))


def test_an_order_of_the_sites_own_is_also_tried_with_predictions():
    tried = slotwise.tune(crowded(120), procs=16, settings={"priority.size.seconds": -1}).tried
    same_order = [each.settings for each in tried if "policy.order" not in each.settings]
    assert {each["policy.backfill"] for each in same_order} == {"first-fit", "smallest-first"}
    assert all(each["policy.predict_run_times"] == "true" for each in same_order)


def test_a_wait_near_the_allowance_is_within_it():
    """These are the figures of RICC's earlier half."""
    policies = {"start": [(0.14, 1.17), (0.15, 1.24)], "cautious": [(0.35, 1.01)]}
    assert searched(policies)[0] == "start"


def test_finalists_that_were_lucky_with_their_longest_wait_make_way_for_a_cautious_one():
    lucky = {f"like {number}": [(0.15 + number / 100, 1.17), (0.15, 1.4)] for number in range(9)}
    choice, made = searched({"start": [(0.14, 1.17), (0.14, 1.4)], **lucky, "cautious": [(0.6, 1.05)]})
    assert choice == "cautious"
    assert {name for name, shake in made if shake} == {None, "start", "cautious"}


def test_a_lucky_finalist_takes_its_twins_with_it():
    twins = {name: [(0.5, 1), (1.2, 1)] for name in ("start", *"abcdef")}
    assert searched(twins | {"steady": [(0.8, 1)]})[0] == "steady"


@pytest.mark.parametrize(("shaken", "expected"), [(0.3, "other"), (0.6, "start")])
def test_a_step_must_help_after_new_shakes_too(shaken, expected):
    policies = {"start": [(0.5, 1)], "other": [(0.3, 1), (shaken, 1)]}
    assert searched(policies, steps=[["other"]])[0] == expected


@pytest.mark.parametrize(("longest", "expected"), [(1.24, "sjf"), (1.26, "start")])
def test_the_choice_loses_to_no_preset_within_the_allowance(longest, expected):
    assert searched({"start": [(0.5, 1)], "sjf": [(0.45, longest)]}, presets=["sjf"])[0] == expected


def test_a_gain_within_noise_is_none():
    assert searched({"start": [(0.5, 1), (1.3, 1), (0.7, 1), (1.2, 1), (0.9, 1)]})[0] is None


@pytest.mark.parametrize("seed", range(100))
def test_without_noise_the_search_misses_no_gain_and_breaks_no_allowance(seed):
    dice = random.Random(seed)
    true = {name: (dice.uniform(0.2, 1.5), dice.uniform(0.9, 1.9)) for name in ("start", *"abcd", "sjf")}
    choice, made = searched({name: [each] for name, each in true.items()}, ["ab", "bc"], ["sjf"])
    gains = {name for name, (slowdown, wait) in true.items() if math.log(slowdown) < -0.02 and wait <= 1.25}
    assert choice in (gains or {None})
    assert "sjf" not in gains or true[choice][0] < 1.021 * true["sjf"][0]
    assert len(made) == len(set(made))


def test_a_kept_policy_comes_with_the_allowance_that_a_gain_needs(tuned):
    tried = (Trial({"a": "1"}, 5, 60, 1800), Trial({"a": "2"}, 8, 60, 1402), Trial({"a": "3"}, 19, 60, 1300))
    kept = replace(tuned, comparison=None, earlier=Trial({}, 20, 60, 1000), tried=tried)
    assert "from 20.00 to 8.00, but needs --longest-wait 1.41 or more" in kept.answer
    assert "--longest-wait" not in replace(kept, tried=tried[2:]).answer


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
