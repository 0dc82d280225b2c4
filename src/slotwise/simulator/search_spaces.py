"""The settings that `tune` tries, for each kind of cluster file. Who is entitled to what is never touched.

Times are parts of the baseline's longest waits, so the same search suits minutes and weeks.
"""

import math
from typing import Final, NamedTuple

import polars as pl

from slotwise.common.quantities import DAY, HOUR, MINUTE
from slotwise.model.cluster import Cluster
from slotwise.model.policy import PRESETS, Policy
from slotwise.model.slurm import Multifactor, SlurmPolicy
from slotwise.slurm.policy import settings_of
from slotwise.slurm.syntax import format_duration

ORDERS: Final = ("least-work", "shortest", "smallest", "expansion")
PLAIN_PRESETS: Final = ("easy", "sjf", "smallest")
"""The other presets say who is owed what, or only backfill less than `easy`."""
GUARD: Final = 3
"""The most that a growing guard may reach, since a later jam may well be worse."""
RATIOS: Final = (1, 0.6)
"""Times the room for a longer wait. A guard adds to the longest wait, which then adds to the guard."""
STEEPEST_RATIO: Final = 0.6
ROOM_FOR_FIXED_GUARD: Final = 0.5
LANES: Final = (1 / 32, 1 / 80, 0)
"""Limits of the express lane, as parts of the longest wait."""
LANE_OF_ROOM: Final = 1 / 5
LONGEST_LANE: Final = 1 / 8
"""One more limit grows with the room for a longer wait. Beyond this part it raises the slowdown too."""
LEAST_ROOM: Final = 0.1
LARGEST_WEIGHT: Final = 1_000_000_000
"""Slurm sums its weights in 32 bits."""

_UNITS: Final = {"d": DAY, "h": HOUR, "m": MINUTE, "s": 1}
_ROUND: Final = (
    *(count * unit for unit in (1, MINUTE) for count in (1, 2, 3, 5, 10, 15, 20, 30, 45)),
    *(count * HOUR for count in (1, 2, 3, 4, 6, 8, 10, 12, 15, 18, 21, 24, 30, 36, 42, 48, 60, 72, 84)),
    *(count * DAY for count in (4, 5, 6, 7, 8, 10, 12, 14, 17, 21, 28, 42, 60, 90)),
)
_RELATIVE: Final = "SMALL_RELATIVE_TO_TIME"

Candidate = dict[str, str]
"""Settings as they are typed after --set."""
Step = list[Candidate]
"""Changes of which at most one is kept."""


class SearchSpace(NamedTuple):
    start: Candidate
    steps: list[Step]
    present: Candidate
    """Values that the baseline is known to have, and that need not be said again."""
    cautious: list[Candidate]
    """Policies that stay nearer to the baseline or to the jobs' order, in case all near the start fail."""
    presets: list[Candidate]
    """Whole policies that the choice must not lose to."""

    def changed(self, candidate: Candidate, change: Candidate) -> Candidate:
        return {key: value for key, value in (candidate | change).items() if self.present.get(key) != value}


def own_space(cluster: Cluster, limits: pl.Series, longest: float, allowance: float) -> SearchSpace:
    """The first change of each step is the start, which did best within the public traces' earlier halves.

    `longest` is the mean of the periods' longest waits, which one jam moves less than it does their maximum.
    """
    policy, room = cluster.policy, max(allowance - 1, LEAST_ROOM)
    guards = _guards(longest, room)
    lane_limits = _lanes(limits, longest, room)
    lanes = _step("policy.express_limit", *map(_written, lane_limits))
    sizes = _step("policy.backfill_metric", "cpu-seconds", "cpus", "seconds")
    backfills = [{"policy.backfill": "smallest-first"} | size for size in sizes]
    in_order = {"policy.backfill": "first-fit", "policy.backfill_metric": "cpus"}
    predictions = _step("policy.predict_run_times", "true", "false")
    depths = [
        {**each, "policy.keep_reservations": "false"} for each in _step("policy.reservation_depth", 1, 2, 4)
    ]
    steps = [_step("policy.order", *ORDERS), lanes, guards, [*backfills, in_order], predictions, depths]
    if ranks_people(policy):
        steps = [lanes, [in_order, *backfills], predictions, depths]
    if cluster.sharing.classes or policy.order == "share":
        steps = [step for step in steps if step is not lanes]
    start = {key: value for step in steps for key, value in step[0].items()}
    if ranks_people(policy):
        return SearchSpace(start, steps, {}, [], [])
    oldest_first = _written_out(PRESETS["easy"]) | backfills[0] | predictions[0]
    cautious = [oldest_first, oldest_first | depths[1], start | guards[1] | depths[1]]
    if policy.order != "fifo":  # it may well suit these jobs better than any order that is searched
        same_order = [each | predictions[0] | depths[0] for each in (in_order, backfills[0])]
        cautious += same_order
        if lanes in steps and (least := min(filter(None, lane_limits), default=0)):
            cautious += [each | {"policy.express_limit": _written(least)} for each in same_order]
    presets = [_written_out(PRESETS[name]) for name in PLAIN_PRESETS]
    return SearchSpace(start, steps, {}, cautious, [each for each in presets if each != _written_out(policy)])


def _written_out(policy: Policy) -> Candidate:
    """Every key that is searched, so that nothing of a file's policy shows through."""
    settings = {
        "order": policy.order,
        "express_limit": _written(policy.express_limit),
        "starvation_guard": _written(policy.starvation_guard),
        "guard_ratio": f"{policy.guard_ratio:g}",
        "backfill": policy.backfill,
        "backfill_metric": policy.backfill_metric,
        "predict_run_times": str(policy.predict_run_times).lower(),
        "reservation_depth": str(policy.reservation_depth),
        "keep_reservations": str(policy.keep_reservations).lower(),
    }
    return {f"policy.{key}": value for key, value in settings.items()}


def _guards(longest: float, room: float) -> Step:
    """A fixed guard suits only jams of the size seen, so it is offered only where there is much room."""
    guards = [(longest * GUARD, min(round(room * part, 2), STEEPEST_RATIO)) for part in RATIOS]
    if room >= ROOM_FOR_FIXED_GUARD:
        guards += [(longest * room * part, 0) for part in (1, 2)]
    return [
        {"policy.starvation_guard": _written(seconds), "policy.guard_ratio": str(ratio)}
        for seconds, ratio in guards
    ]


def _lanes(limits: pl.Series, longest: float, room: float) -> list[int]:
    """A lane that no job could use is none. The last is for the shortest quarter, if there is room."""
    if not limits.count():
        return [0]
    least, quarter = (limits.quantile(part, "lower") or 0 for part in (0, 0.25))
    lanes = [
        _round(longest * part) if part else 0 for part in (*LANES, min(room * LANE_OF_ROOM, LONGEST_LANE))
    ]
    lanes += [each for each in _ROUND if quarter <= each <= longest * room][:1]
    return [each if each >= least else 0 for each in lanes]


def ranks_people(policy: Policy) -> bool:
    """Whether the order says who is owed what, which no measure of waiting can improve on."""
    by_name = any(policy.priority.fair_share.values()) or bool(policy.priority.points)
    return policy.order == "share" or (policy.order == "priority" and by_name)


def slurm_space(slurm: SlurmPolicy, limits: pl.Series, longest: float) -> SearchSpace:
    """Passes take no time in a replay, so none is made more frequent, or deeper than is usual."""
    present, priority, passes = settings_of(slurm), slurm.priority, slurm.passes
    age = priority.age or max(priority.fair_share, 10_000)
    start = {"SchedulerType": "sched/backfill", "PriorityWeightAge": str(age)}
    if priority == Multifactor():  # priority/basic may hide old weights, which must not come to life
        hidden = {key: present.pop(key) for key in [*present] if key.startswith("Priority")}
        start = {"PriorityType": "priority/multifactor"} | hidden | start
    sizes = _slurm_sizes(priority, age)
    window = min(math.ceil((limits.quantile(1) or 0) / DAY), 30) * DAY // MINUTE
    steps = [
        sizes,
        _step("bf_min_age_reserve", 0, *(_round(longest * part) for part in (0.1, 0.2, 0.4))),
        _step("PriorityMaxAge", *(format_duration(_round(longest * part)) for part in (0.5, 1, 2))),
        _step("PriorityWeightAge", *(_weight(age * part) for part in (0.25, 4))),
        _step("bf_window", max(window, DAY // MINUTE), DAY // MINUTE),
        _step("bf_max_job_test", 100, max(passes.bf_max_job_test, 2000)),
        _step("bf_max_job_user", 0, 5, 30),
        _step("bf_resolution", 60, 600),
        sizes,
    ]
    return SearchSpace(start, steps, present, [], [])


def maui_space(policy: Policy) -> SearchSpace:
    """Weights are by the points that a minute's wait earns."""
    age = policy.priority.age if policy.order == "priority" and policy.priority.age > 0 else 1
    metrics = _step("BACKFILLMETRIC", "PROCS", "SECONDS", "PROCSECONDS")
    steps = [
        [{"BACKFILLPOLICY": "FIRSTFIT"}, *({"BACKFILLPOLICY": "BESTFIT"} | each for each in metrics)],
        _step("XFACTORWEIGHT", 0, *(_weight(age * part) for part in (10, 100, 1000))),
        _step("XFMINWCLIMIT", *map(format_duration, (2 * MINUTE, 15 * MINUTE, HOUR))),
        _step("RESERVATIONPOLICY", "CURRENTHIGHEST", "HIGHEST"),
        _step("RESERVATIONDEPTH", 1, 2, 4),
    ]
    return SearchSpace({}, steps, {}, [], [])


def _slurm_sizes(priority: Multifactor, age: int) -> Step:
    """Size over time is a tiny factor, so it needs a large weight. It puts short jobs first."""
    plain = [flag for flag in priority.flags if flag != _RELATIVE]

    def sized(part: float, favors_small: str, flags: list[str]) -> Candidate:
        size = {"PriorityWeightJobSize": _weight(age * part), "PriorityFavorSmall": favors_small}
        return size | {"PriorityFlags": ",".join(sorted(flags))}

    return [
        {"PriorityWeightJobSize": "0"},
        *(sized(part, "YES", plain) for part in (0.1, 0.5, 2)),
        sized(0.5, "NO", plain),
        *(sized(part, "NO", [*plain, _RELATIVE]) for part in (30, 300, 3000)),
    ]


def _step(key: str, *values: object) -> Step:
    return [{key: value} for value in dict.fromkeys(map(str, values))]


def _weight(points: float) -> str:
    return str(min(max(1, round(points)), LARGEST_WEIGHT))


def _round(seconds: float) -> int:
    return min(_ROUND, key=lambda each: abs(math.log(each / max(seconds, 1))))


def _written(seconds: float) -> str:
    if not seconds:
        return "off"
    rounded = _round(seconds)
    return next(f"{rounded // size}{unit}" for unit, size in _UNITS.items() if not rounded % size)
