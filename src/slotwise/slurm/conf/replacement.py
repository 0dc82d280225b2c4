"""Decides between Slurm's policy and one of Slotwise's that the caller asks for in its place."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Final

from slotwise.formats.settings.decoding import Key
from slotwise.model.policy import Policy
from slotwise.model.priority import Limit
from slotwise.model.slurm import ROOT, SlurmPolicy
from slotwise.slurm.conf.config import SlurmConf

_REPLACED: Final = (
    "Slotwise's own policy takes the place of Slurm's. It keeps each partition's nodes and its rules for"
    " a job, the Grp limits on each account's own jobs, and a QOS's Grp and per-user limits."
)


def governing(
    conf: SlurmConf, own: Policy, overridden: list[Key], has_classes: bool
) -> tuple[Policy, tuple[str, ...]]:
    """The policy, and notices. `own` is what the overrides alone would give."""
    keys = [tuple(part.lower().replace("-", "_") for part in key) for key in overridden]
    if has_classes or any(key[0] in ("policy", "priority") and key[-1] != "node_access" for key in keys):
        kept = kept_limits(conf.policy)
        return replace(own, limits=(*kept, *own.limits)), (_REPLACED,)
    return replace(own, slurm=conf.policy), conf.policy_notices


def kept_limits(slurm: SlurmPolicy) -> tuple[Limit, ...]:
    return tuple(_limits(slurm)) if slurm.enforces_limits else ()


def _limits(slurm: SlurmPolicy) -> Iterator[Limit]:
    for each in slurm.associations:
        if each.together and not each.user and each.account != ROOT:
            yield Limit("account", each.account, each.together)
    for qos in slurm.qos:
        if qos.together:
            yield Limit("qos", qos.name, qos.together)
        if qos.per_user:
            yield Limit("qos", qos.name, qos.per_user, per_user=True)
