"""The replays behind `compare`: a baseline and its scenarios, each with true and with jittered arrivals.

A schedule is chaotic, so one pair of replays cannot tell an effect from luck. Each side is therefore
replicated with every arrival moved a little, by the same amounts on all sides. Users know a jitter as a
*shake*. Each replication is reduced to a Sample, and `significance` tests the pairs.

Where rules were learned, each side is also replayed once under each other reading of what is unexplained.

Only jobs that run on both sides are compared. The replays with true arrivals show which those are, and are
repeated if their samples must leave some out.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Final, NamedTuple

import polars as pl

from slotwise.formats.history import (
    FOLLOWS,
    LATER,
    RECORD,
    History,
    in_ticks,
    whole_seconds,
    with_milliseconds,
)
from slotwise.inputs.costs import Rates
from slotwise.inputs.example import RandomColumns
from slotwise.inputs.job_groups import JobGroup
from slotwise.inputs.scenarios import is_same_history
from slotwise.model.cluster import Cluster
from slotwise.simulator.costs import RunningCost, running_cost
from slotwise.simulator.dominant_users import DominantUser, dominant_users
from slotwise.simulator.figures import Figure
from slotwise.simulator.load import origin_of
from slotwise.simulator.process_pool import ProcessPool
from slotwise.simulator.samples import Grouping, Sample
from slotwise.simulator.schedule import Progress, Schedule, schedule
from slotwise.simulator.significance import Change, changes_between
from slotwise.simulator.statistics import Summary, measured

LONGEST_JITTER: Final = 600
JITTER_OF_RUN: Final = 0.1
TRUE_ARRIVALS: Final = 0
"""The number of the replication that has no jitter."""
BASELINE: Final = 0
"""The number of its side."""
BEST_READING: Final = 0

_ARRIVAL: Final = ("submit", "earliest_start")

Records = tuple[int, ...]
"""Values of RECORD, ascending."""


class Side(NamedTuple):
    """The baseline or a scenario, under one reading. Its history has the column RECORD."""

    history: History
    cluster: Cluster
    load: float = 1.0
    rates: Rates | None = None
    """What its nodes cost, if that is to be worked out."""


class SideResult(NamedTuple):
    """What a side's replay with true arrivals gave."""

    summary: Summary
    not_run: Records
    never_run: pl.DataFrame
    notices: tuple[str, ...]
    cost: RunningCost | None


class ScenarioResult(NamedTuple):
    """A scenario against the baseline."""

    baseline: SideResult
    scenario: SideResult
    changes: dict[str, Change]
    groups: pl.DataFrame
    stranded: Records
    """The jobs that run only in the baseline."""
    admitted: Records
    """Those that run only in the scenario."""
    dominant_users: dict[JobGroup, list[DominantUser]]


class Replication(NamedTuple):
    """One replay of one side."""

    side: int
    reading: int = BEST_READING
    jitter: int = TRUE_ARRIVALS
    exclusions: tuple[Records, ...] = ((),)
    """A sample is taken for each, which leaves out those jobs. They still run if they can."""
    added: Side | None = None
    """The side itself, if it is newer than the processes of the pool."""


class Replicated(NamedTuple):
    """What a replication gives. Only a side's first has more than samples."""

    samples: list[Sample]
    result: SideResult | None = None
    jobs: pl.DataFrame | None = None
    """The times of the jobs that ran, by RECORD, if the side was added."""


class Replicator:
    """Makes replications. It is what the processes of a pool share."""

    def __init__(self, sides: list[list[Side]], records: int, seed: int, figures: Sequence[Figure]) -> None:
        baseline = sides[BASELINE][BEST_READING]
        self.sides, self._records, self._seed = sides, records, seed
        self.jitter_seconds = jitter_seconds(baseline.history)
        self.grouping = Grouping(baseline.history.jobs.drop_nulls(RECORD), records, baseline.cluster, figures)
        self._latest: tuple[History, float, int, History] | None = None
        """A side's history, a load and a jitter, and the history that they gave."""

    def replicate(self, replication: Replication, replayed: Schedule | None = None) -> Replicated:
        """`replayed` is its schedule, if the caller has made that already."""
        number, reading, jitter, exclusions, added = replication
        side, is_first = (
            added or self.sides[number][reading],
            (reading, jitter) == (BEST_READING, TRUE_ARRIVALS),
        )
        replayed = replayed or self.replay(side, jitter, hosts=is_first and side.rates is not None)
        jobs = measured(replayed.whole_jobs()).select(RECORD, "eligible", "start", "end", "cpus")
        jobs = jobs.drop_nulls(RECORD)  # a scenario's copies
        kept = (jobs.remove(pl.col(RECORD).is_in(each)) if each else jobs for each in exclusions)
        samples = [self.grouping.sample(each, with_groups=jitter == TRUE_ARRIVALS) for each in kept]
        if not is_first:
            return Replicated(samples)
        given = side.history.jobs
        ran = pl.concat(
            [replayed.records[RECORD], given.filter(LATER in given and LATER)[RECORD]]
        ).drop_nulls()
        not_run = tuple(pl.repeat(True, self._records, eager=True).scatter(ran, False).arg_true())
        summary = replayed.summary(side.cluster)
        cost = side.rates and running_cost(replayed, summary, side.rates)
        return Replicated(
            samples,
            SideResult(summary, not_run, replayed.never_run, replayed.notices, cost),
            jobs if added else None,
        )

    def replay(self, side: Side, jitter: int = TRUE_ARRIVALS, hosts: bool = False) -> Schedule:
        return schedule(self._with_arrivals(side.history, side.load, jitter), side.cluster, hosts=hosts)

    def _with_arrivals(self, history: History, load: float, jitter: int) -> History:
        """The latest is kept, since most sides have the same arrivals."""
        if self._latest and self._latest[0] is history and self._latest[1:3] == (load, jitter):
            return self._latest[3]
        moved = under_load(history, load)
        if jitter != TRUE_ARRIVALS:
            moved = jittered(moved, self.jitter_seconds, self._seed * 1_000_003 + jitter)
        self._latest = (history, load, jitter, moved)
        return moved


Pool = ProcessPool[Replicator]


class Experiment:
    """The sides of a comparison, and the samples of their replications so far. None is made twice."""

    def __init__(
        self,
        sides: list[list[Side]],
        records: int,
        jitters: int,
        seed: int,
        is_exact: bool = True,
        figures: Sequence[Figure] = (),
    ) -> None:
        """`records` is how many values RECORD has, and `jitters` how many jittered replays each side gets.

        The baseline is first, and so is each side's best reading. Unless the model `is_exact`, reality is
        like a jittered replay. The `figures` are compared besides the usual ones.
        """
        self._given = sides[BASELINE][BEST_READING].history
        self._ordered = in_submit_order(self._given)
        self._sides = list(map(self._in_order, sides))
        self._jitters, self._is_exact = range(jitters + 1), is_exact
        self._samples: dict[tuple[int, int, int, Records], Sample] = {}
        """By side, reading, jitter and exclusion."""
        self.replicator = Replicator(self._sides[:], records, seed, figures)
        self.jitter_seconds, self.grouped_by = self.replicator.jitter_seconds, self.replicator.grouping.kinds
        self.results: dict[int, SideResult] = {}
        self.replays = 0

    def add(self, readings: list[Side]) -> int:
        """One more side. Returns its number."""
        self._sides.append(self._in_order(readings))
        return len(self._sides) - 1

    def replay(self, side: int) -> Schedule:
        return self.replicator.replay(self._sides[side][BEST_READING])

    def replay_once(
        self,
        pool: Pool,
        sides: Sequence[int],
        progress: Progress | None = None,
        meanwhile: Callable[[], object] | None = None,
    ) -> list[Replicated]:
        """Each side's first replication, which gives its result."""
        return self._replicate(pool, list(map(Replication, sides)), progress, meanwhile)

    def adopt(self, side: int, replayed: Schedule) -> Replicated:
        """A side's first replay, which was made elsewhere."""
        replication = Replication(side, added=self._sides[side][BEST_READING])
        self._note(replication, answer := self.replicator.replicate(replication, replayed))
        return answer

    def values(self, side: int, key: str) -> list[float]:
        """A figure in each replay of a side that has been compared, the one with true arrivals first."""
        excluded = _difference(self.results[BASELINE].not_run, self.results[side].not_run)
        samples = (self._samples[side, BEST_READING, jitter, excluded] for jitter in self._jitters)
        return [each.figures[key] for each in samples if key in each.figures]

    def replays_a_side(self) -> int:
        return len(self._jitters) + len(self._sides[BASELINE]) - 1

    def compare(self, pool: Pool, sides: Sequence[int], progress: Progress | None) -> list[ScenarioResult]:
        """Each against the baseline. All must have their results."""
        baseline, scenarios = self.results[BASELINE], [self.results[side] for side in sides]
        stranded = [_difference(each.not_run, baseline.not_run) for each in scenarios]
        admitted = [_difference(baseline.not_run, each.not_run) for each in scenarios]
        exclusions = {BASELINE: tuple(dict.fromkeys(stranded))}
        exclusions |= {side: (each,) for side, each in zip(sides, admitted, strict=True)}
        jittered = [(BEST_READING, jitter) for jitter in self._jitters]
        others = [(reading, TRUE_ARRIVALS) for reading in range(1, len(self._sides[BASELINE]))]
        needed = [
            Replication(side, *kind, each)
            for kind in (*jittered, *others)
            for side, each in exclusions.items()
            if any((side, *kind, excluded) not in self._samples for excluded in each)
        ]
        self._replicate(pool, needed, progress)

        results = []
        for side, scenario, lost, gained in zip(sides, scenarios, stranded, admitted, strict=True):
            before, after, old, new = (
                [self._samples[(number, *kind, excluded)] for kind in kinds]
                for kinds in (jittered, others)
                for number, excluded in ((BASELINE, lost), (side, gained))
            )
            pairs = (
                before,
                after,
                self.replicator.grouping,
                list(zip(old, new, strict=True)),
                self._is_exact,
            )
            changes, groups = changes_between(*pairs)
            results.append(
                ScenarioResult(baseline, scenario, changes, groups, lost, gained, dominant_users(*pairs))
            )
        return results

    def _replicate(
        self,
        pool: Pool,
        replications: list[Replication],
        progress: Progress | None,
        meanwhile: Callable[[], object] | None = None,
    ) -> list[Replicated]:
        shared = len(self.replicator.sides)
        replications = [
            each if each.side < shared else each._replace(added=self._sides[each.side][each.reading])
            for each in replications
        ]
        answers = pool.map(Replicator.replicate, replications, progress, meanwhile)
        for replication, answer in zip(replications, answers, strict=True):
            self._note(replication, answer)
        return answers

    def _note(self, replication: Replication, answer: Replicated) -> None:
        side, reading, jitter, exclusions, _ = replication
        self.replays += 1
        for excluded, sample in zip(exclusions, answer.samples, strict=True):
            self._samples[side, reading, jitter, excluded] = sample
        if answer.result:
            self.results[side] = answer.result

    def _in_order(self, readings: list[Side]) -> list[Side]:
        """Equal histories become one, which is sent to a process and jittered only once."""
        return [
            each._replace(
                history=self._ordered
                if is_same_history(each.history, self._given)
                else in_submit_order(each.history)
            )
            for each in readings
        ]


def _difference(records: Records, others: Records) -> Records:
    return tuple(sorted(set(records).difference(others)))


def under_load(history: History, load: float) -> History:
    """The same jobs, with the time between two arrivals divided by `load`. Carried jobs stay as they are."""
    if load == 1 or history.jobs.is_empty():
        return history
    origin = origin_of(history)

    def scaled(time: pl.Expr, tick: int) -> pl.Expr:
        late = time - origin * tick
        return pl.when(late > 0).then(origin * tick + (late / load).cast(pl.Int64)).otherwise(time)

    if history.until is not None:
        history = replace(history, until=pl.select(scaled(pl.lit(history.until, pl.Int64), 1)).item())
    if history.cancelled is not None:
        history = replace(history, cancelled=_moved(History(history.cancelled), scaled, _ARRIVAL).jobs)
    return _moved(history, scaled, (*_ARRIVAL, "start"))  # real starts mark the end of the lead-in


def jitter_seconds(history: History) -> int:
    """Small beside the jobs' run times, yet enough to change which of them meet."""
    mean_run: float = history.jobs.select(pl.mean("run").fill_null(0)).item()
    return min(LONGEST_JITTER, max(1, round(JITTER_OF_RUN * mean_run)))


def jittered(history: History, most: int, seed: int) -> History:
    """Each arrival is up to `most` seconds later. Those of one second, as of an array, move together.

    `history` must be in submit order. If jobs depend on earlier ones, none overtakes another.
    """
    submit = history.jobs["submit"]
    if history.cancelled is not None:
        alone = replace(history, jobs=history.cancelled, cancelled=None)
        history = replace(history, cancelled=jittered(alone, most, seed).jobs)
    delay = (RandomColumns(seed).uniform(submit.cast(pl.UInt64)) * (most + 1)).ceil().cast(pl.Int64) - 1
    if history.since is not None:
        delay *= submit >= history.since
    if "after" in history.jobs or FOLLOWS in history.jobs:
        # Two seconds must not become one, or their milliseconds could turn them round.
        place = submit.rle_id().cast(pl.Int64)
        delay = (submit + delay - place).cum_max() + place - submit
    return _moved(history, lambda time, tick: time + delay * tick, _ARRIVAL)


def in_submit_order(history: History) -> History:
    """Jobs with equal times keep their order."""
    jobs, tick = with_milliseconds(history.jobs)
    submit = in_ticks("submit", tick)
    if jobs[submit].is_sorted():
        return history
    return replace(history, jobs=jobs.sort(submit, maintain_order=True))


def _moved(history: History, move: Callable[[pl.Expr, int], pl.Expr], times: tuple[str, ...]) -> History:
    jobs, tick = with_milliseconds(history.jobs)
    names = [name for name in times if name in jobs]
    columns = [in_ticks(name, tick) for name in names]
    jobs = jobs.with_columns(move(pl.col(column), tick).alias(column) for column in columns)
    if tick > 1:
        jobs = jobs.with_columns(map(whole_seconds, names))
    return in_submit_order(replace(history, jobs=jobs))
