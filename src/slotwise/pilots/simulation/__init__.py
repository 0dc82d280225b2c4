"""`pilots simulate`: rehearses a campaign of tasks on sites that the engine replays from their histories.

Here the user's arguments become sites. A `trial` runs the real factory on them, once for each rule.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final

from msgspec.structs import replace

from slotwise.common.files import StrPath
from slotwise.common.quantities import parse_duration
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.formats.settings.pilots import PilotSettings, PilotsTable, Site
from slotwise.inputs.cluster_file import read_cluster_file
from slotwise.inputs.config import Columns, Settings, as_overrides, parse_options
from slotwise.inputs.example import generate_for
from slotwise.inputs.histories import HistorySource
from slotwise.inputs.pipeline import prepare
from slotwise.inputs.warm_start import on_clock
from slotwise.model.cluster import Cluster, pool
from slotwise.model.policy import PRESETS, Policy
from slotwise.model.resources import CPUS
from slotwise.model.slurm import SlurmPolicy
from slotwise.pilots.rules import RULES
from slotwise.pilots.simulation.site import Baseline
from slotwise.pilots.simulation.trial import Campaign, Outcome, SiteSetup, Trial, ceiling
from slotwise.queue.machine import this_host

MOST_TASKS: Final = 10_000_000
EXAMPLE_CPUS: Final = 512
EXAMPLE_JOBS: Final = 20_000
EXAMPLE_LOAD: Final = 0.8
POLICIES: Final = PRESETS | {"slurm": Policy(slurm=SlurmPolicy())}
"""Slurm's is with the defaults of slurm.conf."""


@dataclass(frozen=True)
class SimulatedSite:
    """A site as it was simulated."""

    name: str
    """Its name."""
    history: str
    """The history of its own users."""
    policy: str
    """Its policy."""
    cpus: int
    """Its cpus."""
    start: int
    """The campaign's start, on its history's clock."""
    max_pilots: int
    """The most pilots that it may have."""
    pilot_cpus: int
    """The most cpus of one."""


@dataclass(frozen=True)
class PilotSimulation:
    """A campaign under each rule."""

    campaign: Campaign
    """The tasks."""
    sites: list[SimulatedSite]
    """The sites."""
    ceiling: int
    """The most cpus that the limits let pilots hold at once."""
    rules: dict[str, Outcome]
    """By rule, how it went."""
    notices: list[str]
    """What was assumed."""

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def simulate(
    campaign: Campaign,
    cluster: StrPath | None,
    histories: Mapping[str, HistorySource],
    rules: Sequence[str],
    at: int | str | datetime | None,
    settings: Settings,
    columns: Columns | None,
) -> PilotSimulation:
    """See `slotwise.simulate_pilots`."""
    if unknown := [name for name in rules if name not in RULES]:
        raise InputError(f"there is no rule {unknown[0]!r}; there are {' and '.join(RULES)}")
    stated = _settings(cluster, settings, histories)
    notices: list[str] = []
    setups, sites = [], []
    for seed, (name, site) in enumerate(stated.sites.items(), 1):
        beside = site.history and Path(cluster or "").parent / Path(site.history).expanduser()
        source = histories.get(name, beside)
        history, machine = _site(name, site, source, seed, notices, columns)
        baseline = Baseline(history, machine)
        setup = SiteSetup(name, site, baseline, _date(name, history, baseline, at))
        setups.append(setup)
        about = (history.source, site.policy, baseline.cpus, setup.date, site.max_pilots, setup.largest.cpus)
        sites.append(SimulatedSite(name, *about))
    table = stated.pilots
    tried = dict.fromkeys(rules or (table.rule, *RULES))
    outcomes = {name: Trial(setups, table, campaign, RULES[name]).run() for name in tried}
    longest = max(outcome.finish or 0 for outcome in outcomes.values())
    notices += [
        f"The history of {setup.name} ends before the campaign does, and the site then empties."
        for setup in setups
        if setup.date + longest > setup.baseline.last
    ]
    return PilotSimulation(campaign, sites, ceiling(setups, table), outcomes, notices)


def campaign_of(
    tasks: int, run_time: int | str, spread: float, limit: int | str | None, cpus: int
) -> Campaign:
    if not 1 <= tasks <= MOST_TASKS:
        raise InputError(f"--tasks must be from 1 to {MOST_TASKS:,}, not {tasks:,}")
    if cpus < 1:
        raise InputError(f"--cpus must be at least 1, not {cpus}")
    if not 0 <= spread < 1:
        raise InputError(f"--spread must be at least 0 and less than 1, not {spread}")
    seconds, most = _seconds("--run-time", run_time), None if limit is None else _seconds("--time", limit)
    if most is not None and most < seconds * (1 + spread):
        longest = f"{seconds * (1 + spread):,.0f} s, which is --run-time with its --spread"
        raise InputError(f"--time {limit} would kill tasks: the longest take {longest}")
    return Campaign(tasks, seconds, spread, most, cpus)


def _seconds(option: str, duration: int | str) -> int:
    try:
        seconds = parse_duration(str(duration))
    except ValueError as error:
        raise InputError(f"{option}: {error}") from None
    if not seconds:
        raise InputError(f"{option} must be longer than 0")
    return seconds


def _settings(
    cluster: StrPath | None, settings: Settings, histories: Mapping[str, HistorySource]
) -> PilotSettings:
    overrides = as_overrides(settings)
    if cluster is None:
        overrides = {f"sites.{name}.kind": "slurm" for name in histories or ["example"]} | overrides
    stated = read_cluster_file(cluster, overrides, find_host=this_host, is_live=True).pilots
    stated = stated or PilotSettings(PilotsTable(), {})
    sites = stated.sites | {name: Site("slurm") for name in histories if name not in stated.sites}
    if not sites:
        raise InputError(
            "there is no site to simulate; add [sites.NAME], or give --history NAME=FILE", cluster
        )
    return replace(stated, sites=sites)


def _site(
    name: str,
    site: Site,
    source: HistorySource,
    seed: int,
    notices: list[str],
    columns: Columns | None,
) -> tuple[History, Cluster]:
    """Its history, and a pool of its cpus under its policy."""
    if site.policy not in POLICIES:
        raise InputError(f"sites.{name}.policy must be one of {', '.join(POLICIES)}, not {site.policy!r}")
    if isinstance(source, str) and not source:
        cpus = site.size or max(EXAMPLE_CPUS, 4 * (site.cpus or 0))
        history = generate_for(cpus, EXAMPLE_JOBS, EXAMPLE_LOAD, seed)
        notices.append(f"{name} has no history, so its users' jobs are generated, for {cpus:,} cpus.")
    else:
        inputs = prepare(source, parse_options(procs=site.size, columns=columns))
        history, cpus = inputs.history, inputs.cluster.total(CPUS)
        notices += [f"{name}: {notice}" for notice in (*history.notices, *inputs.assumed)]
    return history, Cluster(pool(cpus).nodes, policy=POLICIES[site.policy], is_pool=True)


def _date(name: str, history: History, baseline: Baseline, at: int | str | datetime | None) -> int:
    if at is None:
        return int(baseline.first + baseline.last) // 2
    time = on_clock(at, history.epoch, history.timezone or UTC)
    if not 0 <= time <= baseline.last:
        span = f"on its clock, jobs arrive from {baseline.first} to {baseline.last}"
        raise InputError(f"--at {at} lies outside the history of {name}: {span}")
    return time
