"""MOVED to slotwise.htcondor.ads"""
from slotwise.htcondor.ads import Ad as Row  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.ads import number as number  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.ads import text as text  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.htcondor.ads import plain_ads as rows_of  # noqa  # isort: skip  # fmt: skip  # MOVED
