"""MOVED: for inputs"""
from slotwise.slurm.listings import topology_plugins as plugins  # noqa  # isort: skip  # fmt: skip  # MOVED
__all__ = ["plugins"]
