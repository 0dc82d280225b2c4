"""MOVED to slotwise.simulator.search"""

from slotwise.simulator.search import Metrics as Metrics  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search import metrics_of as metrics_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search import mean_metrics as mean_metrics  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search import Objective as Objective  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.tuning.scores import Metrics as Marks  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.tuning.scores import metrics_of as marks_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.tuning.scores import mean_metrics as mean_marks  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.tuning.scores import Objective as Judge  # noqa  # isort: skip  # fmt: skip  # MOVED
