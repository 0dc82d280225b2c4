"""MOVED to slotwise.htcondor.pilot_site"""
from slotwise.htcondor.pilot_site import describe as describe  # noqa  # isort: skip  # fmt: skip  # MOVED
