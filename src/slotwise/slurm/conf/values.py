"""MOVED to slotwise.slurm.syntax"""
from slotwise.slurm.syntax import format_duration as clock  # noqa  # isort: skip  # fmt: skip  # MOVED
