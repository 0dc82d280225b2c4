"""Why a setting is passed over, and whether that could change a schedule."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Final

from slotwise.formats.ignored import Ignored
from slotwise.slurm import vocabulary as known
from slotwise.slurm.conf import accounting, nodes, partitions, policy
from slotwise.slurm.conf.records import UNKNOWN, Setting

MODELLED: Final = (
    *(*policy.KEYS, *policy.SCHEDULER_PARAMETERS, *nodes.KEYS, *partitions.KEYS),
    *(*accounting.ASSOCIATION_KEYS, *accounting.QOS_KEYS),
)
_MODELLED: Final = {key.lower(): key for key in MODELLED}
_OFF: Final = re.compile(r"(?i)(\w+/)?(none|off|no|0|cluster|default|flat|unlimited|infinite|n/a|00:00:00)?")
_COULD_MATTER: Final = {
    "Preempt(Type|Mode|Parameters)?|preempt_.*": "no job is preempted or suspended",
    "TopologyPlugin|Topology": "the network's topology plays no part in placing jobs",
    "Licenses|bf_licenses": "licences are not counted",
    "JobSubmitPlugins|CliFilterPlugins": "plugins are not run, so jobs stay as the history recorded them",
    "Resv(OverRun|Prolog|Epilog)": "reservations are not in slurm.conf, so none is replayed",
    "(Suspend|Resume)Program|SuspendTime|NodeFeaturesPlugins": "nodes are always there and up",
    "RestrictedCoresPerGPU": "no core is kept for jobs that use GPUs",
    "BurstBufferType": "burst buffers are not counted",
    "ExclusiveUser|MCSPlugin": "jobs of different users may share a node",
    "PrioritySiteFactorPlugin|DEPTH_OBLIVIOUS|ACCRUE_ALWAYS|INCR_ONLY|CALCULATE_RUNNING|MAX_TRES_GRES": (
        "this part of the priority is not modelled"
    ),
    "(Grp|Max)(TRES|CPU)(Run)?Mins.*|GrpWall|UsageThres.*": "budgets of time are not kept",
    "(Grp|Max)(Jobs)?Accrue.*|MinPrio.*|MaxTRESPerNode|LimitFactor|MaxCPUsPerSocket": (
        "this limit is not modelled"
    ),
    "bf_(max_job_.*|job_part_count_reserve|busy_nodes|one_resv_per_job|window_linear)|assoc_limit_.*|defer.*"
    "|pack_serial_at_end|sched_max_job_start|CompleteWait|CR_ONE_TASK_PER_CORE|SelectTypeParameters": (
        "this refinement of the scheduler is not modelled"
    ),
}
_KNOWN: Final = known.CONFIG_KEYS.union(known.ACCOUNTING_KEYS, *known.LINES.values(), *known.LISTS.values())


def passed_over(settings: Iterable[Setting], main: str) -> tuple[Ignored, ...]:
    """`main` is the path of slurm.conf, whose own lines need no name."""
    found = []
    for each in settings:
        if each.reason or not each.is_used:
            reason, matters = explain(each)
            file = "" if each.path in (main, None) else str(each.path)
            found.append(Ignored(each.key, each.value, each.line, reason, file, matters))
    return tuple(found)


def explain(setting: Setting) -> tuple[str, bool]:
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
