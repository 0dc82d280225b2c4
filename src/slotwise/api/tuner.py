"""Chooses a policy on the earlier half of a history, and tests it on the later half.

Each half is replayed as a history of its own, so that nothing of the later one reaches the choice:
not even the size of a machine that has to be inferred.
"""

from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Final, NamedTuple

from slotwise.api.comparing import compare_drafts
from slotwise.api.rehearsing import refuse_unused
from slotwise.common.files import StrPath, check_output, check_report, format_by_suffix
from slotwise.errors import InputError
from slotwise.formats.history import History
from slotwise.inputs.dialects import Dialect, dialect_of
from slotwise.inputs.histories import TABLE_SUFFIXES, write_history
from slotwise.inputs.scenarios import Options, draft, replay_with, set_up
from slotwise.inputs.site import (
    ClusterSource,
    Columns,
    HistorySource,
    Settings,
    Since,
    Site,
    as_overrides,
    fetched,
)
from slotwise.model.cluster import Cluster
from slotwise.model.policy import PRESETS
from slotwise.report.comparison import Comparison, Scenario
from slotwise.report.tuning import Trial, Tuning
from slotwise.simulator.experiment import jitter_seconds, jittered
from slotwise.simulator.process_pool import ProcessPool, pool_size
from slotwise.simulator.schedule import schedule
from slotwise.simulator.search import (
    CoordinateSearch,
    Halves,
    Metrics,
    Objective,
    mean_metrics,
    metrics_of,
    split_in_halves,
)
from slotwise.simulator.search_spaces import Candidate

Progress = Callable[[int, int], None]

FINALISTS: Final = 3
SHAKES: Final = 4
JOBS_A_POLICY: Final = 250_000
"""The search replays a short history several times for each policy, up to SHAKES times and this many jobs."""
FIRST_SEED: Final = 1000
"""The final's shakes have seeds below it."""
MOST_ALLOWANCE: Final = 100
_SEARCH, _FINAL, _TEST = (0, 60), (60, 85), (85, 100)
"""The percentages of the progress that each stage covers."""


class _Half(NamedTuple):
    history: History
    options: Options

    def compare(self, choices: list[Candidate], progress: Progress, shakes: int | None = None) -> Comparison:
        return compare_drafts(self.history, self.options, list(map(draft, choices)), shakes, 0, progress)[0]


def tune(
    history: HistorySource,
    *,
    cluster: ClusterSource | None = None,
    procs: int | None = None,
    classes: StrPath | None = None,
    policy: str | None = None,
    settings: Settings | None = None,
    since: Since | None = None,
    until: Since | None = None,
    ssh: str | None = None,
    columns: Columns | None = None,
    longest_wait: float = 1.25,
    later_out: StrPath | None = None,
    report: StrPath | None = None,
    progress: Progress | None = None,
) -> Tuning:
    """Find the policy with the least bounded slowdown. The baseline is what `replay` does.

    `longest_wait` is how many times the baseline's longest wait is acceptable.
    `later_out` is a CSV or Parquet file to write the later half to.
    `progress` is called now and then with how much is done, and how much there is.
    """
    if not (isinstance(longest_wait, int | float) and 1 <= longest_wait <= MOST_ALLOWANCE):
        raise InputError(f"--longest-wait must be from 1 to {MOST_ALLOWANCE} times, not {longest_wait!r}")
    check_report(report, history, cluster, classes)
    if later_out is not None:
        check_output(later_out, history, cluster, classes)
        format_by_suffix(later_out, TABLE_SUFFIXES)
    history, cluster, since = fetched(history, cluster, procs, since, until, ssh)
    options = Options(cluster, procs, None, _overrides(cluster, policy, settings), classes, None)
    whole = Site(*options._replace(since=since), columns=columns).read(history, "replay")
    halves = split_in_halves(whole)
    if later_out is not None:
        write_history(halves.later, later_out)
    result = _tuned(whole, halves, options, longest_wait, progress)
    if report is not None:
        from slotwise.report.html.tuning import write_tuning

        write_tuning(result, report, history, cluster, classes)
    return result


def _tuned(
    whole: History, halves: Halves, options: Options, longest_wait: float, progress: Progress | None
) -> Tuning:
    found = _choose(_Half(halves.earlier, options), longest_wait, progress)
    later, choice = _Half(halves.later, options), found.settings
    tested = later.compare([choice | {"name": "tuned"}], progress=_part(progress, _TEST)) if choice else None
    best = replay_with(later.history, options._replace(settings=options.settings | choice))
    baseline = tested.baseline if tested else best
    return Tuning(
        history=whole,
        skipped=baseline.skipped,
        no_effect=baseline.no_effect,
        notices=tuple(dict.fromkeys((*baseline.notices, *found.dialect.notices, *_foresight(whole, choice)))),
        baseline=baseline,
        best=best,
        settings=choice,
        paste=tuple(found.dialect.lines(choice)) if choice else (),
        paste_into=found.dialect.file,
        split=halves.split,
        comparison=tested,
        longest_wait=longest_wait,
        earlier=found.baseline,
        tried=found.tried,
    )


def _foresight(history: History, choice: Candidate) -> tuple[str, ...]:
    jobs = history.jobs
    guessed = jobs["limit_guessed"].sum() if "limit_guessed" in jobs else 0
    if not choice or ("limit" in jobs and 2 * guessed < len(jobs)):
        return ()
    return (
        "Run times stand in for most limits, so the tuned policy knew them ahead. Expect a smaller gain.",
    )


def _overrides(cluster: ClusterSource | None, policy: str | None, settings: Settings | None) -> Candidate:
    """Settings replace the whole policy of a Cluster object, so it must be one that they can restate."""
    overrides = as_overrides(policy, settings or {})
    if overrides or not isinstance(cluster, Cluster):
        return overrides
    for name, preset in PRESETS.items():
        if preset == cluster.policy:
            return {"policy.name": name}
    raise InputError("to tune a Cluster object, give its policy as `policy` and `settings`, or use a file")


class _Found(NamedTuple):
    settings: Candidate
    dialect: Dialect
    baseline: Trial
    tried: tuple[Trial, ...]


def _choose(earlier: _Half, allowance: float, progress: Progress | None) -> _Found:
    setup = set_up(*earlier, {})
    refuse_unused(setup.unused)
    with ProcessPool(earlier, pool_size(len(earlier.history.jobs))) as crew:
        measure = partial(_measure, crew, min(max(JOBS_A_POLICY // len(earlier.history.jobs), 1), SHAKES))
        judge = Objective(measure([{}])[0], allowance)
        dialect = dialect_of(earlier.options, setup.side, round(judge.baseline.longest), allowance)
        search = CoordinateSearch(judge, measure)
        if judge.baseline.longest:
            search.walk(dialect.space, _part(progress, _SEARCH))
    finalists = search.finalists(FINALISTS)
    choice = _winner(earlier, finalists, judge, progress) if finalists else {}
    # What is chosen is given to --set, which refuses a key that the others have made idle.
    unused = set_up(*earlier, choice).unused
    needed = {key: value for key, value in choice.items() if key not in unused}
    tried = (
        _trial(needed if each.settings == choice else each.settings, each.marks) for each in search.ranked()
    )
    return _Found(needed, dialect, _trial({}, judge.baseline), tuple(tried))


def _measure(crew: ProcessPool[_Half], replays: int, choices: list[Candidate]) -> list[Metrics]:
    marks = crew.map(_replay, product(choices, range(replays)))
    return [mean_metrics(marks[first : first + replays]) for first in range(0, len(marks), replays)]


def _replay(half: _Half, task: tuple[Candidate, int]) -> Metrics:
    choice, shake = task
    history, cluster, _ = set_up(*half, choice).side
    if shake:
        history = jittered(history, jitter_seconds(history), FIRST_SEED + shake)
    return metrics_of(schedule(history, cluster, hosts=False).jobs)


def _winner(
    earlier: _Half, finalists: list[Candidate], judge: Objective, progress: Progress | None
) -> Candidate:
    """Luck in the search does not carry over to replays with shaken arrivals."""
    finals = earlier.compare(finalists, shakes=SHAKES, progress=_part(progress, _FINAL))
    passed = (each for each, final in zip(finalists, finals.scenarios, strict=True) if _holds(final, judge))
    return next(passed, {})


def _holds(scenario: Scenario, judge: Objective) -> bool:
    slowdown, longest = (scenario.changes[name] for name in ("mean_bounded_slowdown", "max_wait"))
    return slowdown.verdict == "better" and judge.allows(1 + (longest.mean_relative or 0))


def _trial(settings: Candidate, marks: Metrics) -> Trial:
    return Trial(settings, marks.slowdown, marks.mean_wait, marks.longest)


def _part(progress: Progress | None, stage: tuple[int, int]) -> Progress:
    def report(done: int, total: int) -> None:
        if progress:
            progress(stage[0] + (stage[1] - stage[0]) * done // max(total, 1), _TEST[1])

    return report
