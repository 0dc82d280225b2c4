"""MOVED to slotwise.inputs.example"""
from slotwise.inputs.example import RandomColumns as RandomColumns  # noqa  # isort: skip  # fmt: skip  # MOVED
