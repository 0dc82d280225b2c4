"""MOVED to slotwise.simulator.job_columns"""
from slotwise.simulator.job_columns import JobRow as JobRow  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.job_columns import Order as Order  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.job_columns import ranks as ranks  # noqa  # isort: skip  # fmt: skip  # MOVED
