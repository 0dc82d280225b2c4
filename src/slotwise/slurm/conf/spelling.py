"""MOVED: for inputs"""
from slotwise.slurm.policy import settings_of as settings_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.slurm.policy import numbers_of as numbers_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.slurm.conf.config import conf_lines as conf_lines  # noqa  # isort: skip  # fmt: skip  # MOVED
from dataclasses import replace
from slotwise.slurm import policy, settings, vocabulary
from slotwise.slurm.conf.overrides import ConfOverrides
def with_settings(slurm, changes):  # type: ignore[no-untyped-def]
    given = ConfOverrides(settings_of(slurm) | changes)
    config = settings.Record(given.config)
    lists = {key: policy.read_list(policy.split_list(config, key)) for key in vocabulary.LISTS}
    lists["SchedulerParameters"] |= given.scheduler
    built = policy.build_policy(config, lists, {})
    return replace(slurm, priority=built.priority, passes=built.passes)
