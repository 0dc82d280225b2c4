from dataclasses import replace

import polars as pl
import pytest

import slotwise
from slotwise.common.batch_system import Size
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.inputs.example import generate_for
from slotwise.model.cluster import pool
from slotwise.pilots.capacity import FreeRoom, holes, holes_in
from slotwise.pilots.rules import RULES
from slotwise.pilots.simulation import POLICIES
from slotwise.pilots.simulation.site import Baseline, ReplayedSite
from slotwise.pilots.simulation.trial import Campaign, SiteSetup, Trial

HOUR = 3600


def history(*jobs):
    """Each job is a submit time, cpus, a run time and a limit."""
    rows = [(number, *job) for number, job in enumerate(jobs, 1)]
    return pl.DataFrame(rows, ["job_id", "submit", "cpus", "run", "limit"], orient="row")


def simulate(jobs, size=16, settings=None, **campaign):
    stated = {"sites.a.size": size, "sites.a.cpus": 8} | (settings or {})
    campaign = {"tasks": 8, "run_time": 600, "spread": 0, "limit": 600, "at": 100} | campaign
    return slotwise.simulate_pilots(histories={"a": jobs}, settings=stated, **campaign).rules


@pytest.mark.parametrize("part", [0.2, 0.5, 0.8])
def test_a_site_taken_up_at_a_date_goes_on_as_its_replay_does(part):
    jobs = generate_for(64, 2000, 0.9, seed=3)
    baseline = Baseline(jobs, pool(64))
    date = int(baseline.last * part)
    replayed = slotwise.replay(jobs, procs=64).jobs.filter(
        pl.col("start") > date, pl.col("submit") <= date + 90_000
    )
    assert sorted(ReplayedSite(baseline, date).waits(90_000)) == sorted(
        replayed["start"] - replayed["submit"]
    )


@pytest.mark.parametrize("policy", ["easy", "conservative", "fcfs", "fair-share"])
def test_the_holes_on_the_engines_timeline_are_those_of_its_snapshot(policy):
    baseline = Baseline(generate_for(64, 600, 0.6, seed=3), replace(pool(64), policy=POLICIES[policy]))
    site, most, with_holes = ReplayedSite(baseline, baseline.last // 2), Size(8, 4 * HOUR), 0
    for time in range(0, 100_000, 1000):
        site.advance(time)
        direct = holes_in([FreeRoom(Size(*step)) for step in site.free_cpus()], most, min_cpus=1)
        assert longest_by_width(direct) == longest_by_width(
            holes(Site("slurm", cpus=8, walltime=4 * HOUR), site.snapshot())
        )
        with_holes += bool(direct)
    assert with_holes >= 5


def longest_by_width(found):
    """Holes may overlap, and be listed more than once."""
    return [
        max((each.size.seconds for each in found if each.size.cpus >= cpus), default=0)
        for cpus in range(1, 9)
    ]


def test_under_slurms_policy_a_shaped_pilot_is_backfilled_and_delays_no_plan():
    jobs = history((0, 8, HOUR, HOUR), (1, 16, HOUR, HOUR), (9 * HOUR, 1, 1, 1))
    outcomes = simulate(jobs, settings={"sites.a.policy": "slurm"})
    assert 618 <= outcomes["adaptive"].finish <= 618 + 30  # bf_interval
    assert outcomes["keep-queued"].finish > 2 * HOUR
    (site,) = outcomes["adaptive"].sites
    assert site.users_wait == site.users_wait_without_pilots


def test_on_an_empty_site_a_task_waits_only_for_its_pilot_to_start_up():
    """Three calls take 3 s and the start-up 15 s. The first step after a minute's idleness is at 690 s."""
    outcome = simulate(history((0, 1, 1, 1), (HOUR, 1, 1, 1)))["adaptive"]
    assert (outcome.finish, outcome.lower_bound, outcome.delay) == (618, 300, 318)
    assert outcome.idle_core_hours == pytest.approx(8 * (15 + 691 - 618) / HOUR)


def test_a_shaped_pilot_starts_in_a_hole_where_an_ordinary_one_waits_and_delays_no_plan():
    outcomes = simulate(history((0, 8, HOUR, HOUR), (1, 16, HOUR, HOUR), (9 * HOUR, 1, 1, 1)))
    assert outcomes["adaptive"].finish == 618
    assert outcomes["keep-queued"].finish == 2 * HOUR - 100 + 615
    (site,) = outcomes["adaptive"].sites
    assert site.users_wait == site.users_wait_without_pilots == (HOUR - 1) / 2


def test_a_rule_sees_limits_and_not_run_times_so_pilots_can_delay_users():
    jobs = history((0, 8, 200, HOUR), (1, 16, HOUR, HOUR), (9 * HOUR, 1, 1, 1))
    (site,) = simulate(jobs)["adaptive"].sites
    assert (site.users_wait, site.users_wait_without_pilots) == (790 / 2, 199 / 2)


def test_a_sites_rate_of_calls_counts():
    """The snapshot, the query and the submission each wait for the last to be 61 s old."""
    settings = {"sites.a.max_calls_per_minute": 1}
    outcome = simulate(history((0, 1, 1, 1), (HOUR, 1, 1, 1)), settings=settings)["adaptive"]
    assert outcome.finish >= 2 * 61 + 615


def test_the_ledger_of_a_simulated_factory_agrees_with_what_its_pilots_did():
    site = Site("slurm", cpus=8, walltime=HOUR)
    setup = SiteSetup("a", site, Baseline(generate_for(64, 2000, 0.9, seed=3), pool(64)), 200_000)
    trial = Trial([setup], PilotsTable(), Campaign(300, 600, 0.5, 1200), RULES["adaptive"])
    (outcome,) = trial.run().sites
    (record,) = trial.factory.ledger.data.sites.values()
    assert (record.broken_invariants(), record.health.faults) == ([], 0)
    assert len(record.past) + len(record.pilots) == outcome.pilots > 4
    unheard = sum(each.size.cpus * each.size.seconds for each in record.pilots.values())
    assert 0 <= outcome.core_hours * HOUR - trial.factory.ledger.data.spent["a"] <= unheard


def test_tasks_without_a_limit_that_are_cut_short_run_again():
    jobs = history((0, 8, 500, 500), (1, 16, HOUR, HOUR), (9 * HOUR, 1, 1, 1))
    outcome = simulate(jobs, limit=None)["adaptive"]
    assert outcome.tasks_done == 8
    assert outcome.finish > HOUR
    assert outcome.idle_core_hours > 8 * 250 / HOUR


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"cpus": 9}, "No pilot can run them: a task needs 9 cpus, and a pilot at a has at most 8."),
        ({"tasks": 99, "settings": {"sites.a.max_core_hours": 3}}, "too few for a pilot."),
    ],
)
def test_a_campaign_that_cannot_finish_says_why(change, reason):
    outcome = simulate(history((0, 1, 1, 1), (HOUR, 1, 1, 1)), **change)["adaptive"]
    assert outcome.finish is None
    assert outcome.reason.endswith(reason)
    assert outcome.sites[0].core_hours <= 3


def test_a_cluster_file_needs_no_history(cli, tmp_path):
    file = tmp_path / "slotwise.toml"
    file.write_text('[local]\ncpus = 0\n[sites.campus]\nkind = "slurm"\nmax_pilots = 4\n')
    shown = cli("pilots", "simulate", "--cluster", file, "--tasks", 100)
    assert shown.code == 0
    assert all(words in shown.out for words in ("4 × 16 cpus", "keep-queued", "campus has no history"))


def test_a_history_is_found_beside_the_cluster_file(cli, small_swf):
    file = small_swf.with_name("slotwise.toml")
    file.write_text('[sites.a]\nkind = "slurm"\nhistory = "small.swf"\npolicy = "fcfs"\n')
    result = cli("pilots", "simulate", "--cluster", file, "--tasks", 4, "--rule", "adaptive", "--json").json
    assert (result["ceiling"], result["sites"][0]["policy"]) == (4, "fcfs")
    assert [outcome["tasks_done"] for outcome in result["rules"].values()] == [4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--tasks", 0), "--tasks must be from 1"),
        (("--spread", "nan"), "--spread must be"),
        (("--run-time", "soon"), "--run-time: 'soon' is not a duration"),
        (("--time", "5m"), "would kill tasks"),
        (("--rule", "best"), "there is no rule 'best'"),
        (("--at", "900d"), "lies outside the history of a"),
        (("--set", "sites.a.policy=lottery"), "sites.a.policy must be one of"),
        (("--history", "b=missing.swf"), "missing.swf"),
    ],
)
def test_bad_arguments_are_named(cli, small_swf, arguments, message):
    shown = cli("pilots", "simulate", "--history", f"a={small_swf}", *arguments)
    assert shown.code == 2
    assert message in shown.err
