"""MOVED to slotwise.htcondor.daemons"""
from slotwise.htcondor.ads import NoAnswer as Silence  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.daemons import call_all as call_all  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.daemons import AT_ONCE as AT_ONCE  # noqa  # isort: skip  # fmt: skip  # MOVED
