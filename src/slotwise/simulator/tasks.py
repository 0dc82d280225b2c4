"""MOVED to slotwise.simulator.job_columns"""
from slotwise.simulator.job_columns import jobs_and_rows as jobs_and_rows  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.job_columns import job_sizes as job_sizes  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.job_columns import numbers_by_row as numbers_by_row  # noqa  # isort: skip  # fmt: skip  # MOVED
