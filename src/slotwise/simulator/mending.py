"""What mending the largest waste would do to everyone's wait: a comparison that is small enough for `stats`.

A long history is cut down to the stretch in which that user's work met the most waiting, with a warm start.
"""

from contextlib import suppress
from datetime import UTC
from typing import TYPE_CHECKING, Final, NamedTuple

import polars as pl

from slotwise.errors import InputError
from slotwise.inputs.attempts import with_attempts_joined
from slotwise.inputs.config import ClusterConfig, ReplayOptions
from slotwise.inputs.period import with_fewer_later, with_later_joined, with_period
from slotwise.inputs.pipeline import Workload
from slotwise.simulator.job_columns import job_sizes
from slotwise.simulator.process_pool import ProcessPool
from slotwise.simulator.statistics import WAIT, WORK, measured
from slotwise.simulator.trust import Level
from slotwise.simulator.waste import Waster

if TYPE_CHECKING:
    from slotwise.simulator.significance import Change

STRETCH: Final = 3000
"""Jobs."""
SHAKES: Final = 3
FEW_JOBS, MOST_JOBS = 500, 2 * STRETCH
"""With those that were there at the stretch's start, and those that came after it."""
FEW_JOB_NODES, MOST_JOB_NODES = 20_000, 3_000_000
"""Jobs times nodes. Up to the first, a comparison takes a moment. Beyond the second, it is not begun."""
PATIENCE: Final = 10
"""Seconds."""
NO_WAITS: Final = "no job waited"
TOO_LARGE: Final = "its replays would take long. Give --what-if to wait for them"


class Mending(NamedTuple):
    """A scenario in which the user with the largest waste asks only for what was used."""

    scenario: str
    """The scenario, such as `jobs.user.ann.memory=used`."""
    changes: "dict[str, Change]"
    """The changes as `compare` gives them. Empty if there is a `problem`."""
    problem: str = ""
    """Why nothing was compared."""
    jobs: int = 0
    """How many jobs were compared."""
    since: int | None = None
    """Where their stretch begins, if it is not the whole period."""
    until: int | None = None
    """Where it ends."""
    trust: Level | None = None
    """The level of trust in the replay."""


class _Trial(NamedTuple):
    workload: Workload
    options: ReplayOptions
    shakes: int | None


def mend(
    workload: Workload, config: ClusterConfig, jobs: pl.DataFrame, waster: Waster, in_full: bool
) -> Mending:
    """`jobs` is the recorded schedule. `in_full` compares the whole period, however long that takes."""
    key = f"jobs.{'' if waster.user is None else f'user.{waster.user}.'}{waster.request}"
    mending, own = Mending(f"{key}=used", {}), measured(jobs)
    if not own.select(WAIT.max()).item():
        return mending._replace(problem=NO_WAITS)
    try:
        history = workload.history
        if not in_full and len(own) > STRETCH:
            since, until = _busiest(own, waster.user)
            history = with_period(history, since, until, "replay", UTC)
            mending = mending._replace(since=since, until=until)
        history = with_later_joined(history if in_full else with_fewer_later(history, STRETCH // 4))
        workload = workload._replace(history=with_attempts_joined(history))
        trial = _Trial(workload, config.options, None if in_full else SHAKES)
        return _compared(trial, mending) if in_full else _if_quick(trial, mending, config)
    except Exception as error:  # the report stands without it
        return Mending(mending.scenario, {}, f"the comparison failed: {error!r}")


def _busiest(jobs: pl.DataFrame, user: str | None) -> tuple[int, int]:
    jobs = jobs.sort("submit")
    work = WORK * pl.col("user").cast(pl.String).eq_missing(pl.lit(user, pl.String))
    score = (WAIT.cast(pl.Float64).rolling_sum(STRETCH) + 1) * work.rolling_sum(STRETCH)
    last: int = jobs.select(score.arg_max()).item()
    return jobs["submit"][last - STRETCH + 1], jobs["submit"][last] + 1


def _if_quick(trial: _Trial, mending: Mending, config: ClusterConfig) -> Mending:
    """How long a backlog takes to replay on many nodes cannot be told ahead, so that has a time limit."""
    jobs = int(job_sizes(trial.workload.history.jobs).sum())
    size = jobs * (len(config.cluster.nodes) if config.cluster else 1)
    if size <= FEW_JOB_NODES and (jobs <= FEW_JOBS or not config.slurm):
        return _compared(trial, mending)
    if jobs <= MOST_JOBS and size <= MOST_JOB_NODES:
        with suppress(TimeoutError), ProcessPool(trial, 1) as pool:
            return pool.within(PATIENCE, _compared, mending)
    return Mending(mending.scenario, {}, TOO_LARGE)


def _compared(trial: _Trial, mending: Mending) -> Mending:
    from slotwise.inputs.scenarios import parse_spec
    from slotwise.simulator.compare import run_comparison

    spec = parse_spec({mending.scenario.removesuffix("=used"): "used"})
    try:
        compared = run_comparison(trial.workload, trial.options, [spec], trial.shakes, 0, None, lessons=True)
    except InputError as error:
        return Mending(mending.scenario, {}, str(error).rpartition("': ")[2])
    [outcome], baseline = compared.outcomes, compared.baseline
    if outcome.result.stranded or not outcome.result.changes:
        return Mending(mending.scenario, {}, "some jobs could then not run")
    level = baseline.trust.level if baseline.trust else None
    return mending._replace(changes=outcome.result.changes, jobs=baseline.summary.jobs, trust=level)
