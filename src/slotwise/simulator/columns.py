"""MOVED to slotwise.simulator.job_columns"""
from slotwise.simulator.job_columns import BATCH as BATCH  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.job_columns import to_vec as to_vec  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.job_columns import to_series as to_series  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.job_columns import to_frame as to_frame  # noqa  # isort: skip  # fmt: skip  # MOVED
