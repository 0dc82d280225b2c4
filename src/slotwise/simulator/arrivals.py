"""MOVED to slotwise.simulator.experiment"""

from slotwise.simulator.experiment import jitter_seconds as jitter_seconds  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.experiment import jittered as jittered  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.arrivals import jittered as shaken  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.arrivals import jitter_seconds as shake_seconds  # noqa  # isort: skip  # fmt: skip  # MOVED
