"""The scenarios that `plan` tries beside its purchases, since they cost nothing."""

from collections.abc import Iterator

from slotwise.inputs.pipeline import Inputs
from slotwise.model.slurm import SlurmPolicy
from slotwise.simulator.learning.learner import Lessons


def free_scenarios(baseline: Inputs, lessons: Lessons | None) -> Iterator[str]:
    """Changes of policy and of users' habits, in the words of the site's own file."""
    policy = baseline.cluster.policy
    yield "accurate time limits: jobs.limit=used+20%"
    yield "memory asked as it is used: jobs.memory=used+20%"
    if lessons and any(rule.kind == "limits" for rule in lessons.learned.rules):
        yield "no learned limits: lift=limits"
    if policy.slurm:
        weight = max(policy.slurm.priority.age, policy.slurm.priority.fair_share, 1000)
        by_size = f"PriorityFavorSmall=yes PriorityWeightJobSize={weight}"
        yield f"small jobs first: PriorityType=priority/multifactor {by_size}"
        if _has_limits(policy.accounting()):
            yield "no limits of associations and QOS: AccountingStorageEnforce=associations"
    elif baseline.config.maui:
        yield "short jobs first: XFACTORWEIGHT=1000"
    else:
        yield "short jobs first: policy=sjf"
        yield "small jobs first: policy=smallest"


def _has_limits(slurm: SlurmPolicy | None) -> bool:
    holders = [*slurm.associations, *slurm.qos] if slurm else []
    return any(
        getattr(each, table, None) for each in holders for table in ("together", "per_user", "per_account")
    )
