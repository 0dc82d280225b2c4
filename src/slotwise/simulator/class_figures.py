"""MOVED to slotwise.simulator.statistics"""
from slotwise.simulator.statistics import LostWork as LostWork  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.statistics import lost_work as lost_work  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.simulator.statistics import by_class as by_class  # noqa  # isort: skip  # fmt: skip  # MOVED
