"""MOVED to slotwise.slurm.pilots"""
from slotwise.slurm.pilots import SlurmSite as SlurmSite  # noqa  # isort: skip  # fmt: skip  # MOVED
