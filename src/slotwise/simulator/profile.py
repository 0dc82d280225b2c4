"""MOVED to slotwise.simulator.statistics"""

from slotwise.simulator.statistics import Profile as Profile  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.statistics import profile as profile  # noqa  # isort: skip  # fmt: skip  # MOVED
