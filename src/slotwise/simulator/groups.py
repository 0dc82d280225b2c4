"""MOVED to slotwise.simulator.experiment"""
from slotwise.simulator.experiment import RECORD as RECORD  # noqa  # isort: skip  # fmt: skip  # MOVED
