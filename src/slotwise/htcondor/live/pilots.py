"""MOVED to slotwise.htcondor.pilot_site"""
from slotwise.htcondor.pilot_site import CondorSite as CondorSite  # noqa  # isort: skip  # fmt: skip  # MOVED
