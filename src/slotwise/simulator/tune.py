"""What `tune` does: it chooses a policy on the earlier half of a history, and tests it on the later half.

Each half is replayed as a history of its own, so that nothing of the later one reaches the choice:
not even the size of a machine that has to be inferred, nor any rule that is learned.
"""

from collections.abc import Callable
from functools import partial
from statistics import fmean
from typing import Final, NamedTuple

from slotwise.common.files import StrPath
from slotwise.errors import InputError
from slotwise.formats.history import History, numbered
from slotwise.inputs.config import ReplayOptions
from slotwise.inputs.histories import write_history
from slotwise.inputs.pipeline import Inputs, Workload, prepare_again, refuse_unused
from slotwise.inputs.scenarios import parse_spec, set_up
from slotwise.model.cluster import Cluster
from slotwise.model.policy import PRESETS
from slotwise.simulator.compare import Compared, run_comparison
from slotwise.simulator.experiment import jitter_seconds, jittered
from slotwise.simulator.learning.learner import Lessons, lessons_of
from slotwise.simulator.learning.real_cluster import has_starts
from slotwise.simulator.process_pool import ProcessPool, pool_size
from slotwise.simulator.replay import Replayed, run_replay
from slotwise.simulator.schedule import Progress, schedule
from slotwise.simulator.search import Metrics, Search, Split, metrics_of, split_in_halves
from slotwise.simulator.search_spaces import (
    Candidate,
    SearchSpace,
    maui_space,
    own_space,
    ranks_people,
    slurm_space,
)
from slotwise.slurm.conf.config import conf_lines

MOST_REPLAYS: Final = 4
JOBS_A_POLICY: Final = 250_000
"""The descent replays a short history several times for each policy, up to this many jobs."""
FIRST_SEED: Final = 1000
MOST_ALLOWANCE: Final = 100
_SEARCH, _FINAL, _TEST = (0, 60), (60, 85), (85, 100)
"""The percentages of the progress that each stage covers."""

_OF_SLURM: Final = (
    "The weights of fair share, QOS and partitions were left alone. Slurm's passes take no time in a replay:"
    " watch `sdiag` after widening bf_window or deepening bf_max_job_test."
)
_OF_MAUI: Final = (
    "Only Maui's own backfill, reservations and expansion factor were searched. Add --policy easy to search"
    " Slotwise's policies on the same nodes."
)
_OF_PEOPLE: Final = (
    "The order was left alone, since it says who is owed what. Add --policy easy to search orders too."
)


class FileKind(NamedTuple):
    """Each kind of cluster file has its own settings to search, and its own way to write them."""

    name: str
    space: SearchSpace
    lines: Callable[[Candidate], list[str]]
    notices: tuple[str, ...]


class SearchResult(NamedTuple):
    """What the search found on the earlier half."""

    settings: Candidate
    """Empty if the baseline is kept."""
    file: FileKind
    baseline: Metrics
    tried: list[tuple[Candidate, Metrics]]
    """The most promising first."""


class Tuned(NamedTuple):
    choice: SearchResult
    split: Split
    best: Replayed
    """The later half under the choice."""
    tested: Compared | None
    """The choice against the baseline on the later half, unless that is kept."""
    notices: tuple[str, ...]


class _Half(NamedTuple):
    workload: Workload
    options: ReplayOptions
    lessons: Lessons | None

    @classmethod
    def of(cls, history: History, options: ReplayOptions, learns: bool) -> "_Half":
        workload = Workload.of(numbered(history))
        lessons = lessons_of(workload, prepare_again(workload, options)) if learns else None
        return cls(workload, options, lessons)

    def inputs(self, candidate: Candidate) -> Inputs:
        inputs = set_up(self.workload, self.options, candidate).inputs
        return self.lessons.learned.under(inputs) if self.lessons else inputs

    def compare(self, candidate: Candidate, progress: Progress) -> Compared:
        specs = [parse_spec(candidate | {"name": "tuned"})]
        return run_comparison(
            self.workload, self.options, specs, None, 0, progress, lessons=self.lessons or False
        )


def check_allowance(longest_wait: object) -> None:
    if not (isinstance(longest_wait, int | float) and 1 <= longest_wait <= MOST_ALLOWANCE):
        raise InputError(f"--longest-wait must be from 1 to {MOST_ALLOWANCE} times, not {longest_wait!r}")


def with_stated_policy(options: ReplayOptions) -> ReplayOptions:
    """Overrides replace the whole policy of a Cluster object, so it must be one that they can restate."""
    if options.overrides or not isinstance(options.cluster, Cluster):
        return options
    for name, preset in PRESETS.items():
        if preset == options.cluster.policy:
            return options.overridden({"policy.name": name})
    raise InputError("to tune a Cluster object, give its policy as `policy` and `settings`, or use a file")


def run_tuning(
    history: History,
    options: ReplayOptions,
    allowance: float,
    later_out: StrPath | None,
    progress: Progress | None,
    learns: bool,
) -> Tuned:
    """`allowance` is how many times the baseline's longest wait is acceptable."""
    halves = split_in_halves(history)
    held_out = halves.warm_later() if learns and has_starts(history) else halves.later
    if later_out is not None:
        write_history(held_out, later_out)
    earlier, later = (_Half.of(half, options, learns) for half in (halves.earlier, held_out))
    choice = _choose(earlier, allowance, progress)
    settings = choice.settings
    tested = later.compare(settings, _part(progress, _TEST)) if settings else None
    best = run_replay(prepare_again(later.workload, options.overridden(settings)), lessons=later.lessons)
    baseline = tested.baseline if tested else best
    notices = (*baseline.notices, *choice.file.notices, *_known_limits_notices(history, settings))
    return Tuned(choice, halves.split, best, tested, tuple(dict.fromkeys(notices)))


def _choose(earlier: _Half, allowance: float, progress: Progress | None) -> SearchResult:
    baseline, jobs = earlier.inputs({}), len(earlier.workload.history.jobs)
    refuse_unused(baseline.unused_overrides())
    with ProcessPool(earlier, pool_size(jobs)) as pool:
        replays = min(max(JOBS_A_POLICY // jobs, 1), MOST_REPLAYS)
        search = Search(partial(pool.map, _replay), replays, allowance)
        waits = search.metrics({}).period_max_waits
        file = _file_kind(baseline, waits, allowance)
        winner: Candidate = {}
        if any(waits):
            favourite = search.descend(file.space, _part(progress, _SEARCH))
            winner = search.choose(favourite, file.space.presets, _part(progress, _FINAL))
    # What is chosen is given to --set, which refuses a key that the others have made idle.
    unused = earlier.inputs(winner).unused_overrides()
    needed = {key: value for key, value in winner.items() if key not in unused}
    tried = [(needed if each == winner else each, search.metrics(each)) for each in search.ranked()]
    return SearchResult(needed, file, search.metrics({}), tried)


def _replay(half: _Half, task: tuple[Candidate, int]) -> Metrics:
    candidate, shake = task
    inputs = half.inputs(candidate)
    history = inputs.history
    if shake:
        history = jittered(history, jitter_seconds(history), FIRST_SEED + shake)
    return metrics_of(schedule(history, inputs.cluster, hosts=False).jobs)


def _file_kind(baseline: Inputs, waits: list[float], allowance: float) -> FileKind:
    """`waits` are the longest of each period. A policy of Slotwise's that overrides the file's wins."""
    config, policy, jobs = baseline.config, baseline.cluster.policy, baseline.history.jobs
    limits = jobs["limit" if "limit" in jobs else "run"]
    if policy.slurm and config.slurm:
        space = slurm_space(policy.slurm, limits, max(waits))
        return FileKind("slurm.conf", space, partial(conf_lines, conf=config.slurm), (_OF_SLURM,))
    if config.maui and not any(key.startswith(("policy", "priority")) for key in config.options.overrides):
        return FileKind("maui.cfg", maui_space(policy), _maui_lines, (_OF_MAUI,))
    space = own_space(baseline.cluster, limits, fmean(waits), allowance)
    return FileKind("slotwise.toml", space, _toml_lines, (_OF_PEOPLE,) if ranks_people(policy) else ())


def _maui_lines(settings: Candidate) -> list[str]:
    return [f"{key:20}{value}" for key, value in settings.items()]


def _toml_lines(settings: Candidate) -> list[str]:
    def written(value: str) -> str:
        return value if value.replace(".", "").isdecimal() or value in ("true", "false") else f'"{value}"'

    return ["[policy]", *(f"{key.removeprefix('policy.')} = {written(v)}" for key, v in settings.items())]


def _known_limits_notices(history: History, choice: Candidate) -> tuple[str, ...]:
    jobs = history.jobs
    guessed = jobs["limit_guessed"].sum() if "limit_guessed" in jobs else 0
    if not choice or ("limit" in jobs and 2 * guessed < len(jobs)):
        return ()
    return (
        "Run times stand in for most limits, so the tuned policy knew them ahead. Expect a smaller gain.",
    )


def _part(progress: Progress | None, stage: tuple[int, int]) -> Progress:
    def report(done: int, total: int) -> None:
        if progress:
            progress(stage[0] + (stage[1] - stage[0]) * done // max(total, 1), _TEST[1])

    return report
