"""MOVED to slotwise.engine.outlook"""
from slotwise.engine.outlook import Outlook as Outlook  # noqa  # isort: skip  # fmt: skip  # MOVED
from slotwise.engine.outlook import estimated_starts as estimated_starts  # noqa  # isort: skip  # fmt: skip  # MOVED
