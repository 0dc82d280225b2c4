"""MOVED to slotwise.inputs.scenarios"""
from slotwise.inputs.scenarios import parse_scenario as parse_scenario  # noqa  # isort: skip  # fmt: skip  # MOVED
