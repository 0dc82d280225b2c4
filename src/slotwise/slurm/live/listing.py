"""MOVED to slotwise.slurm.pilots"""
from slotwise.slurm.pilots import read_listing as read_listing  # noqa  # isort: skip  # fmt: skip  # MOVED
