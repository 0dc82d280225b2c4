"""MOVED to slotwise.inputs.random_columns"""

from slotwise.inputs.random_columns import RandomColumns as RandomColumns  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.dice import RandomColumns as Dice  # noqa  # isort: skip  # fmt: skip  # MOVED
