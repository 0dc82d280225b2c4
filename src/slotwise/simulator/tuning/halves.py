"""MOVED to slotwise.simulator.search"""

from slotwise.simulator.search import Split as Split  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search import Halves as Halves  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search import split_in_halves as split_in_halves  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.tuning.halves import split_in_halves as halve  # noqa  # isort: skip  # fmt: skip  # MOVED
