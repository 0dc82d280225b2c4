"""MOVED to slotwise.simulator.significance"""

from slotwise.simulator.significance import Verdict as Verdict  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.significance import Change as Change  # noqa  # isort: skip  # fmt: skip  # MOVED
