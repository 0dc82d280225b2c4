"""MOVED to slotwise.htcondor.ads"""
from slotwise.htcondor.ads import RESOURCES as RESOURCES  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.ads import amounts as amounts  # noqa  # isort: skip  # fmt: skip  # MOVED
