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
from slotwise.inputs.example import RandomColumns
from slotwise.inputs.job_groups import JobGroup
from slotwise.inputs.scenarios import is_same_history
from slotwise.model.cluster import Cluster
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

_ARRIVAL: Final = ("submit", "earliest_start")

Records = tuple[int, ...]
"""Values of RECORD, ascending."""


class Side(NamedTuple):
    """The baseline or a scenario. Its history has the column RECORD."""

    history: History
    cluster: Cluster
    load: float = 1.0


class SideResult(NamedTuple):
    """What a side's replay with true arrivals gave."""

    summary: Summary
    not_run: Records
    never_run: pl.DataFrame
    notices: tuple[str, ...]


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
    jitter: int
    exclusions: tuple[Records, ...] = ((),)
    """A sample is taken for each, which leaves out those jobs. They still run if they can."""


class Experiment:
    """The sides of a comparison, the baseline first. It is what the processes of a pool share."""

    def __init__(
        self,
        readings: list[list[Side]],
        records: int,
        jitters: int,
        seed: int,
        is_exact: bool = True,
        figures: Sequence[Figure] = (),
    ) -> None:
        """`records` is how many values RECORD has, and `jitters` how many jittered replays each side gets.

        The best reading is first. Unless the model `is_exact`, reality is like a jittered replay.
        The `figures` are compared besides the usual ones.
        """
        sides = [side for reading in readings for side in reading]
        self._count, self._is_exact = len(readings[0]), is_exact
        baseline = sides[0].history
        ordered = in_submit_order(baseline)
        self.sides = [
            side._replace(
                history=ordered if is_same_history(side.history, baseline) else in_submit_order(side.history)
            )
            for side in sides
        ]
        self.jitter_seconds = jitter_seconds(ordered)
        self._grouping = Grouping(ordered.jobs, records, sides[0].cluster, figures)
        self.grouped_by = self._grouping.kinds
        self._records, self._jitters, self._seed = records, range(jitters + 1), seed
        self._latest: tuple[History, float, int, History] | None = None
        """A side's history, a load and a jitter, and the history that they gave."""

    def run(self, pool: "ProcessPool[Experiment]", progress: Progress | None) -> list[ScenarioResult]:
        """A result for each scenario."""
        sides, others = range(self._count), range(self._count, len(self.sides))
        samples: dict[tuple[int, int, Records], Sample] = {}

        def replicate(replications: list[Replication], done_before: int, total: int) -> list[SideResult]:
            report = progress and (lambda done, _: progress(done_before + done, total))
            answers = pool.map(Experiment.replicate, replications, report)
            for (side, jitter, exclusions), (taken, _) in zip(replications, answers, strict=True):
                for excluded, sample in zip(exclusions, taken, strict=True):
                    samples[side, jitter, excluded] = sample
            return [result for _, result in answers if result]

        first = [Replication(side, TRUE_ARRIVALS) for side in sides]
        baseline, *scenarios = replicate(first, 0, total=len(sides) * len(self._jitters) + len(others))
        stranded = [_difference(each.not_run, baseline.not_run) for each in scenarios]
        admitted = [_difference(baseline.not_run, each.not_run) for each in scenarios]

        exclusions = [tuple(dict.fromkeys(stranded)), *((each,) for each in admitted)]
        needed = (Replication(side, jitter, exclusions[side]) for jitter in self._jitters for side in sides)
        rest = [each for each in needed if each not in first]
        rest += [Replication(side, TRUE_ARRIVALS, exclusions[side % len(sides)]) for side in others]
        replicate(rest, done_before=len(first), total=len(first) + len(rest))

        results = []
        for side, (scenario, lost, gained) in enumerate(zip(scenarios, stranded, admitted, strict=True), 1):
            before = [samples[0, jitter, lost] for jitter in self._jitters]
            after = [samples[side, jitter, gained] for jitter in self._jitters]
            readings = [
                (samples[base, TRUE_ARRIVALS, lost], samples[base + side, TRUE_ARRIVALS, gained])
                for base in others[:: len(sides)]
            ]
            changes, groups = changes_between(before, after, self._grouping, readings, self._is_exact)
            dominant = dominant_users(before, after, self._grouping, readings, self._is_exact)
            results.append(ScenarioResult(baseline, scenario, changes, groups, lost, gained, dominant))
        return results

    def replicate(self, replication: Replication) -> tuple[list[Sample], SideResult | None]:
        """A sample for each exclusion, and with true arrivals the side's result."""
        side, jitter, exclusions = replication
        replayed = self.replay(side, jitter)
        jobs = measured(replayed.whole_jobs()).select(RECORD, "eligible", "start", "end", "cpus")
        jobs = jobs.drop_nulls(RECORD)  # a scenario's copies
        kept = (jobs.remove(pl.col(RECORD).is_in(each)) if each else jobs for each in exclusions)
        samples = [self._grouping.sample(each, with_groups=jitter == TRUE_ARRIVALS) for each in kept]
        if jitter != TRUE_ARRIVALS or side >= self._count:
            return samples, None
        ran = replayed.records[RECORD].drop_nulls()
        is_missing = pl.repeat(True, self._records, eager=True).scatter(ran, False)
        if LATER in (given := self.sides[side].history.jobs):
            is_missing.scatter(given.filter(LATER)[RECORD].drop_nulls(), False)
        summary = replayed.summary(self.sides[side].cluster)
        return samples, SideResult(
            summary, tuple(is_missing.arg_true()), replayed.never_run, replayed.notices
        )

    def replay(self, side: int, jitter: int = TRUE_ARRIVALS) -> Schedule:
        history, cluster, load = self.sides[side]
        return schedule(self._with_arrivals(history, load, jitter), cluster, hosts=False)

    def _with_arrivals(self, history: History, load: float, jitter: int) -> History:
        """The latest is kept, since most sides have the same arrivals."""
        if self._latest and self._latest[0] is history and self._latest[1:3] == (load, jitter):
            return self._latest[3]
        moved = under_load(history, load)
        if jitter != TRUE_ARRIVALS:
            moved = jittered(moved, self.jitter_seconds, self._seed * 1_000_003 + jitter)
        self._latest = (history, load, jitter, moved)
        return moved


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
