"""What `plan` does: it replays a history with one purchase after another, and with what costs nothing.

All are sides of one comparison, so the ranges reuse the replays of the search.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from fractions import Fraction
from typing import Final, NamedTuple

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import RECORD
from slotwise.inputs.config import ReplayOptions
from slotwise.inputs.job_groups import JobGroup
from slotwise.inputs.pipeline import Inputs, Workload, prepare_again
from slotwise.inputs.scenarios import ScenarioSpec, Setup, parse_spec
from slotwise.model.cluster import Node
from slotwise.model.resources import CPUS
from slotwise.simulator.alternatives import free_scenarios
from slotwise.simulator.ceiling import most_useful, without_obstacles
from slotwise.simulator.compare import Compared, Comparer, shakes_for
from slotwise.simulator.experiment import BASELINE, Pool, Replicated
from slotwise.simulator.figures import MEAN_WAIT, Figure
from slotwise.simulator.goals import POOL_CPUS, Question
from slotwise.simulator.purchase_search import Purchase, PurchaseSearch
from slotwise.simulator.schedule import Progress
from slotwise.simulator.significance import Change, single_range
from slotwise.simulator.statistics import WAIT

JOBS_IN_SEARCH: Final = 1_500_000
JOBS_FOR_ALL: Final = 500_000
"""About how many jobs may be replayed in the search, and in trying every purchase."""
SHORTEST_REPLAY: Final = 1000
"""A replay costs at least as much as so many jobs do."""
MOST_REPLAYS: Final = 100_000
JOBS_A_SIDE: Final = 300_000
"""In the replays behind one range."""
MOST_SHAKES: Final = 7
FIRST_GUESS: Final = Fraction(1, 10)
"""Of the worth of the nodes that are there."""

_NEVER: Final = 1 << 60
"""The wait of a job that cannot run."""
_UNSERVED: Final = 100.0
"""Above the score of any finite wait."""


Ranges = dict[str, tuple[float, float]]
"""By a figure's key."""


class Search(NamedTuple):
    """How to search."""

    replays: int | None
    """The most purchases to try."""
    seed: int
    learns: bool


class Trial(NamedTuple):
    """The replay of a purchase or an alternative with the true arrivals."""

    side: int
    spec: ScenarioSpec
    figures: dict[str, float | None]
    """By key. None is for ever, since too many of the jobs cannot run."""
    unserved: int
    """The jobs that cannot run, but could with a larger purchase."""
    score: float


class Obstacles(NamedTuple):
    """Why the largest purchase misses the goals."""

    steps: list[tuple[str, Trial]]
    """With one more kind of obstacle taken away each time."""
    late: list[tuple[JobGroup, float]]
    """The partition and the user that have most of the jobs which wait too long, with their parts of them."""


class Planned(NamedTuple):
    purchases: dict[Purchase, Trial]
    best: Purchase | None
    """With goals it may cost more than the budget. It is None if no purchase meets them."""
    ceiling: Purchase
    is_exhaustive: bool
    alternatives: list[Trial]
    obstacles: Obstacles | None
    compared: Compared
    """Of the trials that have ranges."""
    ranges: dict[int, Ranges]
    """Theirs by side, in the same order."""


def run_planning(
    workload: Workload,
    options: ReplayOptions,
    question: Question,
    alternatives: list[ScenarioSpec],
    assumed: Mapping[str, str],
    search: Search,
    progress: Progress | None,
) -> Planned:
    """The settings that are `assumed` hold with and without a purchase."""
    planner = _Planner(workload, options, question, alternatives, assumed, search, progress)
    with planner.comparer.pool() as pool:
        return planner.run(pool)


class _Planner:
    def __init__(
        self,
        workload: Workload,
        options: ReplayOptions,
        question: Question,
        alternatives: list[ScenarioSpec],
        assumed: Mapping[str, str],
        search: Search,
        progress: Progress | None,
    ) -> None:
        self._question, self._progress = question, progress
        self._keys = _count_keys(workload, options, question, assumed)
        kinds = len(self._keys)
        # One node of each kind shows mistakes before the learning, and tells what the kind is.
        singles = [self._spec(tuple(int(kind == each) for each in range(kinds))) for kind in range(kinds)]
        self.comparer = comparer = Comparer(
            *(workload, options, [*singles, *alternatives], None, search.seed),
            lessons=search.learns,
            figures=question.figures,
            assumed=assumed,
            usual_shakes=lambda jobs: min(shakes_for(jobs, JOBS_A_SIDE), MOST_SHAKES),
        )
        self._baseline = baseline = comparer.setups[BASELINE]
        self._models = [_added_node(baseline.inputs, each.inputs) for each in comparer.setups[1 : 1 + kinds]]
        self._ceiling = tuple(
            most_useful(setup.inputs, node, setup.load)
            for setup, node in zip(comparer.setups[1:], self._models, strict=False)
        )
        if question.budget is not None and not question.goals:
            affordable = (question.budget // price for price in question.prices.values())
            self._ceiling = tuple(map(min, self._ceiling, affordable))
        for spec, setup, node in zip(singles, comparer.setups[1:], self._models, strict=False):
            partitions = setup.inputs.cluster.partitions
            if node.name and partitions and not any(node.name in each.nodes for each in partitions):
                raise InputError(
                    f"--buy {spec.name}: the new nodes would be in no partition; name the group in one"
                )
        self._typed = list(zip(alternatives, comparer.setups[1 + kinds :], strict=True))
        for spec, setup in self._typed:
            comparer.refuse_unused(spec, setup)
            if setup.clipped.jobs:
                raise InputError(
                    f"--vs {spec.name!r} clips jobs, which is not free; `compare` says what is lost"
                )
        self._size = size = max(comparer.jobs, SHORTEST_REPLAY)
        self._most_tried = search.replays or max(JOBS_IN_SEARCH // size, 4 * kinds * (kinds + 1), 14)
        self._most_for_all = search.replays or JOBS_FOR_ALL // size
        self._purchases: dict[Purchase, Trial] = {}

    def run(self, pool: Pool) -> Planned:
        question, prices = self._question, list(self._question.prices.values())
        self._pool = pool
        search = PurchaseSearch(prices, self._ceiling, self._scores, self._most_tried, self._most_for_all)
        first = self._begin(search.nothing)
        search.scores.update({purchase: trial.score for purchase, trial in self._purchases.items()})
        best, obstacles = None, None
        if not question.goals:
            assert question.budget is not None
            best = search.best_within(question.budget)
        elif min(search.scores.values()) <= 0:
            best = search.cheapest(
                max(FIRST_GUESS * search.cost(self._present()), min(prices)), question.budget
            )
        else:
            obstacles = self._obstacles(first)
        is_idle = question.goals and best == search.nothing
        alternatives = [] if is_idle else self._trials([*self._typed, *self._free_alternatives()])
        alternatives.sort(key=lambda each: each.score)
        ranged = self._worth_a_range(self._purchases[best or search.nothing], alternatives)
        compared = self.comparer.compared(pool, [each.side for each in ranged], self._report(len(ranged)))
        changes = (each.result.changes for each in compared.outcomes)
        return Planned(
            self._purchases,
            best,
            self._ceiling,
            search.is_exhaustive,
            alternatives,
            obstacles,
            compared,
            {trial.side: self._ranges(trial, each) for trial, each in zip(ranged, changes, strict=True)},
        )

    def _begin(self, nothing: Purchase) -> Replicated:
        """Replays the baseline and the ceiling, which tells the jobs that a purchase could serve."""
        spec = self._spec(self._ceiling)
        side = self.comparer.add(spec, self.comparer.set_up(spec))
        answers = self.comparer.begin(self._pool, [side])
        served = [_jobs(answers[each]) for each in (side, BASELINE)]
        self._servable = pl.concat([served[0], served[1].join(served[0], RECORD, "anti")])
        for group in (each.group for each in self._question.figures if each.group.key):
            if self._members(group, self._servable).is_empty():
                raise InputError(f"none of the {group.words} can run, with any purchase that may be made")
        self._purchases[self._ceiling] = self._trial(side, answers[side])
        self._purchases[nothing] = self._trial(BASELINE, answers[BASELINE])
        return answers[side]

    def _spec(self, purchase: Purchase) -> ScenarioSpec:
        bought = [each for each in zip(self._question.prices, self._keys, purchase, strict=True) if each[2]]
        name = " ".join(group for group, _, _ in bought)
        return ScenarioSpec(name, {key: f"+{count}" for _, key, count in bought}, "--buy")

    def _present(self) -> Purchase:
        """How many of each kind the baseline has."""
        cluster = self._baseline.inputs.cluster
        if cluster.is_pool:
            return (cluster.total(CPUS),)
        return tuple(sum(each.resources == node.resources for each in cluster.nodes) for node in self._models)

    def _scores(self, purchases: list[Purchase]) -> list[float]:
        trials = self._trials([(spec, self.comparer.set_up(spec)) for spec in map(self._spec, purchases)])
        self._purchases.update(zip(purchases, trials, strict=True))
        return [each.score for each in trials]

    def _trials(self, scenarios: Sequence[tuple[ScenarioSpec, Setup]]) -> list[Trial]:
        sides = [self.comparer.add(*each) for each in scenarios]
        answers = self.comparer.experiment.replay_once(self._pool, sides, self._report(1))
        return list(map(self._trial, sides, answers))

    def _report(self, ranges: int) -> Progress | None:
        """How much the search will need is not known, so the bar is for the usual amount."""
        experiment, progress = self.comparer.experiment, self._progress
        before, usual = (
            experiment.replays,
            min(self._most_tried, 30) + (ranges + 1) * experiment.replays_a_side(),
        )
        return progress and (lambda done, now: progress(before + done, max(usual, before + now + 1)))

    def _trial(self, side: int, answer: Replicated) -> Trial:
        """A job that a larger purchase lets run waits for ever here, or turning it away would seem a gain."""
        question, jobs, left_out = self._question, _jobs(answer), self.comparer.setups[side].left_out
        missing = self._servable.join(jobs, RECORD, "anti").remove(pl.col(RECORD).is_in(left_out))
        endless = missing.with_columns(start=pl.col("eligible") + _NEVER, end=pl.col("eligible") + _NEVER + 1)
        every = pl.concat([jobs, endless])
        values = {each.key: self._value(each, every) for each in (*question.figures, MEAN_WAIT)}
        longest = _NEVER / max(len(every), 1) / 100  # a mean hides no endless wait, among however many others
        figures = {key: None if value > longest else value for key, value in values.items()}
        if any(figures[each.key] is None for each in question.figures):
            score = (
                _UNSERVED + math.log1p(len(missing)) + math.log1p(self._value(question.figure, jobs)) / 1e9
            )
        elif question.goals:
            score = max(each.score(values[each.figure.key]) for each in question.goals)
        else:
            score = math.log1p(values[question.figure.key])
        return Trial(side, self.comparer.specs[side], figures, len(missing), score)

    def _value(self, figure: Figure, jobs: pl.DataFrame) -> float:
        value: float = self._members(figure.group, jobs).select(figure.measure).item() or 0
        return value

    def _members(self, group: JobGroup, jobs: pl.DataFrame) -> pl.DataFrame:
        return self.comparer.experiment.replicator.grouping.members(group, jobs)

    def _ranges(self, trial: Trial, changes: dict[str, Change]) -> Ranges:
        """That of a single replay. An inexact model's comes from the change, which has its allowance."""
        ranges, lessons = {}, self.comparer.lessons
        for key, value in trial.figures.items():
            if value is None:
                continue
            if lessons and not lessons.is_exact and (change := changes.get(key)):
                low, high = (value + bound - change.difference for bound in (change.low, change.high))
            elif len(values := self.comparer.experiment.values(trial.side, key)) > 1:
                low, high = single_range(values)
                low, high = (value + bound - values[0] for bound in (low, high))  # if other jobs run too
            else:
                continue
            ranges[key] = max(low, 0), high
        return ranges

    def _free_alternatives(self) -> Iterator[tuple[ScenarioSpec, Setup]]:
        """Those that apply here."""
        typed = {spec.name for spec, _ in self._typed}
        for spec in map(parse_spec, free_scenarios(self._baseline.inputs, self.comparer.lessons)):
            with suppress(InputError):
                self.comparer.refuse_unused(spec, setup := self.comparer.set_up(spec))
                if spec.name not in typed:
                    yield spec, setup

    def _worth_a_range(self, best: Trial, alternatives: list[Trial]) -> list[Trial]:
        """The best purchase, and the best alternative if it rivals that or the history is small."""
        rival = 0 if self._question.goals else best.score
        is_small = self._size * MOST_SHAKES <= JOBS_A_SIDE
        chosen = [best, *(each for each in alternatives[:1] if each.score <= rival or is_small)]
        return [each for each in chosen if each.side != BASELINE]

    def _obstacles(self, largest: Replicated) -> Obstacles:
        trial = self._purchases[self._ceiling]
        setup = self.comparer.setups[trial.side]
        steps = dict(without_obstacles(setup.inputs, self._baseline.inputs.cluster, setup.load))
        trials = self._trials(
            [(ScenarioSpec(name, {}), setup._replace(inputs=each)) for name, each in steps.items()]
        )
        goal = max(self._question.goals, key=lambda each: each.score(trial.figures[each.figure.key] or 0))
        jobs = self._members(goal.figure.group, _jobs(largest))
        late = jobs.filter((goal.most if goal.figure.is_wait else 0) < WAIT).select(RECORD)
        return Obstacles(list(zip(steps, trials, strict=True)), list(_commonest(late, self._baseline.inputs)))


def _jobs(answer: Replicated) -> pl.DataFrame:
    assert answer.jobs is not None
    return answer.jobs


def _count_keys(
    workload: Workload, options: ReplayOptions, question: Question, assumed: Mapping[str, str]
) -> list[str]:
    """For each group, the key of a scenario that counts it."""
    is_pool = prepare_again(workload, options).cluster.is_pool
    if is_pool and (len(question.prices) > 1 or not question.prices.keys() <= POOL_CPUS):
        raise InputError(
            "the machine is a pool of cpus with no nodes; give the price of one, as in --buy procs=300"
        )
    keys = [
        "procs" if is_pool else "nodes" if group == "nodes" else f"nodes.{group}.count"
        for group in question.prices
    ]
    for key in assumed:
        if key in keys or f"{key}.count" in keys:
            raise InputError(f"--assume {key} counts what is to be bought; give it to --set")
    return keys


def _added_node(baseline: Inputs, with_one: Inputs) -> Node:
    if baseline.cluster.is_pool:
        return Node("", {CPUS: 1})
    known = {node.name for node in baseline.cluster.nodes}
    return next(node for node in with_one.cluster.nodes if node.name not in known)


def _commonest(late: pl.DataFrame, baseline: Inputs) -> Iterator[tuple[JobGroup, float]]:
    jobs = baseline.history.jobs
    whose = late.join(jobs.unique(RECORD), RECORD)
    for kind in ("partition", "user"):
        if kind in jobs and jobs[kind].n_unique() > 1 and whose[kind].count():
            counts = whose[kind].drop_nulls().cast(pl.String).value_counts().sort("count", kind)
            name, count = counts.row(-1)
            yield JobGroup(kind, name), count / len(whose)
