"""MOVED to slotwise.slurm.conf.config"""
from slotwise.slurm.conf.config import governing as governing  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.slurm.conf.config import kept_limits as kept_limits  # noqa  # isort: skip  # fmt: skip  # MOVED
