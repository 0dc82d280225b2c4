"""MOVED to slotwise.htcondor.history"""
from slotwise.htcondor.history import why_no_history as why_no_history  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.history.parsing import ATTRIBUTES as ATTRIBUTES  # noqa  # isort: skip  # fmt: skip  # MOVED
