"""The tables that say which jobs may run, and in which order.

`[policy]` names a preset, which its other keys, `[priority]` and `[limits]` refine. `[reservations.NAME]`
sets nodes aside, `[outages.NAME]` takes them out of service, and in `[closed_hours.NAME]` jobs do not start.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import date, datetime, timedelta
from typing import Annotated, Any, Final, Literal

import msgspec

from slotwise.common.quantities import DAY, HOUR, MINUTE, WEEK, by_resource_name, parse_duration, parse_size
from slotwise.formats.settings.document import (
    Amount,
    Duration,
    DurationOrOff,
    HostList,
    Names,
    SettingError,
    blame,
    choose,
    decode,
    stated,
)
from slotwise.formats.settings.nodes import Inventory
from slotwise.model.classes import ANYONE
from slotwise.model.cluster import ClosedHours, Outage
from slotwise.model.policy import (
    EVERY_JOB,
    PRESETS,
    Backfill,
    BackfillMetric,
    NodeAccess,
    NodeChoice,
    Ordering,
    Policy,
)
from slotwise.model.priority import CPU_SECONDS, SECONDS, Credential, Limit, LimitKind, Priority, Target
from slotwise.model.reservation import Access, Reservation, Weekly
from slotwise.model.resources import LARGEST_AMOUNT, LATEST_TIME

# [policy]

PRESET_KEYS: Final = (
    *("reservation_depth", "keep_reservations", "backfill", "order", "starvation_guard"),
    *("guard_ratio", "predict_run_times", "express_limit"),
)
"""The keys that a preset decides."""


def _depth(value: object) -> int:
    text = str(value).lower()
    if text != "all" and not text.isdecimal():
        raise ValueError(f'expected a number of jobs or "all", not {value!r}')
    return EVERY_JOB if text == "all" else min(int(text), EVERY_JOB)


class PolicyTable(msgspec.Struct, frozen=True):
    """How jobs are ordered and backfilled. `name` picks a preset, and the other keys refine it.

    `--policy NAME` and `--set policy.name=NAME` replace the file's `[priority]` and its {PRESET_KEYS}. They
    keep the rest.
    """

    name: Annotated[str, lambda value: choose(value, PRESETS)] | None = None
    """The preset. The default is `easy`, but `share` in the queue, for its history, and in a file with
    `[local]` or `[queue]`.
    """
    reservation_depth: Annotated[int, _depth] | None = None
    """How many blocked jobs get a start that backfill may not delay. The queue gives one to 500 tasks at
    most.
    """
    keep_reservations: bool | None = None
    """Such a start is a promise. Otherwise it goes anew to whoever leads the queue."""
    backfill: Backfill | None = None
    """Which job backfill takes first: the next in the order, the largest or the smallest."""
    backfill_metric: BackfillMetric | None = None
    """What makes a job large or small for backfill."""
    backfill_depth: Amount | None = None
    """The most jobs that one pass may backfill. 0 is any number."""
    node_choice: NodeChoice | None = None
    """Whether a job takes nodes in the file's order, or those with the least free."""
    node_access: NodeAccess | None = None
    """Whether jobs share a node. It does not apply to a pool."""
    order: Ordering | None = None
    """Who goes first. `shortest` goes by the limit, `smallest` by cpus, `least-work` by their product, and
    `expansion` by (wait + limit) / limit. `share` takes the user who now holds the least. Ties go by
    submission, and a job without a limit counts as 100 days.
    """
    starvation_guard: DurationOrOff | None = None
    """Jobs that have waited this long go first, oldest first."""
    guard_ratio: Annotated[float, msgspec.Meta(ge=0, le=1)] | None = None
    """If not 0, the guard is this part of the longest wait so far, but from a 16th of `starvation_guard` to
    all of it.
    """
    predict_run_times: bool | None = None
    """Jobs are ranked by their users' past runs in place of their limits. Reservations and the test for
    backfill still use limits.
    """
    express_limit: DurationOrOff | None = None
    """Jobs with no longer a limit go first if they fit at once, and may put the first reservation off by this
    much. It needs reservations and backfill, and is refused with `keep_reservations`, classes or the order
    `share`.
    """
    cycle: DurationOrOff | None = None
    """Passes happen only at multiples of this time, as under a scheduler that polls. A job's nodes stay taken
    until the first pass after its end.
    """


def make_policy(
    table: PolicyTable, priority: "PriorityTable | None", limits: "LimitTables", default: Policy
) -> Policy:
    changes = stated(table)
    preset = default
    if name := changes.pop("name", None):
        preset = replace(default, **{key: getattr(PRESETS[name], key) for key in (*PRESET_KEYS, "priority")})
    if priority is not None:
        changes = {"order": "priority", "priority": priority.refine(preset.priority)} | changes
    return replace(preset, limits=laid_over(default.limits, _limits(limits)), **changes)


def check_express_lane(policy: Policy, has_classes: bool) -> None:
    conflicts = {
        "it would break the promises of keep_reservations": policy.keep_reservations,
        "without a reservation, short jobs could starve the first in line": (
            policy.backfill == "none" or not policy.reservation_depth
        ),
        "it would overrule the classes": has_classes,
        'it would overrule the shares of order = "share"': policy.order == "share",
    }
    for reason, applies in conflicts.items():
        if policy.express_limit and applies:
            raise SettingError(("policy", "express_limit"), f"cannot be used here: {reason}")


# [priority]

LARGEST_WEIGHT: Final = 1e40
Weight = Annotated[float, msgspec.Meta(ge=-LARGEST_WEIGHT, le=LARGEST_WEIGHT)]


def parse_target(value: object) -> Target:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)\s*%?\s*([+-]?)", str(value).strip())
    if not match or float(match[1]) > 100:
        raise ValueError(
            f'expected a percentage such as 25, "25+" (a floor) or "25-" (a ceiling), not {value!r}'
        )
    return Target(float(match[1]), "floor" if match[2] == "+" else "ceiling" if match[2] else "both")


class SizeTable(msgspec.Struct, frozen=True):
    """Points for what a job asks for. A negative weight favours small jobs."""

    nodes: Weight | None = None
    """For each node."""
    cpus: Weight | None = None
    """For each cpu."""
    gpus: Weight | None = None
    """For each GPU."""
    memory: Weight | None = None
    """For each MB of memory."""
    disk: Weight | None = None
    """For each MB of disk."""
    swap: Weight | None = None
    """For each MB of swap space."""
    seconds: Weight | None = None
    """For each second of its limit."""
    cpu_seconds: Weight | None = None
    """For each of cpus × limit."""
    equivalents: Weight | None = None
    """For each cpu equivalent: its largest share of any resource, times the cluster's cpus."""
    resources: dict[str, Weight] = {}
    """For each unit of a custom resource."""


class PriorityTable(msgspec.Struct, frozen=True):
    """A job's priority is the sum of these weights times their factors, and the highest goes first.

    The table implies `order = "priority"`. A KIND is `user`, `group`, `account`, `class` or `qos`, and the
    name `"*"` stands for each one that is not named.

    ```toml
    [priority]
    expansion = 100
    points.qos = { high = 1000, low = -1000 }
    fair_share.account = 50
    targets.account = { physics = 40, biology = "20+", "*" = 5 }
    ```
    """

    age: Weight | None = None
    """Points for each minute of waiting."""
    age_cap: DurationOrOff | None = None
    """The wait after which age adds no more."""
    expansion: Weight | None = None
    """The weight of (wait + limit) / max(limit, `expansion_floor`)."""
    expansion_floor: DurationOrOff | None = None
    """The least limit that this factor divides by."""
    expansion_cap: Weight | None = None
    """The most that this factor may be."""
    size: SizeTable = SizeTable()
    """Points for what a job asks for."""
    points: dict[Credential, dict[str, Weight]] = {}
    """Points that are added as they are."""
    fair_share: dict[Credential, Weight] = {}
    """The weight of the target less the name's percentage of recent usage."""
    fair_share_cap: Weight | None = None
    """The most points that fair share may add."""
    targets: dict[Credential, dict[str, Annotated[Target, parse_target]]] = {}
    """A percentage, which is 0 by default. `"20+"` only raises priority, and `"20-"` only lowers it."""
    relative_targets: bool | None = None
    """The factor of fair share is 1 - usage / target instead."""
    half_life: DurationOrOff | None = None
    """The half-life of usage. `"never"` keeps all of it."""
    usage: Literal["cpus", "equivalents"] | None = None
    """What usage is counted in."""

    def refine(self, preset: Priority) -> Priority:
        changes: dict[str, Any] = stated(self)
        size = stated(self.size)
        changes["size"] = by_resource_name(size.pop("resources")) | size
        for name in ("size", "points", "fair_share", "targets"):
            changes[name] = getattr(preset, name) | changes[name]
        if self.age_cap is not None:
            changes["age_cap"] = self.age_cap / 60 or None  # age is counted in minutes
        priority = replace(preset, **changes)
        for kind in priority.targets.keys() - priority.fair_share.keys():
            raise SettingError(
                ("priority", "targets", kind), f"they need a weight: priority.fair_share.{kind}"
            )
        return priority


# [limits.KIND] holds for each user, account or the like, and [limits.KIND.NAME] for one of them

UNLIMITED: Final = "unlimited"
"""Lifts, for one name, a limit that holds for the others."""

LimitTables = dict[LimitKind, dict[str, Any]]
_MODEL_NAMES: Final = {"time": SECONDS, "cpu_time": CPU_SECONDS}


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) > LARGEST_AMOUNT:
        raise ValueError(f'expected a whole number or "{UNLIMITED}", not {text!r}')
    return int(text)


def _or_unlimited(parse: Callable[[str], int]) -> Callable[[object], int]:
    return lambda value: LATEST_TIME if str(value).lower() == UNLIMITED else parse(str(value))


_Count = Annotated[int, _or_unlimited(_count)]
_Size = Annotated[int, _or_unlimited(parse_size)]
_Time = Annotated[int, _or_unlimited(parse_duration)]


class Amounts(msgspec.Struct, frozen=True):
    jobs: _Count | None = None
    """The jobs that run."""
    idle_jobs: _Count | None = None
    """The waiting jobs that are in the queue, as with Maui's MAXIJOB. When one starts, the next comes in a
    second later and ages from then. Only a replay heeds it.
    """
    nodes: _Count | None = None
    """The nodes, summed job by job. It does not apply to a pool."""
    cpus: _Count | None = None
    """The cpus."""
    gpus: _Count | None = None
    """The GPUs."""
    memory: _Size | None = None
    """The memory."""
    disk: _Size | None = None
    """The disk."""
    swap: _Size | None = None
    """The swap space."""
    time: _Time | None = None
    """The sum of the jobs' limits."""
    cpu_time: _Time | None = None
    """The sum of cpus × limit."""
    equivalents: _Count | None = None
    """The cpu equivalents, as in `[priority.size]`."""
    resources: dict[str, _Count] = {}
    """A custom resource."""

    def most(self) -> dict[str, int]:
        amounts = {_MODEL_NAMES.get(name, name): amount for name, amount in stated(self).items()}
        counts = {name: amount for name, amount in amounts.items() if isinstance(amount, int)}
        return by_resource_name(self.resources) | counts


class LimitTable(Amounts, frozen=True):
    """The most that running jobs may hold together. A job that exceeds a limit by itself is skipped.

    A KIND is `user`, `group`, `account`, `class`, `qos` or `partition`, and `[limits.KIND]` holds for each
    one by itself. `[limits.KIND.NAME]` is for one of them, and wins key by key. Any value may be
    `"unlimited"`.

    ```toml
    [limits]
    user = { jobs = 50, memory = "2T", alice = { jobs = "unlimited" } }
    class.debug = { nodes = 32, per_user = { nodes = 8 } }
    ```
    """

    per_user: Amounts = Amounts()
    """The same keys, for each user within it."""


def _limits(tables: LimitTables) -> Iterator[Limit]:
    for kind, table in tables.items():
        named = {
            name: value
            for name, value in table.items()
            if isinstance(value, dict) and name.replace("-", "_") not in ("resources", "per_user")
        }
        for_each = named.get(ANYONE, {}) | {key: value for key, value in table.items() if key not in named}
        named.pop(ANYONE, None)
        for name, written in ({ANYONE: for_each} | named).items():
            own = decode(LimitTable, written, ("limits", kind) if name == ANYONE else ("limits", kind, name))
            if most := own.most():
                yield Limit(kind, name, most)
            if most := own.per_user.most():
                yield Limit(kind, name, most, per_user=True)


def laid_over(old: Iterable[Limit], new: Iterable[Limit]) -> tuple[Limit, ...]:
    merged: dict[tuple[str, str, bool], Limit] = {}
    for limit in (*old, *new):
        holder = (limit.kind, limit.name, limit.per_user)
        merged[holder] = replace(limit, most=merged.get(holder, limit).most | limit.most)
    return tuple(merged.values())


# [reservations.NAME]. One that gives days or hours is a standing reservation.

DAY_NAMES: Final = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_DAY_SETS: Final = {"all": "mon-sun", "daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}


def _moment(value: object) -> datetime | int:
    try:
        if isinstance(value, date) or re.match(r"\d{4}-\d\d-", str(value)):
            return datetime.fromisoformat(str(value))
        return parse_duration(str(value))
    except ValueError:
        raise ValueError(
            f'{value!r} is neither a date such as 2024-03-01 08:00:00 nor a time such as "2d"'
        ) from None


def _time_of_day(value: object) -> int:
    match = re.fullmatch(r"(\d\d?):([0-5]\d)(?::([0-5]\d))?", str(value))
    if match and (seconds := int(match[1]) * HOUR + int(match[2]) * MINUTE + int(match[3] or 0)) <= DAY:
        return seconds
    raise ValueError(f'{value!r} is not a time of day such as "08:00"')


def span_of_days(value: object) -> list[int]:
    text = str(value).lower()
    first, _, last = _DAY_SETS.get(text, text).partition("-")
    opening, closing = _day(first), _day(last or first)
    return [(opening + step) % 7 for step in range((closing - opening) % 7 + 1)]


def _day(word: str) -> int:
    word = word.strip()
    for number, name in enumerate(DAY_NAMES):
        if len(word) > 1 and name.startswith(word):
            return number
    raise ValueError(f'{word!r} is not a day; write days like "mon-fri" or ["sat", "sun"]')


class ReservationTable(msgspec.Struct, frozen=True):
    """Nodes that only some jobs may use for a time.

    Any of `days`, `opens` and `closes` makes it a standing reservation, which recurs between `start` and
    `end` and follows the wall clock up to 400 days ahead. At most six access lists may have parts of one
    node. A job may enter if any of the keys from `users` on admits it. With none of them, no job may. SWF's
    names are numbers, as in `users = [7, 12]`.

    ```toml
    [reservations]
    upgrade = { start = 2024-03-01 08:00:00, duration = "6h" }
    weekend = { days = "fri", opens = "18:00", duration = "62h", accounts = ["physics"] }
    ```
    """

    nodes: HostList | None = None
    """Groups and hosts. The default is all nodes."""
    cpus: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_AMOUNT)] | None = None
    """How many cpus of each node are set aside. The default is the whole node."""
    start: Annotated[datetime | int, _moment] | None = None
    """A date, or a time on the history's own clock such as `"2d"`. The default is no bound."""
    end: Annotated[datetime | int, _moment] | None = None
    """Likewise."""
    duration: Duration | None = None
    """It stands in place of `end`. In a standing reservation it stands for `closes`, and is a week at most.
    """
    days: tuple[Annotated[list[int], span_of_days], ...] | None = None
    """Such as `"mon-fri"`, `["sat", "sun"]`, `"weekdays"` or `"weekends"`. The default is `"daily"`."""
    opens: Annotated[int, _time_of_day] | None = None
    """When it opens, which is `"00:00"` by default."""
    closes: Annotated[int, _time_of_day] | None = None
    """When it closes, which is `"24:00"` by default. If that is no later than `opens`, it is on the next day.
    """
    users: Names = frozenset()
    """Admits the jobs of these users."""
    groups: Names = frozenset()
    """Admits the jobs of these groups."""
    accounts: Names = frozenset()
    """Admits the jobs of these accounts."""
    classes: Names = frozenset()
    """Admits the jobs of these classes."""
    qos: Names = frozenset()
    """Admits the jobs of these QOS."""
    attributes: Names = frozenset()
    """Admits the jobs with one of these attributes."""
    max_time: Duration = 0
    """Admits the jobs whose limit is no longer than this."""


def make_reservation(name: str, table: ReservationTable, inventory: Inventory) -> Reservation:
    key = ("reservations", name)
    nodes = inventory.select(table.nodes, *key, "nodes")
    is_standing = (table.days, table.opens, table.closes) != (None, None, None)
    with blame(*key, "duration"):
        weekly = _weekly(table) if is_standing else None
        end = table.end if is_standing else _end(table)
    if _is_reversed(table.start, end):
        raise SettingError((*key, "end"), "it must come after the start")
    if weekly and not weekly.days:
        raise SettingError((*key, "days"), "it names no day")
    who = (table.users, table.groups, table.accounts, table.classes, table.qos, table.attributes)
    return Reservation(name, nodes, table.start, end, weekly, table.cpus, Access(*who, table.max_time))


def _daily(spans: tuple[list[int], ...] | None, begins: int, ends: int | None) -> Weekly:
    """One that ends no later than it begins runs into the next day."""
    days = range(7) if spans is None else (day for span in spans for day in span)
    ends = DAY if ends is None else ends
    return Weekly(frozenset(days), begins, ends if ends > begins else ends + DAY)


def _weekly(table: ReservationTable) -> Weekly:
    weekly = _daily(table.days, table.opens or 0, table.closes)
    if table.duration is None:
        return weekly
    if table.closes is not None:
        raise ValueError("give closes or duration, not both")
    if table.duration > WEEK:
        raise ValueError("a standing reservation lasts a week at most")
    return replace(weekly, closes=weekly.opens + table.duration)


class ClosedHoursTable(msgspec.Struct, frozen=True):
    """Times of the week at which some jobs do not start. Only a replay heeds them.

    They apply to the jobs that pass each of the last four keys. Running jobs go on, and a job that is kept
    out gets no reservation.
    """

    days: tuple[Annotated[list[int], span_of_days], ...] | None = None
    """The days on which they begin, as in a reservation. The default is every day."""
    begins: Annotated[int, _time_of_day] = 0
    """When they begin, which is midnight by default."""
    ends: Annotated[int, _time_of_day] | None = None
    """When they end, which is midnight by default. If that is no later than `begins`, it is on the next day.
    """
    min_cpus: Amount = 0
    """Only jobs with at least so many cpus."""
    min_time: Duration = 0
    """Only jobs with at least this limit."""
    classes: Names = frozenset()
    """Only jobs of these classes."""
    partitions: Names = frozenset()
    """Only jobs of these partitions."""


def make_closed_hours(name: str, table: ClosedHoursTable) -> ClosedHours:
    weekly = _daily(table.days, table.begins, table.ends)
    if not weekly.days:
        raise SettingError(("closed_hours", name, "days"), "it names no day")
    if len(weekly.days) * (weekly.closes - weekly.opens) >= WEEK:
        raise SettingError(("closed_hours", name), "they would never end; give days, or begins and ends")
    return ClosedHours(name, weekly, table.min_cpus, table.min_time, table.classes, table.partitions)


class OutageTable(msgspec.Struct, frozen=True):
    """Nodes that start no job for a time, which the scheduler does not see coming. Only a replay heeds it."""

    nodes: HostList | None = None
    """Groups and hosts. The default is all nodes."""
    cpus: Annotated[int, msgspec.Meta(ge=1, le=LARGEST_AMOUNT)] | None = None
    """It takes only so many of each node's cpus, as on a pool. It then cannot be `down`."""
    start: Annotated[datetime | int, _moment] | None = None
    """As in a reservation."""
    end: Annotated[datetime | int, _moment] | None = None
    """As in a reservation."""
    duration: Duration | None = None
    """It stands in place of `end`."""
    kind: Literal["drained", "down", "absent"] = "drained"
    """The jobs on a node that goes `down` are requeued. An `absent` node is no part of the cluster's size."""


def make_outage(name: str, table: OutageTable, inventory: Inventory) -> Outage:
    key = ("outages", name)
    with blame(*key, "duration"):
        end = _end(table)
    if _is_reversed(table.start, end):
        raise SettingError((*key, "end"), "it must come after the start")
    if table.cpus and table.kind == "down":
        raise SettingError((*key, "cpus"), "only a whole node can be down")
    return Outage(inventory.select(table.nodes, *key, "nodes"), table.start, end, table.kind, table.cpus)


def _end(table: ReservationTable | OutageTable) -> datetime | int | None:
    if table.duration is None:
        return table.end
    if table.start is None or table.end is not None:
        raise ValueError("it needs a start, and stands in place of an end")
    if isinstance(table.start, int):
        return table.start + table.duration
    try:
        return table.start + timedelta(seconds=table.duration)
    except OverflowError:
        raise ValueError("it ends after the year 9999") from None


def _is_reversed(start: datetime | int | None, end: datetime | int | None) -> bool:
    """Only moments of one kind can be compared before the history's clock and zone are known."""
    if isinstance(start, datetime) and isinstance(end, datetime):
        return (start.tzinfo is None) == (end.tzinfo is None) and end <= start
    return isinstance(start, int) and isinstance(end, int) and end <= start
