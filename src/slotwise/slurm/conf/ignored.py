"""Why a replay ignores a setting, and whether that could change a schedule.

### What is ignored

The summary names each ignored setting that could change a schedule, with its line and the reason. Among them
are job submit plugins, `OverSubscribe=FORCE`, topologies other than a tree, a `Prolog` whose time is not
given, and every key that Slurm 22.05 to 26.05 does not have. It only counts the rest, such as ports and logs,
and `--json` lists them all. An unknown value of a key that is modelled is an error.
"""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from difflib import get_close_matches
from functools import cache
from typing import Final

from slotwise.formats.config_files import Ignored
from slotwise.model.slurm import BILLING, PRIORITY_FLAGS, Multifactor, SlurmPolicy
from slotwise.slurm import policy
from slotwise.slurm import vocabulary as known
from slotwise.slurm.cluster import NODE_KEYS, PARTITION_KEYS
from slotwise.slurm.conf import accounting, layout
from slotwise.slurm.settings import UNKNOWN, Setting

MODELLED: Final = (
    *(*policy.KEYS, *layout.KEYS, *policy.SCHEDULER_PARAMETERS, *NODE_KEYS, *PARTITION_KEYS),
    *(*accounting.ASSOCIATION_KEYS, *accounting.QOS_KEYS),
)
_MODELLED: Final = {key.lower(): key for key in MODELLED}
_OFF: Final = re.compile(r"(?i)(\w+/)?(none|off|no|0|cluster|default|flat|unlimited|infinite|n/a|00:00:00)?")
_COULD_MATTER: Final = {
    "(preempt_)?(strict_order|reorder_count)|min_exempt_priority|reclaim_licenses|suspend_grace_time": (
        "this refinement of preemption is not modelled"
    ),
    "Topology|TopologyParam|max_switch_wait": "only the tree of topology.conf bears on where jobs are placed",
    "bf_licenses|LicenseParameters": "a job that lacks a licence just waits, and gets no plan",
    "(Prolog|Epilog)(Slurmctld)?|Resv(Prolog|Epilog)": (
        "how long it takes is not known; give --set prolog_time=SECONDS or epilog_time=SECONDS"
    ),
    "(Resume|Suspend)Rate|SuspendExcStates|PowerDownOnIdle": "this part of power saving is not modelled",
    "JobSubmitPlugins|CliFilterPlugins": "plugins are not run, so jobs stay as the history recorded them",
    "ResvOverRun": "a job in a reservation must end within it",
    "NodeFeaturesPlugins": "no node reboots to change its features",
    "RestrictedCoresPerGPU": "no core is kept for jobs that use GPUs",
    "BurstBufferType": "burst buffers are not counted",
    "MCSPlugin": "jobs with different labels may share a node",
    "PrioritySiteFactorPlugin|DEPTH_OBLIVIOUS|ACCRUE_ALWAYS|INCR_ONLY|CALCULATE_RUNNING|MAX_TRES_GRES": (
        "this part of the priority is not modelled"
    ),
    "MaxTRESRunMins|UsageThres.*|MinPrio.*|LimitFactor|MaxCPUsPerSocket": "this limit is not modelled",
    "bf_(max_job_.*|job_part_count_reserve|busy_nodes|one_resv_per_job|window_linear)|assoc_limit_.*|defer.*"
    "|bf_(hetjob_.*|running_job_reserve|node_space_size|topopt_.*|allow_magnetic_slot)|time_min_as_soft_limit"
    "|pack_serial_at_end|sched_max_job_start|CompleteWait|reduce_completing_frag|SelectTypeParameters"
    "|CR_ONE_TASK_PER_CORE|CR_Pack_Nodes|LL_SHARED_GRES|MULTIPLE_SHARING_GRES_PJ|ENFORCE_BINDING_GRES": (
        "this refinement of the scheduler is not modelled"
    ),
}
"""By pattern, the keys that are not modelled and could change a schedule, with the reason."""
_KNOWN: Final = known.CONFIG_KEYS.union(known.ACCOUNTING_KEYS, *known.LINES.values(), *known.LISTS.values())


def list_ignored(settings: Iterable[Setting], main: str) -> tuple[Ignored, ...]:
    """`main` is the path of slurm.conf, whose own lines need no name."""
    found = []
    for each in settings:
        if each.reason or not each.is_used:
            reason, matters = explain(each)
            file = "" if each.path in (main, None) else str(each.path)
            found.append(Ignored(each.key, each.value, each.line, reason, file, matters))
    return tuple(found)


def explain(setting: Setting) -> tuple[str, bool]:
    """The reason, and whether it matters."""
    if setting.reason == UNKNOWN or not (setting.reason or setting.key.lower() in _KNOWN):
        return _unknown(setting.key), True
    if setting.reason:
        return setting.reason, setting.matters
    reason, matters = _by_name(setting.key)
    is_lock = setting.key.lower().startswith(("grp", "max")) and not setting.value.strip("0:")
    if matters and _OFF.fullmatch(setting.value.strip()) and not is_lock:
        return "it is switched off", False
    return reason, matters


@cache
def _by_name(key: str) -> tuple[str, bool]:
    for pattern, reason in _COULD_MATTER.items():
        if re.fullmatch(pattern, key, re.IGNORECASE):
            return reason, True
    if key.lower() in _MODELLED:
        return "another setting takes its place", False
    return "it has no bearing on when the recorded jobs start", False


@cache
def _unknown(key: str) -> str:
    if key.lower() in _KNOWN:
        return f"{UNKNOWN} in this place"
    near = get_close_matches(key.lower(), _MODELLED, 1, 0.8)
    return f"{UNKNOWN}{f'; did you mean {_MODELLED[near[0]]}?' if near else ''}"


# An override may change nothing, though its key is modelled. `scope` is what it applies to, such as `qos`.

_REPLACED: Final = "only Slurm's policy uses it, and another takes its place"
_ONLY_SLURMS: Final = (
    *(*policy.FACTORS, *policy.SCHEDULER_PARAMETERS, *PRIORITY_FLAGS, "PriorityType", "PriorityFlags"),
    *(
        "SchedulerType",
        "SchedulerParameters",
        "CR_LLN",
        "LLN",
        "Priority",
        "PriorityTier",
        "PriorityJobFactor",
    ),
    *("Fairshare", "UsageFactor", "Flags", "RawUsage", "ExclusiveUser", "JobRequeue"),
    *(*policy.PREEMPT_KEYS, "PreemptParameters", "Preempt", "GraceTime", *layout.KEYS),
)
_FLAGS_OF_LIMITS: Final = re.compile("(?i)MAX_TRES|OverPartQOS")
"""Every policy heeds these, since it keeps the limits."""
_NEEDS: Final = {
    "PriorityWeightAge": ("PriorityMaxAge",),
    "PriorityWeightAssoc": ("accounts.Priority", "users.Priority", "NO_NORMAL_ASSOC"),
    "PriorityWeightFairshare": (
        *("PriorityDecayHalfLife", "PriorityUsageResetPeriod", "FairShareDampeningFactor", "NO_FAIR_TREE"),
        *("accounts.Fairshare", "users.Fairshare", "qos.UsageFactor", "users.RawUsage"),
    ),
    "PriorityWeightJobSize": ("PriorityFavorSmall", "SMALL_RELATIVE_TO_TIME"),
    "PriorityWeightPartition": ("partitions.PriorityJobFactor", "NO_NORMAL_PART"),
    "PriorityWeightQOS": ("qos.Priority", "NO_NORMAL_QOS"),
    "PriorityWeightTRES": ("NO_NORMAL_TRES",),
}
"""By weight, the keys that only its factor uses."""
_WEIGHT_OF: Final = {key.lower(): weight for weight, keys in _NEEDS.items() for key in keys}


def unused_by_other_policy(scope: str, setting: Setting, slurm: SlurmPolicy) -> str:
    """Why a policy that takes the place of Slurm's does not use it. Empty if it does."""
    bears_on_limits = _FLAGS_OF_LIMITS.search(f"{setting.key}={setting.value}")
    if setting.key.lower() in map(str.lower, _ONLY_SLURMS) and not bears_on_limits:
        return _REPLACED
    return unused_by_slurm(scope, setting, replace(slurm, priority=Multifactor()))


def unused_by_slurm(scope: str, setting: Setting, slurm: SlurmPolicy) -> str:
    """What else Slurm's policy would need to use it. Stating a default asks for nothing."""
    priority, key = slurm.priority, f"{scope}.{setting.key}".lstrip(".").lower()
    if not setting.value or _is_default(setting):
        return ""
    if (weight := _WEIGHT_OF.get(key)) and not getattr(priority, policy.FACTORS[weight][0]):
        return f"{weight} is 0, or PriorityType is priority/basic"
    for keys, is_used, lack in _CONDITIONS:
        if key in keys and not is_used(slurm, setting.value.lower()):
            return lack
    return ""


def _is_default(setting: Setting) -> bool:
    name, parse = policy.FACTORS.get(setting.key, ("", str))
    return bool(name) and parse(setting.value) == getattr(Multifactor(), name)


def _is_billed(slurm: SlurmPolicy, _: str) -> bool:
    limits = [each for holder in slurm.associations for each in (holder.together, holder.per_job)]
    limits += [
        each for qos in slurm.qos for each in (qos.together, qos.per_user, qos.per_account, qos.per_job)
    ]
    is_limited = slurm.enforces_limits and any(BILLING in each for each in limits)
    return bool(slurm.priority.fair_share) or BILLING in slurm.priority.resources or is_limited


_CONDITIONS: Final[list[tuple[tuple[str, ...], Callable[[SlurmPolicy, str], bool], str]]] = [
    (
        ("partitions.tresbillingweights", "max_tres"),
        _is_billed,
        "neither fair share nor any limit goes by what jobs are billed",
    ),
    (
        ("fairsharedampeningfactor",),
        lambda slurm, _: "NO_FAIR_TREE" in slurm.priority.flags,
        "Fair Tree does not use it; add PriorityFlags=NO_FAIR_TREE",
    ),
    (
        ("prioritycalcperiod",),
        lambda slurm, _: bool(slurm.priority.age or slurm.priority.fair_share),
        "no priority goes by age or fair share",
    ),
    (
        ("partitions.qos",),
        lambda slurm, name: slurm.enforces_limits and any(each.name == name for each in slurm.qos),
        "there is no such QOS, or AccountingStorageEnforce lacks limits",
    ),
    (
        ("preemptmode", "partitions.preemptmode", "qos.preemptmode"),
        lambda slurm, mode: slurm.preempts() or mode == "off",
        "nothing is preempted without both a PreemptType and a PreemptMode of the cluster",
    ),
    (
        ("preempttype",),
        lambda slurm, plugin: slurm.preempts() or plugin.endswith("none"),
        "the cluster's PreemptMode is OFF",
    ),
    (
        ("preemptexempttime", "qos.preemptexempttime", "youngest_first"),
        lambda slurm, _: slurm.preempts(),
        "nothing is preempted",
    ),
    (
        ("qos.preempt", "qos.gracetime", "qos.preemptmode"),
        lambda slurm, _: slurm.preempts() and slurm.preemption.by == "qos",
        "PreemptType is not preempt/qos",
    ),
    (
        ("partitions.gracetime", "partitions.preemptmode"),
        lambda slurm, _: slurm.preempts() and slurm.preemption.by == "partition",
        "PreemptType is not preempt/partition_prio",
    ),
    (
        ("resumetime", "resumetimeout", "suspendexcnodes", "suspendexcparts"),
        lambda slurm, _: bool(slurm.power_saving),
        "no node is powered down",
    ),
    (("accounts.rawusage",), lambda *_: False, "an account has the usage of its users"),
    (("users.parentname",), lambda *_: False, "only an account has a parent"),
]
"""Keys, whether the policy uses them with a given value, and why not."""
