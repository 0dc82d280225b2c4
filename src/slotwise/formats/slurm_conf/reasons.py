"""Why a setting is passed over, and whether that could change a schedule."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from functools import cache
from typing import Final

from slotwise.formats.ignored import Ignored
from slotwise.formats.slurm_conf import accounting, nodes, partitions, policy
from slotwise.formats.slurm_conf.records import Setting

MODELLED: Final = (
    *(*policy.KEYS, *policy.SCHEDULER_PARAMETERS, *nodes.KEYS, *partitions.KEYS),
    *(*accounting.ASSOCIATION_KEYS, *accounting.QOS_KEYS),
)
UNKNOWN: Final = "Slotwise does not know it"
_MODELLED: Final = {key.lower(): key for key in MODELLED}
_OFF: Final = re.compile(r"(?i)(\w+/)?(none|off|no|0|cluster|default|flat|unlimited|infinite|n/a|00:00:00)?")
_COULD_MATTER: Final = {
    "Preempt(Type|Mode|Parameters)?|preempt_.*": "no job is preempted or suspended",
    "TopologyPlugin|Topology|ExclusiveTopo": "the network's topology plays no part in placing jobs",
    "Licenses|bf_licenses": "licences are not counted",
    "JobSubmitPlugins|CliFilterPlugins": "plugins are not run, so jobs stay as the history recorded them",
    "Resv(OverRun|Prolog|Epilog)": "reservations are not in slurm.conf, so none is replayed",
    "(Suspend|Resume)Program|SuspendTime|NodeFeaturesPlugins": "nodes are always there and up",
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
_HARMLESS: Final = re.compile(
    r"(?i)(Acc|Auth|Allo[cw]|Backup|Batch|Bcast|BOOT_|Cache|Cert|Check|Comm|Control|Coord|CoreSpec|Cpu[BF]|Cr[ey]"
    r"|CR_|Data|Debug|Def|Dep|Desc|Disable|Eio|Enforce|Epilog|Ext|Fast|Fed|First|Frontend|Get|Gpu|Grace|Gres"
    r"|Group|Grp|Hash|Health|Hidden|Inactive|Interactive|Job|Keep|Kill|Launch|Layout|Log|Mail|Max|MCS|Mem|Mess"
    r"|Min|Mpi|Namespace|NEXT_|Node|Over|Org|Plug|Port|Power|Preempt|PrEp|Priority(Param|Site)|Private|Proc"
    r"|Prolog|Propagate|Reason|Reboot|Reconfig|Requeue|Restricted|Resume|Return|Route|Salloc|Sbcast|Sched|Scron"
    r"|Slurm|Srun|StateSave|Suspend|Switch|Task|TCP|TLS|Tmp|Topology|Track|Tree|Unkill|Use|VSize|Wait|WCKey|X11"
    r"|Admin|Par|QOS|Cluster|Lineage|Cgroup|Constrain|Deny|PMIx).*|ID|LFT|RGT|[a-z]+_\w+"
)
"""The beginnings of Slurm's other parameters, of any version."""


def passed_over(settings: Iterable[Setting], main: str) -> tuple[Ignored, ...]:
    """`main` is the path of slurm.conf, whose own lines need no name."""
    found = []
    for each in settings:
        if each.reason or not each.is_used:
            reason, matters = (each.reason, each.matters) if each.reason else explain(each)
            file = "" if each.path in (main, None) else str(each.path)
            found.append(Ignored(each.key, each.value, each.line, reason, file, matters))
    return tuple(found)


def explain(setting: Setting) -> tuple[str, bool]:
    reason, matters = _by_name(setting.key)
    return ("it is switched off", False) if matters and _OFF.fullmatch(setting.value) else (reason, matters)


@cache
def _by_name(key: str) -> tuple[str, bool]:
    for pattern, reason in _COULD_MATTER.items():
        if re.fullmatch(pattern, key, re.IGNORECASE):
            return reason, True
    if key.lower() in _MODELLED:
        return "another setting takes its place", False
    is_misspelt = not key.lower().endswith("gpu") and get_close_matches(key.lower(), _MODELLED, 1, 0.9)
    if _HARMLESS.fullmatch(key) and not is_misspelt:
        return "it has no bearing on when the recorded jobs start", False
    near = get_close_matches(key.lower(), _MODELLED, 1, 0.8)
    return f"{UNKNOWN}{f'; did you mean {_MODELLED[near[0]]}?' if near else ''}", True
