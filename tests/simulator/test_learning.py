"""What is learned from real start times, on sites whose rules are known to the test alone."""

import tomllib

import polars as pl
import pytest

import slotwise
from tests.simulator.unstated import Site
from tests.testbed.site_simulator import (
    HOUR,
    Cap,
    Chains,
    Closed,
    Cycle,
    FairShare,
    Group,
    Growth,
    Holds,
    IdleCap,
    Maintenance,
    Order,
    Outages,
    Rule,
    Stops,
)
from tests.testbed.slurm_runs import CHANGES, FOLDER, RUNS, SITES, real_change

NODES = Group("cpu", 8, 16, 0)


def explain(site, **options):
    return slotwise.explain(site.history, **({"procs": 64} if site.group.count == 1 else {}) | options)


def tables(explained, kind):
    return [rule.tables for rule in explained.rules if rule.kind == kind]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("policy", ["easy", "fcfs", "sjf", "conservative", "fair-share"])
def test_a_replay_under_its_own_policy_leaves_nothing_to_learn(seed, policy):
    jobs = Site(seed=seed, count=400, load=0.9).history.drop("start")
    history = jobs.with_columns(slotwise.replay(jobs, procs=64, policy=policy).jobs["start"])
    explained = slotwise.explain(history, procs=64, policy=policy)
    assert explained.learned == ((), 0, 0, 0, ())
    assert explained.waiting["capacity"] + explained.waiting["priority"] == explained.total > 0
    assert explained.answer.startswith("More nodes could have helped with all or nearly all of the waiting.")


def test_with_no_unstated_rule_a_what_if_is_that_of_no_learning():
    site = Site(count=600)
    learned, plain = (
        slotwise.compare(site.history, "procs=72", procs=64, learn=each) for each in (True, False)
    )
    assert learned.scenarios[0].changes == plain.scenarios[0].changes
    assert learned.scenarios[0].changes["mean_wait"].relative == pytest.approx(site.change_with(cpus=72))
    assert (learned.trust.level, learned.trust.explained, plain.trust.explained) == ("good", 1, None)


@pytest.mark.parametrize(
    ("rule", "limits"),
    [
        (Cap("user", "jobs", 3), {"user": {"jobs": 3}}),
        (Cap("user", "cpus", 0.25), {"user": {"cpus": 16}}),
        (Cap("account", "jobs", 5), {"account": {"jobs": 5}}),
        (IdleCap(2), {"user": {"idle_jobs": 2}}),
    ],
    ids=repr,
)
def test_a_limit_is_found_with_its_value(rule, limits):
    explained = explain(Site(rule))
    assert tables(explained, "limits") == [{"limits": limits}]
    assert explained.rules[0].held_out.explained > 20
    assert explained.waiting["limit"] > 0.1 * explained.total


def test_a_limit_of_one_partition_is_found_and_a_job_larger_than_a_limit_still_runs():
    site = Site(Cap("account", "cpus", 0.25), users=4)
    history = site.history.rename({"account": "partition"}).drop("user")
    history = history.with_columns(cpus=pl.when(pl.col("job_id") == 0).then(20).otherwise("cpus"))
    result = slotwise.replay(history, procs=64, learn=True)
    assert {rule.name for rule in result.learned.rules} >= {f"limits.partition.a{n}.cpus" for n in range(4)}
    assert result.summary.jobs == len(history)


@pytest.mark.parametrize(
    ("rule", "table"),
    [
        (Closed(range(6)), {"days": "daily", "begins": "00:00", "ends": "06:00"}),
        (
            Closed(range(8, 18), range(5), from_share=0.1),
            {"days": "weekdays", "begins": "08:00", "ends": "18:00", "min_cpus": 8},
        ),
    ],
    ids=["nights", "wide jobs by day"],
)
def test_closed_hours_are_found(rule, table):
    explained = explain(Site(rule, load=0.6))
    assert tables(explained, "closed_hours") == [{"closed_hours": {"learned1": table}}]
    assert explained.waiting["closed_hours"] > 0.1 * explained.total
    assert explained.waiting["unexplained"] < 0.01 * explained.total


@pytest.mark.parametrize(
    ("rule", "key", "cpus"),
    [
        (Stops(2, 24), "outages", None),
        (Maintenance(2, 24), "reservations", None),
        (Outages(2, 96, 0.5), "outages", 32),
    ],
    ids=["without warning", "announced", "partial"],
)
def test_outages_are_found_with_their_ends(rule, key, cpus):
    site = Site(rule)
    found = [table for each in tables(explain(site), "outages") for table in each[key].values()]
    assert [table.get("cpus") for table in found] == [cpus] * 2
    for table, (begin, end) in zip(found, site.rules[0].spells, strict=True):
        assert table["end"].timestamp() == pytest.approx(end, abs=12 * HOUR if cpus else 0)
        assert table["start"].timestamp() == pytest.approx(begin, abs=12 * HOUR)


def test_maintenance_is_found_whole_though_the_staff_ran_tests_in_it():
    site = Site(Maintenance(2, 24))
    times = [time for begin, end in site.rules[0].spells for time in range(begin + 1500, end - 900, 1500)]
    tests = pl.DataFrame({"submit": times, "start": times}).with_columns(
        user=pl.lit("root"), run=300, limit=600, cpus=2, job_id=pl.int_range(pl.len()) + 10_000
    )
    explained = slotwise.explain(pl.concat([site.history, tests], how="diagonal_relaxed"), procs=64)
    assert [rule.held_out.contradicted for rule in explained.rules] == [len(times) // 2] * 2
    for rule, (begin, end) in zip(explained.rules, site.rules[0].spells, strict=True):
        [table] = rule.tables["reservations"].values()
        assert (table["start"].timestamp(), table["end"].timestamp()) == (
            pytest.approx(begin, abs=3 * HOUR),
            end,
        )


@pytest.mark.parametrize("seed", [1, 2, 5])
def test_holds_on_a_quiet_machine_are_no_maintenance(seed):
    assert not tables(explain(Site(Holds(0.3, 12), load=0.3, seed=seed, count=1000)), "outages")


def test_jobs_that_queued_behind_held_ones_are_not_taken_for_held():
    site = Site(Holds(0.25, 3), load=0.85, seed=2)
    held = sum(site.schedule.entered[job.id] - job.submit for job in site.jobs)
    assert explain(site).waiting["hold"] == pytest.approx(held, rel=0.2)
    result = slotwise.compare(site.history, "procs=76", procs=64, shakes=3)
    change, truth = result.scenarios[0].changes["mean_wait"], site.change_with(cpus=76)
    assert change.relative == pytest.approx(truth, abs=0.05)
    assert change.relative_low < truth < change.relative_high


@pytest.mark.parametrize("seed", range(3))
def test_an_outage_is_learned_once(seed, tmp_path):
    site = Site(Maintenance(4, 24), Holds(0.5, 24), seed=seed)
    first = explain(site, rules_out=tmp_path / "rules.toml")
    again = explain(site, settings={"rules": str(tmp_path / "rules.toml")})
    words = [rule.words for rule in (*first.rules, *again.rules) if rule.kind == "outages"]
    assert len(words) == len(set(words)) >= 3


def test_drained_nodes_are_found_by_name():
    site = Site(Outages(1, 120, 0.25), group=NODES, load=0.75)
    [found] = tables(explain(site), "outages")
    first = site.rules[0].down[0][0][0] + 1
    assert [table["nodes"] for table in found["outages"].values()] == [f"cpu[{first}-{first + 1}]"]


def test_a_machine_that_grew_was_smaller_before():
    explained = explain(Site(Growth(0.25, 0.7), count=3000, load=0.6))
    [table] = (table for each in tables(explained, "size") for table in each["outages"].values())
    assert (table["cpus"], table["kind"]) == (16, "absent")


@pytest.mark.parametrize(
    ("rule", "words"),
    [(Order("widest"), "Wider jobs"), (Order("shortest"), "shorter limits"), (FairShare(7), "fair share")],
    ids=repr,
)
def test_the_order_is_found_and_a_stated_one_comes_first(rule, words):
    site = Site(rule, load=0.85)
    [order] = explain(site).rules
    assert words in order.words
    stated = slotwise.replay(site.history, procs=64, policy="easy", learn=True)
    assert stated.cluster.policy.order == "fifo"


def test_the_schedulers_delay_is_found():
    [rule] = explain(Site(Cycle(120))).rules
    assert rule.tables["prolog_time"] == pytest.approx(60, abs=10)


@pytest.mark.parametrize(
    ("rule", "cause", "other"), [(Holds(0.2, 4), "hold", "chain"), (Chains(0.6), "chain", "hold")]
)
def test_holds_and_chains_are_told_apart(rule, cause, other):
    explained = explain(Site(rule, load=0.6))
    assert explained.waiting[cause] > 0.3 * explained.total
    assert explained.waiting[other] < 0.02 * explained.total


class HiddenMemory(Rule):
    """A resource that the history does not show, of which each cpu brings one unit."""

    def prepare(self, jobs, groups, random):
        self.needs = [min(40, job.cpus * random.choice((1, 1, 3))) for job in jobs]
        self.free = groups[0].cpus

    def blocks(self, job, now):
        return self.needs[job.id] > self.free

    def count(self, job, sign, schedule):
        self.free -= sign * self.needs[job.id]


def test_a_kind_of_rule_that_is_not_known_widens_the_range():
    site = Site(HiddenMemory(), load=0.5)
    explained = explain(site)
    assert explained.waiting["unexplained"] > 0.3 * explained.total
    assert explained.waiting["hold"] == 0
    result = slotwise.compare(site.history, "procs=80", procs=64, shakes=4)
    change = result.scenarios[0].changes["mean_wait"]
    site.rules[0].free = 80
    assert change.relative_low < site.change_with(cpus=80) < change.relative_high
    assert result.trust.level == "poor"


MIXED = (Cap("user", "jobs", 4), Holds(0.1, 4), Maintenance(2, 12))


@pytest.mark.parametrize(
    "rules", [MIXED, (Chains(0.5), Stops(2, 24), Order("widest"))], ids=["caps", "chains"]
)
def test_a_what_if_comes_true_where_a_plain_replay_oversells(rules):
    site = Site(*rules, load=0.65)
    learned, plain = (
        slotwise.compare(site.history, "procs=80", procs=64, shakes=4, learn=each)
        .scenarios[0]
        .changes["mean_wait"]
        for each in (True, False)
    )
    truth = site.change_with(cpus=80)
    assert learned.relative_low < truth < learned.relative_high
    assert learned.relative == pytest.approx(truth, abs=0.1)
    assert plain.relative_high < truth


def test_the_parts_add_up_in_every_table():
    site = Site(*MIXED)
    explained = explain(site)
    assert explained.total == site.waiting
    assert sum(explained.lacking.values()) == explained.waiting["capacity"]
    for frame in (explained.by_user, explained.by_month, explained.by_partition):
        assert frame.select(explained.waiting.keys()).sum().row(0, named=True) == explained.waiting
    own = site.history.group_by("user").agg(total=(pl.col("start") - pl.col("submit")).sum())
    assert dict(explained.by_user.select("user", "total").iter_rows()) == dict(own.iter_rows())
    assert explained.by_month["month"][0] == "2024-01"


def test_the_resource_that_lacked_is_named():
    """One GPU job after another, and then one job of all the memory after another."""
    jobs = {"job_id": range(6), "submit": [0] * 3 + [1000] * 3, "start": [0, 100, 200, 1000, 1200, 1400]}
    jobs |= {
        "run": [100] * 3 + [200] * 3,
        "cpus": 1,
        "gpus": [1] * 3 + [0] * 3,
        "memory_mb": [1] * 3 + [900] * 3,
    }
    node = {"nodes.n.cpus": 8, "nodes.n.gpus": 1, "nodes.n.memory": "1000M"}
    explained = slotwise.explain(pl.DataFrame(jobs), settings=node)
    assert explained.lacking == {"memory": 600, "gpus": 300}


def test_the_rules_are_written_as_the_cluster_file_that_a_replay_learns(tmp_path, cli):
    site = Site(Cap("user", "jobs", 4), Closed(range(6)), Maintenance(2, 12), Order("shortest"), load=0.55)
    site.history.write_csv(history := tmp_path / "jobs.csv")
    found = cli(
        "explain", history, "--procs", 64, "--rules-out", rules := tmp_path / "rules.toml", "--json"
    ).json
    assert {rule["kind"] for rule in found["rules"]} == {"limits", "closed_hours", "outages", "order"}
    assert tomllib.loads(rules.read_text())["limits"] == {"user": {"jobs": 4}}
    learned = slotwise.replay(history, procs=64, learn=True).trust
    for flag in ("--cluster", "--rules"):
        assert (
            cli("replay", history, "--procs", 64, flag, rules, "--json").json["mean_wait"]
            == learned.simulated.mean_wait
        )
    assert learned.period_error < 0.15


def test_what_is_stated_comes_first():
    site = Site(Cap("user", "jobs", 3))
    result = slotwise.replay(site.history, procs=64, settings={"limits.user.jobs": 5}, learn=True)
    assert [limit.most["jobs"] for limit in result.cluster.policy.limits if "jobs" in limit.most] == [5]


def test_a_larger_machine_on_the_command_line_is_not_learned_away():
    site = Site(load=0.9)
    result = slotwise.compare(site.history, "policy=sjf", procs=80, shakes=2)
    assert not result.baseline.cluster.outages
    assert "smaller by 16 cpus" in result.trust.verdict


def test_a_scenario_lifts_a_rule():
    site = Site(Cap("user", "jobs", 3))
    scenarios = ["lift=limits", "lift=limits.user.jobs", "limits.user.jobs=unlimited", "lift=all"]
    result = slotwise.compare(site.history, scenarios, procs=64, shakes=2)
    *kept, bare = (each.summary.mean_wait for each in result.scenarios)
    assert bare == slotwise.replay(site.history, procs=64).summary.mean_wait
    assert kept == [pytest.approx(bare, rel=0.02)] * 3
    assert result.baseline.summary.mean_wait > 1.1 * bare
    with pytest.raises(slotwise.InputError, match="no rule is called limit; did you mean limits"):
        slotwise.compare(site.history, "lift=limit", procs=64)
    with pytest.raises(slotwise.InputError, match="none are learned"):
        slotwise.compare(site.history, "lift=limits", procs=64, learn=False)


def test_trust_sees_nothing_of_the_holds_that_make_the_mean_match():
    site = Site(Holds(0.6, 24), load=0.3)
    result = slotwise.replay(site.history, procs=64, learn=True)
    assert result.summary.mean_wait == pytest.approx(result.trust.real.mean_wait, rel=0.02)
    assert (result.trust.level, result.trust.error < -0.9) == ("poor", True)
    assert any("Trust is measured without those" in notice for notice in result.notices)


def test_tune_chooses_by_the_earlier_half_alone():
    history = Site(Cap("user", "jobs", 4), count=1000, load=0.8).history
    is_later = pl.col("job_id") >= len(history) // 2
    moved = history.with_columns(start=pl.col("start") + is_later * (pl.col("job_id") % 7) * HOUR)
    first, second = (slotwise.tune(each, procs=64) for each in (history, moved))
    assert (first.settings, first.tried) == (second.settings, second.tried)
    assert first.baseline.learned.rules[0].name == "limits.user.jobs"
    assert "likely" in first.answer.split(". ")[0]


@pytest.mark.parametrize("name", CHANGES)
def test_a_what_if_on_a_real_slurm_comes_true_from_sacct_alone(name):
    history, scenario, real = real_change(name)
    result = slotwise.compare(history, scenario)
    change = result.scenarios[0].changes["mean_wait"]
    assert change.relative_low <= real[0] <= change.relative_high
    assert (1 + change.relative) / (1 + real[0]) == pytest.approx(1, abs=0.1)
    assert [rule.kind for rule in result.baseline.learned.rules].count("limits") == 1


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("site", SITES)
def test_no_rule_is_invented_for_a_real_slurm_whose_export_states_them_all(site, run):
    assert slotwise.explain(FOLDER / site / f"run-{run}").rules == ()


def test_slurms_policy_is_written_with_the_inferred_nodes(tmp_path):
    history = real_change("job-cap").history
    slotwise.explain(history, rules_out=tmp_path / "rules.toml")
    stated, learned = (
        slotwise.replay(history, cluster=tmp_path / "rules.toml"),
        slotwise.replay(history, learn=True),
    )
    assert (stated.policy_name, stated.summary.mean_wait) == ("slurm", learned.trust.simulated.mean_wait)
    assert slotwise.replay(history, cluster=tmp_path / "rules.toml", policy="sjf").policy_name != "slurm"


def test_a_history_without_starts_is_refused_by_explain_and_plain_to_compare(cli, tmp_path):
    Site(count=50).history.drop("start").write_csv(path := tmp_path / "jobs.csv")
    refused = cli("explain", path, "--procs", 64)
    assert (refused.code, "no start times" in refused.err) == (2, True)
    assert cli("compare", path, "--procs", 64, "--vs", "procs=+8", "--json").json["learned"] is None
