"""The settings of the whole cluster: how nodes are shared, priorities, and the schedulers' passes."""

import re
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from typing import Any, Final, get_args

from slotwise.common.quantities import MINUTE, parse_duration
from slotwise.model.slurm import PRIORITY_FLAGS, Multifactor, Passes, ResetPeriod
from slotwise.slurm.conf import values
from slotwise.slurm.conf.nodes import Selection
from slotwise.slurm.conf.records import Record, Setting
from slotwise.slurm.vocabulary import PLUGINS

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
_OF_BACKFILL: Final = "backfill is off, by SchedulerType=sched/builtin or bf_interval=-1"
VERSION: Final = "SLURM_VERSION"
_BEFORE_23_11: Final = {
    VERSION: r"(1\d|2[0-2])\..*|23\.02.*",
    "SelectType": "(select/)?(cons_res|cray)",
    **dict.fromkeys(("AccountingStorageLoc", "AccountingStoreJobComment", "SallocDefaultCommand"), ".*"),
    **dict.fromkeys(("CacheGroups", "CheckpointType", "JobCheckpointDir", "MemLimitEnforce"), ".*"),
    **dict.fromkeys(("SchedulerAuth", "SchedulerPort", "SlurmctldPlugstack"), ".*"),
}
"""By key, the values that later versions refuse or print otherwise."""
_reset_period: Final = values.one_of(*get_args(ResetPeriod), "now")


def _time(text: str) -> int:
    """Slurm keeps UNLIMITED as the largest number of seconds."""
    seconds = values.seconds(text)
    return (1 << 32) - MINUTE if seconds is None else seconds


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
    """A bare word gets the value `yes`. Slurm seeks each word in the text, so a space parts them too."""
    words = (word for item in values.items(re.sub(r"\s*=\s*", "=", text)) for word in item.split())
    pairs = (word.partition("=") for word in words)
    return [whole.part(key, value if equals else "yes") for key, equals, value in pairs]


def sign_of_age(config: Record) -> str:
    """A setting that only a Slurm before 23.11 takes, whose defaults differ. Empty if there is none."""
    for key, old in _BEFORE_23_11.items():
        if (found := config.find(key)) and re.fullmatch(old, found.value, re.IGNORECASE):
            return f"version {found.value}" if key == VERSION else f"{found.key}={found.value}"
    return ""


def selection(config: Record, words: Record, has_memory: bool) -> Selection:
    """`words` are those of SelectTypeParameters."""
    usual = "select/linear" if sign_of_age(config) and not _names_a_unit(words) else "select/cons_tres"
    is_linear = config.get("SelectType", values.one_of(*PLUGINS["SelectType"]), usual) == "select/linear"
    units = [each for each in words if re.fullmatch(r"(?i)CR_((CPU|Core|Socket)(_Memory)?|Memory)", each.key)]
    for each in units:
        each.is_used = True
    unit = " ".join(each.key.lower() for each in units) or ("" if is_linear else "cr_core_memory")
    return Selection(is_linear, "socket" in unit, has_memory and "memory" in unit)


def _names_a_unit(words: Record) -> bool:
    """One that select/linear would refuse."""
    return any(re.match("(?i)CR_(CPU|Core|Socket)", each.key) for each in words)


def multifactor(config: Record, flags: Record, base: Multifactor) -> Multifactor:
    sign = "" if "PriorityType" in config else sign_of_age(config)
    kind = config.get("PriorityType", values.one_of(*PLUGINS["PriorityType"]), "")
    stated = {
        name: found.read(parse) for key, (name, parse) in FACTORS.items() if (found := config.find(key))
    }
    heeded = {flag for flag in PRIORITY_FLAGS if flags.get(flag, values.boolean, False)}
    heeded |= {"NO_FAIR_TREE"} if "DEPTH_OBLIVIOUS" in flags else set()
    if kind != "priority/basic" and not sign:
        return replace(
            base, **stated, flags=tuple(sorted(heeded)) if "PriorityFlags" in config else base.flags
        )
    reason = "PriorityType is priority/basic, which goes by age alone"
    if sign:
        reason = f"{sign} is of a Slurm before 23.11, which goes by age alone unless PriorityType is set"
    for each in (*filter(None, map(config.find, FACTORS)), *flags):
        each.pass_over(reason, matters=bool(sign) or not each.line)
    return Multifactor()


def passes(config: Record, parameters: Record, base: Passes) -> Passes:
    kind = config.get("SchedulerType", values.one_of(*PLUGINS["SchedulerType"]), "")
    backfill = kind == "sched/backfill" if kind else base.backfill
    stated: dict[str, Any] = {}
    if parameters.get("bf_interval", str, "") == "-1":
        backfill, parameters = False, parameters.without("bf_interval")
    for each in parameters:
        name = each.key.lower().replace("max_job_bf", "bf_max_job_test")  # its old name
        if name.startswith("bf_") and not backfill:
            each.pass_over(_OF_BACKFILL, matters=not each.line)
        elif name in SCHEDULER_PARAMETERS:
            stated |= _parameter(name, each)
    return replace(base, **{"backfill": backfill} | stated)


def _parameter(name: str, setting: Setting) -> Mapping[str, int]:
    unit = MINUTE if name == "bf_window" else 1
    text = setting.read(str)
    if text == "-1" and name == "sched_interval":
        return {name: 0}
    if setting.line and (digits := re.match(r"[-+]?[0-9]{1,12}", text)):
        # Slurm reads a file's number as far as its digits go.
        if (number := int(digits[0]) * unit) < 0:
            setting.pass_over("Slurm takes no number below 0, and uses its default instead")
            return {}
        if digits[0] != text:
            setting.pass_over(f"Slurm reads only its digits, so it is taken as {digits[0]}")
    elif name in ("bf_window", "bf_interval", "bf_resolution", "sched_interval") and text[-1:].isalpha():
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
