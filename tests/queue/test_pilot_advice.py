"""`why`, `when` and `showbf` for a queue that has sites."""

import pytest

import slotwise
from slotwise.formats.settings.pilots import PilotSettings
from slotwise.formats.snapshot_file import decode_snapshot
from slotwise.model.snapshot import PilotSite
from slotwise.pilots.status import FactoryReport, as_last_seen, write_report
from slotwise.queue import requests
from tests.pilots.fakes import Rig
from tests.queue.test_pilot_pool import SITE, World


@pytest.fixture
def world(tmp_path):
    made = World(tmp_path, SITE + 'cpus = 8\nmemory = "8G"\nwalltime = "4h"\n')
    yield made
    made.store.close()


def look(world):
    return decode_snapshot(world.ask(requests.TakeSnapshot()))


def texts(answer):
    return " ".join(each.text for each in answer.reasons)


@pytest.mark.parametrize("has_small_pilot", [False, True])
def test_a_job_that_a_pilot_could_run_waits_for_one(world, has_small_pilot):
    if has_small_pilot:
        world.pilot(cpus=1, memory=1000)
    job = world.submit(cpus=4, memory=2000)
    for answer in (slotwise.why(job, look(world)), slotwise.when(look(world), cpus=4, memory="2G", gpus=1)):
        assert (answer.never, answer.start) == (False, None)
        assert [(each.kind, each.fix) for each in answer.reasons] == [("pilots", "")]
    world.ask(requests.SwitchPilots(False))
    assert "pilots are off" in texts(slotwise.why(job, look(world)))


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"cpus": 9}, "at most 8 cpus"),
        ({"memory": "9G"}, "MB of memory"),
        ({"time": "5h"}, "lasts 14,400 s"),
        ({"nodes": 2}, "one node"),
    ],
)
def test_a_job_that_no_pilot_could_run_never_starts(world, asked, words):
    answer = slotwise.when(look(world), **asked)
    assert (answer.never, words in texts(answer)) == (True, True)


def test_no_pilot_lifts_a_limit_of_the_policy(tmp_path):
    snapshot = look(World(tmp_path, SITE + '[limits.user."*"]\ncpus = 5\n'))
    assert not slotwise.when(snapshot, cpus=5).never
    over = slotwise.when(snapshot, cpus=6)
    assert (over.never, [each.kind for each in over.reasons]) == (True, ["limit"])


def test_nothing_is_promised_beyond_a_pilots_end(world):
    world.pilot(seconds=3600, cpus=2, memory=1000)
    assert slotwise.when(look(world), time="59m").starts_now
    assert slotwise.when(look(world)).starts_now
    long = slotwise.when(look(world), time="2h")
    assert (long.starts_now, long.never, "enough time left" in texts(long)) == (False, False, True)
    assert "enough time left" in texts(slotwise.why(world.submit(limit=7200), look(world)))
    shown = slotwise.showbf(look(world))
    assert [(each.cpus, each.seconds) for each in shown.windows] == [(2, 3600)]
    assert "campus" in " ".join(shown.notices)

    world.submit(cpus=2, limit=1800)
    assert slotwise.when(look(world), time="20m").start == world.now + 1800
    assert slotwise.when(look(world), time="40m").start is None


def test_the_factory_adds_what_it_has_seen_of_a_site(tmp_path):
    rig, sites = Rig(tmp_path), [PilotSite("campus")]
    assert as_last_seen(sites, tmp_path) == sites
    site, rig.tasks = rig.add(max_pilots=2), 5
    site.starts = False
    rig.run(10)
    write_report(tmp_path, FactoryReport(PilotSettings(rig.table, rig.configured)))
    expected = PilotSite("campus", {"cpus": 1, "gpus": 0}, 3556, 2, "max_pilots is reached")
    assert as_last_seen(sites, tmp_path) == [expected]
    rig.crash()
