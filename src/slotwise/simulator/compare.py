"""What `compare` does: it replays a history under several scenarios, and holds each against the baseline."""

from collections.abc import Callable, Sequence
from typing import Final, NamedTuple

import polars as pl

from slotwise.formats.history import History, numbered
from slotwise.inputs.config import ReplayOptions
from slotwise.inputs.job_groups import JobGroup
from slotwise.inputs.pipeline import Workload
from slotwise.inputs.purchases import bought_for
from slotwise.inputs.scenarios import ScenarioSpec, Setup, naming_errors, set_up
from slotwise.inputs.unused_settings import RESTATES, refuse_unused_settings
from slotwise.model.cluster import Cluster
from slotwise.simulator.experiment import Experiment, Records, ScenarioResult, Side, SideResult
from slotwise.simulator.figures import USUAL_FIGURES, Figure
from slotwise.simulator.job_columns import job_sizes
from slotwise.simulator.learning.learner import Lessons, lessons_of
from slotwise.simulator.load import with_calendar_under
from slotwise.simulator.process_pool import ProcessPool, pool_size
from slotwise.simulator.replay import Replayed, run_replay
from slotwise.simulator.schedule import Progress
from slotwise.simulator.significance import Change

MOST_SHAKES: Final = 1000
USUAL_SHAKES: Final = (2, 19)
JOBS_A_SIDE: Final = 900_000
"""By default, each side's replays have at most this many jobs in all."""

OneSided = tuple[int, float, str]
"""Of the jobs that run on one side only: how many, their cpu seconds, and why the first is refused."""


class ScenarioOutcome(NamedTuple):
    """A scenario, and what became of it."""

    spec: ScenarioSpec
    setup: Setup
    result: ScenarioResult
    stranded: OneSided
    admitted: OneSided
    notices: tuple[str, ...]
    """Those that the baseline does not have too."""
    bought_for: dict[JobGroup, Change | None]
    """The jobs that its new hardware is for, with the change in their mean wait."""


class Compared(NamedTuple):
    baseline: Replayed
    outcomes: list[ScenarioOutcome]
    experiment: Experiment
    shakes: int
    seed: int


def run_comparison(
    workload: Workload,
    options: ReplayOptions,
    specs: list[ScenarioSpec],
    shakes: int | None,
    seed: int,
    progress: Progress | None,
    is_typed: bool = False,
    lessons: Lessons | bool = False,
    figures: Sequence[Figure] = (),
) -> Compared:
    """Scenarios that a user typed are refused if the replay would ignore them.

    `lessons` are those of the workload, or say whether to learn them.
    The `figures` are compared besides the usual ones.
    """
    workload = workload._replace(history=numbered(workload.history))
    stated = set_up(workload, options, {})
    for figure in figures:
        figure.group.required_members(stated.inputs.history.jobs, stated.inputs.cluster)
    # Mistakes show before the learning.
    typed = _each(specs, lambda spec: set_up(workload, options, spec.settings, stated))
    known = lessons_of(stated.inputs) if lessons is True else lessons or None
    learned, by_name = known and known.learned, {spec.name: setup for spec, setup in typed}
    baseline, scenarios = (
        stated.with_learned(learned),
        _each(specs, lambda spec: by_name[spec.name].with_learned(learned)),
    )
    if is_typed:
        refuse_unused_settings(workload, baseline, scenarios)

    history, setups = workload.history, [baseline, *(setup for _, setup in scenarios)]
    jobs = int(job_sizes(baseline.inputs.history.jobs).sum())
    shakes = shakes or min(max(JOBS_A_SIDE // max(jobs, 1) - 1, USUAL_SHAKES[0]), USUAL_SHAKES[1])
    sides = _with_calendars_moved(_sides(setups)) if known else _sides(setups)
    purposes = [
        bought_for(stated.inputs.history.jobs, stated.inputs.cluster, each.inputs.cluster)
        for _, each in typed
    ]
    measured = [*figures, *(Figure(group) for groups in purposes for group in groups)]
    experiment = Experiment(sides, len(history.jobs), shakes, seed, not known or known.is_exact, measured)
    with ProcessPool(experiment, pool_size(jobs)) as pool:
        replayed = run_replay(stated.inputs, lessons=known)
        results = experiment.run(pool, progress)
    touched = tuple(_touched(baseline.inputs.cluster, setup.inputs.cluster) for _, setup in scenarios)
    replayed = replayed._replace(trust=replayed.trust and replayed.trust._replace(touched=touched))

    known_notices = set(map(_without_count, (*replayed.notices, *baseline.notices({}))))
    outcomes = []
    for (spec, setup), result, groups in zip(scenarios, results, purposes, strict=True):
        restates = [f"{RESTATES.capitalize()}."] if setup.is_same(baseline) else []
        notices = dict.fromkeys((*restates, *setup.notices(spec.settings), *result.scenario.notices))
        stranded = _one_sided(history, result.stranded, result.scenario, setup.inputs.history)
        admitted = _one_sided(history, result.admitted, result.baseline, history)
        news = tuple(each for each in notices if _without_count(each) not in known_notices)
        served = {group: result.changes.get(Figure(group).key) for group in groups}
        asked = _with_only(result, [*USUAL_FIGURES, *figures])
        outcomes.append(ScenarioOutcome(spec, setup, asked, stranded, admitted, news, served))
    return Compared(replayed, outcomes, experiment, shakes, seed)


def _with_only(result: ScenarioResult, figures: list[Figure]) -> ScenarioResult:
    keys = {each.key for each in figures}
    return result._replace(changes={key: each for key, each in result.changes.items() if key in keys})


def _each(
    specs: list[ScenarioSpec], set_one_up: Callable[[ScenarioSpec], Setup]
) -> list[tuple[ScenarioSpec, Setup]]:
    scenarios = []
    for spec in specs:
        with naming_errors(spec.name):
            scenarios.append((spec, set_one_up(spec)))
    return scenarios


def _sides(setups: list[Setup]) -> list[list[Side]]:
    """Those of each reading."""
    by_setup = (
        [Side(inputs.history, inputs.cluster, each.load) for inputs in (each.inputs, *each.other_readings)]
        for each in setups
    )
    return list(map(list, zip(*by_setup, strict=True)))


def _with_calendars_moved(readings: list[list[Side]]) -> list[list[Side]]:
    """More jobs would also meet the outages at other moments. So one more reading leaves those in place."""
    moved = [
        [side._replace(cluster=with_calendar_under(side.load, side.cluster, side.history)) for side in sides]
        for sides in readings
    ]
    differs = any(new.cluster != old.cluster for new, old in zip(moved[0], readings[0], strict=True))
    return moved + readings[:1] * differs


def _touched(before: Cluster, after: Cluster) -> frozenset[str]:
    """The partitions whose nodes differ. It is empty if a scenario changes no nodes, or other things too."""
    if before.policy != after.policy:
        return frozenset()
    old, new = ({node.name: node for node in each.nodes} for each in (before, after))
    changed = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
    return frozenset(each.name for each in (*before.partitions, *after.partitions) if each.nodes & changed)


def _without_count(notice: str) -> str:
    return notice.rstrip("0123456789,.")


def _one_sided(history: History, records: Records, refuser: SideResult, reconciled: History) -> OneSided:
    """Most are refused in the replay, but some already when the history is `reconciled` with the cluster."""
    if not records:
        return 0, 0.0, ""
    jobs = history.jobs[list(records)]
    sizes = job_sizes(jobs)
    work = (jobs["cpus"].cast(pl.Float64) * jobs["run"] * sizes).sum()
    first = refuser.never_run.filter(pl.col("job_id").cast(pl.String) == str(jobs["job_id"][0]))
    reasons = ["job {job_id}: {reason}; {detail}".format(**row) for row in first.head(1).to_dicts()]
    line = jobs["line"][0] if "line" in jobs else 0
    reasons += [
        f"job {jobs['job_id'][0]}: {why}" for why, n in reconciled.skipped.items() if n.first_line == line
    ]
    return int(sizes.sum()), float(work), next(iter(reasons), "")
