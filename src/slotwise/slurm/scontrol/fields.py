"""MOVED to slotwise.slurm.syntax"""
from slotwise.slurm.syntax import hosts as hosts  # noqa  # isort: skip  # fmt: skip  # MOVED
