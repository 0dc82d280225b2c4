"""MOVED to slotwise.htcondor.daemons"""
from slotwise.htcondor.daemons import classad2 as classad2  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.daemons import htcondor2 as htcondor2  # noqa  # isort: skip  # fmt: skip  # MOVED
