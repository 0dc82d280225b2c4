"""MOVED to slotwise.simulator.process_pool"""

from slotwise.simulator.process_pool import pool_size as pool_size  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.process_pool import ProcessPool as ProcessPool  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.crew import ProcessPool as Crew  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.crew import pool_size as crew_size  # noqa  # isort: skip  # fmt: skip  # MOVED
