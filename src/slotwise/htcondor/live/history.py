"""MOVED to slotwise.htcondor.history"""
from slotwise.htcondor.history import fetch_history as fetch_history  # noqa  # isort: skip  # fmt: skip  # MOVED
