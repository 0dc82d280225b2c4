"""Seeded runs in which sites lie and fail, and the factory crashes after any step or call."""

import os
import random

import pytest

from tests.pilots.fakes import HOUR, Rig, listing_as, most_within


class Crash(BaseException):
    pass


def upset(site, chance):
    """An answer may be lost, or the list may lie. Both at once would hide a job from any factory."""
    site.failing, site.distort = {}, lambda jobs: jobs
    site.starts, site.joins, site.obeys = (chance.random() < 0.7 for _ in range(3))
    site.holds, site.bad_nodes = (
        chance.random() < 0.1,
        {*chance.sample(site.nodes, chance.choice([0, 0, 1, 3]))},
    )
    records = [
        each for account in site.rig.boot().ledger.data.sites.values() for each in account.pilots.values()
    ]
    site.may_lie = chance.random() < 0.4 and all(each.id for each in records)
    if site.may_lie:
        site.distort = chance.choice(
            [
                lambda jobs: [],
                lambda jobs: jobs * (chance.random() < 0.5),
                listing_as("unknown"),
            ]
        )
    elif chance.random() < 0.5:
        verb = chance.choice(["submit", "jobs", "cancel", "output", "snapshot"])
        site.failing[verb] = chance.choice(["refuses", "is silent", "acts silently"])


@pytest.mark.parametrize("seed", [0, 1, 2, 20, 26, 48])
def test_limits_hold_and_nothing_leaks_whatever_fails(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    chance = random.Random(seed)
    rig = Rig(tmp_path, pilots_join=seed % 4 > 0, max_pilots=7, max_core_hours=30, idle_timeout=20)
    limits = {"max_pilots": 5, "max_queued": 3, "max_calls_per_minute": 10, "max_core_hours": 20}
    sites = [rig.add(name, **limits) for name in "ab"]

    def crash_sometimes():
        if chance.random() < 0.05 and not any(site.may_lie for site in sites):
            raise Crash

    rig.after_call = crash_sometimes
    for _ in range(25):
        rig.tasks, rig.is_silent = chance.choice([0, 2, 50, 50]), chance.random() < 0.1
        for site in sites:
            upset(site, chance)
            for job in site.live("running")[: chance.randrange(3)]:
                site.finish(job, chance.choice(["preempted", "failed", "node lost", "cancelled"]))
        for _ in range(40):
            try:
                rig.run(3, stride=3)
                crash_sometimes()
            except Crash:
                rig.crash()
            assert sum(len(site.live()) for site in sites) <= 7
            assert all(len(site.live()) <= 5 and len(site.live("queued", "held")) <= 3 for site in sites)
            assert not rig.told_ended & {job.tag for site in sites for job in site.live()}
    for site in sites:
        assert most_within(60, [time for time, _ in site.calls]) <= 10
        site.failing, site.distort, site.obeys, site.may_lie = {}, lambda jobs: jobs, True, True
    charged = sum(rig.boot().ledger.data.spent.values()) + HOUR * len(rig.factory.pilots())
    assert 0 < sum(site.spent() for site in sites) <= charged <= 30 * HOUR
    assert rig.run(900, "step_to_stop")
    assert not any(site.live() for site in sites)
    rig.crash()
