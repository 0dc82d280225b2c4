"""MOVED to slotwise.simulator.experiment"""

from slotwise.simulator.experiment import ScenarioResult as ScenarioResult  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.experiment import Experiment as Contest  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.contest import ScenarioResult as Finding  # noqa  # isort: skip  # fmt: skip  # MOVED
