"""MOVED to slotwise.simulator.job_columns"""

from slotwise.simulator.job_columns import RequestReader as RequestReader  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.job_columns import owner_of as owner_of  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.asks import RequestReader as AskReader  # noqa  # isort: skip  # fmt: skip  # MOVED
