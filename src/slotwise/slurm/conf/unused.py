"""Finds what `--set` says in vain under a slurm.conf, though its key is one that Slotwise models."""

from collections.abc import Callable, Iterator
from typing import Final

from slotwise.model.slurm import BILLING, Multifactor, SlurmPolicy
from slotwise.slurm.conf import policy, reasons
from slotwise.slurm.conf.overrides import Overrides
from slotwise.slurm.conf.records import Setting

_REPLACED: Final = "only Slurm's policy uses it, and another takes its place"
_KEPT_BY_ANY_POLICY: Final = {
    "accounts": ("GrpJobs", "GrpCPUs", "GrpNodes", "GrpMem", "GrpTRES"),
    "qos": (
        *("GrpJobs", "GrpCPUs", "GrpNodes", "GrpMem", "GrpTRES"),
        *("MaxJobs", "MaxJobsPU", "MaxCPUsPU", "MaxNodesPU", "MaxTRESPU"),
    ),
    "users": (),
}
_ONLY_SLURMS: Final = (
    *(*policy.FACTORS, *policy.SCHEDULER_PARAMETERS, "PriorityType", "PriorityFlags", "SchedulerType"),
    *("SchedulerParameters", "CR_LLN", "Priority", "PriorityTier", "PriorityJobFactor", "TRESBillingWeights"),
    *("QOS", "LLN"),
)
_NEEDS: Final = {
    "PriorityWeightAge": ("PriorityMaxAge",),
    "PriorityWeightAssoc": ("accounts.Priority", "users.Priority", "NO_NORMAL_ASSOC"),
    "PriorityWeightFairshare": (
        *("PriorityDecayHalfLife", "PriorityUsageResetPeriod", "FairShareDampeningFactor", "NO_FAIR_TREE"),
        *("accounts.Fairshare", "users.Fairshare", "qos.UsageFactor"),
    ),
    "PriorityWeightJobSize": ("PriorityFavorSmall", "SMALL_RELATIVE_TO_TIME"),
    "PriorityWeightPartition": ("partitions.PriorityJobFactor", "NO_NORMAL_PART"),
    "PriorityWeightQOS": ("qos.Priority", "NO_NORMAL_QOS"),
    "PriorityWeightTRES": ("NO_NORMAL_TRES",),
}
"""By weight, the keys that only its factor uses."""
_WEIGHT_OF: Final = {key.lower(): weight for weight, keys in _NEEDS.items() for key in keys}


def find(overrides: Overrides, words: list[Setting], slurm: SlurmPolicy, is_replaced: bool) -> dict[str, str]:
    """By key of --set, why it is ignored. `words` are those that it adds to the file's lists."""
    found: dict[str, str] = {}
    for scope, each in _by_scope(overrides, words):
        if each.reason or (each.value and not each.is_used and each in words):
            reason = reasons.explain(each)[0]
        elif is_replaced:
            reason = _REPLACED if _is_only_slurms(scope, each.key) else ""
        else:
            reason = _lack(scope, each, slurm)
        if reason:
            written = each.key if each.value == "yes" and each in words else f"{each.key}={each.value}"
            found.setdefault(each.typed_key, f"{written} would change nothing: {reason}")
    return found


def _by_scope(overrides: Overrides, words: list[Setting]) -> Iterator[tuple[str, Setting]]:
    yield from (("", each) for each in (*overrides.config, *overrides.scheduler, *words))
    for scope, groups in overrides.scoped.items():
        yield from ((scope, each) for settings in groups.values() for each in settings)
    for head, *rest in overrides.lines:
        yield from (("partitions" if head.key.lower() == "partitionname" else "nodes", each) for each in rest)


def _is_only_slurms(scope: str, key: str) -> bool:
    if scope in _KEPT_BY_ANY_POLICY:
        return key not in _KEPT_BY_ANY_POLICY[scope]
    return key.lower() in map(str.lower, _ONLY_SLURMS)


def _lack(scope: str, setting: Setting, slurm: SlurmPolicy) -> str:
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
    (("users.parentname",), lambda *_: False, "only an account has a parent"),
]
"""Keys, whether the policy uses them with a given value, and why not."""
