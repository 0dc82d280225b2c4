"""MOVED: for inputs"""
from slotwise.slurm.syntax import format_duration as clock  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.slurm.settings import seconds as seconds  # noqa  # isort: skip  # fmt: skip  # MOVED
__all__ = ["clock", "seconds"]
