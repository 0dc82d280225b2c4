"""The pilot rules side by side, on three sites replayed from real traces.

`python -m bench.pilots tune` uses other dates, which are the only ones to look at while changing the rule.
"""

import statistics
import sys
from typing import NamedTuple

import slotwise
from bench.measure import REFERENCE, report
from bench.pilot_ideal import ideal_delay
from bench.pilot_peers import GlideinWms, HyperQueue, Original
from slotwise.formats.settings.pilots import PilotsTable, Site
from slotwise.model.cluster import pool
from slotwise.pilots.rules import RULES
from slotwise.pilots.simulation.site import Baseline
from slotwise.pilots.simulation.trial import Campaign, SiteSetup, Trial

TRACES = {"SDSC-BLUE": 128, "CTC-SP2": 64, "KTH-SP2": 32}
"""With each one's part of the ceiling, in cpus."""
CEILINGS = {"by site": 1, "shared": 2}
"""How many times its part one site may hold."""
CAMPAIGNS = {"small": Campaign(500, 600, 0.5, 1200), "large": Campaign(10_000, 600, 0.5, 1200)}
PEERS = {
    "keep-queued": lambda: RULES["keep-queued"],
    "original": Original,
    "HyperQueue": HyperQueue,
    "glideinWMS": GlideinWms,
}

ORDINARY = (16, 240)
"""A pilot's cpus and minutes: the peers' fixed shape, and the most that the default rule may ask for."""
OTHER_SHAPES = [(16, 90), (16, 30), (8, 240), (8, 90), (8, 30)]
"""Tried in hindsight. Narrower pilots may be more, so that the ceiling stays the same."""

# As parts of each trace, whose middle is cut into 20 periods of at least 13 days.
REPORTED_DATES = [0.1 + 0.04 * period for period in range(20)]
TUNING_DATES = [date + 0.04 * part for date in REPORTED_DATES for part in (0.35, 0.65)]

HEADER = "delay min   90th pct   idle core-h   by the finish   pilots   users' wait min, change"


class Case(NamedTuple):
    baselines: dict
    dates: list
    campaign: Campaign
    leeway: int

    def trials(self, make_rule, shape=ORDINARY):
        table = PilotsTable(max_pilots=sum(TRACES.values()) // shape[0])
        sites = ([self._setup(name, date, *shape) for name in TRACES] for date in self.dates)
        return [Trial(setups, table, self.campaign, make_rule()).run() for setups in sites]

    def ideal_delay(self):
        sites = ([self._setup(name, date, *ORDINARY) for name in TRACES] for date in self.dates)
        return statistics.median(ideal_delay(setups, self.campaign, sum(TRACES.values())) for setups in sites)

    def _setup(self, name, date, cpus, minutes):
        baseline, pilots = self.baselines[name], self.leeway * TRACES[name] // cpus
        site = Site("slurm", cpus=cpus, walltime=minutes * 60, max_pilots=pilots)
        return SiteSetup(name, site, baseline, int(baseline.first + date * (baseline.last - baseline.first)))


def rules(dates=REPORTED_DATES, other_shapes=OTHER_SHAPES):
    histories = {name: slotwise.read(REFERENCE / f"replay/traces/{name}.swf.gz") for name in TRACES}
    baselines = {name: Baseline(history, pool(history.machine_cpus)) for name, history in histories.items()}
    for ceiling, leeway in CEILINGS.items():
        for size, campaign in CAMPAIGNS.items():
            _compare(
                f"Pilots, {size}, ceiling {ceiling}", Case(baselines, dates, campaign, leeway), other_shapes
            )


def _compare(what, case, other_shapes):
    print(f"\n{what:<36}{HEADER}")
    delay, idle = _show("adaptive", case.trials(lambda: RULES["adaptive"]))
    ordinary = {name: case.trials(peer) for name, peer in PEERS.items()}
    delays, idles = zip(*(_show(name, outcomes) for name, outcomes in ordinary.items()), strict=True)
    in_hindsight = []
    for name, peer in PEERS.items():
        tried = {ORDINARY: ordinary[name]} | {shape: case.trials(peer, shape) for shape in other_shapes}
        (cpus, minutes), outcomes = min(tried.items(), key=lambda each: _median(each[1], "delay"))
        in_hindsight.append(_show(f"{name}, best: {cpus} cpus, {minutes} min", outcomes)[0])
    ideal = case.ideal_delay() / 60
    print(f"  {'ideal':<34}{ideal:9.1f}")
    report(f"{what}: the ideal's delay against the best peer's", ideal / min(delays), "x")
    report(f"{what}: delay against the best peer's", delay / min(delays), "x", at_most=0.5)
    report(f"{what}: idle against the least of any peer", idle / min(idles), "x", at_most=1)
    report(f"{what}: delay against the best shape's", delay / min(in_hindsight), "x")


def _median(outcomes, figure):
    return statistics.median(getattr(outcome, figure) for outcome in outcomes)


def _show(name, outcomes):
    """Medians over the dates, but for the users' wait, which is a mean over all their jobs."""
    delay, idle = _median(outcomes, "delay") / 60, _median(outcomes, "idle_core_hours")
    worst = statistics.quantiles([outcome.delay / 60 for outcome in outcomes], n=10)[-1]
    pilots = statistics.median(sum(site.started for site in outcome.sites) for outcome in outcomes)
    sites = [site for outcome in outcomes for site in outcome.sites if site.users_jobs]
    jobs = [site.users_jobs for site in sites]
    wait = statistics.fmean([site.users_wait / 60 for site in sites], jobs)
    without = statistics.fmean([site.users_wait_without_pilots / 60 for site in sites], jobs)
    figures = f"{delay:9.1f}{worst:11.1f}{idle:14.1f}{_median(outcomes, 'idle_core_hours_at_finish'):16.1f}"
    print(f"  {name:<34}{figures}{pilots:9.0f}{wait:18.1f}{wait - without:+8.1f}", flush=True)
    return delay, idle


if __name__ == "__main__":
    rules(*((TUNING_DATES, []) if sys.argv[1:] == ["tune"] else ()))
