"""MOVED to slotwise.simulator.search"""

from slotwise.simulator.search_spaces import Candidate as Candidate  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search_spaces import SearchSpace as SearchSpace  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.search import CoordinateSearch as CoordinateSearch  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.tuning.search import CoordinateSearch as Search  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.tuning.search import Candidate as Choice  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.tuning.search import SearchSpace as Space  # noqa  # isort: skip  # fmt: skip  # MOVED
