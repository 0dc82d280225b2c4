"""MOVED to slotwise.htcondor.pilot_site"""
from slotwise.htcondor.pilot_site import read_logs as read_logs  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.pilot_site import read_queue as read_queue  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.pilot_site import read_slots as read_slots  # noqa  # isort: skip  # fmt: skip  # MOVED
