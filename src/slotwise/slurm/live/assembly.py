"""MOVED to slotwise.slurm.live"""
from slotwise.slurm.live import Outputs as Answers  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.slurm.live import assemble as assemble  # noqa  # isort: skip  # fmt: skip  # MOVED
