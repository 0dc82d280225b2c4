"""MOVED to slotwise.formats.shell"""
from slotwise.formats.shell import LONGEST as LONGEST  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.shell import Variable as Variable  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.formats.shell import parse_variables as parse_variables  # noqa  # isort: skip  # fmt: skip  # MOVED
