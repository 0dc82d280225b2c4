"""What mending the largest waste would do to everyone's wait: a comparison that is small enough for `stats`.

A long history is cut down to the stretch in which that user's work met the most waiting, with a warm start.
"""

from dataclasses import replace
from datetime import UTC
from typing import TYPE_CHECKING, Final, NamedTuple

import polars as pl

from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.attempts import with_attempts_joined
from slotwise.inputs.config import ClusterConfig
from slotwise.inputs.period import with_fewer_later, with_later_joined, with_period
from slotwise.inputs.pipeline import Workload
from slotwise.simulator.job_columns import job_sizes
from slotwise.simulator.statistics import WAIT, WORK, measured
from slotwise.simulator.trust import Level
from slotwise.simulator.waste import Waster

if TYPE_CHECKING:
    from slotwise.simulator.significance import Change

STRETCH: Final = 3000
"""Jobs."""
SHAKES: Final = 3
MOST_JOBS: Final = 2 * STRETCH
"""With those that were there at the stretch's start, and those that came after it."""
MOST_JOB_NODES: Final = 1_000_000
"""Jobs times nodes, by which the time to learn and to replay grows."""
NO_WAITS: Final = "no job waited"
TOO_LARGE: Final = "this cluster takes too long to replay, unless --what-if asks for it"


class Mending(NamedTuple):
    """A scenario in which the user with the largest waste asks only for what was used."""

    scenario: str
    changes: "dict[str, Change]"
    """As `compare` gives them. Empty if there is a `problem`."""
    problem: str = ""
    """Why nothing was compared."""
    jobs: int = 0
    since: int | None = None
    until: int | None = None
    """These bound the stretch, if the comparison covers less than the period."""
    trust: Level | None = None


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
        if not (in_full or _is_quick(history, config)):
            return Mending(mending.scenario, {}, TOO_LARGE)
        workload = workload._replace(history=with_attempts_joined(history))
        return _compared(mending, workload, config, key, None if in_full else SHAKES)
    except Exception as error:  # the report stands without it
        cause = str(error).rpartition("': ")[2] if isinstance(error, InputError) else repr(error)
        return Mending(mending.scenario, {}, f"the comparison failed: {cause}")


def _busiest(jobs: pl.DataFrame, user: str | None) -> tuple[int, int]:
    jobs = jobs.sort("submit")
    work = WORK * pl.col("user").cast(pl.String).eq_missing(pl.lit(user, pl.String))
    score = (WAIT.cast(pl.Float64).rolling_sum(STRETCH) + 1) * work.rolling_sum(STRETCH)
    last: int = jobs.select(score.arg_max()).item()
    return jobs["submit"][last - STRETCH + 1], jobs["submit"][last] + 1


def _is_quick(history: History, config: ClusterConfig) -> bool:
    jobs, nodes = int(job_sizes(history.jobs).sum()), len(config.cluster.nodes) if config.cluster else 1
    jobs += 0 if history.cancelled is None else len(history.cancelled)
    return jobs <= MOST_JOBS and jobs * nodes <= MOST_JOB_NODES


def _compared(
    mending: Mending, workload: Workload, config: ClusterConfig, key: str, shakes: int | None
) -> Mending:
    from slotwise.inputs.scenarios import parse_spec
    from slotwise.simulator.compare import run_comparison

    options, spec = replace(config.options, since=None, until=None), parse_spec({key: "used"})
    compared = run_comparison(workload, options, [spec], shakes, 0, None, lessons=True)
    [outcome], baseline = compared.outcomes, compared.baseline
    if outcome.result.stranded or not outcome.result.changes:
        return Mending(mending.scenario, {}, "some jobs could then not run")
    level = baseline.trust.level if baseline.trust else None
    return mending._replace(changes=outcome.result.changes, jobs=baseline.summary.jobs, trust=level)
