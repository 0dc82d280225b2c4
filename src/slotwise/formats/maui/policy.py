"""Makes the tables `[policy]`, `[priority]` and `[limits]` of maui.cfg's choices, weights and throttles.

### Policy, priority and throttles

- RMPOLLINTERVAL is `cycle`, and 60 s by default.
- BACKFILLPOLICY is FIRSTFIT, BESTFIT or NONE, with BACKFILLMETRIC and BACKFILLDEPTH. GREEDY and PREEMPT are
  ignored.
- RESERVATIONPOLICY is CURRENTHIGHEST, HIGHEST or NEVER, with RESERVATIONDEPTH.
- NODEALLOCATIONPOLICY is first fit for FIRSTAVAILABLE. Best fit stands in for MINRESOURCE and for
  LASTAVAILABLE, the default.
- NODEACCESSPOLICY is SHARED, SINGLEJOB or SINGLETASK.

Each weight is multiplied by its component's. A priority may be negative, and its job still runs.

- SERVICEWEIGHT has QUEUETIME, and XFACTOR with XFMINWCLIMIT. CREDWEIGHT has USER, GROUP, ACCOUNT, CLASS and
  QOS, times their PRIORITY. Each factor's cap is followed, and SERVICECAP or CREDCAP if only one factor
  counts.
- FSWEIGHT has FSUSER, FSGROUP, FSACCOUNT, FSCLASS and FSQOS, against their FSTARGET. FSCAP is followed, and a
  factor's cap if only that one counts.
- RESWEIGHT has NODE, PROC, MEM, SWAP, DISK, PS, PE and WALLTIME, without caps.

FSPOLICY is DEDICATEDPS or DEDICATEDPES, with or without `%`, and UTILIZEDPS counts as the first. FSDEPTH,
FSINTERVAL and FSDECAY become the half-life at which usage has the same mean age. Maui's defaults come to 31
hours.

MAXJOB, MAXPROC, MAXNODE, MAXPE, MAXPS, MAXWC and MAXMEM become `[limits]`, on USERCFG, GROUPCFG, ACCOUNTCFG,
CLASSCFG and QOSCFG. MAXNODEPERUSER and the like hold for each user within a class or QOS. Of `soft,hard`, the
hard limit holds. The MAXI forms are ignored.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, Final, NamedTuple

from slotwise.common.quantities import HOUR, MINUTE, parse_count
from slotwise.common.text import listed
from slotwise.formats.maui.parameters import (
    CREDENTIALS,
    Parameters,
    Section,
    boolean,
    not_negative,
    number,
    seconds,
)
from slotwise.formats.maui.syntax import parse_maui_size
from slotwise.formats.settings.policy import UNLIMITED, parse_target
from slotwise.model.classes import ANYONE
from slotwise.model.priority import CPU_SECONDS, EQUIVALENTS, NODES, SECONDS
from slotwise.model.resources import CPUS, DISK, LATEST_TIME, MEMORY, SWAP

if TYPE_CHECKING:
    pass


# [policy]

_CHOICES: Final[dict[str, dict[str, dict[str, Any]]]] = {
    "BACKFILLPOLICY": {
        "FIRSTFIT": {},
        "ON": {},
        "BESTFIT": {"backfill": "best-fit"},
        "NONE": {"backfill": "none"},
        "OFF": {"backfill": "none"},
    },
    "BACKFILLMETRIC": {
        "PROCS": {"backfill_metric": "cpus"},
        "SECONDS": {"backfill_metric": "seconds"},
        "PROCSECONDS": {"backfill_metric": "cpu-seconds"},
    },
    "RESERVATIONPOLICY": {
        "CURRENTHIGHEST": {},
        "HIGHEST": {"keep_reservations": True},
        "NEVER": {"reservation_depth": 0},
    },
    "NODEALLOCATIONPOLICY": {
        "LASTAVAILABLE": {},
        "MINRESOURCE": {},
        "FIRSTAVAILABLE": {"node_choice": "first-fit"},
    },
    "NODEACCESSPOLICY": {
        "SHARED": {},
        "SINGLEJOB": {"node_access": "single-job"},
        "DEDICATED": {"node_access": "single-job"},
        "SINGLETASK": {"node_access": "single-task"},
    },
}


def policy_table(parameters: Parameters) -> dict[str, Any]:
    stated = {
        "reservation_depth": parameters.get("RESERVATIONDEPTH", parse_count),
        "backfill_depth": parameters.get("BACKFILLDEPTH", parse_count),
        "cycle": parameters.get("RMPOLLINTERVAL", seconds),
    }
    table = {"cycle": 60, "node_choice": "best-fit"} | {key: n for key, n in stated.items() if n is not None}
    for name, meanings in _CHOICES.items():
        table |= parameters.choice(name, meanings) or {}
    return table


# [priority]. Maui sums component weight × subweight × factor, so each weight here is the product of two.

MOST_WINDOWS: Final = 10_000

_SERVICE: Final = {"QUEUETIME": "age", "XFACTOR": "expansion"}
_POINTS: Final = {kind.upper(): kind for kind in CREDENTIALS}
_FAIR_SHARE: Final = {f"FS{kind.upper()}": kind for kind in CREDENTIALS}
_SIZES: Final = {
    "NODE": NODES,
    "PROC": CPUS,
    "MEM": MEMORY,
    "SWAP": SWAP,
    "DISK": DISK,
    "PS": CPU_SECONDS,
    "PE": EQUIVALENTS,
    "WALLTIME": SECONDS,
}
_USAGES: Final = {"DEDICATEDPS": CPUS, "DEDICATEDPES": EQUIVALENTS, "UTILIZEDPS": CPUS}
_NO_TARGET: Final = "0+"
"""Maui leaves alone whoever has no target, as a floor of 0 does."""
_NO_SUCH_CAP: Final = "Slotwise cannot cap this sum or factor"


class Factor(NamedTuple):
    weight: float
    cap: float
    """Before the weight. Infinite for none."""


def priority_table(parameters: Parameters) -> dict[str, Any] | None:
    """None if the weights come to first come, first served."""
    table = _service(parameters) | _size(parameters) | _points(parameters) | _fair_share(parameters)
    _note_negative_priorities(parameters, table)
    return None if table.keys() == {"age"} and table["age"] >= 0 else table


def _factors(parameters: Parameters, component: str, names: dict[str, str]) -> dict[str, Factor]:
    """Those that count. A cap on a component with one such factor is a cap on that factor."""
    outer = _weight(parameters, component, 1)
    inner = {prefix: _weight(parameters, prefix, prefix == "QUEUETIME") for prefix in names}
    caps = {prefix: _cap(parameters, prefix) for prefix in (component, *names)}
    counting = [prefix for prefix in names if outer * inner[prefix]]
    if len(counting) == 1 and inner[only := counting[0]] > 0:
        caps[only] = min(caps[only], caps[component] / inner[only])
    elif counting and caps[component] < math.inf and component != "FS":
        parameters.ignore(f"{component}CAP", _NO_SUCH_CAP)
    return {names[prefix]: Factor(outer * inner[prefix], caps[prefix]) for prefix in counting}


def _weight(parameters: Parameters, prefix: str, default: float) -> float:
    weight = parameters.get(f"{prefix}WEIGHT", number)
    return default if weight is None else weight


def _cap(parameters: Parameters, prefix: str) -> float:
    cap = parameters.get(f"{prefix}CAP", number) or 0
    return cap if cap > 0 else math.inf


def _ignore_caps(parameters: Parameters, *prefixes: str) -> None:
    for prefix in prefixes:
        if _cap(parameters, prefix) < math.inf:
            parameters.ignore(f"{prefix}CAP", _NO_SUCH_CAP)


def _service(parameters: Parameters) -> dict[str, Any]:
    factors = _factors(parameters, "SERVICE", _SERVICE)
    floor = parameters.get("XFMINWCLIMIT", lambda text: 0 if text == "-1" else seconds(text))
    table: dict[str, Any] = {"age": 0.0} | {name: factor.weight for name, factor in factors.items()}
    if "age" in factors and factors["age"].cap < math.inf:
        table["age_cap"] = min(math.ceil(factors["age"].cap * MINUTE), LATEST_TIME)
    if "expansion" in factors:
        table["expansion_floor"] = floor or 0
        if factors["expansion"].cap < math.inf:
            table["expansion_cap"] = factors["expansion"].cap
    return table


def _size(parameters: Parameters) -> dict[str, Any]:
    weights = {name: factor.weight for name, factor in _factors(parameters, "RES", _SIZES).items()}
    _ignore_caps(parameters, "RES", *_SIZES)
    return {"size": weights} if weights else {}


def _points(parameters: Parameters) -> dict[str, Any]:
    factors = _factors(parameters, "CRED", _POINTS)
    points: dict[str, dict[str, float]] = {}
    for kind, name, section in parameters.credentials():
        if not (priority := section.get("PRIORITY", number)):  # to Maui, 0 is the DEFAULT's priority
            continue
        if kind in factors:
            points.setdefault(kind, {})[name] = factors[kind].weight * min(priority, factors[kind].cap)
        else:
            section.ignore("PRIORITY", f"CREDWEIGHT × {kind.upper()}WEIGHT is 0")
    return {"points": points} if points else {}


def _fair_share(parameters: Parameters) -> dict[str, Any]:
    modes = {name + sign: (usage, bool(sign)) for name, usage in _USAGES.items() for sign in ("", "%")}
    mode = parameters.choice("FSPOLICY", modes | {"[NONE]": None, "NONE": None})
    factors, half_life = _factors(parameters, "FS", _FAIR_SHARE), _half_life(parameters)
    targets = _targets(parameters, factors if mode else {})
    if not (mode and targets):
        for name in ("FSPOLICY", "FSDEPTH", "FSINTERVAL", "FSDECAY") if mode else ():
            parameters.ignore(name, "no credential has both a fair-share weight and an FSTARGET")
        return {}
    parameters.notices.append(
        f"FSDEPTH, FSINTERVAL and FSDECAY became a half-life of {half_life / HOUR:,.1f} hours, which"
        " remembers usage for as long on average as Maui's windows do."
    )
    if parameters.get("FSPOLICY", str.upper) in ("UTILIZEDPS", "UTILIZEDPS%"):
        parameters.notices.append("FSPOLICY UTILIZEDPS counts the cpus that jobs hold, as DEDICATEDPS does.")
    table = {"targets": targets, "usage": mode[0], "relative_targets": mode[1], "half_life": half_life}
    counting = {kind: factors[kind] for kind in targets}
    weights = {kind: factor.weight for kind, factor in counting.items()}
    return table | {"fair_share": weights} | _fair_share_cap(parameters, counting)


def _fair_share_cap(parameters: Parameters, factors: dict[str, Factor]) -> dict[str, float]:
    outer = _weight(parameters, "FS", 1)
    cap = _cap(parameters, "FS") * outer if outer > 0 else math.inf
    first, *others = factors.values()
    if outer > 0 and first.weight > 0 and not others:
        cap = min(cap, first.weight * first.cap)
    else:
        _ignore_caps(parameters, *_FAIR_SHARE, *(["FS"] if outer < 0 else []))
    return {"fair_share_cap": cap} if cap < math.inf else {}


def _targets(parameters: Parameters, factors: dict[str, Factor]) -> dict[str, dict[str, str]]:
    targets: dict[str, dict[str, str]] = {}
    for kind, name, section in parameters.credentials():
        written = section.get("FSTARGET", str) or ""
        if written.endswith(("^", "%")):
            section.ignore("FSTARGET", "past usage never bars a job")
        elif kind not in factors:
            section.ignore("FSTARGET", f"FSPOLICY is off, or FSWEIGHT × FS{kind.upper()}WEIGHT is 0")
        elif (target := section.get("FSTARGET", parse_target)) and target.percent:
            targets.setdefault(kind, {ANYONE: _NO_TARGET})[name] = written
    return targets


def _half_life(parameters: Parameters) -> int:
    """That which gives usage the same mean age. The newest window is half full on average."""
    depth = parameters.get("FSDEPTH", lambda text: parse_count(text, MOST_WINDOWS)) or 8
    interval = parameters.get("FSINTERVAL", seconds) or 12 * HOUR
    decay = parameters.get("FSDECAY", not_negative)
    if decay is not None and decay > 1:
        raise parameters.error("FSDECAY", "it must be from 0 to 1")
    weights = {age: (1.0 if decay is None else decay) ** age for age in range(1, depth)}
    mean_age = (1 / 6 + sum(age * weight for age, weight in weights.items())) / (
        1 / 2 + sum(weights.values())
    )
    return min(math.ceil(math.log(2) * mean_age * interval), LATEST_TIME)


def _note_negative_priorities(parameters: Parameters, table: dict[str, Any]) -> None:
    reason = "a priority may be negative, and its job still runs"
    if parameters.get("ENABLENEGJOBPRIORITY", boolean) is False:
        parameters.ignore("ENABLENEGJOBPRIORITY", reason)
    if parameters.get("REJECTNEGPRIOJOBS", boolean):
        parameters.ignore("REJECTNEGPRIOJOBS", reason)
    points = [each for by_name in table.get("points", {}).values() for each in by_name.values()]
    may_be_negative = "fair_share" in table or min([table["age"], *points]) < 0
    if may_be_negative and "ENABLENEGJOBPRIORITY" not in parameters:
        parameters.notices.append("Priorities may be negative here, as with ENABLENEGJOBPRIORITY TRUE.")


# [limits]

_THROTTLES: Final[dict[str, tuple[str, Callable[[str], int]]]] = {
    "MAXJOB": ("jobs", parse_count),
    "MAXPROC": ("cpus", parse_count),
    "MAXNODE": ("nodes", parse_count),
    "MAXPE": ("equivalents", parse_count),
    "MAXPS": ("cpu_time", seconds),
    "MAXWC": ("time", seconds),
    "MAXMEM": ("memory", parse_maui_size),
}


def limits_table(parameters: Parameters) -> dict[str, Any]:
    tables: dict[str, dict[str, Any]] = {}
    with_soft_limit: list[str] = []
    for kind, name, section in parameters.credentials():
        most = _throttles(section, "")
        if per_user := _throttles(section, "PERUSER") | _throttles(section, "[USER]"):
            most["per_user"] = per_user
        if most:
            tables.setdefault(kind, {})[name] = most
        throttles = (each for each in section.entries.values() if each.used and each.attribute[:3] == "MAX")
        with_soft_limit += [each.label for each in throttles if "," in each.value]
    if with_soft_limit:
        which = listed(with_soft_limit, most=1)
        parameters.notices.append(f"Of a soft and a hard limit, the hard one holds: {which}.")
    return tables


def _throttles(section: Section, suffix: str) -> dict[str, Any]:
    """A limit of 0 is none of its own, so that of DEFAULT holds."""
    found = {
        key: section.get(name + suffix, partial(_hard, parse)) for name, (key, parse) in _THROTTLES.items()
    }
    return {key: amount for key, amount in found.items() if amount}


def _hard(parse: Callable[[str], int], text: str) -> int | str:
    amounts: list[int | str] = [UNLIMITED if part == "-1" else parse(part) for part in text.split(",", 1)]
    return amounts[-1]
