"""MOVED to slotwise.queue.demand"""
from slotwise.queue.demand import NodeLifetimes as NodeLifetimes  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.queue.lifetimes import NodeLifetimes as Lifetimes  # noqa  # isort: skip  # fmt: skip  # MOVED
