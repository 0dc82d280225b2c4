"""The factory's decisions, by a clock that the test turns."""

import os
import time
from itertools import pairwise

import pytest

from slotwise.errors import InputError
from slotwise.pilots.demand import steady_time
from slotwise.pilots.ledger import StoredLedger, factory_pid
from slotwise.pilots.status import read_status
from tests.pilots.fakes import HOUR, START, Rig, listing_as, most_within


@pytest.fixture(autouse=True)
def without_syncing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def rig(tmp_path):
    made = Rig(tmp_path)
    yield made
    made.crash()


def working(rig, tasks=4, **settings):
    site, rig.tasks = rig.add(**settings), tasks
    rig.run(30)
    return site


def test_no_site_is_called_without_pilots_or_demand(rig):
    site = working(rig, tasks=0)
    assert site.calls == []
    rig.tasks = 2
    rig.run(30)
    rig.tasks = 0
    rig.run(120)
    assert [job.state for job in site.all.values()] == ["completed"] * 2
    assert rig.told_ended == site.all.keys()
    calls = len(site.calls)
    rig.run(600)
    assert len(site.calls) == calls


def test_pilots_are_submitted_in_bulk(rig):
    """https://github.com/dask/dask-jobqueue/issues/196"""
    site = working(rig, tasks=50, max_pilots=50)
    assert [count for _, count in site.submissions] == [49, 1]


def test_one_query_serves_all_pilots_and_grows_rare(rig):
    """https://github.com/It4innovations/hyperqueue/issues/861"""
    site = working(rig, tasks=20, max_pilots=20)
    rig.run(300)
    before = len(site.calls)
    rig.run(600)
    assert 9 <= len(site.calls) - before <= 11


@pytest.mark.parametrize("rate", [1, 3, 30])
def test_calls_are_capped_across_restarts_and_logged(rig, rate):
    """https://github.com/Parsl/parsl/issues/3035"""
    site = working(rig, max_calls_per_minute=rate)
    rig.run(300)
    assert len(site.live("running")) == 4
    assert len((rig.folder / "calls.log").read_text().splitlines()) >= len(site.calls) - 1
    for _ in range(200):
        rig.crash()
        rig.run(1)
    assert most_within(60, [time for time, _ in site.calls]) == rate


def test_the_log_of_calls_is_bounded(rig, monkeypatch):
    monkeypatch.setattr("slotwise.pilots.runtime.LARGEST_LOG", 200)
    working(rig)
    rig.run(600)
    assert 0 < sum(path.stat().st_size for path in rig.folder.glob("calls.*")) < 600


def test_queued_pilots_have_their_own_limit(rig):
    """https://github.com/dask/dask-jobqueue/issues/365"""
    site = working(rig, tasks=9, max_pilots=6, max_queued=2)
    rig.run(60)
    assert (len(site.live("running")), max(count for _, count in site.submissions)) == (6, 2)


def test_pilots_that_vanish_bring_no_flood(rig):
    """https://github.com/Parsl/parsl/issues/2851"""
    site = working(rig)
    rig.run(120)
    site.starts, site.distort = False, lambda jobs: []
    for job in site.live():
        site.finish(job, "failed")
    rig.run(3000, stride=5)
    assert (len(site.all), len(site.live())) == (8, 4)


def test_even_normal_endings_stay_within_a_budget_of_submissions(rig):
    site = working(rig)
    for _ in range(200):
        for job in site.live("running"):
            site.finish(job, "preempted")
        rig.run(3)
    assert most_within(600, [job.submitted for job in site.all.values()]) == 40


def test_a_state_that_is_not_known_counts_against_every_limit(rig):
    """https://github.com/Parsl/parsl/issues/2255"""
    site = rig.add(max_pilots=5, max_queued=3)
    site.joins, site.distort, rig.tasks = False, listing_as("unknown"), 100
    rig.run(1200, stride=5)
    assert len(site.all) == 3


def test_a_job_that_is_gone_is_replaced_but_a_failed_query_ends_none(rig):
    """https://github.com/Parsl/parsl/issues/1588"""
    site = working(rig, tasks=1, max_pilots=1)
    site.failing["jobs"] = "is silent"
    site.finish(*site.live(), "cancelled")
    rig.run(400)
    assert len(site.all) == 1
    site.failing.clear()
    rig.run(150)
    assert (len(site.all), len(site.live("running")), rig.told_ended) == (2, 1, set())


def test_a_site_that_was_silent_for_longer_than_its_pilots_last_is_used_again(rig):
    site = working(rig, walltime=600)
    site.failing["jobs"] = "is silent"
    rig.run(1500, stride=5)
    assert "timed out" in rig.unfit[7]
    site.failing.clear()
    rig.run(200, stride=5)
    assert len(site.live("running")) == 4


@pytest.mark.parametrize("forgotten", [1, 4])
def test_cancelled_pilots_that_the_site_forgets_at_once_soon_make_room(rig, forgotten):
    site, rig.tasks = rig.add(), 4
    site.starts = False
    site.distort = lambda jobs: [job for job in jobs if job.state != "cancelled"] or jobs[:1]  # as Slurm does
    rig.run(10)
    if forgotten == 1:
        site.finish(site.live()[0], "cancelled")
    else:
        rig.tasks = 0
        rig.run(25)
    rig.run(5)
    rig.tasks = 4
    rig.run(60)
    assert (len(site.all), len(site.live())) == (4 + forgotten, 4)


def test_pilots_that_were_forgotten_while_no_factory_ran_soon_make_room(rig):
    site, rig.tasks = rig.add(), 4
    site.starts = False
    rig.run(10)
    rig.crash()
    site.all.clear()
    rig.tick(24 * HOUR)
    site.starts = True
    rig.run(60)
    assert len(site.live("running")) == 4


def test_a_missing_pilot_counts_until_its_time_must_be_over(rig):
    site = rig.add(max_pilots=1, walltime=600)
    site.starts, rig.tasks = False, 1
    rig.run(10)
    site.all.clear()
    rig.run(880)
    assert not site.all
    rig.run(100)
    assert len(site.all) == 1


@pytest.mark.parametrize("distort", [lambda jobs: [], listing_as("completed"), listing_as("held")])
def test_busy_pilots_outlast_wrong_and_missing_data(rig, distort):
    """https://github.com/glideinWMS/glideinwms/issues/282"""
    site = working(rig, tasks=9)
    site.distort = distort
    rig.run(1000, stride=5)
    rig.is_silent = True
    rig.run(1000, stride=5)
    assert (len(site.live("running")), site.count("cancel"), rig.told_ended) == (4, 0, set())
    assert "not known" in rig.factory.trouble


@pytest.mark.parametrize("failure", ["acts silently", "is silent", "refuses"])
def test_a_submission_is_looked_for_before_it_is_repeated(rig, failure):
    """https://github.com/Parsl/parsl/issues/1241"""
    site, rig.tasks = rig.add(), 4
    site.failing["submit"] = failure
    rig.run(4)
    assert site.count("submit") == 1
    site.failing.clear()
    rig.run(90)
    assert len(site.all) == len(site.live("running")) == 4


@pytest.mark.parametrize("limit", [{"max_pilots": 2}, {"max_pilots": 4}, {"max_pilots": 9, "max_queued": 4}])
def test_limits_hold_when_an_answer_is_lost_and_the_site_then_lists_nothing(rig, limit):
    site, rig.tasks = rig.add(**limit), 50
    site.starts, site.failing["submit"], site.distort = False, "acts silently", lambda jobs: []
    site.obeys = False
    rig.run(4)
    site.failing.clear()
    rig.run(1500, stride=5)
    assert len(site.all) == min(limit.values())


@pytest.mark.parametrize("limit", [{"max_pilots": 1}, {"max_pilots": 4}, {"max_pilots": 9, "max_queued": 2}])
@pytest.mark.parametrize("obeys", [True, False])
def test_limits_hold_when_every_answer_is_lost_and_the_site_lists_nothing(rig, limit, obeys):
    """Only a site that also accepts a cancellation and ignores it can get one more."""
    site, rig.tasks = rig.add(**limit), 50
    site.starts, site.obeys, site.failing["submit"], site.distort = (
        False,
        obeys,
        "acts silently",
        lambda jobs: [],
    )
    for _ in range(30):
        rig.crash()
        rig.run(100, stride=5)
        assert len(site.live()) <= min(limit.values()) + (not obeys)
    assert len(site.all) == min(limit.values()) + 1
    assert "never confirmed" in rig.factory.reasons["campus"]
    assert all("never confirmed" in each.remark for each in read_status(rig.folder).sites[0].pilots)
    site.starts = True
    rig.run(10)
    assert site.live("running")


def test_a_queued_pilot_that_cannot_be_cancelled_counts_however_long_it_is_missing(rig):
    site, rig.tasks = rig.add(max_pilots=1, walltime=600), 50
    site.starts, site.failing["cancel"], site.distort = False, "is silent", lambda jobs: []
    rig.run(3 * HOUR, stride=20)
    assert len(site.all) == 1


@pytest.mark.parametrize("limit", [{"max_pilots": 1}, {"max_pilots": 4}, {"max_core_hours": 2}])
@pytest.mark.parametrize("has_second_source", [True, False])
def test_a_site_soon_recovers_from_a_submission_that_never_arrived(rig, limit, has_second_source):
    site, rig.tasks = rig.add(**limit), 50
    site.failing["submit"], site.has_second_source = "is silent", has_second_source
    rig.run(4)
    site.failing.clear()
    rig.run(120)
    assert site.live("running") and len(site.live()) == len(rig.account().pilots)


@pytest.mark.parametrize("limit", [{"max_pilots": 1}, {"max_pilots": 4}, {"max_core_hours": 2}])
@pytest.mark.parametrize(("has_second_source", "seconds"), [(True, 350), (False, HOUR)])
def test_a_site_recovers_from_many_submissions_that_never_arrived(rig, limit, has_second_source, seconds):
    site, rig.tasks = rig.add(**limit), 50
    site.failing["submit"], site.has_second_source = "is silent", has_second_source
    rig.run(900, stride=3)
    assert "got no answer" in rig.account().health.trouble()
    site.failing.clear()
    rig.run(seconds, stride=10)
    assert site.live("running") and len(site.live()) == len(rig.account().pilots)


@pytest.mark.parametrize("verb", ["snapshot", "jobs", "submit"])
def test_a_site_that_hangs_does_not_stall_another(rig, verb):
    rig.add("stuck").failing[verb] = "hangs"
    assert len(working(rig, tasks=8).live("running")) == 4


def test_a_site_whose_nodes_cannot_be_read_still_gets_pilots(rig):
    site, rig.tasks = rig.add(), 4
    site.failing["snapshot"] = "is silent"
    rig.run(40)
    assert len(site.live("running")) == 4


def test_stopping_cancels_pilots_that_never_registered(rig):
    """https://github.com/Parsl/parsl/issues/2627"""
    site = rig.add()
    site.starts, site.failing["submit"], rig.tasks = False, "acts silently", 4
    rig.run(3)
    rig.crash()
    assert len(site.live()) == 3
    assert rig.run(20, "step_to_stop")
    assert (site.live(), site.is_clean) == ([], True)


def test_pausing_cancels_all_but_the_busy(rig):
    """https://github.com/dask/distributed/issues/1759"""
    site = working(rig, tasks=3)
    site.starts, rig.tasks = False, 4
    rig.run(10)
    rig.tasks = 2
    rig.run(2)
    rig.factory.begin_to_pause(rig.now)
    assert rig.run(5, "step_to_pause")
    assert [job.state for job in site.live()] == ["running"] * 2
    rig.crash()
    rig.run(60)
    assert (len(site.all), len(rig.account().pilots)) == (4, 2)


def test_cancels_go_in_batches_and_are_repeated_until_they_hold(rig):
    """https://github.com/Parsl/parsl/issues/2232"""
    site = working(rig, tasks=250, max_pilots=250)
    site.failing["cancel"] = "is silent"
    assert not rig.run(10, "step_to_stop")
    site.failing, site.obeys = {}, False
    assert not rig.run(30, "step_to_stop")
    site.obeys = True
    assert rig.run(120, "step_to_stop")
    assert site.live() == []


def test_a_site_whose_pilots_die_young_backs_off_and_recovers(rig):
    """https://github.com/MatterMiners/tardis/issues/205"""
    site = working(rig, tasks=2, max_pilots=10)
    rig.run(120)
    site.nodes = [f"m{number}" for number in range(50)]
    site.bad_nodes, rig.tasks = {*site.nodes}, 10
    rig.run(1200)
    times, counts = zip(*site.submissions[1:], strict=True)
    pauses = [later - earlier for earlier, later in pairwise(times)]
    assert counts == (8, *[1] * len(pauses))
    assert pauses[0] < 15 and 300 <= pauses[-1] < 330 and len(pauses) < 10
    site.bad_nodes = set()
    rig.run(400)
    assert (len(site.live("running")), rig.account().health.faults) == (10, 0)


def test_pilots_that_join_and_then_die_are_slowed_too(rig):
    site = working(rig, tasks=1)
    for _ in range(300):
        for job in site.live("running"):
            if job.has_joined:
                site.finish(job, "failed")
        rig.run(4)
    assert len(site.all) < 15


def test_a_failing_site_shows_its_pilots_output_and_tells_the_jobs(rig):
    """https://github.com/Parsl/parsl/issues/1035"""
    site, rig.tasks = rig.add(), 4
    site.bad_nodes = {*site.nodes}
    rig.run(60)
    (shown,) = read_status(rig.folder).sites
    assert "before it joined" in shown.error
    assert shown.ended[0].output == "python: not found"
    assert "campus is failing" in rig.unfit[7]
    rig.add("other")
    rig.crash()
    rig.tasks = 9
    rig.run(20)
    assert rig.unfit == {}


@pytest.mark.parametrize("bad", [{"n1"}, {"n1", "n2"}])
def test_a_bad_node_is_avoided_and_its_site_kept(rig, bad):
    """https://github.com/It4innovations/hyperqueue/issues/764"""
    site, rig.tasks = rig.add(), 4
    site.bad_nodes = bad
    rig.run(60)
    assert len(site.live("running")) == 4
    assert {*rig.account().health.avoided(rig.now)} == bad
    assert rig.account().health.avoided(rig.now + HOUR) == []


def test_the_only_node_is_never_avoided(rig):
    site, rig.tasks = rig.add(), 1
    site.nodes, site.bad_nodes = ["n1"], {"n1"}
    rig.run(30)
    site.bad_nodes = set()
    rig.run(60)
    assert site.live("running") and not any(job.avoid for job in site.all.values())


@pytest.mark.parametrize(
    ("nodes", "pilots", "is_one"), [(1, 4, True), (3, 1, True), (2, 2, False), (0, 2, False)]
)
def test_the_queue_is_told_if_its_tasks_have_no_second_host(rig, nodes, pilots, is_one):
    site, rig.tasks = rig.add(max_pilots=pilots), 4
    site.nodes, site.starts = site.nodes[:nodes], False
    rig.run(10)
    assert rig.has_one_host == is_one
    assert rig.told_trouble == f"waits for a pilot; queued or starting: {pilots} at campus"
    site.nodes, site.starts = site.nodes or ["n1"], True
    rig.run(10)
    assert (rig.has_one_host, rig.told_trouble) == (True, "")


def test_the_factorys_time_does_not_follow_a_step_of_the_clock(monkeypatch):
    before = steady_time()
    monkeypatch.setattr(time, "time", lambda: before + 24 * HOUR)
    assert before <= steady_time() < before + HOUR


def test_a_pause_does_not_grow_when_the_clock_is_set_back_between_factories(rig):
    site, rig.tasks = rig.add(), 4
    site.failing["submit"] = "refuses"
    rig.run(60)
    rig.crash()
    rig.now -= 24 * HOUR
    site.failing.clear()
    rig.run(400)
    assert len(site.live("running")) == 4


def test_a_black_hole_is_avoided_without_a_pause(rig):
    site = working(rig, tasks=1)
    (job,) = site.live()
    rig.black_holes, job.has_left = {job.tag: "n1.example.org"}, True
    rig.run(8)
    assert ([job.host for job in site.live()], rig.account().health.faults) == (["n2"], 0)


@pytest.mark.parametrize("ending", ["preempted", "timeout", "cancelled", "node lost"])
def test_ordinary_endings_are_no_faults_and_are_replaced(rig, ending):
    """https://github.com/It4innovations/hyperqueue/issues/501, https://github.com/Parsl/parsl/issues/2207
    and https://github.com/dask/dask-jobqueue/issues/691"""
    site = working(rig)
    for _ in range(5):
        for job in site.live():
            site.finish(job, ending)
        rig.run(20)
        assert (len(site.live("running")), rig.account().health.error) == (4, "")
    assert len(rig.told_ended) == (0 if ending == "node lost" else 20)


@pytest.mark.parametrize(
    ("flaw", "value", "fault"), [("holds", True, "held"), ("joins", False, "never joined")]
)
def test_pilots_that_will_never_work_are_removed(rig, flaw, value, fault):
    site, rig.tasks = rig.add(), 4
    setattr(site, flaw, value)
    rig.run(1000, stride=2)
    assert [job.state for job in site.all.values()][:4] == ["cancelled"] * 4
    assert len(site.live()) <= 1 and fault in rig.account().health.trouble()


def test_pilots_that_do_not_join_end_by_their_sites_word(rig):
    rig.pilots_join = False
    site = working(rig, tasks=2)
    site.finish(site.live()[0], "completed")
    rig.run(30)
    assert (len(site.all), len(rig.account().pilots), rig.account().health.faults) == (3, 2, 0)
    rig.tasks = 0
    rig.run(90)
    assert site.live() == []


def test_pilots_are_adopted_when_the_ledger_is_lost(rig):
    site = rig.add()
    site.starts, rig.tasks = False, 9
    rig.run(10)
    rig.crash()
    (rig.folder / "ledger.json").unlink()
    rig.run(30)
    assert rig.account().pilots.keys() == site.all.keys() and len(site.all) == 4


def test_a_site_that_leaves_the_settings_is_cleared(rig):
    site = working(rig)
    rig.crash()
    rig.configured.clear()
    rig.run(90)
    assert (site.live(), site.is_clean, rig.factory.ledger.data.sites) == ([], True, {})


def test_spent_core_hours_survive_a_restart_until_they_are_renewed(rig):
    site = working(rig, walltime=600, max_core_hours=1)
    for _ in range(10):
        rig.run(300, stride=5)
        rig.crash()
    assert 3000 <= site.spent() <= HOUR and site.live() == []
    rig.run(10)
    assert "core_hours" in rig.unfit[7]
    rig.boot().ledger.renew_budget(rig.now)
    rig.run(20)
    assert len(site.live()) == 4


def test_nothing_is_submitted_that_the_ledger_cannot_hold(rig):
    site = working(rig, tasks=1)
    (rig.folder / "ledger.new").mkdir()
    rig.tasks = 4
    rig.run(30)
    assert len(site.all) == 1 and "ledger" in rig.factory.trouble
    assert rig.run(20, "step_to_stop")


def test_a_folder_has_one_factory(rig):
    rig.boot()
    assert (StoredLedger.open(rig.folder, START), factory_pid(rig.folder)) == (None, os.getpid())
    rig.crash()
    assert factory_pid(rig.folder) is None


@pytest.mark.parametrize(("text", "words"), [('{"version": 99}', "later Slotwise"), ("{", "damaged")])
def test_a_ledger_that_cannot_be_read_is_left_alone(rig, text, words):
    (rig.folder / "ledger.json").write_text(text)
    with pytest.raises(InputError, match=words):
        rig.boot()
    assert rig.ledger_text() == text
