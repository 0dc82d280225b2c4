"""MOVED to slotwise.slurm.conf.accounting"""
from slotwise.slurm.conf.accounting import COMMANDS as COMMANDS  # noqa  # isort: skip  # fmt: skip  # MOVED
