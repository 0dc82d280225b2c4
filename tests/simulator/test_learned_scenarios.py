"""How learned rules meet scenarios and stated files, on sites whose truth is known to the test alone."""

import polars as pl
import pytest

import slotwise
from tests.simulator.unstated import Site
from tests.testbed.site_simulator import HOUR, Cap, Closed, FairShare, Group, Order, Outages, Stops

NODES = Group("cpu", 8, 16, 0)


def mean_change(history, scenario, **options):
    return slotwise.compare(history, [scenario], shakes=3, **options).scenarios[0].changes["mean_wait"]


class LateStop(Stops):
    def prepare(self, jobs, groups, random):
        begin = int(0.12 * jobs[0].submit + 0.88 * jobs[-1].submit)
        self.spells = [(begin, begin + 48 * HOUR)]


def test_more_load_does_not_carry_the_arrivals_past_an_outage():
    assert 0.05 < mean_change(Site(LateStop(1, 1), load=0.45).history, "load=1.2", procs=64).relative < 0.4


@pytest.mark.parametrize("load", [0.95, 1.05])
def test_arrivals_that_avoid_closed_hours_still_do_under_another_load(load):
    site = Site(load=0.5)
    site.jobs = [job for job in site.jobs if job.submit // HOUR % 24 >= 12 or job.id % 5 == 0]
    site.jobs = [job._replace(id=number) for number, job in enumerate(site.jobs)]
    site.follow(Closed(range(12)))
    assert abs(mean_change(site.history, f"load={load}", procs=64).relative) < 0.15


@pytest.mark.parametrize(
    ("column", "group"), [("partition", None), ("account", None), ("account", NODES._replace(count=4))]
)
def test_a_part_of_the_machine_is_not_taken_for_a_limit(column, group):
    sites = [Site(seed=seed, count=1000, **{"group": group} if group else {}) for seed in (1, 2)]
    parts = [
        site.history.with_columns(pl.col("job_id") + 5000 * number, pl.lit(name).alias(column))
        for number, (name, site) in enumerate(zip(("cpu", "big"), sites, strict=True))
    ]
    if group:
        parts[1] = parts[1].with_columns(pl.col("used_hosts").str.replace("cpu", "big"))
    history, size = pl.concat(parts).sort("submit"), {"count": 5} if group else {"cpus": 80}
    truth = sum(site.change_with(**size) * site.waiting for site in sites) / sum(
        site.waiting for site in sites
    )
    change = mean_change(history, "nodes.cpu.count=+1 nodes.big.count=+1" if group else "procs=+25%")
    assert change.relative == pytest.approx(truth, abs=0.15)
    assert change.relative_low <= truth and change.relative_high > -0.1
    explained = slotwise.explain(history)
    assert explained.curable > 0.9 * explained.total
    assert "a limit or just the room that there was" in explained.answer


def test_a_lone_user_on_a_machine_stated_too_large_gains_from_more():
    site = Site(users=1)
    change = mean_change(site.history, "procs=+25%", procs=68)
    assert change.relative == pytest.approx(site.change_with(cpus=80), abs=0.1)


def test_nodes_under_new_names_keep_the_outages(tmp_path):
    (cluster := tmp_path / "new.toml").write_text("[nodes.big]\ncount = 8\ncpus = 16\n")
    history = Site(Outages(2, 96, 0.5), group=NODES).history
    assert mean_change(history, {"cluster": cluster}).relative == pytest.approx(0, abs=0.02)


def test_nodes_that_a_file_states_are_not_learned_away(tmp_path):
    (cluster := tmp_path / "today.toml").write_text("[nodes.cpu]\ncount = 12\ncpus = 16\n")
    result = slotwise.compare(Site(group=NODES).history, "nodes=-4", cluster=cluster, shakes=3)
    assert result.scenarios[0].changes["mean_wait"].relative > 1
    assert "may have been missing" in result.trust.verdict


def toml_of(folder, count):
    (folder / "site.toml").write_text(f"[nodes.cpu]\ncount = {count}\ncpus = 16\n")
    return folder / "site.toml"


@pytest.mark.parametrize(
    "override",
    [
        "nodes.cpu.count=10",
        "nodes.cpu.count=7",
        "nodes.cpu.cpus=20",
        "limits.user.jobs=8",
        "limits.user.jobs=3",
        "policy.name=sjf",
    ],
)
def test_a_replay_under_a_change_learns_without_it(override, tmp_path):
    history, cluster = Site(Cap("user", "jobs", 4), group=NODES, count=1000).history, toml_of(tmp_path, 8)
    replayed = slotwise.replay(history, cluster=cluster, settings=dict([override.split("=")]), learn=True)
    compared = slotwise.compare(history, override, cluster=cluster, shakes=1)
    assert replayed.learned == compared.baseline.learned
    assert replayed.summary.mean_wait == compared.scenarios[0].summary.mean_wait
    assert any(f"learned without {override.split('=')[0]}" in each for each in replayed.notices)


@pytest.mark.parametrize("count", [6, 12])
def test_an_override_that_corrects_a_file_counts_in_the_learning(count, tmp_path):
    history, settings = Site(group=NODES, count=1000).history, {"nodes.cpu.count": 8, "policy.name": "sjf"}
    explained = slotwise.explain(history, cluster=toml_of(tmp_path, count), settings=settings)
    assert (len(explained.cluster.nodes), explained.rules) == (8, ())


def test_a_relative_value_starts_from_a_learned_one():
    history = Site(Cap("user", "jobs", 3), count=800).history
    result = slotwise.compare(history, ["limits.user.jobs=+2", "limits.user.jobs=5"], procs=64, shakes=1)
    assert result.scenarios[0].cluster == result.scenarios[1].cluster


def test_a_rule_whose_name_has_a_comma_can_be_lifted():
    capped, others = (
        Site(Cap("user", "jobs", 2), users=1, load=0.15, count=500),
        Site(load=0.3, seed=2, count=800),
    )
    history = pl.concat([capped.history.with_columns(user=pl.lit("Doe, J")), others.history])
    history = history.with_columns(job_id=pl.int_range(pl.len()))
    lifts = [{"lift": "limits.user.Doe, J.jobs,holds"}, {"lift": "limits,holds"}]
    by_name, by_kind = slotwise.compare(history, lifts, procs=128, shakes=1).scenarios
    assert by_name.cluster == by_kind.cluster and by_name.verdict == "better"


def test_one_key_of_a_scenario_refines_the_learned_priority():
    result = slotwise.compare(
        Site(FairShare(7), load=0.85).history, "priority.half_life=1h", procs=64, shakes=2
    )
    assert (
        result.scenarios[0].cluster.policy.priority.fair_share
        == result.baseline.cluster.policy.priority.fair_share
        != {}
    )


@pytest.mark.parametrize("stated", [{"policy": "easy"}, {"settings": {"priority.age": 1}}])
def test_an_order_that_is_overruled_is_a_notice_and_no_rule(stated, tmp_path):
    history, rules = Site(Order("shortest"), load=0.85).history, tmp_path / "rules.toml"
    explained = slotwise.explain(history, procs=64, rules_out=rules, **stated)
    assert "order" not in [rule.kind for rule in explained.rules]
    assert any("shorter limits go first" in notice for notice in explained.notices)
    assert "shortest" not in rules.read_text()


def test_limits_of_partitions_read_back_as_rules(tmp_path):
    sites = (Site(seed=seed, count=1000).history for seed in (1, 2))
    history = pl.concat(
        each.with_columns(job_id=name + pl.col("job_id").cast(pl.String), partition=pl.lit(name))
        for name, each in zip("ab", sites, strict=True)
    )
    slotwise.explain(history, rules_out=(rules := tmp_path / "rules.toml"))
    laid, given = (
        slotwise.replay(history, procs=128, **each)
        for each in ({"settings": {"rules": rules}}, {"cluster": rules})
    )
    assert (
        laid.summary.mean_wait
        == given.summary.mean_wait
        > slotwise.replay(history, procs=128).summary.mean_wait
    )


def test_a_corrected_file_of_rules_is_not_written_over(tmp_path):
    history, rules = Site(count=100).history, tmp_path / "rules.toml"
    for _ in range(2):
        slotwise.explain(history, rules_out=rules)
    rules.write_text(corrected := rules.read_text() + "# mine\n")
    with pytest.raises(slotwise.InputError, match="text that explain did not write"):
        slotwise.explain(history, rules_out=rules)
    assert rules.read_text() == corrected


def test_times_without_seconds_give_the_same_answer():
    site = Site()
    history = site.history.with_columns(pl.col("submit", "start") // 60 * 60)
    explained = slotwise.explain(history, procs=64)
    assert explained.waiting["unexplained"] < 0.1 * explained.total
    change = mean_change(history, "procs=80", procs=64)
    assert change.relative == pytest.approx(site.change_with(cpus=80), abs=0.08)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [{}, {"group": NODES}], ids=["pool", "nodes"])
def test_times_without_seconds_show_the_same_machine(shape, seed):
    history = Site(seed=seed, count=600, load=0.9, **shape).history
    rounded = history.with_columns(pl.col("submit", "start") // 60 * 60)
    assert slotwise.replay(rounded).cluster.total("cpus") == (128 if shape else 64)


@pytest.mark.parametrize("name", ["per_user", "*", "jobs"])
def test_no_name_of_a_user_makes_a_limit_everyones(name):
    capped, others = Site(Cap("user", "jobs", 2), users=1, load=0.15, count=500), Site(load=0.3, seed=2)
    history = pl.concat([capped.history.with_columns(user=pl.lit(name)), others.history])
    history = history.with_columns(job_id=pl.int_range(pl.len()))
    limits = slotwise.replay(history, procs=128, learn=True).cluster.policy.limits
    assert not [limit for limit in limits if limit.name == "*" and limit.most.get("jobs", 99) <= 2]


def test_a_list_lifts_each_of_its_rules():
    history = Site(Cap("user", "jobs", 3), count=800).history
    as_list, as_text = (
        mean_change(history, {"lift": each}, procs=64) for each in (["limits", "holds"], "limits,holds")
    )
    assert as_list == as_text
