"""MOVED to slotwise.simulator.experiment"""

from slotwise.simulator.experiment import Records as Records  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.experiment import Side as Side  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.experiment import is_same_history as is_same_history  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.experiment import Replication as Trial  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.experiment import SideResult as SideResult  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.experiment import Experiment as Experiment  # noqa  # isort: skip  # fmt: skip  # MOVED

from slotwise.simulator.trials import SideResult as Account  # noqa  # isort: skip  # fmt: skip  # MOVED
