"""The settings of the whole cluster: how nodes are shared, priorities, and the schedulers' passes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any, Final, get_args

from slotwise.formats.quantities import MINUTE, parse_duration
from slotwise.formats.slurm_conf import values
from slotwise.formats.slurm_conf.nodes import Selection
from slotwise.formats.slurm_conf.records import Record, Setting
from slotwise.model.slurm import PRIORITY_FLAGS, Multifactor, Passes, ResetPeriod

WEIGHTS: Final = {
    "PriorityWeightAge": "age",
    "PriorityWeightAssoc": "association",
    "PriorityWeightFairshare": "fair_share",
    "PriorityWeightJobSize": "job_size",
    "PriorityWeightPartition": "partition",
    "PriorityWeightQOS": "qos",
}
SCHEDULER_PARAMETERS: Final = tuple(each.name for each in fields(Passes) if each.name != "backfill")
_LARGEST: Final = {
    "bf_interval": 10_800,
    "bf_window": 43_200,
    "bf_resolution": 3600,
    "bf_max_job_test": 1_000_000,
}
"""Slurm takes these only from 1 to so many."""
_OF_BACKFILL: Final = "SchedulerType is sched/builtin, which does not backfill"
_reset_period: Final = values.one_of(*get_args(ResetPeriod), "now")


def _time(text: str) -> int:
    if (seconds := values.seconds(text)) is None:
        raise ValueError("it must be a finite time")
    return seconds


FACTORS: Final[dict[str, tuple[str, Callable[[str], Any]]]] = {
    **{key: (name, values.count) for key, name in WEIGHTS.items()},
    "PriorityWeightTRES": ("resources", values.weights),
    "PriorityMaxAge": ("max_age", _time),
    "PriorityFavorSmall": ("favor_small", values.boolean),
    "PriorityDecayHalfLife": ("half_life", _time),
    "PriorityUsageResetPeriod": ("reset_period", lambda text: _reset_period(text).replace("now", "none")),
    "PriorityCalcPeriod": ("calc_period", lambda text: max(_time(text), MINUTE)),
    "FairShareDampeningFactor": ("dampening", lambda text: max(values.count(text), 1)),
}
"""Each with its field of Multifactor."""
LISTS: Final = ("SchedulerParameters", "SelectTypeParameters", "PriorityFlags", "AccountingStorageEnforce")
KEYS: Final = (*FACTORS, *LISTS, "PriorityType", "SchedulerType", "SelectType", "ClusterName")


def split_list(text: str, whole: Setting) -> list[Setting]:
    """A bare word gets the value `yes`."""
    pairs = (item.partition("=") for item in values.items(text))
    return [whole.part(key, value if equals else "yes") for key, equals, value in pairs]


def selection(config: Record, words: Record, has_memory: bool) -> Selection:
    """`words` are those of SelectTypeParameters."""
    kinds = ("cons_tres", "cons_res", "linear", "cray_aries", "cray")
    kind = config.get("SelectType", values.one_of(*(f"select/{each}" for each in kinds)), "select/cons_tres")
    is_linear = kind == "select/linear"
    units = [each for each in words if re.fullmatch(r"(?i)CR_((CPU|Core|Socket)(_Memory)?|Memory)", each.key)]
    for each in units:
        each.is_used = True
    unit = " ".join(each.key.lower() for each in units) or ("" if is_linear else "cr_core_memory")
    return Selection(is_linear, "socket" in unit, has_memory and "memory" in unit)


def multifactor(config: Record, flags: Record, base: Multifactor) -> Multifactor:
    kind = config.get("PriorityType", values.one_of("priority/basic", "priority/multifactor"), "")
    stated = {
        name: found.read(parse) for key, (name, parse) in FACTORS.items() if (found := config.find(key))
    }
    heeded = tuple(flag for flag in sorted(PRIORITY_FLAGS) if flags.get(flag, values.boolean, False))
    if kind != "priority/basic":
        return replace(base, **stated, flags=heeded if "PriorityFlags" in config else base.flags)
    for each in (*filter(None, map(config.find, FACTORS)), *flags):
        each.pass_over("PriorityType is priority/basic, which goes by age alone", matters=not each.line)
    return Multifactor()


def passes(config: Record, parameters: Record, base: Passes) -> Passes:
    kind = config.get("SchedulerType", values.one_of("sched/backfill", "sched/builtin"), "")
    backfill = kind == "sched/backfill" if kind else base.backfill
    stated: dict[str, Any] = {}
    for each in parameters:
        name = each.key.lower().replace("max_job_bf", "bf_max_job_test")  # its old name
        if name.startswith("bf_") and not backfill:
            each.pass_over(_OF_BACKFILL, matters=not each.line)
        elif name in SCHEDULER_PARAMETERS:
            stated |= _parameter(name, each)
    return replace(base, **{"backfill": backfill} | stated)


def _parameter(name: str, setting: Setting) -> Mapping[str, int]:
    unit = MINUTE if name == "bf_window" else 1
    if setting.read(str) == "-1" and name in ("bf_interval", "sched_interval"):
        return {"backfill": False} if name == "bf_interval" else {name: 0}
    if (
        name in ("bf_window", "bf_interval", "bf_resolution", "sched_interval")
        and setting.value[-1:].isalpha()
    ):
        number = setting.read(parse_duration)
    else:
        number = setting.read(values.count) * unit
    if number == 0 and name == "sched_interval":
        return {name: 1}
    if name in _LARGEST and not unit <= number <= _LARGEST[name] * unit:
        problem = f"Slurm takes it only from 1 to {_LARGEST[name]:,}"
        if setting.line is None:
            raise setting.error(problem)
        setting.pass_over(f"{problem}, and uses its default instead")
        return {}
    return {name: number}


def enforces_limits(words: Record) -> bool:
    """From those of AccountingStorageEnforce."""
    for each in words:
        each.is_used = True
    return any(word in words for word in ("limits", "safe", "all", "2"))
