"""What `compare` does: it replays a history under several scenarios, and holds each against the baseline."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Final, NamedTuple

import polars as pl

from slotwise.formats.history import History, numbered
from slotwise.inputs.config import ReplayOptions
from slotwise.inputs.job_changes import untouched_by
from slotwise.inputs.job_groups import JobGroup
from slotwise.inputs.new_hardware import bought_for
from slotwise.inputs.pipeline import Inputs, Workload
from slotwise.inputs.scenarios import ScenarioSpec, Setup, naming_errors, set_up
from slotwise.inputs.unused_settings import RESTATES, refuse_unused_settings
from slotwise.model.cluster import Cluster
from slotwise.simulator.experiment import (
    BASELINE,
    BEST_READING,
    Experiment,
    Pool,
    Records,
    Replicated,
    ScenarioResult,
    Side,
    SideResult,
)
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
    untouched: tuple[JobGroup, Change] | None
    """The same for the other jobs, if it changes those of one group."""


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
    costs: Mapping[str, str] = {},
) -> Compared:
    """Scenarios that a user typed are refused if the replay would ignore them.

    `lessons` are those of the workload, or say whether to learn them.
    The `figures` are compared besides the usual ones.
    `costs` are the prices and the power of nodes, as typed.
    """
    comparer = Comparer(workload, options, specs, shakes, seed, is_typed, lessons, figures, costs)
    sides = range(1, len(specs) + 1)
    total = (len(specs) + 1) * comparer.experiment.replays_a_side()
    with comparer.pool() as pool:
        comparer.begin(pool, sides, progress and (lambda done, _: progress(done, total)))
        first = comparer.experiment.replays
        return comparer.compared(
            pool, sides, progress and (lambda done, rest: progress(first + done, first + rest))
        )


def shakes_for(jobs: int, jobs_a_side: int = JOBS_A_SIDE) -> int:
    return min(max(jobs_a_side // max(jobs, 1) - 1, USUAL_SHAKES[0]), USUAL_SHAKES[1])


class Comparer:
    """A baseline with what is learned of it, and the scenarios that are held against it, by their sides."""

    def __init__(
        self,
        workload: Workload,
        options: ReplayOptions,
        specs: list[ScenarioSpec],
        shakes: int | None,
        seed: int,
        is_typed: bool = False,
        lessons: Lessons | bool = False,
        figures: Sequence[Figure] = (),
        costs: Mapping[str, str] = {},
        assumed: Mapping[str, str] = {},
        usual_shakes: Callable[[int], int] = shakes_for,
    ) -> None:
        """Most arguments are those of `run_comparison`. The settings that are `assumed` hold on all sides."""
        self._workload = workload = workload._replace(history=numbered(workload.history))
        self._options, self._costs, self._assumed, self._seed = options, costs, assumed, seed
        self._lessons = lessons
        self._stated = stated = set_up(workload, options, {}, costs=costs)
        for figure in figures:
            figure.group.required_members(stated.inputs.history.jobs, stated.inputs.cluster)
        base = ScenarioSpec(" ".join(f"{key}={value}" for key, value in assumed.items()), {}, "--assume")
        first = self._typed(base) if assumed else stated
        typed = [first, *map(self._typed, specs)]  # mistakes show before the learning

        self.specs = [base, *specs]
        self.setups = [self._learned(spec, setup) for spec, setup in zip(self.specs, typed, strict=True)]
        if is_typed and specs:
            refuse_unused_settings(
                workload, self.setups[BASELINE], list(zip(specs, self.setups[1:], strict=True))
            )
        self._keeps_calendar = any(self._moved(each) != each.inputs.cluster for each in self.setups)

        self.jobs = int(job_sizes(first.inputs.history.jobs).sum())
        self.shakes = shakes or usual_shakes(self.jobs)
        sides, is_exact = list(map(self._readings, self.setups)), not self.lessons or self.lessons.is_exact
        self._asked = {each.key for each in (*USUAL_FIGURES, *figures)}
        served = [Figure(group) for each in self.setups[1:] for group in self._bought_for(each)]
        served += [Figure(group) for each in specs if (group := untouched_by(each.settings))]
        records = len(workload.history.jobs)
        self.experiment = Experiment(sides, records, self.shakes, seed, is_exact, [*figures, *served])

    @cached_property
    def lessons(self) -> Lessons | None:
        given = self._lessons
        return lessons_of(self._workload, self._stated.inputs) if given is True else given or None

    def pool(self) -> Pool:
        return ProcessPool(self.experiment.replicator, pool_size(self.jobs))

    def set_up(self, spec: ScenarioSpec) -> Setup:
        return self._learned(spec, self._typed(spec))

    def refuse_unused(self, spec: ScenarioSpec, setup: Setup) -> None:
        refuse_unused_settings(self._workload, self.setups[BASELINE], [(spec, setup)])

    def add(self, spec: ScenarioSpec, setup: Setup) -> int:
        """One more scenario, of the baseline's load. Returns its side."""
        self.specs.append(spec)
        self.setups.append(setup)
        return self.experiment.add(self._readings(setup))

    def begin(
        self, pool: Pool, sides: Sequence[int], progress: Progress | None = None
    ) -> dict[int, Replicated]:
        """The first replay of the baseline and of these sides, by side."""
        answers = {}

        def replay_baseline() -> None:
            self._replayed = run_replay(self._stated.inputs, hosts=bool(self._costs), lessons=self.lessons)
            as_assumed = self.experiment.replay(BASELINE) if self._assumed else self._replayed.schedule
            answers[BASELINE] = self.experiment.adopt(BASELINE, as_assumed)

        others = self.experiment.replay_once(pool, sides, progress, replay_baseline)
        return answers | dict(zip(sides, others, strict=True))

    def compared(self, pool: Pool, sides: Sequence[int], progress: Progress | None = None) -> Compared:
        """These sides against the baseline. All must have had their first replay."""
        results, replayed = self.experiment.compare(pool, sides, progress), self._replayed
        baseline = self.setups[BASELINE]
        touched = tuple(_touched(baseline.inputs.cluster, self.setups[side].inputs.cluster) for side in sides)
        replayed = replayed._replace(
            trust=replayed.trust and replayed.trust._replace(touched=touched or (frozenset(),))
        )
        known = set(map(_without_count, (*replayed.notices, *baseline.notices({}))))
        outcomes = [self._outcome(side, result, known) for side, result in zip(sides, results, strict=True)]
        return Compared(replayed, outcomes, self.experiment, self.shakes, self._seed)

    def _outcome(self, side: int, result: ScenarioResult, known: set[str]) -> ScenarioOutcome:
        spec, setup, history = self.specs[side], self.setups[side], self._workload.history
        restates = [f"{RESTATES.capitalize()}."] if setup.is_same(self.setups[BASELINE]) else []
        notices = dict.fromkeys((*restates, *setup.notices(spec.settings), *result.scenario.notices))
        refused = tuple(each for each in result.stranded if each not in setup.left_out)
        stranded = _one_sided(history, refused, result.scenario, setup.inputs.history)
        admitted = _one_sided(history, result.admitted, result.baseline, history)
        news = tuple(each for each in notices if _without_count(each) not in known)
        groups = [
            each for each in self._bought_for(setup) if each in self.experiment.replicator.grouping.numbers
        ]
        served = {group: result.changes.get(Figure(group).key) for group in groups}
        others = untouched_by(spec.settings)
        of_others = others and result.changes.get(Figure(others).key)
        untouched = (others, of_others) if others and of_others else None
        asked = {key: change for key, change in result.changes.items() if key in self._asked}
        return ScenarioOutcome(
            spec, setup, result._replace(changes=asked), stranded, admitted, news, served, untouched
        )

    def _bought_for(self, setup: Setup) -> Sequence[JobGroup]:
        baseline = self.setups[BASELINE].inputs
        return bought_for(baseline.history.jobs, baseline.cluster, setup.inputs.cluster)

    def _typed(self, spec: ScenarioSpec) -> Setup:
        settings = {**self._assumed, **spec.settings}
        with naming_errors(spec.name, spec.flag):
            return set_up(
                self._workload, self._options, settings, self._stated, self._costs, self._with_rules
            )

    def _with_rules(self, inputs: Inputs) -> Inputs:
        return self.lessons.learned.under(inputs) if self.lessons else inputs

    def _learned(self, spec: ScenarioSpec, setup: Setup) -> Setup:
        with naming_errors(spec.name, spec.flag):
            return setup.with_learned(self.lessons and self.lessons.learned)

    def _readings(self, setup: Setup) -> list[Side]:
        """More jobs would also meet the outages at other moments, so a last reading leaves those be."""
        readings = (setup.inputs, *setup.other_readings)
        sides = [Side(each.history, self._moved(setup, each), setup.load, setup.rates) for each in readings]
        return sides + [sides[BEST_READING]._replace(cluster=setup.inputs.cluster)] * self._keeps_calendar

    def _moved(self, setup: Setup, reading: Inputs | None = None) -> Cluster:
        """With learning, the calendar moves with the arrivals."""
        inputs = reading or setup.inputs
        return with_calendar_under(setup.load if self.lessons else 1, inputs.cluster, inputs.history)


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
