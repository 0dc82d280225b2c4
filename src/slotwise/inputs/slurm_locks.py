"""Lifts the limits of 0 with which a site locks out accounts that have since expired.

Such a limit can only refuse a job, and one that really ran was not refused.
"""

from dataclasses import replace
from typing import Final, TypeVar

from slotwise.model.policy import Policy
from slotwise.model.slurm import Association, Qos
from slotwise.slurm.conf.config import SlurmConf
from slotwise.slurm.conf.replacement import kept_limits

Holder = TypeVar("Holder", Association, Qos)

_LIMITS: Final = ("together", "per_user", "per_account", "per_job")
_NOTICE: Final = "Limits of 0 in associations and QOS are lifted, since these jobs really ran."


def without_locks(conf: SlurmConf, policy: Policy) -> tuple[Policy, tuple[str, ...]]:
    """With a notice. What --set has changed stays as it is."""
    old = conf.policy
    associations = tuple(
        each
        if conf.is_changed("accounts", each.account) or conf.is_changed("users", each.user)
        else _unlocked(each)
        for each in old.associations
    )
    qos = tuple(each if conf.is_changed("qos", each.name) else _unlocked(each) for each in old.qos)
    if not old.enforces_limits or (new := replace(old, associations=associations, qos=qos)) == old:
        return policy, ()
    if policy.slurm:
        return replace(policy, slurm=new), (_NOTICE,)
    return replace(policy, limits=(*kept_limits(new), *policy.limits[len(kept_limits(old)) :])), (_NOTICE,)


def _unlocked(holder: Holder) -> Holder:
    for field in _LIMITS:
        limits: dict[str, int] = getattr(holder, field, {})
        if not all(limits.values()):
            holder = replace(holder, **{field: {name: most for name, most in limits.items() if most}})  # type: ignore[arg-type]
    return holder
