"""`plan`: its search against an exhaustive one, its reasons and its page."""

import itertools
import json
import math
import random
import re
from bisect import bisect_left
from fractions import Fraction
from pathlib import Path

import polars as pl
import pytest
from click.testing import CliRunner

import slotwise
from slotwise.cli.app import _slotwise
from slotwise.simulator.goals import parse_money
from slotwise.simulator.purchase_search import PurchaseSearch

SITE = """
[nodes.small]
count = 2
cpus = 4

[nodes.big]
count = {big}
cpus = 8
gpus = 2
"""
PRICES = {"small": 3, "big": 7}


@pytest.fixture(autouse=True)
def _alone(monkeypatch, tmp_path):
    monkeypatch.setattr("slotwise.simulator.compare.pool_size", lambda _: 1)
    monkeypatch.setattr("slotwise.simulator.compare.USUAL_SHAKES", (2, 2))
    monkeypatch.chdir(tmp_path)


def site(big=1, more=""):
    Path("site.toml").write_text(SITE.format(big=big) + more)
    return "site.toml"


def workload(seed, count=60, gpus=0.0):
    dice = random.Random(seed)
    run = [dice.randint(600, 7200) for _ in range(count)]
    return pl.DataFrame(
        {
            "job_id": range(count),
            "submit": sorted(dice.randrange(count * 400) for _ in run),
            "run": run,
            "cpus": dice.choices([1, 2, 4], k=count),
            "limit": [each * dice.randint(1, 3) for each in run],
            "gpus": [int(dice.random() < gpus) for _ in run],
            "user": dice.choices(["ann", "bob", "cy"], k=count),
        }
    )


def every_purchase(jobs, big, figure, most_cost):
    """By a plain replay of each."""
    found = {}
    for small, more in itertools.product(range(most_cost // 3 + 1), range(most_cost // 7 + 1)):
        if (cost := 3 * small + 7 * more) <= most_cost:
            counts = {"nodes.small.count": 2 + small, "nodes.big.count": big + more}
            summary = slotwise.replay(jobs, cluster="site.toml", settings=counts, hosts=False).summary
            found[small, more] = cost, getattr(summary, figure)
    return found


@pytest.mark.parametrize("seed", range(8))
def test_it_equals_an_exhaustive_search(seed):
    dice = random.Random(seed)
    big, figure = dice.randint(0, 1), dice.choice(["mean_wait", "p95_wait", "max_wait"])
    jobs, cluster = workload(seed, gpus=0.3 * big), site(big)
    every = every_purchase(jobs, big, figure, most_cost=21)
    goal = math.ceil(dice.choice(list(every.values()))[1])
    best = slotwise.plan(jobs, PRICES, goal=f"{figure}<={goal}", cluster=cluster).best
    assert best.cost == min(cost for cost, value in every.values() if value <= goal)
    assert every[tuple(best.buy.values())] == (best.cost, best.figures[figure])

    budget = dice.randint(3, 21)
    best = slotwise.plan(jobs, PRICES, budget=budget, rank_by=figure, cluster=cluster).best
    assert (best.figures[figure], best.cost) == min((v, cost) for cost, v in every.values() if cost <= budget)


def smooth_site(dice):
    """The prices, and the waits of two groups of jobs that each fall with the nodes that they can use."""
    prices = [Fraction(dice.choice([8, 12, 30, 90, 250])) for _ in range(2)]
    rates = [
        [(kind == group or dice.random() < 0.25) / dice.uniform(10, 150) for kind in range(2)]
        for group in range(2)
    ]
    weights = [dice.uniform(0.1, 1) for _ in rates]
    return prices, lambda buy: sum(
        weight * (0.03 + math.exp(-sum(map(float.__mul__, row, map(float, buy)))))
        for weight, row in zip(weights, rates, strict=True)
    )


@pytest.mark.parametrize("seed", range(20))
def test_with_few_replays_it_comes_near_the_cheapest_of_thousands(seed):
    dice = random.Random(seed)
    prices, wait = smooth_site(dice)
    goal, ceiling = wait((0, 0)) * dice.uniform(0.15, 0.8), (3000, 3000)

    def search():
        made = PurchaseSearch(
            prices, ceiling, lambda every: [math.log(wait(each) / goal) for each in every], 24, 0
        )
        made.scores = {each: math.log(wait(each) / goal) for each in (made.nothing, ceiling)}
        return made

    fewest = ((bisect_left(range(3000), True, key=lambda a: wait((a, b)) <= goal), b) for b in range(900))
    cheapest = min(search().cost(each) for each in fewest if wait(each) <= goal)
    for_goal, for_budget = search(), search()
    assert for_goal.cost(for_goal.cheapest(30 * sum(prices))) <= 1.1 * cheapest
    assert wait(for_budget.best_within(cheapest)) <= 1.02 * goal
    assert max(len(for_goal.scores), len(for_budget.scores)) <= 31


def test_a_budget_is_also_tried_on_each_kind_alone():
    result = slotwise.plan(workload(2, gpus=0.3), PRICES, budget=21, cluster=site())
    assert result.answer.startswith("Buy 3 big nodes for 21.")
    assert "On one kind alone, it is 29m 15s with 7 small nodes." in result.answer


def test_jobs_that_cannot_run_without_a_purchase_do_not_count_as_served():
    jobs = workload(1, gpus=0.3)
    result = slotwise.plan(jobs, PRICES, goal="p95_wait<=10d", cluster=site(big=0))
    assert result.best.buy == {"small": 0, "big": 1}
    assert result.options[0].figures["p95_wait"] is None
    assert f"Jobs that cannot run without it: {jobs['gpus'].sum()}, such as job " in result.answer
    json.dumps(result.to_dict(), allow_nan=False)


def test_a_goal_for_gpu_jobs_buys_what_they_need():
    result = slotwise.plan(workload(2, gpus=0.6), PRICES, goal="gpu.p95_wait<=10m", cluster=site())
    assert result.best.buy["big"] > 0
    assert result.best.figures["gpu.p95_wait"] <= 600 < result.options[0].figures["gpu.p95_wait"]
    low, high = result.best.ranges["gpu.p95_wait"]
    assert low <= result.best.figures["gpu.p95_wait"] <= high


def test_every_goal_is_met_and_what_is_assumed_holds_throughout():
    jobs, goals = workload(3), ["mean_wait<=10m", "user.ann.max_wait<=20m"]
    now, later = (
        slotwise.plan(jobs, PRICES, goal=goals, cluster=site(), assume=each) for each in (None, "load=2")
    )
    for result in (now, later):
        assert result.best.figures["mean_wait"] <= 600 and result.best.figures["user.ann.max_wait"] <= 1200
    assert later.best.cost > now.best.cost
    again = slotwise.compare(jobs, later.assumed | later.best.settings, cluster="site.toml", shakes=1)
    assert again.scenarios[0].summary.mean_wait == later.best.figures["mean_wait"]


@pytest.mark.parametrize(
    ("buy", "more", "reason"),
    [
        (PRICES, "[limits.user]\njobs = 1\n", "without the limits on users"),
        ({"small": 3}, "", "with more of the nodes that are not for sale"),
        (PRICES, "[reservations.service]\nstart = 3600\nduration = '5h'\n", "without reservations"),
    ],
)
def test_it_says_why_no_purchase_reaches_a_goal(buy, more, reason):
    result = slotwise.plan(workload(4, gpus=0.6), buy, goal="max_wait<=1m", cluster=site(more=more))
    assert result.best is None is result.to_dict()["best"]
    assert result.answer.startswith("No purchase brings the longest wait within 1m 00s. Even with ")
    assert len(re.findall("It would be", result.answer)) == 1
    assert reason in result.answer


def burst(count=12, **columns):
    return pl.DataFrame({"job_id": range(count), "submit": 0, "run": 3600, "cpus": 8, "gpus": 1} | columns)


@pytest.mark.parametrize(
    "more",
    [
        "[partitions.all]\nnodes = 'small[1-2],big1'\n",
        "[outages.fan]\nnodes = 'big1'\nstart = 0\nduration = '3d'\n",
    ],
)
def test_new_nodes_join_the_partition_of_their_like_but_not_its_own_outage(more):
    best = slotwise.plan(burst(), {"big": 1}, goal="max_wait<=1h", cluster=site(more=more)).best
    assert best.buy == {"big": 5 if "partitions" in more else 6}


def test_a_slow_node_that_no_job_can_use_makes_no_job_faster():
    nodes = "[nodes.fast]\ncpus = 8\nspeed = 2\n[nodes.slow]\ncount = 0\ncpus = 1\nspeed = 1\n"
    Path("site.toml").write_text("scale_run_times = true\n" + nodes)
    jobs = burst(gpus=0, nodes=1, submit=range(0, 12 * 1800, 1800))
    best = slotwise.plan(jobs, {"slow": 1, "fast": 100}, goal="max_wait<=0", cluster="site.toml").best
    assert best.buy == {"slow": 0, "fast": 1}


def test_jobs_that_pile_up_behind_another_can_all_be_served():
    jobs = burst(gpus=0, submit=range(0, 12_000, 1000), run=[20_000] + [10] * 11, after=[None] + ["0"] * 11)
    assert slotwise.plan(jobs, {"procs": 1}, goal="max_wait<=0", procs=8).best.buy == {"procs": 80}


def test_a_large_budget_buys_no_more_than_helps_and_ignores_a_job_beyond_it():
    result = slotwise.plan(burst(), PRICES, budget=5000, cluster=site())
    assert (result.best.buy, result.best.ranges["mean_wait"]) == ({"small": 0, "big": 11}, (0, 0))
    wide = slotwise.plan(burst(cpus=[4000] + [8] * 11, gpus=0), {"procs": 1}, budget=10, procs=8).best
    assert (wide.buy, wide.unserved) == ({"procs": 8}, 0)


def test_a_short_search_tries_the_whole_budget():
    best = slotwise.plan(burst(), {"big": 1}, goal="max_wait<=1h", budget=7, replays=1, cluster=site()).best
    assert 5 <= best.cost <= 7


def test_a_goal_beyond_the_budget_has_no_best_but_names_its_price():
    result = slotwise.plan(workload(5), PRICES, goal="max_wait<=0", budget=3, cluster=site())
    assert result.best is None
    assert result.answer.startswith(
        "No purchase within 3 brings the longest wait within 0s. The cheapest that does is"
    )


def test_nothing_is_bought_for_a_goal_that_is_met_or_with_too_small_a_budget():
    met = slotwise.plan(workload(5), PRICES, goal="max_wait<=9d", cluster=site())
    poor = slotwise.plan(workload(5), PRICES, budget=2, cluster=site())
    assert [(each.best.buy, each.best.cost) for each in (met, poor)] == [({"small": 0, "big": 0}, 0)] * 2
    assert met.answer.startswith("Buy nothing. The goal is met already")
    assert "The budget buys no node" in poor.answer


def test_an_alternative_that_costs_nothing_is_named_if_it_meets_the_goal():
    cluster = site(more="[limits.user]\njobs = 1\n")
    result = slotwise.plan(
        workload(6), PRICES, goal="mean_wait<=2h", vs="no cap: limits.user.jobs=99", cluster=cluster
    )
    assert "The goal is met at no cost: with no cap, the mean wait is" in result.answer
    assert {"accurate time limits", "short jobs first"} < {each.name for each in result.alternatives}


def test_slurm_s_future_nodes_are_a_kind_with_a_count_of_0(tmp_path):
    (tmp_path / "slurm.conf").write_text(
        "SelectType=select/cons_tres\nNodeName=n[1-2] CPUs=4\nNodeName=new1 CPUs=16 State=FUTURE\n"
        "PartitionName=all Nodes=ALL Default=YES\n"
    )
    result = slotwise.plan(workload(7), {"n": 10, "new": 12}, goal="max_wait<=10m", cluster="slurm.conf")
    assert result.best.buy["new"] > 0
    assert "small jobs first" in {each.name for each in result.alternatives}


def test_the_command_its_json_and_its_report(tmp_path):
    workload(8).write_csv("jobs.csv")
    command = ["plan", "jobs.csv", "--procs", "12", "--buy", "procs=$1,250", "--goal", "P95_wait <= 30m"]
    page = CliRunner().invoke(_slotwise, [*command, "--report", "plan.html"]).stdout
    document = json.loads(CliRunner().invoke(_slotwise, [*command, "--json"]).stdout)
    more = document["best"]["buy"]["procs"]
    assert document["best"]["cost"] == 1250 * more
    assert f"Buy {more} cpus for {1250 * more:,}." in page
    assert f"Buy {more} cpus" in (tmp_path / "plan.html").read_text()
    assert [each["meets_goal"] for each in document["options"]].index(True) == more
    assert max(map(len, page.splitlines())) <= 80


@pytest.mark.parametrize(
    ("text", "amount"),
    [
        ("12k", 12000),
        ("1.5M", 1500000),
        ("€ 12 000", 12000),
        ("$12,000.50", 12000.5),
        (0.1, Fraction(1, 10)),
        (1e-7, Fraction(1, 10**7)),
    ],
)
def test_amounts_as_people_type_them(text, amount):
    assert parse_money("--budget", text) == amount


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"goal": ()}, "give a goal"),
        ({"goal": "p95_wait"}, "is not FIGURE<=VALUE; write it in quotes"),
        ({"goal": "p95_wiat<=1h"}, "did you mean p95_wait?"),
        ({"goal": "p95_wait<=soon"}, "is not a duration"),
        ({"goal": "gpu.p95_wait<=1h"}, "the history has no GPU jobs"),
        ({"goal": "mean_bounded_slowdown<=0.5"}, "never below 1"),
        ({"rank_by": "max_wait"}, "--rank-by says what to spend a budget on"),
        ({"buy": {}}, "kinds of node with their prices"),
        ({"buy": {"smal": 3}}, "--buy 'smal': "),
        ({"buy": {"small": 0}}, "a price must be above 0"),
        ({"buy": {"small": "12,5"}}, "is not an amount"),
        ({"buy": {"small": "12.000"}}, "write 12000 or 12"),
        ({"buy": {"small": float("nan")}}, "is not an amount"),
        ({"budget": -1}, "is not an amount"),
        ({"assume": "nodes.small=+2"}, "counts what is to be bought"),
        ({"assume": "lod=2"}, "--assume 'lod=2'"),
        ({"vs": "policy=easy"}, "it would change nothing"),
        ({"vs": "jobs.max_time=1m long_jobs=clip"}, "clips jobs, which is not free"),
        ({"replays": 0}, "--replays must be"),
        ({"cluster": None, "procs": 8}, "as in --buy procs=300"),
    ],
)
def test_a_mistake_is_named(options, problem):
    with pytest.raises(slotwise.InputError, match=re.escape(problem)):
        slotwise.plan(workload(0), **{"buy": PRICES, "goal": "p95_wait<=1h", "cluster": site()} | options)
