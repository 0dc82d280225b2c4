"""MOVED to slotwise.slurm.policy"""
from slotwise.slurm.policy import settings_of as settings_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.slurm.policy import numbers_of as numbers_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.slurm.conf.config import conf_lines as conf_lines  # noqa  # isort: skip  # fmt: skip  # MOVED
